"""Loads a protocol from a built-in name, a TOML file, a dict or a `Protocol`."""

import os
import re
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from neurochip.common.errors import InputError
from neurochip.common.paths import expand_user_path
from neurochip.schema import library, parser
from neurochip.schema.document import format_suggestion, to_document, translate_errors
from neurochip.schema.function_reference import CODE_KEYS, check_not_redefined
from neurochip.schema.overrides import check_overrides
from neurochip.schema.parser import Document
from neurochip.schema.protocol import Protocol
from neurochip.schema.user_code import get_code_references
from neurochip.schema.validation import validate_protocol

MAX_FILE_BYTES = 1_000_000

type ProtocolSource = Protocol | Mapping[str, Any] | str | Path


def load_protocol(source: ProtocolSource, changes: Mapping[str, Any] | None = None) -> Protocol:
    """Load and validate a protocol.

    In a dict and in `changes`, `tissue.builder` and `cursor.decoder` can be Python functions that
    are defined at the top level of a module, script or notebook. The protocol holds each as a
    `source:function` string.

    Parameters
    ----------
    source
        The name of a built-in protocol, the path of a TOML file, a dict with the layout of such a
        file, or a `Protocol`. It is not modified. Relative paths of code in a dict start from the
        working directory.
    changes
        New values by key, with quantities as strings: `{"conditioning.delay": "20 ms"}`. A key is
        a dotted path, or any suffix of one that is unique in the protocol.

    Returns
    -------
    Protocol
        The protocol with `changes` applied. Checks against its tissue follow when a run starts.

    Raises
    ------
    InputError
        If `source` cannot be read.
    SettingError
        If a key or value is invalid, a function cannot be loaded by name, or an edit of the
        protocol overwrites a key of `changes` before its value is used.
    """
    if isinstance(source, Protocol) and not changes:
        protocol = source
        with translate_errors(protocol):
            validate_protocol(protocol)
    else:
        protocol = parser.parse_protocol(read_document(source), changes)
        check_overrides(protocol, changes or ())
    for key, reference in get_code_references(protocol).items():
        check_not_redefined(key, reference)
    return protocol


def parse_changes(assignments: Iterable[str] | None) -> dict[str, str]:
    """Return the values of `KEY=VALUE` strings by key, or raise InputError for a malformed one."""
    changes = {}
    for assignment in assignments or ():
        key, equals, value = (part.strip() for part in assignment.partition("="))
        if not (key and equals and value):
            raise InputError(f"'{assignment}' must be KEY=VALUE, as in conditioning.delay=20ms")
        changes[key] = value
    return changes


def read_document(source: ProtocolSource) -> Document:
    """Return the tables of `source` as a new dict, without validating them."""
    if isinstance(source, Protocol):
        return to_document(source)
    if isinstance(source, Mapping):
        return _resolve_code_paths(parser.apply_changes(source, {}), Path())
    if not isinstance(source, str | os.PathLike):
        raise InputError(
            "A protocol must be a built-in name, a path, a dict or a Protocol, "
            f"not {type(source).__name__}"
        )
    if isinstance(source, str) and source in library.list_built_in_names():
        return {"name": source} | tomllib.loads(library.read_built_in_text(source))
    path = expand_user_path(source := os.fspath(source))
    if path.is_dir():
        raise InputError(f"'{source}' is a directory; give a protocol's .toml file")
    if not path.is_file():
        choices = format_suggestion(source, library.list_built_in_names())
        raise InputError(f"'{source}' is neither a file nor a built-in protocol; {choices}")
    return _resolve_code_paths({"name": path.stem} | _parse_file(path), path.parent)


def _resolve_code_paths(document: Document, directory: Path) -> Document:
    for table_name, key in (code_key.split(".") for code_key in CODE_KEYS):
        table = document.get(table_name)
        if isinstance(table, dict) and re.fullmatch(r".+\.py:\w+", str(table.get(key))):
            table[key] = str(directory.resolve() / expand_user_path(table[key]))
    return document


def _parse_file(path: Path) -> Document:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise InputError(f"'{path}' is over 1 MB, the limit for a protocol. Is it the right file?")
    try:
        text = path.read_text("utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"'{path}' is not UTF-8 text; save it with that encoding") from None
    try:
        document = tomllib.loads(text)
    except RecursionError:
        raise parser.create_depth_error(f"'{path}'") from None
    except ValueError as error:
        line_match = re.search(r"at line (\d+)", str(error))
        line = text.split("\n")[int(line_match[1]) - 1].strip(" \t")[:200] if line_match else ""
        excerpt = f": {line}" if line else ""
        hint = _get_syntax_hint(line)
        raise InputError(f"'{path}' is not valid TOML. {error}{excerpt}\n{hint}") from None
    parser.check_depth(f"'{path}'", document)
    if not document:
        raise InputError(f"'{path}' is empty; `neurochip protocols NAME` prints a template")
    return document


def _get_syntax_hint(line: str) -> str:
    if special_space := re.search(r"[^\S \t\r]|[\u200b\ufeff]", line):
        return f"That line has a special space, U+{ord(special_space[0]):04X}; use U+0020."
    if line.startswith("```"):
        return "Remove the ``` lines, which are Markdown code fences."
    if "\\" in line:
        return "Write a path with / or in single quotes; in double quotes, \\ is an escape."
    return 'Text and quantities go in straight quotes, as in delay = "10 ms".'
