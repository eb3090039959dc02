"""Convert a workbook's sheet to tab-separated text, whose line numbers are its row numbers."""

import csv
import io
from pathlib import Path
from typing import Any

from neurochip.common.errors import InputError

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")

_MIN_ROW_COUNT = 5  # a sheet with fewer rows of numbers holds notes or settings


def convert_workbook(path: Path) -> bytes:
    """Return the one sheet of `path` that holds a table of numbers."""
    from python_calamine import CalamineError, load_workbook

    try:
        with load_workbook(path) as workbook:
            sheets = {
                name: workbook.get_sheet_by_name(name, load_merged_cells=False).to_python(
                    skip_empty_area=False
                )
                for name in workbook.sheet_names
            }
    except (CalamineError, OSError) as error:
        raise InputError(f"'{path}' cannot be read as a workbook ({error})") from None
    counts = {name: sum(map(_has_number, rows)) for name, rows in sheets.items()}
    if len(tables := [name for name, count in counts.items() if count >= _MIN_ROW_COUNT]) > 1:
        raise InputError(f"'{path}' has tables in the sheets {tables}; save one in its own file")
    text = io.StringIO()
    rows = sheets[max(sheets, key=lambda name: (counts[name], len(sheets[name])))]
    csv.writer(text, delimiter="\t").writerows(map(_format_cell, row) for row in rows)
    return text.getvalue().encode() or b"\n"


def _has_number(row: list[Any]) -> bool:
    return any(type(cell) in (int, float) for cell in row)


def _format_cell(cell: Any) -> str:
    return repr(cell).removesuffix(".0") if type(cell) is float else " ".join(str(cell).split())
