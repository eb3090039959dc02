"""Settings of an electrode: its kind, its position and overrides of its kind's defaults."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, Literal

from neurochip.common.errors import SettingError
from neurochip.common.validation import check_choice, check_range, check_ranges
from neurochip.electrodes.kinds import (
    RECORDING,
    REQUIRED_REGIONS,
    STIMULATION,
    SURFACE_Z_UM,
    RecordingKind,
    RecordingProperties,
    StimulationKind,
    StimulationProperties,
)

MAX_CONTACTS = 1024
MAX_TOTAL_CONTACTS = 4096

_CHOICES: dict[str, Collection[str]] = {
    "record": RECORDING,
    "stimulate": STIMULATION,
    "region": ("cortex", "spinal-cord"),
    "layout": ("grid", "shank"),
    "spread": ("distance", "uniform"),
}
_FIXED_LIMITS = ("max_shannon_k", "max_density_uc_per_cm2")  # no setting overrides these
_DEPENDENT_FIELDS = {
    "record": (*RecordingProperties.__annotations__, "hum_uv", "wander_uv", "artifact_scale"),
    "stimulate": (
        *(name for name in StimulationProperties.__annotations__ if name not in _FIXED_LIMITS),
        "spread",
    ),
    "population": ("spread",),
}
_COORDINATES = ("x_um", "y_um", "z_um")
_POSITIVE_FIELDS = (
    "pitch_um",
    "spike_reach_um",
    "field_reach_um",
    "high_hz",
    "mains_hz",
    "uniform_uv_per_ua",
    "threshold_ua",
    "impedance_kohm",
    "area_um2",
    "max_charge_nc",
)


@dataclass(frozen=True)
class Electrode:
    """One contact, or an array of identical contacts, that records, stimulates or does both."""

    record: RecordingKind | None = None
    """The kind of signal that it records."""
    stimulate: StimulationKind | None = None
    """The kind of stimulation that it delivers."""

    population: str | None = None
    """Place it at the center of this population, or above it if it is a surface electrode."""
    cell: int | None = None
    """Place it beside this cell of the population, from 0. An array uses consecutive cells."""
    muscle: str | None = None
    """Place it at the center of this muscle."""
    x_um: float | None = None
    """Offset from the population, cell or muscle; with none of those, the absolute coordinate."""
    y_um: float | None = None
    """Offset or coordinate, as for `x`."""
    z_um: float | None = None
    """Offset or coordinate in depth, as for `x`. The cortical surface is at 0."""
    region: Literal["cortex", "spinal-cord"] | None = None
    """Region of absolute coordinates. Unset: cortex, or spinal cord for an intraspinal contact."""
    cell_distance_um: float = 10.0
    """Distance from `cell` to the tip, on the side farthest from other cells. Assumed default."""
    drift_um_per_s: float = 0.0
    """Speed at which the tip moves away from its cell, or deeper if it has none."""

    contacts: int = 1
    """More than 1 makes an array, whose contacts are named NAME.0, NAME.1 and so on."""
    pitch_um: float = 400.0
    """Distance between neighboring contacts of an array."""
    layout: Literal["grid", "shank"] = "grid"
    """Geometry of an array: a horizontal square grid, or one line in depth."""

    noise_uv: float | None = None
    """RMS of the Gaussian noise in the band. Here and below, unset means its kind's default."""
    low_hz: float | None = None
    """Low edge of its first-order band, or 0 for none."""
    high_hz: float | None = None
    """High edge of its first-order band."""
    spike_uv: float | None = None
    """Peak of a spike, or of the mean motor unit's potential, at zero distance."""
    spike_reach_um: float | None = None
    """Distance at which a spike has half of that peak."""
    field_scale: float | None = None
    """Field potential as a fraction of the mean synaptic current around the contact."""
    field_reach_um: float | None = None
    """Distance at which a cell's weight in the field potential has fallen to 35 %."""
    hum_uv: float = 0.0
    """Peak of the mains hum."""
    mains_hz: float = 60.0
    """Frequency of the hum."""
    wander_uv: float = 0.0
    """RMS of a slow random drift of the baseline, over seconds."""
    artifact_scale: float = 1.0
    """Amplitude of the recorded stimulus artifacts, as a multiple of the physical value."""

    spread: Literal["distance", "uniform"] = "distance"
    """A pulse acts by the current-distance law, or equally on every cell of the population."""
    uniform_uv_per_ua: float = 50.0
    """Depolarization by a uniform pulse of 0.2 ms. Assumed default."""
    threshold_ua: float | None = None
    """Current at which a pulse of 0.2 ms fires a resting cell at zero distance."""
    current_distance_ua_per_mm2: float | None = None
    """Increase of the threshold current with the square of distance."""
    chronaxie_ms: float | None = None
    """Pulse width that needs twice the current of a very long pulse."""
    impedance_kohm: float | None = None
    """Load on the stimulator, which sets the voltage that a pulse needs."""
    area_um2: float | None = None
    """Exposed area of the contact, which sets the charge density."""
    max_charge_nc: float | None = None
    """Maximum charge of one phase of a pulse."""

    def __post_init__(self) -> None:
        self._check_values()
        self._check_kinds()
        self._check_placement()
        if self.record and self.recording.low_hz >= self.recording.high_hz:
            name = "high_hz" if self.low_hz is None else "low_hz"
            band = f"{self.recording.low_hz:g} to {self.recording.high_hz:g} Hz"
            raise SettingError(name, getattr(self, name), f"a band of {band} is empty; widen it")

    @property
    def recording(self) -> RecordingProperties:
        """The recording properties of its kind, with its own settings as overrides."""
        if self.record is None:
            raise SettingError("record", None, f"to record, choose from {', '.join(RECORDING)}")
        return self._apply_overrides(RECORDING[self.record])

    @property
    def stimulation(self) -> StimulationProperties:
        """The stimulation properties and limits of its kind, with its own settings as overrides."""
        if self.stimulate is None:
            choices = ", ".join(STIMULATION)
            raise SettingError("stimulate", None, f"to stimulate, choose from {choices}")
        return self._apply_overrides(STIMULATION[self.stimulate])

    @property
    def required_region(self) -> str | None:
        """The region, or "muscle", that its kinds require, if any."""
        return REQUIRED_REGIONS.get(self.stimulate or "") or REQUIRED_REGIONS.get(self.record or "")

    @property
    def surface_z_um(self) -> float | None:
        """Its z coordinate if it lies on or above the cortex, otherwise None."""
        return SURFACE_Z_UM.get(self.record or self.stimulate or "")

    def _apply_overrides(self, defaults: Any) -> Any:
        values = {field.name: getattr(self, field.name, None) for field in fields(defaults)}
        return replace(defaults, **{key: values[key] for key in values if values[key] is not None})

    def _check_values(self) -> None:
        check_ranges(self, contacts=(1, MAX_CONTACTS))
        for name, value in vars(self).items():
            if name in _CHOICES:
                check_choice(name, value, _CHOICES[name], optional=getattr(Electrode, name) is None)
            elif not isinstance(value, str | None):
                low = -1e9 if name in _COORDINATES else 0
                check_range(name, value, low, 1e9, exclude_low=name in _POSITIVE_FIELDS)

    def _check_kinds(self) -> None:
        if self.record is None and self.stimulate is None:
            record, stimulate = ", ".join(RECORDING), ", ".join(STIMULATION)
            hint = f"set record ({record}), stimulate ({stimulate}) or both"
            raise SettingError("record", None, hint)
        if self.record and self.stimulate:
            locations = {
                (REQUIRED_REGIONS.get(kind) == "muscle", SURFACE_Z_UM.get(kind, math.inf))
                for kind in (self.record, self.stimulate)
            }
            if len(locations) > 1:
                hint = f"it needs a different position from {self.record}; use two electrodes"
                raise SettingError("stimulate", self.stimulate, hint)
        for role, names in _DEPENDENT_FIELDS.items():
            for name in names if getattr(self, role) is None else ():
                if (value := getattr(self, name)) != getattr(Electrode, name):
                    raise SettingError(name, value, f"it has no effect unless you set {role}")

    def _check_placement(self) -> None:
        kind = self.stimulate or self.record
        if self.required_region == "muscle":
            if self.muscle is None:
                raise SettingError("muscle", None, f"name the muscle of this {kind} electrode")
            for name in ("population", "cell", "region"):
                if (value := getattr(self, name)) is not None:
                    raise SettingError(name, value, "remove it; `muscle` sets the position")
        elif self.muscle is not None:
            hint = "only emg and intramuscular electrodes can be in a muscle; name a population"
            raise SettingError("muscle", self.muscle, hint)
        elif all(getattr(self, name) is None for name in ("population", "cell", *_COORDINATES)):
            hint = "place the electrode: give a population, a cell, or x, y and z"
            raise SettingError("population", None, hint)
        if self.cell is not None and self.surface_z_um is not None:
            hint = f"an electrode of kind {kind} cannot reach one cell; remove it"
            raise SettingError("cell", self.cell, hint)


def map_contacts_to_electrodes(settings: Mapping[str, Electrode]) -> dict[str, str]:
    """List every contact with its electrode.

    Parameters
    ----------
    settings
        The electrodes, by name.

    Returns
    -------
    owners
        The electrode name for each contact name, in order. An array's contacts are NAME.0, NAME.1
        and so on.

    Raises
    ------
    SettingError
        If there are more than 4,096 contacts, or two have the same name.
    """
    total = sum(electrode.contacts for electrode in settings.values())
    if total > MAX_TOTAL_CONTACTS:
        raise SettingError("electrodes", total, f"give {MAX_TOTAL_CONTACTS:,} contacts at most")
    owners: dict[str, str] = {}
    for name, electrode in settings.items():
        for number in range(electrode.contacts):
            contact = name if electrode.contacts == 1 else f"{name}.{number}"
            if owners.setdefault(contact, name) != name:
                raise SettingError("electrodes", contact, "two contacts have this name; rename one")
    return owners
