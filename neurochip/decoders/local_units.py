"""The arithmetic that RBF networks and mixtures of experts share: output, loss and gradient.

y = sum over units h of g_h(x) w_h(x), plus a linear default rule. In an RBF network each w_h is a
constant; in a mixture it is linear in x.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.special import logsumexp

from neurochip.common.jit import kernel
from neurochip.decoders.checks import Array
from neurochip.decoders.ridge import iter_chunks

type Gate = Literal["plain", "radial", "softmax"]
MIN_LOG_ACTIVITY = -60.0  # much smaller activities are subnormal, which slows products


@dataclass
class LocalUnits:
    """A local model's parameters. Saved decoders store the field names and the value of `gate`.

    "plain" gates are Gaussians, "radial" gates are Gaussians normalized to sum to 1, and "softmax"
    gates are a softmax of linear functions.
    """

    gate: Gate
    centres: Array  # units x inputs; a softmax gate's weights
    spreads: Array  # units; not used by softmax gates
    offsets: Array  # units; used only by softmax gates
    attention: Array  # units x inputs; 0 where a unit ignores an input
    experts: Array  # units x (1 + leading inputs that experts read) x outputs
    default: Array  # (1 + inputs) x outputs

    def compute_log_activity(self, rows: Array) -> Array:
        if self.gate == "softmax":
            return rows @ self.centres.T + self.offsets
        origin = self.centres.mean(axis=0)  # avoids cancellation in the expanded square
        rows, centers = rows - origin, self.centres - origin
        precision = self.attention / (2 * self.spreads[:, None] ** 2)
        terms = np.column_stack([rows, rows**2, np.ones(len(rows))])
        constant = -(precision * centers**2).sum(axis=1)
        return terms @ np.column_stack([2 * precision * centers, -precision, constant]).T

    def compute_activity(self, rows: Array) -> Array:
        """Return the gate values g, as rows x units."""
        return self._exponentiate_activity(self.compute_log_activity(rows))

    def predict(self, rows: Array) -> Array:
        outputs = prepend_bias(rows) @ self.default
        for chunk in iter_chunks(slice(0, len(rows))):
            mixture = np.tensordot(self.compute_activity(rows[chunk]), self.experts, axes=1)
            outputs[chunk] += np.einsum("rq,rqo->ro", self._get_expert_inputs(rows[chunk]), mixture)
        return outputs

    def predict_row(self, row: Array) -> Array:
        """Return the output for one validated `row`, computed in compiled code."""
        output = self.default[0].copy()
        _predict_row_kernel(
            row,
            self.gate == "softmax",
            self.gate != "plain",
            self.centres,
            self.spreads,
            self.offsets,
            self.attention,
            self.experts,
            self.default,
            np.empty(len(self.centres)),
            output,
        )
        return output

    def compute_loss_and_gradient(
        self, rows: Array, targets: Array, noise_variance: float | None = None
    ) -> tuple[float, dict[str, Array]]:
        """Return the loss, and its gradient by field name.

        The loss is half the squared error or, if `noise_variance` is given, the competitive loss:
        the mixture's negative log likelihood times `noise_variance`. That factor gives an expert
        the same step size under both losses.
        """
        log_activity = self.compute_log_activity(rows)
        activity = self._exponentiate_activity(log_activity.copy())
        inputs = self._get_expert_inputs(rows)
        expert_outputs = np.tensordot(inputs, self.experts, axes=(1, 1))  # rows x units x outputs
        residual = targets - prepend_bias(rows) @ self.default
        if noise_variance is None:
            error = residual - np.einsum("ru,ruo->ro", activity, expert_outputs)
            loss = 0.5 * np.sum(error**2)
            expert_errors = activity[:, :, None] * error[:, None]
            gate_errors = np.einsum("ruo,ruo->ru", expert_errors, expert_outputs)
            if self.gate != "plain":
                gate_errors -= activity * gate_errors.sum(axis=1, keepdims=True)
        else:
            errors = residual[:, None] - expert_outputs
            squared_errors = np.einsum("ruo,ruo->ru", errors, errors)
            log_joint = log_activity - squared_errors / (2 * noise_variance)
            log_evidence = logsumexp(log_joint, axis=1)
            loss = noise_variance * np.sum(logsumexp(log_activity, axis=1) - log_evidence)
            posterior = np.exp(np.maximum(log_joint - log_evidence[:, None], MIN_LOG_ACTIVITY))
            expert_errors = posterior[:, :, None] * errors
            error = expert_errors.sum(axis=1)
            gate_errors = noise_variance * (posterior - activity)
        gradient = {
            "experts": -np.tensordot(inputs, expert_errors, axes=(0, 0)).transpose(1, 0, 2),
            "default": -prepend_bias(rows).T @ error,
        }
        return float(loss), gradient | self._compute_gate_gradient(rows, log_activity, -gate_errors)

    def _compute_gate_gradient(
        self, rows: Array, log_activity: Array, slopes: Array
    ) -> dict[str, Array]:
        """Return the gates' gradients, given the `slopes` of the loss in each log activity."""
        if self.gate == "softmax":
            return {"centres": slopes.T @ rows, "offsets": slopes.sum(axis=0)}
        weighted_offsets = slopes.T @ rows - slopes.sum(axis=0)[:, None] * self.centres
        return {
            "centres": self.attention * weighted_offsets / self.spreads[:, None] ** 2,
            "spreads": -2 * (slopes * log_activity).sum(axis=0) / self.spreads,
        }

    def _exponentiate_activity(self, values: Array) -> Array:
        if self.gate != "plain":
            values -= values.max(axis=1, keepdims=True)
        np.exp(np.maximum(values, MIN_LOG_ACTIVITY, out=values), out=values)
        if self.gate != "plain":
            values /= values.sum(axis=1, keepdims=True)
        return values

    def _get_expert_inputs(self, rows: Array) -> Array:
        return prepend_bias(rows[:, : self.experts.shape[1] - 1])


def prepend_bias(rows: Array) -> Array:
    return np.concatenate([np.ones((len(rows), 1)), rows], axis=1)


def _predict_row(
    row: Array,
    is_softmax: bool,
    is_normalized: bool,
    centers: Array,
    spreads: Array,
    offsets: Array,
    input_mask: Array,
    experts: Array,
    default: Array,
    activity: Array,
    output: Array,
) -> None:
    peak = -np.inf if is_normalized else 0.0
    for unit in range(len(centers)):
        total = 0.0
        if is_softmax:
            for axis in range(len(row)):
                total += centers[unit, axis] * row[axis]
            activity[unit] = total + offsets[unit]
        else:
            for axis in range(len(row)):
                total += input_mask[unit, axis] * (row[axis] - centers[unit, axis]) ** 2
            activity[unit] = -total / (2.0 * spreads[unit] ** 2)
        peak = max(peak, activity[unit])
    total = 0.0
    for unit in range(len(centers)):
        activity[unit] = np.exp(max(activity[unit] - peak, MIN_LOG_ACTIVITY))
        total += activity[unit]
    for column in range(len(output)):
        mixture = 0.0
        for unit in range(len(centers)):
            mixture += activity[unit] * experts[unit, 0, column]
        for axis in range(experts.shape[1] - 1):
            for unit in range(len(centers)):
                mixture += activity[unit] * experts[unit, axis + 1, column] * row[axis]
        output[column] += mixture / total if is_normalized else mixture
        for axis in range(len(row)):
            output[column] += default[axis + 1, column] * row[axis]


_predict_row_kernel = kernel(_predict_row, fastmath={"reassoc", "contract"})
