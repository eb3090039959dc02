"""Read the NWB structures that the voltage, spike and dataset readers share."""

from collections.abc import Collection
from typing import Any

import numpy as np

from neurochip.io.base.contract import Intervals
from neurochip.io.base.intervals import invert_intervals


def decode_text(value: Any) -> str:
    """Return an HDF5 string as a `str`, or an empty string for any other value."""
    if isinstance(value, np.ndarray | np.generic) and value.size == 1:
        value = value.item()
    return value.decode() if isinstance(value, bytes) else value if isinstance(value, str) else ""


def find_nodes(file: Any, neurodata_types: Collection[str]) -> dict[str, Any]:
    """Return the nodes of these types, by name, or by full path where two share a name."""
    nodes = {}

    def collect_node(path: str, node: Any) -> None:
        if decode_text(node.attrs.get("neurodata_type")) in neurodata_types:
            nodes[path] = node

    file.visititems(collect_node)
    names = [path.rsplit("/")[-1] for path in nodes]
    return {
        name if names.count(name) == 1 else path: node
        for name, (path, node) in zip(names, nodes.items(), strict=True)
    }


def has_samples(series: Any, dtype_kinds: str) -> bool:
    """Return whether a TimeSeries has a vector or matrix of two or more rows of `dtype_kinds`."""
    data = series["data"]
    return data.dtype.kind in dtype_kinds and data.ndim in (1, 2) and len(data) > 1


def get_scale_and_offset(series: Any) -> tuple[Any, Any]:
    """Return the factor and the term that convert a TimeSeries' stored values to its unit."""
    attributes, factors = series["data"].attrs, np.array(series.get("channel_conversion", 1.0))
    return attributes.get("conversion", 1.0) * factors, attributes.get("offset", 0.0)


def get_rate_and_start(series: Any) -> tuple[float, float]:
    """Return the rate in Hz and the start in seconds of a TimeSeries without timestamps."""
    return float(series["starting_time"].attrs["rate"]), float(series["starting_time"][()])


def is_event_series(series: Any) -> bool:
    """Return whether a TimeSeries holds instantaneous events, such as stimulus pulses."""
    continuity = decode_text(series["data"].attrs.get("continuity"))
    return continuity == "instantaneous" and "timestamps" in series


def read_valid_intervals(file: Any) -> Intervals | None:
    """Return the complement of `invalid_times`, or None if the file has no such table."""
    table = file.get("intervals/invalid_times")
    if table is None:
        return None
    return invert_intervals(np.column_stack([table["start_time"][:], table["stop_time"][:]]))
