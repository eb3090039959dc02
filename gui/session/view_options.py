"""Helpers for display options and axis limits, which both workers import."""

import math
from collections.abc import Iterable

from neurochip.gui.ipc.view_data import ViewChoice, ViewOptions


def create_choice(
    options: ViewOptions, key: str, names: Iterable[str], hint: str, default: str = ""
) -> ViewChoice:
    """Return a choice among `names` that selects `options[key]`, else `default`, else the first."""
    names = list(names)
    selected = next((name for name in (options.get(key), default, *names) if name in names), "")
    return ViewChoice(key, names, selected, hint)


def round_up_limit(value: float) -> float:
    """Return the smallest round axis limit that is at least `value`."""
    decade = 10.0 ** math.floor(math.log10(max(value, 1e-9)))
    return next(step * decade for step in (1, 1.5, 2, 3, 4, 5, 6, 8, 10) if step * decade >= value)
