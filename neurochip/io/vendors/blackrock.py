"""Blackrock `.nsX` signals and `.nev` events. A named `.nsX` is the only one that is read."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from neo.rawio import BlackrockRawIO

from neurochip.io.base.clock import Clock, fit_sample_clock
from neurochip.io.base.contract import ReadOptions, Source, Train
from neurochip.io.vendors.events import create_code_trains, create_port_trains, create_unit_train
from neurochip.io.vendors.parts import concatenate_sources, concatenate_trains
from neurochip.io.vendors.signals import (
    create_stream_sources,
    decode_c_string,
    list_neo_segments,
    parse_header,
)

_NOISE_CODE = 255
_PTP_CLOCK_HZ = 1_000_000_000


class _BlackrockReader(BlackrockRawIO):
    def __init__(self, path: Path, nsx_numbers: list[int], load_nev: bool) -> None:
        # The clock is fitted to the timestamps here, so Neo must not split at their gaps.
        super().__init__(nsx_to_load=nsx_numbers, load_nev=load_nev, gap_tolerance_ms=np.inf,
                         filename=str(path.with_suffix(".nev")))  # fmt: skip

    def _read_nsx_header(self, spec: str, nsx_nb: int) -> tuple[Any, Any]:
        """Clear the bytes after each NUL, which Neo would decode as part of the text."""
        header, channels = super()._read_nsx_header(spec, nsx_nb)
        channels = np.array(channels)
        for field in {"electrode_label", "units"} & set(channels.dtype.names or ()):
            texts = (decode_c_string(text).replace("\xb5", "u") for text in channels[field])
            channels[field] = [text.encode("ascii", "replace") for text in texts]
        return header, channels


def read_sources(path: Path, options: ReadOptions) -> Iterator[Source]:
    for number in _find_nsx_numbers(path):
        with path.with_suffix(f".ns{number}").open("rb") as file:
            is_version_2_1 = file.read(8) == b"NEURALSG"  # whose gains are in the .nev
        reader = parse_header(_BlackrockReader(path, [number], load_nev=is_version_2_1))
        clock = _fit_ptp_clock(reader, number)
        parts = [create_stream_sources(reader, segment) for segment in list_neo_segments(reader)]
        for source in concatenate_sources(parts):
            yield clock.apply_to(source) if clock else source


def read_trains(path: Path, options: ReadOptions) -> list[Train]:
    if not path.with_suffix(".nev").exists():
        return []
    reader = parse_header(_BlackrockReader(path, [], load_nev=True))
    if reader.header["nb_segment"][0] <= 1:
        return list(_iter_trains(reader, None))
    # The clock resets. Neo assigns each packet to a segment of the signals, if there are any.
    numbers = _find_nsx_numbers(path)[:1]
    reader = parse_header(_BlackrockReader(path, numbers, load_nev=True))
    segments = list_neo_segments(reader)
    train_parts = [list(_iter_trains(reader, index)) for _, index in segments]
    source_parts = [create_stream_sources(reader, segment) for segment in segments]
    return concatenate_trains(path, train_parts, source_parts, options.segment)


def _find_nsx_numbers(path: Path) -> list[int]:
    if path.suffix.lower().startswith(".ns"):
        return [int(path.suffix[-1])]
    return [number for number in range(1, 7) if path.with_suffix(f".ns{number}").exists()]


def _fit_ptp_clock(reader: Any, number: int) -> Clock | None:
    """Fit the per-sample timestamps of a PTP file, for which Neo reports a start time of 0."""
    header = reader._nsx_basic_header[number]
    if reader._nsx_spec[number] != "3.0" or header["timestamp_resolution"] != _PTP_CLOCK_HZ:
        return None
    layout = reader._parse_nsx_data_v30_ptp(number)[0].get("ptp_timestamps_memmap_kwargs")
    if layout is None:
        return None
    del layout["filename"]
    ticks = reader._create_mmap_view(reader._get_nsx_fid(number), **layout)
    rate_hz = reader.get_signal_sampling_rate(0)
    return fit_sample_clock(lambda a, b: ticks[a:b] / _PTP_CLOCK_HZ, len(ticks), rate_hz)


def _iter_trains(reader: Any, segment_index: int | None) -> Iterator[Train]:
    def get_packets(packet_type: str) -> tuple[Any, Any]:
        packets, segment_indices = reader.nev_data[packet_type]
        if segment_index is not None:
            packets = packets[segment_indices == segment_index]
        return packets, packets["timestamp"] / reader._nev_basic_header["timestamp_resolution"]

    spikes, times_s = get_packets("Spikes")
    unit_ids = spikes["packet_id"].astype(np.int64) << 8 | spikes["unit_class_nb"]
    for channel, code in reader.internal_unit_ids:
        unit_times_s = times_s[unit_ids == channel << 8 | code]
        yield create_unit_train(f"ch{channel}#{code}", unit_times_s, code, _NOISE_CODE)
    events, times_s = get_packets("NonNeural")
    for name, kind in reader._nonneural_evdicts[reader._nev_spec](events).items():
        event_times_s, values = times_s[kind["mask"]], events[kind["field"]][kind["mask"]]
        if name == "digital_input_port":
            yield from create_port_trains(name, event_times_s, values)
        elif name == "serial_input_port":
            yield from create_code_trains(name, event_times_s, values)
        else:
            yield Train(name, event_times_s, "s", is_event=True)
    if "Comments" in reader.nev_data:
        comments, times_s = get_packets("Comments")
        texts = list(map(decode_c_string, comments["comment"]))
        yield from create_code_trains("comments", times_s, texts)
