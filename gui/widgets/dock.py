"""The dock widget around a panel, with a title bar that holds its display options."""

import html
from collections.abc import Callable
from typing import Any

from PySide6.QtCore import Qt
from PySide6.QtWidgets import (
    QComboBox,
    QDockWidget,
    QFrame,
    QHBoxLayout,
    QLabel,
    QSizePolicy,
    QToolButton,
    QWidget,
)

from neurochip.gui.ipc.view_data import ViewChoice

type OnChoice = Callable[[str, Any], None]


def create_plain_label(text: str = "", name: str = "") -> QLabel:
    """Return a label with the object name `name` that never interprets `text` as markup."""
    label = QLabel(text, textFormat=Qt.TextFormat.PlainText)
    label.setObjectName(name)
    return label


def format_tooltip(text: str) -> str:
    return f"<p>{html.escape(text)}</p>" if text else ""


class ChoiceBox(QComboBox):
    def __init__(self, on_choice: OnChoice) -> None:
        super().__init__(sizeAdjustPolicy=QComboBox.SizeAdjustPolicy.AdjustToContents)
        self.choice = ViewChoice("", [], "", "")
        self.setFocusPolicy(Qt.FocusPolicy.TabFocus)
        self.setMinimumWidth(50)
        self.setMaximumWidth(160)
        self.textActivated.connect(lambda text: on_choice(self.choice.key, text))

    def show_choice(self, choice: ViewChoice) -> None:
        if choice != self.choice:
            if choice.options != self.choice.options:
                self.clear()
                self.addItems(choice.options)
            self.choice = choice
            self.setCurrentText(choice.selected)
            self.setToolTip(format_tooltip(choice.hint))
            self.setAccessibleName(choice.hint)


class PanelDock(QDockWidget):
    def __init__(self, name: str, title: str, panel: QWidget, on_choice: OnChoice) -> None:
        super().__init__(title)
        self.panel: Any = panel
        self.boxes: dict[str, ChoiceBox] = {}
        self.is_visible = False  # False while closed or behind another tab
        self._on_choice = on_choice
        self.setObjectName(name)
        self.setWidget(panel)
        bar, heading = QFrame(), create_plain_label(title, "heading")
        bar.setObjectName("title")
        bar.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
        close_button = QToolButton(autoRaise=True)
        close_button.setText("\N{MULTIPLICATION SIGN}")
        close_button.setToolTip("Close the panel. Reopen it from the View menu.")
        close_button.setFixedSize(20, self.fontMetrics().height() + 6)
        close_button.clicked.connect(self.close)
        self._title_layout = QHBoxLayout(bar)
        self._title_layout.setContentsMargins(7, 1, 1, 1)
        self._title_layout.setSpacing(3)
        self._title_layout.addWidget(heading, 1)
        self._title_layout.addWidget(close_button)
        self.setTitleBarWidget(bar)
        self.visibilityChanged.connect(lambda is_visible: setattr(self, "is_visible", is_visible))

    def show_view(self, view: Any) -> None:
        for choice in getattr(view, "choices", ()):
            if len(choice.options) > 1:
                if choice.key not in self.boxes:
                    box = self.boxes[choice.key] = ChoiceBox(self._on_choice)
                    box.setFixedHeight(self.fontMetrics().height() + 6)
                    self._title_layout.insertWidget(self._title_layout.count() - 1, box)
                self.boxes[choice.key].show_choice(choice)
        self.panel.show_view(view)
