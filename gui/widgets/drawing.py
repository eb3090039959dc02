"""Drawing of series in pixel coordinates. For speed, one graphics item draws a whole plot."""

from typing import Any

import numpy as np
import pyqtgraph as pg
from numpy.typing import NDArray
from PySide6.QtCore import QPointF, QRectF, Qt
from PySide6.QtGui import QPainter, QPainterPath, QPen, QPixmap, QTransform

from neurochip.gui.ipc.view_data import Series
from neurochip.gui.widgets.theme import get_color

type Pixels = NDArray[Any]

_MAX_ANTIALIASED_POINTS = 1000  # antialiasing a longer line is too slow
_MAX_VECTOR_SYMBOLS = 40
_MAX_COORDINATE_PX = 10_000
_SYMBOL_POLYGONS = {
    "square": [(-0.42, -0.42), (0.42, -0.42), (0.42, 0.42), (-0.42, 0.42)],
    "up": [(-0.55, 0.5), (0.55, 0.5), (0, -0.5)],
    "down": [(-0.5, -0.5), (0.5, -0.5), (0, 0.5)],
}


class SeriesItem(pg.GraphicsObject):
    def __init__(self, view: pg.ViewBox) -> None:
        super().__init__()
        self.series: list[Series] = []
        self._view = view
        self.setParentItem(view)
        self.setZValue(-1)
        view.sigResized.connect(lambda: self.prepareGeometryChange())

    def boundingRect(self) -> QRectF:
        return self._view.rect()

    def paint(self, painter: QPainter, *_: Any) -> None:
        area, ((left, right), (low, high)) = self._view.rect(), self._view.viewRange()
        top, bottom = (low, high) if self._view.yInverted() else (high, low)
        for series in self.series:
            if len(series.x):
                x = (series.x - left) * (area.width() / (right - left))
                y = (series.y - top) * (area.height() / (bottom - top))
                x, y = (values.clip(-_MAX_COORDINATE_PX, _MAX_COORDINATE_PX) for values in (x, y))
                draw_series(painter, series, x, y, area)


def draw_series(painter: QPainter, series: Series, x: Pixels, y: Pixels, area: QRectF) -> None:
    color = get_color(series.color, series.opacity)
    style = Qt.PenStyle.DashLine if series.is_dashed else Qt.PenStyle.SolidLine
    pen = QPen(color, series.size, style)
    pen.setCosmetic(series.size == 1)
    is_axis_aligned = series.kind in ("spans", "rules", "pairs")
    is_antialiased = not is_axis_aligned and len(x) <= _MAX_ANTIALIASED_POINTS
    painter.setRenderHint(QPainter.RenderHint.Antialiasing, is_antialiased)
    painter.setPen(pen)
    painter.setBrush(Qt.BrushStyle.NoBrush)
    match series.kind:
        case "line":
            painter.drawPath(pg.arrayToQPath(x, y, "finite"))
        case "pairs":
            painter.drawPath(pg.arrayToQPath(x, y, "pairs"))
        case "fill":
            painter.fillPath(pg.arrayToQPath(x, y), color)
        case "spans":
            for start, stop in x.reshape(-1, 2).tolist():
                painter.fillRect(QRectF(start, 0, max(stop - start, 1), area.height()), color)
        case "rules":
            heights = np.tile([0, area.height()], len(x))
            painter.drawPath(pg.arrayToQPath(np.repeat(x, 2), heights, "pairs"))
        case "marks":
            _draw_symbols(painter, series, x, np.full(len(x), series.size / 2 + 2))
        case "points":
            _draw_symbols(painter, series, x, y)
        case "text":
            width = painter.fontMetrics().horizontalAdvance(series.text)
            start = min(max(x[0] - width / 2, 2), area.width() - width - 2)
            height = painter.fontMetrics().height()
            box = QRectF(start - 2, max(y[0] - 12 - height, 0), width + 4, height)
            painter.fillRect(box, get_color("panel", 0.85))
            painter.drawText(box, Qt.AlignmentFlag.AlignCenter, series.text)


def _draw_symbols(painter: QPainter, series: Series, x: Pixels, y: Pixels) -> None:
    color, size = get_color(series.color, series.opacity), series.size
    if size <= 2:  # fast path for rasters: each point is a 2-pixel vertical tick
        painter.setRenderHint(QPainter.RenderHint.Antialiasing, False)
        painter.setPen(QPen(color, 0))
        points = pg.functions.create_qpolygonf(2 * len(x))
        coordinates = pg.functions.ndarray_from_qpolygonf(points).reshape(2, -1, 2)
        coordinates[:, :, 0], coordinates[0, :, 1], coordinates[1, :, 1] = x, y, y + 1
        painter.drawPoints(points)
        return
    if len(x) > _MAX_VECTOR_SYMBOLS:  # copying a bitmap is much faster than drawing a path
        side, ratio = 2 * round(size / 2 + 2), painter.device().devicePixelRatioF()
        sprite = QPixmap(round(side * ratio), round(side * ratio))
        sprite.setDevicePixelRatio(ratio)
        sprite.fill(Qt.GlobalColor.transparent)
        with QPainter(sprite) as sprite_painter:
            sprite_painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            _draw_symbols(sprite_painter, series, np.array([side / 2]), np.array([side / 2]))
        for left, top in (np.column_stack([x, y]) - side / 2).round().astype(int).tolist():
            painter.drawPixmap(left, top, sprite)
        return
    shape = QPainterPath()
    if series.symbol in _SYMBOL_POLYGONS:
        shape.addPolygon([QPointF(*corner) * size for corner in _SYMBOL_POLYGONS[series.symbol]])
    elif series.symbol == "cross":
        for slope in (-1, 1):
            shape.moveTo(-0.45 * size, -0.45 * size * slope)
            shape.lineTo(0.45 * size, 0.45 * size * slope)
    else:
        shape.addEllipse(QPointF(0, 0), size / 2, size / 2)
    is_hollow = series.symbol in ("ring", "cross")
    painter.setPen(QPen(color, 1.4) if is_hollow else Qt.PenStyle.NoPen)
    painter.setBrush(Qt.BrushStyle.NoBrush if is_hollow else color)
    base_transform = painter.transform()
    for x_px, y_px in zip(x.tolist(), y.tolist(), strict=True):
        painter.setTransform(QTransform.fromTranslate(x_px, y_px) * base_transform)
        painter.drawPath(shape)
    painter.setTransform(base_transform)
