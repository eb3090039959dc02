"""Automatic calibration and detection, on signals with known ground truth."""

from dataclasses import replace
from typing import get_args

import numpy as np
import pytest
from chip_signals import (
    RATE_HZ,
    add_spikes,
    draw_spike_times,
    run_with_artifacts,
    simulate_background,
    simulate_recording,
)
from scipy import signal, stats

from firmware_sim import Blanking, Chip, ChipSettings, EventChannel, Stimulus, calibrate
from firmware_sim.event_settings import DETECTORS, DetectorName
from neurochip.analysis import match_events
from neurochip.common.errors import SettingError

NO_BLANKING = Blanking(0, 0)


def create_settings(**channel):
    return ChipSettings(inputs=("a",), events={"e": EventChannel(input="a", **channel)})


def add_stimulus(settings, delay_ms=10, **changes):
    stimulus = Stimulus("B", 40, "e", delay_ms, dead_time_ms=0)
    return replace(settings, stimuli={"s": stimulus}, **changes)


def score_events(log, true_s):
    return match_events(log.events["crossing"] / RATE_HZ, true_s)


def score_calibrated_detector(voltage, true_s):
    return score_events(
        Chip(calibrate(create_settings(), voltage[: 10 * RATE_HZ])).process(voltage), true_s
    )


@pytest.mark.parametrize("size_sd", [8, 12, 20])
def test_calibration_selects_largest_unit(size_sd):
    for seed in range(100, 104):
        actual = score_calibrated_detector(
            *simulate_recording(seed, size_sd, 30, sign=(-1) ** seed)
        )
        assert min(actual.precision, actual.recall) >= 0.95, seed


def test_windows_separate_units_of_equal_amplitude():
    random = np.random.default_rng(5)
    voltage, trains = (
        simulate_background(random, 20),
        [draw_spike_times(random, 8, 20) for _ in range(2)],
    )
    add_spikes(voltage, trains[0], 110, width=0.8, after_wave=0.1)
    add_spikes(voltage, trains[1], 110, width=1.2, after_wave=0.6)
    settings = calibrate(create_settings(), voltage)
    scores = [score_events(Chip(settings).process(voltage), train) for train in trains]
    assert max(min(actual.precision, actual.recall) for actual in scores) >= 0.95
    threshold_only = create_settings(threshold_uv=settings.events["e"].threshold_uv)
    assert score_events(Chip(threshold_only).process(voltage), trains[0]).precision < 0.6


def test_calibration_ignores_rare_large_artifacts():
    voltage, true_s = simulate_recording(6, 12, 10)
    add_spikes(voltage, np.array([1.0, 2.5, 4.0, 7.7]), [900, 2000, 3000, 1500])
    actual = score_calibrated_detector(voltage, true_s)
    assert min(actual.precision, actual.recall) >= 0.95


def test_calibration_without_unit_raises_or_uses_multi_unit_threshold():
    random = np.random.default_rng(7)
    voltage, times_s = simulate_background(random, 10), draw_spike_times(random, 100, 10)
    add_spikes(voltage, times_s, random.exponential(10, len(times_s)))
    with pytest.raises(SettingError, match=r"no unit .* is well separated"):
        calibrate(create_settings(), voltage)
    channel = calibrate(create_settings(), voltage, or_multi_unit=True).events["e"]
    assert channel.windows == ()
    assert -30 < channel.threshold_uv < -20
    for invalid_voltage, cause in [(np.full(9000, 5.0), "flat"), (voltage[:50], "too short")]:
        with pytest.raises(SettingError, match=cause):
            calibrate(create_settings(), invalid_voltage, or_multi_unit=True)


def test_blanking_prevents_self_triggering():
    voltage, true_s = simulate_recording(8, 15, 6)
    threshold_uv = calibrate(create_settings(), voltage).events["e"].threshold_uv
    settings = add_stimulus(create_settings(threshold_uv=threshold_uv))
    with_blanking = score_events(run_with_artifacts(Chip(settings), voltage), true_s)
    assert min(with_blanking.precision, with_blanking.recall) >= 0.95
    without_blanking = run_with_artifacts(Chip(replace(settings, blanking=NO_BLANKING)), voltage)
    assert len(without_blanking.pulses) > 90 * (6 - true_s[0])  # each pulse triggers the next


def simulate_bursts(random, band_hz, size_uv, duration_s=6):
    """Return band-limited activity from 0.5 to 0.8 s of every second, over a resting level."""
    time_s = np.arange(duration_s * RATE_HZ) / RATE_HZ
    sections = signal.butter(4, band_hz, "bandpass", fs=RATE_HZ, output="sos")
    activity = signal.sosfilt(sections, random.normal(size=len(time_s)))
    envelope = 0.1 + (np.abs(time_s % 1 - 0.65) < 0.15)
    return simulate_background(random, duration_s) + size_uv * envelope * activity / activity.std()


@pytest.mark.parametrize(("detect", "band_hz"), [("level", (100, 1000)), ("band_power", (80, 140))])
def test_calibrated_rms_detector_finds_bursts_with_blanking(detect, band_hz):
    voltage = simulate_bursts(np.random.default_rng(9), band_hz, 100)
    settings = calibrate(create_settings(detect=detect), voltage)
    onsets_s = np.arange(6) + 0.515
    assert Chip(settings).process(voltage).events["crossing"] / RATE_HZ == pytest.approx(
        onsets_s, abs=0.015
    )

    settings = add_stimulus(settings, delay_ms=700)  # the pulse falls at rest
    with_blanking = run_with_artifacts(Chip(settings), voltage)
    assert with_blanking.events["crossing"] / RATE_HZ == pytest.approx(onsets_s, abs=0.015)
    without_blanking = run_with_artifacts(Chip(replace(settings, blanking=NO_BLANKING)), voltage)
    assert without_blanking.events["crossing"][1] / RATE_HZ == pytest.approx(1.215, abs=0.02)


def test_band_power_rate_follows_in_band_amplitude():
    def measure_event_rate_hz(frequency_hz, rms_uv):
        wave = 2**0.5 * rms_uv * np.sin(2 * np.pi * frequency_hz * np.arange(3 * RATE_HZ) / RATE_HZ)
        chip = Chip(create_settings(detect="band_power", threshold_uv=10, gain_hz_per_uv=2))
        return (chip.process(wave).events["sample"] >= RATE_HZ).sum() / 2

    actual = [
        measure_event_rate_hz(*case) for case in [(100, 20), (100, 40), (20, 100), (600, 100)]
    ]
    assert actual == pytest.approx([20, 60, 0, 0], abs=2)


@pytest.mark.parametrize("phase_deg", [0, 90, 180, 270])
def test_pulses_lock_to_rhythm_phase(phase_deg):
    time_s = np.arange(5 * RATE_HZ) / RATE_HZ
    voltage = 100 * np.sin(2 * np.pi * 20 * time_s) + np.random.default_rng(1).normal(
        0, 30, len(time_s)
    )
    settings = add_stimulus(
        calibrate(create_settings(detect="phase", phase_deg=phase_deg), voltage), 0
    )
    onsets = Chip(settings).process(voltage).pulses["sample"]
    errors_deg = 360 * 20 * time_s[onsets[onsets >= RATE_HZ + 100]] - phase_deg
    assert len(errors_deg) == pytest.approx(80, abs=1)
    assert abs(stats.circmean(errors_deg, 180, -180)) < 5
    assert stats.circstd(errors_deg, 180, -180) < 5
    assert len(Chip(settings).process(voltage / 4).pulses) == 0


def test_rate_estimate_compensates_for_blanking():
    voltage = np.zeros(60 * RATE_HZ)
    add_spikes(voltage, draw_spike_times(np.random.default_rng(2), 30, 60), 100)
    settings = create_settings(threshold_uv=-40, rate_smoothing_ms=10_000)
    settings = replace(settings, stimuli={"s": Stimulus("B", 1)}, blanking=Blanking(0, 49.6))
    unblanked, blanked = Chip(settings), Chip(settings)
    blanked.schedule("s", np.arange(0, len(voltage), 2000))
    unblanked.process(voltage), blanked.process(voltage)
    assert blanked.counts / unblanked.counts == pytest.approx(0.5, abs=0.04)
    assert blanked.rates_hz == pytest.approx(unblanked.rates_hz, rel=0.12)


def test_detector_table_covers_every_name():
    assert tuple(DETECTORS) == get_args(DetectorName)
