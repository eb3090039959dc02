"""Baseline tuners for comparison with the TD learners. Every constant is our assumption."""

import warnings
from typing import Any

import numpy as np

from neurochip.common.errors import SettingError
from neurochip.common.random import create_stream
from neurochip.common.validation import check_range
from neurochip.control.learner import Array, draw_random_number
from neurochip.control.tuners import MAX_STEP, Tuner

SEARCH_STEP, SEARCH_READINGS = 0.1, 2
HIDDEN_UNITS, TRIAL_CAPACITY, SUCCESS_FRACTION = 4, 400, 0.3
REFIT_READINGS, REFIT_READINGS_PER_CHOICE = 40, 3
INITIAL_JITTER, FINAL_JITTER, RANDOM_CHOICE_PROBABILITY = 0.05, 0.025, 0.15


class FixedTuner(Tuner):
    """A tuner that never changes the setting.

    Parameters
    ----------
    choices, learning_rate, exploration, seed
        As for `Tuner`.
    """

    def set_seed(self, seed: int) -> None:
        pass  # this tuner is deterministic

    def _initialize_state(self) -> None:
        pass

    def _compute_proposal(self, setting: float, state: float, reward: float, learn: bool) -> float:
        return setting


class PITuner(FixedTuner):
    """Proportional-integral control of a level, whose output must increase with the level.

    It uses the incremental form, so it cannot wind up at a limit.

    Parameters
    ----------
    choices
        Must be 0.
    proportional, integral
        Gains, in level per unit of error, 0 or more.
    **options
        The other parameters of `Tuner`, which have no effect here.

    Raises
    ------
    SettingError
        If `choices` is not 0, or a gain is negative.
    """

    def __init__(
        self, choices: int = 0, *, proportional: float = 0.1, integral: float = 0.1, **options: Any
    ) -> None:
        super().__init__(choices, **options)
        if choices:
            raise SettingError("choices", choices, "PI control needs a range, not choices")
        self.proportional = check_range("proportional", proportional, 0)
        self.integral = check_range("integral", integral, 0)
        self._shortfall = np.zeros(1)

    def _compute_proposal(self, setting: float, state: float, reward: float, learn: bool) -> float:
        change, self._shortfall[0] = state - self._shortfall.item(), state
        return setting + self.proportional * change + self.integral * state


class _RandomTuner(Tuner):
    def set_seed(self, seed: int) -> None:
        self._stream = create_stream(seed, "tuner")

    def _draw_choice(self) -> int:
        return int(draw_random_number(self._stream) * self.choices)

    def _draw_jitter(self, max_jitter: float) -> float:
        return self.exploration * max_jitter * (2 * draw_random_number(self._stream) - 1)


class RandomSearchTuner(_RandomTuner):
    """A tuner that alternates between its best setting and a random one, and keeps the better.

    The best setting is measured again each time, since its reward can drift.

    Parameters
    ----------
    choices, learning_rate, exploration, seed
        As for `Tuner`.
    """

    def _initialize_state(self) -> None:
        self._best, self._rewards = np.zeros(1), np.zeros(2)

    def _compute_proposal(self, setting: float, state: float, reward: float, learn: bool) -> float:
        cycle_index = self._readings.item() % (2 * SEARCH_READINGS)
        is_candidate, reading_index = divmod(cycle_index, SEARCH_READINGS)
        self._rewards[is_candidate] += reward
        if reading_index < SEARCH_READINGS - 1:
            return setting
        if not is_candidate:
            self._best[0] = setting
            return self._draw_choice() if self.choices else setting + self._draw_jitter(SEARCH_STEP)
        is_improved = learn and self._rewards[1] > self._rewards[0]
        self._rewards[:] = 0.0
        return setting if is_improved else self._best.item()


class ImitationTuner(_RandomTuner):
    """A sigmoid network from state to action, trained on the tuner's own successful trials.

    A trial is one action. It is successful if it is among the 30 % of recent trials whose reward
    most exceeds a linear prediction from the previous reward. Actions are random until the first
    fit.

    Parameters
    ----------
    choices, learning_rate, exploration, seed
        As for `Tuner`.
    """

    def _initialize_state(self) -> None:
        # A ring buffer of rows: state, action, reward before, reward after.
        self._trials = np.zeros((TRIAL_CAPACITY, 4))
        self._last, self._kept = np.zeros(3), np.zeros(1, np.int64)
        self._first_layer = np.zeros((2, HIDDEN_UNITS))  # the last row of each is the bias
        self._second_layer = np.zeros((HIDDEN_UNITS + 1, self.choices or 1))

    def _compute_proposal(self, setting: float, state: float, reward: float, learn: bool) -> float:
        if learn and self._readings[0]:
            self._trials[self._kept[0] % TRIAL_CAPACITY] = *self._last, reward
            self._kept += 1
            if self._kept[0] % (REFIT_READINGS_PER_CHOICE * self.choices or REFIT_READINGS) == 0:
                self._fit_network(self._trials[: self._kept[0]])
        is_fitted, outputs = self._second_layer.any(), self._compute_outputs(state)
        if self.choices:
            epsilon = RANDOM_CHOICE_PROBABILITY * self.exploration
            is_random = draw_random_number(self._stream) < epsilon or not is_fitted
            action = float(self._draw_choice() if is_random else outputs.argmax())
        else:
            action = MAX_STEP * np.clip(outputs.item(), -1, 1)
            action += self._draw_jitter(FINAL_JITTER if is_fitted else INITIAL_JITTER)
        self._last[:] = state, action, reward
        return action if self.choices else setting + action

    def _compute_outputs(self, state: float) -> Array:
        hidden = 0.5 + 0.5 * np.tanh(0.5 * (np.array([state, 1.0]) @ self._first_layer))
        return np.append(hidden, 1.0) @ self._second_layer

    def _fit_network(self, trials: Array) -> None:
        from sklearn.exceptions import ConvergenceWarning

        from neurochip.decoders import sigmoid_network

        predictors = np.column_stack([trials[:, 2], np.ones(len(trials))])
        residuals = trials[:, 3] - predictors @ np.linalg.lstsq(predictors, trials[:, 3])[0]
        states, actions = trials[residuals >= np.quantile(residuals, 1 - SUCCESS_FRACTION), :2].T
        targets = np.eye(self.choices)[actions.astype(int)] if self.choices else actions / MAX_STEP
        network = sigmoid_network((HIDDEN_UNITS,), solver="lbfgs", max_iter=40, alpha=1e-3)
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            network.fit(states[:, None], targets)
        layers = map(np.vstack, zip(network.coefs_, network.intercepts_, strict=True))
        self._first_layer[:], self._second_layer[:] = layers
