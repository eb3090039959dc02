"""A damaged recording gives the undamaged result or an error that names the damaged file."""

import collections
import contextlib
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from short_runs import TINY, list_differing_streams

import neurochip
from neurochip.experiment.recording_loop import record_run
from neurochip.gui.session.playback import PlaybackSession
from neurochip.io.checkpoint import get_checkpoint_path, load_checkpoint, save_checkpoint
from neurochip.io.recording_header import DamagedRecordingError
from neurochip.measures.run_analysis import RunAnalysis

ARCHIVES = Path(__file__).parent / "stored"


def unpack_runs(version, directory):
    shutil.unpack_archive(ARCHIVES / f"format-{version}.zip", directory)
    return {path.name: path for path in sorted(directory.iterdir())}


@contextlib.contextmanager
def damage_file(path, kind, generator):
    """Truncate `path`, zero up to 4 kB of it, flip a bit or delete it; then restore it."""
    original = path.read_bytes()
    content, offset = bytearray(original), generator.integers(len(original))
    if kind == "truncate":
        del content[offset:]
    elif kind == "zero":
        stop = min(offset + generator.integers(1, 4097), len(content))
        content[offset:stop] = bytes(int(stop - offset))
    elif kind == "flip":
        content[offset] ^= 1 << int(generator.integers(8))
    path.unlink()
    if kind != "delete":
        path.write_bytes(content)
    try:
        yield content != original or kind == "delete"
    finally:
        path.unlink(missing_ok=True)
        path.write_bytes(original)


def iter_random_damage(runs, count, seed):
    generator = np.random.default_rng(seed)
    for index in range(count):
        run = runs[index % len(runs)]
        paths = sorted(path for path in (run / "recording").iterdir() if path.stat().st_size)
        path = paths[generator.integers(len(paths))]
        path = path if index % 10 else run / "recording" / "header.json"
        kind = generator.choice(["truncate", "zero", "flip", "delete"])
        with damage_file(path, kind, generator) as is_changed:
            yield run, path, is_changed


def test_random_damage_preserves_metrics_or_raises(tmp_path):
    runs = list(unpack_runs(2, tmp_path).values())
    expected = {run: RunAnalysis(neurochip.Recording(run)).metrics for run in runs}
    outcomes = collections.Counter()
    for run, path, is_changed in iter_random_damage(runs, 200, seed=1):
        try:
            metrics = RunAnalysis(neurochip.Recording(run)).metrics
        except DamagedRecordingError as error:
            message = str(error)
        else:
            message = None
            np.testing.assert_equal(metrics, expected[run])
        assert message is None or (path.stem in message and "\n" not in message)
        outcomes["message" if message else "same metrics"] += 1
        if is_changed and not (message or path.suffix == ".json"):
            with pytest.raises(DamagedRecordingError, match=path.stem):
                neurochip.Recording(run).verify()
    print(dict(outcomes))
    assert min(outcomes["message"], outcomes["same metrics"]) > 20


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("stream", ["pulses", "events", "spikes", "signals-1"])
def test_commands_report_truncated_stream(tmp_path, command, version, stream):
    run = unpack_runs(version, tmp_path / "runs")["spike-triggered"]
    reader = neurochip.Recording(run).open_stream(stream)
    os.truncate(run / "recording" / f"{stream}.bin", len(reader) // 2 * reader.row_bytes)
    for arguments in [("report", run), ("export", run, tmp_path / "run.mat")]:
        exit_code, _, error = command(*arguments)
        assert (exit_code, error.count("\n")) == (1, 1)
        assert f"'{stream}' stream is damaged" in error
    assert [path.name for path in tmp_path.iterdir()] == ["runs"]


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("key", ["seed", "protocol", "control", "phases", "units", "rate_hz"])
def test_missing_header_key_reports_damage(tmp_path, command, version, key):
    run = unpack_runs(version, tmp_path)["spike-triggered"]
    path = run / "recording" / "header.json"
    header = json.loads(path.read_text())
    del header["about"][key]
    path.write_text(json.dumps(header))
    exit_code, _, error = command("report", run)
    assert (exit_code, error.count("\n")) == (1, 1)
    assert error.startswith("Error: The recording's header is damaged")


@pytest.mark.parametrize(
    "stream",
    [
        *("progress", "triggers", "summaries", "spike_counts", "weights-0", "cells"),
        *("excerpt-1", "frames", "changes", "blanked"),
    ],
)
def test_format_1_detects_truncation_from_other_streams(tmp_path, stream):
    run = unpack_runs(1, tmp_path)["adaptive-fes"]
    reader = neurochip.Recording(run).open_stream(stream)
    os.truncate(run / "recording" / f"{stream}.bin", len(reader) // 2 * reader.row_bytes)
    with pytest.raises(DamagedRecordingError, match=f"'{stream}' stream"):
        neurochip.Recording(run).read_stream(stream)


@pytest.mark.parametrize("stream", ["spikes", "events", "pulses", "frames", "changes"])
def test_format_1_detects_zeroed_sector(tmp_path, stream):
    run = unpack_runs(1, tmp_path)["adaptive-fes"]
    with (run / "recording" / f"{stream}.bin").open("r+b") as file:
        file.seek(512)
        file.write(bytes(512))
    with pytest.raises(DamagedRecordingError, match=f"'{stream}' stream"):
        neurochip.Recording(run).read_stream(stream)


def test_killed_format_1_run_opens_with_partial_rows(tmp_path):
    run = unpack_runs(1, tmp_path)["spike-triggered"]
    (run / "summary.json").unlink()
    np.array([20_000]).tofile(run / "recording" / "progress.bin")
    os.truncate(run / "recording" / "signals-3.bin", 101)
    recording = neurochip.Recording(run)
    recording.verify()
    assert (recording.duration_s, len(recording.read_stream("signals-3"))) == (2, 8)


def test_playback_verifies_only_requested_rows(tmp_path):
    run = unpack_runs(2, tmp_path)["adaptive-fes"]
    name = neurochip.Recording(run).about["excerpt_inputs"][0]
    with (run / "recording" / "excerpt-0.bin").open("r+b") as file:
        file.seek(-100, os.SEEK_END)
        file.write(bytes(100))
    playback = PlaybackSession(run)
    assert len(playback.read_raw_trace(name, 0.1, 0.2).uv) == 2000
    with pytest.raises(DamagedRecordingError, match="'excerpt-0' stream"):
        playback.read_raw_trace(name, 0.9, 1.0)


@pytest.mark.parametrize("damage", ["missing array", "changed array", "flip", "truncate"])
def test_damaged_checkpoint_is_not_loaded(tmp_path, caplog, damage):
    snapshot = {"first": np.arange(5000), "second": np.ones(3, "i1, f8")}
    save_checkpoint(tmp_path, snapshot)
    np.testing.assert_equal(load_checkpoint(tmp_path), snapshot)
    path = get_checkpoint_path(tmp_path)
    with np.load(path) as archive:
        arrays = dict(archive)
    with contextlib.ExitStack() as stack:
        if damage == "missing array":
            np.savez(path, **{key: array for key, array in arrays.items() if key != "second"})
        elif damage == "changed array":
            np.savez(path, **arrays | {"first": np.arange(4999)})
        else:
            stack.enter_context(damage_file(path, damage, np.random.default_rng(0)))
        assert load_checkpoint(tmp_path) is None
    assert "checkpoint.npz' is damaged" in caplog.text


def test_resume_restarts_after_stream_damage(tmp_path, caplog):
    protocol = neurochip.load_protocol("spike-triggered", TINY)
    (reference := tmp_path / "reference").mkdir()
    record_run(neurochip.Experiment(protocol), reference)
    with neurochip.Experiment(protocol) as experiment:
        experiment.start_recording(tmp_path)
        experiment.advance(50_000)
        save_checkpoint(tmp_path, experiment.snapshot())
    with (tmp_path / "recording" / "spikes.bin").open("r+b") as file:
        file.write(bytes(512))
    assert neurochip.resume(tmp_path).resumed_at_s == 0
    assert "'spikes' stream is damaged" in caplog.text
    assert list_differing_streams(tmp_path, reference) == []
    neurochip.Recording(tmp_path).verify()


def test_format_1_warns_on_summary_mismatch(tmp_path):
    run = unpack_runs(1, tmp_path)["spike-triggered"]

    def list_warnings():
        return [
            text for text in RunAnalysis(neurochip.Recording(run)).warnings if "summary" in text
        ]

    assert list_warnings() == []
    pulses = np.array(neurochip.Recording(run).read_pulses())
    pulses["crossing"] -= 20
    pulses.tofile(run / "recording" / "pulses.bin")
    assert "crossing_to_pulse_ms is" in list_warnings()[0]


def test_killed_format_1_run_reports_at_any_recorded_length(tmp_path):
    run = unpack_runs(1, tmp_path)["spike-triggered"]
    (run / "summary.json").unlink()
    recording = neurochip.Recording(run)
    crossings = recording.read_stream("events")["crossing"] * recording.tick_hz // recording.rate_hz
    for tick in (100, int(crossings[0]), int(crossings[len(crossings) // 2]) + 1):
        np.array([tick]).tofile(run / "recording" / "progress.bin")
        assert neurochip.analyse(run).simulated_s == tick / recording.tick_hz


@pytest.mark.parametrize("is_persistent", [True, False])
def test_fsync_only_for_persistent_recording(tmp_path, monkeypatch, is_persistent):
    experiment = neurochip.Experiment(neurochip.load_protocol("spike-triggered", TINY))
    synced = []
    monkeypatch.setattr(os, "fsync", synced.append)
    record_run(experiment, tmp_path, is_persistent=is_persistent)
    assert bool(synced) == is_persistent
    neurochip.Recording(tmp_path).verify()


def test_format_1_detects_overlapping_blanked_intervals(tmp_path):
    run = unpack_runs(1, tmp_path)["spike-triggered"]
    blanked = np.array(neurochip.Recording(run).read_stream("blanked"))
    blanked["start"][-1] = 0
    blanked.tofile(run / "recording" / "blanked.bin")
    with pytest.raises(DamagedRecordingError, match="'blanked' stream"):
        neurochip.Recording(run).read_stream("blanked")
