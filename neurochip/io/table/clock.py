"""Build a `Source` from a table's columns, on the clock of its time column."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from neurochip.common.errors import InputError
from neurochip.io.base.clock import Clock, fit_sample_clock
from neurochip.io.base.contract import Source
from neurochip.io.table import TextTable


def compute_clock(
    table: TextTable, times_s: NDArray[np.float64], nominal_rate_hz: float | None = None
) -> Clock:
    """Return the clock of `times_s`. If they are uneven, the error names the most deviant step."""
    clock = fit_sample_clock(lambda start, stop: times_s[start:stop], len(times_s), nominal_rate_hz)
    if clock.error_message:
        steps_s = np.diff(times_s)
        row = np.abs(steps_s - np.median(steps_s)).argmax() + 1
        raise InputError(
            f"'{table.path}', line {table.lines[row]}: the times are not evenly spaced "
            f"({times_s[row - 1]:.10g}, then {times_s[row]:.10g}); save one recording at one "
            "rate, with enough decimals"
        )
    return clock._replace(jumps=tuple(clock.jumps))


class ChannelBlock(NamedTuple):
    """Channels that are sampled on `clock`, as the columns of `values`."""

    names: Sequence[str]
    units: Sequence[str]
    values: NDArray[np.float64]
    clock: Clock
    notes: Sequence[str]

    def create_source(self) -> Source:
        def read_samples(start: int, stop: int, columns: list[int]) -> NDArray[np.float64]:
            return self.values[start:stop, columns]

        names, units, notes = list(self.names), list(self.units), tuple(self.notes)
        source = Source(names, len(self.values), read_samples, units=units, notes=notes)
        return self.clock.apply_to(source)
