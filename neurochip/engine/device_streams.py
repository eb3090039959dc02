"""Stores the engine's random streams between the runs of a script."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from neurochip.engine.frontend.brian import pack_random_state

if TYPE_CHECKING:
    from neurochip.engine.compiled import CompiledEngine


class _RunnerState(NamedTuple):
    name: str
    counters: dict[int, int]
    is_restored: bool = False


class DeviceStreams:
    """Stream counters, so that each object's streams continue from its previous run.

    New streams are seeded from NumPy's global generator, which is the one that Brian2 uses. If
    other code has changed that generator between two runs, such as `numpy.random.seed`, all
    streams are seeded again.
    """

    def __init__(self) -> None:
        self._runners: dict[Any, _RunnerState] = {}  # by the runner's id, most recent last
        self._numpy_state = b""

    def clear_streams(self) -> None:
        self._runners = {}

    def load_counters(self, engine: CompiledEngine) -> None:
        """Set the counters of `engine` before a run."""
        if self._numpy_state != pack_random_state().tobytes():
            self.clear_streams()
        counters = {runner: self._pop_counters(runner) for runner in engine.runner_streams}
        if any(counters[key].keys() != engine.runner_streams[key].keys() for key in counters):
            engine.set_seed(int(np.random.randint(2**63, dtype=np.int64)))  # noqa: NPY002
        for runner, streams in engine.runner_streams.items():
            for index in streams.keys() & counters[runner].keys():
                streams[index][0] = counters[runner][index]
        self._numpy_state = pack_random_state().tobytes()

    def save_counters(self, engine: CompiledEngine) -> None:
        """Record the counters of `engine` after a run."""
        for runner, streams in engine.runner_streams.items():
            counters = {index: stream.item() for index, stream in streams.items()}
            self._runners[runner.id] = _RunnerState(runner.name, counters)

    def get_state(self) -> dict[str, Any]:
        """Return the state as built-in types, which `Network.store` may pickle."""
        runners = {key: (state.name, state.counters) for key, state in self._runners.items()}
        return {"runners": runners, "numpy_state": self._numpy_state}

    def set_state(self, state: dict[str, Any]) -> None:
        self._numpy_state = state.get("numpy_state", b"")
        self._runners = {
            key: _RunnerState(name, counters, is_restored=True)
            for key, (name, counters) in state.get("runners", {}).items()
        }

    def _pop_counters(self, runner: Any) -> dict[int, int]:
        key = runner.id
        if key not in self._runners:  # a state from a file applies to objects of the same name
            for candidate, state in self._runners.items():
                if state.is_restored and state.name == runner.name:
                    key = candidate
        return self._runners.pop(key).counters if key in self._runners else {}
