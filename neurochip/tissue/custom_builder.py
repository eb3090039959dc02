"""Loads and calls the user's function that builds a network."""

import contextlib
import inspect
import re
import sys
from annotationlib import Format
from collections.abc import Iterator
from typing import Any

import brian2 as b2
from brian2.devices.device import RuntimeDevice
from brian2.units import allunits, stdunits

from neurochip.common.errors import SettingError
from neurochip.common.user_function import load_user_function
from neurochip.common.user_modules import track_read_files
from neurochip.tissue.custom_digest import compute_network_digests, list_unresolved_names
from neurochip.tissue.model import NetworkIdentity

_UNITS = vars(allunits) | vars(stdunits) | {"s": b2.second, "V": b2.volt, "uV": b2.uvolt}
_TOOL_IDS = (3, 4)  # the sys.monitoring IDs that no standard tool reserves
_QUANTITY = re.compile(r"([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)\s*(\w+)")


def call_builder(
    reference: str, raw_arguments: dict[str, Any], seed: int
) -> tuple[b2.Network, dict[str, Any], NetworkIdentity]:
    """Return the network, the namespace of its model code, and its identity."""
    with (
        _suppress_unused_warning_on_error(),
        track_read_files() as input_files,
        load_user_function("tissue.builder", reference) as (build, module_names),
    ):
        arguments = {key: _parse_argument(value) for key, value in raw_arguments.items()}
        if "seed" in inspect.signature(build, annotation_format=Format.FORWARDREF).parameters:
            arguments.setdefault("seed", seed)
        function = inspect.unwrap(build)
        with _capture_locals(function) as local_names:
            result = build(**arguments)
    network = result[0] if isinstance(result, tuple) and result else result
    if not isinstance(network, b2.Network):
        hint = f"it returned {type(result).__name__}; return a brian2.Network of all its objects"
        raise SettingError("tissue.builder", reference, hint)
    if not isinstance(b2.get_device(), RuntimeDevice):
        b2.BrianLogger.suppress_name("unused_brian_object")
        hint = "it selects a standalone device; remove its `set_device` call"
        raise SettingError("tissue.builder", reference, hint)
    for item in network.sorted_objects:
        # Mark each object as used, as a run does, or Brian2 warns of it after a later error.
        item._network = item._network or network.id
    # Brian2 would warn of each other local that has the name of a model variable, such as `i`.
    external_names = set().union(*map(list_unresolved_names, network.sorted_objects))
    namespace = getattr(function, "__globals__", module_names) | {
        name: value for name, value in local_names.items() if name in external_names
    }
    digests = compute_network_digests(network, namespace)
    return network, namespace, NetworkIdentity(digests, input_files)


@contextlib.contextmanager
def _capture_locals(function: Any) -> Iterator[dict[str, Any]]:
    """Yield a dict that receives the local variables of `function` as it returns.

    Brian2 would resolve names in these if the function called `run` itself.
    """
    local_names: dict[str, Any] = {}
    monitoring, code = sys.monitoring, getattr(function, "__code__", None)
    tool_id = next((index for index in _TOOL_IDS if monitoring.get_tool(index) is None), None)
    if code is None or tool_id is None:
        yield local_names
        return

    def record_locals(*_: object) -> None:
        local_names.update(sys._getframe(1).f_locals)

    monitoring.use_tool_id(tool_id, "neurochip")
    monitoring.register_callback(tool_id, monitoring.events.PY_RETURN, record_locals)
    monitoring.set_local_events(tool_id, code, monitoring.events.PY_RETURN)
    try:
        yield local_names
    finally:
        monitoring.free_tool_id(tool_id)


def _parse_argument(value: Any) -> Any:
    match = _QUANTITY.fullmatch(value.strip()) if isinstance(value, str) else None
    unit = match and _UNITS.get(re.sub("^[\N{MICRO SIGN}\N{GREEK SMALL LETTER MU}]", "u", match[2]))
    return float(match[1]) * unit if match and isinstance(unit, b2.Unit) else value


@contextlib.contextmanager
def _suppress_unused_warning_on_error() -> Iterator[None]:
    """Suppress Brian2's warnings of unused objects if the block raises an exception."""
    try:
        yield
    except Exception:
        b2.BrianLogger.suppress_name("unused_brian_object")
        raise
