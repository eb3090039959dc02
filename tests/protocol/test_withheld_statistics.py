"""Sweeps and comparisons withhold the statistics that their runs do not support."""

import math
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import neurochip
from neurochip.protocol.compare_controllers import summarize_scores
from neurochip.protocol.compare_decoders_loop import report as loop_report
from neurochip.protocol.sweep.plan import SweepPlan
from neurochip.protocol.sweep.report import create_sweep_report, format_sweep_summary, write_report
from neurochip.protocol.sweep.store import FinishedRun
from neurochip.protocol.sweep.table import SweepTable
from neurochip.schema.protocol_warning import ProtocolWarning

NAN = math.nan


def create_table(real, sham):
    plan = SweepPlan("spike-triggered", {}, {}, len(real), "sham", "numba")
    values, reasons = {"none": real, "sham": sham}, {"gain": "no response"}
    finished = {
        run: FinishedRun({}, {"gain": values[run.control][run.seed - 1]}, "", reasons)
        for run in plan.list_runs()
    }
    return plan, SweepTable(plan, finished)


def test_sweep_of_two_seeds_has_no_interval_or_group_size(tmp_path):
    plan, table = create_table([10.0, 11.0], [0.0, 0.0])
    statistics = pd.DataFrame(table.statistics[1:], columns=table.statistics[0])
    assert statistics["mean"].tolist() == [10.5, 0, 10.5]
    assert statistics.loc[:, "low":"group_size_for_power"].isna().all(axis=None)
    write_report(tmp_path, create_sweep_report(plan, table, "gain", {}))
    for text in (
        format_sweep_summary(table, "gain"),
        (tmp_path / "report.html").read_text("utf-8"),
    ):
        assert "Withheld: an interval needs 3 seeds" in text
    assert "n against" not in format_sweep_summary(table, "gain")


def test_sweep_shows_count_and_reason_of_null_runs():
    _, table = create_table([10.0, NAN, 12.0, 17.0], [0.0, 1.0, 2.0, 3.0])
    text = format_sweep_summary(table, "gain")
    assert text.count("n = 3 of 4") == 2
    assert "Null in 1 of 8 runs: no response (1)" in text
    assert [row[table.statistics[0].index("null_seeds")] for row in table.statistics[1:]] == [
        1,
        0,
        1,
    ]


def test_controller_summary_withholds_intervals_and_counts_nulls():
    scores = {"fixed": [4.0, 4.0, 4.0], "pi": [1.0, NAN, 2.0], "td": [1.0, 2.0, 4.0]}
    rows = [(kind, *item) for kind, values in scores.items() for item in enumerate(values)]
    table = pd.DataFrame(rows, columns=["controller.kind", "seed", "score"])
    result = summarize_scores(table, "score").set_index("controller")
    assert result["low"].isna().tolist() == [True, True, False]
    assert result["difference_low"].isna().tolist() == [True, True, False]
    assert result["null_seeds"].tolist() == [0, 1, 0]
    assert ("no variance" in result.note["fixed"], "3 seeds" in result.note["pi"]) == (True, True)


def test_decoder_table_withholds_intervals_and_counts_nulls(monkeypatch):
    monkeypatch.setattr(loop_report, "METRICS", {"m": ("M", 1, (0, np.inf))})
    values = {"constant": [1.0, 1.0, 1.0], "sparse": [2.0, NAN, 4.0], "varied": [5.0, 6.0, 7.0]}
    runs = {name: [SimpleNamespace(metrics={"m": v}) for v in row] for name, row in values.items()}
    offline = SimpleNamespace(results={}, is_classification=False, metric="r2")
    _, cells, _, notes = zip(*loop_report.create_score_table(offline, runs).rows, strict=True)
    assert cells == ("1.0", "3.0 (n = 2 of 3)", "6.0 [3.5, 8.5]")
    assert ("no variance" in notes[0], "3 seeds" in notes[1], notes[2]) == (True, True, "")


@pytest.mark.parametrize(
    ("protocol", "edits", "cause"),
    [
        ("spike-triggered", [{"at": "0 s", "set": {"conditioning.delay": "5 ms"}}], "the edit at"),
        ("adaptive-delay", [], "the controller overwrites it"),
    ],
)
def test_sweep_rejects_varied_key_that_is_overwritten(tmp_path, protocol, edits, cause):
    vary, out = {"conditioning.delay": ["10 ms", "20 ms"]}, tmp_path / "out"
    with pytest.raises(neurochip.NeurochipError, match=cause):
        neurochip.sweep(protocol, vary, changes={"edits": edits}, out=out)
    assert not out.exists()


def test_sweep_warning_names_its_combinations(tmp_path):
    def interrupt_run(label, done, total):
        if " of " in label:
            raise KeyboardInterrupt

    vary = {"conditioning.trigger": ["spike", "none"]}
    with (
        pytest.warns(ProtocolWarning, match=r"At conditioning\.trigger=none: .*trigger"),
        pytest.raises(KeyboardInterrupt),
    ):
        neurochip.sweep("spike-triggered", vary, jobs=1, out=tmp_path, on_progress=interrupt_run)
    assert "At conditioning.trigger=none" in (tmp_path / "report.html").read_text("utf-8")
