"""Task settings. Screen coordinates run from -1 to 1; every default is an assumption."""

import cmath
import math
from dataclasses import dataclass
from typing import Literal

from neurochip.common.errors import SettingError
from neurochip.common.validation import check_ranges

Point = tuple[float, float]
CENTER = (0.0, 0.0)


@dataclass(frozen=True)
class TorqueTargets:
    """Hold the cursor at one of several levels on a line. Only flexion and extension move it."""

    kind: Literal["targets"] = "targets"
    """Selects this task."""
    levels: tuple[float, ...] = (-0.8, -0.4, 0.4, 0.8)
    """Target positions, on a screen from -1 (extension) to 1 (flexion)."""
    radius: float = 0.15
    """Maximum distance from the cursor to the target during the hold."""
    hold_s: float = 0.7
    """Time for which the cursor must stay in the target without interruption."""
    timeout_s: float = 6.0
    """Time after which a trial fails."""
    rest_s: float = 1.0
    """Unscored interval between trials, with the target at the center."""

    def __post_init__(self) -> None:
        _check_times(self)
        check_ranges(self, radius=(0.001, 1))
        if not self.levels or not all(self.radius < abs(level) <= 1 for level in self.levels):
            hint = f"give levels from -1 to 1, each more than the radius of {self.radius:g} from 0"
            raise SettingError("levels", list(self.levels), hint)

    @property
    def targets(self) -> list[Point]:
        """The (x, y) position of each target."""
        return [(level, 0.0) for level in self.levels]


@dataclass(frozen=True)
class CenterOut:
    """Move the cursor from the center of a plane to one of a ring of targets, and hold it there."""

    kind: Literal["centre-out"] = "centre-out"
    """Selects this task."""
    directions: int = 8
    """Number of targets in the ring. The first is toward flexion."""
    distance: float = 0.7
    """Distance from the center to each target, on a screen from -1 to 1."""
    radius: float = 0.2
    """Maximum distance from the cursor to the target during the hold."""
    hold_s: float = 0.5
    """Time for which the cursor must stay in the target without interruption."""
    timeout_s: float = 6.0
    """Time after which a trial fails."""
    rest_s: float = 1.0
    """Unscored interval between trials, with the target at the center."""

    def __post_init__(self) -> None:
        _check_times(self)
        check_ranges(self, directions=(1, 360), distance=(0, 1), radius=(0.001, 1))
        if self.radius >= self.distance:
            hint = f"give less than the distance of {self.distance:g}, or the center is in a target"
            raise SettingError("radius", self.radius, hint)

    @property
    def targets(self) -> list[Point]:
        """The (x, y) position of each target."""
        turns = [k / self.directions for k in range(self.directions)]
        positions = [cmath.rect(self.distance, 2 * math.pi * turn) for turn in turns]
        return [(position.real, position.imag) for position in positions]


@dataclass(frozen=True)
class RateReward:
    """Rewards a high rate of one event channel, as the chip estimates it. No cursor is shown."""

    kind: Literal["rate"] = "rate"
    """Selects this task."""
    event: str = "spike"
    """The chip's event channel whose rate is rewarded."""
    threshold_hz: float | None = None
    """The rate to reach. Unset: `baseline_multiple` times its mean before the task first runs."""
    baseline_multiple: float = 1.6
    """The automatic `threshold`, as a multiple of the baseline rate."""
    hold_s: float = 0.0
    """Time for which the rate must stay at or above the threshold."""
    timeout_s: float = 10.0
    """Time after which a trial fails."""
    rest_s: float = 1.0
    """Interval without rewards after each trial."""

    def __post_init__(self) -> None:
        _check_times(self)
        check_ranges(self, threshold_hz=(0.1, 1000), baseline_multiple=(0.01, 100))

    @property
    def targets(self) -> list[Point]:
        """One target at x = 1, since the cursor's x is the rate divided by the threshold."""
        return [(1.0, 0.0)]


TaskSettings = TorqueTargets | CenterOut | RateReward


def _check_times(task: TaskSettings) -> None:
    check_ranges(task, hold_s=(0, 3600), timeout_s=(0, 86_400), rest_s=(0, 3600))
    if task.timeout_s <= task.hold_s:
        hint = f"give more than the hold of {task.hold_s:g} s, or no trial could succeed"
        raise SettingError("timeout_s", task.timeout_s, hint)
