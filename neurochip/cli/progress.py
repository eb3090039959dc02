"""The progress bar of long commands."""

import contextlib
import logging
import time
from collections.abc import Iterator

import typer

from neurochip.common.errors import RunInterrupted
from neurochip.common.progress import ProgressCallback

LOG_PERIOD_S = 60.0


@contextlib.contextmanager
def show_progress_bar() -> Iterator[ProgressCallback]:
    """Yield a callback that updates the bar, or logs a line per minute if stderr is no terminal."""
    from rich import progress
    from rich.console import Console

    console = Console(stderr=True)
    with (
        _report_interruption(),
        progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.TaskProgressColumn(),
            progress.TimeRemainingColumn(),
            progress.TextColumn("left"),
            console=console,
            refresh_per_second=4,
            transient=True,
            disable=not console.is_terminal,
        ) as bar,
    ):
        task = bar.add_task("starting", total=None)
        last_log_s = time.monotonic()

        def update_progress(description: str, completed: float, total: float) -> None:
            nonlocal last_log_s
            bar.update(task, description=description, completed=completed, total=total)
            if bar.disable and total and time.monotonic() - last_log_s >= LOG_PERIOD_S:
                last_log_s = time.monotonic()
                typer.echo(f"{completed / total:4.0%}  {description}", err=True)

        yield update_progress


@contextlib.contextmanager
def _report_interruption() -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt as interruption:
        # Brian2 would otherwise warn of each unused object of a partly built network.
        logging.getLogger("brian2.core.base.unused_brian_object").disabled = True
        typer.echo(
            interruption if isinstance(interruption, RunInterrupted) else "Stopped before the end.",
            err=True,
        )
        raise
