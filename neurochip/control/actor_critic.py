"""Actor-critic agents: a softmax policy for discrete actions, a Gaussian for continuous ones."""

import math
from abc import abstractmethod
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from neurochip.common.errors import SettingError
from neurochip.common.jit import kernel, stage
from neurochip.common.random import Stream, draw_uniform
from neurochip.common.validation import check_integer, check_range
from neurochip.control.agent import Agent
from neurochip.control.critic import Critic, compute_dot, decay_trace
from neurochip.control.features import Features
from neurochip.control.learner import Array


class _ActorCritic[Action](Agent[Action]):
    """An actor that is linear in the critic's features and has its own eligibility trace."""

    def __init__(
        self, critic: Critic, actions: int, actor_rate: float, seed: int, inputs: int | None = None
    ) -> None:
        super().__init__(critic, seed)
        self.actor_rate = check_range("actor_rate", actor_rate, 0)
        size = critic.features.size
        count = check_integer("actor_features", size if inputs is None else inputs, 1, size)
        self._inputs = slice(count)  # the features that the actor uses
        self.weights = np.zeros((check_integer("actions", actions), count))
        self._trace = np.zeros_like(self.weights)

    def start(self, observation: Any) -> Action:
        self.critic.start(observation)
        self._trace[:] = 0.0
        return self._select_action()

    def step(self, reward: float, observation: Any, *, learn: bool = True) -> Action:
        td_error = self.critic.step(reward, observation, learn=learn)
        if learn:
            self._update_actor(self.actor_rate * td_error, self.critic.present)
        return self._select_action()

    def finish(self, reward: float, *, learn: bool = True) -> None:
        final_features = self.critic.present.copy()
        super().finish(reward, learn=learn)
        if learn:
            self._update_actor(self.actor_rate * self.td_error, final_features)

    @property
    def _decay(self) -> float:
        return self.critic.discount * self.critic.trace_decay

    def _update_actor(self, gain: float, features: Array) -> None:
        _update_weights(self.weights, gain, self._trace)

    @abstractmethod
    def _select_action(self) -> Action:
        """Sample an action for the current features, and add its score to the trace."""


class SoftmaxActorCritic(_ActorCritic[int]):
    """An agent that selects action a with probability softmax(beta * Q_a).

    Q_a is linear in the features. After action a, for every b:
    dQ_b = actor_rate * delta * ([a = b] - P(b)).

    Parameters
    ----------
    features
        Maps an observation to a feature vector.
    actions
        Number of discrete actions.
    actor_rate, critic_rate
        Learning rates, 0 or more.
    discount
        Discount factor per step, 0 to 1.
    trace_decay
        Lambda of both eligibility traces, 0 to 1.
    beta
        Inverse temperature of the softmax, 0 or more.
    seed
        Seed of the exploration.

    Raises
    ------
    SettingError
        If a parameter is out of range.
    """

    def __init__(
        self,
        features: Features,
        actions: int,
        *,
        actor_rate: float = 0.1,
        critic_rate: float = 0.1,
        discount: float = 1.0,
        trace_decay: float = 0.0,
        beta: float = 1.0,
        seed: int = 0,
    ) -> None:
        rate = check_range("critic_rate", critic_rate, 0)
        critic = Critic(features, rate=rate, discount=discount, trace_decay=trace_decay)
        super().__init__(critic, actions, actor_rate, seed)
        self.beta = check_range("beta", beta, 0)
        self._chances = np.zeros(actions)

    def compute_probabilities(self, observation: Any) -> Array:
        """Return the policy's probability of each action.

        Parameters
        ----------
        observation
            An observation, in the form that `features` accepts.

        Returns
        -------
        ndarray
            Probabilities, with shape (actions,).
        """
        probabilities = np.empty_like(self._chances)
        _compute_softmax(self.weights, self.critic.features(observation), self.beta, probabilities)
        return probabilities

    def _select_action(self) -> int:
        return _sample_softmax_action(
            self.weights,
            self._trace,
            self.critic.present,
            self._decay,
            self.beta,
            self._chances,
            self._stream,
        )


class GaussianActorCritic(_ActorCritic[Array]):
    """An agent that draws each action from a Gaussian with mean `initial` + theta . phi.

    dtheta = actor_rate * delta * (a - mean) * phi / sd**2. `sd`, `initial`, `low` and `high` are
    each a scalar or one value per action, in the unit of the action.

    Parameters
    ----------
    features
        Maps an observation to the feature vector phi.
    actions
        Number of action dimensions.
    sd
        Standard deviation of the exploration noise.
    initial
        The mean action before learning.
    low, high
        Bounds of the action. The mean is clamped to them too, which prevents windup.
    actor_rate, critic_rate
        Learning rates, 0 or more. Scale `actor_rate` with sd**2.
    discount
        Discount factor per step, 0 to 1.
    trace_decay
        Lambda of both eligibility traces, 0 to 1.
    actor_features
        Number of leading features that the actor uses. Default: all.
    seed
        Seed of the exploration.

    Raises
    ------
    SettingError
        If a parameter is out of range or has the wrong shape.
    """

    def __init__(
        self,
        features: Features,
        actions: int,
        *,
        sd: ArrayLike = 1.0,
        initial: ArrayLike = 0.0,
        low: ArrayLike = -math.inf,
        high: ArrayLike = math.inf,
        actor_rate: float = 0.01,
        critic_rate: float = 0.1,
        discount: float = 1.0,
        trace_decay: float = 0.0,
        actor_features: int | None = None,
        seed: int = 0,
    ) -> None:
        rate = check_range("critic_rate", critic_rate, 0)
        critic = Critic(features, rate=rate, discount=discount, trace_decay=trace_decay)
        super().__init__(critic, actions, actor_rate, seed, actor_features)
        self.sd = _broadcast_per_action("sd", sd, actions)  # may be changed in place between steps
        self.initial = _broadcast_per_action("initial", initial, actions)
        self.low = _broadcast_per_action("low", low, actions)
        self.high = _broadcast_per_action("high", high, actions)
        if not ((self.sd >= 0) & np.isfinite(self.sd)).all():
            raise SettingError("sd", sd, "give finite numbers of 0 or more")
        is_in_bounds = (self.low <= self.initial) & (self.initial <= self.high)
        if not (is_in_bounds & np.isfinite(self.initial)).all():
            raise SettingError("initial", initial, "give a value from low to high")

    def mean(self, observation: Any) -> Array:
        """Return the action without exploration noise.

        Parameters
        ----------
        observation
            An observation, in the form that `features` accepts.

        Returns
        -------
        ndarray
            The mean action, clipped to `low` and `high`, with shape (actions,).
        """
        mean = self.initial + self.weights @ self.critic.features(observation)[self._inputs]
        return np.clip(mean, self.low, self.high)

    def _update_actor(self, gain: float, features: Array) -> None:
        super()._update_actor(gain, features)
        _clamp_mean(self.weights, features[self._inputs], self.initial, self.low, self.high)

    def _select_action(self) -> Array:
        action = self.initial.copy()
        _sample_gaussian_action(
            self.weights,
            self._trace,
            self.critic.present[self._inputs],
            self._decay,
            self.sd,
            self.low,
            self.high,
            self._stream,
            action,
        )
        return action


def _broadcast_per_action(name: str, value: ArrayLike, actions: int) -> Array:
    if np.shape(value) not in ((), (actions,)):
        raise SettingError(name, value, f"give one number, or one for each of {actions} actions")
    return np.full(actions, value, dtype=float)


@stage
def _add_scaled(target: Array, scale: float, source: Array) -> None:
    for index in range(len(target)):
        target[index] += scale * source[index]


@stage
def _accumulate_trace(trace: Array, decay: float, score: float, features: Array) -> None:
    for index in range(len(trace)):
        trace[index] = decay_trace(trace[index], decay) + score * features[index]


@kernel
def _update_weights(weights: Array, gain: float, trace: Array) -> None:
    for action in range(len(weights)):
        _add_scaled(weights[action], gain, trace[action])


@kernel
def _clamp_mean(weights: Array, features: Array, initial: Array, low: Array, high: Array) -> None:
    """Apply the smallest weight change that puts the mean for `features` within its bounds."""
    for action in range(len(weights)):
        mean = initial[action] + compute_dot(weights[action], features)
        excess = mean - min(max(mean, low[action]), high[action])
        if excess != 0.0:
            _add_scaled(weights[action], -excess / compute_dot(features, features), features)


@kernel
def _compute_softmax(weights: Array, features: Array, beta: float, probabilities: Array) -> None:
    max_logit = -np.inf
    for action in range(len(probabilities)):
        probabilities[action] = beta * compute_dot(weights[action], features)
        max_logit = max(max_logit, probabilities[action])
    total = 0.0
    for action in range(len(probabilities)):
        probabilities[action] = math.exp(probabilities[action] - max_logit)
        total += probabilities[action]
    for action in range(len(probabilities)):
        probabilities[action] /= total


@kernel
def _sample_softmax_action(
    weights: Array,
    trace: Array,
    features: Array,
    decay: float,
    beta: float,
    probabilities: Array,
    stream: Stream,
) -> int:
    _compute_softmax(weights, features, beta, probabilities)
    chosen = 0
    remaining = draw_uniform(stream) - probabilities[0]
    while remaining >= 0.0 and chosen < len(probabilities) - 1:
        chosen += 1
        remaining -= probabilities[chosen]
    for action in range(len(probabilities)):
        _accumulate_trace(
            trace[action], decay, (action == chosen) - probabilities[action], features
        )
    return chosen


@kernel
def _sample_gaussian_action(
    weights: Array,
    trace: Array,
    features: Array,
    decay: float,
    sd: Array,
    low: Array,
    high: Array,
    stream: Stream,
    action: Array,
) -> None:
    for index in range(len(action)):
        mean = min(
            max(action[index] + compute_dot(weights[index], features), low[index]), high[index]
        )
        radius = math.sqrt(-2.0 * math.log(1.0 - draw_uniform(stream)))
        noise = radius * math.cos(2.0 * math.pi * draw_uniform(stream))
        action[index] = min(max(mean + sd[index] * noise, low[index]), high[index])
        _accumulate_trace(
            trace[index], decay, noise / sd[index] if sd[index] > 0.0 else 0.0, features
        )
