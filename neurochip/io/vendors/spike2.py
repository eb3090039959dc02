"""CED Spike2 `.smr`. Each channel has its own start time and its own pauses."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from neo.core import NeoReadWriteError
from neo.rawio import Spike2RawIO

from neurochip.common.errors import InputError
from neurochip.io.base.clock import fit_block_clock
from neurochip.io.base.contract import ReadOptions, Source, Train
from neurochip.io.vendors.events import (
    create_code_trains,
    create_edge_trains,
    create_unit_train,
    format_unit_name,
)
from neurochip.io.vendors.signals import create_channel_reader, get_channel_name

_BLOCK_HEADER_BYTES = 20


def read_sources(path: Path, options: ReadOptions) -> Iterator[Source]:
    reader = _open_reader(path)
    for channel in reader.header["signal_channels"]:
        blocks = reader._all_data_blocks[int(channel["id"])]
        source = Source(
            [get_channel_name(channel)],
            int(blocks["size"].sum()),
            create_channel_reader(reader._memmap, blocks["pos"], blocks["size"], channel["dtype"]),
            units=[str(channel["units"])],
            scale=channel["gain"],
            offset=channel["offset"],
        )
        times_s = blocks["start_time"] * reader._time_factor
        clock = fit_block_clock(blocks["size"], times_s, float(channel["sampling_rate"]))
        yield clock.apply_to(source)


def read_trains(path: Path, options: ReadOptions) -> Iterator[Train]:
    reader = _open_reader(path)
    # By default Neo returns only the events during the first segment of the waveform channels.
    all_times = {"t_start": 0.0, "t_stop": 2**31 * reader._time_factor}
    unit_counts = Counter(channel_id for channel_id, _ in reader.internal_unit_ids.values())
    for index, channel in enumerate(reader.header["spike_channels"]):
        channel_id, code = reader.internal_unit_ids[index]
        times_s = reader.get_spike_timestamps(0, 0, index, **all_times) * reader._time_factor
        name = format_unit_name(get_channel_name(channel), code, unit_counts[channel_id])
        if reader._channel_infos[channel_id]["type"] == "RealMark":
            yield Train(name, times_s, "s", is_event=True)
        else:
            yield create_unit_train(name, times_s, code)
    for index, channel in enumerate(reader.header["event_channels"]):
        info, name = reader._channel_infos[int(channel["id"])], get_channel_name(channel)
        ticks, _, labels = reader.get_event_timestamps(0, 0, index, **all_times)
        times_s = ticks * reader._time_factor
        if info["type"] == "EventBoth":
            # `init_low` is set if the level is low before the first edge, as in CED's library.
            is_rising = np.arange(len(ticks)) % 2 != bool(info["init_low"])
            edges = create_edge_trains(name, times_s, is_rising)
            yield from (replace(train, is_auxiliary=False) for train in edges)
        else:
            codes = labels.astype(np.int64) & 0xFF if info["type"] == "Marker" else labels
            yield from create_code_trains(name, times_s, codes)


def _open_reader(path: Path) -> Any:
    reader = Spike2RawIO(str(path), try_signal_grouping=False)
    try:
        reader.parse_header()
    except IndexError, NeoReadWriteError:
        indexed_count = len(getattr(reader, "_all_data_blocks", ()))
        if not indexed_count or indexed_count < len(reader._channel_infos):
            raise
        raise InputError(
            f"the waveform channels of '{path}' have different numbers of pauses, which Neo cannot "
            "read; export only the channels that you need from Spike2"
        ) from None
    for channel_id, info in enumerate(reader._channel_infos):
        # Neo reads the number of blocks as a 16-bit integer, and stops there.
        offsets = reader._all_data_blocks[channel_id]["pos"] - _BLOCK_HEADER_BYTES
        last_offset = int(info["lastblock"]) * reader._diskblock
        if info["kind"] and last_offset > 0 and last_offset not in offsets[-1:]:
            raise InputError(
                f"Neo reads only the first {len(offsets):,} blocks of channel '{info['title']}' of "
                f"'{path}'; export a shorter time range from Spike2"
            )
    return reader
