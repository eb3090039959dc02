"""The `Wrist` class, which allocates and reads the state of the compiled muscles."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from neurochip.body.muscles import (
    CONTROL,
    STEP_MS,
    STIMULUS_DELAY_STEPS,
    TICKS_PER_STEP,
    MuscleState,
    run_firings,
)
from neurochip.body.settings import Body
from neurochip.common.errors import InputError, SettingError
from neurochip.common.population import Cells

_SAVED_FIELDS = "control", "arriving", "rise", "twitches", "activation", "capacity", "is_blocked"


def check_muscles(body: Body, muscle_names: Collection[str]) -> None:
    """Raise `SettingError` if `body` names a muscle that is not in `muscle_names`."""
    for name in body.muscles:
        if name not in muscle_names:
            available = f"its muscles are: {', '.join(muscle_names) or 'none'}"
            raise SettingError("body.muscles", name, f"the tissue has no such muscle; {available}")


class Wrist:
    """The motor units of a tissue's muscles, and their torque at the wrist.

    A unit's tetanic force is proportional to its size. Its twitch speed and endurance follow its
    size rank in its muscle, in equal ratios from the smallest unit to the largest.

    Parameters
    ----------
    cells
        The tissue's cells, whose `muscles` define the motor units.
    body
        The wrist's settings. With None, the units are not simulated until `update` is called.

    Attributes
    ----------
    muscles
        The muscle names, in the order of `forces` and `capacities`.

    Raises
    ------
    SettingError
        If `body` names a muscle that `cells` lacks.
    """

    def __init__(self, cells: Cells, body: Body | None = None) -> None:
        self.muscles = tuple(cells.muscles)
        edges = np.cumsum([0, *(len(muscle.motoneurons) for muscle in cells.muscles.values())])
        unit_count = edges[-1]
        self._force_fractions = np.zeros((len(self.muscles), unit_count))  # sum to 1 per muscle
        self._ranks = np.zeros(unit_count)
        self._torques = np.zeros((2, unit_count))
        unit_of_cell = np.full(len(cells), -1, np.int64)
        delay_steps = np.zeros(unit_count, np.int64)
        for k, muscle in enumerate(cells.muscles.values()):
            unit_indices = np.arange(edges[k], edges[k + 1])
            unit_of_cell[muscle.motoneurons] = unit_indices
            delay_steps[unit_indices] = np.round(np.divide(muscle.delay_ms, STEP_MS))
            self._force_fractions[k, unit_indices] = muscle.sizes / np.sum(muscle.sizes)
            by_size = unit_indices[np.argsort(muscle.sizes, kind="stable")]
            self._ranks[by_size] = np.linspace(0, 1, len(by_size))
        self.state = MuscleState(
            control=np.zeros(1, CONTROL),
            unit_of_cell=unit_of_cell,
            arriving=np.zeros((delay_steps.max(initial=STIMULUS_DELAY_STEPS) + 1, unit_count)),
            rise=np.zeros(unit_count),
            twitches=np.zeros(unit_count),
            activation=np.zeros(unit_count),
            capacity=np.ones(unit_count),
            is_blocked=np.zeros(unit_count, bool),
            delay_steps=delay_steps,
            step_fraction=np.zeros(unit_count),
            decay=np.zeros(unit_count),
            fatigue_rate=np.zeros(unit_count),
            recovery_rate=np.zeros(unit_count),
        )
        if body is not None:
            self.update(body)

    @property
    def torque(self) -> NDArray[np.float64]:
        """The torque toward flexion and radial deviation, in units of a muscle of strength 1."""
        return self._torques @ (self.state.activation * self.state.capacity)

    @property
    def forces(self) -> NDArray[np.float64]:
        """Each muscle's force, as a fraction of its rested maximum."""
        return self._force_fractions @ (self.state.activation * self.state.capacity)

    @property
    def capacities(self) -> NDArray[np.float64]:
        """Each muscle's current maximum force, as a fraction of its rested maximum."""
        return self._force_fractions @ self.state.capacity

    def update(self, body: Body) -> None:
        """Apply new settings between ticks, preserving twitches and fatigue.

        Parameters
        ----------
        body
            The new settings.

        Raises
        ------
        SettingError
            If `body` names a muscle that the tissue lacks.
        """
        check_muscles(body, self.muscles)
        state, ranks = self.state, self._ranks
        speed_ratio = body.slowest_twitch_ms / body.fastest_twitch_ms
        state.step_fraction[:] = STEP_MS / body.slowest_twitch_ms * speed_ratio**ranks
        state.decay[:] = np.exp(-state.step_fraction)
        endurance_s = (body.fatigue_s or np.inf) * body.endurance_ratio ** (1 - ranks)
        state.fatigue_rate[:] = STEP_MS / 1000 / endurance_s
        state.recovery_rate[:] = STEP_MS / 1000 / body.recovery_s
        state.control["is_on"] = 1
        self._torques[:] = 0
        for name, action in body.muscles.items():
            angle = np.radians(action.direction_deg)
            moment_arm = action.strength * np.array([np.cos(angle), np.sin(angle)])
            self._torques += np.outer(moment_arm, self._force_fractions[self.muscles.index(name)])

    def block_nerves(self, blocked: bool = True) -> None:
        """Block or unblock every motor nerve. Intramuscular pulses are unaffected.

        Parameters
        ----------
        blocked
            Whether motoneuron spikes are prevented from reaching the muscles.
        """
        self.state.is_blocked[:] = blocked

    def respond(
        self, times_s: ArrayLike, cells: ArrayLike, duration_s: float, *, stimulated: bool = False
    ) -> NDArray[np.float64]:
        """Simulate the muscles' response to motoneuron spikes, from the current state.

        Parameters
        ----------
        times_s
            The spike times from the start of this call, in s.
        cells
            The global index of each spike's motoneuron, broadcast against `times_s`.
        duration_s
            The simulated time, in s.
        stimulated
            Whether the times are intramuscular pulses that fire these motoneurons' units, which
            bypass the nerve's delay and block.

        Returns
        -------
        forces
            Milliseconds x muscles: the force at the end of each ms, as a fraction of the rested
            maximum.

        Raises
        ------
        InputError
            If the wrist has no `Body`, a cell is not a motoneuron, or a time is out of range.
        """
        times_s, cells = np.asarray(times_s, float), np.asarray(cells, np.int64)
        times_s, cells = map(np.ravel, np.broadcast_arrays(times_s, cells))
        if not self.state.control["is_on"].item():
            raise InputError("The wrist has no Body; pass `body` to Wrist or to `update`.")
        if not np.isin(cells, np.flatnonzero(self.state.unit_of_cell >= 0)).all():
            raise InputError("`cells` must contain only motoneurons of the muscles.")
        if not ((times_s >= 0) & (times_s < duration_s)).all():
            raise InputError(f"`times_s` must be from 0 to less than {duration_s:g} s.")
        order = np.argsort(times_s, kind="stable")
        ticks = np.round(times_s[order] * 1000 / STEP_MS * TICKS_PER_STEP).astype(np.int64)
        forces = np.zeros((round(duration_s * 1000 / STEP_MS), len(self.muscles)))
        run_firings(self.state, ticks, cells[order], stimulated, self._force_fractions, forces)
        return forces

    def snapshot(self) -> dict[str, NDArray[Any]]:
        """Return a copy of the twitch, fatigue and nerve-block state.

        Returns
        -------
        snapshot
            Named arrays for `restore`.
        """
        return {name: getattr(self.state, name).copy() for name in _SAVED_FIELDS}

    def restore(self, snapshot: Mapping[str, NDArray[Any]]) -> None:
        """Overwrite the state in place.

        Parameters
        ----------
        snapshot
            The result of `snapshot` on a wrist with the same muscles.
        """
        for name in _SAVED_FIELDS:
            getattr(self.state, name)[...] = snapshot[name]
