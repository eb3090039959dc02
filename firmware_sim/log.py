"""The chip's log as tables. Times are sample indices; other indices follow the settings' order."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from firmware_sim import state as layout
from firmware_sim.state import MAPPING, TIMETABLE, Outcome

__all__ = ["MAPPING", "TIMETABLE", "Change", "ChipLog", "Outcome"]

type Table = NDArray[Any]

# Each table's columns, and the field of a log entry that each comes from.
_CROSSING = {"crossing": "origin", "sample": "sample", "channel": "index"}
_TRIGGER = {"crossing": "origin", "sample": "sample", "stimulus": "index", "cause": "cause"}
_PULSE = _TRIGGER | {name: name for name in ("ordinal", "current_ua", "phase_ms")}
_OUTCOME = {"outcome": "outcome"}


class Change(NamedTuple):
    """One setting that changed, in force from `sample` on."""

    sample: int
    key: str
    old: Any
    new: Any


@dataclass(frozen=True, eq=False)
class ChipLog:
    """The chip's log, as structured arrays in time order. Each is built on first access.

    `crossing` is the sample at which the threshold was crossed, or a timer, timetable or mapping
    became due; `sample` is that of the chip's decision. `cause` is the index of an event channel,
    `TIMETABLE` or `MAPPING`.

    Attributes
    ----------
    changes
        Each changed setting, as (sample, key, old, new).
    """

    _entries: Table
    _waveforms_uv: NDArray[np.float32]
    changes: tuple[Change, ...]

    @cached_property
    def events(self) -> Table:
        """Accepted events: crossing, sample, channel."""
        return self._build_table(layout.EVENT, _CROSSING)

    @cached_property
    def rejected(self) -> Table:
        """Rejected crossings: crossing, sample, channel, outcome."""
        return self._build_table(layout.REJECTED, _CROSSING | _OUTCOME)

    @cached_property
    def triggers(self) -> Table:
        """Triggers, once their outcome is known: crossing, sample, stimulus, cause, outcome."""
        return self._build_table(layout.TRIGGER, _TRIGGER | _OUTCOME)

    @cached_property
    def pulses(self) -> Table:
        """Pulses: crossing, sample (onset), stimulus, cause, ordinal, current_ua, phase_ms.

        `ordinal` is the pulse's index in its train.
        """
        return self._build_table(layout.PULSE, _PULSE)

    @cached_property
    def cut_trains(self) -> Table:
        """Trains that were stopped before their last pulse, with the columns of `triggers`."""
        return self._build_table(layout.CUT_TRAIN, _TRIGGER | _OUTCOME)

    @cached_property
    def blanked(self) -> Table:
        """Disjoint blanking intervals: start, stop (exclusive)."""
        return self._build_table(layout.BLANKED, {"start": "origin", "stop": "sample"})

    @cached_property
    def conditions(self) -> Table:
        """Transitions: sample, condition. An index past the last condition is the stop state."""
        return self._build_table(layout.CONDITION, {"sample": "sample", "condition": "index"})

    @cached_property
    def waveforms(self) -> Table:
        """Sampled waveforms, at `Chip.waveform_lags_ms`: crossing, channel, outcome, uv."""
        columns = {"crossing": "origin", "channel": "index"} | _OUTCOME
        uv_field = "uv", "f4", self._waveforms_uv.shape[1:]
        table = self._build_table(layout.WAVEFORM, columns, uv_field)
        table["uv"] = self._waveforms_uv
        return table

    @staticmethod
    def join_logs(logs: Iterable[ChipLog]) -> ChipLog:
        """Concatenate logs.

        Parameters
        ----------
        logs
            One or more logs of one chip, in time order.

        Returns
        -------
        log
            A log with all of their entries.
        """
        parts = list(logs)
        if len(parts) == 1:
            return parts[0]
        return ChipLog(
            np.concatenate([part._entries for part in parts]),
            np.concatenate([part._waveforms_uv for part in parts]),
            tuple(change for part in parts for change in part.changes),
        )

    def outcomes(self, stimulus: int | None = None) -> dict[str, int]:
        """Count the triggers by outcome.

        Parameters
        ----------
        stimulus
            The index of the stimulus to count, or None for all.

        Returns
        -------
        counts
            The number of triggers for each lowercase `Outcome` name that occurs.
        """
        triggers = self.triggers
        if stimulus is not None:
            triggers = triggers[triggers["stimulus"] == stimulus]
        codes, counts = np.unique(triggers["outcome"], return_counts=True)
        return {Outcome(code).name.lower(): int(n) for code, n in zip(codes, counts, strict=True)}

    def _build_table(self, kind: int, columns: dict[str, str], *extra: Any) -> Table:
        rows = self._entries.compress(self._entries["kind"] == kind)
        dtype = [(name, layout.ENTRY[source]) for name, source in columns.items()]
        table = np.empty(len(rows), [*dtype, *extra])
        if len(rows):
            for name, source in columns.items():
                table[name] = rows[source]
        return table
