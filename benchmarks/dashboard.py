"""Measure the dashboard's speed, frame rate, edit latency, memory and start-up time.

    xvfb-run -s "-screen 0 1920x1080x24" python benchmarks/dashboard.py [--seconds 300] [default|2k]

Each case runs in a new process, timed from before its interpreter starts. Run the script once
beforehand to fill the compile cache.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
import traceback
from pathlib import Path

CASES = {"default": (), "2k": (str(Path(__file__).with_suffix(".toml")),)}
EDIT_INTERVAL_MS = 1013
FREEZE_S = 3.0


def measure_dashboard(
    case: str, duration_s: float, launched_s: float, temporary_directory: Path
) -> dict[str, str]:
    import neurochip.cli

    neurochip.cli.build_app()  # included in the command's start-up time
    from neurochip.gui.ipc import messages
    from neurochip.gui.ipc.launch_options import LaunchOptions
    from neurochip.gui.widgets.app import start_dashboard

    window = start_dashboard(
        LaunchOptions(*CASES[case], out=temporary_directory / "run"),
        temporary_directory / "settings.ini",
    )

    import numpy as np
    import psutil
    from PySide6.QtCore import QEvent, QObject, Qt, QTimer
    from PySide6.QtTest import QTest
    from PySide6.QtWidgets import QApplication

    paint_times_s: dict[str, list[float]] = {"window": [], "scope": [], "raster": []}
    updates: list[tuple[float, float, int]] = []  # wall clock, simulated time, late frames
    pressed_s: list[float] = []
    applied_s: list[float] = []
    memory_mb: list[float] = []
    window_process = psutil.Process()

    class PaintRecorder(QObject):
        def __init__(self, widget, name):
            super().__init__(widget)
            self.times_s = paint_times_s[name]
            widget.installEventFilter(self)

        def eventFilter(self, watched, event):
            if event.type() == QEvent.Type.Paint:
                self.times_s.append(time.time())
            return False

    def list_processes():
        return [window_process, *window_process.children()]

    def sample_memory():
        memory_mb.append(sum(p.memory_info().rss for p in list_processes()) / 1e6)

    def edit_delay():
        """Press a key in the delay editor, alternately decreasing and increasing the value."""
        editor = window.workspace.controls.editors["chip.stimuli.conditioning.delay"]
        pressed_s.append(time.time())
        QTest.keyClick(editor, Qt.Key.Key_Down if len(pressed_s) % 2 else Qt.Key.Key_Up)

    def finish_measurement():
        sample_memory()
        for timer in timers:
            timer.stop()
        final_counts.extend(
            [len(updates), sum(sum(p.cpu_times()[:2]) for p in list_processes()) - cpu_s[0]]
        )
        time.sleep(FREEZE_S)  # simulates a blocked window
        QTimer.singleShot(500, window.close)

    def on_message(message):
        match message:
            case messages.SessionInfo():
                for name in ("scope", "raster"):
                    PaintRecorder(window.workspace.docks[name].panel.canvas.viewport(), name)
            case messages.ViewUpdate(status) if status.time_s > 0:
                if not updates:
                    cpu_s.append(sum(sum(p.cpu_times()[:2]) for p in list_processes()))
                    QTimer.singleShot(round(1000 * duration_s), finish_measurement)
                    for timer in timers:
                        timer.start()
                updates.append((time.time(), status.time_s, status.late_frame_count))
            case messages.CommandResult(_, error_message, unix_time_s):
                assert not error_message, error_message
                applied_s.append(unix_time_s)
            case messages.StartupFailure(error):
                raise RuntimeError(error)

    final_counts, cpu_s = [], []
    timers = QTimer(interval=EDIT_INTERVAL_MS), QTimer(interval=round(1000 * duration_s / 5.01))
    timers[0].timeout.connect(edit_delay)
    timers[1].timeout.connect(sample_memory)
    sys.excepthook = lambda *error: (traceback.print_exception(*error), os._exit(1))
    PaintRecorder(window, "window")
    window.received.connect(on_message)
    QApplication.exec()

    # Skip the first updates, which were queued while the panels were being built.
    wall_s, simulated_s, late_frame_counts = np.transpose(updates[10 : final_counts[0]])
    lags_s = (wall_s - wall_s[0]) - (simulated_s - simulated_s[0])
    lost_s = updates[-1][0] - updates[-1][1] - (wall_s[-1] - simulated_s[-1])
    whole_seconds = np.arange(wall_s[0] + 1, wall_s[-1])
    scope, raster = (
        np.histogram(paint_times_s[name], whole_seconds)[0] for name in ("scope", "raster")
    )
    delays_ms = 1000 * (np.array(applied_s) - pressed_s)
    return {
        "Window": f"{window.width()} x {window.height()}",
        "Time to first paint": f"{paint_times_s['window'][0] - launched_s:.2f} s",
        "Time to first trace update": f"{paint_times_s['scope'][2] - launched_s:.1f} s",
        "Simulated time / wall-clock time": f"{np.ptp(simulated_s) / np.ptp(wall_s):.4f}",
        "Maximum lag": f"{1000 * (lags_s.max() - lags_s.min()):.0f} ms",
        "Late frames": f"{late_frame_counts[-1]:.0f} of {simulated_s[-1] * 50:,.0f}",
        "Voltage frames/s: mean, minimum": f"{scope.mean():.1f}, {scope.min()}",
        "Raster frames/s: mean, minimum": f"{raster.mean():.1f}, {raster.min()}",
        "Edit latency: median, maximum": (
            f"{np.median(delays_ms):.0f}, {delays_ms.max():.0f} ms (n = {len(delays_ms)})"
        ),
        "Memory of all processes at 1/5, 3/5 and 5/5 of the time": (
            f"{memory_mb[0]:.0f}, {memory_mb[2]:.0f}, {memory_mb[-1]:.0f} MB"
        ),
        "Cores in use": f"{final_counts[1] / duration_s:.2f}",
        f"Lost time after blocking the window for {FREEZE_S:g} s": f"{1000 * lost_s:.0f} ms",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--seconds", type=float, default=300)
    parser.add_argument("--launched", type=float, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.launched:
        with tempfile.TemporaryDirectory() as temporary_directory:
            results = measure_dashboard(
                options.cases[0], options.seconds, options.launched, Path(temporary_directory)
            )
        print(json.dumps(results))
        return
    columns = {}
    for case in options.cases:
        command = [sys.executable, __file__, case, f"--seconds={options.seconds}"]
        output = subprocess.check_output([*command, f"--launched={time.time()}"])
        columns[case] = json.loads(output.splitlines()[-1])
    print(f"{options.seconds:g} s on {os.cpu_count()} cores\n")
    print("| |", " | ".join(columns), "|\n|---|" + "---|" * len(columns))
    for row in columns[case]:
        print(f"| {row} |", " | ".join(column[row] for column in columns.values()), "|")


if __name__ == "__main__":
    main()
