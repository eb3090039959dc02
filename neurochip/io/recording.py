"""Read a recording: a JSON header, and one file of fixed-size rows for each stream."""

import json
import reprlib
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from firmware_sim.event_settings import SPIKE_DETECTORS
from neurochip.common.errors import InputError
from neurochip.common.paths import StrPath, expand_user_path
from neurochip.io.recording_format1 import Format1Streams
from neurochip.io.recording_header import RECORDING_DIRECTORY_NAME, read_header
from neurochip.io.recording_metadata import SCALE_SUFFIX, RecordingMetadata
from neurochip.io.recording_stream import ChecksumStreamReader, StreamReader

MAX_DECISION_DELAY_S = 2.0  # an upper bound on the time from a crossing to its log entry


class Span(NamedTuple):
    """A half-open time interval.

    Attributes
    ----------
    start_s, stop_s
        The first time and the first excluded time, in seconds from the start of the run.
    """

    start_s: float
    stop_s: float

    def contains(self, times_s: NDArray[np.float64]) -> NDArray[np.bool_]:
        """Return whether each of `times_s`, in seconds, is in the interval."""
        return (times_s >= self.start_s) & (times_s < self.stop_s)


class Signal(NamedTuple):
    """One input's amplified voltage.

    Attributes
    ----------
    steps
        The samples in units of `step_uv`, as `Recording.read_rows` returns them.
    step_uv
        The converter step at the start of the run, in microvolts.
    rate_hz
        The sampling rate of `steps`.
    start_s
        The time of the first sample, in seconds from the start of the run.
    """

    steps: NDArray[Any]
    step_uv: float
    rate_hz: float
    start_s: float

    @property
    def uv(self) -> NDArray[np.floating[Any]]:
        """The samples in microvolts."""
        return self.steps * self.step_uv


class Recording:
    """The data that a run had stored when it was opened. Times are seconds from its start.

    Opening reads only the header. Any method that reads damaged rows raises
    `DamagedRecordingError`, which is an `InputError`.

    Parameters
    ----------
    out
        A run's output directory, or its result.

    Attributes
    ----------
    about
        The protocol, seed, provenance and names, as a `RecordingMetadata` dictionary.
    rate_hz, tick_hz
        The rates of the chip's samples and of the tissue's ticks.
    duration_s, planned_duration_s
        The recorded duration and the protocol's duration, in seconds.
    phases
        The recorded `Span` of each phase that the run reached, by name.

    Raises
    ------
    InputError
        If `out` has no recording, or its header is damaged or has a newer format.
    """

    def __init__(self, out: StrPath) -> None:
        self._directory = expand_user_path(out) / RECORDING_DIRECTORY_NAME
        header = read_header(self._directory)
        self._entries: dict[str, Any] = header["streams"]
        self._readers: dict[str, StreamReader] = {}
        self._format1 = Format1Streams(self._directory, header) if header["format"] == 1 else None
        self.about: RecordingMetadata = header["about"]
        self.rate_hz, self.tick_hz = self.about["rate_hz"], self.about["tick_hz"]
        tick: int = self._format1.tick if self._format1 else header["tick"]
        self.duration_s = tick / self.tick_hz
        self.planned_duration_s = max(phase["stop_s"] for phase in self.about["phases"].values())
        self.phases = {
            name: Span(phase["start_s"], min(phase["stop_s"], self.duration_s))
            for name, phase in self.about["phases"].items()
            if phase["start_s"] < self.duration_s
        }

    def __repr__(self) -> str:
        names = list(self.phases), self.about["events"], self.about["stimuli"]
        contents = "phases: {}; events: {}; stimuli: {}".format(*map(reprlib.repr, names))
        return f"<Recording of {self.duration_s:g} s in '{self._directory.parent}'; {contents}>"

    @property
    def streams(self) -> list[str]:
        """The names of the stored streams."""
        return list(self._entries)

    @property
    def input_kinds(self) -> dict[str, str]:
        """The `record` setting of each chip input's electrode, such as "emg"."""
        electrodes = self.about["protocol"]["electrodes"]
        return {
            name: (electrodes.get(name) or electrodes[name.rpartition(".")[0]])["record"]
            for name in self.about["protocol"]["chip"]["inputs"]
        }

    @property
    def spike_channels(self) -> dict[str, str]:
        """The input of each event channel that detects spikes."""
        chip = self.about["protocol"]["chip"]
        return {
            name: channel["input"]
            for name, channel in chip["events"].items()
            if channel["detect"] in SPIKE_DETECTORS and channel["input"] in chip["inputs"]
        }

    def events_s(self, channel: str, phase: str | None = None) -> NDArray[np.float64]:
        """Return the threshold-crossing times of an event channel's accepted events.

        Parameters
        ----------
        channel
            The name of the event channel.
        phase
            The name of a phase, or None for the whole run.

        Returns
        -------
        numpy.ndarray
            The times in seconds.

        Raises
        ------
        InputError
            If `channel` or `phase` is unknown.
        """
        span = self.get_span(phase)
        rows = self.read_log("events", Span(span.start_s, span.stop_s + MAX_DECISION_DELAY_S))
        rows = _filter_rows(rows, "channel", channel, self.about["events"])
        times_s = rows["crossing"] / self.rate_hz
        return times_s[span.contains(times_s)]

    def pulses_s(self, stimulus: str | None = None, phase: str | None = None) -> NDArray[Any]:
        """Return the onset times of stimulus pulses.

        Parameters
        ----------
        stimulus
            The name of a stimulus, or None for all stimuli.
        phase
            The name of a phase, or None for the whole run.

        Returns
        -------
        numpy.ndarray
            The times in seconds.

        Raises
        ------
        InputError
            If `stimulus` or `phase` is unknown.
        """
        return self.read_pulses(stimulus, phase)["sample"] / self.rate_hz

    def signal(self, channel: str, phase: str, span: tuple[float, float] | None = None) -> Signal:
        """Return an input's amplified voltage in one phase.

        Parameters
        ----------
        channel
            The name of the chip input.
        phase
            The name of the phase.
        span
            The `(start_s, stop_s)` to read, in seconds. The default is the whole phase.

        Returns
        -------
        Signal
            The samples (`uv`), with their `rate_hz` and `start_s`.

        Raises
        ------
        InputError
            If `phase` is unknown, or did not record `channel`.
        """
        metadata = self.about["phases"][_check_name("phase", phase, self.phases)]
        if channel not in metadata["record"]:
            raise InputError(
                f"'{channel}' was not recorded in phase '{phase}'; add it to phases.{phase}.record"
            )
        decimation, stream = metadata["samples_per_stored"], f"signals-{metadata['number']}"
        rate_hz = self.rate_hz / decimation
        start_s = metadata["start_s"] + (decimation - 1) / 2 / self.rate_hz
        start, stop = 0, len(self.open_stream(stream))
        if span:
            indices = np.ceil((np.array(span) - start_s) * rate_hz - 1e-6)
            start, stop = map(int, indices.clip(0, stop))
        steps = self.read_rows(stream, start, stop, metadata["record"].index(channel))
        return Signal(steps, self.about["step_uv"], rate_hz, start_s + start / rate_hz)

    def true_spikes_s(self, cell: int, phase: str | None = None) -> NDArray[np.float64]:
        """Return the ground-truth spike times of one cell.

        Parameters
        ----------
        cell
            The index of the cell.
        phase
            The name of a phase, or None for the whole run.

        Returns
        -------
        numpy.ndarray
            The times in seconds.

        Raises
        ------
        InputError
            If `phase` is unknown, or only some of the cell's spikes were stored.
        """
        span = self.get_span(phase)
        for name in self.phases if phase is None else [phase]:
            if not (self.about["phases"][name]["all_spikes"] or cell in self.about["watched"]):
                raise InputError(
                    f"Not all spikes of cell {cell} were stored in phase '{name}'; "
                    f'set phases.{name}.spikes = "all"'
                )
        spikes = self.read_true_spikes(*span)
        return spikes["tick"][spikes["cell"] == cell] / self.tick_hz

    def get_span(self, phase: str | None) -> Span:
        """Return the recorded span of `phase`, or of the whole run if it is None."""
        if phase is None:
            return Span(0.0, self.duration_s)
        return self.phases[_check_name("phase", phase, self.phases)]

    def has_stream(self, name: str) -> bool:
        """Return whether the stream `name` was stored."""
        return name in self._entries

    def open_stream(self, name: str) -> StreamReader:
        """Return the reader of the stream `name`, which has its length and its dtype."""
        if name not in self._entries:
            raise InputError(f"The recording has no stream '{name}': the run stopped before it")
        if name not in self._readers:
            self._readers[name] = (
                self._format1.open_stream(name)
                if self._format1
                else ChecksumStreamReader(self._directory, name, self._entries[name])
            )
        return self._readers[name]

    def read_stream(self, name: str) -> NDArray[Any]:
        """Return all rows of the stream `name`, as `read_rows` does."""
        return self.read_rows(name)

    def read_rows(
        self, stream: str, start: int = 0, stop: int | None = None, column: int | None = None
    ) -> NDArray[Any]:
        """Return the rows `[start:stop]` of `stream`, or one `column` of them.

        Only these rows are verified. Voltage is in units of `about["step_uv"]`: memory-mapped
        int16, or float32 in memory if the stream was stored at any other gain.
        """
        reader = self.open_stream(stream)
        rows = reader.read(start, stop)
        rows = rows if column is None else rows[:, column]
        if not self.has_stream(stream + SCALE_SUFFIX):
            return rows
        scales, scaled = self.open_stream(stream + SCALE_SUFFIX).read(), rows.astype(np.float32)
        offsets = np.maximum(scales["row"] - slice(start, stop).indices(len(reader))[0], 0)
        for segment, scale in zip(np.split(scaled, offsets)[1:], scales["scale"], strict=True):
            segment *= np.float32(scale)
        return scaled

    def read_log(self, stream: str, span: Span) -> NDArray[Any]:
        """Return the rows that the chip logged in `stream` during `span`."""
        return self.open_stream(stream).select_rows("sample", *span, lambda n: n / self.rate_hz)

    def read_pulses(self, stimulus: str | None = None, phase: str | None = None) -> NDArray[Any]:
        """Return the rows of `pulses` for `stimulus` and `phase`; None selects all."""
        pulses = self.read_log("pulses", self.get_span(phase))
        return _filter_rows(pulses, "stimulus", stimulus, self.about["stimuli"])

    def read_true_spikes(self, start_s: float, stop_s: float) -> NDArray[Any]:
        """Return the rows of `spikes` from `start_s` to `stop_s`, which may omit some cells."""
        start_tick, stop_tick = round(start_s * self.tick_hz), round(stop_s * self.tick_hz)
        return self.open_stream("spikes").select_rows("tick", start_tick, stop_tick)

    def read_changes(self) -> list[dict[str, Any]]:
        """Return each change of a setting during the run, as `time_s`, `key`, `old` and `new`."""
        lines = self.read_stream("changes").tobytes().split(b"\n")[:-1]
        try:
            return [json.loads(line) for line in lines]
        except ValueError:
            raise self.open_stream("changes").create_error("holds invalid JSON") from None

    def get_min_step_uv(self, stream: str) -> float:
        """Return the smallest converter step at which the voltage `stream` was stored."""
        if not self.has_stream(stream + SCALE_SUFFIX):
            return float(self.about["step_uv"])
        scales = self.open_stream(stream + SCALE_SUFFIX).read()
        min_scale = scales["scale"].min(initial=1 if scales["row"][0] else np.inf)
        return float(self.about["step_uv"] * min_scale)

    def verify(self) -> None:
        """Read every stream, and raise `DamagedRecordingError` for the first that is damaged."""
        for name in self._entries:
            self.open_stream(name).read()

    def describe_unverified_metrics(self, get_metrics: Callable[[], dict[str, float]]) -> list[str]:
        """Return a warning if there are no checksums and `get_metrics` contradicts summary.json."""
        return self._format1.describe_changed_metrics(get_metrics()) if self._format1 else []


def _filter_rows(rows: Any, field: str, name: str | None, names: list[str]) -> Any:
    """Return the `rows` whose `field` is the index of `name` in `names`, or all for None."""
    if name is None:
        return rows
    is_selected = rows[field] == names.index(_check_name(field, name, names))
    return rows if is_selected.all() else rows[is_selected]


def _check_name(kind: str, name: str, names: Collection[str]) -> str:
    if name not in names:
        raise InputError(f"The recording has no {kind} '{name}'; it has {', '.join(names)}")
    return name
