"""Splits a protocol into intervals in which no setting changes."""

import bisect
import contextlib
import itertools
from typing import NamedTuple

from neurochip.common.errors import SettingError
from neurochip.schema.edits import iter_edited_protocols
from neurochip.schema.protocol import Phase, Protocol, count_ticks
from neurochip.simulation import TICK_HZ


class ProtocolInterval(NamedTuple):
    """Ticks `start_tick` to `stop_tick` of one phase, and the `protocol` in effect then."""

    start_tick: int
    stop_tick: int
    phase_name: str
    phase_start_tick: int
    protocol: Protocol

    @property
    def phase(self) -> Phase:
        return self.protocol.phases[self.phase_name]

    @property
    def duration_s(self) -> float:
        return (self.stop_tick - self.start_tick) / TICK_HZ


def list_intervals(protocol: Protocol) -> list[ProtocolInterval]:
    """Return the non-empty intervals between phase boundaries and edits, in order of time."""
    edited_protocols: list[Protocol] = []
    # A recording may hold edits that never applied, such as those after a skipped phase's end.
    with contextlib.suppress(SettingError):
        for edited_protocol in iter_edited_protocols(protocol):
            edited_protocols.append(edited_protocol)
    edit_ticks = [count_ticks(edit.at_s) for edit in protocol.edits[: len(edited_protocols) - 1]]
    intervals = []
    for name, span in edited_protocols[-1].spans.items():
        boundaries = sorted({span.start, span.stop, *(t for t in edit_ticks if t in span)})
        for start, stop in itertools.pairwise(boundaries):
            current = edited_protocols[bisect.bisect_right(edit_ticks, start)]
            intervals.append(ProtocolInterval(start, stop, name, span.start, current))
    return intervals
