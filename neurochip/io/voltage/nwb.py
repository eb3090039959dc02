"""Read signals from an NWB file."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from neurochip.io.base.clock import Clock, fit_sample_clock
from neurochip.io.base.contract import Intervals, ReadOptions, Source, create_column_names
from neurochip.io.base.matlab import open_hdf5
from neurochip.io.base.nwb import (
    decode_text,
    find_nodes,
    get_rate_and_start,
    get_scale_and_offset,
    has_samples,
    is_event_series,
    read_valid_intervals,
)


def read_sources(path: Path, options: ReadOptions) -> Iterator[Source]:
    file = open_hdf5(path)
    valid_intervals_s = read_valid_intervals(file)
    for name, series in find_nodes(file, ("ElectricalSeries", "TimeSeries")).items():
        if has_samples(series, "iuf") and not is_event_series(series):
            yield _read_clock(series).apply_to(_create_source(name, series, valid_intervals_s))


def _create_source(name: str, series: Any, valid_intervals_s: Intervals | None) -> Source:
    data, (scale, offset) = series["data"], get_scale_and_offset(series)
    column_count = data.shape[1] if data.ndim == 2 else 1
    return Source(
        create_column_names(column_count, name),
        len(data),
        lambda start, stop, columns: data[start:stop].reshape(-1, column_count)[:, columns],
        units=[decode_text(data.attrs.get("unit"))] * column_count,
        scale=scale,
        offset=offset,
        valid_intervals_s=valid_intervals_s,
    )


def _read_clock(series: Any) -> Clock:
    timestamps, length = series.get("timestamps"), len(series["data"])
    if timestamps is None:
        return Clock(*get_rate_and_start(series))
    if len(timestamps) != length:
        message = f"it has {length} samples but {len(timestamps)} timestamps"
        return Clock(None, error_message=message)
    return fit_sample_clock(lambda start, stop: timestamps[start:stop], length)
