from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from neurochip.cli.file_options import Channels, Decimal, Dtype, Gain, Rate, Segment, parse_option
from neurochip.cli.options import Out
from neurochip.cli.progress import show_progress_bar
from neurochip.common.errors import SettingError

Span = tuple[str, str]


def _create_span_option(help: str) -> Any:
    return typer.Option(metavar="FROM TO", help=help)


EffectSpan = Annotated[Span, _create_span_option("The lags of the MPI and its test.")]
BaselineSpan = Annotated[Span, _create_span_option("The baseline lags of the MPI.")]


def compute_triggered_averages(
    spikes: Annotated[
        Path, typer.Argument(metavar="SPIKES", help="Times of spikes, or of stimuli.")
    ],
    emg: Annotated[
        Path | None, typer.Argument(metavar="EMG", help="The EMG, if it is in another file.")
    ] = None,
    out: Out = None,
    triggers: Annotated[
        list[str] | None,
        typer.Option(
            "--trigger", "--cell", metavar="NAME", help="A cell or event channel, or a pattern."
        ),
    ] = None,
    signals: Annotated[
        list[str] | None,
        typer.Option("--signal", "--muscle", metavar="NAME", help="An EMG signal, or a pattern."),
    ] = None,
    window: Annotated[Span, _create_span_option("The lags to average.")] = ("-30ms", "50ms"),
    effect: EffectSpan = ("6ms", "16ms"),
    baseline: BaselineSpan = ("-30ms", "-10ms"),
    potential: Annotated[
        Span | None, _create_span_option("The lags of the unrectified potential. Default: all.")
    ] = None,
    detrend: Annotated[
        bool | None,
        typer.Option(help="Remove slow trends. Default: on for spikes, off for events."),
    ] = None,
    offset: Annotated[
        float | None,
        typer.Option(help="The level to rectify about, in the table's unit; 0 for an envelope."),
    ] = None,
    stimuli: Annotated[
        str | None, typer.Option(metavar="FILE|NAME", help="Exclude triggers near these stimuli.")
    ] = None,
    time_unit: Annotated[
        Literal["s", "ms", "us", "samples"] | None,
        typer.Option(help="Unit of the times, if the file has none."),
    ] = None,
    time_zero: Annotated[
        Literal["clock", "signal"] | None,
        typer.Option(help="Times count from 0 on the EMG's clock, or from its first sample."),
    ] = None,
    clock: Annotated[
        str | None,
        typer.Option(metavar="VALUE", help="Rate of times in samples. Default: the EMG's rate."),
    ] = None,
    decimal: Decimal = None,
    rate: Rate = None,
    gain: Gain = None,
    channels: Channels = None,
    dtype: Dtype = None,
    segment: Segment = None,
) -> None:
    """Average recorded EMG around spikes or stimuli; write effects.csv and report.html."""
    spans = {"window": window, "effect": effect, "baseline": baseline, "potential": potential}
    with show_progress_bar() as on_progress:
        from neurochip.protocol.sta import analyse_files
        from neurochip.report.sta import format_summary, write_results
        from neurochip.schema.units import split_field

        spans_ms: dict[str, Any] = {
            f"{name}_ms": tuple(parse_option(name, edge, "ms") for edge in span)
            for name, span in spans.items()
            if span
        }
        try:
            result = analyse_files(
                spikes,
                emg,
                triggers=triggers or (),
                signals=signals or (),
                stimuli=stimuli,
                detrend=detrend,
                offset=offset,
                time_unit=time_unit,
                time_zero=time_zero,
                clock_hz=parse_option("clock", clock, "Hz"),
                decimal=decimal,
                segment=segment,
                on_progress=on_progress,
                rate_hz=parse_option("rate", rate, "Hz"),
                gain_uv=parse_option("gain", gain, "uV"),
                channels=channels,
                dtype=dtype,
                **spans_ms,
            )
        except SettingError as error:  # name the option instead of the field
            raise SettingError(split_field(error.field)[0], error.value, error.hint) from None
        directory = write_results(result, out)
    typer.echo(format_summary(result))
    typer.echo(f"Wrote effects.csv, averages.csv and report.html in {directory}")
