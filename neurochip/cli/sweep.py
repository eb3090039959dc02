from typing import Annotated

import typer

from neurochip.cli.options import Changes, Engine, Jobs, Keep, Out, ProtocolName, Scheduler, Seeds
from neurochip.cli.progress import show_progress_bar


def run_sweep(
    protocol: ProtocolName,
    vary: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY=A,B", help="Values of a key: conditioning.delay=0ms,10ms."),
    ] = None,
    seeds: Seeds = "5",
    controls: Annotated[
        list[str] | None, typer.Option(metavar="NAMES", help="Any of sham,replay,frozen.")
    ] = None,
    changes: Changes = None,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
    out: Out = None,
    keep: Keep = False,
    metric: Annotated[
        str | None, typer.Option(metavar="NAME", help="The metric to plot. Default: the first.")
    ] = None,
    engine: Engine = "numba",
) -> None:
    """Run values x seeds x controls; write results.csv and report.html.

    With an existing --out, only the missing runs are executed.
    """
    from neurochip.protocol.sweep import sweep
    from neurochip.protocol.sweep.values import parse_seeds, parse_vary
    from neurochip.schema.loader import parse_changes

    with show_progress_bar() as on_progress:
        result = sweep(
            protocol,
            parse_vary(vary or []),
            seeds=parse_seeds(seeds),
            controls=controls or (),
            changes=parse_changes(changes),
            jobs=jobs,
            scheduler=scheduler,
            out=out,
            keep=keep,
            metric=metric,
            engine=engine,
            on_progress=on_progress,
        )
    typer.echo(result)
    if result.failures:
        raise typer.Exit(1)
