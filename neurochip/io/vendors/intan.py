"""Intan `.rhd` and `.rhs`, in one file or as `info.rhd` with `.dat` files."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from neo.rawio import intanrawio

from neurochip.common.errors import InputError
from neurochip.io.base.clock import fit_sample_clock, get_sample_times
from neurochip.io.base.contract import ClockJump, Source, Train
from neurochip.io.base.names import format_names
from neurochip.io.vendors.events import find_changes, find_sampled_edges
from neurochip.io.vendors.parts import create_session_readers
from neurochip.io.vendors.signals import create_flat_reader, create_stream_sources, parse_header

MAX_INTERPHASE_GAP_S = 1e-3  # current that resumes sooner belongs to the same pulse
_VOLTAGE_STREAMS = (
    "RHD2000 amplifier channel",
    "RHS2000 amplifier channel",
    "USB board ADC input channel",
)


class _IntanReader(intanrawio.IntanRawIO):
    def _assert_timestamp_continuity(self) -> None:
        """Skip Neo's check, which loads every timestamp and rejects a gap."""


def _list_sources(reader: Any, path: Path) -> list[Source]:
    return [source for _, _, source in _iter_streams(reader, path)]


def _iter_trains(reader: Any, path: Path) -> Iterator[Train]:
    for stream_name, channel_ids, source in _iter_streams(reader, path):
        if stream_name == "Stim channel":
            yield from (_find_pulses(source, column) for column in range(len(source.names)))
        elif stream_name not in intanrawio.digital_stream_names:
            continue
        elif reader.file_format == "one-file-per-channel":
            for name, levels in zip(source.names, reader._raw_data[stream_name], strict=True):
                yield from find_sampled_edges(source, create_flat_reader(levels), {0: name})
        else:
            bits = (int(reader.native_channel_order[channel_id]) for channel_id in channel_ids)
            read_words = create_flat_reader(reader._raw_data[stream_name])
            line_names = dict(zip(bits, source.names, strict=True))
            yield from find_sampled_edges(source, read_words, line_names)


def _open_readers(path: Path) -> list[Any]:
    """Open one file, or a directory of the `NAME_DATE_TIME` files that a session is split into."""
    paths = [path]
    if path.is_dir():
        paths = sorted(path.glob("[!.]*.rh[ds]", case_sensitive=False))
        if len({file.stem.rsplit("_", 2)[0] for file in paths}) > 1:
            names = format_names(file.name for file in paths)
            raise InputError(f"'{path}' holds several recordings; give one of {names}")
    elif path.suffix.lower() == ".dat":
        paths = list(path.parent.glob("info.rh[ds]"))[:1]
    # Neo accepts only a lower-case suffix, even where the file system ignores case.
    return [parse_header(_IntanReader(file.with_suffix(file.suffix.lower()))) for file in paths]


def _iter_streams(reader: Any, path: Path) -> Iterator[tuple[str, list[str], Source]]:
    """Yield each stream's name, native channel names and source, on the timestamps' clock."""
    timestamps = reader._raw_data["timestamp"]
    timestamps = timestamps[0] if reader.file_format == "one-file-per-channel" else timestamps
    read_ticks, rate_hz = create_flat_reader(timestamps), float(reader._max_sampling_rate)
    clock = fit_sample_clock(lambda a, b: read_ticks(a, b) / rate_hz, timestamps.size, rate_hz)
    channels = reader.header["signal_channels"]
    streams = zip(reader.header["signal_streams"], create_stream_sources(reader), strict=True)
    for stream, source in streams:
        name = str(stream["name"])
        channel_ids = channels["id"][channels["stream_id"] == stream["id"]].tolist()
        # In .dat files, the slow inputs are repeated up to the amplifiers' rate.
        decimation = max(1, round(timestamps.size / max(source.length, 1)))
        stream_clock = clock._replace(
            rate_hz=rate_hz / decimation,
            jumps=[ClockJump(index // decimation, time_s) for index, time_s in clock.jumps],
        )
        source = replace(
            stream_clock.apply_to(source),
            is_auxiliary=name not in _VOLTAGE_STREAMS,
            default_columns=_find_columns_in_file(path, name, channel_ids),
        )
        yield name, channel_ids, source


def _find_columns_in_file(path: Path, stream_name: str, channel_ids: list[str]) -> list[int] | None:
    if path.suffix.lower() != ".dat":
        return None
    file_names = intanrawio.stream_name_to_file_name_rhd | intanrawio.stream_name_to_file_name_rhs
    is_stream_file = file_names.get(stream_name) == path.name
    return [k for k, name in enumerate(channel_ids) if is_stream_file or path.stem.endswith(name)]


def _find_pulses(source: Source, column: int) -> Train:
    indices, is_on = find_changes(
        lambda start, stop: source.read_column(column, start, stop) != 0, source.length
    )
    times_s = get_sample_times(source, indices)
    is_onset = is_on & (np.diff(times_s, prepend=np.inf) > MAX_INTERPHASE_GAP_S)
    return Train(source.names[column], times_s[is_onset], "s", is_event=True, edge="rising")


read_sources, read_trains = create_session_readers(_open_readers, _list_sources, _iter_trains)
