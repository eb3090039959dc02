"""Neuralynx files, on their microsecond clock.

Neo's reader counts time from whichever files it is given and can swap streams, so only its header
parser and record layouts are used.
"""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from neo.rawio import NeuralynxRawIO
from neo.rawio.neuralynxrawio.nlxheader import NlxHeader
from numpy.typing import NDArray

from neurochip.io.base.clock import fit_block_clock
from neurochip.io.base.contract import ReadOptions, Source, Train
from neurochip.io.base.names import get_natural_sort_key
from neurochip.io.vendors.events import create_code_trains, create_port_trains, create_unit_train
from neurochip.io.vendors.signals import decode_c_string, map_records

_RECORD_LENGTH = 512


def read_sources(path: Path, options: ReadOptions) -> list[Source]:
    return [_read_source(file, path) for file in _find_files(path, ".ncs")]


def read_trains(path: Path, options: ReadOptions) -> Iterator[Train]:
    files = _find_files(path, ".nse", ".ntt", ".nev")
    for file in [path] if path in files else files:
        header, records = NlxHeader(file, props_only=True), NeuralynxRawIO._get_file_map(file)
        name, times_s = _get_name(file, header), records["timestamp"] / 1e6
        if file.suffix.lower() == ".nev":
            yield from _iter_events(name, times_s, records)
            continue
        for code in np.unique(records["unit_id"]).tolist():
            unit_times_s = times_s[records["unit_id"] == code] - _get_filter_delay_s(header)
            yield create_unit_train(f"{name} unit {code}", unit_times_s, code)


def _find_files(path: Path, *suffixes: str) -> list[Path]:
    files = (path if path.is_dir() else path.parent).iterdir()
    files = (file for file in files if file.suffix.lower() in suffixes and file.name[0] != ".")
    nonempty_files = (file for file in files if file.stat().st_size > NlxHeader.HEADER_SIZE)
    return sorted(nonempty_files, key=get_natural_sort_key)


def _map_samples(path: Path) -> NDArray[Any]:
    return map_records(path, NeuralynxRawIO._ncs_dtype, NlxHeader.HEADER_SIZE)


def _get_name(path: Path, header: Any) -> str:
    name = header["channel_names"][0]
    return path.stem if name == "unknown" else name


def _get_filter_delay_s(header: Any) -> float:
    """Return the delay of the acquisition filter, unless the timestamps already allow for it."""
    is_compensated = header.get("DspDelayCompensation", True)
    return 0.0 if is_compensated else float(header.get("DspFilterDelay_µs", 0)) / 1e6


def _read_source(path: Path, named_path: Path) -> Source:
    header, records = NlxHeader(path, props_only=True), _map_samples(path)
    lengths = records["nb_valid"].astype(np.int64).clip(0, _RECORD_LENGTH)
    edges = np.append(0, lengths.cumsum())

    def read_samples(start: int, stop: int, _: list[int]) -> NDArray[Any]:
        rows = slice(edges.searchsorted(start, "right") - 1, edges.searchsorted(stop))
        samples = _map_samples(path)["samples"][rows]
        samples = samples[np.arange(_RECORD_LENGTH) < lengths[rows, np.newaxis]]
        return samples[start - edges[rows.start] : stop - edges[rows.start], np.newaxis]

    delay_s = _get_filter_delay_s(header)
    times_s, rate_hz = records["timestamp"] / 1e6 - delay_s, header["sampling_rate"]
    if len(records) > 8:  # some systems state a rounded rate
        measured_hz = float(np.median(lengths[:-1] / np.diff(times_s)))
        rate_hz = measured_hz if 5e-4 < abs(measured_hz / rate_hz - 1) < 0.05 else rate_hz
    is_named = named_path.suffix.lower() == ".ncs"
    delay_note = f"The filter delay of {1e3 * delay_s:g} ms was subtracted from the times."
    source = Source(
        [_get_name(path, header)],
        int(edges[-1]),
        read_samples,
        units=["uV"],
        scale=header["bit_to_microVolt"][0] * (-1 if header.get("input_inverted") else 1),
        notes=(delay_note,) if delay_s else (),
        default_columns=[0] * (path == named_path) if is_named else None,
    )
    return fit_block_clock(lengths, times_s, rate_hz).apply_to(source)


def _iter_events(name: str, times_s: NDArray[np.float64], records: Any) -> Iterator[Train]:
    """Split TTL records by port and line, and other records by their text."""
    texts = list(map(decode_c_string, records["event_string"]))
    ports = np.array([re.sub(r"\s*value \(.*", "", t) if "TTL" in t else "" for t in texts])
    port_names = sorted(set(ports.tolist()) - {""})
    for port in port_names:
        words = records["ttl_input"][ports == port].astype(np.uint16)
        port_name = "TTL" if len(port_names) == 1 else port
        yield from create_port_trains(port_name, times_s[ports == port], words)
    yield from create_code_trains(name, times_s[ports == ""], np.array(texts)[ports == ""])
