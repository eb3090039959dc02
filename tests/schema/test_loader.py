import json
from pathlib import Path

import brian2
import numpy as np
import pytest

from neurochip import NeurochipError, load_protocol
from neurochip.common.errors import InputError, SettingError
from neurochip.protocol.check import describe_protocol
from neurochip.schema import library
from neurochip.schema.document import to_document
from neurochip.schema.loader import read_document
from neurochip.schema.parser import parse_protocol

TEXT = library.read_built_in_text("spike-triggered")


def write_protocol_file(tmp_path, text, encoding="utf-8"):
    path = tmp_path / "mes expériences" / "spike-triggered.toml"
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(text.encode(encoding))
    return path


@pytest.mark.parametrize("name", library.list_built_in_names())
def test_built_in_protocol_is_valid_and_round_trips_through_json(name):
    protocol = load_protocol(name)
    assert f"{name} is valid" in describe_protocol(protocol)
    assert parse_protocol(json.loads(json.dumps(to_document(protocol)))) == protocol


def test_loader_accepts_bom_crlf_and_decimal_comma(tmp_path):
    text = TEXT.replace("\n", "\r\n").replace('"40 uA"', '"40µA"').replace('"10 ms"', '"0,01 s"')
    assert load_protocol(write_protocol_file(tmp_path, text, "utf-8-sig")) == load_protocol(
        "spike-triggered"
    )


def test_changes_match_explicit_and_default_keys_by_unique_suffix():
    changes = {
        "conditioning.delay": "20ms",
        "chip.stimuli.conditioning.pulses": "3",
        "fast_settle": "1 ms",
        "after.plasticity": "True",
        "test-A.at": "[1s, 2s]",
        "rhythm": "{depth = 0.1}",
    }
    protocol = load_protocol("spike-triggered", changes)
    conditioning = protocol.chip.stimuli["conditioning"]
    assert (conditioning.delay_ms, conditioning.pulses) == (20, 3)
    assert protocol.chip.blanking.fast_settle_ms == 1
    assert protocol.phases["after"].plasticity is True
    assert protocol.timetables["test-A"].at_s == (1, 2)
    assert protocol.tissue.rhythm.depth == 0.1


def test_array_name_expands_to_contacts():
    changes = {"unit.contacts": 3, "conditioning.trigger": "spike.2", "settle.record": "unit"}
    protocol = load_protocol("spike-triggered", changes)
    assert [c.input for c in protocol.chip.events.values()] == ["unit.0", "unit.1", "unit.2"]
    assert protocol.phases["settle"].record == ("unit.0", "unit.1", "unit.2")


@pytest.mark.parametrize(
    ("key", "value", "fragments"),
    [
        ("delay", "5 ms", ["ambiguous", "chip.stimuli.conditioning.delay", "test-A.delay"]),
        ("conditioning.dealy", "5 ms", ["no such key", "did you mean conditioning.delay?"]),
        ("conditioning.delay", "-5 ms", ["chip.stimuli.conditioning.delay = '-5 ms'", "0"]),
        ("conditioning.delay", "5", ["conditioning.delay = 5", '"5 ms"']),
        ("conditioning.delay", "5 uA", ["conditioning.delay = '5 uA'", "wrong kind"]),
        ("spike.high", "10 kHz", ["chip.events.spike.high = '10 kHz'", "Nyquist"]),
        ("conditioning.electrode", "D", ["conditioning.electrode = 'D'", "A, B, C"]),
        ("conditioning.electrode", "unit", ["no stimulating contact"]),
        ("spike.input", "wire", ["chip.events.spike.input = 'wire'", "unit"]),
        ("conditioning.current", "200 uA", ["current = '200 uA'", "40 nC", "100 uA or less"]),
        ("conditioning.pulses", "2.5", ["an integer"]),
        ("settle.duration", "0 s", ["phases.settle.duration = '0 s'", "more than 0"]),
        ("settle.duration", "40 days", ["at most"]),
        ("settle.stimuli", "conditioning", ["without pulses"]),
        ("condition.stimuli", "conditoning", ["did you mean conditioning?"]),
        ("after.record", "A", ["add it to phases.after.record"]),
        ("after.record_rate", "3 kHz", ["divides"]),
        ("unit.population", "D", ["electrodes.unit.population = 'D'", "A-excitatory"]),
        ("unit.cell", "40", ["cells 0 to 39"]),
        ("settle.lesion", "{A_to_D = 0.5}", ["A_to_B"]),
        ("model", "three-columns", ["did you mean three-column?"]),
    ],
)
def test_invalid_setting_error_names_field_value_and_hint(key, value, fragments):
    with pytest.raises(NeurochipError) as error_info:
        describe_protocol(load_protocol("spike-triggered", {key: value}))
    assert [fragment for fragment in fragments if fragment not in str(error_info.value)] == []


@pytest.mark.parametrize(
    ("old", "new", "pattern"),
    [
        ('delay = "10 ms"', 'dealy = "10 ms"', "conditioning.dealy = '10 ms': unknown key; did"),
        ('delay = "10 ms"', "delay = 10 ms", r"line \d+.*delay = 10 ms"),
        ('delay = "10 ms"', "delay = “10 ms”", "straight quotes"),
        ('electrode = "B"\n', "", r"missing; add it to \[chip.stimuli.conditioning\]"),
        ('delay = "10 ms"', 'delay\xa0= "10 ms"', "special space, U.00A0"),
        ('delay = "10 ms"', r'delay = "C:\Users"', "single quotes"),
        ("# The experiment", "```toml\n#", "Remove the ```"),
        (TEXT, "# to do", "is empty"),
        ("cell = 0", 'cell = "0"', "no quotes"),
        ("cell = 0", f"cell = {10**400}", "smaller number"),
        ('"single-unit"', '"SINGLE-UNIT"', "did you mean single-unit"),
        ("[timetables]", "[timetable]", "did you mean timetables"),
    ],
    ids=lambda text: text[:20],
)
def test_invalid_file_error_names_cause(tmp_path, old, new, pattern):
    with pytest.raises(NeurochipError, match=pattern):
        load_protocol(write_protocol_file(tmp_path, TEXT.replace(old, new)))


def test_loader_rejects_utf16_and_oversized_files(tmp_path):
    with pytest.raises(NeurochipError, match="not UTF-8"):
        load_protocol(write_protocol_file(tmp_path, TEXT, "utf-16"))
    with pytest.raises(NeurochipError, match="over 1 MB"):
        load_protocol(write_protocol_file(tmp_path, TEXT + "#" * 1_000_000))


def test_changes_accept_numpy_scalars_and_reject_unserializable_values():
    assert load_protocol("spike-triggered", {"unit.cell": np.int64(2)}).electrodes["unit"].cell == 2
    with pytest.raises(NeurochipError, match="lists or tables"):
        load_protocol(
            Path(__file__).parents[2] / "examples/own_network.toml", {"drive": "2027-01-04"}
        )


@pytest.mark.parametrize("changes", [["delay=5 ms"], "delay=3", {3: 4}])
def test_loader_rejects_changes_without_string_keys(changes):
    with pytest.raises(SettingError, match="give a dict with string keys"):
        load_protocol("spike-triggered", changes)


def test_loader_error_quotes_file_system_path_of_source(tmp_path):
    class Result:
        def __fspath__(self):
            return str(tmp_path)

    with pytest.raises(InputError) as caught:
        load_protocol(Result())
    assert str(caught.value).startswith(f"'{tmp_path}' is a directory")


def test_builder_path_object_equals_string_form(tmp_path):
    document = read_document("spike-triggered")
    reference = tmp_path / "network.py:build"
    from_path = load_protocol(document | {"tissue": {"builder": reference}})
    assert from_path == load_protocol(document | {"tissue": {"builder": str(reference)}})


def test_brian2_quantity_in_arguments_gives_string_hint():
    tissue = {"builder": "network.py:build", "arguments": {"weight": 3 * brian2.mV}}
    with pytest.raises(SettingError, match='such as "3 mV"'):
        load_protocol(read_document("spike-triggered") | {"tissue": tissue})
