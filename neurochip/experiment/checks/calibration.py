"""Checks that the detectors' calibration period is long enough."""

import itertools

from neurochip.common.errors import SettingError
from neurochip.electrodes import map_contacts_to_electrodes
from neurochip.schema.protocol import Protocol, count_ticks
from neurochip.simulation import TICK_HZ

_MIN_UNIT_CALIBRATION_S = 2  # to isolate a unit that fires at a typical rate


def check_calibration_duration(protocol: Protocol) -> None:
    """Raise SettingError if calibration is shorter than the minimum of any detector."""
    chip, ticks = protocol.chip, protocol.calibration_ticks
    for name in chip.uncalibrated_events:
        required_s = chip.count_calibration_samples(name)[1] / chip.rate_hz
        if ticks / TICK_HZ >= required_s:
            continue
        key, duration_s = next(iter(find_calibration_limits(protocol).items()))
        hint = (
            f"detector '{name}' needs {required_s:g} s or more without pulses to calibrate; "
            "give it a few seconds, or a threshold"
        )
        raise SettingError(key, f"{duration_s:g} s", hint)


def find_calibration_limits(protocol: Protocol) -> dict[str, float]:
    """Return the one or two keys that determine the end of calibration, with their values in s."""
    ticks, limits = protocol.calibration_ticks, {}
    if ticks == count_ticks(protocol.calibration_s):
        limits["calibration"] = protocol.calibration_s
    for name, next_name in itertools.pairwise([*protocol.phases, None]):
        is_last = next_name is None or protocol.phases[next_name].stimuli
        if name and is_last and protocol.spans[name].stop == ticks:
            limits[f"phases.{name}.duration"] = protocol.phases[name].duration_s
    return limits


def list_calibration_warnings(protocol: Protocol) -> list[str]:
    """Return a warning if calibration is probably too short to isolate a single unit."""
    duration_s = protocol.calibration_ticks / TICK_HZ
    owners = map_contacts_to_electrodes(protocol.electrodes)
    channels = [protocol.chip.events[name] for name in protocol.chip.uncalibrated_events]
    inputs = [str(channel.input) for channel in channels if channel.detector.detects_spikes]
    kinds = {protocol.electrodes[owners[name]].record for name in inputs}
    if duration_s >= _MIN_UNIT_CALIBRATION_S or not kinds - {"multi-unit"}:
        return []
    return [
        f"The detectors calibrate for only {duration_s:g} s. The run stops if that has too few "
        f"spikes of a unit; give them {_MIN_UNIT_CALIBRATION_S} s or more, or a threshold."
    ]
