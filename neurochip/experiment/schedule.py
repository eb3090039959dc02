"""The ticks of a protocol at which the simulation stops for an action in Python."""

from enum import IntEnum
from typing import NamedTuple

from neurochip.schema.estimates import storage
from neurochip.schema.protocol import Protocol


class ActionKind(IntEnum):
    """Actions at one tick run in this order, so a phase ends before the next begins."""

    CALIBRATE = 0
    STORE_SUMMARY = 1
    STORE_FULL_SUMMARY = 2
    END_EXCERPT = 3
    LIMIT_SPIKE_LOG = 4
    BEGIN_PHASE = 5


# From the start of each phase.
_DELAY_TICKS = {
    ActionKind.END_EXCERPT: storage.EXCERPT_TICKS,
    ActionKind.LIMIT_SPIKE_LOG: storage.ALL_SPIKES_TICKS,
}


class ScheduledAction(NamedTuple):
    tick: int
    kind: ActionKind
    phase: str = ""


def build_schedule(protocol: Protocol) -> set[ScheduledAction]:
    spans = protocol.spans
    edges = {0, *(span.stop for span in spans.values())}
    summary_ticks = set(range(0, max(edges), storage.compute_summary_ticks(protocol))) - edges
    actions = {ScheduledAction(tick, ActionKind.STORE_SUMMARY) for tick in summary_ticks}
    actions |= {ScheduledAction(tick, ActionKind.STORE_FULL_SUMMARY) for tick in edges}
    if protocol.calibration_ticks:
        actions.add(ScheduledAction(protocol.calibration_ticks, ActionKind.CALIBRATE))
    for name, span in spans.items():
        actions.add(ScheduledAction(span.start, ActionKind.BEGIN_PHASE, name))
        for kind, delay_ticks in _DELAY_TICKS.items():
            actions.add(ScheduledAction(min(span.start + delay_ticks, span.stop), kind))
    return actions
