"""The trial state machine: presents targets, tracks the cursor and scores each trial."""

import enum
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from neurochip.body.task_settings import CENTER, Point, RateReward, TaskSettings, TorqueTargets
from neurochip.common.random import derive_seed

TRIAL = np.dtype(
    [
        ("start_s", "f8"),
        ("stop_s", "f8"),
        ("target", "f4", 2),
        ("target_index", "i4"),
        ("success", "?"),
        ("time_to_target_s", "f4"),  # to the first target entry; NaN if there was none
        ("error", "f4"),  # the mean distance from cursor to target
    ]
)
_SNAPSHOT_ATTRIBUTES = {
    "seed": "_seed",
    "begun": "_trial_count",
    "choice": "_target_index",
    "frames": "_frame_count",
    "inside": "_inside_count",
    "touched": "_entry_frame",
    "distances": "_distance_sum",
}


class TrialStage(enum.IntEnum):
    """The state of a `Task`: disabled, between trials, outside the target or inside it."""

    OFF = 0
    RESTING = 1
    REACHING = 2
    HOLDING = 3


class Task:
    """Runs the trials of a task. Each round presents every target once, in random order.

    Parameters
    ----------
    settings
        The task's settings.
    frame_s
        The time between calls of `advance_frame`, in s.
    seed
        Seed of the target order.

    Attributes
    ----------
    stage
        The current `TrialStage`.
    target
        The current target, in screen coordinates from -1 to 1.
    """

    def __init__(self, settings: TaskSettings, frame_s: float, seed: int) -> None:
        self._frame_s = frame_s
        self.update_settings(settings)
        self.stage, self.target = TrialStage.OFF, CENTER
        self._trial_count = self._target_index = 0
        self._frame_count = self._inside_count = self._entry_frame = 0
        self._distance_sum = 0.0
        self.set_seed(seed)

    def update_settings(self, settings: TaskSettings) -> None:
        """Apply new settings without restarting the current trial.

        Parameters
        ----------
        settings
            The new settings.
        """
        self.settings, self._targets = settings, settings.targets
        self._hold_frames, self._timeout_frames, self._rest_frames = (
            math.ceil(span_s / self._frame_s - 1e-9)
            for span_s in (settings.hold_s, settings.timeout_s, settings.rest_s)
        )

    def set_seed(self, seed: int) -> None:
        """Change the order of future targets.

        Parameters
        ----------
        seed
            The new seed.
        """
        self._seed = derive_seed(seed, "targets")

    def set_enabled(self, is_enabled: bool) -> None:
        """Start or stop the task. A trial in progress is discarded, and not scored.

        Parameters
        ----------
        is_enabled
            True starts the task with a rest period; False stops it.
        """
        self.stage = TrialStage.RESTING if is_enabled else TrialStage.OFF
        self.target, self._frame_count = CENTER, 0

    def project_cursor(self, position: Point) -> Point:
        """Return the displayed cursor position. A one-dimensional task sets y to 0.

        Parameters
        ----------
        position
            The (x, y) output of the wrist or decoder, in screen coordinates.

        Returns
        -------
        cursor
            The displayed (x, y).
        """
        return (position[0], 0.0) if isinstance(self.settings, TorqueTargets) else position

    def advance_frame(self, cursor: Point, time_s: float) -> NDArray[Any] | None:
        """Advance the trial at the end of a frame.

        Parameters
        ----------
        cursor
            The displayed (x, y), in screen coordinates.
        time_s
            The time at the end of the frame, in s.

        Returns
        -------
        trial
            One row of `TRIAL` if this frame ended a trial, otherwise None.
        """
        if self.stage is TrialStage.OFF:
            return None
        self._frame_count += 1
        if self.stage is TrialStage.RESTING:
            if self._frame_count >= self._rest_frames:
                self._begin_trial()
            return None
        distance = math.dist(cursor, self.target)
        if isinstance(self.settings, RateReward):
            distance = max(0.0, self.target[0] - cursor[0])
            is_inside = distance == 0
        else:
            is_inside = distance <= self.settings.radius
        self._distance_sum += distance
        self._inside_count = self._inside_count + 1 if is_inside else 0
        self._entry_frame = self._entry_frame or self._frame_count * is_inside
        self.stage = TrialStage.HOLDING if is_inside else TrialStage.REACHING
        success = self._inside_count > self._hold_frames  # the first frame only starts the hold
        is_over = success or self._frame_count >= self._timeout_frames
        return self._end_trial(success, time_s) if is_over else None

    def snapshot(self) -> dict[str, NDArray[Any]]:
        """Return a copy of the trial state.

        Returns
        -------
        snapshot
            Named arrays for `restore`.
        """
        names = _SNAPSHOT_ATTRIBUTES | {"stage": "stage", "target": "target"}
        return {key: np.array(getattr(self, name)) for key, name in names.items()}

    def restore(self, snapshot: Mapping[str, NDArray[Any]]) -> None:
        """Overwrite the trial state.

        Parameters
        ----------
        snapshot
            The result of `snapshot`.
        """
        for key, name in _SNAPSHOT_ATTRIBUTES.items():
            setattr(self, name, snapshot[key].item())
        self.stage = TrialStage(snapshot["stage"].item())
        self.target = tuple(snapshot["target"].tolist())

    def _begin_trial(self) -> None:
        round_index, index = divmod(self._trial_count, len(self._targets))
        order = np.random.default_rng([self._seed, round_index]).permutation(len(self._targets))
        self._target_index = int(order[index])
        self.stage, self.target = TrialStage.REACHING, self._targets[self._target_index]
        self._trial_count += 1
        self._frame_count = self._inside_count = self._entry_frame = 0
        self._distance_sum = 0.0

    def _end_trial(self, success: bool, time_s: float) -> NDArray[Any]:
        start_s = time_s - self._frame_count * self._frame_s
        entry_s = self._entry_frame * self._frame_s or np.nan
        error = self._distance_sum / self._frame_count
        row = start_s, time_s, self.target, self._target_index, success, entry_s, error
        self.set_enabled(True)
        return np.array([row], TRIAL)
