"""Select the channels of a file by name, by pattern or by default."""

import fnmatch
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from neurochip.common.errors import InputError
from neurochip.io.base.contract import Source
from neurochip.io.base.names import format_names, make_names_unique

MIN_DEFAULT_RATE_HZ = 250  # a slower signal is not a spike or EMG channel
_UV_PER_UNIT = {
    **dict.fromkeys(("v", "volt", "volts"), 1e6),
    **dict.fromkeys(("mv", "mvolt", "millivolt", "millivolts"), 1e3),
    **dict.fromkeys(("uv", "\N{GREEK SMALL LETTER MU}v", "uvolt", "microvolt", "microvolts"), 1.0),
    **dict.fromkeys(("nv", "nanovolt", "nanovolts"), 1e-3),
}
_NO_UNIT = ("", "a.u.", "au", "n/a", "n.a.", "none", "unknown", "dimensionless", "counts", "adc")


@dataclass(frozen=True, eq=False)
class Channel:
    name: str
    source: Source
    column: int
    unit: str

    @property
    def uv_per_unit(self) -> float | None:
        return _UV_PER_UNIT.get(self.unit.casefold())

    @property
    def has_unit(self) -> bool:
        return self.unit.casefold() not in _NO_UNIT

    @property
    def may_be_voltage(self) -> bool:
        return not self.source.is_auxiliary and (bool(self.uv_per_unit) or not self.has_unit)

    @property
    def is_in_named_file(self) -> bool:
        return self.source.default_columns is None or self.column in self.source.default_columns


def list_channels(sources: list[Source]) -> list[Channel]:
    """Return every channel that has samples. A repeated name gets the suffix `#2`, `#3`, ..."""
    columns = [(source, k) for source in sources if source.length for k in range(len(source.names))]
    names = make_names_unique(source.names[column] for source, column in columns)
    return [
        Channel(name, source, column, source.units[column].strip() if source.units else "")
        for name, (source, column) in zip(names, columns, strict=True)
    ]


def select_channels(
    path: Path, available: list[Channel], patterns: Sequence[str], *, is_multirate: bool
) -> tuple[list[Channel], list[str]]:
    """Return the selected channels, and notes on any that `all` or the default omitted.

    With no `patterns`, the choice is every voltage if `is_multirate`, and else the only one.
    Unless `is_multirate`, `all` keeps only the fastest rate, and the order is the file's.
    """
    selected: dict[str, Channel] = {}
    considered: list[Channel] = []
    if not patterns:
        considered = [channel for channel in available if channel.is_in_named_file]
        if not any(channel.may_be_voltage for channel in considered):
            considered = available
        candidates = [channel for channel in considered if channel.may_be_voltage]
        if not candidates or (len(candidates) > 1 and not is_multirate):
            raise InputError(
                f"'{path}' holds {len(candidates) or len(available)} signals, and none is clearly "
                "the voltage. Choose with --signal NAME, which can be repeated, a pattern or all:"
                + format_channels(available)
            )
        selected = {c.name: c for c in _select_usable(candidates, is_multirate)}
    for pattern in patterns:
        matches = _match_pattern(available, pattern)
        if not matches and pattern == "all":
            considered = available
            matches = _select_usable([c for c in available if c.may_be_voltage], is_multirate)
        if not matches:
            raise InputError(
                f"'{path}' has no signal {pattern!r}. It has:{format_channels(available)}"
            )
        selected |= {channel.name: channel for channel in matches}
    omitted = [c for c in considered if c.name not in selected and not c.source.is_auxiliary]
    notes = [
        f"{channel.name!r} was left out: {channel.source.error_message}."
        for channel in omitted
        if channel.source.error_message
    ]
    if names := [channel.name for channel in omitted if not channel.source.error_message]:
        notes.append(f"Signals left out: {format_names(names)}. --signal chooses them.")
    if is_multirate:
        return list(selected.values()), notes
    return [channel for channel in available if channel.name in selected], notes


def format_channels(channels: list[Channel]) -> str:
    """Return one line for each group of `channels` with the same rate, unit and length."""
    groups: dict[tuple[float | None, str, int], list[str]] = {}
    for channel in channels:
        key = channel.source.rate_hz, channel.unit, channel.source.length
        groups.setdefault(key, []).append(channel.name)
    lines = []
    for (rate_hz, unit, length), names in groups.items():
        text = format_names(names)
        if len(names) > 16:
            text = f"{format_names(names[:8])} ... {names[-1]!r}"
        rate = f"{rate_hz:g} Hz" if rate_hz else "no rate"
        lines.append(f"\n  {text} ({rate}, {unit or 'no unit'}, {length} samples)")
    return "".join(lines)


def _match_pattern(channels: list[Channel], pattern: str) -> list[Channel]:
    """Return the channels that match `pattern`; auxiliary ones only if no others match."""
    matches = [c for c in channels if c.name == pattern] or [
        c for c in channels if fnmatch.fnmatchcase(c.name.casefold(), pattern.casefold())
    ]
    return [channel for channel in matches if not channel.source.is_auxiliary] or matches


def _select_usable(channels: list[Channel], is_multirate: bool) -> list[Channel]:
    channels = [channel for channel in channels if not channel.source.error_message] or channels
    fastest_hz = max((channel.source.rate_hz or 0 for channel in channels), default=0)
    # Synchronized streams of one nominal rate differ slightly in their measured rates.
    min_rate_hz = min(fastest_hz, MIN_DEFAULT_RATE_HZ) if is_multirate else 0.999 * fastest_hz
    return [channel for channel in channels if (channel.source.rate_hz or 0) >= min_rate_hz]
