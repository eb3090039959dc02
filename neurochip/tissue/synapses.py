"""Creates the Brian2 synapses of the built-in tissues."""

from typing import Any

import brian2 as b2


def create_synapses(
    name: str, source: b2.Group, target: b2.Group, pairs: tuple[Any, ...], **options: Any
) -> b2.Synapses:
    """Return synapses on the clock of `source`. `pairs` is (source indices, target indices).

    `options` are keyword arguments of `brian2.Synapses`.
    """
    synapses = b2.Synapses(source, target, clock=source.clock, name=name, **options)
    synapses.connect(i=pairs[0], j=pairs[1], namespace={})  # avoids name-conflict warnings
    return synapses
