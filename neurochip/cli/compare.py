from pathlib import Path
from typing import Annotated, Any

import typer

from neurochip.cli.file_options import Decimal, parse_option
from neurochip.cli.options import Changes, Jobs, Keep, Out, ProtocolName, Scheduler, Seeds
from neurochip.cli.progress import show_progress_bar
from neurochip.common.errors import InputError
from neurochip.common.names import parse_name_list

compare_app = typer.Typer(
    help="Compare decoders or controllers.", no_args_is_help=True, rich_markup_mode=None
)


@compare_app.command("decoders")
def run_decoder_comparison(
    source: Annotated[
        str,
        typer.Argument(
            metavar="SOURCE",
            help="A protocol, a run directory, or counts and targets in NWB, .mat, .npz or CSV.",
        ),
    ],
    out: Out = None,
    counts: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="A variable, column or pattern with the spike counts."),
    ] = None,
    target: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="The variable to decode; kin:3-4 is two columns of kin."),
    ] = None,
    decoder: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME",
            help="rbf, moe, mlp, wiener, kalman; lvq, perceptron, lda; or FILE.py:FUNCTION. "
            "Default: all that apply, except mlp.",
        ),
    ] = None,
    labels: Annotated[
        bool | None, typer.Option("--labels/--signal", help="The target type. Default: inferred.")
    ] = None,
    bin_width: Annotated[
        str | None,
        typer.Option(
            "--bin", metavar="VALUE", help="Bin width for NWB spike times. Default: 50ms."
        ),
    ] = None,
    axes: Annotated[
        str | None,
        typer.Option(metavar="ORDER", help="Axis order of 3-D counts: units,trials,labels."),
    ] = None,
    folds: Annotated[int, typer.Option(help="Number of contiguous folds.")] = 5,
    seed: Annotated[
        int | None, typer.Option(help="For data: seeds the unit loss and the drift.")
    ] = None,
    decimal: Decimal = None,
    seeds: Annotated[
        str | None,
        typer.Option(metavar="N", help="For a protocol: a count (default 3) or a range: 11-18."),
    ] = None,
    changes: Changes = None,
    jobs: Jobs = None,
) -> None:
    """Compare decoders on held-out rows, and for a protocol in closed loop too.

    Writes results.csv and report.html.
    """
    from neurochip.io.output_directory import check_output_directory
    from neurochip.schema.library import list_built_in_names

    names = parse_name_list(decoder or ())
    is_protocol = source in list_built_in_names() or source.lower().endswith(".toml")
    if is_protocol:
        options: dict[str, Any] = {"counts": counts, "target": target, "labels": labels}
        options |= {"bin": bin_width, "decimal": decimal, "seed": seed, "axes": axes}
    else:
        options = {"seeds": seeds, "set": changes}
    for name in (name for name, value in options.items() if value is not None):
        kind = "a protocol, which takes --set and --seeds" if is_protocol else "not a protocol"
        raise InputError(f"--{name} does not apply: '{source}' is {kind}")
    check_output_directory(out)
    with show_progress_bar() as on_progress:
        comparison: Any
        common: dict[str, Any] = {"folds": folds, "jobs": jobs, "on_progress": on_progress}
        if is_protocol:
            from neurochip.protocol.compare_decoders_loop import compare_in_loop
            from neurochip.protocol.sweep.values import parse_seeds
            from neurochip.schema.loader import load_protocol, parse_changes

            protocol = load_protocol(source, parse_changes(changes))
            comparison = compare_in_loop(protocol, names, seeds=parse_seeds(seeds or "3"), **common)
        else:
            from neurochip.io.dataset import read_dataset
            from neurochip.protocol.compare_decoders import compare_decoders

            bin_ms = parse_option("bin", bin_width, "ms", needs_unit=True)
            order = axes.lower().replace(",", " ").split() if axes else ()
            data = read_dataset(
                source, counts or (), target or (), axes=order, bin_ms=bin_ms, decimal=decimal
            )
            comparison = compare_decoders(
                data.counts,
                data.targets,
                names,
                labels=labels,
                seed=seed or 0,
                target_names=data.target_names,
                **common,
            )
            comparison.notes[:0] = data.notes
        on_progress("writing the report", 1, 1)
        output_directory = comparison.write_results(Path(source).name, out)
    typer.echo(comparison)
    typer.echo(f"Report: {output_directory / 'report.html'}")


@compare_app.command("controllers")
def run_controller_comparison(
    protocol: ProtocolName = "adaptive-fes",
    controller: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAMES",
            help="fixed,pi,random-search,imitation,td,actor-critic. Default: all that apply.",
        ),
    ] = None,
    seeds: Seeds = "8",
    changes: Changes = None,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
    out: Out = None,
    keep: Keep = False,
) -> None:
    """Run each controller on the same seeds; write learning curves, intervals and report.html."""
    from neurochip.protocol.compare_controllers import compare_controllers
    from neurochip.protocol.sweep.values import parse_seeds
    from neurochip.schema.loader import parse_changes

    with show_progress_bar() as on_progress:
        comparison = compare_controllers(
            protocol,
            controller or (),
            seeds=parse_seeds(seeds),
            changes=parse_changes(changes),
            jobs=jobs,
            scheduler=scheduler,
            out=out,
            keep=keep,
            on_progress=on_progress,
        )
    typer.echo(comparison)
    if comparison.failures:
        raise typer.Exit(1)
