"""The Wiener filter: ridge regression on the spike history."""

from dataclasses import KW_ONLY, dataclass

import numpy as np

from neurochip.common.validation import check_positive
from neurochip.decoders.bin_decoder import AdaptiveDecoder
from neurochip.decoders.checks import Array
from neurochip.decoders.history import HistoryMatrix, compute_unit_gains, multiply_vector
from neurochip.decoders.training import TrainingSet


@dataclass(repr=False, eq=False)
class WienerDecoder(AdaptiveDecoder):
    """A Wiener filter: ridge regression on the count history, with a cross-validated penalty.

    Parameters
    ----------
    taps
        The number of taps of history per unit; None selects it by cross-validation.
    stride
        The number of bins summed in each tap; None selects it by cross-validation.
    learning_rate
        The fraction of the error that `adapt` removes, by the normalized least-mean-squares rule.
    """

    _: KW_ONLY
    taps: int | None = None
    stride: int | None = None
    learning_rate: float = 0.05

    def _fit_model(self, training: TrainingSet) -> None:
        check_positive("learning_rate", self.learning_rate, 1)
        regression = training.get_regression(self.taps, self.stride)
        self.taps_, self.stride_ = regression.taps, regression.stride
        self.weights_ = regression.solve_weights(training.targets).T.copy()
        self.gains_ = np.tile(compute_unit_gains(training.centered_counts), self.taps_)

    def _decode_history(self, history: HistoryMatrix) -> Array:
        return history.multiply_weights(self.weights_.T)

    def _decode_bin(self, history: Array) -> Array:
        return multiply_vector(self.weights_, history)

    def _adapt_bin(self, history: Array, target: Array) -> None:
        direction = history * self.gains_**2
        step = self.learning_rate / (1 + direction @ history)
        self.weights_ += np.outer(step * (target - self._decode_bin(history)), direction)
