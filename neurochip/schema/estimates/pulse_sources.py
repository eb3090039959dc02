"""Finds the trigger sources of each stimulus, and the time spans of the chip's conditions."""

import math
from collections import Counter
from dataclasses import dataclass, field

from firmware_sim import ChipSettings, Mapping
from neurochip.schema.protocol import Protocol
from neurochip.schema.timetable import Timetable

_MAX_CONDITION_STEPS = 20_000


@dataclass
class PulseSources:
    """The sources of one stimulus. `triggers` holds (event channel, conditions) pairs."""

    timetable: Timetable | None = None
    is_decoded: bool = False
    triggers: list[tuple[str, tuple[str, ...]]] = field(default_factory=list)
    mappings: dict[str, Mapping] = field(default_factory=dict)

    @property
    def event_names(self) -> list[str]:
        triggering = [name for name, _ in self.triggers]
        return list(dict.fromkeys([*triggering, *(m.event for m in self.mappings.values())]))

    def __bool__(self) -> bool:
        return bool(self.timetable or self.is_decoded or self.triggers or self.mappings)


def find_pulse_sources(
    protocol: Protocol, chip: ChipSettings | None = None
) -> dict[str, PulseSources]:
    """Return the sources of each stimulus, excluding edits that `fire` it.

    `chip` overrides `protocol.chip`.
    """
    chip, drives = chip or protocol.chip, getattr(protocol.cursor, "drives", ())
    sources = {}
    for name, stimulus in chip.stimuli.items():
        sources[name] = PulseSources(protocol.timetables.get(name), name in drives)
        if stimulus.trigger is not None:
            sources[name].triggers.append((stimulus.trigger, ()))
    for rule in chip.rules.values():
        for name in rule.stimuli if rule.action == "trigger" else ():
            sources[name].triggers.append((rule.event, rule.conditions))
    for name, mapping in chip.mappings.items():
        sources[mapping.stimulus].mappings[name] = mapping
    return sources


class ConditionSchedule:
    """The chip's timed conditions over the first `duration_s` of a run.

    `stop_s` is the end of the last one, when all stimulation stops, or infinity. A sequence is
    truncated at `_MAX_CONDITION_STEPS`, and `is_complete` is then false.
    """

    def __init__(self, chip: ChipSettings, duration_s: float) -> None:
        self.spans_s: list[tuple[str, float, float]] = []
        self.stop_s = math.inf
        names, jump_counts = list(chip.conditions), Counter[str]()
        index, time_s = 0, 0.0
        while names and time_s < duration_s and len(self.spans_s) < _MAX_CONDITION_STEPS:
            name = names[index]
            condition = chip.conditions[name]
            self.spans_s.append((name, time_s, time_s := time_s + condition.duration_s))
            if condition.next is not None and jump_counts[name] != condition.repeats:
                jump_counts[name] += 1
                index = names.index(condition.next)
            else:
                jump_counts[name] = 0
                index += 1
            if index == len(names):
                self.stop_s = time_s
                break
        self.is_complete = len(self.spans_s) < _MAX_CONDITION_STEPS

    def compute_active_fraction(
        self, conditions: tuple[str, ...], start_s: float, stop_s: float
    ) -> float:
        """Return the fraction of `start_s` to `stop_s` spent in `conditions`; 1 if it is empty."""
        if not conditions:
            return 1.0
        if not self.is_complete and stop_s > self.spans_s[-1][2]:
            start_s, stop_s = 0.0, self.spans_s[-1][2]
        overlaps_s = (
            max(0.0, min(stop_s, end_s) - max(start_s, begin_s))
            for name, begin_s, end_s in self.spans_s
            if name in conditions
        )
        return sum(overlaps_s) / (stop_s - start_s)
