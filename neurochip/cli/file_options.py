"""Options of the commands that read recorded files, and a parser of their quantities."""

from typing import Annotated, Any, Literal

import typer


def create_value_option(help: str) -> Any:
    return typer.Option(metavar="VALUE", help=help)


Rate = Annotated[str | None, create_value_option("Sampling rate, if the file has none: 20kHz.")]
Gain = Annotated[
    str | None, create_value_option("Voltage of one stored unit, if the file has none: 0.195uV.")
]
Channels = Annotated[
    int | None, typer.Option(min=1, help="Number of interleaved channels in a raw binary file.")
]
Dtype = Annotated[
    Literal["int16", "uint16", "int32", "float32", "float64"] | None,
    typer.Option(help="The sample type of a raw binary file. Default: int16."),
]
Segment = Annotated[
    int | None, typer.Option(min=1, help="Segment number, from 1, in a recording with gaps.")
]
Decimal = Annotated[
    Literal["point", "comma"] | None, typer.Option(help="Decimal separator of an ambiguous table.")
]


def parse_option(option: str, text: str | None, unit: str, needs_unit: bool = False) -> Any:
    """Return `text` in `unit`, or None. A unitless number is in `unit`, unless `needs_unit`."""
    from neurochip.schema.units import parse_quantity

    if text is None:
        return None
    if is_unitless(text) and not needs_unit:
        text = f"{text} {unit}"
    return parse_quantity(option, text, unit)


def is_unitless(text: str) -> bool:
    return text.strip().rstrip(".")[-1:].isdigit()
