"""Write a recording as a MAT-file: Neo's `block`, and every table as a struct of columns."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scipy.io
from neo.io import NeoMatlabIO
from numpy.typing import NDArray

from neurochip.common.errors import InputError
from neurochip.io.export.neo_block import create_neo_block
from neurochip.io.export.tables import concatenate_blocks, create_tables, list_signals
from neurochip.io.recording import Recording

MAX_MATLAB_BYTES = 2 * 10**9  # its format holds a variable's size in 32 bits
_MAX_STEM_LENGTH = 56  # leaves room for a suffix within MATLAB's 63 characters


def write_matlab(recording: Recording, path: Path) -> None:
    """Write the variables `block`, `tables` and `column_names` to `path`."""
    signals = list_signals(recording).values()
    sample_count = sum(signal.sample_count * len(signal.inputs) for signal in signals)
    _check_size(4 * sample_count + 12 * len(recording.open_stream("spikes")))
    tables = _read_tables(recording)
    block = create_neo_block(recording, list(recording.phases), ground_truth=True)
    for segment in block.segments:
        for signal in segment.analogsignals:  # Neo writes annotations, but no array annotations
            signal.annotate(channel_names=signal.array_annotations["channel_names"])
    NeoMatlabIO(str(path)).write_block(block)
    del block
    variables: dict[str, Any] = {"tables": {}, "column_names": {}}
    for field, columns in zip(_create_field_names(tables), tables.values(), strict=True):
        fields = _create_field_names(columns)
        variables["tables"][field] = dict(zip(fields, columns.values(), strict=True))
        variables["column_names"][field] = np.array(list(columns), object)
    with path.open("r+b") as file:
        file.seek(0, 2)  # SciPy writes the file's header only at offset 0
        scipy.io.savemat(file, variables, long_field_names=True, oned_as="column")


def _read_tables(recording: Recording) -> dict[str, dict[str, NDArray[Any]]]:
    tables, byte_count = {}, 0
    for name, table in create_tables(recording).items():
        blocks = []
        for block in table.iter_blocks():
            blocks.append({key: _convert_text(values) for key, values in block.items()})
            byte_count += sum(
                values.nbytes // (4 if values.dtype.kind == "U" else 1)  # stored as UTF-8
                for values in blocks[-1].values()
            )
            _check_size(byte_count)
        tables[name] = concatenate_blocks(blocks)
    return tables


def _convert_text(values: NDArray[Any]) -> NDArray[Any]:
    """Convert text to a character matrix. A cell array costs 60 bytes and a call per row."""
    if values.dtype != object:
        return values
    codes, texts = pd.factorize(values)
    return np.array(texts, str)[codes]


def _create_field_names(names: Iterable[str]) -> list[str]:
    """Return a distinct MATLAB identifier for each of `names`."""
    fields: list[str] = []
    for index, name in enumerate(names):
        field = re.sub(r"[^A-Za-z0-9]+", "_", name).strip("_")
        field = (field if field[:1].isalpha() else f"x{field}")[:_MAX_STEM_LENGTH]
        while field in fields:
            field = f"{field}_{index + 1}"
        fields.append(field)
    return fields


def _check_size(byte_count: int) -> None:
    if byte_count > MAX_MATLAB_BYTES:
        raise InputError("This run is over 2 GB, the limit of a .mat file; export it to NWB")
