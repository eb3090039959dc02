"""The block diagram of the signal path."""

from typing import Any

import numpy as np
from PySide6.QtCore import QPointF, QRectF, Qt
from PySide6.QtGui import QFont, QPainter, QPen
from PySide6.QtWidgets import QWidget

from neurochip.gui.ipc.view_data import PathStage
from neurochip.gui.widgets.theme import get_color

_ARROW_PX, _MARGIN_PX, _RETURN_PX = 18, 6, 11


class PathPanel(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.stages: list[PathStage] = []
        self.setAttribute(Qt.WidgetAttribute.WA_OpaquePaintEvent)
        self.setFixedHeight(3 * self.fontMetrics().height() + 8 + _MARGIN_PX + _RETURN_PX + 3)

    def show_view(self, stages: list[PathStage]) -> None:
        if stages != self.stages:
            self.stages = stages
            self.update()

    def paintEvent(self, event: Any) -> None:
        with QPainter(self) as painter:
            painter.fillRect(self.rect(), get_color("panel"))
            if not self.stages:
                return
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            boxes = self._compute_boxes()
            for stage, box in zip(self.stages, boxes, strict=True):
                self._draw_box(painter, stage, box)
                if stage.has_input and box is not boxes[0]:
                    tip = QPointF(box.left(), box.center().y())
                    ends = [tip - QPointF(_ARROW_PX, 0), tip]
                    _draw_arrow(painter, ends, "muted" if stage.is_active else "faint")
            last, first = (QPointF(b.center().x(), b.bottom()) for b in (boxes[-1], boxes[0]))
            offset = QPointF(0, _RETURN_PX - 1)
            if len(boxes) > 1:
                color = "red" if self.stages[-1].is_active else "faint"
                _draw_arrow(painter, [last, last + offset, first + offset, first], color)

    def _compute_boxes(self) -> list[QRectF]:
        """Return each stage's rectangle. Widths depend only on the titles, so they are stable."""
        advance = self.fontMetrics().horizontalAdvance
        weights = np.array([max(1.2 * advance(s.title), advance("0") * 16) for s in self.stages])
        total_width = self.width() - 2 * _MARGIN_PX - _ARROW_PX * (len(weights) - 1)
        widths = np.floor(weights * total_width / weights.sum())
        lefts = _MARGIN_PX + np.cumsum(widths + _ARROW_PX) - widths - _ARROW_PX
        height = self.height() - _MARGIN_PX - _RETURN_PX - 3
        spans = zip(lefts, widths, strict=True)
        return [QRectF(left + 0.5, _MARGIN_PX + 0.5, width, height) for left, width in spans]

    def _draw_box(self, painter: QPainter, stage: PathStage, box: QRectF) -> None:
        painter.setPen(get_color("border"))
        painter.setBrush(get_color("raised" if stage.is_active else "panel"))
        painter.drawRoundedRect(box, 4, 4)
        font, height = QFont(self.font()), self.fontMetrics().height()
        colors = ("text", "muted", "blue") if stage.is_active else ("muted",) * 3
        for row, (text, color) in enumerate(zip(stage[:3], colors, strict=True)):
            font.setWeight(QFont.Weight.DemiBold if row == 0 else QFont.Weight.Normal)
            painter.setFont(font)
            painter.setPen(get_color(color))
            line = QRectF(box.left() + 3, box.top() + 4 + row * height, box.width() - 6, height)
            metrics = painter.fontMetrics()
            elided = metrics.elidedText(str(text), Qt.TextElideMode.ElideRight, int(line.width()))
            painter.drawText(line, Qt.AlignmentFlag.AlignCenter, elided)


def _draw_arrow(painter: QPainter, corners: list[QPointF], color: str) -> None:
    tip, direction = corners[-1], corners[-1] - corners[-2]
    direction /= direction.manhattanLength()
    normal = QPointF(-direction.y(), direction.x()) * 4
    painter.setPen(QPen(get_color(color), 1))
    painter.drawPolyline(corners)
    painter.setPen(Qt.PenStyle.NoPen)
    painter.setBrush(get_color(color))
    painter.drawPolygon([tip, tip - direction * 7 + normal, tip - direction * 7 - normal])
