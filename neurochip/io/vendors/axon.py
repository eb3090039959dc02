"""Axon Binary Format, versions 1 and 2."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from neo.rawio import AxonRawIO

from neurochip.common.errors import InputError
from neurochip.io.base.contract import ReadOptions, Source, Train
from neurochip.io.vendors.events import create_code_trains
from neurochip.io.vendors.parts import concatenate_sources
from neurochip.io.vendors.signals import create_stream_sources, list_neo_segments, parse_header


def read_sources(path: Path, options: ReadOptions) -> list[Source]:
    reader = parse_header(AxonRawIO(str(path)))
    info, protocol = reader._axon_info, _get_protocol(reader)
    sweeps = [create_stream_sources(reader, s)[0] for s in list_neo_segments(reader)]
    channel_count = len(sweeps[0].names)
    if protocol is info:  # ABF 1
        value_count = info["lActualAcqLength"]
    else:
        value_count = info["sections"]["DataSection"]["llNumEntries"]
    indexed_count = channel_count * sum(sweep.length for sweep in sweeps)
    if protocol["nOperationMode"] == 1 and indexed_count != value_count:
        raise InputError(
            f"Neo's sweep lengths for the variable-length sweeps of '{path}' cover "
            f"{indexed_count:,} of {value_count:,} values; export the sweeps from Clampfit"
        )
    if protocol["nOperationMode"] != 3 and len(sweeps) == 1 and info["lActualEpisodes"] > 1:
        raise InputError(f"'{path}' has {info['lActualEpisodes']} sweeps but no sweep start times")
    if not protocol["fSynchTimeUnit"]:  # the unit is then one sample of any channel
        sweeps = [replace(sweep, start_s=sweep.start_s / channel_count) for sweep in sweeps]
    return concatenate_sources([[sweep] for sweep in sweeps])


def read_trains(path: Path, options: ReadOptions) -> list[Train]:
    reader = parse_header(AxonRawIO(str(path)))
    tags, protocol = reader._axon_info["listTag"], _get_protocol(reader)
    if tags and protocol is reader._axon_info:
        raise InputError(
            f"Neo reads the tags of the ABF 1 file '{path}' from the wrong offset; save it as "
            "ABF 2, or give the times in another file"
        )
    # Neo takes tag times for sample numbers, but they are in the unit of the sweep start times.
    values_per_s = reader.get_signal_sampling_rate(0) * reader.signal_channels_count(0)
    tick_s = protocol["fSynchTimeUnit"] * 1e-6 or 1 / values_per_s
    comments = [tag["sComment"].decode("latin-1").strip("\0 ") for tag in tags]
    return create_code_trains("Tag", np.array([tag["lTagTime"] for tag in tags]) * tick_s, comments)


def _get_protocol(reader: Any) -> dict[str, Any]:
    """Return the protocol section. In ABF 1, its fields are in the main header."""
    return reader._axon_info.get("protocol", reader._axon_info)
