"""Parse the time unit from the name of a column or a variable."""

import re
from typing import Literal

TimeUnit = Literal["s", "ms", "us", "samples"]

SECONDS_PER_UNIT = {"s": 1.0, "ms": 1e-3, "us": 1e-6, "min": 60.0, "h": 3600.0, "ns": 1e-9}

_SPELLINGS = {
    "s": "s|secs?|seconds?",
    "ms": "ms|msecs?|milliseconds?",
    "us": "[u\N{GREEK SMALL LETTER MU}]s(?:ecs?)?|microseconds?",
    "min": "mins?|minutes?",
    "samples": "samples?|ticks?",
}
# These are units only in a name that contains "time". In `cell_h`, the suffix is a label.
_AMBIGUOUS_SPELLINGS = dict.fromkeys(("h", "hr", "hour", "hours"), "h") | {"ns": "ns"}


def split_words(name: str) -> list[str]:
    """Return the lower-case words of `name`: `spikeTime_ms` has spike, time and ms."""
    return re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", name).casefold())


def parse_time_unit(name: str) -> str | None:
    """Return the unit that ends `name`, as in `time_ms` or `Time (s)`; None for `cell_3s`."""
    words = split_words(name)
    if not words or re.search(r"\d[^\W\d_]*$", name):
        return None
    if words[-1] in _AMBIGUOUS_SPELLINGS and "time" in name.casefold():
        return _AMBIGUOUS_SPELLINGS[words[-1]]
    units = (unit for unit, pattern in _SPELLINGS.items() if re.fullmatch(pattern, words[-1]))
    return next(units, None)


def is_time_name(name: str) -> bool:
    """Return whether `name` denotes times, as `t_ms`, `ms`, `Time` and `onset` do."""
    words = split_words(name)
    stem = words[:-1] if parse_time_unit(name) else words
    is_short = bool(words) and stem in ([], ["t"], ["ts"]) and not re.search(r"\d", name)
    return is_short or bool(re.search("time|onset", name, re.IGNORECASE))
