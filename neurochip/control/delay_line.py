"""TD prediction of future reward from the recent history of a stimulus."""

import numpy as np
from numpy.typing import ArrayLike

from neurochip.common.errors import InputError
from neurochip.common.validation import check_integer
from neurochip.control.critic import Critic
from neurochip.control.features import Linear
from neurochip.control.learner import Array, Learner, check_finite


class DelayLinePredictor(Learner):
    """A predictor of future reward from a tapped delay line of one stimulus.

    v(t) = sum of w(tau) u(t - tau), learned from delta(t) = r(t) + v(t + 1) - v(t).

    Parameters
    ----------
    taps
        Length of the delay line, in steps.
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
        self, taps: int, *, rate: float = 0.2, discount: float = 1.0, trace_decay: float = 0.0
    ) -> None:
        features = Linear(check_integer("taps", taps), bias=False)
        self.critic = Critic(features, rate=rate, discount=discount, trace_decay=trace_decay)
        self._line = np.zeros(taps)
        self.start()

    @property
    def weights(self) -> Array:
        """The weight w(tau) of each tap."""
        return self.critic.weights

    @property
    def prediction(self) -> float:
        """The predicted future reward v(t)."""
        return float(self.weights @ self._line)

    def start(self) -> None:
        """Clear the delay line and begin a trial."""
        self._line[:] = 0.0
        self.critic.start(self._line)

    def step(self, reward: float, stimulus: float, *, learn: bool = True) -> float:
        """Advance by one step, and update the weights.

        Parameters
        ----------
        reward
            r(t).
        stimulus
            u(t + 1).
        learn
            If false, no weight changes.

        Returns
        -------
        float
            The TD error delta(t).

        Raises
        ------
        InputError
            If an input is not finite, or the weights have diverged.
        """
        reward, stimulus = check_finite("reward", reward), check_finite("stimulus", stimulus)
        self._line[1:] = self._line[:-1]
        self._line[0] = stimulus
        return self.critic.step(reward, self._line, learn=learn)

    def run_trial(
        self, stimulus: ArrayLike, reward: ArrayLike, *, learn: bool = True
    ) -> tuple[Array, Array]:
        """Run one whole trial, starting from an empty delay line.

        Parameters
        ----------
        stimulus, reward
            u(t) and r(t), each with one value per step.
        learn
            If false, no weight changes.

        Returns
        -------
        predictions, td_errors : ndarray
            v(t) and delta(t).

        Raises
        ------
        InputError
            If the shapes differ, an input is not finite, or the weights have diverged.
        """
        stimulus, reward = np.asarray(stimulus, dtype=float), np.asarray(reward, dtype=float)
        if stimulus.ndim != 1 or stimulus.shape != reward.shape or not stimulus.size:
            raise InputError(
                f"The stimulus has shape {stimulus.shape} and the reward {reward.shape}; "
                "each needs one number per step."
            )
        predictions, td_errors = np.empty((2, len(reward)))
        self.start()
        self.step(0.0, stimulus[0], learn=False)
        for time in range(len(reward) - 1):
            predictions[time] = self.prediction
            td_errors[time] = self.step(reward[time], stimulus[time + 1], learn=learn)
        predictions[-1] = self.prediction
        td_errors[-1] = self.critic.finish(reward[-1], learn=learn)
        self.start()
        return predictions, td_errors
