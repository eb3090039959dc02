"""The types that every reader of users' files takes and returns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

DecimalMark = Literal["point", "comma"]
type ReadRaw = Callable[[int, int, list[int]], NDArray[Any]]
type Intervals = NDArray[np.float64]
"""Shape (n, 2): start and stop in seconds, sorted and disjoint. The stop is excluded."""


@dataclass(frozen=True)
class ReadOptions:
    """The user's options for a file. Each reader uses the fields that apply to it."""

    decimal: DecimalMark | None = None
    segment: int | None = None
    rate_hz: float | None = None
    channel_count: int | None = None
    dtype: str | None = None


class ClockJump(NamedTuple):
    """A pause or dropped samples: the stored sample at `sample_index` was taken at `time_s`."""

    sample_index: int
    time_s: float


@dataclass(frozen=True)
class Source:
    """Channels that are sampled together. `length` counts stored samples, with no gap filled."""

    names: Sequence[str]
    length: int
    read: ReadRaw
    """Maps (start, stop, ascending columns) to the stored values, as samples x columns."""
    rate_hz: float | None = None
    start_s: float = 0.0
    units: Sequence[str] | None = None
    """Each channel's unit after `scale` and `offset`; empty or None where the file has none."""
    scale: ArrayLike = 1.0
    offset: ArrayLike = 0.0
    notes: tuple[str, ...] = ()
    jumps: Sequence[ClockJump] = ()
    """Each discontinuity of the clock, in order of `sample_index`."""
    valid_intervals_s: Intervals | None = None
    """None if the file marks no time as invalid."""
    is_auxiliary: bool = False
    """True for digital, stimulation and housekeeping channels, which must be chosen by name."""
    default_columns: Sequence[int] | None = None
    """If the path is one file of a session, the columns that this file holds; else None."""
    clock_name: str | None = None
    """Set if the file has clocks that are not synchronized with each other."""
    directory: Path | None = None
    """The directory of the stream's file, if a session has one directory for each stream."""
    error_message: str | None = None
    """The reason that the channels cannot be read. It is raised only if one is selected."""

    def read_column(self, column: int, start: int, stop: int) -> NDArray[Any]:
        """Return the stored values `[start:stop]` of one channel."""
        return np.asarray(self.read(start, stop, [column]))[:, 0]


@dataclass(frozen=True)
class Train:
    """The spike times of one unit, or the times of one edge of one event line or code."""

    name: str
    """The name of the unit, line or code."""
    times: NDArray[np.float64]
    """The times, in `unit`."""
    unit: str | None
    """The time unit: a key of `SECONDS_PER_UNIT`, `samples`, or None where the file gives none."""
    is_event: bool = False
    """True for digital events and markers, and False for spikes."""
    notes: tuple[str, ...] = ()
    """The assumptions that were made about the file."""
    quality: str | None = None
    """The sorter's or curator's label in lower case, such as `good`, `mua` or `noise`."""
    edge: Literal["rising", "falling"] | None = None
    """The edge of a digital line that `times` marks."""
    clock_hz: float | None = None
    """For `samples`: the rate of the sorted file, whose stored samples `times` indexes."""
    valid_intervals_s: Intervals | None = None
    """The intervals in which the train was observed and valid; None for all times."""
    is_auxiliary: bool = False
    """True for a second view of the same events, such as falling edges; chosen only by name."""
    clock_name: str | None = None
    """Set if the file has clocks that are not synchronized with each other."""

    @property
    def is_noise(self) -> bool:
        return self.quality in ("noise", "artifact", "artefact", "invalid", "bad")


def create_column_names(column_count: int, stem: str = "") -> list[str]:
    """Return `1`, `2`, ...; with a `stem`, `emg:1`, `emg:2`, ..., or `emg` for one column."""
    if stem and column_count == 1:
        return [stem]
    return [f"{stem}:{k + 1}" if stem else str(k + 1) for k in range(column_count)]
