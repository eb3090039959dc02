"""Streams detected events to a CSV file, and accumulates their statistics in bounded memory."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from firmware_sim import ChipLog, ChipSettings, Outcome
from neurochip.common.csv_writer import CsvWriter

PENDING = len(Outcome)  # the file ended during the delay
OUTCOME_NAMES = np.array([*(outcome.name.lower() for outcome in Outcome), "pending"])
INTERVAL_EDGES_MS = np.geomspace(0.5, 5000, 61)
TIME_BIN_COUNT = 100
MAX_FIRST_EVENTS = 500

_EVENT_DTYPE = np.dtype([("crossing", "i8"), ("channel", "i8"), ("outcome", "i8"), ("onset", "i8")])


class DetectionStatistics:
    """Counts and histograms per event channel, whose size does not depend on the file's length."""

    def __init__(self, settings: ChipSettings, length: int, lags_ms: NDArray[Any]) -> None:
        channel_count = len(settings.events)
        self._length, self._sample_period_ms = length, 1000 / settings.rate_hz
        self._last_crossings = np.full(channel_count, -1)
        self.lags_ms = lags_ms
        self.outcome_counts = np.zeros((channel_count, len(OUTCOME_NAMES)), int)
        self.rejected = np.zeros((channel_count, len(OUTCOME_NAMES)), int)
        self.pulses = np.zeros(channel_count, int)
        self.latency_ms = np.zeros(channel_count)
        """The maximum time from a crossing to its pulse."""
        self.time_histogram = np.zeros((channel_count, TIME_BIN_COUNT), int)
        self.interval_histogram = np.zeros((channel_count, len(INTERVAL_EDGES_MS) + 1), int)
        self.first_events = [np.empty(0, _EVENT_DTYPE) for _ in range(channel_count)]
        self.waveforms: list[NDArray[Any]] = []

    @property
    def events(self) -> NDArray[np.int64]:
        return self.outcome_counts.sum(axis=1)

    def count_outcomes(self, channel: int) -> dict[str, int]:
        """Return the nonzero counts of trigger outcomes of the channel with index `channel`."""
        counts = self.outcome_counts[channel]
        return {str(OUTCOME_NAMES[code]): int(counts[code]) for code in np.flatnonzero(counts)}

    def add_log(self, log: ChipLog) -> None:
        """Accumulate the rejected crossings, pulses and waveforms of `log`."""
        np.add.at(self.rejected, (log.rejected["channel"], log.rejected["outcome"]), 1)
        np.add.at(self.pulses, log.pulses["stimulus"], 1)
        if len(log.waveforms):
            self.waveforms.append(log.waveforms)

    def add_rows(self, rows: NDArray[Any]) -> None:
        """Accumulate `rows`, which are events with their final outcomes, in time order."""
        rows = rows[np.argsort(rows["channel"], kind="stable")]
        channel, crossing = rows["channel"], rows["crossing"]
        np.add.at(self.outcome_counts, (channel, rows["outcome"]), 1)
        np.add.at(self.time_histogram, (channel, crossing * TIME_BIN_COUNT // self._length), 1)
        np.maximum.at(self.latency_ms, channel, (rows["onset"] - crossing) * self._sample_period_ms)
        is_first = np.diff(channel, prepend=-1) > 0
        previous = np.where(is_first, self._last_crossings[channel], np.roll(crossing, 1))
        bins = np.searchsorted(INTERVAL_EDGES_MS, (crossing - previous) * self._sample_period_ms)
        np.add.at(self.interval_histogram, (channel, bins), previous >= 0)
        np.maximum.at(self._last_crossings, channel, crossing)
        for index in channel[is_first].tolist():
            if capacity := MAX_FIRST_EVENTS - len(self.first_events[index]):
                new_rows = rows[slice(*np.searchsorted(channel, [index, index + 1]))][:capacity]
                self.first_events[index] = np.concatenate([self.first_events[index], new_rows])


class EventWriter:
    """Writes one row per event, in time order, as soon as the outcome of its trigger is final."""

    def __init__(
        self,
        writer: CsvWriter,
        settings: ChipSettings,
        start_s: float,
        statistics: DetectionStatistics,
    ) -> None:
        writer.write_rows([["time_s", "signal", "sample", "outcome", "pulse_time_s"]])
        self._writer, self._names = writer, np.array(list(settings.events))
        self._start_s, self._rate_hz, self._statistics = start_s, settings.rate_hz, statistics
        delays_ms = [stimulus.delay_ms for stimulus in settings.stimuli.values()]
        delays_ms += [w.delay_ms for channel in settings.events.values() for w in channel.windows]
        self._max_delay_samples = settings.count_samples(max(delays_ms) + 1) + 1
        self._pending_rows = np.empty(0, _EVENT_DTYPE)

    def add_log(self, log: ChipLog, sample_index: int) -> None:
        """Match the triggers of `log` to events, and write those final at `sample_index`."""
        self._statistics.add_log(log)
        new_rows, triggers = np.empty(len(log.events), _EVENT_DTYPE), log.triggers
        new_rows["crossing"], new_rows["channel"] = log.events["crossing"], log.events["channel"]
        new_rows["outcome"], new_rows["onset"] = PENDING, -1
        rows = np.concatenate([self._pending_rows, new_rows])
        keys = rows["crossing"] * len(self._names) + rows["channel"]
        self._pending_rows = rows = rows[order := np.argsort(keys)]
        trigger_keys = triggers["crossing"] * len(self._names) + triggers["cause"]
        indices, outcomes = np.searchsorted(keys[order], trigger_keys), triggers["outcome"]
        rows["outcome"][indices] = outcomes
        rows["onset"][indices] = np.where(outcomes == Outcome.DELIVERED, triggers["sample"], -1)
        self.write_pending(rows["crossing"].searchsorted(sample_index - self._max_delay_samples))

    def write_pending(self, row_count: Any = None) -> None:
        """Write the first `row_count` pending rows, or all of them."""
        rows = self._pending_rows[:row_count]
        self._pending_rows = self._pending_rows[len(rows) :]
        self._statistics.add_rows(rows)
        samples = np.array([rows["crossing"], rows["onset"]])
        event_s, pulse_s = np.where(samples >= 0, self._start_s + samples / self._rate_hz, np.nan)
        names, outcomes = self._names[rows["channel"]], OUTCOME_NAMES[rows["outcome"]]
        self._writer.write_columns([event_s, names, rows["crossing"], outcomes, pulse_s])
