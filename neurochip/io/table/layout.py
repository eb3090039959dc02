"""Detect a table's separator, header and decimal mark from its first lines."""

import csv
import re
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import zip_longest
from typing import NamedTuple

from neurochip.common.errors import InputError
from neurochip.io.base.contract import DecimalMark
from neurochip.io.table import syntax
from neurochip.io.table.syntax import is_missing, is_number, is_unit

HEAD_LINE_COUNT = 250  # below any leading comments
WIDTH_MESSAGE = "line {} has {} cells, but the table has {}; correct it, or name each column"

_SEPARATORS = "\t;|, "  # in order of preference
_SAMPLE_ROW_COUNT = 16


class Row(NamedTuple):
    start: int  # line index; a quoted cell may span lines
    stop: int
    cells: list[str]  # stripped, without trailing empty cells
    field_count: int


class Layout(NamedTuple):
    separator: str
    header: list[str]
    header_lines: range  # the data start at its stop, even if it is empty
    field_count: int
    numeric_column: int


def split_rows(lines: Iterable[str], separator: str) -> Iterator[Row]:
    """Yield the rows that are neither blank nor comments."""
    lines = ("" if syntax.is_comment(line) else line for line in lines)
    if separator == " ":
        lines = (line.strip().replace("\t", " ") for line in lines)
    reader, start = csv.reader(lines, delimiter=separator, skipinitialspace=True), 0
    for fields in reader:
        if cells := "\0".join(map(str.strip, fields)).rstrip("\0"):
            yield Row(start, reader.line_num, cells.split("\0"), len(fields))
        start = reader.line_num


def detect_layout(lines: list[str], decimal: DecimalMark | None, separator: str = "") -> Layout:
    """Return the layout of the table whose first lines are `lines`."""
    step = 1 + min(len(lines), HEAD_LINE_COUNT) // _SAMPLE_ROW_COUNT
    sample = [line[:200] for line in lines[-HEAD_LINE_COUNT::step]]
    separator = separator or max(_SEPARATORS, key=partial(_score_separator, sample))
    rows = list(split_rows(lines, separator))
    sampled = [row.cells for row in rows[-_SAMPLE_ROW_COUNT:] if any(map(is_number, row.cells))]
    columns = enumerate(zip_longest(*sampled, fillvalue=""))
    numeric = [index for index, cells in columns if is_mostly_numeric(cells)]
    first = _find_first_data_row(rows, numeric)
    if separator == "," and _is_one_column(rows, first, decimal):
        return detect_layout(lines, decimal, "\t")
    width = max(len(row.cells) for row in rows[first : first + _SAMPLE_ROW_COUNT])
    while first and _is_invalid_data_row(rows[:first], numeric, width):
        first -= 1
    start, above = rows[first].start, rows[max(0, first - 2) : first]
    previous = "".join(lines[:start]).rstrip().splitlines()
    if previous and syntax.is_comment(previous[-1]) and (not above or len(above[-1].cells) < width):
        uncommented = [""] * (len(previous) - 1) + [previous[-1].lstrip("#%/ ")]  # NumPy's header
        above = list(split_rows(uncommented, separator))
    has_row_names = all(row.cells[0] == str(n) for n, row in enumerate(rows[first:], start=1))
    header, header_lines = _parse_header(above, width, separator)
    if has_row_names and len(header) == width - 1 > 0:  # R gives that column no heading
        header.insert(0, "")
    if first and separator != " " and 1 < len(header) < width:
        row = max(rows[first:], key=lambda row: len(row.cells))
        raise InputError(WIDTH_MESSAGE.format(row.start + 1, len(row.cells), len(header)))
    if len(header) < width or (separator == " " and len(header) > width):  # a title
        header, header_lines = [], range(start, start)
    field_count = max(len(header), *(row.field_count for row in rows[first:]))
    return Layout(separator, header, header_lines, field_count, numeric[0])


def is_mostly_numeric(cells: Iterable[str]) -> bool:
    """Return whether at least half of `cells` are numbers, with or without a unit."""
    flags = [bool(is_number(x) or syntax.is_measurement(x)) for x in cells if not is_missing(x)]
    return 2 * sum(flags) >= max(1, len(flags))


def detect_decimal(rows: Iterable[Row], separator: str) -> DecimalMark:
    """Return the convention of the first number that only one convention can parse."""
    ambiguity = ""
    for row in rows:
        for cell in (cell for cell in row.cells if "," in cell or "." in cell):
            is_point, is_comma = (
                bool(pattern.fullmatch(cell)) for pattern in syntax.NUMBER_PATTERNS.values()
            )
            if is_point != is_comma:
                return "point" if is_point else "comma"
            # With no comma and another separator than ";", 1.234 has decimals.
            if is_point and not ambiguity and ("," in cell or separator == ";"):
                ambiguity = f"line {row.start + 1}: '{cell}' may have decimals or thousands"
    if ambiguity:
        raise InputError(f"{ambiguity}; give --decimal comma or --decimal point")
    return "point"


def _score_separator(lines: list[str], separator: str) -> tuple[int, bool, bool]:
    """Return the count of rows that hold only numbers, and tie-breakers for one column."""
    rows = [row.cells for row in split_rows(lines, separator) if any(map(is_number, row.cells))]
    if separator == " ":  # `0.5 s,b` is not split at its space
        rows = [cells for cells in rows if not re.search(r"[^\W\d][,;|]", " ".join(cells))]
    numeric_count = sum(all(map(is_number, filter(None, cells))) for cells in rows)
    is_split = 2 * sum(len(cells) > 1 for cells in rows) > len(rows)
    return numeric_count, is_split, separator == "," and not is_split


def _find_first_data_row(rows: list[Row], numeric: list[int]) -> int:
    def is_data(row: Row) -> bool:
        values = [cell for cell in _select_cells(row, numeric) if not is_missing(cell)]
        return bool(values) and all(map(is_number, values))

    if (first := next((i for i, row in enumerate(rows) if is_data(row)), None)) is None:
        raise InputError("it is empty or holds no column of numbers; units belong in the header")
    for index, row in enumerate(rows[first : min(first + 20, len(rows) - 1)], start=first):
        labels = row.cells[1:] if row.cells[0] == "" else row.cells
        is_counting = labels == list(map(str, range(len(labels))))  # as pandas names columns
        if index == first and is_counting and (len(labels) > 3 or labels != row.cells):
            return index + 1
        if is_number(row.cells[0]):
            break
        if not any(map(is_number, row.cells)) and row.start > rows[index - 1].stop:
            return index + 1  # the rows above were settings, such as `Rate,2000`
    return first


def _is_one_column(rows: list[Row], first: int, decimal: DecimalMark | None) -> bool:
    """Return whether comma-separated rows such as `12,5` are each one number."""
    values = [",".join(row.cells) for row in rows[first:] if is_number(row.cells[0])]
    fractions = [value.partition(",")[2] for value in values if "," in value]
    header = rows[first - 1].cells if first else [""]
    header = rows[first - 2].cells if first > 1 and all(map(is_unit, header)) else header
    if not fractions:
        return all(row.field_count == 1 for row in rows[max(0, first - 1) :])
    if not all(map(is_number, values)):
        return False
    padded = [fraction for fraction in fractions if re.match(r"0\d", fraction)]
    # Zero-padded labels are all as wide as each other, and do not follow -0.
    is_fraction = padded and (
        min(map(len, fractions)) < max(map(len, padded)) or any(x[:3] == "-0," for x in values)
    )
    if len(header) > 1 and (not is_fraction or all(map(is_unit, header[1:]))):
        return all(map(is_unit, header[1:]))  # as in `EMG, mV`
    has_name = re.fullmatch(r"\S+", header[0]) or syntax.is_quantity_name(header[0])
    has_points = any("." in value and "," not in value for value in values)
    if len(header) == 1 and (has_name or has_points or (is_fraction and not decimal)):
        return True
    if decimal:
        return decimal == "comma"
    raise InputError(
        f"line {rows[first].start + 1}, '{values[0]}', may be one number or two: "
        "add a header, or give --decimal comma or --decimal point"
    )


def _is_invalid_data_row(rows: list[Row], numeric: list[int], width: int) -> bool:
    """Return whether the last of `rows` is a data row with an invalid value, not a header."""
    cells, values = rows[-1].cells, _select_cells(rows[-1], numeric)
    if all(map(is_unit, cells)):
        return False
    is_invalid = any(syntax.is_measurement(x) or syntax.is_malformed_number(x) for x in values)
    if len(cells) == width and (is_invalid or all(map(is_missing, values))):
        return True
    above = rows[-2].cells if rows[1:] and rows[-2].stop == rows[-1].start else []
    if len(above) != width or any(map(is_number, above)):
        return False
    if width == 1:  # a name above an invalid value, unless it is a title above a name
        name = above[0]
        is_title = re.match(r"(?i)(?!emg|ch).*\W", name) and not syntax.is_quantity_name(name)
        return not (is_title or syntax.is_quantity_name(cells[0]))
    has_number = any(is_number(value) or re.search(r"\d[.,]\d", value) for value in values)
    return has_number or len(cells) < width or len(set(cells)) == 1


def _parse_header(above: list[Row], width: int, separator: str) -> tuple[list[str], range]:
    """Return the names in the last row of `above`, or in both if that row holds units."""
    if not above:
        return [], range(0)
    names, lines = above[-1].cells, range(above[-1].start, above[-1].stop)
    names[0] = re.sub(r"^#(?=\w\D)", "", names[0])
    if len(above) > 1 and len(above[0].cells) >= width and all(map(is_unit, names)):
        pairs = zip_longest(above[0].cells, (unit.strip("()[]-") for unit in names), fillvalue="")
        headings = [f"{name} ({unit})" if unit else name for name, unit in pairs]
        return headings, range(above[0].start, lines.stop)
    if separator == " ":  # a unit in brackets belongs to the name before it
        names = [name.replace("\0", " ") for name in re.split(r"\0(?![(\[])", "\0".join(names))]
    return names, lines


def _select_cells(row: Row, columns: list[int]) -> list[str]:
    return [row.cells[index] for index in columns if index < len(row.cells)]
