import subprocess
import sys

import numpy as np
import pytest
from scipy import stats

from neurochip.analysis import OnlineAverage, evoked_potential, triggered_average
from neurochip.common.errors import InputError


def test_triggered_average_matches_hand_calculation():
    signal = np.array([0.0, 1, 4, 9, 16, 25, 36, 49])
    # Samples 2 and 5; the first and last triggers' sweeps run off the signal.
    average = triggered_average([10.0, 10.0046, 10.0024, 10.006], signal, 1000, (-1, 2), 10.0)
    assert average.count == 2
    assert average.lags_ms.tolist() == [-1, 0, 1, 2]
    assert average.mean.tolist() == [8.5, 14.5, 22.5, 32.5]
    assert average.sem.tolist() == [7.5, 10.5, 13.5, 16.5]


def test_triggered_average_matches_pynapple():
    pynapple = pytest.importorskip("pynapple")
    rng = np.random.default_rng(0)
    signal = rng.normal(size=40_000)
    times_s = np.sort(rng.uniform(0.1, 9.9, 300))
    sweeps = pynapple.compute_perievent(
        pynapple.Tsd(np.arange(len(signal)) / 4000, signal), pynapple.Ts(times_s), (-0.03, 0.05)
    ).get(-0.03, 0.05)
    average = triggered_average(times_s, signal, 4000)
    np.testing.assert_allclose(average.lags_ms, sweeps.t * 1000, atol=1e-6)
    np.testing.assert_allclose(average.mean, sweeps.values.mean(axis=1), atol=1e-12)


@pytest.mark.parametrize("storage", ["int16", "memory map", "big-endian", "transposed"])
def test_triggered_average_matches_numpy_for_each_array_layout(storage, tmp_path):
    rng = np.random.default_rng(1)
    values = rng.integers(-32768, 32768, (5000, 3)).astype(np.int16)
    values[::7] = -32768  # has no absolute value in its own type
    np.save(tmp_path / "emg.npy", values)
    signal = {
        "int16": values,
        "memory map": np.load(tmp_path / "emg.npy", mmap_mode="r"),
        "big-endian": values.astype(">i2"),
        "transposed": np.asfortranarray(values),
    }[storage]
    samples = rng.integers(30, 4900, 2000)
    offset = np.array([0.0, 5.5, -300])
    sweeps = np.abs(values[samples[:, None] + np.arange(-30, 51)] - offset)
    average = triggered_average(samples / 1000, signal, 1000, rectify=True, offset=offset)
    np.testing.assert_allclose(average.mean, sweeps.mean(axis=0))
    np.testing.assert_allclose(average.sem, stats.sem(sweeps))


def test_sem_retains_precision_with_large_dc_offset():
    noise = np.random.default_rng(2).normal(size=3000)
    times_s = np.linspace(0.1, 2.9, 50)
    offset_average = triggered_average(times_s, noise + 1e9, 1000)
    np.testing.assert_allclose(
        offset_average.sem, triggered_average(times_s, noise, 1000).sem, rtol=1e-5
    )


def test_triggered_average_excludes_sweeps_with_nan():
    signal = np.arange(1000.0)
    signal[90] = np.nan
    average = triggered_average([0.1, 0.3, 0.5], signal, 1000)
    assert (average.count, average.mean[30]) == (2, 400)
    with pytest.raises(InputError, match="NaN"):
        triggered_average([0.1], signal, 1000)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"times_s": [500, 700]}, "unit of the times"),
        ({"times_s": []}, "no triggers"),
        ({"times_s": [0.5, np.nan]}, r"times_s\[1\]"),
        ({"times_s": np.ones((3, 2))}, "one flat list"),
        ({"signal": np.zeros((2, 5000))}, "transpose"),
        ({"signal": np.zeros(1000, complex)}, "real numbers"),
        ({"rate_hz": 0}, "rate_hz"),
        ({"window_ms": (50, -30)}, "first and the last"),
        ({"window_ms": (0.2, 0.4)}, "no sample"),
        ({"window_ms": (0, 1e12)}, "shorten"),
        ({"offset": [1, 2]}, "each channel"),
    ],
)
def test_triggered_average_rejects_invalid_arguments(change, cause):
    with pytest.raises(InputError, match=cause):
        triggered_average(**{"times_s": [0.5], "signal": np.zeros(1000), "rate_hz": 1000} | change)


def test_evoked_potential_measures_averaged_response():
    signal = np.zeros(1000)
    signal[[103, 110, 130]] = 2, 10, 99  # the last lies beyond the window
    signal[[503, 510, 520, 522]] = 4, 6, 12, -8
    potential = evoked_potential([0.1, 0.5], signal, 1000)
    assert (potential.amplitude, potential.peak_to_peak, potential.peak_ms) == (8 - 3, 8 + 4, 10)


@pytest.mark.parametrize("lead_s", [-0.1, 0.0, 0.5])
@pytest.mark.parametrize("window_ms", [(-30, 50), (5, 20), (-40, -10)])
def test_online_average_matches_batch_average(lead_s, window_ms):
    rng = np.random.default_rng(3)
    signal = rng.normal(size=(6000, 2))
    signal[3000, 1] = np.nan
    times_s = np.sort(rng.uniform(6.9, 10.1, 200))
    options = {"window_ms": window_ms, "start_s": 7.0, "rectify": True, "offset": 0.1}
    online = OnlineAverage(2000, channels=2, **options)
    assert online.average().count == 0
    assert np.isnan(online.average().mean).all()
    sample_count = trigger_count = 0
    for block in np.split(signal, np.sort(rng.integers(0, 6000, 150))):
        sample_count += len(block)
        stop_index = np.searchsorted(times_s, 7 + sample_count / 2000 + lead_s)
        online.add(block, times_s[trigger_count:stop_index])
        trigger_count = stop_index
    online.add(signal[:0], times_s[trigger_count:])
    batch = triggered_average(times_s, signal, 2000, **options)
    assert online.average().count == batch.count
    np.testing.assert_allclose(online.average().mean, batch.mean)
    np.testing.assert_allclose(online.average().sem, batch.sem)


def test_online_average_rejects_late_trigger():
    online = OnlineAverage(1000)
    online.add(np.zeros(5000))
    with pytest.raises(InputError, match="lateness_ms"):
        online.add(np.zeros(10), [1.0])


def test_analysis_import_does_not_load_numba_or_scipy():
    script = "import sys, neurochip.analysis; print({'numba', 'scipy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"
