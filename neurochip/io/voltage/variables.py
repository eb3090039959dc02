"""Read signals from the variables of a MAT or NPZ file."""

import math
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from neurochip.io.base.clock import Clock
from neurochip.io.base.contract import ReadOptions, Source
from neurochip.io.base.names import format_names
from neurochip.io.base.time_units import (
    SECONDS_PER_UNIT,
    is_time_name,
    parse_time_unit,
    split_words,
)
from neurochip.io.base.variables import (
    EVENT_NAME,
    RATE_NAME,
    get_constant_step,
    is_ascending,
    is_real_array,
    load_variables,
)
from neurochip.io.voltage.arrays import create_array_source
from neurochip.io.voltage.time_axis import fit_time_axis, split_time_column

MIN_SIGNAL_LENGTH = 32  # a shorter array is a setting
_START_NAME = re.compile(r"(t_?0|t_?start|start(ing)?_?time)(_m?s)?|start_m?s", re.I)
_TIME_AXIS_NAME = re.compile(r"(t|times?|timestamps)(_m?s)?", re.I)


def read_sources(path: Path, options: ReadOptions) -> Iterator[Source]:
    return _iter_sources(load_variables(path), "", Clock(None), {}, options.rate_hz)


def _iter_sources(
    scope: dict[str, Any],
    prefix: str,
    clock: Clock,
    time_axes: dict[str, Any],
    option_rate_hz: float | None,
) -> Iterator[Source]:
    """Yield each long array. A struct inherits its parent's `clock` and `time_axes`."""
    scope = dict(_iter_flat_items(scope))
    arrays = {name: value for name, value in scope.items() if is_real_array(value)}
    scalars = {name: float(value) for name, value in arrays.items() if value.ndim == 0}
    is_spike2_export = "values" in arrays and scalars.get("interval", 0) > 0
    clock = _read_scalar_clock(scalars, clock)
    if is_spike2_export:
        clock = Clock(1 / scalars["interval"], scalars.get("start", 0.0))
    rate_hz = clock.rate_hz or option_rate_hz
    arrays = {
        name: array
        for name, array in arrays.items()
        if array.ndim in (1, 2) and array.size and max(array.shape) >= MIN_SIGNAL_LENGTH
    }
    local_axes = {n: array for n, array in arrays.items() if _is_time_axis(n, array, rate_hz)}
    local_lengths = set(map(len, local_axes.values()))
    time_axes = {n: a for n, a in time_axes.items() if len(a) not in local_lengths} | local_axes
    arrays = {name: array for name, array in arrays.items() if name not in local_axes}
    # Event times, and values that are stored for each event, are not sampled signals.
    ascending = {name: a for name, a in arrays.items() if is_ascending(a, MIN_SIGNAL_LENGTH)}
    event_counts = {
        len(array)
        for name, array in ascending.items()
        if EVENT_NAME.search(name) or not get_constant_step(array)
    }
    unit = scope.get("units", scope.get("unit"))
    sources, shared_rate_lengths = [], []
    for name, array in arrays.items():
        # Integers beside a unit are counts, unless the file also gives their scale.
        is_counts = array.dtype.kind != "f"
        is_scaled = is_spike2_export and is_counts and "scale" in scalars
        source = create_array_source(
            lambda array=array: array,  # type: ignore[misc]
            array.shape,
            prefix + name,
            scale=scalars["scale"] if is_scaled else 1.0,
            offset=scalars.get("offset", 0.0) if is_scaled else 0.0,
            is_auxiliary=name in ascending or max(array.shape) in event_counts,
        )
        if isinstance(unit, str) and (is_scaled or not is_counts):
            source = replace(source, units=[unit] * len(source.names))
        signal_rate_hz = _find_signal_rate(name, scalars)
        source_clock = clock._replace(rate_hz=signal_rate_hz or clock.rate_hz)
        # `0:dt:T` has one element more than the signal.
        axes = {n: axis for n, axis in time_axes.items() if len(axis) == source.length} or {
            n: axis for n, axis in time_axes.items() if abs(len(axis) - source.length) == 1
        }
        source, time_columns = split_time_column(source, signal_rate_hz or rate_hz)
        if axes := time_columns or axes:
            source_clock = _fit_time_axes(name, axes, source_clock, signal_rate_hz or rate_hz)
        shares_rate = not (axes or signal_rate_hz or source.is_auxiliary)
        shared_rate_lengths += [source.length] * shares_rate
        sources.append((source_clock.apply_to(source), shares_rate))
    # Arrays of different lengths probably differ in rate too, so the user must name one.
    is_ambiguous = 0.99 * max(shared_rate_lengths, default=0) > min(shared_rate_lengths, default=0)
    for source, shares_rate in sources:
        yield replace(source, is_auxiliary=True) if is_ambiguous and shares_rate else source
    for name, value in scope.items():
        if isinstance(value, dict):
            yield from _iter_sources(value, f"{prefix}{name}.", clock, time_axes, option_rate_hz)


def _find_signal_rate(signal_name: str, scalars: dict[str, float]) -> float | None:
    """Return a rate that is named after the signal, such as `fs_emg` or `emgRate` for `emg`."""
    stem = signal_name.partition(":")[0].casefold()
    for name, value in scalars.items():
        remainder = name.casefold().replace(stem, "", 1)
        if remainder != name.casefold() and RATE_NAME.fullmatch(remainder.strip("_")):
            return value
    return None


def _iter_flat_items(scope: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """Yield the items of `scope`, with each cell of a cell array as `name:1`, `name:2`, ..."""
    for name, value in scope.items():
        if isinstance(value, list):
            yield from _iter_flat_items({f"{name}:{k}": cell for k, cell in enumerate(value, 1)})
        else:
            yield name, value


def _read_scalar_clock(scalars: dict[str, float], parent_clock: Clock) -> Clock:
    """Read a rate and a start time. Conflicting rates leave the rate unknown."""
    rate_hz, start_s = parent_clock.rate_hz, parent_clock.start_s
    if rates_hz := {value for name, value in scalars.items() if RATE_NAME.fullmatch(name)}:
        rate_hz = rates_hz.pop() if len(rates_hz) == 1 else None
    for name, value in scalars.items():
        if _START_NAME.fullmatch(name) and math.isfinite(value):
            start_s = value * SECONDS_PER_UNIT.get(str(parse_time_unit(name)), 1.0)
    return Clock(rate_hz, start_s)


def _is_time_axis(name: str, array: Any, rate_hz: float | None) -> bool:
    if array.ndim == 1 and _TIME_AXIS_NAME.fullmatch(name):
        return True
    step = get_constant_step(array)
    if step is None:
        return False
    has_time_name = is_time_name(name) or "t" in split_words(name)
    return has_time_name or math.isclose(step * (rate_hz or 0), 1, rel_tol=0.01)


def _fit_time_axes(
    signal_name: str, axes: dict[str, Any], scalar_clock: Clock, rate_hz: float | None
) -> Clock:
    """Fit the axis that is named after the signal; without one, all `axes` must agree."""
    words = set(split_words(signal_name))
    numbers = re.findall(r"\d+", signal_name)[-1:]
    axes = (
        {n: axis for n, axis in axes.items() if words & set(split_words(n))}
        or {n: axis for n, axis in axes.items() if re.findall(r"\d+", n)[-1:] == numbers}
        or axes
    )
    first, *others = (fit_time_axis(n, axis, scalar_clock, rate_hz) for n, axis in axes.items())
    if any(not math.isclose(other.start_s, first.start_s, abs_tol=1e-6) for other in others):
        message = f"its time axis could be any of {format_names(axes)}; keep only one"
        return Clock(rate_hz, error_message=message)
    return first
