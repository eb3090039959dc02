"""The recording writer and reader, under rewinds, torn writes and resource limits."""

import contextlib
import itertools
import json
import math
import re
import shutil
import tempfile
import zlib
from pathlib import Path

import numpy as np
import pytest
import tomli_w
from hypothesis import given, settings
from hypothesis import strategies as st

import neurochip
from neurochip import NeurochipError, Recording
from neurochip.io.recording_writer import RecordingWriter

METADATA = {"rate_hz": 2e4, "tick_hz": 1e4, "phases": {"all": {"start_s": 0, "stop_s": 1e6}}}
EMPTY_ROWS = {
    "plain": np.zeros(0, np.int64),
    "wide": np.zeros((0, 3), np.int16),
    "padded": np.zeros(0, np.dtype([("a", "i1"), ("b", "f8", 2)], align=True)),
}
STEPS = st.one_of(
    st.tuples(st.sampled_from(list(EMPTY_ROWS)), st.integers(0, 9000)),
    st.tuples(st.sampled_from(["save", "rewind"]), st.just(0)),
)


def create_writer(output_directory):
    writer = RecordingWriter(output_directory, exist_ok=False)
    writer.begin_recording()
    writer.update_metadata(**METADATA)
    return writer


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(st.lists(STEPS, max_size=20), st.integers(0, 5))
def test_recording_round_trip_with_rewinds_and_torn_writes(steps, torn_bytes):
    random, expected, positions, tick = np.random.default_rng(0), {}, [], 0
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory:
        writer = create_writer(Path(directory))
        for step, count in steps:
            if step == "save":
                positions.append((writer.save_position(tick), dict(expected), tick))
            elif step == "rewind" and positions:
                position, expected, tick = positions.pop()
                writer.rewind_to(position)
            elif step in EMPTY_ROWS:
                dtype, shape = EMPTY_ROWS[step].dtype, EMPTY_ROWS[step].shape[1:]
                content = random.bytes(count * dtype.itemsize * math.prod(shape))
                rows = np.frombuffer(content, dtype).reshape(count, *shape)
                writer.append(step, rows)
                expected[step], tick = expected.get(step, b"") + content, tick + count
        writer.flush(tick)
        writer.close()
        for path in Path(directory).glob("recording/*.bin"):
            path.write_bytes(path.read_bytes() + b"\xff" * torn_bytes)
        recording = Recording(directory)
        assert recording.duration_s == tick / 1e4
        assert set(recording.streams) == {"progress", *expected}
        assert {
            name: recording.read_stream(name).view(np.uint8).tobytes() for name in expected
        } == expected


@pytest.mark.parametrize(
    ("corrupt_header", "message"),
    [
        (lambda header: header | {"format": 3}, "a newer neurochip"),
        (lambda header: header["about"], "damaged"),
        (
            lambda header: header | {"streams": {"progress": {"dtype": "O", "row_shape": []}}},
            "damaged",
        ),
    ],
)
def test_invalid_header_raises_error(tmp_path, corrupt_header, message):
    writer = create_writer(tmp_path)
    writer.flush(1)
    writer.close()
    path = tmp_path / "recording" / "header.json"
    path.write_text(json.dumps(corrupt_header(json.loads(path.read_text()))))
    with pytest.raises(NeurochipError, match=message):
        Recording(tmp_path)


def test_header_replacement_retries_on_permission_error(tmp_path, monkeypatch):
    replace, errors = Path.replace, [PermissionError("Access is denied")] * 2

    def replace_with_errors(source, target):
        if errors:
            raise errors.pop()
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", replace_with_errors)
    writer = create_writer(tmp_path)
    writer.flush(5000)
    writer.close()
    assert (Recording(tmp_path).duration_s, errors) == (0.5, [])


def test_small_read_verifies_only_its_blocks(tmp_path, monkeypatch):
    writer = create_writer(tmp_path)
    writer.append("spikes", np.arange(10**6).astype([("tick", "i8")]))
    writer.flush(10**6)
    writer.close()
    crc32, sizes = zlib.crc32, []

    def count_bytes(content, *start):
        sizes.append(len(content))
        return crc32(content, *start)

    monkeypatch.setattr(zlib, "crc32", count_bytes)
    recording = Recording(tmp_path)
    assert sum(sizes) < 1000
    assert recording.read_true_spikes(50, 50.01)["tick"].tolist() == list(range(500_000, 500_100))
    assert 2**16 < sum(sizes) < 2**16 + 1000


def test_search_with_damaged_block_is_correct_or_raises(tmp_path):
    writer = create_writer(tmp_path)
    writer.append("spikes", np.arange(1, 2**16 + 1).astype([("tick", "i8")]))
    writer.flush(2**16)
    writer.close()
    path, results = tmp_path / "recording" / "spikes.bin", []
    original = path.read_bytes()
    for offset, fill in itertools.product(range(0, len(original), 2**16), (b"\0", b"\x7f")):
        path.write_bytes(original[:offset] + fill * 2**16 + original[offset + 2**16 :])
        try:
            results.append(Recording(tmp_path).open_stream("spikes").find_row_index("tick", 45_000))
        except NeurochipError:
            results.append(None)
    assert set(results) == {44_999, None}


def test_reader_returns_rows_of_latest_flush(tmp_path):
    writer = create_writer(tmp_path)
    writer.append("plain", np.arange(10_000))
    writer.flush(100, durably=True)
    first = Recording(tmp_path)
    writer.append("plain", np.arange(10_000, 20_000))
    writer.update_metadata(added=True)
    writer.flush(200)
    writer.append("plain", np.zeros(10**6, np.int64))  # reaches the file, but is not committed
    second = Recording(tmp_path)
    assert np.array_equal(first.read_stream("plain"), np.arange(10_000))
    assert np.array_equal(second.read_stream("plain"), np.arange(20_000))
    assert (second.duration_s, second.about["added"]) == (0.02, True)
    writer.flush(300)
    (tmp_path / "recording" / "update-1.json").write_bytes(b"{")  # as a kill may leave it
    assert Recording(tmp_path).duration_s == 0.02
    (tmp_path / "recording" / "update-0.json").write_bytes(b"")  # as a power cut may leave both
    assert (Recording(tmp_path).duration_s, len(Recording(tmp_path).read_stream("plain"))) == (
        0.01,
        10_000,
    )
    writer.close()


def test_rewind_rejects_damaged_rows(tmp_path):
    writer = create_writer(tmp_path)
    writer.append("plain", np.arange(100))
    position = writer.save_position(1)
    writer.append("plain", np.arange(100))
    writer.flush(2)
    (tmp_path / "recording" / "plain.bin").write_bytes(bytes(1600))
    with pytest.raises(NeurochipError, match="'plain' stream is damaged"):
        writer.rewind_to(position)
    writer.close()


@contextlib.contextmanager
def limit_resource(name, limit):
    resource = pytest.importorskip("resource")
    previous = resource.getrlimit(getattr(resource, name))
    resource.setrlimit(getattr(resource, name), (limit, previous[1]))
    try:
        yield
    finally:
        resource.setrlimit(getattr(resource, name), previous)


def test_flush_retry_overwrites_partial_write(tmp_path):
    writer = create_writer(tmp_path)
    writer.append("plain", np.arange(100))
    writer.flush(1)
    writer.append("plain", np.arange(100, 20_000))
    with limit_resource("RLIMIT_FSIZE", 100_001), pytest.raises(OSError, match="too large"):
        writer.flush(2)
    assert len(Recording(tmp_path).read_stream("plain")) == 100
    writer.flush(2)
    writer.close()
    assert np.array_equal(Recording(tmp_path).read_stream("plain"), np.arange(20_000))


def test_report_on_full_disk_preserves_old_page(tmp_path, command):
    shutil.unpack_archive(Path(__file__).parent / "stored" / "format-2.zip", tmp_path)
    run = tmp_path / "adaptive-fes"
    (run / "report.html").write_text("old")
    names = sorted(path.name for path in run.iterdir())
    with limit_resource("RLIMIT_FSIZE", 20_000):
        exit_code, _, error = command("report", run)
    assert exit_code == 1
    assert re.fullmatch(r"Error: .*report\.html'", error.splitlines()[-1])
    assert (run / "report.html").read_text() == "old"
    assert sorted(path.name for path in run.iterdir()) == names


def test_streams_hold_no_file_descriptor(tmp_path):
    with limit_resource("RLIMIT_NOFILE", 1024):
        writer = create_writer(tmp_path)
        for index in range(1100):
            writer.append(f"signals-{index}", np.array([index]))
        writer.flush(1)
        writer.close()
        recording = Recording(tmp_path)
        arrays = [recording.read_stream(f"signals-{index}") for index in range(1100)]
    assert np.concatenate(arrays).tolist() == list(range(1100))


def test_1100_phases_run_and_report_with_1024_descriptors(tmp_path):
    builder = Path(__file__).parents[1] / "simulation" / "small_networks.py"
    phase = {"duration": "10 ms", "stimuli": [], "record": ["wire"]}
    document = {
        "tissue": {"builder": f"{builder}:build_pacemakers"},
        "electrodes": {"wire": {"record": "single-unit", "population": "cells", "cell": 0}},
        "chip": {"events": {"spike": {"input": "wire", "threshold": "-50 uV"}}},
        "phases": {f"phase{index}": phase for index in range(1100)},
    }
    (path := tmp_path / "phases.toml").write_text(tomli_w.dumps(document))
    with limit_resource("RLIMIT_NOFILE", 1024):
        recording = neurochip.run(path, out=tmp_path / "run").recording
        signals = [recording.signal("wire", phase) for phase in recording.phases]
    assert sum(len(signal.steps) / signal.rate_hz for signal in signals) == pytest.approx(11)
    assert len(recording.true_spikes_s(0)) == 220
