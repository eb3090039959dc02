"""Read units from the output directory of Kilosort or Phy."""

import csv
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from neurochip.common.errors import InputError
from neurochip.io.base.contract import ReadOptions, Train

# From the lowest precedence to the highest: the curator's label overrides the sorter's.
_LABEL_FILES = ("cluster_KSLabel.tsv", "cluster_groups.csv", "cluster_group.tsv")


def read_trains(path: Path, options: ReadOptions) -> Iterator[Train]:
    directory = path if path.is_dir() else path.parent
    times = np.load(directory / "spike_times.npy").ravel()
    clusters = np.zeros(len(times), np.int64)
    for file in (directory / "spike_templates.npy", directory / "spike_clusters.npy"):
        clusters = np.load(file).ravel() if file.exists() else clusters
    if len(clusters) != len(times):
        raise InputError(f"'{directory}' has {len(times)} spikes but {len(clusters)} cluster ids")
    labels, clock_hz = _read_labels(directory), _read_sample_rate(directory / "params.py")
    order = clusters.argsort(kind="stable")
    cluster_ids, first_indices = np.unique(clusters[order], return_index=True)
    for cluster_id, rows in zip(cluster_ids, np.split(order, first_indices[1:]), strict=False):
        yield Train(
            str(cluster_id),
            times[rows].astype(np.float64),
            "samples" if clock_hz else None,
            quality=labels.get(str(cluster_id)),
            clock_hz=clock_hz,
        )


def _read_labels(directory: Path) -> dict[str, str]:
    labels: dict[str, str] = {}
    for file in (directory / name for name in _LABEL_FILES if (directory / name).exists()):
        rows = csv.reader(file.read_text("utf-8-sig").splitlines(), delimiter="\t")
        labels |= {row[0]: row[1].strip().lower() for row in rows if row[1:] and row[1].strip()}
    return labels


def _read_sample_rate(path: Path) -> float | None:
    """Return the `sample_rate` in `params.py`, which is parsed and never executed."""
    if not path.exists():
        return None
    match = re.search(rb"^sample_rate\s*=\s*([\d.eE+_]+)\s*(#.*)?$", path.read_bytes(), re.M)
    return float(match[1]) if match else None
