"""The timeline of the run: its phases, the current time, edits and snapshots."""

from collections.abc import Callable
from typing import Any

import numpy as np
from PySide6.QtCore import QRectF, Qt
from PySide6.QtGui import QPainter
from PySide6.QtWidgets import QSizePolicy, QWidget

from neurochip.gui.ipc.view_data import Series, SessionStatus
from neurochip.gui.widgets.drawing import draw_series
from neurochip.gui.widgets.theme import get_color

_ROLE_COLORS = {"conditioning": "red", "test": "blue"}
_MARGIN_PX = 6


def format_time(time_s: float) -> str:
    """Return `time_s` as M:SS.ss, or as H:MM:SS.ss from one hour."""
    minutes, centiseconds = divmod(round(time_s * 100), 6000)
    prefix = f"{minutes // 60}:{minutes % 60:02}" if minutes >= 60 else minutes
    return f"{prefix}:{centiseconds / 100:05.2f}"


class Timeline(QWidget):
    """A bar on which each phase has a minimum width, so time is linear only within a phase."""

    def __init__(self) -> None:
        super().__init__()
        self.on_seek: Callable[[float], None] | None = None
        self._status: SessionStatus | None = None
        self._drawn_state: Any = None
        self.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Fixed)
        self.setFixedHeight(self.fontMetrics().height() + 14)

    def show_status(self, status: SessionStatus) -> None:
        self._status = status
        position_px = round(float(self._to_pixels(status.time_s)))
        state = position_px, status.phases, status.edit_times_s, status.snapshot_times_s
        if state != self._drawn_state:
            self._drawn_state = state
            self.update()

    def mousePressEvent(self, event: Any) -> None:
        if self.on_seek and self._status:
            self.on_seek(float(np.interp(event.position().x(), *self._compute_edges()[::-1])))

    mouseMoveEvent = mousePressEvent

    def paintEvent(self, event: Any) -> None:
        if (status := self._status) is None:
            return
        now_px, height = float(self._to_pixels(status.time_s)), self.height()
        edges = self._compute_edges()[1]
        with QPainter(self) as painter:
            for phase, left, right in zip(status.phases, edges, edges[1:], strict=False):
                box = QRectF(left, 7, right - left - 1, height - 10)
                color = _ROLE_COLORS.get(phase.role, "gray")
                painter.fillRect(box, get_color(color, 0.16))
                painter.fillRect(box & QRectF(0, 0, now_px, height), get_color(color, 0.3))
                painter.setPen(get_color("text" if phase.name == status.phase else "muted"))
                text = f"{phase.name}  {phase.stop_s - phase.start_s:,.5g} s"
                for candidate in (text, phase.name):
                    if self.fontMetrics().horizontalAdvance(candidate) < box.width() - 4:
                        painter.drawText(box, Qt.AlignmentFlag.AlignCenter, candidate)
                        break
            for x in self._to_pixels(status.edit_times_s):
                painter.fillRect(QRectF(x - 1, 2, 2, 5), get_color("handle"))
            markers = Series("marks", status.snapshot_times_s, color="green", size=9, symbol="down")
            draw_series(painter, markers, self._to_pixels(markers.x), markers.y, QRectF())
            painter.fillRect(QRectF(round(now_px) - 1, 3, 2, height - 4), get_color("text"))

    def _to_pixels(self, times_s: Any) -> Any:
        return np.interp(times_s, *self._compute_edges())

    def _compute_edges(self) -> tuple[Any, Any]:
        """Return the phase boundaries in seconds and in pixels."""
        assert self._status is not None
        edges_s = np.array([0, *(phase.stop_s for phase in self._status.phases)])
        weights = np.diff(edges_s) / max(edges_s[-1], 1e-9) + 0.8 / len(edges_s)
        ends = np.append(0, np.cumsum(weights) / weights.sum())
        return edges_s, _MARGIN_PX + ends * (self.width() - 2 * _MARGIN_PX)
