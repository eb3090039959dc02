"""The chip settings that a controller tunes, and the format of the `controller` stream."""

from dataclasses import replace
from typing import Any

import numpy as np

from firmware_sim import ChipSettings, check_safety
from firmware_sim.chip import check_same_layout
from firmware_sim.settings import TABLES
from neurochip.common.errors import SettingError
from neurochip.schema import document
from neurochip.schema.controller_settings import TunedParameterSettings
from neurochip.schema.protocol import Protocol
from neurochip.simulation.loads import create_loads

# A controller may not change the safety limits, the amplifier or the blanking.
_TUNABLE_TABLES = ("events", "stimuli", "mappings", "rules")


class TunedParameter:
    """One tuned setting. Its position is a fraction of its range, or the index of a choice.

    `path` is (table, row, key) in the chip's settings. `values` holds the two ends of the range,
    or the choices; `choice_count` is 0 for a range.
    """

    def __init__(self, name: str, tuned: TunedParameterSettings, chip: ChipSettings) -> None:
        self.name, self.direction = name, tuned.direction
        self.setting_key = f"controller.tune.{name}.setting"
        self.path, key = self._find_setting(tuned.setting, chip)
        self._field, self.unit = key.field.name, key.unit
        key_path = ("controller", "tune", name, "range" if tuned.range else "choices")
        raw_values = list(tuned.range or tuned.choices)
        self.values_key, self.choice_count = ".".join(key_path), len(tuned.choices)
        self.values = [document.from_document(key.hint, v, key_path, key.unit) for v in raw_values]
        self.labels = [str(document.to_document(value, key.unit)) for value in self.values]
        if None in self.values or len(set(self.labels)) < len(raw_values):
            raise SettingError(self.values_key, raw_values, "values must all differ and be set")
        if tuned.range and float not in document.get_union_members(key.hint):
            hint = "this setting has no range; give `choices`"
            raise SettingError(self.values_key, raw_values, hint)
        self.is_numeric = all(type(value) in (int, float) for value in self.values)

    def get_value(self, chip: ChipSettings) -> Any:
        return getattr(getattr(chip, self.path[0])[self.path[1]], self._field)

    def get_position(self, chip: ChipSettings) -> float:
        """Return the position nearest to the value in `chip`, which an edit may have set."""
        value = self.get_value(chip)
        if not self.choice_count:
            low, high = self.values
            return 0.5 if value is None else min(max((value - low) / (high - low), 0.0), 1.0)
        if self.is_numeric and value is not None:
            return min(range(self.choice_count), key=lambda k: abs(self.values[k] - value))
        return self.values.index(value) if value in self.values else 0

    def get_recorded_value(self, chip: ChipSettings) -> float:
        """Return the value in `unit` if it is numeric, otherwise the index of the choice."""
        value = self.get_value(chip) if self.is_numeric else self.get_position(chip)
        return np.nan if value is None else value

    def apply_position(self, chip: ChipSettings, position: float) -> ChipSettings:
        """Return a copy of `chip` with this setting at `position`."""
        if self.choice_count:
            value = self.values[int(position)]
        else:
            low, high = self.values
            value = float(f"{low + position * (high - low):.6g}")
            value = min(max(value, min(low, high)), max(low, high))
        table, row, _ = self.path
        rows = getattr(chip, table)
        return replace(chip, **{table: rows | {row: replace(rows[row], **{self._field: value})}})

    def _find_setting(self, suffix: str, chip: ChipSettings) -> tuple[Any, document.Key]:
        """Return the path and the key of the only tunable setting whose path ends in `suffix`."""
        settings = {
            f"chip.{table}.{row}.{name}": ((table, row, name), key)
            for table in _TUNABLE_TABLES
            for row in getattr(chip, table)
            for name, key in document.get_keys(TABLES[table]).items()
            if name != "sham"  # tuning it would override the sham control
        }
        matches = [path for path in settings if f".{path}".endswith(f".{suffix}")]
        if len(matches) == 1:
            return settings[matches[0]]
        hint = f"this is ambiguous; use one of {', '.join(matches)}"
        if not matches:
            suffixes = [f"{row}.{name}" for (_, row, name), _ in settings.values()]
            hint = f"name a key of the chip's {', '.join(_TUNABLE_TABLES)}; "
            hint += document.format_suggestion(suffix, suffixes)
        raise SettingError(self.setting_key, suffix, hint)


def list_tuned_parameters(protocol: Protocol) -> list[TunedParameter]:
    """Return the controller's parameters, or an empty list if `protocol` has no controller."""
    parameters: dict[tuple[str, ...], TunedParameter] = {}
    for name, tuned in protocol.controller.tune.items() if protocol.controller else ():
        parameter = TunedParameter(name, tuned, protocol.chip)
        if parameters.setdefault(parameter.path, parameter) is not parameter:
            hint = "it is tuned twice; name it once"
            raise SettingError(parameter.setting_key, tuned.setting, hint)
    return list(parameters.values())


def list_tuned_chips(protocol: Protocol) -> list[ChipSettings]:
    """Return the chip's settings with each tuned setting at each listed value, one at a time."""
    return [
        parameter.apply_position(protocol.chip, position)
        for parameter in list_tuned_parameters(protocol)
        for position in range(len(parameter.values))
    ]


def check_tuned_parameters(protocol: Protocol) -> None:
    """Raise `SettingError` for any listed value that the chip would reject.

    The chip rejects values that are unsafe only in combination during the run.
    """
    chip, loads = protocol.chip, create_loads(protocol.electrodes)
    for parameter in list_tuned_parameters(protocol):
        if parameter.path in [("stimuli", name, "delay") for name in protocol.timetables]:
            hint = "a timetable fixes its pulse times when the phase begins; use an event trigger"
            raise SettingError(parameter.setting_key, ".".join(parameter.path), hint)
        for position, label in enumerate(parameter.labels):
            try:
                tuned_chip = parameter.apply_position(chip, position)
                check_same_layout(chip, tuned_chip)
                check_safety(tuned_chip, loads)
            except SettingError as error:
                hint = f"then {document.translate_error(error, None)}"
                raise SettingError(parameter.values_key, label, hint) from None


def create_controller_dtype(parameter_count: int) -> np.dtype[Any]:
    """Return the dtype of the `controller` stream, which has one row per reading."""
    return np.dtype(
        [
            ("time_s", "f8"),
            ("measured", "f4"),  # the tracking error, or the response in uV
            ("reward", "f4"),
            ("td_error", "f4"),  # mean over the tuners that used this reading
            ("value", "f8", (parameter_count,)),  # `get_recorded_value`, after the reading
            ("refused", "i2"),  # number of proposals that the chip rejected
        ]
    )
