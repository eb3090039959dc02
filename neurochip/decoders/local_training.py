"""Training of local units by least squares, by L-BFGS, and by online gradient descent."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from neurochip.decoders.checks import Array
from neurochip.decoders.local_units import LocalUnits, prepend_bias
from neurochip.decoders.ridge import (
    INITIAL_PENALTY,
    PrimalRidge,
    ValidationResult,
    iter_chunks,
    search_penalty,
)


class GradientRule(NamedTuple):
    """The parameters of `LocalUnits` that gradient descent updates, and the loss it minimizes."""

    parameter_names: Sequence[str]
    default_rule: bool
    noise_variance: float | None  # of the competitive loss

    def compute_gradient(
        self, units: LocalUnits, rows: Array, targets: Array
    ) -> tuple[float, dict[str, Array]]:
        loss, gradient = units.compute_loss_and_gradient(rows, targets, self.noise_variance)
        if not self.default_rule:
            gradient["default"][1:] = 0.0
        return loss, gradient

    def apply_steps(self, units: LocalUnits, rows: Array, targets: Array, rate: float) -> None:
        """Apply one gradient step per row, in order, with the learning rate `rate`."""
        for row, target in zip(rows[:, None], targets[:, None], strict=True):
            gradient = self.compute_gradient(units, row, target)[1]
            # A larger step would overshoot this row's target.
            step = min(rate, 0.5 / (1 + float(row[0] @ row[0])))
            min_spreads = units.spreads / 2
            for name in self.parameter_names:
                getattr(units, name)[...] -= step * gradient[name]
            np.maximum(units.spreads, min_spreads, out=units.spreads)

    def run_lbfgs(
        self, units: LocalUnits, rows: Array, targets: Array, penalty: float, max_iter: int
    ) -> int:
        """Minimize the loss plus `penalty` on the parameters' change; return the iterations run."""
        initial = {name: getattr(units, name).copy() for name in self.parameter_names}
        edges = np.cumsum([values.size for values in initial.values()])

        def set_parameters(change: Array) -> None:
            steps = np.split(change, edges[:-1])
            for (name, values), flat_step in zip(initial.items(), steps, strict=True):
                step = flat_step.reshape(values.shape)
                setattr(units, name, values * np.exp(step) if name == "spreads" else values + step)

        def compute_objective(change: Array) -> tuple[float, Array]:
            set_parameters(change)
            loss, total_gradient = 0.5 * penalty * float(change @ change), penalty * change
            for chunk in iter_chunks(slice(0, len(rows))):
                chunk_loss, gradient = self.compute_gradient(units, rows[chunk], targets[chunk])
                if "spreads" in gradient:
                    gradient["spreads"] *= units.spreads
                loss += chunk_loss
                total_gradient += np.concatenate([gradient[name].ravel() for name in initial])
            return loss / len(rows), total_gradient / len(rows)

        start, options = np.zeros(edges[-1]), {"maxiter": max_iter, "ftol": 1e-12, "gtol": 1e-9}
        result = minimize(compute_objective, start, jac=True, method="L-BFGS-B", options=options)
        set_parameters(result.x)
        return result.nit


def fit_weights(
    units: LocalUnits, rows: Array, targets: Array, default_rule: bool, penalty: float | None
) -> ValidationResult:
    """Fit the weights by ridge regression toward their current values, with fixed gates.

    If `penalty` is None, cross-validation selects it. The result has the held-out squared error.
    """
    unit_count, term_count, _ = units.experts.shape
    residual = targets - units.predict(rows) if units.experts.any() else targets
    residual_mean, row_mean = residual.mean(axis=0), rows.mean(axis=0)
    scale = 1 / (np.sqrt(rows.var(axis=0).sum()) or 1.0)
    linear_count = rows.shape[1] if default_rule else 0
    # Each expert is linear about its own center, so the slope's penalty leaves its level unbiased.
    pivots = units.centres[:, : term_count - 1]

    def compute_features(chunk: slice) -> Array:
        block, activity = rows[chunk], units.compute_activity(rows[chunk])
        slopes = (block[:, None, : term_count - 1] - pivots) * (activity * scale)[..., None]
        default = prepend_bias((block - row_mean)[:, :linear_count] * scale)
        return np.hstack([default, activity, slopes.reshape(len(block), -1)])

    ridge, cross = PrimalRidge.from_features(compute_features, residual - residual_mean)
    if penalty:
        result = ridge.cross_validate(cross, penalty)
    else:
        start = INITIAL_PENALTY * (float(ridge.total_gram.diagonal().mean()) or 1.0)
        result = search_penalty(partial(ridge.cross_validate, cross), start, is_wide=True)
    solution = ridge.solve_weights(cross, result.penalty)
    bias, default, levels, slopes = np.split(solution, np.cumsum([1, linear_count, unit_count]))
    slopes = slopes.reshape(unit_count, term_count - 1, targets.shape[1]) * scale
    units.default[0] += residual_mean + bias[0] - scale * row_mean[:linear_count] @ default
    units.default[1 : 1 + linear_count] += scale * default
    units.experts[:, 0] += levels - np.einsum("uq,uqo->uo", pivots, slopes)
    units.experts[:, 1:] += slopes
    return result._replace(error=result.error + float(np.sum((residual - residual_mean) ** 2)))


def refit_experts(units: LocalUnits, rows: Array, targets: Array) -> float:
    """Refit each expert to the full target, weighted by its gate. Return the squared error.

    After least squares only the experts' weighted sum is accurate. That is a poor initial value
    for the competitive loss, which needs each expert to be accurate by itself.
    """
    term_count = units.experts.shape[1]
    grams = np.zeros((len(units.experts), term_count, term_count))
    cross = np.zeros_like(units.experts)
    for chunk in iter_chunks(slice(0, len(rows))):
        inputs = prepend_bias(rows[chunk, : term_count - 1])
        residual = targets[chunk] - prepend_bias(rows[chunk]) @ units.default
        gated = units.compute_activity(rows[chunk]).T[:, None] * inputs.T
        grams += gated @ inputs
        cross += gated @ residual
    # Weak regularization toward the old weights stabilizes an expert with few rows.
    regularizer = 0.01 * np.diag(np.append(1.0, rows[:, : term_count - 1].var(axis=0) + 1e-9))
    units.experts = np.linalg.solve(grams + regularizer, cross + regularizer @ units.experts)
    return float(np.sum((targets - units.predict(rows)) ** 2))
