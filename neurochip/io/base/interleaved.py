"""Read interleaved samples from a binary file."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from neurochip.io.base.contract import ReadRaw


def create_interleaved_reader(
    path: Path, dtype: np.dtype[Any], byte_offset: int, length: int, channel_count: int
) -> ReadRaw:
    """Return a reader of `path`. A `dtype` of three bytes denotes little-endian 24-bit integers."""

    def read_samples(start: int, stop: int, columns: list[int]) -> NDArray[Any]:
        rows = np.memmap(path, dtype, "r", byte_offset, (length, channel_count))[start:stop]
        rows = rows if len(columns) == channel_count else rows[:, columns]
        if rows.ndim == 2:
            return rows
        return (rows @ np.array([1 << 8, 1 << 16, 1 << 24], np.uint32)).view(np.int32) >> 8

    return read_samples
