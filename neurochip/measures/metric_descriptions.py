"""Finds the description of a metric by its name, which is all that a stored sweep has.

Each measure's module has `METRIC_DESCRIPTIONS`, which maps a regular expression for a metric's
name to a one-line description. The description may refer to the expression's groups.
"""

import importlib
import re
from dataclasses import fields

from neurochip.schema.measure_settings import Measures


def get_metric_description(metric: str) -> str:
    """Return the description of `metric`, or "" if no measure defines it."""
    for name in ("run_analysis", *(field.name for field in fields(Measures))):
        module = importlib.import_module(f"neurochip.measures.{name}")
        for pattern, description in module.METRIC_DESCRIPTIONS.items():
            if match := re.fullmatch(pattern, metric):
                return match.expand(description)
    return ""
