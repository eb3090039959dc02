"""The widget that displays a `Chart` and exports it to a file."""

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyqtgraph as pg
from PySide6.QtCore import QBuffer, QPoint, Qt
from PySide6.QtGui import QPainter, QPixmap
from PySide6.QtSvg import QSvgGenerator
from PySide6.QtWidgets import QGraphicsItem, QLabel, QVBoxLayout, QWidget

from neurochip.common.atomic import write_atomically
from neurochip.common.csv_writer import format_csv
from neurochip.common.errors import InputError
from neurochip.gui.ipc.commands import SendCommand
from neurochip.gui.ipc.view_data import Chart
from neurochip.gui.widgets.legend import Legend
from neurochip.gui.widgets.plot_view import PlotView
from neurochip.gui.widgets.theme import get_color


class ChartPanel(QWidget):
    def __init__(self, send_command: SendCommand) -> None:
        super().__init__()
        self.chart, self.plots = Chart(), list[PlotView]()
        self._send_command, self._shape = send_command, (0, False)
        self.canvas, self._legend = pg.GraphicsLayoutWidget(), Legend()
        self.canvas.ci.setContentsMargins(2, 0, 0, 2)
        self.canvas.ci.setSpacing(0)
        self.canvas.setFocusPolicy(Qt.FocusPolicy.ClickFocus)
        self.canvas.scene().sigMouseClicked.connect(self._on_click)
        self._placeholder = QLabel(alignment=Qt.AlignmentFlag.AlignCenter, wordWrap=True, margin=12)
        self._placeholder.setObjectName("muted")
        self._placeholder.setTextFormat(Qt.TextFormat.PlainText)
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.setSpacing(0)
        for widget in (self._legend, self.canvas, self._placeholder):
            layout.addWidget(widget, 1)
        self.setMinimumSize(160, 90)
        self.apply_theme()

    def show_view(self, chart: Chart) -> None:
        self.chart = chart
        if (shape := (len(chart.plots), chart.is_side_by_side)) != self._shape:
            self._build_plots(shape)
        self._placeholder.setText("" if chart.plots else chart.note or "Waiting for data")
        series = [item for plot in chart.plots for item in plot.series]
        self._legend.show_entries(chart.note, series)
        for view, plot in zip(self.plots, chart.plots, strict=True):
            view.show_plot(plot)

    def apply_theme(self) -> None:
        self.canvas.setBackground(get_color("panel"))
        self._placeholder.setStyleSheet(f"background: {get_color('panel').name()}")
        self._build_plots(self._shape)
        self.show_view(self.chart)

    def export_chart(self, path: Path) -> None:
        """Write the chart to `path` as an image (.png or .svg) or as data points (.csv)."""
        buffer = QBuffer()
        match path.suffix.lower():
            case ".png":
                image = QPixmap(self.size() * 2)
                image.setDevicePixelRatio(2)
                self._render_chart(image)
                image.save(buffer, "PNG")
            case ".svg":
                generator = QSvgGenerator()
                generator.setOutputDevice(buffer)
                generator.setSize(self.size())
                generator.setViewBox(self.rect())
                generator.setResolution(self.logicalDpiX())
                self._render_chart(generator)
            case ".csv":
                buffer.setData(format_csv(_iter_csv_rows(self.chart)).encode("utf-8-sig"))
            case _:
                raise InputError(f"'{path.name}' must end in .png, .svg or .csv")
        write_atomically(path, bytes(buffer.data().data()))

    def _on_click(self, event: Any) -> None:
        for view in self.plots if event.double() else ():
            view.reset_scale()

    def _build_plots(self, shape: tuple[int, bool]) -> None:
        self._shape, (count, is_side_by_side) = shape, shape
        self.canvas.ci.clear()
        self.plots = [PlotView(self._send_command) for _ in range(count)]
        for index, view in enumerate(self.plots):
            self.canvas.ci.addItem(view, *((0, index) if is_side_by_side else (index, 0)))
            if not is_side_by_side:  # the bottom plot needs extra height for the time axis
                self.canvas.ci.layout.setRowStretchFactor(index, 5 if index == count - 1 else 4)
        self._placeholder.setVisible(not count)
        self._legend.setVisible(bool(count))
        self.canvas.setVisible(bool(count))

    def _render_chart(self, device: QPixmap | QSvgGenerator) -> None:
        """Render the panel to `device`, bypassing the axes' screen-resolution bitmap cache."""
        axes = [view.getAxis(side) for view in self.plots for side in ("left", "bottom")]
        for axis in axes:
            axis.setCacheMode(QGraphicsItem.CacheMode.NoCache)
        with QPainter(device) as painter:
            self.render(painter, QPoint())
        for axis in axes:
            axis.setCacheMode(QGraphicsItem.CacheMode.DeviceCoordinateCache)


def _iter_csv_rows(chart: Chart) -> Iterator[list[Any]]:
    """Yield the header, and then one row for each point of each series of `chart`."""
    yield ["plot", "series", "label", "x_axis", "y_axis", "x", "y"]
    for plot_number, plot in enumerate(chart.plots, 1):
        axes = [plot.x_label or chart.plots[-1].x_label, plot.y_label]
        for series_number, series in enumerate(plot.series, 1):
            for x, y in itertools.zip_longest(series.x.tolist(), series.y.tolist()):
                yield [plot_number, series_number, series.label, *axes, x, y]
