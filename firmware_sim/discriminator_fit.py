"""Fits a threshold and two windows that accept one cluster of peaks and reject the rest."""

import math
from typing import NamedTuple

import numpy as np

from firmware_sim.event_settings import Window
from firmware_sim.peak_clusters import (
    MIN_SPIKE_COUNT,
    MIN_THRESHOLD_SD,
    Cluster,
    Floats,
    Indices,
    Mask,
    compute_median_and_sd,
    get_spike_span,
)

SIZE_CHANGE = 0.2  # relative amplitude change that the levels must tolerate, as in bursts
MIN_ROBUST_RECALL = 0.9
MIN_ACCURACY = 0.8  # the precision and recall, against its cluster, of a well-separated unit
_SCALES = tuple(1 + SIZE_CHANGE * step for step in (0, -1, -0.5, 0.5, 1))
_WIDE_WINDOW_FRACTION = 0.4  # of the waveform's value, on each side
_THRESHOLD_FRACTIONS = (0.75, 0.65, 0.55, 0.45)  # of the peak, in the order of preference
_MIN_SEARCHED_THRESHOLD_SD = 2.5
_MAX_F1_LOSS = 0.1  # at scale 1, in exchange for tolerance of other scales


class DiscriminatorFit(NamedTuple):
    """Levels for one cluster, scored against it on the calibration signal."""

    threshold_uv: float
    windows: tuple[Window, ...]
    crossings: Indices
    """The samples at which accepted events cross the threshold."""
    rejected_count: int
    precision: float
    recall: float
    robust_recall: float
    """The lowest recall as the signal is scaled by up to `SIZE_CHANGE`, divided by `recall`."""
    f1_scores: tuple[float, ...]
    """The F1 score at each of `_SCALES`."""


class _Crossings(NamedTuple):
    samples: Indices
    waveforms_uv: Floats
    is_member: Mask


def fit_discriminator(
    signal_uv: Floats, cluster: Cluster, rate_hz: float, noise_uv: float
) -> DiscriminatorFit | None:
    """Return the levels for `cluster`, or None if none reach `MIN_ACCURACY`.

    The threshold goes between the cluster and the smaller peaks. If a change of size would then
    lose spikes, lower thresholds are tried, with windows that reject the other peaks by shape.
    """
    fitter = _WindowFitter(signal_uv, cluster, rate_hz, noise_uv)
    levels_uv = [fraction * cluster.height_uv for fraction in _THRESHOLD_FRACTIONS]
    thresholds_uv = [level for level in levels_uv if level >= _MIN_SEARCHED_THRESHOLD_SD * noise_uv]
    if cluster.smaller_heights_uv is None:  # too near the noise for a margin
        fits = [fitter.fit_windows(level_uv, 1, (4, 3, 2, 1.5)) for level_uv in thresholds_uv]
    else:
        level_uv = _compute_threshold(signal_uv, cluster, cluster.smaller_heights_uv, noise_uv)
        fit = fitter.fit_windows(level_uv, scale_count=1, window_sds=(4,))
        if fit and min(fit.robust_recall, fit.precision, fit.recall) >= MIN_ROBUST_RECALL:
            return fit
        fits = [fit]
        fits += [fitter.fit_windows(level, len(_SCALES), (4, 3, 2)) for level in thresholds_uv]
    return _select_fit([fit for fit in fits if fit])


def _select_fit(fits: list[DiscriminatorFit]) -> DiscriminatorFit | None:
    if not any(min(fit.precision, fit.recall) >= MIN_ACCURACY for fit in fits):
        return None
    min_f1 = max(MIN_ACCURACY, max(fit.f1_scores[0] for fit in fits) - _MAX_F1_LOSS)
    candidates = [fit for fit in fits if fit.f1_scores[0] >= min_f1 - 1e-9]
    return max(candidates, key=lambda fit: sum(fit.f1_scores))


def _compute_threshold(
    signal_uv: Floats, cluster: Cluster, smaller_heights_uv: Floats, noise_uv: float
) -> float:
    """Return the geometric mean of the cluster's height and the top of the smaller peaks.

    It is lowered if it would cut into the cluster and few other peaks would then cross it.
    """
    descending_uv = np.sort(smaller_heights_uv)[::-1]
    _, height_sd = compute_median_and_sd(signal_uv[cluster.peaks], noise_uv)

    def get_level_uv(min_false_count: int, spikes_per_false_peak: int) -> float:
        false_count = max(min_false_count, len(cluster.peaks) // spikes_per_false_peak)
        return max(descending_uv[false_count:].max(initial=0), MIN_THRESHOLD_SD * noise_uv)

    midpoint_uv = math.sqrt(cluster.height_uv * get_level_uv(3, 50))
    return min(midpoint_uv, max(cluster.height_uv - 2.5 * float(height_sd), get_level_uv(1, 100)))


class _WindowFitter:
    """Fits windows for one cluster, on the signal flipped so that its peaks are positive."""

    def __init__(
        self, signal_uv: Floats, cluster: Cluster, rate_hz: float, noise_uv: float
    ) -> None:
        self._signal_uv, self._cluster = cluster.sign * signal_uv, cluster
        self._rate_hz, self._noise_uv = rate_hz, noise_uv
        self._span = get_spike_span(rate_hz)

    def fit_windows(
        self, threshold_uv: float, scale_count: int, window_sds: tuple[float, ...]
    ) -> DiscriminatorFit | None:
        """Fit windows at the first `scale_count` of `_SCALES`, and score them at every scale."""
        crossings = [self._find_crossings(threshold_uv, scale) for scale in _SCALES]
        training = crossings[:scale_count]
        if min(subset.is_member.sum() for subset in training) < MIN_SPIKE_COUNT:
            return None
        lags, low_uv, high_uv = self._select_windows(training, window_sds)
        masks, precisions, recalls = [], [], []
        for subset in crossings:
            values_uv = subset.waveforms_uv[:, lags]
            masks.append(((values_uv > low_uv) & (values_uv < high_uv)).all(axis=1))
            hit_count = int((masks[-1] & subset.is_member).sum())
            precisions.append(hit_count / max(1, int(masks[-1].sum())))
            recalls.append(hit_count / len(self._cluster.peaks))
        if recalls[0] == 0:
            return None
        sign = self._cluster.sign
        return DiscriminatorFit(
            threshold_uv=sign * threshold_uv,
            windows=tuple(
                Window(lag * 1000 / self._rate_hz, *sorted([sign * low, sign * high]))
                for lag, low, high in zip(lags, low_uv.tolist(), high_uv.tolist(), strict=True)
            ),
            crossings=crossings[0].samples[masks[0]],
            rejected_count=int((~masks[0]).sum()),
            precision=precisions[0],
            recall=recalls[0],
            robust_recall=min(recalls) / recalls[0],
            f1_scores=tuple(
                2 * precision * recall / (precision + recall or 1)
                for precision, recall in zip(precisions, recalls, strict=True)
            ),
        )

    def _find_crossings(self, threshold_uv: float, scale: float) -> _Crossings:
        signal_uv, peaks = self._signal_uv, self._cluster.peaks
        is_above = signal_uv >= threshold_uv / scale
        samples = np.flatnonzero(~is_above[: -self._span - 1] & is_above[1 : -self._span]) + 1
        member_indices = np.searchsorted(samples, peaks[is_above[peaks]], side="right") - 1
        waveforms_uv = scale * signal_uv[samples[:, None] + np.arange(self._span + 1)]
        return _Crossings(samples, waveforms_uv, np.isin(np.arange(len(samples)), member_indices))

    def _select_windows(
        self, training: list[_Crossings], window_sds: tuple[float, ...]
    ) -> tuple[list[int], Floats, Floats]:
        """Return the lags and limits of two windows.

        They are wide ones at the peak and the after-wave, unless others reject clearly more.
        """
        members_uv = [subset.waveforms_uv[subset.is_member] for subset in training]
        statistics = [compute_median_and_sd(subset, self._noise_uv) for subset in members_uv]
        medians_uv, sds_uv = map(np.array, zip(*statistics, strict=True))
        # The crossing falls anywhere within a sample, which spreads the waveform's steep parts.
        sds_uv = np.maximum(sds_uv, np.hypot(self._noise_uv, 0.4 * np.gradient(medians_uv, axis=1)))
        wide_uv = np.maximum(4 * sds_uv, _WIDE_WINDOW_FRACTION * np.abs(medians_uv) + 2 * sds_uv)
        half_widths_uv = np.stack([wide_uv, *(count * sds_uv for count in window_sds)])
        low_uv = (medians_uv - half_widths_uv).min(axis=1)  # widths x lags
        high_uv = (medians_uv + half_widths_uv).max(axis=1)

        waveforms_uv = np.concatenate([subset.waveforms_uv for subset in training])[:, None, :]
        is_member = np.concatenate([subset.is_member for subset in training])
        is_inside = (waveforms_uv > low_uv) & (waveforms_uv < high_uv)
        peak_lag = int(np.argmax(medians_uv[0, :-1]))
        choices = [(0, peak_lag), (0, peak_lag + 1 + int(np.argmin(medians_uv[0, peak_lag + 1 :])))]
        for index in (1, 0):
            other_width, other_lag = choices[1 - index]
            passes_other = is_inside[:, other_width, other_lag]
            gain = is_inside[passes_other & is_member].sum(axis=0)
            gain -= is_inside[passes_other & ~is_member].sum(axis=0)
            gain[:, other_lag] = -(~is_member).sum()
            if gain.max() - gain[choices[index]] > max(2, is_member.sum() / 50):
                choices[index] = divmod(int(np.argmax(gain)), gain.shape[1])
        widths, lags = map(list, zip(*sorted(choices, key=lambda choice: choice[1]), strict=True))
        return lags, low_uv[widths, lags], high_uv[widths, lags]
