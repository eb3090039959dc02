"""SpikeGLX `.bin` files. Neo parses each `.meta`; its reader would open the whole directory."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from neo.rawio.spikeglxrawio import extract_stream_info, read_meta_file

from neurochip.common.errors import InputError
from neurochip.io.base.contract import Source, Train
from neurochip.io.base.interleaved import create_interleaved_reader
from neurochip.io.base.names import format_names, get_natural_sort_key
from neurochip.io.formats import iter_files
from neurochip.io.vendors.events import find_sampled_edges
from neurochip.io.vendors.parts import create_session_readers

type Info = dict[str, Any]

_DIGITAL_PREFIXES = ("XD", "SY")


def _find_parts(path: Path) -> list[list[Info]]:
    """Return the metadata of the file `path`, or of each trigger's files below a directory."""
    meta_paths = [path.with_suffix(".meta")]
    if path.is_dir():
        meta_paths = [p for p in iter_files(path) if p.suffix == ".meta"]
        meta_paths = [p for p in meta_paths if p.with_suffix(".bin").exists()] or meta_paths
    parts: dict[str, list[Info]] = {}
    for meta_path in meta_paths:
        if not meta_path.with_suffix(".bin").exists():
            raise InputError(f"'{meta_path}' has no .bin file beside it")
        info = extract_stream_info(meta_path, read_meta_file(meta_path))
        info["path"] = meta_path.with_suffix(".bin")
        part_name = re.sub(r"\.(imec|nidq|obx).*", "", meta_path.name)
        parts.setdefault(part_name, []).append(info)
    if len({re.sub(r"_g\d+_t\d+$", "", name) for name in parts}) > 1:
        raise InputError(f"'{path}' holds several recordings; give a file of {format_names(parts)}")
    return [parts[name] for name in sorted(parts, key=get_natural_sort_key)]


def _create_sources(infos: list[Info], named_path: Path) -> list[Source]:
    return [_create_source(info, is_digital) for info in infos for is_digital in (False, True)]


def _create_source(info: Info, is_digital: bool) -> Source:
    """Return either the analog channels of a file, or its digital words."""
    meta, names, length = info["meta"], info["channel_names"], info["sample_length"]
    indices = np.flatnonzero([name.startswith(_DIGITAL_PREFIXES) == is_digital for name in names])
    read = create_interleaved_reader(info["path"], np.dtype("<i2"), 0, length, info["num_chan"])
    source = Source(
        [names[index] for index in indices],
        length if len(indices) else 0,
        lambda start, stop, columns: read(start, stop, indices[columns].tolist()),
        info["sampling_rate"],
        float(meta.get("firstSample", 0)) / info["sampling_rate"],
        is_auxiliary=is_digital,
        directory=info["path"].parent,
    )
    if is_digital:
        return source
    # Neo assumes a 16-bit NI converter, and that a probe's file holds every channel.
    scale = info["channel_gains"][indices] * 32768 / int(meta.get("niMaxInt", 32768))
    table = [entry.split() for entry in meta.get("imroTbl", ())]
    has_mixed_gains = len({tuple(entry[3:5]) for entry in table if len(entry) == 6}) > 1
    if has_mixed_gains and len(indices) < len(table):
        message = "it holds a subset of channels with different gains, which Neo misassigns"
        source = replace(source, error_message=message)
    return replace(source, units=[info["units"]] * len(indices), scale=scale)


def _iter_part_trains(infos: list[Info], named_path: Path) -> Iterator[Train]:
    # A probe's file is large, and its only line repeats the synchronization pulse.
    for info in [info for info in infos if info["device_kind"] != "imec"] or infos[-1:]:
        yield from _iter_trains(info)


def _iter_trains(info: Info) -> Iterator[Train]:
    """Yield every line's edges. Neo reads 8 lines of one file, and ignores `firstSample`."""
    source = _create_source(info, is_digital=True)
    for column, word_name in enumerate(source.names):
        line_names = {bit: f"{word_name} bit {bit}" for bit in range(16)}
        if word_name.startswith("XD"):
            line_names = {bit: f"XD{16 * column + bit}" for bit in range(16)}
        yield from find_sampled_edges(source, partial(source.read_column, column), line_names)


read_sources, read_trains = create_session_readers(_find_parts, _create_sources, _iter_part_trains)
