"""Selects the triggers and the stimuli of `neurochip sta`."""

import fnmatch
from collections.abc import Sequence
from pathlib import Path

from neurochip.common.errors import InputError, SettingError
from neurochip.common.paths import StrPath, expand_user_path
from neurochip.io.base.contract import DecimalMark, Train
from neurochip.io.base.names import format_names
from neurochip.io.spikes import read_trains


def select_triggers(
    path: Path, trains: list[Train], patterns: Sequence[str] | str
) -> tuple[list[Train], list[str]]:
    """Return the matching trains and notes. The default is the units, or else the events."""
    if not trains:
        raise InputError(f"'{path}' contains only the times of the stimuli")
    notes = []
    if patterns:
        names = set()
        for pattern in [patterns] if isinstance(patterns, str) else patterns:
            if not (matches := _match_pattern(trains, pattern)):
                raise InputError(
                    f"'{path}' has no trigger '{pattern}'; it has {_format_train_names(trains)}"
                )
            names |= {train.name for train in matches}
        selected = [train for train in trains if train.name in names]
    else:
        defaults = _filter_defaults(trains)
        if not defaults:
            raise InputError(
                f"'{path}' holds only noise units or falling edges; to use one, name it with "
                f"--trigger: {_format_train_names(trains)}"
            )
        selected = [train for train in defaults if not train.is_event] or defaults
        if noise := [train for train in trains if train.is_noise]:
            notes.append(f"Units labeled as noise were left out: {_format_train_names(noise)}.")
        if not selected[0].is_event and (events := [t for t in defaults if t.is_event]):
            notes.append(
                f"Event trains, which --trigger can choose: {_format_train_names(events)}."
            )
    if multi_unit := [train for train in selected if train.quality in ("mua", "unsorted")]:
        notes.append(f"Labeled as multi-unit or unsorted: {_format_train_names(multi_unit)}.")
    return selected, notes


def select_stimuli(
    source: StrPath | None, trains: list[Train], decimal: DecimalMark | None, segment: int | None
) -> list[Train]:
    """Return those of `trains` that `source` names, or else the trains of the file `source`."""
    if source is None:
        return []
    if named := [train for train in trains if train.name == source]:
        return named
    if expand_user_path(source).exists():
        file_trains = _filter_defaults(read_trains(source, decimal, segment))
        return [train for train in file_trains if train.is_event] or file_trains
    if matches := _match_pattern(trains, str(source)):
        return matches
    hint = f"give a file of times, or one of {_format_train_names(trains)}"
    raise SettingError("stimuli", str(source), hint)


def _filter_defaults(trains: list[Train]) -> list[Train]:
    return [train for train in trains if not (train.is_noise or train.is_auxiliary)]


def _match_pattern(trains: list[Train], pattern: str) -> list[Train]:
    """Return the matching trains. Noise and auxiliary trains match only if no others do."""
    matches = [train for train in trains if train.name == pattern] or [
        train for train in trains if fnmatch.fnmatchcase(train.name.casefold(), pattern.casefold())
    ]
    return _filter_defaults(matches) or matches


def _format_train_names(trains: list[Train]) -> str:
    return format_names([train.name for train in trains])
