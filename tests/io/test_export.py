"""Exports are read with third-party libraries, and compared with the `Recording` methods."""

import csv
import os
import re
import shutil
import signal
import subprocess
import sys
import warnings

import numpy as np
import pandas as pd
import pynapple
import pynwb
import pytest
import scipy.io
from neo.io import NeoMatlabIO
from nwbinspector import Importance, inspect_nwbfile, load_config
from short_runs import TINY

import neurochip
from neurochip.common.csv_writer import CsvWriter
from neurochip.experiment.recording_loop import record_run
from neurochip.io.dataset import read_dataset
from neurochip.io.export import tables as export_tables
from neurochip.io.export.hdf5_file import DeferredErrorFile
from neurochip.io.output_directory import create_output_directory
from neurochip.io.recording_header import read_header, write_header
from neurochip.io.spikes import read_trains
from neurochip.io.voltage import open_voltage
from neurochip.schema.loader import read_document
from neurochip.schema.parser import parse_protocol

SPECIAL_PHASE_NAME = "=après/1: <b>"
TRIAL_DTYPE = [("start_s", "f8"), ("stop_s", "f8"), ("target", "f4", 2), ("success", "?")]
FRAME_DTYPE = [("time_s", "f8"), ("cursor", "f4", 2), ("dopamine", "f4")]


@pytest.fixture(autouse=True, scope="module")
def _small_blocks():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(export_tables, "BLOCK_BYTES", 6000)
        yield


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """A 36 s run: settle 4 s, before 4 s, condition 16 s (10 s with all spikes), test 12 s."""

    def store_task_rows(experiment):
        now_s = experiment.simulation.time_s
        experiment.store_rows("frames", np.array([(now_s, (now_s, -1), 0.5)], FRAME_DTYPE))
        if now_s % 2 == 0:
            experiment.store_rows(
                "trials", np.array([(now_s - 1.5, now_s, (1, 0), now_s > 9)], TRIAL_DTYPE)
            )

    document = read_document("spike-triggered")
    document["phases"][SPECIAL_PHASE_NAME] = document["phases"].pop("after")
    changes = {key.replace("after", SPECIAL_PHASE_NAME): value for key, value in TINY.items()}
    changes |= {"condition.duration": "16 s", f"{SPECIAL_PHASE_NAME}.duration": "12 s"}
    changes |= {"edits": [{"at": "9 s", "set": {"conditioning.current": "30 uA"}}]}
    experiment = neurochip.Experiment(parse_protocol(document, changes), seed=3)
    experiment.on_frame.append(store_task_rows)
    record_run(experiment, out := tmp_path_factory.mktemp("résultats 1"))
    return out


@pytest.fixture(scope="module")
def nwb_path(run, tmp_path_factory):
    return neurochip.export(run, tmp_path_factory.mktemp("nwb") / "run.nwb")


@pytest.fixture(scope="module")
def mat_path(run, tmp_path_factory):
    return neurochip.export(run, tmp_path_factory.mktemp("mat") / "run.mat")


def list_inspector_errors(path):
    messages = inspect_nwbfile(
        path, config=load_config("dandi"), importance_threshold=Importance.CRITICAL
    )
    return [f"{message.check_function_name}: {message.message}" for message in messages]


def test_nwb_passes_inspector_and_loads_in_pynapple(run, command, tmp_path):
    path, recording = tmp_path / "new" / "a run.nwb", neurochip.Recording(run)
    assert command("export", run, path)[0] == 0
    assert list_inspector_errors(path) == []
    with warnings.catch_warnings(action="ignore"):  # of phases that touch, and of silent cells
        nwb = pynapple.load_file(str(path))
        epochs, cells = nwb["epochs"], nwb["true_spikes"]
    assert (list(epochs.phase), list(epochs.start)) == (list(recording.phases), [0, 4, 8, 24])
    assert nwb["units"][0].t == pytest.approx(recording.events_s("spike"), abs=1e-9)
    assert nwb["pulses"].t == pytest.approx(recording.pulses_s(), abs=1e-9)
    rows = nwb.nwb.processing["chip"]["pulses"].to_dataframe()
    assert rows["stimulus"].to_dict() == neurochip.to_pandas(run, "pulses")["stimulus"].to_dict()
    pulses = nwb["pulses_conditioning"]
    assert pulses.t == pytest.approx(recording.pulses_s("conditioning"), abs=1e-9)
    assert (pulses.d[0], pulses.d[-1]) == (40, 30)
    for name, contact in [("voltage_before", "B"), ("emg_=après-1- <b>", "emg-B")]:
        signal = recording.signal(contact, "before" if contact == "B" else SPECIAL_PHASE_NAME)
        assert nwb[name].metadata["contact"].iloc[1] == contact
        np.testing.assert_allclose(nwb[name].d[:, 1], signal.uv, rtol=1e-6)
        assert nwb[name].t[:2] == pytest.approx(signal.start_s + np.array([0, 1 / 5000]))
    assert cells[0].t == pytest.approx(recording.true_spikes_s(0), abs=1e-9)
    assert list(nwb["trials"].end) == list(range(2, 38, 2))
    assert nwb["trials"].success.sum() == 14
    assert nwb["frames_cursor"].d[:, 0] == pytest.approx(0.02 * np.arange(1, 1801))
    assert "true_frames_dopamine" in nwb


def test_nwb_true_spike_tables_are_complete(run, nwb_path):
    recording = neurochip.Recording(run)
    with pynwb.NWBHDF5IO(nwb_path) as io:
        module = io.read().processing["ground_truth"]
        assert module["true_spikes"].description.startswith("Ground truth")
        tables = [module[f"true_spikes{suffix}"].to_dataframe() for suffix in ("", "_1", "_2")]
    always_kept, first, second = tables
    intervals = [np.unique(table["obs_intervals"].tolist(), axis=0).tolist() for table in tables]
    assert intervals == [[[[0, 36]]], [[[0, 18]]], [[[24, 36]]]]
    assert list(always_kept.index) == recording.about["watched"]
    assert first["populations"][0] == "cortex; A; A-excitatory"
    # The loop counts every spike, stored or not; rows 0 to 4 are at 0, 4, 8, 24 and 36 s.
    spike_counts = recording.read_stream("spike_counts")
    assert [times_s.searchsorted(8) for times_s in first["spike_times"]] == list(spike_counts[2])
    assert list(second["spike_times"].map(len)) == list(spike_counts[4] - spike_counts[3])
    assert list(always_kept["spike_times"].map(len)) == list(spike_counts[4][always_kept.index])
    others = [table["spike_times"][~table["always_kept"]] for table in (first, second)]
    spike_count = sum(column.map(len).sum() for column in [always_kept["spike_times"], *others])
    assert spike_count == len(recording.read_stream("spikes"))


@pytest.mark.filterwarnings("ignore")  # pynapple warns of silent cells
def test_pynapple_rates_match_spike_counts(run, nwb_path):
    nwb, recording = pynapple.load_file(str(nwb_path)), neurochip.Recording(run)
    spike_counts = recording.read_stream("spike_counts")
    expected_hz = {
        "true_spikes": spike_counts[4][recording.about["watched"]] / 36,
        "true_spikes_1": np.bincount(recording.read_true_spikes(0, 18)["cell"], minlength=360) / 18,
        "true_spikes_2": (spike_counts[4] - spike_counts[3]) / 12,
    }
    groups = {key for key in list(nwb.keys()) if nwb.data[key]["type"] == "TsGroup"}
    assert groups == {"units", *expected_hz}
    for name, rates_hz in expected_hz.items():
        assert np.nan_to_num(nwb[name].rates) == pytest.approx(rates_hz, rel=0.02)


def test_nwb_tables_match_dataframes(run, nwb_path):
    renamed = {"start_time": "start_s", "stop_time": "stop_s", "onset_times": "time_s"}
    with pynwb.NWBHDF5IO(nwb_path) as io:
        file = io.read()
        tables = dict(file.processing["chip"].data_interfaces) | {"trials": file.trials}
        tables |= {name: file.processing["ground_truth"][name] for name in ["true_cells"]}
        assert {"events", "triggers", "pulses", "blanked", "changes"} < tables.keys()
        for name, table in tables.items():
            saved = table.to_dataframe().rename(columns=renamed).reset_index(drop=True)
            expected = neurochip.to_pandas(run, name)
            pd.testing.assert_frame_equal(saved, expected, check_dtype=False, check_like=True)


def test_mat_tables_match_dataframes(run, mat_path):
    saved = scipy.io.loadmat(mat_path, simplify_cells=True)
    assert list(saved["tables"]) == list(export_tables.create_tables(neurochip.Recording(run)))
    for name, columns in saved["tables"].items():
        expected = neurochip.to_pandas(run, name)
        assert list(saved["column_names"][name]) == list(expected)
        for (field, values), column in zip(columns.items(), expected, strict=True):
            assert re.fullmatch(r"[A-Za-z]\w{0,62}", field, re.ASCII)
            values = np.atleast_1d(values)
            values = np.strings.rstrip(values) if values.dtype.kind == "U" else values
            assert values.tolist() == expected[column].tolist()
    assert saved["tables"]["pulses"]["current_ua"].min() == 30
    names = saved["block"]["segments"][1]["analogsignals"][0]["annotations"]["channel_names"]
    assert [name.rstrip() for name in names] == [*"ABC", "emg-A", "emg-B", "emg-C"]


FULL_DISK_SCRIPT = """
import resource, sys
from neurochip.cli import main
from neurochip.io.export import tables as export_tables
export_tables.BLOCK_BYTES = 20_000
run, directory, nwb_bytes = sys.argv[1], sys.argv[2], int(sys.argv[3])
cases = [("run.nwb", limit) for limit in (100, 50_000, nwb_bytes // 2, nwb_bytes * 9 // 10)]
for name, limit in [*cases, ("run.mat", 500_000), ("tables", 50_000), ("pulses.csv", 100)]:
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, resource.RLIM_INFINITY))
    try:
        main(["export", run, f"{directory}/{name}"])
    except SystemExit as stop:
        print(stop.code)
"""


@pytest.mark.skipif(os.name != "posix", reason="needs RLIMIT_FSIZE")
def test_export_to_full_disk_reports_error_and_cleans_up(run, nwb_path, tmp_path):
    arguments = [run, tmp_path, str(nwb_path.stat().st_size)]
    process = subprocess.run(
        [sys.executable, "-B", "-c", FULL_DISK_SCRIPT, *arguments],
        capture_output=True,
        text=True,
        check=False,
    )
    assert (process.returncode, process.stdout.split()) == (0, ["1"] * 7), process.stderr
    assert [line[:23] for line in process.stderr.splitlines()] == ["Error: The disk is full"] * 7
    assert list(tmp_path.iterdir()) == []


def test_interrupted_hdf5_export_cleans_up(run, tmp_path, monkeypatch):
    write = DeferredErrorFile.write

    def interrupt_first_write(file, content):
        monkeypatch.setattr(DeferredErrorFile, "write", write)
        signal.raise_signal(signal.SIGINT)
        return write(file, content)

    monkeypatch.setattr(DeferredErrorFile, "write", interrupt_first_write)
    with pytest.raises(KeyboardInterrupt):
        neurochip.export(run, tmp_path / "run.nwb")
    assert list(tmp_path.iterdir()) == []


def test_concurrent_export_to_same_path_is_rejected(run, command, tmp_path, monkeypatch):
    target, write_rows, results = tmp_path / "phases.csv", CsvWriter.write_rows, []

    def start_concurrent_export(writer, rows):
        monkeypatch.setattr(CsvWriter, "write_rows", write_rows)
        results.append(command("export", run, target, "--table", "pulses"))
        write_rows(writer, rows)

    monkeypatch.setattr(CsvWriter, "write_rows", start_concurrent_export)
    neurochip.export(run, target)
    assert results == [(1, "", f"Error: '{target}' is being written by another command\n")]
    assert len(pd.read_csv(target)) == 4


def test_csv_matches_dataframes_and_escapes_formulas(run, command, tmp_path):
    assert command("export", run, tmp_path / "tables")[0] == 0
    for name in ("pulses", "triggers", "trials", "true_spikes", "true_weights", "changes"):
        saved, frame = (
            pd.read_csv(tmp_path / "tables" / f"{name}.csv"),
            neurochip.to_pandas(run, name),
        )
        assert len(frame)
        if name != "changes":
            pd.testing.assert_frame_equal(saved, frame, check_dtype=False)
    with (tmp_path / "tables" / "phases.csv").open(encoding="utf-8", newline="") as file:
        assert list(csv.reader(file))[-1] == ["24.0", "36.0", f"'{SPECIAL_PHASE_NAME}", "test"]
    pulses = neurochip.to_pandas(run, "pulses").set_index(["stimulus", "cause"]).sort_index()
    assert pulses.loc["test-B", "timetable"]["time_s"].iloc[0] == pytest.approx(4.3)
    triggered = pulses.loc["conditioning", "spike"]
    assert (triggered["time_s"] - triggered["trigger_s"]).to_numpy() == pytest.approx(0.01)
    assert command("export", run, tmp_path / "v.csv", "--table", "signals.before")[0] == 0
    expected_uv = neurochip.Recording(run).signal("emg-A", "before").uv
    np.testing.assert_allclose(pd.read_csv(tmp_path / "v.csv")["emg-A_uv"], expected_uv, rtol=1e-6)


def test_neo_objects_have_units_and_spans(run, mat_path):
    recording = neurochip.Recording(run)
    saved = NeoMatlabIO(str(mat_path)).read_block()
    for block in (neurochip.to_neo(run, ground_truth=True), saved):
        _, before, condition, _ = block.segments
        signal = before.analogsignals[0]
        assert float(signal.sampling_rate.rescale("kHz")) == 5
        expected_mv = recording.signal("C", "before").uv / 1000
        np.testing.assert_allclose(signal.rescale("mV").magnitude[:, 2], expected_mv, rtol=1e-5)
        detected, watched, other = (condition.spiketrains[k] for k in (0, 1, 201))
        assert detected.magnitude.tolist() == recording.events_s("spike", "condition").tolist()
        assert (float(watched.t_stop), float(other.t_stop), other.name) == (24, 18, "true cell 200")
        assert len(condition.events[0]) == len(recording.read_pulses(phase="condition"))
    assert len(neurochip.to_neo(run, "before").segments[0].spiketrains) == 1


@pytest.mark.parametrize("duration_s", [0.01, 5.5])
def test_export_of_killed_run_stops_at_last_flush(run, tmp_path, duration_s):
    truncated = shutil.copytree(run, tmp_path / "cut")
    header = read_header(truncated / "recording")
    write_header(truncated / "recording", header | {"tick": round(duration_s * 10_000)})
    assert list_inspector_errors(neurochip.export(truncated, tmp_path / "cut.nwb")) == []
    for name in ("pulses", "true_spikes", "frames", "excerpt.settle", "changes"):
        assert (neurochip.to_pandas(truncated, name)["time_s"] <= duration_s).all()
    neurochip.export(truncated, tmp_path / "cut.mat")
    neurochip.export(truncated, tmp_path / "tables")


def test_rejected_export_leaves_files_unchanged(run, command, tmp_path):
    (tmp_path / "old.nwb").write_text("mine")
    for arguments, message in [
        ((run, tmp_path / "old.nwb"), "never overwritten"),
        ((run, tmp_path), "already holds something"),
        ((run, tmp_path / "run.xlsx"), "give FILE.nwb"),
        ((run, tmp_path / "run.csv"), "choose one of phases"),
        ((tmp_path, tmp_path / "run.nwb"), "holds no recording"),
    ]:
        code, _, error = command("export", *arguments)
        assert (code, message in error) == (1, True)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("old.nwb", "mine")]


class RunPath:
    """An `os.PathLike` that is neither a `str` nor a `Path`, as a run's result is."""

    def __init__(self, path):
        self._path = path

    def __fspath__(self):
        return str(self._path)


def test_path_arguments_accept_path_like(run, tmp_path):
    path_like, pulses_s = RunPath(run), neurochip.Recording(run).pulses_s("conditioning")
    assert neurochip.Recording(path_like).duration_s == 36
    assert neurochip.export(path_like, RunPath(tmp_path / "phases.csv")) == tmp_path / "phases.csv"
    assert len(neurochip.to_pandas(path_like, "phases")) == 4
    assert len(neurochip.to_neo(path_like).segments) == 4
    assert open_voltage(path_like, "B.before").rate_hz == 5000
    assert np.array_equal(read_trains(path_like)[1].times, pulses_s)
    (tmp_path / "rows.csv").write_text("unit,x\n3,0.5\n1,-0.5\n2,0.25\n")
    assert read_dataset(RunPath(tmp_path / "rows.csv")).target_names == ["x"]
    with pytest.raises(neurochip.NeurochipError, match=re.escape(f"'{run}' is not empty")):
        create_output_directory(path_like, "run")
