"""Tucker-Davis Technologies blocks. Time counts from the start of each block."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from neo.rawio import tdtrawio

from neurochip.common.errors import InputError
from neurochip.io.base.clock import fit_block_clock
from neurochip.io.base.contract import Source, Train
from neurochip.io.formats import iter_files
from neurochip.io.vendors.events import create_code_trains, create_unit_train
from neurochip.io.vendors.parts import create_session_readers
from neurochip.io.vendors.signals import create_stream_sources, parse_header

_OUTLIER_CODE = 31
_MAX_INPUT_V = 10.5
_PREVIEW_LENGTH = 4096


def _open_blocks(path: Path) -> list[Any]:
    """Open the block that the file `path` is in, or each block below a directory."""
    files = iter_files(path) if path.is_dir() else path.parent.iterdir()
    index_paths = [file for file in files if file.suffix.lower() == ".tsq"]
    index_paths = [file for file in index_paths if file.stem == path.stem] or index_paths
    readers = []
    for index_path in index_paths:
        if not tdtrawio.is_tdtblock(index_path.absolute().parent):
            break
        readers.append(parse_header(tdtrawio.TdtRawIO(index_path.absolute())))
        if not np.isfinite(readers[-1]._global_t_start):
            raise InputError(f"'{index_path}' has no mark for the start of the block")
    if not readers or len(readers) < len(index_paths):
        raise InputError(
            f"'{path}' is incomplete: a TDT block needs .tsq, .tev, .Tbk and .Tdx files"
        )
    return sorted(readers, key=lambda reader: reader._global_t_start)


def _iter_sources(reader: Any, named_path: Path) -> Iterator[Source]:
    stream_ids = reader.header["signal_channels"]["stream_id"]
    streams = zip(reader.header["signal_streams"], create_stream_sources(reader), strict=True)
    for stream, source in streams:
        if not source.length:
            continue
        channel_indices = np.flatnonzero(stream_ids == stream["id"]).tolist()
        blocks, buffers = reader._sigs_index[0][channel_indices[0]], reader._sigs_data_buf[0]
        for index in channel_indices:
            # Neo matches a .sev file by its channel number, even if it is another store's.
            buffer_path = Path(buffers[index].filename)
            if buffer_path.suffix == ".sev" and f"_{stream['name']}_" not in buffer_path.name:
                buffers[index] = reader._tev_datas[0]
                if blocks["evtype"][0] & tdtrawio.EVTYPE_UCF:
                    source = replace(source, error_message="its .sev files are missing")
        if named_path.suffix == ".sev":
            file_names = [Path(buffers[index].filename).name for index in channel_indices]
            columns = [k for k, name in enumerate(file_names) if name == named_path.name]
            source = replace(source, default_columns=columns)
        lengths = np.full(len(blocks), source.length // len(blocks))
        times_s = blocks["timestamp"] - reader._global_t_start
        source = fit_block_clock(lengths, times_s, float(source.rate_hz or 0)).apply_to(source)
        yield source if source.error_message else replace(source, units=_get_units(source))


def _get_units(source: Source) -> list[str] | None:
    """Return volts for floats in the input range, or else None: the block omits any scale.

    Neo reports uV for every stream.
    """
    values = source.read(0, min(source.length, _PREVIEW_LENGTH), list(range(len(source.names))))
    is_volts = values.dtype.kind == "f" and not (np.abs(values) > _MAX_INPUT_V).any()
    return ["V"] * len(source.names) if is_volts else None


def _iter_trains(reader: Any, named_path: Path) -> Iterator[Train]:
    records = reader._tsq[0]
    times_s = records["timestamp"] - reader._global_t_start
    store_count = len({store for store, _, _ in reader.internal_unit_ids.values()})
    for store, channel, code in reader.internal_unit_ids.values():
        mask = (records["evtype"] == tdtrawio.EVTYPE_SNIP) & (records["evname"] == store)
        mask &= (records["channel"] == channel) & (records["sortcode"] == code)
        name = f"{store.decode('latin-1')} " * (store_count > 1) + f"ch{channel}#{code}"
        yield create_unit_train(name, times_s[mask], code, _OUTLIER_CODE)
    # Neo omits offsets and stores with a nonzero channel field, and reads values as integers.
    for event_type in (tdtrawio.EVTYPE_STRON, tdtrawio.EVTYPE_STROFF):
        is_type = records["evtype"] == event_type
        for store in np.unique(records["evname"][is_type]):
            mask = is_type & (records["evname"] == store)
            name, values = store.decode("latin-1"), records["offset"][mask].view(np.float64)
            if event_type == tdtrawio.EVTYPE_STRON:
                yield from create_code_trains(name, times_s[mask], values)
            else:
                yield Train(name, times_s[mask], "s", True, edge="falling", is_auxiliary=True)


read_sources, read_trains = create_session_readers(_open_blocks, _iter_sources, _iter_trains)
