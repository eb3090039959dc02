"""Runs a controller: it takes readings, and proposes chip settings that the chip may reject."""

from typing import cast

import numpy as np

from neurochip import control
from neurochip.common.errors import SettingError
from neurochip.common.random import derive_seed
from neurochip.common.snapshot import Snapshot
from neurochip.experiment.components.base import CompositeComponent, LoopContext
from neurochip.experiment.components.sensors import Reading, ResponseSensor, TrackingSensor
from neurochip.schema.controller_settings import ControllerSettings, TrackingGoal
from neurochip.schema.protocol import Protocol
from neurochip.schema.tuned_parameters import (
    TunedParameter,
    create_controller_dtype,
    list_tuned_parameters,
)

_TUNERS: dict[str, type[control.Tuner]] = {
    "fixed": control.FixedTuner,
    "pi": control.PITuner,
    "random-search": control.RandomSearchTuner,
    "imitation": control.ImitationTuner,
    "td": control.TDTuner,
    "actor-critic": control.ActorCriticTuner,
}


class Controller(CompositeComponent):
    """Runs one tuner per parameter, and stores the stream `controller`.

    `last_row` is that stream's last row. `reading` is the reading that the last frame completed,
    or None.
    """

    def __init__(self, context: LoopContext) -> None:
        super().__init__(context)
        self.parameters = list_tuned_parameters(context.protocol)
        is_tracking = isinstance(self.settings.goal, TrackingGoal)
        self._sensor = TrackingSensor(context) if is_tracking else ResponseSensor(context)
        self._sensor.reset_reading()
        self._reset_tuners()
        self.last_row = np.zeros(1, create_controller_dtype(len(self.parameters)))
        chip = context.protocol.chip
        self.last_row["value"] = [item.get_recorded_value(chip) for item in self.parameters]
        self.reading: Reading | None = None

    @property
    def settings(self) -> ControllerSettings:
        return cast(ControllerSettings, self.context.protocol.controller)

    def begin_phase(self) -> None:
        self._sensor.reset_reading()
        self.context.store_rows("controller", self.last_row[:0])
        self.context.update_metadata(tuned_settings=[item.name for item in self.parameters])

    def process_frame(self) -> None:
        context, is_conditioning = self.context, self.context.phase.role == "conditioning"
        self.reading = reading = self._sensor.process_frame() if is_conditioning else None
        if reading is None:
            return
        row = self.last_row[0]
        row["time_s"] = context.simulation.time_s
        row["measured"], row["reward"] = reading.measured, reading.reward
        is_tuning = context.control.allows_tuning
        row["td_error"], row["refused"] = self._tune_parameters(reading) if is_tuning else (0, 0)
        context.store_rows("controller", self.last_row)

    def try_position(self, parameter: TunedParameter, position: float) -> bool:
        """Set `parameter` to `position`. Return False, with no change, if the chip rejects it."""
        simulation = self.context.simulation
        try:
            simulation.update_chip(parameter.apply_position(simulation.chip.settings, position))
        except SettingError:
            return False
        return True

    def apply_edit(self, old: Protocol) -> None:
        if self.settings == old.controller:
            return
        old_tuners = self.tuners
        self._reset_tuners()
        if self.settings.kind == cast(ControllerSettings, old.controller).kind:
            for tuner, old_tuner in zip(self.tuners, old_tuners, strict=True):
                tuner.restore(old_tuner.snapshot())

    def set_seed(self, seed: int) -> None:
        for parameter, tuner in zip(self.parameters, self.tuners, strict=True):
            tuner.set_seed(derive_seed(seed, f"tuner {parameter.name}"))

    def restore(self, snapshot: Snapshot) -> None:
        self._reset_tuners()
        super().restore(snapshot)
        self.reading = None

    def _tune_parameters(self, reading: Reading) -> tuple[float, int]:
        """Apply each tuner's proposal. Return the mean TD error and the number of rejections."""
        chip, td_errors, rejected_count = self.context.simulation.chip, [], 0
        learn = self.context.control.is_learning_allowed(self.context.phase)
        for parameter, tuner in zip(self.parameters, self.tuners, strict=True):
            if (state := reading.compute_tuner_state(parameter.direction)) is None:
                continue
            current = parameter.get_position(chip.settings)
            proposal = tuner.propose_setting(current, state, reading.reward, learn=learn)
            td_errors.append(tuner.td_error)
            if proposal != current or (parameter.choice_count and self.settings.kind != "fixed"):
                rejected_count += not self.try_position(parameter, proposal)
        self.last_row["value"] = [p.get_recorded_value(chip.settings) for p in self.parameters]
        return sum(td_errors) / max(len(td_errors), 1), rejected_count

    def _reset_tuners(self) -> None:
        settings = self.settings
        names = ["learning_rate", "exploration"]
        names += ["proportional", "integral"] if settings.kind == "pi" else []
        options = {name: getattr(settings, name) for name in names}
        self.tuners: list[control.Tuner] = []
        self.children = {"meter": self._sensor}
        for index, parameter in enumerate(self.parameters):
            seed = derive_seed(self.context.seed, f"tuner {parameter.name}")
            self.tuners.append(_TUNERS[settings.kind](parameter.choice_count, seed=seed, **options))
            self.children[f"tuner-{index}"] = self.tuners[-1]
