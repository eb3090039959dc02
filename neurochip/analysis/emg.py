"""Estimates the level about which EMG is rectified."""

import math
from numbers import Real
from typing import Literal, NamedTuple

import numpy as np

from neurochip.analysis.checks import Floats, Signal
from neurochip.common.errors import InputError, SettingError

type Offset = float | Literal["running"]

_BLOCK_S = 0.1
_MAX_BLOCKS = 500
_MAX_BLOCK_SAMPLES = 1000
# Rectified noise has a mean of 1.3 SD. Raw EMG that never crosses zero needs one of 4 SD or more.
_RECTIFIED_MEAN_SDS = 3.0
# The spectrum of raw EMG falls toward 0 Hz, and that of an envelope rises. Drift lies below both.
_ENVELOPE_BAND_HZ, _RAW_BAND_HZ = (20.0, 30.0), (100.0, 250.0)
# Ratios of the low band's power density to the high band's. Raw EMG of 20 to 80 Hz gives 12. An RMS
# over 5 ms gives only 3, but unlike most offsets its mean is within a few SD of zero.
_SMOOTH_DENSITY_RATIO, _LIGHTLY_SMOOTHED_DENSITY_RATIO = 18.0, 2.0
_LIGHTLY_SMOOTHED_MEAN_SDS = 6.0
_MAX_UNDERSHOOT = 0.05  # the negative part that a smoothing filter leaves, relative to the mean
_MAX_DRIFT_SDS = 0.3  # relative to the EMG's SD; this drift would reduce MPI by a twelfth


class RestingLevel(NamedTuple):
    offset: Offset
    notes: tuple[str, ...]


def estimate_resting_level(emg: Signal, rate_hz: float) -> RestingLevel:
    """Return the DC offset of one channel, from evenly spaced blocks of it.

    The offset is their mean, with the outer 1 % on each side clipped to reject artifacts. If the
    blocks' means differ, it is "running": the mean of the 100 ms around each sample.
    """
    if not len(emg):
        raise InputError("the EMG has no samples")
    length = min(len(emg), max(1, round(_BLOCK_S * rate_hz)))
    block_count = min(_MAX_BLOCKS, len(emg) // length)
    block_starts = np.linspace(0, len(emg) - length, block_count).astype(int)
    stride = -(-length // _MAX_BLOCK_SAMPLES)
    blocks = emg[block_starts[:, None] + np.arange(0, length, stride)].astype(np.float64)
    blocks = blocks[np.isfinite(blocks).all(axis=1)]
    if not len(blocks):
        raise InputError("the EMG has NaN or infinity throughout; fill the gaps or drop it")
    if blocks.min() >= 0 and blocks.mean() < _RECTIFIED_MEAN_SDS * blocks.std():
        return RestingLevel(0.0, ("The EMG is never negative, so it was taken as rectified.",))
    if _is_envelope(blocks, rate_hz / stride):
        note = "The EMG is positive and smooth, so it was taken as an envelope."
        return RestingLevel(0.0, (note,))
    blocks = blocks.clip(*np.percentile(blocks, [1, 99]))
    has_drift = blocks.mean(axis=1).var() > _MAX_DRIFT_SDS**2 * blocks.var(axis=1).mean()
    notes = []
    if has_drift:
        notes.append("The EMG's level drifts, so it was rectified about its running mean.")
    if blocks.min() > 0:
        notes.append(
            f"The EMG was taken as raw, with an offset near {blocks.mean():.5g}. "
            "If it is an envelope already, give an offset of 0."
        )
    return RestingLevel("running" if has_drift else float(blocks.mean()), tuple(notes))


def _is_envelope(blocks: Floats, rate_hz: float) -> bool:
    """Return whether `blocks` are non-negative, with little power in the band of raw EMG."""
    if -blocks.clip(max=0).mean() >= _MAX_UNDERSHOOT * blocks.mean():
        return False
    length = blocks.shape[1]
    frequencies_hz = np.fft.rfftfreq(length, 1 / rate_hz).round()
    in_low_band, in_high_band = (
        (frequencies_hz >= low_hz) & (frequencies_hz <= high_hz)
        for low_hz, high_hz in (_ENVELOPE_BAND_HZ, _RAW_BAND_HZ)
    )
    if not (in_low_band.any() and in_high_band.any()):
        return rate_hz < 2 * _RAW_BAND_HZ[0]  # the rate is too low for raw EMG
    taper = np.hanning(length)
    tapered = (blocks - np.median(blocks)) * taper
    # A quadratic fit removes drift, which would leak into the low band.
    basis, _ = np.linalg.qr(taper[:, None] * np.vander(np.linspace(-1, 1, length), 3))
    power = np.abs(np.fft.rfft(tapered - tapered @ basis @ basis.T)) ** 2
    # Medians over blocks ignore artifacts and the ECG.
    low, high = (np.median(power[:, band].mean(axis=1)) for band in (in_low_band, in_high_band))
    if np.median(tapered.sum(axis=1) ** 2) <= low / 4:  # only raw EMG has less power near 0 Hz
        return False
    is_near_zero = blocks.mean() < _LIGHTLY_SMOOTHED_MEAN_SDS * blocks.std(axis=1).mean()
    min_ratio = _LIGHTLY_SMOOTHED_DENSITY_RATIO if is_near_zero else _SMOOTH_DENSITY_RATIO
    return bool(low > min_ratio * high)


def resolve_resting_level(offset: Offset | None, emg: Signal, rate_hz: float) -> RestingLevel:
    """Return `offset` if it is given, and otherwise the level estimated from `emg`."""
    if offset is None:
        return estimate_resting_level(emg, rate_hz)
    if offset == "running":
        return RestingLevel(offset, ())
    if not isinstance(offset, Real) or not math.isfinite(offset):
        raise SettingError("offset", offset, "give a number or 'running', or leave it out")
    return RestingLevel(float(offset), ())


def get_running_margin(offset: Offset, rate_hz: float) -> int:
    """Return the number of extra samples that `offset` requires on each side of a sweep."""
    return max(1, round(_BLOCK_S / 2 * rate_hz)) if offset == "running" else 0
