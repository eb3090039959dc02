"""Sets the thresholds of a protocol's detectors from the voltage at the start of a run."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

import firmware_sim  # `calibrate` is slow to import, and only some runs need it
from firmware_sim import ChipSettings, EventChannel
from neurochip.common.errors import CalibrationError, InputError
from neurochip.electrodes import Electrode, map_contacts_to_electrodes
from neurochip.experiment.checks.calibration import find_calibration_limits
from neurochip.schema.document import from_document, to_document
from neurochip.schema.protocol import Protocol


def calibrate_event_channels(
    chip: ChipSettings, electrodes: Mapping[str, Electrode], voltage_uv: NDArray[np.float32]
) -> dict[str, EventChannel]:
    """Return the channels of `chip` that had no threshold, calibrated on `voltage_uv`."""
    electrode_names = map_contacts_to_electrodes(electrodes)
    multi_unit = {c for c, e in electrode_names.items() if electrodes[e].record == "multi-unit"}
    events: dict[str, EventChannel] = {}
    # A simple threshold suffices for a multi-unit contact; any other must isolate a unit.
    for is_multi_unit in (False, True):
        channels = {
            name: channel
            for name, channel in chip.events.items()
            if channel.needs_calibration and (channel.input in multi_unit) == is_multi_unit
        }
        detectors = replace(chip, events=channels, stimuli={}, rules={}, mappings={})
        events |= firmware_sim.calibrate(detectors, voltage_uv, True, is_multi_unit).events
    # Round as a protocol file does, so that saving these settings changes no result.
    return from_document(dict[str, EventChannel], to_document(events))


def create_calibration_error(error: CalibrationError, protocol: Protocol) -> InputError:
    """Return an error with the cause of `error`, and the keys of `protocol` that can fix it."""
    contact = str(protocol.chip.events[error.channel].input)
    electrode_name = map_contacts_to_electrodes(protocol.electrodes)[contact]
    duration_keys = " and ".join(f"`{key}`" for key in find_calibration_limits(protocol))
    return InputError(
        f"Detector '{error.channel}' has no threshold, as {error.cause}. In a new run, lengthen "
        f"{duration_keys}, change `electrodes.{electrode_name}` to record a larger signal, "
        f"or set `chip.events.{error.channel}.threshold`."
    )
