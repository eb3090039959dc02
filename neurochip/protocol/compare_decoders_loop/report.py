"""The tables and figures of a closed-loop comparison of decoders."""

import math
from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from neurochip.measures.decoding import DecodingResult
from neurochip.measures.seed_statistics import SeedEstimate, estimate_mean
from neurochip.protocol.compare_decoders import report as offline_report
from neurochip.protocol.compare_decoders.results import OfflineScores
from neurochip.report.content import ReportTable, Section, add_curve
from neurochip.report.page import GRAY, house_style, new_figure
from neurochip.report.run_decoding import MAX_DRAWN_TRIALS, METRIC_DEFINITIONS, draw_outcomes

PANEL_COLUMNS = 3
# Each metric's title, decimals and bounds.
METRICS = {
    "success_percent": ("Success (%)", 1, (0, 100)),
    "time_to_target_s": ("Time to target (s)", 2, (0, math.inf)),
    "path_efficiency": ("Path efficiency", 2, (0, 1)),
}

type Runs = dict[str, list[DecodingResult]]  # one per seed, by decoder label


def create_sections(offline: OfflineScores, seeds: Sequence[int], runs: Runs) -> list[Section]:
    """Return the closed-loop sections, followed by the offline ones."""
    is_selection = offline.is_classification
    text = (
        f"Each decoder ran on the same {len(seeds)} networks, after the same calibration. Brackets "
        "are 95 % t intervals across them. A count n shows that the metric is null in the other "
        f"seeds, which the mean excludes. {'' if is_selection else METRIC_DEFINITIONS} "
        "The last two rows are the chance level: the best decoder's input is its calibration "
        "counts, in random order (shuffled), or in their original order with a time offset from "
        "the targets (shifted)."
    )
    caption = f"Seed {seeds[0]}: " + (
        "the fraction of each target's trials that went to each choice."
        if is_selection
        else f"the last {MAX_DRAWN_TRIALS} paths, dotted if the trial failed."
    )
    figure = _draw_scores(offline, seeds, runs)
    return [
        Section("Closed loop", text, figure, [create_score_table(offline, runs)]),
        Section("Cursor outcomes", caption, _draw_first_runs(runs), name="outcomes"),
        *offline_report.create_sections(offline),
    ]


def create_csv_tables(
    offline: OfflineScores, seeds: Sequence[int], runs: Runs
) -> dict[str, offline_report.Records]:
    """Return the offline tables, with the closed-loop means added to results.csv, and runs.csv."""
    tables = offline_report.create_csv_tables(offline)
    for record in tables["results.csv"]:
        results = runs[record["decoder"]]
        record |= {metric: _estimate_metric(results, metric).mean for metric in results[0].metrics}
    tables["runs.csv"] = [
        {"decoder": name, "seed": seed} | result.metrics
        for name, results in runs.items()
        for seed, result in zip(seeds, results, strict=True)
    ]
    return tables


def create_score_table(offline: OfflineScores, runs: Runs) -> ReportTable:
    """Return a row per decoder, with each metric's mean and interval over the seeds."""
    metrics, rows, records = _list_metrics(runs), [], []
    for name, results in runs.items():
        score = offline.results[name].score.mean if name in offline.results else math.nan
        estimates = {metric: _estimate_metric(results, metric) for metric in metrics}
        cells = [_format_estimate(*item) for item in estimates.items()]
        note = "; ".join(sorted({estimate.note for estimate in estimates.values()} - {""}))
        rows.append([name, *cells, "" if math.isnan(score) else f"{score:.3f}", note])
        records += [
            {"decoder": name, "metric": metric, "seeds": e.seeds, "mean": e.mean, "low": e.low}
            | {"high": e.high, "note": e.note, f"offline_{offline.metric}": score}
            for metric, e in estimates.items()
        ]
    header = ["Decoder", *(METRICS[metric][0] for metric in metrics)]
    header.append(f"Offline {'accuracy' if offline.is_classification else 'R2'}")
    header += ["Withheld"] * any(row[-1] for row in rows)
    return ReportTable(header, [row[: len(header)] for row in rows], "closed_loop", records)


def _estimate_metric(results: list[DecodingResult], metric: str) -> SeedEstimate:
    return estimate_mean([result.metrics[metric] for result in results])


def _format_estimate(metric: str, estimate: SeedEstimate) -> str:
    _, decimals, bounds = METRICS[metric]
    mean, low, high = np.clip(estimate[1:4], *bounds)
    suffix = "" if math.isnan(low) else f" [{low:.{decimals}f}, {high:.{decimals}f}]"
    if estimate.null_seeds:
        suffix += f" (n = {estimate.seeds} of {estimate.seeds + estimate.null_seeds})"
    return "-" if math.isnan(mean) else f"{mean:.{decimals}f}{suffix}"


def _list_metrics(runs: Runs) -> list[str]:
    return [name for name in METRICS if name in next(iter(runs.values()))[0].metrics]


@house_style()
def _draw_scores(offline: OfflineScores, seeds: Sequence[int], runs: Runs) -> Figure:
    metrics = _list_metrics(runs)
    figure, axes = new_figure(1, len(metrics), height_in=1.0 + 0.3 * len(runs), sharey=True)
    for panel, metric in zip(axes[0], metrics, strict=True):
        for row, (name, results) in enumerate(runs.items()):
            color = f"C{row}" if name in offline.results else GRAY
            panel.barh(row, _estimate_metric(results, metric).mean, color=color, alpha=0.5)
            values = [result.metrics[metric] for result in results]
            panel.plot(values, [row] * len(values), "o", ms=3, color=color, clip_on=False)
            add_curve(panel, "runs", decoder=name, metric=metric, seed=seeds, value=values)
        panel.set_xlabel(METRICS[metric][0])
    axes[0, 0].set_yticks(range(len(runs)), [name[-32:] for name in runs])
    axes[0, 0].invert_yaxis()
    return figure


@house_style()
def _draw_first_runs(runs: Runs) -> Figure:
    figure, axes = new_figure(math.ceil(len(runs) / PANEL_COLUMNS), PANEL_COLUMNS, 3.2)
    for panel, (name, results) in zip(axes.flat, runs.items(), strict=False):
        draw_outcomes(panel, results[0], decoder=name)
        panel.set_title(name[-32:])
    for panel in axes.flat[len(runs) :]:
        panel.set_axis_off()
    return figure
