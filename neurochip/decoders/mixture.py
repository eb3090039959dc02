"""Mixtures of linear experts, with radial or softmax gates."""

from dataclasses import KW_ONLY, dataclass

from neurochip.common.validation import check_choice, check_integer
from neurochip.decoders.checks import Array
from neurochip.decoders.local_model import LocalModel, create_units
from neurochip.decoders.local_units import LocalUnits

MAX_DEFAULT_WEIGHTS, ROWS_PER_WEIGHT = 700, 3


@dataclass(repr=False, eq=False)
class MixtureOfExperts(LocalModel):
    """A mixture of linear experts: y = sum of g_h (v_h . x + b_h), with gates g_h that sum to 1.

    Parameters
    ----------
    n_experts
        The number of experts. If None, it grows with the rows, up to 700 weights per output.
    gate
        "radial" for normalized Gaussians, or "softmax" for a softmax of m_h . x + c_h. Both give
        the same initial partition, and differ only if `training` is "supervised".
    competitive
        If true, train each expert on the full target within its region (mixture likelihood).
        Otherwise, minimize the squared error of the experts' weighted sum.
    expert_inputs
        The number of leading columns that the experts read; None for all. Gates always read all.
    localiser, spread, training, default_rule, penalty, learning_rate, max_iter, random_state
        As for `RBFNetwork`.
    """

    n_experts: int | None = None
    _: KW_ONLY
    gate: str = "radial"
    expert_inputs: int | None = None
    training: str = "supervised"
    default_rule: bool = False

    def _check_settings(self) -> None:
        super()._check_settings()
        check_choice("gate", self.gate, ("radial", "softmax"))

    def _get_expert_input_count(self) -> int:
        if self.expert_inputs is None:
            return self.n_features_in_
        return min(check_integer("expert_inputs", self.expert_inputs), self.n_features_in_)

    def _get_unit_count(self, row_count: int) -> int:
        if self.n_experts is None:
            weight_count = min(MAX_DEFAULT_WEIGHTS, row_count // ROWS_PER_WEIGHT)
            return max(weight_count // (1 + self._get_expert_input_count()), 2)
        return check_integer("n_experts", self.n_experts)

    def _compute_row_weights(self, rows: Array) -> Array:
        # Unweighted k-means would put most of the few experts in the dense center, such as rest.
        distances = ((rows - rows.mean(axis=0)) ** 2).sum(axis=1)
        return distances + (0.01 * distances.mean() or 1.0)

    def _build_units(self, centers: Array, spreads: Array, output_count: int) -> LocalUnits:
        if self.gate == "softmax":  # normalized Gaussians equal a softmax only at equal spreads
            spreads = 0 * spreads + spreads.mean()
        return create_units(centers, spreads, self._get_expert_input_count(), output_count)

    def _finalize_units(self, units: LocalUnits) -> LocalUnits:
        if self.gate == "softmax":
            units.gate = "softmax"
            units.offsets = -0.5 * (units.centres**2).sum(axis=1) / units.spreads**2
            units.centres = units.centres / units.spreads[:, None] ** 2
        return units
