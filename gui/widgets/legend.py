"""The note and legend of a chart, drawn above it so that they cover no data."""

import dataclasses
from typing import Any

import numpy as np
from PySide6.QtCore import QRectF, Qt
from PySide6.QtGui import QPainter
from PySide6.QtWidgets import QWidget

from neurochip.gui.ipc.view_data import Series
from neurochip.gui.widgets.drawing import draw_series
from neurochip.gui.widgets.theme import get_color

_SWATCH_PX, _GAP_PX, _MARGIN_PX = 16, 10, 6


class Legend(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self._note, self._entries = "", list[Series]()
        self._line_count = 1
        self.setAttribute(Qt.WidgetAttribute.WA_OpaquePaintEvent)
        self._update_height()

    def show_entries(self, note: str, series: list[Series]) -> None:
        entries = list({item.label: item for item in series if item.label}.values())
        if (note, _list_styles(entries)) != (self._note, _list_styles(self._entries)):
            self._note, self._entries = note, entries
            self._update_height()
            self.update()

    def resizeEvent(self, event: Any) -> None:
        if event.size().width() != event.oldSize().width():
            self._line_count = 1
            self._update_height()

    def paintEvent(self, event: Any) -> None:
        with QPainter(self) as painter:
            painter.fillRect(self.rect(), get_color("panel"))
            for entry, text, area in self._compute_layout():
                if entry:
                    painter.save()
                    painter.translate(area.left(), area.center().y() - 5)
                    _draw_swatch(painter, entry)
                    painter.restore()
                    area.adjust(_SWATCH_PX, 0, 0, 0)
                painter.setPen(get_color("muted" if entry else "text"))
                painter.drawText(area, Qt.AlignmentFlag.AlignVCenter, text)

    def _update_height(self) -> None:
        """Increase the height if necessary. It never decreases, so the chart's size is stable."""
        height = self.fontMetrics().height()
        line_counts = [round(area.bottom() / height) for *_, area in self._compute_layout()]
        self._line_count = max([self._line_count, *line_counts])
        self.setFixedHeight(self._line_count * height + 3)

    def _compute_layout(self) -> list[tuple[Series | None, str, QRectF]]:
        metrics, items, max_width = self.fontMetrics(), [], self.width() - 2 * _MARGIN_PX
        x, y = 0, 2
        notes = [(None, part) for part in self._note.split("\n") if part]
        for entry, text in [*notes, *((entry, entry.label) for entry in self._entries)]:
            swatch = _SWATCH_PX if entry else 0
            text = metrics.elidedText(text, Qt.TextElideMode.ElideRight, max_width - swatch)
            width = swatch + metrics.horizontalAdvance(text) + 1
            if x and x + width > max_width:
                x, y = 0, y + metrics.height()
            items.append((entry, text, QRectF(_MARGIN_PX + x, y, width, metrics.height())))
            x += width + _GAP_PX
        return items


def _list_styles(entries: list[Series]) -> list[tuple[str, str]]:
    return [(entry.label, entry.color) for entry in entries]


def _draw_swatch(painter: QPainter, series: Series) -> None:
    if series.kind in ("fill", "spans"):
        painter.fillRect(QRectF(1, 0, 10, 10), get_color(series.color, max(series.opacity, 0.3)))
        return
    is_point = series.kind in ("points", "marks")
    sample = dataclasses.replace(
        series, kind="points" if is_point else "line", size=8 if is_point else 2.5, opacity=1
    )
    x = np.array([6.0] if is_point else [1, 11])
    draw_series(painter, sample, x, np.full(len(x), 5.0), QRectF())
