"""MPI is either unbiased, with an interval of nominal coverage, or withheld."""

import numpy as np
import pytest

from neurochip.analysis import post_spike_effect

RATE_HZ = 2000


def measure_effect(rng, trigger_count, potential_rate_hz, true_mpi):
    triggers, sample_count = 340 * np.arange(1, trigger_count + 1), 340 * (trigger_count + 1)
    is_potential = rng.random(sample_count) < potential_rate_hz / RATE_HZ
    impulses = np.zeros(sample_count)
    impulses[is_potential] = rng.exponential(100, is_potential.sum())
    emg = np.convolve(impulses, np.sin(np.linspace(0, 2 * np.pi, 16)), "same")
    emg += rng.uniform(-3, 3, sample_count)
    emg[triggers[:, None] + np.arange(12, 33)] *= 1 + true_mpi / 100
    return post_spike_effect(triggers / RATE_HZ, emg, RATE_HZ, offset=0)


def test_mpi_from_20_triggers_on_sparse_emg_is_withheld_with_reason():
    rng = np.random.default_rng(0)
    for _ in range(100):
        effect = measure_effect(rng, 20, 16, 0)
        assert np.isnan([effect.mpi, *effect.mpi_interval, effect.peak_percent]).all()
        assert "20 triggers" in effect.mpi_null_reason
        assert effect.mpi_null_reason in effect.notes[0]
        assert 0 < effect.p_value <= 1


@pytest.mark.parametrize("true_mpi", [0, 30])
@pytest.mark.parametrize(
    ("trigger_count", "potential_rate_hz", "min_reported", "max_reported"),
    [pytest.param(20, 1000, 0.8, 1, id="dense"), pytest.param(40, 300, 0.1, 0.9, id="marginal")],
)
def test_reported_mpi_is_unbiased_and_covered(
    trigger_count, potential_rate_hz, min_reported, max_reported, true_mpi
):
    rng = np.random.default_rng(1)
    effects = [measure_effect(rng, trigger_count, potential_rate_hz, true_mpi) for _ in range(500)]
    rows = [[effect.mpi, *effect.mpi_interval] for effect in effects if not effect.mpi_null_reason]
    assert min_reported <= len(rows) / len(effects) <= max_reported
    error, low, high = np.transpose(rows) - true_mpi
    assert abs(error.mean()) < 3 * error.std() / np.sqrt(len(rows))
    assert np.mean((low < 0) & (high > 0)) > 0.91
