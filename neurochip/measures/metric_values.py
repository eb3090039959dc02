"""Metric values that carry a null reason or a standard error. Both types are floats."""

import math
from collections.abc import Iterable
from typing import Self

from neurochip.io.recording import Recording

# Our assumption. With 10 events, a proportion's 95 % interval is still about +/- 0.3 wide.
MIN_PROPORTION_COUNT = 10


class NullMetric(float):
    """NaN, with the reason why the data support no value. Arithmetic discards the reason.

    NaN is truthy, so `check_precondition() or value` gives the null or else the value.
    """

    reason: str

    def __new__(cls, reason: str) -> Self:
        value = super().__new__(cls, math.nan)
        value.reason = reason
        return value


class MetricEstimate(float):
    """A value with its standard error within one run. Arithmetic discards the error."""

    standard_error: float

    def __new__(cls, value: float, standard_error: float = math.nan) -> Self:
        estimate = super().__new__(cls, value)
        estimate.standard_error = float(standard_error)
        return estimate


NO_TEST = NullMetric("the protocol needs a test phase on each side of its conditioning")


def find_null(*values: object) -> NullMetric | None:
    """Return the first of `values` that is a `NullMetric`, or None."""
    return next((value for value in values if isinstance(value, NullMetric)), None)


def check_count(count: int, min_count: int, noun: str) -> NullMetric | None:
    """Return a null if `count` of the plural `noun` is below `min_count`, and otherwise None."""
    if count < min_count:
        return NullMetric(f"too few {noun}: {count}, and at least {min_count} are required")
    return None


def check_finished(recording: Recording, phases: Iterable[str]) -> NullMetric | None:
    """Return a null for the first of `phases` that `recording` does not fully contain, or None."""
    for phase in phases:
        if phase not in recording.phases:
            return NullMetric(f"the recording ends before phase '{phase}'")
        start_s, stop_s = recording.get_span(phase)
        if stop_s < (planned_stop_s := recording.about["phases"][phase]["stop_s"]):
            return NullMetric(
                f"phase '{phase}' is unfinished: {stop_s - start_s:,.6g} of "
                f"{planned_stop_s - start_s:,.6g} s are recorded"
            )
    return None
