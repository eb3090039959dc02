"""Settings and generation of open-loop trigger times."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from neurochip.common.errors import SettingError
from neurochip.common.validation import check_positive

MAX_RATE_HZ = 1000


@dataclass(frozen=True)
class Timetable:
    """Fixed or Poisson triggers, in each phase that enables the stimulus. Its `delay` applies."""

    period_s: float | None = None
    """The times repeat at this interval. Unset: they occur once."""
    at_s: tuple[float, ...] = (0.0,)
    """Times from the start of the phase, and of each period."""
    poisson_hz: float | None = None
    """Mean rate of Poisson times, in place of `period` and `at`."""
    shortest_gap_ms: float = 0.0
    """A Poisson time is dropped if it is less than this after the previous one drawn."""

    def __post_init__(self) -> None:
        if self.poisson_hz is not None:
            check_positive("poisson_hz", self.poisson_hz, MAX_RATE_HZ)
            if self.period_s is not None or self.at_s != (0.0,):
                raise SettingError("poisson_hz", self.poisson_hz, "set this, or `period` and `at`")
        if self.shortest_gap_ms < 0 or (self.shortest_gap_ms and self.poisson_hz is None):
            hint = "give 0 or more, together with `poisson`"
            raise SettingError("shortest_gap_ms", self.shortest_gap_ms, hint)
        if self.period_s is not None and self.period_s * MAX_RATE_HZ < len(self.at_s):
            raise SettingError("period_s", self.period_s, "give 1 ms or more per time in `at`")
        for time_s in self.at_s:
            if not 0 <= time_s < (self.period_s or math.inf):
                raise SettingError("at_s", time_s, "give times from 0 to less than the period")

    @property
    def rate_hz(self) -> float:
        """The long-run mean trigger rate."""
        return self.poisson_hz or len(self.at_s) / (self.period_s or math.inf)

    def count_times(self, start_s: float, stop_s: float) -> float:
        """Return the expected number of times from `start_s` to `stop_s` after the phase begins."""
        start_s, stop_s = max(start_s, 0.0), max(stop_s, 0.0)
        if self.poisson_hz is not None:
            retained_fraction = math.exp(-self.poisson_hz * self.shortest_gap_ms / 1000)
            return self.poisson_hz * retained_fraction * (stop_s - start_s)
        offsets_s = np.subtract.outer([start_s, stop_s], self.at_s) - 1e-9
        counts = offsets_s > 0 if self.period_s is None else np.ceil(offsets_s / self.period_s)
        return float(counts[1].sum() - counts[0].sum())

    def generate_times_s(self, duration_s: float, rng: np.random.Generator) -> NDArray[np.float64]:
        """Return the sorted trigger times of a phase of `duration_s`, from its start."""
        if self.poisson_hz is not None:
            count = rng.poisson(self.poisson_hz * duration_s)
            drawn_s = np.sort(rng.uniform(0, duration_s, count))
            return drawn_s[np.diff(drawn_s, prepend=-np.inf) >= self.shortest_gap_ms / 1000]
        starts_s = np.arange(0, duration_s, self.period_s or duration_s)
        times_s = np.add.outer(starts_s, sorted(self.at_s)).ravel()
        return times_s[times_s < duration_s]
