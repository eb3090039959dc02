"""End-to-end tests of the window and its worker processes, with mouse and key events."""

import csv
import os
import subprocess
import sys
import time
from pathlib import Path
from unittest.mock import Mock

import pytest

pytest.importorskip("PySide6.QtWidgets", exc_type=ImportError)  # Qt's system libraries

from PySide6.QtCore import QPoint, QPointF, QSettings, Qt
from PySide6.QtGui import QAction, QImage
from PySide6.QtTest import QTest
from short_runs import list_differing_streams

import neurochip
from neurochip.gui.ipc.commands import Pause
from neurochip.gui.ipc.launch_options import DEFAULT_PROTOCOL, LaunchOptions
from neurochip.gui.ipc.messages import CommandResult, StartupProgress
from neurochip.gui.widgets.app import start_dashboard
from neurochip.gui.widgets.main_window import MainWindow
from neurochip.gui.widgets.menus import MenuBar

TIMEOUT_MS = 600_000  # the first run on a machine compiles
LEFT, KEY = Qt.MouseButton.LeftButton, Qt.Key
SHORT_PHASES = (
    *("screen.duration=4s", "before.duration=2s", "condition.duration=4s", "after.duration=1s"),
    *("explore.duration=1s", "final.duration=1s"),
)


class WindowDriver:
    def __init__(self, qtbot, launch, settings_file):
        self.qtbot, self.window = qtbot, start_dashboard(launch, settings_file)
        self.results = []
        self.window.resize(1366, 768)
        self.window.received.connect(self._on_message)
        self.wait_until(lambda: self.status or self.window.banner.text())
        self.window.activateWindow()
        assert self.window.size().toTuple() == (1366, 768)

    @property
    def status(self):
        return self.window.client.status

    @property
    def error_messages(self):
        return [result.error_message for result in self.results]

    def _on_message(self, message):
        if isinstance(message, CommandResult):
            self.results.append(message)

    def get_panel(self, name):
        return self.window.workspace.docks[name].panel

    def wait_until(self, condition):
        self.qtbot.waitUntil(lambda: bool(condition()), timeout=TIMEOUT_MS)

    def wait_until_idle(self):
        """Pause the session, and wait until the window shows the result of all commands."""
        result_count = len(self.results)
        self.window.client.send_command(Pause())
        self.wait_until(lambda: Pause() in [item.command for item in self.results[result_count:]])
        for _ in range(8):
            self.qtbot.waitSignal(self.window.received, timeout=TIMEOUT_MS).wait()

    def press_key(self, key, count=1):
        for _ in range(count):
            self.qtbot.keyClick(self.window.windowHandle(), key)
        self.wait_until_idle()

    def click_action(self, name):
        toolbar = self.window.workspace.toolbar
        self.qtbot.mouseClick(toolbar.widgetForAction(toolbar.actions_by_name[name]), LEFT)

    def enter_text(self, editor, text):
        editor.setFocus()
        editor.selectAll()
        self.qtbot.keyClicks(editor, text)
        self.qtbot.keyClick(editor, KEY.Key_Return)
        editor.clearFocus()
        self.wait_until_idle()

    def drag_in_panel(self, name, start, stop):
        """Drag from `start` to `stop`, in data coordinates of the last plot of the panel `name`."""
        canvas, box = self.get_panel(name).canvas, self.get_panel(name).plots[-1].vb
        start, stop = (canvas.mapFromScene(box.mapViewToScene(QPointF(*p))) for p in (start, stop))
        for event, position in [("mouseMove", start + QPoint(1, 0)), ("mouseMove", start)]:
            getattr(self.qtbot, event)(canvas.viewport(), position)
            self.qtbot.wait(20)
        self.qtbot.mousePress(canvas.viewport(), LEFT, pos=start)
        for position in ((start + stop) / 2, stop):
            self.qtbot.wait(20)
            self.qtbot.mouseMove(canvas.viewport(), position)
        self.qtbot.mouseRelease(canvas.viewport(), LEFT, pos=stop)
        self.wait_until_idle()


@pytest.fixture
def driver_factory(qtbot, tmp_path, capfd):
    drivers = []

    def create_driver(source=DEFAULT_PROTOCOL, assignments=SHORT_PHASES, out="run"):
        launch = LaunchOptions(source, assignments, 3, tmp_path / out, is_paused=True)
        launch = LaunchOptions(source) if Path(source).is_dir() else launch
        drivers.append(WindowDriver(qtbot, launch, tmp_path / "settings.ini"))
        return drivers[-1]

    yield create_driver
    for driver in drivers:
        driver.window.close()
    assert "Traceback" not in capfd.readouterr().err  # from a view in a worker process


def test_interactive_edits_apply_and_replay_from_script(driver_factory, tmp_path):
    driver = driver_factory()
    controls = driver.get_panel("controls")
    driver.press_key(KEY.Key_N, 2)  # the first skip completes the calibration
    driver.press_key(KEY.Key_Period, 100)
    assert (driver.status.phase, driver.status.time_s) == ("condition", pytest.approx(5.0001))

    # Restoring the snapshot discards the test pulse.
    driver.press_key(KEY.Key_S)
    driver.press_key(KEY.Key_P)
    driver.press_key(KEY.Key_Period, 5)
    assert len(driver.status.edit_times_s) == 3
    driver.click_action("restore")
    driver.wait_until_idle()
    assert (len(driver.status.edit_times_s), driver.status.time_s) == (2, pytest.approx(5.0001))

    current = controls.editors["chip.stimuli.conditioning.current"]
    error_label = controls.error_labels["chip.stimuli.conditioning.current"]
    driver.enter_text(current, "900")
    assert error_label.isVisible()
    assert "limit 60 nC" in error_label.text()
    assert (current.value(), len(driver.status.edit_times_s)) == (50, 2)
    driver.enter_text(current, "32,5")
    assert (current.value(), error_label.isVisible()) == (32.5, False)
    driver.enter_text(controls.assignment_edit, "conditioning.delay = 12 ms")
    assert controls.editors["chip.stimuli.conditioning.delay"].value() == 12

    def get_handles():
        threshold, *windows = driver.get_panel("waveforms").chart.plots[0].handles
        return {"threshold": threshold} | {handle.target[1:]: handle for handle in windows}

    handle = get_handles()[1, "max"]
    driver.drag_in_panel("waveforms", (handle.x, handle.y), (handle.x + 0.1, handle.y + 30))
    assert get_handles()[1, "min"].x == pytest.approx(handle.x + 0.1)
    assert get_handles()[1, "max"].y == pytest.approx(handle.y + 30, abs=3)

    # The new threshold is below the trough of every spike.
    driver.drag_in_panel("scope", (-0.5, get_handles()["threshold"].y), (-0.5, -230))
    assert controls.editors["chip.events.spike.threshold"].value() == pytest.approx(-230, abs=8)
    driver.press_key(KEY.Key_Period, 50)
    plasticity = controls.editors["phases.condition.plasticity"]
    driver.qtbot.mouseClick(plasticity, LEFT, pos=QPoint(6, plasticity.height() // 2))
    driver.click_action("fire")
    driver.click_action("fast")
    driver.wait_until(lambda: driver.status.state == "finished")
    driver.wait_until(lambda: "report.html" in driver.window.status_bar.message.text())
    assert [error for error in driver.error_messages if error and "limit 60 nC" not in error] == []
    driver.window.close()

    run = neurochip.Recording(tmp_path / "run")
    events_s, pulses_s = run.events_s("spike"), run.pulses_s()
    assert (events_s < 5).sum() > 20
    assert (events_s > 5.01).sum() == 0
    assert pulses_s[pulses_s > 5.03] == pytest.approx([6], abs=0.02)
    neurochip.run(tmp_path / "run" / "script.toml", seed=3, out=tmp_path / "replay")
    assert list_differing_streams(tmp_path / "run", tmp_path / "replay") == []


def test_blocked_window_does_not_stall_run_and_recording_plays_back(driver_factory, tmp_path):
    driver = driver_factory(assignments=("screen.duration=1h",))
    driver.click_action("record")
    driver.click_action("play")
    driver.wait_until(lambda: driver.status.state == "running")
    displayed_s, deadline_s = driver.status.time_s, time.time() + TIMEOUT_MS / 1000
    while (
        neurochip.Recording(tmp_path / "run").duration_s < displayed_s + 1.5
    ):  # blocks the event loop
        assert time.time() < deadline_s
        time.sleep(0.1)
    driver.window.workspace.docks["map"].close()
    driver.window.close()
    stored_s = neurochip.Recording(tmp_path / "run").duration_s

    driver = driver_factory(str(tmp_path / "run"))
    assert "map" not in driver.window.workspace.list_visible_panels()
    assert "scope" in driver.window.workspace.list_visible_panels()
    timeline = driver.window.workspace.timeline
    driver.window.workspace.docks["emg"].raise_()
    driver.qtbot.mouseClick(timeline, LEFT, pos=QPoint(timeline.width() - 1, 10))
    driver.wait_until_idle()
    assert driver.status.time_s == stored_s
    driver.qtbot.mouseClick(timeline, LEFT, pos=QPoint(timeline.width() // 2, 10))
    driver.wait_until_idle()
    assert driver.status.time_s == pytest.approx(stored_s / 2, abs=0.01)
    canvas, box = driver.get_panel("emg").canvas, driver.get_panel("emg").plots[0].vb
    automatic_range, center = (
        box.viewRange()[1],
        canvas.mapTo(driver.window, canvas.rect().center()),
    )
    QTest.wheelEvent(driver.window.windowHandle(), QPointF(center), QPoint(0, 240))
    driver.wait_until_idle()
    assert box.viewRange()[1][1] < automatic_range[1]
    driver.qtbot.mouseDClick(driver.window.windowHandle(), LEFT, pos=center)
    driver.wait_until_idle()
    assert box.viewRange()[1] == automatic_range
    for suffix in ("png", "svg", "csv"):
        driver.get_panel("emg").export_chart(tmp_path / f"emg.{suffix}")
    assert QImage(str(tmp_path / "emg.png")).width() == 2 * driver.get_panel("emg").width()
    assert ">flexor<" in (tmp_path / "emg.svg").read_text("utf-8")
    rows = list(csv.DictReader((tmp_path / "emg.csv").read_text("utf-8-sig").splitlines()))
    assert len(rows) > 500
    assert rows[0]["x_axis"] == "Time (s)"


def test_keyboard_drives_cursor_and_failed_run_retains_recording(driver_factory, tmp_path):
    (tmp_path / "no_unit.toml").write_text(
        neurochip.schema.library.read_built_in_text("fes-two-cells").replace(
            'population = "flexion", cell = 0', 'population = "flexion", cell = 0, z = "-5 mm"'
        )
    )
    driver = driver_factory(str(tmp_path / "no_unit.toml"), ("calibration=3s",))
    driver.press_key(KEY.Key_I)
    assert "'first' is calibrating" in "".join(driver.error_messages)
    driver.press_key(KEY.Key_K)
    driver.qtbot.keyPress(driver.window.windowHandle(), KEY.Key_Left)
    driver.press_key(KEY.Key_Period, 50)
    driver.qtbot.keyRelease(driver.window.windowHandle(), KEY.Key_Left)
    driver.click_action("fast")
    driver.wait_until(lambda: driver.status.state == "failed")
    assert driver.window.banner.isVisible()
    assert "no unit" in driver.window.banner.text()
    assert str(tmp_path / "run") in driver.window.banner.text()
    recording = neurochip.Recording(tmp_path / "run")
    assert recording.duration_s == 3
    cursor_x = recording.read_stream("frames")["cursor"][:, 0]
    assert cursor_x[45] < -0.3 < cursor_x[-1]


def test_menu_actions_execute_and_worker_crash_is_reported(driver_factory, tmp_path, monkeypatch):
    def trigger_action(text):
        actions = driver.window.findChildren(QAction)
        next(action for action in actions if action.text().replace("&", "") == text).trigger()

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(
        MenuBar, "_prompt_save_path", lambda _, title, name, filters: Path(name + suffix)
    )
    driver, suffix = driver_factory(), ""
    driver.press_key(KEY.Key_S)
    driver.press_key(KEY.Key_Period, 3)
    driver.press_key(KEY.Key_S)
    trigger_action("conditioning")
    driver.wait_until_idle()
    assert "is off in this phase" in driver.error_messages[-2]
    trigger_action("To 0:00.00")
    trigger_action("Save the settings as a protocol…")
    driver.wait_until_idle()
    assert (driver.status.time_s, driver.status.snapshot_times_s) == (0, [0])
    assert neurochip.load_protocol(tmp_path / "settings.toml").phases["screen"].duration_s == 4
    suffix = ".png"
    trigger_action("Dark")
    trigger_action("Raster…")
    assert QImage("raster.png").pixelColor(2, 2).lightness() > 200
    driver.window.client.simulation_worker.process.kill()
    driver.wait_until(lambda: "exited unexpectedly" in driver.window.banner.text())
    trigger_action("corticospinal")
    driver.wait_until(lambda: driver.status)
    assert (driver.status.phases[0].stop_s > 4, driver.window.banner.isVisible()) == (True, False)
    assert driver.window.client.session_info.directory == Path("runs/corticospinal-1")


def test_window_displays_startup_progress(qtbot, tmp_path):
    client = Mock(launch=LaunchOptions())
    client.poll_messages.return_value = [StartupProgress("Loading Brian2")]
    settings = QSettings(str(tmp_path / "settings.ini"), QSettings.Format.IniFormat)
    qtbot.addWidget(window := MainWindow(client, settings))
    qtbot.waitUntil(lambda: window.progress.text().startswith("Loading Brian2"), timeout=30_000)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems always have a display")
def test_live_command_reports_missing_display(tmp_path):
    display_variables = ("DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM", "XDG_SESSION_TYPE")
    environment = {
        name: value for name, value in os.environ.items() if name not in display_variables
    }
    process = subprocess.run(
        [sys.executable, "-m", "neurochip", "live"],
        env=environment,
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert (process.returncode, list(tmp_path.iterdir())) == (1, [])
    assert "use `neurochip run`" in process.stderr
    assert "apt install" in process.stderr


def test_live_command_reports_invalid_source_and_missing_qt(command, monkeypatch, tmp_path):
    assert "neither a file nor a built-in" in command("live", "nonesuch")[2]
    assert "holds no recording" in command("live", tmp_path)[2]
    monkeypatch.setitem(sys.modules, "PySide6.QtWidgets", None)
    code, _, error = command("live", "--out", tmp_path)
    assert code == 1
    assert "Qt cannot be loaded" in error
    assert "libegl1" in error
