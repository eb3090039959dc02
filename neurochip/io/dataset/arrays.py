"""Read a dataset from the arrays of a MAT or NPZ file, including those nested in structs."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from neurochip.common.errors import InputError, SettingError
from neurochip.io.base.matlab import load_matlab
from neurochip.io.base.names import format_names
from neurochip.io.base.variables import load_npz
from neurochip.io.dataset.contract import (
    Dataset,
    is_count_array,
    is_index_name,
    iter_selections,
    match_names,
    select_columns,
)
from neurochip.io.formats import wrap_reader_errors

AXES = ("units", "trials", "labels")
MIN_ROW_COUNT = 10  # a shorter array is a setting


def read_array_dataset(path: Path, counts: Sequence[str], targets: Sequence[str]) -> Dataset:
    """Return the arrays `counts` and `targets`. An empty list is inferred from the others."""
    arrays = _load_arrays(path)
    matrices = {name: a.reshape(len(a), -1) for name, a in arrays.items() if a.ndim <= 2}

    def select_default(candidates: list[str]) -> list[tuple[str, str]]:
        if len(candidates) != 1:
            contents = ", ".join(f"'{n}' {' x '.join(map(str, arrays[n].shape))}" for n in arrays)
            raise InputError(
                f"'{path}' needs a matrix of counts, and an array to decode with a row for each of "
                f"its bins or trials. Name them with --counts and --target; it has "
                f"{contents[:600] or f'no array of {MIN_ROW_COUNT} rows or more'}"
                + f". For 3-D counts, give their order, as in --axes {','.join(AXES)}"
                * (len(matrices) < len(arrays))
            )
        return [(candidates[0], "")]

    outputs = list(iter_selections(targets, matrices, "target"))
    numeric = [
        name
        for name, array in matrices.items()
        if min(array.shape) > 1 and array.dtype.kind != "U" and name not in dict(outputs)
    ]
    inputs = list(iter_selections(counts, matrices, "counts")) or select_default(
        [name for name in numeric if is_count_array(matrices[name])]
        or [name for name in numeric if not (matrices[name] < 0).any()]
    )
    shape = matrices[inputs[0][0]].shape
    others = [n for n in matrices if n not in dict(inputs) and not is_index_name(n.split(".")[-1])]
    outputs = outputs or select_default(
        [name for name in others if max(matrices[name].shape) in shape] or others
    )
    row_count = max(matrices[outputs[0][0]].shape)
    notes = [f"The counts are {format_names(name for name, _ in inputs)}."]

    def collect_columns(selections: list[tuple[str, str]], option: str) -> dict[str, NDArray[Any]]:
        columns: dict[str, NDArray[Any]] = {}
        for name, numbers in selections:
            array = matrices[name]
            if row_count not in array.shape:
                raise InputError(
                    f"the lengths differ: '{outputs[0][0]}' has {row_count} rows, but '{name}' is "
                    f"{array.shape[0]} x {array.shape[1]}. Each needs one row per bin or trial"
                )
            if len(array) != row_count:
                array = array.T
                notes.append(f"'{name}' was transposed, to have {row_count:,} rows.")
            columns |= select_columns(name, array, numbers, option)
        for name, column in columns.items():
            if column.dtype.kind == "f" and (rows := np.flatnonzero(~np.isfinite(column))).size:
                raise InputError(
                    f"'{name}' has NaN or inf in {rows.size:,} rows, first in row {rows[0] + 1}; "
                    "fill them in, or remove those rows or that column"
                )
        return columns

    units, values = collect_columns(inputs, "counts"), collect_columns(outputs, "target")
    if invalid := [name for name in units if name in values or units[name].dtype.kind == "U"]:
        raise InputError(f"{format_names(invalid)} cannot be counts: it is text, or also a target")
    matrix = np.column_stack(list(units.values())).astype(float)
    return Dataset(matrix, np.column_stack(list(values.values())), list(values), notes)


def read_3d_dataset(path: Path, counts: Sequence[str], axes: Sequence[str]) -> Dataset:
    """Return one row for each trial of a 3-D array, whose axes are `AXES` in the order `axes`."""
    if sorted(axes) != sorted(AXES):
        hint = f"name the three axes in their order, as in {','.join(AXES)}"
        raise SettingError("axes", ",".join(axes), hint)
    arrays = {name: array for name, array in _load_arrays(path).items() if array.ndim == 3}
    if not arrays or len(names := match_names(counts or ["*"], arrays, "counts")) > 1:
        hint = f"name it with --counts: {format_names(arrays)}" if arrays else "it has none"
        raise InputError(f"--axes needs one 3-D array in '{path}'; {hint}")
    array = arrays[names[0]].transpose([axes.index(axis) for axis in reversed(AXES)])
    if array.dtype.kind == "U":
        raise InputError(f"'{names[0]}' cannot be counts: it is text")
    label_count, trial_count, unit_count = array.shape
    rows = array.reshape(-1, unit_count).astype(float)
    labels = np.repeat(np.arange(1, label_count + 1), trial_count)
    is_trial = ~np.isnan(rows).all(axis=1)  # labels with fewer trials are padded
    note = f"'{names[0]}' has {label_count} labels, numbered from 1, of up to {trial_count} trials."
    return Dataset(rows[is_trial], labels[is_trial, None], ["label"], [note])


def _load_arrays(path: Path) -> dict[str, NDArray[Any]]:
    """Return each array of at least `MIN_ROW_COUNT` rows, under a name such as `data.rate`."""
    load_arrays = load_matlab if path.suffix.lower() == ".mat" else load_npz
    with wrap_reader_errors(path, "MAT or NPZ"):
        return dict(_iter_arrays(load_arrays(path)))


def _iter_arrays(value: Any, name: str = "") -> Iterator[tuple[str, NDArray[Any]]]:
    from scipy.sparse import issparse

    if isinstance(value, dict):
        for field, field_value in value.items():
            yield from _iter_arrays(field_value, f"{name}.{field}" if name else field)
    elif isinstance(value, list):
        if len(value) == 1:
            yield from _iter_arrays(value[0], name)
        elif all(isinstance(cell, str) and cell for cell in value):
            yield from _iter_arrays(np.strings.strip(np.array(value, str)), name)
    elif max(getattr(value, "shape", ()), default=0) >= MIN_ROW_COUNT:
        array = value.toarray() if issparse(value) else np.asarray(value)
        if array.dtype.kind == "S":
            array = np.strings.decode(array, "utf-8")
        if array.dtype.kind in "biufU" and array.size:
            yield name, array
