"""A Gymnasium environment in which an external agent replaces a protocol's controller."""

from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
from numpy.typing import ArrayLike, NDArray

from neurochip.common.errors import InputError, SettingError
from neurochip.experiment.components.base import find_component
from neurochip.experiment.components.controller import Controller
from neurochip.experiment.components.sensors import Reading
from neurochip.experiment.experiment import Experiment
from neurochip.schema.controller_settings import TrackingGoal
from neurochip.schema.loader import ProtocolSource, read_document
from neurochip.schema.parser import apply_changes, parse_protocol
from neurochip.schema.protocol import count_ticks
from neurochip.schema.tuned_parameters import list_tuned_parameters
from neurochip.simulation import EngineName

type Vector = NDArray[np.float32]

# Observations are clipped to these bounds.
_MAX_COORDINATE, _MAX_RESPONSE_UV, _MAX_RATE_HZ = 10.0, 1e5, 2000.0


class NeurochipEnv(gymnasium.Env[Vector, Vector]):
    """An environment whose episode is one run of a protocol, and whose step is one reading.

    Parameters
    ----------
    protocol
        Any source that `load_protocol` accepts. Its `[controller]` defines the goal and the tuned
        settings; `controller.kind` is ignored.
    changes
        New values by key, as for `load_protocol`.
    engine
        "numba" for the compiled engine, or "brian2" for Brian2's runtime.
    render_mode
        Must be None.

    Attributes
    ----------
    action_names
        The tuned setting of each element of an action.
    observation_names
        The name of each element of an observation, with its unit as a suffix.
    experiment
        The `Experiment` of the current episode; None before the first `reset`.

    Raises
    ------
    InputError
        If the protocol is invalid or has no `[controller]`, or `render_mode` is set.
    """

    def __init__(
        self,
        protocol: ProtocolSource = "adaptive-fes",
        changes: Mapping[str, Any] | None = None,
        engine: EngineName = "numba",
        render_mode: None = None,
    ) -> None:
        if render_mode is not None:
            raise SettingError("render_mode", render_mode, "use None; there are no render modes")
        document = apply_changes(read_document(protocol), changes or {})
        if isinstance(document.get("controller"), dict):
            document["controller"]["kind"] = "fixed"
        self.protocol = protocol = parse_protocol(document)
        if protocol.controller is None:
            hint = "add a [controller], which defines the goal and the settings that may be tuned"
            raise SettingError("controller", None, hint)
        self.experiment: Experiment | None = None
        self._engine, self._parameters = engine, list_tuned_parameters(protocol)
        self.action_names = [parameter.name for parameter in self._parameters]
        self.action_space = gymnasium.spaces.Box(-1, 1, (len(self._parameters),), np.float32)
        bounds = {"response_uv": (0.0, _MAX_RESPONSE_UV)}
        if isinstance(protocol.controller.goal, TrackingGoal):
            coordinates = ("target_x", "target_y", "cursor_x", "cursor_y")
            bounds = dict.fromkeys(coordinates, (-_MAX_COORDINATE, _MAX_COORDINATE))
        bounds |= {f"rate_{name}_hz": (0.0, _MAX_RATE_HZ) for name in protocol.chip.events}
        bounds |= {f"setting_{name}": (-1.0, 1.0) for name in self.action_names}
        self.observation_names = list(bounds)
        self._low, self._high = np.array(list(bounds.values()), np.float32).T
        self.observation_space = gymnasium.spaces.Box(self._low, self._high, dtype=np.float32)
        self._reading: Reading | None = None  # the latest; None between episodes

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Vector, dict[str, Any]]:
        """Start an episode, and run to its first reading.

        Parameters
        ----------
        seed
            Gives the same network and noise as `neurochip run --seed`. If None, a seed is drawn
            from `np_random`.
        options
            Ignored.

        Returns
        -------
        observation, info
            As for `step`.

        Raises
        ------
        InputError
            If the conditioning ends before the first reading.
        """
        super().reset(seed=seed)
        self._reading = None
        seed = int(self.np_random.integers(2**63)) if seed is None else seed
        self.experiment = experiment = Experiment(self.protocol, seed=seed, engine=self._engine)
        self._controller = find_component(experiment, Controller)
        protocol, self._simulation = experiment.protocol, experiment.simulation
        self._stop_tick = protocol.spans[protocol.list_phases("conditioning")[-1]].stop
        self._reading = reading = self._run_to_next_reading(experiment)
        if reading is None:
            raise InputError("The conditioning ended before the first reading; make it longer.")
        return self._create_observation(reading), self._create_info([], has_reading=True)

    def step(self, action: ArrayLike) -> tuple[Vector, float, bool, bool, dict[str, Any]]:
        """Apply an action, and run to the next reading.

        If the conditioning ends before that reading, the step repeats the previous reading and
        its reward, and `info["has_reading"]` is False.

        Parameters
        ----------
        action
            One number for each of `action_names`, clipped to -1 to 1. That interval maps linearly
            onto the setting's range, or in equal parts onto its choices.

        Returns
        -------
        observation
            One number for each of `observation_names`.
        reward
            Minus the tracking error, or the response's relative difference from its running mean.
        terminated
            Always False.
        truncated
            Whether less than the goal's `period` of conditioning remains.
        info
            `time_s`; `settings`, the tuned values by name; `refused`, the names of the settings
            whose new values the chip rejected; and `has_reading`.

        Raises
        ------
        InputError
            If no episode is running, or `action` has the wrong shape or is not finite.
        """
        experiment, previous_reading = self.experiment, self._reading
        if experiment is None or previous_reading is None:
            raise InputError("No episode is running: call reset() first.")
        fractions = (np.asarray(action, float) + 1) / 2
        if fractions.shape != (len(self._parameters),) or not np.isfinite(fractions).all():
            names = ", ".join(self.action_names)
            raise InputError(f"The action is {action!r}; give a finite number for each of {names}.")
        rejected, positions = [], fractions.clip(0, 1).tolist()
        for parameter, position in zip(self._parameters, positions, strict=True):
            if count := parameter.choice_count:
                position = min(int(position * count), count - 1)
            if not self._controller.try_position(parameter, position):
                rejected.append(parameter.name)
        new_reading = self._run_to_next_reading(experiment)
        reading = new_reading or previous_reading
        remaining_ticks = self._stop_tick - experiment.simulation.tick
        period_ticks = count_ticks(self._controller.settings.goal.period_s)
        is_truncated = new_reading is None or remaining_ticks < period_ticks
        self._reading = None if is_truncated else reading
        info = self._create_info(rejected, has_reading=new_reading is not None)
        return self._create_observation(reading), reading.reward, False, is_truncated, info

    def _run_to_next_reading(self, experiment: Experiment) -> Reading | None:
        frame_ticks = count_ticks(experiment.protocol.control_period_ms / 1000)
        while experiment.simulation.tick + frame_ticks <= self._stop_tick:
            experiment.advance(frame_ticks)
            if self._controller.reading is not None:
                return self._controller.reading
        return None

    def _create_observation(self, reading: Reading) -> Vector:
        chip, target, cursor = self._simulation.chip, reading.target, reading.cursor
        values = [reading.measured]
        if target is not None:
            values = [target.real, target.imag, cursor.real, cursor.imag]
        values.extend(chip.rates_hz)
        for parameter in self._parameters:
            position, count = parameter.get_position(chip.settings), parameter.choice_count
            values.append(2 * ((position + 0.5) / count if count else position) - 1)
        return np.array(values, np.float32).clip(self._low, self._high)

    def _create_info(self, rejected: list[str], has_reading: bool) -> dict[str, Any]:
        chip = self._simulation.chip.settings
        return {
            "time_s": self._simulation.time_s,
            "settings": {item.name: item.get_value(chip) for item in self._parameters},
            "refused": tuple(rejected),
            "has_reading": has_reading,
        }


gymnasium.register("Neurochip-v0", entry_point="neurochip.environment:NeurochipEnv")
