"""Evoked potentials and motor output in a run's report."""

import math
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from neurochip.measures.evoked import EvokedResult, SitePair
from neurochip.report.content import ReportTable, Section, add_curve, format_cell
from neurochip.report.measure_sections import create_measure_sections, draw_headline_figure
from neurochip.report.page import new_figure
from neurochip.report.panels import draw_panel_grid, draw_weights, select_test_colors
from neurochip.schema.measure_settings import MIN_AVERAGE_COUNT

_TIME_LABEL, _POTENTIAL_LABEL = "Time from test pulse (ms)", "Evoked potential (uV)"


@draw_headline_figure.register
def _draw_headline(result: EvokedResult) -> Figure | None:
    """Draw the ground-truth weights beside the potential that the first site evokes."""
    pair = result.settings.sites[0], result.settings.sites[1]
    if pair not in result.averages:
        return None
    figure, [[weight_panel, panel]] = new_figure(1, 2, height_in=3.2, width_ratios=[1.7, 1])
    draw_weights(weight_panel, result.analysis, highlighted="_to_".join(pair))
    _draw_averages(panel, result, pair)
    panel.set(xlabel=_TIME_LABEL, ylabel=_POTENTIAL_LABEL)
    panel.legend()
    return figure


@create_measure_sections.register
def _create_sections(result: EvokedResult) -> list[Section]:
    if not result.averages:
        return [Section("Evoked potentials", "No test has an average: see the null metrics above.")]
    sections = [_create_potentials_section(result)]
    return [*sections, _create_motor_output_section(result)] if result.outputs else sections


def _create_potentials_section(result: EvokedResult) -> Section:
    figure = draw_panel_grid(
        list(result.averages),
        lambda panel, pair: _draw_averages(panel, result, pair),
        *(_TIME_LABEL, _POTENTIAL_LABEL, 2.2),
    )
    tests, step_uv = result.analysis.protocol.list_phases("test"), result.step_uv
    rows, data = [], []
    for pair, averages in result.averages.items():
        keys: dict[str, Any] = {"source": pair[0], "target": pair[1]}
        for phase, average in averages.items():
            potential_uv = (average.mean - average.reference) * step_uv
            columns = {"lag_ms": average.lags_ms, "potential_uv": potential_uv}
            add_curve(figure, "evoked_averages", **keys, phase=phase, **columns)
        summary = {
            "change_percent": result.compute_change_percent(*pair),
            "min_pulses": min(average.count for average in averages.values()),
            "max_blanked_percent": 100 * max(item.blanked_fraction for item in averages.values()),
        }
        cells = []
        for phase in tests:
            cell, amplitude_uv, error_uv = _get_amplitude(result, pair, phase)
            cells.append(cell)
            amplitude = {"amplitude_uv": amplitude_uv, "standard_error_uv": error_uv}
            note = cell if math.isnan(amplitude_uv) else ""
            data.append({**keys, "phase": phase, **amplitude, **summary, "note": note})
        rows.append([" to ".join(pair), *cells, *summary.values()])
    start_ms, stop_ms = result.settings.window_ms
    text = (
        "Each curve is the average over a phase's test pulses. Its amplitude, given with its "
        f"standard error, is its maximum from {start_ms:g} to {stop_ms:g} ms minus its value at "
        f"{start_ms:g} ms. Blanked samples are excluded, and appear as gaps."
    )
    if len(tests) > len(_select_colors(result)):
        text += " The figures show a subset of the tests; the table has all."
    header = ["Pair", *(f"{name} (uV)" for name in tests)]
    header += ["Change (%)", "Pulses per test", "Window blanked (%)"]
    return Section("Evoked potentials", text, figure, [ReportTable(header, rows, data=data)])


def _get_amplitude(result: EvokedResult, pair: SitePair, phase: str) -> tuple[str, float, float]:
    """Return the table cell, and the amplitude and its standard error in uV, or NaN if null."""
    average, cell = result.averages[pair].get(phase), format_cell(None)
    if average and not result.analysis.check_finished(phase):
        if average.count < MIN_AVERAGE_COUNT:
            cell = "too few pulses"
        elif not result.check_potential(*pair, phase):
            values_uv = average.amplitude * result.step_uv, average.amplitude_error * result.step_uv
            return " \N{PLUS-MINUS SIGN} ".join(map(format_cell, values_uv)), *values_uv
        elif not result.check_average(*pair, phase):
            cell = "within noise"
    return cell, math.nan, math.nan


def _create_motor_output_section(result: EvokedResult) -> Section:
    muscles, reference_site = result.settings.muscles, result.settings.sites[1]
    figure, [panels] = new_figure(1, min(4, len(result.outputs)), 2.4, sharey=True)
    outputs_uv, colors, blanked_fraction = {}, _select_colors(result), 0.0
    for site, tests in result.outputs.items():
        for phase, responses in tests.items():
            values = np.array([(response.size, response.standard_error) for response in responses])
            sizes_uv, errors_uv = outputs_uv[site, phase] = result.step_uv * values.T
            columns = {"muscle": muscles, "response_uv": sizes_uv, "standard_error_uv": errors_uv}
            add_curve(figure, "motor_output", site=site, phase=phase, **columns)
            blanked_fraction = max(blanked_fraction, responses[0].blanked_fraction)
    for panel, site in zip(panels, result.outputs, strict=False):
        phases = [phase for phase in result.outputs[site] if phase in colors]
        width = 0.8 / max(1, len(phases))
        for index, phase in enumerate(phases):
            positions = np.arange(len(muscles)) - 0.4 + (index + 0.5) * width
            sizes_uv, errors_uv = outputs_uv[site, phase]
            panel.bar(positions, sizes_uv, width, yerr=errors_uv, color=colors[phase], label=phase)
        title = f"Pulses at {site}"
        if site != reference_site and math.isfinite(turn_deg := result.compute_turn_deg(site)):
            title += f": {turn_deg:+.1f}\N{DEGREE SIGN} toward {reference_site}"
        panel.set_title(title)
        panel.set_xticks(range(len(muscles)), muscles)
    panels[0].set_ylabel("Evoked rectified EMG (uV)")
    panels[0].legend()
    text = (
        "A site's output is the vector of its muscle responses. Its turn is the decrease in its "
        f"angle to the output of {reference_site} before conditioning. Error bars are standard "
        "errors."
    )
    if blanked_percent := 100 * blanked_fraction:
        text += f" Blanking excluded at most {blanked_percent:.3g} % of a response's samples."
    return Section("Motor output", text, figure)


def _select_colors(result: EvokedResult) -> dict[str, str]:
    averaged = {phase for averages in result.averages.values() for phase in averages}
    phases = [phase for phase in result.analysis.recording.phases if phase in averaged]
    return select_test_colors(result.analysis, phases)


def _draw_averages(panel: Any, result: EvokedResult, pair: SitePair) -> None:
    for phase, color in _select_colors(result).items():
        if average := result.averages[pair].get(phase):
            potential_uv = (average.mean - average.reference) * result.step_uv
            panel.plot(average.lags_ms, potential_uv, color=color, label=phase)
    panel.axvspan(*result.settings.window_ms, color="0.95", zorder=0)
    change = result.compute_change_percent(*pair)
    panel.set_title(" to ".join(pair) + (f": {change:+.0f} %" if math.isfinite(change) else ""))
