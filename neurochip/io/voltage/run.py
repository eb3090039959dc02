"""Read the signals that a run recorded."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from neurochip.common.errors import InputError
from neurochip.io.base.contract import ReadOptions, Source
from neurochip.io.recording import Recording
from neurochip.io.recording_header import HEADER_FILE_NAME


def open_run(path: Path) -> Recording:
    """Open a run from its output directory, its recording directory or its header."""
    directory = path.parent if path.is_file() else path
    has_header = (directory / HEADER_FILE_NAME).is_file()
    return Recording(directory.resolve().parent if has_header else directory)


def read_sources(path: Path, options: ReadOptions) -> Iterator[Source]:
    """Yield each input in each phase, so that an average never mixes phases."""
    recording = open_run(path)
    inputs = {phase: recording.about["phases"][phase]["record"] for phase in recording.phases}
    if not any(inputs.values()):
        raise InputError(
            f"the run in '{path}' stored no signal; list inputs under a phase's `record` key"
        )
    phase_counts = Counter(name for names in inputs.values() for name in names)
    for phase, names in inputs.items():
        for name in names:
            yield _create_source(recording, name, phase, is_name_unique=phase_counts[name] == 1)


def _create_source(recording: Recording, name: str, phase: str, is_name_unique: bool) -> Source:
    layout = recording.about["phases"][phase]
    stream_name, column = f"signals-{layout['number']}", layout["record"].index(name)
    empty_signal = recording.signal(name, phase, span=(-2.0, -1.0))  # gives the clock, with no I/O
    return Source(
        [name if is_name_unique else f"{name}.{phase}"],
        len(recording.open_stream(stream_name)),
        lambda start, stop, _: recording.read_rows(stream_name, start, stop, column)[:, None],
        empty_signal.rate_hz,
        empty_signal.start_s,
        ["uV"],
        empty_signal.step_uv,
    )
