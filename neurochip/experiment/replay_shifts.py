"""Shifts a replay's pulses in time, to decorrelate them from deterministic rhythms in the tissue.

New noise does not change such activity, so unshifted pulses would stay phase-locked to it.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from neurochip.schema.protocol import Protocol
from neurochip.simulation import TICK_HZ
from neurochip.tissue.custom import CustomNetwork

# Intervals change by 1 / this. It is irrational, so no periodic pattern stays synchronized.
_SHIFT_DIVISOR = 10 * np.pi
_MAX_SHIFT_S = 1.0  # for a user's network, whose rhythms are unknown; our assumption


def shift_pulses(protocol: Protocol, pulses: NDArray[Any]) -> NDArray[np.int64]:
    """Return the shifted sample index of each of one stimulus's `pulses`.

    A decreasing shift shortens intervals, so pulses are delayed where they would exceed the rate
    limit and cause its pause. A pulse that would then leave its phase gets a smaller shift.
    """
    original, limits = pulses["sample"], protocol.chip.limits
    samples = original + compute_shifts(protocol, pulses["crossing"])
    latest = _compute_latest_samples(protocol, pulses)
    period = math.ceil(limits.period_s * protocol.chip.rate_hz)
    for first in range(min(limits.max_pulses, len(original))):
        group = slice(first, None, limits.max_pulses)
        earliest = np.diff(original[group], prepend=0).clip(max=period).cumsum()
        offsets = np.maximum.accumulate(samples[group] - earliest)
        offsets = np.minimum(offsets, latest[group] - earliest)
        samples[group] = earliest + np.minimum.accumulate(offsets[::-1])[::-1]
    return samples


def _compute_latest_samples(protocol: Protocol, pulses: NDArray[Any]) -> NDArray[np.int64]:
    """Return each pulse's latest sample that lets the shift decrease before its phase ends."""
    original = pulses["sample"]
    latest = np.full(len(original), np.iinfo(np.int64).max)
    for name in protocol.list_phases("conditioning"):
        span, rate_hz = protocol.spans[name], protocol.chip.rate_hz
        start, stop = (int(tick * rate_hz // TICK_HZ) for tick in (span.start, span.stop))
        is_inside = (original >= start) & (original < stop)
        if is_inside.any():
            samples, crossings = original[is_inside], pulses["crossing"][is_inside]
            max_shifts = stop - 1 - samples[-1] + (crossings.max() - crossings) // _SHIFT_DIVISOR
            latest[is_inside] = samples + max_shifts
    return latest


def compute_shifts(protocol: Protocol, crossings: NDArray[Any]) -> NDArray[np.int64]:
    """Return each pulse's delay in samples. The pulses of a train have equal `crossings`."""
    rate_hz, shifts = protocol.chip.rate_hz, np.zeros(len(crossings))
    if rhythm := getattr(protocol.tissue, "rhythm", None):
        cycle = rate_hz / rhythm.frequency_hz
        shifts = cycle * abs(crossings / cycle / _SHIFT_DIVISOR % 2 - 1)
    elif isinstance(protocol.tissue, CustomNetwork):
        for span in map(protocol.spans.__getitem__, protocol.list_phases("conditioning")):
            # The shift rises and returns to 0 a whole number of times, so pulses stay in the phase.
            start, length = span.start * rate_hz / TICK_HZ, len(span) * rate_hz / TICK_HZ
            cycle_count = np.ceil(length / (2 * _SHIFT_DIVISOR * _MAX_SHIFT_S * rate_hz))
            ramp_samples = length / 2 / cycle_count
            ramp_position = np.clip(crossings - start, 0, length) / ramp_samples
            shifts += ramp_samples / _SHIFT_DIVISOR * (1 - abs(ramp_position % 2 - 1))
    return np.rint(shifts).astype(np.int64)
