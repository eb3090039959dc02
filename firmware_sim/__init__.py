"""The emulated implant. Its only input is voltage, so it also runs on any NumPy array."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
