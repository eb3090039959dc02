"""Build `Source` objects from Neo's streams and from blocks of samples."""

import functools
import itertools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from neurochip.io.base.contract import ReadRaw, Source


def parse_header(reader: Any) -> Any:
    """Parse the header of a Neo reader, and return the reader."""
    reader.parse_header()
    return reader


def list_neo_segments(reader: Any) -> list[tuple[int, int]]:
    """Return the (block, segment) indices of a Neo reader."""
    counts = reader.header["nb_segment"]
    return [(b, s) for b in range(reader.header["nb_block"]) for s in range(counts[b])]


def get_channel_name(channel: Any) -> str:
    """Return the name in a row of a Neo header, without the bytes that follow a NUL."""
    return str(channel["name"]).partition("\0")[0].strip() or str(channel["id"])


def create_stream_sources(reader: Any, segment: tuple[int, int] = (0, 0)) -> list[Source]:
    """Return one `Source` for each stream of a Neo reader, as Neo reports it in `segment`."""

    def read_samples(index: int, start: int, stop: int, columns: list[int]) -> NDArray[Any]:
        return reader.get_analogsignal_chunk(*segment, start, stop, index, np.array(columns))

    sources, all_channels = [], reader.header["signal_channels"]
    for index, stream in enumerate(reader.header["signal_streams"]):
        channels = all_channels[all_channels["stream_id"] == stream["id"]]
        source = Source(
            names=list(map(get_channel_name, channels)),
            length=int(reader.get_signal_size(*segment, index)),
            read=functools.partial(read_samples, index),
            rate_hz=float(reader.get_signal_sampling_rate(index)),
            start_s=float(reader.get_signal_t_start(*segment, index)),
            units=channels["units"].tolist(),
            scale=channels["gain"],
            offset=channels["offset"],
        )
        sources.append(source)
    return sources


def map_records(path: Path, dtype: Any, header_bytes: int) -> NDArray[Any]:
    """Map the complete records after a header. A crash may have left a partial last record."""
    count = (path.stat().st_size - header_bytes) // np.dtype(dtype).itemsize
    if count <= 0:
        return np.zeros(0, dtype)
    return np.asarray(np.memmap(path, dtype, "r", header_bytes, (count,)))


def create_flat_reader(blocks: NDArray[Any]) -> Callable[[int, int], NDArray[Any]]:
    """Return a reader of flat ranges of a blocks x samples memory map, which copies only those."""
    rows = blocks if blocks.ndim == 2 else blocks.reshape(len(blocks), -1)
    width = rows.shape[1]

    def read_values(start: int, stop: int) -> NDArray[Any]:
        first_row, skip = divmod(start, width)
        return rows[first_row : -(-stop // width)].ravel()[skip : skip + stop - start]

    return read_values


def decode_c_string(content: bytes) -> str:
    """Decode a fixed-size Latin-1 field, up to its first NUL."""
    return content.partition(b"\0")[0].decode("latin-1")


def create_block_reader(
    block_lengths: ArrayLike, read_block: Callable[[int, int, int, list[int]], NDArray[Any]]
) -> ReadRaw:
    """Return a reader of the blocks that `read_block(index, start, stop, columns)` reads."""
    edges = np.append(0, np.cumsum(block_lengths, dtype=np.int64))

    def read_samples(start: int, stop: int, columns: list[int]) -> NDArray[Any]:
        first_block = int(edges.searchsorted(start, "right")) - 1
        local_edges = edges[first_block : edges.searchsorted(stop) + 1].tolist()
        parts = [
            read_block(index, max(start - first, 0), min(stop, last) - first, columns)
            for index, (first, last) in enumerate(itertools.pairwise(local_edges), first_block)
            if last > first
        ]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    return read_samples


def create_channel_reader(
    file_bytes: NDArray[np.uint8], offsets: ArrayLike, lengths: ArrayLike, dtype: str
) -> ReadRaw:
    """Return a reader of one channel, in blocks of `lengths` samples at byte `offsets`."""
    block_offsets, item_size = np.asarray(offsets, np.int64), np.dtype(dtype).itemsize

    def read_block(index: int, start: int, stop: int, _: list[int]) -> NDArray[Any]:
        offset = block_offsets[index] + start * item_size
        return np.frombuffer(file_bytes.data, dtype, stop - start, offset)[:, np.newaxis]

    return create_block_reader(lengths, read_block)
