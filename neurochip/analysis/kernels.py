"""The compiled loops. Import this module inside functions, because Numba is slow to import."""

import numpy as np

from neurochip.analysis.checks import Floats, Indices, Signal
from neurochip.common.jit import kernel


@kernel
def add_rectified_sweeps(samples: Signal, starts: Indices, offset: float, sums: Floats) -> None:
    for start in starts:
        sweep = samples[start : start + len(sums)]
        for i in range(len(sums)):
            sums[i] += abs(np.float64(sweep[i]) - offset)


@kernel
def add_demeaned_sweeps(samples: Signal, starts: Indices, margin: int, sums: Floats) -> None:
    """Rectify each sample about the mean within `margin` of it. Sweeps include that margin."""
    width = 2 * margin + 1
    for start in starts:
        sweep = samples[start : start + len(sums) + 2 * margin]
        total = 0.0
        for i in range(2 * margin):
            total += sweep[i]
        for i in range(len(sums)):
            total += sweep[i + 2 * margin]
            sums[i] += abs(sweep[i + margin] - total / width)
            total -= sweep[i]


@kernel
def add_moments(
    samples: Signal,
    starts: Indices,
    offset: Floats,
    rectify: bool,
    origin: Floats,
    sums: Floats,
    squares: Floats,
) -> None:
    """Add sweeps and their squares, minus `origin`, so that a DC level causes no precision loss."""
    for start in starts:
        sweep = samples[start : start + len(sums)]
        for i in range(len(sums)):
            value = np.float64(sweep[i]) - offset[i]
            value = (abs(value) if rectify else value) - origin[i]
            sums[i] += value
            squares[i] += value * value


@kernel
def add_valid_sweeps(
    samples: Signal,
    starts: Indices,
    signal_starts: Indices,
    fragments: Indices,
    blanked_edges: Indices,
    origin: float,
    rectify: bool,
    sums: Floats,
    count_steps: Floats,
    squares: Floats,
) -> None:
    """Add each sweep's unblanked samples, minus `origin`, to its row of `fragments` in `sums`.

    `blanked_edges` alternates first and stop indices, in the frame of the sorted `signal_starts`,
    and ends with a first index that no sweep reaches. The cumulative sum of a row of
    `count_steps` is its sample count at each lag.
    """
    length, edge = len(squares), 0
    for index in range(len(starts)):
        start, signal_start, row = starts[index], signal_starts[index], fragments[index]
        while blanked_edges[edge] <= signal_start:
            edge += 1
        first, next_edge = 0, edge
        while first < length:
            stop = min(length, blanked_edges[next_edge] - signal_start)
            if next_edge % 2 == 0:
                run = samples[start + first : start + stop]
                run_sums, run_squares = sums[row, first:stop], squares[first:stop]
                for i in range(len(run)):
                    value = np.float64(run[i]) - origin
                    run_sums[i] += abs(value) if rectify else value
                    run_squares[i] += value * value
                count_steps[row, first] += 1
                count_steps[row, stop] -= 1
            first, next_edge = stop, next_edge + 1


@kernel
def match_sorted_events(
    detected_s: Floats, true_s: Floats, tolerance_s: float, matches: Indices
) -> None:
    """Store in `matches` the index of the true event that each detected event matches.

    Greedy matching to the earliest unmatched event maximizes the number of pairs. Each pair then
    moves to a nearer unmatched event on either side, which preserves that number.
    """
    j = 0
    for i in range(len(detected_s)):
        while j < len(true_s) and detected_s[i] - true_s[j] > tolerance_s:
            j += 1
        if j < len(true_s) and true_s[j] - detected_s[i] <= tolerance_s:
            matches[i] = j
            j += 1
    true_limit, detected_limit = len(true_s), len(detected_s)
    for first in range(len(detected_s) - 1, -1, -1):
        i, j = first, matches[first]
        if j < 0:
            continue
        matches[i] = -1
        while True:
            gap_s = abs(detected_s[i] - true_s[j])
            if j + 1 < true_limit and abs(detected_s[i] - true_s[j + 1]) <= gap_s:
                j += 1
            elif i + 1 < detected_limit and abs(detected_s[i + 1] - true_s[j]) <= gap_s:
                i += 1
            else:
                break
        matches[i] = j
        detected_limit, true_limit = i, j


@kernel
def count_lags(
    reference_s: Floats, target_s: Floats, first_edge_s: float, bin_s: float, counts: Indices
) -> None:
    """Add each lag from a reference to a target event to its bin. Both lists are sorted."""
    first = 0
    for time_s in reference_s:
        while first < len(target_s) and target_s[first] - time_s < first_edge_s:
            first += 1
        for j in range(first, len(target_s)):
            position = (target_s[j] - time_s - first_edge_s) / bin_s
            if position >= len(counts):
                break
            counts[int(position)] += 1
