"""The report of `neurochip detect`: each signal's levels, waveforms, events and pulses."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from firmware_sim import EventChannel, Outcome, compute_detector_signals
from firmware_sim.isolation import REFRACTORY_MS
from neurochip.protocol.detect.results import DetectionData, list_windows
from neurochip.protocol.detect.statistics import INTERVAL_EDGES_MS
from neurochip.report.content import Report, ReportTable, Section, add_curve
from neurochip.report.page import BLUE, GRAY, GREEN, ORANGE, RED, ReportFigure, house_style

MAX_DRAWN_SIGNALS = 6
MAX_DRAWN_WAVEFORMS = 200
_MAX_PRINTED_UNITS = 24


def create_detection_report(data: DetectionData) -> Report:
    voltage, events = data.voltage, data.statistics.events
    names, channels = list(data.settings.events), list(data.settings.events.values())
    stimulus = data.settings.stimuli[names[0]]
    low_hz, high_hz = channels[0].get_band_hz(voltage.rate_hz)
    text = [
        f"Each signal passed through the amplifier and a {channels[0].detect.replace('_', ' ')} "
        f"detector ({low_hz:.4g} to {high_hz:.4g} Hz). Each event triggered a pulse "
        f"{stimulus.delay_ms:g} ms after its threshold crossing, unless a pulse was pending or "
        f"had begun in the last {stimulus.dead_time_ms:g} ms. Blanking was "
        + ("on." if stimulus.blanks else "off, as the recording holds no artifact of them."),
        *data.notes,
    ]
    if len(names) > MAX_DRAWN_SIGNALS:
        text.append(f"{MAX_DRAWN_SIGNALS} signals are drawn: single units first, then by rate.")
    sections = [Section("Events and pulses", "\n".join(text), tables=[_create_signal_table(data)])]
    if (units := _create_unit_section(data)).tables[0].rows:
        sections.append(units)
    order = sorted(range(len(names)), key=lambda i: (not channels[i].windows, -events[i]))
    sections += [
        Section(f"Signal {names[i]}", figure=_draw_signal(data, i, channels[i]), name=names[i])
        for i in order[:MAX_DRAWN_SIGNALS]
    ]
    subtitle = f"{voltage.duration_s:.4g} s at {voltage.rate_hz:g} Hz, in {voltage.unit}"
    return Report(voltage.path.name, subtitle, sections)


def format_summary(data: DetectionData) -> str:
    """Return the counts, units and notes as plain text."""
    voltage, events, pulses = data.voltage, data.statistics.events, data.statistics.pulses
    lines = [
        f"{voltage.path.name}: {len(events)} signal(s), "
        f"{voltage.duration_s:.4g} s at {voltage.rate_hz:g} Hz",
        f"{events.sum()} events; the chip would have given {pulses.sum()} pulses",
    ]
    units = _create_unit_section(data)
    if (table := units.tables[0]).rows:
        lines += ["", units.text, table.format_text(_MAX_PRINTED_UNITS)]
        if omitted_count := len(table.rows[_MAX_PRINTED_UNITS:]):
            lines.append(f"{omitted_count} more units are in the report.")
        lines.append("")
    lines += [f"Note: {note}" for note in data.notes]
    return "\n".join([*lines, f"Wrote events.csv, summary.json and report.html in {data.folder}"])


def _create_unit_section(data: DetectionData) -> Section:
    headings = {
        "signal": "Signal",
        "unit": "Unit",
        "spikes": "Spikes",
        "amplitude": f"Amplitude ({data.voltage.unit})",
        "width_ms": "Width (ms)",
        "snr": "SNR",
        "refractory_violations": f"Intervals < {REFRACTORY_MS:g} ms",
        "noise_sd": f"Noise SD ({data.voltage.unit})",
    }
    units = data.list_units()
    rows = [[*map(unit.get, headings), "yes" if unit["selected"] else ""] for unit in units]
    text = f"Units in the {data.calibration.duration_s:.4g} s that set the levels."
    table = ReportTable([*headings.values(), "Selected"], rows, data=units)
    return Section("Units", f"{text} --unit N selects another.", tables=[table])


def _create_signal_table(data: DetectionData) -> ReportTable:
    statistics, unit, rows, records = data.statistics, data.voltage.unit, [], []
    for index, (name, channel) in enumerate(data.settings.events.items()):
        event_count, pulse_count = int(statistics.events[index]), int(statistics.pulses[index])
        counts = {
            "events": event_count,
            "rate_hz": event_count / data.voltage.duration_s,
            "rejected": int(statistics.rejected[index].sum()),
            "pulses": pulse_count,
            "latency_ms": float(statistics.latency_ms[index]) if pulse_count else math.nan,
        }
        outcomes, threshold = statistics.count_outcomes(index), float(channel.threshold_uv or 0)
        outcomes.pop("delivered", None)
        undelivered = ", ".join(f"{n} {key.replace('_', ' ')}" for key, n in outcomes.items())
        windows = [f"{w.min_uv:g} to {w.max_uv:g} at {w.delay_ms:.3g} ms" for w in channel.windows]
        cells = "; ".join(windows) or "none", *counts.values(), undelivered or "none"
        rows.append([name, threshold, *cells])
        record = {"signal": name, "threshold": threshold, "unit": unit} | counts
        for number, window in enumerate(list_windows(channel), 1):
            record |= {f"window_{number}_{key}": value for key, value in window.items()}
        records.append(record | {f"triggers_{key}": count for key, count in outcomes.items()})
    header = ["Signal", f"Threshold ({unit})", f"Windows ({unit})", "Events", "Events/s"]
    header += ["Rejected crossings", "Pulses", "Latency (ms)", "Triggers not delivered"]
    return ReportTable(header, rows, "signals", records)


@house_style()
def _draw_signal(data: DetectionData, index: int, channel: EventChannel) -> Figure:
    voltage, statistics = data.voltage, data.statistics
    lower_panels = ["waveforms"] * channel.detector.detects_spikes + ["intervals", "rate"]
    figure = ReportFigure(figsize=(10, 5), layout="constrained")
    mosaic: Any = [["trace"] * len(lower_panels), lower_panels]
    axes: Any = figure.subplot_mosaic(mosaic)
    _draw_trace(axes["trace"], data, index, channel)
    if "waveforms" in axes:
        _draw_waveforms(axes["waveforms"], data, index, channel)
    counts, edges_ms = statistics.interval_histogram[index, 1:-1], INTERVAL_EDGES_MS
    axes["intervals"].stairs(counts, edges_ms, fill=True)
    bins = {"start_ms": edges_ms[:-1], "stop_ms": edges_ms[1:]}
    add_curve(figure, "intervals", signal=channel.input, **bins, count=counts)
    axes["intervals"].set(xscale="log", xlabel="Interval between events (ms)", ylabel="Count")
    axes["intervals"].xaxis.set_major_formatter("{x:g}")
    axes["intervals"].yaxis.get_major_locator().set_params(integer=True)
    merged_bin_count = 1 if statistics.events[index] > 1000 else 5
    counts = statistics.time_histogram[index].reshape(-1, merged_bin_count).sum(axis=1)
    edges_s = voltage.start_s + np.linspace(0, voltage.duration_s, len(counts) + 1)
    axes["rate"].stairs(rates_hz := counts / np.diff(edges_s), edges_s, fill=True)
    bins = {"start_s": edges_s[:-1], "stop_s": edges_s[1:]}
    add_curve(figure, "rates", signal=channel.input, **bins, rate_hz=rates_hz)
    axes["rate"].set(xlabel="Time (s)", ylabel="Events/s")
    for name in ("intervals", "rate"):
        axes[name].set_ylim(0, max(1, axes[name].get_ylim()[1]))
    return figure


def _draw_trace(axes: Any, data: DetectionData, index: int, channel: EventChannel) -> None:
    """Draw the excerpt with the most of the first events, filtered again after a lead-in."""
    voltage, events, name = data.voltage, data.statistics.first_events[index], str(channel.input)
    length = round((4.0 if channel.is_smoothed else 1.0) * voltage.rate_hz)
    crossings = events["crossing"]
    window_counts = np.searchsorted(crossings, crossings + 0.9 * length) - np.arange(len(crossings))
    start = int(crossings[np.argmax(window_counts)]) - length // 20 if len(events) else 0
    start = max(0, min(start, voltage.length - length))
    lead_in_samples, column = min(start, length), voltage.names.index(name)
    settings = replace(data.settings, inputs=(name,), events={name: channel}, stimuli={})
    block = voltage.read(start - lead_in_samples, start + length, slice(column, column + 1))
    signal = compute_detector_signals(settings, block)[lead_in_samples:, 0]
    times_s = voltage.start_s + (start + np.arange(len(signal))) / voltage.rate_hz
    axes.plot(times_s, signal, color=GRAY, linewidth=0.5)
    add_curve(axes, "traces", signal=name, time_s=times_s, value=signal, unit=voltage.unit)
    level = (channel.threshold_uv or 0) * (-1 if channel.detector.detects_phase else 1)
    axes.axhline(level, color=ORANGE, linewidth=1, label="threshold")
    for samples, height, marker, color, label in [
        (crossings, 0.97, "v", BLUE, "event"),
        (events["onset"], 0.03, "^", RED, "pulse"),
    ]:
        indices = samples - start
        marks_s = times_s[indices[(indices >= 0) & (indices < len(signal))]]
        marks = marks_s, np.full(len(marks_s), height), marker
        axes.plot(*marks, color=color, ms=4, label=label, transform=axes.get_xaxis_transform())
        add_curve(axes, "trace_marks", signal=name, kind=label, time_s=marks_s)
    axes.margins(x=0, y=0.12)
    quantity = "RMS" if channel.is_smoothed else "Filtered"
    axes.set(xlabel="Time (s)", ylabel=f"{quantity} ({voltage.unit})")
    axes.ticklabel_format(useOffset=False)
    axes.legend(ncols=3, loc="lower right", bbox_to_anchor=(1, 0.97))


def _draw_waveforms(axes: Any, data: DetectionData, index: int, channel: EventChannel) -> None:
    lags_ms, unit = data.statistics.lags_ms, data.voltage.unit
    rows = [row for chunk in data.statistics.waveforms for row in chunk[chunk["channel"] == index]]
    for is_accepted, color, label in [(False, GRAY, "rejected"), (True, BLUE, "accepted")]:
        waveforms = [
            row["uv"] for row in rows if (row["outcome"] == Outcome.ACCEPTED) == is_accepted
        ]
        if waveforms := waveforms[:: len(waveforms) // MAX_DRAWN_WAVEFORMS + 1]:
            lines = [np.c_[lags_ms, waveform] for waveform in waveforms]
            axes.add_collection(LineCollection(lines, colors=color, linewidths=0.5, alpha=0.5))
            axes.plot([], color=color, label=label)
            keys = {"signal": channel.input, "kind": label, "waveform": np.c_[: len(waveforms)]}
            add_curve(axes, "waveforms", **keys, lag_ms=lags_ms, value=waveforms, unit=unit)
    axes.axhline(channel.threshold_uv, color=ORANGE, linewidth=1)
    for number, window in enumerate(channel.windows):
        ends = [window.delay_ms] * 2, [window.min_uv, window.max_uv]
        axes.plot(*ends, "_-", color=GREEN, linewidth=2, label=None if number else "windows")
    axes.autoscale_view()
    axes.set(xlabel="From the crossing (ms)", ylabel=f"Filtered ({unit})")
    if axes.get_legend_handles_labels()[0]:
        axes.legend(loc="upper right" if (channel.threshold_uv or 0) > 0 else "lower right")
