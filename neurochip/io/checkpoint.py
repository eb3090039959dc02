"""Save and load the latest snapshot of a run, as an NPZ file in its recording directory."""

import io
import logging
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from neurochip.common.atomic import write_atomically
from neurochip.common.snapshot import Snapshot
from neurochip.io.recording_header import RECORDING_DIRECTORY_NAME

_CHECKSUM_KEY = "checkpoint_crc32"
_logger = logging.getLogger(__name__)


def get_checkpoint_path(output_directory: Path) -> Path:
    return output_directory / RECORDING_DIRECTORY_NAME / "checkpoint.npz"


def save_checkpoint(output_directory: Path, snapshot: Mapping[str, Any]) -> None:
    buffer = io.BytesIO()
    np.savez(buffer, **{**snapshot, _CHECKSUM_KEY: _compute_checksum(snapshot)})
    write_atomically(get_checkpoint_path(output_directory), buffer.getvalue())


def load_checkpoint(output_directory: Path) -> Snapshot | None:
    """Return the saved snapshot, or None if it is missing or damaged."""
    path = get_checkpoint_path(output_directory)
    if not path.exists():
        return None
    try:
        with path.open("rb") as file:
            snapshot = dict(np.load(file, allow_pickle=False))
        if snapshot.pop(_CHECKSUM_KEY) == _compute_checksum(snapshot):
            return snapshot
    except Exception as error:  # zipfile and NumPy raise many types for corrupt input
        _logger.debug("Cannot load '%s': %r", path, error)
    _logger.warning(
        "The checkpoint '%s' is damaged or has an older format. "
        "The run restarts from 0 s, with the same result.",
        path,
    )
    return None


def _compute_checksum(snapshot: Mapping[str, Any]) -> int:
    """Return a CRC-32 of the arrays' values, names, dtypes and shapes."""
    checksum = 0
    for name in sorted(snapshot):
        array = np.asarray(snapshot[name])
        checksum = zlib.crc32(f"{name} {array.dtype.str} {array.shape}".encode(), checksum)
        for values in [array[field] for field in array.dtype.names or ()] or [array]:
            checksum = zlib.crc32(values.tobytes(), checksum)  # by field: padding is undefined
    return checksum
