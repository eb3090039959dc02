"""SARSA: on-policy TD learning of action values."""

from typing import Any

import numpy as np

from neurochip.common.validation import check_integer, check_range
from neurochip.control.agent import Agent
from neurochip.control.critic import Critic
from neurochip.control.features import Features, Linear
from neurochip.control.learner import Array, draw_random_number


class Sarsa(Agent[int]):
    """An epsilon-greedy agent whose action values Q are linear in the features.

    delta = r + discount * Q(u', a') - Q(u, a).

    Parameters
    ----------
    features
        Maps an observation u to a feature vector.
    actions
        Number of discrete actions.
    rate
        Learning rate, 0 or more.
    discount
        Discount factor per step, 0 to 1.
    trace_decay
        Lambda of the eligibility trace, 0 to 1.
    epsilon
        Probability of a uniformly random action, 0 to 1.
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
        rate: float = 0.1,
        discount: float = 1.0,
        trace_decay: float = 0.0,
        epsilon: float = 0.1,
        seed: int = 0,
    ) -> None:
        self.features, self.actions = features, check_integer("actions", actions)
        self.epsilon = check_range("epsilon", epsilon, 0, 1)
        pair_encoder = Linear(actions * features.size, bias=False)
        critic = Critic(pair_encoder, rate=rate, discount=discount, trace_decay=trace_decay)
        super().__init__(critic, seed)

    def compute_values(self, observation: Any) -> Array:
        """Return the estimated value of each action.

        Parameters
        ----------
        observation
            An observation, in the form that `features` accepts.

        Returns
        -------
        ndarray
            Q(u, a), with shape (actions,).
        """
        return self.critic.weights.reshape(self.actions, -1) @ self.features(observation)

    def start(self, observation: Any) -> int:
        action, pair_features = self._select_action(observation)
        self.critic.start(pair_features)
        return action

    def step(self, reward: float, observation: Any, *, learn: bool = True) -> int:
        action, pair_features = self._select_action(observation)
        self.critic.step(reward, pair_features, learn=learn)
        return action

    def _select_action(self, observation: Any) -> tuple[int, Array]:
        values = self.compute_values(observation)
        is_exploring = draw_random_number(self._stream) < self.epsilon
        candidates = np.flatnonzero(is_exploring | (values == values.max()))
        action = int(candidates[int(draw_random_number(self._stream) * len(candidates))])
        pair_features = np.zeros((self.actions, self.features.size))
        pair_features[action] = self.features(observation)
        return action, pair_features.ravel()
