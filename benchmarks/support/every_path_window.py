"""Run one dashboard job from launch to exit, for every_path.py to time.

A protocol is run to its end at full speed; a recording is opened and shown at its end. In both
cases, every visible panel is drawn and the report is written.
"""

import math
import os
import sys
import traceback
from pathlib import Path

from neurochip.gui.ipc import messages
from neurochip.gui.ipc.commands import Seek, SetSpeed
from neurochip.gui.ipc.launch_options import LaunchOptions
from neurochip.gui.widgets.app import start_dashboard


def main(source: str, *assignments: str) -> None:
    is_playback = Path(source).is_dir()
    launch = (
        LaunchOptions(source)
        if is_playback
        else LaunchOptions(source, assignments, out=Path("out"))
    )
    window = start_dashboard(launch, Path("dashboard.ini"))
    from PySide6.QtWidgets import QApplication

    pending_panels: set[str] = set()  # not yet updated to the recording's end

    def on_message(message) -> None:
        match message:
            case messages.SessionInfo():
                window.client.send_command(Seek(1e9) if is_playback else SetSpeed(math.inf))
            case messages.CommandResult(Seek()):
                pending_panels.update(window.workspace.list_visible_panels())
                window.client.invalidate_views()
            case messages.ViewUpdate(status) if status.error_message:
                raise RuntimeError(status.error_message)
            case messages.ViewUpdate(_, views) | messages.AnalysisUpdate(views) if pending_panels:
                pending_panels.difference_update(views)
                if not pending_panels:
                    window.write_report(should_open=False)
            case messages.ReportResult(_, ""):
                window.schedule_close()
            case messages.ReportResult(_, error) | messages.StartupFailure(error):
                raise RuntimeError(error)

    sys.excepthook = lambda *error: (traceback.print_exception(*error), os._exit(1))
    window.received.connect(on_message)
    window.resize(1920, 1080)
    QApplication.exec()


if __name__ == "__main__":
    main(*sys.argv[1:])
