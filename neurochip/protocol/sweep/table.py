"""A sweep's runs as one long-format table, and the statistics over its seeds."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping
from functools import cached_property
from typing import Any

from neurochip.experiment.controls import CONTROLS
from neurochip.measures.seed_statistics import (
    SeedEstimate,
    estimate_difference_with_power,
    estimate_mean,
)
from neurochip.protocol.sweep.plan import NO_CONTROL, RunKey, SweepPlan
from neurochip.protocol.sweep.store import FinishedRun
from neurochip.protocol.sweep.values import format_value, map_levels

type Labels = tuple[str, ...]  # the formatted value of each varied key

_DEFAULT_NULL_REASON = "the run gave no value"
_STATISTICS_COLUMNS = ("metric", "control", "kind", *SeedEstimate._fields[:-1])


class SweepTable:
    """Every finished run of a sweep directory, sorted by point, seed and control."""

    def __init__(self, plan: SweepPlan, finished: Mapping[RunKey, FinishedRun]) -> None:
        # The plan's points come first, so their spellings and order take precedence.
        values = {digest: point.values for digest, point in plan.points.items()}
        for run in sorted(finished):
            values.setdefault(run.point, finished[run].values)
        spellings = {p: map_levels(format_value(v[p]) for v in values.values()) for p in plan.keys}
        self.levels = [list(dict.fromkeys(levels.values())) for levels in spellings.values()]
        labels = {
            digest: tuple(spellings[path][format_value(values[digest][path])] for path in plan.keys)
            for digest in values
        }
        ranks = {p: [*map(list.index, self.levels, labels[p], strict=True)] for p in labels}
        get_control_rank = list(CONTROLS).index
        runs = sorted(finished, key=lambda r: (ranks[r.point], r.seed, get_control_rank(r.control)))
        self.metrics = list(dict.fromkeys(name for run in runs for name in finished[run].metrics))
        self.controls = sorted({run.control for run in runs}, key=get_control_rank)
        self.seeds = sorted({run.seed for run in runs})
        self.builds = sorted({run.build for run in finished.values()})
        reserved = {"seed", *self.metrics, *_STATISTICS_COLUMNS}
        self.keys = [path if key in reserved else key for path, key in plan.keys.items()]
        self.header = [*self.keys, "seed", "control", *self.metrics]
        self.rows: list[list[Any]] = []
        self._by_seed: dict[tuple[Labels, str], dict[int, dict[str, float]]] = {}
        self.null_reasons: dict[str, Counter[str]] = defaultdict(Counter)  # run counts, by metric
        for run in runs:
            metrics = {k: v for k, v in finished[run].metrics.items() if math.isfinite(v)}
            reasons = finished[run].null_reasons
            for name in (name for name in self.metrics if name not in metrics):
                self.null_reasons[name][reasons.get(name, _DEFAULT_NULL_REASON)] += 1
            cells = [metrics.get(name, math.nan) for name in self.metrics]
            self.rows.append([*labels[run.point], run.seed, run.control, *cells])
            self._by_seed.setdefault((labels[run.point], run.control), {})[run.seed] = metrics
        self.points = list(dict.fromkeys(point for point, _ in self._by_seed))
        self._estimates: dict[tuple[str, Labels, str, bool], SeedEstimate] = {}

    def list_controls(self, paired: bool) -> list[str]:
        """Return the controls that have a mean or, if `paired`, a difference from the real run."""
        return [control for control in self.controls if not (paired and control == NO_CONTROL)]

    def estimate_metric(
        self, metric: str, point: Labels, control: str, paired: bool
    ) -> SeedEstimate:
        """Return the mean under `control` or, if `paired`, of the real run minus `control`.

        A seed is excluded if `metric` is null in its run, or in either run of its pair.
        """
        key = metric, point, control, paired
        if key not in self._estimates:
            values, real = (self._get_values(metric, point, name) for name in (control, NO_CONTROL))
            if paired:
                seeds = [seed for seed in values if seed in real]
                pairs = [real[seed] for seed in seeds], [values[seed] for seed in seeds]
                self._estimates[key] = estimate_difference_with_power(*pairs)
            else:
                self._estimates[key] = estimate_mean(list(values.values()))
        return self._estimates[key]

    @cached_property
    def statistics(self) -> list[list[Any]]:
        """The header of statistics.csv, and a row for each estimate."""
        return [[*self.keys, *_STATISTICS_COLUMNS]] + [
            [*point, name, control, kind, *self.estimate_metric(name, point, control, paired)[:-1]]
            for name in self.metrics
            for paired, kind in [(False, "mean"), (True, "difference")]
            for point in self.points
            for control in self.list_controls(paired)
        ]

    def _get_values(self, metric: str, point: Labels, control: str) -> dict[int, float]:
        runs = self._by_seed.get((point, control), {})
        return {seed: metrics.get(metric, math.nan) for seed, metrics in runs.items()}


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
