"""Time columns, LabChart and Spike2 text exports, and workbooks."""

import zipfile

import numpy as np
import pytest

from neurochip.common.errors import InputError
from neurochip.io.dataset import read_dataset
from neurochip.io.table import read_table
from neurochip.io.table.signals import read_signal_table
from neurochip.io.table.trains import read_table_trains

VALUES = np.random.default_rng(0).normal(size=(300, 2)).round(4)


@pytest.fixture
def write_export(tmp_path):
    def write_lines(lines, encoding="utf-8"):
        path = tmp_path / "export.txt"
        path.write_bytes("".join(f"{line}\r\n" for line in lines).encode(encoding))
        return path

    return write_lines


def read_all_samples(source):
    return source.read(0, source.length, list(range(len(source.names))))


def format_rows(start, interval=0.0005):
    return [f"{start + n * interval:.10g}\t{a}\t{b}" for n, (a, b) in enumerate(VALUES)]


def format_labchart_block(start=0.0, interval="0.0005 s", step=0.0005, units="*\t*"):
    return [
        f"Interval=\t{interval}",
        "ExcelDateTime=\t4.53e+004\t09/01/2024 00:00:00.000",
        "TimeFormat=\tStartOfBlock",
        "DateFormat=\t",
        "ChannelTitle=\tFCR\tChannel 2",
        "Range=\t2.000 mV\t500.0 \N{MICRO SIGN}V",
        f"UnitName=\t{units}",
        *format_rows(start, step),
    ]


def test_time_column_sets_rate_start_and_gap(write_export):
    rows = [f"{2000 + n / 3:.2f};{n};{-n}".replace(".", ",") for n in range(301)]
    (source,) = read_signal_table(write_export(["t (ms);FCR (mV);ECR_uV", *rows]))
    assert (source.names, source.units, list(source.jumps)) == (["FCR", "ECR"], ["mV", "uV"], [])
    assert (source.rate_hz, source.start_s) == pytest.approx((3000, 2))
    assert source.read(5, 7, [1]).tolist() == [[-5], [-6]]
    del rows[100]
    (source,) = read_signal_table(write_export(["t (ms);FCR;ECR", *rows]))
    assert source.rate_hz == pytest.approx(3000, rel=1e-4)
    np.testing.assert_allclose(source.jumps, [(100, 2.03367)])


def test_irregular_times_are_rejected(write_export):
    times = np.random.default_rng(0).exponential(size=300).cumsum()
    with pytest.raises(InputError, match=r"line \d+: .*not evenly spaced"):
        read_signal_table(write_export(["time_s,FCR", *(f"{time},1.5" for time in times)]))


@pytest.mark.parametrize("scale", [1, 1000])
def test_rate_option_determines_time_unit(write_export, scale):
    path = write_export(["time\ta\tb", *format_rows(12 * scale, 0.0005 * scale)])
    (source,) = read_signal_table(path, rate_hz=2000)
    assert (source.rate_hz, source.start_s) == pytest.approx((2000, 12))
    with pytest.raises(InputError, match="has no unit"):
        read_signal_table(path, rate_hz=3000)


def test_commented_out_sample_without_times_is_rejected(write_export):
    with pytest.raises(InputError, match="line 3 is empty or commented out"):
        read_signal_table(write_export(["EMG", "1.5", "# 9.5", "2.5"]))


def test_all_readers_report_summary_row(write_export):
    rows = [f"{n / 10},{n % 3},{n % 2},{value}" for n, value in enumerate(VALUES[:, 0])]
    path = write_export(["time_s,a,b,x", *rows, "mean,1,0.5,0.125"])
    results = read_signal_table(path)[0], read_table_trains(path)[0], read_dataset(path)
    for result in results:
        assert "line 302 'mean,1,0.5,0.125'" in result.notes[-1]


def test_quality_column_labels_units(write_export):
    trains = read_table_trains(write_export(["time_s,unit,quality", "0.5,1,good", "0.7,2,Noise"]))
    assert [(train.name, train.is_noise) for train in trains] == [("1", False), ("2", True)]


@pytest.mark.parametrize(("encoding", "mark"), [("utf-8", "."), ("cp1252", ",")])
def test_labchart_block_sets_names_units_and_clock(write_export, encoding, mark):
    lines = format_labchart_block(start=432)
    lines[20] += '\t#* grip "starts\t#2 1.5'
    (source,) = read_signal_table(
        write_export([line.replace(".", mark) for line in lines], encoding)
    )
    assert (source.names, source.rate_hz, source.start_s) == (["FCR", "Channel 2"], 2000, 432)
    assert [unit.replace("\N{MICRO SIGN}", "u") for unit in source.units] == ["mV", "uV"]
    np.testing.assert_array_equal(read_all_samples(source), VALUES)
    assert "comments" in source.notes[0]


def test_labchart_converted_unit_overrides_range(write_export):
    (source,) = read_signal_table(write_export(format_labchart_block(units="*\tN")))
    assert source.units == ["mV", "N"]


@pytest.mark.parametrize(("start", "step"), [(2, 0.0005), (2000, 0.5)])
def test_labchart_accepts_millisecond_interval(write_export, start, step):
    (source,) = read_signal_table(write_export(format_labchart_block(start, "0.5 ms", step)))
    assert (source.rate_hz, source.start_s) == pytest.approx((2000, 2))


def test_labchart_time_column_is_optional(write_export):
    lines = format_labchart_block()
    lines[7:] = [line.partition("\t")[2] for line in lines[7:]]
    (source,) = read_signal_table(write_export(lines))
    assert (source.rate_hz, source.start_s) == (2000, 0)
    np.testing.assert_array_equal(read_all_samples(source), VALUES)


@pytest.mark.parametrize("start_s", [0, 7])
def test_labchart_blocks_are_segments(write_export, start_s):
    (source,) = read_signal_table(
        write_export(format_labchart_block() + format_labchart_block(start_s))
    )
    assert list(source.jumps) == [(300, start_s)]
    np.testing.assert_array_equal(read_all_samples(source), np.vstack([VALUES, VALUES]))


def test_invalid_labchart_export_reports_cause(write_export):
    first = format_labchart_block()
    with pytest.raises(InputError, match=r"blocks 1 and 2 .* differ"):
        read_signal_table(write_export(first + format_labchart_block(0, "0.001 s", 0.001)))
    with pytest.raises(InputError, match="gives 2000 Hz, but the first column gives 200 Hz"):
        read_signal_table(write_export(format_labchart_block(step=0.005)))
    lines = first + first
    lines[399] = lines[399].rpartition("\t")[0] + "\tOVER"
    with pytest.raises(InputError, match=r"line 400, .*'OVER'"):
        read_signal_table(write_export(lines))
    with pytest.raises(InputError, match="LabChart export of signals"):
        read_table_trains(write_export(first))


def test_spike2_spreadsheet_yields_signals_and_events(write_export):
    rows = [f"{row}\t{int(n in (10, 200))}" for n, row in enumerate(format_rows(12))]
    path = write_export(['"Time"\t"1 FCR"\t"2 ECR"\t"5 Stim"', *rows])
    source, *_ = read_signal_table(path)
    assert (source.rate_hz, source.start_s) == pytest.approx((2000, 12))
    assert source.names == ["1 FCR", "2 ECR"]
    np.testing.assert_array_equal(read_all_samples(source), VALUES)
    (train,) = read_table_trains(path)
    assert (train.name, train.times.tolist(), train.unit) == ("5 Stim", [12.005, 12.1], "s")


@pytest.mark.parametrize("separator", ["\t", ","])
def test_spike2_channel_export_yields_signals_and_events(write_export, separator):
    def format_section(number, kind, title):
        return ["", f'"CHANNEL"\t"{number}"', f'"{kind}"', '"No comment"', f'"{title}"', ""]

    lines = ['"INFORMATION"', '"day.smr"', '""', "", '"SUMMARY"']
    for number, title in ((1, "FCR"), (2, "ECR")):
        lines.append(f'"{number}"\t"Waveform"\t"{title}"\t" mV"\t3000\t3003.003003\t1\t0')
    for index, title in enumerate(("FCR", "ECR")):
        lines += [*format_section(index + 1, "Waveform", title), '" mV"\t3000']
        lines += ['"START"\t12.00000\t0.00033', *VALUES[:100, index]]
        lines += ['"GAP"\t20.00000\t0.00033', *VALUES[100:, index]]
    lines += [*format_section(3, "Evt-", "Stim"), "12.01", "20.02"]
    lines += [*format_section(4, "WaveMark", "nw-1"), "12.01\t1\t0\t0\t0"]
    lines += format_section(31, "Marker", "Keyboard")
    lines += ['12.5\t"a???"\t97\t0\t0\t0', '13.5\t"b???"\t98\t0\t0\t0', '14.5\t"a???"\t97\t0\t0\t0']
    path = write_export([str(line).replace("\t", separator) for line in lines])
    (source,) = read_signal_table(path)
    assert (source.names, source.units) == (["FCR", "ECR"], ["mV", "mV"])
    assert (source.rate_hz, source.start_s, list(source.jumps)) == (3003.003003, 12, [(100, 20)])
    np.testing.assert_array_equal(read_all_samples(source), VALUES)
    trains = read_table_trains(path)
    assert {train.name: (train.times.tolist(), train.edge) for train in trains} == {
        "Stim": ([12.01, 20.02], "falling"),
        "Keyboard:97": ([12.5, 14.5], None),
        "Keyboard:98": ([13.5], None),
    }
    assert "'nw-1' (WaveMark) is not read" in trains[0].notes[-1]


def write_workbook(path, sheets):
    """Write the parts of an .xlsx file that a reader needs."""

    def format_cell(cell):
        if isinstance(cell, str):
            return f'<c t="inlineStr"><is><t>{cell}</t></is></c>'
        return "<c/>" if cell is None else f"<c><v>{cell}</v></c>"

    links = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
    with zipfile.ZipFile(path, "w") as archive:
        entries = relationships = ""
        for n, (name, rows) in enumerate(sheets.items(), start=1):
            cells = "".join(f"<row>{''.join(map(format_cell, row))}</row>" for row in rows)
            archive.writestr(
                f"xl/{n}.xml", f"<worksheet><sheetData>{cells}</sheetData></worksheet>"
            )
            entries += f'<sheet name="{name}" sheetId="{n}" r:id="r{n}"/>'
            relationships += f'<Relationship Id="r{n}" Type="{links}/worksheet" Target="{n}.xml"/>'
        workbook = f'<workbook xmlns:r="{links}"><sheets>{entries}</sheets></workbook>'
        archive.writestr("xl/workbook.xml", workbook)
        archive.writestr(
            "xl/_rels/workbook.xml.rels", f"<Relationships>{relationships}</Relationships>"
        )
        root = f'<Relationship Id="r" Type="{links}/officeDocument" Target="xl/workbook.xml"/>'
        archive.writestr("_rels/.rels", f"<Relationships>{root}</Relationships>")
    return path


def test_workbook_sheet_is_read_as_a_table(tmp_path):
    rows = [["Monkey A"], [], ["time_ms", "FCR (mV)", "ECR (mV)"]]
    rows += [[5000 + n, *values] for n, values in enumerate(VALUES)] + [["mean", 0.5, 0.5]]
    path = write_workbook(tmp_path / "emg.xlsx", {"notes": [["Rate", 1000]], "emg": rows})
    (source,) = read_signal_table(path, "comma")
    assert (source.names, source.units) == (["FCR", "ECR"], ["mV", "mV"])
    assert (source.rate_hz, source.start_s) == pytest.approx((1000, 5))
    np.testing.assert_array_equal(read_all_samples(source), VALUES)
    assert "line 304 'mean" in source.notes[0]


def test_invalid_workbook_reports_cause(tmp_path):
    path, rows = tmp_path / "a.xlsx", [["a", "b"], *VALUES.tolist()]
    with pytest.raises(InputError, match=r"sheets.*day 1.*day 2"):
        read_table(write_workbook(path, {"day 1": rows, "day 2": rows}))
    rows[9][1] = None
    with pytest.raises(InputError, match="line 10, column 'b': the value is missing"):
        read_table(write_workbook(path, {"day 1": rows})).get_numbers()
    with pytest.raises(InputError, match="empty"):
        read_table(write_workbook(path, {"day 1": []}))
    path.write_bytes(path.read_bytes()[:60])
    with pytest.raises(InputError, match="cannot be read as a workbook"):
        read_table(path)
