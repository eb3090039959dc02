"""Join the parts of a session: consecutive recordings, each with its own files or segment."""

import itertools
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from neurochip.common.errors import InputError
from neurochip.io.base.clock import JUMP_THRESHOLD_SAMPLES, MAX_DRIFT_S, get_sample_times
from neurochip.io.base.contract import ClockJump, ReadOptions, Source, Train
from neurochip.io.base.names import number_occurrences
from neurochip.io.vendors.signals import create_block_reader

type ReadFile[Item] = Callable[[Path, ReadOptions], list[Item]]


def create_session_readers[Part](
    open_parts: Callable[[Path], Sequence[Part]],
    iter_sources: Callable[[Part, Path], Iterable[Source]],
    iter_trains: Callable[[Part, Path], Iterable[Train]],
) -> tuple[ReadFile[Source], ReadFile[Train]]:
    """Return a format's `read_sources` and `read_trains`, given the readers of one part.

    `iter_sources` and `iter_trains` take a part from `open_parts`, and the path that the user gave.
    """

    def read_sources(path: Path, options: ReadOptions) -> list[Source]:
        return concatenate_sources([list(iter_sources(part, path)) for part in open_parts(path)])

    def read_trains(path: Path, options: ReadOptions) -> list[Train]:
        parts = open_parts(path)
        train_parts = [list(iter_trains(part, path)) for part in parts]
        source_parts = [list(iter_sources(part, path)) for part in parts]
        return concatenate_trains(path, train_parts, source_parts, options.segment)

    return read_sources, read_trains


def concatenate_sources(parts: Sequence[Sequence[Source]]) -> list[Source]:
    """Join the sources of consecutive recordings. Those with the same names form one source."""
    nonempty_parts = ([source for source in part if source.length] for part in parts)
    groups = _group_by_key(nonempty_parts, lambda source: tuple(source.names))
    return [_join_sources(group) if len(group) > 1 else group[0] for group in groups]


def _join_sources(sources: list[Source]) -> Source:
    first, jumps, length = sources[0], list(sources[0].jumps), sources[0].length
    error_message, rate_hz = first.error_message, float(first.rate_hz or 0)
    for previous, source in itertools.pairwise(sources):
        gap_s = source.start_s - get_sample_times(previous, [previous.length])[0]
        if abs(gap_s) * rate_hz > JUMP_THRESHOLD_SAMPLES:
            jumps.append(ClockJump(length, source.start_s))
        jumps += [ClockJump(length + index, time_s) for index, time_s in source.jumps]
        length += source.length
        error_message = error_message or source.error_message
        drift_s = abs(source.length / float(source.rate_hz or 0) - source.length / rate_hz)
        if drift_s > MAX_DRIFT_S or not np.array_equal(source.scale, first.scale):
            error_message = (
                f"its rate or gain changes at {source.start_s:.10g} s; give the file or directory "
                "of one recording"
            )
    read = create_block_reader(
        [source.length for source in sources], lambda index, *rows: sources[index].read(*rows)
    )
    notes = tuple(dict.fromkeys(note for source in sources for note in source.notes))
    return replace(
        first, length=length, read=read, jumps=jumps, notes=notes, error_message=error_message
    )


def concatenate_trains(
    path: Path,
    train_parts: Sequence[Sequence[Train]],
    source_parts: Sequence[Sequence[Source]],
    segment: int | None,
) -> list[Train]:
    """Join the trains of consecutive recordings; if the clock resets, take those of `segment`."""
    spans_s = [_get_span(*part) for part in zip(train_parts, source_parts, strict=True)]
    starts_s, stops_s = np.reshape([span for span in spans_s if span], (-1, 2)).T
    if (starts_s[1:] < stops_s[:-1] - MAX_DRIFT_S).any():
        part_indices = _find_parts_of_segment(source_parts, segment or 0)
        if len(part_indices) != 1:
            raise InputError(
                f"the clock of '{path}' resets between its {len(train_parts)} recordings, so "
                "choose one with --segment, or give the file or directory of one"
            )
        return list(train_parts[part_indices.pop()])
    if len(train_parts) == 1:
        return list(train_parts[0])
    groups = _group_by_key(train_parts, lambda train: train.name)
    return [replace(g[0], times=np.concatenate([t.times for t in g])) for g in groups]


def _get_span(trains: Sequence[Train], sources: Sequence[Source]) -> tuple[float, float] | None:
    if source := next((source for source in sources if source.length), None):
        return source.start_s, get_sample_times(source, [source.length - 1])[0]
    times_s = np.concatenate([[], *(train.times for train in trains)])
    return (times_s.min(), times_s.max()) if len(times_s) else None


def _find_parts_of_segment(source_parts: Sequence[Sequence[Source]], segment: int) -> set[int]:
    """Return the index of the recording that holds `segment`, according to each source."""
    if not any(source_parts):
        return {segment - 1} & set(range(len(source_parts)))
    part_indices = set()
    for source in concatenate_sources(source_parts):
        first_indices = [0, *(jump.sample_index for jump in source.jumps)]
        if 1 <= segment <= len(first_indices):
            lengths = [
                next((other.length for other in part if other.names == source.names), 0)
                for part in source_parts
            ]
            first_index = first_indices[segment - 1]
            part_indices.add(int(np.cumsum(lengths).searchsorted(first_index, "right")))
    return part_indices


def _group_by_key[Item](
    parts: Iterable[Sequence[Item]], get_key: Callable[[Item], Hashable]
) -> Iterable[list[Item]]:
    """Group the items of `parts` by key. A key that repeats in one part starts another group."""
    groups: dict[Hashable, list[Item]] = {}
    for part in parts:
        for key, item in zip(number_occurrences(map(get_key, part)), part, strict=True):
            groups.setdefault(key, []).append(item)
    return groups.values()
