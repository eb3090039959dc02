import typer

from neurochip.cli.options import Changes, Engine, ProtocolName, Seed


def check_protocol(
    protocol: ProtocolName, seed: Seed = 1, changes: Changes = None, engine: Engine = "numba"
) -> None:
    """Validate a protocol; print its dose, safety margins, size on disk and warnings."""
    from neurochip.protocol.check import describe_protocol
    from neurochip.schema.loader import load_protocol, parse_changes

    typer.echo(describe_protocol(load_protocol(protocol, parse_changes(changes)), engine, seed))
