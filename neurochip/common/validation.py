"""Range and choice checks of settings and arguments. Each raises `SettingError`."""

from collections.abc import Collection, Mapping
from math import inf
from numbers import Integral
from typing import Any

from neurochip.common.errors import SettingError

# Bounds for `check_ranges`, as the arguments of `check_range` that follow the value.
FINITE, NON_NEGATIVE, POSITIVE = (-inf, inf), (0, inf), (0, inf, True)

_UNITS = {"s": " s", "ms": " ms", "hz": " Hz", "uv": " uV", "mv": " mV", "ua": " uA", "um": " um"}


def check_range(
    name: str,
    value: Any,
    low: float = -inf,
    high: float = inf,
    exclude_low: bool = False,
    *,
    exclude_high: bool = False,
    integer: bool = False,
) -> float:
    """Return `value` as a float, if it is a finite number from `low` to `high`.

    Both bounds are included, unless `exclude_low` or `exclude_high` is set. With `integer`,
    `value` must also have an integer type. The error names the parameter `name`, the value and
    the range, in the unit that the suffix of `name` gives.
    """
    try:
        is_excluded = (exclude_low and value == low) or (exclude_high and value == high)
        is_valid = low <= value <= high and abs(value) < inf and not is_excluded
        if is_valid and (not integer or isinstance(value, Integral)):
            return float(value)
    except TypeError, ValueError, OverflowError:  # None, text, an array or a huge integer
        pass
    unit = "" if "_per_" in name else _UNITS.get(name.rpartition("_")[2], "")
    start, end = f"{low:,.12g}{unit}", f"{high:,.12g}{unit}"
    bounds = [f" above {start}" if exclude_low else f" of {start} or more"] if low > -inf else []
    bounds += [f" below {end}" if exclude_high else f" at most {end}"] if high < inf else []
    if len(bounds) == 2 and not (exclude_low or exclude_high):
        bounds = [f" from {low:,.12g} to {end}"]
    kind = "an integer" if integer else "a finite number"
    raise SettingError(name, value, f"give {kind}{' and'.join(bounds)}")


def check_positive(name: str, value: Any, high: float = inf) -> float:
    """Return `value` as a float, if it is finite, above 0 and at most `high`."""
    return check_range(name, value, 0, high, exclude_low=True)


def check_integer(name: str, value: Any, low: int = 1, high: float = inf) -> int:
    """Return `value` as an int, if it has an integer type and is from `low` to `high`."""
    check_range(name, value, low, high, integer=True)
    return int(value)


def check_ranges(settings: object, **bounds: tuple[Any, ...]) -> None:
    """Check each named attribute of `settings` against its `(low, high)`, unless it is None."""
    for name, arguments in bounds.items():
        if (value := getattr(settings, name)) is not None:
            check_range(name, value, *arguments)


def check_overridden_ranges(settings: object, bounds: Mapping[str, tuple[Any, ...]]) -> None:
    """Check as `check_ranges` does, but skip each attribute that holds its class's default.

    This is faster, for a class with many instances whose defaults are within `bounds`.
    """
    settings_class = type(settings)
    for name, arguments in bounds.items():
        value = getattr(settings, name)
        if value is not None and value is not getattr(settings_class, name):
            check_range(name, value, *arguments)


def check_choice(
    name: str, value: object, choices: Collection[object], noun: str = "", optional: bool = False
) -> None:
    """Raise unless `value` is in `choices`, or is None and `optional`.

    `noun` is the plural that the message uses for the choices, such as "inputs".
    """
    if not (optional and value is None) and value not in choices:
        listed = ", ".join(map(str, choices)) or "there are none, so add one"
        raise SettingError(name, value, f"use one of{noun and ' the '}{noun}: {listed}")
