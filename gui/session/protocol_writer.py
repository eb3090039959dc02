"""Serialization of a protocol to a TOML file for `neurochip run`."""

import dataclasses
import typing
from pathlib import Path
from typing import Any

import tomli_w

from neurochip.common.atomic import write_atomically
from neurochip.schema.document import get_keys, to_document


def write_protocol(document: dict[str, Any], path: Path, heading: str) -> None:
    """Write `document` atomically to `path`, with `heading` as a leading comment."""
    comment = "".join(f"# {line}\n" for line in heading.splitlines())
    write_atomically(path, (comment + tomli_w.dumps(document)).encode())


def to_minimal_document(value: Any, unit: str | None = None) -> Any:
    """Return `to_document(value, unit)` without the keys that have their default values."""
    if isinstance(value, dict):
        return {name: to_minimal_document(item, unit) for name, item in value.items()}
    if not dataclasses.is_dataclass(value):
        return to_document(value, unit)
    table = {}
    for name, key in get_keys(typing.cast(Any, type(value))).items():
        field, item = key.field, getattr(value, key.field.name)
        factory = field.default_factory
        default = field.default if factory is dataclasses.MISSING else factory()
        is_type_tag = typing.get_args(key.hint) == (item,)  # a one-value Literal, such as `model`
        if is_type_tag or item != default:
            table[name] = to_minimal_document(item, key.unit)
    return table
