"""The validation of a sweep, and its tables and report. No test here simulates."""

import csv
import importlib
import math
import tomllib

import numpy as np
import pytest
from builder_files import write_builder
from scipy import stats

from neurochip import NeurochipError, load_protocol
from neurochip.common.csv_writer import write_csv
from neurochip.protocol.sweep.figure import draw_metric
from neurochip.protocol.sweep.plan import SweepPlan
from neurochip.protocol.sweep.report import create_sweep_report, format_sweep_summary, write_report
from neurochip.protocol.sweep.store import FinishedRun
from neurochip.protocol.sweep.table import SweepTable
from neurochip.protocol.sweep.values import parse_scale, parse_vary

DELAY, CURRENT = "conditioning.delay", "conditioning.current"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (f"--vary {DELAY}=5ms,10", "give the unit"),
        (f"--vary {DELAY}=5ms,,10ms", "must be KEY=A,B"),
        (f"--vary {DELAY}=10ms,0.01s", "two of these are the same"),
        (f"--vary {DELAY}=5ms --vary stimuli.{DELAY}=1ms", "given twice"),
        (f"--vary {DELAY}=5ms --set {DELAY}=1ms", "given twice"),
        ("--vary conditioning.dely=5ms", f"did you mean {DELAY}"),
        ("--vary description=a,b", "the same experiment"),
        (f"--vary {CURRENT}=9uA,90uA --vary conditioning.phase=0.1ms,0.4ms", "=90uA, cond"),
        ("--vary unit.cell=0,4000", "4000"),
        ("--controls shame", "did you mean sham"),
        ("--controls replay --vary conditioning.trigger=spike,none", "open-loop"),
        ("--seeds 0", "one or more"),
        ("--seeds 1,2", "a range"),
        ("--seeds 1000000000000", "100,000 runs"),
        ("--jobs 0", "1 or more"),
        ("--vary a=" + ",".join(map(str, range(2501))), "2,500 combinations"),
    ],
    ids=lambda text: text[:40],
)
def test_invalid_combination_is_rejected_before_first_run(command, tmp_path, arguments, message):
    code, _, error = command(
        "sweep", "spike-triggered", *arguments.split(), "--out", tmp_path / "o"
    )
    assert code == 1
    assert message in error
    assert not (tmp_path / "o").exists()


def test_vary_values_are_split_and_scaled():
    parsed = parse_vary([' a = 1 ms , "2,5 ms" ', "b=[1s, 2s],[3s]"])
    assert parsed == {"a": ["1 ms", "2,5 ms"], "b": ["[1s, 2s]", "[3s]"]}
    assert parse_scale([*parsed["a"], "1e-2s", "20µs"]) == ([1, 2.5, 10, 0.02], "ms")
    assert parse_scale(["1e3", "-2"]) == ([1000, -2], "")
    assert (
        parse_scale(["1 ms", "auto"]) is parse_scale(["1 ms", "1 mV"]) is parse_scale(["A"]) is None
    )


def test_plan_accepts_protocol_object_and_numpy_values():
    protocol = load_protocol("spike-triggered", {CURRENT: "30 uA"})
    plan = SweepPlan(protocol, {"unit.cell": np.arange(2)}, {}, np.arange(7, 9), "sham", "numba")
    assert [point.protocol == protocol for point in plan.points.values()] == [True, False]
    assert (plan.seeds, len(plan.list_runs())) == ([7, 8], 8)
    with pytest.raises(NeurochipError, match="give a list"):
        SweepPlan(protocol, {DELAY: "10 ms"}, {}, 1, (), "numba")


def create_synthetic_sweep(vary, controls="sham", seeds=4):
    """Return a plan and a table in which `gain` is 10 per seed, plus noise, plus 3 if real."""
    plan = SweepPlan(
        "spike-triggered", vary, {"description": "<i>$x^</i>"}, seeds, controls, "numba"
    )
    random, finished = np.random.default_rng(1), {}
    for run in plan.list_runs():
        gain = 10 * run.seed + random.normal() + 3 * (run.control == "none")
        metrics = {"gain": math.nan if run[1:] == (2, "sham") else gain, "pulses": 7}
        finished[run] = FinishedRun(plan.points[run.point].values, metrics, "a build")
    return plan, SweepTable(plan, finished)


def test_differences_are_paired_by_seed_in_table_and_figure():
    _, table = create_synthetic_sweep({DELAY: ["0.1s", "5ms"]}, seeds=5)
    real, sham = (
        [row[3] for row in table.rows if (row[0], row[2]) == ("5ms", control) and row[1] != 2]
        for control in ("none", "sham")
    )
    low, high = stats.ttest_rel(real, sham).confidence_interval()
    expected = ["5ms", "gain", "sham", "difference", 4, (low + high) / 2, low, high]
    assert table.statistics[5][:8] == pytest.approx(expected)
    pairs, group_size = table.statistics[5][8:10]
    assert 3 <= pairs <= 6
    # The offset does not cancel between groups. Lehr's rule: 16 variances / difference squared.
    variance = (np.var(real, ddof=1) + np.var(sham, ddof=1)) / 2
    assert group_size == pytest.approx(16 * variance / expected[5] ** 2, rel=0.03)
    axes = draw_metric(table, "gain").axes[1]
    assert axes.get_xlabel() == f"{DELAY} (ms)"
    bar = axes.containers[0].lines[2][0].get_segments()[0]
    assert bar == pytest.approx(np.array([[5, low], [5, high]]))


def test_summary_gives_group_size_only_if_interval_excludes_zero():
    _, table = create_synthetic_sweep({DELAY: ["5ms"]}, seeds=8)
    difference = next(row for row in table.statistics if row[1:4] == ["gain", "sham", "difference"])
    assert f" {difference[9]}\n" in format_sweep_summary(table, "gain")
    assert "5ms 7 7 0 unclear" in " ".join(format_sweep_summary(table, "pulses").split())


def test_key_named_like_metric_uses_full_path(tmp_path):
    plan, _ = create_synthetic_sweep({"conditioning.pulses": [1, 2]})
    plan.keys = dict.fromkeys(plan.keys, "pulses")
    finished = {
        run: FinishedRun(plan.points[run.point].values, {"pulses": 7}, "")
        for run in plan.list_runs()
    }
    header = SweepTable(plan, finished).header
    assert header == ["chip.stimuli.conditioning.pulses", "seed", "control", "pulses"]
    write_csv(tmp_path / "t.csv", [["=1+1", "-5 uV", "-5", -0.5, math.nan, "a,b"]])
    with (tmp_path / "t.csv").open(newline="") as file:
        assert next(csv.reader(file)) == ["'=1+1", "'-5 uV", "-5", "-0.5", "", "a,b"]


@pytest.mark.parametrize(
    ("vary", "controls", "seeds", "panel_count"),
    [
        ({}, "sham,frozen", 3, 2),
        ({DELAY: ["1ms", "10ms", "100ms"], "conditioning.electrode": ["B", "C"]}, "", 1, 1),
        ({"conditioning.electrode": ["A", "B", "C"], "unit.cell": [0, 1]}, "sham", 3, 4),
        (
            {DELAY: ["1ms", "2ms", "3ms"], "unit.cell": [0, 1, 2], CURRENT: ["1uA", "2uA"]},
            "sham",
            3,
            6,
        ),
    ],
)
def test_report_supports_any_key_count(tmp_path, vary, controls, seeds, panel_count):
    plan, table = create_synthetic_sweep(vary, controls, seeds)
    write_report(tmp_path, create_sweep_report(plan, table, "gain", {}))
    assert len(draw_metric(table, "gain").axes) == panel_count
    page = (tmp_path / "report.html").read_text("utf-8")
    assert ("&lt;i&gt;$x^" in page, "<i>" in page) == (True, False)
    assert ("Runs for 80 % power" in page) == bool(controls)
    assert (tmp_path / "figure.png").read_bytes().startswith(b"\x89PNG")


def test_plan_converts_builder_functions_to_references(tmp_path, monkeypatch):
    path = write_builder(tmp_path)
    (tmp_path / "network.py").rename(tmp_path / "planned_network.py")
    monkeypatch.syspath_prepend(tmp_path)
    build = importlib.import_module("planned_network").build
    document, expected = tomllib.loads(path.read_text()), f"{tmp_path / 'planned_network.py'}:build"
    for vary, changes in [({"builder": [build]}, {}), ({}, {"tissue.builder": build})]:
        plan = SweepPlan(document, vary, changes, 1, (), "numba")
        assert plan.protocol.tissue.builder == expected
        assert [*plan.changes.values(), *next(iter(plan.points.values())).values.values()] == [
            expected
        ]
