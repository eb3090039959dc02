"""Format, sort and disambiguate the names of channels, units and files."""

import re
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator


def format_names(names: Iterable[str], max_count: int = 20) -> str:
    """Format the first `max_count` of `names` for a message."""
    quoted = [f"'{name}'" for name in names]
    remainder = f" and {len(quoted) - max_count} more" if len(quoted) > max_count else ""
    return ", ".join(quoted[:max_count]) + remainder


def get_natural_sort_key(name: object) -> str:
    """Return a key that sorts `CH2` before `CH10`."""
    return re.sub(r"\d+", lambda number: number[0].zfill(20), str(name))


def number_occurrences[Key: Hashable](keys: Iterable[Key]) -> Iterator[tuple[Key, int]]:
    """Yield each of `keys` with the number of its occurrence, counting from 1."""
    counts = Counter[Key]()
    for key in keys:
        counts[key] += 1
        yield key, counts[key]


def make_names_unique(names: Iterable[str]) -> list[str]:
    """Return `names`, with the suffix `#2`, `#3`, ... on each repeated name."""
    return [name if n == 1 else f"{name}#{n}" for name, n in number_occurrences(names)]
