"""The menu bar and its file dialogs."""

import dataclasses
from functools import partial
from pathlib import Path

from PySide6.QtGui import QKeySequence
from PySide6.QtWidgets import QFileDialog, QMenuBar

from neurochip.common.errors import NeurochipError
from neurochip.gui.ipc.commands import SaveProtocol
from neurochip.gui.ipc.launch_options import LaunchOptions
from neurochip.gui.widgets.dock import PanelDock
from neurochip.gui.widgets.main_window import MainWindow
from neurochip.schema.library import list_built_in_names

_PROTOCOL_FILTER = "Protocol (*.toml)"
_FIGURE_FILTER = "Raster image (*.png);;Vector image (*.svg);;Data table (*.csv)"


class MenuBar(QMenuBar):
    """The File, Run and View menus of `window`, which are updated when its workspace changes."""

    def __init__(self, window: MainWindow) -> None:
        super().__init__()
        self._window, keys, file = window, QKeySequence.StandardKey, self.addMenu("&File")
        built_in = file.addMenu("Open a &built-in protocol")
        for name in list_built_in_names():
            built_in.addAction(name, partial(window.open_source, LaunchOptions(name)))
        file.addAction("&Open a protocol…", keys.Open, self._open_protocol)
        file.addAction("Open a &recording…", self._open_recording)
        file.addSeparator()
        save_settings, save_script = (partial(self._save_protocol, flag) for flag in (False, True))
        self._live_actions = [
            file.addAction("Rest&art", self._restart_run),
            file.addAction("&Save the settings as a protocol…", keys.Save, save_settings),
            file.addAction("Save the run as a scri&pt…", save_script),
        ]
        self._figure_menu = file.addMenu("Export a &figure")
        self._report = file.addAction("Write and open the r&eport", lambda: window.write_report())
        file.addSeparator()
        file.addAction("&Quit", QKeySequence("Ctrl+Q"), window.close)
        self._run_menu, self._view_menu = self.addMenu("&Run"), self.addMenu("&View")
        window.workspace_changed.connect(self._update_menus)
        self._update_menus()

    def _update_menus(self) -> None:
        window, workspace, view = self._window, self._window.workspace, self._view_menu
        for action in self._live_actions:
            action.setEnabled(bool((info := window.client.session_info) and info.is_live))
        for menu in (self._figure_menu, self._run_menu, view):
            menu.clear()
        for item in (self._figure_menu, self._run_menu, self._report):
            item.setEnabled(workspace is not None)
        dark = view.addAction("&Dark")
        dark.setCheckable(True)
        dark.setChecked(window.is_dark)
        dark.toggled.connect(window.set_dark_theme)
        if workspace is None:
            return
        self._run_menu.addActions(list(workspace.toolbar.actions_by_name.values()))
        view.addAction("&Reset the layout", lambda: workspace.apply_layout(use_saved=False))
        view.addSeparator()
        view.addActions([dock.toggleViewAction() for dock in workspace.docks.values()])
        for dock in (workspace.docks[name] for name in workspace.charts):
            self._figure_menu.addAction(f"{dock.windowTitle()}…", partial(self._export_chart, dock))

    def _open_protocol(self) -> None:
        if path := QFileDialog.getOpenFileName(self, "Open a protocol", "", _PROTOCOL_FILTER)[0]:
            self._window.open_source(LaunchOptions(path))

    def _open_recording(self) -> None:
        if path := QFileDialog.getExistingDirectory(self, "Open a run directory"):
            self._window.open_source(LaunchOptions(path))

    def _restart_run(self) -> None:
        self._window.open_source(dataclasses.replace(self._window.client.launch, out=None))

    def _save_protocol(self, includes_edits: bool) -> None:
        name = "script" if includes_edits else "settings"
        if path := self._prompt_save_path(f"Save the {name}", f"{name}.toml", _PROTOCOL_FILTER):
            self._window.client.send_command(SaveProtocol(path, includes_edits))

    def _export_chart(self, dock: PanelDock) -> None:
        dock.show()
        dock.raise_()
        if path := self._prompt_save_path("Export a figure", dock.objectName(), _FIGURE_FILTER):
            try:
                dock.panel.export_chart(path)
                self._window.status_bar.show_message(f"Wrote {path}")
            except (NeurochipError, OSError) as error:
                self._window.status_bar.show_message(str(error), is_error=True)

    def _prompt_save_path(self, title: str, name: str, filters: str) -> Path | None:
        """Return the path that the user selects in a save dialog, or None if it is canceled."""
        dialog = QFileDialog(self, title, name, filters)
        dialog.setAcceptMode(QFileDialog.AcceptMode.AcceptSave)

        def set_suffix(name_filter: str) -> None:
            dialog.setDefaultSuffix(name_filter.partition("*.")[2].partition(")")[0])

        set_suffix(filters)
        dialog.filterSelected.connect(set_suffix)
        return Path(dialog.selectedFiles()[0]) if dialog.exec() else None
