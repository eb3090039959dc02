"""Load and classify the variables of MAT and NumPy files."""

import re
import zipfile
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from neurochip.common.errors import InputError
from neurochip.io.base.matlab import LazyArray, load_matlab

PREVIEW_LENGTH = 1000
EVENT_NAME = re.compile(r"stim|pulse|trig|spike|event|onset|ttl", re.I)
RATE_NAME = re.compile(r"(fs|sr|srate|sfreq|rate|sampl(e|ing)_?(rate|freq(uency)?))(_?hz)?", re.I)


def load_variables(path: Path) -> dict[str, Any]:
    """Return the variables of a MAT or NPZ file, in the representation of `load_matlab`."""
    if path.suffix.lower() == ".mat":
        return load_matlab(path)
    arrays = {name: array.squeeze() for name, array in load_npz(path).items()}
    return {
        name: array.astype(str).item() if array.dtype.kind in "SU" and not array.ndim else array
        for name, array in arrays.items()
    }


def load_npz(path: Path) -> dict[str, Any]:
    """Return the arrays of the NPZ file at `path`, by name."""
    with zipfile.ZipFile(path) as zip_file, np.load(path) as archive:
        for member in (name for name in zip_file.namelist() if name.endswith(".npy")):
            with zip_file.open(member) as array_file:
                _check_not_pickled(array_file, f"'{member.removesuffix('.npy')}' in '{path}'")
        return dict(archive)


def map_npy(path: Path) -> Any:
    """Return the memory-mapped array of the `.npy` file at `path`."""
    with path.open("rb") as file:
        _check_not_pickled(file, f"'{path}'")
    return np.load(path, mmap_mode="r")


def _check_not_pickled(file: IO[bytes], label: str) -> None:
    is_version_1 = npy.read_magic(file) == (1, 0)
    read_header = npy.read_array_header_1_0 if is_version_1 else npy.read_array_header_2_0
    if read_header(file)[2].hasobject:
        raise InputError(
            f"{label} is an object array, such as a dict or a ragged list, and unpickling it "
            "could run code; save its contents as separate numeric or text arrays"
        )


def is_real_array(value: Any) -> bool:
    """Return whether `value` is a dense array of real numbers. A sparse matrix is not."""
    return isinstance(value, np.ndarray | LazyArray) and value.dtype.kind in "iuf"


def is_ascending(value: Any, min_length: int) -> bool:
    """Return whether `value` is a vector that increases and never decreases."""
    if not is_real_array(value) or value.ndim != 1 or len(value) < min_length:
        return False
    preview = value[:PREVIEW_LENGTH]  # avoids reading a whole signal from disk
    if not (preview[1:] >= preview[:-1]).all() or preview[-1] == preview[0]:
        return False
    values = np.asarray(value)
    return bool((values[1:] >= values[:-1]).all())


def get_constant_step(value: Any) -> float | None:
    """Return the step of a vector that starts like a time axis, apart from gaps; else None."""
    if not is_real_array(value) or value.ndim != 1 or len(value) < 3:
        return None
    steps = np.diff(value[:PREVIEW_LENGTH].astype(np.float64))
    step = np.median(steps)
    is_regular = np.abs(steps - step) < step / 10
    return float(steps[is_regular].mean()) if is_regular.mean() >= 0.95 else None
