"""Open the signals of a recording in any supported format, to be read in blocks."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from neurochip.common.errors import InputError, SettingError
from neurochip.common.paths import StrPath, expand_user_path
from neurochip.common.validation import check_positive
from neurochip.io.base.contract import DecimalMark, ReadOptions, Source
from neurochip.io.base.names import format_names
from neurochip.io.formats import create_missing_content_error, read_content
from neurochip.io.voltage.selection import Channel, format_channels, list_channels, select_channels
from neurochip.io.voltage.stream import ChannelReader, Stream, Voltage, find_segments

__all__ = ["FILE_UNITS", "MICROVOLTS", "Stream", "Voltage", "open_streams", "open_voltage"]

MICROVOLTS = "uV"
FILE_UNITS = "file units"


def open_voltage(
    path: StrPath,
    signals: Sequence[str] | str = (),
    *,
    rate_hz: float | None = None,
    gain_uv: float | None = None,
    channels: int | None = None,
    dtype: str | None = None,
    segment: int | None = None,
    decimal: DecimalMark | None = None,
) -> Voltage:
    """Open channels that share a clock and a unit, over one interval with no gap.

    Parameters
    ----------
    path
        A file, a session's directory, or a run's output directory or result.
    signals
        Channel names, patterns such as `A-*`, or `all`. The default is the file's only voltage.
    rate_hz
        The sampling rate in Hz, if the file does not state it.
    gain_uv
        Microvolts per stored unit, if the file does not state it.
    channels, dtype
        The channel count and the sample type (default "int16") of a raw interleaved file.
    segment
        The interval to open in a recording that has gaps, counting from 1.
    decimal
        The decimal mark of a text table, "point" or "comma", if it is ambiguous.

    Returns
    -------
    Voltage
        The channels, in the file's order. `read` and `blocks` load the samples.

    Raises
    ------
    InputError
        If the file is missing or damaged, a required parameter is omitted or contradicts the
        file, or the channels differ in clock or unit.
    """
    path = expand_user_path(path)
    options = ReadOptions(decimal, segment, rate_hz, channels, dtype)
    selected, notes = _open_channels(path, signals, options, gain_uv, is_multirate=False)
    # A multiplexed converter samples its channels less than one sample apart.
    if not all(_is_same_clock(selected[0].source, c.source, 1.0) for c in selected):
        raise InputError(
            f"these signals of '{path}' are not sampled together, so choose from one group at a "
            f"time:{format_channels(selected)}"
        )
    if len({_get_unit(channel, gain_uv) for channel in selected}) > 1:
        raise InputError(
            f"choose signals of '{path}' that share a unit:{format_channels(selected)}"
        )
    stream = _create_stream(path, selected, gain_uv, notes).select_segment(segment)
    if len(stream.segments) > 1:
        raise InputError(
            f"'{path}' has gaps or invalid intervals, so choose with --segment among its "
            + stream.format_segments()
        )
    return stream.segments[0]


def open_streams(
    path: StrPath,
    signals: Sequence[str] | str = (),
    *,
    rate_hz: float | None = None,
    gain_uv: float | None = None,
    channels: int | None = None,
    dtype: str | None = None,
    segment: int | None = None,
    decimal: DecimalMark | None = None,
) -> list[Stream]:
    """Open channels with all their segments, grouped by clock and unit.

    Parameters
    ----------
    path
        A file, a session's directory, or a run's output directory or result.
    signals
        Channel names, patterns such as `A-*`, or `all`. The default is every voltage.
    rate_hz, gain_uv, channels, dtype, decimal
        As for `open_voltage`.
    segment
        The only interval to open, counting from 1. The default is all of them.

    Returns
    -------
    list of Stream
        One stream for each clock and unit, whose `segments` are `Voltage` objects.

    Raises
    ------
    InputError
        If the file is missing or damaged, or a required parameter is omitted or contradicts it.
    """
    path = expand_user_path(path)
    options = ReadOptions(decimal, segment, rate_hz, channels, dtype)
    selected, notes = _open_channels(path, signals, options, gain_uv, is_multirate=True)
    groups: list[list[Channel]] = []
    for channel in selected:
        previous = groups[-1][-1] if groups else None
        if (
            previous is None
            or (previous.source is channel.source and previous.column > channel.column)
            or _get_unit(previous, gain_uv) != _get_unit(channel, gain_uv)
            or not _is_same_clock(previous.source, channel.source, 1e-6)
        ):
            groups.append([])
        groups[-1].append(channel)
    return [_create_stream(path, g, gain_uv, notes).select_segment(segment) for g in groups]


def _open_channels(
    path: Path,
    signals: Sequence[str] | str,
    options: ReadOptions,
    gain_uv: float | None,
    is_multirate: bool,
) -> tuple[list[Channel], list[str]]:
    """Return the selected channels, each with a validated rate, and notes on the selection."""
    for name, value in (("rate", options.rate_hz), ("gain", gain_uv)):
        if value is not None:
            check_positive(name, value)
    available = list_channels(read_content(path, "sources", options))
    if not available:
        raise create_missing_content_error(path, "sources")
    patterns = [signals] if isinstance(signals, str) else list(signals)
    selected, notes = select_channels(path, available, patterns, is_multirate=is_multirate)
    if gain_uv is not None and all(channel.uv_per_unit for channel in selected):
        raise SettingError("gain", gain_uv, f"'{path}' has its own, so leave --gain out")
    sources: dict[int, Source] = {}
    for channel in selected:
        source = channel.source
        if source.error_message:
            raise InputError(f"cannot read {channel.name!r} of '{path}': {source.error_message}")
        if id(source) not in sources:
            sources[id(source)] = replace(source, rate_hz=_get_rate(path, source, options.rate_hz))
    return [replace(c, source=sources[id(c.source)]) for c in selected], notes


def _get_rate(path: Path, source: Source, option_rate_hz: float | None) -> float:
    file_rate_hz = source.rate_hz if source.rate_hz and 0 < source.rate_hz < math.inf else None
    rate_hz = file_rate_hz or option_rate_hz
    if rate_hz is None:
        raise InputError(
            f"'{path}' does not give one sampling rate for {format_names(source.names)}. "
            "Give it with --rate, as in --rate 20kHz"
        )
    if option_rate_hz and not math.isclose(rate_hz, option_rate_hz, rel_tol=1e-3):
        hint = f"'{path}' says {rate_hz:g} Hz, so leave --rate out"
        raise SettingError("rate", option_rate_hz, hint)
    # --rate may refine a rate that was derived from rounded times, but not shift the clock.
    if option_rate_hz and abs(option_rate_hz / rate_hz - 1) * source.length < 1:
        return float(option_rate_hz)
    return float(f"{rate_hz:.12g}")  # a file that stores the interval gives 25000.000000000004


def _is_same_clock(first: Source, second: Source, tolerance_samples: float) -> bool:
    if first is second:
        return True
    if first.rate_hz != second.rate_hz or first.clock_name != second.clock_name:
        return False
    segments = [np.array(find_segments(source, source.length)) for source in (first, second)]
    if segments[0].shape != segments[1].shape or not segments[0].size:
        return False
    index_errors, length_errors, time_errors_s = np.abs(segments[0] - segments[1]).T
    return bool(
        not index_errors.any()
        and length_errors.max() <= tolerance_samples
        and time_errors_s.max() * first.rate_hz < tolerance_samples
    )


def _get_unit(channel: Channel, gain_uv: float | None) -> str:
    if channel.uv_per_unit or gain_uv:
        return MICROVOLTS
    return channel.unit if channel.has_unit else FILE_UNITS


def _create_stream(
    path: Path, channels: list[Channel], gain_uv: float | None, notes: list[str]
) -> Stream:
    groups: list[tuple[Source, list[int]]] = []
    for channel in channels:
        if not groups or groups[-1][0] is not channel.source:
            groups.append((channel.source, []))
        groups[-1][1].append(channel.column)

    def gather_field(field: str) -> NDArray[np.float64]:
        return np.concatenate(
            [np.broadcast_to(getattr(s, field), len(s.names))[columns] for s, columns in groups]
        )

    factors = np.array([channel.uv_per_unit or gain_uv or 1.0 for channel in channels])
    scale, offset = gather_field("scale") * factors, gather_field("offset") * factors
    reader = ChannelReader(groups, scale, offset)
    source, names = channels[0].source, tuple(channel.name for channel in channels)
    all_notes = tuple(dict.fromkeys([*(note for s, _ in groups for note in s.notes), *notes]))
    unit, rate_hz = _get_unit(channels[0], gain_uv), float(source.rate_hz or 0)
    segments = tuple(
        Voltage(path, names, rate_hz, start_s, length, unit, all_notes, reader, first_index)
        for first_index, length, start_s in find_segments(source, min(s.length for s, _ in groups))
    )
    if not segments:
        raise InputError(f"'{path}' marks all of {format_names(names)} as invalid")
    return Stream(segments, source)
