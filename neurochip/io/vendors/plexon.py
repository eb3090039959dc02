"""Plexon `.plx`. Neo drops the blocks' timestamps, and misplaces blocks of unequal length."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from neo.rawio import plexonrawio

from neurochip.common.errors import InputError
from neurochip.io.base.clock import fit_block_clock
from neurochip.io.base.contract import ReadOptions, Source, Train
from neurochip.io.vendors.events import create_code_trains, create_unit_train, format_unit_name
from neurochip.io.vendors.signals import create_channel_reader, get_channel_name, parse_header

_SPIKE_BLOCK, _EVENT_BLOCK, _CONTINUOUS_BLOCK = 1, 4, 5


def read_sources(path: Path, options: ReadOptions) -> Iterator[Source]:
    reader, header = _open_reader(path)
    # Neo scales continuous channels by the resolution of the spike channels.
    excess_bits = header["BitsPerSpikeSample"] - header["BitsPerSlowSample"]
    correction = 2.0**excess_bits if header["Version"] >= 103 else 1.0
    for channel in reader.header["signal_channels"]:
        blocks = reader._data_blocks[_CONTINUOUS_BLOCK][int(channel["id"])]
        lengths, times_s = blocks["size"] // 2, blocks["timestamp"] / header["ADFrequency"]
        source = Source(
            [get_channel_name(channel)],
            int(lengths.sum()),
            create_channel_reader(reader._memmap, blocks["pos"], lengths, "<i2"),
            units=["mV"],
            scale=channel["gain"] * correction,
        )
        yield fit_block_clock(lengths, times_s, float(channel["sampling_rate"])).apply_to(source)


def read_trains(path: Path, options: ReadOptions) -> Iterator[Train]:
    reader, header = _open_reader(path)
    units = zip(reader.header["spike_channels"], reader.internal_unit_ids, strict=True)
    for channel, (channel_id, code) in units:
        blocks = reader._data_blocks[_SPIKE_BLOCK][channel_id]
        name = format_unit_name(get_channel_name(channel), code, len(np.unique(blocks["unit_id"])))
        times_s = blocks["timestamp"][blocks["unit_id"] == code] / header["ADFrequency"]
        yield create_unit_train(name, times_s, code)
    for channel in reader.header["event_channels"]:
        blocks = reader._data_blocks[_EVENT_BLOCK][int(channel["id"])]
        times_s = blocks["timestamp"] / header["ADFrequency"]
        yield from create_code_trains(get_channel_name(channel), times_s, blocks["label"])


def _open_reader(path: Path) -> tuple[Any, dict[str, Any]]:
    if path.suffix.lower() == ".pl2":
        raise InputError(
            f"'{path}' is a Plexon .pl2 file, for which Neo would download and run a Windows DLL; "
            "convert it to .plx with Plexon's PlexUtil"
        )
    with path.open("rb") as file:
        header = plexonrawio.read_as_dict(file, plexonrawio.GlobalHeader)
    return parse_header(plexonrawio.PlexonRawIO(str(path), progress_bar=False)), header
