"""A Wiener filter plus a local model in a learned projection of the spike history."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import clone

from neurochip.common.errors import SettingError
from neurochip.decoders.bin_decoder import AdaptiveDecoder
from neurochip.decoders.checks import Array
from neurochip.decoders.history import HistoryMatrix, multiply_vector
from neurochip.decoders.history_regression import HistoryRegression
from neurochip.decoders.local_model import LocalModel
from neurochip.decoders.projection import fit_state_projection
from neurochip.decoders.rbf import RBFNetwork
from neurochip.decoders.training import TrainingSet


@dataclass(repr=False, eq=False)
class LocalDecoder(AdaptiveDecoder):
    """A Wiener filter, plus a local model of its residual.

    If the model does not generalize to held-out rows, its penalty grows until only the Wiener
    filter remains. `adapt` trains the model by its online rule, and keeps the projection fixed.

    Parameters
    ----------
    model
        An `RBFNetwork` or a `MixtureOfExperts`; None selects `RBFNetwork(normalised=True)`.
    taps
        The number of taps of history per unit; None selects it by cross-validation.
    stride
        The number of bins summed in each tap; None selects it by cross-validation.
    """

    model: Any = None
    _: KW_ONLY
    taps: int | None = None
    stride: int | None = None

    def project_counts(self, X: ArrayLike) -> Array:
        """Map counts to the input space of the local model.

        Parameters
        ----------
        X
            Event counts, as bins x units in time order.

        Returns
        -------
        states
            Bins x axes, in order of decreasing training variance.
        """
        return self._project_history(self._build_history(X))[1]

    def _fit_model(self, training: TrainingSet) -> None:
        model = RBFNetwork(normalised=True) if self.model is None else self.model
        if not isinstance(model, LocalModel):
            hint = "give an RBFNetwork or a MixtureOfExperts, or use HistoryDecoder"
            raise SettingError("model", model, hint)
        regression = training.get_regression(self.taps, self.stride)
        weights, states, residual = training.compute_once(
            regression, lambda: _fit_projection(regression, training.targets)
        )
        self.model_ = clone(model).fit(states, residual)
        self.taps_, self.stride_ = regression.taps, regression.stride
        self.weights_ = weights.T.copy()

    def _project_history(self, history: HistoryMatrix) -> list[Array]:
        projected = history.multiply_weights(self.weights_.T)
        return np.hsplit(projected, [len(self.target_mean_)])

    def _decode_history(self, history: HistoryMatrix) -> Array:
        linear, states = self._project_history(history)
        return linear + self.model_.units_.predict(states)

    def _decode_bin(self, history: Array) -> Array:
        projected, output_count = multiply_vector(self.weights_, history), len(self.target_mean_)
        return projected[:output_count] + self.model_.units_.predict_row(projected[output_count:])

    def _adapt_bin(self, history: Array, target: Array) -> None:
        projected, size = multiply_vector(self.weights_, history)[None], len(target)
        self.model_._apply_gradient_steps(projected[:, size:], target - projected[:, :size])


def _fit_projection(regression: HistoryRegression, targets: Array) -> tuple[Array, Array, Array]:
    """Return the Wiener and projection weights, and the held-out states and Wiener residuals."""
    linear, estimate = regression.cross_fit(targets)
    projection, states = fit_state_projection(regression, targets)
    return np.hstack([linear, projection]), states, targets - estimate
