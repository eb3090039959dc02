"""Convert trains to a signal's clock, and check that the two are consistent."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, get_args

import numpy as np
from numpy.typing import NDArray

from neurochip.common.errors import InputError
from neurochip.common.validation import check_choice
from neurochip.io.base.contract import Train
from neurochip.io.base.intervals import format_span
from neurochip.io.base.names import format_names
from neurochip.io.base.time_units import SECONDS_PER_UNIT, TimeUnit

type TimeRange = tuple[float, float]
TimeZero = Literal["clock", "signal"]

MIN_FITTING_FRACTION = 0.9
MIN_OVERLAP_FRACTION = 0.5
_MIN_COUNT_FOR_UNIT_CHECK = 10
_MIN_COUNT_FOR_ORIGIN_CHECK = 5
TIME_ZERO_HINT = (
    "State their origin: --time-zero signal if they count from the EMG's first sample, or "
    "--time-zero clock if from 0 on the EMG's clock"
)


@dataclass(frozen=True)
class TimeBase:
    """The conversion of raw times to the clock of a signal that covers `span_s`."""

    span_s: TimeRange
    clock_hz: float
    time_zero: TimeZero | None = None

    def convert_times(self, times: NDArray[np.float64], unit: str) -> NDArray[np.float64]:
        time_zero = self.time_zero or get_default_time_zero(unit)
        elapsed_s = times / self.clock_hz if unit == "samples" else times * SECONDS_PER_UNIT[unit]
        return elapsed_s + self.span_s[0] if time_zero == "signal" else elapsed_s

    def measure_fit(self, times: NDArray[np.float64], unit: str) -> tuple[bool, float]:
        """Return whether nearly all `times` are in the span, and the fraction that they cover."""
        times_s = self.convert_times(times, unit)
        inside_s = times_s[_is_inside(times_s, self.span_s)]
        if len(inside_s) < MIN_FITTING_FRACTION * len(times_s):
            return False, 0.0
        return True, float(np.ptp(inside_s)) / (self.span_s[1] - self.span_s[0])


def get_default_time_zero(unit: str | None) -> TimeZero:
    """Return the origin of `unit`: the signal's start for samples, and else 0 on its clock."""
    return "signal" if unit == "samples" else "clock"


def convert_to_seconds(
    train: Train,
    span_s: TimeRange,
    clock_hz: float,
    unit: TimeUnit | None = None,
    time_zero: TimeZero | None = None,
) -> Train:
    """Convert a train to seconds, on the clock of a signal.

    Parameters
    ----------
    train
        The times, in any unit.
    span_s
        The start and stop of the signal, in seconds.
    clock_hz
        The rate of sample counts, unless `train` has its own.
    unit
        The unit of the times, if the file gives none. Without either, times are taken as seconds
        only if they then fall within `span_s`.
    time_zero
        The origin of the times: "signal" for its first sample, or "clock" for 0 on its clock. The
        default is "signal" for samples, and "clock" for other units.

    Returns
    -------
    Train
        `train` in seconds, with a note on each assumption.

    Raises
    ------
    InputError
        If the times are not finite, mostly repeat, or have an unknown unit.
    """
    check_choice("time_unit", unit, get_args(TimeUnit), optional=True)
    check_choice("time_zero", time_zero, get_args(TimeZero), optional=True)
    times, notes = train.times, list(train.notes)
    if not np.isfinite(times).all():
        raise InputError(f"'{train.name}' has times that are missing or infinite; remove them")
    if not (np.diff(times) > 0).all():
        if 2 * len(np.unique(times)) < len(times):
            raise InputError(
                f"most values of '{train.name}' repeat, so it may be counts or a signal; give times"
            )
        notes.append(f"The times of '{train.name}' repeat or are out of order; all were used.")
    base = TimeBase(span_s, train.clock_hz or clock_hz, time_zero)
    known_unit = train.unit or unit
    if unit not in (None, known_unit):
        notes.append(f"The file gives '{train.name}' in {known_unit}, which overrides --time-unit.")
    if known_unit is None and not base.measure_fit(times, "s")[0]:
        fitting = " or ".join(u for u in ("ms", "samples", "us") if base.measure_fit(times, u)[0])
        raise InputError(
            f"the times of '{train.name}' run from {format_span(times.min(), times.max())} with no "
            f"unit, and the EMG from {format_span(*span_s)} s"
            + (f"; they would fit as {fitting}" if fitting else "")
            + ". Give --time-unit s, ms, us or samples"
            + (", and --time-zero signal if they count from the EMG's start" if span_s[0] else "")
        )
    if known_unit is None:
        notes.append("Times with no unit were taken as seconds, as they then fall within the EMG.")
    if known_unit == "samples":
        origin = "on the EMG's clock" if time_zero == "clock" else "at the EMG's start"
        notes.append(f"Times were taken as samples at {base.clock_hz:g} Hz, from 0 {origin}.")
    times_s = base.convert_times(times, known_unit or "s")
    intervals_s = train.valid_intervals_s
    if intervals_s is not None:
        intervals_s = base.convert_times(intervals_s, "s")
    return replace(
        train, times=times_s, unit="s", notes=tuple(notes), valid_intervals_s=intervals_s
    )


def check_time_unit(train: Train, unit: str, base: TimeBase, is_clock_assumed: bool) -> None:
    """Raise if `train` fits the signal badly in `unit`, and well in another unit."""
    times = train.times
    if train.clock_hz or len(times) < _MIN_COUNT_FOR_UNIT_CHECK:
        return
    fits, coverage = base.measure_fit(times, unit)
    if fits and coverage > 0.01:
        return
    units = ["s", "ms", "us", *["samples"] * bool((times == np.rint(times)).all())]
    fitting_units = [other for other in units if base.measure_fit(times, other)[1] > 0.5]
    if unit == "samples" and replace(base, time_zero="clock").measure_fit(times, unit)[1] > 0.5:
        return  # the origin is wrong, not the unit
    if fitting_units:
        alternatives = " or ".join(fitting_units)
        hint = f"They would cover it as {alternatives}: correct the unit or --time-unit"
    elif unit == "samples" and is_clock_assumed and not fits:
        hint = f"If they are not samples at {base.clock_hz:g} Hz, give their rate with --clock"
    else:
        return
    times_s = base.convert_times(times, unit)
    raise InputError(
        f"read as {unit}, the times of '{train.name}' run from "
        f"{format_span(times_s.min(), times_s.max())} s, and the EMG from "
        f"{format_span(*base.span_s)} s. {hint}; --time-zero {get_default_time_zero(unit)} "
        "accepts them as they are"
    )


def format_spans(trains: Sequence[Train], span_s: TimeRange) -> str:
    times_s = _concatenate_times(trains)
    return (
        f"the times of {_format_train_names(trains)} run from "
        f"{format_span(times_s.min(), times_s.max())} s and the EMG from {format_span(*span_s)} s"
    )


def check_overlap(trains: Sequence[Train], span_s: TimeRange) -> None:
    """Raise if `trains`, in seconds, barely overlap `span_s`."""
    times_s, (start_s, stop_s) = _concatenate_times(trains), span_s
    if not len(times_s):
        raise InputError(f"{_format_train_names(trains)} has no times in the EMG")
    overlap_s = min(times_s.max(), stop_s) - max(times_s.min(), start_s)
    if overlap_s < MIN_OVERLAP_FRACTION * min(np.ptp(times_s), stop_s - start_s):
        raise InputError(
            f"{format_spans(trains, span_s)}, so they barely overlap. Check that the files belong "
            f"together, and the time unit and --rate. {TIME_ZERO_HINT}"
        )


def is_shift_excluded(trains: Sequence[Train], span_s: TimeRange, shift_s: float) -> bool:
    """Return whether adding `shift_s` moves times out of `span_s`, and none into it."""
    times_s = _concatenate_times(trains)
    is_inside, is_shifted_inside = (_is_inside(times_s + s, span_s) for s in (0, shift_s))
    # If the times extend beyond the span anyway, a few can cross its edge by chance.
    min_lost_count = 1 if is_inside.all() else _MIN_COUNT_FOR_ORIGIN_CHECK
    lost_count = np.sum(is_inside & ~is_shifted_inside)
    return bool(lost_count >= min_lost_count and not (is_shifted_inside & ~is_inside).any())


def is_shift_indicated(trains: Sequence[Train], span_s: TimeRange, shift_s: float) -> bool:
    """Return whether all times are in `span_s` only after adding `shift_s`."""
    times_s = _concatenate_times(trains)
    is_inside, is_shifted_inside = (_is_inside(times_s + s, span_s) for s in (0, shift_s))
    return bool(is_shifted_inside.all() and not is_inside.all())


def is_displaced(trains: Sequence[Train], span_s: TimeRange) -> bool:
    """Return whether several times are outside `span_s`, though some shift would fit them all."""
    times_s = _concatenate_times(trains)
    outside_count = np.sum(~_is_inside(times_s, span_s))
    return bool(outside_count >= _MIN_COUNT_FOR_ORIGIN_CHECK and np.ptp(times_s) <= np.ptp(span_s))


def _format_train_names(trains: Sequence[Train]) -> str:
    return format_names((train.name for train in trains), 3)


def _concatenate_times(trains: Sequence[Train]) -> NDArray[np.float64]:
    return np.concatenate([train.times for train in trains])


def _is_inside(times_s: NDArray[np.float64], span_s: TimeRange) -> NDArray[np.bool_]:
    return (times_s >= span_s[0]) & (times_s <= span_s[1])
