"""Light and dark themes. The hues are from Okabe and Ito's colorblind-safe palette."""

from typing import cast

from PySide6.QtCore import Qt
from PySide6.QtGui import QColor, QPalette
from PySide6.QtWidgets import QApplication

_COLORS = {  # light, dark
    "window": ("#e9ecef", "#1b1f24"),
    "panel": ("#ffffff", "#0f1216"),
    "raised": ("#f6f7f9", "#262b32"),
    "border": ("#c3c9d0", "#3a414b"),
    "text": ("#1b1f24", "#e3e7ec"),
    "muted": ("#555e69", "#9ba4af"),
    "faint": ("#b4bbc4", "#4d5560"),
    "trace": ("#2b3138", "#d3dae2"),
    "handle": ("#9a6a00", "#f0e442"),
    "blue": ("#0072b2", "#56b4e9"),
    "sky": ("#56b4e9", "#5f7fe8"),
    "orange": ("#e69f00", "#e69f00"),
    "green": ("#009e73", "#1fbf92"),
    "purple": ("#c2629a", "#cc79a7"),
    "red": ("#d55e00", "#f06f1c"),
    "yellow": ("#b8a900", "#bdb45e"),
    "gray": ("#777777", "#999999"),
    "error": ("#b3261e", "#ff8a80"),
}
_active_colors: dict[str, QColor] = {}

_STYLE_SHEET = """
QMainWindow::separator {{ background: {window}; width: 5px; height: 5px; }}
QToolBar {{ border: none; spacing: 3px; padding: 3px; }}
QToolBar QToolButton {{ padding: 3px 6px; border: 1px solid transparent; border-radius: 4px; }}
QToolBar QToolButton:hover {{ background: {raised}; border-color: {border}; }}
QToolBar QToolButton:checked {{ background: {panel}; border-color: {blue}; }}
QStatusBar::item {{ border: none; }}
QTabBar::tab {{ padding: 2px 9px; color: {muted}; background: {window}; }}
QTabBar::tab:selected {{ color: {text}; background: {panel}; }}
#title {{ background: {raised}; }}
#heading {{ font-weight: 600; }}
#muted {{ color: {muted}; }}
#error {{ color: {error}; }}
#banner {{ color: {error}; background: {panel}; border: 1px solid {error}; padding: 6px; }}
QCheckBox::indicator {{ width: 10px; height: 10px; border: 1px solid {muted}; border-radius: 3px; }}
QCheckBox::indicator:checked {{ background: {blue}; border-color: {blue}; }}
QProgressBar {{ border: 1px solid {border}; border-radius: 3px; background: {panel}; }}
QProgressBar::chunk {{ background: {blue}; }}
"""


def get_color(name: str, opacity: float = 1.0) -> QColor:
    color = QColor(_active_colors[name])
    color.setAlphaF(opacity)
    return color


def is_system_dark() -> bool:
    """Return True unless the desktop reports a light color scheme."""
    return QApplication.styleHints().colorScheme() != Qt.ColorScheme.Light


def apply_theme(is_dark: bool) -> None:
    app = cast(QApplication, QApplication.instance())
    names = {name: pair[is_dark] for name, pair in _COLORS.items()}
    _active_colors.update({name: QColor(value) for name, value in names.items()})
    palette, role = QPalette(get_color("raised"), get_color("window")), QPalette.ColorRole
    for name, roles in {
        "text": (role.WindowText, role.Text, role.ButtonText, role.ToolTipText),
        "panel": (role.Base, role.HighlightedText),
        "raised": (role.AlternateBase, role.ToolTipBase),
        "muted": (role.PlaceholderText,),
        "blue": (role.Highlight, role.Link),
    }.items():
        for color_role in roles:
            palette.setColor(color_role, get_color(name))
    for color_role in (role.WindowText, role.Text, role.ButtonText):
        palette.setColor(QPalette.ColorGroup.Disabled, color_role, get_color("muted", 0.65))
    app.setPalette(palette)
    app.setStyleSheet(_STYLE_SHEET.format(**names))
