"""Loads a stream's segments onto one sample axis, with NaN between them."""

import tempfile
from collections.abc import Iterator

import numpy as np

from neurochip.analysis.checks import Floats
from neurochip.common.errors import InputError
from neurochip.io.voltage import Stream

# A longer gap is shortened to this. It exceeds the recovery time after a stimulus in the gap.
MAX_PADDING_S = 0.1
MAX_VALUES_IN_MEMORY = 2**25
_ROWS_PER_READ = 2**16


class SampleAxis:
    """A stream's segments joined by NaN padding, which excludes every sweep that crosses a gap."""

    def __init__(self, stream: Stream) -> None:
        self.stream = stream
        if stream.has_clock_reset:
            raise InputError(
                f"the clock of '{stream.segments[0].path}' resets, so choose with --segment among "
                f"its {stream.format_segments()}"
            )
        self._starts_s, self._stops_s = stream.valid_intervals_s.T
        gaps_s = np.minimum(self._starts_s[1:] - self._stops_s[:-1], MAX_PADDING_S)
        paddings = np.append(0, np.rint(gaps_s * stream.rate_hz).clip(min=1)).astype(np.int64)
        lengths = np.array([segment.length for segment in stream.segments])
        self._stop_indices = (paddings + lengths).cumsum()
        self._first_indices = self._stop_indices - lengths
        self._length = int(self._stop_indices[-1])
        self.start_s = stream.segments[0].start_s
        self.has_gaps = len(lengths) > 1 or stream.source.valid_intervals_s is not None
        note = f"The EMG has gaps or invalid intervals, and {stream.format_segments()}."
        self.notes = [note] if len(lengths) > 1 else []

    def map_times(self, times_s: Floats) -> Floats:
        """Convert times on the file's clock to this axis. Those in a gap stay in its padding."""
        if len(self._starts_s) == 1:
            return times_s
        rate_hz = self.stream.rate_hz
        # A time in a gap is assigned to the next segment.
        segments = self._stops_s[:-1].searchsorted(times_s, "right")
        indices = self._first_indices[segments] + (times_s - self._starts_s[segments]) * rate_hz
        indices = np.maximum(indices, np.append(-np.inf, self._stop_indices)[segments])
        return self.start_s + indices / rate_hz

    def iter_signals(self) -> Iterator[tuple[str, Floats, int]]:
        """Yield each signal's name, its samples, and its count of stored non-finite samples.

        Signals are read in groups that fit in memory. A longer signal uses a memory-mapped file.
        """
        names, group_size = self.stream.names, max(1, MAX_VALUES_IN_MEMORY // self._length)
        for first in range(0, len(names), group_size):
            channels = slice(first, first + group_size)
            shape = (len(names[channels]), self._length)
            with tempfile.TemporaryFile() as file:
                if self._length <= MAX_VALUES_IN_MEMORY:
                    samples = np.empty(shape)
                else:
                    samples = np.memmap(file, np.float64, "w+", shape=shape)
                missing_counts = self._read_channels(samples, channels)
                yield from zip(names[channels], samples, missing_counts, strict=True)

    def _read_channels(self, samples: Floats, channels: slice) -> list[int]:
        missing_counts, index = np.zeros(len(samples), np.int64), 0
        for segment, first_index in zip(self.stream.segments, self._first_indices, strict=True):
            samples[:, index:first_index] = np.nan
            index = first_index
            for start in range(0, segment.length, _ROWS_PER_READ):
                block = segment.read(start, start + _ROWS_PER_READ, channels, allow_missing=True)
                samples[:, index : index + len(block)] = block.T
                if not np.isfinite(block.sum()):
                    missing_counts += np.sum(~np.isfinite(block), axis=0)
                index += len(block)
        return missing_counts.tolist()
