"""Buffers of the converter's output, which compiled code fills and Python drains."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from firmware_sim.front_end import FULL_SCALE, get_converter_output
from neurochip.common.jit import stage
from neurochip.common.records import create_dtype

_CAPACITY = 2**19
_CONTROL = create_dtype(("width decimation sum_count write_position", "i8"))


class Tap(NamedTuple):
    control: NDArray[Any]
    inputs: NDArray[np.int64]  # the first `width` are copied; ~k is event channel k's signal
    sums: NDArray[np.int64]
    steps: NDArray[np.int16]


def create_tap(input_count: int) -> Tap:
    inputs, sums = np.zeros((2, input_count), np.int64)
    return Tap(np.zeros(1, _CONTROL), inputs, sums, np.zeros(_CAPACITY, np.int16))


def configure_tap(tap: Tap, inputs: Sequence[int], decimation: int = 1) -> None:
    """Select `inputs`, and store the mean of each `decimation` samples from now on."""
    tap.control[0] = len(inputs), decimation, 0, 0
    tap.inputs[: len(inputs)] = inputs
    tap.sums[:] = 0


def rescale_tap(tap: Tap, scale: float) -> None:
    """Multiply the sums of the incomplete output sample by `scale`, after a change of gain."""
    limit = FULL_SCALE * tap.control[0]["sum_count"]
    tap.sums[:] = np.rint(tap.sums * scale).clip(-limit, limit)


def drain_tap(tap: Tap) -> NDArray[np.int16]:
    """Return the buffered samples x inputs, and empty the buffer."""
    control = tap.control[0]
    width, write_position = int(control["width"]), int(control["write_position"])
    control["write_position"] = 0
    return tap.steps[:write_position].reshape(write_position // max(width, 1), width).copy()


@stage
def write_tap(tap: Tap, chip: Any) -> bool:
    """Add the latest sample, and return whether the tap must be drained after this tick."""
    control = tap.control[0]
    if control.width == 0:
        return False
    for k in range(control.width):
        source = tap.inputs[k]
        if source >= 0:
            tap.sums[k] += get_converter_output(chip, source)
        else:
            steps = np.rint(chip.core[0].signal_uv[~source] * chip.core[0].steps_per_uv)
            tap.sums[k] += np.int64(min(max(steps, -FULL_SCALE), FULL_SCALE))
    control.sum_count += 1
    if control.sum_count == control.decimation:
        for k in range(control.width):
            mean = tap.sums[k] / control.decimation
            tap.steps[control.write_position + k] = np.int16(np.rint(mean))
            tap.sums[k] = 0
        control.sum_count = 0
        control.write_position += control.width
    return control.write_position + 4 * control.width > len(tap.steps)
