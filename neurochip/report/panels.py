"""Drawing functions that several sections of a run's report share."""

import math
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.figure import Figure

from neurochip.measures.run_analysis import RunAnalysis
from neurochip.report.page import BLUE, GRAY, GREEN, ORANGE, PURPLE, RED, new_figure

MAX_LINES = 8
MAX_GRID_PANELS = 12
_OTHER_TEST_COLORS = (BLUE, GREEN, ORANGE, PURPLE)


def draw_panel_grid[T](
    items: Sequence[T], draw: Callable[[Any, T], None], xlabel: str, ylabel: str, height_in: float
) -> Figure:
    """Call `draw(panel, item)` for the first `MAX_GRID_PANELS` items, in rows of three panels."""
    items = items[:MAX_GRID_PANELS]
    figure, axes = new_figure(math.ceil(len(items) / 3), min(3, len(items)), height_in, sharey=True)
    for panel, item in zip(axes.flat, items, strict=False):
        draw(panel, item)
    for panel in axes.flat[len(items) :]:
        panel.remove()
    axes[0, 0].legend()
    figure.supxlabel(xlabel, fontsize="medium")
    figure.supylabel(ylabel, fontsize="medium")
    return figure


def read_mean_weights(analysis: RunAnalysis) -> tuple[Any, Any, Any]:
    """Return times in s, mean weights (times x pathways), and those in % of their initial value."""
    summaries = analysis.recording.read_stream("summaries")
    means = summaries["weights"]
    percent = 100 * means / np.where(means[:1] == 0, np.nan, means[:1])
    return summaries["tick"] / analysis.recording.tick_hz, means, percent


def draw_weights(panel: Any, analysis: RunAnalysis, highlighted: str | None = None) -> None:
    """Draw mean weights over time, in their common unit or else in % of their initial value."""
    units = analysis.recording.about["pathways"]
    times_s, means, percent = read_mean_weights(analysis)
    unit = next(iter(units.values()), "")
    if len(set(units.values())) != 1:
        means, unit = percent, "% of initial value"
    panel.set_ylabel(f"Mean weight ({unit})" if unit else "Mean weight")
    has_highlight = highlighted in units
    label: str | None = "other pathways"
    for name, mean in list(zip(units, means.T, strict=True))[:MAX_LINES]:
        if has_highlight and name != highlighted:
            panel.plot(times_s, mean, color="0.65", linewidth=0.7, label=label)
            label = None
        else:
            style = {"color": RED, "zorder": 3} if has_highlight else {"linewidth": 1}
            panel.plot(times_s, mean, label=name.replace("_to_", " to "), **style)
    mark_phases(panel, analysis)
    if units:
        panel.legend(ncols=2)


def mark_phases(panel: Any, analysis: RunAnalysis) -> None:
    """Label the phases on a time axis, draw their boundaries, and shade the conditioning."""
    recording, transform = analysis.recording, panel.get_xaxis_transform()
    rectangles = [
        [(start_s, 0), (start_s, 1), (stop_s, 1), (stop_s, 0)]
        for start_s, stop_s in map(recording.get_span, analysis.conditioning_phases)
    ]
    edges = [[(start_s, 0), (start_s, 1)] for start_s, _ in recording.phases.values()]
    for collection in (
        PolyCollection(rectangles, color="#fdf0e3", lw=0, transform=transform, zorder=0),
        LineCollection(edges, color="0.85", lw=0.8, transform=transform, zorder=0),
    ):
        panel.add_collection(collection, autolim=False)
    for name, span in recording.phases.items():
        if span.stop_s - span.start_s > 0.011 * len(name) * recording.duration_s:  # the label fits
            panel.text(np.mean(span), 1.02, name, transform=transform, ha="center", color="0.35")
    panel.set(xlabel="Time (s)", xlim=(0, recording.duration_s))


def mark_times(panel: Any, times: Any, **style: Any) -> None:
    """Draw a triangle on the top edge of `panel` at each of `times`."""
    style |= {"transform": panel.get_xaxis_transform(), "clip_on": False, "in_layout": False}
    panel.plot(times, np.ones(len(times)), "v", **style)


def select_test_colors(analysis: RunAnalysis, tests: Collection[str]) -> dict[str, str]:
    """Return a color for each test to draw: the two compared, and up to 4 evenly spaced others."""
    colors = {analysis.before_phase: GRAY, analysis.after_phase: RED}
    other_tests = [name for name in tests if name not in colors]
    indices = np.linspace(0, len(other_tests) - 1, min(len(other_tests), len(_OTHER_TEST_COLORS)))
    for index, color in zip(indices, _OTHER_TEST_COLORS, strict=False):
        colors[other_tests[round(index)]] = color
    return {name: colors[name] for name in tests if name in colors}
