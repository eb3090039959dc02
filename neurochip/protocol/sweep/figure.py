"""A sweep's figure: one metric against the varied keys, and its difference from each control."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from neurochip.measures.seed_statistics import SeedEstimate
from neurochip.protocol.sweep.plan import NO_CONTROL
from neurochip.protocol.sweep.table import Labels, SweepTable
from neurochip.protocol.sweep.values import parse_scale
from neurochip.report.page import BLUE, COLOURS, GRAY, GREEN, ORANGE, house_style, new_figure

_COLORS = {NO_CONTROL: BLUE, "sham": GRAY, "replay": ORANGE, "frozen": GREEN}
_MAX_PANEL_ROWS = 4  # more groups than this are drawn as heat maps
_MAX_TICKS = 12
_MAX_LABEL_LENGTH = 24


def format_series_name(control: str, paired: bool) -> str:
    if paired:
        return f"real - {control}"
    return "real" if control == NO_CONTROL else control


class _SweepAxes:
    """Assigns the key with the most levels to x. A group is one combination of the other keys."""

    def __init__(self, table: SweepTable, metric: str) -> None:
        self.table, self.metric = table, metric
        self._x_index = index = max(range(len(table.keys)), key=lambda k: len(table.levels[k]))
        self.key, self.levels = table.keys[index], table.levels[index]
        self.other_keys = table.keys[:index] + table.keys[index + 1 :]
        self.groups = list(dict.fromkeys(p[:index] + p[index + 1 :] for p in table.points))
        self._scale = scale = parse_scale(self.levels) if len(self.levels) > 1 else None
        self._x = x = np.array(scale.magnitudes if scale else range(len(self.levels)), float)
        # True for values at the low end of a wide range, such as 1, 10 and 100.
        self._is_log = bool(0 < 30 * x[0] <= x[-1] and 4 * np.median(x) < x[-1])

    def list_estimates(self, group: Labels, control: str, paired: bool) -> list[SeedEstimate]:
        """Return the estimate at each level of the x key."""
        head, tail = group[: self._x_index], group[self._x_index :]
        points = [(*head, level, *tail) for level in self.levels]
        return [self.table.estimate_metric(self.metric, p, control, paired) for p in points]

    def describe_group(self, group: Labels) -> str:
        labels = map(_shorten_label, group)
        return ", ".join(map("{} = {}".format, self.other_keys, labels, strict=True))

    def draw_series(self, axes: Any, series: list[tuple[Labels, str, str]], paired: bool) -> None:
        """Draw a curve for each (group, control, color), offset so that intervals stay visible."""
        x, count = np.log(self._x) if self._is_log else self._x, len(series)
        step = min(0.008 * np.ptp(x), 0.1 * np.diff(x).min()) if self._scale else 0.5 / count
        for index, (group, control, color) in enumerate(series):
            shifted = x + step * (index - (count - 1) / 2)
            positions = np.exp(shifted) if self._is_log else shifted
            estimates = self.list_estimates(group, control, paired)
            _draw_estimates(axes, positions, estimates, color, is_joined=bool(self._scale))
        _label_y_axis(axes, self.metric, paired)
        if self._scale is None:
            _set_tick_labels(axes.xaxis, self.levels)
            axes.set(xlabel=self.key, xlim=(-0.5, len(self.levels) - 0.5))
            return
        axes.set_xlabel(f"{self.key} ({self._scale.unit})" if self._scale.unit else self.key)
        if self._is_log:
            axes.set_xscale("log")
            axes.xaxis.set_major_formatter("{x:g}")
            axes.xaxis.set_minor_formatter("")


@house_style()
def draw_metric(table: SweepTable, metric: str) -> Figure:
    """Return a figure of `metric`, in the layout that suits the number of keys and controls."""
    pairings = [False, True] if table.list_controls(paired=True) else [False]
    if not table.keys:
        return _draw_controls(table, metric, pairings)
    layout = _SweepAxes(table, metric)
    if len(pairings) == 1 and len(layout.groups) <= len(COLOURS):
        return _draw_group_curves(layout)
    if len(layout.groups) <= _MAX_PANEL_ROWS:
        return _draw_control_curves(layout, pairings)
    return _draw_heatmaps(layout, pairings)


def _draw_controls(table: SweepTable, metric: str, pairings: list[bool]) -> Figure:
    figure, grid = new_figure(1, len(pairings), 3.4)
    for axes, paired in zip(grid[0], pairings, strict=True):
        controls = table.list_controls(paired)
        for x, control in enumerate(controls):
            estimate = table.estimate_metric(metric, (), control, paired)
            _draw_estimates(axes, [x], [estimate], _COLORS[control])
        _set_tick_labels(axes.xaxis, [format_series_name(control, paired) for control in controls])
        axes.set_xlim(-0.5, len(controls) - 0.5)
        _label_y_axis(axes, metric, paired)
    return figure


def _draw_group_curves(layout: _SweepAxes) -> Figure:
    figure, ((axes,),) = new_figure(1, 1, 3.8)
    series = [(group, NO_CONTROL, COLOURS[index]) for index, group in enumerate(layout.groups)]
    layout.draw_series(axes, series, paired=False)
    if layout.other_keys:
        labels = map(layout.describe_group, layout.groups)
        figure.legend(axes.containers, labels, loc="outside right")
    return figure


def _draw_control_curves(layout: _SweepAxes, pairings: list[bool]) -> Figure:
    height_in = 3.6 if len(layout.groups) == 1 else 2.6
    figure, grid = new_figure(len(layout.groups), len(pairings), height_in, sharey="col")
    for row, group in zip(grid, layout.groups, strict=True):
        for axes, paired in zip(row, pairings, strict=True):
            controls = layout.table.list_controls(paired)
            layout.draw_series(axes, [(group, name, _COLORS[name]) for name in controls], paired)
            axes.set_title(layout.describe_group(group))
    names = [format_series_name(control, paired=False) for control in layout.table.controls]
    figure.legend(grid[0, 0].containers, names, loc="outside upper center", ncols=len(names))
    return figure


def _draw_heatmaps(layout: _SweepAxes, pairings: list[bool]) -> Figure:
    figure, grid = new_figure(len(pairings), len(layout.table.controls), 3.4)
    for row, paired in zip(grid, pairings, strict=True):
        controls = layout.table.list_controls(paired)
        estimates = [[layout.list_estimates(g, c, paired) for g in layout.groups] for c in controls]
        # controls x groups x levels x (mean, low, high)
        values = np.array([[[e[1:4] for e in line] for line in panel] for panel in estimates])
        finite_means = values[..., 0][np.isfinite(values[..., 0])]
        low, high = (finite_means.min(), finite_means.max()) if len(finite_means) else (0, 1)
        limit = max(-low, high) or 1
        style = {"vmin": -limit, "vmax": limit, "cmap": "RdBu_r"}
        style = style if paired else {"vmin": low, "vmax": high}
        panels = row[len(row) - len(controls) :]
        for axes, control, statistics in zip(panels, controls, values, strict=True):
            image = axes.imshow(statistics[..., 0], aspect="auto", origin="lower", **style)
            title = format_series_name(control, paired)
            axes.set(title=title, xlabel=layout.key, yticks=[], facecolor="#bbbbbb")
            _set_tick_labels(axes.xaxis, layout.levels, is_rotated=True)
            if paired:
                y, x = np.nonzero((statistics[..., 1] > 0) | (statistics[..., 2] < 0))
                axes.plot(x, y, "o", color="black", markeredgecolor="white", markersize=4)
        _set_tick_labels(panels[0].yaxis, [", ".join(group) for group in layout.groups])
        panels[0].set_ylabel(", ".join(layout.other_keys))
        label = "difference; dot: interval excludes zero" if paired else layout.metric
        figure.colorbar(image, ax=list(row), label=label)
        if paired and len(controls) < len(row):
            row[0].set_axis_off()
    return figure


def _draw_estimates(
    axes: Any, x: Any, estimates: list[SeedEstimate], color: str, is_joined: bool = False
) -> None:
    """Draw the means with their intervals, over a faint dot for each seed."""
    seeds_x = np.repeat(x, [estimate.seeds for estimate in estimates])
    seeds_y = [value for estimate in estimates for value in estimate.values]
    axes.plot(seeds_x, seeds_y, ".", color=color, alpha=0.25, markersize=4)
    means, margins = [e.mean for e in estimates], [e.high - e.mean for e in estimates]
    axes.errorbar(x, means, margins, fmt="o-" if is_joined else "o", color=color, markersize=4)
    # A mean with no error bar would otherwise look exact.
    is_withheld = np.isnan(margins) & np.isfinite(means)
    if is_withheld.any():
        points = np.asarray(x)[is_withheld], np.asarray(means)[is_withheld]
        axes.plot(*points, "o", color=color, markerfacecolor="white", markersize=6, zorder=3)
        axes.set_title("Open: no interval", loc="right", fontsize="small")


def _label_y_axis(axes: Any, metric: str, paired: bool) -> None:
    axes.set_ylabel("real - control, paired by seed" if paired else metric)
    if paired:
        axes.axhline(0, color="black", linewidth=0.6)


def _set_tick_labels(axis: Any, names: list[str], is_rotated: bool = False) -> None:
    ticks = range(0, len(names), -(-len(names) // _MAX_TICKS))
    labels = [_shorten_label(names[tick]) for tick in ticks]
    is_rotated = axis.axis_name == "x" and (is_rotated or sum(map(len, labels)) > 50)
    axis.set_ticks(ticks, labels, **({"rotation": 45, "ha": "right"} if is_rotated else {}))


def _shorten_label(text: str) -> str:
    return text if len(text) <= _MAX_LABEL_LENGTH else f"{text[:11]}\u2026{text[-12:]}"
