"""The session of a running experiment, which is always recorded."""

import contextlib
import copy
import dataclasses
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from neurochip.common.errors import InputError
from neurochip.common.snapshot import Snapshot
from neurochip.experiment.experiment import Experiment
from neurochip.gui.ipc import commands
from neurochip.gui.session import capture
from neurochip.gui.session.base import Session, VoltageTrace
from neurochip.gui.session.drag_edits import compute_drag_changes
from neurochip.gui.session.history_buffer import (
    CHIP_TABLES,
    Floats,
    HistoryBuffer,
    Rows,
    select_rows,
)
from neurochip.gui.session.isolation import compute_isolation_changes
from neurochip.gui.session.protocol_writer import to_minimal_document, write_protocol
from neurochip.gui.session.scene import Scene
from neurochip.io.checkpoint import get_checkpoint_path, save_checkpoint
from neurochip.schema.document import to_document
from neurochip.schema.loader import parse_changes
from neurochip.schema.protocol import Protocol
from neurochip.schema.subject_settings import MAX_DRIVE, MIN_DRIVE
from neurochip.schema.validation import validate_protocol
from neurochip.simulation import TICK_HZ, SimulationBlock

SCRIPT_NAME = "script.toml"
MAX_SNAPSHOTS = 10
GROUP_DRIVE = 0.6
_FLUSH_INTERVAL_S = 0.25  # wall-clock time


class _SessionSnapshot(NamedTuple):
    tick: int
    experiment: Snapshot
    history: HistoryBuffer
    captured_step_count: int


class ObservedExperiment(Experiment):
    """An experiment that also passes stored rows to `on_store`, before they are flushed."""

    on_store: Callable[[str, Rows], None] = staticmethod(lambda stream, rows: None)

    def store_rows(self, stream: str, rows: Rows) -> None:
        super().store_rows(stream, rows)
        self.on_store(stream, rows)


class LiveSession(Session):
    is_live = True

    def __init__(self, experiment: ObservedExperiment, directory: Path) -> None:
        super().__init__(experiment.initial_protocol)
        self.experiment, self.directory = experiment, directory
        self._simulation = simulation = experiment.simulation
        self.electrodes, self.subtitle = simulation.electrodes, f"seed {experiment.seed}"
        self._protocol, self._protocol_source = experiment.protocol, experiment.protocol
        self._snapshots: list[_SessionSnapshot] = []
        self._captured_step_count = 0
        self._segment_layout: tuple[Any, ...] = ()  # step and columns of the current capture
        self._flushed_s = 0.0
        blocks: list[SimulationBlock] = []
        experiment.on_block.append(blocks.append)
        simulation.drain()
        experiment.on_block[-1] = self._on_block
        self._history = HistoryBuffer(self.protocol.chip, len(simulation.tissue.cells), blocks[0])
        self._select_signals([], [])
        experiment.on_store = lambda stream, rows: self._history.append_stream(stream, rows)
        if experiment.protocol.subject:
            self.drive_groups = tuple(simulation.tissue.anatomy.drive_groups)
        experiment.start_recording(directory)
        experiment.advance(0)

    @property
    def protocol(self) -> Protocol:
        edited, chip = self.experiment.protocol, self._simulation.chip.settings
        if edited is not self._protocol_source or chip is not self._protocol.chip:
            self._protocol, self._protocol_source = self.experiment.get_settings(), edited
        return self._protocol

    @property
    def tick(self) -> int:
        return self._simulation.tick

    @property
    def last_tick(self) -> int:
        return self.experiment.total_ticks

    def advance_ticks(self, ticks: int) -> None:
        self.experiment.advance(ticks)
        self._simulation.drain()
        if self.experiment.is_finished:
            self.state = "finished"
            self._save_run()
        elif self.state != "running" or time.perf_counter() > self._flushed_s + _FLUSH_INTERVAL_S:
            self._flush_recording()

    def set_playing(self, is_playing: bool) -> None:
        super().set_playing(is_playing)
        if not is_playing:
            self._flush_recording()

    def read_rows(self, table: str, start_s: float, stop_s: float) -> Rows:
        rate_hz = self.protocol.chip.rate_hz
        start, stop = round(start_s * rate_hz), round(min(stop_s, self.time_s) * rate_hz)
        return select_rows(self._history.tables[table].rows, CHIP_TABLES[table], start, stop)

    def get_stream(self, name: str) -> Rows | None:
        return self._history.streams[name].rows if name in self._history.streams else None

    def count_rows(self, table: str) -> NDArray[np.int64]:
        return self._history.totals[table]

    def read_spikes(self, start_s: float, stop_s: float) -> Rows:
        ticks = round(start_s * TICK_HZ), round(stop_s * TICK_HZ)
        return select_rows(self._history.spikes.rows, "tick", *ticks)

    def has_all_spikes(self, times_s: Floats) -> NDArray[np.bool_]:
        buffer = self._history.spikes
        return times_s * TICK_HZ > (buffer.rows["tick"][0] if buffer.has_overflowed else -np.inf)

    def prepare_inputs(self, inputs: list[str]) -> None:
        if not set(inputs).issubset(self._history.inputs):
            self._select_signals(inputs, [])

    def read_raw_trace(self, name: str, start_s: float, stop_s: float) -> VoltageTrace:
        self.prepare_inputs([name])
        return self._get_column_trace(self._history.inputs.index(name)).slice_time(start_s, stop_s)

    def read_filtered_trace(self, channel: str, start_s: float, stop_s: float) -> VoltageTrace:
        if channel not in self._history.channels:
            self._select_signals([], [channel])
        column = len(self._history.inputs) + self._history.channels.index(channel)
        return self._get_column_trace(column).slice_time(start_s, stop_s)

    def extract_sweeps_uv(self, channel: str, times_s: Floats, lags: NDArray[np.int64]) -> Floats:
        return self.read_filtered_trace(channel, 0, self.time_s).extract_sweeps_uv(times_s, lags)

    def list_snapshot_times_s(self) -> list[float]:
        return [snapshot.tick / TICK_HZ for snapshot in self._snapshots]

    def execute_command(self, command: commands.Command) -> None:
        match command:
            case commands.SetValue(key, value, member):
                if member is not None:
                    members = getattr(self.experiment.phase, key.rpartition(".")[2])
                    value = [name for name in members if name != member] + [member] * bool(value)
                self.apply_changes({key: value})
            case commands.ApplyAssignment(assignment):
                self.apply_changes(parse_changes([assignment]))
            case commands.MoveHandle(target, x, y):
                self.apply_changes(compute_drag_changes(self, target, x, y))
            case commands.IsolateUnit(options):  # an ordinary edit, so the script replays it
                self._check_not_ended()
                self.apply_changes(compute_isolation_changes(Scene(self, options)))
            case commands.SetManualDrive(direction, group_indices):
                levels = [] if direction is None else self._compute_drive(direction, group_indices)
                self.apply_changes({"subject.drive": levels})
            case commands.FireTestPulse(stimulus):
                self._fire_test_pulse(stimulus)
            case commands.TakeSnapshot():
                self._take_snapshot()
            case commands.RestoreSnapshot(time_s):
                self._restore_snapshot(time_s)
            case commands.SetCapture(is_enabled):
                self.is_capturing, self._segment_layout = is_enabled, ()
            case commands.SaveProtocol(path, includes_edits):
                (self._save_script if includes_edits else self._save_settings)(path)
            case _:
                super().execute_command(command)

    def apply_changes(self, changes: dict[str, Any]) -> None:
        self._check_not_ended()
        self.experiment.change(changes)
        self._refresh_after_edit()

    def _compute_drive(self, direction: complex, group_indices: tuple[int, ...]) -> list[float]:
        """Return each group's drive for `direction`, plus `GROUP_DRIVE` at `group_indices`."""
        subject: Any = self.protocol.subject
        drive: Any = self._simulation.tissue.drive
        tuning = max(subject.habit, subject.correction) * np.array(list(drive.directions.values()))
        levels = tuning @ (direction.real, direction.imag)
        levels += GROUP_DRIVE * np.isin(range(len(levels)), group_indices)
        return levels.clip(MIN_DRIVE, MAX_DRIVE).round(3).tolist()

    def _fire_test_pulse(self, stimulus: str) -> None:
        self._check_not_ended()
        if stimulus not in self.experiment.phase.stimuli:
            raise InputError(f"'{stimulus}' is off in this phase. Enable it in the Settings panel.")
        self.experiment.fire(stimulus)
        self._refresh_after_edit()

    def skip_phase(self) -> None:
        self._check_not_ended()
        name, protocol = self.phase_name, self.protocol
        if self.experiment.is_calibrating:  # finish the calibration first, which can fail
            self.try_advance(min(protocol.calibration_ticks, protocol.spans[name].stop) - self.tick)
        if self.phase_name == name and not self.has_ended:
            self.experiment.skip_phase()
            self._refresh_after_edit()
        self.reset_pacer()

    def _take_snapshot(self) -> None:
        self._check_not_ended()
        state, history = self.experiment.snapshot(), copy.deepcopy(self._history)
        snapshots = [snapshot for snapshot in self._snapshots if snapshot.tick < self.tick]
        snapshots.append(_SessionSnapshot(self.tick, state, history, self._captured_step_count))
        self._snapshots = snapshots[-MAX_SNAPSHOTS:]

    def _restore_snapshot(self, time_s: float) -> None:
        """Restore the snapshot at `time_s`, after saving the discarded branch as a script."""
        snapshot = self._snapshots[self.list_snapshot_times_s().index(time_s)]
        number = 1 + len(list(self.directory.glob("given-up-*.toml")))
        self._save_script(self.directory / f"given-up-{number}.toml")
        with contextlib.suppress(FileNotFoundError):  # the report describes the discarded branch
            (self.directory / "report.html").replace(self.directory / f"given-up-{number}.html")
        self.experiment.restore(snapshot.experiment)
        self._snapshots = [other for other in self._snapshots if other.tick <= snapshot.tick]
        self._history = copy.deepcopy(snapshot.history)
        self._captured_step_count = snapshot.captured_step_count
        self._simulation.watch_signals(self._history.inputs, self._history.channels)
        self._segment_layout, self.error_message = (), ""
        self.view_cache.clear()
        self.state = "running" if self.state == "running" else "paused"
        self._refresh_after_edit()
        self.reset_pacer()

    def _save_script(self, path: Path) -> None:
        seed, engine = self.experiment.seed, self.experiment.engine
        command = f'neurochip run "{path.name}" --seed {seed} --engine {engine}'
        heading = f"A live run to {self.time_s:.10g} s, with its edits. To repeat it:\n{command}"
        write_protocol(to_document(self.experiment.script()), path, heading)

    def _save_settings(self, path: Path) -> None:
        """Write the current settings to `path`, with the initial durations of skipped phases."""
        initial_phases = self.experiment.initial_protocol.phases
        phases = {
            name: dataclasses.replace(phase, duration_s=initial_phases[name].duration_s)
            for name, phase in self.protocol.phases.items()
        }
        heading = f"The settings at {self.time_s:.10g} s of a live run with {self.subtitle}."
        settings = dataclasses.replace(self.protocol, phases=phases)
        validate_protocol(settings)
        write_protocol(to_minimal_document(settings), path, heading)

    def set_failed(self, error_message: str) -> None:
        super().set_failed(f"{error_message} The partial recording is in '{self.directory}'.")
        with contextlib.suppress(OSError):  # the failure itself may be a disk error
            self._save_run()

    def close(self) -> None:
        """Save the run. If it is unfinished, also write a checkpoint for `neurochip resume`."""
        with self.experiment:
            self._save_run()
            if not self.has_ended:
                snapshot = self.experiment.snapshot()
                self.experiment.flush(durably=True)
                save_checkpoint(self.directory, snapshot)
            else:
                get_checkpoint_path(self.directory).unlink(missing_ok=True)

    def _save_run(self) -> None:
        self._flush_recording()
        self._save_script(self.directory / SCRIPT_NAME)

    def _flush_recording(self) -> None:
        self.experiment.flush()
        self._flushed_s = time.perf_counter()

    def _check_not_ended(self) -> None:
        if self.has_ended:
            raise InputError("The run has ended. Restore a snapshot or open a protocol.")

    def _refresh_after_edit(self) -> None:
        self.edits = self.experiment.script().edits
        if self.protocol.chip.needs_calibration:
            self.calibration_stop_s = self.protocol.calibration_ticks / TICK_HZ
        else:
            self.calibration_stop_s = min(self.calibration_stop_s, self.time_s)
        if self.state != "running":  # otherwise the next chunk applies the edit
            self.advance_ticks(0)

    def _get_column_trace(self, column: int) -> VoltageTrace:
        uv, rate_hz = self._history.voltage_uv.rows[:, column], self.protocol.chip.rate_hz
        return VoltageTrace(uv, (self._simulation.chip.sample - len(uv)) / rate_hz, rate_hz)

    def _select_signals(self, inputs: list[str], channels: list[str]) -> None:
        """Buffer `inputs` and `channels`, then the current signals, up to `MAX_SIGNALS` of each."""
        chip = self.protocol.chip
        inputs = [*inputs, *(self._history.inputs or chip.inputs)]
        channels = [*channels, *(self._history.channels or chip.events)]
        inputs = list(dict.fromkeys(inputs))[: capture.MAX_SIGNALS]
        channels = list(dict.fromkeys(channels))[: capture.MAX_SIGNALS]
        self._simulation.watch_signals(inputs, channels)
        self._history.select_signals(inputs, channels)

    def _on_block(self, block: SimulationBlock) -> None:
        """Append `block` to the history and, during a capture, to the capture streams."""
        chip, history = self._simulation.chip, self._history
        step_uv = chip.settings.amplifier.step_uv
        history.append_block(block, step_uv)
        if not (self.is_capturing and len(block.watched)):
            return
        if self._segment_layout != (step_uv, history.inputs, history.channels):
            self._segment_layout = step_uv, history.inputs, history.channels
            segment = capture.create_segment(
                chip.sample - len(block.watched),
                self._captured_step_count,
                step_uv,
                [chip.settings.inputs.index(name) for name in history.inputs],
                [list(chip.settings.events).index(name) for name in history.channels],
            )
            self.experiment.store_rows(capture.SEGMENTS, segment)
        self.experiment.store_rows(capture.STEPS, block.watched.ravel())
        self.experiment.store_rows(capture.SPIKES, block.watched_spikes)
        self._captured_step_count += block.watched.size
