"""Selects cell-muscle pairs and their effect windows, on triggers reserved for screening."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from neurochip.analysis.checks import TooLittleDataError, Window, compute_lags, validate_signal
from neurochip.analysis.effect import PostSpikeEffect, adjust_p_values, post_spike_effect
from neurochip.analysis.emg import resolve_resting_level

MIN_WINDOW_MS = 4.0


@dataclass(frozen=True)
class ScreenedPair[Cell]:
    """A cell and a muscle in which screening found an effect.

    Attributes
    ----------
    cell
        The key in `spike_times_s`.
    muscle
        The column of the EMG.
    effect_ms
        The window to use on independent triggers, in ms.
    effect
        The effect in the screening data. Selection biases its size upward, so measure it again.
    """

    cell: Cell
    muscle: int
    effect_ms: Window
    effect: PostSpikeEffect


def screen_pairs[Cell](
    spike_times_s: Mapping[Cell, ArrayLike],
    emg: ArrayLike,
    rate_hz: float,
    start_s: float = 0.0,
    *,
    limits_ms: Window = (3.0, 25.0),
    **options: Any,
) -> list[ScreenedPair[Cell]]:
    """Find the cell-muscle pairs that have facilitation or suppression.

    Every pair is tested in the same window, with a correction for the number of pairs. A pair
    with too little data, such as a silent cell or muscle, is skipped.

    Parameters
    ----------
    spike_times_s
        The trigger times of each cell, in s.
    emg
        Samples, or samples x muscles, in any unit.
    rate_hz
        The sampling rate, in Hz.
    start_s
        The time of the first sample, in s.
    limits_ms
        The bounds of each pair's selected window, which spans the effect's onset to end, in ms.
    **options
        Keyword arguments of `post_spike_effect`.

    Returns
    -------
    list of ScreenedPair
        In order of increasing p-value.

    Raises
    ------
    TooLittleDataError
        If no pair can be measured.
    InputError
        If an argument is invalid.
    """
    compute_lags(limits_ms, rate_hz, "limits_ms")
    signal = validate_signal(emg, "emg")
    effects: dict[tuple[Cell, int], PostSpikeEffect] = {}
    failure = TooLittleDataError("there are no cells to screen")
    for muscle, column in enumerate(signal.T if signal.ndim == 2 else [signal]):
        offset = resolve_resting_level(options.get("offset"), column, rate_hz).offset
        settings: dict[str, Any] = options | {"offset": offset}
        for cell, times_s in spike_times_s.items():
            try:
                effects[cell, muscle] = post_spike_effect(
                    times_s, column, rate_hz, start_s, **settings
                )
            except TooLittleDataError as error:
                failure = error
    if not effects:
        raise failure
    adjusted = adjust_p_values(list(effects.values()))
    pairs = [
        ScreenedPair(cell, muscle, _select_effect_window(effect, limits_ms), effect)
        for (cell, muscle), effect in zip(effects, adjusted, strict=True)
        if effect.kind != "none"
    ]
    return sorted(pairs, key=lambda pair: pair.effect.p_value)


def _select_effect_window(effect: PostSpikeEffect, limits_ms: Window) -> Window:
    """Return the onset and end of `effect`; the tested window's edge replaces a NaN."""
    observed_ms = np.array([effect.onset_ms, effect.end_ms])
    first, last = np.where(np.isnan(observed_ms), effect.effect_ms, observed_ms).clip(*limits_ms)
    padding_ms = max(0, MIN_WINDOW_MS - (last - first)) / 2
    first, last = np.clip([first - padding_ms, last + padding_ms], *limits_ms).round(1)
    return float(first), float(last)
