"""Recordings that earlier releases wrote. Never rewrite these files: add one for a new format."""

import json
import shutil
import zlib
from pathlib import Path

import numpy as np
import pytest

import neurochip
from neurochip.measures.run_analysis import RunAnalysis

ARCHIVES = Path(__file__).parent / "stored"
# Release 0.1.0 reported these without the data to support them; see test_null_metrics.py.
CORRECTED_PREFIXES = {
    "spike-triggered": ("ep_change_percent", "output_turn_deg"),  # 2 pulses in each test
    "corticospinal": ("trigger_precision", "trigger_recall"),  # 3 events
    "adaptive-fes": ("targets_per_min", "trigger_recall"),  # no trial; one of two channels
}


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("name", ["spike-triggered", "corticospinal", "adaptive-fes"])
def test_stored_recording_reproduces_streams_and_metrics(name, version, tmp_path):
    shutil.unpack_archive(ARCHIVES / f"format-{version}.zip", tmp_path)
    recording = neurochip.Recording(tmp_path / name)
    summary = json.loads((tmp_path / name / "summary.json").read_text())
    assert recording.duration_s == summary["simulated_s"]
    stored = {path.stem: path.read_bytes() for path in (tmp_path / name).glob("recording/*.bin")}
    streams = {stream: recording.open_stream(stream).read() for stream in recording.streams}
    assert {stream: rows.tobytes() for stream, rows in streams.items()} == stored
    corrected = CORRECTED_PREFIXES[name] if version == 1 else ()
    measured = {
        key: value
        for key, value in summary["metrics"].items()
        if value is not None and not key.startswith(corrected)
    }
    metrics = RunAnalysis(recording).metrics
    assert {key: metrics[key] for key in measured} == pytest.approx(measured)


def test_format_2_matches_documented_layout(tmp_path):
    shutil.unpack_archive(ARCHIVES / "format-2.zip", tmp_path)
    directory = tmp_path / "spike-triggered" / "recording"
    entry = json.loads((directory / "header.json").read_text())["streams"]["spikes"]
    content = (directory / "spikes.bin").read_bytes()
    assert (entry["size"], entry["crc32"]) == (len(content), zlib.crc32(content))
    expected = [zlib.crc32(content[:stop]) for stop in range(2**16, len(content) + 1, 2**16)]
    assert np.fromfile(directory / "spikes.crc", "<u4").tolist() == expected != []
    steps = np.fromfile(directory / "signals-3.bin", "<i2").reshape(1000, 6)[:, 1]
    step_uv = np.repeat([0.195, 0.78], 500)  # the gain is edited in the middle of this phase
    actual_uv = neurochip.Recording(directory.parent).signal("B", "after").uv
    np.testing.assert_allclose(actual_uv, steps * step_uv, rtol=1e-6)
