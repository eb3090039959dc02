"""Parses, formats, compares and orders the values of a varied key."""

import json
import math
import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from neurochip.common.errors import InputError, SettingError
from neurochip.schema.units import parse_quantity

_TOKEN = re.compile(r""""[^"]*"|'[^']*'|.""", re.DOTALL)
_UNIT = re.compile(r"[-+\N{MINUS SIGN}]?[\d.,]+(?:[eE][-+]?\d+)?\s*(\D.*)")


class NumericScale(NamedTuple):
    """Values as numbers in one unit, which is "" if they have none."""

    magnitudes: list[float]
    unit: str


def parse_vary(assignments: Iterable[str]) -> dict[str, list[str]]:
    """Return the values by key from `KEY=A,B` strings. A bracketed or quoted comma is literal."""
    vary = {}
    for assignment in assignments:
        key, _, raw_values = (part.strip() for part in assignment.partition("="))
        values, depth = [""], 0
        for token in _TOKEN.findall(raw_values):
            depth += (token in ("[", "{")) - (token in ("]", "}"))
            if token == "," and depth == 0:
                values.append("")
            else:
                values[-1] += token
        if not (key and all(value.strip() for value in values)):
            raise InputError(f"'{assignment}' must be KEY=A,B, as in conditioning.delay=0ms,10ms")
        if key in vary:
            raise InputError(f"'{key}' is varied twice; give all its values in one --vary")
        vary[key] = [re.sub(r"""^(["'])(.*)\1$""", r"\2", value.strip()) for value in values]
    return vary


def parse_seeds(text: str) -> int | range:
    """Return a count for text such as `8`, or an inclusive range for `11-18`."""
    match = re.fullmatch(r"\s*(\d{1,19})\s*(?:-\s*(\d{1,19})\s*)?", text)
    if match is None:
        raise SettingError("seeds", text, "give how many, as in 8, or a range, as in 11-18")
    return int(match[1]) if match[2] is None else range(int(match[1]), int(match[2]) + 1)


def normalize_value(key: str, value: Any) -> Any:
    """Return `value` in JSON types, converting NumPy numbers and arrays."""
    try:
        if hasattr(value, "dim") or hasattr(value, "units"):  # tolist() would drop the unit
            raise AttributeError
        return json.loads(json.dumps(value, default=lambda item: item.tolist()))
    except AttributeError, TypeError, ValueError:
        raise SettingError(key, value, 'give a number, a list, or text such as "10 ms"') from None


def format_value(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def parse_scale(labels: Sequence[str]) -> NumericScale | None:
    """Return `labels` in the first one's unit, or None unless all are numbers of one dimension."""
    match = None if is_number(labels[0]) else _UNIT.fullmatch(labels[0].strip())
    if match is None:
        return NumericScale(list(map(float, labels)), "") if all(map(is_number, labels)) else None
    try:
        return NumericScale([parse_quantity("", text, match[1]) for text in labels], match[1])
    except SettingError:
        return None


def is_number(text: str) -> bool:
    try:
        return math.isfinite(float(text))
    except ValueError:
        return False


def map_levels(labels: Iterable[str]) -> dict[str, str]:
    """Map each label to the first label of equal magnitude, sorted by magnitude if numeric."""
    spellings = list(dict.fromkeys(labels))
    scale = parse_scale(spellings) if spellings else None
    if scale is None:
        return {text: text for text in spellings}
    first_spellings: dict[float, str] = {}
    ordered = sorted(zip(scale.magnitudes, spellings, strict=True), key=lambda pair: pair[0])
    return {text: first_spellings.setdefault(magnitude, text) for magnitude, text in ordered}
