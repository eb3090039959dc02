"""Ridge regression, cross-validated on contiguous folds from one pass over the rows."""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dpotrf, dpotrs, dtrtrs

from neurochip.decoders.checks import Array

FOLD_COUNT = 5
CHUNK_ROWS = 1024
INITIAL_PENALTY = 0.1  # as a fraction of a feature's sum of squares
PENALTY_STEP = 10**0.5
MAX_STEPS = 14  # in either direction from the initial penalty
MIN_RELATIVE_PENALTY = 1e-12  # as a fraction of all features' sum of squares


def split_folds(row_count: int) -> list[slice]:
    """Return up to `FOLD_COUNT` contiguous folds of nearly equal size."""
    edges = np.linspace(0, row_count, min(FOLD_COUNT, row_count) + 1).astype(int)
    return [slice(start, stop) for start, stop in itertools.pairwise(edges)]


def iter_chunks(rows: slice) -> Iterator[slice]:
    """Yield consecutive slices of `rows`, which bound the memory of a wide feature matrix."""
    for start in range(rows.start, rows.stop, CHUNK_ROWS):
        yield slice(start, min(start + CHUNK_ROWS, rows.stop))


class ValidationResult(NamedTuple):
    error: float  # held-out squared error, minus that of predicting zero
    penalty: float
    size: int  # the number of leading features used


def search_penalty(
    validate: Callable[[float], ValidationResult], initial_penalty: float, is_wide: bool = False
) -> ValidationResult:
    """Return the local minimum of the error nearest to `initial_penalty`, on a log grid.

    With `is_wide`, also try the two regions in which a second minimum can lie: a small penalty,
    and one large enough to make the weights zero.
    """

    @functools.cache
    def try_step(step: int) -> ValidationResult:
        return validate(initial_penalty * PENALTY_STEP**step)

    step = min((0, -2, -4) if is_wide else (0,), key=try_step)
    direction = 1 if try_step(step + 1).error < try_step(step).error else -1
    while abs(step) < MAX_STEPS and try_step(step + direction).error < try_step(step).error:
        step += direction
    return min(try_step(step), try_step(MAX_STEPS if is_wide else step))


class PrimalRidge:
    """Ridge regression from F'F of each fold. The methods' `cross` is F'y of each fold."""

    def __init__(self, grams: Array) -> None:
        self.grams = grams
        self.total_gram = grams.sum(axis=0)

    @classmethod
    def from_features(
        cls, compute_features: Callable[[slice], Array], targets: Array
    ) -> tuple[PrimalRidge, Array]:
        """Return the solver and `cross`. `compute_features` gives F for a slice of rows."""
        folds, width = split_folds(len(targets)), compute_features(slice(0, 1)).shape[1]
        grams = np.zeros((len(folds), width, width))
        cross = np.zeros((len(folds), width, targets.shape[1]))
        for index, fold in enumerate(folds):
            for rows in iter_chunks(fold):
                block = compute_features(rows)
                grams[index] += block.T @ block
                cross[index] += block.T @ targets[rows]
        return cls(grams), cross

    def truncate_features(self, size: int) -> PrimalRidge:
        return PrimalRidge(self.grams[:, :size, :size].copy())

    def solve_weights(self, cross: Array, penalty: float, test_fold: int | None = None) -> Array:
        """Return the weights fitted on all folds except `test_fold`."""
        moments = cross.sum(axis=0) - (0 if test_fold is None else cross[test_fold])
        return dpotrs(self._factor_gram(penalty, test_fold), moments, lower=True)[0]

    def cross_validate(
        self, cross: Array, penalty: float, sizes: Sequence[int] = ()
    ) -> ValidationResult:
        """Return the result for the best of `sizes`, the numbers of leading features to try."""
        sizes = sizes or [len(self.total_gram)]
        # The leading block of a Cholesky factor is the factor of the leading block.
        feature_mask = (np.arange(len(self.total_gram))[:, None] < sizes)[:, :, None]
        errors = np.zeros(len(sizes))
        for fold, gram in enumerate(self.grams):
            factor = self._factor_gram(penalty, fold)
            forward = dtrtrs(factor, cross.sum(axis=0) - cross[fold], lower=True)[0]
            masked = (forward[:, None] * feature_mask).reshape(len(forward), -1)
            weights = dtrtrs(factor, masked, lower=True, trans=True)[0]
            terms = weights * (gram @ weights - 2 * np.tile(cross[fold], len(sizes)))
            errors += terms.sum(axis=0).reshape(len(sizes), -1).sum(axis=1)
        return ValidationResult(float(errors.min()), penalty, sizes[int(errors.argmin())])

    def _factor_gram(self, penalty: float, test_fold: int | None) -> Array:
        total = self.total_gram
        gram = total.copy() if test_fold is None else total - self.grams[test_fold]
        return _factor_penalized_gram(gram, penalty, total.trace())


class DualRidge:
    """Ridge regression from F F', which is smaller than F'F if features outnumber rows.

    The methods take y itself. `kernel_matrix` is F F', if it is already computed.
    """

    def __init__(self, features: Array, kernel_matrix: Array | None = None) -> None:
        self.features = features
        self.kernel_matrix = features @ features.T if kernel_matrix is None else kernel_matrix
        self._folds = split_folds(len(features))

    def extend_features(self, features: Array) -> DualRidge:
        """Return a solver for `features`, whose leading columns are this solver's features."""
        added = features[:, self.features.shape[1] :]
        return DualRidge(features, self.kernel_matrix + added @ added.T)

    def solve_weights(self, targets: Array, penalty: float, test_fold: int | None = None) -> Array:
        test_rows = slice(0, 0) if test_fold is None else self._folds[test_fold]
        return self.features.T @ self._solve_dual_weights(targets, penalty, test_rows)

    def cross_validate(self, targets: Array, penalty: float) -> ValidationResult:
        error = 0.0
        for fold in self._folds:
            outputs = self.kernel_matrix[fold] @ self._solve_dual_weights(targets, penalty, fold)
            error += float(np.sum(outputs * (outputs - 2 * targets[fold])))
        return ValidationResult(error, penalty, self.features.shape[1])

    def _solve_dual_weights(self, targets: Array, penalty: float, test_rows: slice) -> Array:
        ranges = slice(test_rows.start), slice(test_rows.stop, None)
        training_rows = np.r_[: test_rows.start, test_rows.stop : len(targets)]
        weights = np.zeros_like(targets)
        if len(training_rows):
            block = np.block([[self.kernel_matrix[i, j] for j in ranges] for i in ranges])
            factor = _factor_penalized_gram(block, penalty, self.kernel_matrix.trace())
            weights[training_rows] = dpotrs(factor, targets[training_rows], lower=True)[0]
        return weights


def count_primal_sizes(sizes: Sequence[int], row_count: int) -> int:
    """Return how many of the increasing `sizes` are cheaper in `PrimalRidge` than `DualRidge`.

    One factorization of F'F also serves all smaller sizes, and its cost is cubic in the size.
    """
    dual_cost = (row_count * (1 - 1 / FOLD_COUNT)) ** 3
    costs = [size**3 + (len(sizes) - n) * dual_cost for n, size in enumerate([0, *sizes])]
    return int(np.argmin(costs))


def _factor_penalized_gram(gram: Array, penalty: float, trace: float) -> Array:
    """Return the lower Cholesky factor of `gram` + `penalty` I, computed in place.

    The upper triangle is undefined. `trace`, of all rows, sets the minimum penalty.
    """
    gram.flat[:: len(gram) + 1] += max(penalty, MIN_RELATIVE_PENALTY * trace)
    # A search factors thousands of small matrices; SciPy's wrappers would double the time.
    factor, status = dpotrf(gram.T, lower=True, clean=False, overwrite_a=True)
    if status:
        raise np.linalg.LinAlgError("The penalized Gram matrix is not positive definite.")
    return factor
