"""The Brian2 device "neurochip", on which `run` in an existing script uses the compiled engine."""

import gc
import sys
import time
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import brian2 as b2
import numpy as np
from brian2.core.namespace import get_local_namespace
from brian2.core.network import TextReport
from brian2.devices.device import RuntimeDevice, all_devices

from neurochip.engine.device_streams import DeviceStreams
from neurochip.engine.frontend import memory_check
from neurochip.engine.watchdog import MAX_RATE_HZ

if TYPE_CHECKING:
    from neurochip.engine.compiled import CompiledEngine

_SLICE_S = 0.05  # wall time between checks for Ctrl-C, `stop()` and progress reports


class NeurochipDevice(RuntimeDevice):
    """Brian2's NumPy runtime with a compiled `run`, and the options `max_rate_hz` and `threads`."""

    def __init__(self) -> None:
        super().__init__()
        self.source = ""
        """The generated code of the latest run."""
        self.compiled_ticks = 0
        """The number of ticks that the compiled engine has run on this device."""
        self._streams = DeviceStreams()

    def seed(self, seed: int | None = None) -> None:
        super().seed(seed)
        self._streams.clear_streams()

    def get_random_state(self) -> dict[str, Any]:
        return super().get_random_state() | {"neurochip_streams": self._streams.get_state()}

    def set_random_state(self, state: dict[str, Any]) -> None:
        super().set_random_state(state)
        self._streams.set_state(state.get("neurochip_streams", {}))

    def code_object_class(self, codeobj_class: Any = None, fallback_pref: str = "") -> Any:
        return super().code_object_class(codeobj_class or b2.NumpyCodeObject)

    def add_array(self, var: Any) -> None:
        memory_check.check_array_memory(var)
        super().add_array(var)

    def code_object(self, **request: Any) -> Any:
        memory_check.check_connect_memory(request)
        return super().code_object(**request)

    @b2.check_units(duration=b2.second, report_period=b2.second)
    def network_run(
        self,
        network: b2.Network,
        duration: b2.Quantity,
        report: Any = None,
        report_period: b2.Quantity = 10 * b2.second,
        namespace: Mapping[str, Any] | None = None,
        profile: bool | None = None,
        level: int = 0,
    ) -> None:
        from neurochip.engine.compiled import CompiledEngine

        if duration < 0:
            raise ValueError(
                f"Function 'run' expected a non-negative duration but got '{duration}'"
            )
        if b2.prefs["logging.warn_for_unused_objects"]:
            gc.collect()  # Brian2 warns when it deletes an object that is in no network
        if not network.sorted_objects:
            return
        reporter = _create_reporter(report)
        report_period_s = np.inf if report is None else float(report_period)
        if profile is None:
            profile = self.build_options.get("profile", False)
        if namespace is None:
            namespace = get_local_namespace(level=level + 3)
        max_rate_hz = self.build_options.get("max_rate_hz", MAX_RATE_HZ)
        engine = CompiledEngine(
            network,
            0,
            None,
            namespace,
            max_rate_hz,
            float(duration),
            profile,
            self.build_options.get("threads"),
        )
        self._streams.load_counters(engine)
        self.source = engine.source
        end_s, first_tick = float(network.t + duration), engine.tick
        b2.Network._globally_running = True
        try:
            is_complete = self._run_slices(engine, duration, reporter, report_period_s)
        finally:
            b2.Network._globally_running = False
            engine.close()
            self._streams.save_counters(engine)
            self.compiled_ticks += engine.tick - first_tick
        if is_complete:
            network.t_ = end_s
        for item in network.sorted_objects:
            if isinstance(item, b2.Group):
                item._check_for_invalid_states()
        network.after_run()
        network._profiling_info = None
        if profile:
            network._profiling_info = [
                (item.name, engine.seconds_by_object[item.name] * b2.second)
                for item in network.sorted_objects
                if item.active
            ]

    def _run_slices(
        self, engine: CompiledEngine, duration: b2.Quantity, reporter: Any, report_period_s: float
    ) -> bool:
        """Run for `duration` in interruptible slices, and return whether the run completed."""
        network, started_s = engine.network, time.perf_counter()
        start, now_s = network.t, network.t_
        start_s, end_s = now_s, float(start + duration)
        limit_s = float(np.inf if self._maximum_run_time is None else self._maximum_run_time)
        ticks, wall_s, reported_s, fraction = 1, 0.0, 0.0, float(now_s >= end_s)
        reporter(0.0 * b2.second, 0.0, start, duration)
        while now_s < end_s and wall_s <= limit_s:
            if network._stopped or b2.Network._globally_stopped:
                break
            now_s = min(end_s, (engine.tick + ticks) * engine.tick_s)
            engine.run_until(now_s)
            slice_s = time.perf_counter() - started_s - wall_s
            wall_s += slice_s
            ticks = ticks * 2 if slice_s < _SLICE_S else max(ticks // 2, 1)
            fraction = (now_s - start_s) / (end_s - start_s)
            if wall_s > reported_s + report_period_s and now_s < end_s:
                engine.sync()  # a callback may read monitors and clocks
                reporter(wall_s * b2.second, fraction, start, duration)
                reported_s = wall_s
        self._last_run_time, self._last_run_completed_fraction = wall_s, fraction
        if report_period_s < np.inf:
            engine.sync()
        reporter(wall_s * b2.second, fraction, start, duration)
        return now_s >= end_s


def _create_reporter(report: Any) -> Callable[..., None]:
    if report is None or callable(report):
        return report or (lambda *progress: None)
    streams = {"text": sys.stdout, "stdout": sys.stdout, "stderr": sys.stderr}
    if isinstance(report, str) and report in streams:
        return TextReport(streams[report])
    error = ValueError if isinstance(report, str) else TypeError
    raise error(f"report = {report!r}: use 'text', 'stdout', 'stderr' or a function.")


def register_device() -> None:
    all_devices.setdefault("neurochip", NeurochipDevice())
