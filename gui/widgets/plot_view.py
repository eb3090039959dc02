"""The graphics item for one `Plot`: its axes, series and drag handles."""

import html
import math
import time
from collections.abc import Sequence
from typing import Any

import pyqtgraph as pg
from PySide6.QtCore import Qt
from PySide6.QtGui import QFontMetrics
from PySide6.QtWidgets import QApplication, QGraphicsItem

from neurochip.gui.ipc.commands import MoveHandle, SendCommand
from neurochip.gui.ipc.view_data import DragHandle, DragTarget, Plot, Ticks, WindowTarget
from neurochip.gui.widgets.dock import format_tooltip
from neurochip.gui.widgets.drawing import SeriesItem
from neurochip.gui.widgets.theme import get_color

_DRAG_INTERVAL_S = 0.1  # between the edits of one drag
_MAX_LABEL_WIDTH_PX = 150


class _Axis(pg.AxisItem):
    def __init__(self, side: str) -> None:
        super().__init__(side, pen=get_color("border"), textPen=get_color("muted"), maxTickLength=4)
        self.enableAutoSIPrefix(False)
        self.setStyle(maxTickLevel=0, maxTextLevel=0, hideOverlappingLabels=False)
        self.setCacheMode(QGraphicsItem.CacheMode.DeviceCoordinateCache)

    def tickSpacing(self, low: float, high: float, size: float) -> list[tuple[float, float]]:
        """Return the smallest round step whose labels do not overlap, limited by the axis range."""
        span, min_spacing_px = abs(high - low), 26 if self.orientation == "left" else 52
        decade = 10.0 ** math.floor(math.log10(span or 1))
        steps = [decade * step for step in (0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5)]
        max_step = span / 2 if self.orientation == "left" else span
        steps = [step for step in steps if step <= max_step] or [1.0]
        legible = (step for step in steps if step * size >= span * min_spacing_px)
        return [(next(legible, steps[-1]), 0)]

    def tickStrings(self, values: list[float], scale: float, spacing: float) -> list[str]:
        labels = [f"{round(value / spacing) * spacing + 0:g}" for value in values]
        return [label.replace("-", "\N{MINUS SIGN}") for label in labels]


class PlotView(pg.PlotItem):
    """A plot that the wheel zooms. A double click restores automatic scaling."""

    def __init__(self, send_command: SendCommand) -> None:
        axes = {side: _Axis(side) for side in ("left", "bottom")}
        super().__init__(axisItems=axes, enableMenu=False)
        self.handles: dict[DragTarget, Any] = {}
        self._send_command, self._last_drag_s = send_command, 0.0
        self._cache: dict[str, Any] = {}
        self._is_scale_locked = False
        self._item = SeriesItem(self.vb)
        self.hideButtons()
        self.layout.setContentsMargins(0, 10, 14, 0)
        self.vb.disableAutoRange()
        self.vb.sigRangeChangedManually.connect(self._lock_scale)

    def show_plot(self, plot: Plot) -> None:
        metrics, muted = QFontMetrics(QApplication.font()), get_color("muted").name()
        left, bottom = self.getAxis("left"), self.getAxis("bottom")
        if self._update_cache("labels", (plot.x_label, plot.y_label, plot.title)):
            left.setLabel(html.escape(plot.y_label), color=muted)
            bottom.setLabel(html.escape(plot.x_label), color=muted)
            left.showLabel(bool(plot.y_label))
            bottom.setStyle(showValues=bool(plot.x_label))
            bottom.setHeight(2 * metrics.height() + 6 if plot.x_label else 4)
            title = html.escape(plot.title)
            self.setTitle(title or None, color=muted, size=f"{QApplication.font().pointSizeF()}pt")
            self.vb.setMouseEnabled(x=plot.has_equal_aspect, y=True)
        ticks = plot.y_ticks and _select_ticks(plot, self.vb.height(), metrics)
        if self._update_cache("ticks", ticks):
            left.setTicks([ticks] if ticks else None)
            widths = [metrics.horizontalAdvance(text) for _, text in ticks or []]
            left.setWidth(max([56, *(width + 10 for width in widths)]))
        is_locked = self._is_scale_locked or any(item.moving for item in self.handles.values())
        self._set_range(plot, is_locked)
        self._show_handles(plot.handles)
        self._item.series = plot.series
        self._item.update()

    def reset_scale(self) -> None:
        self._is_scale_locked = False
        self._cache.pop("range", None)

    def _lock_scale(self) -> None:
        self._is_scale_locked = True

    def _update_cache(self, key: str, value: Any) -> bool:
        """Store `value` under `key`, and return whether it differs from the previous value."""
        has_changed, self._cache[key] = key not in self._cache or self._cache[key] != value, value
        return has_changed

    def _set_range(self, plot: Plot, is_locked: bool) -> None:
        (left, right), (low, high) = plot.x_range, sorted(plot.y_range)
        if plot.has_equal_aspect:
            ratio = max(self.vb.width(), 1) / max(self.vb.height(), 1)
            x_margin, y_margin = (max(r - 1, 0) * (right - left) / 2 for r in (ratio, 1 / ratio))
            left, right = left - x_margin, right + x_margin
            low, high = low - y_margin, high + y_margin
        if is_locked and plot.has_equal_aspect:
            return
        ranges = (left, right), None if is_locked else (low, high)
        if self._update_cache("range", ranges):
            self.vb.invertY(plot.y_range[0] > plot.y_range[1])
            self.vb.setRange(xRange=ranges[0], yRange=ranges[1], padding=0)

    def _show_handles(self, handles: Sequence[DragHandle]) -> None:
        for target in self.handles.keys() - {handle.target for handle in handles}:
            self.removeItem(self.handles.pop(target))
        levels = [handle for handle in handles if handle.x is None]
        for handle in handles:
            if handle.target not in self.handles:
                self.handles[handle.target] = self._create_handle(handle)
            item = self.handles[handle.target]
            if handle in levels and len(levels) > 1:  # each gets a segment, in case they coincide
                index = levels.index(handle)
                item.setSpan(index / len(levels), (index + 1) / len(levels))
            # Ignore updates that may predate the last drag edit, which would move the handle back.
            if not item.moving and time.perf_counter() > self._last_drag_s + 0.3:
                item.setPos(handle.y if handle.x is None else (handle.x, handle.y))

    def _create_handle(self, handle: DragHandle) -> Any:
        color = get_color(handle.color)
        pens = {"pen": pg.mkPen(color, width=2), "hoverPen": pg.mkPen(color, width=3)}
        if handle.x is None:
            item = _LevelLine(handle.y, angle=0, movable=True, **pens)
            item.addMarker("o", 0.04, 9)
            item.setCursor(Qt.CursorShape.SizeVerCursor)
        else:
            is_window = isinstance(handle.target, WindowTarget)
            symbol = "s" if is_window else "crosshair"
            brush = pg.mkBrush(get_color(handle.color, 1 if is_window else 0))
            item = pg.TargetItem((handle.x, handle.y), size=9, symbol=symbol, brush=brush, **pens)
            item.setCursor(Qt.CursorShape.SizeAllCursor)
            item.setZValue(1)
        item.setToolTip(format_tooltip(handle.hint))

        def on_move(is_final: bool) -> None:
            now_s, position = time.perf_counter(), item.pos()
            if is_final or (item.moving and now_s > self._last_drag_s + _DRAG_INTERVAL_S):
                self._last_drag_s = now_s
                self._send_command(MoveHandle(handle.target, position.x(), position.y()))

        item.sigPositionChanged.connect(lambda: on_move(False))
        item.sigPositionChangeFinished.connect(lambda: on_move(True))
        self.addItem(item, ignoreBounds=True)
        return item


class _LevelLine(pg.InfiniteLine):
    def _computeBoundingRect(self) -> Any:
        self._maxMarkerSize = 6  # half-width of the hit area, in pixels
        return super()._computeBoundingRect()


def _select_ticks(plot: Plot, height_px: float, metrics: QFontMetrics) -> Ticks:
    """Return the y ticks of `plot` whose labels do not overlap, with long labels elided."""
    span = abs(plot.y_range[1] - plot.y_range[0])
    min_spacing = span * 0.95 * metrics.height() / max(height_px, 1)
    ticks: Ticks = []
    for position, text in plot.y_ticks or []:
        if not ticks or abs(position - ticks[-1][0]) >= min_spacing:
            label = metrics.elidedText(text, Qt.TextElideMode.ElideMiddle, _MAX_LABEL_WIDTH_PX)
            ticks.append((position, label))
    return ticks
