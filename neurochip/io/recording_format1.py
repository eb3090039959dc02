"""Read the streams of format 1, which stores no size and no checksum.

Damage is inferred from the redundancy between streams. Every check holds for each recording that
a release wrote, so lengths are checked only in a run that reached its end.
"""

import json
import math
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from firmware_sim.state import Outcome
from neurochip.io.recording_header import (
    HEADER_FILE_NAME,
    SUMMARY_FILE_NAME,
    DamagedRecordingError,
    Header,
)
from neurochip.io.recording_stream import BLOCK_BYTES, StreamReader, get_stream_paths

_TIME_FIELDS = {
    **dict.fromkeys(("events", "rejected", "triggers", "pulses", "cut_trains"), "sample"),
    **dict.fromkeys(("frames", "subject", "muscles", "decoder", "controller"), "time_s"),
    **dict.fromkeys(("spikes", "summaries"), "tick"),
    "blanked": "stop",
    "trials": "stop_s",
}
_TAIL_ROW_COUNT = 4096
_EXCERPT_S = 1.0


class Format1StreamReader(StreamReader):
    def __init__(self, directory: Path, name: str, layout: Header, cell_count: float) -> None:
        path = get_stream_paths(directory, name)[0]
        super().__init__(directory, name, layout, path.stat().st_size if path.exists() else 0)
        self._cell_count = cell_count
        self.has_partial_row = self._size != len(self) * self.row_bytes

    def _verify_blocks(self, blocks: list[int]) -> None:
        rows = self.map_unverified()
        for block in blocks:
            start = max(block * BLOCK_BYTES // self.row_bytes - 1, 0)
            chunk = rows[start : (block + 1) * BLOCK_BYTES // self.row_bytes + 1]
            if len(chunk) and (self._has_zeroed_rows(chunk) or self._has_invalid_values(chunk)):
                raise self.create_error(f"has zeroed or invalid rows after row {start:,}")

    def _has_zeroed_rows(self, rows: NDArray[Any]) -> bool:
        field = _TIME_FIELDS.get(self.name)
        if field not in (self.dtype.names or ()):
            return False
        is_zero = rows[field] == 0
        if not is_zero.any():
            return False
        is_blank = ~rows.view(np.uint8).reshape(len(rows), -1).any(axis=1)
        return bool((is_zero[1:] & ~is_zero[:-1] | is_blank[1:] & is_blank[:-1]).any())

    def _has_invalid_values(self, rows: NDArray[Any]) -> bool:
        match self.name:
            case "changes":
                return not rows.all()
            case "spikes":
                return bool(rows["cell"].min() < 0 or rows["cell"].max() >= self._cell_count)
            case "events" | "pulses":
                return bool((rows["sample"][1:] < rows["sample"][:-1]).any())
            case "blanked":  # the intervals are disjoint and ascending
                edges = np.column_stack([rows["start"], rows["stop"]]).ravel()
                return bool((edges[1:] < edges[:-1]).any())
            case "spike_counts":
                return bool((rows[1:] < rows[:-1]).any())
        return False


class Format1Streams:
    """The streams of the recording in `directory`. `tick` is the length of the run."""

    def __init__(self, directory: Path, header: Header) -> None:
        self._directory = directory
        self._layouts, self._metadata = header["streams"], header["about"]
        counts_layout = self._layouts.get("spike_counts")
        self._cell_count = math.prod(counts_layout["row_shape"]) if counts_layout else math.inf
        summary = _read_summary(directory.parent / SUMMARY_FILE_NAME)
        self._summary_metrics: dict[str, Any] = summary.get("metrics", {})
        progress, tick_hz = self._open_unchecked("progress"), self._metadata["tick_hz"]
        self.tick = int(progress.read(-1).sum())
        summary_s = summary.get("simulated_s")
        if isinstance(summary_s, float) and self.tick != round(summary_s * tick_hz):
            end_s = self.tick / tick_hz
            cause = f"ends at {end_s:g} s, but {SUMMARY_FILE_NAME} gives {summary_s:g} s"
            raise progress.create_error(cause)
        planned_s = max(phase["stop_s"] for phase in self._metadata["phases"].values())
        has_failed = "failure" in self._metadata
        self._is_finished = self.tick == round(planned_s * tick_hz) and not has_failed
        for name in _TIME_FIELDS.keys() - self._layouts.keys() if self._is_finished else ():
            if get_stream_paths(directory, name)[0].exists():
                cause = f"lacks the stream '{name}'"
                raise DamagedRecordingError(directory / HEADER_FILE_NAME, cause)

    def open_stream(self, name: str) -> StreamReader:
        reader = self._open_unchecked(name)
        if not self._is_finished:
            return reader
        rows = reader.map_unverified()
        if reader.has_partial_row or (name == "changes" and rows[-1:].tobytes() not in b"\n"):
            raise reader.create_error("ends inside a row")
        if len(rows) < (min_row_count := self._get_min_row_count(name)):
            raise reader.create_error(f"has {len(rows):,} rows, not {min_row_count:,} or more")
        if source := self._find_contradicting_file(name, rows):
            raise reader.create_error(f"lacks rows that {source} implies")
        return reader

    def describe_changed_metrics(self, current_metrics: dict[str, float]) -> list[str]:
        """Return a warning if any of `current_metrics` differs from the run's summary.json."""
        changes = [
            f"{name} is {current_metrics[name]:.6g}, not {value:.6g}"
            for name, value in self._summary_metrics.items()
            if isinstance(value, int | float)
            and math.isfinite(current_metrics.get(name, math.nan))
            and not math.isclose(current_metrics[name], value, rel_tol=1e-6, abs_tol=1e-9)
        ]
        warning = (
            f"Some metrics differ from {SUMMARY_FILE_NAME}: {'; '.join(changes)}. Either their "
            "definition has changed, or the recording is damaged: format 1 has no checksums."
        )
        return [warning] if changes else []

    def _open_unchecked(self, name: str) -> Format1StreamReader:
        return Format1StreamReader(self._directory, name, self._layouts[name], self._cell_count)

    def _get_min_row_count(self, name: str) -> int:
        metadata = self._metadata
        kind, _, number = name.partition("-")
        if kind == "spike_counts" or (kind == "weights" and number.isdigit()):
            return len({phase["stop_s"] for phase in metadata["phases"].values()}) + 1
        if name == "cells":
            return math.prod(self._layouts["spike_counts"]["row_shape"])
        for phase in metadata["phases"].values() if kind in ("signals", "excerpt") else ():
            if str(phase["number"]) == number:
                duration_s, decimation = phase["stop_s"] - phase["start_s"], 1
                if kind == "excerpt":
                    duration_s = min(duration_s, _EXCERPT_S) * bool(metadata["excerpt_inputs"])
                else:
                    decimation = phase["samples_per_stored"]
                return int(duration_s * metadata["rate_hz"] / decimation) - 1
        return 0

    def _find_contradicting_file(self, name: str, rows: NDArray[Any]) -> str | None:
        """Return the name of a file which shows that the stream had more than `rows`."""
        match name:
            case "pulses":
                triggers = self._read_tail("triggers")
                delivered = triggers[triggers["outcome"] == Outcome.DELIVERED]
                if _get_last_value(rows, "sample") < _get_last_value(delivered, "sample"):
                    return "triggers.bin"
                pulse_count = self._summary_metrics.get("pulses") or 0
                return SUMMARY_FILE_NAME if len(rows) < pulse_count else None
            case "triggers":
                pulses = self._read_tail("pulses")
                last_sample = _get_last_value(pulses[pulses["ordinal"] == 0], "sample")
                return "pulses.bin" if _get_last_value(rows, "sample") < last_sample else None
            case "events":
                triggers = self._read_tail("triggers")
                last_crossing = _get_last_value(triggers[triggers["cause"] >= 0], "crossing")
                return "triggers.bin" if _get_last_value(rows, "sample") < last_crossing else None
            case "blanked":
                return "pulses.bin" if self._is_last_blanking_missing(rows) else None
            case "summaries":
                return "progress.bin" if _get_last_value(rows, "tick") < self.tick else None
            case "spikes":
                return "spike_counts.bin" if self._has_missing_spikes(rows) else None
            case "frames" if len(rows) > 1 and "stage" in (rows.dtype.names or ()):
                period_s = rows["time_s"][-1] - rows["time_s"][-2]
                gap_s = self.tick / self._metadata["tick_hz"] - rows["time_s"][-1]
                return "progress.bin" if gap_s > 1.5 * period_s else None
        return None

    def _is_last_blanking_missing(self, blanked: NDArray[Any]) -> bool:
        """Return whether `blanked` ends before the last blanking pulse, if no edit affects it."""
        changes = self._open_unchecked("changes").read().tobytes()
        if not len(blanked) or b"blank" in changes or b"phase_ms" in changes:
            return False
        stimuli = self._metadata["protocol"]["chip"]["stimuli"].values()
        blanking_indices = np.flatnonzero([stimulus["blanks"] for stimulus in stimuli])
        pulses = self._read_tail("pulses")
        pulses = pulses[np.isin(pulses["stimulus"], blanking_indices)]
        return _get_last_value(blanked, "stop") <= _get_last_value(pulses, "sample")

    def _has_missing_spikes(self, spikes: NDArray[Any]) -> bool:
        """Return whether the last phase has fewer `spikes` than `spike_counts` implies."""
        counts = self._read_tail("spike_counts")
        phases = self._metadata["phases"].values()
        if len(counts) != len(phases) + 1:
            return False
        phase = max(phases, key=lambda phase: phase["number"])
        is_complete = phase["all_spikes"] or phase["all_spikes_until_s"] >= phase["stop_s"]
        stored_cells = slice(None) if is_complete else self._metadata["watched"]
        start_tick = round(phase["start_s"] * self._metadata["tick_hz"])
        expected_count = int((counts[-1] - counts[-2])[stored_cells].sum())
        if expected_count <= 0:
            return False
        return len(spikes) < expected_count or spikes["tick"][-expected_count] < start_tick

    def _read_tail(self, name: str) -> NDArray[Any]:
        return self._open_unchecked(name).read(-_TAIL_ROW_COUNT)


def _get_last_value(rows: NDArray[Any], field: str) -> int:
    return int(rows[field][-1]) if len(rows) else -1


def _read_summary(path: Path) -> dict[str, Any]:
    """Return the summary, or an empty dict if it is absent or unreadable."""
    try:
        return dict(json.loads(path.read_bytes()))
    except OSError, ValueError, TypeError:
        return {}
