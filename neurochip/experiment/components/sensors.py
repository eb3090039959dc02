"""A controller's measurements, which use only the task's display and the chip's own signals."""

import math
from abc import ABC, abstractmethod
from typing import Any, NamedTuple, cast

import numpy as np

from neurochip.body import TrialStage
from neurochip.common.snapshot import Snapshot
from neurochip.experiment.components.base import LoopContext, find_component
from neurochip.experiment.components.task import TaskComponent
from neurochip.io.blanking import compute_held_intervals_s
from neurochip.schema.controller_settings import ResponseGoal
from neurochip.simulation import SimulationBlock

MIN_ALIGNMENT = 0.1  # a parameter is tuned only if the cosine to the target exceeds this
_MARGIN_S = 0.002


class Reading(NamedTuple):
    """One measurement of a controller's goal. Screen positions are complex numbers, x + iy."""

    measured: float  # the mean distance to the target, or the response in uV
    reward: float
    target: complex | None = None
    cursor: complex = 0j

    def compute_tuner_state(self, direction: complex) -> float | None:
        """Return the tuner's input, or None if the target does not lie in `direction`.

        The input is the cursor error along `direction` when tracking, and otherwise the reward.
        """
        if self.target is None:
            return self.reward
        if (self.target / direction).real <= MIN_ALIGNMENT * abs(self.target):
            return None
        return ((self.target - self.cursor) / direction).real


class Sensor(ABC):
    """Accumulates frames into readings. `state` holds all mutable state, by snapshot key."""

    def __init__(self, context: LoopContext) -> None:
        self.context = context
        self.state: dict[str, Any] = {}

    @property
    def goal(self) -> Any:
        return cast(Any, self.context.protocol.controller).goal

    @abstractmethod
    def reset_reading(self) -> None:
        """Discard the incomplete reading, and start a new one."""

    @abstractmethod
    def process_frame(self) -> Reading | None:
        """Add the frame that has just ended. Return the reading if it is complete."""

    def snapshot(self) -> Snapshot:
        return {name: np.array(value) for name, value in self.state.items()}

    def restore(self, snapshot: Snapshot) -> None:
        self.state = {name: a.copy() if a.ndim else a.item() for name, a in snapshot.items()}


class TrackingSensor(Sensor):
    """Measures the mean distance from cursor to target. The reward is its negative."""

    def reset_reading(self) -> None:
        self.state = {"frames": 0, "summed": 0, "distances": 0.0, "cursors": 0j}

    def process_frame(self) -> Reading | None:
        task, state = find_component(self.context, TaskComponent), self.state
        row, period_ms = task.last_row[0], self.context.protocol.control_period_ms
        if row["stage"].item() < TrialStage.REACHING:
            self.reset_reading()
            return None
        state["frames"] += 1
        reading = None
        if state["frames"] > round(self.goal.settle_s * 1000 / period_ms):
            target, cursor = complex(*row["target"].tolist()), complex(*row["cursor"].tolist())
            state["summed"] = frame_count = state["summed"] + 1
            state["distances"] += abs(target - cursor)
            state["cursors"] += cursor
            if frame_count >= round(self.goal.period_s * 1000 / period_ms):
                error = state["distances"] / frame_count
                reading = Reading(error, -error, target, state["cursors"] / frame_count)
                state.update(summed=0, distances=0.0, cursors=0j)
        if task.ended_trial is not None:
            self.reset_reading()
        return reading


class ResponseSensor(Sensor):
    """Measures the evoked response. The reward is response / (mean of all responses so far) - 1.

    A test pulse near a pulse of another stimulus is excluded; otherwise the controller could
    learn to time its pulses into the window. Blanked samples are excluded from the average.
    """

    def __init__(self, context: LoopContext) -> None:
        super().__init__(context)
        self.state = {"readings": 0, "responses_uv": 0.0, "held_s": np.zeros((0, 2))}
        context.on_block.append(self._collect_block)

    def reset_reading(self) -> None:
        """Start a new reading. The caller must have drained the simulation."""
        now_s, held_s = self.context.simulation.time_s, self.state["held_s"]
        self.state.update(start_s=now_s, held_s=held_s[held_s[:, 1] > now_s])
        self.state.update(steps=np.zeros(0, np.int16), tests_s=np.zeros(0), others_s=np.zeros(0))

    def process_frame(self) -> Reading | None:
        state = self.state
        if self.context.simulation.time_s - state["start_s"] < self.goal.period_s - 1e-6:
            return None
        self.context.simulation.drain()
        response_uv = self._compute_response_uv(self.goal)
        self.reset_reading()
        if math.isnan(response_uv):
            return None
        state["readings"] += 1
        state["responses_uv"] += response_uv
        mean_uv = state["responses_uv"] / state["readings"]
        return Reading(response_uv, response_uv / mean_uv - 1 if mean_uv else 0.0)

    def _collect_block(self, block: SimulationBlock) -> None:
        context, state, goal = self.context, self.state, self.goal
        if context.phase.role != "conditioning":
            return
        chip, pulses = context.protocol.chip, block.chip.pulses
        is_test = pulses["stimulus"] == list(chip.stimuli).index(goal.stimulus)
        times_s = pulses["sample"] / chip.rate_hz
        if block.signals.size:  # a block shorter than the storage period can have only pulses
            steps = block.signals[:, context.phase.record.index(goal.input)]
            state["steps"] = np.concatenate([state["steps"], steps])
        for name, values in [
            ("tests_s", times_s[is_test & (pulses["ordinal"] == 0)]),
            ("others_s", times_s[~is_test]),
            ("held_s", compute_held_intervals_s(pulses, context.simulation.chip.settings)),
        ]:
            state[name] = np.concatenate([state[name], values])

    def _compute_response_uv(self, goal: ResponseGoal) -> float:
        """Return the amplitude of the average response, or NaN if no test pulse is usable."""
        from neurochip.analysis import TooLittleDataError, evoked_potential

        protocol, state, signal = self.context.protocol, self.state, self.state["steps"]
        rate_hz = protocol.chip.rate_hz / protocol.get_decimation_factor(self.context.phase)
        tests_s, guard_s = state["tests_s"], goal.window_ms[1] / 1000 + _MARGIN_S
        first, stop = np.searchsorted(state["others_s"], [tests_s - guard_s, tests_s + guard_s])
        times_s = tests_s - state["start_s"]
        is_complete = (times_s >= goal.settle_s) & (times_s + guard_s < len(signal) / rate_hz)
        times_s = times_s[is_complete & (first == stop)]
        if not len(times_s):
            return math.nan
        # A stored sample is the mean of several chip samples, and lags count from the first.
        offset_s = (1 / rate_hz - 1 / protocol.chip.rate_hz) / 2
        held_s = state["held_s"] - state["start_s"] - offset_s
        try:
            average = evoked_potential(
                times_s, signal, rate_hz, 0, goal.window_ms, span_ms=goal.span_ms, blanked_s=held_s
            )
        except TooLittleDataError:
            return math.nan
        return average.amplitude * protocol.chip.amplifier.step_uv
