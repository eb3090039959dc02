"""Tests that each run starts from clean global state, and restores the caller's."""

import random
import runpy
import sys

import brian2 as b2
import numpy as np
import pytest
from builder_files import write_builder

import neurochip
from neurochip.simulation.ports import build_tissue
from neurochip.tissue.custom import CustomNetwork

POLLUTES_STATE = """\
if level == 2:
    b2.start_scope()
    b2.set_device("neurochip")
    b2.defaultclock.dt = 1 * ms
    b2.prefs.core.network.default_schedule = b2.prefs.core.network.default_schedule[::-1]
    b2.DEFAULT_CONSTANTS["drive"] = b2.DEFAULT_CONSTANTS["pi"]
    b2.StateUpdateMethod.register("copy_of_euler", b2.euler)
    del b2.DEFAULT_CONSTANTS["drive"]
    random.seed(5), np.random.seed(5)"""


def count_spikes(path, engine="numba", ticks=1000, **changes):
    changes["max_rate"] = "2000 Hz"
    experiment = neurochip.Experiment(neurochip.load_protocol(path, changes), engine=engine)
    experiment.advance(ticks)
    return experiment.simulation.spike_counts[0]


def get_global_state():
    return (
        b2.get_device(),
        float(b2.defaultclock.dt),
        float(b2.defaultclock.t[:]),
        dict(b2.prefs),
        dict(b2.StateUpdateMethod.stateupdaters),
        b2.BrianObject._scope_current_key,
        random.getstate(),
        np.random.get_state()[1].tolist(),  # noqa: NPY002
        np.random.get_state()[2],  # noqa: NPY002
        list(sys.path),
    )


@pytest.fixture
def _caller_state():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(b2.get_device(), "defaultclock", b2.Clock(dt=0.5 * b2.ms))
        patch.setitem(b2.prefs.prefs, "core.default_float_dtype", np.float32)
        yield


@pytest.mark.usefixtures("_caller_state")
@pytest.mark.parametrize("engine", ["numba", "brian2"])
def test_global_state_is_isolated_from_caller_and_between_runs(tmp_path, engine):
    path = write_builder(tmp_path, POLLUTES_STATE, header="import random", drive="300*mV")
    state = get_global_state()
    counts = [count_spikes(path, engine, **{"arguments.level": level}) for level in (1, 2, 1, 2)]
    assert counts[0] == counts[2] == 1000 // 7  # 7 Euler steps of 0.1 ms reach 20 mV
    assert counts[1] == counts[3] < 100
    assert get_global_state() == state


def test_built_in_tissue_ignores_caller_state(request):
    def describe_network():
        experiment = neurochip.Experiment(neurochip.load_protocol("corticospinal"))
        experiment.advance(100)
        groups = [entry.group for entry in experiment.simulation.tissue.groups]
        return [(group.name, group.clock.dt_, group.v_[:].tobytes()) for group in groups]

    expected = describe_network()
    request.getfixturevalue("_caller_state")
    assert describe_network() == expected


def test_sweep_rows_do_not_depend_on_run_order(tmp_path):
    path = write_builder(tmp_path, POLLUTES_STATE, header="import random", drive="300*mV")
    changes = {"tissue.max_rate": "2000 Hz"}
    vary = {"arguments.level": [1, 2, 3]}
    result = neurochip.sweep(path, vary, seeds=2, changes=changes, jobs=1, out=tmp_path / "out")
    rates_hz = result.table.set_index("arguments.level")["cortex_rate_hz"]
    assert rates_hz[[1, 3]].tolist() == pytest.approx([10_000 / 7] * 4, abs=1)
    assert (rates_hz[2] < 1000).all()


def test_network_operation_reads_default_clock_of_own_network(tmp_path):
    after = """\
def clamp_potentials():
    cells.v *= b2.defaultclock.t < 50 * ms
extra_objects.append(b2.NetworkOperation(clamp_potentials))"""
    assert count_spikes(write_builder(tmp_path, after=after), "brian2") == 50 // 11


@pytest.mark.parametrize("builder", ["network.py:build", "network:build"])
def test_user_modules_are_reimported_and_caller_modules_preserved(tmp_path, monkeypatch, builder):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "build_log.py").write_text("calls = []")
    before = "build_log.calls.append(1)\ndrive *= len(build_log.calls)"
    path = write_builder(tmp_path, before, header="import build_log")
    assert count_spikes(path, builder=builder) == 100 // 11
    assert not {"build_log", "network"} & sys.modules.keys()
    import build_log

    build_log.calls.append("the caller's")
    assert [count_spikes(path, builder=builder) for _ in range(2)] == [100 // 11] * 2
    assert sys.modules.pop("build_log").calls == ["the caller's"]


def test_equations_resolve_builder_locals_before_globals(tmp_path, caplog):
    before = "drive, i, N = 60 * mV, 3, 7"
    path = write_builder(tmp_path, before, header="drive = 30 * mV")
    assert count_spikes(path) == 1000 // 41  # 10 ms * ln(60 / 40) is 41 steps
    assert not [record for record in caplog.records if record.levelname == "WARNING"]


def test_unresolved_name_error_mentions_namespace(tmp_path):
    with pytest.raises(neurochip.NeurochipError, match=r'"helper_local" could not.*`namespace`'):
        count_spikes(write_builder(tmp_path, drive="helper_local"))


@pytest.mark.parametrize(
    "model",
    ["u = gain : volt (constant over dt)", "u : volt"],
    ids=["constant over dt", "summed"],
)
def test_builder_local_shadows_global_in_separately_updated_code(tmp_path, model):
    after = f"extra_objects.append(probe := b2.NeuronGroup(1, {model!r}, name='probe'))"
    if "gain" not in model:
        after += "\nlink = b2.Synapses(cells, probe, 'u_post = gain : volt (summed)')"
        after += "\nlink.connect(i=0, j=0)\nextra_objects.append(link)"
    path = write_builder(tmp_path, "gain = 2*mV", after, header="gain = 1*mV")
    experiment = neurochip.Experiment(neurochip.load_protocol(path))
    experiment.advance(2)
    assert experiment.simulation.tissue.network["probe"].u_[0] == pytest.approx(0.002)


def get_cell_dt_ms(builder):
    return 1e3 * build_tissue(CustomNetwork(builder=builder), 1).groups[0].group.clock.dt_


SETS_DT = "import brian2\nbrian2.defaultclock.dt = 0.05 * brian2.ms"


def test_installed_package_sets_dt_in_every_build(tmp_path, monkeypatch):
    (package := tmp_path / "site-packages" / "lab_package").mkdir(parents=True)
    (package / "__init__.py").write_text(SETS_DT)
    write_builder(package)
    monkeypatch.syspath_prepend(package.parent)
    assert [get_cell_dt_ms("lab_package.network:build") for _ in range(2)] == [0.05] * 2


def test_module_in_other_directory_sets_dt_in_every_build(tmp_path, monkeypatch):
    (directory := tmp_path / "common").mkdir()
    (directory / "lab_parameters.py").write_text(SETS_DT)
    monkeypatch.syspath_prepend(directory)
    write_builder(tmp_path, header="import lab_parameters")
    assert [get_cell_dt_ms(f"{tmp_path}/network.py:build") for _ in range(2)] == [0.05] * 2


def test_only_builder_in_main_inherits_caller_dt(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(b2.get_device(), "defaultclock", b2.Clock(dt=0.05 * b2.ms))
    write_builder(tmp_path)
    build = runpy.run_path(str(tmp_path / "network.py"))["build"]
    monkeypatch.setattr(sys.modules["__main__"], "build", build, raising=False)
    assert get_cell_dt_ms("__main__:build") == 0.05
    assert "in this program" not in caplog.text
    assert get_cell_dt_ms(f"{tmp_path}/network.py:build") == 0.1
    assert "defaultclock.dt is 0.05 ms in this program" in caplog.text


def test_builder_inherits_brian2_file_preferences(tmp_path, monkeypatch):
    monkeypatch.setitem(b2.prefs.backup_prefs, "legacy.refractory_timing", True)
    write_builder(tmp_path, "assert b2.prefs.legacy.refractory_timing")
    assert get_cell_dt_ms(f"{tmp_path}/network.py:build") == 0.1
