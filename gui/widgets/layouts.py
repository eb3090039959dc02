"""The default arrangement of the panels."""

from collections.abc import Mapping

from neurochip.gui.ipc.view_data import PanelInfo

type Columns = list[list[list[str]]]  # panel names by column, row and tab

FIXED_PANELS = ("path", "controls", "edits")  # above and beside the columns

# The layouts for a large and a small window; "|" separates columns and "/" separates rows.
# The first entry whose key is one of the session's panels applies.
_LAYOUTS = {
    "decoding": (
        "screen / tracking / controller weights sta | decoding / raster / muscles rates emg"
        " | scope / inputs / waveforms map timing",
        "screen / tracking muscles emg | decoding / controller weights sta"
        " | scope waveforms map timing / raster inputs rates",
    ),
    "tracking": (
        "screen / tracking / controller weights sta | rates / muscles / raster"
        " | scope / waveforms map timing / emg inputs",
        "screen / tracking muscles emg | rates / controller weights sta"
        " | scope waveforms map timing / raster inputs",
    ),
    "path": (
        "scope / raster / emg inputs muscles | waveforms / map / rates"
        " | controller / sta / weights timing",
        "scope / raster emg inputs rates muscles | waveforms / map timing"
        " | controller sta / weights",
    ),
}


def arrange_panels(panels: Mapping[str, PanelInfo], is_small: bool) -> Columns:
    """Return the default position of each of `panels`, except for `FIXED_PANELS`."""
    layout = next(variants for key, variants in _LAYOUTS.items() if key in panels)[is_small]
    slots: dict[str, list[str]] = {slot: [] for slot in layout.split()}
    for name, panel in panels.items():
        if name not in FIXED_PANELS:
            slots[next(key for key in (name, panel.tab_with, "raster") if key in slots)] += [name]
    columns = []
    for column in layout.split("|"):
        rows = [[name for slot in row.split() for name in slots[slot]] for row in column.split("/")]
        if any(rows):
            columns.append([row for row in rows if row])
    # Fill a short last column with one of its tabs, or with a row of the preceding column.
    last = columns[-1]
    if len(last) <= 2 and len(last[-1]) > 1 and not is_small:
        last.append([last[-1].pop()])
    if len(last) == 1 and len(columns) > 1 and len(columns[-2]) == 3:
        last.append(columns[-2].pop())
    return columns
