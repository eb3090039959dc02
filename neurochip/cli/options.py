"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

from neurochip.simulation import EngineName

ProtocolName = Annotated[
    str, typer.Argument(metavar="PROTOCOL", help="A built-in name, or a TOML file.")
]
Changes = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change a setting: conditioning.delay=20ms."),
]
Out = Annotated[
    Path | None, typer.Option(metavar="DIR", help="Output directory. Default: a new one in ./runs.")
]
RunDirectory = Annotated[Path, typer.Argument(metavar="DIR", help="The output directory of a run.")]
Seed = Annotated[int, typer.Option(min=0, help="Seed of the network and its noise.")]
Engine = Annotated[EngineName, typer.Option(help="brian2 is the slow reference engine.")]
Seeds = Annotated[str, typer.Option(metavar="N", help="Seeds 1 to N, or a range such as 11-18.")]
Jobs = Annotated[
    int | None, typer.Option(metavar="N", help="Parallel runs. Default: one per core.")
]
Scheduler = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask scheduler instead.")
]
Keep = Annotated[bool, typer.Option("--keep", help="Keep each run's recording and report.")]
