"""Converts a TOML document, with any changes of single keys, to a validated protocol."""

import tomllib
from collections.abc import Iterable, Mapping
from typing import Any

from firmware_sim.profiles import MAX_CHANNELS
from neurochip.common.errors import InputError, SettingError
from neurochip.electrodes import Electrode, map_contacts_to_electrodes
from neurochip.schema.document import (
    UNSET_KEYWORDS,
    find_closest_name,
    format_suggestion,
    from_document,
    get_union_members,
    is_table,
    iter_paths,
    translate_errors,
)
from neurochip.schema.function_reference import to_reference
from neurochip.schema.protocol import Protocol
from neurochip.schema.validation import validate_protocol

MAX_NESTING_DEPTH = 100

type Document = dict[str, Any]


def parse_protocol(document: Document, changes: Mapping[str, Any] | None = None) -> Protocol:
    """Return the validated protocol of `document` with `changes`; neither is modified."""
    document = apply_changes(document, changes or {})
    _expand_arrays(document)
    protocol = from_document(Protocol, document)
    with translate_errors(document):
        validate_protocol(protocol)
    return protocol


def apply_changes(document: Mapping[str, Any], changes: Mapping[str, Any]) -> Document:
    """Return a copy of `document` with `changes` applied, without validating it."""
    if not isinstance(changes, Mapping) or not all(isinstance(key, str) for key in changes):
        raise SettingError("changes", changes, 'give a dict with string keys: {"delay": "5 ms"}')
    check_depth("The protocol", document)
    changed: Document = to_reference("", document)
    for key, value in changes.items():
        _apply_change(changed, key, value)
    return changed


class KeyIndex:
    """The types, by path, of a document's settable keys (`paths`), its `tables`, and both."""

    def __init__(self, document: Document) -> None:
        _root, *nodes = iter_paths(Protocol, document)
        self.paths = {path: hint for path, hint, is_settable in nodes if is_settable}
        self.tables = {path: hint for path, hint, _ in nodes if is_table(hint)}
        self.types = self.tables | self.paths
        self._by_name = {".".join(map(str, path)): path for path in self.types}

    def list_matches(self, key: str) -> list[tuple[str, ...]]:
        """Return the path equal to `key`, else the keys with that suffix, else such tables."""
        if key in self._by_name:
            return [self._by_name[key]]
        matches = [path for name, path in self._by_name.items() if name.endswith(f".{key}")]
        return [path for path in matches if path in self.paths] or matches

    def find_path(self, key: str, value: Any) -> tuple[str, ...]:
        """Return the one path that `key` matches, or raise SettingError with `value`."""
        matches = self.list_matches(key)
        if len(matches) > 1:
            names = ", ".join(".".join(path) for path in matches)
            raise SettingError(key, value, f"this key is ambiguous; use one of {names}")
        if not matches:
            hint = _suggest_key(key, self._by_name)
            raise SettingError(key, value, f"the protocol has no such key; {hint}")
        return matches[0]


def find_key(document: Document, key: str, value: Any) -> tuple[tuple[str, ...], Any]:
    """Return the full path and type of `key`, or raise SettingError with `value`."""
    key_index = KeyIndex(document)
    path = key_index.find_path(key, value)
    return path, key_index.types[path]


def _apply_change(document: Document, key: str, value: Any) -> None:
    check_depth(f"The value of {key}", value)
    key_index = KeyIndex(document)
    *tables, name = path = key_index.find_path(key, value)
    for table in tables:
        if not isinstance(document.get(table), dict):
            document[table] = {}
        document = document[table]
    is_unset = value is None or (isinstance(value, str) and value in UNSET_KEYWORDS)
    if is_unset and path in key_index.tables:
        document.pop(name, None)
    elif isinstance(value, str):
        try:
            document[name] = _parse_toml_value(value, key_index.types[path])
        except RecursionError:
            raise create_depth_error(f"The value of {key}") from None
        check_depth(f"The value of {key}", document[name])
    else:
        document[name] = to_reference(".".join(path), value)


def check_depth(subject: str, value: Any) -> None:
    """Raise InputError if `value` is nested too deeply to be copied, printed or stored."""
    level = [value]
    for _ in range(MAX_NESTING_DEPTH + 1):
        containers = {id(item): item for item in level if isinstance(item, Mapping | list | tuple)}
        if not containers:
            return
        level = [
            child
            for item in containers.values()
            for child in (item.values() if isinstance(item, Mapping) else item)
        ]
    raise create_depth_error(subject)


def create_depth_error(subject: str) -> InputError:
    return InputError(f"{subject} has lists or tables nested over {MAX_NESTING_DEPTH} deep")


def _suggest_key(key: str, known_keys: Iterable[str]) -> str:
    """Return a hint with the most similar suffix that has as many parts as `key`."""
    part_count = key.count(".") + 1
    suffixes = dict.fromkeys(".".join(name.split(".")[-part_count:]) for name in known_keys)
    if match := find_closest_name(key, suffixes):
        return f"did you mean {match}?"
    return "a key is a table's name and one of its settings, as in conditioning.delay"


def _parse_toml_value(text: str, hint: Any) -> Any:
    """Parse `text` as a TOML value, or return it as a string, since a shell strips quotes."""
    if str in get_union_members(hint):
        return text
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except ValueError:
        if text.startswith("[") and text.endswith("]"):
            return [_parse_toml_value(item.strip(), Any) for item in text[1:-1].split(",")]
        return {"true": True, "false": False}.get(text.lower(), text)


def _expand_arrays(document: Document) -> None:
    """Replace each electrode array's name by its contacts, and fill in `chip.inputs`."""
    chip, phases = document.get("chip"), document.get("phases")
    if not isinstance(chip, dict) or "electrodes" not in document:
        return  # `from_document` reports the missing table
    electrodes = from_document(dict[str, Electrode], document["electrodes"], ("electrodes",))
    owners = map_contacts_to_electrodes(electrodes)
    recording = {contact: owner for contact, owner in owners.items() if electrodes[owner].record}
    arrays: dict[str, list[str]] = {}
    for contact, owner in recording.items():
        arrays.setdefault(owner, []).append(contact)

    def expand_names(names: Any) -> list[Any]:
        return [
            contact
            for name in (names if isinstance(names, list | tuple) else [names])
            for contact in (isinstance(name, str) and arrays.get(name)) or [name]
        ]

    chip["inputs"] = expand_names(chip.get("inputs") or list(recording))
    for name in chip["inputs"]:
        if not isinstance(name, str) or name not in recording:
            hint = f"no recording contact has this name; {format_suggestion(name, recording)}"
            raise SettingError("chip.inputs", name, hint)
    for phase in phases.values() if isinstance(phases, dict) else ():
        if isinstance(phase, dict) and "record" in phase:
            phase["record"] = expand_names(phase["record"])
    if isinstance(chip.get("events"), dict):
        events = {}
        for name, channel in chip["events"].items():
            source = channel.get("input") if isinstance(channel, dict) else None
            inputs = expand_names([source])
            if len(inputs) == 1:
                events[name] = channel
            else:
                events |= {f"{name}.{k}": channel | {"input": c} for k, c in enumerate(inputs)}
            if len(events) > MAX_CHANNELS:  # checked early, since arrays multiply the count
                hint = f"with this entry, the chip exceeds the limit of {MAX_CHANNELS:,} channels"
                raise SettingError("chip.events", name, hint)
        chip["events"] = events
