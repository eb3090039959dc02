"""The ground truth of the tissue in a run's report: spikes, rates and weights."""

import numpy as np

from neurochip.measures.run_analysis import RunAnalysis
from neurochip.report.content import ReportTable, Section, add_curve
from neurochip.report.page import RED, new_figure
from neurochip.report.panels import draw_weights, mark_times, read_mean_weights

RASTER_S = 2.0
MAX_RASTER_CELLS = 400


def create_sections(analysis: RunAnalysis) -> list[Section]:
    sections = [_create_spikes_section(analysis)]
    if analysis.recording.about["pathways"]:
        sections.append(_create_weights_section(analysis))
    return sections


def _create_spikes_section(analysis: RunAnalysis) -> Section:
    recording = analysis.recording
    phase = (analysis.conditioning_phases or list(recording.phases))[0]
    start_s, stop_s = recording.get_span(phase)
    stop_s = min(start_s + RASTER_S, stop_s)
    stride = -(-len(recording.read_stream("cells")) // MAX_RASTER_CELLS)
    spikes = recording.read_true_spikes(start_s, stop_s)
    times_s, cells = spikes["tick"] / recording.tick_hz, spikes["cell"]
    figure, [[panel]] = new_figure(height_in=3.4)
    panel.plot(times_s[cells % stride == 0], cells[cells % stride == 0], "k.", ms=1.6, mew=0)
    if analysis.main_channel is not None:
        is_recorded = cells == recording.about["units"][analysis.main_channel]["cell"]
        panel.plot(times_s[is_recorded], cells[is_recorded], "|", label="recorded cell", ms=9)
    pulses_s = recording.pulses_s(phase=phase)
    pulses_s = pulses_s[pulses_s < stop_s]
    mark_times(panel, pulses_s, color=RED, ms=4, label="pulse")
    panel.set(xlabel="Time (s)", ylabel="Cell", xlim=(start_s, stop_s))
    figure.legend(loc="outside upper right", ncols=2)
    add_curve(figure, "raster_spikes", time_s=times_s, cell=cells)
    add_curve(figure, "raster_pulses", time_s=pulses_s)

    counts = analysis.read_phase_edge_rows("spike_counts")
    phases = list(recording.phases)[: len(counts) - 1]
    durations_s = np.array([np.ptp(recording.get_span(name)) for name in phases])
    rates_hz = np.diff(counts, axis=0) / durations_s[:, None]
    rows = [
        [name, indices.min(), indices.max(), *rates_hz[:, indices].mean(axis=1).tolist()]
        for name, indices in analysis.get_population_indices().items()
    ]
    header = ["Population", "First cell", "Last cell", *(f"{name} (Hz)" for name in phases)]
    text = f"The start of phase '{phase}'" + (f", one cell in {stride}." if stride > 1 else ".")
    table = ReportTable(header, rows, "population_rates")
    return Section("Spikes (ground truth)", text, figure, [table], "spikes")


def _create_weights_section(analysis: RunAnalysis) -> Section:
    units = analysis.recording.about["pathways"]
    figure, [[panel]] = new_figure()
    draw_weights(panel, analysis)
    times_s, means, percent = read_mean_weights(analysis)
    rows = []
    for index, (name, unit) in enumerate(units.items()):
        weights = analysis.read_phase_edge_rows(f"weights-{index}")
        rows.append([name, unit, *weights.mean(axis=1, dtype=float).tolist()])
        columns = {"pathway": name, "time_s": times_s, "mean_weight": means[:, index], "unit": unit}
        add_curve(figure, "mean_weights", **columns, percent_of_initial=percent[:, index])
    header = ["Pathway", "Unit", "Start", *(f"End of {name}" for name in analysis.recording.phases)]
    table = ReportTable(header[: len(rows[0])], rows)
    return Section("Weights (ground truth)", "", figure, [table], "weights")
