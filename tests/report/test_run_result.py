"""A run's result exposes its whole report, and is accepted wherever a run directory is."""

import dataclasses
import pickle
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from matplotlib.container import BarContainer
from matplotlib.patches import StepPatch
from short_runs import TINY
from tiny_protocol import create_tiny_protocol

import neurochip
from neurochip.io.dataset import read_dataset
from neurochip.protocol.detect import detect
from neurochip.protocol.sta import analyse_files
from neurochip.report.content import format_cell

# Together, these cover every measure, every kind of task, and both decoder figures.
PHASE_DURATIONS_S = {
    "quick-conditioning": 15,
    "operant": 20,
    "cursor": 30,
    "target-select": 40,
    "adaptive-fes": 15,
    "adaptive-delay": 12,
}


@pytest.fixture(scope="module")
def get_result(tmp_path_factory):
    results = {}

    def run_once(name):
        if name not in results:
            if name in PHASE_DURATIONS_S:
                phases, duration = neurochip.load_protocol(name).phases, PHASE_DURATIONS_S[name]
                changes = {f"phases.{phase}.duration": f"{duration} s" for phase in phases}
            else:
                changes = TINY | {"edits": [{"at": "9 s", "set": {"conditioning.delay": "12 ms"}}]}
            protocol = neurochip.load_protocol(name, changes)
            results[name] = neurochip.run(protocol, out=tmp_path_factory.mktemp(name))
        return results[name]

    return run_once


@pytest.fixture(scope="module")
def result(get_result):
    return get_result("spike-triggered")


def iter_plotted_values(panel):
    """Yield the data of each curve. Lines of two points are reference lines and error bars."""
    for line in panel.lines:
        if len(line.get_xydata()) > 2:
            yield line.get_xdata()
            if line.get_transform() == panel.transData:
                yield line.get_ydata()
    yield from (patch.get_data().values for patch in panel.patches if isinstance(patch, StepPatch))
    yield from (bars.datavalues for bars in panel.containers if isinstance(bars, BarContainer))
    yield from (image.get_array().ravel() for image in panel.images)


@pytest.mark.parametrize("name", ["spike-triggered", *PHASE_DURATIONS_S])
def test_tables_contain_every_curve_and_table_of_report(get_result, name):
    result = get_result(name)
    page, figures = (result.out / "report.html").read_text("utf-8"), result.plot()
    assert len(figures) == page.count("<img")
    columns = [
        column.to_numpy()
        for frame in result.tables.values()
        for _, column in frame.select_dtypes("number").items()
    ]
    curve_count = 0
    for key, figure in figures.items():
        for panel in figure.axes:
            for values in iter_plotted_values(panel):
                values = np.asarray(values, float)
                values, curve_count = values[np.isfinite(values)], curve_count + 1
                assert any(np.isin(values, column).all() for column in columns), (key, panel)
    assert curve_count > 10
    short_columns = [column.tolist() for column in columns if len(column) < 200]
    cells = {format_cell(value) for column in short_columns for value in column}
    cells |= {f"{value:g}" for column in short_columns for value in column}
    assert set(re.findall(r'<td class="number">([^<]*)', page)) <= cells
    for frame in result.tables.values():
        assert "object" not in map(str, frame.dtypes)


def test_table_values_match_metrics_and_recording(result):
    tables, recording = result.tables, result.recording
    metrics = tables["metrics"].set_index("metric")
    np.testing.assert_array_equal(metrics["value"], list(result.metrics.values()))
    assert metrics["standard_error"].dropna().to_dict() == result.standard_errors
    assert tables["dose"]["simulated_pulse_count"].sum() == len(recording.read_pulses())
    assert tables["stimulator"]["pulses"].sum() == len(recording.read_pulses())
    assert tables["phases"]["duration_s"].tolist() == [4] * 4
    assert tables["edits"]["time_s"].tolist() == [9]
    assert tables["safety"].set_index("stimulus")["current_ua"]["conditioning"] == max(
        recording.read_pulses("conditioning")["current_ua"]
    )


def test_evoked_curve_matches_direct_average(result):
    signal = result.recording.signal("B", "before")
    curve = result.tables["evoked_averages"].query(
        "source == 'A' & target == 'B' & phase == 'before'"
    )
    curve = curve[curve["lag_ms"].between(3, 25)]
    times_s = (
        result.recording.pulses_s("test-A", "before")[:, None] + curve["lag_ms"].to_numpy() / 1000
    )
    expected_uv = signal.uv[np.rint((times_s - signal.start_s) * signal.rate_hz).astype(int)].mean(
        axis=0
    )
    np.testing.assert_allclose(curve["potential_uv"], expected_uv - expected_uv[0], atol=0.01)


def test_notebook_html_has_headline_figure_and_metrics(result):
    html = result._repr_html_()
    assert html.count("<img") == 1
    assert all(f"<td>{name}</td>" in html for name in result.metrics)


def test_repr_is_one_short_line(result):
    assert re.fullmatch(r"<RunResult '.*': 16 s, ep_change_percent = \S+>", repr(result))


def test_result_survives_pickling(result):
    assert list(pickle.loads(pickle.dumps(result)).tables) == list(result.tables)


def test_readers_accept_result_as_run_directory(result, get_result, tmp_path):
    assert Path(result) == result.out
    assert neurochip.Recording(result).duration_s == 16
    assert neurochip.analyse(result, report=False).metrics["pulses"] == result.metrics["pulses"]
    pulse_count = len(result.recording.read_pulses())
    assert len(neurochip.to_pandas(result, "pulses")) == pulse_count
    path = neurochip.export(result, tmp_path / "pulses.csv")
    assert len(path.read_text("utf-8").splitlines()) == pulse_count + 1
    assert len(neurochip.to_neo(result).segments) == 4
    decoded = get_result("cursor")
    np.testing.assert_array_equal(read_dataset(decoded).counts, read_dataset(decoded.out).counts)


def test_sta_accepts_result(get_result):
    result = get_result("quick-conditioning")
    assert analyse_files(result).table().equals(analyse_files(result.out).table())


def test_detect_accepts_result(tmp_path):
    protocol = create_tiny_protocol({"second.record": "unit", "second.duration": "10 s"})
    result = neurochip.run(protocol, out=tmp_path / "run")
    detect(result, tmp_path / "detection")
    event_count = len((tmp_path / "detection" / "events.csv").read_text("utf-8").splitlines()) - 1
    assert event_count == pytest.approx(len(result.recording.events_s("spike", "second")), rel=0.2)


def test_resume_accepts_result(result, tmp_path):
    stopped = dataclasses.replace(result, out=Path(shutil.copytree(result, tmp_path / "run")))
    (stopped.out / "summary.json").unlink()
    assert neurochip.resume(stopped).metrics["pulses"] == result.metrics["pulses"]


def test_metrics_do_not_import_matplotlib_or_pandas(result):
    script = (
        "import sys, neurochip; result = neurochip.analyse(sys.argv[1], report=False); "
        "str(result), repr(result); print({'matplotlib', 'pandas', 'jinja2'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script, result], text=True) == "set()\n"
