"""The figures, tables, displays and paths of results, compared with the files that they write."""

import os
import pickle
import tomllib

import numpy as np
import pandas as pd
import pytest
from builder_files import write_builder
from chip_signals import RATE_HZ, simulate_recording
from scipy.io import wavfile

import neurochip
from neurochip.protocol.compare_decoders import compare_decoders
from neurochip.protocol.compare_decoders_loop import compare_in_loop
from neurochip.protocol.detect import detect
from neurochip.protocol.sta import analyse_files
from neurochip.report.sta import write_results


def assert_matches_report(result, directory):
    """Assert that `result` has each figure and table of its page, and both short displays."""
    page, figures = (directory / "report.html").read_text("utf-8"), result.plot()
    assert len(figures) == page.count("<img") > 0
    assert all(figure.curves for figure in figures.values())
    curve_names = {name for figure in figures.values() for name, _ in figure.curves}
    assert len(result.tables) == page.count("<table") + len(curve_names)
    assert "<img" in result._repr_html_()
    assert len(repr(result).splitlines()) == 1 < len(str(result).splitlines())


def test_sweep_result_has_numeric_tables_and_is_path(tmp_path):
    document = tomllib.loads(write_builder(tmp_path).read_text())
    document["tissue"]["builder"] = f"{tmp_path / 'network.py'}:build"
    arguments = document, {"spike.threshold": ["-50 uV", "-60 uV"]}
    first = neurochip.sweep(*arguments, seeds=2, jobs=1, out=tmp_path / "out")
    result = neurochip.sweep(*arguments, seeds=3, jobs=1, out=first)
    assert (result.new_runs, os.fspath(result)) == (2, str(tmp_path / "out"))
    assert_matches_report(result, result.out)
    assert str(pickle.loads(pickle.dumps(result))) == str(result)
    runs = pd.read_csv(result.out / "results.csv")
    pd.testing.assert_frame_equal(result.tables["runs"].iloc[:, 1:], runs.iloc[:, 1:])
    assert result.tables["runs"]["spike.threshold_uV"].tolist() == [-60] * 3 + [-50] * 3
    for metric in runs.columns[3:]:
        expected = runs.groupby("spike.threshold", sort=False)[metric].mean()
        np.testing.assert_allclose(result.tables[metric]["mean"], expected)


def test_controller_comparison_tables_match_csv_files(tmp_path):
    options = {"changes": {"bridge.duration": "10 s"}, "seeds": 1, "jobs": 1, "out": tmp_path}
    result = neurochip.compare_controllers("adaptive-fes", ["fixed", "pi"], **options)
    assert_matches_report(result, tmp_path)
    assert os.fspath(result) == str(tmp_path)
    for name in ("summary", "curves"):
        expected = pd.read_csv(tmp_path / f"{name}.csv")
        pd.testing.assert_frame_equal(result.tables[name], expected)
    runs = pd.read_csv(tmp_path / "results.csv", index_col="controller.kind")
    means = result.tables["other_metrics"].set_index("metric")
    np.testing.assert_allclose(means["pi"], runs.loc["pi", means.index].astype(float))


@pytest.mark.parametrize("has_labels", [False, True])
def test_decoder_comparison_tables_match_csv_files(tmp_path, has_labels):
    generator = np.random.default_rng(0)
    velocity = generator.normal(size=(200, 2))
    counts = generator.poisson(np.exp(1 + velocity @ generator.normal(0, 0.5, (2, 8))))
    targets = np.where(velocity[:, 0] > 0, "right", "left") if has_labels else velocity
    decoders = ["lvq", "lda"] if has_labels else ["moe", "wiener"]
    result = compare_decoders(counts, targets, decoders, folds=2, jobs=1)
    assert_matches_report(result, result.write_results("data", tmp_path))
    pd.testing.assert_frame_equal(result.tables["scores"], pd.read_csv(tmp_path / "results.csv"))
    curves = pd.read_csv(tmp_path / "curves.csv")
    pd.testing.assert_frame_equal(result.tables["curves"].iloc[:, :4], curves.iloc[:, :4])
    lost = result.tables["curves"].query("varied == 'lost_share'")
    assert set(lost.x_unit) == {"%"}
    np.testing.assert_allclose(lost.x, 100 * lost.level)
    if has_labels:
        fractions = result.tables["confusions"].set_index(["decoder", "actual", "decoded"])
        predicted = result.results["lda"].predicted[targets == "left"]
        assert fractions["fraction"]["lda", "left", "right"] == np.mean(predicted == "right")


def test_loop_comparison_tables_match_csv_files(tmp_path):
    changes = {"calibrate.duration": "30 s", "control.duration": "20 s"}
    protocol = neurochip.load_protocol("cursor", changes)
    result = compare_in_loop(protocol, ["wiener"], seeds=2, folds=2, jobs=1)
    assert_matches_report(result, result.write_results("cursor", tmp_path))
    expected = pd.read_csv(tmp_path / "runs.csv").groupby("decoder")["success_percent"].mean()
    means = result.tables["closed_loop"].query("metric == 'success_percent'")
    assert means.set_index("decoder")["mean"].to_dict() == pytest.approx(expected.to_dict())
    assert expected["wiener"] > expected["wiener, shuffled"]


def test_detection_tables_match_event_file(tmp_path):
    wavfile.write(tmp_path / "wire.wav", RATE_HZ, simulate_recording(0, 12, 6)[0].astype(np.int16))
    result = detect(tmp_path / "wire.wav", tmp_path / "out")
    assert_matches_report(result, tmp_path / "out")
    events, tables = pd.read_csv(os.path.join(result, "events.csv")), result.tables
    assert tables["signals"]["events"].tolist() == [len(events)]
    assert tables["rates"].eval("rate_hz * (stop_s - start_s)").sum() == pytest.approx(len(events))
    times_s = events["time_s"][events["time_s"].between(*tables["traces"]["time_s"].iloc[[0, -1]])]
    np.testing.assert_allclose(tables["trace_marks"].query("kind == 'event'")["time_s"], times_s)


def test_file_analysis_tables_match_csv_files(tmp_path):
    spike_samples = np.arange(500, 39_000, 100)
    emg = np.random.default_rng(0).normal(size=40_000)
    emg[spike_samples[:, None] + np.arange(6, 17)] *= 1.5
    np.savez(tmp_path / "data.npz", emg=emg, fs=1000)
    np.savetxt(tmp_path / "spikes.csv", spike_samples / 1000, header="time_s", comments="")
    result = analyse_files(tmp_path / "spikes.csv", tmp_path / "data.npz")
    assert_matches_report(result, write_results(result, tmp_path / "out"))
    expected = pd.read_csv(tmp_path / "out" / "effects.csv")
    np.testing.assert_allclose(result.tables["effects"]["mpi_percent"], expected["mpi"])
