"""Compares controllers on the same seeds, as a sweep of the key `controller.kind`."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from neurochip.common.csv_writer import write_csv
from neurochip.common.errors import SettingError
from neurochip.common.names import parse_name_list
from neurochip.common.paths import StrPath
from neurochip.common.progress import ProgressCallback
from neurochip.measures.controller import get_score_name
from neurochip.measures.metric_descriptions import get_metric_description
from neurochip.measures.seed_statistics import estimate_difference, estimate_mean
from neurochip.protocol.sweep import SweepResult, sweep
from neurochip.report.content import Report, ReportMixin
from neurochip.schema.document import format_suggestion
from neurochip.schema.loader import ProtocolSource, load_protocol
from neurochip.schema.protocol import Protocol
from neurochip.simulation import TICK_HZ

if TYPE_CHECKING:
    import pandas as pd

KIND_KEY = "controller.kind"


@dataclass(frozen=True, eq=False, repr=False)
class ControllerComparison(ReportMixin):
    """The result of `compare_controllers`. `print` shows `summary`, and it can be used as a path.

    The columns `low` and `high` are the ends of 95 % t intervals over the seeds. They are NaN, with
    the reason in `note`, if the seeds are too few or have no variance.

    Attributes
    ----------
    out
        The comparison's directory.
    score
        The compared metric: `tracking_error` or `response_uv`.
    table
        The content of results.csv: one row per run.
    summary
        The content of summary.csv: each controller's score, and its paired difference from the
        first controller's.
    curves
        The content of curves.csv: each controller's score in each part of the conditioning.
    failures
        The error message for each requested run that has no row.
    """

    out: Path
    score: str
    table: pd.DataFrame
    summary: pd.DataFrame
    curves: pd.DataFrame
    failures: dict[str, str]
    _protocol: Protocol
    _sweep: SweepResult

    def create_report(self) -> Report:
        """Return the content of report.html, which is the sweep's if every run failed."""
        from neurochip.protocol.compare_controllers.report import create_comparison_report

        if self.table.empty:
            return self._sweep.create_report()
        frames = self.table, self.summary, self.curves
        return create_comparison_report(self._protocol, self.score, *frames, self.failures)

    def __fspath__(self) -> str:
        return str(self.out)

    def __str__(self) -> str:
        empty = [name for name in ("null_seeds", "note") if not any(self.summary[name])]
        summary = self.summary.drop(columns=empty)
        text = summary.to_string(index=False, float_format="{:.3g}".format, na_rep="")
        failed = f"{len(self.failures):,} runs FAILED and have no row.\n" if self.failures else ""
        return (
            f"{self.score}: mean, and 95 % interval over seeds. A difference is from the first row."
            f"\n{get_metric_description(self.score)}\n\n{text}\n\n"
            f"{failed}Report: {self.out / 'report.html'}"
        )

    def __repr__(self) -> str:
        return f"<ControllerComparison in '{self.out}': {', '.join(self.summary['controller'])}>"


def compare_controllers(
    protocol: ProtocolSource = "adaptive-fes",
    kinds: str | Iterable[str] = (),
    *,
    seeds: int | Iterable[int] = 8,
    changes: Mapping[str, Any] | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    out: StrPath | None = None,
    keep: bool = False,
    on_progress: ProgressCallback | None = None,
) -> ControllerComparison:
    """Run a protocol under each kind of controller, on the same seeds.

    It writes summary.csv and curves.csv beside the files of `sweep`, whose report is sweep.html.

    Parameters
    ----------
    protocol
        Anything that `load_protocol` takes. It must have a controller.
    kinds
        The controller kinds. The default is every kind that can tune the protocol's settings.
    seeds
        A count, which means seeds 1 to that number, or the seeds themselves.
    changes
        Values that apply to every run, as for `load_protocol`.
    jobs
        The number of worker processes. The default is one per core.
    scheduler
        The address of a Dask scheduler, in place of local processes.
    out
        A new or empty directory; or the directory or result of an earlier call, whose finished
        runs are skipped. The default is a new directory in ./runs.
    keep
        Whether to store each run's recording and report.
    on_progress
        Called with a label, the completed amount and the total amount.

    Returns
    -------
    ControllerComparison
        The runs, each controller's score and the learning curves.

    Raises
    ------
    InputError
        If the protocol has no controller or does not support a kind, or as for `sweep`.
    """
    from neurochip.protocol.sweep.report import write_report

    loaded = load_protocol(protocol, changes)
    if loaded.controller is None:
        hint = "the protocol has none; start from adaptive-fes or adaptive-delay"
        raise SettingError("controller", None, hint)
    supported, score = loaded.controller.supported_kinds, get_score_name(loaded.controller)
    names = parse_name_list(kinds)
    for name in set(names) - set(supported):
        hint = f"for this protocol, {format_suggestion(name, supported)}"
        raise SettingError("controller", name, hint)
    runs = sweep(
        protocol,
        {KIND_KEY: names or supported},
        seeds=seeds,
        changes=changes,
        jobs=jobs,
        scheduler=scheduler,
        out=out,
        keep=keep,
        metric=score,
        on_progress=on_progress,
    )
    table = runs.table
    summary, curves = summarize_scores(table, score), compute_learning_curves(table, score, loaded)
    result = ControllerComparison(
        runs.out, score, table, summary, curves, runs.failures, loaded, runs
    )
    for name, frame in [("summary.csv", summary), ("curves.csv", curves)]:
        write_csv(runs.out / name, [list(frame), *frame.itertuples(index=False)])
    if not table.empty:
        (runs.out / "report.html").replace(runs.out / "sweep.html")
        write_report(runs.out, result.create_report())
    return result


def summarize_scores(table: pd.DataFrame, score: str) -> pd.DataFrame:
    """Return each kind's mean of `score`, and its paired difference from the first kind's."""
    import pandas as pd

    rows, baseline = [], None
    for kind, values in table.set_index("seed").groupby(KIND_KEY, sort=False):
        scores = values[score]
        estimate = estimate_mean(scores)
        difference, notes = [math.nan] * 3, [estimate.note]
        if baseline is None:
            baseline = scores
        else:
            paired = estimate_difference(*scores.align(baseline, join="inner"))
            difference = [paired.mean, paired.low, paired.high]
            notes += [f"difference: {paired.note}"] * (paired.note not in ("", estimate.note))
            notes += [f"difference: n = {paired.seeds}"] * (paired.seeds < estimate.seeds)
        note = "; ".join(filter(None, notes))
        rows.append([kind, *estimate[:4], *difference, estimate.null_seeds, note])
    columns = ["controller", "seeds", "mean", "low", "high"]
    columns += ["difference", "difference_low", "difference_high", "null_seeds", "note"]
    return pd.DataFrame(rows, columns=columns)


def compute_learning_curves(table: pd.DataFrame, score: str, protocol: Protocol) -> pd.DataFrame:
    """Return the mean of `score` in each part, whose midpoint is `time_s` into the conditioning."""
    import pandas as pd

    spans = [protocol.spans[name] for name in protocol.list_phases("conditioning")]
    parts = [name for name in table if name.startswith(f"{score}_part_")]
    duration_s = (spans[-1].stop - spans[0].start) / TICK_HZ
    rows = [
        [kind, (index + 0.5) * duration_s / len(parts), *estimate[1:4], estimate.seeds]
        for kind, runs in table.groupby(KIND_KEY, sort=False)
        for index, estimate in enumerate(estimate_mean(runs[part]) for part in parts)
    ]
    return pd.DataFrame(rows, columns=["controller", "time_s", "mean", "low", "high", "seeds"])
