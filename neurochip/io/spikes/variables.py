"""Read trains from the variables of a MAT or NPZ file."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from neurochip.io.base.contract import ReadOptions, Train
from neurochip.io.base.time_units import is_time_name, parse_time_unit
from neurochip.io.base.variables import (
    EVENT_NAME,
    PREVIEW_LENGTH,
    RATE_NAME,
    get_constant_step,
    is_ascending,
    is_real_array,
    load_variables,
)
from neurochip.io.table.trains import extract_array_trains, split_by_label

MIN_TRAIN_LENGTH = 3  # a shorter variable is a setting
_LABEL_NAME = re.compile(
    r"(spike_?)?(clu|cluster|unit|cell|neuron|label|code|id|channel)s?(_?(ids?|numbers?))?", re.I
)


def read_trains(path: Path, options: ReadOptions) -> Iterator[Train]:
    return _iter_trains(load_variables(path), "", None)


def _iter_trains(value: Any, name: str, unit: str | None) -> Iterator[Train]:
    """Yield every ascending vector, in structs and cell arrays too, except time axes."""
    unit = parse_time_unit(name) or unit
    if isinstance(value, list):
        for number, cell in enumerate(value, 1):
            yield from _iter_trains(cell, f"{name}:{number}", unit)
    elif isinstance(value, dict):
        for key, field in value.items():
            field_name = f"{name}.{key}" if name else key
            if not is_real_array(field):
                yield from _iter_trains(field, field_name, None)
            elif field.ndim == 1:
                for train in _iter_field_trains(value, key, field_name):
                    is_sampled = train.unit == "samples"
                    yield replace(train, clock_hz=_find_clock_rate(value)) if is_sampled else train
            elif field.shape[1:] == (2,):
                yield from _iter_matrix_trains(field, field_name)
    elif is_ascending(value, MIN_TRAIN_LENGTH):
        yield Train(name, np.asarray(value, np.float64), unit)


def _iter_matrix_trains(matrix: Any, name: str) -> Iterator[Train]:
    """Yield the trains of two columns: ascending times, and the integer label of each."""
    preview = matrix[:PREVIEW_LENGTH]
    for times, labels in (preview.T, preview.T[::-1]):
        is_train = is_ascending(times, MIN_TRAIN_LENGTH) and not get_constant_step(times)
        has_labels = (labels == np.rint(labels)).all() and 2 * len(set(labels)) <= len(labels)
        if is_train and has_labels and 2 * len(set(times)) > len(times):
            for train in extract_array_trains(np.asarray(matrix, np.float64), name):
                yield Train(f"{name}:{train.name}", train.times, parse_time_unit(name))


def _find_clock_rate(scope: dict[str, Any]) -> float | None:
    """Return the only rate in `scope`, unless it may belong to a signal there."""
    arrays = {key: value for key, value in scope.items() if is_real_array(value)}
    rates_hz = {float(v) for key, v in arrays.items() if not v.ndim and RATE_NAME.fullmatch(key)}
    lengths = [max(array.shape) for array in arrays.values() if array.ndim]
    train_lengths = [len(a) for a in arrays.values() if is_ascending(a, MIN_TRAIN_LENGTH)]
    has_signal = max(lengths) > max(train_lengths)
    return rates_hz.pop() if len(rates_hz) == 1 and not has_signal else None


def _iter_field_trains(scope: dict[str, Any], key: str, name: str) -> Iterator[Train]:
    """Yield the vector `scope[key]`, split by a label vector of the same length if it has one."""
    vector = scope[key]
    siblings = {
        sibling_key: array
        for sibling_key, sibling in scope.items()
        for array in (sibling if isinstance(sibling, list) else [sibling])
        if sibling_key != key and is_real_array(array) and array.ndim and len(vector) in array.shape
    }
    label_key = next(filter(_LABEL_NAME.fullmatch, siblings), None)
    if siblings and _LABEL_NAME.fullmatch(key):
        return
    has_signal = any(not is_ascending(sibling, MIN_TRAIN_LENGTH) for sibling in siblings.values())
    step = None if label_key or EVENT_NAME.search(key) else get_constant_step(vector)
    if step and (has_signal or (step == 1 and vector[:1][0] in (0, 1) and not is_time_name(key))):
        return  # a time axis, or a list of channel or trial numbers
    if not is_ascending(vector, MIN_TRAIN_LENGTH):
        return
    times, unit = np.asarray(vector, np.float64), parse_time_unit(name)
    if label_key is not None:
        # Spike2 exports four code columns, of which the first is the unit.
        labels = np.asarray(siblings[label_key])
        labels = (labels if len(labels) == len(times) else labels.T).reshape(len(times), -1)[:, 0]
        trains = split_by_label(times, [f"{label:.15g}" for label in labels.tolist()], unit)
        for train in trains:
            yield Train(name if len(trains) == 1 else f"{name}:{train.name}", train.times, unit)
    else:
        note = f"'{name}' was taken as one cell, though a variable beside it may label cells."
        yield Train(name, times, unit, notes=(note,) if has_signal else ())
