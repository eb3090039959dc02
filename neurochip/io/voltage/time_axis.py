"""Fit a clock to a vector or matrix column of sample times, whose unit may be unknown."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from neurochip.io.base.clock import Clock, fit_sample_clock
from neurochip.io.base.contract import Source
from neurochip.io.base.time_units import SECONDS_PER_UNIT, parse_time_unit
from neurochip.io.base.variables import PREVIEW_LENGTH, get_constant_step

_MIN_RATE_OF_SECONDS_HZ = 100  # below this, times with no unit could also be milliseconds


class _LazyColumn:
    """One column of a source, which is read on slicing."""

    def __init__(self, source: Source, index: int) -> None:
        self._source, self._index = source, index

    def __len__(self) -> int:
        return self._source.length

    def __getitem__(self, rows: slice) -> NDArray[Any]:
        start, stop, _ = rows.indices(len(self))
        return self._source.read_column(self._index, start, stop)


def split_time_column(source: Source, rate_hz: float | None) -> tuple[Source, dict[str, Any]]:
    """Return `source` without its time column, and that column by name, if it has one.

    Exactly one of the first and last columns must be evenly spaced.
    """
    column_count = len(source.names)
    if column_count < 2:
        return source, {}
    steps = {
        index: step
        for index in (0, column_count - 1)
        if (step := get_constant_step(_LazyColumn(source, index)[:PREVIEW_LENGTH]))
    }
    if len(steps) != 1:
        return source, {}
    ((time_index, step),) = steps.items()
    is_time_step = _infer_time_unit(step, rate_hz) is not None if rate_hz else step != 1
    if not is_time_step:  # a row counter, or a ramp that was recorded
        return source, {}
    indices = np.delete(np.arange(column_count), time_index)
    signals = replace(
        source,
        names=[source.names[index] for index in indices.tolist()],
        read=lambda start, stop, columns: source.read(start, stop, indices[columns].tolist()),
        units=source.units and source.units[1:],
        notes=(*source.notes, f"Column {source.names[time_index]!r} was taken as the time axis."),
    )
    return signals, {f"column {time_index + 1}": _LazyColumn(source, time_index)}


def _infer_time_unit(step: float, rate_hz: float) -> str | None:
    """Return the unit in which `step` is the sampling interval."""
    for unit, unit_s in SECONDS_PER_UNIT.items():
        if math.isclose(step * unit_s * rate_hz, 1, rel_tol=0.01):
            return unit
    return None


def fit_time_axis(name: str, axis: Any, scalar_clock: Clock, rate_hz: float | None) -> Clock:
    """Return the clock of `axis`, whose unit follows from `name` or else from `rate_hz`.

    Sample indices that start at 0 or 1 take their start time from `scalar_clock`.
    """

    def fit_scaled(seconds_per_unit: float, origin: float = 0.0) -> Clock:
        return fit_sample_clock(
            lambda start, stop: (axis[start:stop].astype(np.float64) - origin) * seconds_per_unit,
            len(axis),
            rate_hz,
        )

    unit = parse_time_unit(name)
    steps_per_unit = fit_sample_clock(lambda a, b: axis[a:b].astype(np.float64), len(axis)).rate_hz
    if steps_per_unit is None:
        return Clock(rate_hz, error_message=f"its time axis '{name}' does not increase")
    if rate_hz is None:
        if unit in SECONDS_PER_UNIT or steps_per_unit >= _MIN_RATE_OF_SECONDS_HZ:
            return fit_scaled(SECONDS_PER_UNIT.get(str(unit), 1.0))
        return Clock(None)  # the user must give --rate, which determines the unit
    if unit in (None, "samples") and steps_per_unit == 1:
        origin = float(axis[:1][0] == 1)  # MATLAB counts samples from 1
        clock = fit_scaled(1 / rate_hz, origin)
        has_origin = clock.start_s or clock.jumps
        return clock if has_origin else clock._replace(start_s=scalar_clock.start_s)
    fitting_unit = _infer_time_unit(1 / steps_per_unit, rate_hz)
    if fitting_unit and unit in (None, "samples", fitting_unit):
        return fit_scaled(SECONDS_PER_UNIT[fitting_unit])
    steps = f"its time axis '{name}' has steps of {1 / steps_per_unit:g}"
    return Clock(rate_hz, error_message=f"{steps}, which contradicts a rate of {rate_hz:g} Hz")
