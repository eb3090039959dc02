from pathlib import Path
from typing import Annotated

import typer

from neurochip.cli.options import RunDirectory


def export_recording(
    directory: RunDirectory,
    target: Annotated[
        Path,
        typer.Argument(
            metavar="FILE", help="FILE.nwb, FILE.mat, FILE.csv, or a directory for CSVs."
        ),
    ],
    table: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Table for FILE.csv. Default: the one named FILE."),
    ] = None,
) -> None:
    """Write a recording as NWB, as Neo objects for MATLAB, or as CSV tables."""
    from neurochip.io.export import export

    typer.echo(f"Wrote {export(directory, target, table)}")
