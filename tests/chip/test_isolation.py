"""Calibration isolates every unit with a margin, and rejects a band with no rhythm."""

import numpy as np
import pytest
from chip_signals import RATE_HZ, add_spikes, draw_spike_times, simulate_background
from scipy import signal

from firmware_sim import Chip, ChipSettings, EventChannel, calibrate, compute_detector_signals
from firmware_sim.calibration import ChannelCalibrator
from neurochip.analysis import match_events
from neurochip.common.errors import CalibrationError


def create_settings(rate_hz=RATE_HZ, **channel):
    return ChipSettings(rate_hz, inputs=("a",), events={"e": EventChannel(input="a", **channel)})


def simulate_units(seed, shapes, duration_s=15):
    """Return the voltage and each unit's spike times. A shape is (peak_uv, width, after_wave)."""
    random = np.random.default_rng(seed)
    voltage_uv = simulate_background(random, duration_s)
    trains_s = [draw_spike_times(random, 8, duration_s) for _ in shapes]
    for times_s, (peak_uv, width, after_wave) in zip(trains_s, shapes, strict=True):
        add_spikes(voltage_uv, times_s, peak_uv, width=width, after_wave=after_wave)
    return voltage_uv, trains_s


def find_units(voltage_uv):
    settings = create_settings()
    calibrator = ChannelCalibrator(
        settings, "e", compute_detector_signals(settings, voltage_uv)[:, 0]
    )
    return list(calibrator.iter_units())


def score_levels(levels, voltage_uv, true_s):
    settings = create_settings(threshold_uv=levels.threshold_uv, windows=levels.windows)
    match = match_events(Chip(settings).process(voltage_uv).events["crossing"] / RATE_HZ, true_s)
    return min(match.precision, match.recall)


@pytest.mark.parametrize("seed", range(3))
def test_calibration_isolates_every_unit_once(seed):
    shapes = [(400, 1.0, 0.4), (-200, 1.2, 0.3), (90, 0.9, 0.5)]
    voltage_uv, trains_s = simulate_units(seed, shapes)
    units = find_units(voltage_uv)
    assert [np.sign(unit.amplitude_uv) for unit in units] == [-1, 1, -1]
    for unit, true_s in zip(units, trains_s, strict=True):
        assert unit.spike_count == pytest.approx(len(true_s), rel=0.1)
        assert score_levels(unit, voltage_uv, true_s) >= 0.9


def test_single_unit_statistics_match_filtered_waveform():
    voltage_uv, _ = simulate_units(3, [(300, 1.2, 0.6)])
    [unit] = find_units(voltage_uv)
    clean_uv = np.zeros(2000)
    add_spikes(clean_uv, np.array([0.05]), 300, width=1.2, after_wave=0.6)
    for band_hz in [
        (create_settings().amplifier.low_hz, create_settings().amplifier.high_hz),
        (300, 5000),
    ]:
        band_pass = signal.butter(1, band_hz, "bandpass", fs=RATE_HZ)
        clean_uv = signal.lfilter(*band_pass, clean_uv)
    assert unit.amplitude_uv == pytest.approx(clean_uv.min(), rel=0.05)
    assert unit.width_ms == pytest.approx((clean_uv.argmax() - clean_uv.argmin()) / 20, abs=0.06)
    assert unit.refractory_violations == 0


def test_unit_near_noise_is_listed_but_not_selected():
    voltage_uv, [true_s] = simulate_units(7, [(36, 1.1, 0.5)])
    [unit] = find_units(voltage_uv)
    assert unit.snr < 5
    assert score_levels(unit, voltage_uv, true_s) >= 0.8
    with pytest.raises(CalibrationError, match="no unit"):
        calibrate(create_settings(), voltage_uv)


@pytest.mark.parametrize("mean_peak_uv", [0, 8, 15, 25])
def test_multi_unit_activity_yields_no_unit(mean_peak_uv):
    random = np.random.default_rng(20 + mean_peak_uv)
    voltage_uv, times_s = simulate_background(random, 10), draw_spike_times(random, 100, 10)
    add_spikes(voltage_uv, times_s, random.exponential(mean_peak_uv, len(times_s)))
    assert find_units(voltage_uv) == []


def test_periodic_artifact_is_not_selected_over_unit():
    voltage_uv, [true_s] = simulate_units(8, [(120, 1.0, 0.4)])
    add_spikes(voltage_uv, np.arange(0.1, 14.9, 1 / 7), 900, width=0.7, after_wave=0.9)
    assert [unit.is_periodic for unit in find_units(voltage_uv)] == [True, False]
    levels = calibrate(create_settings(), voltage_uv).events["e"]
    assert score_levels(levels, voltage_uv, true_s) >= 0.95


def test_merged_units_have_refractory_violations():
    voltage_uv, _ = simulate_units(4, [(200, 0.8, 0.3)] * 2, duration_s=120)
    assert find_units(voltage_uv)[0].refractory_violations > 3


@pytest.mark.parametrize("scale", [0.8, 0.92, 1, 1.2])
@pytest.mark.parametrize("seed", [5, 6])
def test_levels_tolerate_amplitude_change_with_similar_unit(seed, scale):
    voltage_uv, trains_s = simulate_units(seed, [(400, 0.8, 0.6), (300, 1.3, 0.2)])
    levels = calibrate(create_settings(), voltage_uv).events["e"]
    assert score_levels(levels, scale * voltage_uv, trains_s[0]) >= 0.9


def simulate_colored_noise(random, exponent, duration_s, rate_hz=1000):
    """Return noise of 30 uV RMS whose power falls as frequency to the `exponent`."""
    spectrum = np.fft.rfft(random.normal(size=duration_s * rate_hz))
    noise = np.fft.irfft(spectrum * np.arange(1.0, len(spectrum) + 1) ** (-exponent / 2))
    return 30 * noise / noise.std()


@pytest.mark.parametrize("duration_s", [2, 10])
@pytest.mark.parametrize("exponent", [0, 1, 2])
def test_phase_calibration_requires_rhythm(exponent, duration_s):
    random, settings = np.random.default_rng(exponent), create_settings(1000, detect="phase")
    rhythm_uv = 40 * np.sin(2 * np.pi * 18 * np.arange(duration_s * 1000) / 1000)
    for _ in range(20):
        noise_uv = simulate_colored_noise(random, exponent, duration_s)
        with pytest.raises(CalibrationError, match="no rhythm from 15 to 25 Hz"):
            calibrate(settings, noise_uv)
        assert calibrate(settings, noise_uv + rhythm_uv).events["e"].threshold_uv > 10


def test_phase_calibration_rejects_dominant_mains_hum():
    time_s = np.arange(10_000) / 1000
    voltage_uv = simulate_colored_noise(np.random.default_rng(0), 1, 10)
    voltage_uv += 30 * np.sin(2 * np.pi * 20 * time_s) + 1000 * np.sin(2 * np.pi * 50 * time_s)
    with pytest.raises(CalibrationError, match="near 50 Hz"):
        calibrate(create_settings(1000, detect="phase"), voltage_uv)


def test_phase_events_occur_within_bursts():
    time_s = np.arange(40_000) / 1000
    voltage_uv = simulate_colored_noise(np.random.default_rng(11), 1, 40)
    voltage_uv += 60 * np.sin(2 * np.pi * 20 * time_s) * (time_s % 4 < 0.6)
    settings = calibrate(create_settings(1000, detect="phase"), voltage_uv)
    events_s = Chip(settings).process(voltage_uv).events["crossing"] / 1000
    assert len(events_s) == pytest.approx(120, abs=12)
    assert np.mean(events_s % 4 < 0.7) > 0.95
