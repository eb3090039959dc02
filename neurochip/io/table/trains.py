"""Identify the columns of spike times and of unit labels in a table or an array."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from neurochip.common.errors import InputError
from neurochip.io.base.contract import DecimalMark, Train
from neurochip.io.base.names import format_names, get_natural_sort_key
from neurochip.io.base.time_units import (
    SECONDS_PER_UNIT,
    is_time_name,
    parse_time_unit,
    split_words,
)
from neurochip.io.table import TextTable, check_table_file, read_table, spike2
from neurochip.io.table.labchart import is_labchart_export
from neurochip.io.table.reader import is_row_index

type FloatArray = NDArray[np.float64]

_LABEL_NAME = re.compile(
    r"(?:spike|sorted)?(?:unit|cell|cluster|neuron|chan|channel|ch|electrode|tetrode|mu|motorunit"
    r"|signal|label|code|id|name|event)s?(?:id|no|number|name|label|index|code)?"
)
_SPIKE_TIME_NAME = re.compile(r"(?:spike)?time(?:stamp)?s?(?:m?s)?")
_TRIAL_NAME = re.compile(r"(?:trial|sweep)(?:id|no|number|index)?")
_QUALITY_NAME = re.compile(r"(?:unit|cluster)?quality|group|kslabel")
_COMMENT_NAME = re.compile(r"remarks?|notes?|comments?")
_LAYOUT_HINT = (
    "give one column of times from the start of the recording, with a column 'unit' if there are "
    "several cells; or one column of increasing times for each cell"
)


class ColumnLayoutError(InputError):
    """The columns are not spike times. The message does not name the file."""


def read_table_trains(path: Path, decimal: DecimalMark | None = None) -> list[Train]:
    """Return the trains in a text table, a workbook or a Spike2 text export."""
    check_table_file(path, decimal)
    if spike2.is_channel_export(path):
        return spike2.read_trains(path)
    if is_labchart_export(path):
        raise InputError(f"'{path}' is a LabChart export of signals; give the spikes' file first")
    table = read_table(path, decimal)
    if spike2.is_spreadsheet_header(table.names):
        trains = spike2.extract_spreadsheet_trains(table)
    else:
        trains = _extract_named_trains(table)
    return [replace(train, notes=(*train.notes, *table.notes)) for train in trains]


def _extract_named_trains(table: TextTable) -> list[Train]:
    headings = table.names
    if not table.has_header and all(map(table.is_numeric, range(len(headings)))):
        return extract_array_trains(table.get_numbers(allow_missing=True), table.path.stem)
    keys = ["".join(split_words(name)) for name in headings]
    if any(map(_TRIAL_NAME.fullmatch, keys)):
        raise ColumnLayoutError(
            f"it has a trial column, so its times may be relative to each trial; {_LAYOUT_HINT}"
        )
    nonempty = [i for i in range(len(headings)) if not table.is_empty(i)]
    numeric = [i for i in nonempty if table.is_numeric(i)]
    time_names = [headings[i] for i, key in enumerate(keys) if _SPIKE_TIME_NAME.fullmatch(key)]
    if time_names and not any(is_time_name(headings[i]) for i in numeric):
        name = time_names[0]
        raise ColumnLayoutError(f"column '{name}' must hold plain numbers, such as seconds")
    # A column `unit` labels each spike, but a column `unit_1` holds one cell's times.
    unnumbered = [i for i in nonempty if not re.search(r"\d", headings[i])]
    named_labels = [i for i in unnumbered if _LABEL_NAME.fullmatch(keys[i])]
    named_labels = named_labels if set(numeric) - set(named_labels) else []
    textual = [i for i in nonempty if i not in numeric]
    label_columns = named_labels or [i for i in textual if not _COMMENT_NAME.fullmatch(keys[i])]
    quality_columns = [i for i in textual if named_labels and _QUALITY_NAME.fullmatch(keys[i])]
    candidates = [i for i in numeric if i not in label_columns]
    named_times = [i for i in candidates if is_time_name(headings[i])]
    unsampled_times = [i for i in named_times if parse_time_unit(headings[i]) != "samples"]
    named_times = unsampled_times or named_times
    spike_times = [i for i in named_times if _SPIKE_TIME_NAME.fullmatch(keys[i]) and label_columns]
    time_columns = spike_times or named_times or candidates
    if not time_columns or (len(time_columns) > 1 and label_columns):
        raise ColumnLayoutError(
            f"the time column could be any of {format_names(headings)}; name only one time_s"
        )
    unused_names = [headings[i] for i in candidates if i not in time_columns]
    hint = f"Not used: {format_names(unused_names)}. A column of cell labels must be named 'unit'."
    notes = (hint,) if unused_names else ()
    if label_columns:
        values = table.get_numbers(time_columns).ravel()
        label_texts = map(table.get_text, label_columns)
        row_labels = reduce(lambda left, right: left + "/" + right, label_texts).tolist()
        if not table.has_header and set(row_labels) <= set(SECONDS_PER_UNIT):
            raise ColumnLayoutError(
                "its cells hold units; put one unit in a header, such as time_ms"
            )
        trains = split_by_label(values, row_labels, parse_time_unit(headings[time_columns[0]]))
        if not quality_columns:
            return trains
        qualities = dict(zip(row_labels, table.get_text(quality_columns[0]), strict=True))
        return [replace(t, quality=qualities.get(t.name, "").lower() or None) for t in trains]
    names = [headings[i] for i in time_columns]
    trains = _create_column_trains(table.get_numbers(time_columns, allow_missing=True), names)
    return [
        replace(
            train,
            name=train.name if len(names) > 1 or not named_times else table.path.stem,
            unit=parse_time_unit(train.name),
            notes=train.notes + notes,
        )
        for train in trains
    ]


def extract_array_trains(values: FloatArray, name: str) -> list[Train]:
    """Return the trains in a vector, in (time, integer label) rows, or in NaN-padded columns."""
    values = np.atleast_1d(values.squeeze())
    if values.ndim == 1:
        return _create_column_trains(values[:, np.newaxis], [name])
    if values.ndim > 2 or values.shape[1] > len(values):
        raise ColumnLayoutError(f"its rows may be trials or cells; {_LAYOUT_HINT}")
    if is_row_index(values[:, 0]) and not _is_label_column(values[:, 1]):
        return extract_array_trains(values[:, 1:], name)
    labels = [i for i, column in enumerate(values.T) if _is_label_column(column)]
    if values.shape[1] == 2 and len(labels) == 1:
        row_labels = values[:, labels[0]].astype(np.int64).astype(str)
        return split_by_label(values[:, 1 - labels[0]], row_labels.tolist(), None)
    names = [f"{name}:{i + 1}" for i in range(values.shape[1])]
    return _create_column_trains(values, names)


def split_by_label(times: FloatArray, labels: Sequence[str], unit: str | None) -> list[Train]:
    """Return one train for each distinct label, in natural sort order."""
    rows: dict[str, list[int]] = {}
    for row, label in enumerate(labels):
        rows.setdefault(label, []).append(row)
    order = sorted(rows, key=get_natural_sort_key)
    return [Train(label or "unlabelled", times[rows[label]], unit) for label in order]


def _is_label_column(column: FloatArray) -> bool:
    is_integer = (column == np.rint(column)).all() and np.abs(column).max() < 2**53
    return bool(is_integer and 2 * len(np.unique(column)) <= len(column))


def _create_column_trains(values: FloatArray, names: Sequence[str]) -> list[Train]:
    trains = []
    for name, column in zip(names, values.T, strict=True):
        indices = np.flatnonzero(~np.isnan(column))
        if len(names) > 1 and (np.diff(column[indices]) <= 0).any():
            raise ColumnLayoutError(f"column '{name}' does not rise monotonically; {_LAYOUT_HINT}")
        missing_count = indices.max(initial=-1) + 1 - len(indices)  # trailing NaN is padding
        note = f"Missing times in '{name}' were skipped: {missing_count:,}."
        trains.append(Train(name, column[indices], None, notes=(note,) if missing_count else ()))
    return trains
