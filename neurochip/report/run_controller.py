"""A controller in a run's report: its score and its tuned settings over time."""

from math import nan
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from neurochip.measures.controller import ControllerResult
from neurochip.report.content import ReportTable, Section, add_curve
from neurochip.report.measure_sections import create_measure_sections, draw_headline_figure
from neurochip.report.page import BLUE, GRAY, new_figure
from neurochip.report.panels import mark_phases
from neurochip.schema.controller_settings import ResponseGoal

MAX_PANELS = 6
SCORE_LABELS = {"tracking_error": "Tracking error", "response_uv": "Response (uV)"}


@draw_headline_figure.register
def _draw_headline(result: ControllerResult) -> Figure:
    figure, [[panel]] = new_figure(height_in=3.0)
    _draw_score(panel, result)
    mark_phases(panel, result.analysis)
    return figure


@create_measure_sections.register
def _create_sections(result: ControllerResult) -> list[Section]:
    readings, goal, edges_s = result.readings, result.controller.goal, result.edges_s
    times_s, parameter_count = readings["time_s"], min(len(result.parameters), MAX_PANELS)
    has_score_panel = isinstance(goal, ResponseGoal)  # a tracking score is the headline figure
    figure, axes = new_figure(parameter_count + has_score_panel, height_in=1.9, sharex=True)
    if has_score_panel:
        _draw_score(axes[0, 0], result)
    add_curve(figure, "controller_readings", time_s=times_s, **{result.name: readings["measured"]})
    bins = {"start_s": edges_s[:-1], "stop_s": edges_s[1:]}
    add_curve(figure, "controller_scores", **bins, **{result.name: result.curve})
    rows, data = [], []
    for index, parameter in enumerate(result.parameters):
        name, unit, values = parameter.name, parameter.unit or "", readings["value"][:, index]
        add_curve(figure, "controller_settings", name=name, time_s=times_s, value=values, unit=unit)
        labels = (", " if parameter.choice_count else " to ").join(parameter.labels)
        row = {"name": name, "setting": ".".join(parameter.path), "values": labels}
        limits = parameter.values if parameter.is_numeric else [nan]
        rows.append([*row.values()])
        data.append({**row, "minimum": min(limits), "maximum": max(limits), "unit": unit})
        if index < MAX_PANELS:
            panel = axes[index + has_score_panel, 0]
            panel.step(times_s, values, where="post", linewidth=0.9)
            panel.set_ylabel(f"{name} ({unit})" if unit else name)
            if parameter.choice_count and parameter.is_numeric:
                panel.set_yticks(parameter.values, [f"{value:g}" for value in parameter.values])
            elif parameter.choice_count:
                panel.set_yticks(range(parameter.choice_count), parameter.labels)
    axes[-1, 0].set_xlabel("Time (s)")
    quantity = (
        f"the potential that '{goal.stimulus}' evokes at '{goal.input}'"
        if isinstance(goal, ResponseGoal)
        else f"the distance from cursor to target, from {goal.settle_s:g} s into each trial"
    )
    text = (
        f"The controller, initially of kind '{result.controller.kind}', took {len(readings):,} "
        f"readings of {quantity}. {readings['refused'].sum():,} proposed settings were rejected."
    )
    table = ReportTable(["Name", "Setting", "Values"], rows, data=data)
    return [Section("Controller", text, figure, [table])]


def _draw_score(panel: Any, result: ControllerResult) -> None:
    times_s, scores = result.readings["time_s"], result.readings["measured"]
    marker_size = np.clip(600 / max(len(scores), 1), 1.5, 5)
    panel.plot(times_s, scores, ".", color=GRAY, ms=marker_size, label="readings")
    panel.stairs(result.curve, result.edges_s, baseline=None, color=BLUE, lw=2, label="mean")
    panel.set_ylabel(SCORE_LABELS[result.name])
    panel.set_ylim(bottom=0)
    panel.legend(ncols=2, loc="lower right", bbox_to_anchor=(1, 1), borderaxespad=0)
