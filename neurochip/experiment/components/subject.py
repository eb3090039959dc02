"""The subject: an actor-critic that acts only through the drive to groups of cortical cells.

It observes the target, the cursor and the reward, and has the direction in which each tuned group
moves an intact wrist. It has no information about electrodes, mappings, nerve blocks or lesions.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from neurochip.body.task_settings import Point
from neurochip.common.random import derive_seed
from neurochip.common.snapshot import Snapshot, extract_snapshot
from neurochip.control import GaussianActorCritic, RadialBasis
from neurochip.experiment.components.base import snapshot_children
from neurochip.schema.subject_settings import MAX_DRIVE, MIN_DRIVE, SubjectSettings
from neurochip.tissue.model import Drive

# Our assumptions.
ACTOR_RATE, CRITIC_RATE = 0.17, 0.1
# The actor's step scales with this power of the exploration SD. At 0, steps would be as large on
# the target as off it; at 1 (the natural gradient), too small on it to refine the policy.
STEP_POWER = 0.5
DISCOUNT, TRACE_DECAY = 0.7, 0.6  # per decision
REWARD_VALUE = 0.5  # relative to a cost of 1 per decision at distance 1 from the target
# Exploration is maximal at this distance from a target that has been shown for this time.
SATURATION_DISTANCE, SATURATION_TIME_S = 0.65, 3.0
MIN_EXPLORATION = 0.05  # fraction of the maximum, on the target
NO_CURSOR_EXPLORATION = 0.15  # fraction of the maximum, when no cursor is shown
ERROR_WEIGHT = 0.5  # scales the cursor error among the features
MAX_ERROR = 1.5


class _FeatureMap:
    """Radial basis functions of the target, then the cursor error's x, y and magnitude."""

    def __init__(self) -> None:
        self.target_basis = RadialBasis.grid([-0.8, -0.8], [0.8, 0.8], points=5)
        self.size = self.target_basis.size + 3

    def __call__(self, observation: tuple[Point, Point]) -> NDArray[np.float64]:
        target, cursor = observation
        distance = math.dist(target, cursor)
        scale = ERROR_WEIGHT * MAX_ERROR / max(distance, MAX_ERROR)
        features = np.empty(self.size)
        features[:-3] = self.target_basis(target)
        error_x, error_y = target[0] - cursor[0], target[1] - cursor[1]
        features[-3:] = scale * error_x, scale * error_y, scale * distance
        return features


class LearningSubject:
    """Sets the cortical drive. `last_row` has the last decision's time, TD error and drives."""

    def __init__(self, settings: SubjectSettings, drive: Drive, frame_s: float, seed: int) -> None:
        self.settings, self._drive, self._frame_s = settings, drive, frame_s
        self.groups = tuple(drive.directions)
        self._directions = np.array(list(drive.directions.values()))
        features = _FeatureMap()
        self.agent = GaussianActorCritic(
            features,
            len(self.groups),
            low=MIN_DRIVE,
            high=MAX_DRIVE,
            critic_rate=CRITIC_RATE,
            discount=DISCOUNT,
            trace_decay=TRACE_DECAY,
        )
        centers = features.target_basis.centres
        self.agent.weights[:, :-3] = settings.habit * self._directions @ centers.T
        self.agent.weights[:, -3:-1] = settings.correction / ERROR_WEIGHT * self._directions
        self.set_seed(seed)
        fields = [("time_s", "f8"), ("dopamine", "f8"), ("drive", "f8", (len(self.groups),))]
        self.last_row = np.zeros(1, fields)
        self.dopamine = 0.0
        self._last_target: Point | None = None  # of the last decision, unless it was overridden
        self._frame_count = self._reward_count = 0  # since the last decision
        self._target_frames = 0  # the number of frames spent on `_last_target`

    def set_seed(self, seed: int) -> None:
        self.agent.set_seed(derive_seed(seed, "subject"))

    def process_frame(
        self, time_s: float, target: Point, cursor: Point | None, reward: int, learn: bool
    ) -> bool:
        """Return whether this frame updated the drives. `cursor` is None if none is shown."""
        settings = self.settings
        if settings.is_overridden:
            self._last_target, self.dopamine = None, 0.0
            levels = settings.habit * self._directions @ (settings.intent or (0.0, 0.0))
            levels = np.clip(levels + (settings.drive or 0.0), MIN_DRIVE, MAX_DRIVE)
        else:
            self._frame_count += 1
            self._reward_count += reward
            if self._frame_count < round(settings.decision_ms / 1000 / self._frame_s):
                return False
            levels = self._choose_drives(target, cursor, learn)
        self._frame_count = self._reward_count = 0
        self._drive.set_levels(levels)
        self._drive.set_dopamine(self.dopamine)
        self.last_row[0] = time_s, self.dopamine, levels
        return True

    def snapshot(self) -> Snapshot:
        counts = np.array([self._frame_count, self._reward_count, self._target_frames])
        state = {"latest": self.last_row.copy(), "goal": np.array(self._last_target or ())}
        return snapshot_children({"agent": self.agent}, counts=counts, **state)

    def restore(self, snapshot: Snapshot) -> None:
        self.agent.restore(extract_snapshot(snapshot, "agent"))
        self.last_row[:] = snapshot["latest"]
        self.dopamine = self.last_row["dopamine"].item()
        self._last_target = tuple(snapshot["goal"].tolist()) or None
        self._frame_count, self._reward_count, self._target_frames = snapshot["counts"].tolist()

    def _choose_drives(self, target: Point, cursor: Point | None, learn: bool) -> NDArray[Any]:
        """Step the agent. Each target is an episode, so no decision is penalized for a new one."""
        agent, settings, last_target = self.agent, self.settings, self._last_target
        agent.actor_rate = settings.learning_rate * ACTOR_RATE * agent.sd[0] ** (1 + STEP_POWER)
        is_new_target = last_target != target
        self._target_frames = 0 if is_new_target else self._target_frames + self._frame_count
        agent.sd[:] = settings.exploration * self._compute_exploration(target, cursor)
        cursor = cursor or target
        if last_target is not None:
            levels = self.last_row["drive"][0]
            error = min(math.dist(last_target, cursor), MAX_ERROR)
            cost = error + settings.effort_cost * levels @ levels
            reward = REWARD_VALUE * self._reward_count - cost
            levels = agent.step(reward, (last_target, cursor), learn=learn)
            self.dopamine = agent.td_error
        if is_new_target:
            levels = agent.start((target, cursor))
        self._last_target = target
        return levels

    def _compute_exploration(self, target: Point, cursor: Point | None) -> float:
        """Return the fraction of the maximum exploration SD, which rises with distance and time.

        Drives below a mapping's threshold move nothing, so only a widening search crosses it.
        """
        if cursor is None:
            return NO_CURSOR_EXPLORATION
        distance_factor = min(1.0, math.dist(target, cursor) / SATURATION_DISTANCE) ** 2
        time_factor = min(1.0, self._target_frames * self._frame_s / SATURATION_TIME_S)
        return MIN_EXPLORATION + (1 - MIN_EXPLORATION) * distance_factor * time_factor
