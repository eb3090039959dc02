"""Compares decoders offline on the same contiguous folds: `neurochip compare decoders`."""

import contextlib
import itertools
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import is_classifier

from neurochip.common.errors import SettingError
from neurochip.common.paths import StrPath
from neurochip.common.progress import ProgressCallback
from neurochip.common.validation import check_integer
from neurochip.common.worker_pool import WorkerPool, WorkerTask
from neurochip.decoders import CLASSIFIERS, HistoryDecoder, make_decoder
from neurochip.decoders.catalog import create_named_decoder
from neurochip.decoders.checks import Array
from neurochip.decoders.storage import is_storable
from neurochip.protocol.compare_decoders.fitting import FoldFit, supports_shared_fit
from neurochip.protocol.compare_decoders.folds import (
    iter_class_folds,
    iter_time_folds,
    iter_training_subsets,
)
from neurochip.protocol.compare_decoders.results import DecoderResult, OfflineScores
from neurochip.protocol.compare_decoders.validation import validate_data
from neurochip.report.content import Report, ReportMixin
from neurochip.schema.function_reference import to_reference

DEFAULT_REGRESSORS = ("rbf", "moe", "wiener", "kalman")  # mlp is far slower, so it is opt-in
MAX_ROWS_FOR_ALL_FOLDS = 5000  # with more, the training curve uses only the last fold
HISTORY_DECODER_COST = 10  # the expected fit time, relative to a built-in decoder

type DecoderSource = str | Callable[[], Any]


class DecoderComparison(OfflineScores, ReportMixin):
    """The result of `compare_decoders`. `print` shows the scores and the notes.

    Attributes
    ----------
    counts
        The input, as rows x units.
    targets
        The labels, or the signals as rows x outputs.
    target_names
        The name of each output.
    splits
        The training and test row indices of each fold.
    results
        Each decoder's `DecoderResult`, by label.
    notes
        Assumptions and warnings about the data.
    """

    def create_report(self) -> Report:
        """Return the sections of report.html."""
        from neurochip.protocol.compare_decoders import report

        return Report(report.TITLE, "", report.create_sections(self))

    def write_results(self, title: str, out: StrPath | None = None) -> Path:
        """Write results.csv, curves.csv and report.html.

        Parameters
        ----------
        title
            The name of the data, for the report's subtitle and the default directory name.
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
        from neurochip.protocol.compare_decoders import report

        return report.write_files(report.create_csv_tables(self), self.create_report(), title, out)

    def __str__(self) -> str:
        from neurochip.protocol.compare_decoders import report

        return report.format_summary(self)

    def __repr__(self) -> str:
        scores = ", ".join(f"{name} {r.score.mean:.3f}" for name, r in self.results.items())
        return f"<DecoderComparison of {self.metric}: {scores}>"


def compare_decoders(
    counts: ArrayLike,
    targets: ArrayLike,
    decoders: Sequence[DecoderSource] | Mapping[str, Any] = (),
    *,
    labels: bool | None = None,
    folds: int = 5,
    seed: int = 0,
    target_names: Sequence[str] = (),
    jobs: int | WorkerPool | None = None,
    on_progress: ProgressCallback = lambda *_: None,
) -> DecoderComparison:
    """Cross-validate decoders on the same contiguous folds, fitting nothing on test rows.

    Parameters
    ----------
    counts
        Raw spike counts: bins x units in time order, or trials x units for labels.
    targets
        One label per trial, or the signals to decode as bins x outputs.
    decoders
        Built-in names, `file.py:function` references or functions that return an estimator; or a
        mapping from a label to anything that `make_decoder` takes. The default is every built-in
        decoder for this kind of target, except `mlp`.
    labels
        Whether `targets` are labels. By default this follows from `decoders`, or else one column
        of text or of a few integers is taken as labels.
    folds
        The number of folds, at least 2.
    seed
        The seed for the shuffled rows, the lost units and the drift.
    target_names
        The name of each output.
    jobs
        The number of processes, or a pool to reuse. The default is one per core, up to 8. It
        changes no score.
    on_progress
        Called with a label, the completed amount and the total amount.

    Returns
    -------
    DecoderComparison
        The scores and curves of each decoder.

    Raises
    ------
    InputError
        If the data are malformed or too few for `folds`, or a decoder does not suit the target.
    """
    if not isinstance(decoders, Mapping):
        by_label = assign_labels(decoders)
        decoders = {label: create_named_decoder(name) for label, name in by_label.items()}
    unfitted = {name: make_decoder(decoder) for name, decoder in decoders.items()}
    if labels is None and len(kinds := set(map(is_classifier, unfitted.values()))) == 1:
        labels = kinds.pop()
    rows, values, names, notes = validate_data(counts, targets, labels, target_names)
    has_labels = values.ndim == 1
    defaults = CLASSIFIERS if has_labels else DEFAULT_REGRESSORS
    for name, decoder in unfitted.items():
        if is_classifier(decoder) != has_labels:
            kind = "labels" if has_labels else "a continuous signal"
            hint = f"the target is {kind}, so use {', '.join(defaults)}"
            raise SettingError("decoder", name, hint)
    unfitted = unfitted or {name: make_decoder(name) for name in defaults}
    check_integer("seed", seed, 0)
    iter_folds = iter_class_folds if has_labels else iter_time_folds
    splits = list(iter_folds(values, check_integer("folds", folds, 2)))
    results = {name: DecoderResult(np.empty_like(values)) for name in unfitted}
    comparison = DecoderComparison(rows, values, names, splits, results, notes)
    task_keys, tasks = zip(*_iter_tasks(comparison, unfitted, seed), strict=True)
    with (
        contextlib.nullcontext(jobs)
        if isinstance(jobs, WorkerPool)
        else WorkerPool(FoldFit.__module__, jobs) as pool
    ):
        task_results = pool.run_tasks(tasks, on_progress)
    for (fold, fraction), fold_results in zip(task_keys, task_results, strict=True):
        for name, result in fold_results.items():
            if fraction == 1.0:
                results[name].add_fold(splits[fold].test, result)
            if _has_training_curve(comparison, fold):
                results[name].by_training_fraction.setdefault(fraction, []).append(result.score)
    for result in results.values():
        result.latency_us = _measure_latency_us(result.decoder, splits[-1].get_test_counts(rows))
    return comparison


def assign_labels(decoders: Iterable[DecoderSource]) -> dict[str, str]:
    """Return the decoders' names by label. Labels omit directories if they stay unique."""
    names = [to_reference("decoder", decoder) for decoder in decoders]
    by_file_name = {Path(name).name: name for name in names}
    return by_file_name if len(by_file_name) == len(set(names)) else {name: name for name in names}


def _iter_tasks(
    scores: OfflineScores, decoders: dict[str, Any], seed: int
) -> Iterator[tuple[tuple[int, float], WorkerTask]]:
    """Yield each task with its fold index and its fraction of that fold's training rows."""
    counts, targets, splits = scores.counts, scores.targets, scores.splits
    shared = {name: decoder for name, decoder in decoders.items() if supports_shared_fit(decoder)}
    groups = [shared, *({name: decoders[name]} for name in decoders if name not in shared)]
    for group, (fold, split) in itertools.product(filter(None, groups), enumerate(splits)):
        label, members = f"{', '.join(group)}, fold {fold + 1}", group.values()
        cost = sum(HISTORY_DECODER_COST if isinstance(d, HistoryDecoder) else 1 for d in members)
        is_user_defined = not all(map(is_storable, members))
        fits = {}
        if _has_training_curve(scores, fold):
            for fraction, train in iter_training_subsets(split.train, targets):
                fits[fraction] = FoldFit(counts, targets, group, split._replace(train=train))
        # One seed per fold, so that every decoder gets the same perturbations.
        fits[1.0] = FoldFit(counts, targets, group, split, (seed, fold), split is splits[-1])
        for fraction, fit in fits.items():
            yield (fold, fraction), WorkerTask(label, fit, cost * fraction, is_user_defined)


def _has_training_curve(scores: OfflineScores, fold: int) -> bool:
    return fold == len(scores.splits) - 1 or len(scores.counts) <= MAX_ROWS_FOR_ALL_FOLDS


def _measure_latency_us(decoder: Any, rows: Array) -> float:
    times_s = []
    for row in itertools.islice(itertools.cycle(rows), 200):
        start_s = time.perf_counter()
        decoder.step(row)
        times_s.append(time.perf_counter() - start_s)
    if hasattr(decoder, "reset"):
        decoder.reset()
    return 1e6 * float(np.median(times_s))
