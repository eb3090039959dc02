"""Warnings about the calibration and the events of `neurochip detect`."""

from collections.abc import Iterator
from itertools import compress

import numpy as np

from firmware_sim import ChipSettings, Outcome
from firmware_sim.calibration import MULTI_UNIT_SD
from firmware_sim.discriminator_fit import MIN_ROBUST_RECALL, SIZE_CHANGE
from neurochip.io.base.names import format_names
from neurochip.io.voltage import MICROVOLTS, Voltage
from neurochip.protocol.detect.calibration import DetectorCalibration
from neurochip.protocol.detect.statistics import DetectionStatistics

MIN_SPIKE_SAMPLE_RATE_HZ = 5000


def iter_calibration_notes(calibration: DetectorCalibration) -> Iterator[str]:
    """Yield a note for each kind of signal whose levels are missing or unreliable."""
    for name, error in calibration.errors.items():
        yield f"{name!r} is left out, as it has no threshold: {error.hint}."
    signals, selected = calibration.signal_units, calibration.selected_units
    if names := [name for name in signals if name not in selected]:
        yield (
            f"No unit is well separated on {format_names(names, 4)}. Those events are all "
            f"crossings of {MULTI_UNIT_SD:g} noise SDs: several cells, artifacts or noise."
        )
    if names := [name for name, unit in selected.items() if unit.robust_recall < MIN_ROBUST_RECALL]:
        yield (
            f"On {format_names(names, 4)} no levels both isolate the unit and tolerate a "
            f"{SIZE_CHANGE:.0%} change in its amplitude, so drift would lose its spikes."
        )
    if names := [n for n, unit in selected.items() if signals[n].unsorted_count > unit.spike_count]:
        count = sum(signals[name].unsorted_count for name in names)
        yield (
            f"On {format_names(names, 4)}, {count:,} further peaks above {MULTI_UNIT_SD:g} noise "
            "SDs belong to no well-separated unit. --threshold and --window can select them."
        )
    if names := [
        f"{name} unit {number}"
        for name, signal in signals.items()
        for number, unit in enumerate(signal.units, 1)
        if unit.is_periodic
    ]:
        yield (
            f"The intervals of {format_names(names, 4)} are constant, like those of a stimulus "
            "artifact. Such a unit is selected by default only if there is no other."
        )
    if names := calibration.signals_without_bursts:
        yield (
            f"No bursts were found on {format_names(names, 4)}. Those events are the upper tail "
            "of a steady level."
        )


def iter_detection_notes(
    voltage: Voltage,
    settings: ChipSettings,
    calibration: DetectorCalibration,
    statistics: DetectionStatistics,
    clipped_count: int,
) -> Iterator[str]:
    """Yield notes on the unit of the levels, missed windows, implausible rates and clipping."""
    channel, events = next(iter(settings.events.values())), statistics.events
    if voltage.unit != MICROVOLTS:
        yield f"Levels are in {voltage.unit}, not microvolts; --gain would convert them."
    # The windows are expected to reject the other peaks of the calibration span.
    expected_ratios = {
        name: unit.rejected_count / unit.spike_count
        for name, unit in calibration.selected_units.items()
    }
    max_ratios = np.array([1 / 3 + 1.5 * expected_ratios.get(name, 0) for name in settings.events])
    has_many_misses = statistics.rejected[:, Outcome.WINDOW] > np.maximum(max_ratios * events, 10)
    if names := list(compress(settings.events, has_many_misses)):
        yield (
            f"On {format_names(names, 4)} over a quarter of the crossings missed a window. Check "
            "for a second unit, or a change in amplitude."
        )
    high_hz = channel.get_band_hz(voltage.rate_hz)[1]
    names = list(compress(settings.events, events > high_hz * voltage.duration_s))
    if channel.detector.detects_phase and names:
        yield (
            f"On {format_names(names, 4)} the event rate is over {high_hz:g} Hz, so events follow "
            "faster activity and no rhythm in the band."
        )
    if channel.detector.detects_spikes and voltage.rate_hz < MIN_SPIKE_SAMPLE_RATE_HZ:
        yield (
            f"A sample rate of {voltage.rate_hz:g} Hz is too low for spikes. For EMG try "
            "--detector level, and for a field potential band_power or phase."
        )
    if clipped_count:
        percent = 100 * clipped_count / voltage.length / len(voltage.names)
        yield (
            f"{clipped_count} samples ({percent:.2g} %) clipped at the amplifier's range of "
            f"{32768 * settings.amplifier.step_uv:.4g} {voltage.unit}."
        )
