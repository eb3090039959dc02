"""Parses comma-separated lists of names."""

from collections.abc import Iterable


def parse_name_list(names: str | Iterable[str]) -> list[str]:
    """Return the distinct names in "a,b", in ["a", "b"], or in any mix of the two."""
    text = names if isinstance(names, str) else ",".join(names)
    return list(dict.fromkeys(filter(None, map(str.strip, text.split(",")))))
