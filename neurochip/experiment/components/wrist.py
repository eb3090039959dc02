"""Applies a protocol's body settings and nerve blocks to the wrist, and records its state."""

from typing import cast

import numpy as np

from neurochip.body import Body
from neurochip.experiment.components.base import LoopComponent, LoopContext
from neurochip.schema.protocol import Protocol

STORE_INTERVAL_MS = 100.0


class WristComponent(LoopComponent):
    """Stores the stream `muscles`: torque, and each muscle's true force and capacity."""

    def __init__(self, context: LoopContext) -> None:
        super().__init__(context)
        self._simulation, period_ms = context.simulation, context.protocol.control_period_ms
        self._interval_ticks = max(1, round(STORE_INTERVAL_MS / period_ms)) * round(period_ms * 10)
        shape = (len(self._simulation.wrist.muscles),)
        muscle_fields = [("force", "f4", shape), ("capacity", "f4", shape)]
        self._row = np.zeros(1, [("time_s", "f8"), ("torque", "f4", 2), *muscle_fields])
        self._update_settings()

    def begin_phase(self) -> None:
        self._simulation.block_nerves(self.context.phase.nerve_block)
        self.context.update_metadata(muscles=self._simulation.wrist.muscles)
        self.context.store_rows("muscles", self._row[:0])

    def process_frame(self) -> None:
        simulation = self._simulation
        if simulation.tick % self._interval_ticks == 0:
            wrist = simulation.wrist
            self._row[0] = simulation.time_s, wrist.torque, wrist.forces, wrist.capacities
            self.context.store_rows("muscles", self._row)

    def apply_edit(self, old: Protocol) -> None:
        self._update_settings()
        self._simulation.block_nerves(self.context.phase.nerve_block)

    def restore(self, snapshot: object) -> None:
        self._update_settings()  # the wrist's state is in the simulation's snapshot

    def _update_settings(self) -> None:
        self._simulation.wrist.update(cast(Body, self.context.protocol.body))
