"""Tests whether a band holds a rhythm, or only the aperiodic background."""

import math

import numpy as np
from numpy.typing import NDArray

from firmware_sim.filters import Biquad

MIN_POWER_RATIO = 2.0  # the rhythm then carries half of the power in the band
MIN_BAND_FRACTION = 0.5  # of the power that passes the detector's filter
_FLANK_RATIO = 2.5
_MIN_Z_SCORE = 3.5
_HANN_CORRELATED_BINS = 1.94
_MEDIAN_VARIANCE_RATIO = 1 / math.log(2) ** 2  # of the log of an exponential sample's median


def explain_missing_rhythm(
    broadband_uv: NDArray[np.float64],
    filtered_uv: NDArray[np.float64],
    rate_hz: float,
    band_hz: tuple[float, float],
    amplifier: Biquad,
) -> str | None:
    """Return why the band has no rhythm that a phase detector could follow, or None if it has.

    The background is a power law through the flanks of the band in `broadband_uv`, after
    correction for `amplifier`. `filtered_uv` is the detector's signal.
    """
    low_hz, high_hz = band_hz
    frequencies_hz = np.fft.rfftfreq(len(broadband_uv), 1 / rate_hz)
    taper = np.hanning(len(broadband_uv))
    power, filtered_power = (
        np.abs(np.fft.rfft(taper * (signal - signal.mean()))) ** 2
        for signal in (broadband_uv, filtered_uv)
    )
    edges_hz = [low_hz / _FLANK_RATIO, low_hz, high_hz, high_hz * _FLANK_RATIO]
    indices = np.searchsorted(frequencies_hz, edges_hz)
    below, band, above = map(np.arange, indices[:-1], indices[1:], strict=True)
    if min(len(below), len(band), len(above)) < 2:
        return "too few cycles were recorded to resolve so narrow a band"
    analyzed = slice(indices[0], indices[-1])
    responses = [amplifier.compute_response(hz, rate_hz) for hz in frequencies_hz[analyzed]]
    power[analyzed] /= [abs(response) ** 2 for response in responses]

    # Medians, so that mains hum or a harmonic in a flank does not raise the background.
    flanks = below, above
    flank_logs = [np.log(np.median(power[flank]) / math.log(2) + 1e-300) for flank in flanks]
    flank_positions = [np.log(np.median(frequencies_hz[flank])) for flank in flanks]
    background = np.exp(np.interp(np.log(frequencies_hz[band]), flank_positions, flank_logs))
    ratio = float(np.mean(power[band] / background))
    flank_variance = _MEDIAN_VARIANCE_RATIO * (1 / len(below) + 1 / len(above)) / 4
    log_sd = math.sqrt(_HANN_CORRELATED_BINS * (1 / len(band) + flank_variance))
    min_ratio = max(MIN_POWER_RATIO, math.exp(_MIN_Z_SCORE * log_sd))
    if ratio < min_ratio:
        return f"the power there is {ratio:.2g} times the background, and {min_ratio:.2g} is needed"
    if filtered_power[band].sum() < MIN_BAND_FRACTION * filtered_power.sum():
        strongest_hz = frequencies_hz[np.argmax(filtered_power)]
        return f"stronger activity outside the band, near {strongest_hz:.3g} Hz, passes the filter"
    return None
