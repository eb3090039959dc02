"""Scheduled pulses. The next `QUEUE_LENGTH` are loaded on the chip; the rest are a backlog."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from firmware_sim.state import NEVER, QUEUE_LENGTH
from neurochip.common.errors import InputError

_COLUMNS = {"onset": "i8", "pulses": "i8", "ua": "f8"}
ROW = np.dtype(list(_COLUMNS.items()))


def create_rows(
    samples: ArrayLike, current_ua: ArrayLike | None, single: bool, now: int
) -> NDArray[Any]:
    """Return timetable rows for the arguments of `Chip.schedule`, at sample `now`."""
    onsets = np.ravel(samples)
    if len(onsets) and onsets.dtype.kind not in "iu":
        raise InputError("`samples` must be integers, such as round(time_s * rate_hz).")
    if len(onsets) and onsets.min() < now:
        raise InputError(f"Sample {onsets.min()} has passed: the chip's next sample is {now}.")
    rows = np.empty(len(onsets), ROW)
    rows["onset"], rows["pulses"] = onsets, 1 if single else NEVER
    rows["ua"] = np.inf if current_ua is None else current_ua
    if not (rows["ua"] >= 0).all():
        raise InputError("Each value of `current_ua` must be 0 or more.")
    return rows


def merge_rows(stimulus: Any, *rows: NDArray[Any]) -> NDArray[Any]:
    """Unload the stimulus's rows, and return them with all `rows` in time order."""
    slots = np.arange(stimulus["timetable_start"], stimulus["timetable_end"]) % QUEUE_LENGTH
    loaded = np.empty(len(slots), ROW)
    for column in _COLUMNS:
        loaded[column] = stimulus[f"timetable_{column}"][slots]
    merged = np.concatenate([loaded, *rows])
    merged = merged[np.argsort(merged["onset"], kind="stable")]
    duplicates = merged["onset"][1:][np.diff(merged["onset"]) == 0]
    if len(duplicates):
        raise InputError(f"Sample {duplicates[0]} is in the timetable twice; give each time once.")
    stimulus["timetable_end"] = stimulus["timetable_start"]
    return merged


def load_rows(stimulus: Any, backlog: NDArray[Any]) -> NDArray[Any]:
    """Move rows from `backlog` to the stimulus's ring buffer, and return those that remain."""
    end = stimulus["timetable_end"]
    moved = backlog[: QUEUE_LENGTH - (end - stimulus["timetable_start"])]
    slots = np.arange(end, end + len(moved)) % QUEUE_LENGTH
    for column in _COLUMNS:
        stimulus[f"timetable_{column}"][slots] = moved[column]
    stimulus["timetable_end"] = end + len(moved)
    stimulus["timetable_continues"] = len(moved) < len(backlog)
    stimulus["due"] = 0
    return backlog[len(moved) :]
