"""Read rows of one stream of a recording, and verify only the blocks that hold them.

`NAME.bin` holds the rows. `NAME.crc` holds the running CRC-32 of that file at the end of each
complete block, and the header holds its size and the CRC-32 of all of it.
"""

import bisect
import math
import mmap
import os
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from neurochip.io.recording_header import HEADER_FILE_NAME, DamagedRecordingError

BLOCK_BYTES = 2**16
CHECKSUM_DTYPE = np.dtype("<u4")
# Without this a map keeps a file descriptor, and a run may have more streams than the limit.
_MMAP_OPTIONS: dict[str, Any] = {"trackfd": False} if os.name == "posix" else {}


def get_stream_paths(directory: Path, name: str) -> tuple[Path, Path]:
    """Return the paths of a stream's rows and of its block checksums."""
    return directory / f"{name}.bin", directory / f"{name}.crc"


class StreamReader(ABC):
    """The first `size` bytes of a stream. Damaged rows raise `DamagedRecordingError`."""

    def __init__(self, directory: Path, name: str, layout: Mapping[str, Any], size: int) -> None:
        self.name, self._size = name, size
        self._path, self._checksum_path = get_stream_paths(directory, name)
        try:
            self.dtype: np.dtype[Any] = npy.descr_to_dtype(layout["dtype"])
            self.row_shape = tuple(layout["row_shape"])
            self.row_bytes: int = np.empty((1, *self.row_shape), self.dtype).nbytes
            if self.dtype.hasobject:
                raise TypeError
        except TypeError, ValueError, SyntaxError, MemoryError:
            cause = f"has an invalid layout for the stream '{name}'"
            raise DamagedRecordingError(directory / HEADER_FILE_NAME, cause) from None
        self._is_verified = np.zeros(math.ceil(size / BLOCK_BYTES), bool)

    def __len__(self) -> int:
        return self._size // self.row_bytes if self.row_bytes else 0

    def read(self, start: int = 0, stop: int | None = None) -> NDArray[Any]:
        """Return the rows `[start:stop]`, memory-mapped and read-only."""
        start, stop, _ = slice(start, stop).indices(len(self))
        self._verify_rows(start, stop)
        return self.map_unverified()[start:stop]

    def find_row_index(
        self, field: str, value: float, key: Callable[[Any], float] | None = None
    ) -> int:
        """Return the index of the first row whose sorted `field` is at least `value`."""
        index = bisect.bisect_left(self.map_unverified()[field], value, key=key)
        # Two intact rows on either side of `value` prove the result, whatever else was probed.
        self._verify_rows(max(index - 1, 0), min(index + 1, len(self)))
        return index

    def select_rows(
        self, field: str, low: float, high: float, key: Callable[[Any], float] | None = None
    ) -> NDArray[Any]:
        """Return the rows whose sorted `field` is at least `low` and less than `high`."""
        return self.read(
            self.find_row_index(field, low, key), self.find_row_index(field, high, key)
        )

    def _verify_rows(self, start: int, stop: int) -> None:
        """Verify each block that holds any of the rows `[start:stop]`, once for this reader."""
        first_block = start * self.row_bytes // BLOCK_BYTES
        stop_block = math.ceil(stop * self.row_bytes / BLOCK_BYTES) if stop > start else 0
        blocks = first_block + np.flatnonzero(~self._is_verified[first_block:stop_block])
        if len(blocks):
            self._verify_blocks(blocks.tolist())
            self._is_verified[blocks] = True

    def map_unverified(self) -> NDArray[Any]:
        """Return a new memory map of all rows, whose pages are released with the array."""
        with self._open_file() as file:
            if not len(self):
                return np.zeros((0, *self.row_shape), self.dtype)
            buffer = mmap.mmap(file.fileno(), self._size, access=mmap.ACCESS_READ, **_MMAP_OPTIONS)
        # Unlike `np.ndarray(buffer=...)`, `frombuffer` keeps the map from being closed.
        values = np.frombuffer(buffer, self.dtype, len(self) * math.prod(self.row_shape))
        return values.reshape(len(self), *self.row_shape)

    def create_error(self, cause: str, path: Path | None = None) -> DamagedRecordingError:
        return DamagedRecordingError(path or self._path, cause, f"'{self.name}' stream")

    @abstractmethod
    def _verify_blocks(self, blocks: list[int]) -> None:
        """Raise `DamagedRecordingError` if any of the ascending `blocks` is damaged."""

    def _open_file(self) -> BinaryIO:
        try:
            size = self._path.stat().st_size
        except FileNotFoundError:
            raise self.create_error("is missing") from None
        if size < self._size:
            raise self.create_error(f"has {size:,} of its {self._size:,} bytes")
        return self._path.open("rb")


class ChecksumStreamReader(StreamReader):
    """A stream of format 2. `entry` is its entry in the header."""

    def __init__(self, directory: Path, name: str, entry: Mapping[str, Any]) -> None:
        super().__init__(directory, name, entry, entry["size"])
        self._checksum: int = entry["crc32"]

    def compute_prefix_checksum(self, size: int) -> int:
        """Return the CRC-32 of the first `size` bytes, from the verified block that ends them."""
        if size == self._size:
            return self._checksum
        block, remainder = divmod(size, BLOCK_BYTES)
        self._verify_blocks([block])
        with self._open_file() as file:
            file.seek(block * BLOCK_BYTES)
            return zlib.crc32(file.read(remainder), self._read_checksums(block, block)[0])

    def _verify_blocks(self, blocks: list[int]) -> None:
        with self._open_file() as file:
            checksums = self._read_checksums(blocks[0], blocks[-1])
            for block in blocks:
                offset, index = file.seek(block * BLOCK_BYTES), block - blocks[0]
                content = file.read(min(BLOCK_BYTES, self._size - offset))
                if zlib.crc32(content, checksums[index]) != checksums[index + 1]:
                    stop = offset + len(content)
                    raise self.create_error(f"fails its checksum in bytes {offset:,} to {stop:,}")

    def _read_checksums(self, first_block: int, last_block: int) -> list[int]:
        """Return the running CRC-32 at the start of each block, and at the end of the last."""
        final_block = len(self._is_verified) - 1
        start, stop = max(first_block - 1, 0), min(last_block + 1, final_block)
        stored: list[int] = []
        path, count = self._checksum_path, stop - start
        if count > 0 and path.exists():
            offset = start * CHECKSUM_DTYPE.itemsize
            stored = np.fromfile(path, CHECKSUM_DTYPE, count, offset=offset).tolist()
        if len(stored) < count:
            raise self.create_error("is missing or truncated", path)
        return [0] * (first_block == 0) + stored + [self._checksum] * (last_block == final_block)
