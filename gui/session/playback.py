"""Playback of a recording. It neither simulates a network nor runs user code."""

import bisect
import dataclasses
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from firmware_sim import ChipSettings, compute_detector_signals
from neurochip.common.errors import InputError
from neurochip.common.population import CORTEX, SPINAL_CORD, Cells
from neurochip.electrodes import Electrodes
from neurochip.gui.ipc.commands import Command, Seek
from neurochip.gui.session import capture
from neurochip.gui.session.base import EMPTY_TRACE, Session, VoltageTrace
from neurochip.gui.session.history_buffer import CHIP_TABLES, COUNTED_TABLES, Floats, Rows
from neurochip.io.export.tables import list_phase_signals
from neurochip.io.recording import Recording
from neurochip.measures.run_analysis import RunAnalysis
from neurochip.schema.edits import iter_edited_protocols
from neurochip.schema.parser import parse_protocol
from neurochip.schema.protocol import Protocol, count_ticks
from neurochip.simulation import TICK_HZ

_FILTER_WARM_UP_S = 0.2  # settling time of a detector's filter


class _StoredTrace(NamedTuple):
    """One column of stored voltage. Only the requested samples are read and verified."""

    read_steps: Callable[[int, int], NDArray[Any]]
    sample_count: int
    start_s: float
    rate_hz: float
    step_uv: float

    def read_trace(self, start_s: float, stop_s: float) -> VoltageTrace:
        start, stop = (max(0, round((t - self.start_s) * self.rate_hz)) for t in (start_s, stop_s))
        steps = self.read_steps(min(start, self.sample_count), min(stop, self.sample_count))
        uv = steps * np.float32(self.step_uv)
        return VoltageTrace(uv, self.start_s + start / self.rate_hz, self.rate_hz)


class _Capture(NamedTuple):
    segment: Any  # a row of `capture.SEGMENT`
    column_count: int
    sample_count: int


class PlaybackSession(Session):
    is_live = False
    tick: int = 0
    last_tick: int = 0

    def __init__(self, directory: Path) -> None:
        self.directory, self._recording = directory, Recording(directory)
        if not self._recording.duration_s:
            raise InputError(f"The run in '{directory}' stopped before its first tick.")
        analysis, metadata = RunAnalysis(self._recording), self._recording.about
        protocol = parse_protocol(metadata["protocol"])
        super().__init__(protocol)
        control = [f"{metadata['control']} control"][: metadata["control"] != "none"]
        self.subtitle = ", ".join(["recording", f"seed {metadata['seed']}", *control])
        self._protocols = list(iter_edited_protocols(protocol))
        self._edit_ticks = [count_ticks(edit.at_s) for edit in protocol.edits]
        self._changes = [c for c in self._recording.read_changes() if c["key"].startswith("chip.")]
        self._change_ticks = [count_ticks(change["time_s"]) for change in self._changes]
        self._streams: dict[str, Rows] = {}
        chip, anatomy = protocol.chip, protocol.tissue.create_anatomy(metadata["seed"])
        self.last_tick = count_ticks(self._recording.duration_s)
        self._position, self._chip_values = (-1, 0), dataclasses.asdict(chip)
        cells = anatomy.cells if anatomy else _read_stored_cells(analysis)
        self.electrodes = Electrodes(protocol.electrodes, cells, chip.inputs, chip.rate_hz)
        self._captures = list(self._read_captures())
        self.seek_to_time(min(0.999, self._recording.duration_s))

    @property
    def protocol(self) -> Protocol:
        return self._protocol

    def seek_to_time(self, time_s: float) -> None:
        self._set_tick(count_ticks(time_s))
        self.reset_pacer()

    def set_playing(self, is_playing: bool) -> None:
        if is_playing and self.tick == self.last_tick:
            self.seek_to_time(0)
        super().set_playing(is_playing)

    def execute_command(self, command: Command) -> None:
        if isinstance(command, Seek):
            self.seek_to_time(command.time_s)
        else:
            super().execute_command(command)

    def advance_ticks(self, ticks: int) -> None:
        self._set_tick(self.tick + min(ticks, TICK_HZ))
        if self.tick == self.last_tick:
            self.state = "paused"

    def skip_phase(self) -> None:
        self.seek_to_time(self.protocol.spans[self.phase_name].stop / TICK_HZ + 0.999)

    def read_rows(self, table: str, start_s: float, stop_s: float) -> Rows:
        samples = (round(t * self._recording.rate_hz) for t in (start_s, min(stop_s, self.time_s)))
        return self._select_rows(table, CHIP_TABLES[table], *samples)

    def get_stream(self, name: str) -> Rows | None:
        if name not in self._streams and self._recording.has_stream(name):
            self._streams[name] = self._recording.read_stream(name)
        return self._streams.get(name)

    def count_rows(self, table: str) -> NDArray[np.int64]:
        chip, column = self.protocol.chip, COUNTED_TABLES[table]
        rows = self._select_rows(table, CHIP_TABLES[table], 0, self.time_s * chip.rate_hz)
        return np.bincount(rows[column], minlength=len(chip.events) + len(chip.stimuli))

    def read_spikes(self, start_s: float, stop_s: float) -> Rows:
        ticks = count_ticks(start_s), min(count_ticks(stop_s), self.tick)
        stored = self._select_rows("spikes", "tick", *ticks)
        if not self._captures:
            return stored
        stored = stored[~self._is_captured(stored["tick"] / TICK_HZ)]
        spikes = np.concatenate([stored, self._select_rows(capture.SPIKES, "tick", *ticks)])
        return spikes[np.argsort(spikes["tick"], kind="stable")]

    def has_all_spikes(self, times_s: Floats) -> NDArray[np.bool_]:
        has_all = self._is_captured(times_s)
        for name, span in self._recording.phases.items():
            until_s = self._recording.about["phases"][name]["all_spikes_until_s"]
            has_all |= span.contains(times_s) & (times_s < until_s)
        return has_all

    def read_raw_trace(self, name: str, start_s: float, stop_s: float) -> VoltageTrace:
        captured = self._iter_captured_traces("inputs", self.protocol.chip.inputs.index(name))
        traces = [*captured, *self._iter_stored_traces(name)]
        return self._read_longest_trace(traces, start_s, stop_s)

    def read_filtered_trace(self, channel: str, start_s: float, stop_s: float) -> VoltageTrace:
        """Return the captured signal or, without a capture, filter the stored full-rate input."""
        chip, settings = self.protocol.chip, self.protocol.chip.events[channel]
        captured = self._iter_captured_traces("channels", list(chip.events).index(channel))
        if len((trace := self._read_longest_trace(captured, start_s, stop_s)).uv):
            return trace
        raw = self.read_raw_trace(str(settings.input), start_s - _FILTER_WARM_UP_S, stop_s)
        if raw.rate_hz != chip.rate_hz or not len(raw.uv) or settings.reference:
            return EMPTY_TRACE
        inputs, events = (str(settings.input),), {channel: settings}
        detector = ChipSettings(chip.rate_hz, chip.profile, inputs, chip.amplifier, events=events)
        signal_uv = compute_detector_signals(detector, raw.uv[:, None], amplified=True)[:, 0]
        return raw._replace(uv=signal_uv).slice_time(start_s, stop_s)

    def extract_sweeps_uv(self, channel: str, times_s: Floats, lags: NDArray[np.int64]) -> Floats:
        """Return sweeps from captures and, outside captures, from the chip's waveform log."""
        if not len(times_s):
            return np.zeros((0, len(lags)))
        rate_hz, index = self._recording.rate_hz, list(self.protocol.chip.events).index(channel)
        start_s, stop_s = times_s[0] - _FILTER_WARM_UP_S, self.time_s
        captured = self._iter_captured_traces("channels", index)
        trace = self._read_longest_trace(captured, start_s, stop_s)
        samples = np.round(times_s[~self._is_captured(times_s)] * rate_hz)
        logged = self._select_rows("waveforms", "crossing", start_s * rate_hz, stop_s * rate_hz)
        logged = logged[(logged["channel"] == index) & np.isin(logged["crossing"], samples)]
        lags_ms, logged_ms = lags * 1e3 / rate_hz, self._recording.about["waveform_lags_ms"]
        sweeps = [np.interp(lags_ms, logged_ms, uv, np.nan, np.nan) for uv in logged["uv"]]
        return np.reshape([*sweeps, *trace.extract_sweeps_uv(times_s, lags)], (-1, len(lags)))

    def get_final_protocol(self) -> Protocol:
        return self._protocols[-1]

    def _set_tick(self, tick: int) -> None:
        """Move to `tick`, and update the protocol from the edits and the chip's change log.

        Unlike the edits, the log includes the changes from calibration and controllers.
        """
        self.tick = min(max(tick, 0), self.last_tick)
        edit_count = bisect.bisect_right(self._edit_ticks, self.tick)
        change_count = bisect.bisect_right(self._change_ticks, self.tick)
        if (edit_count, change_count) == self._position:
            return
        for change in self._changes[self._position[1] : change_count]:
            _apply_change(self._chip_values, change["key"], change["new"])
        for change in reversed(self._changes[change_count : self._position[1]]):
            _apply_change(self._chip_values, change["key"], change["old"])
        chip = ChipSettings.from_dict(self._chip_values)
        self._protocol = dataclasses.replace(self._protocols[edit_count], chip=chip)
        self._position = edit_count, change_count
        self.electrodes.update(self._protocol.electrodes)

    def _select_rows(self, stream: str, field: str, low: float, high: float) -> Rows:
        return self._recording.open_stream(stream).select_rows(field, low, high)

    def _read_captures(self) -> Iterator[_Capture]:
        if not self._recording.has_stream(capture.STEPS):
            return
        segments = self._recording.read_stream(capture.SEGMENTS)
        step_count = len(self._recording.open_stream(capture.STEPS))
        sizes = np.diff(segments["offset"], append=step_count)
        for segment, size in zip(segments, sizes, strict=True):
            column_count = int((segment["inputs"] >= 0).sum() + (segment["channels"] >= 0).sum())
            yield _Capture(segment, column_count, max(int(size), 0) // column_count)

    def _is_captured(self, times_s: Floats) -> NDArray[np.bool_]:
        is_captured = np.zeros(len(times_s), bool)
        for segment, _, sample_count in self._captures:
            samples = np.round(times_s * self._recording.rate_hz) - segment["sample"]
            is_captured |= (samples >= 0) & (samples < sample_count)
        return is_captured

    def _iter_captured_traces(self, field: str, index: int) -> Iterator[_StoredTrace]:
        """Yield the captures of the signal at `index` in `field`, "inputs" or "channels"."""
        rate_hz = self._recording.rate_hz
        for segment, column_count, sample_count in self._captures:
            first_column = (segment["inputs"] >= 0).sum() if field == "channels" else 0
            for column in (first_column + np.flatnonzero(segment[field] == index)).tolist():
                read = partial(self._read_captured_steps, segment["offset"], column_count, column)
                start_s = segment["sample"] / rate_hz
                yield _StoredTrace(read, sample_count, start_s, rate_hz, segment["step_uv"])

    def _read_captured_steps(
        self, offset: int, column_count: int, column: int, start: int, stop: int
    ) -> NDArray[Any]:
        indices = offset + start * column_count, offset + stop * column_count
        return self._recording.read_rows(capture.STEPS, *indices)[column::column_count]

    def _iter_stored_traces(self, name: str) -> Iterator[_StoredTrace]:
        recording, step_uv = self._recording, self._recording.about["step_uv"]
        for phase, span in recording.phases.items():
            if span.start_s > self.time_s or span.stop_s < self.time_s - 10:
                continue
            for trace in reversed(list_phase_signals(recording, phase).values()):
                if name not in trace.inputs:
                    continue
                read = partial(recording.read_rows, trace.stream, column=trace.inputs.index(name))
                yield _StoredTrace(read, trace.sample_count, trace.start_s, trace.rate_hz, step_uv)

    def _read_longest_trace(
        self, stored: Iterable[_StoredTrace], start_s: float, stop_s: float
    ) -> VoltageTrace:
        traces = [trace.read_trace(start_s, min(stop_s, self.time_s)) for trace in stored]
        return max([EMPTY_TRACE, *traces], key=lambda trace: len(trace.uv))


def _apply_change(values: dict[str, Any], key: str, value: Any) -> None:
    """Set `key` to `value` in the nested dict `values`.

    `key` is `chip.FIELD`, `chip.SECTION.FIELD` or `chip.TABLE.NAME.FIELD`.
    """
    _, *tables, field = key.split(".")
    for name in filter(None, [*tables[:1], ".".join(tables[1:])]):
        values = values[name]
    if field in values:  # the log also has stimulus on/off states, which are not settings
        values[field] = value


def _read_stored_cells(analysis: RunAnalysis) -> Cells:
    """Return the recorded cells of a custom network, without running its builder."""
    table = analysis.recording.read_stream("cells")
    excitation_v = getattr(analysis.protocol.tissue, "excitation_mv", 0) / 1000
    return Cells(
        table["position_um"].astype(float),
        {**analysis.get_population_indices()},
        region=np.where(table["in_cortex"], CORTEX, SPINAL_CORD),
        excitation_v=np.full(len(table), excitation_v),
        field_gain=np.zeros(len(table)),
    )
