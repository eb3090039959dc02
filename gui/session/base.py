"""The interface that live and playback sessions share."""

import time
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from firmware_sim.safety import assess_pulses
from neurochip.common.errors import InputError
from neurochip.electrodes import Electrodes
from neurochip.gui.ipc import commands
from neurochip.gui.ipc.errors import format_error
from neurochip.gui.ipc.view_data import PhaseSpan, SessionState, SessionStatus
from neurochip.gui.session.history_buffer import Floats, Rows
from neurochip.gui.session.pacer import Pacer
from neurochip.schema.edit_settings import Edit
from neurochip.schema.protocol import Protocol, count_ticks
from neurochip.simulation import TICK_HZ
from neurochip.simulation.loads import create_loads


class VoltageTrace(NamedTuple):
    """A uniformly sampled voltage. It can be shorter than the requested interval, or empty."""

    uv: NDArray[Any]
    start_s: float
    rate_hz: float

    def slice_time(self, start_s: float, stop_s: float) -> VoltageTrace:
        start, stop = (max(0, round((t - self.start_s) * self.rate_hz)) for t in (start_s, stop_s))
        return VoltageTrace(self.uv[start:stop], self.start_s + start / self.rate_hz, self.rate_hz)

    def extract_sweeps_uv(self, times_s: Floats, lags: NDArray[np.int64]) -> Floats:
        """Return the samples at `lags` from each of `times_s`, omitting incomplete sweeps."""
        samples = np.round((times_s - self.start_s) * self.rate_hz).astype(int)[:, None] + lags
        return self.uv[samples[(samples[:, 0] >= 0) & (samples[:, -1] < len(self.uv))]]

    def decimate_samples(self, span_s: float, column_count: int) -> tuple[Floats, Floats]:
        """Return times (s) and voltages (uV) for a plot of `span_s` with `column_count` columns.

        If a column covers at least three samples, only its minimum and maximum are returned.
        """
        uv, width = np.ascontiguousarray(self.uv), int(span_s * self.rate_hz / column_count)
        if width < 3:
            return self.start_s + np.arange(len(uv)) / self.rate_hz, uv
        # Columns are aligned to absolute sample indices, so the trace does not flicker.
        starts = np.arange(-round(self.start_s * self.rate_hz) % width, len(uv), width)
        envelope = np.c_[np.minimum.reduceat(uv, starts), np.maximum.reduceat(uv, starts)]
        envelope[1::2] = envelope[1::2, ::-1]
        return np.repeat(self.start_s + starts / self.rate_hz, 2), envelope.ravel()


EMPTY_TRACE = VoltageTrace(np.zeros(0), 0.0, 1.0)


class Session(ABC):
    """A current time that commands advance, and read access to the data before that time."""

    is_live: bool
    directory: Path
    subtitle: str
    drive_groups: tuple[str, ...] = ()  # the cell groups that the keyboard can drive
    electrodes: Electrodes

    def __init__(self, protocol: Protocol) -> None:
        self.frame_ticks = count_ticks(protocol.control_period_ms / 1000)
        self.pacer = Pacer(self.frame_ticks)
        self.state: SessionState = "paused"
        self.error_message = ""
        self.edits: tuple[Edit, ...] = protocol.edits  # includes pending edits
        self.calibration_stop_s = protocol.calibration_ticks / TICK_HZ
        self.is_capturing = False
        self._loads = create_loads(protocol.electrodes)
        self.view_cache: dict[Any, Any] = {}  # state that views retain, such as axis limits

    @property
    @abstractmethod
    def protocol(self) -> Protocol:
        """The current settings, including calibrated thresholds."""

    @property
    @abstractmethod
    def tick(self) -> int: ...

    @property
    @abstractmethod
    def last_tick(self) -> int: ...

    @abstractmethod
    def advance_ticks(self, ticks: int) -> None: ...

    @abstractmethod
    def read_rows(self, table: str, start_s: float, stop_s: float) -> Rows:
        """Return the rows of the chip's `table` from `start_s` to `stop_s` or the current time."""

    @abstractmethod
    def get_stream(self, name: str) -> Rows | None:
        """Return the available rows of the stream `name`, or None if it does not exist."""

    @abstractmethod
    def count_rows(self, table: str) -> NDArray[np.int64]:
        """Return the number of rows of `table` up to the current time, by channel or stimulus."""

    @abstractmethod
    def read_spikes(self, start_s: float, stop_s: float) -> Rows:
        """Return the true spikes in the interval, at least those of cells near the detectors."""

    @abstractmethod
    def has_all_spikes(self, times_s: Floats) -> NDArray[np.bool_]:
        """Return whether the spikes of all cells are available at each of `times_s`."""

    @abstractmethod
    def read_raw_trace(self, name: str, start_s: float, stop_s: float) -> VoltageTrace:
        """Return the amplifier's output for the input `name` from `start_s` to `stop_s`."""

    @abstractmethod
    def read_filtered_trace(self, channel: str, start_s: float, stop_s: float) -> VoltageTrace:
        """Return the signal that the event channel `channel` compares with its threshold."""

    @abstractmethod
    def extract_sweeps_uv(self, channel: str, times_s: Floats, lags: NDArray[np.int64]) -> Floats:
        """Return the available filtered signal at `lags` from `times_s`, as sweeps x lags."""

    @abstractmethod
    def skip_phase(self) -> None: ...

    def get_final_protocol(self) -> Protocol:
        """Return the protocol with the final phase durations, as far as they are known."""
        return self.protocol

    def prepare_inputs(self, inputs: list[str]) -> None:  # noqa: B027 (only a live session needs it)
        """Make the voltage of `inputs` available to subsequent reads."""

    def list_snapshot_times_s(self) -> list[float]:
        return []

    def set_failed(self, error_message: str) -> None:
        self.state, self.error_message = "failed", error_message

    def close(self) -> None:  # noqa: B027 (only a live session needs it)
        pass

    @property
    def has_ended(self) -> bool:
        return self.state in ("finished", "failed")

    @property
    def time_s(self) -> float:
        return self.tick / TICK_HZ

    @property
    def phase_name(self) -> str:
        spans = self.protocol.spans
        return next((name for name in spans if self.tick < spans[name].stop), list(spans)[-1])

    def execute_command(self, command: commands.Command) -> None:
        """Execute `command`. Raise `InputError` if it is invalid for this session."""
        match command:
            case commands.Play(speed):
                self.pacer.speed = speed
                self.set_playing(True)
            case commands.Pause():
                self.set_playing(False)
            case commands.TogglePlaying():
                self.set_playing(self.state != "running")
            case commands.SetSpeed(speed):
                self.pacer.speed = speed
                self.reset_pacer()
            case commands.StepFrame():
                self.set_playing(False)
                if self.state == "paused":
                    self.try_advance(self.frame_ticks)
            case commands.SkipPhase():
                self.skip_phase()
            case _:
                mode = "a live run" if self.is_live else "a recording, which cannot be changed"
                raise InputError(f"{type(command).__name__} does not apply to {mode}.")

    def set_playing(self, is_playing: bool) -> None:
        """Resume or pause the session, unless the run has finished or failed."""
        if not self.has_ended:
            self.state = "running" if is_playing else "paused"
            self.reset_pacer()

    def reset_pacer(self) -> None:
        self.pacer.reset_clock(self.tick, time.perf_counter())

    def try_advance(self, ticks: int) -> None:
        """Advance by `ticks`. On an exception, set the state to "failed" instead of raising."""
        try:
            self.advance_ticks(ticks)
        except Exception as error:
            self.set_failed(format_error(error))

    def run_due_ticks(self) -> bool:
        """Run one chunk of the due ticks, and return whether more ticks are due."""
        start_tick, start_s, pacer = self.tick, time.perf_counter(), self.pacer
        if self.state != "running" or not (ticks := pacer.count_due_ticks(start_tick, start_s)):
            return False
        self.try_advance(ticks)
        now_s = time.perf_counter()
        pacer.record_chunk(start_tick, self.tick, start_s, now_s)
        is_more_due = pacer.is_saturated or pacer.count_due_ticks(self.tick, now_s) >= ticks
        return self.state == "running" and is_more_due

    def get_status(self) -> SessionStatus:
        protocol, pacer, is_running = self.get_final_protocol(), self.pacer, self.state == "running"
        stop_s, roles = self.last_tick / TICK_HZ, [phase.role for phase in protocol.phases.values()]
        phases = [
            PhaseSpan(name, span.start / TICK_HZ, min(span.stop / TICK_HZ, stop_s), role)
            for (name, span), role in zip(protocol.spans.items(), roles, strict=True)
            if span.start < self.last_tick
        ]
        return SessionStatus(
            state=self.state,
            time_s=self.time_s,
            phase=self.phase_name,
            phases=phases,
            speed=pacer.speed,
            achieved_speed=pacer.achieved_speed if is_running else None,
            is_behind=is_running and pacer.is_behind,
            late_frame_count=pacer.late_frame_count,
            charge=self._compute_charge(),
            edit_times_s=[edit.at_s for edit in self.edits[-500:]],
            snapshot_times_s=self.list_snapshot_times_s(),
            is_capturing=self.is_capturing,
            error_message=self.error_message,
        )

    def _compute_charge(self) -> tuple[str, float] | None:
        """Return a description and the fraction of its limit for the highest relative charge.

        Only the current phase's stimuli are compared, unless it has none.
        """
        assessments = assess_pulses(self.protocol.chip, self._loads)
        names = self.protocol.phases[self.phase_name].stimuli or list(assessments)
        if not names:
            return None
        name = max(names, key=lambda name: assessments[name].charge_fraction)
        pulse, fraction = assessments[name], assessments[name].charge_fraction
        limit_nc = pulse.charge_nc / fraction if fraction else pulse.max_charge_nc
        return f"{name}: {pulse.charge_nc:.4g} of {limit_nc:.4g} nC", fraction
