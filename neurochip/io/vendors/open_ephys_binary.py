"""The Open Ephys binary format. Neo reads the samples; the clocks and events are `.npy` files."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from neo.rawio import OpenEphysBinaryRawIO
from numpy.typing import NDArray

from neurochip.io.base.clock import Clock, fit_sample_clock
from neurochip.io.base.contract import Source, Train
from neurochip.io.base.names import get_natural_sort_key
from neurochip.io.formats import find_open_ephys_recording, iter_files
from neurochip.io.vendors.events import create_code_trains, create_edge_trains
from neurochip.io.vendors.parts import create_session_readers
from neurochip.io.vendors.signals import create_stream_sources, parse_header


def _find_recordings(path: Path) -> list[Path]:
    """Return the recording directory that `path` is in, or else those below it, in order."""
    if directory := find_open_ephys_recording(path):
        return [directory]
    directories = [p.parent for p in iter_files(path.absolute()) if p.name == "structure.oebin"]
    return sorted(directories, key=get_natural_sort_key)


def _load_times(directory: Path) -> tuple[NDArray[Any], NDArray[Any] | None]:
    """Return the sample numbers, and the synchronized times in seconds if they are valid."""

    def load_array(name: str) -> NDArray[Any] | None:
        path = directory / f"{name}.npy"
        return np.load(path, mmap_mode="r") if path.exists() else None

    numbers, times_s = load_array("sample_numbers"), load_array("timestamps")
    if numbers is None:  # before version 0.6
        numbers = np.load(directory / "timestamps.npy", mmap_mode="r")
        times_s = load_array("synchronized_timestamps")
    # A stream has the time -1, or a constant, until it is synchronized.
    if times_s is None or len(times_s) != len(numbers) or not len(times_s):
        return numbers, None
    is_valid = times_s[0] >= 0 and (times_s[-1] > times_s[0] or numbers[-1] == numbers[0])
    return numbers, times_s if is_valid else None


def _get_clock_name(recording: Path, stream_name: str) -> str:
    """Return the same name for all synchronized streams, and else the device's name."""
    directory = recording / "continuous" / stream_name
    if not directory.is_dir() or _load_times(directory)[1] is not None:
        return ""
    return re.sub(r"(-AP|-LFP|\.\d+)$", "", stream_name)


def _iter_sources(recording: Path, named_path: Path) -> Iterator[Source]:
    reader = parse_header(OpenEphysBinaryRawIO(str(recording)))
    named_path = named_path.absolute()
    is_stream_named = (recording / "continuous") in named_path.parents
    streams = zip(reader.header["signal_streams"], create_stream_sources(reader), strict=True)
    for stream, source in streams:
        buffer = reader.get_analogsignal_buffer_description(0, 0, stream["buffer_id"])
        directory = Path(buffer["file_path"]).parent
        is_named = not is_stream_named or named_path.is_relative_to(directory)
        columns = [k for k, name in enumerate(source.names) if "AUX" not in name and is_named]
        yield replace(
            _fit_clock(directory, source).apply_to(source),
            is_auxiliary="SYNC" in stream["name"],
            default_columns=columns,
            clock_name=_get_clock_name(recording, directory.name),
            directory=directory,
        )


def _fit_clock(directory: Path, source: Source) -> Clock:
    """Locate the gaps by the sample numbers, and take the times from the synchronized clock."""
    (numbers, times_s), rate_hz = _load_times(directory), float(source.rate_hz or 0)
    if len(numbers) < source.length:
        counts = f"{source.length} samples but {len(numbers)} sample numbers"
        return Clock(rate_hz, error_message=f"'{directory.name}' has {counts}")
    clock = fit_sample_clock(lambda a, b: numbers[a:b] / rate_hz, source.length, rate_hz)
    if times_s is None:
        return clock
    jump_indices = [jump.sample_index for jump in clock.jumps]
    return fit_sample_clock(lambda a, b: times_s[a:b], source.length, rate_hz, jump_indices)


def _iter_trains(recording: Path, named_path: Path) -> Iterator[Train]:
    """Yield all events. Neo omits falling and unpaired edges, and a stream's second directory."""
    entries = json.loads((recording / "structure.oebin").read_text("utf-8"))["events"]
    directories = {recording / "events" / entry["folder_name"]: entry for entry in entries}
    directories = {d: entry for d, entry in directories.items() if (d / "timestamps.npy").exists()}
    named = {d: e for d, e in directories.items() if named_path.absolute().is_relative_to(d)}
    ttl_directories = [d for d in directories if any(d.glob("*states.npy"))]
    for directory, entry in (named or directories).items():
        stream_name = entry["folder_name"].split("/")[0]
        clock_name = _get_clock_name(recording, stream_name)
        numbers, times_s = _load_times(directory)
        if times_s is None or clock_name:
            times_s = numbers / entry["sample_rate"]
        trains = []
        if directory in ttl_directories:
            states = np.load(next(directory.glob("*states.npy")))
            prefix = f"{stream_name} " * (len(ttl_directories) > 1)
            for line in np.unique(np.abs(states)).tolist():
                mask = np.abs(states) == line
                trains += create_edge_trains(f"{prefix}TTL{line}", times_s[mask], states[mask] > 0)
        elif (directory / "text.npy").exists():
            texts = np.char.decode(np.load(directory / "text.npy"), "utf-8", "replace")
            trains = create_code_trains(entry["channel_name"], times_s, texts)
        is_on_stream = (recording / "continuous" / stream_name).is_dir()
        yield from (replace(t, clock_name=clock_name if is_on_stream else None) for t in trains)


read_sources, read_trains = create_session_readers(_find_recordings, _iter_sources, _iter_trains)
