"""Encoders from an observation to the feature vector in which a learner is linear."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike

from neurochip.common.errors import InputError, SettingError
from neurochip.common.jit import kernel
from neurochip.common.validation import check_integer
from neurochip.control.learner import Array

MAX_GRID_UNITS = 1_000_000


class Features(Protocol):
    """A stateless callable that maps an observation to a vector of `size` features."""

    size: int

    def __call__(self, observation: Any) -> Array: ...


class Table:
    """One-hot features. The observation is the index of a discrete state.

    Parameters
    ----------
    states
        Number of states.
    """

    def __init__(self, states: int) -> None:
        self.size = check_integer("states", states)

    def __call__(self, observation: int) -> Array:
        if not (isinstance(observation, int | np.integer) and 0 <= observation < self.size):
            raise InputError(f"State {observation!r} is not an integer from 0 to {self.size - 1}.")
        features = np.zeros(self.size)
        features[int(observation)] = 1.0
        return features


class Linear:
    """Features that equal the observation vector.

    Parameters
    ----------
    inputs
        Length of the observation.
    bias
        Whether to append a constant 1.
    """

    def __init__(self, inputs: int, *, bias: bool = True) -> None:
        self.inputs = check_integer("inputs", inputs)
        self.size = inputs + bias

    def __call__(self, observation: ArrayLike) -> Array:
        features = np.ones(self.size)
        features[: self.inputs] = _check_vector(observation, self.inputs)
        return features


class RadialBasis:
    """Gaussian features, normalized to sum to 1 so that learning rates match those of a `Table`.

    Parameters
    ----------
    centres
        Centers of the units, with shape (units, inputs).
    spreads
        Standard deviations, in the unit of the observation: a scalar, or an array with shape
        (inputs,), (units, 1) or (units, inputs).

    Raises
    ------
    SettingError
        If a shape is wrong, a center is not finite, or a spread is not positive.
    """

    def __init__(self, centres: ArrayLike, spreads: ArrayLike) -> None:
        self.centres = np.array(centres, dtype=float, order="C")
        if self.centres.ndim != 2 or not self.centres.size or not np.isfinite(self.centres).all():
            hint = "give finite numbers, with shape (units, inputs)"
            raise SettingError("centres", centres, hint)
        spreads = np.asarray(spreads, dtype=float)
        shapes = ((), self.centres.shape[1:], self.centres.shape, (len(self.centres), 1))
        if spreads.shape not in shapes or not (spreads > 0).all():
            hint = "give positive numbers: one, one per input, or one per unit and input"
            raise SettingError("spreads", spreads, hint)
        self.size = len(self.centres)
        self._sharpness = np.ones_like(self.centres) / spreads

    @classmethod
    def grid(
        cls, low: Sequence[float], high: Sequence[float], points: int | Sequence[int]
    ) -> RadialBasis:
        """Create units on a regular grid, each at half its peak midway to the next.

        Parameters
        ----------
        low, high
            Bounds of the grid, one per input.
        points
            Number of centers along each input: one integer, or one per input.

        Returns
        -------
        RadialBasis
            Features with one unit per grid point.

        Raises
        ------
        SettingError
            If `high` is not above `low`, or the grid has over 1,000,000 units.
        """
        counts = [points] * len(low) if isinstance(points, int) else list(points)
        if not len(low) == len(high) == len(counts) or not np.less(low, high).all():
            raise SettingError("high", high, f"give one bound above each of low = {low}")
        if math.prod(check_integer("points", count) for count in counts) > MAX_GRID_UNITS:
            raise SettingError("points", points, f"limit the grid to {MAX_GRID_UNITS:,} units")
        axes = map(np.linspace, low, high, counts, strict=True)
        spacing = np.subtract(high, low) / np.maximum(np.subtract(counts, 1), 1)
        return cls(list(itertools.product(*axes)), spacing / math.sqrt(8 * math.log(2)))

    def __call__(self, observation: ArrayLike) -> Array:
        features = np.empty(self.size)
        point = _check_vector(observation, self.centres.shape[1])
        _compute_radial_activity(point, self.centres, self._sharpness, features)
        return features


def _check_vector(observation: ArrayLike, size: int) -> Array:
    vector = np.ascontiguousarray(observation, dtype=float)
    if vector.shape != (size,):
        raise InputError(f"The observation has shape {vector.shape}; it must be {size} numbers.")
    if not math.isfinite(sum(vector.tolist())):
        raise InputError(f"The observation is {vector}; a learner needs finite numbers.")
    return vector


@kernel
def _compute_radial_activity(
    point: Array, centers: Array, inverse_spreads: Array, activity: Array
) -> None:
    min_distance = np.inf
    for unit in range(len(centers)):
        distance = 0.0
        for axis in range(len(point)):
            distance += ((point[axis] - centers[unit, axis]) * inverse_spreads[unit, axis]) ** 2
        activity[unit] = distance
        min_distance = min(min_distance, distance)
    total = 0.0
    for unit in range(len(centers)):
        # Relative to the nearest center, so that a distant point does not give 0 / 0.
        excess = activity[unit] - min_distance
        activity[unit] = math.exp(-0.5 * excess) if excess < 80.0 else 0.0
        total += activity[unit]
    for unit in range(len(centers)):
        activity[unit] /= total
