"""The widgets of one open session: its toolbar, panels and timeline."""

from itertools import pairwise
from typing import Any

from PySide6.QtCore import QSettings, Qt
from PySide6.QtWidgets import QMainWindow, QTabWidget, QToolBar

from neurochip.gui.ipc.client import WorkerClient
from neurochip.gui.ipc.commands import Seek
from neurochip.gui.ipc.messages import SessionInfo
from neurochip.gui.ipc.view_data import Chart, SessionStatus
from neurochip.gui.widgets.chart_panel import ChartPanel
from neurochip.gui.widgets.controls_panel import ControlsPanel, EditsPanel
from neurochip.gui.widgets.dock import PanelDock
from neurochip.gui.widgets.layouts import arrange_panels
from neurochip.gui.widgets.path_panel import PathPanel
from neurochip.gui.widgets.timeline import Timeline
from neurochip.gui.widgets.toolbar import RunToolBar

_HORIZONTAL, _VERTICAL = Qt.Orientation.Horizontal, Qt.Orientation.Vertical
_MIN_LARGE_HEIGHT_PX = 850


class Workspace(QMainWindow):
    """A dock area whose layout is saved for each set of panels and each of two window sizes."""

    def __init__(self, client: WorkerClient, info: SessionInfo, settings: QSettings) -> None:
        super().__init__()
        self.setWindowFlags(Qt.WindowType.Widget)
        self._panels, self._settings = info.panels, settings
        self._is_small = False
        self.setDockOptions(self.DockOption.AllowNestedDocks | self.DockOption.AllowTabbedDocks)
        self.setTabPosition(Qt.DockWidgetArea.AllDockWidgetAreas, QTabWidget.TabPosition.South)
        self.toolbar, self.timeline = RunToolBar(client, info), Timeline()
        self.addToolBar(self.toolbar)
        bottom_bar = QToolBar("Timeline", movable=False)
        bottom_bar.setObjectName("timeline")
        bottom_bar.addWidget(self.timeline)
        self.addToolBar(Qt.ToolBarArea.BottomToolBarArea, bottom_bar)
        if not info.is_live:
            self.timeline.on_seek = lambda time_s: client.send_command(Seek(time_s))
            self.timeline.setCursor(Qt.CursorShape.PointingHandCursor)
        self.controls = ControlsPanel(client, info)
        fixed = {"controls": self.controls, "path": PathPanel(), "edits": EditsPanel()}
        self.charts = {
            name: ChartPanel(client.send_command) for name in info.panels if name not in fixed
        }
        self.docks = {
            name: PanelDock(name, panel.title, (fixed | self.charts)[name], client.set_option)
            for name, panel in info.panels.items()
        }
        for dock in self.docks.values():
            dock.setParent(self)  # a dock without a parent would open as a separate window
            dock.hide()

    def list_visible_panels(self) -> list[str]:
        return [name for name, dock in self.docks.items() if dock.is_visible]

    def show_status(self, status: SessionStatus) -> None:
        self.toolbar.show_status(status)
        self.timeline.show_status(status)

    def show_views(self, views: dict[str, Any]) -> None:
        for name, view in views.items():
            if isinstance(view, Chart) == (name in self.charts):
                self.docks[name].show_view(view)

    def apply_theme(self) -> None:
        self.toolbar.apply_theme()
        for chart in self.charts.values():
            chart.apply_theme()

    def apply_layout(self, use_saved: bool = True) -> None:
        self._is_small = self.height() < _MIN_LARGE_HEIGHT_PX
        self._arrange_docks()
        if use_saved and (state := self._settings.value(self._get_layout_key())):
            self.restoreState(state)

    def save_layout(self) -> None:
        self._settings.setValue(self._get_layout_key(), self.saveState())

    def _get_layout_key(self) -> str:
        return f"layouts/{'small' if self._is_small else 'large'}-{'-'.join(sorted(self.docks))}"

    def _arrange_docks(self) -> None:
        docks, columns = self.docks, arrange_panels(self._panels, self._is_small)
        for dock in docks.values():
            self.removeDockWidget(dock)
            dock.setFloating(False)
        self.addDockWidget(Qt.DockWidgetArea.LeftDockWidgetArea, docks["controls"])
        self._split_dock(docks["controls"], docks["path"], _HORIZONTAL)
        top_docks = [docks[column[0][0]] for column in columns]
        self._split_dock(docks["path"], top_docks[0], _VERTICAL)
        for left, right in pairwise(top_docks):
            self._split_dock(left, right, _HORIZONTAL)
        for column in columns:
            for above, below in pairwise(column):
                self._split_dock(docks[above[0]], docks[below[0]], _VERTICAL)
        for first, *others in [["controls", "edits"], *(tabs for c in columns for tabs in c)]:
            for name in others:
                self.tabifyDockWidget(docks[first], docks[name])
                docks[name].show()
            docks[first].raise_()
        self.layout().activate()  # type: ignore[union-attr]
        sidebar_width, weights = self.controls.minimumWidth(), [1.35, 1, 1, 1][: len(top_docks)]
        widths = _divide_length(self.width() - sidebar_width, weights)
        self.resizeDocks([docks["controls"], *top_docks], [sidebar_width, *widths], _HORIZONTAL)
        for column in columns:
            weights = [1.3, 1, 1, 1][: len(column)] if len(column) > 2 else [1] * len(column)
            heights = _divide_length(self.height(), weights)
            self.resizeDocks([docks[tabs[0]] for tabs in column], heights, _VERTICAL)

    def _split_dock(self, first: PanelDock, second: PanelDock, direction: Qt.Orientation) -> None:
        first.show()
        self.splitDockWidget(first, second, direction)
        second.show()


def _divide_length(length_px: int, weights: list[float]) -> list[int]:
    return [round(length_px * weight / sum(weights)) for weight in weights]
