"""Intervals and power over independent runs, and the correction for several tests."""

import math
from bisect import bisect_left
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from neurochip.analysis.checks import Floats, check_fraction, validate_numbers

MAX_RUNS = 1_000_000


class ConfidenceInterval(NamedTuple):
    """A mean with its confidence interval.

    Attributes
    ----------
    mean, low, high
        The mean and the interval's bounds, in the unit of the values.
    """

    mean: float
    low: float
    high: float


def compute_t_quantile(confidence: float, degrees_of_freedom: float) -> float:
    """Return the half-width of a two-sided t interval, in standard errors."""
    from scipy.special import stdtrit

    return float(stdtrit(degrees_of_freedom, (1 + confidence) / 2))


def mean_interval(values: ArrayLike, confidence: float = 0.95) -> ConfidenceInterval:
    """Compute the mean of independent values, with its t interval.

    Parameters
    ----------
    values
        One value per run, in any unit.
    confidence
        The level of the interval, between 0 and 1.

    Returns
    -------
    ConfidenceInterval
        The bounds are NaN for fewer than two values.

    Raises
    ------
    InputError
        If a value is not finite, or `confidence` is out of range.
    """
    check_fraction("confidence", confidence)
    sample = validate_numbers(values, "values")
    mean = float(sample.mean()) if len(sample) else math.nan
    if len(sample) < 2:
        return ConfidenceInterval(mean, math.nan, math.nan)
    sem = float(sample.std(ddof=1)) / math.sqrt(len(sample))
    margin = compute_t_quantile(confidence, len(sample) - 1) * sem
    return ConfidenceInterval(mean, mean - margin, mean + margin)


def runs_for_power(differences: ArrayLike, power: float = 0.8, alpha: float = 0.05) -> int | None:
    """Compute the sample size for a two-sided paired t-test, assuming the observed mean and SD.

    Parameters
    ----------
    differences
        One paired difference per run, in any unit.
    power, alpha
        The required power and the significance level, between 0 and 1.

    Returns
    -------
    int or None
        The number of pairs; None for fewer than two differences, or if it exceeds a million.

    Raises
    ------
    InputError
        If a difference is not finite, or `power` or `alpha` is out of range.
    """
    sample = validate_numbers(differences, "differences")
    if len(sample) < 2:
        return None
    return _find_sample_size(sample.mean(), sample.var(ddof=1), 1.0, power, alpha)


def group_size_for_power(
    first: ArrayLike, second: ArrayLike, power: float = 0.8, alpha: float = 0.05
) -> int | None:
    """Compute the group size for Welch's two-sided t-test, assuming the observed means and SDs.

    Parameters
    ----------
    first, second
        The values of two independent groups, in the same unit.
    power, alpha
        The required power and the significance level, between 0 and 1.

    Returns
    -------
    int or None
        The size of each group; None if a group has under two values, or if it exceeds a million.

    Raises
    ------
    InputError
        If a value is not finite, or `power` or `alpha` is out of range.
    """
    groups = validate_numbers(first, "first"), validate_numbers(second, "second")
    if min(map(len, groups)) < 2:
        return None
    variances = np.array([group.var(ddof=1) for group in groups])
    total = variances.sum()
    dof_per_run = 1 / np.sum((variances / total) ** 2) if total else 2.0
    return _find_sample_size(groups[0].mean() - groups[1].mean(), total, dof_per_run, power, alpha)


def _find_sample_size(
    effect: float, variance: float, dof_per_run: float, power: float, alpha: float
) -> int | None:
    from scipy.special import nctdtr

    check_fraction("power", power)
    check_fraction("alpha", alpha)
    if effect == 0:
        return None
    effect_size = abs(effect) / math.sqrt(variance) if variance else math.inf

    def has_power(run_count: int) -> bool:
        degrees_of_freedom = dof_per_run * (run_count - 1)
        critical_t = compute_t_quantile(1 - alpha, degrees_of_freedom)
        noncentrality = effect_size * math.sqrt(run_count)
        # SciPy gives NaN for a tail that is too small to compute.
        below, opposite_tail = np.nan_to_num(
            nctdtr(degrees_of_freedom, noncentrality, [critical_t, -critical_t])
        )
        return bool(1 - below + opposite_tail >= power)

    run_count = bisect_left(range(MAX_RUNS + 1), True, lo=2, key=has_power)
    return run_count if run_count <= MAX_RUNS else None


def holm(p_values: ArrayLike) -> Floats:
    """Adjust p-values by Holm's method, which controls the family-wise error rate.

    Parameters
    ----------
    p_values
        The p-values of the tests.

    Returns
    -------
    ndarray
        The adjusted p-values, in the order and shape of `p_values`.

    Raises
    ------
    InputError
        If a p-value is not finite.
    """
    raw = validate_numbers(p_values, "p_values")
    order = raw.argsort()
    adjusted = np.empty_like(raw)
    adjusted[order] = np.maximum.accumulate(raw[order] * np.arange(len(raw), 0, -1))
    return np.minimum(adjusted, 1).reshape(np.shape(p_values))
