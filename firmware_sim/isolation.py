"""Finds the well-separated units in a filtered signal, and the levels that isolate each."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np

from firmware_sim.discriminator_fit import fit_discriminator
from firmware_sim.event_settings import Window
from firmware_sim.peak_clusters import (
    Floats,
    Indices,
    find_peaks,
    get_spike_span,
    iter_clusters,
    list_waveform_samples,
)

REFRACTORY_MS = 2.0


@dataclass(frozen=True)
class SpikeUnit:
    """One unit in the filtered signal. Counts are of the events that its levels accept."""

    threshold_uv: float
    windows: tuple[Window, ...]
    spike_count: int
    rejected_count: int
    """The number of threshold crossings that fail a window."""
    amplitude_uv: float
    """The median peak, with its sign."""
    width_ms: float
    """The time from the peak to the after-wave of the mean waveform."""
    snr: float
    """The size of the peak in noise SDs."""
    refractory_violations: int
    """The number of intervals under `REFRACTORY_MS`."""
    robust_recall: float
    """The fraction of its events that remain if the signal shrinks or grows by 20 %."""
    is_separated_by_height: bool
    """False if its height merges with the noise. Such a unit is never selected automatically."""
    is_periodic: bool
    """True if most intervals are equal to within 0.1 ms, which indicates a stimulus artifact."""
    peak_samples: Indices = field(repr=False, compare=False)


def iter_units(signal_uv: Floats, rate_hz: float, noise_uv: float) -> Iterator[SpikeUnit]:
    """Yield each unit that a threshold and two windows can isolate, largest first."""
    span = get_spike_span(rate_hz)
    lags = np.arange(2 * span)
    for cluster in iter_clusters(signal_uv, rate_hz, noise_uv):
        fit = fit_discriminator(signal_uv, cluster, rate_hz, noise_uv)
        if fit is None:
            continue
        waveform_uv = cluster.sign * signal_uv[cluster.peaks[:, None] + lags].mean(axis=0)
        # A small spike can cross twice within its own span.
        crossings = fit.crossings[np.diff(fit.crossings, prepend=-np.inf) > span]
        intervals_ms = np.diff(crossings) * 1000 / rate_hz
        yield SpikeUnit(
            threshold_uv=fit.threshold_uv,
            windows=fit.windows,
            spike_count=len(crossings),
            rejected_count=fit.rejected_count,
            amplitude_uv=cluster.sign * cluster.height_uv,
            width_ms=float(np.argmin(waveform_uv)) * 1000 / rate_hz,
            snr=cluster.height_uv / noise_uv,
            refractory_violations=int((intervals_ms < REFRACTORY_MS).sum()),
            robust_recall=fit.robust_recall,
            is_separated_by_height=cluster.smaller_heights_uv is not None,
            is_periodic=_is_periodic(intervals_ms, max(0.1, 1000 / rate_hz)),
            peak_samples=cluster.peaks,
        )


def select_default_unit(units: Iterable[SpikeUnit]) -> SpikeUnit | None:
    """Return the largest unit that is separated by height, preferring one that is not periodic."""
    periodic_unit = None
    for unit in units:
        if unit.is_separated_by_height:
            if not unit.is_periodic:
                return unit
            periodic_unit = periodic_unit or unit
    return periodic_unit


def _is_periodic(intervals_ms: Floats, tolerance_ms: float) -> bool:
    deviations_ms = np.abs(intervals_ms - np.median(intervals_ms))
    return bool(np.mean(deviations_ms <= 1.01 * tolerance_ms) > 0.5)


def count_unsorted_spikes(
    signal_uv: Floats, rate_hz: float, noise_uv: float, min_sd: float, units: Iterable[SpikeUnit]
) -> int:
    """Return the number of peaks of either sign above `min_sd` that belong to none of `units`."""
    span, size_uv = get_spike_span(rate_hz), np.abs(signal_uv)
    for unit in units:
        size_uv[list_waveform_samples(signal_uv, unit.peak_samples, span, noise_uv)] = 0
    return len(find_peaks(size_uv, min_sd * noise_uv, span))
