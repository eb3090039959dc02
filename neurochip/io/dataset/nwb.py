"""Read a dataset from an NWB file: spike counts and behavior, on common bins or trials."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from neurochip.common.errors import InputError, SettingError
from neurochip.io.base.contract import Train
from neurochip.io.base.intervals import intersect_intervals, is_within_intervals
from neurochip.io.base.matlab import open_hdf5
from neurochip.io.base.names import format_names
from neurochip.io.base.nwb import (
    decode_text,
    find_nodes,
    get_rate_and_start,
    get_scale_and_offset,
    has_samples,
)
from neurochip.io.dataset.contract import Dataset, iter_selections, match_names, select_columns
from neurochip.io.spikes import read_trains

type FloatArray = NDArray[np.float64]

MAX_COUNTS = 200_000_000
MAX_GAP_SAMPLES = 3  # in sampling intervals; nothing is interpolated across a longer one
MIN_OVERLAP = 0.5  # as a fraction of the shorter span
MIN_RECORDED_FRACTION = 0.05  # of the valid rows; less suggests a wrong time unit
# If all units are silent for longer than both of these, they were not being recorded.
MAX_SILENCE_S = 1.0
MAX_SILENCE_INTERVALS = 20  # mean intervals between the pooled spikes
MIN_UNITS_FOR_PAUSE = 5  # fewer may all be silent at rest, in the middle of a recording

_TOLERANCE_S = 1e-6


def read_nwb_dataset(
    path: Path, counts: Sequence[str], targets: Sequence[str], bin_ms: float
) -> Dataset:
    """Return the units `counts`, with time series in bins of `bin_ms` or with a trial column."""
    units, notes = _select_units(path, counts)
    with open_hdf5(path) as file:
        nodes = find_nodes(file, ("SpatialSeries", "TimeSeries")).values()
        series = {node.name.lstrip("/"): node for node in nodes if has_samples(node, "biuf")}
        labels = _find_trial_columns(file)
        names = [*series, *labels]
        if not targets and len(series) != 1:
            hint = f"name one with --target: {format_names(names)}" if names else "it has none"
            raise InputError(f"'{path}' needs a time series or trial column to decode; {hint}")
        selections = list(iter_selections(targets, names, "target")) or [(names[0], "")]
        if not any(name in labels for name, _ in selections):
            signals = [
                s for name, numbers in selections for s in _read_signals(series[name], numbers)
            ]
            dataset = _count_by_bin(units, signals, bin_ms)
        elif len(selections) == 1:
            dataset = _count_by_trial(file, units, selections[0][0])
        else:
            raise SettingError("target", list(targets), "give a trial column by itself")
    return replace(dataset, notes=dataset.notes + notes)


def _select_units(path: Path, patterns: Sequence[str]) -> tuple[list[Train], list[str]]:
    """Return the matching units with sorted times, and notes. Noise needs its exact name."""
    units = {train.name: train for train in read_trains(path) if not train.is_event}
    if not units:
        raise InputError(f"'{path}' has no table of units with spike times")
    for name, unit in units.items():
        if not np.isfinite(unit.times).all():
            raise InputError(f"unit '{name}' of '{path}' has spike times that are not finite")
    names = match_names(patterns or ["*"], units, "counts")
    noise = [name for name in names if units[name].is_noise and name not in patterns]
    if noise == names:
        raise InputError(
            f"the units {format_names(noise)} are labeled as noise; name them with --counts"
        )
    notes = [f"Units labeled as noise were left out: {format_names(noise)}."] if noise else []
    selected = (units[name] for name in names if name not in noise)
    return [replace(unit, times=np.sort(unit.times)) for unit in selected], notes


def _find_trial_columns(file: Any) -> list[str]:
    trials = file.get("intervals/trials", {})
    return [
        f"trials/{name}"
        for name, column in trials.items()
        if column.shape == trials["id"].shape
        and name != "id"
        and not name.endswith(("_time", "_index"))
        and f"{name}_index" not in trials
    ]


def _read_signals(series: Any, numbers: str) -> list[tuple[str, FloatArray, FloatArray]]:
    """Return the name, the times in seconds and the scaled values of the columns `numbers`."""
    data, (scale, offset) = series["data"], get_scale_and_offset(series)
    values = data[:].reshape(len(data), -1).astype(float) * scale + offset
    if "timestamps" in series:  # they may be irregular, unlike those of a voltage
        times_s = series["timestamps"][:]
    else:
        rate_hz, start_s = get_rate_and_start(series)
        times_s = start_s + np.arange(len(data)) / rate_hz
    columns = select_columns(series.name.rsplit("/")[-1], values, numbers, "target")
    return [(name, times_s, column) for name, column in columns.items()]


def _count_by_trial(file: Any, units: Sequence[Train], name: str) -> Dataset:
    """Return rates, not counts, since a trial's duration could reveal its label `name`."""
    column = file[f"intervals/{name}"]
    starts, stops = (file[f"intervals/trials/{edge}_time"][:] for edge in ("start", "stop"))
    if not (stops > starts).all():
        raise InputError(f"trial {np.argmin(stops > starts) + 1} does not stop after it starts")
    is_observed, notes = _find_observed_rows(units, starts, stops, "trials")
    counts = [unit.times.searchsorted(stops) - unit.times.searchsorted(starts) for unit in units]
    labels = column[:] if column.dtype.kind in "biuf" else np.array([*map(decode_text, column[:])])
    notes.insert(0, f"Each row holds the rates of {len(units)} units over one trial.")
    rates_hz = np.transpose(counts / (stops - starts))
    return Dataset(rates_hz[is_observed], labels[is_observed, np.newaxis], [name], notes)


def _count_by_bin(
    units: Sequence[Train], signals: Sequence[tuple[str, FloatArray, FloatArray]], bin_ms: float
) -> Dataset:
    """Return the counts and each signal's mean, in the bins where all of them are known."""
    start_s = max(np.nanmin(times) for _, times, _ in signals)
    stop_s = min(np.nanmax(times) for _, times, _ in signals)
    if not 0 < bin_ms < math.inf or (stop_s - start_s) * 1e3 / bin_ms * len(units) > MAX_COUNTS:
        hint = f"use bins that give under {MAX_COUNTS:,} counts"
        raise SettingError("bin", f"{bin_ms:g} ms", hint)
    # A nanosecond early, so that rounding cannot move a sample that lies on an edge.
    edges = np.arange(start_s - 1e-9, stop_s, bin_ms / 1e3, dtype=np.float64)
    if len(edges) < 2:
        raise InputError(
            f"the targets overlap for less than a bin of {bin_ms:g} ms: the last starts at "
            f"{start_s:g} s, and the first ends at {stop_s:g} s"
        )
    is_observed, observation_notes = _find_observed_rows(units, edges[:-1], edges[1:], "bins")
    counts = np.column_stack([np.diff(unit.times.searchsorted(edges)) for unit in units])
    targets = np.column_stack([_compute_bin_means(*signal[1:], edges) for signal in signals])
    has_target = np.isfinite(targets).all(axis=1)
    notes = [f"The spikes of {len(units)} units were counted in bins of {bin_ms:g} ms."]
    if count := np.sum(~has_target):
        notes.append(f"{count:,} bins in gaps of the target were left out, and the rest joined.")
    is_used = has_target & is_observed
    if not counts[is_used].any():
        raise InputError(
            f"no spike falls where the target is known, in {start_s:g} to {stop_s:g} s"
        )
    names, notes = [name for name, _, _ in signals], notes + observation_notes
    return Dataset(counts[is_used].astype(float), targets[is_used], names, notes)


def _find_observed_rows(
    units: Sequence[Train], starts_s: FloatArray, stops_s: FloatArray, row_name: str
) -> tuple[NDArray[np.bool_], list[str]]:
    """Return a mask of the rows during which every unit was recorded, and notes on the others."""
    first_s, last_s = min(unit.times[0] for unit in units), max(unit.times[-1] for unit in units)
    start_s, stop_s = starts_s.min(), stops_s.max()
    spans = (
        f"the spikes run from {first_s:g} to {last_s:g} s, and the target's {row_name} from "
        f"{round(start_s, 6) + 0:g} to {stop_s:g} s"
    )
    overlap_s = min(last_s, stop_s) - max(first_s, start_s)
    if overlap_s < MIN_OVERLAP * min(last_s - first_s, stop_s - start_s):
        raise InputError(f"{spans}, so they barely overlap; check that they are on one clock")
    intervals_s = intersect_intervals(*(unit.valid_intervals_s for unit in units))
    is_valid = is_within_intervals(intervals_s, starts_s + _TOLERANCE_S, stops_s - _TOLERANCE_S)
    mean_interval_s = (last_s - first_s) / sum(len(unit.times) for unit in units)
    max_silence_s = max(MAX_SILENCE_S, MAX_SILENCE_INTERVALS * mean_interval_s)
    is_recorded = (stops_s > first_s) | (first_s - start_s < max_silence_s)
    is_recorded &= (starts_s <= last_s) | (stop_s - last_s < max_silence_s)
    if len(units) >= MIN_UNITS_FOR_PAUSE:
        pooled_s = np.sort(np.concatenate([unit.times for unit in units]))
        indices = np.flatnonzero(np.diff(pooled_s) > max_silence_s)
        pauses_s = np.column_stack([pooled_s[indices], pooled_s[indices + 1]])
        is_recorded &= ~is_within_intervals(pauses_s, starts_s, stops_s)
    if (is_valid & is_recorded).sum() < MIN_RECORDED_FRACTION * is_valid.sum():
        raise InputError(f"{spans}, so few {row_name} have spikes; check the unit of the times")
    if not is_valid.any():
        raise InputError(
            f"none of the {len(starts_s):,} {row_name} lies within the obs_intervals of every unit "
            "and outside invalid_times; choose units that were recorded together with --counts"
        )
    notes = []
    if count := np.sum(~is_valid):
        notes.append(
            f"{count:,} of {len(starts_s):,} {row_name} were left out, as they are outside a "
            "unit's obs_intervals or within invalid_times."
        )
    if count := np.sum(is_valid & ~is_recorded):
        notes.append(
            f"{count:,} {row_name} were left out as not recorded, since all units are silent "
            f"for over {max_silence_s:.3g} s there; {spans}."
        )
    return is_valid & is_recorded, notes


def _compute_bin_means(times_s: FloatArray, values: FloatArray, edges: FloatArray) -> FloatArray:
    """Return each bin's mean: interpolated if it has under two samples, and NaN in a gap."""
    is_finite = np.isfinite(values) & np.isfinite(times_s)
    times_s, values = times_s[is_finite], values[is_finite]
    if len(times_s) < 2 or ((steps_s := np.diff(times_s)) < 0).any():
        raise InputError("the target needs two or more finite samples, with increasing timestamps")
    centers_s = (edges[:-1] + edges[1:]) / 2
    step_indices = times_s.searchsorted(centers_s).clip(1, len(steps_s)) - 1
    means = np.interp(centers_s, times_s, values, left=np.nan, right=np.nan)
    means[steps_s[step_indices] > MAX_GAP_SAMPLES * np.median(steps_s)] = np.nan
    starts = times_s.searchsorted(edges)
    totals = np.diff(np.append(0.0, values.cumsum())[starts])
    return np.divide(totals, np.diff(starts), out=means, where=np.diff(starts) > 1)
