"""The steady-state Kalman filter whose state is the decoded output."""

import numpy as np
from scipy.linalg import solve

from neurochip.common.jit import kernel
from neurochip.common.validation import check_integer
from neurochip.decoders.bin_decoder import BinDecoder
from neurochip.decoders.checks import Array
from neurochip.decoders.history import HistoryMatrix, compute_unit_gains, multiply_vector
from neurochip.decoders.training import TrainingSet

LAGS = (0, 1, 2, 3, 5, 8)
JITTER = 1e-6  # keeps covariances invertible when a unit is silent or a column repeats


class KalmanDecoder(BinDecoder):
    """A Kalman filter for x(t) = A x(t - 1) + noise and counts(t - lag) = H x(t) + noise.

    The state x is the target. Position and velocity together decode better than either alone.

    Parameters
    ----------
    lag
        The number of bins by which the counts lead the state. None selects the lag that best
        decodes the last quarter of the training rows.
    """

    def __init__(self, *, lag: int | None = None) -> None:
        self.lag = lag

    def reset(self) -> None:
        """Clear the history of `step`, and set the state to the training mean."""
        super().reset()
        self.state_ = np.zeros(len(self.target_mean_))

    def _fit_model(self, training: TrainingSet) -> None:
        centered, targets = training.centered_counts, training.targets
        gains = compute_unit_gains(centered)
        scaled, split = centered * gains, len(centered) * 3 // 4

        def delay_counts(lag: int) -> Array:
            return np.pad(scaled, [(lag, 0), (0, 0)])[: len(scaled)]

        def compute_held_out_error(lag: int) -> float:
            observed = delay_counts(lag)
            gain, transition = _solve_steady_state(observed[:split], targets[:split])
            states = _filter_states(observed[split:] @ gain.T, transition)
            return np.sum((states - targets[split:]) ** 2)

        lag = min(LAGS, key=compute_held_out_error) if self.lag is None else self.lag
        self.taps_, self.stride_ = check_integer("lag", lag, 0) + 1, 1
        gain, self.carry_ = _solve_steady_state(delay_counts(lag), targets)
        self.weights_ = np.pad(gain * gains, [(0, 0), (lag * len(gains), 0)]).copy()

    def _decode_history(self, history: HistoryMatrix) -> Array:
        return _filter_states(history.multiply_weights(self.weights_.T), self.carry_)

    def _decode_bin(self, history: Array) -> Array:
        update = multiply_vector(self.weights_, history)
        self.state_ = update + multiply_vector(self.carry_, self.state_)
        return self.state_


def _fit_least_squares(inputs: Array, outputs: Array) -> tuple[Array, Array]:
    """Return the least-squares map from `inputs` to `outputs`, and the residual covariance."""
    row_count = max(len(inputs), 1)
    gram = inputs.T @ inputs + JITTER * row_count * np.eye(inputs.shape[1])
    weights = solve(gram, inputs.T @ outputs, assume_a="pos")
    residual = outputs - inputs @ weights
    return weights.T, residual.T @ residual / row_count + JITTER * np.eye(outputs.shape[1])


def _solve_steady_state(observed: Array, states: Array) -> tuple[Array, Array]:
    """Return K and (I - K H) A, such that x(t) = K z(t) + (I - K H) A x(t - 1)."""
    dynamics, process_noise = _fit_least_squares(states[:-1], states[1:])
    tuning, noise = _fit_least_squares(states, observed)
    # With few bins per unit the noise covariance is singular, so shrink it toward its diagonal.
    shrinkage = len(noise) / (len(noise) + len(states))
    noise = (1 - shrinkage) * noise + shrinkage * np.diag(noise.diagonal())
    weighted_tuning = solve(noise, tuning, assume_a="pos").T
    information, covariance = weighted_tuning @ tuning, process_noise
    for _ in range(10_000):
        previous = covariance
        prior = dynamics @ covariance @ dynamics.T + process_noise
        covariance = np.linalg.solve(np.eye(len(prior)) + prior @ information, prior)
        if np.abs(covariance - previous).max() <= 1e-10 * np.abs(previous).max():
            break
    return covariance @ weighted_tuning, dynamics - covariance @ information @ dynamics


def _filter_states(inputs: Array, transition: Array) -> Array:
    """Return x(t) = inputs(t) + transition @ x(t - 1), overwriting `inputs`."""
    _propagate_states(inputs, transition)
    return inputs


@kernel
def _propagate_states(states: Array, transition: Array) -> None:
    for time in range(1, len(states)):
        for row in range(len(transition)):
            for column in range(len(transition)):
                states[time, row] += transition[row, column] * states[time - 1, column]
