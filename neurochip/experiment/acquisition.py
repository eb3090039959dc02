"""Routes the simulation's output to the recording, if there is one, and to detector calibration."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from neurochip.experiment.recorder import RunRecorder
from neurochip.schema.protocol import Protocol
from neurochip.simulation import Simulation, SimulationBlock


class AcquisitionManager:
    """Opens and closes the simulation's taps, and receives their blocks. `recorder` is optional."""

    def __init__(self, simulation: Simulation) -> None:
        self._simulation = simulation
        self.recorder: RunRecorder | None = None
        self.is_calibrating = False
        self._calibration_chunks_uv: list[NDArray[np.float32]] = []
        self._is_excerpting, self._logs_all_spikes = False, True

    @property
    def flags(self) -> dict[str, bool]:
        """The Boolean state, by snapshot key."""
        return {"_is_excerpting": self._is_excerpting, "_keeps_all_spikes": self._logs_all_spikes}

    @property
    def calibration_voltage_uv(self) -> NDArray[np.float32]:
        """The voltage collected for calibration so far, as samples x inputs."""
        return np.concatenate(self._calibration_chunks_uv or [np.zeros((0, 0), np.float32)])

    def restore(self, flags: Mapping[str, Any], voltage_uv: NDArray[np.float32]) -> None:
        """Restore earlier values of `flags` and `calibration_voltage_uv`."""
        self._is_excerpting = flags["_is_excerpting"]
        self._logs_all_spikes = flags["_keeps_all_spikes"]
        self._calibration_chunks_uv = [voltage_uv] if voltage_uv.size else []

    def add_block(self, block: SimulationBlock) -> None:
        if self.is_calibrating and len(block.scope):
            step_uv = self._simulation.chip.settings.amplifier.step_uv
            self._calibration_chunks_uv.append(block.scope * np.float32(step_uv))
        if self.recorder:
            self.recorder.add_block(block, self._is_excerpting)

    def finish_calibration(self) -> NDArray[np.float32]:
        """Stop collecting voltage for calibration, and return it as samples x inputs."""
        self._simulation.open_scope(self._is_excerpting)
        voltage_uv = self.calibration_voltage_uv
        self._calibration_chunks_uv, self.is_calibrating = [], False
        return voltage_uv

    def begin_phase(self, protocol: Protocol, name: str) -> None:
        """Tap the phase's inputs, start its voltage excerpt, and log every cell's spikes."""
        simulation, phase = self._simulation, protocol.phases[name]
        simulation.tap_signals(phase.record, protocol.get_decimation_factor(phase))
        if self.recorder:
            self.recorder.phase_index = list(protocol.phases).index(name)
        self._is_excerpting = self._logs_all_spikes = True
        simulation.open_scope(True)
        simulation.set_logged_cells(True)

    def end_excerpt(self) -> None:
        self._simulation.open_scope(self.is_calibrating)
        self._is_excerpting = False

    def limit_spike_log(self, stores_all_spikes: bool) -> None:
        """Log only the cells near an electrode from this tick on, unless `stores_all_spikes`."""
        self._logs_all_spikes = stores_all_spikes
        self._update_logged_cells()

    def store_summary(self, is_full: bool) -> None:
        if self.recorder:
            self.recorder.add_summary(is_full)
            self._update_logged_cells()  # a drifting tip may be near other cells

    def update_protocol(self, protocol: Protocol) -> None:
        """Apply the electrodes and phases of an edited `protocol`."""
        if self.recorder:
            self.recorder.update_protocol(protocol)
            self._update_logged_cells()

    def _update_logged_cells(self) -> None:
        if self.recorder and not self._logs_all_spikes:
            self._simulation.set_logged_cells(self.recorder.nearby_mask)
