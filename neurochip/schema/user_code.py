"""Identifies the user functions that a protocol names. None is loaded from a recording."""

import hashlib
import sys
from pathlib import Path, PurePosixPath

from neurochip.common.errors import InputError
from neurochip.common.paths import expand_user_path
from neurochip.common.user_function import is_function_reference
from neurochip.schema.code_files import CodeFiles, collect_code_files
from neurochip.schema.function_reference import BUILDER_KEY, CODE_KEYS, compute_value_digest
from neurochip.schema.protocol import Protocol


class MismatchError(InputError):
    """Code or data differs from that at the start of a run. The message is a clause."""


def get_code_references(protocol: Protocol) -> dict[str, str]:
    """Return the `source:function` string of each key that names a user's function."""
    references = {}
    for key in CODE_KEYS:
        table, name = key.split(".")
        if is_function_reference(reference := getattr(getattr(protocol, table), name, "")):
            references[key] = reference
    return references


def find_code_files(protocol: Protocol) -> dict[str, CodeFiles]:
    """Return the files of each function that `protocol` names, by its key."""
    arguments = getattr(protocol.tissue, "arguments", {}).values()
    return {
        key: collect_code_files(reference, arguments)
        if key == BUILDER_KEY
        else collect_code_files(reference, digest_data=True)
        for key, reference in get_code_references(protocol).items()
    }


def compute_code_digest(reference: str, key: str = BUILDER_KEY) -> str:
    """Return a digest of the file of the function at `key` and of the local modules it imports.

    It ignores their location, comments, docstrings and formatting.
    """
    source, _, name = (reference := _resolve_path(reference)).rpartition(":")
    if source == "__main__" and key != BUILDER_KEY:  # a builder's network has its own digest
        return f"{compute_value_digest(getattr(sys.modules[source], name, None)).hex()}:{name}"
    digests = "".join(collect_code_files(reference).digests.values())
    return f"{hashlib.sha256(digests.encode()).hexdigest()}:{name}" if digests else reference


def compute_data_digests(protocol: Protocol) -> dict[str, dict[str, str]]:
    """Return the digests of the data files that a decoder's code names, by its key."""
    code = find_code_files(protocol)
    return {key: files.data_digests for key, files in code.items() if files.data_digests}


def find_changed_data(protocol: Protocol, stored: dict[str, dict[str, str]]) -> str | None:
    """Return a clause that names a file which differs from `stored`. Files may have moved."""
    current = compute_data_digests(protocol)
    for key, digests in stored.items():
        files = {(PurePosixPath(name).name, d) for name, d in current.get(key, {}).items()}
        for name, digest in digests.items():
            if (PurePosixPath(name).name, digest) not in files:
                return f"'{name}', which {key} names, is missing or has changed"
    return None


def resolve_trusted_code(
    protocol: Protocol, stored: dict[str, str], trusted: list[str], allow_edited: bool
) -> dict[str, str]:
    """Return changes that replace each function of a stored `protocol` by one of `trusted`.

    A function matches if its digest is the one in `stored` or, with `allow_edited`, if it has the
    same name. Raise MismatchError if none matches, and InputError if `trusted` is empty.
    """
    changes, trusted = {}, list(map(_resolve_path, trusted))
    for key, reference in get_code_references(protocol).items():
        source, _, name = reference.rpartition(":")
        if not trusted:
            option = f"builders=[{name}]" if source == "__main__" else f'--builder "{reference}"'
            raise InputError(
                f"This run's {key} is Python code, which is never loaded from a recording. "
                f"If you trust it, name it again: {option}"
            )
        matches = [code for code in trusted if compute_code_digest(code, key) == stored.get(key)]
        if not matches and allow_edited:
            matches = [code for code in trusted if code.endswith(f":{name}")]
            matches.sort(key=lambda code: Path(code).name != Path(reference).name)
        if not matches:
            raise MismatchError(
                f"no --builder is the code that it began with, {reference!r}: that file, or one "
                "that it imports, has been edited, or another function was named"
            )
        changes[key] = matches[0]
    return changes


def _resolve_path(reference: str) -> str:
    """Return `reference` with an absolute path, if it names a file. The file must exist."""
    source, _, name = reference.rpartition(":")
    if not source.endswith(".py"):
        return reference
    if not (path := expand_user_path(source)).is_file():
        raise InputError(f"There is no file '{source}'.")
    return f"{path.parent.resolve() / path.name}:{name}"
