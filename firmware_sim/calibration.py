"""Sets automatic thresholds from a few seconds of voltage."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from firmware_sim.blocks import check_finite, iter_chunks, validate_block
from firmware_sim.event_settings import EventChannel, Window
from firmware_sim.isolation import SpikeUnit, iter_units, select_default_unit
from firmware_sim.loop import trace_block
from firmware_sim.peak_clusters import MIN_SPIKE_COUNT, estimate_noise_sd
from firmware_sim.profiles import PROFILES
from firmware_sim.program import design_amplifier_filter, write_settings
from firmware_sim.rhythm import explain_missing_rhythm
from firmware_sim.settings import ChipSettings
from firmware_sim.state import allocate_state
from neurochip.common.errors import CalibrationError

MULTI_UNIT_SD = 5.0


def compute_detector_signals(
    settings: ChipSettings, voltage_uv: ArrayLike, amplified: bool = False
) -> NDArray[np.float64]:
    """Return the signal that each event channel compares with its threshold, without pulses.

    Parameters
    ----------
    settings
        The chip's settings. Thresholds need not be set.
    voltage_uv
        Samples x inputs, in uV. One input may be a flat array.
    amplified
        Whether `voltage_uv` is the converter's output, which is not amplified again.

    Returns
    -------
    signals_uv
        Samples x event channels, in uV.

    Raises
    ------
    InputError
        If `voltage_uv` has the wrong shape or a non-finite sample.
    """
    block = validate_block(voltage_uv, settings.inputs)
    state = allocate_state(settings)
    write_settings(state, settings)
    if amplified:
        state.core[["b0", "b1", "b2", "a1", "a2", "dc_gain", "noise_uv"]] = (1, 0, 0, 0, 0, 1, 0)
    signals_uv = np.empty((len(block), len(settings.events)))
    for start, chunk in iter_chunks(block):
        check_finite(chunk, start, settings.inputs)
        trace_block(state, chunk, signals_uv[start : start + len(chunk)])
    return signals_uv


def calibrate(
    settings: ChipSettings,
    voltage_uv: ArrayLike,
    amplified: bool = False,
    or_multi_unit: bool = False,
) -> ChipSettings:
    """Return `settings` with every unset threshold estimated from `voltage_uv`.

    A spike detector isolates the largest well-separated unit.

    Parameters
    ----------
    settings
        The chip's settings. Channels that have a threshold are left unchanged.
    voltage_uv
        Samples x inputs, in uV. One input may be a flat array.
    amplified
        Whether `voltage_uv` is the converter's output, which is not amplified again.
    or_multi_unit
        If a spike detector finds no unit, use a threshold of 5 noise SDs and no windows instead of
        raising an error.

    Returns
    -------
    settings
        A copy with thresholds, and with the windows of each isolated unit.

    Raises
    ------
    InputError
        If `voltage_uv` has the wrong shape or a non-finite sample.
    CalibrationError
        If a signal is too short or flat, a spike detector finds no unit, or a phase detector's band
        contains no rhythm.
    """
    block = validate_block(voltage_uv, settings.inputs)
    if not settings.needs_calibration:
        return settings
    signals_uv = compute_detector_signals(settings, block, amplified)
    events = dict(settings.events)
    for index, (name, channel) in enumerate(settings.events.items()):
        if channel.needs_calibration:
            calibrator = ChannelCalibrator(settings, name, signals_uv[:, index].copy())
            events[name] = calibrator.calibrate_channel(block, amplified, or_multi_unit)
    return replace(settings, events=events)


class ChannelCalibrator:
    """Sets the levels of event channel `name` from `signal_uv`, the signal that it thresholds."""

    def __init__(self, settings: ChipSettings, name: str, signal_uv: NDArray[np.float64]) -> None:
        self._settings, self._name, self._signal_uv = settings, name, signal_uv
        self._channel, self._min_uv = settings.events[name], settings.amplifier.step_uv / 2
        settling_samples, min_samples = settings.count_calibration_samples(name)
        self._settled_uv = signal_uv[settling_samples:]
        self.lacks_bursts = False
        if len(signal_uv) < min_samples:
            raise self._create_error("the signal is too short", "Give a few seconds")
        if np.abs(self._settled_uv).max() < self._min_uv:
            raise self._create_error("the signal is flat", "Check its units and the electrode")

    @cached_property
    def noise_uv(self) -> float:
        """The robust noise SD of the signal, at least half a converter step."""
        return max(estimate_noise_sd(self._signal_uv), self._min_uv)

    def calibrate_channel(
        self,
        block: NDArray[Any],
        amplified: bool = False,
        or_multi_unit: bool = False,
        select_unit: Callable[[Iterable[SpikeUnit]], SpikeUnit | None] = select_default_unit,
    ) -> EventChannel:
        """Return the channel with the levels that its detector type's procedure finds.

        `block` is the voltage that gave `signal_uv`; `amplified` and `or_multi_unit` are as for
        `calibrate`. The "unit" procedure isolates the one that `select_unit` picks from
        `iter_units`. The "rms" procedure sets `lacks_bursts` if the signal has no bursts.
        """
        match self._channel.detector.calibration:
            case "unit":
                return self._calibrate_unit(select_unit(self.iter_units()), or_multi_unit)
            case "rms":
                return self._calibrate_rms()
            case "rhythm":
                return self._calibrate_rhythm(block, amplified)

    def iter_units(self) -> Iterator[SpikeUnit]:
        """Yield the well-separated units, largest first."""
        return iter_units(self._signal_uv, self._settings.rate_hz, self.noise_uv)

    def _calibrate_unit(self, unit: SpikeUnit | None, or_multi_unit: bool) -> EventChannel:
        """Return the channel with the levels of `unit`, or else of multi-unit activity."""
        signal_uv = self._signal_uv
        if unit:
            return self._replace_levels(unit.threshold_uv, unit.windows)
        if not or_multi_unit:
            raise self._create_error(
                f"no unit with {MIN_SPIKE_COUNT} or more spikes is well separated (noise "
                f"{self.noise_uv:.3g} uV, largest peak {np.abs(signal_uv).max():.3g} uV)",
                "Record for longer, move the electrode closer to a cell, or set the threshold",
            )
        level_uv = MULTI_UNIT_SD * self.noise_uv
        is_upward = (signal_uv > level_uv).sum() > (signal_uv < -level_uv).sum()
        return self._replace_levels(level_uv if is_upward else -level_uv)

    def _calibrate_rhythm(self, block: NDArray[Any], amplified: bool) -> EventChannel:
        """Return the channel with a minimum amplitude, if its input in `block` has a rhythm."""
        settings, channel, rate_hz = self._settings, self._channel, self._settings.rate_hz
        band_hz = channel.get_band_hz(rate_hz)
        # The rhythm test needs the spectrum on both sides of the band.
        wiring = channel.input, channel.reference, channel.rectify
        events = {self._name: EventChannel(*wiring, low_hz=0, high_hz=0.45 * rate_hz)}
        broadband = ChipSettings(
            rate_hz, inputs=settings.inputs, amplifier=settings.amplifier, events=events
        )
        broadband_uv = compute_detector_signals(broadband, block, amplified)[:, 0]
        amplifier = design_amplifier_filter(settings)
        cause = explain_missing_rhythm(broadband_uv, self._signal_uv, rate_hz, band_hz, amplifier)
        if cause:
            raise self._create_error(
                f"it has no rhythm from {band_hz[0]:g} to {band_hz[1]:g} Hz ({cause})",
                "Center the band on a rhythm, record for longer, or set the threshold",
            )
        # A high percentile also measures a rhythm that occurs only in bursts.
        return self._replace_levels(float(np.percentile(np.abs(self._signal_uv), 98)) / 2)

    def _calibrate_rms(self) -> EventChannel:
        """Return the channel with the burst threshold, or else 3 SDs above the median level."""
        level_uv = np.maximum(self._settled_uv, self._min_uv)
        if threshold_uv := _find_burst_threshold_uv(level_uv):
            return self._replace_levels(threshold_uv)
        self.lacks_bursts = True
        median_uv = float(np.median(level_uv))
        margin_uv = max(3 * estimate_noise_sd(level_uv - median_uv), 0.15 * median_uv)
        return self._replace_levels(median_uv + margin_uv)

    def _replace_levels(
        self, threshold_uv: float, windows: tuple[Window, ...] = ()
    ) -> EventChannel:
        ranges = PROFILES[self._settings.profile].ranges
        low_uv, high_uv = ranges.get("events.threshold_uv", (-math.inf, math.inf))

        def clip_window(window: Window) -> Window:
            min_uv, max_uv = max(window.min_uv, low_uv), min(window.max_uv, high_uv)
            return Window(window.delay_ms, _round_level(min_uv), _round_level(max_uv))

        windows = tuple(map(clip_window, windows))
        return replace(self._channel, threshold_uv=_round_level(threshold_uv), windows=windows)

    def _create_error(self, cause: str, hint: str) -> CalibrationError:
        duration_s = len(self._signal_uv) / self._settings.rate_hz
        source = f"{duration_s:.3g} s of input {self._channel.input!r}"
        return CalibrationError(self._name, f"it cannot be set from {source}: {cause}", hint)


def _find_burst_threshold_uv(level_uv: NDArray[np.float64]) -> float | None:
    """Return the geometric mean of the resting and burst RMS levels; None without bursts."""
    logs = np.log(level_uv)
    boundary = float(np.mean(np.percentile(logs, [10, 99])))
    low, high = logs[logs <= boundary], logs[logs > boundary]
    if len(high):
        rest, burst = np.median(low), np.median(high)
        if burst - rest > max(math.log(2), 4 * estimate_noise_sd(low - rest)):
            return math.exp((rest + burst) / 2)
    return None


def _round_level(level_uv: float) -> float:
    return float(f"{level_uv:.4g}")
