"""Evoked responses: blanked samples, standard errors, and the test against noise."""

import numpy as np
import pytest
from scipy import ndimage

from neurochip.analysis import TooLittleDataError, evoked_potential
from neurochip.analysis.responses import measure_muscle_response
from neurochip.common.errors import InputError

RATE_HZ = 2000
PERIOD = 200
LAGS = np.arange(-20, 101)


def simulate_field(rng, sweep_count, amplitude, smoothing_samples=3):
    """Return trigger samples, and noise of SD 1 with a peak at 12 ms after each trigger."""
    triggers = PERIOD * np.arange(1, sweep_count + 1)
    signal = ndimage.gaussian_filter1d(rng.normal(size=triggers[-1] + PERIOD), smoothing_samples)
    signal /= signal.std()
    signal[triggers[:, None] + LAGS] += amplitude * np.interp(LAGS, [12, 24, 36], [0, 1, 0])
    return triggers, signal


@pytest.mark.parametrize("stride", [1, 2])
def test_average_matches_nanmean_of_unblanked_samples(stride):
    rng = np.random.default_rng(0)
    triggers, signal = simulate_field(rng, 2500, 5)
    gap_starts = rng.integers(len(signal) - 4, size=len(signal) // 5)  # unsorted and overlapping
    masked = signal.copy()
    masked[gap_starts[:, None] + np.arange(4)] = np.nan
    blanked_s = 7 + np.column_stack([gap_starts - 0.5, gap_starts + 3.5]) / RATE_HZ
    corrupted = np.repeat(np.nan_to_num(masked, nan=1e6), stride)[::stride]
    result = evoked_potential(7 + triggers / RATE_HZ, corrupted, RATE_HZ, 7, blanked_s=blanked_s)
    sweeps = masked[triggers[:, None] + LAGS]
    np.testing.assert_allclose(result.mean, np.nanmean(sweeps, axis=0), atol=1e-6)
    assert result.blanked_fraction == pytest.approx(np.isnan(sweeps[:, 26:71]).mean())
    expected_sem = np.nanstd(sweeps, axis=0, ddof=1) / np.sqrt(np.isfinite(sweeps).sum(axis=0))
    np.testing.assert_allclose(result.sem, expected_sem, rtol=0.01)


def test_partly_blanked_sample_is_excluded():
    triggers, signal = simulate_field(np.random.default_rng(1), 10, 5)
    blanked_s = (triggers[:, None] + [6.4, 7.6]) / RATE_HZ
    result = evoked_potential(triggers / RATE_HZ, signal, RATE_HZ, blanked_s=blanked_s)
    assert LAGS[np.isnan(result.mean)].tolist() == [6, 7, 8]
    assert result.reference == result.mean[5 - LAGS[0]]


def test_blanked_window_start_does_not_reduce_amplitude():
    triggers, signal = simulate_field(np.random.default_rng(1), 200, 50)
    times_s = triggers / RATE_HZ
    blanked_s = times_s[:, None] + [0, 0.010]  # until two thirds of the rise
    result = evoked_potential(times_s, signal, RATE_HZ, 0, (6, 30), blanked_s=blanked_s)
    assert result.amplitude == pytest.approx(50, abs=0.5)


def test_evoked_potential_rejects_long_blanked_gap():
    triggers, signal = simulate_field(np.random.default_rng(2), 10, 5)
    times_s = triggers / RATE_HZ
    with pytest.raises(TooLittleDataError, match="blanking hides"):
        evoked_potential(times_s, signal, RATE_HZ, blanked_s=times_s[:, None] + [0, 0.015])
    with pytest.raises(InputError, match="blanked_s"):
        evoked_potential(times_s, signal, RATE_HZ, blanked_s=[[2, 1]])


@pytest.mark.parametrize(("sweep_count", "smoothing_samples"), [(6, 3), (40, 0.2), (40, 8)])
def test_peak_test_false_positive_rate_is_within_alpha(sweep_count, smoothing_samples):
    rng, p_values = np.random.default_rng(3), []
    for _ in range(400):
        triggers, signal = simulate_field(rng, sweep_count, 0, smoothing_samples)
        p_values.append(evoked_potential(triggers / RATE_HZ, signal, RATE_HZ).p_value)
    assert 0.005 < np.mean(np.array(p_values) < 0.05) < 0.075


def test_amplitude_error_matches_scatter_across_runs():
    rng, results = np.random.default_rng(4), []
    for _ in range(200):
        triggers, signal = simulate_field(rng, 30, 5)
        results.append(evoked_potential(triggers / RATE_HZ, signal, RATE_HZ))
    scatter = np.std([result.amplitude for result in results])
    assert np.mean([result.amplitude_error for result in results]) == pytest.approx(scatter, 0.15)
    assert max(result.p_value for result in results) < 1e-6


def test_muscle_response_excludes_blanked_samples():
    triggers = PERIOD * np.arange(1, 501)
    scale = np.ones(triggers[-1] + PERIOD)
    scale[triggers[:, None] + np.arange(20, 91)] = 3
    emg = scale * np.random.default_rng(5).normal(size=len(scale))
    onsets = (triggers[:, None] + np.arange(0, 98, 7)).ravel()
    emg[onsets[:, None] + np.arange(5)] = 0
    arguments = (triggers / RATE_HZ, emg, RATE_HZ, 0.0, (10, 45), (-36, -1))
    blanked_s = (onsets[:, None] + [-0.5, 4.5]) / RATE_HZ
    response = measure_muscle_response(*arguments, blanked_s=blanked_s)
    assert response.size == pytest.approx(2 * np.sqrt(2 / np.pi), abs=3 * response.standard_error)
    assert response.standard_error < 0.03
    assert response.blanked_fraction == pytest.approx(5 / 7, abs=0.02)
    assert measure_muscle_response(*arguments).size < 0.1
