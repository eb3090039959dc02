from datetime import UTC, datetime

import numpy as np
import pytest
from matlab_files import write_matlab
from scipy import sparse
from scipy.io import savemat

from neurochip.common.errors import InputError
from neurochip.io.base.contract import Train
from neurochip.io.spikes import convert_to_seconds, read_trains

FIRST_TIMES, SECOND_TIMES = [0.5, 1.25, 4.0], [0.75, 2.5, 3.0, 7.5]
TIMES_BY_UNIT = {"1": FIRST_TIMES, "2": SECOND_TIMES}
SPIKE_ROWS = sorted((time, name) for name, times in TIMES_BY_UNIT.items() for time in times)


def read_times_and_units(path):
    return {train.name: (train.times.tolist(), train.unit) for train in read_trains(path)}


def write_table(tmp_path, text):
    (tmp_path / "cell.csv").write_text(text, encoding="utf-8")
    return tmp_path / "cell.csv"


@pytest.mark.parametrize(
    ("header", "row", "unit"),
    [
        ("time_s,unit", "{0},{1}", "s"),
        ("Cluster ID;Amplitude;Spike time [ms]", "{1};80;{0}", "ms"),
        ("time_s,signal,sample,outcome,pulse_time_s", "{0},{1},7,delivered,9.5", "s"),
        ("t,cell,remarks", "{0},{1},checked", None),
        ("", "{1} {0}", None),
    ],
)
def test_long_table_splits_by_label(tmp_path, header, row, unit):
    text = "\n".join([header, *(row.format(*spike) for spike in SPIKE_ROWS)])
    assert read_times_and_units(write_table(tmp_path, text)) == {
        "1": (FIRST_TIMES, unit),
        "2": (SECOND_TIMES, unit),
    }


@pytest.mark.parametrize(
    ("text", "unit"),
    [
        ("0.5\n1.25\n4\n", None),
        ("0.5, 1.25, 4\n", None),
        ("0.5 1.25 4\n", None),
        ("Time (µs)\n0,5\n1,25\n4\n", "us"),
        ("spikeTimeMs\n0.5\n1.25\n4\n", "ms"),
        ("time\nsec\n0.5\n1.25\n4\n", "s"),
    ],
)
def test_single_vector_yields_one_train(tmp_path, text, unit):
    assert read_times_and_units(write_table(tmp_path, text)) == {"cell": (FIRST_TIMES, unit)}


def test_wide_table_yields_train_per_column(tmp_path):
    path = write_table(tmp_path, "unit_1,unit_2\n0.5,0.75\n1.25,2.5\n4,3\n,7.5\n")
    assert read_times_and_units(path) == {
        "unit_1": (FIRST_TIMES, None),
        "unit_2": (SECOND_TIMES, None),
    }


def test_unused_column_is_reported(tmp_path):
    (train,) = read_trains(write_table(tmp_path, "time_s,k\n0.5,1\n0.75,2\n1.25,1\n"))
    assert "'k'" in train.notes[0]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("0.5 ms\n1.5 ms\n", "cells hold units"),
        ("trial,time_s\n1,0.5\n2,0.25\n", "trial"),
        ("0.5 1.25 4 5\n0.75 2.5 6\n", "rows may be trials"),
        ("a,b\n0.5,3.5\n1.5,2.5\n", "'b' does not rise"),
        ("a,b,unit\n0.5,3.5,x\n1.5,4.5,x\n", "name only one time_s"),
        ("time_s,unit\n0.5,1\n,2\n1.5,1\n", "line 3"),
    ],
)
def test_invalid_spike_table_reports_cause(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        read_trains(write_table(tmp_path, text))


def test_read_trains_parses_numpy_files(tmp_path):
    np.save(tmp_path / "cell.npy", np.array(FIRST_TIMES)[:, None])
    assert read_times_and_units(tmp_path / "cell.npy") == {"cell": (FIRST_TIMES, None)}
    np.savez(tmp_path / "all.npz", a_ms=FIRST_TIMES, rate=4000)
    assert read_times_and_units(tmp_path / "all.npz") == {"a_ms": (FIRST_TIMES, "ms")}
    np.save(tmp_path / "spike_times.npy", np.array([[30], [45], [90]], np.uint64))
    np.save(tmp_path / "spike_clusters.npy", [10, 2, 10])
    assert read_times_and_units(tmp_path / "spike_times.npy") == {
        "2": ([45], None),
        "10": ([30, 90], None),
    }
    np.save(tmp_path / "pickled.npy", np.array([FIRST_TIMES, SECOND_TIMES], object))
    with pytest.raises(InputError, match=r"pickled\.npy"):
        read_trains(tmp_path / "pickled.npy")


def test_read_trains_parses_mat_file(tmp_path):
    variables = {
        "emg": np.random.default_rng(0).normal(size=500),
        "t": np.arange(500) / 100,
        "fs": 100.0,
        "cells_ms": np.array([FIRST_TIMES, SECOND_TIMES], object),
        "best": {"times": FIRST_TIMES, "title": "one"},
    }
    savemat(tmp_path / "day.mat", variables)
    assert read_times_and_units(tmp_path / "day.mat") == {
        "cells_ms:1": (FIRST_TIMES, "ms"),
        "cells_ms:2": (SECOND_TIMES, "ms"),
        "best.times": (FIRST_TIMES, None),
    }


@pytest.mark.parametrize("version", ["5", "7.3"])
def test_mat_reader_splits_labels_and_skips_sparse_matrix(tmp_path, version):
    times, labels = np.transpose([(time, float(name)) for time, name in SPIKE_ROWS])
    variables = {
        "cells": [np.array(SECOND_TIMES)],
        "sorted": {"times": times, "clusters": labels},
        "raster": sparse.csc_array(np.eye(20)),
    }
    assert read_times_and_units(write_matlab(tmp_path / "day.mat", variables, version)) == {
        "cells:1": (SECOND_TIMES, None),
        "sorted.times:1": (FIRST_TIMES, None),
        "sorted.times:2": (SECOND_TIMES, None),
    }


def test_read_trains_parses_nwb_file(tmp_path):
    pynwb = pytest.importorskip("pynwb")
    file = pynwb.NWBFile("a session", "1", datetime(2020, 1, 1, tzinfo=UTC))
    file.add_unit(spike_times=FIRST_TIMES, id=4)
    file.add_unit(spike_times=SECOND_TIMES, id=9)
    file.add_trial(start_time=2.0, stop_time=3.0)
    with pynwb.NWBHDF5IO(tmp_path / "day.nwb", "w") as writer:
        writer.write(file)
    expected = {"4": (FIRST_TIMES, "s"), "9": (SECOND_TIMES, "s"), "trials": ([2.0], "s")}
    assert read_times_and_units(tmp_path / "day.nwb") == expected


@pytest.mark.parametrize(
    ("name", "spikes"), [("nwb/A8604-211122.nwb", 21_354), ("blackrock/example_1.nev", 14_210)]
)
def test_real_file_spike_counts_match(real_data, name, spikes):
    trains = read_trains(real_data / name)
    assert sum(len(train.times) for train in trains if not train.is_event) == spikes


def test_convert_to_seconds_validates_missing_unit():
    def convert_times(times, file_unit=None, option_unit=None):
        train = Train("a", np.array(times), file_unit)
        return convert_to_seconds(train, (0, 10), 4000, option_unit).times.tolist()

    assert (
        convert_times(FIRST_TIMES)
        == convert_times([500, 1250, 4000], option_unit="ms")
        == FIRST_TIMES
    )
    assert convert_times([2000, 5000, 16000], option_unit="samples") == FIRST_TIMES
    assert convert_times(FIRST_TIMES, file_unit="s", option_unit="ms") == FIRST_TIMES
    with pytest.raises(InputError, match=r"fit as ms or samples.*--time-unit"):
        convert_times([500, 1250, 4000])
    with pytest.raises(InputError, match="counts or a signal"):
        convert_times([0, 0, 1, 0, 1, 0])
