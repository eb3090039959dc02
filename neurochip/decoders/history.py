"""The causal history of binned counts, as taps that each sum `stride` bins, newest first."""

import numpy as np
from numpy.typing import NDArray

from neurochip.common.jit import kernel
from neurochip.decoders.checks import Array
from neurochip.decoders.ridge import iter_chunks


def compute_unit_gains(counts: Array) -> Array:
    """Return 1 / SD of each column of `counts`, or 0 for a constant column.

    The SD is at least 1/20 of the column's range. Otherwise a unit that fired once in training
    would dominate the others when it became active.
    """
    span = np.ptp(counts, axis=0)
    scale = np.maximum(counts.std(axis=0), span / 20)
    return np.divide(1.0, scale, out=np.zeros_like(scale), where=span > 0)


def compute_unit_limits(counts: Array) -> Array:
    """Return the minimum and maximum valid count of each unit, as 2 x units.

    The limits extend the range of the central 99.8 % of the counts by twice its width on each
    side. Without them, one bin of artifact could outweigh a whole recording.
    """
    low, high = np.quantile(counts, [0.001, 0.999], axis=0, method="nearest")
    margin = np.where(high > low, 2 * (high - low), np.inf)
    return np.array([low - margin, high + margin])


def is_within_limits(counts: Array, limits: Array) -> NDArray[np.bool_]:
    return (counts >= limits[0]) & (counts <= limits[1])


def center_counts(counts: Array, limits: Array, mean: Array) -> Array:
    """Return `counts` minus `mean`, with 0 for each count outside `limits`."""
    return np.where(is_within_limits(counts, limits), counts - mean, 0.0)


class HistoryMatrix:
    """The history matrix H, of rows x (taps * units), which is computed block by block.

    `centered` holds counts minus the training mean, so bins before its first row are zero.
    """

    def __init__(self, centered: Array, taps: int, stride: int) -> None:
        self.row_count, self.unit_count = centered.shape
        self.taps, self.stride, self.all_rows = taps, stride, slice(0, self.row_count)
        self._padding = taps * stride
        self._sums = np.zeros((self._padding + self.row_count, self.unit_count))
        for age in range(min(stride, self.row_count)):
            self._sums[self._padding + age :] += centered[: self.row_count - age]

    def get_rows(self, rows: slice | None = None) -> Array:
        """Return H[rows]; by default, all of H."""
        return np.hstack([self._get_tap(tap, rows or self.all_rows) for tap in range(self.taps)])

    def multiply_weights(self, weights: Array, rows: slice | None = None) -> Array:
        """Return H[rows] @ weights; by default, for all rows."""
        rows = rows or self.all_rows
        product = np.zeros((rows.stop - rows.start, weights.shape[1]))
        for chunk in iter_chunks(rows):
            output_rows = product[chunk.start - rows.start : chunk.stop - rows.start]
            for tap, block in enumerate(np.split(weights, self.taps)):
                output_rows += self._get_tap(tap, chunk) @ block
        return product

    def multiply_transposed(self, targets: Array, rows: slice) -> Array:
        """Return H[rows].T @ targets[rows]."""
        return np.vstack([self._get_tap(tap, rows).T @ targets[rows] for tap in range(self.taps)])

    def compute_gram(self, rows: slice) -> Array:
        """Return H[rows].T @ H[rows].

        A block differs from its upper left neighbor only by the bins that enter and leave at the
        ends of `rows`, so only the first row of blocks needs a pass over the data.
        """
        units, width = self.unit_count, self.taps * self.unit_count
        gram = np.empty((width, width))
        gram[:, :units] = self.multiply_transposed(self._sums[self._padding :], rows)
        gram[:units] = gram[:, :units].T
        entering = self.get_rows(slice(rows.start - self.stride, rows.start))[:, :-units]
        leaving = self.get_rows(slice(rows.stop - self.stride, rows.stop))[:, :-units]
        correction = np.vstack([entering, leaving]).T @ np.vstack([entering, -leaving])
        for start in range(0, width - units, units):
            above = slice(start, start + units)
            below = slice(above.stop, above.stop + units)
            gram[below, units:] = gram[above, :-units] + correction[above]
        return gram

    def _get_tap(self, tap: int, rows: slice) -> Array:
        shift = self._padding - tap * self.stride
        return self._sums[rows.start + shift : rows.stop + shift]


@kernel
def push_bin(
    counts: Array, limits: Array, mean: Array, ring: Array, newest: NDArray[np.intp], taps: Array
) -> bool:
    """Append `counts` to `ring` and update `taps`. Return False, with no change, if not finite."""
    for value in counts:
        if not np.isfinite(value):
            return False
    newest[0] = (newest[0] + 1) % len(ring)
    for unit in range(len(counts)):
        is_valid = limits[0, unit] <= counts[unit] <= limits[1, unit]
        ring[newest[0], unit] = counts[unit] - mean[unit] if is_valid else 0.0
    stride = len(ring) // len(taps)
    for age in range(len(ring)):
        tap, past = taps[age // stride], ring[(newest[0] - age) % len(ring)]
        for unit in range(len(counts)):
            tap[unit] = past[unit] + (tap[unit] if age % stride else 0.0)
    return True


def multiply_vector(weights: Array, history: Array) -> Array:
    """Return weights @ history, computed without the BLAS thread pool."""
    product = np.empty(len(weights))
    _multiply_vector_kernel(weights, history, product)
    return product


def _multiply_vector(weights: Array, history: Array, product: Array) -> None:
    for column in range(len(weights)):
        total = 0.0
        for index in range(len(history)):
            total += weights[column, index] * history[index]
        product[column] = total


_multiply_vector_kernel = kernel(_multiply_vector, fastmath={"reassoc", "contract"})
