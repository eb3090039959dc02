"""Groups the peaks of a filtered signal into clusters, each of which is one unit's spikes.

A cluster is a group of peaks that a significant dip in a histogram divides from the smaller ones.
A last, small unit may instead be divided from the noise by its whole waveform.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

type Floats = NDArray[np.float64]
type Indices = NDArray[np.intp]
type Mask = NDArray[np.bool_]

MIN_PEAK_SD = 3.0
MIN_THRESHOLD_SD = 4.0
MIN_SPIKE_COUNT = 7  # with fewer, an empty bin beside them could be chance
MIN_RATE_HZ = 0.2
AMPLITUDE_JITTER = 0.04  # as a fraction of the peak, from sampling alone
MAD_TO_SD = 1 / 0.6745
_MIN_SMALL_PEAK_SD = 2.5
_MIN_MODE_SEPARATION = 2.8  # Ashman's D; multi-unit activity gives about 1.5 to 2.5
_MAX_WAVEFORM_MS = 5  # on each side of the peak


class Cluster(NamedTuple):
    """One unit's peaks, as sample indices, and the heights of the peaks below its dip."""

    sign: int
    peaks: Indices
    height_uv: float
    smaller_heights_uv: Floats | None
    """None for a unit that only its waveform separates from the noise."""


def estimate_noise_sd(signal: Floats) -> float:
    """Return the noise SD from the median absolute value, which is robust to spikes."""
    return float(np.median(np.abs(signal))) * MAD_TO_SD


def compute_median_and_sd(values: Floats, min_sd: float) -> tuple[Floats, Floats]:
    """Return the median and a robust SD of at least `min_sd`, along the first axis."""
    median = np.median(values, axis=0)
    return median, np.maximum(np.median(np.abs(values - median), axis=0) * MAD_TO_SD, min_sd)


def get_spike_span(rate_hz: float) -> int:
    """Return the sample count, about 1 ms, within which a spike is discriminated."""
    return max(6, round(rate_hz / 1000))


def iter_clusters(signal_uv: Floats, rate_hz: float, noise_uv: float) -> Iterator[Cluster]:
    """Yield the clusters of either polarity, largest first.

    Each cluster's waveforms are masked before the next is sought, so that an after-wave is never
    taken for another unit.
    """
    span = get_spike_span(rate_hz)
    min_count = max(MIN_SPIKE_COUNT, MIN_RATE_HZ * len(signal_uv) / rate_hz)
    is_free = np.ones(len(signal_uv), bool)
    peaks = {sign: find_peaks(sign * signal_uv, MIN_PEAK_SD * noise_uv, span) for sign in (-1, 1)}
    while True:
        candidates = [
            _find_top_cluster(signal_uv, sign, indices[is_free[indices]], span, noise_uv, min_count)
            for sign, indices in peaks.items()
        ]
        if not (cluster := _select_highest_cluster(candidates)):
            break
        yield cluster
        is_free[list_waveform_samples(signal_uv, cluster.peaks, span, noise_uv)] = False
    candidates = [
        _find_small_cluster(signal_uv, sign, is_free, span, noise_uv, min_count) for sign in (-1, 1)
    ]
    if cluster := _select_highest_cluster(candidates):
        yield cluster


def _select_highest_cluster(clusters: list[Cluster | None]) -> Cluster | None:
    return max(filter(None, clusters), key=lambda cluster: cluster.height_uv, default=None)


def _find_top_cluster(
    signal_uv: Floats, sign: int, peaks: Indices, span: int, noise_uv: float, min_count: float
) -> Cluster | None:
    heights_uv = sign * signal_uv[peaks]
    dip_uv = _find_highest_dip(heights_uv, noise_uv, min_count)
    if dip_uv is None:
        return None
    members = _select_highest_shape(signal_uv, sign, peaks[heights_uv > dip_uv], span, noise_uv)
    height_uv = float(np.median(sign * signal_uv[members]))
    return Cluster(sign, members, height_uv, heights_uv[heights_uv <= dip_uv])


def _find_small_cluster(
    signal_uv: Floats, sign: int, is_free: Mask, span: int, noise_uv: float, min_count: float
) -> Cluster | None:
    """Project each peak's waveform on that of the higher peaks, and look for a second mode."""
    peaks = find_peaks(sign * signal_uv, _MIN_SMALL_PEAK_SD * noise_uv, span)
    peaks = peaks[is_free[peaks]]
    is_above_threshold = sign * signal_uv[peaks] > MIN_THRESHOLD_SD * noise_uv
    if is_above_threshold.sum() < min_count:
        return None
    waveforms_uv = signal_uv[peaks[:, None] + np.arange(-span, span + 1)]
    scores = waveforms_uv @ np.median(waveforms_uv[is_above_threshold], axis=0)
    is_upper, separation = _fit_two_gaussians(scores)
    if separation < _MIN_MODE_SEPARATION or is_upper.sum() < 3 * min_count:
        return None
    members = peaks[is_upper]
    return Cluster(sign, members, float(np.median(sign * signal_uv[members])), None)


def _fit_two_gaussians(values: Floats) -> tuple[Mask, float]:
    """Return which values belong to the upper component, and Ashman's D, by EM."""
    upper_weights = (values > np.percentile(values, [5, 98]).mean()).astype(float)
    for _ in range(60):
        weights = np.stack([1 - upper_weights, upper_weights]) + 1e-12
        counts = weights.sum(axis=1, keepdims=True)
        means = weights @ values[:, None] / counts
        squares = (values - means) ** 2
        variances = (weights * squares).sum(axis=1, keepdims=True) / counts + np.finfo(float).tiny
        log_densities = np.log(counts) - (np.log(variances) + squares / variances) / 2
        upper_weights = np.exp(log_densities[1] - np.logaddexp(*log_densities))
    separation = float(np.diff(means[:, 0])[0] / np.sqrt(variances.mean()))
    return (upper_weights > 0.5) & (values > means[0]), separation


def list_waveform_samples(signal_uv: Floats, peaks: Indices, span: int, noise_uv: float) -> Indices:
    """Return the samples around `peaks` in which their median waveform exceeds the noise."""
    lags = np.arange(-_MAX_WAVEFORM_MS * span, _MAX_WAVEFORM_MS * span + 1)
    samples = (peaks[:, None] + lags).clip(0, len(signal_uv) - 1)
    is_active = (np.abs(np.median(signal_uv[samples], axis=0)) > noise_uv) | (np.abs(lags) <= span)
    first, last = np.flatnonzero(is_active)[[0, -1]]
    return samples[:, first : last + 1]


def find_peaks(signal: Floats, min_height: float, span: int) -> Indices:
    """Return the samples above `min_height` that are the highest within `span` on either side."""
    peaks = np.flatnonzero(signal[span : -2 * span] > min_height) + span
    for lag in range(1, span + 1):
        heights = signal[peaks]
        peaks = peaks[(heights > signal[peaks - lag]) & (heights >= signal[peaks + lag])]
    return peaks


def _find_highest_dip(heights: Floats, noise_sd: float, min_count: float) -> float | None:
    # On this scale noise and sampling spread any unit by about 1, whatever its size.
    scaled = np.arcsinh(AMPLITUDE_JITTER * heights / noise_sd) / AMPLITUDE_JITTER
    for dip in _find_dips(scaled, floor=MIN_PEAK_SD):
        level = math.sinh(AMPLITUDE_JITTER * dip) * noise_sd / AMPLITUDE_JITTER
        above = heights[heights > level]
        # A few peaks just above a large cluster are its overlaps with other units.
        adjacent_count = (heights > 2 / 3 * np.median(above)).sum() - len(above)
        required_count = max(min_count, adjacent_count / 10)
        if level >= MIN_THRESHOLD_SD * noise_sd and len(above) >= required_count:
            return level
    return None


def _find_dips(values: Floats, floor: float | None = None) -> list[float]:
    """Return where a bin holds significantly fewer values than one on each side, highest first.

    `values` are in SDs of one cluster. Below `floor` lies noise, which counts as a full bin.
    """
    if len(values) < MIN_SPIKE_COUNT:
        return []
    values = np.sort(values)
    grid = np.arange(values[0] if floor is None else floor, values[-1], 0.1)
    is_dip, relative_counts = np.zeros(len(grid), bool), {}
    for half_width in (0.5, 1, 2, 4):
        starts, stops = np.searchsorted(values, [grid - half_width, grid + half_width])
        count = stops - starts
        below, above = _compute_max_before(count), _compute_max_before(count[::-1])[::-1]
        side = np.minimum(below, above) if floor is None else above * (grid - half_width >= floor)
        is_dip |= (side - count > 2.5 * np.sqrt(side + count)) & (count < 0.5 * side)
        relative_counts[half_width] = count / np.maximum(above, 1)
    # A cluster's flank passes the test too, so take the lowest bin of each run of bins.
    relative_count = np.maximum((relative_counts[0.5] + relative_counts[1]) / 2, 0.02)
    indices = np.flatnonzero(is_dip)[::-1]
    runs = np.split(indices, np.flatnonzero(np.diff(indices) < -10) + 1)
    return [float(grid[run[np.argmin(relative_count[run])]]) for run in runs if len(run)]


def _compute_max_before(count: Indices) -> Indices:
    """Return the largest count 1.5 SDs or more before each bin: nearer modes are one cluster."""
    return np.pad(np.maximum.accumulate(count), (15, 0))[: len(count)]


def _select_highest_shape(
    signal_uv: Floats, sign: int, peaks: Indices, span: int, noise_uv: float
) -> Indices:
    """Return `peaks`, or only the higher group if they contain two waveform shapes."""
    waveforms_uv = sign * signal_uv[peaks[:, None] + np.arange(-span // 2, span + 1)]
    heights_uv = sign * signal_uv[peaks]
    axis = np.linalg.eigh(np.cov(waveforms_uv.T)).eigenvectors[:, -1]
    # Filtered noise is correlated, so along one axis it is about twice as wide as at one sample.
    score_sd = 2 * math.hypot(noise_uv, AMPLITUDE_JITTER * np.median(heights_uv))
    scores = waveforms_uv @ axis / score_sd
    for dip in _find_dips(scores):
        masks = scores < dip, scores >= dip
        if min(mask.sum() for mask in masks) < len(peaks) / 10:
            continue
        first, second = (np.median(waveforms_uv[mask], axis=0) for mask in masks)
        # The difference must exceed what a shift of one sample could explain.
        if (np.abs(first - second) > 3 * noise_uv + np.abs(np.gradient(first + second)) / 2).any():
            return peaks[max(masks, key=lambda mask: float(np.median(heights_uv[mask])))]
    return peaks
