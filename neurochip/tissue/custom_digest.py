"""Digests of a user's built network, and the external names that its model code uses."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

import brian2 as b2
from brian2.core.variables import ArrayVariable, Constant, Subexpression, Variable
from brian2.groups.group import CodeRunner
from brian2.groups.neurongroup import SubexpressionUpdater
from brian2.synapses.synapses import SummedVariableUpdater
from brian2.utils.stringtools import get_identifiers

from neurochip.common.source_digest import DIGEST_LENGTH
from neurochip.common.value_digest import ValueHasher

# The attributes in which Brian2's classes hold model code.
_CODE_ATTRIBUTES = (
    *("equations", "event_driven", "events", "event_codes"),
    *("_refractory", "code", "_rates"),
)
# Their `abstract_code` is complete at construction. Other classes generate theirs in a run.
_FIXED_CODE_CLASSES = (CodeRunner, b2.PoissonInput, SubexpressionUpdater, SummedVariableUpdater)
_SETTING_ATTRIBUTES = (
    *("name", "when", "order", "active", "source", "target", "start", "stop", "event", "prepost"),
    *("method_choice", "method_options", "function", "_rate", "N"),
)


def list_external_names(item: b2.BrianObject) -> set[str]:
    """Return the identifiers in `item`'s model code that are not variables of its group."""
    identifiers = set().union(*map(get_identifiers, _iter_code(item)))
    return identifiers.difference(getattr(_get_owner(item), "variables", ()))


def list_unresolved_names(item: b2.BrianObject) -> set[str]:
    """Return the external names that the `namespace` of `item`'s group does not define."""
    return list_external_names(item).difference(_get_namespace(item))


def compute_network_digests(network: b2.Network, namespace: Mapping[str, Any]) -> dict[str, str]:
    """Return a digest for each top-level object of `network`, by name.

    It covers model code, the values and functions that the code names, state arrays, connectivity,
    clocks and scheduling. Call it before an engine opens the network.
    """
    hasher = ValueHasher(_describe_brian_value)
    settings = network.schedule, float(network.t_), b2.prefs["core.default_float_dtype"]
    common = hasher.compute_digest([settings, b2.prefs["legacy.refractory_timing"]])
    digests: dict[str, Any] = defaultdict(lambda: hashlib.sha256(common))
    for root in sorted(network.objects, key=lambda item: item.name):
        for item in sorted(_iter_contained(root), key=lambda item: item.name):
            digests[root.name].update(hasher.compute_digest(_list_object_parts(item, namespace)))
    return {name: digest.hexdigest()[:DIGEST_LENGTH] for name, digest in digests.items()}


def _iter_contained(item: b2.BrianObject) -> Iterator[b2.BrianObject]:
    yield item
    for child in item.contained_objects:
        yield from _iter_contained(child)


def _get_owner(item: b2.BrianObject) -> b2.BrianObject:
    return item.group if isinstance(item, CodeRunner) else item


def _get_namespace(item: b2.BrianObject) -> Mapping[str, Any]:
    return getattr(_get_owner(item), "namespace", None) or {}


def _iter_code(item: b2.BrianObject) -> Iterator[str]:
    attributes = vars(item)
    values = [attributes.get(name) for name in _CODE_ATTRIBUTES]
    if type(item) in _FIXED_CODE_CLASSES:
        lines = item.abstract_code.splitlines()
        values += sorted(lines) if isinstance(item, SubexpressionUpdater) else lines
    for value in values:
        if isinstance(value, b2.Equations):
            yield from sorted(f"{equation} {equation.var_type}" for equation in value.values())
        elif isinstance(value, dict):
            yield from sorted(f"{event}: {code}" for event, code in value.items())
        elif isinstance(value, str):
            yield value
        elif isinstance(value, b2.Quantity):
            yield repr(float(value.sum()))


def _list_object_parts(item: b2.BrianObject, namespace: Mapping[str, Any]) -> list[Any]:
    code = list(_iter_code(item))
    functions = {name: function.pyfunc for name, function in b2.DEFAULT_FUNCTIONS.items()}
    scopes = _get_namespace(item), namespace, b2.DEFAULT_CONSTANTS, functions
    identifiers = sorted(list_external_names(item))
    values = [[scope[name] for scope in scopes if name in scope][:1] for name in identifiers]
    attributes = vars(item)
    settings = [attributes.get(name, attributes.get(f"_{name}")) for name in _SETTING_ATTRIBUTES]
    variables: Any = attributes.get("variables") or {}
    # Brian2 adds auxiliary variables in a run, and a builder may have made one.
    contents = [
        (name, variables.indices[name], variable, _get_variable_value(item, variable))
        for name, variable in sorted(variables.items())
        if not isinstance(variable, Variable) or type(variable).__name__ != "AuxiliaryVariable"
    ]
    return [type(item), item.clock, code, values, settings, contents]


def _get_variable_value(item: b2.BrianObject, variable: Any) -> Any:
    if isinstance(variable, Constant):
        return variable.value
    if isinstance(variable, Subexpression):
        return variable.expr
    is_owned = isinstance(variable, ArrayVariable) and variable.owner.id == item.id
    return variable.get_value() if is_owned else None


def _describe_brian_value(value: Any) -> list[Any] | None:
    if isinstance(value, b2.BrianObject):
        return [value.name]
    if isinstance(value, b2.core.clocks.BaseClock):
        arrays = sorted(value.variables.items())
        return [(name, v.get_value()) for name, v in arrays if isinstance(v, ArrayVariable)]
    if isinstance(value, Variable):
        return [value.name, getattr(value.owner, "name", None), repr(value.dim)]
    if isinstance(value, b2.Function):
        implementations = value.implementations._implementations
        code = [implementations[key]._code for key in implementations if isinstance(key, str)]
        return [value.pyfunc, code]
    if isinstance(value, b2.Network | b2.core.clocks.DefaultClockProxy):
        return [type(value).__name__]
    return None
