"""The `[cursor]` table: the signal that moves the cursor. Every default is our assumption."""

import math
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

from neurochip.common.errors import SettingError
from neurochip.common.user_function import is_function_reference
from neurochip.common.validation import check_ranges
from neurochip.schema.document import format_suggestion


@dataclass(frozen=True)
class WristCursor:
    """The cursor shows the wrist's torque."""

    source: Literal["wrist"] = "wrist"
    """Selects this cursor."""
    full_scale: float = 0.3
    """Torque at the edge of the screen, relative to one muscle's maximum. Our assumption."""
    smoothing_ms: float = 100.0
    """Time constant of the low-pass filter from torque to cursor; 0 for none. Our assumption."""

    def __post_init__(self) -> None:
        check_ranges(self, full_scale=(0.001, 1000), smoothing_ms=(0, 10_000))


@dataclass(frozen=True)
class DecodingSettings:
    """Settings common to the three cursors that use a decoder."""

    # Duplicates `neurochip.decoders`, so that loading a protocol does not import scikit-learn.
    BUILT_IN: ClassVar[tuple[str, ...]] = ("rbf", "moe", "wiener", "kalman", "mlp")
    ADAPTIVE: ClassVar[tuple[str, ...]] = ("rbf", "moe", "wiener", "lvq", "perceptron")

    source: str = ""
    """Selects this cursor."""
    decoder: str = "rbf"
    """`rbf`, `moe`, `wiener`, `kalman`, `mlp`, or `file.py:function` for your own estimator."""
    options: dict[str, Any] = field(default_factory=dict)
    """Parameters of the decoder, as keyword arguments of `make_decoder`."""
    channels: tuple[str, ...] = ()
    """Event channels, or arrays of them, whose events are counted. Unset: all with an input."""
    calibrate_in: tuple[str, ...] = ("calibrate",)
    """Phases that give training data. The decoder is refitted after each and runs in all others."""
    adapt: bool = False
    """Whether training continues between trials, with the target as the subject's intent."""
    counts: Literal["live", "shuffled", "shifted"] = "live"
    """Controls: decode the calibration's counts, in random order or from a random offset."""

    def __post_init__(self) -> None:
        if self.is_user_defined:
            return
        if self.decoder not in self.BUILT_IN:
            hint = format_suggestion(self.decoder, self.BUILT_IN)
            raise SettingError("decoder", self.decoder, f'{hint}; or your own, as "mine.py:make"')
        if self.adapt and self.decoder not in self.ADAPTIVE:
            names = ", ".join(name for name in self.BUILT_IN if name in self.ADAPTIVE)
            raise SettingError("adapt", True, f"{self.decoder} has no online rule; use {names}")

    @property
    def is_user_defined(self) -> bool:
        return is_function_reference(self.decoder)

    @property
    def is_adaptive(self) -> bool:
        return self.adapt


@dataclass(frozen=True)
class DecodedCursor(DecodingSettings):
    """The decoder outputs the cursor's velocity. In calibration, the cursor moves automatically."""

    source: Literal["decoder"] = "decoder"
    """Selects this cursor."""
    approach_s: float = 0.6
    """The training velocity is the vector from cursor to target, divided by this time."""
    gain: float = 1.0
    """Multiplies the decoded velocity."""

    def __post_init__(self) -> None:
        super().__post_init__()
        check_ranges(self, approach_s=(0.2, 100), gain=(0, 100))


@dataclass(frozen=True)
class TargetSelection(DecodingSettings):
    """The cursor jumps to the target that a classifier selects; in calibration, the correct one."""

    BUILT_IN: ClassVar[tuple[str, ...]] = ("lvq", "lda", "perceptron")

    source: Literal["classifier"] = "classifier"
    """Selects this cursor."""
    decoder: str = "lvq"
    """`lvq`, `lda`, `perceptron`, or `file.py:function` for your own estimator."""
    wait_ms: float = 200.0
    """Delay from target onset to the start of the counting window."""
    window_ms: float = 400.0
    """Length of the counting window. It and `wait` are rounded up to whole control periods."""

    def __post_init__(self) -> None:
        super().__post_init__()
        check_ranges(self, wait_ms=(0, 60_000), window_ms=(1, 60_000))

    def compute_window_frames(self, control_period_ms: float) -> tuple[int, int]:
        """Return the start and the end of the counting window, in frames from target onset."""
        start = math.ceil(self.wait_ms / control_period_ms - 1e-9)
        return start, start + math.ceil(self.window_ms / control_period_ms - 1e-9)


@dataclass(frozen=True)
class DecodedStimulation(DecodingSettings):
    """The cursor shows the wrist. The decoder is trained on its torque, and then sets currents."""

    source: Literal["decoded-stimulation"] = "decoded-stimulation"
    """Selects this cursor."""
    full_scale: float = 0.3
    """Torque at the edge of the screen, relative to one muscle's maximum."""
    smoothing_ms: float = 100.0
    """Time constant of the low-pass filter from torque to cursor; 0 for none."""
    drives: dict[str, tuple[float, float]] = field(default_factory=dict)
    """For each stimulus, gains on the decoded x and y. A weighted sum of 1 gives full current."""
    threshold: float = 0.02
    """Up to this weighted sum a stimulus gives no pulse; above it, more than `min_current`."""

    def __post_init__(self) -> None:
        super().__post_init__()
        check_ranges(self, full_scale=(0.001, 1000), smoothing_ms=(0, 10_000), threshold=(0, 1))
        if not self.drives:
            raise SettingError("drives", {}, "give a stimulus and its gains: {flexor = [1, 0]}")


# The first field of each, `source`, selects the class when a protocol is parsed.
CursorSettings = WristCursor | DecodedCursor | TargetSelection | DecodedStimulation
