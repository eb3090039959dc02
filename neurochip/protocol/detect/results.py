"""The results of `neurochip detect`, and their summary as JSON."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from firmware_sim import ChipSettings, EventChannel
from neurochip.io.voltage import Voltage
from neurochip.protocol.detect.calibration import DetectorCalibration
from neurochip.protocol.detect.statistics import DetectionStatistics


def list_windows(channel: EventChannel) -> list[dict[str, float]]:
    """Return the delay in ms and the levels, in the signal's unit, of each window of `channel`."""
    return [{"delay_ms": w.delay_ms, "min": w.min_uv, "max": w.max_uv} for w in channel.windows]


@dataclass(frozen=True, eq=False, repr=False)
class DetectionData:
    """The data of a `Detection`, from which its report is created."""

    voltage: Voltage
    settings: ChipSettings
    statistics: DetectionStatistics
    notes: tuple[str, ...]
    folder: Path
    calibration: DetectorCalibration

    def list_units(self) -> list[dict[str, Any]]:
        """Return a row for each unit in the calibration span. Levels are in `voltage.unit`."""
        return [
            {
                "signal": name,
                "unit": number,
                "selected": number == signal.selected_unit,
                "spikes": unit.spike_count,
                "amplitude": unit.amplitude_uv,
                "width_ms": unit.width_ms,
                "snr": unit.snr,
                "refractory_violations": unit.refractory_violations,
                "noise_sd": signal.noise_sd,
            }
            for name, signal in self.calibration.signal_units.items()
            for number, unit in enumerate(signal.units, 1)
        ]

    def to_summary(self) -> dict[str, Any]:
        """Return the content of summary.json."""
        voltage, events, units = self.voltage, self.statistics.events, self.calibration.signal_units
        signals = {
            name: {
                "events": int(events[index]),
                "rate_hz": events[index] / voltage.duration_s,
                "triggers": self.statistics.count_outcomes(index),
                "band_hz": channel.get_band_hz(voltage.rate_hz),
                "noise_sd": units[name].noise_sd if name in units else None,
                "threshold": channel.threshold_uv,
                "windows": list_windows(channel),
            }
            for index, (name, channel) in enumerate(self.settings.events.items())
        }
        return {
            "file": voltage.path.name,
            "rate_hz": voltage.rate_hz,
            "start_s": voltage.start_s,
            "duration_s": voltage.duration_s,
            "unit": voltage.unit,
            "metrics": {"events": int(events.sum()), "pulses": int(self.statistics.pulses.sum())},
            "signals": signals,
            "calibration_s": self.calibration.duration_s,
            "units": self.list_units(),
            "notes": self.notes,
            "settings": asdict(self.settings),
        }
