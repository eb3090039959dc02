"""The base class of loop components, and the interfaces through which they access a run."""

import typing
from collections.abc import Callable, Mapping
from typing import Any

from numpy.typing import NDArray

from neurochip.common.snapshot import Snapshot, extract_snapshot, merge_snapshots
from neurochip.schema.protocol import Phase, Protocol

if typing.TYPE_CHECKING:  # imports Numba
    from neurochip.simulation import Simulation, SimulationBlock


class ControlPolicy(typing.Protocol):
    """The members of a `ControlCondition` that components read."""

    allows_tuning: bool
    replayed_stimuli: tuple[str, ...]

    def is_learning_allowed(self, phase: Phase) -> bool: ...
    def get_yoked_rewards_s(self, protocol: Protocol, phase: Phase) -> NDArray[Any] | None: ...


class LoopContext(typing.Protocol):
    """The members of an `Experiment` that components and controls use."""

    seed: int
    simulation: Simulation
    initial_protocol: Protocol
    protocol: Protocol
    phase_name: str
    components: list[LoopComponent]
    on_block: list[Callable[[SimulationBlock], None]]

    @property
    def control(self) -> ControlPolicy: ...
    @property
    def phase(self) -> Phase: ...
    @property
    def is_calibrating(self) -> bool: ...
    def script(self) -> Protocol: ...
    def store_rows(self, stream: str, rows: NDArray[Any]) -> None: ...
    def update_metadata(self, **metadata: Any) -> None: ...


class LoopComponent:
    """Python code that runs once per frame. `create_components` builds it before the first tick."""

    def __init__(self, context: LoopContext) -> None:
        self.context = context

    def begin_phase(self) -> None:
        """Handle the start of a phase, after the simulation has been configured for it."""

    def process_frame(self) -> None:
        """Handle the end of a control period. A phase that starts at this tick has begun."""

    def check_edit(self, protocol: Protocol) -> None:
        """Raise `SettingError` if the component cannot continue with `protocol`; change nothing."""

    def apply_edit(self, old: Protocol) -> None:
        """Handle an edit that has replaced `old` with `context.protocol`."""

    def set_seed(self, seed: int) -> None:
        """Switch to the random streams of `seed`, for the `replay` control."""

    def snapshot(self) -> Snapshot:
        """Return a copy of all state, including random streams, as arrays with no objects."""
        return {}

    def restore(self, snapshot: Snapshot) -> None:
        """Restore `snapshot`. `context.protocol` and `context.phase` are restored already."""


class CompositeComponent(LoopComponent):
    """A component whose state is that of its `children`, and the last row of its stream."""

    children: dict[str, Any]  # by snapshot key
    last_row: NDArray[Any]

    def snapshot(self) -> Snapshot:
        return snapshot_children(self.children, latest=self.last_row.copy())

    def restore(self, snapshot: Snapshot) -> None:
        restore_children(self.children, snapshot)
        self.last_row[:] = snapshot["latest"]


def find_component[Component](context: LoopContext, component_type: type[Component]) -> Component:
    """Return the component of `component_type`, which the protocol must have."""
    return next(item for item in context.components if isinstance(item, component_type))


def snapshot_children(children: Mapping[str, Any], **arrays: NDArray[Any]) -> Snapshot:
    """Return one snapshot with that of each of `children` under its name, and `arrays`."""
    return merge_snapshots({name: child.snapshot() for name, child in children.items()}) | arrays


def restore_children(children: Mapping[str, Any], snapshot: Mapping[str, NDArray[Any]]) -> None:
    """Restore each of `children` from its part of a result of `snapshot_children`."""
    for name, child in children.items():
        child.restore(extract_snapshot(snapshot, name))
