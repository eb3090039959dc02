"""Finds measurement windows in which the converter was saturated."""

import numpy as np

from firmware_sim.front_end import FULL_SCALE
from neurochip.analysis.checks import Floats, Window, compute_lags
from neurochip.io.blanking import get_setting_values
from neurochip.io.recording import Recording
from neurochip.measures.metric_values import NullMetric

MAX_CLIPPED_FRACTION = 0.01  # our assumption
_MAX_SAMPLES = 100_000  # from evenly spaced sweeps; sufficient to estimate that fraction


def check_clipping(
    recording: Recording, channel: str, phase: str, times_s: Floats, window_ms: Window
) -> NullMetric | None:
    """Return a null if `channel` is at full scale too often in `window_ms` after `times_s`."""
    steps, step_uv, rate_hz, start_s = recording.signal(channel, phase)
    lags = np.array(compute_lags(window_ms, rate_hz))
    times_s = times_s[:: 1 + len(times_s) * len(lags) // _MAX_SAMPLES]
    indices = np.rint((times_s - start_s) * rate_hz).astype(int)[:, None] + lags
    samples = steps[indices.clip(0, len(steps) - 1)]
    steps_uv = get_setting_values(
        recording.read_changes(),
        "amplifier.step_uv",
        step_uv,
        times_s * recording.rate_hz,
        recording.rate_hz,
    )
    # Format 1 also clips at the initial range, whatever the gain.
    is_clipped = np.isin(samples, (FULL_SCALE, -FULL_SCALE - 1))
    is_clipped |= np.abs(samples * (step_uv / steps_uv[:, None])) > FULL_SCALE - 0.5
    fraction = is_clipped.mean()
    if fraction <= MAX_CLIPPED_FRACTION:
        return None
    return NullMetric(
        f"in phase '{phase}', {100 * fraction:.2g} % of the measured samples of '{channel}' clip "
        f"at {FULL_SCALE * steps_uv.min():,.0f} uV; raise chip.amplifier.step"
    )
