"""Converts between a TOML document and the settings dataclasses, whose fields are the schema.

A field `delay_ms: float` is the key `delay`, and takes a quantity such as "10 ms".
"""

import contextlib
import dataclasses
import difflib
import functools
import json
import math
import re
import types
import typing
import unicodedata
from collections.abc import Collection, Iterable, Iterator
from typing import Any, Literal, NamedTuple, cast

from neurochip.common.errors import SettingError
from neurochip.schema.units import format_quantity, parse_quantity, split_field

UNSET_KEYWORDS = ("auto", "none")  # TOML has no null
_TYPE_DESCRIPTIONS = {
    bool: "true or false",
    int: "an integer",
    float: "a number",
    str: "a quoted string",
}

type Path = tuple[str, ...]


class Key(NamedTuple):
    """The dataclass field, type hint and unit of one TOML key."""

    field: dataclasses.Field[Any]
    hint: Any
    unit: str | None

    @property
    def is_required(self) -> bool:
        return self.field.default is self.field.default_factory is dataclasses.MISSING


@functools.cache
def get_keys(settings_class: Any) -> dict[str, Key]:
    """Return the keys of `settings_class` by their TOML names."""
    hints = typing.get_type_hints(settings_class)
    keys = {}
    for field in dataclasses.fields(settings_class):
        name, unit = split_field(field.name)
        keys[name] = Key(field, hints[field.name], unit)
    return keys


def from_document(hint: Any, value: Any, path: Path = (), unit: str | None = None) -> Any:
    """Convert the `value` at `path` to the type `hint`, or raise SettingError with its key."""
    key_path = ".".join(path)
    if hasattr(value, "dtype") and type(value).__module__ == "numpy":
        value = value.tolist()
    if is_optional(hint) and (value is None or value in UNSET_KEYWORDS):
        return None
    hint = _select_union_member(hint, value, path)
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if hint is Any:
        return _check_serializable(value, key_path)
    if dataclasses.is_dataclass(hint) or origin is dict:
        if not isinstance(value, dict):
            message = f"this is a table: start it with the line [{key_path}]"
            raise SettingError(key_path, value, message)
        for name in (name for name in value if not isinstance(name, str)):
            raise SettingError(key_path or "key", name, "each key of a table must be a string")
        if origin is None:
            return _create_settings(hint, value, path)
        for name in value if dataclasses.is_dataclass(arguments[1]) else ():
            _check_name(key_path, name)
        return {
            name: from_document(arguments[1], item, (*path, name), unit)
            for name, item in value.items()
        }
    if origin is tuple:
        items = value if isinstance(value, list | tuple) else [value]
        if arguments[-1] is not ... and len(items) != len(arguments):
            raise SettingError(key_path, value, f"give a list of {len(arguments)} values")
        return tuple(from_document(arguments[0], item, path, unit) for item in items)
    if origin is Literal:
        check_names(key_path, [value], arguments)
        return value
    if unit is not None:
        return parse_quantity(key_path, value, unit)
    if type(value) is int and not -(2**63) <= value < 2**63:  # the range of a TOML integer
        raise SettingError(key_path, value, "give a smaller number")
    if hint is float and type(value) in (int, float) and math.isfinite(value):
        return float(value)
    if hint is float or not (type(value) is hint or (hint is str and isinstance(value, str))):
        quote_hint = ", with no quotes or unit" if isinstance(value, str) else ""
        raise SettingError(key_path, value, f"give {_TYPE_DESCRIPTIONS[hint]}{quote_hint}")
    return value


def to_document(value: Any, unit: str | None = None) -> Any:
    """Convert settings to a document that includes every default; invert `from_document`."""
    if dataclasses.is_dataclass(value):
        return {
            name: to_document(getattr(value, key.field.name), key.unit)
            for name, key in get_keys(cast(Any, type(value))).items()
        }
    if isinstance(value, dict):
        return {name: to_document(item, unit) for name, item in value.items()}
    if isinstance(value, tuple):
        return [to_document(item, unit) for item in value]
    if value is None:
        return "none"
    return value if unit is None else format_quantity(value, unit)


def iter_paths(hint: Any, value: Any, path: Path = ()) -> Iterator[tuple[Path, Any, bool]]:
    """Yield the path and type of every key and table of a document, and whether it is settable.

    Keys that are left at a default are included. A settings table is set through its keys.
    """
    table = value if isinstance(value, dict) else {}
    is_unset = is_optional(hint) and not isinstance(value, dict)
    member = None if is_unset else _select_union_member(hint, table, path)
    yield path, hint, not dataclasses.is_dataclass(member)
    if dataclasses.is_dataclass(member):
        for name, key in get_keys(cast(Any, member)).items():
            yield from iter_paths(key.hint, table.get(name), (*path, name))
    elif typing.get_origin(member) is dict:
        for name, item in table.items():
            yield from iter_paths(typing.get_args(member)[1], item, (*path, name))


def iter_settable_paths(hint: Any, value: Any) -> Iterator[tuple[Path, Any]]:
    """Yield the path and type of every key of a document, including those left at a default."""
    return ((path, type_) for path, type_, is_settable in iter_paths(hint, value) if is_settable)


@functools.cache
def is_table(hint: Any) -> bool:
    """Return whether `hint` is the type of a table or of a list of tables."""
    first = get_union_members(hint)[0]
    if typing.get_origin(first) is tuple:
        first = typing.get_args(first)[0]
    return dataclasses.is_dataclass(first) or typing.get_origin(first) is dict


def check_names(key: str, names: Iterable[Any], choices: Collection[Any], prefix: str = "") -> None:
    """Raise SettingError if one of `names` is not in `choices`. `prefix` begins the hint."""
    for name in names:
        if name not in choices:
            raise SettingError(key, name, prefix + format_suggestion(name, choices))


def format_suggestion(value: object, choices: Iterable[object]) -> str:
    """Return an error hint with the choice closest to `value` and the list of `choices`."""
    if not (names := [str(choice) for choice in choices]):
        return "there is none to choose from"
    choice_list = f"use one of {join_truncated(names, 30)}"
    match = find_closest_name(value, names)
    return f"did you mean {match}? Otherwise {choice_list}" if match else choice_list


def find_closest_name(value: object, names: Iterable[str]) -> str | None:
    """Return the name most similar to `value`, ignoring case, or None if none is similar."""
    by_folded = {_fold_case(name): name for name in names}
    matches = difflib.get_close_matches(_fold_case(value), by_folded, n=1)
    return by_folded[matches[0]] if matches else None


def join_truncated(names: list[str], max_count: int) -> str:
    """Return the first `max_count` names, comma-separated, with an ellipsis for any others."""
    return ", ".join(names[:max_count] + ["..."] * (len(names) > max_count))


def is_optional(hint: Any) -> bool:
    return type(None) in get_union_members(hint)


@functools.cache
def get_union_members(hint: Any) -> tuple[Any, ...]:
    return typing.get_args(hint) if isinstance(hint, types.UnionType) else (hint,)


def _fold_case(text: object) -> str:
    return unicodedata.normalize("NFKC", str(text)).casefold()


def _check_name(key_path: str, name: Any) -> None:
    if name in UNSET_KEYWORDS:
        raise SettingError(key_path, name, "this keyword unsets a key; choose another name")
    # Matplotlib omits a label that begins with _ from the legend.
    if not name.strip() or re.search(r"^_|[\x00-\x1f]", name):
        raise SettingError(key_path, name, "give a name of one line that does not begin with _")


def _check_serializable(value: Any, key_path: str) -> Any:
    """Return `value`, or raise SettingError if a recording's JSON header cannot store it."""
    try:
        json.dumps(value)
    except TypeError, ValueError:
        hint = "give numbers, strings, or lists or tables of them"
        hint += '; write a quantity as a string, such as "3 mV"' if hasattr(value, "dim") else ""
        raise SettingError(key_path, value, hint) from None
    return value


def _select_union_member(hint: Any, value: Any, path: Path) -> Any:
    """Return the member of the union `hint` for `value`; a dataclass's first field is its tag."""
    options = [option for option in get_union_members(hint) if option is not type(None)]
    if len(options) == 1 or not isinstance(value, dict):
        return type(value) if type(value) in options else options[0]
    tags = [dataclasses.fields(option)[0] for option in options]
    by_tag = {tag.default: option for tag, option in zip(tags, options, strict=True)}
    tag_value = value.get(tags[0].name, tags[0].default)
    if not isinstance(tag_value, str) or tag_value not in by_tag:
        key_path = ".".join((*path, tags[0].name))
        raise SettingError(key_path, tag_value, format_suggestion(tag_value, by_tag))
    return by_tag[tag_value]


def _create_settings(settings_class: Any, table: dict[str, Any], path: Path) -> Any:
    keys = get_keys(settings_class)
    for name, value in table.items():
        if name not in keys:
            message = f"unknown key; {format_suggestion(name, keys)}"
            value = "[table]" if isinstance(value, dict) else value
            raise SettingError(".".join((*path, name)), value, message)
    for name, key in keys.items():
        if key.is_required and name not in table:
            parent = f"[{'.'.join(path)}]" if path else "the protocol"
            raise SettingError(".".join((*path, name)), None, f"missing; add it to {parent}")
    values = {
        key.field.name: from_document(key.hint, table[name], (*path, name), key.unit)
        for name, key in keys.items()
        if name in table
    }
    try:
        return settings_class(**values)
    except SettingError as error:
        raise translate_error(error, table, path) from None


@contextlib.contextmanager
def translate_errors(settings: Any, path: Path = ()) -> Iterator[None]:
    """Apply `translate_error` to an error about `settings`, which is a dataclass or its table."""
    try:
        yield
    except SettingError as error:
        table = settings if isinstance(settings, dict) else to_document(settings)
        raise translate_error(error, table, path) from None


def translate_error(error: SettingError, table: Any, path: Path = ()) -> SettingError:
    """Convert an error about the field `delay_ms = -5.0` to one about `x.delay = '-5 ms'`."""
    *tables, field = error.field.split(".")
    name, unit = split_field(field)
    for part in (*tables, name):
        table = table.get(part) if isinstance(table, dict) else None
    value = error.value
    if unit is not None and isinstance(value, int | float):
        value = table if isinstance(table, str) else format_quantity(value, unit)
    return SettingError(".".join((*path, *tables, name)), value, error.hint)
