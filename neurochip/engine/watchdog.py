"""Detects NaN, infinity and excessive firing rates, and reports the object and the time."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import brian2 as b2
import numpy as np
from brian2.codegen.translation import get_identifiers_recursively

from neurochip.common.errors import DivergenceError
from neurochip.engine.frontend import brian

NEURON_CHECK_TICKS = 20
SYNAPSE_CHECK_TICKS = 10_000  # synapses are numerous, and a NaN soon propagates to a neuron
RATE_WINDOW_TICKS = 1000
MAX_RATE_HZ = 1000.0  # our assumption: no biological population sustains this rate


@dataclass(frozen=True)
class WatchedVariable:
    """A variable that must not be NaN, nor infinite if an equation integrates it."""

    group: Any
    name: str
    is_integrated: bool
    period_ticks: int

    def find_invalid_items(self) -> np.ndarray:
        """Return the indices of the invalid values."""
        values = brian.array_of(self.group, self.name)
        return np.flatnonzero(~np.isfinite(values) if self.is_integrated else np.isnan(values))


class Watchdog:
    """Divergence checks at fixed ticks, independent of how a run is split into calls."""

    def __init__(self, objects: Sequence[Any], tick_s: float, max_rate_hz: float) -> None:
        self._tick_s = tick_s
        groups = [o for o in objects if isinstance(o, b2.NeuronGroup | b2.Synapses) and o.active]
        self.variables = [watched for group in groups for watched in _list_watched_variables(group)]
        self.groups = [group for group in groups if _has_state_dependent_threshold(group)]
        self.spike_counts = np.zeros(len(self.groups), dtype=np.int64)
        """The spike count of each group in the current window, which the engine increments."""
        # A coarse clock cannot reach the default limit, so the limit there is 0.9 spikes per step.
        steps_s = np.array([group.clock.dt_ for group in self.groups])
        rates_hz = max_rate_hz * np.minimum(1, 0.9 / (steps_s * MAX_RATE_HZ))
        self.limits = rates_hz * [len(group) for group in self.groups] * RATE_WINDOW_TICKS * tick_s

    def check_divergence(self, tick: int) -> None:
        """Raise `DivergenceError` if a check due at `tick` fails. Call `Engine.sync` first."""
        time_text = f"t = {tick * self._tick_s:.9g} s"
        for watched in self.variables:
            if tick % watched.period_ticks == 0 and len(indices := watched.find_invalid_items()):
                value = brian.array_of(watched.group, watched.name)[indices[0]]
                raise DivergenceError(
                    f"The network diverged: '{watched.group.name}.{watched.name}' is {value} at "
                    f"index {indices[0]} by {time_text}. Check the equations and the weights, "
                    "or use a smaller dt or a more stable integration method."
                )
        if tick % RATE_WINDOW_TICKS == 0:
            window_s = RATE_WINDOW_TICKS * self._tick_s
            for index in np.flatnonzero(self.spike_counts > self.limits):
                group = self.groups[index]
                rate_hz = self.spike_counts[index] / len(group) / window_s
                raise DivergenceError(
                    f"The network diverged: '{group.name}' fires above the rate limit. Its cells "
                    f"met '{group.events['spike']}' at {rate_hz:.0f} spikes/s each in the "
                    f"{window_s:g} s before {time_text}. Reduce the excitation, add a refractory "
                    "period or, if this rate is intended, increase max_rate_hz (for a custom "
                    "network in a protocol, tissue.max_rate)."
                )
            self.spike_counts[:] = 0


def _list_watched_variables(group: Any) -> list[WatchedVariable]:
    period_ticks = SYNAPSE_CHECK_TICKS if isinstance(group, b2.Synapses) else NEURON_CHECK_TICKS
    candidates = [
        WatchedVariable(group, name, name in group.equations.diff_eq_names, period_ticks)
        for name, variable in brian.get_owned_variables(group).items()
        if np.dtype(variable.dtype).kind == "f"
        and not variable.constant
        and name not in ("lastspike", "lastupdate")
    ]
    # A parameter that starts as NaN is a placeholder, not a divergence.
    return [item for item in candidates if item.is_integrated or not len(item.find_invalid_items())]


def _has_state_dependent_threshold(group: Any) -> bool:
    """Return whether spikes depend on the state of `group`, not only on time or a given rate."""
    condition = getattr(group, "events", {}).get("spike")
    if not isinstance(condition, str):
        return False
    if not group.event_codes.get("spike") and group._refractory is False:
        return False  # without reset or refractoriness, it triggers in every suprathreshold step
    names = get_identifiers_recursively([condition], group.variables)
    if "rand" in names:
        return bool(names & group.equations.diff_eq_names)
    stored = group.equations.diff_eq_names | group.equations.parameter_names
    return any(not group.variables[name].constant for name in names & stored)
