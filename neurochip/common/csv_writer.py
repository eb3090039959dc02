"""Write CSV files: UTF-8, with no cell that a spreadsheet evaluates.

None and NaN become empty cells. Text that starts like a formula gets a leading apostrophe.
"""

import contextlib
import csv
import io
import math
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

from neurochip.common.atomic import write_atomically

if TYPE_CHECKING:
    from numpy.typing import NDArray

_FORMULA_PREFIXES = tuple("=+-@\t\r")


class CsvWriter:
    """Appends rows to `file`.

    `float_format` is a format specification such as ".6f". By default, a float has the fewest
    digits that read back as the same value.
    """

    def __init__(self, file: TextIO, float_format: str = "", line_ending: str = "\r\n") -> None:
        self._writer = csv.writer(file, lineterminator=line_ending)
        self._float_format = float_format

    def write_rows(self, rows: Iterable[Iterable[Any]]) -> None:
        self._writer.writerows(map(self._format_cell, row) for row in rows)

    def write_columns(self, columns: Iterable[NDArray[Any]]) -> None:
        """Write a block of rows from arrays of equal length, faster than `write_rows`."""
        self._writer.writerows(zip(*map(self._format_column, columns), strict=True))

    def _format_cell(self, value: Any) -> Any:
        if isinstance(value, str):
            return _escape_formula(value)
        if value != value:  # NaN, of any float type
            return ""
        return format(value, self._float_format) if isinstance(value, float) else value

    def _format_column(self, values: NDArray[Any]) -> list[Any]:
        if values.dtype.kind in "OU":
            texts = values.tolist()
            cells_by_text = {text: self._format_cell(text) for text in set(texts)}
            return list(map(cells_by_text.get, texts))
        if values.dtype.kind != "f":
            return values.tolist()
        if self._float_format:
            cells = [format(value, self._float_format) for value in values.tolist()]
        else:  # as a Python float, the float32 0.1 would be written as 0.10000000149011612
            cells = (values if values.itemsize == 8 else values.astype(str)).tolist()
        for index in (values != values).nonzero()[0].tolist():
            cells[index] = ""
        return cells


@contextlib.contextmanager
def open_csv(path: Path, float_format: str = "", line_ending: str = "\r\n") -> Iterator[CsvWriter]:
    """Yield a writer that streams to `path`. For an atomic result, use `publish_atomically`."""
    with path.open("w", encoding="utf-8", newline="") as file:
        yield CsvWriter(file, float_format, line_ending)


def format_csv(rows: Iterable[Iterable[Any]], float_format: str = "") -> str:
    """Return the text of a CSV file. The header is the first of `rows`."""
    text = io.StringIO()
    CsvWriter(text, float_format).write_rows(rows)
    return text.getvalue()


def write_csv(path: Path, rows: Iterable[Iterable[Any]], float_format: str = "") -> None:
    """Create or replace `path` atomically. The header is the first of `rows`."""
    write_atomically(path, format_csv(rows, float_format).encode())


def _escape_formula(text: str) -> str:
    if not text.startswith(_FORMULA_PREFIXES):
        return text
    with contextlib.suppress(ValueError):
        if math.isfinite(float(text)):
            return text
    return f"'{text}"
