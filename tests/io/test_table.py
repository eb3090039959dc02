import numpy as np
import pandas as pd
import pytest

from neurochip.common.errors import InputError
from neurochip.io import table as table_module
from neurochip.io.table import layout, read_table, reader

VALUES = [[0.5, 3], [1234.25, -4], [2000, 5]]


@pytest.fixture
def parse_table(tmp_path):
    def parse_content(content, **options):
        path = tmp_path / "données du jour.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_table(path, **options)

    return parse_content


@pytest.mark.parametrize(
    "text",
    [
        "t,n\n0.5,3\n1234.25,-4\n2000,5\n",
        "\ufefft,n\r\n0.5,3\r\n1234.25,-4\r\n2000,5",
        "t,n\r0.5,3\r1234.25,-4\r2000,5\r",
        "t;n\n0,5;3\n1234,25;-4\n2000;5\n",
        "sep=;\nt;n\n0,5;3\n1.234,25;\u22124\n2\u00a0000;5\n",
        't,n\n"0,5",3\n"1234,25",-4\n2000,5\n',
        't,n\n0.5,3\n"1,234.25",-4\n"2,000",5\n',
        "t\tn\n0,5\t3\n1234,25\t-4\n2000\t5\n",
        "  t        n\n  5e-1     3\n  1234.25 -4\n  2000     5\n",
        "t n\n0,5 3\n1234,25 -4\n2000 5\n",
        "t, n\n0.5, 3\n1234.25, -4\n2000, 5\n",
        "Monkey A, day 2\n\nt,n\n\n0.5,3\n,\n1234.25,-4\n2000,5\n\nEnd of export\n",
        "Rate,2000\nGain,1.5\n\nt,n\n0.5,3\n1234.25,-4\n2000,5\nTotal,4\n",
        "# made today\n# t n\n0.5 3\n# a pause\n1234.25 -4\n2000 5\n",
        "#####\n# t n\n\n0.5 3\n1234.25 -4\n2000 5\nEND\n",
        "# a setting\n" * 400 + "t,n\n0.5,3\n1234.25,-4\n2000,5\n",
        ",t,n\n0,0.5,3\n1,1234.25,-4\n2,2000,5\n",
        '"t" "n"\n"1" 0.5 3\n"2" 1234.25 -4\n"3" 2000 5\n',
        ",t,n,\n,0.5,3,\n,1234.25,-4,\n,t,n,\n,2000,5,\n",
    ],
)
def test_dialects_parse_to_same_table(parse_table, text):
    table = parse_table(text)
    assert table.names == ("t", "n")
    assert table.get_numbers().tolist() == VALUES


@pytest.mark.parametrize(
    "text",
    ["0.5\n12.25\n", "0,05e1\n12,25\n", "time\n0,5\n12,25\n", "Cell 3\n\ntime (s)\n0.5\n12.25\n"],
)
def test_single_column_is_parsed(parse_table, text):
    assert parse_table(text).get_numbers().tolist() == [[0.5], [12.25]]


def test_headerless_table_includes_first_row(parse_table):
    table = parse_table("0.5,3\n1234.25,-4\n2000,5\n")
    assert (table.names, table.has_header) == (("1", "2"), False)
    assert table.get_numbers().tolist() == VALUES


def test_numpy_and_pandas_output_round_trips_exactly(tmp_path):
    values = np.random.default_rng(0).normal(size=(300, 5)) * 1e3
    np.savetxt(tmp_path / "numpy.txt", values)
    pd.DataFrame(values).to_csv(tmp_path / "indexed.csv")
    pd.DataFrame(values).to_csv(tmp_path / "german.csv", sep=";", decimal=",", index=False)
    for path in tmp_path.iterdir():
        np.testing.assert_array_equal(read_table(path).get_numbers(), values)


def test_table_parses_labels_units_and_ragged_columns(parse_table):
    table = parse_table('cell,first,second\n-,ms,ms\n"a, b",1.5,2\n#2,2.5\n007,3.5\nc,4.5\n')
    assert table.names == ("cell", "first (ms)", "second (ms)")
    assert table.get_text(0).tolist() == ["a, b", "#2", "007", "c"]
    assert [table.is_numeric(i) for i in range(3)] == [False, True, True]
    np.testing.assert_array_equal(
        table.get_numbers([2], allow_missing=True).T, [[2] + [np.nan] * 3]
    )
    with pytest.raises(InputError, match=r"line 4, column 'second \(ms\)'.*missing"):
        table.get_numbers([2])


@pytest.mark.parametrize(
    ("text", "with_point", "with_comma"),
    [
        ("1,25\n2,5\n", [[1, 25], [2, 5]], [[1.25], [2.5]]),
        ("t\n1,250\n2,500\n", None, [[1.25], [2.5]]),
        ("t;n\n1.250;1\n2.500;2\n", [[1.25, 1], [2.5, 2]], [[1250, 1], [2500, 2]]),
    ],
)
def test_ambiguous_decimal_mark_requires_option(parse_table, text, with_point, with_comma):
    with pytest.raises(InputError, match=r"line \d.*--decimal"):
        parse_table(text)
    assert parse_table(text, decimal="comma").get_numbers().tolist() == with_comma
    expected = with_point or [[1250], [2500]]
    assert parse_table(text, decimal="point").get_numbers().tolist() == expected


@pytest.mark.parametrize("invalid", ["inf", "NaN", "#DIV/0!", "about 8.5", "8.5s", "1_0.5", ""])
@pytest.mark.parametrize("row", [0, 2, 4])
def test_invalid_value_error_includes_line_and_column(parse_table, invalid, row):
    rows = [f"{i},{i}.5" for i in range(5)]
    rows[row] = f"7,{invalid}"
    with pytest.raises(InputError, match=f"line {row + 2}, column 't'"):
        parse_table("n,t\n" + "\n".join(rows)).get_numbers()


def test_hash_cell_is_not_parsed_as_comment(parse_table):
    assert parse_table("a,b\n1,2\n########\n5,6").get_numbers().tolist() == [[1, 2], [5, 6]]
    with pytest.raises(InputError, match="line 3, column 'a'"):
        parse_table("a,b\n1,2\n####,4\n5,6").get_numbers()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "it is empty"),
        ("t,n\n", "no column of numbers"),
        ("t\n1.5\n".encode("utf-16"), "UTF-8"),
        ("t (µs)\n1.5\n".encode("cp1252"), "UTF-8"),
        ("t,n\n1.5,2\n2,5,3\n3.5,4\n", "line 3 has 3 cells"),
        ("t\n1.5\n2,5\n3.5\n", "line 3"),
    ],
)
def test_invalid_table_reports_cause(parse_table, content, cause):
    with pytest.raises(InputError, match=cause):
        parse_table(content).get_numbers()


def test_oversized_file_is_rejected(parse_table, monkeypatch):
    monkeypatch.setattr(table_module, "MAX_BYTES", 10)
    with pytest.raises(InputError, match="over the limit"):
        parse_table("1.5\n" * 10)


def test_first_row_with_missing_number_is_data(parse_table):
    table = parse_table("t,cell\n,b\n1.5,a\n2.5,b\n")
    assert table.names == ("t", "cell")
    assert table.get_text(1).tolist() == ["b", "a", "b"]


@pytest.fixture
def long_rows(monkeypatch):
    """The values and the cells of a table that is longer than the sampled head."""
    monkeypatch.setattr(layout, "HEAD_LINE_COUNT", 20)
    values = np.random.default_rng(0).normal(size=(400, 2)).round(4)
    return values, [[str(a), f"cell {row % 7}", str(b)] for row, (a, b) in enumerate(values)]


ROW_FORMATTERS = {
    "plain": lambda row: ",".join(row),
    "German": lambda row: ";".join(row).replace(".", ","),
    "quoted": lambda row: ",".join(f'"{cell}"' for cell in row),
    "quoted after a space": lambda row: f'{row[0]}, "{row[1]}", {row[2]}',
    "aligned": lambda row: f'{row[0]:>9} "{row[1]}" {row[2]:>9}',
    "margins": lambda row: "\t".join(["", *row, ""]),
    "double spaced": lambda row: ",".join(row) + "\n",
    "broken labels": lambda row: '{},"{}",{}'.format(*row).replace(" ", "\n"),
}


@pytest.mark.parametrize("form", ROW_FORMATTERS)
def test_long_table_dialects_parse_to_same_values(parse_table, long_rows, form):
    values, rows = long_rows
    header, *lines = map(ROW_FORMATTERS[form], [["a", "unit", "b"], *rows])
    for row, extra in {350: header, 200: "# " + lines[0].replace("\n", " "), 100: ""}.items():
        lines.insert(row, extra)
    table = parse_table("\n".join(["Monkey A", "", header, *lines, "", "End of export"]))
    assert table.names == ("a", "unit", "b")
    np.testing.assert_array_equal(table.get_numbers([0, 2]), values)
    assert table.get_text(1).tolist() == [row[1] for row in rows]


@pytest.mark.parametrize("invalid", ["inf", "NaN", "#DIV/0!", "1_0.5", "", "1,5"])
@pytest.mark.parametrize("row", [18, 19, 250, 399])
def test_long_table_error_includes_line(parse_table, long_rows, invalid, row):
    _, rows = long_rows
    rows[row][2] = invalid
    with pytest.raises(InputError, match=rf"line {2 * row + 3}\b"):
        parse_table("\n\n".join(map(",".join, [["a", "unit", "b"], *rows]))).get_numbers([0, 2])


@pytest.mark.usefixtures("long_rows")
def test_decimal_detection_scans_all_rows(parse_table):
    start, end = "n;late\n" + "1;\n" * 200, "1;\n" * 200
    table = parse_table(start + "2,5;7\n" + end)
    assert table.is_numeric(1)
    assert np.nansum(table.get_numbers(allow_missing=True), axis=0).tolist() == [402.5, 7]
    with pytest.raises(InputError, match=r"line 202.*--decimal"):
        parse_table(start + "2.500;7\n" + end)


@pytest.mark.parametrize("invalid", ["12x", "1O2", "-12-", "?12", "5mV", "***", "\ufffd7"])
@pytest.mark.parametrize("form", ["{}\n13\n14\n", "FCR\n{}\n13\n14\n", "7,{}\n8,13\n9,14\n"])
def test_malformed_first_integer_is_rejected(parse_table, invalid, form):
    with pytest.raises(InputError, match=f"line {1 + form.startswith('FCR')}.*not a number"):
        parse_table(form.format(invalid), decimal="point").get_numbers()


@pytest.mark.parametrize("header", ["A12", "1DI", "2nd cell", "2024-05-01", "1A,1B", "t,1,2"])
def test_header_accepts_digits(parse_table, header):
    rows = [",".join([value] * len(header.split(","))) for value in ("13", "14")]
    assert parse_table("\n".join([header, *rows])).names == tuple(header.split(","))


@pytest.mark.parametrize(("name", "invalid"), [("FCR_mV", "ERR"), ("FCR", "about 12")])
def test_header_above_invalid_value_is_preserved(parse_table, name, invalid):
    with pytest.raises(InputError, match=f"line 2, column '{name}'"):
        parse_table(f"{name}\n{invalid}\n13\n14\n").get_numbers()


@pytest.mark.parametrize("quoted", [[2], [2, 3], [250, 253], [397]])
def test_unbalanced_quote_is_rejected(parse_table, long_rows, quoted):
    lines = [a + (',"' if row in quoted else ",good") for row, (a, *_) in enumerate(long_rows[1])]
    with pytest.raises(InputError, match=f"line {quoted[0] + 2} opens a quotation"):
        parse_table("\n".join(["t,note", *lines]))


def test_quoted_cell_spans_lines(parse_table):
    table = parse_table('t,note\n1.5,"moved by\n20 um, twice"\n2.5,x\n3.5,y\n')
    assert table.get_numbers([0]).ravel().tolist() == [1.5, 2.5, 3.5]


@pytest.mark.parametrize(
    "cell", ["########", "#NV", "#DIV/0!", "#WERT!", "#\u041d/\u0414", "OVERFLOW"]
)
@pytest.mark.parametrize("line", [2, 3, 300, 401])
def test_non_numeric_sample_in_single_column_is_rejected(parse_table, cell, line):
    lines = ["EMG", *(f"{n / 8}" for n in range(400))]
    lines[line - 1] = cell
    with pytest.raises(InputError, match=f"line {line}, column 'EMG'.*not a number"):
        parse_table("\n".join(lines)).get_numbers()


@pytest.mark.parametrize(
    "text", ["FCR left\nsaturated\n1.5\n2.5", "a,b\nclipped,clipped\n1,2\n3,4", "a b\n#NV 1\n2 3"]
)
def test_text_in_first_data_row_is_rejected(parse_table, text):
    with pytest.raises(InputError, match="line 2"):
        parse_table(text).get_numbers()


@pytest.mark.parametrize("title", ["Monkey A, day 2", "Monkey A", "Session: 4", "Session4\n"])
def test_title_above_single_column_is_skipped(parse_table, title):
    table = parse_table(f"{title}\nEMG\n1.5\n2.5\n")
    assert (table.names, table.get_numbers().tolist()) == (("EMG",), [[1.5], [2.5]])


def test_zero_padded_labels_are_a_column(parse_table):
    table = parse_table("sample,unit\n1200,01\n3400,02\n")
    assert table.get_numbers([0]).ravel().tolist() == [1200, 3400]
    assert table.get_text(1).tolist() == ["01", "02"]
    with pytest.raises(InputError, match="one number or two"):
        parse_table("1200,01\n3400,02\n")


def test_unit_after_comma_is_not_a_column(parse_table):
    assert parse_table("EMG, mV\n0,5\n12,25\n").get_numbers().tolist() == [[0.5], [12.25]]


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("footer", ["mean,0.125", "Total:,9", '"SD",1', "End of export"])
def test_every_skipped_line_is_reported(parse_table, newline, footer):
    lines = ["Monkey A", "", "t,n", "0.5,3", "# pause", "1234.25,-4", "", "t,n", "2000,5", footer]
    table = parse_table(newline.join(lines))
    assert (table.get_numbers().tolist(), table.lines.tolist()) == (VALUES, [4, 6, 9])
    assert table.notes[0].endswith(
        f": line 1 'Monkey A', line 5 '# pause', line 7 '', line 8 't,n', line 10 '{footer}'."
    )


def test_summary_row_is_reported_after_many_skipped_lines(parse_table):
    table = parse_table("unit,t\n" + "a,0.5\n\n" * 400 + "total,200\n")
    assert len(table.lines) == 400
    assert "392 more" in table.notes[0]
    assert "line 802 'total,200'" in table.notes[0]


def test_regular_table_has_no_notes(parse_table):
    assert parse_table("t,n\n0.5,3\n1,4\n\n").notes == []


def test_na_like_label_is_preserved(parse_table):
    assert parse_table("t,drug\n1.5,None\n2.5,NA\n3.5,\n").get_text(1).tolist() == [
        "None",
        "NA",
        "",
    ]


def test_cell_limit_is_enforced(parse_table, monkeypatch):
    monkeypatch.setattr(reader, "MAX_CELLS", 5000)
    with pytest.raises(InputError, match="over the limit of 5,000 cells"):
        parse_table("a,b,c,d\n" + "1.5\n" * 5000)


def test_summary_like_label_is_preserved(parse_table):
    table = parse_table("effort,n\nmin,1\nmax,2\nmin,3\nmax,4\ntotal,10\n")
    assert table.get_text(0).tolist() == ["min", "max", "min", "max"]


def test_units_in_cells_do_not_change_the_separator(parse_table):
    with pytest.raises(InputError, match="units belong in the header"):
        parse_table("time,unit\n0.5 s,a\n1.5 s,b\n")


def test_units_row_above_integer_columns_is_header(parse_table):
    assert parse_table("sample,unit\n-,\n120,01\n340,02\n").names == ("sample", "unit")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Monkey A\n0,5\n1,05\n", [0.5, 1.05]),
        ("-0,125\n1,050\n", [-0.125, 1.05]),
        ("5.5\n1,234.5\n", [5.5, 1234.5]),
        ("#EMG\n1.5\n2.5\n", [1.5, 2.5]),
    ],
)
def test_one_column_is_not_split_at_commas(parse_table, text, expected):
    assert parse_table(text).get_numbers().ravel().tolist() == expected


def test_two_name_header_selects_comma_separator(parse_table):
    assert parse_table("a,b\n-0,5\n3,12\n").get_numbers().tolist() == [[0, 5], [3, 12]]
    with pytest.raises(InputError, match="one number or two"):
        parse_table("Monkey A, day 2\n0,5\n1,05\n")


def test_invalid_utf8_in_late_row_is_rejected(parse_table):
    with pytest.raises(InputError, match="UTF-8"):
        parse_table(("t,unit\n" + "1.5,a\n" * 5000 + "2.5,\N{MICRO SIGN}\n").encode("cp1252"))
