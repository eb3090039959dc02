"""The base estimator of RBF networks and mixtures of experts: unit placement and training."""

import math
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin, clone
from sklearn.cluster import KMeans
from sklearn.utils import check_random_state

from neurochip.common.errors import InputError, SettingError
from neurochip.common.validation import check_choice, check_integer, check_positive
from neurochip.decoders.checks import Array, validate_inputs, validate_inputs_and_targets
from neurochip.decoders.local_training import GradientRule, fit_weights, refit_experts
from neurochip.decoders.local_units import LocalUnits
from neurochip.decoders.localisers import find_nearest_centers

MAX_CLUSTERING_ROWS = 6000  # more rows would barely change the centers
MAX_WEIGHTS = 6000  # least squares holds five square matrices of this size
WIDER_SPREADS, NARROWER_SPREADS = (1.4, 2.0, 2.8, 4.0, 8.0), (0.7, 0.5, 0.35, 0.25)


@dataclass(repr=False, eq=False, kw_only=True)
class LocalModel(MultiOutputMixin, RegressorMixin, BaseEstimator):
    """Places, trains and evaluates the units that a subclass counts and builds.

    `RBFNetwork` documents the parameters.
    """

    localiser: Any = None
    spread: float | str = "auto"
    training: str = "hybrid"
    competitive: bool = False
    default_rule: bool = True
    penalty: float | None = None
    learning_rate: float = 0.02
    max_iter: int = 100
    random_state: Any = 0
    n_features_in_: int = field(init=False)
    output_shape_: tuple[int, ...] = field(init=False)

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Place the units by clustering, and then train them.

        Parameters
        ----------
        X
            Rows x inputs.
        y
            The target of each row, as rows or rows x outputs.

        Returns
        -------
        self

        Raises
        ------
        InputError
            If the arrays differ in length or are not finite, a parameter is invalid, or the model
            has more than 6,000 weights per output.
        """
        rows, targets = validate_inputs_and_targets(self, X, y)
        self._check_settings()
        centers, spreads = self._compute_centers_and_spreads(rows)

        def train_units(width: float) -> tuple[float, float, LocalUnits]:
            units = self._build_units(centers, width * spreads, targets.shape[1])
            if (weight_count := units.experts[..., 0].size + len(units.default)) > MAX_WEIGHTS:
                raise InputError(
                    f"This model has {weight_count:,} weights per output, and fit accepts up to "
                    f"{MAX_WEIGHTS:,}. Use fewer units or inputs, or partial_fit."
                )
            result = fit_weights(units, rows, targets, self.default_rule, self.penalty)
            if self.competitive:
                return refit_experts(units, rows, targets), result.penalty, units
            return result.error, result.penalty, units

        best = first = train_units(1.0)
        for widths in (WIDER_SPREADS, NARROWER_SPREADS) if self.spread == "auto" else ():
            for width in widths:
                if (candidate := train_units(width))[0] >= 0.999 * best[0]:
                    break
                best = candidate
            if best is not first:
                break
        error, self.penalty_, units = best
        self.units_ = self._finalize_units(units)
        floor = 1e-4 * float(targets.var(axis=0).mean()) or 1.0
        self.noise_: float | None = max(error / targets.size, floor) if self.competitive else None
        self.n_iter_ = 1
        if self.training == "supervised" or self.competitive:
            rule = self._create_gradient_rule()
            self.n_iter_ += rule.run_lbfgs(self.units_, rows, targets, self.penalty_, self.max_iter)
        return self

    def partial_fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Apply one gradient step per row, in order. The first call also places the units.

        Parameters
        ----------
        X
            Rows x inputs.
        y
            The target of each row, as rows or rows x outputs.

        Returns
        -------
        self
        """
        is_first_call = not hasattr(self, "units_")
        rows, targets = validate_inputs_and_targets(self, X, y, reset=is_first_call)
        self._check_settings()
        if is_first_call:
            self._initialize_units(*self._compute_centers_and_spreads(rows), targets.shape[1])
        self._apply_gradient_steps(rows, targets)
        return self

    def predict(self, X: ArrayLike) -> Array:
        """Compute the model's output.

        Parameters
        ----------
        X
            Rows x inputs.

        Returns
        -------
        outputs
            One per row, with the row shape of the training targets.
        """
        rows = validate_inputs(self, X)
        return self.units_.predict(rows).reshape(len(rows), *self.output_shape_)

    def compute_activity(self, X: ArrayLike) -> Array:
        """Compute each unit's gate value.

        Parameters
        ----------
        X
            Rows x inputs.

        Returns
        -------
        activity
            Rows x units, from 0 to 1.
        """
        rows = validate_inputs(self, X)
        return self.units_.compute_activity(rows)

    def _apply_gradient_steps(self, rows: Array, targets: Array) -> None:
        self._create_gradient_rule().apply_steps(self.units_, rows, targets, self.learning_rate)

    def _get_unit_count(self, row_count: int) -> int:
        raise NotImplementedError

    def _build_units(self, centers: Array, spreads: Array, output_count: int) -> LocalUnits:
        raise NotImplementedError

    def _compute_row_weights(self, rows: Array) -> Array | None:
        """Return the sample weights for k-means, or None for equal weights."""
        return None

    def _finalize_units(self, units: LocalUnits) -> LocalUnits:
        return units

    def _initialize_units(self, centers: Array, spreads: Array, output_count: int) -> None:
        self.units_ = self._finalize_units(self._build_units(centers, spreads, output_count))
        self.noise_ = 1.0 if self.competitive else None

    def _check_settings(self) -> None:
        check_choice("training", self.training, ("hybrid", "supervised"))
        check_positive("learning_rate", self.learning_rate)
        check_integer("max_iter", self.max_iter)
        if self.penalty is not None:
            check_positive("penalty", self.penalty)
        if isinstance(self.spread, str):
            check_choice("spread", self.spread, ("auto", "classic"))
        else:
            check_positive("spread", self.spread)

    def _create_gradient_rule(self) -> GradientRule:
        names = ["experts", "default"]
        if self.training == "supervised":
            names += ["centres", "offsets" if self.units_.gate == "softmax" else "spreads"]
        return GradientRule(names, self.default_rule, self.noise_)

    def _compute_centers_and_spreads(self, rows: Array) -> tuple[Array, Array]:
        """Return the units' centers and spreads, from the input `rows` alone."""
        random = check_random_state(self.random_state)
        sample = rows[random.permutation(len(rows))[:MAX_CLUSTERING_ROWS]]
        if self.localiser is not None:
            centers = getattr(clone(self.localiser).fit(sample), "cluster_centers_", None)
            if centers is None:
                hint = "use a clusterer that sets cluster_centers_"
                raise SettingError("localiser", self.localiser, hint)
        elif count := min(self._get_unit_count(len(rows)), len(np.unique(sample, axis=0))):
            kmeans = KMeans(count, n_init=1, max_iter=10, random_state=random)
            row_weights = self._compute_row_weights(sample)
            centers = kmeans.fit(sample, sample_weight=row_weights).cluster_centers_
        else:
            return np.empty((0, rows.shape[1])), np.empty(0)
        centers = np.array(centers, dtype=float, order="C")
        if not isinstance(self.spread, str):
            return centers, np.full(len(centers), float(self.spread))
        labels = find_nearest_centers(sample, centers)
        distances = np.linalg.norm(sample - centers[labels], axis=1)
        floor = 0.1 * math.sqrt(sample.var(axis=0).sum()) / len(centers) or 1.0
        rms_distance = max(math.sqrt(np.mean(distances**2)), floor)
        if self.spread == "auto":
            return centers, np.full(len(centers), rms_distance)
        max_distances = np.zeros(len(centers))
        np.maximum.at(max_distances, labels, distances)
        max_distances[max_distances < 1e-6 * rms_distance] = rms_distance  # one-row clusters
        return centers, max_distances / math.sqrt(2 * math.log(2))


def create_units(centers: Array, spreads: Array, input_count: int, output_count: int) -> LocalUnits:
    """Return radial units with zero weights, whose experts read the first `input_count` inputs."""
    return LocalUnits(
        gate="radial",
        centres=centers.copy(),
        spreads=spreads,
        offsets=np.zeros(len(centers)),
        attention=np.ones_like(centers),
        experts=np.zeros((len(centers), 1 + input_count, output_count)),
        default=np.zeros((1 + centers.shape[1], output_count)),
    )
