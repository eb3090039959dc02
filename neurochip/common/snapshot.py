"""Snapshots: flat tables of named arrays, which can be stored without pickle."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

type Snapshot = dict[str, NDArray[Any]]


def merge_snapshots(parts: Mapping[str, Mapping[str, NDArray[Any]]]) -> Snapshot:
    """Return one snapshot with the arrays of all `parts`, under keys "part/name"."""
    return {f"{part}/{key}": parts[part][key] for part in parts for key in parts[part]}


def extract_snapshot(snapshot: Mapping[str, NDArray[Any]], part: str) -> Snapshot:
    """Return the snapshot that `merge_snapshots` stored under `part`."""
    prefix = f"{part}/"
    return {key.removeprefix(prefix): snapshot[key] for key in snapshot if key.startswith(prefix)}


def encode_json(value: Any) -> NDArray[np.uint8]:
    """Return the JSON encoding of `value` as an array of bytes."""
    return np.frombuffer(json.dumps(value).encode(), np.uint8)


def decode_json(array: NDArray[np.uint8]) -> Any:
    return json.loads(array.tobytes())
