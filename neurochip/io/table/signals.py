"""Read continuous signals from a table: one per column, with or without a time column."""

import math
import re
import unicodedata
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from neurochip.common.errors import InputError
from neurochip.io.base.clock import Clock
from neurochip.io.base.contract import DecimalMark, Source
from neurochip.io.base.time_units import SECONDS_PER_UNIT, is_time_name, parse_time_unit
from neurochip.io.table import TextTable, check_table_file, labchart, read_table, spike2
from neurochip.io.table.clock import ChannelBlock, compute_clock
from neurochip.io.table.reader import is_row_index

# `FCR (mV)`, `FCR_mV`, `FCR/mV` or just `mV`. In `FCR (left)` the brackets are part of the name.
_VOLTAGE_UNITS = r"[mu\u03bc]?v(?:olts?)?|(?:milli|micro)volts?"
_OTHER_UNITS = (
    r"(?-i:[cmk]?(?:m|N|g|Hz|s)|[mu]A|N.?m|\W)"
    r"|(?:deg|rad(?:ians)?\b|a\.?u\b|counts|adc|\u00b0|\w+/s)[^)\]]*"
)
_NAME_AND_UNIT = re.compile(
    rf"(.*?)(?:[ _]*[(\[] *({_VOLTAGE_UNITS}|{_OTHER_UNITS}) *[)\]]"
    r"|_(v)|(?:^|[ _/]+)([mu\u03bc] ?v))",
    re.I,
)
_SKIPPED_SAMPLE = re.compile(r'[\s",;|]*|(?:#|%|//)[-+\s,;.]*\d[-+\s,;.\deE]*')


class _TimeAxis(NamedTuple):
    length: int
    clock: Clock = Clock(None)


def read_signal_table(
    path: Path, decimal: DecimalMark | None = None, rate_hz: float | None = None
) -> list[Source]:
    """Return the signals in `path`. `rate_hz` determines the unit of a unitless time column."""
    check_table_file(path, decimal)
    if labchart.is_labchart_export(path):
        return labchart.read_signals(path)
    if spike2.is_channel_export(path):
        return spike2.read_signals(path)
    table = read_table(path, decimal)
    numeric = [i for i in range(len(table.names)) if table.is_numeric(i)]
    time_columns = [i for i in numeric if _is_time_heading(table.names[i])]
    if len(numeric) > 1 and numeric[0] not in time_columns:
        first = table.get_column(numeric[0], allow_missing=True)
        if is_row_index(first) or (not time_columns and (np.diff(first) > 0).all()):
            time_columns.append(numeric[0])
    events = spike2.find_event_columns(table)
    numeric = [column for column in numeric if column not in events]
    last_signal = max(set(numeric) - set(time_columns), default=-1)
    axes = _read_time_axes(table, time_columns, last_signal)
    if time_columns and not axes:
        axes = _read_unitless_axis(table, time_columns[0], rate_hz)
    if not time_columns:
        _check_no_sample_skipped(table)
    # Where sensors differ in rate, each follows its own column of times.
    axis = next(iter(axes.values()), _TimeAxis(len(table.lines)))
    groups: dict[_TimeAxis, list[int]] = {}
    for column in numeric:
        axis = axes.get(column, axis)
        if column not in time_columns:
            groups.setdefault(axis, []).append(column)
    sources = [_read_source(table, signals, axis) for axis, signals in groups.items()]
    if events:
        sources.append(replace(_read_source(table, events, axis), is_auxiliary=True))
    return sources


def _read_source(table: TextTable, signals: list[int], axis: _TimeAxis) -> Source:
    values = table.get_numbers(signals, allow_missing=True)
    if not np.isnan(values[axis.length :]).all():
        line = table.lines[axis.length]
        raise InputError(f"'{table.path}', line {line}: the time column ends before the signals")
    names, units = zip(*(_split_heading(table.names[i]) for i in signals), strict=True)
    block = ChannelBlock(names, units, values[: axis.length], axis.clock, table.notes)
    return block.create_source()


def _is_time_heading(heading: str) -> bool:
    return is_time_name(heading) or _split_heading(heading)[1] in SECONDS_PER_UNIT


def _split_heading(heading: str) -> tuple[str, str]:
    """Return the name and the unit in `heading`."""
    parts = _NAME_AND_UNIT.fullmatch(unicodedata.normalize("NFKC", heading))
    if parts is None:
        return heading, ""
    return parts[1] or heading, parts[2] or parts[3] or parts[4].replace(" ", "")


def _check_no_sample_skipped(table: TextTable) -> None:
    """Raise if a skipped line may be a sample, which would shift all later samples in time."""
    steps = np.diff(table.lines)
    is_double_spaced = len(steps) > 0 and steps[0] > 1 and (steps == steps[0]).all()
    for line, text in table.skipped.items():
        if text.strip():  # empty cells, or numbers that were commented out
            is_sample = bool(_SKIPPED_SAMPLE.fullmatch(text))
        else:
            is_under_header = line == table.body_line == table.lines[0] - 1
            is_sample = len(table.names) == 1 and not is_double_spaced and not is_under_header
        if is_sample and table.body_line <= line < table.lines[-1]:
            raise InputError(
                f"'{table.path}', line {line} is empty or commented out. If a sample is missing "
                "there, all later ones would be shifted in time: fill it in, or remove the line"
            )


def _read_unitless_axis(
    table: TextTable, column: int, rate_hz: float | None
) -> dict[int, _TimeAxis]:
    """Return the axis of `column`, in the unit that `rate_hz` implies; none if it counts rows."""
    times = table.get_column(column)
    starts_at_zero = times[0] == 0 or times[:2].tolist() == [1, 2]
    if starts_at_zero and len(np.unique(times)) <= 2:  # a marker, such as `stimulus onset`
        return {}
    clock = compute_clock(table, times)
    if starts_at_zero and not clock.jumps:
        return {}
    if rate_hz and is_time_name(table.names[column]):
        for unit_s in (1.0, 1e-3, 1e-6):
            if math.isclose((clock.rate_hz or 0) / unit_s, rate_hz, rel_tol=1e-3):
                clock = compute_clock(table, times * unit_s, rate_hz)
                return {column: _TimeAxis(len(times), clock)}
    line = table.lines[clock.jumps[0].sample_index if starts_at_zero else 0]
    raise InputError(
        f"'{table.path}', line {line}: column '{table.names[column]}' looks like times that "
        f"{'are not evenly spaced' if starts_at_zero else 'do not start at 0'}, but has no unit; "
        "name it time_s or time_ms"
    )


def _read_time_axes(table: TextTable, columns: list[int], last_signal: int) -> dict[int, _TimeAxis]:
    """Return the axis of each column with a time unit.

    A later column holds event times instead if it does not increase or has no signal on its right.
    """
    axes: dict[int, _TimeAxis] = {}
    for column in columns:
        is_spike2_time = column == 0 and spike2.is_spreadsheet_header(table.names)
        unit = "s" if is_spike2_time else parse_time_unit(table.names[column])
        if unit not in SECONDS_PER_UNIT:
            continue
        if axes and column > last_signal:
            break
        times_s = table.get_column(column, allow_missing=True) * SECONDS_PER_UNIT[unit]
        valid_times_s = times_s[~np.isnan(times_s)]
        is_contiguous = not np.isnan(times_s[: len(valid_times_s)]).any()
        is_increasing = len(valid_times_s) > 1 and (np.diff(valid_times_s) > 0).all()
        if axes and not (is_contiguous and is_increasing):
            continue
        if not is_contiguous:
            table.get_numbers([column])  # raises, with the line number
        axes[column] = _TimeAxis(len(valid_times_s), compute_clock(table, valid_times_s))
    return axes
