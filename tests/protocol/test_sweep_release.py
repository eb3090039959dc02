"""A sweep directory written by release 0.1.0 opens completely, and is never extended or altered."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pandas as pd
import pytest

import neurochip
from neurochip.protocol.sweep.plan import SweepPoint
from neurochip.protocol.sweep.store import _find_point_difference

ARCHIVE = Path(__file__).parents[1] / "release" / "fixtures" / "sweep.zip"


@pytest.fixture
def directory(tmp_path):
    shutil.unpack_archive(ARCHIVE, tmp_path)
    return tmp_path / "sweep"


def repeat_sweep(directory, delays=("5 ms", "20 ms"), **options):
    options = {"seeds": 3, "controls": ["sham", "replay"], "out": directory} | options
    return neurochip.sweep(directory.parent / "tiny.toml", {"probe.delay": delays}, **options)


def remove_stored_key(directory):
    """Make the stored points predate the key `dead_time`, with digests that match no plan."""
    with closing(sqlite3.connect(directory / "sweep.sqlite")) as database, database:
        for point, text in database.execute("SELECT point, identity FROM points").fetchall():
            identity = json.loads(text)
            del identity["chip"]["stimuli"]["probe"]["dead_time"]
            query = "UPDATE points SET identity = ? WHERE point = ?"
            database.execute(query, (json.dumps(identity), point))
        for table in ("points", "runs"):
            database.execute(f"UPDATE {table} SET point = 'old-' || point")


@pytest.mark.parametrize("lacks_key", [False, True])
def test_repeated_command_rewrites_results_without_new_runs(directory, lacks_key, caplog):
    if lacks_key:
        remove_stored_key(directory)
    released = {path.name: path.read_bytes() for path in directory.iterdir()}
    expected = pd.read_csv(directory / "statistics.csv")
    for name in released.keys() - {"sweep.sqlite"}:
        (directory / name).unlink()
    result = repeat_sweep(directory)
    assert (result.new_runs, result.failures, len(result.table)) == (0, {}, 18)
    assert {path.name for path in directory.iterdir()} == released.keys()
    for name in ("results.csv", "sweep.sqlite"):
        assert (directory / name).read_bytes() == released[name]
    statistics = pd.read_csv(directory / "statistics.csv")
    pd.testing.assert_frame_equal(statistics.iloc[:, :6], expected.iloc[:, :6])
    has_width = expected["high"] - expected["low"] > 1e-6
    ends = ["low", "high"]
    pd.testing.assert_frame_equal(statistics[ends][has_width], expected[ends][has_width])
    assert "neurochip 0.1.0" in (directory / "report.html").read_text("utf-8")
    assert "made by other code: neurochip 0.1.0" in caplog.text


def test_subset_of_released_runs_gives_full_table(directory):
    remove_stored_key(directory)
    assert len(repeat_sweep(directory, ["0.02 s"], seeds=1, controls=[]).table) == 18


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"seeds": 4}, r"other code \(neurochip 0\.1\.0 instead of .* lacks 6 of"),
        ({"delays": ["7 ms"]}, "other code"),
        ({"changes": {"probe.current": "30 uA"}}, "current was '25 uA', and is now '30 uA'"),
        ({"changes": {"probe.dead_time": "3 ms"}}, "dead_time was '10 ms', and is now '3 ms'"),
    ],
)
def test_released_sweep_rejects_new_runs_and_changed_settings(directory, options, cause):
    remove_stored_key(directory)
    released = {path: path.read_bytes() for path in directory.iterdir()}
    with pytest.raises(neurochip.NeurochipError, match=cause):
        repeat_sweep(directory, **options)
    assert {path: path.read_bytes() for path in directory.iterdir()} == released


def test_released_settings_of_each_built_in_protocol_still_match(tmp_path):
    """If a built-in value changes, the command that made a released sweep no longer opens it."""
    shutil.unpack_archive(ARCHIVE.with_name("protocols.zip"), tmp_path)
    differences = {}
    for path in tmp_path.glob("*.json"):
        stored = json.loads(path.read_text("utf-8")) | {"files": {}}
        point = SweepPoint({}, neurochip.load_protocol(path.stem), {})
        differences[path.stem] = _find_point_difference(stored, point)
    assert list(differences.items()) == [(name, None) for name in differences]
    assert len(differences) == 18
