"""The report of a comparison of controllers."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from neurochip.measures.metric_descriptions import get_metric_description
from neurochip.report.content import Report, ReportTable, Section, add_curve, format_cell
from neurochip.report.page import BLUE, GRAY, GREEN, ORANGE, PURPLE, RED, house_style, new_figure
from neurochip.report.run_controller import SCORE_LABELS
from neurochip.schema.controller_settings import CONTROLLER_KINDS
from neurochip.schema.protocol import Protocol

_COLORS = dict(zip(CONTROLLER_KINDS, (GRAY, RED, ORANGE, PURPLE, GREEN, BLUE), strict=True))


def create_comparison_report(
    protocol: Protocol,
    score: str,
    table: pd.DataFrame,
    summary: pd.DataFrame,
    curves: pd.DataFrame,
    failures: dict[str, str],
) -> Report:
    """Return the report for these attributes of a `ControllerComparison`."""
    runs_by_kind = dict(list(table.groupby("controller.kind", sort=False)))
    text = (
        f"{'Lower' if score == 'tracking_error' else 'Higher'} is better. Lines are means over "
        "seeds, with 95 % t intervals, and each dot is one seed. Every controller runs on the same "
        "networks, starts from the same settings, and learns during the run. 'fixed' keeps the "
        "protocol's settings, which need not be optimal."
    )
    header = ["Controller", "Seeds", "Mean", "Low", "High"]
    header += [f"Minus {summary['controller'].iloc[0]}", "Low", "High"]
    header += ["Seeds with no score", "Note"]
    scores = ReportTable(header, summary.to_numpy().tolist(), "summary", summary.copy())
    figure = _draw_learning_curves(score, runs_by_kind, summary, curves)
    sections = [
        Section("Learning curves", text, figure, [scores]),
        Section(
            "Other metrics",
            "Means over seeds. sweep.html has their intervals, and the settings of these runs.",
            tables=[_create_metric_table(table, runs_by_kind)],
        ),
    ]
    if failures:
        text = "The results below exclude them. To retry them, repeat the command with this --out."
        failure_table = ReportTable(["Run", "Reason"], list(failures.items()), "failures")
        sections.insert(0, Section("Missing runs", text, tables=[failure_table]))
    subtitle = "\n".join(filter(None, [protocol.description, f"{len(table):,} runs."]))
    return Report(f"Controllers in {protocol.name}", subtitle, sections)


def _create_metric_table(table: pd.DataFrame, runs_by_kind: dict[str, pd.DataFrame]) -> ReportTable:
    names = [n for n in table.columns[3:] if "_part_" not in n and table[n].notna().any()]
    groups = runs_by_kind.values()
    rows = [
        [n, *(_format_mean(runs[n]) for runs in groups), get_metric_description(n)] for n in names
    ]
    means = {kind: runs[names].mean().to_numpy() for kind, runs in runs_by_kind.items()}
    header = ["Metric", *runs_by_kind, "Description"]
    return ReportTable(header, rows, data={"metric": names} | means)


def _format_mean(values: pd.Series) -> str:
    """Return the mean, with the count of seeds if the metric is null in some."""
    count = f" (n = {values.count()} of {len(values)})" if 0 < values.count() < len(values) else ""
    return format_cell(float(values.mean())) + count


@house_style()
def _draw_learning_curves(
    score: str, runs_by_kind: dict[str, pd.DataFrame], summary: pd.DataFrame, curves: pd.DataFrame
) -> Figure:
    figure, ((left, right),) = new_figure(1, 2, height_in=3.6, sharey=True, width_ratios=[3, 2])
    add_curve(figure, "curves", **curves)
    for index, (kind, _, mean, low, high, *_) in enumerate(summary.to_numpy()):
        color, curve, runs = _COLORS[kind], curves[curves["controller"] == kind], runs_by_kind[kind]
        time_min = curve["time_s"] / 60
        left.plot(time_min, curve["mean"], ".-", color=color, label=kind)
        left.fill_between(time_min, curve["low"], curve["high"], color=color, alpha=0.15, lw=0)
        right.plot([index - 0.15] * len(runs), runs[score], ".", color=color, alpha=0.5)
        right.errorbar(index + 0.1, mean, [[mean - low], [high - mean]], fmt="o", color=color)
        add_curve(figure, "runs", controller=kind, **runs[["seed", score]])
    right.set_xticks(range(len(summary)), summary["controller"], rotation=25, ha="right")
    right.set(title="Over the whole conditioning", xlim=(-0.5, len(summary) - 0.5))
    left.set(xlabel="Minutes of conditioning", ylabel=SCORE_LABELS[score])
    # The interval of a few seeds can be so wide that it would flatten the curves.
    maxima = [runs[score].max() for runs in runs_by_kind.values()]
    max_score = np.nanmax([1e-9, curves["mean"].max(), *maxima])
    left.set(xlim=(0, None), ylim=(0, min(left.get_ylim()[1], 1.5 * max_score)))
    left.legend(ncols=3, loc="lower center", bbox_to_anchor=(0.5, 1))
    return figure
