"""The figures, DataFrames and notebook display that `ReportMixin` derives from sections."""

import io

import numpy as np
import pytest

from neurochip.report.content import Report, ReportMixin, ReportTable, Section, add_curve
from neurochip.report.page import house_style, new_figure

USER_TEXT = r"<b>$\undefined$</b>"


class ExampleResult(ReportMixin):
    @house_style()
    def create_report(self):
        sections = [Section("Warnings", USER_TEXT)]
        for gain in (1, 2):
            figure, [[panel]] = new_figure()
            panel.set_xticks(range(3), [USER_TEXT] * 3)
            add_curve(panel, "traces", gain=gain, trial=[[0], [1]], time_s=[0.0, 0.5])
            tables = [
                ReportTable(["Name", "Gain (%)"], [["a", None], ["b", 10.0 * gain]]),
                ReportTable(["Range"], [["1 to 2"]], f"range_{gain}", {"low": [1], "high": [2]}),
                ReportTable(["Empty"], [], "empty"),
            ]
            sections.append(Section("Step response", f"Gain of {gain}", figure, tables))
        return Report("Title", "Subtitle", sections)


def test_duplicate_names_are_numbered():
    result = ExampleResult()
    assert list(result.plot()) == ["step_response", "step_response_2"]
    assert list(result.tables) == [
        "step_response",
        "range_1",
        "step_response_2",
        "range_2",
        "traces",
    ]


def test_tables_have_snake_case_numeric_columns():
    tables = ExampleResult().tables
    np.testing.assert_array_equal(tables["step_response_2"]["gain_percent"], [np.nan, 20])
    assert tables["range_1"].to_dict("records") == [{"low": 1, "high": 2}]


def test_curves_are_broadcast_and_concatenated():
    expected = [[gain, trial, time_s] for gain in (1, 2) for trial in (0, 1) for time_s in (0, 0.5)]
    assert ExampleResult().tables["traces"].to_numpy().tolist() == expected


def test_notebook_html_is_escaped_and_ends_at_first_figure():
    html = ExampleResult()._repr_html_()
    assert "&lt;b&gt;" in html
    assert "<b>" not in html
    assert ("Gain of 1" in html, "Gain of 2" in html, html.count("<img")) == (True, False, 1)


@pytest.mark.parametrize(("image_format", "signature"), [("png", b"\x89PNG"), ("pdf", b"%PDF")])
def test_savefig_does_not_parse_user_text_as_math(image_format, signature):
    ExampleResult().plot()["step_response"].savefig(image := io.BytesIO(), format=image_format)
    assert image.getvalue().startswith(signature)


def test_figures_have_notebook_representations():
    figures = ExampleResult().plot()
    assert figures["step_response"]._repr_png_().startswith(b"\x89PNG")
    assert figures._repr_html_().count("<img") == 2
