"""Runs a protocol over values, seeds and controls: `neurochip sweep`."""

import contextlib
import logging
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from neurochip.common.csv_writer import write_csv
from neurochip.common.errors import SettingError
from neurochip.common.paths import StrPath, expand_user_path
from neurochip.common.progress import ProgressCallback
from neurochip.io.output_directory import check_output_directory, create_output_directory
from neurochip.protocol.sweep.executors import open_dask_executor, open_local_executor
from neurochip.protocol.sweep.plan import SweepPlan
from neurochip.protocol.sweep.scheduler import RunScheduler
from neurochip.protocol.sweep.store import DATABASE_NAME, open_store
from neurochip.protocol.sweep.table import SweepTable, format_count
from neurochip.protocol.sweep.values import is_number
from neurochip.report.content import Report, ReportMixin
from neurochip.schema.document import format_suggestion
from neurochip.schema.loader import ProtocolSource
from neurochip.schema.protocol_warning import emit_warnings
from neurochip.simulation import EngineName

if TYPE_CHECKING:
    import pandas as pd

_logger = logging.getLogger(__name__)


@dataclass(frozen=True, repr=False)
class SweepResult(ReportMixin):
    """The result of `sweep`. `print` shows the main metric, and it can be used as the path `out`.

    Attributes
    ----------
    out
        The sweep's directory.
    failures
        The error message for each requested run that has no row.
    new_runs
        The number of runs that this call finished.
    wall_s
        The wall time of this call, in s.
    """

    out: Path
    failures: dict[str, str]
    new_runs: int
    wall_s: float
    _plan: SweepPlan
    _table: SweepTable
    _metric: str | None

    @property
    def table(self) -> pd.DataFrame:
        """The content of results.csv: one row per run."""
        return self._create_frame(self._table.header, *self._table.rows)

    @property
    def statistics(self) -> pd.DataFrame:
        """The content of statistics.csv: means and paired differences over the seeds."""
        return self._create_frame(*self._table.statistics)

    def create_report(self) -> Report:
        """Return the content of report.html."""
        from neurochip.protocol.sweep.report import create_sweep_report

        return create_sweep_report(self._plan, self._table, self._metric, self.failures)

    def _create_frame(self, header: list[str], *rows: list[Any]) -> pd.DataFrame:
        import pandas as pd

        frame = pd.DataFrame(rows, columns=header)
        for key, levels in zip(self._table.keys, self._table.levels, strict=True):
            if all(map(is_number, levels)):
                frame[key] = pd.to_numeric(frame[key].map(float), downcast="integer")
        return frame

    def __fspath__(self) -> str:
        return str(self.out)

    def __str__(self) -> str:
        from neurochip.protocol.sweep.report import format_sweep_summary

        summary = format_sweep_summary(self._table, self._metric) if self._metric else ""
        earlier_count = len(self._table.rows) - self.new_runs
        counts = [f"{format_count(self.new_runs, 'run')} in {self.wall_s:,.1f} s"]
        counts += [f"{earlier_count:,} finished earlier"] if earlier_count else []
        counts += [f"{len(self.failures):,} FAILED, with no row"] if self.failures else []
        files = f"Table: {self.out / 'results.csv'}\nReport: {self.out / 'report.html'}"
        return f"{summary}\n\n{'; '.join(counts)}.\n{files}".lstrip()

    def __repr__(self) -> str:
        runs = format_count(len(self._table.rows), "run")
        return f"<SweepResult in '{self.out}': {runs}, {len(self.failures):,} failed>"


def sweep(
    protocol: ProtocolSource,
    vary: Mapping[str, Iterable[Any]] | None = None,
    *,
    seeds: int | Iterable[int] = 5,
    controls: str | Iterable[str] = (),
    changes: Mapping[str, Any] | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    out: StrPath | None = None,
    keep: bool = False,
    metric: str | None = None,
    engine: EngineName = "numba",
    share_prefixes: bool = True,
    on_progress: ProgressCallback | None = None,
) -> SweepResult:
    """Run every combination of values with each seed, without a control and under each control.

    It writes results.csv, statistics.csv, figure.png and report.html. A run that fails does not
    stop the others.

    Parameters
    ----------
    protocol
        Anything that `load_protocol` takes. Worker processes must be able to import its code, so
        a builder cannot be defined in `__main__`.
    vary
        The values of each varied key, with quantities as strings: `{"delay": ["0 ms", "5 ms"]}`.
    seeds
        A count, which means seeds 1 to that number, or the seeds themselves.
    controls
        Any of `sham`, `replay` and `frozen`.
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
    metric
        The metric to draw. The default is the protocol's first.
    engine
        The simulation engine: `numba` or `brian2`.
    share_prefixes
        Whether to simulate once the initial phases that are identical in several runs. The
        results are the same either way.
    on_progress
        Called with a label, the completed amount and the total amount.

    Returns
    -------
    SweepResult
        Every finished run in `out`, and the requested runs that failed.

    Raises
    ------
    InputError
        If an argument or any combination is invalid, or `out` holds anything but the same sweep
        by the same code. These checks precede the first run, except that of `metric`.
    """
    start_s = time.perf_counter()
    if jobs is not None and (scheduler is not None or jobs < 1):
        raise SettingError("jobs", jobs, "give 1 or more, and only if there is no scheduler")
    on_progress = on_progress or (lambda *_: None)
    on_progress("checking every combination", 0, 1)
    plan = SweepPlan(protocol, vary or {}, changes or {}, seeds, controls, engine)
    directory = None if out is None else expand_user_path(out)
    is_restart = directory is not None and (directory / DATABASE_NAME).is_file()
    with contextlib.ExitStack() as stack:
        if not is_restart:  # create no file until every check has passed
            check_output_directory(directory)
            plan.check_tissues()
        cluster = None if scheduler is None else stack.enter_context(open_dask_executor(scheduler))
        if not (directory and is_restart):
            directory = create_output_directory(directory, f"{plan.protocol.name}-sweep")
        store = stack.enter_context(open_store(directory, plan))
        runs = RunScheduler(plan, store, directory, keep)
        if is_restart:
            store.check_can_add(len(runs.requested))
            store.check_networks(runs.networks)
            if not store.code_difference:  # stricter checks must not make stored runs unreadable
                plan.check_tissues()
        emit_warnings(plan.describe_warnings())
        try:
            local = open_local_executor(jobs, directory)
            with contextlib.nullcontext(cluster) if cluster else local as executor:
                runs.execute_runs(executor, on_progress, share_prefixes)
        except BaseException:
            _logger.warning(
                f"Stopped with {format_count(len(store.finished), 'run')} finished. To continue, "
                f'repeat the command with --out "{directory}".'
            )
            raise
        finally:
            on_progress("writing the report", 1, 1)
            table, failures = runs.write_run_table(), runs.get_failures()
            write_csv(directory / "statistics.csv", table.statistics)
            main_metric = metric if metric in table.metrics else next(iter(table.metrics), None)
            from neurochip.protocol.sweep.report import create_sweep_report, write_report

            write_report(directory, create_sweep_report(plan, table, main_metric, failures))
    if metric and table.metrics and metric not in table.metrics:
        hint = f"the runs are stored in '{directory}', but have no such metric"
        raise SettingError("metric", metric, f"{hint}; {format_suggestion(metric, table.metrics)}")
    if difference := store.code_difference:
        _logger.warning(f"The runs in '{directory}' were made by other code: {difference}.")
    new_run_count = sum(run in store.finished for run in runs.requested)
    wall_s = time.perf_counter() - start_s
    return SweepResult(directory, failures, new_run_count, wall_s, plan, table, main_metric)
