"""Radial basis function networks, which can be initialized from prior rules."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from neurochip.common.errors import SettingError
from neurochip.common.validation import check_integer, check_positive
from neurochip.decoders.checks import Array
from neurochip.decoders.local_model import LocalModel, create_units
from neurochip.decoders.local_units import LocalUnits

MAX_DEFAULT_UNITS, ROWS_PER_UNIT = 400, 6


@dataclass(frozen=True)
class Rule:
    """A prior rule of an `RBFNetwork`.

    `Rule({0: a, 1: b}, then=0.1)` gives the output 0.1 where input 0 is near a and input 1 near b.

    Parameters
    ----------
    near
        The center, by input index; other inputs are ignored. A list of such conditions is their
        logical OR, and creates one unit for each.
    then
        The output, or one value per output.
    spread
        The SD of the unit's Gaussian, in the unit of the inputs.
    """

    near: Mapping[int, float] | Sequence[Mapping[int, float]]
    then: float | Sequence[float]
    spread: float = 1.0


@dataclass(repr=False, eq=False)
class RBFNetwork(LocalModel):
    """A radial basis function network: y = sum of w_h p_h + w_0.

    Unit h has the activity p_h = exp(-|x - m_h|^2 / (2 s_h^2)).

    Parameters
    ----------
    n_units
        The number of centers that k-means places. If None, it grows with the rows, up to 400.
    localiser
        Any clusterer that sets `cluster_centers_`, to use instead of k-means.
    spread
        s_h, in the unit of the inputs; "classic", for p_h = 0.5 at a cluster's farthest member;
        or "auto", for one spread selected by cross-validation.
    training
        "hybrid" keeps the centers and spreads fixed; "supervised" trains them by gradient too.
    normalised
        Whether to divide p_h by its sum over the units.
    competitive
        Whether to normalize, and train each unit on the full target (mixture likelihood).
    default_rule
        Whether to add a linear term, which determines the output far from every center.
    rules
        Prior rules, as additional units. Training refines them.
    penalty
        The ridge penalty; None selects it by cross-validation on contiguous folds.
    learning_rate
        The step size of `partial_fit`.
    max_iter
        The maximum number of L-BFGS iterations in a supervised or competitive `fit`.
    random_state
        Determines the placement of the centers.
    """

    n_units: int | None = None
    _: KW_ONLY
    normalised: bool = False
    rules: Sequence[Rule] = ()

    @classmethod
    def from_rules(cls, rules: Sequence[Rule], n_inputs: int, **settings: Any) -> RBFNetwork:
        """Create a network of rules alone, which can predict before it is trained.

        Parameters
        ----------
        rules
            One or more rules, all with the same number of outputs.
        n_inputs
            The number of input columns.
        **settings
            Other parameters of `RBFNetwork`.

        Returns
        -------
        RBFNetwork
            A network with one unit for each condition of `rules`.

        Raises
        ------
        SettingError
            If `rules` is empty, or a rule has an invalid input index, output size or spread.
        """
        if not rules:
            raise SettingError("rules", rules, "give at least one Rule")
        network = cls(0, rules=rules, **settings)
        network.n_features_in_ = check_integer("n_inputs", n_inputs)
        network.output_shape_ = np.shape(rules[0].then)
        network._initialize_units(np.empty((0, n_inputs)), np.empty(0), np.size(rules[0].then))
        return network

    def _get_unit_count(self, row_count: int) -> int:
        if self.n_units is None:
            return min(MAX_DEFAULT_UNITS, row_count // ROWS_PER_UNIT + 1)
        return check_integer("n_units", self.n_units, 0 if self.rules else 1)

    def _build_units(self, centers: Array, spreads: Array, output_count: int) -> LocalUnits:
        branches = [
            (near, rule)
            for rule in self.rules
            for near in ([rule.near] if isinstance(rule.near, Mapping) else rule.near)
        ]
        input_count = centers.shape[1]
        centers = np.vstack([np.zeros((len(branches), input_count)), centers])
        rule_spreads = [check_positive("spread", rule.spread) for _, rule in branches]
        units = create_units(centers, np.append(rule_spreads, spreads), 0, output_count)
        units.gate = "radial" if self.normalised or self.competitive else "plain"
        for unit, (near, rule) in enumerate(branches):
            if not set(near) <= set(range(input_count)) or np.size(rule.then) != output_count:
                hint = f"use inputs 0 to {input_count - 1}, and {output_count} value(s) in `then`"
                raise SettingError("rules", rule, hint)
            units.attention[unit] = np.isin(range(input_count), list(near))
            units.centres[unit, list(near)] = list(near.values())
            units.experts[unit, 0] = rule.then
        return units
