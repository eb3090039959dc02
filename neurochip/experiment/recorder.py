"""Selects what is stored of a running experiment, and writes it to the recording."""

import copy
import json
from typing import Any

import numpy as np
from numpy.typing import NDArray

from neurochip.common.errors import InputError
from neurochip.common.population import CORTEX
from neurochip.electrodes import map_contacts_to_electrodes
from neurochip.electrodes.kinds import UNIT_KINDS
from neurochip.io.recording_metadata import (
    SCALE_DTYPE,
    SCALE_SUFFIX,
    PhaseMetadata,
    RecordingMetadata,
    UnitMetadata,
)
from neurochip.io.recording_writer import RecordingWriter
from neurochip.schema.document import to_document
from neurochip.schema.edit_settings import Edit
from neurochip.schema.estimates.storage import ALL_SPIKES_TICKS, EXCERPT_INPUT_COUNT
from neurochip.schema.protocol import Protocol
from neurochip.simulation import TICK_HZ, Simulation, SimulationBlock

NEARBY_NOISE_SDS = 2.0  # a cell is "nearby" if its spikes exceed this multiple of the noise SD
CHIP_TABLES = (
    *("events", "rejected", "triggers", "pulses"),
    *("cut_trains", "blanked", "conditions", "waveforms"),
)


class RunRecorder:
    """Writes a run's streams and metadata. Call `begin_run` or `restore_position` first.

    `nearby_mask` marks the cells that have been nearby a spike detector's contact.
    """

    def __init__(self, writer: RecordingWriter, protocol: Protocol, simulation: Simulation) -> None:
        self.writer, self._protocol, self._simulation = writer, protocol, simulation
        self.phase_index = 0
        self.nearby_mask = np.zeros(len(simulation.tissue.cells), bool)
        self._step_uv = protocol.chip.amplifier.step_uv
        self._scales: dict[str, float] = {}  # of the latest rows of each voltage stream, if not 1
        self._document = to_document(protocol)
        self._units: dict[str, UnitMetadata] = {}
        inputs = [c.input for c in protocol.chip.events.values() if c.input is not None]
        self._excerpt_inputs = list(dict.fromkeys(inputs))[:EXCERPT_INPUT_COUNT]
        self._excerpt_columns = [protocol.chip.inputs.index(name) for name in self._excerpt_inputs]

    def begin_run(self, identity: Any) -> None:
        """Start the recording at tick 0. `identity` maps the run's options and provenance."""
        chip, tissue = self._protocol.chip, self._simulation.tissue
        cells = tissue.cells
        self.writer.begin_recording()
        self._update_nearby_cells()
        metadata = RecordingMetadata(  # type: ignore[typeddict-item]  # `identity` has the rest
            **identity,
            protocol=self._document,
            tick_hz=TICK_HZ,
            rate_hz=chip.rate_hz,
            step_uv=chip.amplifier.step_uv,
            events=list(chip.events),
            stimuli=list(chip.stimuli),
            waveform_lags_ms=self._simulation.chip.waveform_lags_ms.tolist(),
            populations={name: _find_ranges(item) for name, item in cells.populations.items()},
            pathways={name: pathway.unit for name, pathway in tissue.pathways.items()},
            excerpt_inputs=self._excerpt_inputs,
            units=self._units,
            phases=_describe_phases(self._protocol),
            watched=np.flatnonzero(self.nearby_mask).tolist(),
        )
        self.writer.update_metadata(**metadata)
        self.writer.append("changes", np.zeros(0, np.uint8))
        table = np.zeros(len(cells), [("position_um", "f4", 3), ("in_cortex", "?")])
        table["position_um"], table["in_cortex"] = cells.positions_um, cells.region == CORTEX
        self.writer.append("cells", table)

    def update_protocol(self, protocol: Protocol) -> None:
        """Apply the electrodes and phases of an edited `protocol`."""
        old, self._protocol = self._protocol, protocol
        if _get_detection_settings(old) != _get_detection_settings(protocol):
            self._update_nearby_cells()
        self.writer.update_metadata(phases=_describe_phases(protocol))

    def add_block(self, block: SimulationBlock, with_excerpt: bool) -> None:
        self.writer.append("spikes", block.spikes)
        for table in CHIP_TABLES:
            self.writer.append(table, getattr(block.chip, table))
        for sample, key, old, new in block.chip.changes:
            time_s = sample / self._protocol.chip.rate_hz
            line = json.dumps({"time_s": time_s, "key": f"chip.{key}", "old": old, "new": new})
            self.writer.append("changes", np.frombuffer(f"{line}\n".encode(), np.uint8))
        if block.signals.size:
            self._store_voltage(f"signals-{self.phase_index}", block.signals)
        if with_excerpt and len(block.scope):
            excerpt = block.scope[:, self._excerpt_columns]
            self._store_voltage(f"excerpt-{self.phase_index}", excerpt)

    def add_summary(self, is_full: bool) -> None:
        """Store each population's spike count and each pathway's mean weight.

        If `is_full`, also store the count of every cell and the weight of every synapse.
        """
        simulation = self._simulation
        counts, weights = simulation.spike_counts, simulation.read_weights().values()
        totals = [counts[cells].sum() for cells in simulation.tissue.cells.populations.values()]
        fields = [("spikes", "i8", (len(totals),)), ("weights", "f8", (len(weights),))]
        row = simulation.tick, totals, [values.mean() for values in weights]
        self.writer.append("summaries", np.array([row], [("tick", "i8"), *fields]))
        if is_full:
            self.writer.append("spike_counts", counts[None])
            for index, values in enumerate(weights):
                self.writer.append(f"weights-{index}", values[None].astype(np.float32))
        if any(electrode.drift_um_per_s for electrode in self._protocol.electrodes.values()):
            self._update_nearby_cells()

    def store_edits(self, edits: tuple[Edit, ...]) -> None:
        self.writer.update_metadata(protocol=self._build_document(edits))

    def save_position(self) -> dict[str, Any]:
        """Return the write position and the recorder's state, in JSON-serializable form."""
        state = {"phase_number": self.phase_index, "scales": dict(self._scales)}
        return self.writer.save_position(self._simulation.tick) | state

    def restore_position(self, position: Any, protocol: Protocol, edits: tuple[Edit, ...]) -> None:
        """Truncate the recording to a result of `save_position`, and continue with `protocol`."""
        if position is None:
            raise InputError("The snapshot is of a run that was not being recorded.")
        metadata = position["about"] | {"protocol": self._build_document(edits)}
        self.writer.rewind_to(position | {"about": metadata})
        self._protocol, self.phase_index = protocol, position["phase_number"]
        self._scales, self._units = dict(position["scales"]), copy.deepcopy(metadata["units"])
        self.nearby_mask[:] = False
        for unit in self._units.values():
            self.nearby_mask[unit["nearby"]] = True

    def _build_document(self, edits: tuple[Edit, ...]) -> dict[str, Any]:
        """Return the document of the initial protocol, with `edits` as its edits."""
        return self._document | {"edits": [edit.document for edit in edits]}

    def _store_voltage(self, stream: str, steps: NDArray[np.int16]) -> None:
        """Store the converter's output unchanged, and the row of each change of its gain."""
        scale = self._simulation.chip.settings.amplifier.step_uv / self._step_uv
        if steps.size and scale != self._scales.get(stream, 1):
            row_index = self.writer.get_size(stream) // steps[0].nbytes
            self.writer.append(stream + SCALE_SUFFIX, np.array([(row_index, scale)], SCALE_DTYPE))
            self._scales[stream] = scale
        self.writer.append(stream, steps)

    def _update_nearby_cells(self) -> None:
        """Update the target cell and nearby cells of each spike detector, which scoring uses."""
        protocol, electrodes = self._protocol, self._simulation.electrodes
        electrode_names = map_contacts_to_electrodes(protocol.electrodes)
        for name, channel in protocol.chip.events.items():
            if channel.input is None or not channel.detector.detects_spikes:
                continue
            electrode = protocol.electrodes[electrode_names[channel.input]]
            is_unit = electrode.record in UNIT_KINDS
            if not is_unit or (target := electrodes.target(channel.input)) is None:
                continue
            floor_uv = NEARBY_NOISE_SDS * electrode.recording.noise_uv
            nearby = np.flatnonzero(electrodes.amplitudes_uv(channel.input) > floor_uv)
            unit = self._units.setdefault(name, UnitMetadata(targets=[], nearby=[], cell=target))
            if not unit["targets"] or unit["targets"][-1]["cell"] != target:
                unit["targets"].append({"tick": self._simulation.tick, "cell": target})
            unit["nearby"] = sorted({*unit["nearby"], *nearby.tolist(), target})
            self.nearby_mask[unit["nearby"]] = True
        self.writer.update_metadata(units=self._units)


def _get_detection_settings(protocol: Protocol) -> tuple[Any, ...]:
    return protocol.electrodes, [(c.input, c.detect) for c in protocol.chip.events.values()]


def _describe_phases(protocol: Protocol) -> dict[str, PhaseMetadata]:
    return {
        name: {
            "number": index,
            "start_s": protocol.spans[name].start / TICK_HZ,
            "stop_s": protocol.spans[name].stop / TICK_HZ,
            "record": phase.record,
            "samples_per_stored": protocol.get_decimation_factor(phase),
            "all_spikes": phase.stores_all_spikes,
            "all_spikes_until_s": (protocol.spans[name].start + ALL_SPIKES_TICKS) / TICK_HZ,
        }
        for index, (name, phase) in enumerate(protocol.phases.items())
    }


def _find_ranges(indices: NDArray[np.integer]) -> list[tuple[int, int]]:
    """Return each run of consecutive `indices` as (start, stop)."""
    chunks = np.split(indices, np.flatnonzero(np.diff(indices) != 1) + 1)
    return [(int(chunk[0]), int(chunk[-1]) + 1) for chunk in chunks]
