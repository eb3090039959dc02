"""User-defined names are treated as literal text in widgets and saved files."""

import csv

import pytest

pytest.importorskip("PySide6.QtWidgets", exc_type=ImportError)  # Qt's system libraries

from PySide6.QtGui import QTextDocumentFragment

from neurochip.gui.ipc.view_data import Chart, Plot, Series
from neurochip.gui.session.protocol_writer import write_protocol
from neurochip.gui.widgets.chart_panel import ChartPanel
from neurochip.gui.widgets.dock import create_plain_label, format_tooltip
from neurochip.gui.widgets.theme import apply_theme
from neurochip.schema.loader import load_protocol, read_document
from neurochip.schema.parser import parse_protocol

SPECIAL_NAME = "=<b>A&B</b> 50% $x^$ \"q' é [red] a/b.c\\"


def test_widgets_display_special_characters_literally(qapp, qtbot, tmp_path):
    apply_theme(is_dark=True)
    label = create_plain_label(SPECIAL_NAME)
    assert label.sizeHint().width() >= label.fontMetrics().horizontalAdvance(SPECIAL_NAME) - 1
    assert (
        QTextDocumentFragment.fromHtml(format_tooltip(SPECIAL_NAME)).toPlainText() == SPECIAL_NAME
    )
    qtbot.addWidget(panel := ChartPanel(print))
    series = [Series("line", [0], [1], label=SPECIAL_NAME)]
    panel.show_view(
        Chart([Plot(series, (0, 1), (0, 1), SPECIAL_NAME, SPECIAL_NAME, title=SPECIAL_NAME)])
    )
    (plot,) = panel.plots
    for item in (plot.titleLabel.item, plot.getAxis("left").label, plot.getAxis("bottom").label):
        assert item.toPlainText().strip() == SPECIAL_NAME
    panel.export_chart(tmp_path / "plot.csv")
    with (tmp_path / "plot.csv").open(encoding="utf-8-sig", newline="") as file:
        assert list(csv.reader(file))[1][2:5] == [f"'{SPECIAL_NAME}"] * 3


def test_saved_protocol_preserves_special_characters(tmp_path):
    document = read_document("quick-conditioning") | {
        "name": SPECIAL_NAME,
        "description": f"{SPECIAL_NAME}\n{SPECIAL_NAME}",
    }
    document["phases"][SPECIAL_NAME] = document["phases"].pop("explore")
    protocol = parse_protocol(document)
    write_protocol(
        read_document(protocol), tmp_path / "réglage 1.toml", f"{SPECIAL_NAME}\nname = 1"
    )
    assert load_protocol(tmp_path / "réglage 1.toml") == protocol
