from typing import Annotated

import typer

from neurochip.cli.options import RunDirectory
from neurochip.cli.progress import show_progress_bar


def resume_run(
    directory: RunDirectory,
    builder: Annotated[
        list[str] | None,
        typer.Option(metavar="FILE.py:FUNCTION", help="Each function that the protocol names."),
    ] = None,
    restart: Annotated[
        bool, typer.Option("--restart", help="Run from the start, in a new sibling directory.")
    ] = False,
) -> None:
    """Finish an interrupted run, with the same results as an uninterrupted one."""
    from neurochip.protocol import runner

    with show_progress_bar() as on_progress:
        result = runner.resume(
            directory, builders=builder or [], restart=restart, on_progress=on_progress
        )
    typer.echo(result)
