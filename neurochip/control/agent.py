"""The base class of learners that select actions."""

from abc import ABC, abstractmethod
from typing import Any

from neurochip.common.random import create_stream
from neurochip.control.critic import Critic
from neurochip.control.learner import Learner


class Agent[Action](Learner, ABC):
    """A learner with a critic and a random stream for exploration.

    Call `start`, then `step` once per frame, then `finish` if the episode ends.
    """

    def __init__(self, critic: Critic, seed: int) -> None:
        self.critic = critic
        self.set_seed(seed)

    @property
    def td_error(self) -> float:
        """The latest TD error, which models the dopamine signal."""
        return self.critic.td_error

    def set_seed(self, seed: int) -> None:
        """Replace the random stream that exploration uses.

        Parameters
        ----------
        seed
            Seed of the new stream.
        """
        self._stream = create_stream(seed, "actor")

    @abstractmethod
    def start(self, observation: Any) -> Action:
        """Begin an episode, and clear the eligibility traces.

        Parameters
        ----------
        observation
            The initial observation, in the form that the features accept.

        Returns
        -------
        Action
            The first action.
        """

    @abstractmethod
    def step(self, reward: float, observation: Any, *, learn: bool = True) -> Action:
        """Update from one transition, and select the next action.

        Parameters
        ----------
        reward
            The reward for the last action.
        observation
            The observation after the last action.
        learn
            If false, no weight changes, but the agent still explores and computes `td_error`.

        Returns
        -------
        Action
            The next action.

        Raises
        ------
        InputError
            If no episode is active, an input is invalid, or the weights have diverged.
        """

    def finish(self, reward: float, *, learn: bool = True) -> None:
        """End the episode with a transition to a terminal state.

        Parameters
        ----------
        reward
            The reward for the last action.
        learn
            If false, no weight changes.

        Raises
        ------
        InputError
            If no episode is active, `reward` is not finite, or the weights have diverged.
        """
        self.critic.finish(reward, learn=learn)
