"""The `[controller]` table: the goal, the tuned chip settings and the tuning method."""

import cmath
import math
from dataclasses import dataclass, field
from typing import Any, Literal, get_args

from neurochip.common.errors import SettingError
from neurochip.common.validation import check_ranges

ControllerKind = Literal["fixed", "pi", "random-search", "imitation", "td", "actor-critic"]
CONTROLLER_KINDS: tuple[str, ...] = get_args(ControllerKind)
MAX_TUNED = 64


@dataclass(frozen=True)
class TrackingGoal:
    """Minimize the distance from cursor to target. The device reads the target and torque."""

    measure: Literal["tracking"] = "tracking"
    """Selects this goal."""
    period_s: float = 0.5
    """Duration over which each reading is averaged, within one trial."""
    settle_s: float = 1.0
    """Time at the start of each trial that is neither read nor scored, as the cursor approaches."""

    def __post_init__(self) -> None:
        check_ranges(self, period_s=(0.01, 600), settle_s=(0, 600))


@dataclass(frozen=True)
class ResponseGoal:
    """Maximize the potential that test pulses evoke."""

    measure: Literal["response"] = "response"
    """Selects this goal."""
    stimulus: str = "test"
    """The stimulus that gives the test pulses."""
    input: str = "field"
    """The input at which the potential is read. The conditioning phases must record it."""
    window_ms: tuple[float, float] = (3.0, 25.0)
    """The amplitude is the average's maximum in this window minus its value at the start."""
    period_s: float = 20.0
    """Time between readings."""
    settle_s: float = 10.0
    """Time at the start of each period that is not read, while the tissue adapts."""

    def __post_init__(self) -> None:
        check_ranges(self, period_s=(0.1, 600))
        if not 0 <= self.settle_s < self.period_s:
            hint = f"give from 0 to less than the period of {self.period_s:g} s"
            raise SettingError("settle_s", self.settle_s, hint)
        if not 0 <= self.window_ms[0] < self.window_ms[1] <= 500:
            hint = "give a start and a later end, from 0 to 500 ms"
            raise SettingError("window_ms", list(self.window_ms), hint)

    @property
    def span_ms(self) -> tuple[float, float]:
        """The range of averaged lags. Negative lags replace a blanked start of the window."""
        return -min(2.0, 1000 * self.settle_s), self.window_ms[1]


@dataclass(frozen=True)
class TunedParameterSettings:
    """One setting of the chip that the controller may change."""

    setting: str
    """Its path in `[chip]`, or a unique suffix of the path, such as `conditioning.delay`."""
    range: tuple[Any, ...] = ()
    """Two limits, in the setting's own format. For `pi`, the second must give more force."""
    choices: tuple[Any, ...] = ()
    """Alternative to `range`: two or more values, such as delays or electrodes."""
    direction_deg: float = 0.0
    """Tracking: tuned only in trials with a target in this direction; 0 flexion, 180 extension."""

    def __post_init__(self) -> None:
        check_ranges(self, direction_deg=(-360, 360))
        if bool(self.range) == bool(self.choices):
            raise SettingError("range", list(self.range), "give either `range` or `choices`")
        if self.range and len(self.range) != 2:
            raise SettingError("range", list(self.range), "give exactly two limits")
        if self.choices and not 2 <= len(self.choices) <= MAX_TUNED:
            raise SettingError("choices", list(self.choices), f"give 2 to {MAX_TUNED} values")

    @property
    def direction(self) -> complex:
        return cmath.rect(1, math.radians(self.direction_deg))


@dataclass(frozen=True)
class ControllerSettings:
    """Software on the device that retunes the chip in the conditioning phases."""

    tune: dict[str, TunedParameterSettings]
    """The tuned settings, under names that you choose."""
    kind: ControllerKind = "actor-critic"
    """The method. Changing it during a run restarts learning from the chip's current settings."""
    goal: TrackingGoal | ResponseGoal = field(default_factory=TrackingGoal)
    """The quantity that is measured and optimized."""
    learning_rate: float = 1.0
    """Multiplies the default learning rate of `actor-critic` and `td`."""
    exploration: float = 1.0
    """Multiplies the default size, or probability, of exploratory changes."""
    proportional: float = 0.1
    """`pi`: proportional gain, as the fraction of the range that an error of 1 adds."""
    integral: float = 0.1
    """`pi`: integral gain, as the fraction of the range that an error of 1 adds per reading."""

    def __post_init__(self) -> None:
        check_ranges(self, learning_rate=(0, 10), exploration=(0, 10))
        check_ranges(self, proportional=(0, 100), integral=(0, 100))
        if not 1 <= len(self.tune) <= MAX_TUNED:
            raise SettingError("tune", list(self.tune), f"name 1 to {MAX_TUNED} settings")
        for name, tuned in self.tune.items():
            if tuned.range and isinstance(self.goal, ResponseGoal) and self.kind != "fixed":
                hint = "a response amplitude gives no direction to step in; give `choices` instead"
                raise SettingError(f"tune.{name}.range", list(tuned.range), hint)
        if self.kind not in self.supported_kinds:
            raise SettingError("kind", self.kind, "it needs a `range` for every tuned setting")

    @property
    def is_adaptive(self) -> bool:
        """Whether the method learns from its readings."""
        if self.kind in ("td", "actor-critic"):
            return self.learning_rate > 0
        return self.kind in ("random-search", "imitation")

    @property
    def supported_kinds(self) -> list[str]:
        if isinstance(self.goal, ResponseGoal) and any(tuned.range for tuned in self.tune.values()):
            return ["fixed"]  # for a Gymnasium agent
        has_choices = any(tuned.choices for tuned in self.tune.values())
        return [kind for kind in CONTROLLER_KINDS if not (kind == "pi" and has_choices)]
