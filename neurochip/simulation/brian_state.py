"""A private copy of Brian2's global state for each network."""

import contextlib
from collections.abc import Iterator
from typing import Any

import brian2 as b2
from brian2.core.functions import DEFAULT_CONSTANTS, DEFAULT_FUNCTIONS
from brian2.core.names import Nameable
from brian2.core.tracking import InstanceFollower, InstanceTrackerSet
from brian2.devices.device import RuntimeDevice, all_devices, runtime_device

from neurochip.common.seeded_globals import SeededGlobals

# `brian2.devices.device` is also the name of a proxy object, so the module is reached this way.
_DEVICE_GLOBALS = b2.get_device.__globals__
_REGISTRIES = (DEFAULT_CONSTANTS, DEFAULT_FUNCTIONS, b2.StateUpdateMethod.stateupdaters)
_MODEL_PREFERENCES = ("core.", "legacy.")
DEFAULT_DT = 0.1 * b2.ms


class BrianState:
    """The device, default clock, preferences, registries, magic scope and random generators.

    They start at Brian2's defaults, except that the caller's logging preferences and registered
    functions carry over. What a builder changes stays in force for its own network only.

    A user's `builder` also gets the model preferences of `brian_preferences` files. One in
    `__main__`, which cannot be executed again, gets the caller's, and its `defaultclock.dt`.
    """

    def __init__(self, seed: int, builder: str = "") -> None:
        self._random = SeededGlobals(seed)
        defaults = {
            f"{category}.{name}": preference.default
            for category, (preferences, _) in b2.prefs.pref_register.items()
            for name, preference in preferences.items()
            if category != "logging"
        }
        is_in_caller = builder.startswith("__main__:")
        self._initial_dt = b2.defaultclock.dt if is_in_caller else DEFAULT_DT
        if builder:
            inherited = b2.prefs.prefs if is_in_caller else b2.prefs.backup_prefs
            defaults |= {k: v for k, v in inherited.items() if k.startswith(_MODEL_PREFERENCES)}
        # Each entry is an object, the name of one of its attributes, and the inactive value.
        self._attributes: list[tuple[Any, str, Any]] = [
            (b2.BrianObject, "_scope_current_key", b2.BrianObject._scope_current_key),
            *((device, "defaultclock", None) for device in all_devices.values()),
        ]
        self._mappings: list[tuple[dict[str, Any], dict[str, Any]]] = [
            (b2.prefs.prefs, b2.prefs.prefs | defaults),
            *((registry, dict(registry)) for registry in _REGISTRIES),
        ]
        self._devices: dict[str, Any] = {"active_device": runtime_device, "previous_devices": []}

    @contextlib.contextmanager
    def activate_state(self) -> Iterator[None]:
        """Make this state Brian2's global state, and restore the caller's on exit."""
        device: RuntimeDevice = runtime_device
        buffer_indices = device.rand_buffer_index.copy(), device.randn_buffer_index.copy()
        self._swap_globals()
        try:
            if device.defaultclock is None:
                device.defaultclock = b2.Clock(dt=self._initial_dt, name="defaultclock")
            with self._random.activate_state():
                yield
        finally:
            self._swap_globals()
            device.rand_buffer_index[:], device.randn_buffer_index[:] = buffer_indices

    def _swap_globals(self) -> None:
        for index, (owner, name, value) in enumerate(self._attributes):
            self._attributes[index] = owner, name, getattr(owner, name)
            setattr(owner, name, value)
        for index, (mapping, contents) in enumerate(self._mappings):
            self._mappings[index] = mapping, dict(mapping)
            mapping.clear()
            mapping.update(contents)
        for name, value in self._devices.items():
            self._devices[name], _DEVICE_GLOBALS[name] = _DEVICE_GLOBALS[name], value


@contextlib.contextmanager
def reset_object_names() -> Iterator[None]:
    """Number unnamed objects as a new process would.

    Brian2 skips the names of all live objects, so in a second build `neurongroup_1` would be
    the group that was `neurongroup`, and an electrode would be placed in the wrong cells.
    """
    tracked = InstanceFollower.instance_sets
    existing, tracked[Nameable] = tracked[Nameable], InstanceTrackerSet()
    try:
        yield
    finally:
        created, tracked[Nameable] = tracked[Nameable], existing
        for item in [reference() for reference in created.copy()]:
            if item is not None:
                existing.add(item)
