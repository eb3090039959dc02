"""Compiled stages that convert motor-unit firings to force.

A firing starts a twitch (t / T) exp(1 - t / T). A unit's twitches add, and their sum saturates
toward the tetanic force. The unit fatigues in proportion to that activation, and recovers at a
constant rate.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from neurochip.common.jit import kernel, stage
from neurochip.common.records import create_dtype

STEP_MS = 1.0  # twitches last tens of ms, so they are advanced on every tenth tick
TICKS_PER_STEP = 10
TWITCH_TO_TETANUS = 0.2  # assumed
STIMULUS_DELAY_STEPS = 2  # from a pulse in the muscle, as for its M-wave

_SATURATION = 1 / TWITCH_TO_TETANUS**2 - 1
_MIN_TWITCH_SUM = 1e-12  # a twitch would otherwise decay into subnormal numbers, which are slow

CONTROL = create_dtype(("is_on ticks slot", "i8"))


class MuscleState(NamedTuple):
    """The compiled muscles' state. Arrays from `rise` on have one value per motor unit."""

    control: NDArray[Any]
    unit_of_cell: NDArray[np.int64]  # -1 unless the cell is a motoneuron
    arriving: NDArray[np.float64]  # ring buffer of delayed firings, steps x units
    rise: NDArray[np.float64]
    twitches: NDArray[np.float64]  # summed twitches, in units of one twitch's peak
    activation: NDArray[np.float64]  # fraction of the tetanic force
    capacity: NDArray[np.float64]  # fraction of the rested force
    is_blocked: NDArray[np.bool_]
    delay_steps: NDArray[np.int64]
    step_fraction: NDArray[np.float64]  # `STEP_MS` divided by the twitch's time to peak
    decay: NDArray[np.float64]  # exp(-step_fraction)
    fatigue_rate: NDArray[np.float64]  # per step
    recovery_rate: NDArray[np.float64]


@stage
def fire_motoneuron(state: MuscleState, cell: int) -> None:
    """Queue a twitch for a spike of `cell`, if it is a motoneuron with an unblocked nerve."""
    unit = state.unit_of_cell[cell]
    if unit >= 0 and not state.is_blocked[unit]:
        _enqueue_firing(state, unit, state.delay_steps[unit])


@stage
def stimulate_unit(state: MuscleState, cell: int) -> None:
    """Queue a twitch of motoneuron `cell`'s unit for an intramuscular pulse, even if blocked."""
    _enqueue_firing(state, state.unit_of_cell[cell], STIMULUS_DELAY_STEPS)


@stage
def _enqueue_firing(state: MuscleState, unit: int, delay_steps: int) -> None:
    control = state.control[0]
    if control.is_on:
        state.arriving[(control.slot + delay_steps) % len(state.arriving), unit] = 1.0


@stage
def tick_muscles(state: MuscleState) -> None:
    """Count one tick, and advance twitches and fatigue on every `TICKS_PER_STEP`th."""
    control = state.control[0]
    control.ticks += control.is_on
    if control.ticks < TICKS_PER_STEP:
        return
    slot = np.uint64(control.slot)
    for unit in range(np.uint64(len(state.rise))):
        rise = state.rise[unit] + math.e * state.arriving[slot, unit]
        twitches = (state.twitches[unit] + state.step_fraction[unit] * rise) * state.decay[unit]
        is_active = twitches > _MIN_TWITCH_SUM
        state.arriving[slot, unit] = 0.0
        state.rise[unit] = rise * state.decay[unit] if is_active else 0.0
        state.twitches[unit] = twitches if is_active else 0.0
    for unit in range(np.uint64(len(state.rise))):
        twitches, capacity = state.twitches[unit], state.capacity[unit]
        state.activation[unit] = activation = twitches / math.sqrt(twitches**2 + _SATURATION)
        fatigue = state.fatigue_rate[unit] * activation * capacity
        state.capacity[unit] += state.recovery_rate[unit] * (1.0 - capacity) - fatigue
    control.ticks, control.slot = 0, (control.slot + 1) % len(state.arriving)


@kernel
def run_firings(
    state: MuscleState,
    ticks: NDArray[np.int64],
    cells: NDArray[np.int64],
    is_stimulated: bool,
    weights: NDArray[np.float64],
    out: NDArray[np.float64],
) -> None:
    """Advance one step per row of `out`, and write to it `weights` times the units' forces."""
    firing_index = 0
    for tick in range(len(out) * TICKS_PER_STEP):
        while firing_index < len(ticks) and ticks[firing_index] <= tick:
            if is_stimulated:
                stimulate_unit(state, cells[firing_index])
            else:
                fire_motoneuron(state, cells[firing_index])
            firing_index += 1
        tick_muscles(state)
        if state.control[0].ticks == 0:
            for row in range(len(weights)):
                total = 0.0
                for unit in range(len(state.rise)):
                    total += weights[row, unit] * state.activation[unit] * state.capacity[unit]
                out[tick // TICKS_PER_STEP, row] = total
