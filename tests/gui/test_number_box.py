import pytest

pytest.importorskip("PySide6.QtWidgets", exc_type=ImportError)  # Qt's system libraries

from PySide6.QtCore import Qt

from neurochip.gui.widgets.controls_panel import NumberBox


@pytest.mark.parametrize(
    ("suffix", "text", "expected"),
    [
        (" ms", "500 us", 0.5),
        (" ms", "2,5", 2.5),
        (" ms", "20ms", 20),
        (" \N{MICRO SIGN}A", "0.02 mA", 20),
        (" \N{MICRO SIGN}V", "-60", -60),
        ("", "3", 3),
        (" ms", "500 uA", 7),
        (" ms", "1,000", 7),
        ("", "3 ms", 7),
    ],
)
def test_number_box_converts_quantity_or_retains_value(qtbot, suffix, text, expected):
    box = NumberBox()
    qtbot.addWidget(box)
    box.setSuffix(suffix)
    box.setValue(7)
    box.selectAll()
    qtbot.keyClicks(box, text)
    qtbot.keyClick(box, Qt.Key.Key_Return)
    assert box.value() == expected
