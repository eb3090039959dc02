"""Atomic writes: after an error, a kill or a power cut, a path has its old or its new content."""

import contextlib
import errno
import os
import shutil
import time
import uuid
import zlib
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from neurochip.common.errors import InputError, NeurochipError

DISK_FULL_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_STAGING_PREFIX = ".unfinished-"
_RETRY_DELAYS_S = (0.01, 0.03, 0.1, 0.3, 1.0)
_SYNC_THREAD_COUNT = 16


def write_atomically(path: Path, content: bytes, sync: bool = True) -> None:
    """Create or replace the file `path`, so that a reader sees the old or the new content.

    Without `sync`, that does not hold after a power cut.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f"{_STAGING_PREFIX}{uuid.uuid4().hex}")
    try:
        temporary_path.write_bytes(content)
        if sync:
            _sync_file(temporary_path)
        _replace_file(temporary_path, path)
        if sync:
            sync_directory(path.parent)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        temporary_path.unlink(missing_ok=True)


@contextlib.contextmanager
def publish_atomically(target: Path) -> Iterator[Path]:
    """Yield a temporary path whose content becomes `target` if the block raises no exception.

    If `target` is an empty directory, the temporary path is an empty directory too. If `target`
    does not exist, the block creates a file or a directory at the temporary path. Any other
    `target`, or one that another process is publishing, raises `InputError`.
    """
    resolved = target.resolve()
    # An existing directory is never replaced: it may be a mount point or the working directory.
    is_directory = resolved.is_dir()
    parent = resolved if is_directory else resolved.parent
    name_hash = zlib.crc32(os.fsencode(resolved.name))
    try:
        parent.mkdir(parents=True, exist_ok=True)
        with _lock_staging_directory(parent / f"{_STAGING_PREFIX}{name_hash:08x}", target) as root:
            _check_unused(target)
            temporary_path = root / f"output{resolved.suffix.lower()}"
            if is_directory:
                temporary_path.mkdir()
            yield temporary_path
            sync_files(path for path in root.rglob("*") if path.is_file())
            for directory, _, _ in temporary_path.walk():
                sync_directory(directory)
            _check_unused(target)
            if is_directory:
                _move_entries(temporary_path, resolved)
            else:
                temporary_path.rename(resolved)
            sync_directory(parent)
    except OSError as error:
        if error.errno not in DISK_FULL_ERRNOS:
            raise
        message = f"The disk is full ({os.strerror(error.errno)}), so '{target}' was not written."
        raise NeurochipError(message) from None


def is_unused(path: Path) -> bool:
    """Return whether `path` is absent, or a directory that holds only unpublished output."""
    if not path.is_dir():
        return not path.exists()
    return all(entry.name.startswith(_STAGING_PREFIX) for entry in path.iterdir())


def sync_files(paths: Iterable[Path]) -> None:
    """Call fsync on each file, concurrently, so that the file system can merge the commits."""
    with ThreadPoolExecutor(_SYNC_THREAD_COUNT) as pool:
        list(pool.map(_sync_file, paths))


def sync_directory(directory: Path) -> None:
    """Call fsync on `directory`. Windows and some network file systems do not support this."""
    with contextlib.suppress(OSError):
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _sync_file(path: Path) -> None:
    with path.open("r+b") as file:
        os.fsync(file.fileno())


def _replace_file(source: Path, target: Path) -> None:
    for delay_s in _RETRY_DELAYS_S:  # Windows replaces no file while another process is reading it
        with contextlib.suppress(PermissionError):
            source.replace(target)
            return
        time.sleep(delay_s)
    source.replace(target)


def _check_unused(target: Path) -> None:
    if is_unused(target):
        return
    if target.is_dir():
        raise InputError(f"'{target}' already holds something; give a new or empty directory")
    raise InputError(f"'{target}' exists, and is never overwritten; give another name")


@contextlib.contextmanager
def _lock_staging_directory(directory: Path, target: Path) -> Iterator[Path]:
    """Create `directory` under an exclusive lock, and remove both on exit."""
    from filelock import FileLock, Timeout

    lock_path = directory.with_name(f"{directory.name}.lock")
    try:
        lock = FileLock(lock_path).acquire(blocking=False)
    except Timeout:
        raise InputError(f"'{target}' is being written by another command") from None
    with lock:
        try:
            shutil.rmtree(directory, ignore_errors=True)  # left by a killed process
            directory.mkdir()
            yield directory
        finally:
            shutil.rmtree(directory, ignore_errors=True)
            with contextlib.suppress(OSError):
                lock_path.unlink()


def _move_entries(source: Path, target: Path) -> None:
    """Move every entry of the directory `source` into `target`, or none."""
    names = sorted(entry.name for entry in source.iterdir())
    try:
        for name in names:
            (source / name).rename(target / name)
    except BaseException:
        for name in names:
            if not (source / name).exists():
                (target / name).rename(source / name)
        raise
