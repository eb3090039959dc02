from .calibration import calibrate, compute_detector_signals
from .chip import Chip
from .event_settings import Amplifier, Blanking, EventChannel, Window
from .log import ChipLog, Outcome
from .safety import Load, PulseSafety, check_safety
from .settings import ChipSettings
from .stimulus_settings import Condition, Limits, Mapping, Rule, Stimulus

__all__ = [
    "Amplifier",
    "Blanking",
    "Chip",
    "ChipLog",
    "ChipSettings",
    "Condition",
    "EventChannel",
    "Limits",
    "Load",
    "Mapping",
    "Outcome",
    "PulseSafety",
    "Rule",
    "Stimulus",
    "Window",
    "calibrate",
    "check_safety",
    "compute_detector_signals",
]
