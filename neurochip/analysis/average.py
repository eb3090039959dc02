"""Spike- and stimulus-triggered averages."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from neurochip.analysis.checks import (
    Floats,
    Indices,
    Signal,
    TooLittleDataError,
    Window,
    compute_lags,
    validate_numbers,
    validate_signal,
)
from neurochip.analysis.sweeps import (
    broadcast_offset,
    find_sweep_starts,
    iter_flat_batches,
    select_finite_sweeps,
)

DEFAULT_WINDOW_MS = (-30.0, 50.0)
ALL_NAN_MESSAGE = "every sweep contains NaN; fill the gaps or drop that channel"


@dataclass(frozen=True)
class TriggeredAverage:
    """The average of a signal around triggers.

    Attributes
    ----------
    lags_ms
        The lag of each sample from the trigger, in ms.
    mean
        The average, as lags or lags x channels, in the signal's unit.
    sem
        The standard error of `mean`, assuming independent sweeps. NaN for one sweep.
    count
        The number of sweeps. Those that extend beyond the signal or contain NaN are excluded.
    """

    lags_ms: Floats
    mean: Floats
    sem: Floats
    count: int


class SweepMoments:
    """Running sums of sweeps and of their squares."""

    def __init__(
        self, lags: range, rate_hz: float, signal: Signal, rectify: bool, offset: ArrayLike
    ) -> None:
        self._lags_ms = np.array(lags) * 1000 / rate_hz
        self._shape = (len(lags), *signal.shape[1:])
        self._rectify = bool(rectify)
        self._offset = broadcast_offset(offset, self._shape)
        self._origin, self._sums, self._squares = np.zeros((3, math.prod(self._shape)))
        self.count = 0

    def add_sweeps(self, signal: Signal, starts: Indices) -> None:
        from neurochip.analysis.kernels import add_moments

        length = len(self._lags_ms)
        if len(starts) and not self.count:
            first = signal[starts[0] : starts[0] + length].ravel() - self._offset
            self._origin[:] = np.abs(first) if self._rectify else first
        for batch in iter_flat_batches(signal, starts, length):
            add_moments(
                *batch, self._offset, self._rectify, self._origin, self._sums, self._squares
            )
        self.count += len(starts)

    def compute_average(self) -> TriggeredAverage:
        with np.errstate(divide="ignore", invalid="ignore"):
            shift = self._sums / self.count
            squared_deviations = np.maximum(self._squares - self._sums * shift, 0)
            sem = np.sqrt(squared_deviations / (self.count * (self.count - 1)))
            mean = self._origin + shift
        return TriggeredAverage(
            self._lags_ms, mean.reshape(self._shape), sem.reshape(self._shape), self.count
        )


def triggered_average(
    times_s: ArrayLike,
    signal: ArrayLike,
    rate_hz: float,
    window_ms: Window = DEFAULT_WINDOW_MS,
    start_s: float = 0.0,
    *,
    rectify: bool = False,
    offset: ArrayLike = 0.0,
) -> TriggeredAverage:
    """Average a signal around the sample nearest to each trigger.

    Parameters
    ----------
    times_s
        The trigger times, in s.
    signal
        Samples, or samples x channels, in any unit.
    rate_hz
        The sampling rate, in Hz.
    window_ms
        The first and last lag, in ms; negative before the trigger.
    start_s
        The time of the first sample, in s.
    rectify
        Whether to average absolute values.
    offset
        The level to subtract first, in the signal's unit: one value, or one per channel.

    Returns
    -------
    TriggeredAverage

    Raises
    ------
    TooLittleDataError
        If no trigger has a complete, finite sweep.
    InputError
        If an argument is invalid.
    """
    signal = validate_signal(signal, "signal")
    lags = compute_lags(window_ms, rate_hz)
    starts = find_sweep_starts(validate_numbers(times_s, "times_s"), signal, rate_hz, start_s, lags)

    def compute_average(selected_starts: Indices) -> TriggeredAverage:
        moments = SweepMoments(lags, rate_hz, signal, rectify, offset)
        moments.add_sweeps(signal, selected_starts)
        return moments.compute_average()

    average = compute_average(starts)
    if np.isfinite(average.mean).all():
        return average
    average = compute_average(select_finite_sweeps(signal, starts, len(lags)))
    if not average.count:
        raise TooLittleDataError(ALL_NAN_MESSAGE)
    return average
