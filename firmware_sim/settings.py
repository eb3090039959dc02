"""The chip's complete settings, and the checks across their tables."""

import functools
from dataclasses import dataclass, field
from typing import Any, Literal

from firmware_sim.event_settings import Amplifier, Blanking, EventChannel, Window
from firmware_sim.profiles import PROFILES, check_profile
from firmware_sim.stimulus_settings import Condition, Limits, Mapping, Rule, Stimulus
from neurochip.common.errors import SettingError
from neurochip.common.validation import POSITIVE, check_choice, check_ranges

_SECTIONS = {"amplifier": Amplifier, "blanking": Blanking, "limits": Limits}
TABLES = {
    "events": EventChannel,
    "stimuli": Stimulus,
    "mappings": Mapping,
    "rules": Rule,
    "conditions": Condition,
}


@dataclass(frozen=True)
class ChipSettings:
    """The program of the implant."""

    rate_hz: float = 20_000.0
    """Sampling rate of every input."""
    profile: Literal["generic", "neurochip3"] = "generic"
    """`neurochip3` enforces that device's limits and steps; `generic` allows 1,024 channels."""
    inputs: tuple[str, ...] = ()
    """Names of the recorded signals, in the order of their columns."""
    amplifier: Amplifier = field(default_factory=Amplifier)
    """The analog band and the converter."""
    blanking: Blanking = field(default_factory=Blanking)
    """Artifact rejection after each pulse."""
    limits: Limits = field(default_factory=Limits)
    """Compliance voltage and rate limit."""
    events: dict[str, EventChannel] = field(default_factory=dict)
    """Detectors and timers."""
    stimuli: dict[str, Stimulus] = field(default_factory=dict)
    """Stimulator channels."""
    mappings: dict[str, Mapping] = field(default_factory=dict)
    """Event rates that drive stimuli."""
    rules: dict[str, Rule] = field(default_factory=dict)
    """Further triggers, and vetoes."""
    conditions: dict[str, Condition] = field(default_factory=dict)
    """Timed states that switch rules and mappings on and off."""
    waveform_interval_ms: float = 200.0
    """Each detector logs at most one accepted and one rejected waveform in this time."""

    def __post_init__(self) -> None:
        check_ranges(self, rate_hz=POSITIVE, waveform_interval_ms=POSITIVE)
        check_choice("profile", self.profile, PROFILES)
        if isinstance(self.inputs, str) or len(set(self.inputs)) < len(self.inputs):
            raise SettingError("inputs", self.inputs, "give a list of distinct names")
        check_profile(self)
        self._check_below_nyquist("amplifier.low_hz", self.amplifier.low_hz)
        self._check_events()
        self._check_links()
        self._check_mappings()

    @classmethod
    def from_dict(cls, document: dict[str, Any]) -> ChipSettings:
        """Create settings from nested dictionaries.

        Parameters
        ----------
        document
            The result of `dataclasses.asdict`, optionally after a JSON round trip.

        Returns
        -------
        settings
            The validated settings.

        Raises
        ------
        SettingError
            If a value is invalid.
        """

        def build_settings(settings_class: type, values: dict[str, Any]) -> Any:
            values = {k: tuple(v) if isinstance(v, list) else v for k, v in values.items()}
            if settings_class is EventChannel:
                values["windows"] = tuple(Window(**window) for window in values["windows"])
            return settings_class(**values)

        parts = {name: build_settings(kind, document[name]) for name, kind in _SECTIONS.items()}
        for table, kind in TABLES.items():
            parts[table] = {key: build_settings(kind, row) for key, row in document[table].items()}
        return build_settings(cls, document | parts)

    @functools.cached_property
    def uncalibrated_events(self) -> tuple[str, ...]:
        """The names of the event channels that have an input and no threshold."""
        return tuple(name for name, channel in self.events.items() if channel.needs_calibration)

    @property
    def needs_calibration(self) -> bool:
        """Whether any event channel has an input and no threshold."""
        return bool(self.uncalibrated_events)

    def count_calibration_samples(self, name: str) -> tuple[int, int]:
        """Return the signal lengths that calibration of one detector needs.

        Parameters
        ----------
        name
            The name of the event channel.

        Returns
        -------
        settling_count, min_count
            The number of initial samples that are skipped, and the minimum total.
        """
        channel = self.events[name]
        if channel.detector.calibration == "rhythm":  # 10 cycles resolve the band in a spectrum
            return 0, self.count_samples(10_000 / channel.get_band_hz(self.rate_hz)[0])
        smoothing_ms = channel.smoothing_ms or channel.detector.smoothing_ms
        settling = self.count_samples(3 * smoothing_ms)
        return settling, settling + max(100, self.count_samples(10 * smoothing_ms))

    def count_samples(self, duration_ms: float) -> int:
        """Convert a duration to samples.

        Parameters
        ----------
        duration_ms
            The duration, in ms.

        Returns
        -------
        sample_count
            The nearest integer number of samples.
        """
        return round(duration_ms * self.rate_hz / 1000)

    def _check_below_nyquist(self, path: str, frequency_hz: float | None) -> None:
        if frequency_hz is not None and frequency_hz >= self.rate_hz / 2:
            hint = f"it must be below {self.rate_hz / 2:g} Hz, half the sampling rate (Nyquist)"
            raise SettingError(path, frequency_hz, hint)

    def _check_events(self) -> None:
        inputs = dict.fromkeys(self.inputs)
        for name, channel in self.events.items():
            path = f"events.{name}"
            check_choice(f"{path}.input", channel.input, inputs, "inputs", optional=True)
            check_choice(f"{path}.reference", channel.reference, inputs, "inputs", optional=True)
            self._check_below_nyquist(f"{path}.poisson_hz", channel.poisson_hz)
            if channel.interval_ms is not None and self.count_samples(channel.interval_ms) < 1:
                hint = f"it must be at least one sample, {1000 / self.rate_hz:g} ms"
                raise SettingError(f"{path}.interval_ms", channel.interval_ms, hint)
            if channel.input is not None:
                low_hz, high_hz = channel.get_band_hz(self.rate_hz)
                self._check_below_nyquist(f"{path}.low_hz", low_hz)
                self._check_below_nyquist(f"{path}.high_hz", high_hz)
                if low_hz >= high_hz:
                    hint = f"it must be below the high edge, {high_hz:g} Hz"
                    raise SettingError(f"{path}.low_hz", low_hz, hint)

    def _check_links(self) -> None:
        for name, stimulus in self.stimuli.items():
            path = f"stimuli.{name}.trigger"
            check_choice(path, stimulus.trigger, self.events, "events", optional=True)
        for name, condition in self.conditions.items():
            path = f"conditions.{name}.next"
            check_choice(path, condition.next, self.conditions, "conditions", optional=True)
        for name, rule in self.rules.items():
            self._check_link(f"rules.{name}", rule)
            for target in rule.stimuli:
                check_choice(f"rules.{name}.stimuli", target, self.stimuli, "stimuli")
            channel = self.events[rule.event]
            gets_windows = channel.needs_calibration and channel.detector.calibration == "unit"
            has_windows = channel.windows or gets_windows
            if rule.action in ("veto_inside", "veto_outside") and not has_windows:
                hint = f"it reads the windows of {rule.event!r}, so give that channel a window"
                raise SettingError(f"rules.{name}.action", rule.action, hint)

    def _check_link(self, path: str, link: Rule | Mapping) -> None:
        check_choice(f"{path}.event", link.event, self.events, "events")
        for condition in link.conditions:
            check_choice(f"{path}.conditions", condition, self.conditions, "conditions")

    def _check_mappings(self) -> None:
        outputs: dict[str, str] = {}
        for name, mapping in self.mappings.items():
            path, target = f"mappings.{name}", mapping.stimulus
            self._check_link(path, mapping)
            check_choice(f"{path}.stimulus", target, self.stimuli, "stimuli")
            if outputs.setdefault(target, mapping.output) != mapping.output:
                hint = f"another mapping sets its {outputs[target]}; use the same kind of gain"
                raise SettingError(f"{path}.stimulus", target, hint)
            stimulus = self.stimuli[target]
            train_ms = (stimulus.pulses - 1) * stimulus.interval_ms + stimulus.min_interval_ms
            allowed_hz = self.limits.max_pulses / self.limits.period_s / stimulus.pulses
            max_rate_hz = min(1000 / train_ms, allowed_hz)
            if stimulus.pulse_rate_hz > max_rate_hz:
                hint = f"its train length and the rate limit allow at most {max_rate_hz:g} Hz"
                raise SettingError(f"stimuli.{target}.pulse_rate_hz", stimulus.pulse_rate_hz, hint)
