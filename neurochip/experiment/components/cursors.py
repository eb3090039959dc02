"""Cursors without a decoder: the wrist's torque, or an event channel's rate."""

import math
from typing import cast

import numpy as np
from numpy.typing import NDArray

from neurochip.body import RateReward, Task
from neurochip.body.task_settings import CENTER, Point
from neurochip.common.errors import InputError
from neurochip.common.snapshot import Snapshot
from neurochip.experiment.components.base import LoopComponent
from neurochip.schema.cursor_settings import WristCursor
from neurochip.simulation import TICK_HZ


class Cursor(LoopComponent):
    """A child of `TaskComponent`, which calls `update_position` instead of `process_frame`."""

    def update_position(self, task: Task) -> Point:
        """Return the position at the end of this frame, during which `task.target` was shown."""
        raise NotImplementedError


class TorqueCursor(Cursor):
    """The wrist's torque, low-pass filtered."""

    _torque: Point = CENTER

    def update_position(self, task: Task) -> Point:
        protocol = self.context.protocol
        settings = cast(WristCursor, protocol.cursor)
        decay = math.exp(-protocol.control_period_ms / max(settings.smoothing_ms, 1e-9))
        (old_x, old_y), (x, y) = self._torque, self.context.simulation.wrist.torque.tolist()
        self._torque = x, y = x + decay * (old_x - x), y + decay * (old_y - y)
        return x / settings.full_scale, y / settings.full_scale

    def snapshot(self) -> Snapshot:
        return {"torque": np.array(self._torque)}

    def restore(self, snapshot: Snapshot) -> None:
        self._torque = tuple(snapshot["torque"].tolist())


class RateCursor(Cursor):
    """The chip's estimate of a channel's rate, divided by the reward threshold."""

    _baselines_hz: NDArray[np.float64] = np.zeros(0)  # per channel; set when the task first runs

    def update_position(self, task: Task) -> Point:
        settings, chip = cast(RateReward, task.settings), self.context.simulation.chip
        channel = list(chip.settings.events).index(settings.event)
        threshold_hz = settings.threshold_hz
        if threshold_hz is None:
            if not len(self._baselines_hz):
                return CENTER
            threshold_hz = settings.baseline_multiple * self._baselines_hz[channel]
            if threshold_hz == 0:
                raise InputError(
                    f"Channel '{settings.event}' gave no event before the task began, so it has "
                    "no baseline. Move its electrode, or set task.threshold."
                )
        return chip.rates_hz[channel] / threshold_hz, 0.0

    def begin_phase(self) -> None:
        context, initial_protocol = self.context, self.context.initial_protocol
        channel = initial_protocol.chip.events[cast(RateReward, context.protocol.task).event]
        # A channel gives no events until it is calibrated.
        start_tick = initial_protocol.calibration_ticks if channel.needs_calibration else 0
        baseline_s = (context.simulation.tick - start_tick) / TICK_HZ
        if context.phase.task and baseline_s > 0 and not len(self._baselines_hz):
            self._baselines_hz = context.simulation.chip.counts / baseline_s

    def apply_edit(self, old: object) -> None:
        self.begin_phase()

    def snapshot(self) -> Snapshot:
        return {"baselines_hz": self._baselines_hz.copy()}

    def restore(self, snapshot: Snapshot) -> None:
        self._baselines_hz = snapshot["baselines_hz"].copy()
