"""The header of a recording: its metadata, and the layout, size and checksum of each stream.

`header.json` is replaced durably, and only describes data that has been synced. Between two such
writes, each flush stores the accumulated changes in one of two alternating files, with no fsync.
"""

import json
import os
import zlib
from pathlib import Path
from typing import Any

from neurochip.common.atomic import write_atomically
from neurochip.common.errors import InputError

FORMAT_VERSION = 2
RECORDING_DIRECTORY_NAME = "recording"
HEADER_FILE_NAME = "header.json"
SUMMARY_FILE_NAME = "summary.json"  # beside the recording directory; marks a run as finished
UPDATE_FILE_NAMES = ("update-0.json", "update-1.json")

type Header = dict[str, Any]


class DamagedRecordingError(InputError):
    """A file of a recording differs from what the run wrote."""

    def __init__(self, path: Path, cause: str, subject: str = "header") -> None:
        super().__init__(path, cause, subject)
        self.summary = f"The recording's {subject} is damaged: '{path}' {cause}."

    def __str__(self) -> str:
        return f"{self.summary} Restore it from a backup, or run the protocol again."


class _MissingKeyError(DamagedRecordingError, KeyError):
    """A `KeyError` too, as the `Mapping` protocol requires."""


class _Format1Table(dict[str, Any]):
    """A JSON object of a header with no checksum. A missing key is reported as damage."""

    def __missing__(self, key: str) -> Any:
        path = Path(RECORDING_DIRECTORY_NAME, HEADER_FILE_NAME)
        raise _MissingKeyError(path, f"has no key '{key}'")


def read_header(directory: Path) -> Header:
    """Return the verified header of the recording in `directory`, as of the latest flush."""
    # The updates are read first: if the header is replaced meanwhile, the header is the newer.
    updates = [update for name in UPDATE_FILE_NAMES if (update := _read_update(directory / name))]
    path, out = directory / HEADER_FILE_NAME, directory.parent
    try:
        content = path.read_bytes()
        header = json.loads(content)
        version = header["format"]
        is_newer = version > FORMAT_VERSION
    except FileNotFoundError, NotADirectoryError:
        if any(directory.glob("*.bin")):
            raise DamagedRecordingError(path, "is missing") from None
        raise InputError(f"'{out}' holds no recording; give a run's output directory") from None
    except ValueError, KeyError, TypeError, RecursionError:
        raise DamagedRecordingError(path, "is not JSON with a 'format' number") from None
    if is_newer:
        raise InputError(f"'{out}' has format {version}; a newer neurochip can open it")
    if version == 1 and "crc32" not in header:
        return json.loads(content, object_hook=_Format1Table)
    checksum = header.pop("crc32", None)
    if checksum != _compute_checksum(header):
        raise DamagedRecordingError(path, "does not match its checksum")
    if updates := [update for update in updates if update["header_crc32"] == checksum]:
        update = max(updates, key=lambda update: update["sequence"])
        header["tick"] = update["tick"]
        header["about"] |= update["about"]
        header["streams"] |= update["streams"]
    return header


def write_header(directory: Path, header: Header, sync: bool = True) -> int:
    """Replace the header, discard its updates, and return the header's checksum."""
    checksum = _compute_checksum(header)
    content = json.dumps(header | {"crc32": checksum}).encode()
    write_atomically(directory / HEADER_FILE_NAME, content, sync)
    for name in UPDATE_FILE_NAMES:
        try:
            (directory / name).unlink(missing_ok=True)
        except PermissionError:  # open in a reader on Windows
            os.truncate(directory / name, 0)
    return checksum


def write_update(directory: Path, header_checksum: int, sequence: int, changes: Header) -> None:
    """Store the `tick`, and the entries of `about` and `streams` that differ from the header.

    `sequence` counts the successful calls, so an incomplete write preserves the previous update.
    """
    update = changes | {"header_crc32": header_checksum, "sequence": sequence}
    content = json.dumps(update | {"crc32": _compute_checksum(update)}).encode()
    path = directory / UPDATE_FILE_NAMES[sequence % len(UPDATE_FILE_NAMES)]
    # Overwritten and padded, since ext4 starts a disk write on each truncation or rename.
    size = path.stat().st_size if path.exists() else 0
    write_at_offset(path, 0, content.ljust(size))


def write_at_offset(path: Path, offset: int, content: bytes) -> None:
    """Write `content` at `offset` of the file `path`, which is created if it is absent."""
    with open(path, "wb", opener=_open_without_truncating) as file:
        file.seek(offset)
        file.write(content)


def _open_without_truncating(path: str, flags: int) -> int:
    return os.open(path, flags & ~os.O_TRUNC, 0o666)


def _read_update(path: Path) -> Header | None:
    """Return None if the update is absent, is being written, or was corrupted by a power cut."""
    try:
        update = json.loads(path.read_bytes())
        checksum = update.pop("crc32")
    except OSError, ValueError, KeyError, TypeError, AttributeError:
        return None
    return update if checksum == _compute_checksum(update) else None


def _compute_checksum(document: Header) -> int:
    return zlib.crc32(json.dumps(document).encode())
