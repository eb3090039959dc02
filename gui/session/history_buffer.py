"""Fixed-size buffers for the last seconds of a live run."""

import bisect
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from firmware_sim import ChipSettings
from neurochip.simulation import SimulationBlock

type Rows = NDArray[Any]
type Floats = NDArray[np.float64]

# The chip's tables that views read, and the column by which each is sorted.
CHIP_TABLES = {
    "events": "sample",
    "rejected": "sample",
    "triggers": "sample",
    "pulses": "sample",
    "blanked": "start",
}
COUNTED_TABLES = {"events": "channel", "rejected": "channel", "pulses": "stimulus"}
VOLTAGE_HISTORY_S = 5.5
_SPIKES_PER_CELL = 400  # 10 s at 40 Hz
_ROWS_PER_CHANNEL = 4000
_MAX_ROWS = 2_000_000


class RingBuffer:
    """A contiguous array that retains at least the latest `capacity` rows."""

    def __init__(self, capacity: int, template: Rows, order: Literal["C", "F"] = "C") -> None:
        self._capacity, self._row_count = capacity, 0
        self._rows = np.empty((capacity * 3 // 2, *template.shape[1:]), template.dtype, order)
        self._rows[...] = 0  # commits the pages, so that memory use is constant
        self.has_overflowed = False

    @property
    def rows(self) -> Rows:
        return self._rows[: self._row_count]

    def append_rows(self, rows: Rows) -> None:
        if self._row_count + len(rows) > len(self._rows):
            rows = rows[-self._capacity :]
            count = self._capacity - len(rows)
            self._rows[:count] = self._rows[self._row_count - count : self._row_count]
            self._row_count, self.has_overflowed = count, True
        self._rows[self._row_count : self._row_count + len(rows)] = rows
        self._row_count += len(rows)


class HistoryBuffer:
    """Recent voltage, spikes and chip tables, with total row counts by channel or stimulus."""

    def __init__(self, chip: ChipSettings, cell_count: int, first_block: SimulationBlock) -> None:
        capacity = _ROWS_PER_CHANNEL * (len(chip.events) + len(chip.stimuli) + 1)
        self.tables = {
            name: RingBuffer(min(capacity, _MAX_ROWS // 4), getattr(first_block.chip, name))
            for name in CHIP_TABLES
        }
        spike_capacity = min(_SPIKES_PER_CELL * (cell_count + 100), _MAX_ROWS)
        self.spikes = RingBuffer(spike_capacity, first_block.spikes)
        sizes = {"channel": len(chip.events), "stimulus": len(chip.stimuli)}
        self.totals = {name: np.zeros(sizes[key], np.int64) for name, key in COUNTED_TABLES.items()}
        self.streams: dict[str, RingBuffer] = {}
        self._sample_count = round(VOLTAGE_HISTORY_S * chip.rate_hz)
        self.select_signals([], [])

    def select_signals(self, inputs: list[str], channels: list[str]) -> None:
        """Clear the voltage buffer, and set its columns to `inputs` followed by `channels`."""
        self.inputs, self.channels = inputs, channels
        template = np.zeros((0, len(inputs) + len(channels)), np.float32)
        self.voltage_uv = RingBuffer(self._sample_count, template, order="F")  # read by column

    def append_stream(self, stream: str, rows: Rows) -> None:
        """Append `rows` to the buffer of `stream`, if they have a `time_s` field."""
        if "time_s" in (rows.dtype.names or ()):
            if stream not in self.streams:
                self.streams[stream] = RingBuffer(_ROWS_PER_CHANNEL, rows)
            self.streams[stream].append_rows(rows)

    def append_block(self, block: SimulationBlock, step_uv: float) -> None:
        self.spikes.append_rows(block.watched_spikes)
        if len(block.watched):
            self.voltage_uv.append_rows(block.watched * np.float32(step_uv))
        for name, buffer in self.tables.items():
            if len(rows := getattr(block.chip, name)):
                buffer.append_rows(rows)
                if name in COUNTED_TABLES:
                    np.add.at(self.totals[name], rows[COUNTED_TABLES[name]], 1)


def select_rows(rows: Rows, column: str, start: float, stop: float) -> Rows:
    """Return the `rows` whose sorted `column` is in [`start`, `stop`)."""
    keys = rows[column]  # `np.searchsorted` would copy this strided view
    return rows[bisect.bisect_left(keys, start) : bisect.bisect_left(keys, stop)]
