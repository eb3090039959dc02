"""Measures exclude the samples that the chip holds constant during blanking."""

import tomllib

import numpy as np
import pytest

import neurochip
from neurochip.experiment.recording_loop import record_run
from neurochip.measures.run_analysis import RunAnalysis
from neurochip.schema import library
from neurochip.schema.parser import parse_protocol

pytestmark = pytest.mark.filterwarnings("ignore::neurochip.schema.protocol_warning.ProtocolWarning")

SHORT_RUN = {
    "calibration": "1 s",
    "settle.duration": "1 s",
    "condition.duration": "1 s",
    "before.duration": "6 s",
    "after.duration": "6 s",
    **{f"test-{site}.period": "0.6 s" for site in "ABC"},
    **{f"test-{site}.at": f"{0.1 + 0.2 * index:.1f} s" for index, site in enumerate("ABC")},
}
TRAIN_300_HZ = {"test-A.pulses": 15, "test-A.interval": "3.3 ms"}


def record_and_analyze(directory, name, changes):
    directory.mkdir(exist_ok=True)
    record_run(neurochip.Experiment(neurochip.load_protocol(name, changes), seed=2), directory)
    return RunAnalysis(neurochip.Recording(directory))


def find_held_samples(recording, channel, phase):
    """Return which stored samples overlap the 2 ms that follow a pulse's onset sample."""
    signal, layout = recording.signal(channel, phase), recording.about["phases"][phase]
    is_held = np.zeros(len(signal.steps) * layout["samples_per_stored"] + 50, bool)
    onsets = recording.read_pulses(phase=phase)["sample"] - round(layout["start_s"] * 20_000)
    is_held[onsets[:, None] + np.arange(1, 41)] = True
    return is_held[:-50].reshape(len(signal.steps), -1).any(axis=1)


class CorruptedRecording(neurochip.Recording):
    """A recording whose held samples have a value that would dominate an average."""

    def signal(self, channel, phase):
        signal = super().signal(channel, phase)
        is_held = find_held_samples(self.original, channel, phase)
        return signal._replace(steps=np.where(is_held, 30_000, signal.steps))


@pytest.mark.parametrize("record_rate", ["20 kHz", "5 kHz", "2 kHz"])
def test_held_samples_do_not_change_evoked_measures(tmp_path, record_rate):
    rates = {f"{phase}.record_rate": record_rate for phase in ("before", "after")}
    analysis = record_and_analyze(tmp_path, "spike-triggered", SHORT_RUN | TRAIN_300_HZ | rates)
    corrupted = CorruptedRecording(tmp_path)
    corrupted.original = analysis.recording
    expected, actual = (
        analysis.measure_results["evoked"],
        RunAnalysis(corrupted).measure_results["evoked"],
    )
    average = actual.averages["A", "B"]["before"]
    assert average.amplitude == pytest.approx(expected.averages["A", "B"]["before"].amplitude)
    assert actual.outputs == expected.outputs
    assert 0.6 < actual.outputs["A"]["before"][0].blanked_fraction < 0.85
    assert 0.6 < average.blanked_fraction < 0.85
    # Each 0.6 s contains 17 pulses, and each pulse blanks 2.4 ms.
    assert analysis.metrics["blanked_percent"] == pytest.approx(100 * 17 * 2.4 / 600)


def test_held_intervals_match_constant_runs_in_signal_across_edits(tmp_path):
    changes = SHORT_RUN | {"chip.profile": "generic", "amplifier.low": "0 Hz"}
    changes |= {"amplifier.high": "20 kHz"}
    changes |= {"before.record_rate": "20 kHz", "after.record_rate": "20 kHz"}
    changes |= {"blanking.suppression": "30 ms", "test-C.blanks": False, "measures.evoked": None}
    edit = {"at": "4.1 s", "set": {"fast_settle": "2.4 ms", "test-B.blanks": False}}
    analysis = record_and_analyze(tmp_path, "spike-triggered", changes | {"edits": [edit]})
    signals = [analysis.recording.signal(name, "before") for name in ("A", "B", "emg-A", "emg-B")]
    is_constant = np.all([np.diff(signal.steps) == 0 for signal in signals], axis=0)
    edges = np.flatnonzero(np.diff(is_constant, prepend=False, append=False)).reshape(-1, 2)
    expected_s = 1 + (edges[np.diff(edges)[:, 0] > 10] + 0.5) / 20_000
    intervals_s = analysis.get_held_intervals_s("before")
    assert len(np.unique(np.diff(intervals_s).round(5))) == 2
    np.testing.assert_allclose(intervals_s, expected_s, atol=0.0001)


def test_post_spike_sweeps_avoid_fast_settle_longer_than_recovery(tmp_path):
    changes = {f"{phase}.duration": "1 s" for phase in ("condition", "after", "explore", "final")}
    changes |= {"screen.duration": "4 s", "chip.profile": "generic", "fast_settle": "200 ms"}
    changes |= {"conditioning.trigger": None, "conditioning.current": "1 uA"}
    changes |= {"timetables": {"conditioning": {"period": "1 s", "at": ["0.1 s"]}}}
    changes |= {"before.stimuli": ["conditioning"], "after.stimuli": ["conditioning"]}
    analysis = record_and_analyze(tmp_path, "quick-conditioning", changes)
    triggers_s = analysis.measure_results["post_spike"].main_pair.tests["before"].times_s
    since_pulse_s = (triggers_s - analysis.recording.pulses_s()[0]) % 1
    assert len(triggers_s) > 50
    assert since_pulse_s.min() - 0.07 > 0.2  # a sweep begins 70 ms before its trigger


def test_controller_reading_excludes_held_samples(tmp_path):
    changes = {f"phases.{name}.duration": "1 s" for name in ("settle", "before", "after")}
    changes |= {"calibration": "1 s", "condition.duration": "6 s", "controller.kind": "fixed"}
    changes |= {"goal.period": "5 s", "goal.settle": "0 s", "condition.stimuli": ["test-A"]}
    recording = record_and_analyze(tmp_path, "adaptive-delay", changes | TRAIN_300_HZ).recording
    signal = recording.signal("B", "condition")
    voltage_uv = np.where(find_held_samples(recording, "B", "condition"), np.nan, signal.uv)
    voltage_uv[1:][np.isnan(voltage_uv[:-1])] = np.nan  # the amplifier settles
    onsets = recording.read_pulses("test-A", "condition")["sample"][:150:15] // 4 - 10_000
    average_uv = voltage_uv[onsets[:, None] + np.arange(15, 126)].mean(axis=0)
    average_uv = average_uv[np.isfinite(average_uv)]
    (reading_uv,) = recording.read_stream("controller")["measured"]
    assert reading_uv == pytest.approx(average_uv.max() - average_uv[0], rel=0.02)


def test_rewarded_rate_excludes_blanked_time(tmp_path):
    document = tomllib.loads(library.read_built_in_text("operant"))
    document["electrodes"]["probe"] = {"stimulate": "intracortical", "population": "cortex"}
    document["chip"]["stimuli"] = {"probe": {"electrode": "probe", "current": "0 uA"}}
    document["chip"]["blanking"] = {"suppression": "49.6 ms"}  # half of each period
    document["timetables"] = {"probe": {"period": "0.1 s", "at": ["0.01 s"]}}
    idle_phase = {"duration": "2 s", "stimuli": [], "task": False}
    document["phases"] = {"quiet": idle_phase, **document["phases"]}
    changes = {"calibration": "2 s", "baseline.duration": "10 s", "baseline.stimuli": ["probe"]}
    changes |= {"reward.duration": "1 s", "extinction.duration": "1 s"}
    record_run(neurochip.Experiment(parse_protocol(document, changes), seed=2), tmp_path)
    analysis = RunAnalysis(neurochip.Recording(tmp_path))
    event_count = len(analysis.recording.events_s("spike", "baseline"))
    assert analysis.metrics["rate_before_hz"] == pytest.approx(event_count / 5, rel=0.01)
    assert event_count > 20
