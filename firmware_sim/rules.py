"""Links from events to stimuli: triggers, vetoes, rate mappings and timed conditions."""

from typing import Any

from firmware_sim.discriminator import estimate_rate_hz, get_recent_event, write_entry
from firmware_sim.front_end import inner_stage
from firmware_sim.state import (
    CONDITION,
    FIRE,
    NEVER,
    TRIGGER,
    VETO_ABOVE,
    VETO_AT_MOST,
    VETO_INSIDE,
    Outcome,
)
from firmware_sim.stimulator import enqueue_trigger


@inner_stage
def _is_in_condition(core: Any, row: Any) -> bool:
    return (row.conditions >> core.condition) & 1 == 1


@inner_stage
def _is_vetoed(core: Any, rules: Any, channels: Any, stimulus_index: int) -> bool:
    for r in range(len(rules)):
        rule = rules[r]
        is_veto = rule.stimulus == stimulus_index and rule.action != FIRE
        if not (is_veto and _is_in_condition(core, rule)):
            continue
        channel, since = channels[rule.channel], core.now - rule.period
        if rule.action <= VETO_AT_MOST:
            is_above = get_recent_event(channel, rule.count + 1) > since
            is_vetoed = is_above == (rule.action == VETO_ABOVE)
        else:
            last = channel.last_inside if rule.action == VETO_INSIDE else channel.last_outside
            is_vetoed = last > since
        if is_vetoed:
            return True
    return False


@inner_stage
def dispatch_event(
    core: Any, event: Any, rules: Any, channels: Any, stimuli: Any, log: Any, is_stopped: bool
) -> None:
    """Queue a trigger on each stimulus that `event` triggers, and log any rejection."""
    for r in range(len(rules)):
        rule = rules[r]
        if rule.channel != event.index or rule.action != FIRE or not _is_in_condition(core, rule):
            continue
        stimulus = stimuli[rule.stimulus]
        if is_stopped:
            outcome = Outcome.STOPPED.value
        elif not stimulus.is_enabled:
            outcome = Outcome.DISABLED.value
        elif _is_vetoed(core, rules, channels, rule.stimulus):
            outcome = Outcome.VETOED.value
        else:
            outcome = enqueue_trigger(core, stimulus, event.index, event.origin)
        if outcome != Outcome.ACCEPTED.value:
            entry = write_entry(core, log, TRIGGER, rule.stimulus, outcome, event.origin)
            entry.cause = event.index


@inner_stage
def map_rates(core: Any, mappings: Any, channels: Any, stimuli: Any) -> None:
    """Sum each stimulus's drive from the excess rates of its mappings."""
    for k in range(len(stimuli)):
        stimuli[k].drive = 0.0
    for m in range(len(mappings)):
        row = mappings[m]
        excess_hz = row.sign * (estimate_rate_hz(core, channels[row.channel]) - row.threshold_hz)
        if excess_hz > 0 and _is_in_condition(core, row) and stimuli[row.stimulus].is_enabled:
            stimuli[row.stimulus].drive += row.gain * excess_hz


@inner_stage
def advance_condition(core: Any, conditions: Any, log: Any) -> None:
    """End the current condition, and enter its jump target or the following one."""
    current = conditions[core.condition]
    if current.jumps < current.repeats:
        current.jumps += 1
        core.condition = current.next
    else:
        current.jumps = 0
        core.condition += 1
    is_last = core.condition == len(conditions)
    core.condition_end = NEVER if is_last else core.now + conditions[core.condition].duration
    write_entry(core, log, CONDITION, core.condition, 0, core.now)
