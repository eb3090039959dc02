"""Keyboard control of the cortical drive, which replaces the simulated subject."""

from typing import Any

from PySide6.QtCore import QEvent, QObject, Qt
from PySide6.QtWidgets import QAbstractSpinBox, QApplication, QLineEdit

from neurochip.gui.ipc.commands import SendCommand, SetManualDrive

FULL_DRIVE, HALF_DRIVE = 0.8, 0.4
_ARROWS = {Qt.Key.Key_Right: 1, Qt.Key.Key_Left: -1, Qt.Key.Key_Up: 1j, Qt.Key.Key_Down: -1j}
_DIGITS = range(Qt.Key.Key_1, Qt.Key.Key_9 + 1)
_KEYS = (*_ARROWS, *_DIGITS, Qt.Key.Key_Shift)


class KeyboardInput(QObject):
    """An event filter: arrow keys set a direction, and each pressed digit drives one cell group."""

    def __init__(self, send_command: SendCommand, parent: QObject) -> None:
        super().__init__(parent)
        self._send_command = send_command
        self._pressed: set[int] = set()
        self._last_command: SetManualDrive | None = None

    def set_enabled(self, is_on: bool) -> None:
        app: Any = QApplication.instance()
        self._pressed, self._last_command = set(), None
        if is_on:
            app.installEventFilter(self)
            if focused := app.focusWidget():
                focused.clearFocus()
            self._send_drive()
        else:
            app.removeEventFilter(self)
            self._send_command(SetManualDrive(None))

    def eventFilter(self, watched: QObject, event: Any) -> bool:
        if event.type() == QEvent.Type.WindowDeactivate:  # an inactive window gets no key release
            self._pressed.clear()
            self._send_drive()
        if event.type() not in (QEvent.Type.KeyPress, QEvent.Type.KeyRelease):
            return False
        is_press = event.type() == QEvent.Type.KeyPress
        is_typing = isinstance(QApplication.focusWidget(), QAbstractSpinBox | QLineEdit)
        if event.key() not in _KEYS or (is_typing and is_press):
            return False
        if not event.isAutoRepeat():
            (self._pressed.add if is_press else self._pressed.discard)(event.key())
            self._send_drive()
        return not is_typing

    def _send_drive(self) -> None:
        direction = sum((vector for key, vector in _ARROWS.items() if key in self._pressed), 0j)
        magnitude = HALF_DRIVE if Qt.Key.Key_Shift in self._pressed else FULL_DRIVE
        indices = tuple(index for index, key in enumerate(_DIGITS) if key in self._pressed)
        command = SetManualDrive(direction * (magnitude / (abs(direction) or 1)), indices)
        if command != self._last_command:
            self._last_command = command
            self._send_command(command)
