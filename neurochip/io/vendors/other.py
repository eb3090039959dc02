"""Any other format that Neo reads in blocks, taken as Neo reports it."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from neurochip.common.errors import InputError
from neurochip.io.base.contract import Train
from neurochip.io.base.names import format_names
from neurochip.io.formats import FORMATS
from neurochip.io.vendors.events import create_code_trains
from neurochip.io.vendors.parts import create_session_readers
from neurochip.io.vendors.signals import create_stream_sources, get_channel_name, list_neo_segments

# The first downloads a DLL; the next two generate data or assume a layout; the rest have modules.
_EXCLUDED_READERS = {
    *("Plexon2IO", "ExampleIO", "RawBinarySignalIO", "IntanIO", "NeuralynxIO"),
    *("OpenEphysIO", "OpenEphysBinaryIO", "PhyIO", "SpikeGLXIO", "TdtIO"),
}


def _open_segments(path: Path) -> list[tuple[Any, tuple[int, int]]]:
    reader = _open_reader(path)
    return [(reader, segment) for segment in list_neo_segments(reader)]


def _iter_trains(part: tuple[Any, tuple[int, int]], named_path: Path) -> Iterator[Train]:
    reader, segment = part
    for index, channel in enumerate(reader.header["spike_channels"]):
        ticks = reader.get_spike_timestamps(*segment, index)
        times_s = reader.rescale_spike_timestamp(ticks, "float64")
        yield Train(get_channel_name(channel), times_s, "s")
    for index, channel in enumerate(reader.header["event_channels"]):
        ticks, _, labels = reader.get_event_timestamps(*segment, index)
        times_s = reader.rescale_event_timestamp(ticks, "float64", index)
        codes = np.zeros(len(times_s)) if labels is None else labels
        yield from create_code_trains(get_channel_name(channel), times_s, codes)


def _open_reader(path: Path) -> Any:
    from neo.io import list_candidate_ios
    from neo.rawio.baserawio import BaseRawIO

    try:
        candidates = list_candidate_ios(path)
    except ValueError:
        candidates = []
    causes = []
    for reader_class in candidates:
        if (
            issubclass(reader_class, BaseRawIO)
            and reader_class.__name__ not in _EXCLUDED_READERS
            and path.is_dir() == (reader_class.rawmode == "one-dir")
        ):
            try:
                return reader_class(str(path))
            except ImportError as error:
                raise InputError(f"reading '{path}' needs another package ({error})") from None
            except Exception as error:  # the readers raise many types for another format's files
                causes.append(f"{reader_class.__name__}: {error}".splitlines()[0][:200])
    if causes:
        raise InputError(f"'{path}' is damaged or of another format ({'; '.join(causes[:2])})")
    file_names = sorted(p.name for p in path.iterdir() if p.is_file()) if path.is_dir() else []
    raise InputError(
        f"'{path}' is not a recording that can be read. The formats are "
        f"{', '.join(file_format.name for file_format in FORMATS)}, and others that Neo reads"
        + (f". That directory holds {format_names(file_names)}" if file_names else "")
    )


read_sources, read_trains = create_session_readers(
    _open_segments, lambda part, _: create_stream_sources(*part), _iter_trains
)
