"""The tick rate and the engine names, which can be imported without Brian2."""

from typing import Literal

from neurochip.common.ticks import TICK_HZ as TICK_HZ

EngineName = Literal["numba", "brian2"]
