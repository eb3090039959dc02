"""The channels, phases and training data of a protocol's decoder, and their validation.

Every function requires a protocol with a task, and a cursor that is a `DecodingSettings`.
"""

import itertools
import math
from typing import cast

from neurochip.body import TaskSettings
from neurochip.common.errors import SettingError
from neurochip.schema.cursor_settings import DecodedStimulation, DecodingSettings, TargetSelection
from neurochip.schema.document import check_names, format_suggestion
from neurochip.schema.protocol import Protocol
from neurochip.simulation import TICK_HZ

MIN_CALIBRATION_BINS = 100
MIN_TRIALS_PER_TARGET = 4


def list_decoder_channels(protocol: Protocol) -> list[str]:
    """Return the names of the event channels that the decoder reads, in the chip's order."""
    events, selected = protocol.chip.events, set(cast(DecodingSettings, protocol.cursor).channels)
    if not selected:
        return [name for name, channel in events.items() if channel.input is not None]
    return [name for name in events if {name, name.rpartition(".")[0]} & selected]


def list_decoding_phases(protocol: Protocol) -> list[str]:
    """Return the names of the phases in which the decoder's output moves the cursor."""
    cursor, phases = cast(DecodingSettings, protocol.cursor), protocol.phases
    names = [name for name in phases if phases[name].task and name not in cursor.calibrate_in]
    if isinstance(cursor, DecodedStimulation):
        return [name for name in names if cursor.drives.keys() & phases[name].stimuli]
    return names


def list_calibration_row_counts(protocol: Protocol) -> list[float]:
    """Return the maximum number of training rows from each calibration phase, unrounded."""
    row_s, names = _compute_row_s(protocol), cast(DecodingSettings, protocol.cursor).calibrate_in
    return [_compute_usable_s(protocol, name) / row_s for name in names]


def check_decoder(protocol: Protocol) -> None:
    """Raise `SettingError` if the decoder cannot be calibrated or run."""
    cursor = cast(DecodingSettings, protocol.cursor)
    if isinstance(cursor, TargetSelection):
        _check_selection_task(protocol, cursor)
    if isinstance(cursor, DecodedStimulation):
        _check_driven_stimuli(protocol, cursor)
    events = protocol.chip.events
    for name in set(cursor.channels) - {*events, *(event.rpartition(".")[0] for event in events)}:
        raise SettingError("cursor.channels", name, format_suggestion(name, events))
    if not list_decoder_channels(protocol):
        hint = "the decoder has no input; add a channel under [chip.events]"
        raise SettingError("cursor.channels", list(cursor.channels), hint)
    _check_calibration_phases(protocol, cursor)


def _check_selection_task(protocol: Protocol, cursor: TargetSelection) -> None:
    task = cast(TaskSettings, protocol.task)
    if len(targets := set(task.targets)) < 2:
        raise SettingError("task", "[table]", "a classifier needs two or more targets")
    spacing = min(itertools.starmap(math.dist, itertools.combinations(targets, 2)))
    if (radius := getattr(task, "radius", 0)) >= spacing:
        hint = f"give under {spacing:.3g}, or selecting an adjacent target would count as a success"
        raise SettingError("task.radius", radius, hint)
    if task.timeout_s < (required_s := _compute_trial_s(protocol, cursor)) - 1e-9:
        hint = f"give {required_s:g} s or more, the sum of cursor.wait, cursor.window and task.hold"
        raise SettingError("task.timeout", f"{task.timeout_s:g} s", hint)


def _check_driven_stimuli(protocol: Protocol, cursor: DecodedStimulation) -> None:
    check_names("cursor.drives", cursor.drives, protocol.chip.stimuli)
    for name in cursor.drives.keys() & protocol.timetables.keys():
        raise SettingError("cursor.drives", name, "it also has a timetable; remove one of the two")


def _check_calibration_phases(protocol: Protocol, cursor: DecodingSettings) -> None:
    task_phases = [name for name, phase in protocol.phases.items() if phase.task]
    prefix = "name a phase that has the task; "
    check_names("cursor.calibrate_in", cursor.calibrate_in, task_phases, prefix)
    if task_phases and task_phases[0] not in cursor.calibrate_in:
        hint = f"the decoder cannot run in '{task_phases[0]}' before it has been calibrated"
        raise SettingError("cursor.calibrate_in", list(cursor.calibrate_in), hint)
    task, row_s = cast(TaskSettings, protocol.task), _compute_row_s(protocol)
    # The task begins with a rest, during which the cursor does not move.
    required_s = max(MIN_CALIBRATION_BINS * row_s, task.rest_s + 2 * row_s)
    if isinstance(cursor, TargetSelection):
        required_s = math.ceil(MIN_TRIALS_PER_TARGET * len(task.targets) * row_s)
    for name in cursor.calibrate_in:
        if _compute_usable_s(protocol, name) < required_s - 1e-9:
            duration_s = len(protocol.spans[name]) / TICK_HZ
            hint = f"the decoder needs {required_s:g} s or more after the detectors' calibration"
            raise SettingError(f"phases.{name}.duration", f"{duration_s:g} s", hint)
        if isinstance(cursor, DecodedStimulation) and protocol.phases[name].nerve_block:
            hint = "the decoder is trained on voluntary wrist torque, so calibrate without a block"
            raise SettingError(f"phases.{name}.nerve_block", True, hint)


def _compute_trial_s(protocol: Protocol, cursor: TargetSelection) -> float:
    """Return the time from target onset to the end of the hold."""
    period_ms, task = protocol.control_period_ms, cast(TaskSettings, protocol.task)
    return cursor.compute_window_frames(period_ms)[1] * period_ms / 1000 + task.hold_s


def _compute_row_s(protocol: Protocol) -> float:
    """Return the time per training row: a trial and its rest for a classifier, else a frame."""
    if isinstance(cursor := protocol.cursor, TargetSelection):
        return _compute_trial_s(protocol, cursor) + cast(TaskSettings, protocol.task).rest_s
    return protocol.control_period_ms / 1000


def _compute_usable_s(protocol: Protocol, phase_name: str) -> float:
    """Return the duration of the part of a phase that follows the detectors' calibration."""
    span = protocol.spans[phase_name]
    return (span.stop - max(span.start, protocol.calibration_ticks)) / TICK_HZ
