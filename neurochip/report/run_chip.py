"""The discriminator and the stimulator in a run's report."""

from typing import Any

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from firmware_sim import EventChannel, Outcome
from neurochip.measures.dose import compute_pulse_charges_uc
from neurochip.measures.metric_values import MIN_PROPORTION_COUNT
from neurochip.measures.run_analysis import RunAnalysis
from neurochip.measures.scoring import (
    EVENT_CAUSES,
    SPIKE_OUTCOMES,
    compute_precision_recall,
    count_pooled_outcomes,
)
from neurochip.report.content import ReportTable, Section, add_curve
from neurochip.report.page import BLUE, GREEN, ORANGE, PURPLE, RED, new_figure
from neurochip.report.panels import mark_times
from neurochip.schema.document import from_document

MAX_WAVEFORMS = 150  # per event cause
EXCERPT_MS = 120.0
_DETECTOR_OUTCOMES = (Outcome.ACCEPTED, Outcome.WINDOW, Outcome.SUPPRESSED)
_CAUSE_COLORS = (BLUE, ORANGE, RED, PURPLE)
_TRIGGER_LOSSES = sorted(set(Outcome) - {Outcome.DELIVERED, Outcome.DISABLED, *_DETECTOR_OUTCOMES})


def create_sections(analysis: RunAnalysis) -> list[Section]:
    sections = []
    if analysis.main_channel is not None:
        sections.append(_create_discriminator_section(analysis, analysis.main_channel))
    if analysis.protocol.chip.stimuli:
        sections.append(_create_stimulator_section(analysis))
    return sections


def _create_discriminator_section(analysis: RunAnalysis, channel: str) -> Section:
    figure, axes = new_figure(1, 2, height_in=3.2, width_ratios=[1.3, 1])
    _draw_waveforms(axes[0, 0], analysis, channel)
    _draw_latencies(axes[0, 1], analysis)
    groups = [(name, [score]) for name, score in analysis.scores.items()]
    if len(pooled := [analysis.scores[name] for name in analysis.trigger_channels]) > 1:
        groups.insert(0, (f"Pooled ({len(pooled)})", pooled))
    phase_groups = [[phase] for phase in analysis.recording.phases]
    if len(analysis.scores) > 4:
        phase_groups = [analysis.conditioning_phases]
    rows = []
    for name, scores in groups:
        for phases in phase_groups:
            counts = count_pooled_outcomes(scores, analysis.get_scored_spans(phases))
            proportions = compute_precision_recall(counts)
            del counts["detected"]  # equals the hit count
            rows.append([name, ", ".join(phases) or "all", *proportions, *counts.values()])
    header = ["Channel", "Phase", "Precision", "Recall", "Hits"]
    header += [f"False: {cause}" for cause in EVENT_CAUSES[1:]]
    header += [f"Missed: {outcome}" for outcome in SPIKE_OUTCOMES[1:]]
    text = (
        "An event is a hit if it is within 1 ms of a true spike of the electrode's target cell. "
        "Events are counted before the stimulator's dead time. The waveforms are subsampled, so "
        "their proportions differ from the table's. Precision and recall are omitted for fewer "
        f"than {MIN_PROPORTION_COUNT} events or spikes."
    )
    tables = [ReportTable(header, rows)]
    return Section("Discriminator (ground truth)", text, figure, tables, "discriminator")


def _draw_waveforms(panel: Any, analysis: RunAnalysis, channel: str) -> None:
    recording, score = analysis.recording, analysis.scores[channel]
    lags_ms = np.array(recording.about["waveform_lags_ms"])
    waveforms = recording.read_stream("waveforms")
    crossings_s = waveforms["crossing"] / recording.rate_hz
    is_selected = waveforms["channel"] == recording.about["events"].index(channel)
    # The streams of a stopped run can extend past the duration that was scored.
    is_selected &= crossings_s < recording.duration_s
    accepted, rejected = (
        np.flatnonzero(is_selected & (waveforms["outcome"] == outcome))
        for outcome in (Outcome.ACCEPTED, Outcome.WINDOW)
    )
    causes = score.causes[score.events_s.searchsorted(crossings_s[accepted])]
    groups = [("rejected", "0.6", rejected)]
    for code, name in enumerate(EVENT_CAUSES):
        groups.append((name, _CAUSE_COLORS[code], accepted[causes == code]))
    for name, color, indices in groups:
        if len(indices):
            indices = indices[:: -(-len(indices) // MAX_WAVEFORMS)]
            traces_uv = waveforms["uv"][indices]
            lines = np.stack(np.broadcast_arrays(lags_ms, traces_uv), axis=-1)
            panel.add_collection(LineCollection(list(lines), colors=color, lw=0.5, alpha=0.35))
            panel.plot([], [], color=color, label=name)
            keys = {"kind": name, "crossing_s": crossings_s[indices, None]}
            add_curve(panel, "waveforms", **keys, lag_ms=lags_ms, voltage_uv=traces_uv)
    settings = analysis.protocol.chip.events[channel]
    if channel in (calibrated := recording.about.get("calibrated", {})):
        settings = from_document(EventChannel, calibrated[channel])
    if settings.threshold_uv is not None:
        panel.axhline(settings.threshold_uv, color="k", ls="--", lw=0.9, label="threshold")
    for index, window in enumerate(settings.windows):
        levels_uv, label = [window.min_uv, window.max_uv], None if index else "window"
        panel.plot([window.delay_ms] * 2, levels_uv, "_-", color=GREEN, lw=2.5, ms=9, label=label)
    panel.autoscale_view()
    panel.set(xlabel="Time from crossing (ms)", ylabel="Filtered voltage (uV)", title=channel)
    if panel.get_legend_handles_labels()[0]:
        panel.legend(loc="lower right")


def _draw_latencies(panel: Any, analysis: RunAnalysis) -> None:
    latencies_ms = analysis.latencies_ms.get("spike")
    panel.set(xlabel="From true spike to pulse (ms)", ylabel="Pulses")
    if latencies_ms is None:
        panel.set(title="No spike triggered a pulse", xticks=[], yticks=[])
        return
    sample_ms = 1000 / analysis.recording.rate_hz
    low_ms, high_ms = latencies_ms.min() - 8.5 * sample_ms, latencies_ms.max() + 9 * sample_ms
    bin_ms = sample_ms * np.ceil((high_ms - low_ms) / sample_ms / 80)
    counts, edges_ms, _ = panel.hist(latencies_ms, np.arange(low_ms, high_ms + bin_ms, bin_ms))
    add_curve(panel, "latencies", start_ms=edges_ms[:-1], stop_ms=edges_ms[1:], pulses=counts)
    panel.set_title(f"Latency: median {np.median(latencies_ms):.2f} ms")


def _create_stimulator_section(analysis: RunAnalysis) -> Section:
    recording = analysis.recording
    triggers, pulses = recording.read_stream("triggers"), recording.read_pulses()
    is_enabled = triggers["outcome"] != Outcome.DISABLED  # a disabled stimulus logs triggers too
    cut_trains = recording.read_stream("cut_trains")
    rows, data = [], []
    for index, name in enumerate(recording.about["stimuli"]):
        outcomes = triggers["outcome"][is_enabled & (triggers["stimulus"] == index)]
        charges_uc = compute_pulse_charges_uc(pulses[pulses["stimulus"] == index])
        row = {"stimulus": name, "triggers": len(outcomes), "pulses": len(charges_uc)}
        row["charge_uc"] = float(charges_uc.sum())
        losses = {outcome.name.lower(): np.sum(outcomes == outcome) for outcome in _TRIGGER_LOSSES}
        losses["trains_cut_short"] = np.sum(cut_trains["stimulus"] == index)
        reasons = [f"{count:,} {key.replace('_', ' ')}" for key, count in losses.items() if count]
        rows.append([*row.values(), ", ".join(reasons) or "none"])
        data.append(row | losses)
    header = ["Stimulus", "Triggers while enabled", "Simulated pulses", "Simulated charge (uC)"]
    tables = [
        ReportTable([*header, "Not delivered"], rows, data=data),
        ReportTable(["Phase", "Time blanked (%)"], [*analysis.blanked_percent.items()], "blanking"),
    ]
    figure = _draw_excerpt(analysis)
    text = "The amplifier's output around an early pulse; blanking is shaded." if figure else ""
    return Section("Stimulator", text, figure, tables)


def _draw_excerpt(analysis: RunAnalysis) -> Figure | None:
    recording, inputs = analysis.recording, analysis.recording.about["excerpt_inputs"]
    if not (inputs and analysis.conditioning_phases):
        return None
    phase = analysis.conditioning_phases[0]
    steps = recording.read_stream(f"excerpt-{recording.about['phases'][phase]['number']}")
    times_s = recording.get_span(phase).start_s + np.arange(len(steps)) / recording.rate_hz
    pulses_s = recording.pulses_s(phase=phase)
    candidates_s = pulses_s[(pulses_s > times_s[0] + EXCERPT_MS / 2000) & (pulses_s < times_s[-1])]
    if not len(candidates_s):
        return None
    pulse_s = candidates_s[0]
    in_window = np.abs(times_s - pulse_s) <= EXCERPT_MS / 2000
    first_s, last_s = times_s[in_window][[0, -1]]
    blanked = recording.read_stream("blanked")
    spans_s = np.column_stack([blanked["start"], blanked["stop"]]) / recording.rate_hz

    def select_lags_ms(times_s: Any) -> Any:
        return 1000 * (times_s[(times_s >= first_s) & (times_s <= last_s)] - pulse_s)

    figure, axes = new_figure(len(inputs), height_in=2.0, sharex=True)
    lags_ms, channels = select_lags_ms(times_s), analysis.protocol.chip.events
    for panel, name, column in zip(axes[:, 0], inputs, steps.T, strict=True):
        voltage_uv = column[in_window] * recording.about["step_uv"]
        panel.plot(lags_ms, voltage_uv, "k", lw=0.6)
        add_curve(panel, "excerpt", input=name, lag_ms=lags_ms, voltage_uv=voltage_uv)
        for span_s in spans_s[(spans_s[:, 1] > first_s) & (spans_s[:, 0] < last_s)]:
            panel.axvspan(*1000 * (span_s - pulse_s), color="0.88", zorder=0)
        channel = next(channel for channel in channels if channels[channel].input == name)
        for kind, color, markers_ms in [
            ("event", BLUE, select_lags_ms(recording.events_s(channel, phase))),
            ("pulse", RED, select_lags_ms(pulses_s)),
        ]:
            mark_times(panel, markers_ms, color=color, label=kind)
            add_curve(panel, "excerpt_markers", input=name, kind=kind, lag_ms=markers_ms)
        panel.set(ylabel=f"{name} (uV)", xlim=(-EXCERPT_MS / 2, EXCERPT_MS / 2))
    axes[-1, 0].set_xlabel("Time from pulse (ms)")
    figure.legend(*axes[0, 0].get_legend_handles_labels(), loc="outside right upper")
    return figure
