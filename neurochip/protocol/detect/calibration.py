"""Calibrates each detector of `neurochip detect` on a span of its signal."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from firmware_sim import ChipSettings, EventChannel, compute_detector_signals
from firmware_sim.calibration import MULTI_UNIT_SD, ChannelCalibrator
from firmware_sim.isolation import SpikeUnit, count_unsorted_spikes, select_default_unit
from neurochip.common.errors import SettingError
from neurochip.common.progress import ProgressCallback
from neurochip.common.validation import check_positive
from neurochip.io.voltage import Voltage

MAX_CALIBRATION_S = 600
_MAX_BLOCK_VALUES = 2**23


@dataclass(frozen=True)
class SignalUnits:
    """The units on one signal in the calibration span. Levels are in the signal's unit."""

    noise_sd: float
    units: tuple[SpikeUnit, ...]
    """Largest first."""
    selected_unit: int | None
    """The number, from 1, of the unit that the detector isolates."""
    unsorted_count: int
    """Peaks above `MULTI_UNIT_SD` noise SDs that belong to none of `units`."""


@dataclass
class DetectorCalibration:
    """The units and errors that calibration found, by signal name."""

    duration_s: float
    signal_units: dict[str, SignalUnits] = field(default_factory=dict)
    errors: dict[str, SettingError] = field(default_factory=dict)
    signals_without_bursts: list[str] = field(default_factory=list)

    @property
    def selected_units(self) -> dict[str, SpikeUnit]:
        return {
            name: signal.units[signal.selected_unit - 1]
            for name, signal in self.signal_units.items()
            if signal.selected_unit
        }


def get_calibration_span(voltage: Voltage, start_s: float | None, duration_s: float) -> range:
    """Return the sample indices of `duration_s` from `start_s`, or from the start."""
    check_positive("calibration_s", duration_s, MAX_CALIBRATION_S)
    if start_s is not None and not voltage.start_s <= start_s < voltage.stop_s:
        hint = f"the recording runs from {voltage.start_s:.13g} to {voltage.stop_s:.13g} s"
        raise SettingError("calibration_start_s", start_s, hint)
    first = 0 if start_s is None else int((start_s - voltage.start_s) * voltage.rate_hz)
    return range(first, min(first + math.ceil(duration_s * voltage.rate_hz), voltage.length))


def list_signal_groups(voltage: Voltage, span: range) -> list[slice]:
    """Return slices of as many signals as fit in a fixed amount of memory over `span`."""
    group_size = max(1, _MAX_BLOCK_VALUES // len(span))
    return [slice(first, first + group_size) for first in range(0, len(voltage.names), group_size)]


def calibrate_signals(
    voltage: Voltage,
    settings: ChipSettings,
    span: range,
    unit: int | None,
    on_progress: ProgressCallback,
) -> tuple[ChipSettings, DetectorCalibration]:
    """Return `settings` with thresholds, without the signals that give none, and the results.

    Raise the first signal's error if no signal gives a threshold.
    """
    _check_unit_number(unit, settings)
    calibration = DetectorCalibration(len(span) / voltage.rate_hz)
    if not settings.needs_calibration:
        return settings, calibration
    events: dict[str, EventChannel] = {}
    for group in list_signal_groups(voltage, span):
        block = voltage.read(span.start, span.stop, group)
        for name, signal in zip(voltage.names[group], block.T, strict=True):
            on_progress("calibrating", len(events), len(voltage.names))
            channel_settings = replace(
                settings, inputs=(name,), events={name: settings.events[name]}, stimuli={}
            )
            try:
                events[name] = _calibrate_signal(
                    channel_settings, name, signal[:, None], unit, calibration
                )
            except SettingError as error:
                calibration.errors[name] = error
    if not events:
        raise next(iter(calibration.errors.values()))
    stimuli = {name: settings.stimuli[name] for name in events}
    return replace(settings, events=events, stimuli=stimuli), calibration


def _check_unit_number(unit: int | None, settings: ChipSettings) -> None:
    if unit is None:
        return
    channel = next(iter(settings.events.values()))
    if unit < 1:
        raise SettingError("unit", unit, "units count from 1, the largest")
    if not (channel.detector.detects_spikes and channel.needs_calibration):
        raise SettingError("unit", unit, "it needs a spike detector with an automatic threshold")


def _calibrate_signal(
    settings: ChipSettings,
    name: str,
    block: NDArray[np.floating],
    unit: int | None,
    calibration: DetectorCalibration,
) -> EventChannel:
    signal = compute_detector_signals(settings, block)[:, 0]
    calibrator = ChannelCalibrator(settings, name, signal)

    def select_unit(candidates: Iterable[SpikeUnit]) -> SpikeUnit | None:
        units, noise_sd = tuple(candidates), calibrator.noise_uv
        if unit and unit > len(units):
            raise SettingError("unit", unit, f"{name!r} has {len(units)} well-separated unit(s)")
        selected = units[unit - 1] if unit else select_default_unit(units)
        number = units.index(selected) + 1 if selected else None
        unsorted = count_unsorted_spikes(signal, settings.rate_hz, noise_sd, MULTI_UNIT_SD, units)
        calibration.signal_units[name] = SignalUnits(noise_sd, units, number, unsorted)
        return selected

    channel = calibrator.calibrate_channel(block, or_multi_unit=True, select_unit=select_unit)
    if calibrator.lacks_bursts:
        calibration.signals_without_bursts.append(name)
    return channel
