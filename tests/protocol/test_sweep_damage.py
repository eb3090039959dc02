"""A corrupted sweep.sqlite gives the original results, or one error."""

import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd
import pytest
from builder_files import write_builder

import neurochip
from neurochip.protocol.sweep.plan import SweepPlan
from neurochip.protocol.sweep.store import DATABASE_NAME, open_store

VARY = {"spike.threshold": ["-50 uV", "-60 uV"]}


@pytest.fixture(scope="module")
def finished_sweep(tmp_path_factory):
    path = write_builder(tmp_path_factory.mktemp("sweep"))
    result = neurochip.sweep(path, VARY, seeds=2, jobs=1, out=path.parent / "out")
    return path, result.table, (result.out / DATABASE_NAME).read_bytes()


def test_altered_metric_is_run_again(finished_sweep, tmp_path, caplog):
    path, expected, content = finished_sweep
    (tmp_path / DATABASE_NAME).write_bytes(content)
    with closing(sqlite3.connect(tmp_path / DATABASE_NAME)) as database, database:
        database.execute("UPDATE runs SET metrics = replace(metrics, '9', '8') WHERE rowid = 2")
    for new_run_count in (1, 0):
        result = neurochip.sweep(path, VARY, seeds=2, jobs=1, out=tmp_path)
        assert result.new_runs == new_run_count
        pd.testing.assert_frame_equal(result.table, expected)
    assert caplog.text.count("1 of its runs fail their checksum") == 1


def test_random_corruption_never_alters_results(finished_sweep, tmp_path):
    path, _, original = finished_sweep
    plan, generator = SweepPlan(path, VARY, {}, 2, [], "numba"), np.random.default_rng(1)

    def read_runs(content):
        (tmp_path / DATABASE_NAME).write_bytes(content)
        try:
            with open_store(tmp_path, plan) as store:
                return {(run, repr(finished)) for run, finished in store.finished.items()}
        except neurochip.NeurochipError:
            return set()

    expected, used_offsets = read_runs(original), np.flatnonzero(list(original))
    assert len(expected) == 4
    run_counts = set()
    for index, offset in enumerate(generator.choice(used_offsets, 600)):
        content = bytearray(original)
        content[offset] ^= 1 << int(generator.integers(8))
        runs = read_runs(content if index % 10 else content[:offset])
        assert runs <= expected
        run_counts.add(len(runs))
    assert run_counts >= {0, 3, 4}
