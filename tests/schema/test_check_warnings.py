"""`check` and `run` name each setting that can have no effect, and no other."""

import html
import re
import subprocess
import sys

import pytest
from tiny_protocol import OPEN_LOOP, TINY_TOML, create_edits, create_tiny_protocol

import neurochip
from neurochip.experiment.checks.protocol import check_protocol, list_warnings
from neurochip.schema.library import list_built_in_names
from neurochip.schema.protocol_warning import ProtocolWarning

TIMED = OPEN_LOOP | {"timetables": {"probe": {"period": "0.1 s"}}}
VETO = {"veto": {"event": "spike", "stimuli": ["probe"], "action": "veto_above"}}


def get_warnings(protocol):
    anatomy = protocol.tissue.create_anatomy(1)
    check_protocol(protocol, anatomy)
    return list_warnings(protocol, anatomy)


def create_mapping(**keys):
    return OPEN_LOOP | {"chip.mappings": {"rate": {"event": "spike", "stimulus": "probe", **keys}}}


@pytest.mark.parametrize("name", list_built_in_names())
def test_built_in_protocol_has_no_warnings(name):
    assert get_warnings(neurochip.load_protocol(name)) == []


@pytest.mark.parametrize(
    ("changes", "pattern"),
    [
        ({"probe.trigger": "none"}, "'probe' has no trigger"),
        ({"second.stimuli": []}, "'probe' is never enabled"),
        ({"spinal.x": "50 mm"}, "'probe' is too far from every cell"),
        (create_edits("1.5 s", {"spinal.x": "50 mm"}), "'probe' is too far from every cell"),
        ({"probe.current": "0 uA"}, "'probe' delivers no charge"),
        ({"probe.current": "0.5 uA", "profile": "neurochip3"}, "below the chip's current step"),
        (TIMED | {"probe.delay": "3 s"}, "no time of its timetable.*phase 'second'"),
        (TIMED | {"probe.period": "1 ms"}, "lose about 90% of its pulses to the rate limit"),
        (TIMED | {"probe.dead_time": "50 ms"}, r"probe\.dead_time has no effect"),
        (TIMED | {"chip.rules": VETO}, r"veto\.action has no effect"),
        (create_mapping(gain="0 uA/Hz"), "its mappings give no drive"),
        (create_mapping(when="below"), "its mappings give no drive"),
        ({"chip.conditions": {"on": {"duration": "1 s"}}}, "'probe' is stopped from 1 s"),
        (
            {"chip.conditions": {"on": {"duration": "9 s"}, "late": {"duration": "1 s"}}},
            r"conditions\.late has no effect",
        ),
        ({"probe.interval": "5 ms"}, r"probe\.interval has no effect: `pulses` is 1"),
        ({"probe.min_current": "5 uA"}, r"probe\.min_current has no effect"),
        ({"spike.burst_span": "9 ms"}, r"spike\.burst_span has no effect"),
        ({"spike.rate_smoothing": "9 ms"}, r"spike\.rate_smoothing has no effect"),
        ({"spike.threshold": "-50 uV"}, "calibration has no effect"),
        ({"calibration": "5 s"}, "calibration has no effect"),
        ({"spike.threshold": "-50 mV", "calibration": "10 s"}, "converter clips at 6,390 uV"),
        ({"spike.threshold": "-1 mV", "calibration": "10 s"}, "spikes of at most 300 uV"),
        ({"unit.record": "local-field"}, "records none.*stop at calibration"),
        (
            {
                "unit.record": "multi-unit",
                "chip.rules": {"veto": VETO["veto"] | {"action": "veto_inside"}},
            },
            "only if calibration isolates a unit",
        ),
        ({"spike.detect": "phase"}, "has no rhythm.*stop at calibration"),
        (
            {
                "spike.threshold": "-60 uV",
                "calibration": "10 s",
                "spike.windows": [{"delay": "20 ms", "min": "-1 mV", "max": "1 mV"}],
            },
            r"probe\.delay has no effect",
        ),
        ({"unit.x": "5 mm"}, "'unit' shows no spike"),
        ({"unit.mains": "50 Hz"}, r"unit\.mains has no effect"),
        ({"unit.pitch": "50 um"}, r"unit\.pitch has no effect"),
        ({"spinal.uniform": "9 uV/uA"}, r"spinal\.uniform has no effect"),
        ({"amplifier.high": "12 kHz"}, r"amplifier\.high has no effect"),
        ({"probe.blanks": False, "fast_settle": "1 ms"}, r"fast_settle has no effect"),
        ({"first.record_rate": "1 kHz"}, r"first\.record_rate has no effect"),
        ({"first.learning": False}, r"first\.learning has no effect"),
        ({"speed_up": 0, "fading": "2 h"}, r"stdp\.fading has no effect"),
        (create_edits("3 s", {"probe.delay": "15 ms"}), "edit at 3 s has no effect"),
        (create_edits("4 s", {"probe.delay": "5 ms"}), "edit at 4 s has no effect"),
        (create_edits("3 s", {"probe.interval": "5 ms"}), r"probe\.interval has no effect"),
    ],
)
def test_ineffective_setting_gives_one_warning(changes, pattern):
    (message,) = get_warnings(create_tiny_protocol(changes))
    assert re.search(pattern, message)


@pytest.mark.parametrize(
    ("name", "changes", "pattern"),
    [
        (
            "spike-triggered",
            {"muscles": [], "before.record": "B", "after.record": "B", "sites": ["A", "B"]},
            "'emg-A' is unused",
        ),
        ("spike-triggered", {"C.z": "20 mm"}, "'C' records only noise"),
        ("spike-triggered", {"after.role": "rest"}, "evoked gives no change.*after"),
        ("spike-triggered", {"after.duration": "30 s"}, "only 3 test pulses at 'A' in 'after'"),
        ("spike-triggered", {"profile": "generic", "fast_settle": "12 ms"}, "blanking covers"),
        ("spike-triggered", {"B.drift": "1 um/s"}, "'B' drifts"),
        ("corticospinal", {"later.record_rate": "5 kHz"}, "cannot be compared.*'later'"),
        ("corticospinal", {"after.stimuli": ["conditioning"]}, "differ in `stimuli`"),
        ("cycle-triggered", {"cycle.threshold": "none", "rhythm": "none"}, "has no rhythm"),
        ("fes-one-cell", {"flexor.current": "100 uA", "flexor.min_current": "0 uA"}, "too weak"),
        ("fes-one-cell", {"fatigue": "none", "recovery": "9 s"}, r"body\.recovery has no effect"),
        ("operant", {"task.threshold": "20 Hz", "baseline_multiple": 2}, "baseline_multiple has"),
        ("operant", {"subject": "none", "gated_stdp": 30}, "gated_stdp has no effect"),
        ("operant", {"exploration": 0}, r"subject\.learning_rate has no effect"),
        ("cursor", {"control.task": False}, "decoder runs in no phase"),
        ("cursor", {"measures.decoding": {"skip": "1 h"}}, "excludes every trial"),
        ("adaptive-fes", {"proportional": 1}, r"controller\.proportional has no effect"),
        ("adaptive-delay", {"condition.duration": "5 s"}, "controller has no effect"),
    ],
)
def test_ineffective_setting_of_built_in_protocol_gives_warning(name, changes, pattern):
    assert re.search(pattern, "\n".join(get_warnings(neurochip.load_protocol(name, changes))))


@pytest.mark.parametrize(
    "changes",
    [
        {},
        TIMED,
        create_mapping(gain="1 uA/Hz") | {"probe.min_current": "5 uA"},
        {"second.stimuli": [], "spare_stimuli": ["probe"]},
        OPEN_LOOP | {"edits": [{"at": "3 s", "fire": ["probe"]}]},
        {"probe.trigger": "none"} | create_edits("3 s", {"probe.trigger": "spike"}),
        {"second.stimuli": []} | create_edits("3 s", {"second.stimuli": ["probe"]}),
        {"probe.interval": "5 ms"} | create_edits("3 s", {"probe.pulses": 3}),
        {"spinal.x": "50 mm"} | create_edits("3 s", {"spinal.x": "0 mm"}),
    ],
)
def test_effective_setting_gives_no_warning(changes):
    assert get_warnings(create_tiny_protocol(changes)) == []


def test_new_process_prints_warning_without_source_location(tmp_path):
    path = tmp_path / "idle.toml"
    path.write_text(TINY_TOML.replace('trigger = "spike", ', ""))
    command = [sys.executable, "-m", "neurochip", "run", path, "--out", tmp_path / "out"]
    error_output = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert error_output.count("Warning: Stimulus 'probe' has no trigger") == 1
    assert "ProtocolWarning" not in error_output


def test_warning_appears_in_cli_python_and_report(tmp_path, command):
    path = tmp_path / "idle.toml"
    path.write_text(TINY_TOML.replace('trigger = "spike", ', ""))
    expected = "Warning: Stimulus 'probe' has no trigger"
    exit_code, output, _ = command("check", path)
    assert (exit_code, output.count(expected)) == (0, 1)
    exit_code, _, error_output = command("run", path, "--out", tmp_path / "out")
    assert (exit_code, error_output.count(expected)) == (0, 1)
    report = html.unescape((tmp_path / "out" / "report.html").read_text("utf-8"))
    assert expected.removeprefix("Warning: ") in report
    with pytest.warns(ProtocolWarning, match="'probe' has no trigger"):
        neurochip.Experiment(neurochip.load_protocol(path))
