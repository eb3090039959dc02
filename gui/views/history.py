"""Views of the whole run, computed from the recording by the same code as the report."""

import contextlib
from itertools import pairwise
from typing import Any

import numpy as np

from neurochip.analysis import TooLittleDataError
from neurochip.body.scores import compute_trial_scores
from neurochip.gui.ipc.view_data import Chart, Plot, Range, Series, ViewOptions, format_unit
from neurochip.gui.session.view_options import create_choice, round_up_limit
from neurochip.gui.views.style import PALETTE, PULSE_COLOR, TRUTH_HIDDEN_NOTE, create_band
from neurochip.measures.run_analysis import RunAnalysis

MAX_LINES = 6


def create_weights_chart(analysis: RunAnalysis, options: ViewOptions) -> Chart:
    if not options.get("truth", True):
        return Chart(note=TRUTH_HIDDEN_NOTE)
    recording = analysis.recording
    summaries, units = recording.read_stream("summaries"), recording.about["pathways"]
    summaries = summaries[summaries["tick"] <= round(recording.duration_s * recording.tick_hz)]
    if not len(summaries):
        return Chart()
    times_s, means = summaries["tick"] / recording.tick_hz, summaries["weights"]
    percent = 100 * means / np.where(means[0] == 0, np.nan, means[0])
    if len(set(units.values())) == 1:
        unit = format_unit(next(iter(units.values())))
        label = f"Mean weight ({unit})" if unit else "Mean weight"
    else:
        means, label = percent, "Mean weight (% of start)"
    most_changed = np.argsort(-np.nan_to_num(np.abs(percent[-1] - 100)), kind="stable")[:MAX_LINES]
    names = [name.replace("_to_", " → ") for name in units]
    sites = analysis.protocol.measures.evoked and analysis.protocol.measures.evoked.sites
    main_pathway = " → ".join(sites[:2]) if sites else ""
    widths = [2.5 if main_pathway in ("", name) else 1 for name in names]
    series = [
        Series("line", times_s, means[:, index], color, names[index], widths[index])
        for index, color in zip(sorted(most_changed), PALETTE, strict=False)
    ]
    y_range = compute_padded_range(means[:, most_changed], min_fraction=0.1)
    return Chart([create_run_plot(analysis, series, y_range, label)], "Ground truth")


def create_evoked_chart(analysis: RunAnalysis, options: ViewOptions) -> Chart:
    responses: Any = analysis.measure_results["evoked"]
    sites, (start_ms, stop_ms) = responses.settings.sites, responses.settings.window_ms
    pairs = {f"{a} → {b}": (a, b) for a in sites for b in sites if a != b}
    pair = create_choice(options, "pair", pairs, "Stimulation and recording sites")
    averages = responses.averages.get(pairs[pair.selected])
    if not averages:
        note = f"Waiting for test pulses. {describe_next_test(analysis)}"
        return Chart(note=note, choices=[pair])
    series, plotted_uv, step_uv = [], [], analysis.recording.about["step_uv"]
    for (phase, average), color in zip(averages.items(), PALETTE, strict=False):
        lags_ms, start_index = average.lags_ms, np.searchsorted(average.lags_ms, start_ms)
        mean_uv = (average.mean - average.reference) * step_uv
        is_noise = responses.check_potential(*pairs[pair.selected], phase) is not None
        summary = "within noise" if is_noise else f"{average.amplitude * step_uv:.0f} µV"
        label = f"{phase}: {summary}, n = {average.count:,}"
        if average.blanked_fraction:
            label += f", {100 * average.blanked_fraction:.0f} % blanked"
        series += create_error_band(lags_ms, mean_uv, average.sem * step_uv, color, label)
        plotted_uv.append(mean_uv[start_index:])
    window = Series("spans", [start_ms, stop_ms], color="faint", opacity=0.15)
    plot = Plot(
        [window, Series("rules", [0], color=PULSE_COLOR), *series],
        (lags_ms[0], lags_ms[-1]),
        compute_padded_range(np.concatenate(plotted_uv), margin=0.25),
        "Time from the test pulse (ms)",
        "Mean ± SEM (µV)",
    )
    change = responses.compute_change_percent(*pairs[pair.selected])
    return Chart([plot], "" if np.isnan(change) else f"Change: {change:+.0f} %", [pair])


def create_sta_chart(analysis: RunAnalysis, options: ViewOptions) -> Chart:
    effects: Any = analysis.measure_results["post_spike"]
    pairs = {f"{pair.cell} → {pair.muscle}": pair for pair in effects.pairs}
    default = next(name for name, pair in pairs.items() if pair is effects.main_pair)
    choice = create_choice(options, "sta pair", pairs, "Event channel and muscle", default)
    pair, note = pairs[choice.selected], ""
    if not (averages := pair.tests):  # use the screening phase, even if it is not significant
        phase, note = effects.settings.screening, describe_next_test(analysis)
        with contextlib.suppress(TooLittleDataError):
            effect = effects.measure_effect(pair.cell, pair.muscle, phase, pair.window_ms)
            averages = {phase: effect}
    if not averages:
        return Chart(note=f"Waiting for spikes to average. {note}", choices=[choice])
    series, bounds = [], []
    for (phase, effect), color in zip(averages.items(), PALETTE, strict=False):
        percent, (low, high) = 100 * (effect.mean / effect.baseline - 1), effect.mpi_interval
        summary = f"{effect.mpi:.0f} % ({low:.0f} to {high:.0f})"
        summary = "needs more spikes" if effect.mpi_null_reason else summary
        label = f"{phase}: MPI {summary}, n = {effect.count:,}"
        error = 100 * effect.sem / effect.baseline
        series += create_error_band(effect.lags_ms, percent, error, color, label)
        bounds += [percent - error, percent + error]
    window = Series("spans", pair.window_ms, color="faint", opacity=0.2)
    plot = Plot(
        [window, Series("rules", [0], color="faint"), *series],
        (effect.lags_ms[0], effect.lags_ms[-1]),
        compute_padded_range(np.concatenate(bounds)),
        "Time from the spike (ms)",
        "EMG over baseline (%)",
    )
    if np.isfinite(change := effects.compute_mpi_change(pair)):
        note = f"MPI change: {change:+.0f} points"
    return Chart([plot], note, [choice])


def create_learning_chart(analysis: RunAnalysis, options: ViewOptions) -> Chart:
    recording = analysis.recording
    if not recording.has_stream("trials") or recording.duration_s < 1:
        return Chart()
    # Each bin lies within one phase, so that phases can be compared.
    width_s = round_up_limit(max(15, recording.duration_s / 40))
    trials, edges_s = recording.read_stream("trials"), np.zeros(0)
    for start_s, stop_s in recording.phases.values():
        edge_count = 2 + int((stop_s - start_s) / width_s - 0.5)
        edges_s = np.union1d(edges_s, np.linspace(start_s, stop_s, edge_count))
    rates = [compute_trial_scores(trials, *span)["targets_per_min"] for span in pairwise(edges_s)]
    line = Series("line", np.repeat(edges_s, 2)[1:-1], np.repeat(rates, 2), "blue", size=2)
    label = "Rewards/min" if analysis.protocol.task.kind == "rate" else "Targets/min"  # type: ignore[union-attr]
    plot = create_run_plot(analysis, [line], (0, round_up_limit(max(1.1 * max(rates), 10))), label)
    phase, (start_s, stop_s) = list(recording.phases.items())[-1]
    trials = trials[(trials["stop_s"] > start_s) & (trials["stop_s"] <= stop_s)]
    note = f"{phase}: {trials['success'].sum():,} of {len(trials):,} trials succeeded"
    return Chart([plot], note)


def create_run_plot(
    analysis: RunAnalysis, series: list[Series], y_range: Range, label: str
) -> Plot:
    """Return a plot of `series` against run time, with the conditioning phases shaded."""
    recording = analysis.recording
    edges_s = [edge for name in analysis.conditioning_phases for edge in recording.get_span(name)]
    starts_s = [span.start_s for span in recording.phases.values()][1:]
    background = [
        Series("spans", edges_s, (), PULSE_COLOR, "conditioning" if edges_s else "", opacity=0.13),
        Series("rules", starts_s, color="faint", is_dashed=True),
    ]
    stop_s = min(round_up_limit(max(recording.duration_s, 60)), recording.planned_duration_s)
    return Plot([*background, *series], (0, stop_s), y_range, "Time (s)", label)


def create_error_band(x: Any, mean: Any, error: Any, color: str, label: str) -> list[Series]:
    """Return the line `mean` and a band of ± `error`. A blanked lag (NaN) is a gap in the line."""
    is_valid, error = np.isfinite(mean), np.nan_to_num(error)
    error = np.where(is_valid, error, 0)
    center = np.interp(x, x[is_valid], mean[is_valid])  # the band has no width in a gap
    return [create_band(x, center, error, color), Series("line", x, mean, color, label, 2)]


def compute_padded_range(values: Any, margin: float = 0.08, min_fraction: float = 0.0) -> Range:
    """Return the range of the finite `values`, extended at both ends.

    The padding is `margin` times the range, and at least `min_fraction` of the maximum.
    """
    finite = values[np.isfinite(values)]
    low, high = (float(finite.min()), float(finite.max())) if finite.size else (0.0, 1.0)
    padding = max(margin * (high - low), min_fraction * abs(high)) or 1.0
    return low - padding, high + padding


def describe_next_test(analysis: RunAnalysis) -> str:
    """Return a note with the next test phase's start, or "" if one is running or none remains."""
    phases, now_s = analysis.recording.about["phases"], analysis.recording.duration_s
    for name in analysis.protocol.list_phases("test"):
        if phases[name]["start_s"] > now_s:
            return f"Phase '{name}' begins at {phases[name]['start_s']:,g} s."
        if phases[name]["stop_s"] > now_s:
            break
    return ""
