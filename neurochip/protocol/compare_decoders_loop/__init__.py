"""Compares decoders in closed loop, on the same networks and the same calibration."""

import itertools
import math
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np

from neurochip.common.errors import InputError, SettingError
from neurochip.common.paths import StrPath
from neurochip.common.progress import ProgressCallback
from neurochip.common.validation import check_integer
from neurochip.common.worker_pool import TaskProgressCallback, WorkerPool, WorkerTask
from neurochip.decoders import CLASSIFIERS
from neurochip.experiment.components.decoder import RunningDecoder
from neurochip.experiment.experiment import Experiment
from neurochip.io.dataset import Dataset, read_dataset
from neurochip.io.recording import Recording
from neurochip.measures.decoding import DecodingResult
from neurochip.protocol.compare_decoders import (
    DEFAULT_REGRESSORS,
    DecoderComparison,
    DecoderSource,
    assign_labels,
    compare_decoders,
)
from neurochip.protocol.compare_decoders.folds import MIN_BINS_PER_FOLD
from neurochip.report.content import Report, ReportMixin
from neurochip.schema.cursor_settings import DecodingSettings, TargetSelection
from neurochip.schema.decoder_plan import list_calibration_row_counts, list_decoding_phases
from neurochip.schema.loader import ProtocolSource, load_protocol
from neurochip.schema.measure_settings import DecoderScores, has_decoder
from neurochip.schema.protocol import Protocol, count_ticks

MAX_SEEDS = 1000
COUNT_CONTROLS = ("shuffled", "shifted")
_CHUNK_TICKS = count_ticks(5)


class _LoopRun(NamedTuple):
    result: DecodingResult
    calibration: Dataset


@dataclass(frozen=True, repr=False)
class LoopComparison(ReportMixin):
    """The result of `compare_in_loop`. `print` shows the offline and closed-loop scores.

    Attributes
    ----------
    offline
        The offline comparison on the first seed's calibration rows.
    seeds
        The seeds that were run.
    runs
        One result per seed, by label: each decoder, and then the best decoder's two controls.
    """

    offline: DecoderComparison
    seeds: Sequence[int]
    runs: dict[str, list[DecodingResult]]

    def create_report(self) -> Report:
        """Return the sections of report.html."""
        from neurochip.protocol.compare_decoders.report import TITLE
        from neurochip.protocol.compare_decoders_loop.report import create_sections

        return Report(TITLE, "", create_sections(self.offline, self.seeds, self.runs))

    def write_results(self, title: str, out: StrPath | None = None) -> Path:
        """Write results.csv, curves.csv, runs.csv and report.html.

        Parameters
        ----------
        title
            The name of the protocol, for the report's subtitle and the default directory name.
        out
            A new or empty directory. The default is a new one in ./runs.

        Returns
        -------
        Path
            The output directory.

        Raises
        ------
        InputError
            If `out` is not empty.
        """
        from neurochip.protocol.compare_decoders.report import write_files
        from neurochip.protocol.compare_decoders_loop.report import create_csv_tables

        tables = create_csv_tables(self.offline, self.seeds, self.runs)
        return write_files(tables, self.create_report(), title, out)

    def __str__(self) -> str:
        from neurochip.protocol.compare_decoders_loop.report import create_score_table

        table = create_score_table(self.offline, self.runs).format_text()
        return f"{self.offline}\n\nIn closed loop, over {len(self.seeds)} seeds:\n{table}"

    def __repr__(self) -> str:
        return f"<LoopComparison of {', '.join(self.offline.results)}: {len(self.seeds)} seed(s)>"


def compare_in_loop(
    protocol: ProtocolSource,
    decoders: Sequence[DecoderSource] = (),
    *,
    seeds: int | Iterable[int] = 3,
    folds: int = 5,
    jobs: int | None = None,
    on_progress: ProgressCallback = lambda *_: None,
) -> LoopComparison:
    """Run a protocol with each decoder and seed, and compare the decoders offline too.

    The decoder with the highest success rate, or among equals the most successes, is run again on
    shuffled and on shifted counts.

    Parameters
    ----------
    protocol
        Anything that `load_protocol` takes. A decoder must move its cursor.
    decoders
        Built-in names, `file.py:function` references or functions that return an estimator. The
        default is the protocol's decoder and each built-in one that suits it, except `mlp`.
    seeds
        A count, which means seeds 1 to that number, or the seeds themselves. At most 1,000.
    folds
        The number of folds of the offline comparison, at least 2.
    jobs
        The number of processes. The default is one per core, up to 8. It changes no score.
    on_progress
        Called with a label, the completed amount and the total amount.

    Returns
    -------
    LoopComparison
        The metrics of every run, and the offline comparison.

    Raises
    ------
    InputError
        If the protocol has no decoder, no phase after calibration, or too few calibration rows
        for `folds`.
    """
    protocol = load_protocol(protocol)
    if not has_decoder(protocol):
        raise InputError(
            f"No decoder moves the cursor in '{protocol.name}'. Start from the protocol cursor, "
            "target-select or decoded-fes; or run this one, and give its output directory."
        )
    requested_seeds = range(1, seeds + 1) if isinstance(seeds, int) else seeds
    seed_list = list(dict.fromkeys(itertools.islice(requested_seeds, MAX_SEEDS + 1)))
    if not 0 < len(seed_list) <= MAX_SEEDS:
        raise SettingError("seeds", seeds, f"give 1 to {MAX_SEEDS:,} of them")
    cursor = cast(DecodingSettings, protocol.cursor)
    if not list_decoding_phases(protocol):
        raise InputError(
            f"'{protocol.name}' has no phase after its calibration to compare them in."
        )
    _check_folds(protocol, cursor, check_integer("folds", folds, 2))
    variants = _create_cursor_variants(cursor, decoders)
    estimators = {name: RunningDecoder(item).create_estimator() for name, item in variants.items()}
    offline_cost = 2 * len(variants)  # it takes about as long as two runs of each decoder
    total, done = (len(variants) + len(COUNT_CONTROLS)) * len(seed_list) + offline_cost, 0

    def start_stage(cost: int) -> ProgressCallback:
        nonlocal done
        start, done = done, done + cost
        return lambda label, amount, limit: on_progress(label, start + cost * amount / limit, total)

    def iter_tasks(cursors: dict[str, Any]) -> Iterable[WorkerTask]:
        for (name, variant), seed in itertools.product(cursors.items(), seed_list):
            validated = load_protocol(replace(protocol, cursor=variant))
            function = partial(_simulate_run, validated, seed, directory)
            yield WorkerTask(f"{name}, seed {seed}", function, is_local=variant.is_user_defined)

    def group_results(names: Iterable[str], runs: list[_LoopRun]) -> dict[str, list[Any]]:
        results = (run.result for run in runs)
        return {name: list(itertools.islice(results, len(seed_list))) for name in names}

    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory,
        WorkerPool(__name__, jobs) as pool,
    ):
        first_task, *tasks = iter_tasks(variants)
        (first_run,) = pool.run_tasks([first_task], start_stage(1))
        data = first_run.calibration
        offline = compare_decoders(  # before the other runs, since it may reject `folds`
            data.counts,
            data.targets,
            estimators,
            labels=isinstance(cursor, TargetSelection),
            folds=folds,
            target_names=data.target_names,
            jobs=pool,
            on_progress=start_stage(offline_cost),
        )
        offline.notes.insert(0, f"The offline rows are seed {seed_list[0]}'s calibration.")
        runs = group_results(variants, [first_run, *pool.run_tasks(tasks, start_stage(len(tasks)))])
        best = max(variants, key=lambda name: _compute_ranking_key(runs[name]))
        controls = {f"{best}, {c}": replace(variants[best], counts=c) for c in COUNT_CONTROLS}
        tasks = list(iter_tasks(controls))
        runs |= group_results(controls, pool.run_tasks(tasks, start_stage(len(tasks))))
    return LoopComparison(offline, seed_list, runs)


def _check_folds(protocol: Protocol, cursor: DecodingSettings, folds: int) -> None:
    """Raise if `folds` needs more rows than any calibration gives. A run gives the exact count."""
    max_rows = sum(map(math.ceil, list_calibration_row_counts(protocol)))
    min_rows = 2 if isinstance(cursor, TargetSelection) else MIN_BINS_PER_FOLD  # two classes
    if folds * min_rows > max_rows:
        hint = f"the calibration gives {max_rows:,} rows at most, and a fold needs {min_rows}"
        raise SettingError("folds", folds, f"{hint}; use fewer")


def _create_cursor_variants(
    cursor: DecodingSettings, decoders: Sequence[DecoderSource]
) -> dict[str, Any]:
    """Return `cursor` with each decoder, by label. Only its own decoder gets its `options`."""
    defaults = CLASSIFIERS if isinstance(cursor, TargetSelection) else DEFAULT_REGRESSORS
    supported = [name for name in defaults if name in cursor.ADAPTIVE or not cursor.adapt]
    options = {cursor.decoder: cursor.options}
    return {
        label: replace(cursor, decoder=name, options=options.get(name, {}))
        for label, name in assign_labels(decoders or [*supported, cursor.decoder]).items()
    }


def _compute_ranking_key(results: Sequence[DecodingResult]) -> tuple[float, float]:
    """Return the success rate and the number of successes."""
    successes = np.concatenate([result.trials["success"] for result in results])
    return successes.sum() / max(len(successes), 1), successes.sum()


def _simulate_run(
    protocol: Protocol, seed: int, parent_directory: str, on_progress: TaskProgressCallback
) -> _LoopRun:
    with tempfile.TemporaryDirectory(dir=parent_directory) as directory:
        with Experiment(protocol, seed=seed) as experiment:
            experiment.start_recording(Path(directory), is_temporary=True)
            while not experiment.is_finished:
                on_progress(experiment.simulation.tick / experiment.total_ticks)
                experiment.advance(_CHUNK_TICKS)
        settings = cast(DecoderScores, protocol.measures.decoding)
        result = DecodingResult(settings, protocol, Recording(directory))
        return _LoopRun(result, read_dataset(directory))
