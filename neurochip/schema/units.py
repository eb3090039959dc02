"""Converts quantity strings to numbers in the unit that is the suffix of a field's name."""

import functools
import math
import re
import unicodedata
from typing import Any

from neurochip.common.errors import SettingError

_SYMBOLS = {
    unit.lower(): unit
    for unit in (
        *("s", "ms", "us", "Hz", "V", "mV", "uV", "mA", "uA"),
        *("um", "mm", "um2", "mm2", "kohm", "nC", "deg"),
    )
}
_SYMBOL = "|".join(_SYMBOLS)
_SUFFIXED = re.compile(rf"(.+?)_({_SYMBOL})(?:_per_({_SYMBOL}))?")
# pint would evaluate arithmetic, and misread "10,5" and "1 000", so it gets only the unit.
_NAME = r"(?:[^\W\d]|°){1,20}(?:\^?[23])?"
_QUANTITY = re.compile(rf"([-+]?[\d.,]+(?:[eE][-+]?\d+)?)\s*({_NAME}(?:\s*/\s*{_NAME})?)?")
# Frequent conversions, which avoid the 0.4 s that loading pint takes.
COMMON_FACTORS = {
    ("h", "s"): 3600.0,
    ("min", "s"): 60.0,
    ("ms", "s"): 0.001,
    ("s", "ms"): 1000.0,
    ("kHz", "Hz"): 1000.0,
    ("mA", "uA"): 1000.0,
}


def split_field(name: str) -> tuple[str, str | None]:
    """Split a field name into its key and unit: `gain_ua_per_hz` gives ("gain", "uA/Hz")."""
    if not (match := _SUFFIXED.fullmatch(name)):
        return name, None
    return match[1], "/".join(_SYMBOLS[part] for part in match.groups()[1:] if part)


def parse_quantity(field: str, raw_value: object, unit: str) -> float:
    """Return the magnitude in `unit` of a `raw_value` such as "0.01 s", or raise SettingError."""
    text = unicodedata.normalize("NFKC", str(raw_value)).replace("\N{MINUS SIGN}", "-")
    if not (match := _QUANTITY.fullmatch(text.strip())):
        raise SettingError(field, raw_value, f'write one number and its unit, such as "10 {unit}"')
    number = _parse_number(field, raw_value, match[1])
    if match[2] is None:
        raise SettingError(field, raw_value, f'give the unit, such as "{match[1]} {unit}"')
    try:
        factor = 1.0 if match[2] == unit else _compute_conversion_factor(match[2], unit)
    except ValueError as error:
        raise SettingError(field, raw_value, f'{error}; use a unit such as "{unit}"') from None
    magnitude = float(f"{number * factor:.14g}")  # 0.01 s is 10 ms, not 10.000000000000002
    if not math.isfinite(magnitude):
        raise SettingError(field, raw_value, "give a finite number")
    return magnitude


def format_quantity(magnitude: float, unit: str) -> str:
    return f"{magnitude:.14g} {unit}"


def _parse_number(field: str, raw_value: object, digits: str) -> float:
    if re.fullmatch(r"[-+]?[1-9]\d{0,2}(,\d{3})+", digits):
        hint = f"the comma is ambiguous: write {digits.replace(',', '')} or use a decimal point"
        raise SettingError(field, raw_value, hint)
    try:
        return float(digits.replace(",", "."))
    except ValueError:
        raise SettingError(field, raw_value, "write a decimal number, such as 1234.5") from None


def _compute_conversion_factor(source: str, target: str) -> float:
    if factor := COMMON_FACTORS.get((source, target)):
        return factor

    import pint

    def parse_unit(unit: str) -> Any:
        return _get_registry().Unit(re.sub(r"\^?([23])", r"**\1", unit))

    try:
        source_unit, target_unit = parse_unit(source), parse_unit(target)
        factor = _get_registry().Quantity(1.0, source_unit).to(target_unit).magnitude
    except pint.DimensionalityError:
        raise ValueError(f"{source} means {source_unit}, the wrong kind of unit") from None
    except pint.PintError, ValueError, AssertionError:  # pint asserts on a power of dB
        raise ValueError(f"{source} is not a known unit") from None
    # pint treats angles as dimensionless, so it would convert "20 rad/s" to 20 Hz.
    if _has_angle(source_unit) != _has_angle(target_unit):
        cause = "counts radians, not cycles" if target == "Hz" else "is the wrong kind of unit"
        raise ValueError(f"{source} {cause}")
    # A factor this extreme indicates a typo in letter case, as in "10 Ms".
    if not 1e-8 < factor < 1e9:
        raise ValueError(f"{source} means {source_unit}")
    return float(factor)


def _has_angle(unit: Any) -> bool:
    return "radian" in str(_get_registry().get_root_units(unit)[1])


@functools.cache
def _get_registry() -> Any:
    import pint

    return pint.UnitRegistry()
