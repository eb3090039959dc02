"""Set operations on time intervals."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from neurochip.io.base.contract import Intervals


def merge_intervals(intervals_s: ArrayLike) -> Intervals:
    """Return the union of (start, stop) pairs, which may overlap and be in any order."""
    pairs = np.asarray(intervals_s, np.float64).reshape(-1, 2)
    pairs = pairs[pairs[:, 1] > pairs[:, 0]]
    starts, stops = np.sort(pairs, axis=0).T
    is_first = starts > np.append(np.nan, stops[:-1])
    is_first[:1] = True
    return np.column_stack([starts[is_first], stops[np.roll(is_first, -1)]])


def invert_intervals(intervals_s: ArrayLike) -> Intervals:
    """Return the times that no interval of `intervals_s` contains."""
    edges = np.concatenate([[-np.inf], merge_intervals(intervals_s).ravel(), [np.inf]])
    return merge_intervals(edges)


def intersect_intervals(*interval_sets: Intervals | None) -> Intervals | None:
    """Return the times that are in every set. None stands for all times."""
    complements = [invert_intervals(pairs) for pairs in interval_sets if pairs is not None]
    return invert_intervals(np.concatenate(complements)) if complements else None


def is_within_intervals(
    intervals_s: Intervals | None, starts_s: ArrayLike, stops_s: ArrayLike
) -> NDArray[np.bool_]:
    """Return whether each span from `starts_s` to `stops_s` lies wholly in one interval."""
    starts, stops = np.asarray(starts_s, np.float64), np.asarray(stops_s, np.float64)
    if intervals_s is None:
        return np.ones(starts.shape, bool)
    limits = np.append(-np.inf, intervals_s[:, 1])[intervals_s[:, 0].searchsorted(starts, "right")]
    return (starts < limits) & (stops <= limits)


def format_span(start: float, stop: float) -> str:
    """Format two times to four decimals, however far from 0 they are."""
    return f"{round(start, 4):.14g} to {round(stop, 4):.14g}"
