"""Derive a sampling rate, a start time and the gaps from a file's timestamps."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from neurochip.io.base.contract import ClockJump, Source

type ReadTimestamps = Callable[[int, int], NDArray[Any]]
"""Maps (start, stop) to the times of those samples, in seconds."""

JUMP_THRESHOLD_SAMPLES = 0.75
MAX_DRIFT_S = 1e-3
_PROBE_COUNT = 256
_CHUNK_LENGTH = 1 << 18
_MIN_MEAN_SEGMENT_LENGTH = 32  # more frequent jumps are jitter or rounding


class Clock(NamedTuple):
    rate_hz: float | None
    start_s: float = 0.0
    jumps: Sequence[ClockJump] = ()
    error_message: str | None = None

    def apply_to(self, source: Source) -> Source:
        return replace(
            source,
            rate_hz=self.rate_hz,
            start_s=self.start_s,
            jumps=self.jumps,
            error_message=source.error_message or self.error_message,
        )


def fit_block_clock(block_lengths: ArrayLike, block_times_s: ArrayLike, rate_hz: float) -> Clock:
    """Fit a clock to blocks of samples, given the time of each block's first sample."""
    lengths, times_s = np.asarray(block_lengths, np.int64), np.asarray(block_times_s, np.float64)
    lengths, times_s = lengths[lengths > 0], times_s[lengths > 0]
    is_jump = np.abs(np.diff(times_s) * rate_hz - lengths[:-1]) > JUMP_THRESHOLD_SAMPLES
    return _fit_points(lengths.cumsum() - lengths, times_s, is_jump, rate_hz)


def fit_sample_clock(
    read_timestamps: ReadTimestamps,
    length: int,
    nominal_rate_hz: float | None = None,
    jump_indices: Sequence[int] | None = None,
) -> Clock:
    """Fit a clock to one timestamp per sample. Evenly spaced timestamps are only probed.

    `jump_indices` gives the discontinuities, if a sample counter has already located them.
    """

    def read_points(indices: NDArray[np.int64]) -> NDArray[np.float64]:
        return np.array([read_timestamps(i, i + 1)[0] for i in indices.tolist()], np.float64)

    if not length:
        return Clock(nominal_rate_hz)
    probes = np.unique(np.linspace(0, length - 1, _PROBE_COUNT).astype(np.int64))
    if jump_indices is None:
        times_s = read_points(probes)
        period_s = (times_s[-1] - times_s[0]) / max(length - 1, 1)
        if np.abs(times_s - times_s[0] - probes * period_s).max() < period_s / 4:
            return _fit_points(probes, times_s, np.zeros(len(probes) - 1, bool), nominal_rate_hz)
        jump_indices = _find_jump_indices(read_timestamps, length)
    jumps = np.asarray(jump_indices, np.int64)
    indices = np.unique(np.concatenate([probes, jumps - 1, jumps]))
    return _fit_points(indices, read_points(indices), np.isin(indices[1:], jumps), nominal_rate_hz)


def get_sample_times(source: Source, sample_indices: ArrayLike) -> NDArray[np.float64]:
    """Return the time in seconds of each stored sample, on the clock of `source`."""
    first_indices, start_times_s = np.array([(0, source.start_s), *source.jumps]).T
    indices = np.asarray(sample_indices, np.float64)
    segments = first_indices[1:].searchsorted(indices, "right")
    return start_times_s[segments] + (indices - first_indices[segments]) / source.rate_hz


def _find_jump_indices(read_timestamps: ReadTimestamps, length: int) -> list[int]:
    period_s = np.median(np.diff(read_timestamps(0, min(length, _CHUNK_LENGTH))))
    indices: list[int] = []
    for start in range(0, length - 1, _CHUNK_LENGTH):
        steps_s = np.diff(read_timestamps(start, min(length, start + _CHUNK_LENGTH + 1)))
        is_regular = np.abs(steps_s - period_s) <= JUMP_THRESHOLD_SAMPLES * period_s
        indices += (start + 1 + np.flatnonzero(~is_regular)).tolist()
        if len(indices) * _MIN_MEAN_SEGMENT_LENGTH > start + len(steps_s):
            return []
    return indices


def _fit_points(
    indices: NDArray[np.int64],
    times_s: NDArray[np.float64],
    is_jump: NDArray[np.bool_],
    nominal_rate_hz: float | None,
) -> Clock:
    """Fit one rate to the segments between the jumps; `is_jump[k]` precedes point k + 1."""
    if not len(indices):
        return Clock(nominal_rate_hz)
    sample_count, elapsed_s = np.diff(indices)[~is_jump].sum(), np.diff(times_s)[~is_jump].sum()
    if not np.isfinite(times_s).all() or (sample_count and elapsed_s <= 0):
        return Clock(nominal_rate_hz, error_message="its timestamps are missing or do not increase")
    first_points = np.append(0, np.flatnonzero(is_jump) + 1)
    origins = first_points[np.append(0, is_jump.cumsum())]

    def compute_errors_s(rate_hz: float) -> NDArray[np.float64]:
        return np.abs(times_s - times_s[origins] - (indices - indices[origins]) / rate_hz)

    measured_rate_hz = float(sample_count / elapsed_s) if sample_count else nominal_rate_hz
    if measured_rate_hz is None:
        return Clock(None, float(times_s[0]))
    # A stated or round rate is preferred, as the measured one carries the timestamps' rounding.
    round_rates_hz = filter(None, (nominal_rate_hz, float(round(measured_rate_hz))))
    rate_hz = next(
        (rate for rate in round_rates_hz if compute_errors_s(rate).max() * rate < 0.25),
        measured_rate_hz,
    )
    errors_s, error_message = compute_errors_s(rate_hz), None
    if errors_s.max() > max(1 / rate_hz, MAX_DRIFT_S):
        error_message = (
            f"its timestamps are not evenly spaced, and differ by {1e3 * errors_s.max():.3g} ms "
            f"from a constant rate at {times_s[errors_s.argmax()]:.10g} s; resample it"
        )
    jumps = [ClockJump(int(indices[k]), float(times_s[k])) for k in first_points[1:]]
    return Clock(rate_hz, float(times_s[0]), jumps, error_message)
