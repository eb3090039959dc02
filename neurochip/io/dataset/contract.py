"""The result of every dataset reader, and the selection of its counts and targets by name."""

import fnmatch
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from neurochip.common.errors import SettingError
from neurochip.io.base.names import format_names
from neurochip.io.base.time_units import is_time_name

COLUMN_NUMBERS = re.compile(r"\d+(?:-\d+)?(?:,\d+(?:-\d+)?)*")
_INDEX_NAMES = {"bin", "block", "index", "row", "session", "trial"}


@dataclass(frozen=True)
class Dataset:
    """The inputs and outputs on which decoders are trained and scored."""

    counts: NDArray[np.float64]
    """Spike counts or rates, as rows x units. A row is a bin or a trial."""
    targets: NDArray[Any]
    """Rows x outputs, as numbers or as text."""
    target_names: Sequence[str]
    """The name of each column of `targets`."""
    notes: list[str] = field(default_factory=list)
    """The assumptions that were made about the file, for the user to check."""


def match_names(patterns: Sequence[str], names: Collection[str], option: str) -> list[str]:
    """Return the `names` that `patterns` match. An error names the command's `option`."""
    selected = []
    for pattern in patterns:
        matches = [pattern] if pattern in names else []
        for glob in (pattern.casefold(), f"*[/.]{pattern.casefold()}"):
            matches = matches or [n for n in names if fnmatch.fnmatchcase(n.casefold(), glob)]
        if not matches:
            raise SettingError(option, pattern, f"the file has {format_names(names)}")
        selected += matches
    return list(dict.fromkeys(selected))


def iter_selections(
    patterns: Sequence[str], names: Collection[str], option: str
) -> Iterator[tuple[str, str]]:
    """Yield each matching name with its column numbers: `3-4` for `kin:3-4`, or else empty."""
    for pattern in patterns:
        stem, _, numbers = pattern.rpartition(":")
        if pattern in names or not (stem and COLUMN_NUMBERS.fullmatch(numbers)):
            stem, numbers = pattern, ""
        yield from ((name, numbers) for name in match_names([stem], names, option))


def parse_column_indices(numbers: str, column_count: int, option: str) -> list[int]:
    """Return the zero-based indices of one-based `numbers` such as `1,3-5`."""
    ranges = [list(map(int, part.split("-"))) for part in numbers.split(",")]
    if not all(1 <= bounds[0] <= bounds[-1] <= column_count for bounds in ranges):
        raise SettingError(option, numbers, f"the columns are 1 to {column_count}")
    return [index for bounds in ranges for index in range(bounds[0] - 1, bounds[-1])]


def select_columns(
    name: str, array: NDArray[Any], numbers: str, option: str
) -> dict[str, NDArray[Any]]:
    """Return the columns `numbers` of `array`, or all if it is empty, as `name:1`, `name:2`."""
    count = array.shape[1]
    indices = parse_column_indices(numbers, count, option) if numbers else range(count)
    return {name if count == 1 else f"{name}:{index + 1}": array[:, index] for index in indices}


def is_index_name(name: str) -> bool:
    """Return whether `name` denotes times or row numbers, which are never a default choice."""
    return is_time_name(name) or name.casefold().removesuffix("s") in _INDEX_NAMES


def is_count_array(values: NDArray[Any]) -> bool:
    """Return whether all finite `values` are non-negative integers."""
    finite = values[np.isfinite(values)]
    return bool(((finite >= 0) & (finite == np.round(finite))).all())
