"""Predicts a protocol's events, triggers and pulses from its settings alone.

Timetables and timers are known in advance. Rates that depend on a recorded signal are the
assumed constants below. Vetoes and controllers are excluded.
"""

import math
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from firmware_sim import EventChannel, Limits, Stimulus
from firmware_sim.profiles import PROFILES
from neurochip.schema.estimates import pulse_sources
from neurochip.schema.estimates.tissue_profile import get_tissue_profile
from neurochip.schema.protocol import Protocol, count_ticks
from neurochip.schema.timeline import ProtocolInterval, list_intervals
from neurochip.simulation import TICK_HZ

# Assumed rates, typical of the built-in protocols.
CROSSING_RATE_HZ = 5.0  # of a level, band-power or phase detector
GRADED_RATE_HZ = 100.0  # of a detector that turns its level into a rate, by `gain`
DRIVEN_FRACTION = 0.4  # of the time in which a decoder or a rate threshold drives a stimulus
_REFRACTORY_S = 0.01  # a detector rarely gives two events within this interval


class PlannedStimulation(NamedTuple):
    """The expected triggers, pulses and charge of one stimulus in one interval."""

    interval: ProtocolInterval
    stimulus_name: str
    trigger_count: float  # delivered or not, as the chip logs them
    pulse_count: float = 0.0
    rate_limited_count: float = 0.0  # further pulses that the rate limit drops
    charge_uc: float = 0.0
    assumptions: tuple[str, ...] = ()


class _Trains(NamedTuple):
    """The triggers from one kind of source, and the trains that they start."""

    trigger_count: float
    train_count: float
    current_ua: float = math.inf  # before it is limited to the stimulus's `current`
    assumptions: tuple[str, ...] = ()


class _StimulusContext(NamedTuple):
    """One stimulus in one interval, with the sources and conditions that can trigger it."""

    interval: ProtocolInterval
    stimulus: Stimulus
    sources: pulse_sources.PulseSources
    schedule: pulse_sources.ConditionSchedule


def estimate_detector_rate_hz(protocol: Protocol, channel: EventChannel) -> float:
    """Return the assumed rate of a channel's detected events, excluding those of its timer."""
    if channel.input is None:
        return 0.0
    if channel.detector.detects_spikes:
        return get_tissue_profile(protocol.tissue).cortical_rate_hz
    return GRADED_RATE_HZ if channel.gain_hz_per_uv else CROSSING_RATE_HZ


def compute_timer_rate_hz(channel: EventChannel) -> float:
    if channel.interval_ms is None:
        return (channel.poisson_hz or 0.0) / channel.keep_one_in
    mean_interval_ms = (channel.interval_ms + (channel.max_interval_ms or channel.interval_ms)) / 2
    return 1000 / mean_interval_ms / channel.keep_one_in


def compute_delivered_current_ua(protocol: Protocol, current_ua: float) -> float:
    """Return `current_ua` rounded down to the current step of the chip's profile."""
    step_ua = PROFILES[protocol.chip.profile].current_step_ua
    return math.floor(current_ua / step_ua + 1e-9) * step_ua if step_ua else current_ua


def plan_stimulation(
    protocol: Protocol, intervals: list[ProtocolInterval] | None = None
) -> list[PlannedStimulation]:
    """Return an entry for each stimulus in each of the protocol's intervals."""
    intervals = intervals or list_intervals(protocol)
    schedule = pulse_sources.ConditionSchedule(protocol.chip, intervals[-1].stop_tick / TICK_HZ)
    fire_counts = Counter((count_ticks(e.at_s), name) for e in protocol.edits for name in e.fire)
    planned = []
    for interval in intervals:
        for name, sources in pulse_sources.find_pulse_sources(interval.protocol).items():
            stimulus = interval.protocol.chip.stimuli[name]
            context = _StimulusContext(interval, stimulus, sources, schedule)
            planned.append(_plan_interval(context, name, fire_counts[interval.start_tick, name]))
    return planned


def _plan_interval(context: _StimulusContext, name: str, fire_count: int) -> PlannedStimulation:
    interval, stimulus, protocol = context.interval, context.stimulus, context.interval.protocol
    start_s, end_s = interval.start_tick / TICK_HZ, interval.stop_tick / TICK_HZ
    stop_s = min(end_s, context.schedule.stop_s)
    # Events are logged as triggers even while their stimulus is disabled or stopped.
    logged_count = _plan_triggered(context, start_s, end_s).trigger_count
    if name not in interval.phase.stimuli:
        return PlannedStimulation(interval, name, logged_count)
    logged_count += _plan_timetable(context, start_s, end_s).trigger_count
    if stop_s <= start_s:
        return PlannedStimulation(interval, name, logged_count)
    driven = list(_plan_driven(context, start_s, stop_s))
    parts = [
        _plan_triggered(context, start_s, stop_s),
        _plan_timetable(context, start_s, stop_s),
        _Trains(fire_count, min(fire_count, 1)),
        *driven,
    ]
    train_count = sum(part.train_count for part in parts)
    if not train_count:
        return PlannedStimulation(interval, name, logged_count)
    duration_s = stop_s - start_s
    possible_count = math.ceil(duration_s / _compute_busy_s(stimulus))
    requested_count = min(train_count, possible_count) * stimulus.pulses
    pulse_count = _apply_rate_limit(requested_count, duration_s, protocol.chip.limits)
    currents_ua = (
        part.train_count
        * compute_delivered_current_ua(protocol, min(part.current_ua, stimulus.current_ua))
        for part in parts
    )
    mean_current_ua = 0.0 if stimulus.sham else sum(currents_ua) / train_count
    return PlannedStimulation(
        interval,
        name,
        logged_count + fire_count + sum(part.trigger_count for part in driven),
        pulse_count,
        requested_count - pulse_count,
        pulse_count * mean_current_ua * stimulus.phase_ms / 1000,
        tuple(text for part in parts for text in part.assumptions),
    )


def _compute_busy_s(stimulus: Stimulus) -> float:
    """Return the minimum time from the start of one train to the start of the next."""
    return ((stimulus.pulses - 1) * stimulus.interval_ms + stimulus.min_interval_ms) / 1000


def _compute_regular_pass_fraction(rate_hz: float, dead_s: float) -> float:
    """Return the fraction of periodic triggers that pass a dead time of `dead_s`."""
    return 1 / max(1, math.ceil(rate_hz * dead_s - 1e-9))


def _compute_poisson_pass_fraction(rate_hz: float, dead_s: float) -> float:
    """Return the fraction of Poisson triggers that pass a dead time of `dead_s`."""
    return 1 / (1 + rate_hz * max(dead_s, 0.0))


def _plan_timetable(context: _StimulusContext, start_s: float, stop_s: float) -> _Trains:
    interval, stimulus, sources, _ = context
    if (timetable := sources.timetable) is None:
        return _Trains(0, 0)
    origin_s = interval.phase_start_tick / TICK_HZ + stimulus.delay_ms / 1000
    count = timetable.count_times(start_s - origin_s, stop_s - origin_s)
    busy_s = _compute_busy_s(stimulus)
    if timetable.poisson_hz is None:
        return _Trains(count, count * _compute_regular_pass_fraction(timetable.rate_hz, busy_s))
    dead_s = busy_s - timetable.shortest_gap_ms / 1000
    rate_hz = timetable.count_times(0, 1)
    return _Trains(count, count * _compute_poisson_pass_fraction(rate_hz, dead_s))


def _plan_triggered(context: _StimulusContext, start_s: float, stop_s: float) -> _Trains:
    interval, stimulus, sources, schedule = context
    protocol = interval.protocol
    dead_ms = (stimulus.pulses - 1) * stimulus.interval_ms + stimulus.dead_time_ms
    dead_s = (dead_ms + (0 if stimulus.queue else stimulus.delay_ms)) / 1000
    trigger_count, train_count, assumptions = 0.0, 0.0, []
    for name, conditions in sources.triggers:
        channel = protocol.chip.events[name]
        detector_hz = estimate_detector_rate_hz(protocol, channel)
        rate_hz = detector_hz + compute_timer_rate_hz(channel)
        if detector_hz:
            fraction = _compute_poisson_pass_fraction(rate_hz, dead_s - _REFRACTORY_S)
        elif channel.poisson_hz or channel.max_interval_ms:
            fraction = _compute_poisson_pass_fraction(rate_hz, dead_s)
        else:  # a trigger at the very end of the dead time is still discarded
            fraction = _compute_regular_pass_fraction(rate_hz, dead_s + 1 / protocol.chip.rate_hz)
        active_fraction = schedule.compute_active_fraction(conditions, start_s, stop_s)
        active_s = (stop_s - start_s) * active_fraction
        trigger_count += rate_hz * active_s
        train_count += rate_hz * active_s * fraction
        if detector_hz and active_s:
            assumptions.append(f"'{name}' detects {detector_hz:g} events/s")
    return _Trains(trigger_count, train_count, assumptions=tuple(assumptions))


def _plan_driven(context: _StimulusContext, start_s: float, stop_s: float) -> Iterator[_Trains]:
    """Yield the trains that a decoder and the mappings start."""
    interval, stimulus, sources, schedule = context
    protocol = interval.protocol
    full_count = stimulus.pulse_rate_hz * (stop_s - start_s)
    assumption = (
        f"a stimulus that follows a rate or a decoder is at full output {DRIVEN_FRACTION:.0%} "
        "of the time"
    )
    is_calibrating = interval.phase_name in getattr(protocol.cursor, "calibrate_in", ())
    if sources.is_decoded and interval.phase.task and not is_calibrating:
        count = full_count * DRIVEN_FRACTION  # a decoder gives single pulses, not trains
        yield _Trains(count, count / stimulus.pulses, assumptions=(assumption,))
    fractions = {
        mapping: fraction
        for mapping in sources.mappings.values()
        if (fraction := schedule.compute_active_fraction(mapping.conditions, start_s, stop_s))
    }
    if not fractions:
        return
    count = full_count * min(1.0, sum(fractions.values()))
    channels = {mapping: protocol.chip.events[mapping.event] for mapping in fractions}
    is_random = any(channel.input or channel.poisson_hz for channel in channels.values())
    if is_random and any(mapping.threshold_hz for mapping in fractions):
        yield _Trains(count * DRIVEN_FRACTION, count * DRIVEN_FRACTION, math.inf, (assumption,))
        return
    drive, assumptions = 0.0, []
    for mapping, channel in channels.items():
        detector_hz = estimate_detector_rate_hz(protocol, channel)
        excess_hz = detector_hz + compute_timer_rate_hz(channel) - mapping.threshold_hz
        gains = (mapping.gain_ua_per_hz, mapping.pulses_per_event, 1.0)
        gain = next(gain for gain in gains if gain is not None)
        drive += gain * max(0.0, excess_hz if mapping.when == "above" else -excess_hz)
        if detector_hz:
            assumptions.append(f"'{mapping.event}' detects {detector_hz:g} events/s")
    output = next(iter(fractions)).output
    if drive <= 0:
        return
    if output == "pulse rate":
        count *= min(1.0, drive / stimulus.pulse_rate_hz)
    current_ua = stimulus.min_current_ua + drive if output == "current" else math.inf
    yield _Trains(count, count, current_ua, tuple(assumptions))


def _apply_rate_limit(pulse_count: float, duration_s: float, limits: Limits) -> float:
    """Return the number of `pulse_count` evenly spaced pulses that pass the rate limit."""
    rate_hz = pulse_count / duration_s
    if pulse_count <= limits.max_pulses or rate_hz * limits.period_s <= limits.max_pulses + 1e-6:
        return pulse_count
    cycle_s = max(limits.max_pulses / rate_hz + limits.pause_s, limits.period_s)
    cycle_count, remainder_s = divmod(duration_s, cycle_s)
    return cycle_count * limits.max_pulses + min(limits.max_pulses, rate_hz * remainder_s)
