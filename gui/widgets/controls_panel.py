"""The Settings panel, with current values and validation errors, and the Edits panel."""

import contextlib
from typing import Any

from PySide6.QtCore import QLocale, Qt
from PySide6.QtGui import QValidator
from PySide6.QtWidgets import (
    QCheckBox,
    QComboBox,
    QCompleter,
    QDoubleSpinBox,
    QFrame,
    QGridLayout,
    QLineEdit,
    QPlainTextEdit,
    QScrollArea,
    QSizePolicy,
    QVBoxLayout,
    QWidget,
)

from neurochip.common.errors import SettingError
from neurochip.gui.ipc.client import WorkerClient
from neurochip.gui.ipc.commands import ApplyAssignment, SetValue
from neurochip.gui.ipc.messages import SessionInfo
from neurochip.gui.ipc.view_data import ControlGroup, SettingControl, format_unit
from neurochip.gui.widgets.dock import ChoiceBox, create_plain_label, format_tooltip
from neurochip.schema.units import parse_quantity


class NumberBox(QDoubleSpinBox):
    """A spin box that accepts any compatible unit. The simulation process checks the range."""

    def __init__(self) -> None:
        super().__init__(decimals=4, minimum=-1e9, maximum=1e9)
        self.setKeyboardTracking(False)
        self.setLocale(QLocale.c())
        self.setFocusPolicy(Qt.FocusPolicy.StrongFocus)
        self.is_typing = False
        self.lineEdit().textEdited.connect(lambda: setattr(self, "is_typing", True))
        self.editingFinished.connect(lambda: setattr(self, "is_typing", False))

    def textFromValue(self, value: float) -> str:
        return f"{value:.10g}"

    def validate(self, text: str, position: int) -> Any:
        # Qt drops each keystroke that is invalid, which would turn "500 us" into 500 ms.
        is_valid = self._parse_text(text) is not None
        state = QValidator.State.Acceptable if is_valid else QValidator.State.Intermediate
        return state, text, position

    def fixup(self, text: str) -> str:
        return text  # Qt would delete the comma of an ambiguous "1,000"

    def valueFromText(self, text: str) -> float:
        value = self._parse_text(text)
        return self.value() if value is None else value

    def _parse_text(self, text: str) -> float | None:
        """Return `text` in the unit of the box, or None if it is not such a quantity."""
        unit = self.suffix().strip()
        text = text.removesuffix(self.suffix()).strip()
        with contextlib.suppress(SettingError):
            if text[-1:].isdigit() or text.endswith("."):  # no unit, or a unit such as mm2
                return parse_quantity("", f"{text} s", "s")
        with contextlib.suppress(SettingError):
            return parse_quantity("", text, unit) if unit else None
        return None

    def keyPressEvent(self, event: Any) -> None:
        super().keyPressEvent(event)
        if event.key() in (Qt.Key.Key_Return, Qt.Key.Key_Enter):
            self.clearFocus()  # re-enables the single-key shortcuts

    def wheelEvent(self, event: Any) -> None:
        """Ignore the wheel without focus, so that scrolling the panel does not edit a setting."""
        if self.hasFocus():
            super().wheelEvent(event)
        else:
            event.ignore()


class ControlsPanel(QWidget):
    def __init__(self, client: WorkerClient, info: SessionInfo) -> None:
        super().__init__()
        self.editors: dict[str, Any] = {}
        self.error_labels: dict[str, Any] = {}
        self._client, self._is_live = client, info.is_live
        self._structure: list[Any] = []
        self._controls: dict[str, SettingControl] = {}
        self._boxes: dict[str, ChoiceBox] = {}
        self._pending_count = 0
        self._scroll = QScrollArea(widgetResizable=True)
        self._scroll.setFrameShape(QFrame.Shape.NoFrame)
        self._scroll.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.assignment_edit = QLineEdit(placeholderText="Any setting: key=value")
        self.assignment_edit.setEnabled(info.is_live)
        self.assignment_edit.setToolTip("Same syntax as --set, for example conditioning.delay=20ms")
        completer = QCompleter([f"{key}=" for key in info.setting_keys], self)
        completer.setFilterMode(Qt.MatchFlag.MatchContains)
        self.assignment_edit.setCompleter(completer)
        self.assignment_edit.returnPressed.connect(self._send_assignment)
        self.assignment_error = _create_error_label()
        layout = QVBoxLayout(self)
        layout.setContentsMargins(2, 0, 0, 3)
        for widget in (self._scroll, self.assignment_error, self.assignment_edit):
            layout.addWidget(widget)
        self.setMinimumWidth(22 * self.fontMetrics().horizontalAdvance("M") + 10)

    def show_view(self, groups: list[ControlGroup]) -> None:
        structure = [(group.title, *map(_get_control_id, group.controls)) for group in groups]
        if structure != self._structure:
            self._structure = structure
            self._build_editors(groups)
        for group in groups:
            if group.choice:
                self._boxes[group.title].show_choice(group.choice)
            for control in group.controls:
                self._controls[_get_control_id(control)] = control
                if not self._pending_count:
                    _set_value(self.editors[_get_control_id(control)], control, self._is_live)

    def show_result(self, command: SetValue | ApplyAssignment, error_message: str) -> None:
        """Show `error_message` below the editor that sent `command`, and hide earlier errors."""
        name = _get_control_id(command) if isinstance(command, SetValue) else ""
        self._pending_count -= 1
        for label in [*self.error_labels.values(), self.assignment_error]:
            label.hide()
        label = self.error_labels.get(name, self.assignment_error)
        if error_message:
            detail = error_message.removeprefix(f"{name} = ")
            label.setText(f"Rejected {detail}" if detail != error_message else error_message)
            label.show()
        elif not name:
            self.assignment_edit.clear()

    def _build_editors(self, groups: list[ControlGroup]) -> None:
        page, position = QWidget(), self._scroll.verticalScrollBar().value()
        grid = QGridLayout(page)
        grid.setContentsMargins(6, 0, 6, 4)
        grid.setVerticalSpacing(2)
        self.editors, self.error_labels, self._boxes = {}, {}, {}
        for group in groups:
            row, heading = grid.rowCount(), create_plain_label(group.title, "heading")
            heading.setContentsMargins(0, 9, 0, 2)
            grid.addWidget(_make_shrinkable(heading), row, 0, 1, 1 if group.choice else 2)
            if group.choice:
                self._boxes[group.title] = box = ChoiceBox(self._client.set_option)
                grid.addWidget(_make_shrinkable(box), row, 1, Qt.AlignmentFlag.AlignBottom)
            for control in group.controls:
                self._add_row(grid, control)
        grid.setRowStretch(grid.rowCount(), 1)
        grid.setColumnStretch(0, 12)
        grid.setColumnStretch(1, 13)
        self._scroll.setWidget(page)
        self._scroll.verticalScrollBar().setValue(position)

    def _add_row(self, grid: QGridLayout, control: SettingControl) -> None:
        name, row = _get_control_id(control), grid.rowCount()
        editor: Any
        if isinstance(control.value, bool):
            editor = QCheckBox(control.label.replace("&", "&&"))
            editor.clicked.connect(lambda is_on: self._send_value(name, is_on))
            grid.addWidget(_make_shrinkable(editor), row, 0, 1, 2)
        else:
            if control.options:
                editor = QComboBox()
                editor.addItems(control.options)
                editor.textActivated.connect(lambda text: self._send_value(name, text))
            else:
                editor = NumberBox()
                editor.setSingleStep(control.step)
                editor.setSuffix(f" {format_unit(control.unit)}".rstrip())
                editor.valueChanged.connect(lambda value: self._send_value(name, value))
            grid.addWidget(_make_shrinkable(create_plain_label(control.label)), row, 0)
            grid.addWidget(_make_shrinkable(editor), row, 1)
        editor.setToolTip(format_tooltip(f"{control.hint} ({control.key})"))
        editor.setAccessibleName(control.label)
        self.editors[name], self.error_labels[name] = editor, _create_error_label()
        grid.addWidget(self.error_labels[name], row + 1, 0, 1, 2)

    def _send_value(self, name: str, value: Any) -> None:
        control = self._controls[name]
        self._pending_count += 1

        if control.unit:
            value = f"{value:.10g} {control.unit}"
        elif type(control.value) is int and value == int(value):
            value = int(value)
        self._client.send_command(SetValue(control.key, value, control.member))

    def _send_assignment(self) -> None:
        if self.assignment_edit.text().strip():
            self._pending_count += 1
            self._client.send_command(ApplyAssignment(self.assignment_edit.text()))


class EditsPanel(QPlainTextEdit):
    def __init__(self) -> None:
        super().__init__(readOnly=True, placeholderText="Every edit is listed here with its tick.")
        self.setFrameShape(QFrame.Shape.NoFrame)

    def show_view(self, edits: list[str]) -> None:
        if (text := "\n\n".join(edits)) != self.toPlainText():
            self.setPlainText(text)


def _get_control_id(control: SettingControl | SetValue) -> str:
    return control.key if control.member is None else f"{control.key}:{control.member}"


def _make_shrinkable(widget: QWidget) -> QWidget:
    widget.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
    return widget


def _create_error_label() -> QWidget:
    label = create_plain_label(name="error")
    label.setWordWrap(True)
    label.hide()
    return label


def _set_value(editor: Any, control: SettingControl, is_live: bool) -> None:
    editor.setEnabled(is_live and control.value is not None)
    editor.blockSignals(True)
    if isinstance(editor, QCheckBox):
        editor.setChecked(control.value)
    elif isinstance(editor, QComboBox):
        editor.setCurrentText(control.value)
    elif not editor.is_typing:
        editor.setSpecialValueText("calibrating" if control.value is None else "")
        value = editor.minimum() if control.value is None else control.value
        if value != editor.value():
            editor.setValue(value)
    editor.blockSignals(False)
