"""Settings of the recording side: the amplifier, blanking and the event channels."""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple, NoReturn

from neurochip.common.errors import SettingError
from neurochip.common.validation import (
    FINITE,
    NON_NEGATIVE,
    POSITIVE,
    check_choice,
    check_overridden_ranges,
    check_range,
    check_ranges,
)

MAX_EVENT_COUNT = 125  # length of a channel's event history, for dead time and vetoes
MAX_DEFAULT_EDGE_FRACTION = 0.4  # of the sampling rate


@dataclass(frozen=True)
class Amplifier:
    """The analog filter and the 16-bit converter, which are the same for every input."""

    low_hz: float = 10.0
    """Low edge of the analog band; 0 passes a DC offset to the converter."""
    high_hz: float = 7500.0
    """High edge of the analog band; at or above half the sampling rate it has no effect."""
    step_uv: float = 0.195
    """Resolution of the converter, which clips at 32,767 steps."""
    noise_uv: float = 0.0
    """RMS of added noise (Neurochip3: 2.4 uV). Recordings and electrodes already include noise."""

    def __post_init__(self) -> None:
        check_ranges(self, low_hz=NON_NEGATIVE, noise_uv=NON_NEGATIVE)
        check_ranges(self, high_hz=POSITIVE, step_uv=POSITIVE)
        if self.low_hz >= self.high_hz:
            raise SettingError("low_hz", self.low_hz, f"it must be below {self.high_hz:g} Hz")


@dataclass(frozen=True)
class Blanking:
    """Artifact rejection after each pulse. Both intervals also cover the pulse itself."""

    fast_settle_ms: float = 1.6
    """Inputs hold their last value for this long after a pulse; 0 disables. Assumed default."""
    suppression_ms: float = 2.0
    """Detectors ignore the signal for this long after a pulse; 0 disables. Assumed default."""

    def __post_init__(self) -> None:
        check_ranges(self, fast_settle_ms=(0, 1000), suppression_ms=(0, 10_000))


@dataclass(frozen=True)
class Window:
    """A range that one sample must lie in, a fixed time after the threshold crossing."""

    delay_ms: float
    """Time from the threshold crossing to the tested sample."""
    min_uv: float
    """Lower bound, inclusive."""
    max_uv: float
    """Upper bound, exclusive."""

    def __post_init__(self) -> None:
        check_ranges(self, delay_ms=(0, 1000), min_uv=FINITE, max_uv=FINITE)
        if self.min_uv >= self.max_uv:
            raise SettingError("min_uv", self.min_uv, f"it must be below {self.max_uv:g} uV")


class Detector(NamedTuple):
    """A detector type. Code outside this table reads these fields, never the type's name."""

    low_hz: float
    """Default low edge of the filter."""
    high_hz: float
    """Default high edge of the filter."""
    calibration: Literal["unit", "rms", "rhythm"]
    """The procedure of `ChannelCalibrator` that sets an automatic threshold."""
    order: int = 1
    """Default number of biquads."""
    smoothing_ms: float = 0
    """Default time constant of the mean square. Above 0, the threshold applies to the RMS level,
    and the channel reads `smoothing_ms` and `gain_hz_per_uv`; at 0, to the filtered voltage."""
    is_broadband: bool = False
    """Whether a default low edge is lowered to stay three octaves below the high edge."""
    detects_spikes: bool = False
    """Whether events are single spikes: the threshold may be negative, reports show waveforms,
    and events are scored against the true spikes."""
    detects_phase: bool = False
    """Whether events mark `phase_deg` of a rhythm. The threshold is then a minimum amplitude, and
    `rearm_fraction` has no effect."""


DetectorName = Literal["spike", "level", "band_power", "phase"]
DETECTORS: dict[DetectorName, Detector] = {
    "spike": Detector(300, 5000, "unit", is_broadband=True, detects_spikes=True),
    "level": Detector(100, 2500, "rms", smoothing_ms=10, is_broadband=True),
    "band_power": Detector(70, 150, "rms", order=2, smoothing_ms=50),
    "phase": Detector(15, 25, "rhythm", detects_phase=True),
}
SPIKE_DETECTORS = [name for name, detector in DETECTORS.items() if detector.detects_spikes]
_CHANNEL_RANGES = {
    **dict.fromkeys(("high_hz", "smoothing_ms", "interval_ms", "poisson_hz"), POSITIVE),
    "rate_smoothing_ms": POSITIVE,
    **dict.fromkeys(("low_hz", "gain_hz_per_uv", "dead_time_ms", "burst_span_ms"), NON_NEGATIVE),
    "rearm_fraction": (-1, 1),
    "phase_deg": (-360, 360),
    "burst_count": (1, MAX_EVENT_COUNT),
    "keep_one_in": (1, 250),
}
# Fields of `EventChannel` that only some types read, with the `Detector` field that says which.
_DETECTOR_FIELDS = {
    "smoothing_ms": "smoothing_ms",
    "gain_hz_per_uv": "smoothing_ms",
    "phase_deg": "detects_phase",
}


@dataclass(frozen=True)
class EventChannel:
    """A detector on one input, a timer, or both."""

    input: str | None = None
    """The input that the detector reads; omit it for a timer alone."""
    reference: str | None = None
    """An input to subtract from `input`."""
    rectify: bool = False
    """Take the absolute value before the filter."""
    detect: DetectorName = "spike"
    """Detector type: spike waveform, RMS level of EMG, RMS level in a band, or rhythm phase."""
    low_hz: float | None = None
    """Low edge of the filter; 0 makes a low-pass. Unset: 300, 100, 70 or 15 Hz by detector."""
    high_hz: float | None = None
    """High edge. Unset: 5000, 2500, 150 or 25 Hz by detector, at most 0.4 x the sampling rate."""
    order: int | None = None
    """Biquads in the Butterworth filter, 1 or 2. Unset: 2 for band power if the profile allows."""
    threshold_uv: float | None = None
    """Level to cross, downward if negative; for phase, the minimum amplitude. Unset: automatic."""
    windows: tuple[Window, ...] = ()
    """Up to two windows, which must both pass. Spike calibration sets them with the threshold."""
    rearm_fraction: float = 0.9
    """The detector rearms below this fraction of the threshold. Assumed default."""
    smoothing_ms: float | None = None
    """Time constant of the mean square. Unset: 10 ms for level, 50 ms for band power (assumed)."""
    gain_hz_per_uv: float = 0.0
    """Level and band power: rate of further events for each uV above the threshold."""
    phase_deg: float = 0.0
    """Input phase at which events occur: 0 is the upward zero crossing and 90 the peak."""
    dead_time_ms: float | None = None
    """Time without events after a burst. Unset: 5 ms on the Neurochip3, otherwise 1.5 ms."""
    burst_count: int = 1
    """Number of events in a burst; with 1, every event starts the dead time."""
    burst_span_ms: float = 5.0
    """Maximum time from the first to the last event of a burst."""
    interval_ms: float | None = None
    """Timer: interval between events."""
    max_interval_ms: float | None = None
    """Timer: draw each interval uniformly between `interval` and this."""
    poisson_hz: float | None = None
    """Timer: mean rate of Poisson events."""
    keep_one_in: int = 1
    """Timer: keep only every Nth event."""
    rate_smoothing_ms: float = 200.0
    """Time constant of the rate estimate that mappings and decoders read. Assumed default."""

    def __post_init__(self) -> None:
        check_choice("detect", self.detect, DETECTORS)
        check_choice("order", self.order, (1, 2), optional=True)
        check_overridden_ranges(self, _CHANNEL_RANGES)
        if self.threshold_uv is not None:
            min_uv = -math.inf if self.detector.detects_spikes else 0
            check_range("threshold_uv", self.threshold_uv, min_uv)
        if self.max_interval_ms is not None:
            check_range("max_interval_ms", self.max_interval_ms, self.interval_ms or 0)
        self._check_combinations()

    def _check_combinations(self) -> None:
        def raise_error(field: str, hint: str) -> NoReturn:
            raise SettingError(field, getattr(self, field), hint)

        if self.input is None and not self.has_timer:
            raise_error("input", "name an input, or make a timer with `interval` or `poisson`")
        if self.reference is not None and self.input in (None, self.reference):
            raise_error("reference", "it is subtracted from `input`, which must name another input")
        if self.windows and self.threshold_uv is None:
            raise_error("threshold_uv", "`windows` need a threshold; give one, or remove them")
        if len(self.windows) > 2:
            raise_error("windows", "give at most two")
        if self.detector.detects_phase and self.low_hz == 0:
            raise_error("low_hz", "a phase detector needs a band-pass filter; give a value above 0")
        for field, attribute in _DETECTOR_FIELDS.items():
            if getattr(self, field) and not getattr(self.detector, attribute):
                names = [f'"{name}"' for name, row in DETECTORS.items() if getattr(row, attribute)]
                raise_error(field, f"it needs detect = {' or '.join(names)}")
        if self.poisson_hz and self.interval_ms:
            raise_error("poisson_hz", "set this or `interval`")
        if self.max_interval_ms is not None and not self.interval_ms:
            raise_error("max_interval_ms", "set `interval` too, as the shortest interval")
        if self.keep_one_in > 1 and not self.has_timer:
            raise_error("keep_one_in", "it applies to a timer, so set `interval` or `poisson` too")

    @property
    def detector(self) -> Detector:
        """The properties of the type that `detect` names."""
        return DETECTORS[self.detect]

    @property
    def has_timer(self) -> bool:
        """Whether the channel generates timer events."""
        return self.interval_ms is not None or self.poisson_hz is not None

    @property
    def is_smoothed(self) -> bool:
        """Whether the threshold applies to an RMS level instead of the filtered voltage."""
        return self.detector.smoothing_ms > 0

    @property
    def needs_calibration(self) -> bool:
        """Whether the channel has an input and no threshold."""
        return self.input is not None and self.threshold_uv is None

    def get_band_hz(self, rate_hz: float) -> tuple[float, float]:
        """Return the filter's edges, with the detector's defaults for those that are unset.

        Parameters
        ----------
        rate_hz
            The sampling rate, in Hz, which limits the default edges.

        Returns
        -------
        low_hz, high_hz
            The edges, in Hz.
        """
        high_hz = self.high_hz or min(self.detector.high_hz, MAX_DEFAULT_EDGE_FRACTION * rate_hz)
        if self.low_hz is not None:
            return self.low_hz, high_hz
        if self.detector.is_broadband:
            return min(self.detector.low_hz, high_hz / 8), high_hz
        return self.detector.low_hz, high_hz
