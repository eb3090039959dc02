"""Read the detected events and the pulses of a run, without its ground truth."""

from collections.abc import Iterator
from pathlib import Path

from neurochip.io.base.contract import ReadOptions, Train
from neurochip.io.voltage.run import open_run


def read_trains(path: Path, options: ReadOptions) -> Iterator[Train]:
    recording = open_run(path)
    spike_channels = recording.spike_channels
    for name in recording.about["events"]:
        yield Train(name, recording.events_s(name), "s", is_event=name not in spike_channels)
    for name in recording.about["stimuli"]:
        yield Train(f"pulses_{name}", recording.pulses_s(name), "s", is_event=True)
