"""Create output directories, which are never overwritten."""

import contextlib
import itertools
import os
import re
from pathlib import Path

from neurochip.common.atomic import is_unused
from neurochip.common.errors import InputError
from neurochip.common.paths import StrPath, expand_user_path
from neurochip.io.recording_header import SUMMARY_FILE_NAME

DEFAULT_PARENT = Path("runs")


def create_output_directory(out: StrPath | None, name: str) -> Path:
    """Create `out`, which must be new or empty; if it is None, the first unused `runs/NAME-N`."""
    if out is None:
        return _create_numbered_directory(re.sub(r"[^\w-]+", "-", name).strip("-")[:60] or "run")
    check_output_directory(out)
    directory = expand_user_path(out)
    directory.mkdir(parents=True, exist_ok=True)
    return directory


def check_output_directory(out: StrPath | None) -> None:
    """Raise `InputError` unless `out` is None, absent or an empty directory."""
    if out is not None and not is_unused(directory := expand_user_path(out)):
        hint = f'. To finish the run there: neurochip resume "{os.fspath(out)}"'
        raise InputError(
            f"'{os.fspath(out)}' is not empty, and results are never overwritten: give --out a "
            f"new or empty directory, or omit it{hint * _is_resumable(directory)}"
        )


def _is_resumable(directory: Path) -> bool:
    """Return whether `directory` has an unfinished run. A failed run would fail again."""
    from neurochip.io.recording import Recording

    with contextlib.suppress(InputError):
        is_finished = (directory / SUMMARY_FILE_NAME).exists()
        return not (is_finished or "failure" in Recording(directory).about)
    return False


def _create_numbered_directory(stem: str) -> Path:
    DEFAULT_PARENT.mkdir(exist_ok=True)
    numbers = itertools.count(1)
    while True:
        with contextlib.suppress(FileExistsError):
            (directory := DEFAULT_PARENT / f"{stem}-{next(numbers)}").mkdir()
            return directory
