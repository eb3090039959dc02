"""Time, pulses and charge of each phase: as simulated, and the equivalent in an animal.

If plasticity is N times faster than in the animal, a phase represents N times its duration, pulses
and charge; N is 1 in a phase with `plasticity = false`. A control represents the same time as the
real run. Charge is that of one phase of each pulse.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from neurochip.io.recording import Recording, Span
from neurochip.schema.estimates.activity import PlannedStimulation
from neurochip.schema.estimates.tissue_profile import get_tissue_profile
from neurochip.schema.protocol import Protocol
from neurochip.schema.timeline import ProtocolInterval, list_intervals
from neurochip.simulation import TICK_HZ

_TIME_UNITS_S = {"days": 86_400, "h": 3600}


class Dose(NamedTuple):
    duration_s: float
    pulse_count: float
    charge_uc: float


class PhaseDose(NamedTuple):
    simulated: Dose
    animal: Dose


def compute_pulse_charges_uc(pulses: NDArray[Any]) -> NDArray[np.float64]:
    """Return the charge of each row of the `pulses` stream. A sham pulse has none."""
    return pulses["current_ua"].astype(float) * pulses["phase_ms"] / 1000


def compute_planned_doses(
    intervals: list[ProtocolInterval], stimulation: list[PlannedStimulation]
) -> dict[str, PhaseDose]:
    """Return the expected dose of each phase, given the result of `plan_stimulation`."""
    durations = [(item, Dose(item.duration_s, 0, 0)) for item in intervals]
    pulses = [(item.interval, Dose(0, item.pulse_count, item.charge_uc)) for item in stimulation]
    return _sum_by_phase(durations + pulses)


def compute_recorded_doses(protocol: Protocol, recording: Recording) -> dict[str, PhaseDose]:
    """Return the dose of each phase that `recording` contains, over all stimuli."""
    parts = []
    for interval in list_intervals(protocol):
        start_s = interval.start_tick / TICK_HZ
        stop_s = min(interval.stop_tick / TICK_HZ, recording.duration_s)
        if start_s < stop_s:
            pulses = recording.read_log("pulses", Span(start_s, stop_s))
            charge_uc = float(compute_pulse_charges_uc(pulses).sum())
            parts.append((interval, Dose(stop_s - start_s, len(pulses), charge_uc)))
    return _sum_by_phase(parts)


def format_dose_rows(protocol: Protocol, doses: dict[str, PhaseDose]) -> list[list[str]]:
    """Return a header, a row for each phase and a total; animal terms only if they differ."""
    total = _add_phase_doses(doses.values())
    header = ["Phase", "Simulated time", "Pulses", "Charge (uC)"]
    header += ["Animal time", "Animal pulses", "Animal charge (uC)"]
    rows = [header]
    for name, (simulated, animal) in [*doses.items(), ("Total", total)]:
        simulated_cells = _format_dose(simulated, f"{simulated.duration_s:,.10g} s")
        animal_cells = _format_dose(animal, _format_duration(animal.duration_s))
        rows.append([name, *simulated_cells, *animal_cells])
    column_count = len(header) if is_time_scaled(protocol) else 4
    return [row[:column_count] for row in rows]


def is_time_scaled(protocol: Protocol) -> bool:
    return get_tissue_profile(protocol.tissue).speed_up != 1


def describe_time_scale(protocol: Protocol) -> str:
    """Return how the simulated dose relates to an animal's."""
    profile = get_tissue_profile(protocol.tissue)
    if profile.speed_up != 1:
        return (
            f"Animal time, pulses and charge are the simulated ones times {profile.speed_up:g} "
            "wherever plasticity is on."
        )
    if not profile.is_rate_calibrated:
        return (
            "This model's plasticity is faster than an animal's by an unknown factor, so the same "
            "change would take an animal more time, pulses and charge."
        )
    return ""


def _format_duration(duration_s: float) -> str:
    for unit, unit_s in _TIME_UNITS_S.items():
        if duration_s >= 2 * unit_s:
            return f"{duration_s / unit_s:,.4g} {unit}"
    return f"{duration_s:,.10g} s"


def _format_dose(dose: Dose, duration: str) -> list[str]:
    charge = f"{dose.charge_uc:,.0f}" if dose.charge_uc >= 100 else f"{dose.charge_uc:.3g}"
    return [duration, f"{dose.pulse_count:,.0f}", charge]


def _add_phase_doses(doses: Iterable[PhaseDose]) -> PhaseDose:
    columns = zip(*doses, strict=True)
    return PhaseDose(*(Dose(*map(sum, zip(*column, strict=True))) for column in columns))


def _sum_by_phase(parts: Iterable[tuple[ProtocolInterval, Dose]]) -> dict[str, PhaseDose]:
    by_phase: dict[str, list[PhaseDose]] = defaultdict(list)
    for interval, dose in parts:
        is_plastic = interval.phase.plasticity
        scale = get_tissue_profile(interval.protocol.tissue).speed_up if is_plastic else 1.0
        animal = Dose(*(scale * value for value in dose))
        by_phase[interval.phase_name].append(PhaseDose(dose, animal))
    return {name: _add_phase_doses(doses) for name, doses in by_phase.items()}
