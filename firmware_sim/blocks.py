"""Validates an array of voltage, and splits it into chunks for the kernels."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike, NDArray

from neurochip.common.errors import InputError

_VALUES_PER_CHUNK = 2**16  # small enough to stay in the cache between a copy and its use


def validate_block(voltage_uv: ArrayLike, inputs: tuple[str, ...]) -> NDArray[np.number]:
    """Return `voltage_uv` as samples x inputs, or raise `InputError`."""
    block = np.asarray(voltage_uv)
    if block.ndim == 1 and len(inputs) == 1:
        block = block[:, np.newaxis]
    if block.ndim != 2 or block.shape[1] != len(inputs) or block.dtype.kind not in "iuf":
        raise InputError(
            f"The chip has {len(inputs)} input(s), so it needs real numbers in the shape "
            f"(samples, {len(inputs)}), not {block.dtype} in the shape {block.shape}."
        )
    return block


def check_finite(rows: NDArray[np.number], first_row: int, inputs: tuple[str, ...]) -> None:
    """Raise `InputError` if `rows`, which start at `first_row`, contain NaN or infinity."""
    is_finite = np.isfinite(rows)
    if not is_finite.all():
        row, column = np.argwhere(~is_finite)[0]
        raise InputError(
            f"Input {inputs[column]!r} is {rows[row, column]} at row {first_row + row} of this "
            "block. Fill or remove non-finite samples, and start again."
        )


def iter_chunks(block: NDArray[np.number]) -> Iterator[tuple[int, NDArray[np.number]]]:
    """Yield (first row, contiguous chunk). Only three dtypes occur, to limit compilation."""
    dtype = block.dtype if block.dtype in (np.int16, np.float32) else np.dtype(np.float64)
    is_contiguous = block.dtype == dtype and block.flags.c_contiguous and block.flags.aligned
    copy_length = _VALUES_PER_CHUNK // max(1, block.shape[1])
    chunk_length = max(1, len(block) if is_contiguous else copy_length)
    for start in range(0, len(block), chunk_length):
        chunk = np.require(block[start : start + chunk_length], dtype, ["C", "A"])
        chunk.flags.writeable = False
        yield start, chunk
