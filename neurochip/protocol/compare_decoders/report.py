"""The tables, figures and files of an offline comparison of decoders."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from sklearn.metrics import confusion_matrix, r2_score

from neurochip.analysis.statistics import ConfidenceInterval, mean_interval
from neurochip.common.atomic import publish_atomically
from neurochip.common.csv_writer import write_csv
from neurochip.common.paths import StrPath
from neurochip.io.output_directory import create_output_directory
from neurochip.protocol.compare_decoders.map_figures import create_map_sections
from neurochip.protocol.compare_decoders.results import DecoderResult, OfflineScores
from neurochip.report.content import Report, ReportTable, Section, add_curve
from neurochip.report.page import GRAY, house_style, new_figure, write_page

TITLE = "Decoders compared"
MAX_TRACE_BINS, MAX_TRACE_OUTPUTS = 200, 6

type Records = list[dict[str, Any]]


def write_files(
    tables: dict[str, Records], report: Report, title: str, out: StrPath | None
) -> Path:
    """Write `tables` as CSV files and `report` to a new directory, and return the directory."""
    output_directory = create_output_directory(out, f"decoders-{Path(title).stem}")
    with publish_atomically(output_directory) as directory:
        for name, records in tables.items():
            # These files spell a missing number as `nan`, not as an empty cell.
            rows = ([v if v == v else "nan" for v in record.values()] for record in records)
            write_csv(directory / name, [list(records[0]), *rows])
        write_page(directory / "report.html", report.title, title, report.sections)
    return output_directory


def create_csv_tables(scores: OfflineScores) -> dict[str, Records]:
    """Return the rows of results.csv and curves.csv, by file name."""
    curves = [
        {"decoder": name, "varied": varied, "level": level}
        | {scores.metric: float(np.mean(values)), "folds": len(values)}
        for name, result in scores.results.items()
        for varied, curve in _get_curves(result).items()
        for level, values in curve.items()
    ]
    return {"results.csv": _list_score_records(scores), "curves.csv": curves}


def create_sections(scores: OfflineScores) -> list[Section]:
    method = (
        "Each decoder is tested on contiguous folds, and fitted, hyperparameters included, on the "
        "other rows. Brackets are 95 % t intervals across folds, which are approximate because "
        "folds share training rows. Shuffled is the score with the test counts in random order. "
        "An offline score does not predict closed-loop performance."
    )
    text = "\n".join([_describe_data(scores), *scores.notes, method])
    robustness = (
        "Lost units are set to zero, and drift multiplies each unit's counts by a random gain. "
        "Decoders are not refitted, and all get the same perturbations. Bars are standard errors."
    )
    if scores.is_classification:
        detail = Section("Held-out trials", "", _draw_confusions(scores), name="confusions")
    else:
        tables = [_create_output_table(scores)]
        detail = Section("Held-out traces", "", _draw_traces(scores), tables, name="traces")
    return [
        Section("Offline scores", text, tables=[_create_score_table(scores)]),
        detail,
        Section("Less data, lost units and drift", robustness, _draw_curves(scores), name="curves"),
        *create_map_sections(scores),
    ]


def format_summary(scores: OfflineScores) -> str:
    """Return the notes and the score table as plain text."""
    table = _create_score_table(scores).format_text()
    return "\n".join([_describe_data(scores), *scores.notes, "", table])


def _describe_data(scores: OfflineScores) -> str:
    row_count, unit_count = scores.counts.shape
    return (
        f"Decoding {', '.join(scores.target_names)} from {unit_count} units in {row_count:,} "
        f"{'trials' if scores.is_classification else 'bins'}, on {len(scores.splits)} folds."
    )


def _list_score_records(scores: OfflineScores) -> Records:
    def label_interval(name: str, interval: ConfidenceInterval) -> dict[str, float]:
        return dict(zip((name, f"{name}_low", f"{name}_high"), interval, strict=True))

    return [
        {
            "decoder": name,
            **label_interval(scores.metric, result.score),
            **label_interval("gain", scores.estimate_gain(name)),
            "shuffled": mean_interval(result.shuffled).mean,
            "fit_s": float(np.median(result.fit_s)),
            "latency_us": result.latency_us,
        }
        for name, result in scores.results.items()
    ]


def _create_score_table(scores: OfflineScores) -> ReportTable:
    def format_interval(interval: ConfidenceInterval, sign: str = "") -> str:
        return "{:{sign}z.3f} [{:z.3f}, {:z.3f}]".format(*interval, sign=sign)

    header = ["Decoder", scores.metric.title(), f"Gain over {scores.baseline}", "Shuffled"]
    rows = [
        [
            name,
            format_interval(result.score),
            "" if name == scores.baseline else format_interval(scores.estimate_gain(name), "+"),
            f"{np.mean(result.shuffled):.3f}",
            f"{np.median(result.fit_s):.2f}",
            f"{result.latency_us:.1f}",
        ]
        for name, result in scores.results.items()
    ]
    header += ["Fit (s)", "One row (us)"]
    return ReportTable(header, rows, "scores", _list_score_records(scores))


def _create_output_table(scores: OfflineScores) -> ReportTable:
    def compute_mean_r2(result: DecoderResult) -> list[float]:
        fold_r2 = [
            r2_score(scores.targets[test], result.predicted[test], multioutput="raw_values")
            for _, test, _ in scores.splits
        ]
        return np.mean(fold_r2, axis=0).tolist()

    columns = map(compute_mean_r2, scores.results.values())
    rows = list(zip(scores.target_names, *columns, strict=True))
    return ReportTable(["R2 of", *scores.results], rows, "r2_by_output")


@house_style()
def _draw_traces(scores: OfflineScores) -> Figure:
    outputs = scores.target_names[:MAX_TRACE_OUTPUTS]
    rows = scores.splits[-1].test[:MAX_TRACE_BINS]
    figure, axes = new_figure(len(outputs), 1, height_in=2.0, sharex=True)
    for column, (panel, output) in enumerate(zip(axes[:, 0], outputs, strict=True)):
        actual = scores.targets[rows, column]
        panel.plot(rows, actual, color=GRAY, lw=3, alpha=0.5)
        columns = {"output": output, "bin": rows, "actual": actual}
        for name, result in scores.results.items():
            panel.plot(rows, decoded := result.predicted[rows, column], lw=0.9)
            add_curve(panel, "traces", decoder=name, **columns, decoded=decoded)
        panel.set_ylabel(output[:24])
    axes[-1, 0].set_xlabel("Bin")
    _add_legend(figure, axes[0, 0].lines, ["actual", *scores.results])
    return figure


@house_style()
def _draw_confusions(scores: OfflineScores) -> Figure:
    classes = np.unique(scores.targets)
    ticks = range(len(classes)), [str(label)[:12] for label in classes]
    cells = {"actual": classes.repeat(len(classes)), "decoded": np.tile(classes, len(classes))}
    figure, axes = new_figure(1, len(scores.results), height_in=3.2)
    for panel, (name, result) in zip(axes[0], scores.results.items(), strict=True):
        fractions = confusion_matrix(scores.targets, result.predicted, normalize="true")
        image = panel.imshow(fractions, vmin=0, vmax=1, cmap="Blues")
        add_curve(panel, "confusions", decoder=name, **cells, fraction=fractions.ravel())
        panel.set(title=name, xlabel="Decoded", ylabel="Actual")
        panel.set_xticks(*ticks, rotation=90 if max(map(len, ticks[1])) > 3 else 0)
        panel.set_yticks(*ticks)
    figure.colorbar(image, ax=axes[0], label="Fraction of the actual class's trials")
    return figure


@house_style()
def _draw_curves(scores: OfflineScores) -> Figure:
    figure, axes = new_figure(1, 3, height_in=3.2, sharey=True)
    scales = [(len(scores.splits[-1].train), "rows"), (100, "%"), (100, "%")]
    for name, result in scores.results.items():
        curves = _get_curves(result).items()
        for panel, (scale, unit), (varied, curve) in zip(axes[0], scales, curves, strict=True):
            levels, values = np.array(list(curve)), np.array(list(curve.values()))
            means, count = values.mean(axis=1), values.shape[1]
            errors = values.std(axis=1, ddof=1) / np.sqrt(count) if count > 1 else None
            panel.errorbar(levels * scale, means, errors, fmt="o-", ms=3)
            columns: dict[str, Any] = {
                scores.metric: means,
                "sem": np.nan if errors is None else errors,
            }
            columns |= {"x": levels * scale, "x_unit": unit}
            add_curve(panel, "curves", decoder=name, varied=varied, level=levels, **columns)
    is_last_fold_only = len(result.by_training_fraction[1.0]) == 1
    axes[0, 0].set_xlabel("Training rows" + " (tested on the last fold)" * is_last_fold_only)
    axes[0, 0].set_ylabel(scores.metric.title())
    axes[0, 1].set_xlabel("Units lost (%)")
    axes[0, 2].set_xlabel("Drift: SD of each unit's gain (%)")
    _add_legend(figure, axes[0, 0].containers, list(scores.results))
    return figure


def _add_legend(figure: Figure, handles: Any, names: list[str]) -> None:
    figure.legend(handles, names, loc="outside upper center", ncols=min(len(names), 7))


def _get_curves(result: DecoderResult) -> dict[str, dict[float, list[float]]]:
    """Return the fold scores by level, for each value of the column `varied` of curves.csv."""
    return {
        "training_share": result.by_training_fraction,
        "lost_share": {0.0: result.scores} | result.by_lost_fraction,
        "drift_sd": {0.0: result.scores} | result.by_drift_sd,
    }
