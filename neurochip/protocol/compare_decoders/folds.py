"""Splits the rows of a decoder comparison into contiguous folds."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from neurochip.common.errors import InputError
from neurochip.decoders.checks import Array

MIN_BINS_PER_FOLD = 20
GUARD_BINS = 50  # excluded from training on each side of a fold, up to a tenth of its length
TRAINING_FRACTIONS = (0.125, 0.25, 0.5)


class Fold(NamedTuple):
    """The training and test row indices of one fold."""

    train: NDArray[np.intp]
    test: NDArray[np.intp]
    lead_in_bins: int  # bins before the test rows that fill the decoder's history

    def get_test_counts(self, counts: Array) -> Array:
        """Return the test rows of `counts`, preceded by the lead-in bins."""
        return counts[np.r_[self.test[0] - self.lead_in_bins : self.test[0], self.test]]


def iter_time_folds(targets: Array, fold_count: int) -> Iterator[Fold]:
    """Yield folds of consecutive bins, with guard bins between test and training rows."""
    if len(targets) < fold_count * MIN_BINS_PER_FOLD:
        raise InputError(
            f"{len(targets)} bins are too few for {fold_count} folds, which need "
            f"{fold_count * MIN_BINS_PER_FOLD}; use fewer folds or more data"
        )
    rows = np.arange(len(targets))
    for test in np.array_split(rows, fold_count):
        if not np.ptp(targets[test], axis=0).all():
            raise InputError(
                f"a target is constant through rows {test[0] + 1} to {test[-1] + 1}, where R2 is "
                "undefined; use fewer folds, or exclude those rows or that target"
            )
        guard_bins = min(GUARD_BINS, len(test) // 10)
        train = rows[(rows < test[0] - guard_bins) | (rows > test[-1] + guard_bins)]
        yield Fold(train, test, min(guard_bins, int(test[0])))


def iter_class_folds(labels: NDArray[Any], fold_count: int) -> Iterator[Fold]:
    """Yield folds that are contiguous within each class, so rows may be sorted by class."""
    classes, class_sizes = np.unique(labels, return_counts=True)
    min_size, size = max(fold_count, 4), class_sizes.min()
    if len(classes) < 2 or size < min_size:
        raise InputError(
            f"{fold_count} folds need two or more classes with {min_size} trials each, but "
            f"'{classes[class_sizes.argmin()]}' has {size} of the {len(labels)}. Use fewer folds, "
            "or --signal if these are not labels"
        )
    fold_indices = (_compute_class_quantiles(labels) * fold_count).astype(int)
    for fold in range(fold_count):
        yield Fold(np.flatnonzero(fold_indices != fold), np.flatnonzero(fold_indices == fold), 0)


def _compute_class_quantiles(labels: NDArray[Any]) -> Array:
    """Return each trial's position among the trials of its class, between 0 and 1."""
    quantiles = np.empty(len(labels))
    for label in np.unique(labels):
        is_member = labels == label
        quantiles[is_member] = (np.arange(is_member.sum()) + 0.5) / is_member.sum()
    return quantiles


def iter_training_subsets(
    train: NDArray[np.intp], targets: NDArray[Any]
) -> Iterator[tuple[float, Any]]:
    """Yield each fraction with the last such rows of `train`, unless they are too few to fit."""
    for fraction in TRAINING_FRACTIONS:
        if targets.ndim == 1:
            if fraction * np.unique(targets, return_counts=True)[1].min() >= 3:
                yield fraction, train[_compute_class_quantiles(targets[train]) > 1 - fraction]
        elif fraction * len(targets) >= 2 * MIN_BINS_PER_FOLD:
            yield fraction, train[-round(fraction * len(train)) :]
