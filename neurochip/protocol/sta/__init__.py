"""Computes triggered averages and post-spike effects from recorded files: `neurochip sta`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from neurochip.analysis import (
    TooLittleDataError,
    adjust_p_values,
    post_spike_effect,
    triggered_average,
)
from neurochip.analysis.average import DEFAULT_WINDOW_MS
from neurochip.analysis.checks import Floats, Window, check_window
from neurochip.analysis.effect import DEFAULT_BASELINE_MS, DEFAULT_EFFECT_MS, TREND_SHIFTS_MS
from neurochip.analysis.emg import Offset, resolve_resting_level
from neurochip.common.errors import InputError, SettingError
from neurochip.common.paths import StrPath, expand_user_path
from neurochip.common.progress import ProgressCallback
from neurochip.common.validation import check_positive
from neurochip.io.base.contract import DecimalMark, Train
from neurochip.io.base.intervals import is_within_intervals
from neurochip.io.base.names import format_names
from neurochip.io.base.time_units import TimeUnit
from neurochip.io.formats import find_format
from neurochip.io.spikes import read_trains
from neurochip.io.spikes.alignment import TimeZero
from neurochip.io.voltage import Stream, open_streams
from neurochip.measures.sta import PairResult, StaResult
from neurochip.protocol.sta.clock import TriggerClock, compute_time_span, find_sorted_source
from neurochip.protocol.sta.signals import SampleAxis
from neurochip.protocol.sta.triggers import select_stimuli, select_triggers
from neurochip.report.content import Report, ReportMixin

MAX_PAIRS = 10_000


class FileAnalysis(StaResult, ReportMixin):
    """The result of `analyse_files`. `print` shows the effects and the notes.

    In `tables["effects"]`, `mpi`, `mpi_low` and `mpi_high` are in percent. The column `unit`
    applies to `baseline` and `potential`.

    Attributes
    ----------
    sources
        The input files.
    pairs
        One result for each train and signal that could be measured.
    notes
        Assumptions, warnings, and the pairs that could not be measured.
    """

    def create_report(self) -> Report:
        """Return the content of report.html."""
        from neurochip.report.sta import create_sta_report

        return create_sta_report(self)

    def __str__(self) -> str:
        from neurochip.report.sta import format_summary

        return format_summary(self)

    def __repr__(self) -> str:
        return f"<FileAnalysis of '{self.sources[0]}': {len(self.pairs):,} pair(s)>"


def analyse_files(
    spikes: StrPath,
    emg: StrPath | None = None,
    *,
    triggers: Sequence[str] = (),
    signals: Sequence[str] = (),
    stimuli: StrPath | None = None,
    window_ms: Window = DEFAULT_WINDOW_MS,
    effect_ms: Window = DEFAULT_EFFECT_MS,
    baseline_ms: Window = DEFAULT_BASELINE_MS,
    potential_ms: Window | None = None,
    detrend: bool | None = None,
    offset: Offset | None = None,
    time_unit: TimeUnit | None = None,
    time_zero: TimeZero | None = None,
    clock_hz: float | None = None,
    decimal: DecimalMark | None = None,
    segment: int | None = None,
    on_progress: ProgressCallback | None = None,
    **emg_format: Any,
) -> FileAnalysis:
    """Average each signal on each train of triggers, and test each pair for a post-spike effect.

    Parameters
    ----------
    spikes
        The file or directory with the trigger times, or a run's result.
    emg
        The file with the signals. The default is `spikes`, if its format holds both.
    triggers
        Names or glob patterns of trains. The default is every unit, or else every event train.
    signals
        Names or glob patterns of signals.
    stimuli
        A file of stimulus times, or the name of a train. Triggers near a stimulus are excluded.
    window_ms
        The first and last lag of the averages, in ms.
    effect_ms
        The lags in which an effect is tested, in ms.
    baseline_ms
        The lags of the baseline, in ms.
    potential_ms
        The lags in which the unrectified potential is measured, in ms. The default is all.
    detrend
        Whether to subtract the slow trend. By default this is done for units but not for events.
    offset
        The resting level that is subtracted before rectifying, as for `post_spike_effect`.
    time_unit
        The unit of the trigger times, if their file does not state it.
    time_zero
        The origin of the trigger times: `clock` for 0 on the clock of the signal's file, or
        `signal` for its first sample.
    clock_hz
        The sample rate of times in samples, in Hz. The default is their file's, or the signal's.
    decimal
        The decimal mark of text files, if it is ambiguous.
    segment
        The segment to analyze, counting from 1. The default is all.
    on_progress
        Called with a label, the completed amount and the total amount.
    **emg_format
        The options of `open_voltage` that describe `emg`, such as `rate_hz` and `gain_uv`.

    Returns
    -------
    FileAnalysis
        One result per pair, with p-values adjusted for the number of pairs.

    Raises
    ------
    InputError
        If a file cannot be read, the triggers may not be on the signals' clock, there are over
        10,000 pairs, or no pair can be measured.
    """
    spikes = expand_user_path(spikes)
    trigger_format, _ = find_format(spikes, "trains")
    if emg is None and not trigger_format.has_signals_and_trains:
        raise InputError(
            f"'{spikes}' cannot hold both spikes and EMG; give the EMG's file after it"
        )
    emg = expand_user_path(emg or spikes)
    windows = {"window_ms": window_ms, "effect_ms": effect_ms, "baseline_ms": baseline_ms}
    for name, window in (windows | {"potential_ms": potential_ms or window_ms}).items():
        check_window(name, window)
    if clock_hz is not None:
        check_positive("clock_hz", clock_hz)
    available = read_trains(spikes, decimal, segment)
    stimulus_trains = select_stimuli(stimuli, available, decimal, segment)
    available = [t for t in available if not any(t is stimulus for stimulus in stimulus_trains)]
    trains, notes = select_triggers(spikes, available, triggers)
    streams = open_streams(emg, signals, decimal=decimal, **emg_format)
    pair_count = len(trains) * sum(len(stream.names) for stream in streams)
    if pair_count > MAX_PAIRS:
        raise InputError(
            f"{pair_count:,} pairs are over the limit of {MAX_PAIRS:,}; "
            "choose with --trigger and --signal"
        )
    axes = [SampleAxis(stream.select_segment(segment)) for stream in streams]
    sorted_source = None if time_zero else find_sorted_source(spikes, trains[0], emg)
    clock = TriggerClock(
        compute_time_span(streams), time_unit, clock_hz, time_zero, segment, sorted_source
    )
    notes += clock.check_trains(spikes, trains, streams[0])
    if stimuli and stimulus_trains and (path := expand_user_path(stimuli)).exists():
        notes += clock.check_trains(path, stimulus_trains, streams[0], follows_triggers=True)

    pairs: list[PairResult] = []
    failures = []
    for stream, axis in zip(streams, axes, strict=True):
        converted = [clock.convert_train(train, stream) for train in trains]
        pulses = [clock.convert_train(train, stream) for train in stimulus_trains]
        notes += [*stream.notes, *axis.notes, *(n for t in converted + pulses for n in t.notes)]
        stimuli_s = axis.map_times(np.concatenate([[], *(train.times for train in pulses)]))
        for muscle, samples, missing_count in axis.iter_signals():
            level = resolve_resting_level(offset, samples, stream.rate_hz)
            notes += [f"{muscle}: {note}" for note in level.notes]
            if missing_count:
                notes.append(f"{muscle}: {missing_count:,} samples are missing (NaN or infinite).")
            for train in converted:
                options = windows | {
                    "detrend": not train.is_event if detrend is None else detrend,
                    "offset": level.offset,
                    "stimulus_times_s": stimuli_s,
                }
                try:
                    pair = _measure_pair(train, muscle, samples, axis, potential_ms, options)
                except TooLittleDataError as error:
                    failures.append(f"{train.name} in {muscle} was not measured: {error}.")
                else:
                    has_gaps = missing_count or axis.has_gaps or train.valid_intervals_s is not None
                    pairs.append(_add_gap_note(pair, bool(pulses)) if has_gaps else pair)
                if on_progress:
                    on_progress("averaging", len(pairs) + len(failures), pair_count)
    if not pairs:
        raise InputError(failures[0])
    effects = adjust_p_values([pair.effect for pair in pairs])
    pairs = [replace(pair, effect=effect) for pair, effect in zip(pairs, effects, strict=True)]
    notes += _collect_pair_notes(pairs) + failures
    return FileAnalysis(tuple(dict.fromkeys((spikes, emg))), pairs, list(dict.fromkeys(notes)))


def _measure_pair(
    train: Train,
    muscle: str,
    samples: Floats,
    axis: SampleAxis,
    potential_ms: Window | None,
    options: dict[str, Any],
) -> PairResult:
    stream = axis.stream
    times_s = axis.map_times(_get_valid_times(train, stream, options))
    effect = post_spike_effect(times_s, samples, stream.rate_hz, axis.start_s, **options)
    span_ms = (effect.lags_ms[0], effect.lags_ms[-1])
    first_ms, last_ms = potential_ms or span_ms
    if not ((effect.lags_ms >= first_ms) & (effect.lags_ms <= last_ms)).any():
        raise SettingError("potential_ms", potential_ms, "keep it within the average's window")
    average = triggered_average(effect.times_s, samples, stream.rate_hz, span_ms, axis.start_s)
    effect = replace(effect, times_s=train.times[:0])  # a copy per pair would exhaust memory
    return PairResult(train, muscle, stream.unit, average, effect, (first_ms, last_ms))


def _get_valid_times(train: Train, stream: Stream, options: dict[str, Any]) -> Floats:
    """Return the times whose sweep lies in a valid interval of the train's own file."""
    if len({train.clock_name, stream.source.clock_name} - {None}) > 1:
        raise TooLittleDataError(
            "they were recorded on two streams that were not synchronized; choose a trigger and a "
            "signal of one stream, or give times on the signal's clock in another file"
        )
    lags_ms = [*options["window_ms"], *options["effect_ms"], *options["baseline_ms"]]
    margin_ms = TREND_SHIFTS_MS[-1] if options["detrend"] else 0
    first_s, last_s = (min(lags_ms) - margin_ms) / 1000, (max(lags_ms) + margin_ms) / 1000
    starts_s, stops_s = train.times + first_s, train.times + last_s
    return train.times[is_within_intervals(train.valid_intervals_s, starts_s, stops_s)]


def _add_gap_note(pair: PairResult, has_stimuli: bool) -> PairResult:
    trigger_count, used_count = len(pair.train.times), pair.effect.count
    if used_count == trigger_count:
        return pair
    note = (
        f"{trigger_count - used_count:,} of {trigger_count:,} triggers were left out, being in or "
        f"near {'a stimulus, ' * has_stimuli}a gap, an invalid interval or an end of the EMG."
    )
    return replace(pair, effect=replace(pair.effect, notes=(note, *pair.effect.notes)))


def _collect_pair_notes(pairs: list[PairResult]) -> list[str]:
    """Return each distinct note, prefixed with its pairs unless it applies to all."""
    pairs_by_note: dict[str, list[str]] = {}
    for pair in pairs:
        notes = list(pair.effect.notes)
        if (lag_ms := pair.elsewhere_ms) is not None:
            notes.append(
                f"A response at {lag_ms:.3g} ms lies outside the effect window; "
                "--effect moves the window."
            )
        for note in notes:
            pairs_by_note.setdefault(note, []).append(f"{pair.train.name} in {pair.muscle}")
    return [
        note if len(names) == len(pairs) else f"{format_names(names, 3)}: {note}"
        for note, names in pairs_by_note.items()
    ]
