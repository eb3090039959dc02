"""Write a recording. Rows are appended, and a flush commits their sizes and checksums."""

import copy
import logging
import os
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout
from numpy.lib import format as npy
from numpy.typing import NDArray

from neurochip.common.atomic import sync_directory, sync_files
from neurochip.common.errors import InputError
from neurochip.io.checkpoint import get_checkpoint_path
from neurochip.io.recording_header import (
    FORMAT_VERSION,
    HEADER_FILE_NAME,
    RECORDING_DIRECTORY_NAME,
    DamagedRecordingError,
    Header,
    read_header,
    write_at_offset,
    write_header,
    write_update,
)
from neurochip.io.recording_stream import (
    BLOCK_BYTES,
    CHECKSUM_DTYPE,
    ChecksumStreamReader,
    get_stream_paths,
)

PROGRESS_STREAM = "progress"
_MAX_BUFFER_BYTES = 2**20
_logger = logging.getLogger(__name__)


class RecordingWriter:
    """Writes `output_directory`/recording, starting with `begin_recording` or `rewind_to`.

    No file stays open between calls, so the number of streams is unlimited. If `is_temporary`,
    the recording is never synced.
    """

    def __init__(self, output_directory: Path, exist_ok: bool, is_temporary: bool = False) -> None:
        self._directory = output_directory / RECORDING_DIRECTORY_NAME
        self._is_temporary = is_temporary
        self._directory.mkdir(exist_ok=exist_ok)  # fails if another run has just created it
        self._lock = FileLock(self._directory / "lock", thread_local=False)
        try:
            self._lock.acquire(blocking=False)
        except Timeout:
            raise InputError(
                f"'{output_directory}' is locked by a run that is in progress"
            ) from None
        self._metadata: dict[str, Any] = {}
        self._entries: dict[str, Header] = {}  # of the bytes in each file; replaced, never mutated
        self._buffers: dict[str, bytearray] = {}
        self._verified_entries: dict[str, Header] | None = None
        self._tick = self._update_count = 0
        self._header_checksum: int | None = None
        self._changed_keys: set[str] = set()  # since the header was written
        self._changed_streams: set[str] = set()
        self._is_open = self._is_flushed = False
        self._write_error: OSError | None = None

    def begin_recording(self) -> None:
        """Start at tick 0, and discard the streams of an earlier attempt."""
        if (self._directory / HEADER_FILE_NAME).exists():
            get_checkpoint_path(self._directory.parent).unlink(missing_ok=True)
            self._truncate_streams(0, read_header(self._directory)["about"], {})
            self._metadata, self._header_checksum = {}, None
        self._is_open = True
        self.append(PROGRESS_STREAM, np.zeros(0, np.int64))

    def append(self, stream: str, rows: NDArray[Any]) -> None:
        if not self._is_open:
            return
        if stream not in self._entries:
            layout = {"dtype": npy.dtype_to_descr(rows.dtype), "row_shape": rows.shape[1:]}
            self._entries[stream] = layout | {"size": 0, "crc32": 0}
        elif not rows.size:
            return
        self._is_flushed = False
        buffer = self._buffers.setdefault(stream, bytearray())
        buffer += np.ascontiguousarray(rows).reshape(-1).view(np.uint8).data
        if len(buffer) > _MAX_BUFFER_BYTES:
            try:
                self._write_buffer(stream)
            except OSError as error:
                self._write_error = error  # the caller's other rows of this tick are lost
                raise

    def get_size(self, stream: str) -> int:
        """Return the number of bytes that have been appended to `stream`."""
        written = self._entries[stream]["size"] if stream in self._entries else 0
        return written + len(self._buffers.get(stream, b""))

    def update_metadata(self, **metadata: Any) -> None:
        """Set keys of `RecordingMetadata` to JSON-serializable values, as of the next flush."""
        self._metadata |= metadata
        self._changed_keys |= metadata.keys()

    def flush(self, tick: int, durably: bool = False) -> None:
        """Commit every stream as complete up to `tick`. With `durably`, also sync it to disk."""
        if not self._is_open:
            return
        if self._write_error:
            raise self._write_error
        self.append(PROGRESS_STREAM, np.array([tick], np.int64))
        for stream in list(self._buffers):
            self._write_buffer(stream)
        self._tick = tick
        if self._header_checksum is None:  # the first header lists no rows, so no stream is synced
            self._header_checksum = self._write_header(0, self._metadata, {})
            self._changed_keys.clear()
        if durably:
            self._commit_durably()
        else:
            metadata = {key: self._metadata[key] for key in self._changed_keys}
            streams = {k: v for k, v in self._entries.items() if k in self._changed_streams}
            changes = {"tick": tick, "about": metadata, "streams": streams}
            write_update(self._directory, self._header_checksum, self._update_count, changes)
            self._update_count += 1
        self._is_flushed = True

    def save_position(self, tick: int) -> dict[str, Any]:
        """Flush at `tick`, and return a JSON-serializable position for `rewind_to`."""
        self.flush(tick)
        metadata = copy.deepcopy(self._metadata)
        return {"tick": tick, "about": metadata, "streams": dict(self._entries)}

    def contains_position(self, position: dict[str, Any]) -> bool:
        """Return whether every stream holds its rows up to `save_position`.

        The rows that another process wrote are verified, and damage is logged.
        """
        if self._is_open:
            return all(
                name in self._entries and self.get_size(name) >= entry["size"]
                for name, entry in position["streams"].items()
            )
        if position["streams"] == self._verified_entries:
            return True
        try:
            for name, entry in position["streams"].items():
                ChecksumStreamReader(self._directory, name, entry).read()
        except DamagedRecordingError as error:
            _logger.warning("%s The run restarts from 0 s, with the same result.", error.summary)
            return False
        self._verified_entries = position["streams"]
        return True

    def rewind_to(self, position: dict[str, Any]) -> None:
        """Discard everything after `position`. The recording stays valid if this is interrupted."""
        if not self.contains_position(position):
            raise InputError("The recording ends before the position of that snapshot.")
        entries = dict(position["streams"])
        for name, entry in position["streams"].items() if self._is_open else ():
            if self._entries[name]["size"] < entry["size"]:
                self._write_buffer(name)
            # After an earlier rewind, `progress` may differ from what it held at `position`.
            reader = ChecksumStreamReader(self._directory, name, self._entries[name])
            entries[name] = entry | {"crc32": reader.compute_prefix_checksum(entry["size"])}
        self._truncate_streams(position["tick"], copy.deepcopy(position["about"]), entries)
        self._is_open = True

    def close(self) -> None:
        """Make the last flush durable, unless rows were appended after it, and unlock."""
        try:
            if self._is_open and self._is_flushed and self._changed_streams:
                self._commit_durably()
        finally:
            self._is_open = False
            self._lock.release()

    def _write_buffer(self, stream: str) -> None:
        """Write at the committed offset, so that a retry overwrites a partial write."""
        entry, content = self._entries[stream], bytes(self._buffers[stream])
        size, checksum, checksums = entry["size"], entry["crc32"], []
        start, view = 0, memoryview(content)
        for stop in range(BLOCK_BYTES - size % BLOCK_BYTES, len(content) + 1, BLOCK_BYTES):
            checksums.append(checksum := zlib.crc32(view[start:stop], checksum))
            start = stop
        path, checksum_path = get_stream_paths(self._directory, stream)
        self._changed_streams.add(stream)
        write_at_offset(path, size, content)
        if checksums:
            offset = size // BLOCK_BYTES * CHECKSUM_DTYPE.itemsize
            write_at_offset(checksum_path, offset, np.array(checksums, CHECKSUM_DTYPE).tobytes())
        changes = {"size": size + len(content), "crc32": zlib.crc32(view[start:], checksum)}
        # One statement, so that Ctrl-C cannot separate the two changes.
        self._entries[stream], self._buffers[stream] = entry | changes, bytearray()
        del self._buffers[stream]

    def _commit_durably(self) -> None:
        self._sync_streams(self._entries)
        self._header_checksum = self._write_header(self._tick, self._metadata, self._entries)
        self._changed_keys.clear()

    def _sync_streams(self, entries: dict[str, Header]) -> None:
        if not self._is_temporary:
            sync_files(
                path
                for name in self._changed_streams & entries.keys()
                for path in get_stream_paths(self._directory, name)
                if entries[name]["size"] and path.exists()
            )
            sync_directory(self._directory)
        self._changed_streams.clear()

    def _truncate_streams(
        self, tick: int, metadata: dict[str, Any], entries: dict[str, Header]
    ) -> None:
        """Commit `entries`, and only then remove the bytes and the streams beyond them."""
        self._sync_streams(entries)
        self._header_checksum = self._write_header(tick, metadata, entries)
        self._tick, self._metadata, self._entries = tick, metadata, entries
        self._buffers, self._changed_keys, self._write_error = {}, set(), None
        for path in [*self._directory.glob("*.bin"), *self._directory.glob("*.crc")]:
            size = entries[path.stem]["size"] if path.stem in entries else 0
            if path.suffix == ".crc":
                size = size // BLOCK_BYTES * CHECKSUM_DTYPE.itemsize
            if path.stem not in entries or (path.suffix == ".crc" and not size):
                path.unlink()
            elif path.stat().st_size > size:
                os.truncate(path, size)

    def _write_header(self, tick: int, metadata: dict[str, Any], entries: dict[str, Header]) -> int:
        header = {"format": FORMAT_VERSION, "tick": tick, "about": metadata, "streams": entries}
        return write_header(self._directory, header, sync=not self._is_temporary)
