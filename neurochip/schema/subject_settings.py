"""The `[subject]` table. Every default is our assumption."""

from dataclasses import dataclass

from neurochip.common.errors import SettingError
from neurochip.common.validation import check_ranges

MIN_DRIVE, MAX_DRIVE = -0.5, 1.5


@dataclass(frozen=True)
class SubjectSettings:
    """An actor-critic that observes target, cursor and reward, and drives cortical cell groups."""

    decision_ms: float = 200.0
    """Interval between updates of the drive, rounded to whole control periods."""
    learning_rate: float = 1.0
    """Multiplies the actor's default step size. At 0 only the critic learns."""
    exploration: float = 0.8
    """SD of each group's drive after a long time far from the target; 1/20 of that on target."""
    effort_cost: float = 0.015
    """Times the sum of the squared drives, this is subtracted from the reward at each decision."""
    habit: float = 0.45
    """Initial policy: a tuned group's drive for a target at distance 1 in its direction."""
    correction: float = 0.0
    """Initial policy: a tuned group's drive for a cursor error of 1 in its direction."""
    intent: tuple[float, float] | None = None
    """Overrides the subject: drive the tuned groups as `habit` would for a target at this point."""
    drive: tuple[float, ...] = ()
    """Overrides the subject: one drive per group, from -0.5 to 1.5, added to any `intent`."""

    def __post_init__(self) -> None:
        check_ranges(self, decision_ms=(10, 10_000), learning_rate=(0, 10), exploration=(0, 1))
        check_ranges(self, effort_cost=(0, 1), habit=(0, 10), correction=(0, 10))
        if self.intent is not None and not all(abs(value) <= 10 for value in self.intent):
            raise SettingError("intent", list(self.intent), "give x and y from -10 to 10")
        if not all(MIN_DRIVE <= level <= MAX_DRIVE for level in self.drive):
            raise SettingError("drive", list(self.drive), f"give {MIN_DRIVE} to {MAX_DRIVE}")

    @property
    def is_overridden(self) -> bool:
        """Whether `intent` or `drive` replaces the actor's output."""
        return self.intent is not None or bool(self.drive)

    @property
    def is_adaptive(self) -> bool:
        """Whether the policy can change. The actor's step size scales with `exploration`."""
        return not self.is_overridden and self.learning_rate > 0 and self.exploration > 0
