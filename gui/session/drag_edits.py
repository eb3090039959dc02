"""Conversion of a drag handle's position to protocol changes."""

from typing import Any

from neurochip.electrodes import map_contacts_to_electrodes
from neurochip.gui.ipc.view_data import ContactTarget, DragTarget, LevelTarget, WindowTarget
from neurochip.gui.session.base import Session
from neurochip.schema.document import to_document

_MIN_WINDOW_HEIGHT_UV = 1.0


def compute_drag_changes(
    session: Session, target: DragTarget, x: float, y: float
) -> dict[str, Any]:
    """Return the changes, by protocol key, that move `target` to the plot coordinates `x`, `y`."""
    chip, electrodes = session.protocol.chip, session.protocol.electrodes
    match target:
        case LevelTarget(key, unit, min_value, is_magnitude):
            return {key: f"{max(abs(y) if is_magnitude else y, min_value):.1f} {unit}"}
        case WindowTarget(channel, index, bound):
            windows = chip.events[channel].windows
            tables, window = to_document(windows), windows[index]
            if bound == "min":
                y = min(y, window.max_uv - _MIN_WINDOW_HEIGHT_UV)
            else:
                y = max(y, window.min_uv + _MIN_WINDOW_HEIGHT_UV)
            delay_ms = max(chip.count_samples(x), 0) * 1000 / chip.rate_hz
            tables[index] |= {"delay": f"{delay_ms:g} ms", bound: f"{y:.1f} uV"}
            return {f"chip.events.{channel}.windows": tables}
        case ContactTarget(contact, axes):
            name, changes = map_contacts_to_electrodes(electrodes)[contact], {}
            for axis, target_um in zip(axes, (x, y), strict=True):
                offset_um = getattr(electrodes[name], f"{'xyz'[axis]}_um") or 0.0
                offset_um += target_um - session.electrodes.position_um(contact)[axis]
                changes[f"electrodes.{name}.{'xyz'[axis]}"] = f"{offset_um:.1f} um"
            return changes
