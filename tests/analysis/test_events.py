import numpy as np
import pytest
from scipy import stats
from scipy.sparse import csr_array
from scipy.sparse.csgraph import maximum_bipartite_matching

from neurochip.analysis import (
    away_from,
    correlogram,
    group_size_for_power,
    holm,
    match_events,
    mean_interval,
    runs_for_power,
)


def test_match_events_matches_hand_calculation():
    match = match_events([3.0002, 1.001, 2.0, 3.0009], [3.001, 1.0, 5.0])
    assert match.true_of_detected.tolist() == [-1, 1, -1, 0]  # the nearer event is matched
    assert match.detected_of_true.tolist() == [3, 1, -1]
    assert (match.precision, match.recall) == (2 / 4, 2 / 3)
    empty_match = match_events([], [1.0])
    assert np.isnan(empty_match.precision)
    assert empty_match.recall == 0


@pytest.mark.parametrize("seed", range(10))
def test_match_events_finds_maximum_matching(seed):
    rng = np.random.default_rng(seed)
    detected, true = rng.uniform(0, 0.2, 150), rng.uniform(0, 0.2, 120)
    is_near = np.abs(detected[:, None] - true) <= 0.001
    match = match_events(detected, true)
    matched_indices = np.flatnonzero(match.true_of_detected >= 0)
    assert match.hit_count == np.count_nonzero(maximum_bipartite_matching(csr_array(is_near)) >= 0)
    assert is_near[matched_indices, match.true_of_detected[matched_indices]].all()
    assert (
        match.detected_of_true[match.true_of_detected[matched_indices]] == matched_indices
    ).all()


def test_away_from_excludes_times_near_stimuli():
    selected_s = away_from([0.94, 0.95, 1.0, 1.02, 1.03, 2.0], [5.0, 1.0], (-20, 50))
    assert selected_s.tolist() == [0.94, 1.03, 2.0]


def test_correlogram_matches_lag_histogram():
    rng = np.random.default_rng(0)
    reference, target = rng.uniform(0, 5, 200), rng.uniform(0, 5, 300)
    edges_ms = np.arange(-21, 42, 2)
    cross = correlogram(reference, target, (-20, 40), bin_ms=2)
    expected = np.histogram((target - reference[:, None]) * 1000, edges_ms)[0]
    assert cross.lags_ms.tolist() == list(range(-20, 41, 2))
    assert cross.counts.tolist() == expected.tolist()
    assert cross.rate_hz.mean() == pytest.approx(300 / 5, rel=0.1)
    pair_lags = (reference - reference[:, None])[~np.eye(200, dtype=bool)]
    auto = correlogram(reference, window_ms=(-20, 40), bin_ms=2)
    assert auto.counts.tolist() == np.histogram(pair_lags * 1000, edges_ms)[0].tolist()


def test_mean_interval_matches_scipy():
    values = [1.0, 4, 2, 8, 3]
    mean, *bounds = mean_interval(values)
    assert mean == 3.6
    assert bounds == pytest.approx(stats.ttest_1samp(values, 0).confidence_interval())
    assert np.isnan(mean_interval([1.0])[1:]).all()


def test_runs_for_power_matches_simulated_power():
    run_count = runs_for_power([0.0, -1, -2])  # a mean of one SD
    draws = np.random.default_rng(0).normal(1, 1, (200_000, run_count))
    power, smaller_sample_power = (
        np.mean(stats.ttest_1samp(draws[:, :n], 0, axis=1).pvalue < 0.05)
        for n in (run_count, run_count - 1)
    )
    assert smaller_sample_power < 0.8 < power
    assert runs_for_power([2, 2]) == 2
    assert runs_for_power([1, -1]) is None
    assert runs_for_power([1, -1 + 1e-6]) is None
    assert runs_for_power([1]) is None


@pytest.mark.parametrize("sds", [(1.0, 1.0), (1.5, 0.2)])
def test_group_size_for_power_matches_simulated_power(sds):
    size = group_size_for_power(1 + sds[0] * np.arange(-1, 2), sds[1] * np.arange(-1, 2))
    rng = np.random.default_rng(0)
    first, second = (rng.normal(1 - k, sd, (100_000, size)) for k, sd in enumerate(sds))
    power, smaller_sample_power = (
        np.mean(stats.ttest_ind(first[:, :n], second[:, :n], axis=1, equal_var=False).pvalue < 0.05)
        for n in (size, size - 1)
    )
    assert smaller_sample_power < 0.8 < power
    assert group_size_for_power([2, 2], [1, 1]) == 2
    assert group_size_for_power([0, 2], [1, 1]) is None
    assert group_size_for_power([0, 2], [5]) is None


def test_holm_matches_hand_calculation():
    assert holm([0.04, 0.01, 0.03, 0.9]) == pytest.approx([0.09, 0.04, 0.09, 0.9])
