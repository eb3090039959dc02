"""Reading and resuming runs that a signal, a full disk or divergence interrupted."""

import errno
import json
import os
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
from short_runs import TINY, list_differing_streams

import neurochip
from neurochip.experiment import recording_loop
from neurochip.experiment.recording_loop import record_run
from neurochip.io.recording_writer import RecordingWriter

NETWORKS = Path(__file__).parents[1] / "simulation" / "small_networks.py"
EDITS = [{"at": "9 s", "set": {"conditioning.delay": "20 ms"}}]
CUSTOM_PROTOCOL = """
[tissue]
builder = '{builder}'
[electrodes.wire]
record = "single-unit"
population = "cells"
cell = 0
[chip.events.spike]
input = "wire"
threshold = "-50 uV"
[phases.all]
duration = "3 s"
stimuli = []
"""


@pytest.fixture(scope="module")
def protocol():
    return neurochip.load_protocol("spike-triggered", TINY | {"edits": EDITS})


@pytest.fixture(scope="module")
def uninterrupted_result(protocol, tmp_path_factory):
    return neurochip.run(protocol, out=tmp_path_factory.mktemp("unbroken"), seed=2)


@pytest.fixture(autouse=True)
def _short_chunk_duration(monkeypatch):
    monkeypatch.setattr(recording_loop, "CHUNK_WALL_S", 0.003)


def create_interrupt_callback(time_s):
    return lambda description, completed_s, total_s: (
        completed_s > time_s and signal.raise_signal(signal.SIGINT)
    )


def write_custom_protocol(directory, function):
    shutil.copy(NETWORKS, directory / "mine.py")
    (directory / "mine.toml").write_text(
        CUSTOM_PROTOCOL.format(builder=f"mine.py:{function}"), "utf-8"
    )
    return directory / "mine.toml"


@pytest.mark.parametrize(
    ("stop_s", "is_checkpoint_truncated"), [(1, False), (9.5, False), (5, True)]
)
def test_resume_after_sigint_matches_uninterrupted_run(
    protocol, uninterrupted_result, tmp_path, command, stop_s, is_checkpoint_truncated
):
    with pytest.raises(KeyboardInterrupt, match="neurochip resume"):
        neurochip.run(protocol, out=tmp_path, seed=2, on_progress=create_interrupt_callback(stop_s))
    stopped_s = neurochip.Recording(tmp_path).duration_s
    assert stop_s < stopped_s < 16
    assert "neurochip resume" in command("run", "spike-triggered", "--out", tmp_path)[2]
    assert command("report", tmp_path)[0] == 0
    assert f"{stopped_s:g} of 16 s" in (tmp_path / "report.html").read_text("utf-8")
    if is_checkpoint_truncated:
        os.truncate(tmp_path / "recording" / "checkpoint.npz", 5000)
    assert command("resume", tmp_path)[0] == 0
    assert list_differing_streams(tmp_path, uninterrupted_result.out) == []
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert (
        summary["metrics"]
        == json.loads((uninterrupted_result.out / "summary.json").read_text())["metrics"]
    )
    assert summary.get("resumed_at_s") == (None if is_checkpoint_truncated else stopped_s)
    assert "is finished" in command("resume", tmp_path)[2]


def test_resume_of_complete_recording_skips_simulation(uninterrupted_result, tmp_path, monkeypatch):
    shutil.copytree(uninterrupted_result.out / "recording", tmp_path / "recording")
    monkeypatch.delattr(neurochip.Experiment, "advance")
    neurochip.resume(tmp_path)
    resumed, expected = (
        json.loads((out / "summary.json").read_text())
        for out in (tmp_path, uninterrupted_result.out)
    )
    assert resumed["metrics"] == expected["metrics"]


def test_resume_after_full_disk_matches_uninterrupted_run(
    protocol, uninterrupted_result, tmp_path, monkeypatch
):
    append, free_bytes = RecordingWriter.append, [400_000]

    def append_until_disk_full(self, stream, rows):
        free_bytes[0] -= rows.nbytes
        if free_bytes[0] < 0:
            append(self, stream, rows[: len(rows) // 2])
            raise OSError(errno.ENOSPC, "No space left on device")
        append(self, stream, rows)

    with monkeypatch.context() as patch:
        patch.setattr(RecordingWriter, "append", append_until_disk_full)
        patch.setattr(recording_loop, "CHECKPOINT_WALL_S", 0)
        with pytest.raises(neurochip.NeurochipError, match=r"disk is full.*neurochip resume"):
            neurochip.run(protocol, out=tmp_path, seed=2)
    partial = neurochip.Recording(tmp_path)
    assert 0 < partial.duration_s < 16
    spikes = partial.read_true_spikes(0, partial.duration_s)
    assert np.array_equal(
        spikes, uninterrupted_result.recording.read_true_spikes(0, partial.duration_s)
    )
    neurochip.resume(tmp_path)
    assert list_differing_streams(tmp_path, uninterrupted_result.out) == []


def test_resume_rejects_active_run(protocol, tmp_path):
    with neurochip.Experiment(protocol) as experiment:
        experiment.start_recording(tmp_path)
        with pytest.raises(neurochip.NeurochipError, match="by a run that is"):
            neurochip.resume(tmp_path)


def test_resume_rejects_builder_with_changed_import(tmp_path):
    protocol, out = write_custom_protocol(tmp_path, "build_pacemakers"), tmp_path / "out"
    imported_module = (tmp_path / "mine.py").rename(tmp_path / "imported_builder.py")
    (tmp_path / "mine.py").write_text("from imported_builder import build_pacemakers")
    builders, text = [f"{tmp_path / 'mine.py'}:build_pacemakers"], imported_module.read_text()
    with pytest.raises(KeyboardInterrupt):
        neurochip.run(protocol, out=out, on_progress=create_interrupt_callback(0.005))
    imported_module.write_text(text.replace("9.9999*mV", "5*mV"))
    with pytest.raises(neurochip.NeurochipError, match="one that it imports"):
        neurochip.resume(out, builders=builders)
    imported_module.write_text(text)
    assert len(neurochip.resume(out, builders=builders).recording.true_spikes_s(0)) == 60


def test_resume_requires_trusted_unchanged_builder(tmp_path, command):
    protocol, out = write_custom_protocol(tmp_path, "build_pacemakers"), tmp_path / "out"
    with pytest.raises(KeyboardInterrupt):
        neurochip.run(protocol, out=out, on_progress=create_interrupt_callback(0.005))
    moved = shutil.copy(tmp_path / "mine.py", tmp_path / "moved.py")
    (tmp_path / "mine.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    assert "--builder" in command("resume", out)[2]
    assert "edited" in command("resume", out, "--builder", tmp_path / "mine.py:build_pacemakers")[2]
    assert command("report", out)[0] == 0
    assert command("resume", out, "--builder", f"{moved}:build_pacemakers")[0] == 0
    assert not (tmp_path / "ran").exists()
    assert len(neurochip.Recording(out).true_spikes_s(0)) == 60


def test_diverged_run_leaves_readable_recording(tmp_path, command):
    code, _, error = command(
        "run", write_custom_protocol(tmp_path, "build_divergent"), "--out", tmp_path / "out"
    )
    assert (code, error.count("\n")) == (1, 1)
    assert "'runaway.x' is inf" in error
    recording = neurochip.Recording(tmp_path / "out")
    assert f"t = {recording.duration_s:g} s" in error
    assert len(recording.true_spikes_s(0)) == int(recording.duration_s / 0.05)
    assert command("report", tmp_path / "out")[0] == 0
    assert "resume" not in command("run", "spike-triggered", "--out", tmp_path / "out")[2]


def test_error_omits_temporary_directory(tmp_path):
    protocol = neurochip.load_protocol(write_custom_protocol(tmp_path, "build_divergent"))
    (out := tmp_path / "scratch").mkdir()
    with pytest.raises(neurochip.NeurochipError, match="is inf") as error_info:
        record_run(neurochip.Experiment(protocol), out, is_persistent=False)
    assert "scratch" not in str(error_info.value)


@pytest.mark.parametrize("subcommand", ["check", "run"])
@pytest.mark.parametrize(
    ("function", "cause"), [("build_misspelled", '"tua"'), ("build_oversized", "GB of memory")]
)
def test_invalid_network_prints_one_error_line(
    tmp_path, monkeypatch, command, subcommand, function, cause
):
    monkeypatch.chdir(tmp_path)
    code, _, error = command(subcommand, write_custom_protocol(tmp_path, function))
    assert (code, error.count("\n"), cause in error) == (1, 1, True)
    assert not (tmp_path / "runs").exists()


def test_calibration_error_names_keys_and_omits_resume_hint(tmp_path, command):
    out, noisy_arguments = tmp_path / "out", ["spike-triggered", "--set", "unit.noise=500uV"]
    short_run_options = [
        part for key, value in TINY.items() for part in ("--set", f"{key}={value}")
    ]
    for calibration, keys in {
        "2s": "`calibration`,",
        "4s": "`calibration` and `phases.settle.duration`,",
        "9s": "`phases.settle.duration`,",
    }.items():
        shutil.rmtree(out, ignore_errors=True)
        error = command(
            "run",
            *noisy_arguments,
            *short_run_options,
            "--set",
            f"calibration={calibration}",
            "--out",
            out,
        )[2]
        assert f"lengthen {keys}" in error
        assert ("chip.events.spike.threshold" in error, "None" in error) == (True, False)
    error = command("run", *noisy_arguments, "--out", out)[2]
    assert ("never overwritten" in error, "neurochip resume" in error) == (True, False)


DATA_READING_BUILDER = """
from pathlib import Path
from small import build_pacemakers
def build(files):
    paths = Path("level.txt"), Path(__file__).parent / files[0]
    with (Path(__file__).parent / "builds.log").open("a") as log:
        log.write("built")
    network = build_pacemakers()
    network["cells"].v_[1:3] = [float(path.read_text()) / 1000 for path in paths]
    return network
"""


@pytest.mark.parametrize("name", ["level.txt", "code/listed.txt"])
def test_resume_rejects_changed_data_file_and_ignores_log(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    (code := tmp_path / "code").mkdir()
    path = write_custom_protocol(code, "build")
    (code / "mine.py").rename(code / "small.py")
    (code / "mine.py").write_text(DATA_READING_BUILDER)
    for data_file in ("level.txt", "code/listed.txt"):
        Path(data_file).write_text("1")
    protocol = neurochip.load_protocol(path, {"tissue.arguments": {"files": ["listed.txt"]}})
    with pytest.raises(KeyboardInterrupt):
        neurochip.run(protocol, out="out", on_progress=create_interrupt_callback(0.005))
    Path(name).write_text("2")
    with pytest.raises(neurochip.NeurochipError, match=rf"{Path(name).name}.*has changed"):
        neurochip.resume("out", builders=["code/mine.py:build"])
    Path(name).write_text("1")
    resumed = neurochip.resume("out", builders=["code/mine.py:build"])
    assert len(resumed.recording.true_spikes_s(0)) == 60


@pytest.mark.parametrize("has_checkpoint", [True, False])
def test_resume_applies_callback_edits_once(protocol, tmp_path, has_checkpoint):
    def add_current(experiment):
        if experiment.simulation.tick in (85_000, 110_000):
            current_ua = experiment.protocol.chip.stimuli["conditioning"].current_ua
            experiment.change({"conditioning.current": f"{current_ua + 5} uA"})

    checkpoint = tmp_path / "recording" / "checkpoint.npz"
    with pytest.raises(KeyboardInterrupt):
        neurochip.run(
            protocol, out=tmp_path, on_frame=[add_current], on_progress=create_interrupt_callback(9)
        )
    first_checkpoint = checkpoint.read_bytes()
    with pytest.raises(KeyboardInterrupt):
        neurochip.resume(
            tmp_path, on_frame=[add_current], on_progress=create_interrupt_callback(11)
        )
    checkpoint.write_bytes(first_checkpoint if has_checkpoint else b"")  # as after SIGKILL
    recording = neurochip.resume(tmp_path, on_frame=[add_current]).recording
    changes = [(c["time_s"], c["new"]) for c in recording.read_changes() if "current" in c["key"]]
    assert changes == [(8.5, 45), (11, 50)]
    assert len(recording.about["protocol"]["edits"]) == 3


def test_sigint_before_replay_omits_temporary_directory(protocol, tmp_path):
    with pytest.raises(KeyboardInterrupt, match="repeat the command"):
        neurochip.run(
            protocol, out=tmp_path, control="replay", on_progress=create_interrupt_callback(1)
        )


@pytest.mark.parametrize("exception", [KeyboardInterrupt(), OSError(errno.ENOSPC, "No space")])
def test_interrupted_report_error_gives_recorded_duration(
    uninterrupted_result, tmp_path, exception
):
    def raise_exception(*_):
        raise exception

    shutil.copytree(uninterrupted_result.out / "recording", tmp_path / "recording")
    with pytest.raises((KeyboardInterrupt, neurochip.NeurochipError), match="16 s are recorded"):
        neurochip.resume(tmp_path, on_progress=raise_exception)
