"""Read signals from files that hold one array: raw binary, WAV, NumPy and tables."""

import contextlib
import struct
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from neurochip.common.errors import InputError
from neurochip.common.validation import check_choice, check_integer
from neurochip.io.base.clock import Clock
from neurochip.io.base.contract import ReadOptions, Source, create_column_names
from neurochip.io.base.interleaved import create_interleaved_reader
from neurochip.io.base.variables import map_npy
from neurochip.io.table.signals import read_signal_table
from neurochip.io.vendors import other
from neurochip.io.voltage.time_axis import fit_time_axis, split_time_column

MAX_RAW_CHANNEL_COUNT = 32_768
RAW_DTYPES = ("int16", "uint16", "int32", "float32", "float64")
_PREVIEW_BYTES = 1 << 18


def create_array_source(
    load_array: Callable[[], Any], shape: tuple[int, ...], stem: str = "", **fields: Any
) -> Source:
    """Return an array as a source, with time along its longer axis.

    `load_array` is called for each read, so that mapped pages are released.
    """
    length, column_count = max(shape), min(shape) if len(shape) == 2 else 1

    def read_samples(start: int, stop: int, columns: list[int]) -> NDArray[Any]:
        array = load_array()
        if len(shape) == 1:
            return array[start:stop][:, np.newaxis]
        if shape[0] < shape[1]:
            return array[columns, start:stop].T
        return array[start:stop] if len(columns) == column_count else array[start:stop][:, columns]

    return Source(create_column_names(column_count, stem), length, read_samples, **fields)


def read_table(path: Path, options: ReadOptions) -> list[Source]:
    return read_signal_table(path, options.decimal, options.rate_hz)


def read_raw(path: Path, options: ReadOptions) -> list[Source]:
    channel_count = options.channel_count
    if channel_count is None:
        if options.dtype is None:
            with contextlib.suppress(InputError):  # some systems store a header in or beside it
                return other.read_sources(path, options)
        raise InputError(
            f"'{path}' has no header: give the number of interleaved channels, as in --channels 1, "
            "its rate with --rate, and --dtype unless its samples are int16"
        )
    check_integer("channels", channel_count, 1, MAX_RAW_CHANNEL_COUNT)
    check_choice("dtype", options.dtype, RAW_DTYPES, optional=True)
    dtype, byte_count = np.dtype(options.dtype or "int16").newbyteorder("<"), path.stat().st_size
    length, remainder = divmod(byte_count, dtype.itemsize * channel_count)
    if remainder:
        raise InputError(
            f"'{path}' holds {byte_count} bytes, which is not a whole number of {dtype.name} "
            f"samples on {channel_count} channels: check --channels and --dtype"
        )
    suspected_dtype = None if options.dtype else _find_contradicting_dtype(path)
    if suspected_dtype:
        is_readable = suspected_dtype in RAW_DTYPES
        raise InputError(
            f"the samples of '{path}' look like {suspected_dtype}, not int16: "
            + (f"give --dtype {suspected_dtype}" if is_readable else "swap their bytes")
            + ", or --dtype int16 if they are"
        )
    read = create_interleaved_reader(path, dtype, 0, length, channel_count)
    offset = -32768 if options.dtype == "uint16" else 0  # offset binary
    return [Source(create_column_names(channel_count), length, read, offset=offset)]


def _find_contradicting_dtype(path: Path) -> str | None:
    """Return the likely sample type of a file whose samples are implausible as int16."""
    byte_offset = max(0, path.stat().st_size - _PREVIEW_BYTES) // 16 * 8
    content = np.fromfile(path, np.uint8, _PREVIEW_BYTES, offset=byte_offset)
    content = content[: len(content) // 8 * 8]
    if len(content) < 256:
        return None
    integers, signed_sd = content.view("<i4"), content.view("<i2").std()
    # Every second int16 is then only the sign extension of the one before it.
    if integers.min() < -1 and (integers == integers.astype(np.int16)).all():
        return "int32"
    if signed_sd < 8000:
        return None
    for dtype, name in (("<u2", "uint16"), (">i2", "big-endian int16")):
        if content.view(dtype).std() < signed_sd / 2:
            return name
    if np.abs(integers.astype(np.int64)).max() <= 2**23:  # from a 24-bit converter
        return "int32"
    for dtype in ("<f4", "<f8"):
        magnitudes = np.abs(content.view(dtype))
        magnitudes = magnitudes[magnitudes != 0]
        if np.mean((magnitudes > 1e-12) & (magnitudes < 1e9)) > 0.99:
            return np.dtype(dtype).name
    return None


def read_wav(path: Path, options: ReadOptions) -> list[Source]:
    from scipy.io import wavfile

    rate_hz, channel_count, sample_bytes, byte_offset, byte_count = _read_wav_layout(path)
    if sample_bytes == 3:  # SciPy cannot map these, and would load the whole file
        dtype, length = np.dtype(("u1", 3)), byte_count // (3 * channel_count)
    else:
        rate_hz, samples = wavfile.read(path, mmap=True)
        dtype, byte_offset, length = samples.dtype, samples.offset, len(samples)
        channel_count = samples.shape[1] if samples.ndim == 2 else 1
    read = create_interleaved_reader(path, dtype, byte_offset, length, channel_count)
    offset = -128 if dtype == np.uint8 else 0
    return [Source(create_column_names(channel_count), length, read, float(rate_hz), offset=offset)]


def _read_wav_layout(path: Path) -> tuple[int, int, int, int, int]:
    """Return rate, channel count, sample size, data offset and data size; zeros if not RIFF."""
    chunks = {}
    with path.open("rb") as file:
        if file.read(12)[:4] != b"RIFF":
            return 0, 0, 0, 0, 0
        while b"data" not in chunks:
            name, size = struct.unpack("<4sI", file.read(8))
            chunks[name] = file.tell(), size
            file.seek(size + size % 2, 1)
        file.seek(chunks[b"fmt "][0])
        _, channel_count, rate_hz, _, frame_bytes = struct.unpack("<HHIIH", file.read(14))
    byte_offset, byte_count = chunks[b"data"]
    byte_count = min(byte_count, path.stat().st_size - byte_offset)
    return rate_hz, channel_count, frame_bytes // channel_count, byte_offset, byte_count


def read_npy(path: Path, options: ReadOptions) -> list[Source]:
    array = map_npy(path)
    if array.ndim not in (1, 2) or array.dtype.kind not in "iuf":
        raise InputError(
            f"'{path}' holds {array.dtype} in the shape {array.shape}: save real numbers, "
            "as samples or as samples x channels"
        )
    source = create_array_source(lambda: np.load(path, mmap_mode="r"), array.shape)
    source, time_columns = split_time_column(source, options.rate_hz)
    for name, axis in time_columns.items():
        source = fit_time_axis(name, axis, Clock(None), options.rate_hz).apply_to(source)
    return [source]
