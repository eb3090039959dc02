"""Joins tissue, electrodes and chip into one closed loop."""

from typing import TYPE_CHECKING, Literal

from neurochip.common.late import imported_on_first_use

if TYPE_CHECKING:
    from neurochip.simulation.loop import Block, Simulation

__all__ = ["TICK_HZ", "Block", "EngineName", "Simulation"]

TICK_HZ = 10_000
EngineName = Literal["numba", "brian2"]

# Late, since checking a protocol needs no Brian2.
__getattr__ = imported_on_first_use(__name__, Block="loop", Simulation="loop")
