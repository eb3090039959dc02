"""Storage intervals of a recording, and an estimate of its size."""

from firmware_sim.state import get_waveform_span
from neurochip.electrodes import map_contacts_to_electrodes
from neurochip.electrodes.kinds import UNIT_KINDS
from neurochip.schema.cursor_settings import DecodingSettings
from neurochip.schema.decoder_plan import list_decoder_channels
from neurochip.schema.estimates import activity
from neurochip.schema.estimates.tissue_profile import get_tissue_profile
from neurochip.schema.protocol import Phase, Protocol, count_ticks
from neurochip.schema.timeline import list_intervals
from neurochip.simulation import TICK_HZ

ALL_SPIKES_TICKS = count_ticks(10)  # every cell's spikes are stored at the start of each phase
EXCERPT_TICKS = count_ticks(1)  # as is the full-rate voltage of a few detector inputs
EXCERPT_INPUT_COUNT = 4
MAX_SUMMARY_COUNT = 500

_NEARBY_CELL_COUNT = 6  # per unit electrode
_SAMPLE_BYTES = 2
_WEIGHT_BYTES = 4
_COUNT_BYTES = 8
_HEADER_BYTES = 12_000
# The size of one row of each stream, not counting columns whose number varies.
_ROW_BYTES = {
    "spikes": 12,
    "events": 20,
    "triggers": 26,
    "pulses": 44,
    "blanked": 16,
    "waveforms": 14,
    "cells": 13,
    "summaries": 160,
    "frames": 30,
    "subject": 80,
    "muscles": 48,
    "decoder": 25,
}
_MUSCLE_ROWS_PER_S = 10


def compute_summary_ticks(protocol: Protocol) -> int:
    """Return the number of ticks between summaries of firing rates and mean weights."""
    period_s = max(min(1, protocol.duration_s / 20), protocol.duration_s // MAX_SUMMARY_COUNT)
    return max(1, count_ticks(period_s))


def estimate_recording_bytes(protocol: Protocol, cell_count: int, weight_count: int = 0) -> float:
    """Return the size of the recording if cells and detectors fire at their typical rates.

    `weight_count` is needed only for a user's network.
    """
    intervals, profile = list_intervals(protocol), get_tissue_profile(protocol.tissue)
    final = intervals[-1].protocol
    edge_bytes = _COUNT_BYTES * cell_count + _WEIGHT_BYTES * (weight_count or profile.weight_count)
    summary_count = count_ticks(final.duration_s) / compute_summary_ticks(final)
    return (
        _HEADER_BYTES
        + _ROW_BYTES["cells"] * cell_count
        + _ROW_BYTES["summaries"] * summary_count
        + edge_bytes * (len(final.phases) + 1)
        + sum(_estimate_phase_bytes(final, phase, cell_count) for phase in final.phases.values())
        + sum(_estimate_bytes_per_s(item.protocol) * item.duration_s for item in intervals)
        + sum(map(_estimate_stimulation_bytes, activity.plan_stimulation(protocol, intervals)))
    )


def _estimate_phase_bytes(protocol: Protocol, phase: Phase, cell_count: int) -> float:
    """Return the size of a phase's true spikes and stored voltage."""
    chip, owners = protocol.chip, map_contacts_to_electrodes(protocol.electrodes)
    detector_inputs = {c.input: c.detector for c in chip.events.values() if c.input}
    unit_count = sum(
        detector.detects_spikes and protocol.electrodes[owners[name]].record in UNIT_KINDS
        for name, detector in detector_inputs.items()
    )
    all_spikes_s = min(phase.duration_s, ALL_SPIKES_TICKS / TICK_HZ)
    if phase.stores_all_spikes:
        all_spikes_s = phase.duration_s
    profile = get_tissue_profile(protocol.tissue)
    nearby_count = min(cell_count, _NEARBY_CELL_COUNT * unit_count)
    spike_count = cell_count * profile.mean_rate_hz * all_spikes_s
    spike_count += nearby_count * profile.cortical_rate_hz * (phase.duration_s - all_spikes_s)
    channel_s = len(phase.record) * phase.duration_s / protocol.get_decimation_factor(phase)
    excerpt_s = min(phase.duration_s, EXCERPT_TICKS / TICK_HZ)
    channel_s += min(len(detector_inputs), EXCERPT_INPUT_COUNT) * excerpt_s
    return spike_count * _ROW_BYTES["spikes"] + channel_s * chip.rate_hz * _SAMPLE_BYTES


def _estimate_bytes_per_s(protocol: Protocol) -> float:
    """Return the rate at which the event channels, the task and the body add to the recording."""
    chip, total = protocol.chip, 0.0
    waveform_bytes = _ROW_BYTES["waveforms"] + 4 * (sum(get_waveform_span(chip)) + 1)
    for channel in chip.events.values():
        detector_hz = activity.estimate_detector_rate_hz(protocol, channel)
        total += (detector_hz + activity.compute_timer_rate_hz(channel)) * _ROW_BYTES["events"]
        total += waveform_bytes * detector_hz / (1 + detector_hz * chip.waveform_interval_ms / 1000)
    frame_hz = 1000 / protocol.control_period_ms
    if protocol.task is not None:
        total += frame_hz * _ROW_BYTES["frames"]
    if protocol.subject is not None:
        total += min(frame_hz, 1000 / protocol.subject.decision_ms) * _ROW_BYTES["subject"]
    if protocol.body is not None:
        total += min(frame_hz, _MUSCLE_ROWS_PER_S) * _ROW_BYTES["muscles"]
    if isinstance(protocol.cursor, DecodingSettings):
        channel_count = len(list_decoder_channels(protocol))
        total += frame_hz * (_ROW_BYTES["decoder"] + 4 * channel_count)
    return total


def _estimate_stimulation_bytes(planned: activity.PlannedStimulation) -> float:
    chip = planned.interval.protocol.chip
    pulse_bytes = _ROW_BYTES["pulses"]
    is_blanking_on = chip.blanking.fast_settle_ms or chip.blanking.suppression_ms
    if is_blanking_on and chip.stimuli[planned.stimulus_name].blanks:
        pulse_bytes += _ROW_BYTES["blanked"]
    return planned.trigger_count * _ROW_BYTES["triggers"] + planned.pulse_count * pulse_bytes
