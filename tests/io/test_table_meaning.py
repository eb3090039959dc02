"""The interpretation of a table's columns as signals, spike times or a decoder's dataset."""

import numpy as np
import pandas as pd
import pytest

from neurochip.common.errors import InputError
from neurochip.io.dataset import read_dataset
from neurochip.io.output_directory import create_output_directory
from neurochip.io.spikes import convert_to_seconds, read_trains
from neurochip.io.voltage import open_voltage


@pytest.fixture
def write_table(tmp_path):
    def write_text(text):
        (tmp_path / "table.csv").write_text(text, "utf-8")
        return tmp_path / "table.csv"

    return write_text


@pytest.mark.parametrize(
    "heading",
    [
        "FCR (mV)",
        "FCR [ mV ]",
        "FCR_mV",
        "FCR mV",
        "FCR m V",
        "FCR/mV",
        '"FCR\n(mV)"',
        "FCR \uff08mV\uff09",
        "mV",
    ],
)
def test_heading_variants_set_unit(write_table, heading):
    emg = open_voltage(write_table(f"{heading}\n0.5\n-0.25\n"), rate_hz=1000)
    assert (emg.unit, emg.read().ravel().tolist()) == ("uV", [500, -250])


def test_non_unit_brackets_stay_in_channel_name(write_table):
    path = write_table("Gastroc (M),FCR (radial),ECR,Force (N)\n0.5,1,2,3\n-0.25,1,2,3\n")
    assert open_voltage(path, "all", rate_hz=1000).names == ("Gastroc (M)", "FCR (radial)", "ECR")


@pytest.mark.parametrize("columns", [["a"], ["a", "b"]])
@pytest.mark.parametrize("row", [0, 2])
def test_empty_sample_row_is_rejected(write_table, columns, row):
    frame = pd.DataFrame(dict.fromkeys(columns, np.insert([3.5, 1.5, 2.5, 1.5], row, [np.nan] * 2)))
    with pytest.raises(InputError, match=f"line {row + 2} is empty"):
        open_voltage(write_table(frame.to_csv(index=False, lineterminator="\n")), "a", rate_hz=1000)


@pytest.mark.parametrize(
    "text", ["a,b\n3,0\n1,0\n\n2,0\n", "a\n\n3\n\n1\n\n2\n", "time_ms,a\n0,3\n1,1\n,\n2,2\n"]
)
def test_non_sample_blank_rows_are_skipped(write_table, text):
    assert open_voltage(write_table(text), "a", rate_hz=1000).read().ravel().tolist() == [3, 1, 2]


def test_missing_value_affects_only_its_channel(write_table):
    path = write_table("a,b\n" + "1.5,\n" * 300 + "1.5,2.5\n")
    assert open_voltage(path, "a", rate_hz=1000).read().sum() == 301 * 1.5
    with pytest.raises(InputError, match=r"'b'.*nan at 0 s"):
        open_voltage(path, "all", rate_hz=1000).read()


@pytest.mark.parametrize(
    ("times", "cause"),
    [([1, 1.002, 1.004, 1.006], "do not start at 0"), ([0, 1, 2, 9], "line 5.*not evenly")],
)
def test_unitless_times_with_offset_or_gap_are_rejected(write_table, times, cause):
    with pytest.raises(InputError, match=cause):
        open_voltage(write_table("time,a\n" + "".join(f"{t},5\n" for t in times)), rate_hz=1000)


def test_float_formatted_label_is_normalized(write_table):
    trains = read_trains(write_table("unit,time_s\n1,0.5\n1.0,0.7\n1.10,0.8\n2.0,0.9\n"))
    assert {t.name: t.times.tolist() for t in trains} == {
        "1": [0.5, 0.7],
        "1.10": [0.8],
        "2": [0.9],
    }


def test_skipped_times_and_unit_override_are_reported(write_table):
    first, second = read_trains(write_table("a_ms,b_ms\n1.5,2.5\nNaN,3.5\n4.5,\n"))
    assert (first.notes, second.notes) == (("Missing times in 'a_ms' were skipped: 1.",), ())
    converted = convert_to_seconds(second, (0, 10), 1000, "s")
    assert converted.times.tolist() == [0.0025, 0.0035]
    assert "overrides --time-unit" in converted.notes[0]


@pytest.mark.parametrize("times", [("0:01.5", "0:02.5"), ("", "")])
def test_non_numeric_time_column_is_rejected(write_table, times):
    with pytest.raises(InputError, match="column 'time' must hold plain numbers"):
        read_trains(write_table("unit,time\n1,{}\n2,{}\n".format(*times)))


def test_text_label_column_is_default_target(write_table):
    data = read_dataset(write_table("target,a,b\nleft,3,1\nup,0,2\nleft,1,0\n"))
    assert data.targets.ravel().tolist() == ["left", "up", "left"]
    assert data.counts.tolist() == [[3, 1], [0, 2], [1, 0]]


def test_tilde_expands_to_home_directory(write_table, tmp_path, monkeypatch):
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path))
    write_table("time_s\n0.5\n").rename(tmp_path / "~old.csv")
    assert read_trains("~/~old.csv")[0].times.tolist() == [0.5]
    assert create_output_directory("~/résultats 1", "") == tmp_path / "résultats 1"
    monkeypatch.chdir(tmp_path)
    assert read_trains("~old.csv")[0].times.tolist() == [0.5]


@pytest.mark.parametrize("read", [read_trains, open_voltage, read_dataset])
def test_directory_or_empty_file_is_rejected(write_table, tmp_path, read):
    (tmp_path / "folder.csv").mkdir()
    with pytest.raises(InputError, match=r"folder\.csv"):
        read(tmp_path / "folder.csv")
    with pytest.raises(InputError, match="empty"):
        read(write_table(""))


def test_signals_use_preceding_time_column(write_table):
    rows = ["0,1,5,7", "0.001,2,5.002,8", "0.002,3,,", "0.003,4,,"]
    path = write_table("\n".join(["X[s],fast [uV],X[s],slow [uV]", *rows]))
    fast, slow = open_voltage(path, "fast"), open_voltage(path, "slow")
    assert (fast.rate_hz, fast.start_s, fast.read().ravel().tolist()) == (1000, 0, [1, 2, 3, 4])
    assert (slow.rate_hz, slow.start_s) == (pytest.approx(500), 5)
    assert slow.read().ravel().tolist() == [7, 8]


def test_row_index_column_is_ignored(write_table):
    assert open_voltage(write_table("index,t_ms,a\n1,0,3.5\n2,0.5,1.5\n3,1,2.5\n")).names == ("a",)
    (train,) = read_trains(write_table("0  0.5\n1  1.5\n2  2.5\n"))
    assert train.times.tolist() == [0.5, 1.5, 2.5]


def test_hour_unit_requires_time_name(write_table):
    (train,) = read_trains(write_table("Time (h)\n0.5\n"))
    assert convert_to_seconds(train, (0, 7200), 1000).times.tolist() == [1800]
    assert read_trains(write_table("cell_h\n0.5\n"))[0].unit is None


def test_spike_time_column_is_not_time_axis(write_table):
    rows = ["0,3,0.0001", "0.001,1,0.0002", "0.002,2,0.0029", "0.003,4,"]
    emg = open_voltage(write_table("\n".join(["time_s,a,spike_time_s", *rows])))
    assert (emg.rate_hz, emg.read().ravel().tolist()) == (1000, [3, 1, 2, 4])
