"""A triggered average that is updated as blocks of signal arrive."""

import math

import numpy as np
from numpy.typing import ArrayLike

from neurochip.analysis.average import DEFAULT_WINDOW_MS, SweepMoments, TriggeredAverage
from neurochip.analysis.checks import Window, compute_lags, validate_numbers, validate_signal
from neurochip.analysis.sweeps import find_nearest_samples, select_finite_sweeps
from neurochip.common.errors import InputError
from neurochip.common.validation import check_range


class OnlineAverage:
    """The `triggered_average` of all blocks so far, computed in constant memory.

    Parameters
    ----------
    rate_hz
        The sampling rate, in Hz.
    window_ms
        The first and last lag, in ms; negative before the trigger.
    start_s
        The time of the first sample, in s.
    channels
        The number of columns of a block; None for one-dimensional blocks.
    rectify
        Whether to average absolute values.
    offset
        The level to subtract first, in the signal's unit: one value, or one per channel.
    lateness_ms
        The maximum delay of a trigger after the block that contains its sample, in ms.

    Raises
    ------
    InputError
        If an argument is invalid.
    """

    def __init__(
        self,
        rate_hz: float,
        window_ms: Window = DEFAULT_WINDOW_MS,
        start_s: float = 0.0,
        *,
        channels: int | None = None,
        rectify: bool = False,
        offset: ArrayLike = 0.0,
        lateness_ms: float = 100.0,
    ) -> None:
        check_range("lateness_ms", lateness_ms, 0)
        self._lags = compute_lags(window_ms, rate_hz)
        self._rate_hz, self._start_s = rate_hz, start_s
        max_delay_samples = math.ceil(lateness_ms * rate_hz / 1000) + 1
        self._history_length = max(len(self._lags), max_delay_samples - self._lags.start)
        self._history = np.empty((0,) if channels is None else (0, channels))
        self._history_start = 0  # the sample index of `_history[0]`
        self._pending_starts = np.empty(0, np.int64)  # first samples of incomplete sweeps
        self._moments = SweepMoments(self._lags, rate_hz, self._history, rectify, offset)

    def add(self, block: ArrayLike, trigger_times_s: ArrayLike = ()) -> None:
        """Add the next samples, and any new triggers.

        Parameters
        ----------
        block
            Samples, or samples x `channels`.
        trigger_times_s
            New trigger times, in s. They may precede their samples.

        Raises
        ------
        InputError
            If `block` has the wrong shape, or a trigger is more than `lateness_ms` late.
        """
        block = validate_signal(block, "block")
        if block.shape[1:] != self._history.shape[1:]:
            raise InputError(f"block has shape {block.shape}, which does not match `channels`")
        times_s = validate_numbers(trigger_times_s, "trigger_times_s")
        new_starts = find_nearest_samples(times_s, self._rate_hz, self._start_s) + self._lags.start
        new_starts = new_starts[new_starts >= 0]
        if (new_starts < self._history_start).any():
            raise InputError(
                "a trigger arrived after its samples were discarded; raise lateness_ms"
            )
        length = len(self._lags)
        history = np.concatenate([self._history, block], dtype=np.float64)
        pending_starts = np.concatenate([self._pending_starts, new_starts])
        is_complete = pending_starts + length <= self._history_start + len(history)
        if is_complete.any():
            starts = np.sort(pending_starts[is_complete]) - self._history_start
            self._moments.add_sweeps(history, select_finite_sweeps(history, starts, length))
        self._pending_starts = pending_starts[~is_complete]
        self._history_start += max(0, len(history) - self._history_length)
        self._history = history[-self._history_length :].copy()

    def average(self) -> TriggeredAverage:
        """Return the average so far.

        Returns
        -------
        TriggeredAverage
            NaN, with a count of 0, until the first sweep is complete.
        """
        return self._moments.compute_average()
