"""The assumed shapes of spikes and motor-unit potentials, with a peak of 1."""

import numpy as np
from numpy.typing import NDArray

SHAPE_COUNT = 16  # each for spikes and for motor units
SPIKE_MS = 2.4
TROUGH_MS = 0.4  # after the cell fires; a whole number of samples at every rate
MOTOR_UNIT_MS = 12.8


def create_waveform_bank(rate_hz: float) -> NDArray[np.float32]:
    """Return one row per shape, sampled at `rate_hz`: the spikes, then the motor units."""
    time_ms = np.arange(round(MOTOR_UNIT_MS * rate_hz / 1000)) * 1000 / rate_hz
    bank = np.vstack([_create_spike_shapes(time_ms), _create_motor_unit_shapes(time_ms)])
    return (bank / abs(bank).max(axis=1, keepdims=True)).astype(np.float32)


def _compute_gaussian(time: NDArray, center: float, width: float) -> NDArray[np.float64]:
    return np.exp(-0.5 * ((time - center) / width) ** 2)


def _create_spike_shapes(time_ms: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return shapes with a sharp trough followed by a slow positive wave."""
    time = (time_ms - TROUGH_MS) / np.linspace(0.8, 1.2, SHAPE_COUNT)[:, None]
    shapes = 0.27 * _compute_gaussian(time, 0.6, 0.3) - _compute_gaussian(time, 0.0, 0.11)
    return shapes * (time_ms < SPIKE_MS)


def _create_motor_unit_shapes(time_ms: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return first (biphasic) and second (triphasic) derivatives of Gaussians, 6 to 12 ms long."""
    time = time_ms / np.linspace(0.8, 1.6, SHAPE_COUNT)[:, None] - 3.75
    is_triphasic = np.arange(SHAPE_COUNT)[:, None] % 2 == 1
    return np.where(is_triphasic, time**2 - 1, -time) * _compute_gaussian(time, 0.0, 1.0)
