"""Selected channels in physical units: a `Stream`, and each of its segments as a `Voltage`."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from neurochip.common.errors import InputError, SettingError
from neurochip.io.base.clock import MAX_DRIFT_S
from neurochip.io.base.contract import Intervals, Source
from neurochip.io.base.intervals import format_span
from neurochip.io.formats import wrap_reader_errors

VALUES_PER_BLOCK = 2**19
_MAX_LISTED_SEGMENTS = 20


@dataclass(frozen=True, eq=False)
class ChannelReader:
    """Selected columns of sources that share a clock, with their scale to the output unit."""

    groups: list[tuple[Source, list[int]]]
    scale: NDArray[np.float64]
    offset: NDArray[np.float64]

    def read(self, start: int, stop: int, channels: slice) -> tuple[NDArray[np.float64], bool]:
        """Return the scaled samples of consecutive `channels`, and whether all are finite."""
        parts, first_channel = [], 0
        for source, columns in self.groups:
            first, last = (max(n - first_channel, 0) for n in (channels.start, channels.stop))
            if columns[first:last]:
                parts.append(np.asarray(source.read(start, stop, columns[first:last])))
            first_channel += len(columns)
        # Joining rows and transposing is faster than joining columns.
        raw = parts[0] if len(parts) == 1 else np.concatenate([part.T for part in parts]).T
        with np.errstate(invalid="ignore"):
            values = np.multiply(raw, self.scale[channels], order="C")
        if self.offset.any():
            values += self.offset[channels]
        return values, raw.dtype.kind != "f" or bool(np.isfinite(values).all())


@dataclass(frozen=True, eq=False)
class Voltage:
    """Channels over one valid interval with no gap.

    Attributes
    ----------
    path
        The file or directory that was opened.
    names
        The name of each channel.
    rate_hz, start_s
        The clock: sample n is at `start_s + n / rate_hz` seconds.
    length
        The number of samples in each channel.
    unit
        "uV", or else "file units" or the file's unit of a quantity that is not a voltage.
    notes
        The assumptions that were made about the file, and the channels that were omitted.
    """

    path: Path
    names: tuple[str, ...]
    rate_hz: float
    start_s: float
    length: int
    unit: str
    notes: tuple[str, ...]
    _reader: ChannelReader
    _first_index: int

    @property
    def duration_s(self) -> float:
        return self.length / self.rate_hz

    @property
    def stop_s(self) -> float:
        return self.start_s + self.duration_s

    def read(
        self,
        start: int = 0,
        stop: int | None = None,
        channels: slice = slice(None),
        *,
        allow_missing: bool = False,
    ) -> NDArray[np.float64]:
        """Read a range of samples.

        Parameters
        ----------
        start, stop
            The sample indices, as in a slice. The default is all samples.
        channels
            A slice of `names`.
        allow_missing
            Whether to return NaN and infinite samples instead of raising.

        Returns
        -------
        numpy.ndarray
            Samples x channels, in `unit`.

        Raises
        ------
        InputError
            If the file is damaged, or a sample is not finite and `allow_missing` is false.
        """
        start, stop, _ = slice(start, stop).indices(self.length)
        indices = range(len(self.names))[channels]
        if stop <= start or not indices:
            return np.empty((max(0, stop - start), len(indices)))
        rows = self._first_index + start, self._first_index + stop
        with wrap_reader_errors(self.path, "recording"):
            values, is_finite = self._reader.read(*rows, slice(min(indices), max(indices) + 1))
        values = values[:, :: indices.step]
        if not (is_finite or allow_missing):
            self._check_finite(values, start, channels)
        return values

    def blocks(self) -> Iterator[NDArray[np.float64]]:
        """Yield all samples in order, a few megabytes at a time."""
        stored_channel_count = sum(len(source.names) for source, _ in self._reader.groups)
        row_count = max(256, VALUES_PER_BLOCK // stored_channel_count)
        for start in range(0, self.length, row_count):
            yield self.read(start, start + row_count)

    def _check_finite(self, values: NDArray[np.float64], start: int, channels: slice) -> None:
        for row, column in np.argwhere(~np.isfinite(values))[:1]:
            name, time_s = self.names[channels][column], self.start_s + (start + row) / self.rate_hz
            raise InputError(
                f"signal {name!r} of '{self.path}' is {values[row, column]} at "
                f"{time_s:.10g} s: fill or cut out such gaps first"
            )


@dataclass(frozen=True, eq=False)
class Stream:
    """Channels that share a clock and a unit."""

    segments: tuple[Voltage, ...]
    """One `Voltage` for each valid interval."""
    source: Source
    """The first channel's source, whose clock the others share."""

    @property
    def names(self) -> tuple[str, ...]:
        return self.segments[0].names

    @property
    def rate_hz(self) -> float:
        return self.segments[0].rate_hz

    @property
    def unit(self) -> str:
        return self.segments[0].unit

    @property
    def notes(self) -> tuple[str, ...]:
        return self.segments[0].notes

    @property
    def valid_intervals_s(self) -> Intervals:
        return np.array([(segment.start_s, segment.stop_s) for segment in self.segments])

    @property
    def has_clock_reset(self) -> bool:
        """Whether two segments overlap in time, so that a time does not identify a sample."""
        starts_s, stops_s = self.valid_intervals_s.T
        return bool((starts_s[1:] < stops_s[:-1] - max(MAX_DRIFT_S, 1 / self.rate_hz)).any())

    def select_segment(self, segment: int | None) -> Stream:
        """Return a stream with only `segment`, counting from 1; for None, with all segments."""
        if segment is None:
            return self
        if not 1 <= segment <= len(self.segments):
            hint = f"'{self.segments[0].path}' has {self.format_segments()}"
            raise SettingError("segment", segment, hint)
        return replace(self, segments=self.segments[segment - 1 : segment])

    def format_segments(self) -> str:
        """Format the number and the time span of each segment for a message."""
        spans = [
            f"{number} ({format_span(segment.start_s, segment.stop_s)} s)"
            for number, segment in enumerate(self.segments[:_MAX_LISTED_SEGMENTS], 1)
        ]
        ellipsis = ", ..." * (len(self.segments) > _MAX_LISTED_SEGMENTS)
        return f"{len(self.segments)} segment(s): {', '.join(spans)}{ellipsis}"


def find_segments(source: Source, length: int) -> list[tuple[int, int, float]]:
    """Return (first index, length, start time) of each valid interval of `length` samples."""
    assert source.rate_hz is not None
    jumps = [(0, source.start_s), *source.jumps]
    stop_indices = [index for index, _ in source.jumps] + [length]
    segments = []
    for (first_index, start_s), stop_index in zip(jumps, stop_indices, strict=True):
        sample_count = min(stop_index, length) - first_index
        ranges = np.array([[0, sample_count]])
        if source.valid_intervals_s is not None:
            ranges = np.ceil((source.valid_intervals_s - start_s) * source.rate_hz - 1e-6)
            ranges = ranges.clip(0, sample_count).astype(np.int64)
        segments += [
            (first_index + start, stop - start, start_s + start / source.rate_hz)
            for start, stop in ranges[ranges[:, 1] > ranges[:, 0]].tolist()
        ]
    return segments
