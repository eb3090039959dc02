"""The report of a sweep, and its summary for a terminal."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from neurochip.common.text_table import format_text_table
from neurochip.measures.metric_descriptions import get_metric_description
from neurochip.measures.seed_statistics import (
    MIN_SEEDS_FOR_INTERVAL,
    MIN_SEEDS_FOR_POWER,
    SeedEstimate,
)
from neurochip.protocol.sweep.figure import draw_metric, format_series_name
from neurochip.protocol.sweep.plan import NO_CONTROL, SweepPlan
from neurochip.protocol.sweep.table import SweepTable, format_count
from neurochip.protocol.sweep.values import parse_scale
from neurochip.report.content import Report, ReportTable, Section, add_curve, format_cell
from neurochip.report.page import write_figure, write_page

MAX_TABLE_ROWS = 200
_MAX_PRINTED_ROWS = 30
_MAX_REASONS = 3
_GROUP_SIZE_NOTE = "n: runs per independent group for 80 % power; a lower bound for animals."
_CONTROL_DESCRIPTIONS = {
    "sham": "Sham: triggers are logged, but no current flows.",
    "replay": "Replay: the real run's pulses or rewards are repeated, independent of activity.",
    "frozen": "Frozen: pulses are delivered, but plasticity and learning are off.",
}


def create_sweep_report(
    plan: SweepPlan, table: SweepTable, metric: str | None, failures: dict[str, str]
) -> Report:
    """Return the report, with a figure of `metric`, which is None if no run has finished."""
    counts = f"{format_count(len(table.rows), 'run')}, {format_count(len(table.seeds), 'seed')}."
    subtitle = "\n".join(filter(None, [plan.protocol.description, counts]))
    sections = [_create_failure_section(failures)] if failures else []
    if warnings := plan.describe_warnings():
        sections.append(Section("Warnings", "\n".join(warnings[:MAX_TABLE_ROWS])))
    if len(table.builds) > 1:
        text = f"These runs were not all made by the same code: {'; '.join(table.builds)}."
        sections.append(Section("Mixed versions", text))
    sections += _iter_metric_sections(plan, table, metric) if metric else ()
    sections.append(_create_settings_section(plan, table))
    return Report(f"Sweep of {plan.protocol.name}", subtitle, sections)


def write_report(directory: Path, report: Report) -> None:
    """Write report.html, and its only figure, if any, as figure.png."""
    for section in report.sections:
        if section.figure:
            write_figure(directory / "figure.png", section.figure)
    write_page(directory / "report.html", *report)


def format_sweep_summary(table: SweepTable, metric: str) -> str:
    """Return the means, differences and group sizes of `metric` as plain text."""
    header, *mean_rows = _format_means(table, metric, [False, True])
    controls = table.list_controls(paired=True) if len(table.seeds) >= MIN_SEEDS_FOR_POWER else []
    rows = [[*header, *[f"n against {control}" for control in controls]]]
    for point, row in zip(table.points[:_MAX_PRINTED_ROWS], mean_rows, strict=False):
        estimates = [table.estimate_metric(metric, point, c, paired=True) for c in controls]
        rows.append([*row, *(format_cell(e.group_size_for_power or "unclear") for e in estimates)])
    lines = [f"{metric}: mean (95 % interval over seeds)", get_metric_description(metric), ""]
    lines.append(format_text_table(rows))
    lines += ["..."] if len(mean_rows) > _MAX_PRINTED_ROWS else []
    lines += [_GROUP_SIZE_NOTE] if controls else []
    lines += _list_notes(table, metric)
    lines += ["The runs were not all made by the same code."] if len(table.builds) > 1 else []
    return "\n".join(lines)


def _iter_metric_sections(plan: SweepPlan, table: SweepTable, metric: str) -> Iterator[Section]:
    """Yield the sections of the main `metric`, and then one for each other metric."""
    statistics_header, *statistics = table.statistics

    def create_section(name: str, pairings: list[bool], *text: str, figure: Any = None) -> Section:
        header, *rows = _format_means(table, name, pairings)
        estimates = [row for row in statistics if row[len(table.keys)] == name]
        means = ReportTable(header, rows, data=_to_columns(table, statistics_header, estimates))
        lines = [get_metric_description(name), *text, *_list_notes(table, name)]
        return Section(name, "\n".join(lines), figure, [means], name)

    figure = draw_metric(table, metric)
    add_curve(figure, "runs", **_to_columns(table, table.header, table.rows))
    yield create_section(metric, [False], _describe_figure(plan, table), figure=figure)
    if table.list_controls(paired=True):
        yield _create_difference_section(table, metric)
    yield from (create_section(name, [False, True]) for name in table.metrics if name != metric)


def _to_columns(
    table: SweepTable, header: Sequence[str], rows: Iterable[Sequence[Any]]
) -> dict[str, list[Any]]:
    """Return `rows`, which start with the varied keys, as columns with NaN for None.

    The values of a numeric key become numbers, and their unit is added to the column's name.
    """
    names, columns = list(header), [list(column) for column in zip(*rows, strict=True)]
    for index, levels in enumerate(table.levels):
        if scale := parse_scale(levels):
            magnitudes = dict(zip(levels, scale.magnitudes, strict=True))
            columns[index] = [magnitudes[level] for level in columns[index]]
            names[index] += f"_{scale.unit}" if scale.unit else ""
    return {
        name: [math.nan if value is None else value for value in column]
        for name, column in zip(names, columns, strict=True)
    }


def _list_notes(table: SweepTable, metric: str) -> list[str]:
    """Return the reasons for the withheld statistics of `metric`, and for its null values."""
    notes = dict.fromkeys(
        table.estimate_metric(metric, point, control, paired).note
        for paired in (False, True)
        for control in table.list_controls(paired)
        for point in table.points
    )
    lines = [f"Withheld: {note}." for note in notes if note]
    if reasons := table.null_reasons.get(metric):
        counts = "; ".join(f"{text} ({count})" for text, count in reasons.most_common(_MAX_REASONS))
        lines.append(
            f"Null in {reasons.total():,} of {format_count(len(table.rows), 'run')}: {counts}. "
            "Means exclude those runs, which biases them if a null depends on the outcome."
        )
    return lines


def _describe_figure(plan: SweepPlan, table: SweepTable) -> str:
    caveats = (text for point in plan.points.values() for text in point.protocol.tissue.caveats)
    sentences = [
        "Means over seeds, with 95 % t intervals. Each seed gives a different network and noise."
        if len(table.seeds) >= MIN_SEEDS_FOR_INTERVAL
        else "Means over seeds. For intervals, add seeds with --seeds.",
        *filter(None, map(_CONTROL_DESCRIPTIONS.get, table.controls)),
    ]
    if not table.list_controls(paired=True):
        sentences.append("There is no control; add --controls sham.")
    sentences += list(dict.fromkeys(caveats))[:20]
    if len(table.points) * len(table.controls) > MAX_TABLE_ROWS:
        sentences.append(f"Tables here stop at {MAX_TABLE_ROWS} rows; statistics.csv has them all.")
    return " ".join(sentences)


def _format_means(table: SweepTable, metric: str, pairings: list[bool]) -> list[list[str]]:
    """Return a header and a row per point, with a column for each mean or paired difference."""
    series = [(control, paired) for paired in pairings for control in table.list_controls(paired)]
    rows = [[*table.keys, *(format_series_name(*key) for key in series)]]
    for point in table.points[:MAX_TABLE_ROWS]:
        estimates = (table.estimate_metric(metric, point, *key) for key in series)
        rows.append([*point, *(_format_estimate(e, len(table.seeds)) for e in estimates)])
    return rows


def _format_estimate(estimate: SeedEstimate, seed_count: int) -> str:
    mean, low, high = map(format_cell, (estimate.mean, estimate.low, estimate.high))
    count = f", n = {estimate.seeds} of {seed_count}" if 0 < estimate.seeds < seed_count else ""
    return f"{mean} ({low} to {high}){count}" if math.isfinite(estimate.low) else f"{mean}{count}"


def _create_difference_section(table: SweepTable, metric: str) -> Section:
    rows: list[list[Any]] = []
    for control in table.list_controls(paired=True):
        for point in table.points:
            estimate = table.estimate_metric(metric, point, control, paired=True)
            label = None if math.isnan(estimate.low) else "yes" if estimate.excludes_zero else "no"
            rows.append([*point, control, *estimate[:4], label, *estimate[4:6]])
    header = [*table.keys, "Control", "Pairs", "Difference", "Low", "High", "Excludes zero"]
    header += ["Runs for 80 % power: paired", "In each of two groups"]
    names = [*table.keys, "control", "pairs", "difference", "low", "high", "excludes_zero"]
    data = _to_columns(table, [*names, "runs_for_power", "group_size_for_power"], rows)
    return Section(
        "Against each control",
        f"{metric} of the real run minus that of the control with the same seed, with its 95 % "
        "interval. Intervals are not corrected for multiple comparisons: with no effect, one in "
        "twenty excludes zero. The last two columns are the runs that a two-sided t-test at 0.05 "
        "needs, if the observed means and variances are the true ones. A seed's control shares its "
        "connectivity and, at least until the conditioning, its noise. No two sessions in an "
        "animal do, so the paired sample size and the interval hold only for simulations. Plan an "
        "experiment from the size for two independent groups, and take it as a lower bound: "
        "animals vary more than seeds. Both sizes are imprecise with few seeds.",
        tables=[ReportTable(header, rows[:MAX_TABLE_ROWS], "differences", data)],
    )


def _create_failure_section(failures: dict[str, str]) -> Section:
    by_reason = defaultdict(list)
    for run, reason in failures.items():
        by_reason[reason].append(run)
    rows = [
        [reason, len(runs), "; ".join(runs[:10]) + ("; ..." if len(runs) > 10 else "")]
        for reason, runs in by_reason.items()
    ]
    data = {"run": list(failures), "reason": list(failures.values())}
    return Section(
        f"Missing: {format_count(len(failures), 'run')}",
        "The results below exclude these runs, which biases them if failures depend on the "
        "outcome. To retry them, repeat the command with this directory as --out.",
        tables=[ReportTable(["Reason", "Count", "Runs"], rows[:MAX_TABLE_ROWS], "failures", data)],
    )


def _create_settings_section(plan: SweepPlan, table: SweepTable) -> Section:
    seeds = table.seeds
    is_range = len(seeds) > 2 and seeds[-1] - seeds[0] == len(seeds) - 1
    rows = [
        *zip(plan.keys, map(", ".join, table.levels), strict=True),
        *((key, v if isinstance(v, str) else repr(v)) for key, v in plan.changes.items()),
        ("Seeds", f"{seeds[0]} to {seeds[-1]}" if is_range else ", ".join(map(str, seeds))),
        ("Controls", ", ".join(name for name in table.controls if name != NO_CONTROL) or "none"),
        ("Engine", plan.engine),
        ("Made with", "; ".join(table.builds)),
    ]
    text = "results.csv has a row for each run, and statistics.csv every mean and difference."
    return Section("Settings", text, tables=[ReportTable(["Setting", "Values"], rows)])
