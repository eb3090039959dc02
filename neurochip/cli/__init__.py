"""The `neurochip` command. Each subcommand imports its slow libraries only when it runs."""

import atexit
import contextlib
import gc
import io
import logging
import pkgutil
import sys
import warnings
from collections.abc import Iterator
from typing import Annotated, Any, cast

import typer

from neurochip.cli.compare import compare_app
from neurochip.common.errors import NeurochipError
from neurochip.schema.protocol_warning import ProtocolWarning

# Each command is a module of this package, which defines the function named here.
COMMANDS = {
    "protocols": "print_protocols",
    "check": "check_protocol",
    "run": "run_protocol",
    "live": "open_dashboard",
    "resume": "resume_run",
    "report": "write_report",
    "sweep": "run_sweep",
    "export": "export_recording",
    "detect": "detect_events",
    "sta": "compute_triggered_averages",
}


def _print_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        typer.echo(f"neurochip {version('neurochip')}")
        raise typer.Exit


def _parse_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Declare the options that precede a command."""


def build_app() -> typer.Typer:
    app = typer.Typer(
        help="Simulate bidirectional brain-computer interfaces, and emulate the Neurochip implant.",
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,  # Rich's markup nearly triples the time that --help takes
        pretty_exceptions_enable=False,
    )
    app.callback()(_parse_global_options)
    for name, function_name in COMMANDS.items():
        command = pkgutil.resolve_name(f"{__name__}.{name}:{function_name}")
        # Without `short_help`, the command list truncates each summary to the terminal's width.
        app.command(name, short_help=command.__doc__.partition("\n")[0])(command)
    app.add_typer(compare_app, name="compare")
    return app


@contextlib.contextmanager
def _print_protocol_warnings() -> Iterator[None]:
    """Print each distinct `ProtocolWarning` once to stderr, with no source location."""
    printed_messages: set[str] = set()
    show_other_warning = warnings.showwarning

    def show_warning(message: Warning | str, category: type[Warning], *args: Any) -> None:
        if not issubclass(category, ProtocolWarning):
            show_other_warning(message, category, *args)
        elif str(message) not in printed_messages:
            printed_messages.add(str(message))
            print(f"Warning: {message}", file=sys.stderr)

    with warnings.catch_warnings(action="always", category=ProtocolWarning):
        # Importing Brian2 would replace the handler, unless this call has already been made.
        logging.captureWarnings(True)
        warnings.showwarning = show_warning  # type: ignore[assignment]
        yield


def main(arguments: list[str] | None = None) -> None:
    for stream in (sys.stdout, sys.stderr):  # Windows redirects them in a legacy code page
        cast(io.TextIOWrapper, stream).reconfigure(encoding="utf-8", errors="backslashreplace")
    atexit.register(gc.freeze)  # the interpreter's final collections would take most of a second
    try:
        # On Windows, Click would expand a pattern such as --signal "A*" to file names.
        with _print_protocol_warnings():
            build_app()(arguments, prog_name="neurochip", windows_expand_args=False)
    except (NeurochipError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(1)
