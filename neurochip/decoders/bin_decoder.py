"""Base classes of the decoders of time-ordered counts, and the wrapper for any regressor."""

import time
from collections.abc import Iterable, Iterator
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin, clone
from sklearn.linear_model import Ridge
from sklearn.multioutput import MultiOutputRegressor
from sklearn.neural_network import MLPRegressor
from sklearn.utils import get_tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from neurochip.common.errors import InputError
from neurochip.common.validation import check_integer
from neurochip.decoders import checks
from neurochip.decoders.checks import Array
from neurochip.decoders.history import HistoryMatrix, center_counts, compute_unit_gains, push_bin
from neurochip.decoders.ridge import iter_chunks
from neurochip.decoders.training import TrainingSet, fit_interruptibly, limit_to_one_thread

MAX_HISTORY_VALUES = 500_000_000  # 4 GB


class BinDecoder(MultiOutputMixin, RegressorMixin, BaseEstimator):
    """A causal regressor on raw counts, given as bins x units in time order.

    Before the first row, every unit's count is assumed to be its training mean. A count far
    outside the unit's training range, such as an artifact's, is also replaced by the mean.
    """

    output_shape_: tuple[int, ...]
    taps_: int
    stride_: int

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Fit the decoder, and reset the history of `step`.

        Parameters
        ----------
        X
            Event counts, as bins x units in time order.
        y
            The target of each bin, as bins or bins x outputs.

        Returns
        -------
        self

        Raises
        ------
        InputError
            If the arrays differ in length or are not finite, or a parameter is invalid.
        """
        return self._fit_training_set(TrainingSet(*checks.validate_inputs_and_targets(self, X, y)))

    def _fit_training_set(self, training: TrainingSet) -> Self:
        self.count_limits_, self.count_mean_ = training.count_limits, training.count_mean
        self.target_mean_, self.target_scale_ = training.target_mean, training.target_scale
        with limit_to_one_thread():
            self._fit_model(training)
        self.reset()
        return self

    def predict(self, X: ArrayLike) -> Array:
        """Decode a separate recording. The history of `step` is neither used nor changed.

        Parameters
        ----------
        X
            Event counts, as bins x units in time order.

        Returns
        -------
        outputs
            One row per bin, with the unit and row shape of the training targets.

        Raises
        ------
        InputError
            If `X` is not finite, or its number of units differs from that in `fit`.
        """
        history = self._build_history(X)
        outputs = self._decode_history(history) * self.target_scale_ + self.target_mean_
        return outputs.reshape(len(outputs), *self.output_shape_)

    def reset(self) -> None:
        """Clear the history of bins that `step` has received."""
        check_is_fitted(self, "taps_")
        self.ring_ = np.zeros((self.taps_ * self.stride_, len(self.count_mean_)))
        self.newest_ = np.zeros(1, dtype=np.intp)
        self.history_ = np.zeros((self.taps_, len(self.count_mean_)))

    def step(self, counts: ArrayLike) -> Array:
        """Decode the next bin, and add it to the history.

        After `fit` or `reset`, stepping through rows gives the same outputs as `predict`.

        Parameters
        ----------
        counts
            One event count per unit.

        Returns
        -------
        outputs
            One value per output, in the unit of the training targets.

        Raises
        ------
        InputError
            If `counts` has the wrong shape or is not finite. The history is then unchanged.
        """
        row = checks.validate_row(self, counts)
        limits, mean = self.count_limits_, self.count_mean_
        if not push_bin(row, limits, mean, self.ring_, self.newest_, self.history_):
            raise InputError(checks.describe_non_finite("The bin", row[None]))
        return self._decode_bin(self.history_.ravel()) * self.target_scale_ + self.target_mean_

    def _build_history(self, X: ArrayLike) -> HistoryMatrix:
        counts = checks.validate_inputs(self, X)
        centered = center_counts(counts, self.count_limits_, self.count_mean_)
        return HistoryMatrix(centered, self.taps_, self.stride_)

    def _fit_model(self, training: TrainingSet) -> None:
        """Fit, and set `taps_` and `stride_`. Private methods use standardized targets."""
        raise NotImplementedError

    def _decode_history(self, history: HistoryMatrix) -> Array:
        raise NotImplementedError

    def _decode_bin(self, history: Array) -> Array:
        raise NotImplementedError


def fit_decoders(decoders: Iterable[BinDecoder], counts: Array, targets: Array) -> Iterator[float]:
    """Fit `decoders` on the same rows, and yield the time in s of each as a separate fit."""
    start_s = time.perf_counter()
    training = TrainingSet(counts, targets)
    scaling_s = time.perf_counter() - start_s
    for decoder in decoders:
        start_s, training.saved_s = time.perf_counter(), scaling_s
        checks.validate_inputs_and_targets(decoder, counts, targets)
        decoder._fit_training_set(training)
        yield time.perf_counter() - start_s + training.saved_s


class AdaptiveDecoder(BinDecoder):
    """A decoder that can continue training, one bin at a time."""

    def adapt(self, wanted: ArrayLike, history: Array | None = None) -> None:
        """Apply one online update for a bin that `step` has decoded.

        Parameters
        ----------
        wanted
            The correct output for that bin, with one value per output.
        history
            A copy of `history_` taken after that step. None selects the latest step.

        Raises
        ------
        InputError
            If `wanted` has the wrong size or is not finite.
        """
        check_is_fitted(self, "ring_")
        target = np.asarray(wanted, dtype=float).reshape(1, -1)
        if target.size != (size := len(self.target_mean_)) or not np.isfinite(target).all():
            raise InputError(f"adapt needs {size} finite numbers, not {target[0]}.")
        history = self.history_ if history is None else np.reshape(history, self.history_.shape)
        self._adapt_bin(history.ravel(), (target[0] - self.target_mean_) / self.target_scale_)

    def partial_fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Call `step` and `adapt` for each row; or call `fit`, if the decoder is unfitted.

        Parameters
        ----------
        X
            Event counts, as bins x units in time order.
        y
            The target of each bin, as bins or bins x outputs.

        Returns
        -------
        self
        """
        if not hasattr(self, "ring_"):
            return self.fit(X, y)
        rows, targets = checks.validate_inputs_and_targets(self, X, y, reset=False)
        for counts, target in zip(rows, targets, strict=True):
            self.step(counts)
            self.adapt(target)
        return self

    def _adapt_bin(self, history: Array, target: Array) -> None:
        raise NotImplementedError


def _supports_partial_fit(decoder: HistoryDecoder) -> bool:
    model = decoder.model
    return hasattr(model, "partial_fit") and not getattr(model, "early_stopping", False)


@dataclass(repr=False, eq=False)
class HistoryDecoder(AdaptiveDecoder):
    """Wraps any regressor, which receives z-scored count history and targets.

    It has `adapt` and `partial_fit` if the regressor has `partial_fit` and no early stopping.

    Parameters
    ----------
    model
        A scikit-learn regressor; None selects `Ridge()`.
    taps
        The number of taps of history per unit.
    stride
        The number of bins summed in each tap.
    """

    adapt = available_if(_supports_partial_fit)(AdaptiveDecoder.adapt)
    partial_fit = available_if(_supports_partial_fit)(AdaptiveDecoder.partial_fit)

    model: Any = None
    _: KW_ONLY
    taps: int = 10
    stride: int = 1

    def _fit_model(self, training: TrainingSet) -> None:
        centered, targets = training.centered_counts, training.targets
        taps, stride = check_integer("taps", self.taps), check_integer("stride", self.stride)
        if centered.size * taps > MAX_HISTORY_VALUES:
            raise InputError(
                f"{taps} taps of {centered.shape[1]} units for {len(centered):,} bins would take "
                "over 4 GB. Use fewer taps or bins; rbf, moe and wiener have no such limit."
            )
        self.taps_, self.stride_ = taps, stride
        gains = compute_unit_gains(centered) / np.sqrt(stride)
        self.gains_ = np.tile(gains, taps)
        history = HistoryMatrix(centered * gains, taps, stride).get_rows()
        model = Ridge() if self.model is None else clone(self.model)
        if targets.shape[1] > 1 and not _is_multi_output(model):
            model = MultiOutputRegressor(model)
        model_targets = targets if targets.shape[1] > 1 else targets[:, 0]
        self.model_ = fit_interruptibly(model, history, model_targets)

    def _decode_history(self, history: HistoryMatrix) -> Array:
        chunks = iter_chunks(history.all_rows)
        outputs = [self.model_.predict(history.get_rows(chunk) * self.gains_) for chunk in chunks]
        return np.concatenate(outputs).reshape(history.row_count, -1)

    def _decode_bin(self, history: Array) -> Array:
        return np.ravel(self.model_.predict((history * self.gains_)[None]))

    def _adapt_bin(self, history: Array, target: Array) -> None:
        model_targets = target[None] if len(target) > 1 else target
        self.model_.partial_fit((history * self.gains_)[None], model_targets)


def _is_multi_output(model: Any) -> bool:
    # MLPRegressor supports several outputs, but its tags do not declare it.
    return isinstance(model, MLPRegressor) or get_tags(model).target_tags.multi_output
