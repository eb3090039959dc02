"""Applies edits to a protocol, and rejects changes of settings that are fixed during a run."""

import weakref
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from firmware_sim.chip import check_same_layout
from neurochip.common.errors import SettingError
from neurochip.electrodes.implanted import check_same_kinds
from neurochip.schema.cursor_settings import DecodingSettings, TargetSelection
from neurochip.schema.decoder_plan import list_decoder_channels
from neurochip.schema.document import (
    check_names,
    to_document,
    translate_errors,
)
from neurochip.schema.edit_settings import Edit
from neurochip.schema.parser import parse_protocol
from neurochip.schema.protocol import Protocol, count_ticks
from neurochip.simulation import TICK_HZ
from neurochip.simulation.loads import create_loads

_FIXED_KEYS = "tissue measures edits name description calibration control_period"
_FIXED_TYPE_KEYS = ("body", "task", "cursor", "subject", "controller")
_FIXED_CONTROLLER_KEYS = ("goal", "tune")
_FIXED_PHASE_KEYS = ("role", "record", "record_rate", "spikes")  # the recording's layout
_FIXED_HINT = "this is fixed once a run has begun; set it in the protocol and start a new run"
# Each edit reloads the whole protocol, and every check and measure needs the results. A Protocol
# is unhashable, so the key is its id, and the entry is removed when it is collected.
_EDITED_PROTOCOL_CACHE: dict[int, list[Protocol]] = {}


def apply_edit(protocol: Protocol, edit: Edit) -> Protocol:
    """Return `protocol` after `edit`, or raise SettingError if it is invalid at `edit.at_s`."""
    check_names("fire", edit.fire, protocol.chip.stimuli)
    new = _apply_settings(protocol, edit) if edit.set else protocol
    tick = count_ticks(edit.at_s)
    phase = [name for name, span in protocol.spans.items() if span.start <= tick][-1]
    for stimulus in set(edit.fire) - set(new.phases[phase].stimuli):
        raise SettingError("fire", stimulus, f"it is not enabled in phase {phase}")
    return new


def _apply_settings(protocol: Protocol, edit: Edit) -> Protocol:
    before, tick = to_document(protocol), count_ticks(edit.at_s)
    new = parse_protocol(before, flatten_changes(edit.set))
    after = to_document(new)
    for key in _FIXED_KEYS.split():
        if after[key] != before[key]:
            raise SettingError(key, edit.set, _FIXED_HINT)
    for key in _FIXED_TYPE_KEYS:
        if type(getattr(new, key)) is not type(getattr(protocol, key)):
            raise SettingError(key, edit.set, _FIXED_HINT)
    for key in _FIXED_CONTROLLER_KEYS if new.controller else ():
        if after["controller"][key] != before["controller"][key]:
            raise SettingError(f"controller.{key}", edit.set, _FIXED_HINT)
    _check_learners(protocol, new)
    with translate_errors(new.chip, ("chip",)):
        check_same_layout(protocol.chip, new.chip)
    check_same_kinds(protocol.electrodes, new.electrodes)
    if create_loads(new.electrodes) != create_loads(protocol.electrodes):
        raise SettingError("electrodes", edit.set, f"for impedance and limits, {_FIXED_HINT}")
    _check_phases(protocol, new, tick, before["phases"], after["phases"])
    if new.calibration_ticks != protocol.calibration_ticks and new.chip.needs_calibration:
        hint = f"detectors are calibrated once, in the first {protocol.calibration_s:g} s"
        raise SettingError(*next(iter(edit.set.items())), f"{hint}, with no stimulus enabled")
    return new


def iter_edited_protocols(protocol: Protocol) -> Iterator[Protocol]:
    """Yield `protocol` before its edits and after each; raise SettingError at an invalid one."""
    if not protocol.edits:
        yield protocol
    elif id(protocol) in _EDITED_PROTOCOL_CACHE:
        yield from _EDITED_PROTOCOL_CACHE[id(protocol)]
    else:
        edited_protocols = []
        for edited_protocol in _apply_edits(protocol):
            edited_protocols.append(edited_protocol)
            yield edited_protocol
        _EDITED_PROTOCOL_CACHE[id(protocol)] = edited_protocols
        weakref.finalize(protocol, _EDITED_PROTOCOL_CACHE.pop, id(protocol), None)


def _apply_edits(protocol: Protocol) -> Iterator[Protocol]:
    current = replace(protocol, edits=())
    yield current
    latest_s = 0.0
    for edit in protocol.edits:
        if not latest_s <= edit.at_s <= current.duration_s:
            hint = f"list the edits in order of time, within the run's {current.duration_s:g} s"
            raise SettingError("edits.at", f"{edit.at_s:g} s", hint)
        latest_s = edit.at_s
        if 0 < current.calibration_ticks <= count_ticks(edit.at_s):
            current = apply_placeholder_thresholds(current)
        try:
            current = apply_edit(current, edit)
        except SettingError as error:
            hint = f"{error.hint} (in the edit at {edit.at_s:g} s)"
            raise SettingError(error.field, error.value, hint) from None
        yield current


def flatten_changes(changes: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Return `changes` with dotted keys; TOML parses an unquoted dotted key as nested tables."""
    flat: dict[str, Any] = {}
    for key, value in changes.items():
        is_path = isinstance(value, dict) and not key.endswith("lesion")
        flat |= flatten_changes(value, f"{prefix}{key}.") if is_path else {prefix + key: value}
    return flat


def _check_learners(old: Protocol, new: Protocol) -> None:
    for name in ("habit", "correction") if new.subject else ():
        if (value := getattr(new.subject, name)) != getattr(old.subject, name):
            hint = "this is the subject's initial policy; set it and start a new run"
            raise SettingError(f"subject.{name}", value, hint)
    if not (isinstance(old.cursor, DecodingSettings) and isinstance(new.cursor, DecodingSettings)):
        return
    if list_decoder_channels(new) != list_decoder_channels(old):
        raise SettingError("cursor.channels", list(new.cursor.channels), _FIXED_HINT)
    if new.cursor.calibrate_in != old.cursor.calibrate_in:
        raise SettingError("cursor.calibrate_in", list(new.cursor.calibrate_in), _FIXED_HINT)
    are_targets_changed = new.task and old.task and new.task.targets != old.task.targets
    if are_targets_changed and isinstance(new.cursor, TargetSelection):
        raise SettingError("task", "[table]", "a classifier's targets are fixed in a run")


def _check_phases(
    old: Protocol, new: Protocol, tick: int, before: dict[str, Any], after: dict[str, Any]
) -> None:
    if list(before) != list(after):
        raise SettingError("phases", list(after), _FIXED_HINT)
    for name, span in old.spans.items():
        for key, value in after[name].items():
            if value == before[name][key]:
                continue
            field = f"phases.{name}.{key}"
            if key in _FIXED_PHASE_KEYS:
                raise SettingError(field, value, _FIXED_HINT)
            if span.stop <= tick:
                raise SettingError(field, value, "this phase is over")
            if key == "lesion" and span.start <= tick:
                raise SettingError(field, value, "a lesion is applied as its phase begins")
            if key == "duration" and new.spans[name].stop < tick:
                hint = f"{(tick - span.start) / TICK_HZ:g} s of this phase have passed"
                raise SettingError(field, value, hint)


def apply_placeholder_thresholds(protocol: Protocol) -> Protocol:
    """Return `protocol` with a placeholder threshold on each uncalibrated detector."""
    chip = protocol.chip
    events = {n: replace(chip.events[n], threshold_uv=1.0) for n in chip.uncalibrated_events}
    return replace(protocol, chip=replace(chip, events=chip.events | events))
