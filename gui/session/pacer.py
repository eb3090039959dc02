"""Synchronization of simulated time with the wall clock. No tick is ever skipped."""

import math
from collections import deque

from neurochip.simulation import TICK_HZ

MAX_LAG_S = 2.0  # wall-clock time; any lag beyond this is not recovered
CHUNK_DURATION_S = 0.005  # wall-clock time, which bounds the latency of a command
_SPEED_WINDOW_S = 2.0


class Pacer:
    """Computes how many ticks are due. All times in seconds are from one wall clock."""

    def __init__(self, frame_ticks: int) -> None:
        self.speed = 1.0
        self.late_frame_count = 0
        self._frame_ticks = frame_ticks
        self._chunk_ticks = 10
        self._readings: deque[tuple[float, int]] = deque()
        self.reset_clock(0, 0.0)

    def reset_clock(self, tick: int, now_s: float) -> None:
        self._start_tick, self._start_s = tick, now_s
        self._lag_s = 0.0
        self._readings.clear()

    def count_due_ticks(self, tick: int, now_s: float) -> int:
        """Return the number of ticks to run from `tick` at `now_s`, at most one chunk."""
        if math.isinf(self.speed):
            return self._chunk_ticks
        self._start_s += max(0.0, now_s - self._compute_deadline_s(tick) - MAX_LAG_S)
        due_ticks = math.floor((now_s - self._compute_deadline_s(tick)) * self.speed * TICK_HZ)
        return max(0, min(due_ticks, self._chunk_ticks))

    def record_chunk(self, start_tick: int, stop_tick: int, start_s: float, now_s: float) -> None:
        """Update the chunk size, lag and statistics after running from `start_s` to `now_s`."""
        if stop_tick - start_tick == self._chunk_ticks or now_s - start_s > 2 * CHUNK_DURATION_S:
            growth = min(2, max(0.5, CHUNK_DURATION_S / max(now_s - start_s, 1e-6)))
            self._chunk_ticks = math.ceil(self._chunk_ticks * growth)
        if math.isfinite(self.speed):
            self._lag_s = now_s - self._compute_deadline_s(stop_tick)
        if self.speed <= 1:
            # A frame is late if it ends after the deadline of the next frame.
            period = self._frame_ticks
            stops = range(start_tick - start_tick % period + period, stop_tick + 1, period)
            deadlines_s = (self._compute_deadline_s(stop + period) for stop in stops)
            self.late_frame_count += sum(now_s > deadline_s for deadline_s in deadlines_s)
        self._readings.append((now_s, stop_tick))
        while len(self._readings) > 2 and self._readings[1][0] < now_s - _SPEED_WINDOW_S:
            self._readings.popleft()

    @property
    def achieved_speed(self) -> float | None:
        """Simulated seconds per wall-clock second over the last 2 s, or None if unknown."""
        if not self._readings:
            return None
        (first_s, first_tick), (last_s, last_tick) = self._readings[0], self._readings[-1]
        elapsed_s = last_s - first_s
        return (last_tick - first_tick) / TICK_HZ / elapsed_s if elapsed_s > 0.3 else None

    @property
    def is_saturated(self) -> bool:
        """Whether the simulation is CPU-bound: at full speed, or lagging by more than 0.1 s."""
        return math.isinf(self.speed) or self._lag_s > 0.1

    @property
    def is_behind(self) -> bool:
        """Whether the simulation is persistently slower than `speed`."""
        return self._lag_s > MAX_LAG_S / 2 and (self.achieved_speed or math.inf) < self.speed

    def _compute_deadline_s(self, tick: int) -> float:
        return self._start_s + (tick - self._start_tick) / TICK_HZ / self.speed
