"""Protocols given as dicts or `Protocol` objects, and user code given as Python functions."""

import copy
import dataclasses
import functools
import importlib
import os
import sys
import tomllib
from types import MappingProxyType, ModuleType

import brian2 as b2
import numpy as np
import pytest
from builder_files import PROTOCOL, run_interrupted, write_builder
from tiny_protocol import TINY_TOML

import neurochip
from neurochip.common.errors import InputError, SettingError
from neurochip.schema.user_code import compute_code_digest, resolve_trusted_code

RANDOM_STATE = "cells.v = 'rand() * 20*mV'"
DECODER = "from sklearn.linear_model import Ridge\ndef create():\n    return Ridge(alpha=1)"


@pytest.fixture
def import_module(tmp_path, monkeypatch):
    """A function that imports a module from `tmp_path`, which is then not on `sys.path`."""

    def import_from_tmp_path(name):
        with monkeypatch.context() as patch:
            patch.syspath_prepend(tmp_path)
            return importlib.import_module(name)

    yield import_from_tmp_path
    for name in ("network", "lab", "lab.network", "lab.constants", "decoder"):
        sys.modules.pop(name, None)


@pytest.fixture
def notebook(monkeypatch):
    """The globals of a `__main__` that has no file."""
    monkeypatch.setitem(sys.modules, "__main__", ModuleType("__main__"))
    return vars(sys.modules["__main__"])


def create_document(builder):
    document = tomllib.loads(PROTOCOL)
    document["tissue"]["builder"] = builder
    return document


def get_spikes(result):
    spikes = result.recording.read_true_spikes(0, 1)
    assert len(spikes) > 300
    return spikes.tobytes()


def test_dict_equals_file_and_is_not_modified(tmp_path):
    (path := tmp_path / "protocol.toml").write_text(TINY_TOML)
    document, changes = tomllib.loads(TINY_TOML), {"probe.delay": "5 ms", "unit.cell": 1}
    original = copy.deepcopy(document)
    for source in (document, MappingProxyType(document), neurochip.load_protocol(document)):
        assert neurochip.load_protocol(source, changes) == neurochip.load_protocol(path, changes)
    assert document == original


def test_change_affects_one_of_two_keys_that_share_a_table():
    phase = {"duration": "2 s", "stimuli": []}
    phases = {"first": phase, "second": phase}
    for source, changes in [({"phases": phases}, {}), ({}, {"phases": phases})]:
        document = tomllib.loads(TINY_TOML) | source
        protocol = neurochip.load_protocol(document, changes | {"first.duration": "3 s"})
        assert [phase.duration_s for phase in protocol.phases.values()] == [3, 2]


@pytest.mark.parametrize(
    ("tables", "pattern"),
    [
        ({1: 2}, "must be a string"),
        ({"timetables": {0: {}}}, "timetables = 0: .*must be a string"),
        ({"calibration": 2}, "give the unit"),
        ({"description": print}, "description = .*give a quoted string"),
        ({"body": 3 * b2.ms}, "this is a table"),
    ],
)
def test_invalid_dict_raises_setting_error(tables, pattern):
    with pytest.raises(SettingError, match=pattern):
        neurochip.load_protocol(tomllib.loads(TINY_TOML) | tables, {"name": "changed"})


def test_loader_rejects_recursive_dict_and_other_types():
    document = tomllib.loads(TINY_TOML)
    document["body"] = document
    with pytest.raises(InputError, match="nested over 100 deep"):
        neurochip.load_protocol(document)
    with pytest.raises(InputError, match="a dict or a Protocol, not list"):
        neurochip.load_protocol([])


def test_protocol_object_is_validated_and_returned():
    protocol = neurochip.load_protocol("spike-triggered")
    assert neurochip.load_protocol(protocol) is protocol
    invalid = dataclasses.replace(protocol, spare_stimuli=("absent",))
    for function in (neurochip.load_protocol, neurochip.Experiment, neurochip.run):
        with pytest.raises(SettingError, match="spare_stimuli = 'absent'"):
            function(invalid)


def test_relative_builder_path_in_dict_starts_from_working_directory(tmp_path, monkeypatch):
    path = write_builder(tmp_path)
    monkeypatch.chdir(tmp_path)
    assert neurochip.load_protocol(tomllib.loads(PROTOCOL)) == neurochip.load_protocol(path)


def test_module_function_equals_string_form(tmp_path, import_module):
    header = "rng = np.random.default_rng()\nEQUATIONS = b2.Equations('u : 1')\nTAU = [1, 2] * ms"
    path = write_builder(tmp_path, header=header)
    build, expected = import_module("network").build, neurochip.load_protocol(path)
    assert neurochip.load_protocol(create_document(build)) == expected
    for changes in [{"builder": build}, {"tissue": create_document(build)["tissue"]}]:
        assert neurochip.load_protocol(create_document("other.py:f"), changes) == expected


def test_decoder_function_equals_string_form(tmp_path, import_module):
    (tmp_path / "decoder.py").write_text(DECODER)
    protocol = neurochip.load_protocol("cursor", {"decoder": import_module("decoder").create})
    assert protocol.cursor.decoder == f"{tmp_path / 'decoder.py'}:create"


def test_sweep_of_package_function_matches_run(tmp_path, import_module, monkeypatch):
    (package := tmp_path / "lab").mkdir()
    (package / "constants.py").write_text("GAIN = 2")
    write_builder(package, "drive *= GAIN", RANDOM_STATE, header="from .constants import GAIN")
    monkeypatch.syspath_prepend(tmp_path)
    document = create_document(import_module("lab.network").build)
    assert neurochip.load_protocol(document).tissue.builder == "lab.network:build"
    table = neurochip.sweep(document, seeds=1, jobs=1, out=tmp_path / "sweep").table
    metrics = neurochip.run(document, out=tmp_path / "run").metrics
    assert table["cortex_rate_hz"].tolist() == [pytest.approx(metrics["cortex_rate_hz"])]


def test_sweep_accepts_functions_in_changes_and_varied_values(tmp_path, import_module):
    path = write_builder(
        tmp_path,
        after="cells.namespace['drive'] = drive * level",
        header="def fast(seed, level): return build(seed, 2)",
    )
    network = import_module("network")
    options = {"seeds": 1, "jobs": 1}
    varied = neurochip.sweep(
        path, {"builder": [network.build, network.fast]}, out=tmp_path / "a", **options
    )
    changed = neurochip.sweep(
        path, changes={"builder": network.fast}, out=tmp_path / "b", **options
    )
    rates_hz = [*varied.table["cortex_rate_hz"], *changed.table["cortex_rate_hz"]]
    assert rates_hz == pytest.approx(100 / np.log([30 / 10, 60 / 40, 60 / 40]), rel=0.03)


@pytest.mark.parametrize("location", ["module", "notebook"])
def test_resumed_function_run_matches_string_form(tmp_path, request, import_module, location):
    path = write_builder(tmp_path, after=RANDOM_STATE)
    if location == "module":
        build, hint = import_module("network").build, "--builder .*network.py:build"
    else:
        exec((tmp_path / "network.py").read_text(), request.getfixturevalue("notebook"))
        build, hint = sys.modules["__main__"].build, r"builders=\[build\]"
    run_interrupted(create_document(build), tmp_path / "function")
    with pytest.raises(InputError, match=hint):
        neurochip.resume(tmp_path / "function")
    result = neurochip.resume(tmp_path / "function", builders=[build])
    assert get_spikes(result) == get_spikes(neurochip.run(path, out=tmp_path / "string"))


def test_replay_of_notebook_function_matches_string_form(tmp_path, notebook):
    path = write_builder(tmp_path, after=RANDOM_STATE)
    exec((tmp_path / "network.py").read_text(), notebook)
    changes = {
        "wire.stimulate": "intracortical",
        "chip.stimuli": {"pulse": {"electrode": "wire", "current": "9 uA", "trigger": "spike"}},
        "all.stimuli": ["pulse"],
        "all.role": "conditioning",
    }
    results = [
        neurochip.run(
            neurochip.load_protocol(source, changes), control="replay", out=tmp_path / name
        )
        for name, source in [("string", path), ("function", create_document(notebook["build"]))]
    ]
    assert len(results[0].recording.pulses_s()) > 10
    assert get_spikes(results[0]) == get_spikes(results[1])


def test_sweep_rejects_notebook_function_before_any_run(tmp_path, notebook):
    exec("def build(): pass", notebook)
    with pytest.raises(SettingError, match="workers cannot import"):
        neurochip.sweep(create_document(notebook["build"]), out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_run_rejects_notebook_function_redefined_after_loading(tmp_path, notebook):
    exec("def build(): pass", notebook)
    protocol = neurochip.load_protocol(create_document(notebook["build"]))
    exec("def build(): return 1", notebook)
    for source in (protocol, copy.deepcopy(protocol)):
        with pytest.raises(SettingError, match="`build` was redefined"):
            neurochip.run(source, out=tmp_path / "out")
    with pytest.raises(SettingError, match="`build` was redefined"):
        neurochip.load_protocol(protocol, {"all.duration": "2 s"})


def test_resume_detects_edited_notebook_decoder(notebook):
    key, reference = "cursor.decoder", "__main__:create"
    exec(DECODER, notebook)
    protocol = neurochip.load_protocol("cursor", {key: notebook["create"]})
    stored = {key: compute_code_digest(reference, key)}
    exec(f"# A comment\n{DECODER}", notebook)
    assert resolve_trusted_code(protocol, stored, [reference], False) == {key: reference}
    exec(DECODER.replace("alpha=1", "alpha=2"), notebook)
    with pytest.raises(InputError, match="has been edited"):
        resolve_trusted_code(protocol, stored, [reference], False)


def test_loader_rejects_object_without_top_level_name():
    def build_closure():
        return values

    values = [lambda: None, build_closure, functools.partial(get_spikes), os.environ.copy]
    values.append(b2.Network())
    for function in values:
        with pytest.raises(SettingError, match=r"tissue\.builder = .*top level"):
            neurochip.load_protocol(create_document(function))


@pytest.mark.parametrize("name", ["TAU", "GAINS", "build"])
def test_loader_rejects_module_that_differs_from_source(tmp_path, import_module, name):
    header = "TAU = 10 * ms\nGAINS = {'cells': 1}"
    write_builder(tmp_path, header=header)
    network = import_module("network")
    if name == "TAU":
        network.TAU = 20 * b2.ms
    elif name == "GAINS":
        network.GAINS["cells"] = 2
    else:
        write_builder(tmp_path, "drive *= 2", header=header)
    with pytest.raises(SettingError, match=f"another `{name}`"):
        neurochip.load_protocol(create_document(network.build))


def test_loader_rejects_module_that_loads_protocol_on_import(tmp_path, import_module):
    call = "neurochip.load_protocol({'tissue': {'builder': build}})"
    (tmp_path / "network.py").write_text(f"import neurochip\ndef build(): pass\n{call}")
    with pytest.raises(SettingError, match="loads this protocol on import"):
        import_module("network")
