"""Matching, exclusion and correlation of event times."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from neurochip.analysis.checks import (
    Floats,
    Indices,
    TooLittleDataError,
    Window,
    check_window,
    compute_lags,
    validate_numbers,
)
from neurochip.common.validation import check_positive, check_range

_ROUNDING_S = 1e-9  # keeps rounding error from moving a time on a sampling grid across a limit


@dataclass(frozen=True)
class EventMatch:
    """A one-to-one matching of events. Indices refer to the input order.

    Attributes
    ----------
    true_of_detected
        For each detected event, the index of the matching true event, or -1.
    detected_of_true
        For each true event, the index of the matching detected event, or -1.
    """

    true_of_detected: Indices
    detected_of_true: Indices

    @property
    def hit_count(self) -> int:
        """The number of matched pairs."""
        return int(np.count_nonzero(self.true_of_detected >= 0))

    @property
    def precision(self) -> float:
        """The fraction of detected events that are true. NaN if none was detected."""
        return self._compute_hit_fraction(len(self.true_of_detected))

    @property
    def recall(self) -> float:
        """The fraction of true events that were detected. NaN if there were none."""
        return self._compute_hit_fraction(len(self.detected_of_true))

    def _compute_hit_fraction(self, event_count: int) -> float:
        return self.hit_count / event_count if event_count else math.nan


def match_events(
    detected_s: ArrayLike, true_s: ArrayLike, tolerance_s: float = 0.001
) -> EventMatch:
    """Match as many detected events as possible to true events, one to one.

    Parameters
    ----------
    detected_s, true_s
        Event times in s, in any order.
    tolerance_s
        The maximum time difference within a pair, in s.

    Returns
    -------
    EventMatch

    Raises
    ------
    InputError
        If a time is not finite, or `tolerance_s` is negative.
    """
    from neurochip.analysis.kernels import match_sorted_events

    check_range("tolerance_s", tolerance_s, 0)
    detected, true = validate_numbers(detected_s, "detected_s"), validate_numbers(true_s, "true_s")
    detected_order, true_order = detected.argsort(kind="stable"), true.argsort(kind="stable")
    matches = np.full(len(detected), -1)
    match_sorted_events(
        detected[detected_order], true[true_order], tolerance_s + _ROUNDING_S, matches
    )
    detected_indices, true_indices = detected_order[matches >= 0], true_order[matches[matches >= 0]]
    match = EventMatch(np.full(len(detected), -1), np.full(len(true), -1))
    match.true_of_detected[detected_indices] = true_indices
    match.detected_of_true[true_indices] = detected_indices
    return match


def away_from(times_s: ArrayLike, stimulus_times_s: ArrayLike, window_ms: Window) -> Floats:
    """Select the times that have no stimulus within a window around them.

    Parameters
    ----------
    times_s, stimulus_times_s
        The candidate times and the stimulus times, in s.
    window_ms
        The first and last lag from a candidate time, in ms; negative before it.

    Returns
    -------
    ndarray
        The selected `times_s`, in their order.

    Raises
    ------
    InputError
        If a time is not finite, or `window_ms` is invalid.
    """
    check_window("window_ms", window_ms)
    times = validate_numbers(times_s, "times_s")
    stimuli = np.sort(validate_numbers(stimulus_times_s, "stimulus_times_s"))
    first = np.searchsorted(stimuli, times + window_ms[0] / 1000 - _ROUNDING_S)
    stop = np.searchsorted(stimuli, times + window_ms[1] / 1000 + _ROUNDING_S)
    return times[first == stop]


@dataclass(frozen=True)
class Correlogram:
    """A histogram of the lags from reference events to target events.

    Attributes
    ----------
    lags_ms
        The center of each bin, in ms; positive where the target follows the reference.
    counts
        The number of event pairs in each bin.
    rate_hz
        The target's firing rate at each lag, in Hz.
    """

    lags_ms: Floats
    counts: Indices
    rate_hz: Floats


def correlogram(
    reference_s: ArrayLike,
    target_s: ArrayLike | None = None,
    window_ms: Window = (-50.0, 50.0),
    bin_ms: float = 1.0,
) -> Correlogram:
    """Compute a cross-correlogram or an autocorrelogram.

    Parameters
    ----------
    reference_s
        The reference times, in s.
    target_s
        The target times, in s. None gives the autocorrelogram, without each event's zero lag.
    window_ms
        The first and last lag, in ms.
    bin_ms
        The bin width, in ms.

    Returns
    -------
    Correlogram

    Raises
    ------
    TooLittleDataError
        If `reference_s` is empty.
    InputError
        If an argument is invalid.
    """
    from neurochip.analysis.kernels import count_lags

    check_positive("bin_ms", bin_ms)
    bins = compute_lags(window_ms, 1000 / bin_ms)
    reference = np.sort(validate_numbers(reference_s, "reference_s"))
    target = reference if target_s is None else np.sort(validate_numbers(target_s, "target_s"))
    if not len(reference):
        raise TooLittleDataError("there are no reference events")
    bin_s = bin_ms / 1000
    counts = np.zeros(len(bins), np.int64)
    count_lags(reference, target, (bins.start - 0.5) * bin_s - _ROUNDING_S, bin_s, counts)
    if target_s is None and 0 in bins:
        counts[bins.index(0)] -= len(reference)
    return Correlogram(np.array(bins) * float(bin_ms), counts, counts / (len(reference) * bin_s))
