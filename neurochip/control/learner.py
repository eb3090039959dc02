"""The base class of learners, with snapshots of their state."""

import math
from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike, NDArray

from neurochip.common.errors import InputError
from neurochip.common.jit import kernel
from neurochip.common.random import Stream, draw_uniform

type Array = NDArray[np.float64]


class Learner:
    """A learner whose mutable state is in array attributes, its own or a nested learner's."""

    def snapshot(self) -> dict[str, NDArray]:
        """Return a copy of the whole state, including the random stream.

        Returns
        -------
        dict
            Arrays by name, which `numpy.savez` can store.
        """
        return {name: array.copy() for name, array in self._collect_arrays().items()}

    def restore(self, snapshot: Mapping[str, ArrayLike]) -> None:
        """Restore the state, so that this learner continues exactly as the original would.

        Parameters
        ----------
        snapshot
            The result of `snapshot` of a learner with the same class and settings.

        Raises
        ------
        InputError
            If an array is missing, unexpected or of another shape. The state is then unchanged.
        """
        arrays = self._collect_arrays()
        for name in sorted({*arrays, *snapshot}):
            expected_shape = arrays[name].shape if name in arrays else "absent"
            actual_shape = np.shape(snapshot[name]) if name in snapshot else "absent"
            if expected_shape != actual_shape:
                raise InputError(
                    f"The snapshot is of another learner: the shape of {name} is {actual_shape}, "
                    f"not {expected_shape}. Use the same class, features and actions."
                )
        for name, array in arrays.items():
            array[...] = snapshot[name]

    def _collect_arrays(self) -> dict[str, NDArray]:
        arrays = {}
        for name, value in vars(self).items():
            if isinstance(value, np.ndarray):
                arrays[name.lstrip("_")] = value
            elif isinstance(value, Learner):
                nested = value._collect_arrays()
                arrays |= {f"{name}.{key}": array for key, array in nested.items()}
        return arrays


def check_finite(name: str, value: float) -> float:
    """Return `value` as a float, or raise InputError if it is NaN or infinite."""
    if not math.isfinite(value):
        raise InputError(f"The {name} is {value}; a learner needs a finite number.")
    return float(value)


@kernel
def draw_random_number(stream: Stream) -> float:
    """Return a uniform number in [0, 1) from a `stream` that is part of a snapshot."""
    return draw_uniform(stream)
