"""The interface of both engines, and snapshots of a network's state."""

import zlib
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

import brian2 as b2
import numpy as np
from numpy.typing import ArrayLike

from neurochip.common.errors import InputError
from neurochip.common.snapshot import Snapshot
from neurochip.engine.frontend import brian
from neurochip.engine.frontend.access_trap import get_array_without_trap
from neurochip.engine.watchdog import Watchdog

_CONNECTIVITY_NAMES = ("_synaptic_pre", "_synaptic_post", "delay")


class Engine(ABC):
    """Steps a prepared Brian2 network. `open_engine` creates one.

    Parameters
    ----------
    network
        The prepared network. Its neuron variables stay in Brian2's arrays.
    max_rate_hz
        The mean firing rate, in Hz, above which a group counts as diverged.

    Attributes
    ----------
    network
        The network.
    tick_s
        The time step of the fastest clock, in s.
    """

    def __init__(self, network: b2.Network, max_rate_hz: float) -> None:
        self.network = network
        self._objects = brian.sort_objects(network)
        self._clocks = brian.list_clocks(network)
        if not self._clocks or not brian.is_regular(self._clocks[0]):
            raise InputError("The network has no object with a regular clock. Add a group.")
        self.tick_s: float = self._clocks[0].dt_
        # Networks often share Brian2's default clock, so each engine has a copy of the time.
        self._time = {
            variable: variable.get_value().copy()
            for clock in self._clocks
            for variable in brian.get_owned_variables(clock).values()
        }
        self._timestep = self._time[self._clocks[0].variables["timestep"]]
        self._watchdog = Watchdog(self._objects, self.tick_s, max_rate_hz)

    @property
    def tick(self) -> int:
        """The number of steps that the fastest clock has completed."""
        return self._timestep.item()

    @abstractmethod
    def advance(self, ticks: int) -> int:
        """Run the network for a number of ticks.

        Parameters
        ----------
        ticks
            The number of steps of the fastest clock.

        Returns
        -------
        int
            The number of ticks completed, which is less than `ticks` only if the hook
            requested a stop.

        Raises
        ------
        DivergenceError
            If a variable becomes NaN or infinite, or a group exceeds the rate limit.
        InputError
            If the model's code raises an exception.
        """

    @abstractmethod
    def set_seed(self, seed: int) -> None:
        """Restart all random streams.

        Parameters
        ----------
        seed
            The seed from which the streams are derived.
        """

    def read(self, synapses: b2.Synapses, name: str) -> np.ndarray:
        """Return a copy of a synaptic variable.

        Parameters
        ----------
        synapses
            The object that stores the variable.
        name
            The name of the variable.

        Returns
        -------
        numpy.ndarray
            The values in SI units, in Brian2's order of synapses.

        Raises
        ------
        InputError
            If `synapses` stores no variable `name`.
        """
        return brian.array_of(synapses, name).copy()

    def write(self, synapses: b2.Synapses, name: str, values: ArrayLike) -> None:
        """Set a synaptic variable, with effect from the next tick.

        Parameters
        ----------
        synapses
            The object that stores the variable.
        name
            The name of the variable.
        values
            A scalar or one value per synapse, in SI units and in Brian2's order.

        Raises
        ------
        InputError
            If the variable does not exist, is read-only, or is a delay or a cell index.
        """
        variable = brian.get_variable(synapses, name)
        if variable.read_only or variable.name in _CONNECTIVITY_NAMES:
            raise InputError(f"'{synapses.name}.{name}' cannot change while an engine is open.")
        variable.get_value()[:] = values

    def sync(self) -> None:
        """Update Brian2's variables, monitors, spike queues and clocks from the engine's state."""
        for variable, values in self._time.items():
            variable.get_value()[:] = values
        self.network.t_ = self.tick * self.tick_s

    def snapshot(self) -> Snapshot:
        """Return a copy of all state.

        Returns
        -------
        Snapshot
            Arrays by key, including the random streams and the pending synaptic events.
        """
        self.sync()
        variables = self._get_variables()
        state = {key: get_array_without_trap(item).copy() for key, item in variables.items()}
        state |= {key: brian.get_pending_events(item) for key, item in self._get_pathways().items()}
        state |= {key: array.copy() for key, array in self._get_engine_state().items()}
        return state | {"wiring": self._compute_checksums()}

    def restore(self, snapshot: Mapping[str, np.ndarray]) -> None:
        """Replace all state with that of a snapshot.

        Parameters
        ----------
        snapshot
            A snapshot of this network or of an identically built one, from the same kind of
            engine.

        Raises
        ------
        InputError
            If the keys, group sizes, connectivity or delays of `snapshot` do not match.
        """
        variables, pathways = self._get_variables(), self._get_pathways()
        engine_state = self._get_engine_state()
        has_keys = set(snapshot) == {*variables, *pathways, *engine_state, "wiring"}
        if not (has_keys and np.array_equal(snapshot["wiring"], self._compute_checksums())):
            raise InputError(
                "The snapshot is from another network or engine. Build the network with the same "
                "settings and seed, and open it on the same engine."
            )
        for key, variable in variables.items():
            brian.overwrite_variable(variable, snapshot[key])
        for key, pathway in pathways.items():
            brian.set_pending_events(pathway, snapshot[key])
        for key, array in engine_state.items():
            array[...] = snapshot[key]
        self._read_clocks()
        self.network.t_ = self.tick * self.tick_s

    def _read_clocks(self) -> None:
        for variable, values in self._time.items():
            values[:] = variable.get_value()

    def _get_engine_state(self) -> Snapshot:
        """Return the live state arrays that are not Brian2 variables, by snapshot key."""
        return {"fired": self._watchdog.spike_counts}

    def _get_variables(self) -> dict[str, Any]:
        return {
            f"{index}.{name}": variable
            for index, item in enumerate([*self._objects, *self._clocks])
            for name, variable in brian.get_owned_variables(item).items()
            if name not in _CONNECTIVITY_NAMES
        }

    def _get_pathways(self) -> dict[str, Any]:
        return {
            f"{index}.in_flight": item
            for index, item in enumerate(self._objects)
            if isinstance(item, brian.SynapticPathway)
        }

    def _compute_checksums(self) -> np.ndarray:
        """Return the group sizes and the connectivity checksums, which a snapshot must match."""
        checksums = [len(item) for item in self._objects if isinstance(item, b2.SpikeSource)]
        for item in self._objects:
            owned = brian.get_owned_variables(item)
            arrays = (owned[name].get_value() for name in _CONNECTIVITY_NAMES if name in owned)
            checksums += [zlib.crc32(array.data) for array in arrays]
        return np.array(checksums, dtype=np.int64)
