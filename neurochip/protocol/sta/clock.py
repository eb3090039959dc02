"""Converts the triggers of `neurochip sta` to the EMG's clock, or raises if that is ambiguous."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from neurochip.common.errors import InputError, SettingError
from neurochip.io.base.clock import MAX_DRIFT_S, get_sample_times
from neurochip.io.base.contract import ReadOptions, Source, Train
from neurochip.io.base.time_units import TimeUnit
from neurochip.io.formats import find_format, read_content
from neurochip.io.spikes.alignment import (
    TIME_ZERO_HINT,
    TimeBase,
    TimeRange,
    TimeZero,
    check_overlap,
    check_time_unit,
    convert_to_seconds,
    format_spans,
    get_default_time_zero,
    is_displaced,
    is_shift_excluded,
    is_shift_indicated,
)
from neurochip.io.voltage import Stream


def compute_time_span(streams: Sequence[Stream]) -> TimeRange:
    """Return the times from the first stored sample of `streams` to the end of the last."""
    edges_s: list[float] = []
    for stream in streams:
        edges_s.extend(stream.valid_intervals_s.flat)
        edges_s.extend(get_sample_times(stream.source, [0, stream.source.length]))
    return float(np.min(edges_s)), float(np.max(edges_s))


def find_sorted_source(path: Path, train: Train, emg_path: Path) -> Source | None:
    """Return the stream of the EMG's session whose samples the sorter output in `path` indexes."""
    if not (train.clock_hz and find_format(emg_path, "sources")[0].has_clock):
        return None
    sources = read_content(emg_path, "sources", ReadOptions())
    sources = [source for source in sources if _matches_sorter_rate(source, train)]
    sources = [
        source
        for source in sources
        if source.directory and path.resolve().is_relative_to(source.directory.resolve())
    ] or sources
    if not sources:
        return None
    times_s = [get_sample_times(source, [0, train.times.max()]) for source in sources]
    if np.ptp(times_s, axis=0).max() > MAX_DRIFT_S:
        raise InputError(
            f"'{emg_path}' has several streams at {train.clock_hz:g} Hz whose samples were taken "
            f"at different times. Move '{path}' into the directory of the stream that was sorted, "
            "or give --time-zero signal to count from each signal's first sample"
        )
    return sources[0]


def _matches_sorter_rate(source: Source, train: Train) -> bool:
    """Return whether `source` has the rate of the file that `train` was sorted from."""
    rate_hz, clock_hz = source.rate_hz, train.clock_hz
    return bool(
        source.length and rate_hz and clock_hz and math.isclose(rate_hz, clock_hz, rel_tol=1e-4)
    )


def _get_start_tolerance_s(stream: Stream) -> float:
    """Return the largest start offset that 1-based sample numbers or staggered channels explain."""
    return max(MAX_DRIFT_S, 1.5 / stream.rate_hz)


@dataclass(frozen=True)
class TriggerClock:
    """The user's options for trigger times, and the time span of the EMG."""

    span_s: TimeRange
    """The span of all the selected signals."""
    time_unit: TimeUnit | None
    clock_hz: float | None
    time_zero: TimeZero | None
    segment: int | None
    sorted_source: Source | None
    """The result of `find_sorted_source`."""

    def convert_train(self, train: Train, stream: Stream) -> Train:
        """Return `train` in seconds, on the clock of `stream`, which has all its segments."""
        unit = train.unit or self.time_unit
        clock_hz, span_s = self.clock_hz or stream.rate_hz, self.span_s
        if train.clock_hz and self.clock_hz:
            if not math.isclose(self.clock_hz, train.clock_hz, rel_tol=1e-3):
                hint = f"the triggers' file specifies {train.clock_hz:g} Hz, so omit --clock"
                raise SettingError("clock_hz", self.clock_hz, hint)
            train = replace(train, clock_hz=self.clock_hz)  # the file's rate may be nominal
        if unit == "samples" and self.time_zero != "clock":
            if _matches_sorter_rate(source := self.sorted_source or stream.source, train):
                return self._convert_sample_indices(train, source, stream)
            span_s = self._get_sample_span(train, stream)
        elif self.time_zero == "signal" and self.segment:
            span_s = tuple(stream.select_segment(self.segment).valid_intervals_s[0])
        return convert_to_seconds(train, span_s, clock_hz, self.time_unit, self.time_zero)

    def check_trains(
        self, path: Path, trains: list[Train], stream: Stream, *, follows_triggers: bool = False
    ) -> list[str]:
        """Raise if the `trains` of `path` may not be on the EMG's clock; return any assumptions.

        With `follows_triggers`, they have the origin of the triggers unless they contradict it.
        """
        emg_path = stream.segments[0].path
        file_has_clock = find_format(path, "trains")[0].has_clock
        if file_has_clock and path == emg_path:
            return []
        emg_has_clock = find_format(emg_path, "sources")[0].has_clock
        converted = [self.convert_train(train, stream) for train in trains]
        units = [train.unit or self.time_unit or "s" for train in trains]
        if all(self.time_zero == get_default_time_zero(unit) for unit in units):
            return []  # the user has confirmed the default origin
        for train, unit in [] if file_has_clock else zip(trains, units, strict=True):
            is_sampled = unit == "samples" and not train.clock_hz
            span_s = self._get_sample_span(train, stream) if is_sampled else self.span_s
            base = TimeBase(span_s, self.clock_hz or stream.rate_hz, self.time_zero)
            check_time_unit(train, unit, base, is_clock_assumed=self.clock_hz is None)
        check_overlap(converted, self.span_s)
        if self.time_zero or (self.sorted_source and trains[0].clock_hz):
            return []
        notes = []
        if abs(self.span_s[0]) > _get_start_tolerance_s(stream):
            # A format with a clock, and a sorter, define the origin of their times.
            is_origin_defined = file_has_clock or bool(trains[0].clock_hz) or follows_triggers
            notes = self._check_origin(converted, "samples" in units, is_origin_defined)
        elif file_has_clock and not emg_has_clock:
            notes = self._check_recording_start(path, converted)
        if not (file_has_clock and emg_has_clock) and is_displaced(converted, self.span_s):
            raise InputError(
                f"{format_spans(converted, self.span_s)}, so one file may have lost its start "
                "time. Save the EMG with a time vector on the triggers' clock; if the times are "
                f"right as they are, give --time-zero {get_default_time_zero(units[0])}"
            )
        return notes

    def _check_origin(
        self, trains: list[Train], is_in_samples: bool, is_origin_defined: bool
    ) -> list[str]:
        """Raise if `trains` may count from the other origin of an EMG that does not start at 0."""
        start_s = self.span_s[0]
        shift_s = -start_s if is_in_samples else start_s
        if is_origin_defined:
            is_ambiguous = is_shift_indicated(trains, self.span_s, shift_s)
        else:
            is_ambiguous = not is_shift_excluded(trains, self.span_s, shift_s)
        if is_ambiguous:
            raise InputError(
                f"{format_spans(trains, self.span_s)}, so they may not share a time origin. "
                + TIME_ZERO_HINT
            )
        if is_origin_defined or is_in_samples:
            return []
        return [
            f"The EMG starts at {start_s:.10g} s on its file's clock, and the triggers were taken "
            "to be on that clock; --time-zero signal counts them from its start."
        ]

    def _check_recording_start(self, path: Path, trains: list[Train]) -> list[str]:
        """Raise if the EMG, which starts at 0, may start with the later signals of `path`."""
        try:
            sources = read_content(path, "sources", ReadOptions())
        except InputError:
            return []
        start_s = min((source.start_s for source in sources if source.length), default=0.0)
        if abs(start_s) < MAX_DRIFT_S:
            return []
        cause = f"The recording in '{path}' starts at {start_s:.10g} s on its clock"
        if not is_shift_excluded(trains, self.span_s, -start_s):
            raise InputError(
                f"{cause}; {format_spans(trains, self.span_s)}. If the EMG starts with that "
                "recording, save it with its start time; if it starts at 0 on that clock, give "
                "--time-zero clock"
            )
        return [f"{cause}, and the EMG was taken to start at 0 on that clock."]

    def _convert_sample_indices(self, train: Train, source: Source, stream: Stream) -> Train:
        """Convert a sorter's indices, which count the stored samples of `source` across gaps."""
        indices = train.times
        if self.segment and stream.has_clock_reset:  # other segments have the same times
            first_indices = [jump.sample_index for jump in source.jumps]
            indices = indices[np.searchsorted(first_indices, indices, "right") == self.segment - 1]
        notes = (*train.notes, f"Times were taken as sample indices of {source.names[0]!r}.")
        times_s = get_sample_times(source, indices)
        return replace(train, times=times_s, unit="s", notes=notes, clock_name=source.clock_name)

    def _get_sample_span(self, train: Train, stream: Stream) -> TimeRange:
        """Return the span from whose start the samples of `train` count."""
        jumps = stream.source.jumps
        start_delay_s = stream.source.start_s - self.span_s[0]
        if not self.time_zero and start_delay_s > _get_start_tolerance_s(stream):
            raise InputError(
                f"the times of '{train.name}' are in samples, and {stream.names[0]!r} starts "
                f"{start_delay_s:.10g} s after another chosen signal: give times in seconds, or "
                "choose with --signal those that start where the samples do"
            )
        if not jumps:
            return compute_time_span([stream])
        if self.segment is None or (train.clock_hz and self.segment > 1):
            raise InputError(
                f"the times of '{train.name}' are in samples, which do not show where the EMG's "
                f"gap before {jumps[0].time_s:.10g} s falls: give times in seconds, or give "
                "--segment and samples that count from that segment's start"
            )
        start_s, stop_s = stream.select_segment(self.segment).valid_intervals_s[0]
        return float(start_s), float(stop_s)
