import numpy as np
import pytest
from scipy import ndimage, signal
from scipy.io import loadmat

from neurochip.analysis import (
    TooLittleDataError,
    post_spike_effect,
    post_spike_effects,
    screen_pairs,
    triggered_average,
)
from neurochip.analysis.emg import estimate_resting_level
from neurochip.common.errors import InputError

RATE_HZ = 2000


def generate_slow_drive(rng, duration_s, depth):
    """Return a contraction level that fluctuates at about 1 Hz."""
    knots = np.convolve(rng.normal(size=10 * duration_s + 5), np.hanning(7)[1:-1], "valid") / 1.5
    positions = np.arange(duration_s * RATE_HZ) * 10 / RATE_HZ
    return np.exp(depth * np.interp(positions, np.arange(len(knots)), knots))


def generate_motor_unit_emg(rng, drive, potentials_hz):
    potentials = rng.poisson(potentials_hz / RATE_HZ * drive / drive.mean())
    impulses = np.sqrt(potentials) * rng.normal(size=len(drive))
    waveform = np.diff(np.exp(-(np.linspace(-3, 3, 17) ** 2)))
    return np.convolve(impulses, waveform, "same") + 0.01 * rng.normal(size=len(drive))


def generate_modulated_spikes(rng, drive, count, burst_length=1):
    burst_starts = np.searchsorted(
        np.cumsum(drive) / drive.sum(), rng.random(count // burst_length)
    )
    return (burst_starts[:, None] / RATE_HZ + 0.004 * np.arange(burst_length)).ravel()


def generate_connected_pair(seed, gain, lags_ms=(6, 16), count=4000):
    """Return spike times, and noise whose SD rises by `gain` at `lags_ms` after each spike."""
    rng = np.random.default_rng(seed)
    samples = np.cumsum(rng.integers(60, 260, count)) + RATE_HZ
    scale = np.ones(samples[-1] + RATE_HZ)
    scale[samples[:, None] + np.arange(2 * lags_ms[0], 2 * lags_ms[1] + 1)] += gain
    return samples / RATE_HZ, scale * rng.normal(size=len(scale))


def generate_periodic_emg(sweep_of_lag_ms, count=30):
    """Return triggers at 1 Hz, and a signal that is `sweep_of_lag_ms` around each."""
    lags_ms = np.arange(-RATE_HZ // 2, RATE_HZ // 2) * 1000 / RATE_HZ
    return np.arange(count) + 0.5, np.tile(sweep_of_lag_ms(lags_ms), count)


@pytest.mark.parametrize(("sign", "kind"), [(1, "facilitation"), (-1, "suppression")])
def test_triangular_effect_matches_hand_calculation(sign, kind):
    times_s, emg = generate_periodic_emg(
        lambda lag: 10 + sign * np.interp(lag, [7, 11, 15], [0, 4, 0])
    )
    effect = post_spike_effect(times_s, emg, RATE_HZ, offset=0, detrend=False)
    assert effect.kind == kind
    assert effect.baseline == pytest.approx(10)
    assert effect.mpi == pytest.approx(sign * 100 * (32 / 21) / 10)  # 21 samples that add to 32
    # Smoothing over three samples lowers the peak; 5 % of it is crossed just inside each edge.
    assert effect.peak_percent == pytest.approx(sign * 110 / 3)
    assert (effect.onset_ms, effect.peak_ms, effect.end_ms) == pytest.approx((7.025, 11, 14.975))
    assert effect.width_ms == pytest.approx(13 / 3)


def test_linear_trend_gives_no_effect():
    times_s, emg = generate_periodic_emg(lambda lag: 10 + lag.clip(-200, 200) / 50)
    uncorrected = post_spike_effect(times_s, emg, RATE_HZ, offset=0, detrend=False)
    corrected = post_spike_effect(times_s, emg, RATE_HZ, offset=0)
    assert uncorrected.mpi == pytest.approx(100 * (10.22 / 9.6 - 1))
    assert corrected.mpi == pytest.approx(0, abs=1e-9)
    assert corrected.baseline == pytest.approx(9.6)
    assert uncorrected.kind == corrected.kind == "none"


def test_trend_equals_shifted_trigger_average():
    times_s, emg = generate_connected_pair(0, 0.2, count=200)
    effect = post_spike_effect(times_s, emg, RATE_HZ, offset=0)
    uncorrected = triggered_average(times_s, np.abs(emg), RATE_HZ).mean
    shifted_s = (times_s[:, None] + np.arange(-40, 41) / 1000).ravel()
    trend = triggered_average(shifted_s, np.abs(emg), RATE_HZ).mean
    corrected = uncorrected - trend
    np.testing.assert_allclose(
        effect.mean, corrected - corrected[:41].mean() + uncorrected[:41].mean()
    )
    np.testing.assert_allclose(effect.mean + effect.trend, uncorrected)


@pytest.mark.parametrize(("gain", "kind"), [(0.15, "facilitation"), (-0.1, "suppression")])
def test_post_spike_effect_recovers_synthetic_effect(gain, kind):
    effect = post_spike_effect(*generate_connected_pair(1, gain), RATE_HZ)
    assert effect.kind == kind
    assert effect.p_value < 1e-10
    assert effect.mpi == pytest.approx(100 * gain, abs=1.5)
    assert effect.mpi_interval[0] < effect.mpi < effect.mpi_interval[1] < effect.mpi + 1.5
    assert effect.onset_ms == pytest.approx(6, abs=1.5)
    assert effect.width_ms == pytest.approx(10, abs=1)


@pytest.mark.parametrize("lags_ms", [(-3, 4), (18, 25)])
def test_flank_peak_is_not_classified_as_suppression(lags_ms):
    effect = post_spike_effect(*generate_connected_pair(2, 0.5, lags_ms), RATE_HZ)
    assert effect.is_significant
    assert effect.kind == "none"


def test_late_reflex_is_not_subtracted_as_trend():
    times_s, emg = generate_periodic_emg(lambda lag: 1 + np.interp(lag, [24, 35, 45], [0, 200, 0]))
    effect = post_spike_effect(times_s, emg, RATE_HZ, offset=0)
    assert effect.mpi == pytest.approx(0)
    assert effect.kind == "none"
    assert "trend is not corrected" in effect.notes[-1]


def test_large_slow_trend_is_subtracted():
    times_s, emg = generate_periodic_emg(lambda lag: 10 + lag.clip(-95, 95) / 10)
    effect = post_spike_effect(times_s, emg, RATE_HZ, offset=0)
    assert effect.mpi == pytest.approx(0, abs=1e-9)
    assert "Trend correction moved MPI from 39" in effect.notes[-1]


@pytest.mark.parametrize(
    ("depth", "potentials_hz", "count", "burst_length"),
    [
        pytest.param(0, 500, 2000, 1, id="steady"),
        pytest.param(0.7, 500, 2000, 1, id="slow co-modulation"),
        pytest.param(0, 500, 2000, 5, id="bursts"),
        pytest.param(0, 500, 15, 1, id="few triggers"),
        pytest.param(0.7, 30, 60, 5, id="combined with sparse EMG"),
    ],
)
def test_unconnected_cell_false_positive_rate_matches_alpha(
    depth, potentials_hz, count, burst_length
):
    rng = np.random.default_rng(3)
    effects = []
    for _ in range(25):
        drive = generate_slow_drive(rng, 60, depth)
        emg = generate_motor_unit_emg(rng, drive, potentials_hz)
        for _ in range(20):
            times_s = generate_modulated_spikes(rng, drive, count, burst_length)
            effects.append(post_spike_effect(times_s, emg, RATE_HZ, offset=0))
    assert 0.02 <= np.mean([effect.is_significant for effect in effects]) <= 0.08
    if count > 1000:
        low, high = np.transpose([effect.mpi_interval for effect in effects])
        assert 0.92 <= np.mean((low < 0) & (high > 0)) <= 0.98


def test_mpi_is_invariant_to_offset_dtype_and_rectification(tmp_path):
    times_s, emg = generate_connected_pair(4, 0.15)
    counts = np.rint(emg * 200).astype(np.int16)
    np.save(tmp_path / "emg.npy", counts + 2048)
    reference = post_spike_effect(times_s, emg, RATE_HZ)
    assert reference.notes == ()
    for variant in (emg * 1e-6, emg + 77_000, np.load(tmp_path / "emg.npy", "r"), np.abs(emg)):
        assert post_spike_effect(times_s, variant, RATE_HZ).mpi == pytest.approx(
            reference.mpi, abs=0.02
        )
    assert post_spike_effect(times_s, emg + 77_000, RATE_HZ, offset=0).mpi < 0.01


def test_running_offset_removes_drift():
    times_s, emg = generate_connected_pair(4, 0.15)
    drifting = emg + 20 * np.sin(np.arange(len(emg)) / RATE_HZ)
    effect = post_spike_effect(times_s, drifting, RATE_HZ)
    assert effect.offset == "running"
    assert effect.mpi == pytest.approx(post_spike_effect(times_s, emg, RATE_HZ).mpi, abs=0.3)
    assert post_spike_effect(times_s, drifting, RATE_HZ, offset=0).mpi < 1
    filtered = drifting - ndimage.uniform_filter1d(drifting, 201)
    expected = post_spike_effect(times_s, filtered, RATE_HZ, offset=0)
    np.testing.assert_allclose(effect.mean, expected.mean)


def test_real_emg_false_positive_rate_matches_alpha(real_data):
    emg = loadmat(real_data / "emg-artifact" / "SingleCh_StimOFF.mat")["raw_off"].ravel()
    rng = np.random.default_rng(10)
    runs = [
        post_spike_effect(rng.uniform(0, 78, 500), emg, 4000, offset="running") for _ in range(500)
    ]
    assert 0.02 <= np.mean([run.is_significant for run in runs]) <= 0.08


def compute_envelopes(emg, rate_hz):
    for order, cutoff_hz in [(1, 100), (4, 100), (2, 50), (4, 10)]:
        low_pass = signal.butter(order, cutoff_hz, fs=rate_hz, output="sos")
        yield signal.sosfiltfilt(low_pass, np.abs(emg))
    for window_s in (0.005, 0.025):
        yield np.sqrt(np.abs(ndimage.uniform_filter1d(emg**2, round(window_s * rate_hz))))


def assert_only_envelopes_get_zero_offset(emg, rate_hz):
    for envelope in compute_envelopes(emg, rate_hz):
        assert estimate_resting_level(envelope, rate_hz).offset == 0
    time_s = np.arange(len(emg)) / rate_hz
    drift, hum = 20 * np.sin(6 * time_s), 5 * np.sin(2 * np.pi * 50.2 * time_s)
    for level_sds in (2, 5, 200, 200 + drift, 200 + hum, 200 + drift + hum):
        assert estimate_resting_level(emg + level_sds * emg.std(), rate_hz).offset != 0


@pytest.mark.parametrize("band_hz", [(20, 80), (10, 120), (20, 450)])
def test_resting_level_distinguishes_envelope_from_offset_emg(band_hz):
    band_pass = signal.butter(2, band_hz, "band", fs=RATE_HZ, output="sos")
    noise = np.random.default_rng(21).normal(size=50 * RATE_HZ)
    assert_only_envelopes_get_zero_offset(signal.sosfilt(band_pass, noise), RATE_HZ)


def test_resting_level_distinguishes_envelope_from_offset_real_emg(real_data):
    emg = loadmat(real_data / "emg-artifact" / "SingleCh_StimOFF.mat")["raw_off"].ravel()
    high_pass = signal.butter(2, 10, "highpass", fs=4000, output="sos")
    assert_only_envelopes_get_zero_offset(signal.sosfiltfilt(high_pass, emg), 4000)
    assert estimate_resting_level(emg - 2 * emg.min(), 4000).offset == "running"


@pytest.mark.parametrize("decimation", [1, 4, 10])
def test_envelope_recovers_synthetic_mpi(decimation):
    times_s, emg = generate_connected_pair(4, 0.15)
    envelope = signal.sosfiltfilt(signal.butter(2, 80, fs=RATE_HZ, output="sos"), np.abs(emg))
    effect = post_spike_effect(times_s, envelope[::decimation], RATE_HZ / decimation)
    assert "taken as an envelope" in effect.notes[0]
    assert effect.mpi == pytest.approx(13, abs=2)


def test_post_spike_effect_excludes_artifacts_and_gaps():
    times_s, emg = generate_connected_pair(5, 0.0)
    stimuli_s = times_s[::20] + 0.01
    emg[np.rint(stimuli_s * RATE_HZ).astype(int)] = 500
    emg[100_000:101_000] = np.nan
    assert post_spike_effect(times_s, emg, RATE_HZ).mpi > 100
    filtered_effect = post_spike_effect(times_s, emg, RATE_HZ, stimulus_times_s=stimuli_s)
    assert abs(filtered_effect.mpi) < 2
    assert "near a stimulus" in filtered_effect.notes[0]
    with pytest.raises(TooLittleDataError, match="near a stimulus"):
        post_spike_effect(times_s, emg, RATE_HZ, stimulus_times_s=times_s + 0.01)


def test_post_spike_effects_control_familywise_error_rate():
    rng = np.random.default_rng(6)
    emg = rng.normal(size=(20_000, 8))
    runs = [post_spike_effects(rng.uniform(0, 10, 50), emg, RATE_HZ, offset=0) for _ in range(100)]
    assert np.mean([any(effect.p_value < 0.05 for effect in run) for run in runs]) > 0.2
    assert np.mean([any(effect.is_significant for effect in run) for run in runs]) < 0.1


def test_screening_selects_connected_pair_and_window():
    times_s, emg = generate_connected_pair(7, 0.25, lags_ms=(9, 14))
    rng = np.random.default_rng(8)
    muscles = np.column_stack([rng.normal(size=len(emg)), emg, np.zeros(len(emg))])
    cells = {"other": rng.uniform(0, 150, 2000), "silent": [], "connected": times_s[:2000]}
    (pair,) = screen_pairs(cells, muscles, RATE_HZ)
    assert (pair.cell, pair.muscle) == ("connected", 1)
    assert pair.effect_ms == pytest.approx((9, 14), abs=1.5)
    validation_effect = post_spike_effect(times_s[2000:], emg, RATE_HZ, effect_ms=pair.effect_ms)
    assert 18 < validation_effect.mpi < 27
    with pytest.raises(TooLittleDataError, match="unit of the times"):
        screen_pairs({"in ms": times_s * 1000}, muscles, RATE_HZ)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"spike_times_s": [1, 2]}, "too few"),
        ({"emg": np.zeros(20_000)}, "flat"),
        ({"emg": np.full(20_000, 77.7)}, "flat"),
        ({"emg": np.full(20_000, np.nan)}, "NaN"),
        ({"emg": np.zeros(0)}, "no samples"),
        ({"emg": np.zeros((20_000, 2))}, "post_spike_effects"),
        ({"effect_ms": (-15, 5)}, "overlap the effect"),
        ({"alpha": 5}, "alpha"),
    ],
)
def test_post_spike_effect_rejects_invalid_arguments(change, cause):
    emg = np.random.default_rng(9).normal(size=20_000)
    with pytest.raises(InputError, match=cause):
        post_spike_effect(**{"spike_times_s": range(1, 9), "emg": emg, "rate_hz": RATE_HZ} | change)
