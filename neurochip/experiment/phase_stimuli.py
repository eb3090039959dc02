"""Enables the stimuli of a phase on the chip, and schedules their timetables."""

from typing import Any

import numpy as np

from neurochip.common.random import derive_seed
from neurochip.experiment.components.base import LoopContext
from neurochip.schema.protocol import Protocol
from neurochip.simulation import TICK_HZ


def configure_stimuli(context: LoopContext, old: Protocol | None = None) -> None:
    """Configure every stimulus or, after an edit of `old`, those whose timing has changed."""
    chip, protocol, phase = context.simulation.chip, context.protocol, context.phase_name
    for stimulus in protocol.chip.stimuli:
        if old and _get_timing(protocol, phase, stimulus) == _get_timing(old, phase, stimulus):
            continue
        is_enabled = stimulus in context.phase.stimuli
        chip.enable(stimulus, is_enabled)
        if stimulus in context.control.replayed_stimuli:
            continue
        if old and stimulus in old.timetables:
            chip.clear_timetable(stimulus)
        if is_enabled and stimulus in protocol.timetables:
            _schedule_remaining_triggers(context, stimulus)


def _schedule_remaining_triggers(context: LoopContext, stimulus: str) -> None:
    simulation, protocol, phase = context.simulation, context.protocol, context.phase_name
    chip, span = simulation.chip, protocol.spans[phase]
    random = np.random.default_rng(derive_seed(context.seed, f"{stimulus} in {phase}"))
    times_s = protocol.timetables[stimulus].generate_times_s(context.phase.duration_s, random)
    times_s += chip.settings.stimuli[stimulus].delay_ms / 1000
    rate_hz = chip.settings.rate_hz
    start_sample = chip.sample - round((simulation.tick - span.start) * rate_hz / TICK_HZ)
    # Random times can fall on the same sample, and then give one trigger.
    samples = np.unique(start_sample + np.round(times_s * rate_hz).astype(np.int64))
    stop = span.stop * rate_hz / TICK_HZ
    chip.schedule(stimulus, samples[(samples >= chip.sample) & (samples < stop)])


def _get_timing(protocol: Protocol, phase: str, stimulus: str) -> tuple[Any, ...]:
    """Return the settings that determine if `stimulus` is on in `phase`, and its trigger times."""
    return (
        stimulus in protocol.phases[phase].stimuli,
        protocol.timetables.get(stimulus),
        protocol.chip.stimuli[stimulus].delay_ms,
        protocol.spans[phase],
    )
