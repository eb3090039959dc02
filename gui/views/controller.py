"""The view of a device controller's measurements, settings and TD error over the run."""

from typing import Any

import numpy as np

from neurochip.gui.ipc.view_data import Chart, Plot, Series, ViewOptions, format_unit
from neurochip.gui.session.view_options import create_choice
from neurochip.gui.views.history import compute_padded_range, create_run_plot
from neurochip.gui.views.style import PALETTE
from neurochip.measures.run_analysis import RunAnalysis
from neurochip.schema.tuned_parameters import list_tuned_parameters

MAX_POINTS = 120


def create_controller_chart(analysis: RunAnalysis, options: ViewOptions) -> Chart:
    recording = analysis.recording
    settings: Any = analysis.protocol.controller
    parameters = list_tuned_parameters(analysis.protocol)
    units = [parameter.unit if parameter.is_numeric else "choice" for parameter in parameters]
    choice = create_choice(options, "controller", ["settings", "TD error"], "Lower plot")
    rows = recording.read_stream("controller") if recording.has_stream("controller") else None
    if rows is None or not len(rows := rows[rows["time_s"] <= recording.duration_s]):
        note = "No measurements yet. The controller runs in the conditioning phases."
        return Chart(note=note, choices=[choice])

    # Average consecutive readings, so that a line has at most MAX_POINTS points.
    starts = np.arange(0, len(rows), -(-len(rows) // MAX_POINTS))
    sizes = np.diff(starts, append=len(rows))
    times_s = np.add.reduceat(rows["time_s"], starts) / sizes
    kind: Any
    kind, size = ("points", 5.5) if len(rows) < MAX_POINTS / 2 else ("line", 1.5)

    def create_plot(y_label: str, lines: list[tuple[Any, str, str]]) -> Plot:
        """Return a plot of `lines`, each of which is (values, color, label)."""
        series = [
            Series(kind, times_s, np.add.reduceat(values, starts) / sizes, color, label, size)
            for values, color, label in lines
        ]
        y_range = compute_padded_range(np.concatenate([item.y for item in series]))
        return create_run_plot(analysis, series, y_range, y_label)

    if settings.goal.measure == "tracking":
        upper = create_plot("Screen units", [(rows["measured"], "trace", "distance to the target")])
    else:
        upper = create_plot("Amplitude (µV)", [(rows["measured"], "trace", "response")])
    upper.x_label = ""
    if choice.selected == "TD error":
        lower = create_plot("TD error", [(rows["td_error"], "purple", "TD error")])
    else:
        indices = [index for index, unit in enumerate(units) if unit == units[0]]
        lines = [
            (rows["value"][:, index], color, parameters[index].name)
            for index, color in zip(indices, PALETTE, strict=False)
        ]
        lower = create_plot(f"Setting ({format_unit(units[0] or 'number')})", lines)
    count = int(rows["refused"].sum())
    return Chart([upper, lower], f"The chip rejected {count:,} settings" if count else "", [choice])
