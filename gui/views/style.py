"""Colors, notes and series that several views share."""

from typing import Any

import numpy as np

from neurochip.gui.ipc.view_data import Series, Symbol

PALETTE = ("blue", "orange", "green", "purple", "sky", "red", "yellow", "gray")
PULSE_COLOR = "red"
TRUTH_HIDDEN_NOTE = "Ground truth is hidden. Press T to show it."
# Each class of event has a distinct symbol as well as a distinct color.
MARKER_STYLES: dict[str, tuple[str, Symbol]] = {
    "hit": ("blue", "dot"),
    "miss": ("orange", "ring"),
    "other cell": ("green", "square"),
    "artifact": ("purple", "cross"),
    "noise": ("gray", "up"),
}


def create_band(x: Any, center: Any, radius: Any, color: str, label: str = "") -> Series:
    """Return a translucent band from `center - radius` to `center + radius` along `x`."""
    y = np.r_[center + radius, (center - radius)[::-1]]
    return Series("fill", np.r_[x, x[::-1]], y, color, label, opacity=0.25)


def create_pulse_marks(x: Any, label: str = "") -> Series:
    return Series("marks", x, (), PULSE_COLOR, label, 7, "down")
