"""Read the times of spikes and events from any supported format."""

from dataclasses import replace

from neurochip.common.paths import StrPath, expand_user_path
from neurochip.io.base.contract import DecimalMark, ReadOptions, Train
from neurochip.io.base.names import make_names_unique
from neurochip.io.formats import create_missing_content_error, read_content
from neurochip.io.spikes.alignment import convert_to_seconds

__all__ = ["Train", "convert_to_seconds", "read_trains"]


def read_trains(
    path: StrPath, decimal: DecimalMark | None = None, segment: int | None = None
) -> list[Train]:
    """Read the spike and event times in a file or a session.

    Parameters
    ----------
    path
        A file, a session's directory, or a run's output directory or result.
    decimal
        The decimal mark of a text table, "point" or "comma", if it is ambiguous.
    segment
        The segment to read, counting from 1. It is used only if the file's clock resets.

    Returns
    -------
    list of Train
        Every train that is not empty, with `times` in its own `unit`. A repeated name gets the
        suffix `#2`, `#3`, ...

    Raises
    ------
    InputError
        If the file is missing, damaged or ambiguous, or holds no times.
    """
    path = expand_user_path(path)
    options = ReadOptions(decimal, segment)
    trains = [train for train in read_content(path, "trains", options) if len(train.times)]
    if not trains:
        raise create_missing_content_error(path, "trains")
    names = make_names_unique(train.name for train in trains)
    return [replace(train, name=name) for train, name in zip(trains, names, strict=True)]
