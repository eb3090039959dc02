"""Settings of the wrist. Every default is an assumption."""

from dataclasses import dataclass, field

from neurochip.common.errors import SettingError
from neurochip.common.validation import check_ranges


@dataclass(frozen=True)
class MuscleAction:
    """The direction and strength of one muscle's torque at the wrist."""

    direction_deg: float
    """0 is flexion (+x), 90 radial deviation (+y), 180 extension and 270 ulnar deviation."""
    strength: float = 1.0
    """Its torque when rested and fully tetanized. All torques share this unit."""

    def __post_init__(self) -> None:
        check_ranges(self, direction_deg=(-360, 360), strength=(0, 100))


def _create_default_muscles() -> dict[str, MuscleAction]:
    directions_deg = {"FCR": 45.0, "ECR": 135.0, "ECU": 225.0, "FCU": 315.0}
    return {name: MuscleAction(direction_deg) for name, direction_deg in directions_deg.items()}


@dataclass(frozen=True)
class Body:
    """An isometric wrist, whose muscles produce torque."""

    muscles: dict[str, MuscleAction] = field(default_factory=_create_default_muscles)
    """The muscles that produce torque. Unset: FCR, ECR, ECU and FCU, on the diagonals."""
    slowest_twitch_ms: float = 90.0
    """Time to the peak of the smallest motor unit's twitch."""
    fastest_twitch_ms: float = 30.0
    """Time to the peak of the largest motor unit's twitch."""
    fatigue_s: float | None = 30.0
    """Fatigue time constant of the largest unit in a full tetanus. "none": no fatigue."""
    endurance_ratio: float = 100.0
    """Fatigue time constant of the smallest unit, as a multiple of the largest unit's."""
    recovery_s: float = 120.0
    """Time constant of a resting unit's recovery from fatigue."""

    def __post_init__(self) -> None:
        if not self.muscles:
            raise SettingError("muscles", {}, "name at least one muscle")
        check_ranges(
            self,
            slowest_twitch_ms=(5, 1000),
            fastest_twitch_ms=(5, self.slowest_twitch_ms),
            fatigue_s=(0.1, 1e9),
            endurance_ratio=(1, 1e6),
            recovery_s=(0.1, 1e9),
        )
