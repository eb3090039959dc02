"""Read trains from a table or from one NumPy array."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from neurochip.common.errors import InputError
from neurochip.io.base.contract import ReadOptions, Train
from neurochip.io.base.variables import map_npy
from neurochip.io.table.trains import ColumnLayoutError, extract_array_trains, read_table_trains


def read_table(path: Path, options: ReadOptions) -> list[Train]:
    with _add_path_to_errors(path):
        return read_table_trains(path, options.decimal)


def read_npy(path: Path, options: ReadOptions) -> list[Train]:
    values = map_npy(path)
    if values.dtype.kind not in "iuf":
        raise InputError(f"'{path}' holds {values.dtype}; save the times as plain numbers")
    with _add_path_to_errors(path):
        return extract_array_trains(np.array(values, float), path.stem)


@contextlib.contextmanager
def _add_path_to_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except ColumnLayoutError as error:
        raise InputError(f"'{path}': {error}") from None
