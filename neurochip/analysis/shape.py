"""The onset, peak and width of a peak or trough in an average."""

import math
from typing import NamedTuple

import numpy as np

from neurochip.analysis.checks import Floats

SMOOTHING_MS = 1.0
ONSET_SDS = 2.0
# With a low-noise baseline, 2 SD would put a reflex's onset in the tail of the stimulus artifact.
ONSET_PEAK_FRACTION = 0.05


class PeakShape(NamedTuple):
    peak_percent: float
    peak_ms: float
    onset_ms: float
    end_ms: float
    width_ms: float


def measure_shape(
    lags_ms: Floats, percent: Floats, effect: slice, baseline: slice, sign: float
) -> PeakShape:
    """Measure the peak (for a negative `sign`, the trough) of `percent` in the `effect` window."""
    half_width = int(SMOOTHING_MS / 2 / (lags_ms[1] - lags_ms[0]) + 1e-9)
    boxcar = np.full(2 * half_width + 1, 1 / (2 * half_width + 1))
    direction = math.copysign(1, sign)
    height = direction * np.convolve(np.pad(percent, half_width, "edge"), boxcar, "valid")
    peak = effect.start + int(height[effect].argmax())
    onset_level = max(ONSET_SDS * height[baseline].std(), ONSET_PEAK_FRACTION * height[peak])
    onset_ms, end_ms = _find_crossings(lags_ms, height, peak, onset_level)
    rise_ms, fall_ms = _find_crossings(lags_ms, height, peak, height[peak] / 2)
    peak_percent = direction * float(height[peak])
    return PeakShape(peak_percent, float(lags_ms[peak]), onset_ms, end_ms, fall_ms - rise_ms)


def _find_crossings(
    lags_ms: Floats, height: Floats, peak: int, level: float
) -> tuple[float, float]:
    """Return the nearest lag on each side of `peak` at which `height` falls to `level`, or NaN."""

    def find_crossing(step: int) -> float:
        lags, heights = lags_ms[peak::step], height[peak::step]
        below = int(np.argmax(heights <= level))
        if below == 0:
            return math.nan
        pair = [below, below - 1]
        return float(np.interp(level, heights[pair], lags[pair]))

    return find_crossing(-1), find_crossing(1)
