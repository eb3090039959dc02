import numpy as np
import pytest
from scipy.ndimage import gaussian_filter1d
from threadpoolctl import threadpool_limits


@pytest.fixture(autouse=True, scope="package")
def single_thread_limit():
    with threadpool_limits(1):
        yield


@pytest.fixture(scope="session")
def population():
    """A function that returns Poisson counts tuned to a smooth 2-D signal, and that signal."""

    def simulate_counts(
        bin_count=1200, unit_count=16, tuning="bumps", smoothing_bins=3, gain=1.0, seed=0
    ):
        random = np.random.default_rng(seed)
        signal = gaussian_filter1d(random.normal(size=(bin_count, 2)), smoothing_bins, axis=0)
        signal /= signal.std(axis=0)
        preferred = random.normal(size=(unit_count, 2))
        if tuning == "bumps":
            rates = 0.05 + 3 * np.exp(-((signal[:, None] - preferred) ** 2).sum(axis=2) / 0.5)
        else:
            rates = np.maximum(3 + 0.6 * signal @ preferred.T, 0)
        return random.poisson(gain * rates), signal

    return simulate_counts
