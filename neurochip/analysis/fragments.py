"""Statistics across fragments: groups of consecutive triggers (Poliakov and Schieber 1998).

Overlapping sweeps, and sweeps of one contraction, are correlated; fragments are independent.
"""

import math

import numpy as np

from neurochip.analysis.checks import Floats, Indices, Signal
from neurochip.analysis.emg import Offset
from neurochip.analysis.sweeps import iter_flat_batches

_MIN_TARGET_COUNT, _MAX_TARGET_COUNT = 20, 100
_MAX_BURST_S = 1.0


def compute_fragment_edges(starts: Indices, overlap: int, rate_hz: float) -> Indices:
    """Return the edges, from 0 to n, that split n sorted sweeps into about sqrt(n) fragments.

    An edge is delayed until a pause of `overlap` samples, so that a burst stays in one fragment.
    """
    count = len(starts)
    target_count = min(count, max(_MIN_TARGET_COUNT, min(_MAX_TARGET_COUNT, math.isqrt(count))))
    uniform_edges = np.arange(1, target_count) * count // target_count
    pauses = np.append(np.flatnonzero(np.diff(starts) >= overlap) + 1, count)
    max_edges = np.searchsorted(starts, starts[uniform_edges] + _MAX_BURST_S * rate_hz)
    edges = np.minimum(pauses[np.searchsorted(pauses, uniform_edges)], max_edges)
    return np.unique(np.concatenate([[0], edges, [count]]))


def sum_fragments(
    emg: Signal, starts: Indices, edges: Indices, length: int, offset: Offset, margin: int
) -> Floats:
    """Return each fragment's sum of rectified sweeps (fragments x lags), without the `margin`."""
    from neurochip.analysis.kernels import add_demeaned_sweeps, add_rectified_sweeps

    sums = np.zeros((len(edges) - 1, length - 2 * margin))
    for total, fragment_starts in zip(sums, np.split(starts, edges[1:-1]), strict=True):
        for batch in iter_flat_batches(emg, fragment_starts, length):
            if offset == "running":
                add_demeaned_sweeps(*batch, margin, total)
            else:
                add_rectified_sweeps(*batch, offset, total)
    return sums


def compute_jackknife_error(leave_one_out: Floats) -> Floats:
    """Return the standard error of an estimate, from its leave-one-fragment-out values."""
    return np.sqrt((len(leave_one_out) - 1) * leave_one_out.var(axis=0))


def estimate_relative_error(sums: Floats, window_length: int) -> float:
    """Return the relative standard error of the mean over any `window_length` lags of `sums`.

    `sums` is fragments x lags. The variance is pooled over consecutive windows of the whole sweep:
    a rule on the baseline's own variance would select high baselines, and so bias MPI downward.
    A fragment's overall level is removed, because it cancels in a ratio of two windows.
    """
    fragment_count, lag_count = sums.shape
    window_count = max(2, lag_count // window_length)
    edges = np.arange(window_count) * lag_count // window_count
    window_sums = np.add.reduceat(sums, edges, axis=1)
    totals = window_sums.sum(axis=0)
    if not totals.all():
        return math.inf
    variance = (window_sums / totals).var(axis=1, ddof=1).sum()
    length_ratio = lag_count / window_count / window_length
    return math.sqrt(variance * length_ratio * fragment_count / (fragment_count - 1))


def compute_zero_mean_p_value(sums: Floats, counts: Indices) -> float:
    """Return the two-sided t-test's p for a zero mean, from each fragment's sum and count."""
    from scipy.special import stdtr

    error = float(compute_jackknife_error((sums.sum() - sums) / (counts.sum() - counts)))
    mean = sums.sum() / counts.sum()
    if error == 0:
        return float(mean == 0)
    return float(2 * stdtr(len(sums) - 1, -abs(mean) / error))
