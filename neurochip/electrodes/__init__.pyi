from .implanted import Electrodes
from .offline import Pulse, render
from .settings import Electrode, map_contacts_to_electrodes

__all__ = ["Electrode", "Electrodes", "Pulse", "map_contacts_to_electrodes", "render"]
