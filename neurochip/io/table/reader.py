"""Parse a table's cells with pandas, and record every line that is not data."""

import csv
import io
import re
import unicodedata
import warnings
from codecs import BOM_UTF8
from collections.abc import Sequence
from contextlib import suppress
from itertools import filterfalse, islice, takewhile
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from neurochip.common.errors import InputError
from neurochip.io.base.contract import DecimalMark
from neurochip.io.table import layout, syntax

MAX_CELLS = 200_000_000

_QUOTE_MESSAGE = "line {} opens a quotation that spans the following rows; close or remove it"


class TextTable:
    """The columns of the file at `path`, or of `content`, which follows line `offset` of it.

    A column is an index into `names`, which come from the header or count from "1". `lines` holds
    each row's line number. `skipped` maps the other lines, except the header's, to their text.
    `body_line` is the first line below the header.
    """

    def __init__(
        self, path: Path, decimal: DecimalMark | None, content: bytes = b"", offset: int = 0
    ):
        self.path = path
        try:
            self._parse_content(content, decimal, offset)
        except UnicodeError:
            raise InputError(f"'{path}' is not UTF-8 text; save it as 'CSV UTF-8'") from None
        except (ValueError, csv.Error) as error:
            raise InputError(f"'{path}': {error}") from None

    @property
    def notes(self) -> list[str]:
        """A note that lists the skipped lines, except empty ones above and below the rows."""
        items = [
            f"line {line} '{text[:40]}'"
            for line, text in self.skipped.items()
            if text.strip(" ,;\t") or self.body_line <= line < self.lines[-1]
        ]
        if len(items) > 9:
            items[4:-4] = [f"{len(items) - 8:,} more"]
        return [f"Not read as data in '{self.path.name}': {', '.join(items)}."] if items else []

    def is_empty(self, column: int) -> bool:
        return not any(str(cell).strip() for cell in self._frame.iloc[:, column].dropna())

    def is_numeric(self, column: int) -> bool:
        """Return whether most of the column's first values are numbers."""
        if (cells := self._frame.iloc[:, column]).dtype.kind in "iuf":
            return bool(cells.notna().any())
        texts = filterfalse(syntax.is_missing, (str(cell).strip() for cell in cells))
        return layout.is_mostly_numeric(islice(texts, 200))

    def get_text(self, column: int) -> NDArray[Any]:
        """Return the column's labels, normalized: pandas writes 3 as 3.0 next to a gap."""
        if (cells := self._frame.iloc[:, column]).dtype != "str":  # conversion lost the spelling
            cells = self._read_csv(usecols=[cells.name], dtype=str)[cells.name]
        codes, labels = cells.factorize()
        labels = [" ".join(unicodedata.normalize("NFC", text).split()) for text in [*labels, ""]]
        return np.array([re.sub(r"^(-?\d+)[.,]0+$", r"\1", text) for text in labels], object)[codes]

    def get_numbers(
        self, columns: Sequence[int] | None = None, allow_missing: bool = False
    ) -> NDArray[np.float64]:
        """Return rows x `columns`. A missing value is NaN if `allow_missing`, or else an error."""
        frame = self._frame if columns is None else self._frame.iloc[:, columns]
        values = self._convert_to_floats(frame)
        if (is_valid := ~np.isinf(values) if allow_missing else np.isfinite(values)).all():
            return values
        row, index = divmod(int(is_valid.argmin()), values.shape[1])
        name, cell = self.names[index if columns is None else columns[index]], frame.iat[row, index]
        hint = "" if row or self.names[1:] else ", or put an empty line under a title"
        cause = f"'{str(cell)[:40]}' is not a number with a decimal {self.decimal}"
        raise InputError(
            f"'{self.path}', line {self.lines[row]}, column '{name}': "
            f"{'the value is missing' if np.isnan(values[row, index]) else cause}; correct it or "
            f"remove the row{hint}"
        )

    def get_column(self, column: int, allow_missing: bool = False) -> NDArray[np.float64]:
        """Return one column of `get_numbers` as a vector."""
        return self.get_numbers([column], allow_missing).ravel()

    def _parse_content(self, content: bytes, decimal: DecimalMark | None, offset: int) -> None:
        source: Path | bytes = content or self.path
        content = content or self.path.read_bytes()
        if b"\0" in content:
            raise UnicodeError
        comment_count = len(list(takewhile(syntax.is_comment, _open_text(content))))
        head = list(islice(_open_text(content), comment_count + layout.HEAD_LINE_COUNT))
        self._layout = layout.detect_layout(head, decimal)
        separator, header, header_lines, width, numeric_column = self._layout
        if width * (content[::997].count(b"\n") - 1) * 997 > MAX_CELLS:  # a fast estimate
            raise InputError(f"it is over the limit of {MAX_CELLS:,} cells; save it as .npy")
        start, header_size = header_lines.stop, len("".join(head[: header_lines.stop]).encode())
        marks = {mark for mark in ',.#%/"' if content.find(mark.encode(), header_size) >= 0}
        is_ambiguous = separator != "," and ("," in marks or (separator == ";" and "." in marks))
        rows = layout.split_rows(_open_text(content) if is_ambiguous else head, separator)
        data_rows = (row for row in rows if row.start >= start)
        self.decimal = decimal or layout.detect_decimal(data_rows, separator)
        self.skipped = dict(enumerate(map(str.strip, head[: header_lines.start]), offset + 1))
        self._has_padded_quotes = any(f'{separator} "' in line for line in head)
        # Usually every line below the header is a row, which the parsed numbers then confirm.
        last_line = content[-500:].decode(errors="replace").splitlines()[-1]
        is_regular = marks <= set(",.") and last_line and not syntax.is_footer(last_line)
        self._source, cells = (source, start), None
        if is_regular and not any(line.count('"') % 2 for line in head[:start]):
            with suppress(ValueError):
                cells = (frame := self._read_csv())[numeric_column]
        if cells is not None and cells.dtype.kind in "iuf" and not cells.hasnans:
            self.lines = np.arange(offset + start + 1, offset + start + 1 + len(frame), dtype="i4")
        else:
            frame = self._read_irregular(content, head, offset)
        self.has_header, self.body_line = bool(header), offset + start + 1
        self._select_columns(frame, header)

    def _select_columns(self, frame: Any, header: list[str]) -> None:
        """Drop a spreadsheet's empty margin columns, and the row index that pandas and R write."""
        self._frame, width = frame, frame.shape[1]
        names = [" ".join(name.split()) for name in header] + [""] * (width - len(header))
        columns = [index for index, name in enumerate(names) if name or not self.is_empty(index)]
        if header and not names[0] and is_row_index(self._convert_to_floats(frame[[0]])[:, 0]):
            columns.remove(0)
        self._frame = frame if len(columns) == width else frame[columns]
        self.names = tuple(names[index] or str(n) for n, index in enumerate(columns, start=1))

    def _read_irregular(self, content: bytes, head: list[str], offset: int) -> Any:
        """Parse `content` without blank lines, comments, repeated headers and the footer."""
        separator, _, header_lines, width, _ = self._layout
        headers = [head[i].strip("\r\n") for i in header_lines if any(map(str.isalpha, head[i]))]
        patterns = [*map(re.escape, headers), *["#+"] * (width > 1)]
        is_row, body, skipped = filter_lines(content, header_lines.stop, patterns)
        self.skipped |= {offset + index + 1: text for index, text in skipped.items()}
        self.lines, self._source = np.flatnonzero(is_row) + offset + 1, (body, 0)
        try:
            frame = self._read_csv()
        except ValueError as error:
            if match := re.search(r"Expected (\d+) fields in line (\d+), saw (\d+)", str(error)):
                line = self.lines[int(match[2]) - 1]
                raise InputError(layout.WIDTH_MESSAGE.format(line, match[3], match[1])) from None
            if match := re.search(r"EOF inside string starting at row (\d+)", str(error)):
                raise InputError(_QUOTE_MESSAGE.format(self.lines[int(match[1])])) from None
            raise
        if len(frame) < len(self.lines):  # a quoted note may span lines, but not lines of numbers
            rows = list(layout.split_rows(texts := body.decode().split("\n"), separator))
            for row in rows:
                quoted = separator.join(texts[row.start + 1 : row.stop]).partition('"')[0]
                if any(map(syntax.is_number, quoted.split(separator)[:-1])):
                    raise InputError(_QUOTE_MESSAGE.format(self.lines[row.start]))
            self.lines = self.lines[[row.start for row in rows]]
        return frame

    def _read_csv(self, **options: Any) -> Any:
        import pandas as pd

        (source, skiprows), (separator, _, _, width, _) = self._source, self._layout
        with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
            return pd.read_csv(
                io.BytesIO(source) if isinstance(source, bytes) else source,  # a path uses threads
                sep=r"\s+" if separator == " " else separator,
                decimal="," if self.decimal == "comma" else ".",
                names=range(width),
                skiprows=skiprows,
                skipinitialspace=self._has_padded_quotes,  # slow, and needed only for these
                skip_blank_lines=False,
                index_col=False,
                keep_default_na=False,
                na_values=["", "NaN", "nan"],
                **options,
            )

    def _convert_to_floats(self, frame: Any) -> NDArray[np.float64]:
        """Return `frame` as floats. pandas' `thousands` option is unusable: it reads 1,5 as 15."""
        if not all(dtype.kind in "iuf" for dtype in frame.dtypes):
            frame = frame.map(syntax.parse_number, decimal=self.decimal)
        return frame.to_numpy(np.float64)


def filter_lines(
    content: bytes, start: int, patterns: list[str]
) -> tuple[Any, bytes, dict[int, str]]:
    """Return a mask of the data rows from line index `start`, their text, and the other lines."""
    if b"\r" in content:
        content = content.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    codes = np.frombuffer(content := b"\n" + content.removeprefix(BOM_UTF8) + b"\n\n", np.uint8)
    starts = np.flatnonzero(codes == ord("\n"))[:-1] + 1
    patterns = [syntax.COMMENT_PATTERN, syntax.BLANK_PATTERN, *patterns]
    is_skipped = re.compile("|".join(patterns)).fullmatch

    def get_line(index: int) -> str:
        return content[starts[index] : starts[index + 1] - 1].decode()

    # For speed, only the lines that do not start like a number are matched.
    first, second = codes[starts[start:-1]], codes[starts[start:-1] + 1]
    is_candidate = (first - ord("0") > 9) & ((second - ord("0") > 9) | np.isin(first, [*b"#%\n"]))
    candidates = (np.flatnonzero(is_candidate) + start).tolist()
    skipped = {index: text for index in candidates if is_skipped(text := get_line(index))}
    for index in range(len(starts) - 2, start, -1):
        if index not in skipped:
            prefix = re.split(r"(?<=\w\W)", text := get_line(index))[0].encode()
            # A label that earlier rows have too, such as `max`, is not a summary.
            if not syntax.is_footer(text) or content.count(b"\n" + prefix, starts[start] - 1) > 1:
                break
            skipped[index] = text
    is_row = np.arange(len(starts) - 1) >= start
    is_row[list(skipped)] = False
    spans = starts[np.flatnonzero(np.diff(is_row, prepend=False, append=False))].reshape(-1, 2)
    return is_row, b"".join(content[a:b] for a, b in spans.tolist()), dict(sorted(skipped.items()))


def is_row_index(column: NDArray[np.float64]) -> bool:
    return column[0] in (0, 1) and np.array_equal(column, column[0] + np.arange(len(column)))


def _open_text(content: bytes) -> io.TextIOWrapper:
    return io.TextIOWrapper(io.BytesIO(content), "utf-8-sig", newline="")
