"""Post-spike effects in the shortened corticospinal protocol, and in each of its controls."""

import dataclasses
import math

import numpy as np
import pytest

import neurochip
from neurochip.electrodes import Electrodes
from neurochip.experiment.controls import CONTROLS
from neurochip.experiment.recording_loop import record_run
from neurochip.measures.run_analysis import RunAnalysis

SEED = 3
SHORT_RUN = {
    "screen.duration": "120 s",
    "before.duration": "120 s",
    "condition.duration": "80 s",
    "after.duration": "200 s",
    "speed_up": 720,
    "conditioning.delay": "10 ms",
}


def load_short_protocol(changes=None, phases=("screen", "before", "condition", "after")):
    protocol = neurochip.load_protocol("corticospinal", SHORT_RUN | (changes or {}))
    return dataclasses.replace(protocol, phases={name: protocol.phases[name] for name in phases})


@pytest.fixture(scope="module")
def analyze_protocol(tmp_path_factory):
    def record_and_analyze(protocol, control="none"):
        directory = tmp_path_factory.mktemp("run")
        record_run(
            neurochip.Experiment(protocol, seed=SEED, control=CONTROLS[control]()), directory
        )
        return RunAnalysis(neurochip.Recording(directory))

    return record_and_analyze


@pytest.fixture(scope="module")
def real_result(tmp_path_factory):
    return neurochip.run(load_short_protocol(), seed=SEED, out=tmp_path_factory.mktemp("real"))


@pytest.fixture(scope="module")
def sham_analysis(analyze_protocol):
    return analyze_protocol(load_short_protocol(), "sham")


def compute_mpi_gain(metrics, sham_analysis):
    return metrics["mpi_change"] - sham_analysis.metrics["mpi_change"]


def test_cm_cell_facilitates_agonist_and_suppresses_antagonist(sham_analysis):
    flexor, extensor = sham_analysis.measure_results["post_spike"].pairs
    assert [flexor.screened.kind, extensor.screened.kind] == ["facilitation", "suppression"]
    assert [pair.tests["after"].kind for pair in (flexor, extensor)] == [
        "facilitation",
        "suppression",
    ]
    assert 5 < sham_analysis.metrics["mpi_before"] < 20
    assert 5 < sham_analysis.metrics["effect_onset_ms"] < 12
    assert sham_analysis.metrics["effect_width_ms"] < 7.5


def test_mpi_matches_direct_average_on_independent_triggers(sham_analysis):
    main_pair, recording = (
        sham_analysis.measure_results["post_spike"].main_pair,
        sham_analysis.recording,
    )
    steps, _, rate_hz, start_s = recording.signal("flexor", "after")
    samples = np.rint((recording.events_s("spike", "after")[5:-5] - start_s) * rate_hz).astype(int)

    def compute_window_mean(first_ms, last_ms):
        lags = np.arange(math.ceil(first_ms * 2), math.floor(last_ms * 2) + 1)
        return abs(steps[samples[:, None] + lags]).mean()

    expected_mpi = 100 * (
        compute_window_mean(*main_pair.window_ms) / compute_window_mean(-30, -10) - 1
    )
    assert sham_analysis.metrics["mpi_after"] == pytest.approx(expected_mpi, abs=1)
    assert main_pair.screened.times_s.max() < main_pair.tests["before"].times_s.min()
    assert {effect.effect_ms for effect in main_pair.tests.values()} == {main_pair.window_ms}


def test_conditioning_raises_mpi_in_stimulated_muscle_only(real_result, sham_analysis):
    metrics = real_result.metrics
    assert compute_mpi_gain(metrics, sham_analysis) > 4
    assert metrics["mpi_change"] == metrics["mpi_after"] - metrics["mpi_before"]
    antagonist = "mpi_change_spike_to_extensor"
    assert metrics[antagonist] == pytest.approx(sham_analysis.metrics[antagonist], abs=1.5)


@pytest.mark.parametrize(("delay", "low", "high"), [("0 ms", -15, -4), ("100 ms", -2, 2)])
def test_mpi_change_depends_on_delay(analyze_protocol, sham_analysis, delay, low, high):
    assert (
        low
        < compute_mpi_gain(
            analyze_protocol(load_short_protocol({"conditioning.delay": delay})).metrics,
            sham_analysis,
        )
        < high
    )


def test_longer_conduction_delays_onset_and_reverses_mpi_change(analyze_protocol):
    metrics = analyze_protocol(load_short_protocol({"conduction_delay": "13 ms"})).metrics
    assert 15 < metrics["effect_onset_ms"] < 22
    assert metrics["mpi_before"] > 5
    assert metrics["mpi_change"] < -4


@pytest.mark.parametrize("control", ["frozen", "replay"])
def test_frozen_and_replay_controls_give_no_potentiation(
    tmp_path, real_result, sham_analysis, control
):
    result = neurochip.run(load_short_protocol(), seed=SEED, control=control, out=tmp_path)
    assert result.metrics["pulses"] == pytest.approx(real_result.metrics["pulses"], rel=0.02)
    assert (
        abs(compute_mpi_gain(result.metrics, sham_analysis))
        < compute_mpi_gain(real_result.metrics, sham_analysis) / 2
    )
    weights = result.recording.read_stream("weights-0").mean(axis=1)
    assert weights[3] == pytest.approx(weights[2], rel=0.06)


def test_weight_change_is_invariant_to_speed_up(analyze_protocol, real_result):
    slower = analyze_protocol(load_short_protocol({"speed_up": 120, "condition.duration": "480 s"}))
    assert slower.metrics["mpi_change"] > 4
    fast, slow = (
        recording.read_stream("weights-0")[-1].mean()
        for recording in (real_result.recording, slower.recording)
    )
    assert slow == pytest.approx(fast, rel=0.1)


def test_cut_cell_retains_only_disynaptic_suppression(analyze_protocol):
    protocol = load_short_protocol(
        {"cut_cells": "[0]", "before.duration": "300 s"}, ("screen", "before")
    )
    result = analyze_protocol(protocol).measure_results["post_spike"]
    assert not result.has_facilitated_pair
    assert abs(result.metrics["mpi_before"]) < 3
    assert result.pairs[1].tests["before"].kind == "suppression"


def test_screening_selects_main_pair(analyze_protocol):
    analysis = analyze_protocol(
        load_short_protocol({"unit.population": "extensor-cm"}, ("screen", "before"))
    )
    result = analysis.measure_results["post_spike"]
    assert result.main_pair.muscle == "extensor"
    assert result.pairs[0].screened.kind == "suppression"  # and not the rebound after it
    assert analysis.metrics["mpi_before"] > 5 > 0 > analysis.metrics["mpi_before_spike_to_flexor"]


def test_spinal_pulse_recruitment_is_graded_and_selective():
    protocol = load_short_protocol()
    cells = protocol.tissue.create_anatomy(SEED).cells
    electrodes = Electrodes(protocol.electrodes, cells, rate_hz=20_000, seed=SEED)
    is_recruited = np.array(
        [electrodes.recruitment("spinal", current_ua, 0.2) >= 1 for current_ua in (25, 50, 80, 200)]
    )
    fractions = is_recruited[:, cells.populations["flexor-motoneurons"]].mean(axis=1)
    assert fractions[0] < 0.25
    assert np.all(np.diff(fractions) > 0)
    assert not is_recruited[:, cells.populations["extensor-motoneurons"]].any()


def test_report_states_speed_up_and_frozen_phases(real_result):
    page = (real_result.out / "report.html").read_text("utf-8")
    assert "sped up 720 times" in page
    assert "switched off in: before, after" in page


def test_conditioning_restores_lesioned_effect_persistently(analyze_protocol):
    durations = {"screen": 100, "healthy": 150, "stroke": 30, "before": 150, "condition": 120}
    durations |= {"after": 150, "rest": 240, "later": 150}
    changes = {f"{phase}.duration": f"{span_s} s" for phase, span_s in durations.items()}
    analysis = analyze_protocol(neurochip.load_protocol("stroke", changes | {"speed_up": 720}))
    metrics, weights = analysis.metrics, analysis.recording.read_stream("weights-0").mean(axis=1)
    assert metrics["mpi_before"] + 3 < min(metrics["mpi_in_healthy"], metrics["mpi_after"])
    assert weights[4] / weights[2] == pytest.approx(0.4, abs=0.03)
    assert weights[-1] > 1.4 * weights[4]


def test_unmeasurable_run_has_all_metric_names_and_report(tmp_path, real_result):
    changes = {"screen.duration": "10 s", "condition.duration": "1 s"}
    changes |= {"before.duration": "0.1 s", "after.duration": "0.1 s"}
    result = neurochip.run(load_short_protocol(changes), seed=SEED, out=tmp_path)
    assert list(result.metrics) == list(real_result.metrics)
    assert math.isnan(result.metrics["mpi_change"])
    assert "No facilitation by spike was found" in (tmp_path / "report.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"screening": "before"}, "biases its MPI"),
        ({"screening": "sceen"}, "screen"),
        ({"post_spike.cells": '["unit"]'}, "cells"),
        ({"later.record": '["flexor"]'}, "add it to phases.later.record"),
        ({"after.record_rate": "100 Hz"}, "1000 Hz or more"),
        ({"post_spike.window": "[16ms, 6ms]"}, "window"),
    ],
)
def test_post_spike_settings_reject_unmeasurable_protocol(changes, message):
    with pytest.raises(neurochip.NeurochipError, match=message):
        neurochip.load_protocol("corticospinal", changes)
