"""`--set`: unsetting tables, deep nesting, and keys that an edit overwrites."""

import pytest
from tiny_protocol import TINY_TOML

import neurochip
from neurochip.common.errors import SettingError
from neurochip.schema.protocol_warning import ProtocolWarning


def write_edited_protocol(directory, at, key, value):
    path = directory / "edited.toml"
    path.write_text(f'{TINY_TOML}[[edits]]\nat = "{at}"\nset = {{ "{key}" = "{value}" }}')
    return path


@pytest.mark.parametrize(
    ("at", "edited_key", "key", "value"),
    [
        ("1 s", "probe.delay", "chip.stimuli.probe.delay", "5 ms"),
        ("2 s", "chip.stimuli.probe.current", "current", "5 uA"),
        ("2 s", "spinal.x", "spinal.x", "1 mm"),
        ("1 s", "spike.dead_time", "spike.dead_time", "3 ms"),
        ("2.5 s", "second.duration", "second.duration", "1 s"),
    ],
)
def test_set_rejects_key_overwritten_before_use(tmp_path, at, edited_key, key, value):
    path = write_edited_protocol(tmp_path, at, edited_key, value)
    neurochip.load_protocol(path, {"probe.pulses": 2})
    with pytest.raises(SettingError, match=f"{key}.*edit at {at}"):
        neurochip.load_protocol(path, {key: value})


def test_set_warns_of_key_overwritten_after_use(tmp_path):
    path = write_edited_protocol(tmp_path, "3 s", "probe.delay", "20 ms")
    with pytest.warns(ProtocolWarning, match="probe.delay holds only until the edit at 3 s"):
        protocol = neurochip.load_protocol(path, {"probe.delay": "5 ms"})
    assert protocol.chip.stimuli["probe"].delay_ms == 5


def test_set_warns_of_key_overwritten_on_one_channel_of_array(tmp_path):
    path = write_edited_protocol(tmp_path, "0 s", "spike.1.dead_time", "3 ms")
    changes = {"unit.contacts": 2, "spike.dead_time": "2 ms", "probe.trigger": "spike.0"}
    with pytest.warns(ProtocolWarning, match="spike.dead_time holds only until"):
        neurochip.load_protocol(path, changes)


@pytest.mark.parametrize(
    ("name", "key", "get_table"),
    [
        ("spike-triggered", "measures.evoked", lambda protocol: protocol.measures.evoked),
        ("corticospinal", "post_spike", lambda protocol: protocol.measures.post_spike),
        ("operant", "subject", lambda protocol: protocol.subject),
        ("adaptive-fes", "controller", lambda protocol: protocol.controller),
        ("cycle-triggered", "tissue.rhythm", lambda protocol: protocol.tissue.rhythm),
        ("tetanic", "timetables.test-C", lambda protocol: protocol.timetables.get("test-C")),
        ("stroke", "phases.rest", lambda protocol: protocol.phases.get("rest")),
        ("fes-two-cells", "chip.mappings", lambda protocol: protocol.chip.mappings),
    ],
)
@pytest.mark.parametrize("value", ["none", None])
def test_set_none_removes_table(name, key, get_table, value):
    assert get_table(neurochip.load_protocol(name))
    assert not get_table(neurochip.load_protocol(name, {key: value}))


def test_set_none_rejects_required_table():
    with pytest.raises(SettingError, match=r"phases.*missing"):
        neurochip.load_protocol("operant", {"phases": "none"})


@pytest.mark.parametrize("depth", [200, 3000])
@pytest.mark.parametrize(("opening", "closing"), [("[", "]"), ("{a=", "}")])
def test_deep_nesting_gives_one_message(tmp_path, command, depth, opening, closing):
    value = opening * depth + "1" + closing * depth
    path = tmp_path / "deep.toml"
    path.write_text(f"edits = {value}\n{TINY_TOML}")
    for arguments in [["check", path], ["check", "operant", "--set", f"edits={value}"]]:
        exit_code, _, error_output = command(*arguments)
        assert exit_code == 1
        assert error_output.count("\n") == 1
        assert "nested over 100 deep" in error_output


@pytest.mark.parametrize("depth", [200, 3000])
def test_deep_dotted_key_gives_one_message(tmp_path, command, depth):
    path = tmp_path / "deep.toml"
    path.write_text(f"{'a.' * depth}a = 1\n{TINY_TOML}")
    exit_code, _, error_output = command("check", path)
    assert (exit_code, error_output.count("\n")) == (1, 1)
    assert "nested over 100 deep" in error_output
