"""Linear maps from spike history, fitted by ridge regression with cross-validated settings."""

import numpy as np
from sklearn.utils.extmath import randomized_svd

from neurochip.common.errors import SettingError
from neurochip.common.validation import check_integer
from neurochip.decoders import ridge
from neurochip.decoders.checks import Array
from neurochip.decoders.history import HistoryMatrix, compute_unit_gains
from neurochip.decoders.ridge import DualRidge, PrimalRidge, ValidationResult, split_folds

MAX_UNITS = 256  # more units are first reduced to this many principal components
MAX_FEATURES = 6000
TAP_COUNTS = (1, 2, 3, 5, 7, 10, 14, 20)
STRIDES = (1, 2, 4, 8, 16, 32, 64)
MAX_ERROR_RATIO = 1.005  # a longer stride blurs recent bins, so it must gain at least 0.5 %


class HistoryRegression:
    """Ridge regression on the history of centered `counts`.

    Cross-validation on `targets` selects `penalty`, and also `taps` and `stride` if they are None.
    """

    def __init__(self, counts: Array, targets: Array, taps: int | None, stride: int | None) -> None:
        taps = None if taps is None else check_integer("taps", taps)
        stride = None if stride is None else check_integer("stride", stride)
        self._gains = compute_unit_gains(counts)
        scaled = counts * self._gains
        self._axes = None
        if scaled.shape[1] > MAX_UNITS:
            self._axes = randomized_svd(scaled, MAX_UNITS, n_iter=2, random_state=0)[2].T
            scaled = scaled @ self._axes
        self._folds = split_folds(len(scaled))
        unit_count = scaled.shape[1]
        if taps and taps * unit_count > MAX_FEATURES:
            hint = f"use at most {MAX_FEATURES // unit_count}; a larger stride extends the history"
            raise SettingError("taps", taps, hint)
        tap_counts = [taps] if taps else [n for n in TAP_COUNTS if n <= max(10, 900 // unit_count)]
        best: tuple[ValidationResult, _TapCandidates] | None = None
        relative_penalty = ridge.INITIAL_PENALTY
        for candidate_stride in [stride] if stride else STRIDES:
            candidates = _TapCandidates(scaled, targets, tap_counts, candidate_stride)
            energy = candidates.feature_energy
            result = ridge.search_penalty(candidates.cross_validate, relative_penalty * energy)
            if best and result.error >= MAX_ERROR_RATIO * best[0].error:
                break
            best, relative_penalty = (result, candidates), result.penalty / energy
        assert best is not None
        result, candidates = best
        self.penalty, self.stride = result.penalty, candidates.stride
        self.taps = result.size // unit_count
        self._ridge = candidates.get_ridge(result.size)
        self._history = HistoryMatrix(scaled, self.taps, self.stride)

    def solve_weights(self, targets: Array) -> Array:
        """Return the weights from unscaled history to `targets`, as (taps * units) x targets."""
        cross = self._compute_cross(targets)
        return self._unscale_weights(self._ridge.solve_weights(cross, self.penalty))

    def cross_fit(
        self, targets: Array, penalty_factor: float = 1.0, row_weights: Array | None = None
    ) -> tuple[Array, Array]:
        """Return the weights, and each row's prediction from a fit that excludes its fold.

        `penalty_factor` multiplies the penalty, and `row_weights` weights each row's error.
        """
        if row_weights is None:
            solver, cross = self._ridge, self._compute_cross(targets)
        else:
            solver, cross = self._build_weighted_ridge(targets, row_weights)
        penalty = penalty_factor * self.penalty
        held_out = [
            self._history.multiply_weights(solver.solve_weights(cross, penalty, index), fold)
            for index, fold in enumerate(self._folds)
        ]
        return self._unscale_weights(solver.solve_weights(cross, penalty)), np.vstack(held_out)

    def _build_weighted_ridge(
        self, targets: Array, row_weights: Array
    ) -> tuple[PrimalRidge | DualRidge, Array]:
        history, scales = self._history, np.sqrt(row_weights / row_weights.mean())[:, None]
        feature_mean = history.multiply_transposed(scales**2, history.all_rows).T / len(scales)

        def compute_features(rows: slice) -> Array:
            block = history.get_rows(rows)
            block -= feature_mean
            block *= scales[rows]
            return block

        if isinstance(self._ridge, DualRidge):
            return DualRidge(compute_features(history.all_rows)), targets * scales
        return PrimalRidge.from_features(compute_features, targets * scales)

    def _compute_cross(self, targets: Array) -> Array:
        """Return the right-hand side for the solver: F'y per fold, or y for the dual form."""
        if isinstance(self._ridge, DualRidge):
            return targets
        return np.array([self._history.multiply_transposed(targets, fold) for fold in self._folds])

    def _unscale_weights(self, weights: Array) -> Array:
        by_tap = weights.reshape(self.taps, -1, weights.shape[1])
        if self._axes is not None:
            by_tap = self._axes @ by_tap
        return (by_tap * self._gains[:, None]).reshape(-1, weights.shape[1])


class _TapCandidates:
    """Ridge regressions for each tap count at one stride, in the cheaper of the two forms."""

    def __init__(self, scaled: Array, targets: Array, tap_counts: list[int], stride: int) -> None:
        row_count, unit_count = scaled.shape
        self.stride, self._targets = stride, targets
        sizes = [tap_count * unit_count for tap_count in tap_counts]
        primal_count = ridge.count_primal_sizes(sizes, row_count)
        self._primal_sizes, self._duals = sizes[:primal_count], dict[int, DualRidge]()
        if primal_count:
            history = HistoryMatrix(scaled, tap_counts[primal_count - 1], stride)
            folds = split_folds(row_count)
            self._primal = PrimalRidge(np.array([history.compute_gram(fold) for fold in folds]))
            self._cross = np.array([history.multiply_transposed(targets, fold) for fold in folds])
            sum_of_squares = self._primal.total_gram.trace()
        if primal_count < len(sizes):
            features = HistoryMatrix(scaled, tap_counts[-1], stride).get_rows()
            dual = DualRidge(features[:, :0])
            for size in sizes[primal_count:]:
                dual = self._duals[size] = dual.extend_features(features[:, :size])
            sum_of_squares = dual.kernel_matrix.trace()
        self.feature_energy = float(sum_of_squares) / sizes[-1] or 1.0  # mean over the features

    def cross_validate(self, penalty: float) -> ValidationResult:
        results = [dual.cross_validate(self._targets, penalty) for dual in self._duals.values()]
        if self._primal_sizes:
            results.append(self._primal.cross_validate(self._cross, penalty, self._primal_sizes))
        return min(results)

    def get_ridge(self, size: int) -> PrimalRidge | DualRidge:
        return self._duals.get(size) or self._primal.truncate_features(size)
