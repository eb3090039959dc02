"""The legacy Open Ephys format. Neo's reader fills gaps with zeros; only its layouts are used."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from neo.rawio import openephysrawio as layout

from neurochip.common.errors import InputError
from neurochip.io.base.clock import fit_block_clock
from neurochip.io.base.contract import ReadOptions, Source, Train
from neurochip.io.base.names import get_natural_sort_key
from neurochip.io.vendors.events import create_edge_trains, create_unit_train
from neurochip.io.vendors.parts import concatenate_sources, concatenate_trains
from neurochip.io.vendors.signals import create_flat_reader, map_records

_TTL_EVENT_TYPE = 3


def read_sources(path: Path, options: ReadOptions) -> list[Source]:
    return concatenate_sources([_read_part_sources(files, path) for files in _find_parts(path)])


def read_trains(path: Path, options: ReadOptions) -> list[Train]:
    parts = _find_parts(path)
    source_parts = [_read_part_sources(files, path) for files in parts]
    train_parts = []
    for files, sources in zip(parts, source_parts, strict=True):
        if path.suffix in (".events", ".spikes") and path.name != "messages.events":
            files = [path]
        train_parts.append([train for file in files for train in _iter_trains(file, sources)])
    return concatenate_trains(path, train_parts, source_parts, options.segment)


def _get_acquisition_number(path: Path) -> int:
    """Return the suffix `_2`, `_3`, ... of a restart, or 1. `100_2.continuous` is a channel."""
    match = re.fullmatch(r"(?!\d+_\d+$).*_(\d+)", path.stem)
    return int(match[1]) if match else 1


def _find_parts(path: Path) -> list[list[Path]]:
    """Return the files of each acquisition, or only of the one that the file `path` is in."""
    directory = path if path.is_dir() else path.parent
    files = [p for p in directory.iterdir() if p.suffix in (".continuous", ".events", ".spikes")]
    parts: dict[int, list[Path]] = {}
    for file in sorted(files, key=lambda p: ("_CH" not in p.name, get_natural_sort_key(p.name))):
        if not file.name.startswith(("messages", ".")):
            parts.setdefault(_get_acquisition_number(file), []).append(file)
    numbers = sorted(parts) if path.is_dir() else [_get_acquisition_number(path)]
    return [parts.get(number, []) for number in numbers]


def _read_part_sources(files: list[Path], named_path: Path) -> list[Source]:
    return [_read_source(file, named_path) for file in files if file.suffix == ".continuous"]


def _read_source(path: Path, named_path: Path) -> Source:
    header = layout.read_file_header(path)
    records = map_records(path, layout.continuous_dtype, layout.HEADER_SIZE)
    read_values = create_flat_reader(records["samples"])
    name_match = re.search(r"_((?:CH|AUX|ADC)\d+)(_\d+)?$", path.stem)
    name = name_match[1] if name_match else header["channel"].strip("'")
    is_damaged = (records["nb_sample"] != layout.RECORD_SIZE).any()
    message = f"'{path.name}' has a damaged record, which does not hold 1,024 samples"
    source = Source(
        [name],
        len(records) * layout.RECORD_SIZE,
        lambda start, stop, _: read_values(start, stop)[:, np.newaxis],
        units=["V" if name.startswith(("AUX", "ADC")) else "uV"],
        scale=header["bitVolts"],
        is_auxiliary=name.startswith("AUX") and path != named_path,
        default_columns=[0] * (path == named_path) if named_path.suffix == ".continuous" else None,
        error_message=message if is_damaged else None,
    )
    lengths, rate_hz = np.full(len(records), layout.RECORD_SIZE), header["sampleRate"]
    return fit_block_clock(lengths, records["timestamp"] / rate_hz, rate_hz).apply_to(source)


def _iter_trains(path: Path, sources: list[Source]) -> Iterator[Train]:
    if path.suffix == ".continuous" or path.stat().st_size <= layout.HEADER_SIZE:
        return
    header = layout.read_file_header(path)
    rates_hz = {header["sampleRate"]} if "sampleRate" in header else {s.rate_hz for s in sources}
    if len(rates_hz) != 1:
        raise InputError(
            f"'{path}' has no sampleRate, and the .continuous files beside it do not give one rate"
        )
    is_spike_file = path.suffix == ".spikes"
    dtype = layout.make_spikes_dtype(path) if is_spike_file else layout.events_dtype
    records = map_records(path, dtype, layout.HEADER_SIZE)
    times_s = records["timestamp"] / rates_hz.pop()
    if is_spike_file:
        stem = path.stem.removesuffix(f"_{_get_acquisition_number(path)}")
        for code in np.unique(records["sorted_id"]).tolist():
            yield create_unit_train(f"{stem}#{code}", times_s[records["sorted_id"] == code], code)
        return
    is_ttl = records["event_type"] == _TTL_EVENT_TYPE
    lines = np.unique(records[["processor_id", "chan_id"]][is_ttl]).tolist()
    has_several_processors = len({processor for processor, _ in lines}) > 1
    for processor, line in lines:
        mask = is_ttl & (records["processor_id"] == processor) & (records["chan_id"] == line)
        name = f"{processor} " * has_several_processors + f"TTL{line + 1}"
        yield from create_edge_trains(name, times_s[mask], records["event_id"][mask] == 1)
