"""Build `Train` objects: one for each unit, each edge of a line, and each code."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from neurochip.io.base.clock import get_sample_times
from neurochip.io.base.contract import Source, Train

MAX_CODE_COUNT = 1024
_CHUNK_LENGTH = 1 << 18


def create_unit_train(name: str, times_s: ArrayLike, code: int, noise_code: int = -1) -> Train:
    """Return the train of the sort `code`. In every system, code 0 is unsorted crossings."""
    quality = "unsorted" if code == 0 else "noise" if code == noise_code else None
    return Train(name, np.asarray(times_s, np.float64), "s", quality=quality)


def format_unit_name(channel_name: str, code: int, unit_count: int) -> str:
    return channel_name if unit_count == 1 else f"{channel_name} unit {code}"


def create_edge_trains(name: str, times_s: ArrayLike, is_rising: NDArray[np.bool_]) -> list[Train]:
    """Return the rising edges as `name`, and the falling edges as `name falling`."""
    times = np.asarray(times_s, np.float64)
    return [
        Train(name, times[is_rising], "s", True, edge="rising"),
        Train(f"{name} falling", times[~is_rising], "s", True, edge="falling", is_auxiliary=True),
    ]


def create_code_trains(name: str, times_s: ArrayLike, codes: ArrayLike) -> list[Train]:
    """Return one train for each code, and all the events together as `name`.

    The trains of single codes are the default, unless most values occur once, as a counter's do.
    """
    times = np.asarray(times_s, np.float64)
    values, code_indices, counts = np.unique(codes, return_inverse=True, return_counts=True)
    if len(values) <= 1:
        return [Train(name, times, "s", True)]
    has_codes = 2 * np.sum(counts == 1) <= len(times) and len(values) <= MAX_CODE_COUNT
    note = f"'{name}' holds events with {len(values):,} different values."
    trains = [Train(name, times, "s", True, (note,), is_auxiliary=has_codes)]
    for index, value in enumerate(values.tolist() if len(values) <= MAX_CODE_COUNT else []):
        label = value if isinstance(value, str) else f"code {value:.15g}"
        code_times = times[code_indices == index]
        trains.append(Train(f"{name} {label}", code_times, "s", True, is_auxiliary=not has_codes))
    return trains


def create_line_trains(
    line_names: dict[int, str], times_s: ArrayLike, words: ArrayLike, initial_word: int | None
) -> list[Train]:
    """Return the edges of each bit in `line_names`, for a port that held `words` from `times_s`.

    Without `initial_word`, each line is taken to start at the level that it holds the longest.
    """
    times, trains = np.asarray(times_s, np.float64), []
    for bit, name in line_names.items() if len(times) else ():
        levels = (np.asarray(words, np.int64) >> bit & 1).astype(bool)
        if initial_word is None:
            initial_level = 2 * np.diff(times)[levels[:-1]].sum() > times[-1] - times[0]
        else:
            initial_level = bool(initial_word >> bit & 1)
        is_edge = levels != np.append(initial_level, levels[:-1])
        trains += create_edge_trains(name, times[is_edge], levels[is_edge])
    return trains


def create_port_trains(name: str, times_s: ArrayLike, words: ArrayLike) -> list[Train]:
    """Return the lines of a 16-bit port that logs each change, and its words as auxiliary."""
    line_names = {bit: f"{name} bit {bit}" for bit in range(16)}
    code_trains = [replace(t, is_auxiliary=True) for t in create_code_trains(name, times_s, words)]
    return create_line_trains(line_names, times_s, words, None) + code_trains


def find_changes(
    read_values: Callable[[int, int], NDArray[Any]], length: int
) -> tuple[NDArray[np.int64], NDArray[Any]]:
    """Return the index and value of sample 0, and of each sample that differs from the last."""
    indices, values = [np.zeros(1, np.int64)], [read_values(0, 1)]
    for start in range(0, length - 1, _CHUNK_LENGTH):
        chunk = read_values(start, min(length, start + _CHUNK_LENGTH + 1))
        changes = np.flatnonzero(chunk[1:] != chunk[:-1]) + 1
        indices.append(start + changes)
        values.append(chunk[changes])
    return np.concatenate(indices), np.concatenate(values)


def find_sampled_edges(
    source: Source, read_words: Callable[[int, int], NDArray[Any]], line_names: dict[int, str]
) -> list[Train]:
    """Return the edges of a digital word that is sampled on the clock of `source`."""
    if not source.length:
        return []
    indices, words = find_changes(read_words, source.length)
    return create_line_trains(line_names, get_sample_times(source, indices), words, int(words[0]))
