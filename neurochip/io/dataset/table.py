"""Extract a dataset from the columns of a table."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from neurochip.common.errors import InputError
from neurochip.io.base.names import format_names
from neurochip.io.base.time_units import split_words
from neurochip.io.dataset import contract
from neurochip.io.table import TextTable

_TASK_WORDS = {"angle", "class", "condition", "direction", "label", "target"}


def extract_table_dataset(
    table: TextTable, counts: Sequence[str], targets: Sequence[str]
) -> contract.Dataset:
    """Return the columns `counts` and `targets`. An empty list is inferred from the others."""
    names = table.names
    inputs = _find_columns(counts, names, "counts")
    outputs = _find_columns(targets, names, "target")
    task_columns = [i for i, name in enumerate(names) if _TASK_WORDS & set(split_words(name))]
    candidates = {} if inputs and outputs else _read_candidate_columns(table, inputs + outputs)
    inputs = inputs or [
        i for i in candidates if i not in task_columns and contract.is_count_array(candidates[i])
    ]
    others = [i for i in candidates if i not in inputs]
    task_columns = [i for i in task_columns if i not in inputs]
    outputs = outputs or others or (task_columns if len(task_columns) == 1 else [])  # text labels
    # In a table of rates, only the few silent units would look like counts.
    if not inputs or not outputs or len(others) > len(inputs):
        option = "--target" if inputs and not targets else "--counts"
        raise InputError(
            f"select the columns of '{table.path}' with {option}, as names, patterns or "
            f"numbers; it has {format_names(names)}"
        )
    if shared := [names[i] for i in inputs if i in outputs]:
        raise InputError(f"{format_names(shared)} cannot be both counts and target")
    notes = [f"The {len(inputs)} units are the columns {format_names(names[i] for i in inputs)}."]
    if unused := [name for i, name in enumerate(names) if i not in inputs + outputs]:
        notes.append(f"Columns not used: {format_names(unused)}.")
    if all(map(table.is_numeric, outputs)):
        values = table.get_numbers(outputs)
    else:
        values = np.column_stack([table.get_text(i) for i in outputs]).astype(str)
        if (rows := np.flatnonzero((values == "").any(axis=1))).size:
            raise InputError(f"'{table.path}', line {table.lines[rows[0]]}: the label is missing")
    target_names = [names[i] for i in outputs]
    return contract.Dataset(table.get_numbers(inputs), values, target_names, notes + table.notes)


def _find_columns(patterns: Sequence[str], names: Sequence[str], option: str) -> list[int]:
    """Return the indices that `patterns` select, as names, globs or column numbers."""
    indices: list[int] = []
    for pattern in patterns:
        if pattern not in names and contract.COLUMN_NUMBERS.fullmatch(pattern):
            indices += contract.parse_column_indices(pattern, len(names), option)
        else:
            for part in [pattern] if pattern in names else pattern.split(","):
                matches = contract.match_names([part.strip()], names, option)
                indices += [i for i, name in enumerate(names) if name in matches]
    return list(dict.fromkeys(indices))


def _read_candidate_columns(table: TextTable, excluded: list[int]) -> dict[int, Any]:
    """Return the values of each numeric column, except `excluded`, times and counters."""
    columns = [
        i
        for i, name in enumerate(table.names)
        if i not in excluded and table.is_numeric(i) and not contract.is_index_name(name)
    ]
    pairs = zip(columns, table.get_numbers(columns, allow_missing=True).T, strict=True)
    return {
        i: values for i, values in pairs if not (np.diff(values) >= 0).all() or not np.ptp(values)
    }
