"""Tests of edits during a run, of snapshots, and of the script that repeats them."""

import numpy as np
import pytest
import tomli_w
from short_runs import TINY, list_differing_streams

import neurochip
from neurochip.common.errors import InputError, SettingError
from neurochip.experiment.controls import ControlCondition, ReplayControl, ShamControl
from neurochip.experiment.recording_loop import record_run
from neurochip.measures.run_analysis import RunAnalysis
from neurochip.protocol.check import describe_protocol
from neurochip.schema.document import to_document
from neurochip.schema.loader import read_document
from neurochip.schema.parser import parse_protocol

TICKS_PER_S = 10_000


@pytest.fixture(scope="module")
def protocol():
    return neurochip.load_protocol("spike-triggered", TINY | {"profile": "generic"})


def test_run_with_edits_and_restore_matches_script(protocol, tmp_path):
    for name in ("live", "script"):
        (tmp_path / name).mkdir()
    with neurochip.Experiment(protocol, seed=5) as live:
        live.start_recording(tmp_path / "live")
        live.advance(TICKS_PER_S)
        calibration_snapshot = live.snapshot()
        live.advance(4 * TICKS_PER_S)
        live.restore(calibration_snapshot)
        live.change({"unit.noise": "7 uV"})
        live.advance(4 * TICKS_PER_S + 17)
        live.change({"test-A.at": "0.2 s"})
        live.fire("test-C")
        live.advance(TICKS_PER_S)
        live.skip_phase()
        assert live.phase_name == "condition"
        live.advance(TICKS_PER_S)
        snapshot = live.snapshot()
        live.change({"conditioning.current": "5 uA", "unit.cell": 3})
        live.advance(5 * TICKS_PER_S)
        live.restore(snapshot)
        live.change({"conditioning.delay": "25 ms", "condition.duration": "5 s"})
        live.advance(TICKS_PER_S)
        live.change({"spike.threshold": "-60 uV", "spike.windows": [], "step": "0.39 uV"})
        live.change({"condition.plasticity": False})
        live.advance(100 * TICKS_PER_S)
        (tmp_path / "script.toml").write_text(tomli_w.dumps(to_document(live.script())), "utf-8")
    repeat = neurochip.Experiment(neurochip.load_protocol(tmp_path / "script.toml"), seed=5)
    record_run(repeat, tmp_path / "script")
    assert list_differing_streams(tmp_path / "live", tmp_path / "script") == []

    recording = neurochip.Recording(tmp_path / "live")
    assert recording.get_span("condition") == pytest.approx((6.0017, 11.0017))
    assert recording.duration_s == recording.planned_duration_s == pytest.approx(15.0017)
    assert recording.pulses_s("test-A", "before") == pytest.approx([4.1, 4.7, 5.4, 6.0])
    assert 5.0017 in recording.pulses_s("test-C").round(4)
    pulses = recording.read_pulses("conditioning")
    delays_ms = (pulses["sample"] - pulses["crossing"]) / 20
    assert np.array_equal(delays_ms, np.where(pulses["crossing"] < 7.0017 * 20_000, 10, 25))
    assert set(pulses["current_ua"]) == {40}
    before, after = (recording.signal("C", phase).uv.std() for phase in ("before", "after"))
    assert after == pytest.approx(before, rel=0.3)  # though the converter's step has doubled


def test_moved_electrode_is_scored_against_new_cell(tmp_path):
    changes = TINY | {
        "spike.threshold": "-70 uV",
        "edits": [{"at": "10 s", "set": {"unit": {"cell": 9}}}],
    }
    record_run(neurochip.Experiment(neurochip.load_protocol("spike-triggered", changes)), tmp_path)
    analysis = RunAnalysis(neurochip.Recording(tmp_path))
    assert [target["cell"] for target in analysis.recording.about["units"]["spike"]["targets"]] == [
        0,
        9,
    ]
    assert analysis.metrics["trigger_recall"] > 0.8


@pytest.mark.parametrize(
    ("key", "value", "reason"),
    [
        ("conditioning.current", "1 mA", "nC"),
        ("chip.rate", "10 kHz", "keeps|Nyquist|half"),
        ("unit.cell", 99, "cell"),
        ("unit.record", "multi-unit", "fixed during a run"),
        ("calibration", "2 s", "fixed once"),
        ("settle.duration", "9 s", "phase is over"),
        ("before.duration", "0.5 s", "have passed"),
        ("after.record", ["A"], "fixed once|record"),
        ("spike.threshold", "auto", "calibrated once|threshold"),
    ],
)
def test_invalid_scheduled_edit_is_rejected(key, value, reason):
    edits = [{"at": "5 s", "set": {key: value}}]
    with pytest.raises(SettingError, match=reason):
        describe_protocol(neurochip.load_protocol("spike-triggered", TINY | {"edits": edits}))


def test_rejected_edit_is_atomic_and_edits_preserve_sham(protocol, tmp_path):
    with neurochip.Experiment(protocol, control=ShamControl()) as experiment:
        experiment.start_recording(tmp_path)
        early = experiment.snapshot()
        experiment.advance(9 * TICKS_PER_S)
        settings = experiment.get_settings()
        with pytest.raises(SettingError, match="cell"):
            experiment.change({"conditioning.delay": "1 ms", "unit.cell": 99})
        with pytest.raises(SettingError, match="not enabled"):
            experiment.fire("test-A")
        assert (experiment.get_settings(), experiment.script()) == (settings, protocol)
        experiment.change({"conditioning.sham": np.False_})
        assert experiment.get_settings().chip.stimuli["conditioning"].sham
        late = experiment.snapshot()
        experiment.restore(early)
        with pytest.raises(InputError, match="edits that differ"):
            experiment.restore(late)


def test_sham_control_preserves_edits_outside_conditioning():
    edits = [{"at": "1 s", "set": {"test-C.sham": True}}]
    protocol = neurochip.load_protocol("spike-triggered", TINY | {"edits": edits})
    experiment, shams = neurochip.Experiment(protocol, control=ShamControl()), []
    for _ in protocol.phases:
        experiment.advance(2 * TICKS_PER_S)
        stimuli = experiment.get_settings().chip.stimuli
        shams.append((stimuli["test-A"].sham, stimuli["test-C"].sham))
        experiment.advance(2 * TICKS_PER_S)
    assert shams == [(False, True), (False, True), (True, True), (False, True)]


def test_scheduled_fire_of_disabled_stimulus_is_rejected():
    def check_fire_at(at):
        edits = [{"at": at, "fire": ["test-A"]}]
        return describe_protocol(
            neurochip.load_protocol("spike-triggered", TINY | {"edits": edits})
        )

    assert "is valid" in check_fire_at("4 s")
    with pytest.raises(SettingError, match="not enabled in phase condition"):
        check_fire_at("8 s")


def test_replay_applies_edits_and_stays_open_loop(tmp_path):
    """Use edits that close the loop in two ways, fire a train, and reschedule a timetable."""
    edits = [
        {"at": "8.7 s", "fire": ["conditioning"]},
        {"at": "9 s", "set": {"conditioning.trigger": "spike"}},
        {"at": "10 s", "set": {"mappings.rate.threshold": "1 Hz"}},
        {"at": "10.5 s", "set": {"conditioning.delay": "20 ms"}},
    ]
    rate = {"event": "spike", "stimulus": "conditioning", "threshold": "500 Hz"}
    changes = {"conditioning.trigger": "none", "chip.mappings": {"rate": rate}, "edits": edits}
    document = read_document("spike-triggered")
    document["timetables"]["conditioning"] = {"period": "0.5 s"}
    protocol = parse_protocol(document, TINY | changes)

    def run_control(control):
        (tmp_path / control.name).mkdir()
        record_run(neurochip.Experiment(protocol, control=control), tmp_path / control.name)
        return neurochip.Recording(tmp_path / control.name)

    real = run_control(ControlCondition())
    replay = run_control(ReplayControl(**ReplayControl.extract_arguments(real)))
    assert len(real.read_pulses("conditioning")) > 50
    assert np.array_equal(replay.pulses_s("conditioning"), real.pulses_s("conditioning"))
    assert not np.array_equal(replay.events_s("spike"), real.events_s("spike"))


def test_evoked_response_uses_electrode_at_pulse_time(tmp_path):
    def measure_amplitudes(name, changes):
        (tmp_path / name).mkdir()
        protocol = neurochip.load_protocol("spike-triggered", TINY | changes)
        record_run(neurochip.Experiment(protocol), tmp_path / name)
        pair_averages = (
            RunAnalysis(neurochip.Recording(tmp_path / name)).measure_results["evoked"].averages
        )
        return {pair: phases["after"].amplitude for pair, phases in pair_averages.items()}

    swap = {"test-A.electrode": "C", "test-C.electrode": "A"}
    edited = measure_amplitudes("edited", {"edits": [{"at": "2 s", "set": swap}]})
    assert edited == measure_amplitudes("written", swap)
