"""Cursors that use a decoder, whose only input is the chip's event count on each channel."""

import math
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from neurochip.body import Task, TrialStage
from neurochip.body.task_settings import CENTER, Point
from neurochip.common.random import derive_seed
from neurochip.common.snapshot import Snapshot, extract_snapshot
from neurochip.experiment.components.base import LoopContext, snapshot_children
from neurochip.experiment.components.cursors import Cursor, TorqueCursor
from neurochip.experiment.components.decoder import RunningDecoder
from neurochip.schema import cursor_settings
from neurochip.schema.decoder_plan import list_decoder_channels
from neurochip.schema.protocol import Protocol

_TRIAL_STAGES = (TrialStage.REACHING, TrialStage.HOLDING)
ERROR_CORRECTION_FRACTION = 0.5  # of the cursor error, added to a training target; our assumption


class DecodingCursor[Settings: cursor_settings.DecodingSettings](Cursor):
    """Calibrates and runs a decoder. Stores the stream `decoder`, whose last row is `last_row`."""

    OUTPUT_DTYPE: Any = ("f4", 2)

    def __init__(self, context: LoopContext) -> None:
        super().__init__(context)
        self.decoder = RunningDecoder(self.settings)
        self._channel_names = names = list_decoder_channels(context.protocol)
        self._channel_indices = np.array([*map(list(context.protocol.chip.events).index, names)])
        fields = [("time_s", "f8"), ("calibrating", "?"), ("counts", "u4", (len(names),))]
        output_fields = [("wanted", *self.OUTPUT_DTYPE), ("decoded", *self.OUTPUT_DTYPE)]
        self.last_row = np.zeros(1, [*fields, *output_fields])
        self._previous_counts, self._position = np.zeros(len(names), np.int64), np.zeros(2)
        self._trial_frames, self._decoded_rows = np.zeros((), np.int64), np.zeros((), np.int64)
        self._state: Snapshot = {  # by snapshot key; updated in place
            "latest": self.last_row,
            "counted": self._previous_counts,
            "position": self._position,
            "frames": self._trial_frames,
            "decoded_rows": self._decoded_rows,
        }

    @property
    def settings(self) -> Settings:
        return cast(Settings, self.context.protocol.cursor)

    @property
    def is_calibrating(self) -> bool:
        return self.context.phase_name in self.settings.calibrate_in

    def begin_phase(self) -> None:
        if self.is_calibrating:
            self.decoder.reset_calibration()
        self.context.store_rows("decoder", self.last_row[:0])
        self.context.update_metadata(decoded_channels=self._channel_names)

    def check_edit(self, protocol: Protocol) -> None:
        self.decoder.check_protocol(protocol)

    def apply_edit(self, old: Protocol) -> None:
        self.decoder.update_settings(self.settings)

    def snapshot(self) -> Snapshot:
        arrays = {name: array.copy() for name, array in self._state.items()}
        return snapshot_children({"decoder": self.decoder}, **arrays)

    def restore(self, snapshot: Snapshot) -> None:
        for name, array in self._state.items():
            array[...] = snapshot[name]
        self.decoder.restore(extract_snapshot(snapshot, "decoder"), self.settings)

    def _read_new_counts(self) -> NDArray[np.int64]:
        """Return each channel's number of events since the previous call."""
        counts = self.context.simulation.chip.counts[self._channel_indices] - self._previous_counts
        self._previous_counts += counts
        return counts

    def _compute_output(self, counts: NDArray[np.int64], target: Any, task: Task) -> Any:
        """Return `target` during calibration and the decoded value afterward, and store the row."""
        context, output = self.context, target
        if context.is_calibrating:  # the detectors give no events until they are calibrated
            return output
        if is_calibrating := self.is_calibrating:
            self.decoder.add_calibration_row(counts, target)
        else:
            if self.settings.counts != "live":
                counts = self._draw_control_counts()
            is_learning = self.settings.adapt and context.control.is_learning_allowed(context.phase)
            training_target = self._get_training_target(target) if is_learning else None
            is_resting = task.stage not in _TRIAL_STAGES
            output = self.decoder.decode_counts(counts, training_target, is_resting)
            self._decoded_rows += 1
        self.last_row[0] = context.simulation.time_s, is_calibrating, counts, target, output
        context.store_rows("decoder", self.last_row)
        return output

    def _get_training_target(self, target: Any) -> Any:
        return target

    def _draw_control_counts(self) -> NDArray[np.int64]:
        """Return a calibration row: a random one if "shuffled", the next one if "shifted"."""
        rows, index = self.decoder.counts, int(self._decoded_rows)
        stream = index if self.settings.counts == "shuffled" else 0
        random = np.random.default_rng([derive_seed(self.context.seed, "counts"), stream])
        return rows[(index + random.integers(len(rows))) % len(rows)]


class VelocityCursor(DecodingCursor[cursor_settings.DecodedCursor]):
    """Integrates the decoded velocity, clipped to the screen. It is centered between trials."""

    def update_position(self, task: Task) -> Point:
        settings, position, counts = self.settings, self._position, self._read_new_counts()
        if task.stage not in _TRIAL_STAGES:
            position[:] = CENTER
        if task.stage is TrialStage.OFF:
            return CENTER
        target_velocity = (task.target - position) / settings.approach_s
        velocity = self._compute_output(counts, target_velocity, task)
        if task.stage in _TRIAL_STAGES:
            frame_s = self.context.protocol.control_period_ms / 1000
            step = velocity * frame_s * (1.0 if self.is_calibrating else settings.gain)
            position[:] = task.project_cursor(tuple((position + step).clip(-1, 1)))
        return position.item(0), position.item(1)


class SelectionCursor(DecodingCursor[cursor_settings.TargetSelection]):
    """Stays centered until the counting window ends, then on the selected target."""

    OUTPUT_DTYPE = ("i4",)

    def update_position(self, task: Task) -> Point:
        start, stop = self.settings.compute_window_frames(self.context.protocol.control_period_ms)
        self._trial_frames[...] = self._trial_frames + 1 if task.stage in _TRIAL_STAGES else 0
        if self._trial_frames < stop:
            self._position[:] = CENTER
        if self._trial_frames <= start:
            self._read_new_counts()
        elif self._trial_frames == stop:
            targets = task.settings.targets
            choice = self._compute_output(self._read_new_counts(), targets.index(task.target), task)
            self._position[:] = targets[choice]
        return self._position.item(0), self._position.item(1)


class StimulationCursor(DecodingCursor[cursor_settings.DecodedStimulation]):
    """Shows the wrist's torque. Schedules each frame's pulses on the chip, so its limits apply."""

    def __init__(self, context: LoopContext) -> None:
        super().__init__(context)
        self._torque_cursor, self._cursor = TorqueCursor(context), CENTER

    def update_position(self, task: Task) -> Point:
        counts, self._cursor = self._read_new_counts(), self._torque_cursor.update_position(task)
        if self.is_calibrating:
            torque = self.context.simulation.wrist.torque
            self._compute_output(counts, torque / self.settings.full_scale, task)
        elif self.decoder.counts:
            self._schedule_pulses(self._compute_output(counts, task.target, task))
        return self._cursor

    def snapshot(self) -> Snapshot:
        return snapshot_children({"shown": self._torque_cursor}, **super().snapshot())

    def restore(self, snapshot: Snapshot) -> None:
        super().restore(snapshot)
        self._torque_cursor.restore(extract_snapshot(snapshot, "shown"))

    def _get_training_target(self, target: Any) -> Any:
        """Return the last output plus a fraction of the cursor error.

        `target` itself is unsuitable, since stimulated muscles do not give the decoded torque.
        """
        error = np.subtract(target, self._cursor)
        return self.last_row["decoded"][0] + ERROR_CORRECTION_FRACTION * error

    def _schedule_pulses(self, decoded: NDArray[np.float64]) -> None:
        context, chip = self.context, self.context.simulation.chip
        start, rate_hz = chip.sample, chip.settings.rate_hz
        stop = start + round(context.protocol.control_period_ms / 1000 * rate_hz)
        for name, gains in self.settings.drives.items():
            stimulus, level = chip.settings.stimuli[name], min(float(decoded @ gains), 1.0)
            is_free = name in context.phase.stimuli and name not in context.control.replayed_stimuli
            if not is_free or level <= self.settings.threshold:
                continue
            # Pulses lie on one grid that is independent of the frame boundaries.
            interval = rate_hz / stimulus.pulse_rate_hz
            indices = np.arange(math.ceil(start / interval), math.ceil(stop / interval))
            samples = np.floor(indices * interval).astype(np.int64)
            min_ua = stimulus.min_current_ua
            current_ua = min_ua + level * (stimulus.current_ua - min_ua)
            chip.schedule(name, samples, np.full(len(samples), current_ua), single=True)


# By the value of `cursor.source`.
CURSOR_TYPES: dict[str, type[Cursor]] = {
    "decoder": VelocityCursor,
    "classifier": SelectionCursor,
    "decoded-stimulation": StimulationCursor,
}
