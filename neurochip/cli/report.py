import typer

from neurochip.cli.options import RunDirectory


def write_report(directory: RunDirectory) -> None:
    """Recompute the measures of a complete or partial recording; write report.html."""
    from neurochip.protocol import run_results

    typer.echo(run_results.analyse(directory))
