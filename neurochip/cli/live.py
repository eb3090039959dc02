from typing import Annotated

import typer

from neurochip.cli.options import Changes, Engine, Out, Seed
from neurochip.gui.ipc.launch_options import DEFAULT_PROTOCOL, LaunchOptions


def open_dashboard(
    source: Annotated[
        str,
        typer.Argument(
            metavar="[PROTOCOL or DIR]", help="A built-in name, a TOML file, or a run directory."
        ),
    ] = DEFAULT_PROTOCOL,
    out: Out = None,
    seed: Seed = 1,
    changes: Changes = None,
    engine: Engine = "numba",
    paused: Annotated[bool, typer.Option("--paused", help="Start paused.")] = False,
) -> None:
    """Open the dashboard on a running experiment, or on a past recording."""
    from neurochip.gui.widgets.app import show_dashboard

    show_dashboard(LaunchOptions(source, tuple(changes or ()), seed, out, engine, paused))
