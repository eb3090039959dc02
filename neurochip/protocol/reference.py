"""Generates the protocol reference from the settings classes and their docstrings.

python -m neurochip.protocol.reference > docs/reference/protocol-keys.md
"""

import ast
import dataclasses
import functools
import inspect
import itertools
import json
import typing
from collections.abc import Iterator
from typing import Any, Literal

from neurochip.schema.document import Key, get_keys, get_union_members, to_document
from neurochip.schema.protocol import Protocol

_INTRODUCTION = """# Protocol keys

Every key of a protocol file. The [guide](../guides/protocols.md) explains how to write one.
A quantity can have any unit of the dimension shown. `python -m neurochip.protocol.reference`
generates this page.
"""
_TYPE_NAMES = {bool: "true or false", int: "whole number", float: "number", str: "text", Any: "any"}


def generate_reference() -> str:
    """Return the page as Markdown."""
    return "\n".join([_INTRODUCTION, *_iter_sections(Protocol, "", {})])


def _iter_sections(
    settings_class: Any, path: str, titles_by_class: dict[Any, str], tag: str = ""
) -> Iterator[str]:
    title = f"`[{path}]`{tag}" if path else "Top level"
    if titles_by_class.setdefault(settings_class, title) != title:
        yield f"## {title}\n\nAs {titles_by_class[settings_class]}.\n"
        return
    keys, descriptions = get_keys(settings_class), read_field_docstrings(settings_class)
    rows = [
        f"| `{name}` | {_format_type(key.hint, key.unit)} | {_format_default(key)} "
        f"| {descriptions[key.field.name]} |"
        for name, key in keys.items()
    ]
    header = "| Key | Takes | Default | Meaning |\n|---|---|---|---|"
    yield "\n".join([f"## {title}\n", f"{inspect.getdoc(settings_class)}\n", header, *rows, ""])
    for name, key in keys.items():
        nested_classes = list(_iter_settings_classes(key.hint, f"{path}.{name}".lstrip(".")))
        for nested_class, nested_path in nested_classes:
            field = dataclasses.fields(nested_class)[0]
            tag = f' with `{field.name} = "{field.default}"`' if len(nested_classes) > 1 else ""
            yield from _iter_sections(nested_class, nested_path, titles_by_class, tag)


def _iter_settings_classes(hint: Any, path: str) -> Iterator[tuple[Any, str]]:
    for member in get_union_members(hint):
        if dataclasses.is_dataclass(member):
            yield member, path
        elif typing.get_origin(member) is dict:
            yield from _iter_settings_classes(typing.get_args(member)[1], f"{path}.NAME")
        elif typing.get_origin(member) is tuple:
            yield from _iter_settings_classes(typing.get_args(member)[0], f"[{path}]")


def _format_type(hint: Any, unit: str | None) -> str:
    hint = next(member for member in get_union_members(hint) if member is not type(None))
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin is Literal:
        return ", ".join(f"`{choice}`" for choice in arguments)
    if origin is tuple:
        return f"list of: {_format_type(arguments[0], unit)}"
    if origin is dict:
        return f"by name: {_format_type(arguments[1], unit)}"
    return unit or _TYPE_NAMES.get(hint, "table")


def _format_default(key: Key) -> str:
    default = key.field.default
    if key.is_required:
        return "required"
    if default is None or default is dataclasses.MISSING or dataclasses.is_dataclass(default):
        return ""
    return f"`{json.dumps(to_document(default, key.unit))}`"


@functools.cache
def read_field_docstrings(settings_class: Any) -> dict[str, str]:
    """Return each field's docstring. Python discards them, so they are parsed from the source."""
    descriptions = {}
    for owner in filter(dataclasses.is_dataclass, reversed(settings_class.__mro__)):
        definition: Any = ast.parse(inspect.getsource(typing.cast(Any, owner))).body[0]
        for field, next_statement in itertools.pairwise(definition.body):
            if isinstance(field, ast.AnnAssign) and isinstance(next_statement, ast.Expr):
                text = " ".join(ast.literal_eval(next_statement.value).split())
                descriptions[ast.unparse(field.target)] = text.replace("|", r"\|")
    return descriptions


if __name__ == "__main__":
    print(generate_reference(), end="")
