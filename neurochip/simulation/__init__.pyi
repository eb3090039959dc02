from .constants import TICK_HZ, EngineName
from .loop import Simulation, SimulationBlock

__all__ = ["TICK_HZ", "EngineName", "Simulation", "SimulationBlock"]
