"""Learners that each tune one setting of a device, from one reading at a time.

A setting is either a level from 0 to 1, which changes in steps, or the index of a discrete
choice. A reading is a reward and a scalar state, each of magnitude about 1 at most. For a
level, the state is the error: target minus output. Every constant is our assumption.
"""

import math
from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from neurochip.common.validation import check_range
from neurochip.control.action_values import Sarsa
from neurochip.control.actor_critic import GaussianActorCritic, SoftmaxActorCritic
from neurochip.control.features import Linear, RadialBasis
from neurochip.control.learner import Array, Learner, check_finite

MAX_STEP = 0.1  # the largest change of a level per reading
STEP_SD, FINAL_STEP_SD, SD_DECAY_READINGS = 0.03, 0.003, 60
STEP_ACTOR_RATE, STEP_CRITIC_RATE = 0.4, 0.3
TD_STEP, TD_RATE, TD_EPSILON = 0.02, 0.2, 0.1
CHOICE_ACTOR_RATE, CHOICE_CRITIC_RATE = 2.0, 0.1


class Tuner(Learner, ABC):
    """The base class of learners that tune one setting.

    Parameters
    ----------
    choices
        Number of discrete choices, or 0 for a level from 0 to 1.
    learning_rate, exploration
        Multiples of the default learning rate and exploration, 0 or more.
    seed
        Seed of the exploration.

    Raises
    ------
    SettingError
        If a parameter is out of range.
    """

    def __init__(
        self,
        choices: int = 0,
        *,
        learning_rate: float = 1.0,
        exploration: float = 1.0,
        seed: int = 0,
    ) -> None:
        self.choices = int(check_range("choices", choices, 0))
        self.learning_rate = check_range("learning_rate", learning_rate, 0)
        self.exploration = check_range("exploration", exploration, 0)
        self._readings = np.zeros(1, np.int64)
        self._initialize_state()
        self.set_seed(seed)

    @property
    def td_error(self) -> float:
        """The latest TD error, or 0 for a tuner with no critic."""
        return 0.0

    def propose_setting(
        self, setting: float, state: float, reward: float, *, learn: bool = True
    ) -> float:
        """Update from one reading, and return the next setting.

        Parameters
        ----------
        setting
            The level, or the index of the choice, at which the reading was taken.
        state
            For a level, the error (target minus output), of magnitude about 1 at most.
        reward
            The reward of the reading, of magnitude about 1 at most.
        learn
            If false, the tuner explores but does not learn.

        Returns
        -------
        float
            The next level, from 0 to 1, or the index of the next choice.

        Raises
        ------
        InputError
            If an input is not finite.
        """
        state, reward = check_finite("state", state), check_finite("reward", reward)
        proposal = self._compute_proposal(check_finite("setting", setting), state, reward, learn)
        self._readings += 1
        return proposal if self.choices else min(max(proposal, 0.0), 1.0)

    @abstractmethod
    def set_seed(self, seed: int) -> None:
        """Replace the random stream that exploration uses.

        Parameters
        ----------
        seed
            Seed of the new stream.
        """

    @abstractmethod
    def _initialize_state(self) -> None: ...

    @abstractmethod
    def _compute_proposal(
        self, setting: float, state: float, reward: float, learn: bool
    ) -> float: ...


class _AgentTuner(Tuner):
    """A tuner whose readings form one episode of an agent; the first reading starts it."""

    agent: Any

    @property
    def td_error(self) -> float:
        return self.agent.td_error

    def set_seed(self, seed: int) -> None:
        self.agent.set_seed(seed)

    def _step_agent(self, observation: Any, reward: float, learn: bool) -> Any:
        if not self._readings[0]:
            return self.agent.start(observation)
        return self.agent.step(reward, observation, learn=learn)


class _ErrorFeatures:
    """The clipped error, its magnitude and a constant. The actor uses only the first."""

    size = 3

    def __call__(self, observation: float) -> Array:
        error = min(max(observation, -1.0), 1.0)
        return np.array([error, abs(error), 0.5])


class ActorCriticTuner(_AgentTuner):
    """An actor-critic that learns the step of a level per unit of error, or the best choice.

    Parameters
    ----------
    choices, learning_rate, exploration, seed
        As for `Tuner`.
    """

    def _initialize_state(self) -> None:
        if self.choices:
            self.agent = SoftmaxActorCritic(
                Linear(1),
                self.choices,
                actor_rate=CHOICE_ACTOR_RATE * self.learning_rate,
                critic_rate=CHOICE_CRITIC_RATE,
                discount=0.0,
                beta=1 / max(self.exploration, 1e-3),
            )
        else:
            self.agent = GaussianActorCritic(
                _ErrorFeatures(),
                1,
                low=-MAX_STEP,
                high=MAX_STEP,
                critic_rate=STEP_CRITIC_RATE,
                discount=0.0,
                actor_features=1,
            )

    def _compute_proposal(self, setting: float, state: float, reward: float, learn: bool) -> float:
        if self.choices:
            return self._step_agent([state], reward, learn)
        decay = math.exp(-self._readings[0] / SD_DECAY_READINGS)
        sd = self.exploration * (FINAL_STEP_SD + (STEP_SD - FINAL_STEP_SD) * decay)
        self.agent.sd[:] = sd
        self.agent.actor_rate = self.learning_rate * STEP_ACTOR_RATE * sd
        return setting + self._step_agent(state, reward, learn).item()


class TDTuner(_AgentTuner):
    """A SARSA learner of the value of a step down, no step and a step up, or of each choice.

    Parameters
    ----------
    choices, learning_rate, exploration, seed
        As for `Tuner`.
    """

    def _initialize_state(self) -> None:
        self.agent = Sarsa(
            Linear(1) if self.choices else RadialBasis.grid([-0.5], [0.5], points=5),
            self.choices or 3,
            rate=min(TD_RATE * self.learning_rate, 1.0),
            discount=0.0,
            epsilon=min(TD_EPSILON * self.exploration, 1.0),
        )

    def _compute_proposal(self, setting: float, state: float, reward: float, learn: bool) -> float:
        action = self._step_agent([state], reward, learn)
        return action if self.choices else setting + TD_STEP * (action - 1)
