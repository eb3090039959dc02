from .common.errors import NeurochipError
from .experiment.experiment import Experiment
from .io.export import export, to_neo, to_pandas
from .io.recording import Recording
from .protocol.compare_controllers import compare_controllers
from .protocol.run_results import analyse
from .protocol.runner import resume, run
from .protocol.sweep import sweep
from .schema.loader import load_protocol
from .schema.protocol import Protocol
from .simulation.loop import Simulation

__all__ = [
    "Experiment",
    "NeurochipError",
    "Protocol",
    "Recording",
    "Simulation",
    "analyse",
    "compare_controllers",
    "export",
    "load_protocol",
    "resume",
    "run",
    "sweep",
    "to_neo",
    "to_pandas",
]
