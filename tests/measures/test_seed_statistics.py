"""Statistics over seeds are withheld, with the reason, where the seeds do not support them."""

import math

import pytest
from scipy import stats

from neurochip.measures.seed_statistics import estimate_difference_with_power, estimate_mean

NAN = math.nan


@pytest.mark.parametrize(
    ("real", "sham", "has_interval", "reason"),
    [
        ([10, 11], [0, 0.5], False, "needs 3 seeds"),
        ([10, 11, NAN, NAN], [0, 0.5, 0, 1], False, "needs 3 seeds"),
        ([5, 6, 7, 8], [0, 1, 2, 3], False, "no variance"),
        ([0.1 + 0.2, 0.3, 0.3, 0.3], [0.3] * 4, False, "no variance"),
        ([NAN] * 4, [0, 1, 2, 3], False, "no seed"),
        ([10, 11, 13], [0, 0.5, 0], True, "needs 4 seeds"),
        ([1, -1, 2, -1], [0, 0, 0, 0], True, "includes zero"),
    ],
)
def test_unsupported_statistics_are_withheld(real, sham, has_interval, reason):
    estimate = estimate_difference_with_power(real, sham)
    assert (math.isfinite(estimate.low), math.isfinite(estimate.high)) == (has_interval,) * 2
    assert (estimate.runs_for_power, estimate.group_size_for_power) == (None, None)
    assert reason in estimate.note


def test_interval_of_remaining_seeds_matches_scipy():
    estimate = estimate_mean([1e-12, NAN, 3e-12, 4e-12])
    expected = stats.ttest_1samp([1e-12, 3e-12, 4e-12], 0).confidence_interval()
    assert (estimate.low, estimate.high) == pytest.approx(expected, abs=0, rel=1e-9)
    assert (estimate.seeds, estimate.null_seeds, estimate.note) == (3, 1, "")
