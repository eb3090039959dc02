"""Runs a protocol's phases, timetables, calibration and edits on one `Simulation`."""

from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

from numpy.typing import NDArray

from firmware_sim import EventChannel
from neurochip.common.errors import CalibrationError, InputError, NeurochipError, SettingError
from neurochip.common.snapshot import Snapshot, decode_json, encode_json, extract_snapshot
from neurochip.experiment.acquisition import AcquisitionManager
from neurochip.experiment.calibration import calibrate_event_channels, create_calibration_error
from neurochip.experiment.checks import protocol as checks
from neurochip.experiment.components.base import restore_children, snapshot_children
from neurochip.experiment.components.factory import create_components
from neurochip.experiment.controls import ControlCondition
from neurochip.experiment.edit_queue import EditQueue, normalize_changes
from neurochip.experiment.phase_stimuli import configure_stimuli
from neurochip.experiment.prefix_digests import apply_deferred_settings
from neurochip.experiment.provenance import describe_provenance
from neurochip.experiment.recorder import RunRecorder
from neurochip.experiment.schedule import ActionKind, ScheduledAction, build_schedule
from neurochip.io.recording_writer import RecordingWriter
from neurochip.schema.document import from_document, to_document
from neurochip.schema.edit_settings import Edit
from neurochip.schema.edits import apply_edit
from neurochip.schema.loader import ProtocolSource, load_protocol
from neurochip.schema.parser import parse_protocol
from neurochip.schema.protocol import Phase, Protocol, count_ticks
from neurochip.schema.protocol_warning import emit_warnings
from neurochip.schema.user_code import get_code_references
from neurochip.simulation import TICK_HZ, EngineName, Simulation, SimulationBlock
from neurochip.tissue.model import Anatomy


class Experiment:
    """Runs a protocol incrementally. The result is independent of how the ticks are divided.

    As a context manager, it flushes and closes its recording, if any, on exit.

    Parameters
    ----------
    protocol
        A `Protocol`, or any other source that `load_protocol` accepts.
    seed
        Determines the network and all noise; from 0 to 2**63 - 1.
    engine
        "numba" for the compiled engine, or "brian2" for Brian2's runtime.
    control
        A control condition from `neurochip.experiment.controls`; None for the real run.

    Attributes
    ----------
    initial_protocol
        The protocol as loaded.
    protocol
        The protocol after calibration and the edits applied so far.
    simulation
        The tissue, electrodes, chip and wrist.
    phase_name
        The name of the current phase.
    total_ticks
        The duration of `protocol`, in ticks of 0.1 ms.
    on_frame
        Functions called with the experiment at the end of every control period.
    on_block
        Functions called with each `SimulationBlock` that is drained from the simulation.

    Raises
    ------
    InputError
        If the protocol cannot be loaded, or a setting, `seed` or `control` is invalid.
    UnsupportedError
        If `engine` cannot run the network.
    """

    def __init__(
        self,
        protocol: ProtocolSource,
        *,
        seed: int = 1,
        engine: EngineName = "numba",
        control: ControlCondition | None = None,
    ) -> None:
        if not 0 <= seed < 2**63:
            raise SettingError("seed", seed, "give an integer from 0 to 2^63 - 1")
        self.initial_protocol = protocol = load_protocol(protocol)
        self.seed, self.engine, self.control = seed, engine, control or ControlCondition()
        self.control.check_protocol(protocol)
        self.on_frame: list[Callable[[Experiment], None]] = []
        self.on_block: list[Callable[[SimulationBlock], None]] = []
        self.simulation = Simulation(
            protocol.tissue,
            protocol.electrodes,
            self.control.transform_chip_settings(protocol, protocol.chip),
            seed=seed,
            engine=engine,
            on_block=self._dispatch_block,
            check=self._check_tissue,
        )
        self.phase_name = next(iter(protocol.phases))
        self._frame_ticks = count_ticks(protocol.control_period_ms / 1000)
        self._acquisition = AcquisitionManager(self.simulation)
        self._edit_queue = EditQueue(protocol.edits)
        self._set_protocol(replace(protocol, edits=()), completed=set())
        self.components = create_components(self)

    @property
    def phase(self) -> Phase:
        """The settings of the current phase."""
        return self.protocol.phases[self.phase_name]

    @property
    def is_finished(self) -> bool:
        """Whether the last phase has ended."""
        return self.simulation.tick >= self.total_ticks

    @property
    def is_calibrating(self) -> bool:
        """Whether voltage is being collected to set the detectors' thresholds."""
        return self._acquisition.is_calibrating

    def get_settings(self) -> Protocol:
        """Return `protocol` with the chip's live settings, as a control or controller set them."""
        return replace(self.protocol, chip=self.simulation.chip.settings)

    def script(self) -> Protocol:
        """Return the protocol that, with the same seed, repeats this run and all of its edits."""
        return replace(self.initial_protocol, edits=self._edit_queue.edits)

    def start_recording(self, out: Path, is_temporary: bool = False) -> None:
        """Record the run. Call this before the first tick.

        Parameters
        ----------
        out
            An existing directory that holds no recording.
        is_temporary
            If true, the files are never synced to disk.
        """
        self._attach_recorder(RecordingWriter(out, exist_ok=False, is_temporary=is_temporary), None)

    def resume_recording(self, out: Path, checkpoint: Snapshot | None) -> None:
        """Continue an interrupted recording of this run.

        Parameters
        ----------
        out
            The directory of the recording.
        checkpoint
            The snapshot to continue from. If it is None, or the recording ends before it, the
            run is recorded again from the start.
        """
        self._attach_recorder(RecordingWriter(out, exist_ok=True), checkpoint)

    def branch_recording(self, out: Path, checkpoint: Snapshot | None) -> None:
        """Continue a temporary copy of another run's recording as this run, as a sweep does.

        Parameters
        ----------
        out
            The directory of the copy. Its files are never synced to disk.
        checkpoint
            As for `resume_recording`. The caller must ensure that the two runs are identical up
            to its tick: they need the same seed and engine, and the same digest from
            `compute_prefix_digests` for a later tick.
        """
        writer = RecordingWriter(out, exist_ok=True, is_temporary=True)
        self._attach_recorder(writer, checkpoint, is_branch=True)

    def store_rows(self, stream: str, rows: NDArray[Any]) -> None:
        """Append rows to the recording, if there is one.

        Parameters
        ----------
        stream
            The name of the stream, which is created on first use.
        rows
            An array with the stream's dtype and row shape.
        """
        if recorder := self._acquisition.recorder:
            recorder.writer.append(stream, rows)

    def update_metadata(self, **metadata: Any) -> None:
        """Update the header of the recording, if there is one.

        Parameters
        ----------
        **metadata
            JSON-serializable values, by their key in `Recording.about`.
        """
        if recorder := self._acquisition.recorder:
            recorder.writer.update_metadata(**metadata)

    def advance(self, ticks: int) -> None:
        """Run the simulation.

        Parameters
        ----------
        ticks
            The number of ticks of 0.1 ms. The run stops early at the end of the protocol.

        Raises
        ------
        NeurochipError
            If calibration fails, the network diverges or a scheduled edit is rejected. The
            message is also stored in the recording.
        """
        try:
            self._run_ticks(ticks)
        except NeurochipError as error:
            self.update_metadata(failure=str(error))
            raise

    def change(self, changes: Mapping[str, Any]) -> None:
        """Edit settings at the current tick.

        Parameters
        ----------
        changes
            New values by key, as for `load_protocol`: `{"conditioning.delay": "20 ms"}`.

        Raises
        ------
        InputError
            If a value is invalid or unsafe, or a setting is fixed during a run. No setting
            changes in that case.
        """
        self._process_due_work()
        self._apply_edit(Edit(self.simulation.time_s, set=normalize_changes(changes)))

    def fire(self, stimulus: str) -> None:
        """Trigger one pulse train at the current tick, subject to all safety limits.

        Parameters
        ----------
        stimulus
            The name of a stimulus of the chip.

        Raises
        ------
        SettingError
            If `stimulus` is unknown, or not enabled in the current phase.
        """
        self._process_due_work()
        self._apply_edit(Edit(self.simulation.time_s, fire=(stimulus,)))

    def skip_phase(self) -> None:
        """End the current phase, after running to the end of detector calibration if necessary."""
        self._process_due_work()
        name, span = self.phase_name, self.protocol.spans[self.phase_name]
        earliest_tick = max(span.start + 1, self.protocol.calibration_ticks)
        self.advance(min(earliest_tick, span.stop) - self.simulation.tick)
        if self.simulation.tick < span.stop:
            elapsed_s = (self.simulation.tick - span.start) / TICK_HZ
            self.change({f"phases.{name}.duration": f"{elapsed_s:.4f} s"})

    def snapshot(self) -> Snapshot:
        """Return a copy of all state, including the recording's write position, as named arrays."""
        self._process_due_work()
        arrays = snapshot_children({"simulation": self.simulation, **self._get_named_components()})
        acquisition = self._acquisition
        state = {
            "tick": self.simulation.tick,
            "protocol": to_document(self.protocol),
            "edits": [edit.document for edit in self._edit_queue.applied],
            "recorder": acquisition.recorder and acquisition.recorder.save_position(),
            "phase_name": self.phase_name,
            **acquisition.flags,
        }
        return dict(arrays, notes=encode_json(state), heard_uv=acquisition.calibration_voltage_uv)

    def restore(self, snapshot: Mapping[str, NDArray[Any]]) -> None:
        """Restore a snapshot, and truncate the recording so that it holds one continuous run.

        Parameters
        ----------
        snapshot
            A result of `snapshot`, from an experiment with the same protocol and seed.

        Raises
        ------
        InputError
            If this run is being recorded, and the recording does not lead up to `snapshot`.
        """
        state = decode_json(snapshot["notes"])
        protocol, edit_queue = parse_protocol(state["protocol"]), self._restore_edit_queue(state)
        # The user's code may have moved, and a snapshot is not trusted to name code.
        references = get_code_references(self.initial_protocol)
        if keys := references.keys() & get_code_references(protocol).keys():
            protocol = parse_protocol(state["protocol"], {key: references[key] for key in keys})
        self._restore_state(snapshot, protocol, edit_queue)

    def flush(self, durably: bool = False) -> None:
        """Drain the simulation's buffers, and commit the recording up to the current tick.

        Parameters
        ----------
        durably
            If true, also sync the files to disk, so that they survive a power failure.
        """
        self.simulation.drain()
        if recorder := self._acquisition.recorder:
            recorder.writer.flush(self.simulation.tick, durably)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        try:
            self.flush()
        finally:
            if recorder := self._acquisition.recorder:
                recorder.writer.close()

    def _check_tissue(self, anatomy: Anatomy) -> None:
        checks.check_protocol(self.initial_protocol, anatomy)
        emit_warnings(checks.list_warnings(self.initial_protocol, anatomy))
        self.control.check_tissue(anatomy)

    def _get_named_components(self) -> dict[str, Any]:
        """Return the components by snapshot key."""
        return {f"participant-{k}": component for k, component in enumerate(self.components)}

    def _attach_recorder(
        self, writer: RecordingWriter, checkpoint: Snapshot | None, is_branch: bool = False
    ) -> None:
        recorder = RunRecorder(writer, self.initial_protocol, self.simulation)
        self._acquisition.recorder = recorder
        state = decode_json(checkpoint["notes"]) if checkpoint else {}
        if not (checkpoint and writer.contains_position(state["recorder"])):
            recorder.begin_run(self._describe_run())
            self.flush()
        elif is_branch:
            self._restore_prefix(checkpoint, state["recorder"]["about"].get("calibrated", {}))
            recorder.update_protocol(self.protocol)
            self.update_metadata(**self._describe_run())
        else:
            if self.on_frame:  # the callbacks' earlier edits are in no protocol
                self._edit_queue = self._restore_edit_queue(state)
            self.restore(checkpoint)

    def _describe_run(self) -> dict[str, Any]:
        """Return the recording's metadata on the run's options, warnings and provenance."""
        protocol, tissue = self.initial_protocol, self.simulation.tissue
        warnings = checks.list_warnings(protocol, tissue.anatomy)
        options = {"seed": self.seed, "engine": self.engine, "control": self.control.name}
        provenance = describe_provenance(protocol, tissue.network_identity)
        return {**options, "remarks": warnings, **provenance}

    def _restore_prefix(self, snapshot: Snapshot, calibrated: dict[str, Any]) -> None:
        """Restore another run's state and `calibrated` detectors, with this run's settings."""
        simulation, chip = self.simulation, self.protocol.chip
        events = chip.events | from_document(dict[str, EventChannel], calibrated)
        protocol = replace(self.protocol, chip=replace(chip, events=events))
        self._restore_state(snapshot, protocol, self._edit_queue)
        simulation.update_chip(apply_deferred_settings(simulation.chip.settings, protocol))
        simulation.chip.drain()  # discards the log of that update, as these are initial settings

    def _restore_state(
        self, snapshot: Mapping[str, NDArray[Any]], protocol: Protocol, edit_queue: EditQueue
    ) -> None:
        """Restore `snapshot`, with `protocol` and `edit_queue` in place of those that it holds."""
        state = decode_json(snapshot["notes"])
        self.simulation.drain()
        if recorder := self._acquisition.recorder:
            if not self._edit_queue.has_prefix(edit_queue.applied):
                raise InputError("The snapshot has edits that differ from those of the recording.")
            recorder.restore_position(state["recorder"], protocol, edit_queue.edits)
        self.simulation.restore(extract_snapshot(snapshot, "simulation"))
        self.phase_name, self._edit_queue = state["phase_name"], edit_queue
        self._acquisition.restore(state, snapshot["heard_uv"])
        self._set_protocol(protocol, completed=build_schedule(protocol))
        restore_children(self._get_named_components(), snapshot)
        self.flush()

    def _restore_edit_queue(self, state: dict[str, Any]) -> EditQueue:
        applied = from_document(tuple[Edit, ...], state["edits"])
        return EditQueue.from_history(self.initial_protocol.edits, applied, state["tick"])

    def _set_protocol(self, protocol: Protocol, completed: set[ScheduledAction]) -> None:
        """Make `protocol` current. Of its actions at the current tick, skip those `completed`."""
        self.protocol, self.total_ticks = protocol, count_ticks(protocol.duration_s)
        self._acquisition.is_calibrating = protocol.chip.needs_calibration
        now = self.simulation.tick
        actions = build_schedule(protocol) - {action for action in completed if action.tick == now}
        self._schedule = deque(sorted(action for action in actions if action.tick >= now))

    def _run_ticks(self, ticks: int) -> None:
        simulation, frame_ticks = self.simulation, self._frame_ticks
        now = simulation.tick
        stop, has_frames = now + ticks, bool(self.on_frame or self.components)
        self._process_due_work()
        while now < min(stop, self.total_ticks):
            frame_end = now + frame_ticks - now % frame_ticks
            next_event = min(self._schedule[0].tick, self._edit_queue.next_tick)
            until = min(stop, next_event, frame_end if has_frames else stop)
            simulation.advance(until - now)
            now = until
            self._run_due_actions(now)
            if now == frame_end:
                for component in self.components:
                    component.process_frame()
            self._apply_due_edits(now)
            if now == frame_end:
                for callback in self.on_frame:
                    callback(self)

    def _process_due_work(self) -> None:
        self._run_due_actions(self.simulation.tick)
        self._apply_due_edits(self.simulation.tick)

    def _run_due_actions(self, now: int) -> None:
        while self._schedule and self._schedule[0].tick <= now:
            match (action := self._schedule.popleft()).kind:
                case ActionKind.CALIBRATE:
                    self._calibrate_detectors()
                case ActionKind.BEGIN_PHASE:
                    self._begin_phase(action.phase)
                case ActionKind.END_EXCERPT:
                    self._acquisition.end_excerpt()
                case ActionKind.LIMIT_SPIKE_LOG:
                    self._acquisition.limit_spike_log(self.phase.stores_all_spikes)
                case kind:
                    self._acquisition.store_summary(is_full=kind is ActionKind.STORE_FULL_SUMMARY)

    def _apply_due_edits(self, now: int) -> None:
        while self._edit_queue.next_tick <= now:
            self._apply_edit(self._edit_queue.pending.popleft())

    def _apply_edit(self, edit: Edit) -> None:
        simulation = self.simulation
        chip = self.control.get_editable_settings(simulation.chip.settings, self.protocol.chip)
        old = replace(self.protocol, chip=chip)
        new = apply_edit(old, edit)
        checks.check_tissue_compatibility(new, simulation.tissue.anatomy, checked=old)
        for component in self.components:
            component.check_edit(new)
        if edit.set:
            self._switch_protocol(old, new)
        for stimulus in edit.fire:
            if stimulus not in self.control.replayed_stimuli:
                simulation.chip.fire(stimulus)
        self._edit_queue.applied.append(edit)
        if recorder := self._acquisition.recorder:
            recorder.store_edits(self._edit_queue.edits)
        self._run_due_actions(simulation.tick)

    def _switch_protocol(self, old: Protocol, new: Protocol) -> None:
        simulation, control = self.simulation, self.control
        simulation.drain()
        simulation.update_chip(control.transform_chip_settings(self.initial_protocol, new.chip))
        self._set_protocol(new, completed=build_schedule(old))
        if new.electrodes != old.electrodes:
            simulation.electrodes.update(new.electrodes)
        self._acquisition.update_protocol(new)
        if self.phase.plasticity != old.phases[self.phase_name].plasticity:
            simulation.set_plasticity(self.phase.plasticity)
        configure_stimuli(self, old)
        for component in self.components:
            component.apply_edit(old)
        control.apply_edit(self)

    def _dispatch_block(self, block: SimulationBlock) -> None:
        self._acquisition.add_block(block)
        for callback in self.on_block:
            callback(block)

    def _begin_phase(self, name: str) -> None:
        self._acquisition.begin_phase(self.protocol, name)  # drains the previous phase
        self.phase_name = name
        self.simulation.set_plasticity(self.phase.plasticity)
        for pathway, factor in self.phase.lesion.items():
            self.simulation.scale_pathway(pathway, factor)
        configure_stimuli(self)
        for component in self.components:
            component.begin_phase()
        self.control.begin_phase(self)

    def _calibrate_detectors(self) -> None:
        voltage_uv = self._acquisition.finish_calibration()
        live, chip = self.simulation.chip.settings, self.protocol.chip
        try:
            events = calibrate_event_channels(live, self.protocol.electrodes, voltage_uv)
        except CalibrationError as error:
            raise create_calibration_error(error, self.protocol) from None
        self.simulation.update_chip(replace(live, events=live.events | events))
        self.protocol = replace(self.protocol, chip=replace(chip, events=chip.events | events))
        self.update_metadata(calibrated=to_document(events))
