from typing import Annotated

import typer


def print_protocols(
    name: Annotated[str | None, typer.Argument(help="The protocol to print.")] = None,
) -> None:
    """List the built-in protocols, or print one as a template."""
    from neurochip.schema import library

    if name is not None:
        typer.echo(library.read_built_in_text(name), nl=False)
        return
    descriptions = library.read_built_in_descriptions()
    width = max(map(len, descriptions))
    for built_in_name, description in descriptions.items():
        typer.echo(f"{built_in_name:{width}}  {description}")
