"""TD(lambda) estimation of the discounted return of an observation."""

from typing import Any

import numpy as np

from neurochip.common.errors import InputError
from neurochip.common.jit import kernel, stage
from neurochip.common.validation import check_range
from neurochip.control.features import Features
from neurochip.control.learner import Array, Learner, check_finite


class Critic(Learner):
    """Policy evaluation by TD(lambda).

    z = discount * trace_decay * z + phi(u);  delta = r + discount * v(u') - v(u);
    dw = rate * delta * z. Call `start`, then `step` once per frame, then `finish` if the episode
    ends.

    Parameters
    ----------
    features
        Maps an observation u to the feature vector phi(u).
    rate
        Learning rate, 0 or more.
    discount
        Discount factor per step, 0 to 1.
    trace_decay
        Lambda of the eligibility trace, 0 to 1.

    Raises
    ------
    SettingError
        If a parameter is out of range.
    """

    def __init__(
        self,
        features: Features,
        *,
        rate: float = 0.1,
        discount: float = 1.0,
        trace_decay: float = 0.0,
    ) -> None:
        self.features = features
        self.rate = check_range("rate", rate, 0)
        self.discount = check_range("discount", discount, 0, 1)
        self.trace_decay = check_range("trace_decay", trace_decay, 0, 1)
        self.weights = np.zeros(features.size)
        self.present = np.zeros(features.size)  # features of the latest observation
        self._trace = np.zeros(features.size)
        self._td_error = np.zeros(1)
        self._in_episode = np.zeros(1, dtype=bool)

    @property
    def td_error(self) -> float:
        """The latest TD error, which models the dopamine signal."""
        return self._td_error.item()

    def compute_value(self, observation: Any) -> float:
        """Return the estimated discounted return of an observation.

        Parameters
        ----------
        observation
            An observation, in the form that `features` accepts.

        Returns
        -------
        float
            v(u), in the unit of the rewards.
        """
        return float(self.weights @ self._encode_observation(observation))

    def start(self, observation: Any) -> None:
        """Begin an episode, and clear the eligibility trace.

        Parameters
        ----------
        observation
            The initial observation.
        """
        self.present[:] = self._encode_observation(observation)
        self._trace[:] = 0.0
        self._in_episode[0] = True

    def step(self, reward: float, observation: Any, *, learn: bool = True) -> float:
        """Update the weights from one transition.

        Parameters
        ----------
        reward
            The reward of the transition.
        observation
            The observation after the transition.
        learn
            If false, no weight changes.

        Returns
        -------
        float
            The TD error.

        Raises
        ------
        InputError
            If no episode is active, an input is invalid, or the weights have diverged.
        """
        return self._apply_transition(self._encode_observation(observation), reward, learn)

    def finish(self, reward: float, *, learn: bool = True) -> float:
        """End the episode with a transition to a terminal state, whose value is 0.

        Parameters
        ----------
        reward
            The reward of the transition.
        learn
            If false, no weight changes.

        Returns
        -------
        float
            The TD error.

        Raises
        ------
        InputError
            If no episode is active, `reward` is not finite, or the weights have diverged.
        """
        td_error = self._apply_transition(np.zeros_like(self.present), reward, learn)
        self._in_episode[0] = False
        return td_error

    def _encode_observation(self, observation: Any) -> Array:
        features = np.asarray(self.features(observation), dtype=float)
        if features.shape != self.weights.shape:
            raise InputError(
                f"The features have shape {features.shape}, but their size is {len(self.weights)}."
            )
        return features

    def _apply_transition(self, next_features: Array, reward: float, learn: bool) -> float:
        if not self._in_episode[0]:
            raise InputError("No episode is active: call start(observation) first.")
        self._td_error[0] = td_error = _apply_td_update(
            self.weights,
            self._trace,
            self.present,
            next_features,
            check_finite("reward", reward),
            self.rate if learn else 0.0,
            self.discount,
            self.trace_decay,
        )
        if not abs(td_error) < 1e100:
            raise InputError(
                "The learner's weights have diverged. Lower its learning rate, "
                "or scale its inputs to about 1."
            )
        return td_error


@stage
def compute_dot(left: Array, right: Array) -> float:
    total = 0.0
    for index in range(len(left)):
        total += left[index] * right[index]
    return total


@stage
def decay_trace(trace: float, decay: float) -> float:
    """Return `trace * decay`, flushed to 0 before it is subnormal and so slow to compute with."""
    return trace * decay if abs(trace) > 1e-100 else 0.0


@kernel
def _apply_td_update(
    weights: Array,
    trace: Array,
    features: Array,
    next_features: Array,
    reward: float,
    rate: float,
    discount: float,
    trace_decay: float,
) -> float:
    td_error = (
        reward + discount * compute_dot(weights, next_features) - compute_dot(weights, features)
    )
    for index in range(len(weights)):
        trace[index] = decay_trace(trace[index], discount * trace_decay) + features[index]
        weights[index] += rate * td_error * trace[index]
        features[index] = next_features[index]
    return td_error
