"""European Data Format. Neo's reader needs pyedflib."""

import importlib.util
from pathlib import Path
from typing import Any

from neo.rawio import EDFRawIO

from neurochip.common.errors import InputError
from neurochip.io.base.contract import ReadOptions, Source, Train
from neurochip.io.vendors.events import create_code_trains
from neurochip.io.vendors.signals import create_stream_sources, parse_header


def read_sources(path: Path, options: ReadOptions) -> list[Source]:
    return create_stream_sources(_open_reader(path))


def read_trains(path: Path, options: ReadOptions) -> list[Train]:
    # Neo's event channels divide the annotations by duration, not by text.
    times_s, _, labels = _open_reader(path)._edf_annotations
    return create_code_trains("Event", times_s, labels)


def _open_reader(path: Path) -> Any:
    with path.open("rb") as file:
        if file.read(197).endswith(b"EDF+D"):
            raise InputError(
                f"'{path}' is discontinuous EDF+D, which Neo cannot read; save each continuous "
                "interval as EDF+C"
            )
    if importlib.util.find_spec("pyedflib") is None:
        raise InputError(f"reading the EDF file '{path}' needs: pip install pyedflib")
    return parse_header(EDFRawIO(str(path)))
