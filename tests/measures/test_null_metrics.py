"""A metric that the data do not support is null, with a reason; a measured zero effect is not."""

import json
import math
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest

import neurochip
from neurochip.body import TRIAL
from neurochip.experiment.recording_loop import record_run
from neurochip.io.recording import Span
from neurochip.measures.evoked import find_locked_lag_ms
from neurochip.measures.metric_values import MetricEstimate, NullMetric
from neurochip.measures.run_analysis import NON_FINITE_REASON, RunAnalysis
from neurochip.measures.trial_scores import score_trials
from neurochip.report.run import write_run_report
from neurochip.schema.parser import parse_protocol

pytestmark = pytest.mark.filterwarnings("ignore::neurochip.schema.protocol_warning.ProtocolWarning")

FORMAT_1_ARCHIVE = Path(__file__).parents[1] / "io" / "stored" / "format-1.zip"
FAST_TESTS = {
    "calibration": "2 s",
    "settle.duration": "2 s",
    "condition.duration": "2 s",
    "before.duration": "15 s",
    "after.duration": "15 s",
    **{f"test-{site}.period": "0.6 s" for site in "ABC"},
    **{f"test-{site}.at": f"{0.1 + 0.2 * index:.1f} s" for index, site in enumerate("ABC")},
}


def record_and_analyze(directory, name, changes):
    protocol = neurochip.load_protocol(name, changes) if isinstance(name, str) else name
    record_run(neurochip.Experiment(protocol, seed=5), directory)
    analysis = RunAnalysis(neurochip.Recording(directory))
    assert_nulls_have_reasons(analysis)
    return analysis


def assert_nulls_have_reasons(analysis):
    null_names = {name for name, value in analysis.metrics.items() if not math.isfinite(value)}
    assert set(analysis.null_reasons) == null_names
    assert NON_FINITE_REASON not in analysis.null_reasons.values()


@pytest.fixture(scope="module")
def zero_current_result(tmp_path_factory):
    protocol = neurochip.load_protocol("spike-triggered", FAST_TESTS | {"test-A.current": "0 uA"})
    return neurochip.run(protocol, seed=5, control="sham", out=tmp_path_factory.mktemp("zero"))


def test_null_reason_is_in_result_terminal_summary_and_report(zero_current_result):
    reason = zero_current_result.null_reasons["ep_change_percent"]
    assert "no current" in reason
    assert math.isnan(zero_current_result.metrics["ep_change_percent"])
    assert math.isnan(zero_current_result.metrics["output_turn_deg"])
    assert {type(value) for value in zero_current_result.metrics.values()} == {int, float}
    assert reason in str(zero_current_result)
    summary = json.loads((zero_current_result.out / "summary.json").read_text("utf-8"))
    assert summary["metrics"]["ep_change_percent"] is None
    assert summary["null_reasons"] == zero_current_result.null_reasons
    assert summary["standard_errors"] == zero_current_result.standard_errors
    assert "Null: the test pulses at A" in (zero_current_result.out / "report.html").read_text(
        "utf-8"
    )


def test_sham_change_with_significant_baseline_is_finite(zero_current_result):
    error = zero_current_result.standard_errors["ep_change_percent_B_to_C"]
    assert abs(zero_current_result.metrics["ep_change_percent_B_to_C"]) < 3 * error < 60
    turn_error = zero_current_result.standard_errors["output_turn_deg_C"]
    assert abs(zero_current_result.metrics["output_turn_deg_C"]) < 3 * turn_error < 15


def test_subthreshold_test_pulses_give_null_change_and_turn(tmp_path):
    changes = FAST_TESTS | {"test-A.current": "1 uA"}
    analysis = record_and_analyze(tmp_path, "spike-triggered", changes)
    for name in ("ep_change_percent", "ep_change_percent_A_to_C", "output_turn_deg"):
        assert "within noise" in analysis.null_reasons[name]


def test_time_scale_note_is_in_terminal_and_summary(zero_current_result):
    assert "by an unknown factor" in str(zero_current_result)
    assert "by an unknown factor" in (zero_current_result.out / "summary.json").read_text("utf-8")


@pytest.mark.parametrize(
    ("changes", "expected_reason"),
    [
        ({"test-B.at": "0.11 s"}, "at another electrode at a lag of 10 ms"),
        ({"test-B.at": "0.095 s"}, "at another electrode at a lag of -5 ms"),
        (
            {"test-A.blanks": False, "test-A.pulses": 3, "test-A.interval": "5 ms"},
            "unblanked pulse at 5 ms",
        ),
        ({"B.hum": "500 uV"}, "phase-locked to the 60 Hz hum"),
        ({"B.field_scale": 100}, "samples of 'B' clip"),
    ],
)
def test_contaminated_window_gives_null_change(tmp_path, changes, expected_reason):
    short_tests = {"before.duration": "9 s", "after.duration": "9 s"}
    analysis = record_and_analyze(tmp_path, "spike-triggered", FAST_TESTS | short_tests | changes)
    assert expected_reason in analysis.null_reasons["ep_change_percent"]
    assert math.isfinite(analysis.metrics["ep_change_percent_C_to_A"])


def test_unlocked_hum_gives_finite_change(tmp_path):
    changes = FAST_TESTS | {"B.hum": "30 uV", "B.mains": "57 Hz"}
    analysis = record_and_analyze(tmp_path, "spike-triggered", changes)
    assert math.isfinite(analysis.metrics["ep_change_percent"])


def test_pulses_at_random_lags_are_not_locked():
    triggers_s = np.arange(1.0, 50.0)
    pulses_s = np.sort(np.random.default_rng(0).integers(0, 1_000_000, 10_000)) / 20_000
    assert find_locked_lag_ms(triggers_s, pulses_s, (-25, 25)) is None
    assert find_locked_lag_ms(triggers_s, np.zeros(0), (-25, 25)) is None
    mixed_s = np.sort(np.append(pulses_s, triggers_s[5:] + 0.007))
    assert find_locked_lag_ms(triggers_s, mixed_s, (-25, 25)) == 7


@pytest.mark.parametrize("edits", [[], [{"at": "2.5 s", "set": {"amplifier.step": "0.39 uV"}}]])
def test_clipped_emg_gives_null_mpi(tmp_path, edits):
    phases = ("screen", "before", "condition", "after", "rest", "later", "night", "next-day")
    changes = {f"{phase}.duration": "3 s" for phase in phases} | {"calibration": "2 s"}
    analysis = record_and_analyze(
        tmp_path,
        "corticospinal",
        changes | {"flexor.noise": "50 mV", "profile": "generic", "edits": edits},
    )
    assert "samples of 'flexor' clip" in analysis.null_reasons["mpi_before_spike_to_flexor"]
    assert math.isfinite(analysis.metrics["mpi_before_spike_to_extensor"])


def test_abolished_response_gives_change_near_minus_100_percent(tmp_path):
    changes = FAST_TESTS | {"phases.condition.lesion": {"A_to_B": 0, "A_to_C": 0}}
    changes |= {"phases.condition.plasticity": False}
    analysis = record_and_analyze(tmp_path, "spike-triggered", changes)
    assert -100 <= analysis.metrics["ep_change_percent"] < -75


def test_differing_tests_give_null_change(tmp_path):
    experiment = neurochip.Experiment(neurochip.load_protocol("spike-triggered", FAST_TESTS))
    experiment.start_recording(tmp_path)
    with experiment:
        experiment.advance(180_000)
        experiment.change({"test-A.current": "30 uA"})
        experiment.advance(160_000)
    reason = RunAnalysis(neurochip.Recording(tmp_path)).null_reasons["ep_change_percent"]
    assert "tests differ" in reason
    assert "30 uA" in reason


def test_unfinished_test_is_null_except_in_live_view(zero_current_result, tmp_path):
    recording = zero_current_result.recording
    recording.duration_s = 30.0
    recording.phases["after"] = Span(19.0, 30.0)
    analysis = RunAnalysis(recording)
    assert_nulls_have_reasons(analysis)
    for name in ("ep_change_percent_B_to_C", "output_turn_deg_C", "cortex_rate_hz"):
        assert "'after' is unfinished: 11 of 15 s" in analysis.null_reasons[name]
    assert "30 of 34 s" in analysis.warnings[-1]
    write_run_report(analysis, tmp_path / "report.html")
    assert "Warning: The run is unfinished" in (tmp_path / "report.html").read_text("utf-8")
    assert math.isfinite(RunAnalysis(recording, is_live=True).metrics["ep_change_percent_B_to_C"])


def test_array_scores_are_pooled_and_each_channel_is_tabulated(tmp_path):
    unit = {"record": "single-unit", "population": "cortex", "cell": 0, "contacts": 4}
    document = {
        "calibration": "1 s",
        "tissue": {"model": "corticospinal", "cm_cells": 4},
        "electrodes": {"unit": unit},
        "chip": {"events": {"spike": {"input": "unit"}}},
        "phases": {"only": {"duration": "4 s", "stimuli": []}},
        "edits": [{"at": "1.1 s", "set": {"spike.0.threshold": "-5000 uV"}}],
    }
    result = neurochip.run(parse_protocol(document), out=tmp_path)
    recording, hit_count, spike_count = result.recording, 0, 0
    for channel, scored_unit in recording.about["units"].items():
        spikes_s = recording.true_spikes_s(scored_unit["cell"])
        spikes_s = spikes_s[spikes_s >= 1]
        lags_s = np.abs(np.subtract.outer(spikes_s, recording.events_s(channel)))
        hit_count += (lags_s <= 0.001).any(axis=1).sum()
        spike_count += len(spikes_s)
    assert result.metrics["trigger_recall"] == pytest.approx(hit_count / spike_count, abs=0.01)
    assert 0.5 < result.metrics["trigger_recall"] < 0.9
    page = (tmp_path / "report.html").read_text("utf-8")
    for label in ("Pooled (4)", *recording.about["units"]):
        assert f"<td>{label}</td>" in page


@pytest.mark.parametrize(
    ("trial_count", "success_count", "expected_nulls"),
    [
        (0, 0, {"targets_per_min", "success_percent", "time_to_target_s", "error"}),
        (3, 3, {"success_percent", "time_to_target_s", "error"}),
        (12, 0, {"time_to_target_s"}),
        (12, 6, set()),
    ],
)
def test_trial_scores_require_minimum_trial_count(trial_count, success_count, expected_nulls):
    trials = np.zeros(trial_count, TRIAL)
    trials["start_s"], trials["stop_s"] = np.arange(trial_count), np.arange(trial_count) + 1
    trials["success"][:success_count] = True
    scores = score_trials(trials, 0, 60)
    assert {name for name in scores if isinstance(scores[name], NullMetric)} == expected_nulls
    if trial_count:
        assert scores["targets_per_min"] == success_count


def test_rate_change_requires_baseline_events(tmp_path):
    changes = {"calibration": "2 s", "baseline.duration": "2.2 s", "reward.duration": "4 s"}
    analysis = record_and_analyze(tmp_path, "operant", changes | {"extinction.duration": "1 s"})
    assert "too few baseline events" in analysis.null_reasons["rate_change_percent"]
    assert "task is off" in analysis.null_reasons["targets_per_min_in_baseline"]
    assert analysis.metrics["rate_last_hz"] > 0


@pytest.mark.parametrize(("current", "is_null"), [("60 uA", False), ("1 uA", True)])
def test_controller_response_is_null_within_noise(tmp_path, current, is_null):
    changes = {f"phases.{name}.duration": "1 s" for name in ("settle", "before", "after")}
    changes |= {"calibration": "1 s", "condition.duration": "15 s", "test-A.current": current}
    changes |= {"goal.period": "5 s", "goal.settle": "1 s"}
    analysis = record_and_analyze(tmp_path, "adaptive-delay", changes)
    assert ("within noise" in analysis.null_reasons.get("response_uv", "")) == is_null


def test_format_1_metrics_with_insufficient_data_are_null(tmp_path):
    shutil.unpack_archive(FORMAT_1_ARCHIVE, tmp_path)
    cortex, spinal, fes = (
        RunAnalysis(neurochip.Recording(tmp_path / name))
        for name in ("spike-triggered", "corticospinal", "adaptive-fes")
    )
    for analysis in (cortex, spinal, fes):
        assert_nulls_have_reasons(analysis)
    for name in ("ep_change_percent", "ep_change_percent_C_to_B", "output_turn_deg"):
        assert "too few test pulses" in cortex.null_reasons[name]
    assert "too few events: 3" in spinal.null_reasons["trigger_precision"]
    assert "no trial ended" in fes.null_reasons["targets_per_min_last"]
    first, second = (
        score.precision_and_recall(fes.get_scored_spans(["bridge"]))[1]
        for score in fes.scores.values()
    )
    assert first == pytest.approx(14 / 15)  # the released value
    assert first < fes.metrics["trigger_recall"] < second


def test_metric_values_survive_pickling():
    null, estimate = pickle.loads(pickle.dumps((NullMetric("reason"), MetricEstimate(2.0, 0.5))))
    assert math.isnan(null)
    assert (null.reason, estimate, estimate.standard_error) == ("reason", 2.0, 0.5)
