"""Read Spike2's two text exports: one section per channel, or a spreadsheet on one time grid."""

import csv
import re
from codecs import BOM_UTF8
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from neurochip.common.errors import InputError
from neurochip.io.base.clock import Clock
from neurochip.io.base.contract import ClockJump, Source, Train
from neurochip.io.table import TextTable
from neurochip.io.table.clock import ChannelBlock
from neurochip.io.table.labchart import decode_vendor_text

_WAVEFORM_KINDS = ("Waveform", "RealWave")
_EDGES: dict[str, Literal["rising", "falling"]] = {"Evt+": "rising", "Evt-": "falling"}


class _Section(NamedTuple):
    """A channel's lines, from `"CHANNEL"` to the next."""

    number: str
    kind: str
    title: str
    content: bytes
    line_offset: int


def is_spreadsheet_header(names: Sequence[str]) -> bool:
    """Return whether `names` are `Time`, in seconds, and channels such as `1 FCR`."""
    is_channel = re.compile(r"[mv]?\d+[a-z]? \S").match
    return names[0] == "Time" and len(names) > 1 and all(map(is_channel, names[1:]))


def find_event_columns(table: TextTable) -> list[int]:
    """Return the columns of a Spike2 spreadsheet that hold only 0 and 1."""
    if not is_spreadsheet_header(table.names):
        return []
    values = table.get_numbers(allow_missing=True)
    is_binary = ((values == 0) | (values == 1) | np.isnan(values)).all(axis=0)
    return [column for column in range(1, len(table.names)) if is_binary[column]]


def extract_spreadsheet_trains(table: TextTable) -> list[Train]:
    """Return the times at which each event column rises to 1."""
    times_s, trains = table.get_column(0), []
    for column in find_event_columns(table):
        is_high = table.get_column(column, allow_missing=True) == 1
        is_onset = np.diff(is_high, prepend=0) > 0
        trains.append(Train(table.names[column], times_s[is_onset], "s"))
    return trains


def is_channel_export(path: Path) -> bool:
    with path.open("rb") as file:
        start = file.read(32).removeprefix(BOM_UTF8).lstrip()
    return bool(re.match(rb'"(?:INFORMATION|SUMMARY)"\s*[\r\n]|"CHANNEL"[\t,]"\w?\d', start))


def read_signals(path: Path) -> list[Source]:
    """Return the waveform channels. Those on the same clock share a source."""
    content = path.read_bytes()
    groups: dict[tuple[Clock, int], list[ChannelBlock]] = {}
    for section in _split_sections(content):
        if section.kind in _WAVEFORM_KINDS and b'\n"START"' in section.content:
            waveform = _read_waveform(path, section, _get_actual_rate(content, section.number))
            groups.setdefault((waveform.clock, len(waveform.values)), []).append(waveform)
    return [_create_source(waveforms) for waveforms in groups.values()]


def read_trains(path: Path) -> list[Train]:
    """Return the event channels, and one train for each code of a marker channel."""
    trains, notes = [], []
    for section in _split_sections(path.read_bytes()):
        if section.kind not in (*_EDGES, "Marker"):
            if section.kind not in _WAVEFORM_KINDS:
                notes.append(
                    f"Channel '{section.title}' ({section.kind}) is not read from a text export; "
                    "give the .smr file to use it."
                )
        elif first_row := re.search(rb"\n(?= *\d)", section.content):
            line_offset = section.line_offset + section.content.count(b"\n", 0, first_row.start())
            body = section.content[first_row.end() :]
            trains += _read_events(path, section, body, line_offset)
    if notes and not trains:
        raise InputError(f"'{path}' holds no event or marker channel. {' '.join(notes)}")
    return [replace(train, notes=(*train.notes, *notes)) for train in trains]


def _split_sections(content: bytes) -> Iterator[_Section]:
    preamble, *texts = content.split(b'"CHANNEL"')
    line_offset = preamble.count(b"\n")
    for text in texts:
        lines = [*text.split(b"\n", 4)[:4], b"", b"", b""]
        number, kind, _, title = (_split_fields(line.strip(b"\t,"))[0] for line in lines[:4])
        yield _Section(number, kind, title or number, text, line_offset)
        line_offset += text.count(b"\n")


def _split_fields(line: bytes) -> list[str]:
    text = decode_vendor_text(line).strip()
    fields = next(csv.reader([text], delimiter="\t" if "\t" in text else ","))
    return [field.strip() for field in fields] or [""]


def _get_actual_rate(content: bytes, number: str) -> float | None:
    """Return a channel's rate from the summary, which has more digits than its interval."""
    summary = content[: content.find(b'"CHANNEL"')]
    for fields in map(_split_fields, summary.splitlines()):
        if fields[0] == number and len(fields) > 5 and re.fullmatch(r"\d+\.?\d*", fields[5]):
            return float(fields[5])
    return None


def _read_waveform(path: Path, section: _Section, rate_hz: float | None) -> ChannelBlock:
    preamble, *runs = re.split(rb'\n"(?:START|GAP)"', section.content)
    line_offset = section.line_offset + preamble.count(b"\n") + 1
    jumps, chunks, notes, length = [], [], [], 0
    for run in runs:
        timing, _, body = run.partition(b"\n")
        try:
            start_s, interval_s = map(float, timing.replace(b",", b" ").split())
            rate_hz = rate_hz or 1 / interval_s
        except ValueError, ZeroDivisionError:
            raise InputError(
                f"'{path}', line {line_offset + 1}: expected a start time and a sampling interval; "
                "export the file as a spreadsheet, or give the .smr file"
            ) from None
        table = TextTable(path, "point", b"value\n" + body, line_offset)
        if (line := min(table.skipped, default=table.lines[-1])) < table.lines[-1]:
            raise InputError(f"'{path}', line {line}: the sample is missing")
        jumps.append(ClockJump(length, start_s))
        chunks.append(table.get_numbers([0]))
        notes += table.notes
        length += len(table.lines)
        line_offset += run.count(b"\n") + 1
    unit = _split_fields(preamble.rstrip().rpartition(b"\n")[2])[0]
    clock = Clock(rate_hz, jumps[0].time_s, tuple(jumps[1:]))
    return ChannelBlock([section.title], [unit], np.concatenate(chunks), clock, notes)


def _create_source(waveforms: list[ChannelBlock]) -> Source:
    names = [waveform.names[0] for waveform in waveforms]
    units = [waveform.units[0] for waveform in waveforms]
    values = np.hstack([waveform.values for waveform in waveforms])
    notes = [note for waveform in waveforms for note in waveform.notes]
    return ChannelBlock(names, units, values, waveforms[0].clock, notes).create_source()


def _read_events(path: Path, section: _Section, body: bytes, line_offset: int) -> list[Train]:
    """Read rows of a time and, for a marker, its text and four codes."""
    first_row = body.partition(b"\n")[0]
    separator = "," if b"," in first_row and b"\t" not in first_row else "\t"
    header = separator.join(["time", *"abcde"][: len(_split_fields(first_row))])
    content = f"{header}\n{decode_vendor_text(body)}".encode()
    table = TextTable(path, "point", content, line_offset)
    times_s, notes = table.get_column(0), tuple(table.notes)
    if section.kind in _EDGES or len(table.names) < 5:
        return [Train(section.title, times_s, "s", True, notes, edge=_EDGES.get(section.kind))]
    codes = table.get_text(len(table.names) - 4)
    return [
        Train(f"{section.title}:{code}", times_s[codes == code], "s", True, notes)
        for code in sorted(set(codes))
    ]
