"""Means over seeds, with only the intervals and sample sizes that the seeds support."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from neurochip.analysis.statistics import group_size_for_power, mean_interval, runs_for_power

# Our assumptions. The SD of two values is under a tenth of the true one in 8 % of samples, and a
# sample size grows with its square.
MIN_SEEDS_FOR_INTERVAL = 3
MIN_SEEDS_FOR_POWER = 4
_RELATIVE_ROUNDING_ERROR = 1e-9


class SeedEstimate(NamedTuple):
    """A mean over seeds with its 95 % t interval. An unsupported field is NaN or None."""

    seeds: int
    mean: float
    low: float
    high: float
    runs_for_power: int | None
    group_size_for_power: int | None  # with no noise shared between real and control, as in animals
    null_seeds: int  # excluded from the mean, because the metric is null in them
    note: str  # the reason for any unsupported field
    values: list[float]

    @property
    def excludes_zero(self) -> bool:
        return self.low > 0 or self.high < 0


def estimate_mean(values: ArrayLike, scale: float = 0.0) -> SeedEstimate:
    """Return the estimate from one value per seed, with NaN for a null.

    A range within the rounding error of `values`, or of magnitude `scale`, counts as zero variance.
    """
    all_values = np.asarray(values, float)
    sample = all_values[np.isfinite(all_values)]
    mean, low, high = mean_interval(sample)
    note = ""
    if not len(sample):
        note = "no seed has a value"
    elif len(sample) < MIN_SEEDS_FOR_INTERVAL:
        note = f"an interval needs {MIN_SEEDS_FOR_INTERVAL} seeds with a value"
    elif np.ptp(sample) <= _RELATIVE_ROUNDING_ERROR * max(scale, np.abs(sample).max()):
        note = "no variance between seeds, so no interval"
    if note:
        low = high = math.nan
    null_seeds = len(all_values) - len(sample)
    return SeedEstimate(len(sample), mean, low, high, None, None, null_seeds, note, sample.tolist())


def estimate_difference(first: ArrayLike, second: ArrayLike) -> SeedEstimate:
    """Return the estimate of `first` minus `second`, which are paired by seed."""
    pairs = np.array([first, second], float)
    scale = np.abs(pairs[np.isfinite(pairs)]).max(initial=0)
    return estimate_mean(pairs[0] - pairs[1], scale)


def estimate_difference_with_power(first: ArrayLike, second: ArrayLike) -> SeedEstimate:
    """Return `estimate_difference` with the sample sizes for 80 % power."""
    estimate = estimate_difference(first, second)
    if estimate.note:
        return estimate
    if estimate.seeds < MIN_SEEDS_FOR_POWER:
        note = f"a sample size needs {MIN_SEEDS_FOR_POWER} seeds with a value"
        return estimate._replace(note=note)
    if not estimate.excludes_zero:
        return estimate._replace(note="the interval includes zero, so it gives no sample size")
    pairs = np.array([first, second], float)
    group_size = group_size_for_power(*pairs[:, np.isfinite(pairs).all(axis=0)])
    return estimate._replace(
        runs_for_power=runs_for_power(estimate.values),
        group_size_for_power=group_size,
        note="" if group_size else "a million runs in each group would not suffice",
    )
