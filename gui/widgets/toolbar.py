"""The toolbar: run control, snapshots, test pulses and recording."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from PySide6.QtCore import QPointF, QRectF, QSize, Qt
from PySide6.QtGui import QAction, QFont, QIcon, QPainter, QPixmap
from PySide6.QtWidgets import QComboBox, QMenu, QSizePolicy, QToolBar, QToolButton, QWidget

from neurochip.gui.ipc import commands
from neurochip.gui.ipc.client import WorkerClient
from neurochip.gui.ipc.messages import SessionInfo
from neurochip.gui.ipc.view_data import SessionStatus
from neurochip.gui.widgets.dock import create_plain_label, format_tooltip
from neurochip.gui.widgets.keyboard_input import KeyboardInput
from neurochip.gui.widgets.theme import get_color
from neurochip.gui.widgets.timeline import format_time

SPEEDS = (0.01, 0.1, 0.3, 1.0, 3.0, 10.0)
_MIN_WIDE_PX = 1360
_ACTIONS = {  # label, shortcut, tooltip
    "play": ("Run", "Space", "Run or pause"),
    "step": ("Step", ".", "Run for one control period"),
    "fast": ("Full speed", "F", "Run as fast as possible"),
    "skip": ("Next phase", "N", "Skip to the next phase"),
    "snapshot": ("Snapshot", "S", "Take a snapshot of the current state"),
    "restore": ("Restore", "B", "Restore the latest snapshot"),
    "isolate": ("Isolate", "I", "Recalibrate the selected detector from the last 5 s"),
    "fire": ("Test pulse", "P", "Trigger the selected stimulus once"),
    "keys": ("Keyboard", "K", "Replace the subject's drive with the arrow keys, or with digits: "),
    "record": ("Record", "R", "Also store full-rate voltage and all spikes"),
    "truth": ("Truth", "T", "Show ground truth, which a physical device cannot measure"),
}
# Polygons on a 16 x 16 grid, as interleaved x and y coordinates.
_ICONS: dict[str, list[tuple[int, ...]]] = {
    "play": [(4, 2, 14, 8, 4, 14)],
    "pause": [(3, 2, 7, 2, 7, 14, 3, 14), (9, 2, 13, 2, 13, 14, 9, 14)],
    "step": [(2, 3, 5, 3, 5, 13, 2, 13), (7, 3, 14, 8, 7, 13)],
    "fast": [(1, 3, 8, 8, 1, 13), (8, 3, 15, 8, 8, 13)],
    "skip": [(2, 3, 10, 8, 2, 13), (11, 3, 14, 3, 14, 13, 11, 13)],
    "snapshot": [(2, 3, 14, 3, 8, 14)],
    "restore": [(8, 3, 1, 8, 8, 13), (15, 3, 8, 8, 15, 13)],
    "keys": [(6, 2, 10, 2, 10, 7, 6, 7), *((x, 9, x + 4, 9, x + 4, 14, x, 14) for x in (0, 6, 12))],
    "isolate": [(0, 5, 5, 5, 7, 11, 9, 1, 12, 5, 16, 5, 16, 7, 11, 7, 10, 6, 7, 16, 4, 7, 0, 7)],
    "fire": [(10, 0, 3, 9, 7, 9, 6, 16, 13, 6, 9, 6)],
    "truth": [
        (0, 8, 4, 4, 8, 3, 12, 4, 16, 8, 12, 12, 8, 13, 4, 12, 0, 8, 5, 8, 8, 11, 11, 8, 8, 5, 5, 8)
    ],
}
_ICON_COLORS = {"snapshot": "green", "isolate": "blue", "fire": "red", "record": "error"}


class RunToolBar(QToolBar):
    def __init__(self, client: WorkerClient, info: SessionInfo) -> None:
        super().__init__("Run", movable=False, iconSize=QSize(14, 14))
        self.setObjectName("transport")  # a key of saved layouts
        self.setToolButtonStyle(Qt.ToolButtonStyle.ToolButtonTextBesideIcon)
        self.actions_by_name: dict[str, QAction] = {}
        self._client, self._is_live = client, info.is_live
        self._drawn_state: tuple[Any, ...] = ()
        send = client.send_command
        self._add_action("play", lambda: send(commands.TogglePlaying()))
        self._add_action("step", lambda: send(commands.StepFrame()))
        self.speed_box = QComboBox()
        self.speed_box.setFocusPolicy(Qt.FocusPolicy.TabFocus)
        self.speed_box.setToolTip("Speed, as a multiple of real time")
        self.speed_box.addItems([f"{speed:g} \N{MULTIPLICATION SIGN}" for speed in SPEEDS])
        self.speed_box.setCurrentIndex(SPEEDS.index(1))
        self.speed_box.activated.connect(lambda index: send(commands.SetSpeed(SPEEDS[index])))
        self.addWidget(self.speed_box)
        self._add_action("fast", self._set_full_speed, is_checked=False)
        self._add_action("skip", lambda: send(commands.SkipPhase()))
        if info.is_live:
            self._add_live_actions(info)
        self.addSeparator()
        self._add_action("truth", partial(client.set_option, "truth"), is_checked=True)
        spacer, self.clock = QWidget(), create_plain_label()
        spacer.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Fixed)
        font = QFont(self.font())
        font.setPointSizeF(font.pointSizeF() * 1.35)
        font.setFeature(QFont.Tag("tnum"), 1)
        self.clock.setFont(font)
        self.clock.setAlignment(Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter)
        self.clock.setContentsMargins(0, 0, 6, 0)
        self.addWidget(spacer)
        self.addWidget(self.clock)
        play = self.widgetForAction(self.actions_by_name["play"])
        play.setMinimumWidth(self.fontMetrics().horizontalAdvance("Pause") + 44)
        self.apply_theme()

    def resizeEvent(self, event: Any) -> None:
        """Hide the labels of two buttons in a narrow window, so that the clock stays visible."""
        is_narrow = self.width() < _MIN_WIDE_PX
        style = Qt.ToolButtonStyle.ToolButtonIconOnly if is_narrow else self.toolButtonStyle()
        for name in self.actions_by_name.keys() & {"step", "isolate"}:
            button: Any = self.widgetForAction(self.actions_by_name[name])
            button.setToolButtonStyle(style)
        super().resizeEvent(event)

    def apply_theme(self) -> None:
        for name, action in self.actions_by_name.items():
            action.setIcon(_create_icon(name))
        self._drawn_state = ()

    def show_status(self, status: SessionStatus) -> None:
        time_s = status.time_s - (status.time_s % 0.1 if status.state == "running" else 0)
        self.clock.setText(f"{status.phase}   {format_time(time_s)}")
        state = status.state, status.speed, status.snapshot_times_s, status.is_capturing
        if state == self._drawn_state:
            return
        self._drawn_state, is_running = state, status.state == "running"
        for name, action in self.actions_by_name.items():
            action.setEnabled(name == "truth" or status.state in ("running", "paused"))
        self.actions_by_name["play"].setText("Pause" if is_running else "Run")
        self.actions_by_name["play"].setIcon(_create_icon("pause" if is_running else "play"))
        self.actions_by_name["fast"].setChecked(math.isinf(status.speed))
        if status.speed in SPEEDS:
            self.speed_box.setCurrentIndex(SPEEDS.index(status.speed))
        if self._is_live:
            self.actions_by_name["record"].setChecked(status.is_capturing)
            self.actions_by_name["restore"].setEnabled(bool(status.snapshot_times_s))
            self._snapshot_menu.clear()
            for time_s in reversed(status.snapshot_times_s):
                restore = partial(self._client.send_command, commands.RestoreSnapshot(time_s))
                self._snapshot_menu.addAction(f"To {format_time(time_s)}", restore)

    def _add_live_actions(self, info: SessionInfo) -> None:
        send, options = self._client.send_command, self._client.options
        self.addSeparator()
        self._add_action("snapshot", lambda: send(commands.TakeSnapshot()))
        self._add_action("restore", self._restore_latest_snapshot)
        self._snapshot_menu = self._add_menu("restore")
        self.addSeparator()
        if "waveforms" in info.panels:
            self._add_action("isolate", lambda: send(commands.IsolateUnit(dict(options))))
        if stimuli := info.stimuli:
            self._add_action(
                "fire", lambda: send(commands.FireTestPulse(options.get("stimulus", stimuli[0])))
            )
            menu = self._add_menu("fire")
            for name in stimuli:
                menu.addAction(name.replace("&", "&&"), partial(send, commands.FireTestPulse(name)))
        if groups := info.drive_groups:
            digits = ", ".join(f"{digit} {name}" for digit, name in enumerate(groups[:9], 1))
            self._add_action("keys", KeyboardInput(send, self).set_enabled, False, digits)
        self._add_action("record", lambda is_on: send(commands.SetCapture(is_on)), is_checked=False)

    def _add_action(
        self, name: str, handler: Callable[..., Any], is_checked: bool | None = None, hint: str = ""
    ) -> None:
        """Add the action `name` of `_ACTIONS`, with `hint` appended to its tooltip.

        Unless `is_checked` is None, the action is a toggle, and `handler` receives its state.
        """
        label, shortcut, tooltip = _ACTIONS[name]
        action = self.actions_by_name[name] = self.addAction(label)
        action.setShortcut(shortcut)
        action.setAutoRepeat(name == "step")
        action.setShortcutContext(Qt.ShortcutContext.ApplicationShortcut)
        action.setToolTip(format_tooltip(f"{tooltip}{hint} ({shortcut})"))
        action.setCheckable(is_toggle := is_checked is not None)
        action.setChecked(bool(is_checked))
        action.triggered.connect(lambda: handler(action.isChecked()) if is_toggle else handler())

    def _add_menu(self, name: str) -> QMenu:
        button: Any = self.widgetForAction(self.actions_by_name[name])
        button.setMenu(menu := QMenu(button))
        button.setPopupMode(QToolButton.ToolButtonPopupMode.MenuButtonPopup)
        button.setStyleSheet("QToolButton { padding-right: 16px; } ::menu-button { border: none; }")
        return menu

    def _set_full_speed(self, is_on: bool) -> None:
        speed = SPEEDS[self.speed_box.currentIndex()]
        self._client.send_command(commands.Play(math.inf) if is_on else commands.SetSpeed(speed))

    def _restore_latest_snapshot(self) -> None:
        if (status := self._client.status) and status.snapshot_times_s:
            self._client.send_command(commands.RestoreSnapshot(status.snapshot_times_s[-1]))


def _create_icon(name: str) -> QIcon:
    image = QPixmap(64, 64)
    image.fill(Qt.GlobalColor.transparent)
    with QPainter(image) as painter:
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        painter.scale(4, 4)
        painter.setPen(Qt.PenStyle.NoPen)
        painter.setBrush(get_color(_ICON_COLORS.get(name, "text")))
        if name == "record":
            painter.drawEllipse(QRectF(2, 2, 12, 12))
        for corners in _ICONS.get(name, []):
            painter.drawPolygon(list(map(QPointF, corners[::2], corners[1::2], strict=True)))
    return QIcon(image)
