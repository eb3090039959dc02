"""Read users' text tables and workbooks. docs/tables.md lists the accepted forms."""

from pathlib import Path
from typing import get_args

from neurochip.common.errors import InputError
from neurochip.common.paths import StrPath
from neurochip.common.validation import check_choice
from neurochip.io.base.contract import DecimalMark
from neurochip.io.table.reader import TextTable as TextTable
from neurochip.io.table.workbook import WORKBOOK_SUFFIXES, convert_workbook

MAX_BYTES = 1_000_000_000
TABLE_SUFFIXES = (".csv", ".tsv", ".txt", *WORKBOOK_SUFFIXES)


def read_table(path: StrPath, decimal: DecimalMark | None = None) -> TextTable:
    """Read a text table or a workbook. An error asks for `decimal` where `1,234` is ambiguous."""
    check_table_file(path := Path(path), decimal)
    if path.suffix.lower() in WORKBOOK_SUFFIXES:
        return TextTable(path, "point", convert_workbook(path))
    return TextTable(path, decimal)


def check_table_file(path: Path, decimal: DecimalMark | None) -> None:
    check_choice("decimal", decimal, get_args(DecimalMark), optional=True)
    if path.is_dir():
        raise InputError(f"'{path}' is a directory; give the table's file")
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"'{path}' is over the limit of {MAX_BYTES / 1e9:g} GB; save it as .npy")
