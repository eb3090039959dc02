"""Diagnoses from a recording why an enabled stimulus delivered no pulse."""

from collections import Counter, defaultdict
from typing import Any

import numpy as np
from numpy.typing import NDArray

from firmware_sim import Outcome
from neurochip.io.recording import Recording, Span
from neurochip.schema.estimates.pulse_sources import find_pulse_sources
from neurochip.schema.protocol import Protocol
from neurochip.schema.timeline import ProtocolInterval, list_intervals
from neurochip.simulation import TICK_HZ

_OUTCOME_CAUSES = {
    Outcome.WINDOW: "missed its `windows`",
    Outcome.SUPPRESSED: "fell in the blanking after a pulse",
    Outcome.DEAD_TIME: "fell in its `dead_time`",
    Outcome.VETOED: "were vetoed by a rule",
    Outcome.RATE_LIMIT: "exceeded the rate limit in `chip.limits`",
    Outcome.BUSY: "arrived while its electrode was delivering another pulse",
    Outcome.QUEUE_FULL: "arrived while its queue was full",
    Outcome.STOPPED: "arrived after the last of `chip.conditions` had ended",
}


def explain_missing_pulses(protocol: Protocol, recording: Recording) -> list[str]:
    """Return a message for each phase in which an enabled stimulus with a source gave no pulse."""
    if recording.about["control"] == "replay":  # its pulses are those of another run
        return []
    enabled_intervals: dict[tuple[str, str], list[ProtocolInterval]] = defaultdict(list)
    for interval in list_intervals(protocol):
        if interval.stop_tick / TICK_HZ <= recording.duration_s:
            for name in interval.phase.stimuli:
                enabled_intervals[interval.phase_name, name].append(interval)
    stimuli, phases = recording.about["stimuli"], {phase for phase, _ in enabled_intervals}
    pulse_counts = {
        phase: np.bincount(recording.read_pulses(phase=phase)["stimulus"], minlength=len(stimuli))
        for phase in phases
    }
    messages = []
    for (phase, name), intervals in enabled_intervals.items():
        if pulse_counts[phase][stimuli.index(name)] == 0:
            span = Span(intervals[0].start_tick / TICK_HZ, intervals[-1].stop_tick / TICK_HZ)
            if cause := _find_cause(intervals[-1].protocol, recording, name, span):
                messages.append(f"Stimulus '{name}' gave no pulse in phase '{phase}': {cause}.")
    return messages


def _find_cause(protocol: Protocol, recording: Recording, name: str, span: Span) -> str:
    """Return the cause, tracing the signal path backward; "" if `check` already reports it."""
    triggers = recording.read_log("triggers", span)
    is_selected = triggers["stimulus"] == recording.about["stimuli"].index(name)
    # With no pulse, a dead time comes from a trigger that is still pending, which is the cause.
    is_selected &= triggers["outcome"] != Outcome.DEAD_TIME
    if rejections := _describe_outcomes(triggers[is_selected], "triggers"):
        return rejections
    sources, causes = find_pulse_sources(protocol)[name], []
    for event in sources.event_names:
        rows = recording.read_log("events", span)
        event_count = np.count_nonzero(rows["channel"] == recording.about["events"].index(event))
        mappings = {key: row for key, row in sources.mappings.items() if row.event == event}
        if event_count == 0 and not any(row.when == "below" for row in mappings.values()):
            causes.append(_explain_missing_events(protocol, recording, event, span))
            continue
        rate_hz = event_count / (span.stop_s - span.start_s)
        for key, row in mappings.items():
            clause = f" in the conditions {', '.join(row.conditions)}" if row.conditions else ""
            causes.append(
                f"mapping '{key}' gave no positive drive{clause}: '{event}' averaged {rate_hz:.3g} "
                f"events/s, and must be {row.when} the `threshold` of {row.threshold_hz:g} Hz"
            )
        delay_ms = protocol.chip.stimuli[name].delay_ms
        for conditions in (names for trigger, names in sources.triggers if trigger == event):
            condition_clause = f"outside the conditions {', '.join(conditions)} of its rule, or "
            causes.append(
                f"the {event_count:,} events of '{event}' came "
                f"{condition_clause if conditions else ''}"
                f"less than the `delay` of {delay_ms:g} ms before the phase ended"
            )
    if sources.is_decoded:
        causes.append("the decoder did not run, or its output stayed below `cursor.threshold`")
    if sources.timetable and sources.timetable.poisson_hz:
        causes.append("its Poisson timetable had no time within the phase")
    return "; ".join(causes)


def _explain_missing_events(protocol: Protocol, recording: Recording, name: str, span: Span) -> str:
    rejected = recording.read_log("rejected", span)
    is_selected = rejected["channel"] == recording.about["events"].index(name)
    if rejections := _describe_outcomes(rejected[is_selected], "threshold crossings"):
        return f"'{name}' gave no event, as {rejections}"
    channel = protocol.chip.events[name]
    if channel.input is None:
        return f"the timer '{name}' gave no event in these {span.stop_s - span.start_s:g} s"
    calibrated_threshold = recording.about.get("calibrated", {}).get(name, {}).get("threshold")
    key = f"chip.events.{name}.threshold_uv"
    edits = (change for change in recording.read_changes() if change["key"] == key)
    thresholds_uv = [edit["new"] for edit in edits if edit["time_s"] < span.stop_s]
    threshold_uv = thresholds_uv[-1] if thresholds_uv else channel.threshold_uv
    threshold = calibrated_threshold if threshold_uv is None else f"{threshold_uv:g} uV"
    return (
        f"'{name}' gave no event, as input '{channel.input}' never crossed its `threshold` of "
        f"{threshold}"
    )


def _describe_outcomes(rows: NDArray[Any], noun: str) -> str:
    counts = Counter(dict(enumerate(np.bincount(rows["outcome"]).tolist())))
    return " and ".join(
        f"{count:,} {noun} {_OUTCOME_CAUSES[Outcome(code)]}"
        for code, count in counts.most_common()
        if count and code in _OUTCOME_CAUSES
    )
