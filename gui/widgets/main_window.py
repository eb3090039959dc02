"""The main window, which displays the workers' messages and forwards commands."""

import time
from typing import TYPE_CHECKING, Any

from PySide6.QtCore import QSettings, Qt, QTimer, QUrl, Signal
from PySide6.QtGui import QCursor, QDesktopServices
from PySide6.QtWidgets import QMainWindow, QProgressBar, QToolTip, QVBoxLayout, QWidget

from neurochip.gui.ipc import messages
from neurochip.gui.ipc.client import WorkerClient
from neurochip.gui.ipc.commands import ApplyAssignment, SaveProtocol, SetValue
from neurochip.gui.ipc.connection import Disconnected, Message
from neurochip.gui.ipc.launch_options import LaunchOptions
from neurochip.gui.ipc.view_data import SessionStatus
from neurochip.gui.widgets.dock import create_plain_label, format_tooltip
from neurochip.gui.widgets.status_bar import StatusBar, format_lag_warning
from neurochip.gui.widgets.theme import apply_theme, is_system_dark

if TYPE_CHECKING:
    from neurochip.gui.widgets.workspace import Workspace

POLL_INTERVAL_MS = 16


class MainWindow(QMainWindow):
    received = Signal(object)  # each message, after the window has handled it
    workspace_changed = Signal()

    def __init__(self, client: WorkerClient, settings: QSettings) -> None:
        super().__init__()
        self.client, self.settings = client, settings
        self.workspace: Workspace | None = None
        self.is_dark = bool(settings.value("dark", is_system_dark(), bool))
        apply_theme(self.is_dark)
        self.banner = create_plain_label(name="banner")
        self.banner.setWordWrap(True)
        self.banner.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        self._loading_page, self.progress = QWidget(), create_plain_label()
        self._busy_bar = QProgressBar(maximum=0, textVisible=False)
        self._busy_bar.setFixedSize(320, 8)
        layout = QVBoxLayout(self._loading_page)
        layout.setAlignment(Qt.AlignmentFlag.AlignCenter)
        for widget in (self.progress, self._busy_bar):
            layout.addWidget(widget, 0, Qt.AlignmentFlag.AlignHCenter)
        self.setCentralWidget(page := QWidget())
        self._page = QVBoxLayout(page)
        self._page.setContentsMargins(3, 0, 3, 0)
        self._page.addWidget(self.banner)
        self._page.addWidget(self._loading_page, 1)
        self.status_bar = StatusBar()
        self.setStatusBar(self.status_bar)
        self._timer = QTimer(self, interval=POLL_INTERVAL_MS, timerType=Qt.TimerType.PreciseTimer)
        self._timer.timeout.connect(self._poll_messages)
        self._timer.start()
        self._start_session()
        geometry: Any = settings.value("geometry", b"")
        if not self.restoreGeometry(geometry):
            self.setGeometry(self.screen().availableGeometry())

    def open_source(self, launch: LaunchOptions) -> None:
        self._close_session()
        self.client = WorkerClient(launch)
        self._start_session()

    def set_dark_theme(self, is_dark: bool) -> None:
        self.is_dark = is_dark
        self.settings.setValue("dark", is_dark)
        apply_theme(is_dark)
        if self.workspace:
            self.workspace.apply_theme()

    def write_report(self, should_open: bool = True) -> None:
        self.status_bar.show_message("Writing the report")
        self._should_open_report = should_open
        self.client.request_analysis(messages.ReportRequest())

    def schedule_close(self) -> None:
        """Close the window from the event loop. Safe in a signal handler, even during painting."""
        QTimer.singleShot(0, self.close)

    def closeEvent(self, event: Any) -> None:
        self._timer.stop()
        self.settings.setValue("geometry", self.saveGeometry())
        self.hide()  # before the workers' shutdown, which blocks
        self._close_session()

    def _start_session(self) -> None:
        self.setWindowTitle(f"{self.client.launch.source} \N{EN DASH} neurochip")
        self._startup_step, self._start_s = "Starting", time.perf_counter()
        self._state, self._fatal_error, self._should_open_report = "", "", False
        self._show_banner("")
        self._loading_page.show()
        self._busy_bar.show()
        self.status_bar.clear_labels()
        self.workspace_changed.emit()

    def _close_session(self) -> None:
        if self.workspace:
            self.workspace.save_layout()
            self.workspace.hide()
            self.workspace.deleteLater()
            self.workspace = None
        self.client.stop_workers()

    def _poll_messages(self) -> None:
        if self.workspace is None and not self._fatal_error:
            elapsed_s = time.perf_counter() - self._start_s
            self.progress.setText(f"{self._startup_step} ({elapsed_s:.0f} s)")
        is_displayed = not self.isMinimized()
        visible = self.workspace.list_visible_panels() if self.workspace and is_displayed else []
        for message in self.client.poll_messages(visible):
            self._handle_message(message)
            self.received.emit(message)

    def _handle_message(self, message: Message) -> None:
        match message:
            case messages.StartupProgress(description):
                self._startup_step = description
                import neurochip.gui.widgets.workspace  # noqa: F401 (loads pyqtgraph while idle)
            case messages.StartupFailure(error):
                self._show_fatal_error(f"{error}\nUse the File menu to open another protocol.")
            case messages.SessionInfo():
                self._build_workspace(message)
            case messages.ViewUpdate(status, views) if self.workspace:
                self._show_status(status)
                self.workspace.show_status(status)
                self.workspace.show_views(views)
            case messages.AnalysisUpdate(charts) if self.workspace:
                self.workspace.show_views(charts)
            case messages.CommandResult(SetValue() | ApplyAssignment() as command, error):
                if self.workspace:
                    self.workspace.controls.show_result(command, error)
            case messages.CommandResult(_, error) if error:
                self.status_bar.show_message(error, is_error=True)
                QToolTip.showText(QCursor.pos(), format_tooltip(error), self)
            case messages.CommandResult(SaveProtocol(path)):
                self.status_bar.show_message(f"Wrote {path}")
            case messages.ReportResult(report_path, error):
                self.status_bar.show_message(error or f"Wrote {report_path}", bool(error))
                if report_path and self._should_open_report:
                    QDesktopServices.openUrl(QUrl.fromLocalFile(str(report_path.resolve())))
            case Disconnected() if not self._fatal_error:
                info = self.client.session_info
                location = f" The recording is in '{info.directory}'." if info else ""
                self._show_fatal_error(f"The simulation process exited unexpectedly.{location}")

    def _build_workspace(self, info: messages.SessionInfo) -> None:
        from neurochip.gui.widgets.workspace import Workspace

        self.setWindowTitle(f"{info.title} \N{EN DASH} neurochip")
        self.workspace = Workspace(self.client, info, self.settings)
        self._loading_page.hide()
        self._page.addWidget(self.workspace, 1)
        self.workspace.show()
        self._page.activate()
        self.workspace.apply_layout()
        self.workspace.setFocus()  # a focused editor would consume the shortcuts
        self.workspace_changed.emit()
        prefix = "Stored in" if info.is_live else "Read from"
        self.status_bar.directory.setText(f"{prefix} {info.directory}.  {info.description}")
        self.status_bar.directory.setToolTip(format_tooltip(info.description))

    def _show_status(self, status: SessionStatus) -> None:
        self.status_bar.show_status(status)
        self._show_banner(status.error_message or format_lag_warning(status))
        if status.state == "finished" and self._state != "finished":
            self.write_report(should_open=False)
        self._state = status.state

    def _show_fatal_error(self, error: str) -> None:
        self._fatal_error = error
        self._show_banner(error)
        self._busy_bar.hide()
        self.progress.clear()

    def _show_banner(self, text: str) -> None:
        self.banner.setText(text)
        self.banner.setVisible(bool(text))
