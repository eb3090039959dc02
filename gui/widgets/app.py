"""The dashboard's entry points. Qt is imported after the simulation process has started."""

import os
import signal
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from platformdirs import user_config_path

from neurochip.common.errors import NeurochipError
from neurochip.gui.ipc.client import WorkerClient
from neurochip.gui.ipc.launch_options import LaunchOptions

if TYPE_CHECKING:
    from neurochip.gui.widgets.main_window import MainWindow

_LIBRARY_HINT = (
    "On Debian or Ubuntu: sudo apt install libegl1 libgl1 libdbus-1-3 libfontconfig1 "
    "libxkbcommon-x11-0 libxcb-cursor0 libxcb-icccm4 libxcb-keysyms1 libxcb-shape0"
)
_NO_WINDOW_MESSAGE = (
    "Error: the dashboard cannot open a window. Qt reports: {cause}\n"
    "If there is no display, connect with `ssh -X`, or use `neurochip run`, which is headless.\n"
    f"Otherwise, Qt lacks a system library. {_LIBRARY_HINT}"
)


def start_dashboard(launch: LaunchOptions, settings_file: Path | None = None) -> MainWindow:
    """Start the simulation process for `launch`, and return the visible window.

    Layouts are saved in `settings_file`, by default in the user's configuration directory.
    """
    client = WorkerClient(launch)  # first, so that Brian2 loads while the window opens
    try:
        launch.check_inputs()
        return _open_window(client, settings_file)
    except BaseException:
        client.stop_workers()
        raise


def show_dashboard(launch: LaunchOptions) -> None:
    """Run the dashboard for `launch` until its window is closed."""
    window = start_dashboard(launch)
    from PySide6.QtWidgets import QApplication

    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, lambda *_: window.schedule_close())
    QApplication.exec()
    if (session_info := window.client.session_info) and session_info.is_live:
        print(f"The run is in '{session_info.directory}'. Run its script.toml to reproduce it.")


def _open_window(client: WorkerClient, settings_file: Path | None) -> MainWindow:
    try:
        from PySide6.QtCore import QSettings, QtMsgType, qInstallMessageHandler
        from PySide6.QtWidgets import QApplication
    except ImportError as error:
        raise NeurochipError(f"Qt cannot be loaded: {error}. {_LIBRARY_HINT}") from None
    from neurochip.gui.widgets.main_window import MainWindow
    from neurochip.gui.widgets.menus import MenuBar

    warnings: list[str] = []

    def on_message(message_type: Any, context: Any, text: str) -> None:
        """Print a diagnostic and exit on a fatal message, before Qt aborts the process."""
        warnings.append(text.strip())
        if message_type == QtMsgType.QtFatalMsg:
            print(_NO_WINDOW_MESSAGE.format(cause=warnings[0]), file=sys.stderr, flush=True)
            client.stop_workers()
            os._exit(1)

    qInstallMessageHandler(on_message)
    app: Any = QApplication.instance() or QApplication(["neurochip"])
    qInstallMessageHandler(None)
    app.setStyle("Fusion")
    path = settings_file or user_config_path("neurochip") / "dashboard.ini"
    window = MainWindow(client, QSettings(str(path), QSettings.Format.IniFormat))
    window.setMenuBar(MenuBar(window))
    window.show()
    return window
