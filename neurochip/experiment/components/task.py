"""Runs a task: each frame updates the cursor, then the trial state, then the subject."""

from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from neurochip.body import TRIAL, RateReward, Task, TaskSettings, TrialStage
from neurochip.body.task_settings import CENTER
from neurochip.common.snapshot import Snapshot
from neurochip.experiment.components.base import CompositeComponent, LoopContext
from neurochip.experiment.components.cursors import Cursor
from neurochip.experiment.components.subject import LearningSubject
from neurochip.schema.protocol import Protocol

FRAME_DTYPE = np.dtype(
    [
        ("time_s", "f8"),
        ("target", "f4", 2),  # during the frame
        ("cursor", "f4", 2),  # at the end of the frame
        ("stage", "i1"),  # a `TrialStage`
        ("reward", "i1"),
        ("dopamine", "f4"),  # the subject's latest TD error
    ]
)


class TaskComponent(CompositeComponent):
    """Stores the streams `frames`, `trials` and `subject`.

    `last_row` is the last row of `frames`. `ended_trial` is the row of `trials` if that frame
    ended a trial, otherwise None.
    """

    def __init__(self, context: LoopContext, cursor: Cursor) -> None:
        super().__init__(context)
        protocol, drive = context.protocol, context.simulation.tissue.drive
        self._frame_s = protocol.control_period_ms / 1000
        self._is_rate_task = isinstance(protocol.task, RateReward)
        self.task = Task(cast(TaskSettings, protocol.task), self._frame_s, context.seed)
        self.cursor, self.last_row = cursor, np.zeros(1, FRAME_DTYPE)
        self.ended_trial: NDArray[Any] | None = None
        self.subject: LearningSubject | None = None
        self.children = {"task": self.task, "cursor": cursor}
        if protocol.subject is not None and drive is not None:
            self.subject = LearningSubject(protocol.subject, drive, self._frame_s, context.seed)
            self.children["subject"] = self.subject
        self._update_settings()

    def begin_phase(self) -> None:
        context = self.context
        self._update_settings()
        self.task.set_enabled(context.phase.task)
        self.cursor.begin_phase()
        context.store_rows("trials", np.zeros(0, TRIAL))
        context.store_rows("frames", self.last_row[:0])
        if self.subject:
            context.store_rows("subject", self.subject.last_row[:0])
            context.update_metadata(drive_groups=self.subject.groups)

    def process_frame(self) -> None:
        context, task, subject = self.context, self.task, self.subject
        time_s, target, stage = context.simulation.time_s, task.target, task.stage
        cursor = task.project_cursor(self.cursor.update_position(task))
        self.ended_trial = trial = task.advance_frame(cursor, time_s)
        reward = 0
        if trial is not None:
            context.store_rows("trials", trial)
            reward = int(trial["success"][0])
        if self._yoked_rewards_s is not None:
            edges_s = time_s + np.array([-0.5, 0.5]) * self._frame_s
            reward = np.diff(self._yoked_rewards_s.searchsorted(edges_s)).item()
        if subject:
            goal, feedback = (CENTER, None) if self._is_rate_task else (task.target, cursor)
            if subject.process_frame(time_s, goal, feedback, reward, self._is_learning_allowed):
                context.store_rows("subject", subject.last_row)
        self.last_row[0] = time_s, target, cursor, stage, reward, subject.dopamine if subject else 0
        context.store_rows("frames", self.last_row)

    def check_edit(self, protocol: Protocol) -> None:
        self.cursor.check_edit(protocol)

    def apply_edit(self, old: Protocol) -> None:
        is_enabled = self.context.phase.task
        self._update_settings()
        is_toggled = is_enabled == (self.task.stage is TrialStage.OFF)
        if is_toggled or self.context.protocol.task != old.task:
            self.task.set_enabled(is_enabled)
        self.cursor.apply_edit(old)

    def set_seed(self, seed: int) -> None:
        self.task.set_seed(seed)
        if self.subject:
            self.subject.set_seed(seed)

    def restore(self, snapshot: Snapshot) -> None:
        self._update_settings()
        super().restore(snapshot)
        self.ended_trial = None

    def _update_settings(self) -> None:
        """Apply the current protocol, phase and control."""
        protocol, phase, control = self.context.protocol, self.context.phase, self.context.control
        self.task.update_settings(cast(TaskSettings, protocol.task))
        if self.subject and protocol.subject:
            self.subject.settings = protocol.subject
        self._is_learning_allowed = control.is_learning_allowed(phase)
        self._yoked_rewards_s = control.get_yoked_rewards_s(protocol, phase)
