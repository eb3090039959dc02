"""Read a dataset from a run's recording: the chip's event counts, and the task's variables."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from neurochip.body import TrialStage
from neurochip.common.errors import InputError
from neurochip.io.dataset.contract import Dataset, match_names
from neurochip.io.recording import Recording


def read_run_dataset(path: Path, counts: Sequence[str], targets: Sequence[str]) -> Dataset:
    """Return the decoder's calibration rows, or without a decoder every frame of the task."""
    recording = Recording(path)
    read_rows = _read_calibration if recording.has_stream("decoder") else _read_frames
    channels, dataset = read_rows(recording)
    names = match_names(targets or ["*"], dataset.target_names, "target")
    inputs = [channels.index(name) for name in match_names(counts or ["*"], channels, "counts")]
    outputs = list(map(dataset.target_names.index, names))
    matrix = dataset.counts.take(inputs, axis=1).astype(float)
    return Dataset(matrix, dataset.targets.take(outputs, axis=1), names, dataset.notes)


def _read_frames(recording: Recording) -> tuple[Sequence[str], Dataset]:
    frames: Any = recording.read_stream("frames") if recording.has_stream("frames") else ()
    events, channels = recording.read_stream("events"), recording.about["events"]
    if len(frames) < 2 or not len(events):
        raise InputError("This recording has nothing to decode: it needs a task, and chip events.")
    # An event is timed by the chip's decision, as it is for a decoder in the loop.
    events_s, stops_s = events["sample"] / recording.rate_hz, frames["time_s"]
    indices = stops_s.searchsorted(events_s, side="right") * len(channels) + events["channel"]
    counts = np.bincount(indices, minlength=(len(frames) + 1) * len(channels))
    is_used = (frames["stage"] != TrialStage.OFF) & (stops_s > events_s[0])
    counts = counts.reshape(-1, len(channels))[:-1][is_used]
    note = (
        f"The rows are the task's frames of {1000 * (stops_s[1] - stops_s[0]):g} ms. "
        "If these events drove the cursor, it is decodable for that reason alone."
    )
    return channels, Dataset(counts, frames["cursor"][is_used], ["cursor_x", "cursor_y"], [note])


def _read_calibration(recording: Recording) -> tuple[Sequence[str], Dataset]:
    rows = recording.read_stream("decoder")
    rows = rows[rows["calibrating"]]
    if not len(rows):
        raise InputError("This run stopped before its decoder's calibration began.")
    names = {"classifier": ["target"], "decoder": ["velocity_x", "velocity_y"]}.get(
        recording.about["protocol"]["cursor"]["source"], ["torque_x", "torque_y"]
    )
    targets = rows["wanted"].reshape(len(rows), -1)
    note = "The rows are those of the run's calibration."
    return recording.about["decoded_channels"], Dataset(rows["counts"], targets, names, [note])
