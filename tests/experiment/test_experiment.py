"""Closed-loop tests of the built-in spike-triggered protocol, with shortened phases."""

import dataclasses
import itertools

import numpy as np
import pytest
from scipy import signal
from short_runs import SHORT, TINY, list_differing_streams

import neurochip
from neurochip.experiment.recording_loop import record_run
from neurochip.measures.run_analysis import RunAnalysis
from neurochip.schema.loader import read_document


@pytest.fixture(scope="module")
def run_analyzer(tmp_path_factory):
    def run_and_analyze(changes, seed=3):
        out = tmp_path_factory.mktemp("run")
        protocol = neurochip.load_protocol("spike-triggered", changes)
        record_run(neurochip.Experiment(protocol, seed=seed), out)
        return RunAnalysis(neurochip.Recording(out))

    return run_and_analyze


@pytest.fixture(scope="module")
def default_analysis(run_analyzer):
    return run_analyzer(SHORT)


def test_conditioning_strengthens_pathway_only_with_current(default_analysis, run_analyzer):
    sham = run_analyzer(SHORT | {"conditioning.current": "0 uA"})
    assert default_analysis.metrics["ep_change_percent"] > 60
    assert abs(sham.metrics["ep_change_percent"]) < 40
    assert 6 < sham.metrics["cortex_rate_hz"] < 8.5
    assert (
        min(
            default_analysis.metrics["trigger_precision"],
            default_analysis.metrics["trigger_recall"],
        )
        >= 0.95
    )


def test_weights_change_only_in_plastic_phases(default_analysis):
    weights = default_analysis.recording.read_stream("weights-0")
    assert (np.diff(weights, axis=0) != 0).any(axis=1).tolist() == [True, False, True, False]


def test_pulse_times_respect_phases_and_dead_time(default_analysis):
    recording = default_analysis.recording
    assert recording.pulses_s("test-B", "before") == pytest.approx(40.3 + 0.6 * np.arange(33))
    expected_s, free_s = [], 0
    for event_s in recording.events_s("spike", "condition"):
        if event_s >= free_s - 1e-9:
            expected_s.append(event_s + 0.01)
            free_s = event_s + 0.02
    assert recording.pulses_s("conditioning") == pytest.approx([s for s in expected_s if s < 120])


def test_evoked_potential_matches_direct_average(default_analysis):
    amplitudes = []
    for phase in ("before", "after"):
        stored, pulses_s = (
            default_analysis.recording.signal("B", phase),
            default_analysis.recording.pulses_s("test-A", phase),
        )
        starts = np.round((pulses_s - stored.start_s) * 5000).astype(int)
        average = np.mean([stored.uv[start + 15 : start + 126] for start in starts], axis=0)
        amplitudes.append(average.max() - average[0])
    assert default_analysis.metrics["ep_change_percent"] == pytest.approx(
        100 * (amplitudes[1] / amplitudes[0] - 1)
    )


def test_output_turn_matches_emg_direction_change(default_analysis):
    def compute_direction(site, phase):
        output = []
        for muscle in "ABC":
            emg = default_analysis.recording.signal(f"emg-{muscle}", phase)
            times_s = emg.start_s + np.arange(len(emg.uv)) / emg.rate_hz
            lags_ms = 1000 * (
                times_s[:, None] - default_analysis.recording.pulses_s(f"test-{site}", phase)
            )
            after = ((lags_ms >= first_ms) & (lags_ms <= last_ms)).any(axis=1)
            before = ((lags_ms >= first_ms - last_ms - 1) & (lags_ms <= -1)).any(axis=1)
            output.append(np.abs(emg.uv[after]).mean() - np.abs(emg.uv[before]).mean())
        return output / np.linalg.norm(output)

    first_ms, last_ms = default_analysis.protocol.measures.evoked.muscle_window_ms
    goal = compute_direction("B", "before")
    old, new = (
        np.degrees(np.arccos(compute_direction("A", p) @ goal)) for p in ("before", "after")
    )
    assert default_analysis.metrics["output_turn_deg"] == pytest.approx(old - new, abs=0.2)


def test_recording_is_independent_of_chunk_size(tmp_path):
    protocol = neurochip.load_protocol("spike-triggered", TINY)
    for name, chunk_sizes in [("whole", [10**9]), ("uneven", [1, 7, 1013, 2, 9999, 64])]:
        (tmp_path / name).mkdir()
        with neurochip.Experiment(protocol, seed=5) as experiment:
            experiment.start_recording(tmp_path / name)
            if name == "uneven":
                experiment.on_frame.append(lambda experiment: None)
            for ticks in itertools.cycle(chunk_sizes):
                experiment.advance(ticks)
                experiment.flush()
                if experiment.is_finished:
                    break
    assert list_differing_streams(tmp_path / "whole", tmp_path / "uneven") == []


def test_on_frame_runs_once_per_control_period():
    experiment, ticks = neurochip.Experiment(neurochip.load_protocol("spike-triggered", TINY)), []
    experiment.on_frame.append(lambda experiment: ticks.append(experiment.simulation.tick))
    for chunk_ticks in (150, 350, 1, 499):
        experiment.advance(chunk_ticks)
    assert ticks == [200, 400, 600, 800, 1000]


def test_artifact_triggers_chip_without_blanking(run_analyzer):
    changes = TINY | {"spike.threshold": "-70 uV", "conditioning.dead_time": "0 ms"}
    counts = []
    for blanking in ({}, {"fast_settle": "0 ms", "suppression": "0 ms"}):
        analysis = run_analyzer(changes | blanking)
        counts.append(
            analysis.scores["spike"].count_outcomes([analysis.recording.get_span("condition")])
        )
    assert counts[0]["artifact"] == 0
    assert counts[1]["artifact"] > 5 * counts[1]["hit"] > 0


def test_noise_and_distance_reduce_detection_scores(run_analyzer):
    changes = TINY | {"spike.threshold": "-70 uV"}
    clean, noisy, far = (
        run_analyzer(changes | change).metrics
        for change in ({}, {"unit.noise": "32 uV"}, {"unit.cell_distance": "24 um"})
    )
    assert min(clean["trigger_precision"], clean["trigger_recall"]) > 0.9
    assert noisy["trigger_precision"] < 0.7
    assert far["trigger_recall"] < 0.7


@pytest.mark.parametrize("noise_sds", [8, 12, 20])
def test_discriminator_calibrates_across_spike_amplitudes(
    run_analyzer, default_analysis, noise_sds
):
    """Set the ratio of the filtered spike's peak to the filtered noise SD to `noise_sds`."""
    hits = default_analysis.recording.read_stream("waveforms")
    peak_uv = np.abs(np.median(hits["uv"], axis=0)).max()
    steps = default_analysis.recording.read_stream("excerpt-0")[:, 0] * 0.195
    filtered = signal.sosfilt(signal.butter(1, [300, 5000], "band", fs=20_000, output="sos"), steps)
    default_sds = peak_uv / (np.median(np.abs(filtered)) / 0.6745)
    noise = {"unit.noise": f"{8 * default_sds / noise_sds} uV", "condition.duration": "30 s"}
    metrics = run_analyzer(TINY | {"settle.duration": "10 s"} | noise, seed=4).metrics
    assert min(metrics["trigger_precision"], metrics["trigger_recall"]) >= 0.95


def test_reading_unrecorded_data_raises_error(default_analysis):
    recording = default_analysis.recording
    with pytest.raises(neurochip.NeurochipError, match=r"phases\.condition\.record"):
        recording.signal("B", "condition")
    with pytest.raises(neurochip.NeurochipError, match="Not all spikes of cell 100"):
        recording.true_spikes_s(100, "condition")
    counts = np.diff(recording.read_stream("spike_counts"), axis=0)
    assert len(recording.true_spikes_s(100, "after")) == counts[3, 100]
    assert len(recording.true_spikes_s(0)) == counts[:, 0].sum()


def test_lesion_scales_only_named_pathway(run_analyzer):
    recording = run_analyzer(TINY | {"before.lesion": {"A_to_B": 0.25}}).recording
    lesioned, intact = recording.read_stream("weights-0"), recording.read_stream("weights-1")
    assert lesioned[2].mean() == pytest.approx(lesioned[1].mean() / 4, rel=0.01)
    assert np.array_equal(intact[2], intact[1])


def test_experiment_accepts_name_and_dict():
    document = read_document("spike-triggered")
    expected = neurochip.load_protocol("spike-triggered")
    for source in ("spike-triggered", document):
        assert neurochip.Experiment(source).initial_protocol == expected


def test_experiment_validates_constructed_protocol():
    protocol = neurochip.load_protocol("spike-triggered")
    with pytest.raises(neurochip.NeurochipError, match="spare_stimuli"):
        neurochip.Experiment(dataclasses.replace(protocol, spare_stimuli=("unknown",)))
