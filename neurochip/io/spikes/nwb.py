"""Read units and events from an NWB file."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from neurochip.io.base.contract import ReadOptions, Train
from neurochip.io.base.intervals import intersect_intervals, merge_intervals
from neurochip.io.base.matlab import open_hdf5
from neurochip.io.base.nwb import decode_text, find_nodes, is_event_series, read_valid_intervals
from neurochip.io.vendors.events import create_code_trains

_EVENT_TYPES = ("TimeIntervals", "EventsTable", "IntervalSeries", "AnnotationSeries", "TimeSeries")
_QUALITY_COLUMNS = ("quality", "cluster_quality", "unit_quality", "group", "label", "KSLabel")


def read_trains(path: Path, options: ReadOptions) -> Iterator[Train]:
    with open_hdf5(path) as file:
        valid_intervals_s = read_valid_intervals(file)
        for train in (*_iter_units(file.get("units", {})), *_iter_events(file)):
            intervals_s = intersect_intervals(train.valid_intervals_s, valid_intervals_s)
            yield replace(train, valid_intervals_s=intervals_s)


def _iter_units(units: Any) -> Iterator[Train]:
    if "spike_times" not in units:
        return
    names = units["unit_name" if "unit_name" in units else "id"][:]
    spike_times = _read_ragged_column(units, "spike_times")
    observed = _read_ragged_column(units, "obs_intervals") if "obs_intervals" in units else None
    labels = _read_quality_labels(units)
    for row, name in enumerate(names):
        yield Train(
            decode_text(name) or str(name),
            spike_times[row],
            "s",
            quality=labels[row] or None,
            valid_intervals_s=None if observed is None else merge_intervals(observed[row]),
        )


def _read_quality_labels(units: Any) -> list[str]:
    """Return each unit's quality. A generic column, such as `group`, must hold Phy's labels."""
    for name in (name for name in _QUALITY_COLUMNS if name in units):
        labels = [decode_text(value).strip().lower() for value in units[name][:]]
        if any(labels) if "quality" in name else {"good", "mua", "noise"} & set(labels):
            return labels
    return [""] * len(units["id"])


def _read_ragged_column(table: Any, name: str) -> list[Any]:
    return np.split(table[name][:].astype(np.float64), table[f"{name}_index"][:].astype(np.int64))


def _iter_events(file: Any) -> Iterator[Train]:
    """Yield the starts of intervals, and the times in tables and series of events."""
    for name, node in find_nodes(file, _EVENT_TYPES).items():
        if "start_time" in node:
            if name != "invalid_times":
                yield Train(name, node["start_time"][:].astype(np.float64), "s", is_event=True)
        elif "timestamp" in node:
            annotations = list(map(decode_text, node.get("annotation", ())))
            yield from create_code_trains(name, node["timestamp"][:], annotations)
        elif "timestamps" in node:
            yield from _iter_series_events(name, node)


def _iter_series_events(name: str, series: Any) -> Iterator[Train]:
    neurodata_type, times_s = decode_text(series.attrs["neurodata_type"]), series["timestamps"]
    if neurodata_type == "IntervalSeries":  # +n starts an interval of type n, and -n ends it
        codes = series["data"][:]
        yield from create_code_trains(name, times_s[:][codes > 0], codes[codes > 0])
    elif neurodata_type == "AnnotationSeries":
        yield from create_code_trains(name, times_s[:], list(map(decode_text, series["data"][:])))
    elif is_event_series(series):
        yield Train(name, times_s[:].astype(np.float64), "s", is_event=True)
