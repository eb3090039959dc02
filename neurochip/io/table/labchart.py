"""Read LabChart's text export: blocks of tab-separated rows, each below an `Interval=` header."""

import re
from codecs import BOM_UTF8
from pathlib import Path

import numpy as np

from neurochip.common.errors import InputError
from neurochip.io.base.clock import Clock
from neurochip.io.base.contract import ClockJump, DecimalMark, Source
from neurochip.io.base.time_units import SECONDS_PER_UNIT, parse_time_unit
from neurochip.io.table import TextTable
from neurochip.io.table.clock import ChannelBlock, compute_clock

_SETTING = re.compile(rb"(\w+)=[\t ]?([^\r\n]*)\r?\n?")
_COMMENT = re.compile(rb"\t+#[*\d][^\r\n]*")


def decode_vendor_text(content: bytes) -> str:
    """Decode an export's UTF-8 or code-page text, of which only the micro sign affects a result."""
    return re.sub("\ufffd(?=[Vs])", "u", content.decode(errors="replace"))


def is_labchart_export(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(16).removeprefix(BOM_UTF8).startswith(b"Interval=")


def read_signals(path: Path) -> list[Source]:
    """Return the channels, with one segment for each block."""
    content = path.read_bytes().removeprefix(BOM_UTF8)
    blocks, line_offset = [], 0
    for text in content.split(b"Interval=")[1:]:
        blocks.append(_read_block(path, b"Interval=" + text, line_offset))
        line_offset += text.count(b"\n")
    return [_join_blocks(path, blocks)]


def _read_block(path: Path, content: bytes, line_offset: int) -> ChannelBlock:
    settings, position = {}, 0
    while match := _SETTING.match(content, position):
        value = decode_vendor_text(match[2])
        settings[match[1].decode()] = [cell.strip() for cell in value.rstrip().split("\t")]
        position = match.end()
    location = f"'{path}', line {line_offset + 1}"
    interval = re.fullmatch(r"(\d[\d.,eE+-]*) *(\S*)", settings["Interval"][0])
    if not interval or not (names := settings.get("ChannelTitle")):
        raise InputError(f"{location}: the LabChart header needs Interval= and ChannelTitle=")
    unit_s = SECONDS_PER_UNIT.get(parse_time_unit(interval[2]) or "s", 1.0)
    interval_s = float(interval[1].replace(",", ".")) * unit_s
    if not interval_s:
        raise InputError(f"{location}: Interval= is 0")
    body, comment_count = _COMMENT.subn(b"", content[position:])
    first_row = body.lstrip().partition(b"\n")[0].rstrip(b"\r\t").split(b"\t")
    decimal: DecimalMark = "comma" if "," in interval[1] or b"," in first_row[-1] else "point"
    # A row may start with its time, and then its date.
    leading = ["time", "date"][: max(0, len(first_row) - len(names))]
    header = "\t".join([*leading, *(f"channel {n}" for n, _ in enumerate(names, start=1))])
    line_offset += content.count(b"\n", 0, position) - 1
    table = TextTable(path, decimal, f"{header}\n".encode() + body, line_offset)
    values = table.get_numbers(range(len(leading), len(table.names)), allow_missing=True)
    notes = [f"{comment_count:,} LabChart comments were not used."] * bool(comment_count)
    clock = _compute_block_clock(table, interval_s, unit_s) if leading else Clock(1 / interval_s)
    return ChannelBlock(names, _get_units(settings, len(names)), values, clock, table.notes + notes)


def _compute_block_clock(table: TextTable, interval_s: float, unit_s: float) -> Clock:
    """Return the clock of the first column, which is in seconds or in `unit_s`."""
    times = table.get_column(0)
    measured_rate_hz = compute_clock(table, times).rate_hz or 1 / interval_s
    for scale in (1.0, unit_s):
        if abs(measured_rate_hz * interval_s / scale - 1) < max(1e-3, 1 / len(times)):
            return compute_clock(table, times * scale, 1 / interval_s)
    raise InputError(
        f"'{table.path}', line {table.lines[0]}: Interval= gives {1 / interval_s:g} Hz, but the "
        f"first column gives {measured_rate_hz:g} Hz; export the file again, with times in seconds"
    )


def _get_units(settings: dict[str, list[str]], channel_count: int) -> list[str]:
    """Return each channel's converted unit, or else the unit of its range."""
    ranges, converted = (
        (settings.get(key, []) + [""] * channel_count)[:channel_count]
        for key in ("Range", "UnitName")
    )
    return [
        unit.strip("*") or limit.lstrip("0123456789.,-+ \N{PLUS-MINUS SIGN}")
        for limit, unit in zip(ranges, converted, strict=True)
    ]


def _join_blocks(path: Path, blocks: list[ChannelBlock]) -> Source:
    first = blocks[0]
    jumps, length = [], 0
    for number, block in enumerate(blocks, start=1):
        drift = abs((first.clock.rate_hz or 1) / (block.clock.rate_hz or 1) - 1) * len(block.values)
        if (block.names, block.units) != (first.names, first.units) or drift > 0.75:
            raise InputError(
                f"LabChart blocks 1 and {number} of '{path}' differ in channels, units or rate; "
                "export them to separate files"
            )
        for index, time_s in (ClockJump(0, block.clock.start_s), *block.clock.jumps):
            jumps.append(ClockJump(length + index, time_s))
        length += len(block.values)
    values = np.concatenate([block.values for block in blocks])
    clock = first.clock._replace(jumps=tuple(jumps[1:]))
    notes = [note for block in blocks for note in block.notes]
    return first._replace(values=values, clock=clock, notes=notes).create_source()
