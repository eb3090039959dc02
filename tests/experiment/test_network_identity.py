"""The digest of a user's built network, and its use in `run`, `resume` and sweeps."""

import shutil

import h5py
import numpy as np
import pytest
from builder_files import read_files, run_interrupted, write_builder

import neurochip
from neurochip.experiment.checks.network_identity import build_network_identity, check_reproducible

SYNAPSES = """\
synapses = b2.Synapses(cells, cells, "w : volt", on_pre={on_pre!r}, name="synapses")
synapses.connect(i=[0, 1], j={targets})
synapses.w, synapses.delay = {weight}, {delay}
extra_objects.append(synapses)"""
LOADS_DRIVE = 'drive = np.load(f"drive_{level}.npy") * mV'


def create_synapses(on_pre="v += w", targets="[2, 3]", weight="1*mV", delay="1*ms"):
    return SYNAPSES.format(on_pre=on_pre, targets=targets, weight=weight, delay=delay)


def build_identity(directory, seed=1, **statements):
    tissue = neurochip.load_protocol(write_builder(directory, **statements)).tissue
    return tissue, build_network_identity(tissue, seed)


def create_function_case(header, body):
    decorator = "@b2.check_units(x=b2.second, result=b2.volt)"
    return {"header": f"{header}\n{decorator}\ndef f(x):\n    return {body}", "drive": "f(t)"}


# Each has one `#`, for which the tests substitute 1 or 2.
PARTS = {
    "local": {"before": "drive = #*mV"},
    "global": {"header": "GAIN = #", "drive": "GAIN*drive"},
    "namespace": {"after": "cells.namespace['drive'] = #*mV"},
    "equation": {"drive": "#*drive"},
    "state": {"after": "cells.v[3] = #*mV"},
    "default clock": {"before": "b2.defaultclock.dt = 0.# * ms"},
    "schedule": {"after": "cells.thresholder['spike'].order = #"},
    "run_regularly": {"after": "step = #*mV\ncells.run_regularly('v += step')"},
    "timed array": {"before": "table = b2.TimedArray([0, #]*mV, dt=ms)", "drive": "table(t)"},
    "poisson input": {"after": "extra_objects.append(b2.PoissonInput(cells, 'v', 9, #/ms, mV))"},
    "poisson weight": {"after": "extra_objects.append(b2.PoissonInput(cells, 'v', 9, 1/ms, #*mV))"},
    "poisson rates": {"after": "r = #/ms\nextra_objects.append(b2.PoissonGroup(2, 'r'))"},
    "spike times": {"after": "extra_objects.append(b2.SpikeGeneratorGroup(1, [0], [#]*ms))"},
    "binomial": {"before": "draw = b2.BinomialFunction(9, 0.#)", "drive": "draw()*mV"},
    "connectivity": {"after": create_synapses(targets="[#, 3]")},
    "weights": {"after": create_synapses(weight="#*mV")},
    "delays": {"after": create_synapses(delay="#*ms")},
    "pathway name": {"before": "gain = #", "after": create_synapses(on_pre="v += gain*w")},
    "summed": {
        "before": "gain = #*mV",
        "after": "g = b2.NeuronGroup(4, 'u : volt')\n"
        "s = b2.Synapses(cells, g, 'u_post = gain : volt (summed)')\nextra_objects += [g, s]",
    },
    "constant over dt": {
        "before": "gain = #*mV",
        "after": "extra_objects.append(b2.NeuronGroup(4, 'u = gain : volt (constant over dt)'))",
    },
    "registered function": {
        "header": "b2.DEFAULT_FUNCTIONS['f'] = b2.Function(lambda x: #, arg_units=[1], "
        "return_unit=1)",
        "drive": "f(0)*mV",
    },
    "function code": create_function_case("", "#*mV"),
    "function data": create_function_case("TABLE = np.array([0, #])", "TABLE[1]*mV"),
    "function helper": create_function_case("g = lambda gain={'a': #}: gain['a']", "g()*mV"),
    "function object": create_function_case("class A:\n    gain = #\na = A()", "a.gain*mV"),
    "network operation": {
        "after": "step = #*mV\nextra_objects.append(b2.NetworkOperation(lambda: cells.v + step))"
    },
}


@pytest.mark.parametrize("part", PARTS)
def test_digest_covers_network_parts_and_ignores_directory_and_comments(tmp_path, part):
    def compute_digests(number, name, comment=""):
        (tmp_path / name).mkdir()
        statements = {key: code.replace("#", number) for key, code in PARTS[part].items()}
        statements["header"] = comment + statements.get("header", "")
        return build_identity(tmp_path / name, **statements)[1].digests

    first = compute_digests("1", "first")
    assert first == compute_digests("1", "moved", '# A comment\nUNUSED = t = "name"\n')
    assert first != compute_digests("2", "changed")


@pytest.mark.parametrize(
    "expression",
    ["np.random.default_rng().random(4)", "np.random.RandomState().rand(4)", "random.random()"],
)
def test_generator_without_seed_follows_run_seed(tmp_path, expression):
    statements = {"header": "import random", "after": f"cells.v = {expression} * mV"}
    digests = [build_identity(tmp_path, seed, **statements)[1].digests for seed in (1, 1, 2)]
    assert digests[0] == digests[1] != digests[2]
    assert np.random.default_rng().random() != np.random.default_rng().random()


@pytest.mark.parametrize(
    "expression",
    [
        "int.from_bytes(os.urandom(3))",
        "time.time_ns() % 10**6",
        "random.Random().random()",
        "[ord(letter) for letter in set('abcdefghijklmnop')][:4]",
    ],
)
def test_run_rejects_nondeterministic_builder(tmp_path, monkeypatch, expression):
    monkeypatch.delenv("PYTHONHASHSEED", raising=False)
    monkeypatch.setattr("neurochip.experiment.checks.network_identity._PROBE_PROCESS_COUNT", 1)
    after = f"cells.v = np.array({expression}) * b2.nvolt"
    path = write_builder(tmp_path, header="import os, random, time", after=after)
    with pytest.raises(neurochip.NeurochipError, match="same seed differ in 'cells'"):
        neurochip.run(path, out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_sweep_rejects_nondeterministic_builder(tmp_path):
    path = write_builder(
        tmp_path, header="import os", before="drive *= int.from_bytes(os.urandom(3))"
    )
    with pytest.raises(neurochip.NeurochipError, match="same seed differ"):
        neurochip.sweep(path, out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_digest_is_equal_in_process_with_other_hash_seed(tmp_path, monkeypatch):
    monkeypatch.setenv("NEUROCHIP_CACHE", str(tmp_path))
    monkeypatch.setenv("PYTHONHASHSEED", "12345")
    monkeypatch.setattr("neurochip.experiment.checks.network_identity._PROBE_PROCESS_COUNT", 1)
    statements = create_function_case("NAMES = {'a', 'b', 'c', 'd'}", "len(NAMES)*mV")
    after = [create_synapses(), PARTS["poisson input"]["after"].replace("#", "1")]
    after.append("open(__file__ + '.log', 'a', buffering=1).close()\nprint('built')")
    after.append("network = b2.Network(cells, extra_objects)\nnetwork.run(ms)\nreturn network")
    tissue, identity = build_identity(tmp_path, after="\n".join(after), **statements)
    check_reproducible(tissue, 1, identity)
    assert len(list((tmp_path / "builders").iterdir())) == 2


def test_verified_network_is_built_once(tmp_path, monkeypatch):
    monkeypatch.setenv("NEUROCHIP_CACHE", str(tmp_path))
    # Neither a variable named `time` nor iteration over `keys()` needs a new process.
    before = "time = list({}.keys())\nwith open(__file__ + '.log', 'a') as log: log.write('x')"
    for expected in ("xx", "xxx"):
        tissue, identity = build_identity(tmp_path, before=before)
        check_reproducible(tissue, 1, identity)
        assert (tmp_path / "network.py.log").read_text() == expected


def test_resume_rejects_changed_data_and_restart_preserves_old_run(tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    path, out = write_builder(tmp_path, LOADS_DRIVE), tmp_path / "out"
    np.save("drive_1.npy", 30.0)
    run_interrupted(path, out)
    stored = read_files(out)
    np.save("drive_1.npy", 60.0)
    code, _, error = command("resume", out, "--builder", "network.py:build")
    assert (code, "from 'drive_1.npy' has changed in 'cells'" in error) == (1, True)
    assert f'neurochip resume "{out}" --restart --builder "network.py:build"' in error
    write_builder(tmp_path, LOADS_DRIVE, after="cells.v = 1*mV")
    assert command("resume", out, "--restart", "--builder", "network.py:build")[0] == 0
    assert read_files(out) == stored
    restarted = neurochip.Recording(tmp_path / "out-restart-1").true_spikes_s(0)
    assert np.array_equal(restarted, neurochip.run(path, out="new").recording.true_spikes_s(0))
    assert np.diff(restarted) == pytest.approx(0.01 * np.log(60 / 40), abs=1e-4)
    np.save("drive_1.npy", 30.0)
    write_builder(tmp_path, f'"""A docstring."""\n\n{LOADS_DRIVE}  # and a comment')
    resumed = neurochip.resume(out, builders=["network.py:build"]).recording.true_spikes_s(0)
    assert np.diff(resumed) == pytest.approx(0.01 * np.log(30 / 10), abs=1e-4)


def test_sweep_rejects_changed_file_with_computed_name(tmp_path, monkeypatch):
    def run_sweep(seeds, **options):
        return neurochip.sweep(path, seeds=seeds, jobs=1, out=tmp_path / "out", **options)

    def change_file_after_first_run(description, completed, total):
        if completed == 1:
            shutil.copy("other.npy", "drive_1.npy")

    monkeypatch.chdir(tmp_path)
    path = write_builder(tmp_path, LOADS_DRIVE)
    np.save("drive_1.npy", 30.0)
    np.save("other.npy", 60.0)
    with pytest.raises(neurochip.NeurochipError, match=r"was stopped.*'drive_1\.npy' has changed"):
        run_sweep(4, on_progress=change_file_after_first_run)
    with pytest.raises(neurochip.NeurochipError, match=r"different sweep.*'drive_1\.npy'"):
        run_sweep(4)
    np.save("drive_1.npy", 30.0)
    write_builder(tmp_path, f"{LOADS_DRIVE}  # a comment")
    result = run_sweep(3)
    assert result.new_runs == 2
    assert result.table["cortex_rate_hz"].tolist() == pytest.approx([1 / 0.011] * 3, abs=1)


def test_sweep_rejects_changed_hdf5_file_of_later_seed(tmp_path, monkeypatch):
    def write_drive(seed, drive_mv):
        with h5py.File(f"drive_{seed}.h5", "w") as file:
            file["drive"] = drive_mv

    monkeypatch.chdir(tmp_path)
    before = 'with h5py.File(f"drive_{seed}.h5") as file: drive = file["drive"][()] * mV'
    path = write_builder(tmp_path, before, header="import h5py")
    for seed in (1, 2, 3):
        write_drive(seed, 30.0)
    neurochip.sweep(path, seeds=2, jobs=1, out="out")
    write_drive(2, 60.0)
    with pytest.raises(neurochip.NeurochipError, match=r"different sweep.*changed in 'cells'"):
        neurochip.sweep(path, seeds=3, jobs=1, out="out")


def test_sweep_rejects_builder_in_main_before_any_run(tmp_path):
    changes = {"tissue.builder": "__main__:build"}
    with pytest.raises(neurochip.NeurochipError, match="workers cannot import"):
        neurochip.sweep(write_builder(tmp_path), changes=changes, out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_build_rejects_standalone_device(tmp_path):
    with pytest.raises(neurochip.NeurochipError, match="remove its `set_device`"):
        build_identity(
            tmp_path, header="b2.set_device('cpp_standalone')", after="cells.v = 'rand()*mV'"
        )


def test_sweep_rejects_other_notation_of_stored_argument(tmp_path):
    def run_sweep(*levels):
        return neurochip.sweep(path, {"arguments.level": levels}, seeds=1, jobs=1, out=out)

    path, out = write_builder(tmp_path), tmp_path / "out"
    run_sweep(2)
    with pytest.raises(neurochip.NeurochipError, match=r"level=2\. Spell arguments\.level=2\.0 "):
        run_sweep(2.0, 3.0)
    assert run_sweep(2).new_runs == 0
