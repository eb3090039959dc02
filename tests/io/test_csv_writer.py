import csv
import math

import numpy as np
import pandas as pd
import pytest

from neurochip.common.csv_writer import format_csv, open_csv, write_csv


@pytest.mark.parametrize("text", ["=1+1", "+A1", "-A1", "@SUM(A1)", "\tx", "\rx", "-inf", "-5 uV"])
def test_writer_escapes_formula_in_rows_and_columns(tmp_path, text):
    with open_csv(tmp_path / "a.csv") as writer:
        writer.write_rows([[text]])
        writer.write_columns([np.array([text], object)])
        writer.write_columns([np.array([text])])
    with (tmp_path / "a.csv").open(newline="") as file:
        assert list(csv.reader(file)) == [[f"'{text}"]] * 3


def test_format_csv_preserves_numeric_text_and_omits_missing_values():
    rows = [
        ["-5", "+1e3", 'a,"b"'],
        [None, math.nan, np.float32("nan")],
        [np.float64(0.1), -2, 1e22],
    ]
    assert format_csv(rows) == '-5,+1e3,"a,""b"""\r\n,,\r\n0.1,-2,1e+22\r\n'


def test_write_columns_matches_pandas(tmp_path):
    random = np.random.default_rng(0)
    values = random.normal(size=500) * 10.0 ** random.integers(-20, 20, 500)
    values[:3] = np.nan, np.inf, -0.0
    columns = {
        "double": values,
        "single": values.astype(np.float32),
        "integer": random.integers(-(2**62), 2**62, 500),
        "flag": values > 0,
        "text": random.choice(np.array(["µV", "a,b", 'a"\nb', ""], object), 500),
    }
    with open_csv(tmp_path / "a.csv") as writer:
        writer.write_rows([columns])
        for block in (slice(0, 0), slice(0, 200), slice(200, None)):
            writer.write_columns(column[block] for column in columns.values())
    expected = pd.DataFrame(columns).to_csv(index=False, lineterminator="\r\n")
    assert (tmp_path / "a.csv").read_bytes() == expected.encode()


def test_float_format_applies_only_to_floats(tmp_path):
    with open_csv(tmp_path / "a.csv", ".2f") as writer:
        writer.write_rows([[-1 / 3, 7]])
        writer.write_columns([np.array([-1 / 3, np.nan]), np.array([7, 8])])
    assert (tmp_path / "a.csv").read_text() == "-0.33,7\n-0.33,7\n,8\n"


def test_write_csv_preserves_old_file_on_error(tmp_path):
    write_csv(tmp_path / "a.csv", [["x"], [1]])
    with pytest.raises(ZeroDivisionError):
        write_csv(tmp_path / "a.csv", ([1 / divisor] for divisor in (1, 0)))
    assert [path.read_text() for path in tmp_path.iterdir()] == ["x\n1\n"]
