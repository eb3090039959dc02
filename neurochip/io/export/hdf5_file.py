"""An output file for h5py whose writes never fail.

After a failed write, HDF5 cannot close its file, and crashes the interpreter at exit.
"""

import contextlib
import io
import threading
from collections.abc import Buffer, Iterator
from pathlib import Path

from neurochip.common.interrupts import defer_interrupt


class DeferredErrorFile(io.FileIO):
    """A file that buffers all writes in memory after an `OSError`, so that HDF5 can close it."""

    def __init__(self, path: Path, interrupted: threading.Event) -> None:
        super().__init__(path, "w+")
        self._interrupted = interrupted
        self._error: OSError | None = None
        self._unwritten_chunks: list[tuple[int, bytes]] = []

    def raise_deferred_error(self) -> None:
        """Raise a write's error, or `KeyboardInterrupt`. Call it between calls into HDF5."""
        if self._error:
            raise self._error
        if self._interrupted.is_set():
            raise KeyboardInterrupt

    def write(self, content: Buffer) -> int:
        view, offset, written = memoryview(content).cast("B"), self.tell(), 0
        try:
            while written < len(view) and not self._error:
                written += super().write(view[written:])
        except OSError as error:
            self._error = error
        if self._error:
            self._unwritten_chunks.append((offset, bytes(view)))
            self.seek(offset + len(view))
        return len(view)

    def readinto(self, buffer: Buffer) -> int:
        view, offset = memoryview(buffer).cast("B"), self.tell()
        count = super().readinto(view) or 0
        view[count:] = bytes(len(view) - count)
        for chunk_offset, chunk in self._unwritten_chunks:
            start = max(offset, chunk_offset)
            stop = min(offset + len(view), chunk_offset + len(chunk))
            if start < stop:
                overlap = chunk[start - chunk_offset : stop - chunk_offset]
                view[start - offset : stop - offset] = overlap
        return len(view)

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self._error = self._error or error
            return size or 0


@contextlib.contextmanager
def open_hdf5_output(path: Path) -> Iterator[DeferredErrorFile]:
    """Create `path`. Ctrl-C is deferred too, since it would fail the write that it interrupts."""
    with defer_interrupt() as interrupted, DeferredErrorFile(path, interrupted) as file:
        yield file
        file.raise_deferred_error()
