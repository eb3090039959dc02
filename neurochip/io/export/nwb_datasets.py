"""Write the datasets of an NWB file in blocks, so that memory does not grow with their length.

PyNWB writes the file with the first block of each dataset, and the other blocks are appended.
"""

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray
from pynwb import NWBHDF5IO, H5DataIO, NWBFile

from neurochip.io.export.hdf5_file import open_hdf5_output
from neurochip.io.export.tables import Columns, concatenate_blocks

_CHUNK_BYTES = 2**18
_MIN_SPIKES_PER_WRITE = 2**20


class StreamingNwbWriter:
    """Creates datasets for an `NWBFile`, and reads their blocks only when it writes the file."""

    def __init__(self) -> None:
        self._writers: list[Iterator[None]] = []  # each step writes one block
        self._datasets: dict[int, Any] = {}  # by the id of their H5DataIO, once it is written

    def create_columns(self, blocks: Iterator[Columns]) -> dict[str, H5DataIO]:
        """Return a dataset for each column of `blocks`, or none if there are no rows."""
        first_block = next((block for block in blocks if next(iter(block.values())).size), {})
        data = {name: _create_resizable_data(values) for name, values in first_block.items()}

        def append_blocks() -> Iterator[None]:
            for block in blocks:
                for name, values in block.items():
                    dataset = self._datasets[id(data[name])]
                    dataset.resize((length := len(dataset)) + len(values), axis=0)
                    dataset[length:] = values
                yield

        self._writers.append(append_blocks())
        return dict(data)

    def create_spike_times(self, counts: NDArray[np.int64], blocks: Iterator[Columns]) -> H5DataIO:
        """Return a dataset of the spikes in `blocks`, sorted by cell; cell n has `counts[n]`."""
        data = H5DataIO(shape=(int(counts.sum()),), dtype=np.float64)

        def write_blocks() -> Iterator[None]:
            dataset, offsets = self._datasets[id(data)], counts.cumsum() - counts
            for block in _merge_blocks(blocks):
                sorted_times_s = block["time_s"][block["cell"].argsort(kind="stable")]
                stops = np.bincount(block["cell"]).cumsum()
                for cell, times_s in enumerate(np.split(sorted_times_s, stops[:-1])):
                    if len(times_s):
                        dataset[offsets[cell] : offsets[cell] + len(times_s)] = times_s
                        offsets[cell] += len(times_s)
                yield

        self._writers.append(write_blocks())
        return data

    def write_file(self, file: NWBFile, path: Path) -> None:
        with open_hdf5_output(path) as output:
            with h5py.File(output, "w") as hdf5_file:
                dataset_paths = _write_layout(file, hdf5_file)
            output.raise_deferred_error()
            # HDF5 keeps a cache for each dataset, and there may be thousands.
            with h5py.File(output, "r+", rdcc_nbytes=0) as hdf5_file:
                self._datasets = {key: hdf5_file[name] for key, name in dataset_paths.items()}
                for _ in itertools.chain(*self._writers):
                    output.raise_deferred_error()


def _write_layout(file: NWBFile, hdf5_file: h5py.File) -> dict[int, str]:
    """Write `file`, and return the HDF5 path of each `H5DataIO` in it, by its id."""
    dataset_paths = {}
    with NWBHDF5IO(file=hdf5_file, mode="w") as io:
        io.write(file)
        for container in file.all_children():
            for field in ("data", "timestamps"):
                if isinstance(data := getattr(container, field, None), H5DataIO):
                    builder = io.manager.get_builder(container)
                    suffix = f"/{field}" if hasattr(builder, "datasets") else ""
                    dataset_paths[id(data)] = builder.path.removeprefix("root") + suffix
    return dataset_paths


def _create_resizable_data(values: NDArray[Any]) -> H5DataIO:
    row_count = max(1, min(len(values), _CHUNK_BYTES // values[:1].nbytes))
    return H5DataIO(
        values.tolist() if values.dtype == object else values,
        maxshape=(None, *values.shape[1:]),
        chunks=(row_count, *values.shape[1:]),
        compression="gzip",
        compression_opts=1,
    )


def _merge_blocks(blocks: Iterator[Columns]) -> Iterator[Columns]:
    """Merge consecutive `blocks` of spikes, since each block costs one write per cell."""
    pending, spike_count = [], 0
    for block in blocks:
        pending.append(block)
        if (spike_count := spike_count + len(block["cell"])) >= _MIN_SPIKES_PER_WRITE:
            yield concatenate_blocks(pending)
            pending, spike_count = [], 0
    if pending:
        yield concatenate_blocks(pending)
