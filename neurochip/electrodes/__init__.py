"""Converts spikes and synaptic currents to voltage, and pulses to recruitment and artifact."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
