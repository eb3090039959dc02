"""Validates the body, task, cursor, subject and controller tables against the other tables."""

from neurochip.body import RateReward
from neurochip.body.wrist import check_muscles
from neurochip.common.errors import SettingError
from neurochip.schema.controller_settings import ResponseGoal, TrackingGoal
from neurochip.schema.cursor_settings import DecodedStimulation, DecodingSettings, WristCursor
from neurochip.schema.decoder_plan import check_decoder
from neurochip.schema.document import check_names
from neurochip.schema.protocol import Protocol
from neurochip.schema.tuned_parameters import list_tuned_parameters
from neurochip.tissue.model import Anatomy

MAX_CONTROL_PERIOD_MS = 200.0


def check_behavior(protocol: Protocol) -> None:
    """Raise `SettingError` if the body, task, cursor and subject are inconsistent."""
    task, cursor = protocol.task, protocol.cursor
    for name, phase in protocol.phases.items():
        if phase.nerve_block and protocol.body is None:
            raise SettingError(f"phases.{name}.nerve_block", True, "add the line [body]")
    if isinstance(task, RateReward | None) and isinstance(cursor, DecodingSettings):
        hint = "a decoder runs only in a [task] with targets; add one, or remove [cursor]"
        raise SettingError("cursor.source", cursor.source, hint)
    if task is None:
        if protocol.subject is not None:
            raise SettingError("task", None, "a [subject] requires a task; add a [task]")
        return
    if protocol.control_period_ms > MAX_CONTROL_PERIOD_MS:
        hint = f"the task is evaluated once per period; give {MAX_CONTROL_PERIOD_MS:g} ms or less"
        raise SettingError("control_period_ms", protocol.control_period_ms, hint)
    if isinstance(task, RateReward):
        _check_rate_task(protocol, task)
    elif protocol.body is None and isinstance(cursor, WristCursor | DecodedStimulation):
        raise SettingError("body", None, "the task needs a wrist; add the line [body]")
    elif isinstance(cursor, DecodingSettings):
        check_decoder(protocol)


def check_behavior_anatomy(protocol: Protocol, anatomy: Anatomy) -> None:
    """Raise `SettingError` if `anatomy` lacks the body's muscles or the subject's drive groups."""
    if protocol.body is not None:
        check_muscles(protocol.body, anatomy.cells.muscles)
    if protocol.subject is None:
        return
    groups, drive = anatomy.drive_groups, protocol.subject.drive
    if not groups:
        hint = 'this tissue has no cells that a subject can drive; use model = "motor"'
        raise SettingError("subject", "[table]", hint)
    if drive and len(drive) != len(groups):
        hint = f"give one number for each of {', '.join(groups)}"
        raise SettingError("subject.drive", list(drive), hint)


def check_controller(protocol: Protocol) -> None:
    """Raise `SettingError` if a controller cannot measure its goal or find its settings."""
    if protocol.controller is None:
        return
    if not protocol.list_phases("conditioning"):
        hint = 'a controller runs in phases with `role = "conditioning"`, and there is none'
        raise SettingError("controller", "[table]", hint)
    if isinstance(goal := protocol.controller.goal, TrackingGoal):
        _check_tracking_goal(protocol, goal)
    else:
        _check_response_goal(protocol, goal)
    list_tuned_parameters(protocol)


def _check_rate_task(protocol: Protocol, task: RateReward) -> None:
    check_names("task.event", [task.event], protocol.chip.events)
    starts = [protocol.spans[name].start for name, phase in protocol.phases.items() if phase.task]
    if task.threshold_hz is None and starts and starts[0] <= protocol.calibration_ticks:
        hint = (
            "give a threshold, or measure a baseline: begin with a phase that has `task = false` "
            "and is longer than the detectors' calibration"
        )
        raise SettingError("task.threshold", None, hint)


def _check_tracking_goal(protocol: Protocol, goal: TrackingGoal) -> None:
    task = protocol.task
    if task is None or isinstance(task, RateReward):
        hint = 'tracking needs a [task] with targets; add one, or use "response"'
        raise SettingError("controller.goal.measure", goal.measure, hint)
    if goal.settle_s + goal.period_s > task.timeout_s:
        hint = f"`settle` plus `period` must fit in a trial of {task.timeout_s:g} s"
        raise SettingError("controller.goal.period_s", goal.period_s, hint)


def _check_response_goal(protocol: Protocol, goal: ResponseGoal) -> None:
    for key, value, valid_names, phase_key in [
        ("controller.goal.stimulus", goal.stimulus, protocol.chip.stimuli, "stimuli"),
        ("controller.goal.input", goal.input, protocol.chip.inputs, "record"),
    ]:
        check_names(key, [value], valid_names)
        for name in protocol.list_phases("conditioning"):
            if value not in getattr(protocol.phases[name], phase_key):
                raise SettingError(key, value, f"add it to phases.{name}.{phase_key}")
    if goal.period_s * 1000 < protocol.control_period_ms:
        hint = f"give at least the control period of {protocol.control_period_ms:g} ms"
        raise SettingError("controller.goal.period_s", goal.period_s, hint)
