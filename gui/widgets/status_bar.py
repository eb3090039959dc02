"""The status bar: run directory, messages, speed, late frames and pulse charge."""

import math
import time
from typing import Any

from PySide6.QtCore import Qt, QTimer
from PySide6.QtGui import QPainter
from PySide6.QtWidgets import QLabel, QProgressBar, QSizePolicy, QStatusBar

from neurochip.gui.ipc.view_data import SessionStatus
from neurochip.gui.widgets.dock import create_plain_label, format_tooltip
from neurochip.gui.widgets.theme import get_color

_MESSAGE_TIMEOUT_MS = 12_000


class ElidedLabel(QLabel):
    """A label that elides its text instead of widening the window."""

    def __init__(self, name: str = "") -> None:
        super().__init__(textFormat=Qt.TextFormat.PlainText)
        self.setObjectName(name)
        self.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)

    def paintEvent(self, event: Any) -> None:
        area = self.rect().adjusted(6, 0, 0, 0)
        text = self.fontMetrics().elidedText(self.text(), Qt.TextElideMode.ElideRight, area.width())
        with QPainter(self) as painter:
            painter.drawText(area, Qt.AlignmentFlag.AlignVCenter, text)


class StatusBar(QStatusBar):
    def __init__(self) -> None:
        super().__init__(sizeGripEnabled=False)
        self.setContentsMargins(0, 0, 8, 0)
        self.directory, self.message = ElidedLabel("muted"), ElidedLabel()
        self._labels = [create_plain_label() for _ in range(4)]
        self.speed, self.late_frames, self.refresh_rate, self.charge = self._labels
        self._charge_bar = QProgressBar(textVisible=False, maximum=100)
        self._charge_bar.setFixedSize(70, 10)
        self._count_start_s, self._update_count, self._last_update_s = time.perf_counter(), 0, 0.0
        self.addWidget(self.directory, 1)
        self.addWidget(self.message, 1)
        self._set_message_visible(False)
        self._message_timer = QTimer(self, singleShot=True, interval=_MESSAGE_TIMEOUT_MS)
        self._message_timer.timeout.connect(lambda: self._set_message_visible(False))
        for label in self._labels:
            label.setContentsMargins(8, 0, 4, 0)
            self.addPermanentWidget(label)
        self.addPermanentWidget(self._charge_bar)
        self.late_frames.setToolTip("Control periods that ended more than one period late")
        self.charge.setToolTip("Charge per phase, and its safety limit")

    def clear_labels(self) -> None:
        for label in (self.directory, *self._labels):
            label.clear()
        self._charge_bar.hide()

    def show_message(self, text: str, is_error: bool = False) -> None:
        self.message.setText(text)
        self.message.setToolTip(format_tooltip(text))
        self.message.setStyleSheet(f"color: {get_color('error' if is_error else 'text').name()}")
        self._set_message_visible(True)
        self._message_timer.start()

    def _set_message_visible(self, is_visible: bool) -> None:
        self.message.setVisible(is_visible)
        self.directory.setVisible(not is_visible)

    def show_status(self, status: SessionStatus) -> None:
        now_s, self._update_count = time.perf_counter(), self._update_count + 1
        if now_s > self._count_start_s + 1:
            rate_hz = self._update_count / (now_s - self._count_start_s)
            self.refresh_rate.setText(f"{rate_hz:.0f} updates/s")
            self._count_start_s, self._update_count = now_s, 0
        self.refresh_rate.setVisible(status.state == "running")
        if now_s < self._last_update_s + 0.25 and status.state == "running":
            return
        self._last_update_s = now_s
        self.speed.setText(_format_speed(status))
        self.late_frames.setText(f"{status.late_frame_count:,} late frames")
        self._charge_bar.setVisible(status.charge is not None)
        if status.charge:
            self.charge.setText(f"Charge, {status.charge[0]}")
            self._charge_bar.setValue(round(100 * status.charge[1]))


def format_lag_warning(status: SessionStatus) -> str:
    """Return a warning if the simulation is slower than requested, or an empty string."""
    if not status.is_behind:
        return ""
    speed = "real time" if status.speed == 1 else f"{status.speed:g} times real time"
    return f"This computer cannot simulate this network at {speed}. The results are unaffected."


def _format_speed(status: SessionStatus) -> str:
    if status.state != "running":
        return status.state.capitalize()
    factor = status.achieved_speed or status.speed
    if math.isinf(factor):
        return "Full speed"
    return f"{factor:.{0 if factor >= 20 else 2}f} \N{MULTIPLICATION SIGN} real time"
