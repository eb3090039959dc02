"""Post-spike effects in a run's report."""

import math
from collections import defaultdict
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from neurochip.measures.post_spike import CellMusclePair, PostSpikeResult
from neurochip.report.content import ReportTable, Section, add_curve
from neurochip.report.measure_sections import create_measure_sections, draw_headline_figure
from neurochip.report.page import GRAY, new_figure
from neurochip.report.panels import draw_panel_grid, draw_weights, mark_phases, select_test_colors

_TIME_LABEL, _EMG_LABEL = "Time from spike (ms)", "Rectified EMG (% over baseline)"


@draw_headline_figure.register
def _draw_headline(result: PostSpikeResult) -> Figure | None:
    """Draw the main pair's MPI above the ground-truth weights, beside its averages."""
    analysis, pair = result.analysis, result.main_pair
    if not pair.tests:
        return None
    figure, axes = new_figure(2, 2, height_in=2.2, width_ratios=[1.7, 1])
    mpi_panel, weight_panel = axes[:, 0]
    for panel in axes[:, 1]:
        panel.remove()
    average_panel = figure.add_subplot(mpi_panel.get_gridspec()[:, 1])
    colors = select_test_colors(analysis, result.test_phases)
    for phase, effect in pair.tests.items():
        if math.isnan(result.get_mpi(pair, phase)):
            continue
        error = abs(np.subtract(effect.mpi_interval, effect.mpi))[:, None]
        time_s = np.mean(analysis.recording.get_span(phase))
        mpi_panel.errorbar(time_s, effect.mpi, error, fmt="o", color=colors.get(phase, "k"))
        add_curve(figure, "main_pair_mpi", test=phase, time_s=time_s, mpi_percent=effect.mpi)
    mpi_panel.axhline(0, color=GRAY, linewidth=0.6)
    mark_phases(mpi_panel, analysis)
    mpi_panel.set(xlabel="", ylabel="MPI (%), 95 % interval")
    draw_weights(weight_panel, analysis, next(iter(analysis.recording.about["pathways"]), None))
    weight_panel.set_ylabel(f"Ground truth\n{weight_panel.get_ylabel()}")
    for label in list(weight_panel.texts):  # the panel above has the phase labels
        label.remove()
    phases = [name for name in (analysis.before_phase, analysis.after_phase) if name in pair.tests]
    _draw_averages(average_panel, result, pair, phases or list(pair.tests))
    average_panel.set(xlabel=_TIME_LABEL, ylabel=_EMG_LABEL)
    average_panel.legend()
    return figure


@create_measure_sections.register
def _create_sections(result: PostSpikeResult) -> list[Section]:
    return [_create_screening_section(result), _create_effects_section(result)]


def _create_screening_section(result: PostSpikeResult) -> Section:
    windows_ms, main_label = result.settings.screened_windows_ms, _format_pair(result.main_pair)
    text = (
        f"The triggers of phase '{result.settings.screening}' were searched for effects from "
        f"{windows_ms[0][0]:g} to {windows_ms[-1][1]:g} ms, with a correction for every pair and "
        "window. Each pair's window was then fixed, and measured on independent triggers. "
    )
    if result.has_facilitated_pair:
        text += f"The main pair is {main_label}, the largest facilitation by that cell."
    else:
        text += (
            f"No facilitation by {result.main_pair.cell} was found, so the main pair is the first, "
            f"{main_label}. The cell may have no such connection, or screening was too short."
        )
    rows = []
    for pair in result.pairs:
        kind, count = (pair.screened.kind, pair.screened.count) if pair.screened else ("none", None)
        rows.append([_format_pair(pair), kind, count, *pair.window_ms])
    header = ["Pair", "Effect", "Triggers", "Window start (ms)", "Window end (ms)"]
    return Section("Screening", text, tables=[ReportTable(header, rows)])


def _create_effects_section(result: PostSpikeResult) -> Section:
    pairs = [pair for pair in result.pairs if pair.tests]
    if not pairs:
        return Section("Post-spike effects", "No test has an average: see the null metrics above.")
    figure = draw_panel_grid(
        sorted(pairs, key=lambda pair: pair.screened is None),
        lambda panel, pair: _draw_averages(panel, result, pair, list(pair.tests)),
        *(_TIME_LABEL, _EMG_LABEL, 2.8),
    )
    rows, labels_by_note = [], defaultdict(list)
    for pair in pairs:
        label = _format_pair(pair)
        for phase, effect in pair.tests.items():
            columns = {"lag_ms": effect.lags_ms, "emg_percent": effect.percent}
            add_curve(figure, "post_spike_averages", pair=label, test=phase, **columns)
            for note in effect.notes:
                labels_by_note[phase, note].append(label)
            if not result.analysis.check_finished(phase):
                row = [label, phase, effect.count, effect.kind, effect.mpi, *effect.mpi_interval]
                shape = [None] * 2 if effect.kind == "none" else [effect.onset_ms, effect.width_ms]
                baseline_uv = effect.baseline * result.analysis.recording.about["step_uv"]
                rows.append([*row, effect.p_value, *shape, baseline_uv])
    header = ["Pair", "Test", "Triggers", "Effect", "MPI (%)", "MPI low (%)", "MPI high (%)", "p"]
    notes = [
        [phase, "all" if len(labels) == len(pairs) else ", ".join(labels), note]
        for (phase, note), labels in labels_by_note.items()
    ]
    tables = [
        ReportTable([*header, "Onset (ms)", "Width (ms)", "Baseline (uV)"], rows),
        ReportTable(["Test", "Pairs", "Note"], notes, "post_spike_notes"),
    ]
    text = (
        "Each curve is the average of rectified EMG around the chip's events, minus its slow "
        "trend. MPI is its mean over the shaded window; low and high bound its 95 % interval. "
        "p tests that window against its flanks, and is not corrected for the number of rows."
    )
    return Section("Post-spike effects", text, figure, tables)


def _format_pair(pair: CellMusclePair) -> str:
    return f"{pair.cell} to {pair.muscle}"


def _draw_averages(
    panel: Any, result: PostSpikeResult, pair: CellMusclePair, phases: list[str]
) -> None:
    analysis, title = result.analysis, _format_pair(pair)
    colors = select_test_colors(analysis, result.test_phases)
    for phase in filter(colors.get, phases):
        effect = pair.tests[phase]
        panel.plot(effect.lags_ms, effect.percent, color=colors[phase], lw=1.1, label=phase)
    panel.axvspan(*pair.window_ms, color="0.95", zorder=0)
    panel.axhline(0, color=GRAY, linewidth=0.6, zorder=1)
    if math.isfinite(result.compute_mpi_change(pair)):
        before, after = map(pair.get_mpi, (analysis.before_phase, analysis.after_phase))
        title += f": MPI {before:.1f} to {after:.1f} %"
    panel.set_title(title)
