from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from firmware_sim.event_settings import DetectorName
from neurochip.cli.file_options import (
    Channels,
    Decimal,
    Dtype,
    Gain,
    Rate,
    Segment,
    create_value_option,
    is_unitless,
    parse_option,
)
from neurochip.cli.options import Out
from neurochip.cli.progress import show_progress_bar
from neurochip.common.errors import SettingError

if TYPE_CHECKING:
    from neurochip.io.voltage import Voltage


Signals = Annotated[
    list[str] | None,
    typer.Option("--signal", metavar="NAME", help="Signals to read: a name, a pattern or all."),
]

_OPTIONS_BY_FIELD = {
    "calibration_s": "calibrate-for",
    "calibration_start_s": "calibrate-from",
    "windows": "window",
    "min_uv": "window",
}


def detect_events(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A recording file or directory.")],
    out: Out = None,
    signals: Signals = None,
    rate: Rate = None,
    gain: Gain = None,
    channels: Channels = None,
    dtype: Dtype = None,
    segment: Segment = None,
    decimal: Decimal = None,
    detector: Annotated[
        DetectorName, typer.Option(help="Detector type; use level for EMG.")
    ] = "spike",
    low: Annotated[str | None, create_value_option("Lower cutoff: 300Hz.")] = None,
    high: Annotated[str | None, create_value_option("Upper cutoff: 5kHz.")] = None,
    threshold: Annotated[
        str | None, create_value_option("Such as -60uV. Default: calibrated.")
    ] = None,
    windows: Annotated[
        list[str] | None,
        typer.Option("--window", metavar="DELAY:MIN:MAX", help="Up to two: 0.5ms:20uV:90uV."),
    ] = None,
    unit: Annotated[
        int | None, typer.Option(metavar="N", help="The unit to isolate; 1 is the largest.")
    ] = None,
    phase: Annotated[
        str, create_value_option("For the phase detector; 90deg is the peak.")
    ] = "0deg",
    delay: Annotated[
        str, create_value_option("From the threshold crossing to the pulse.")
    ] = "10ms",
    dead_time: Annotated[
        str, create_value_option("Time after a pulse in which triggers are discarded.")
    ] = "10ms",
    blanking: Annotated[
        bool, typer.Option("--blanking", help="Blank after each pulse, and report the lost events.")
    ] = False,
    profile: Annotated[
        Literal["generic", "neurochip3"], typer.Option(help="The device whose limits apply.")
    ] = "generic",
    calibrate_from: Annotated[str | None, create_value_option("Start time of calibration.")] = None,
    calibrate_for: Annotated[str, create_value_option("Duration of calibration.")] = "30s",
) -> None:
    """Run recorded voltage through the chip; write events.csv and report.html."""
    from neurochip.io.voltage import open_voltage

    voltage = open_voltage(
        file,
        signals or (),
        rate_hz=parse_option("rate", rate, "Hz"),
        gain_uv=parse_option("gain", gain, "uV"),
        channels=channels,
        dtype=dtype,
        segment=segment,
        decimal=decimal,
    )
    with show_progress_bar() as on_progress:
        from neurochip.protocol import detect as detection
        from neurochip.schema.units import format_quantity, split_field

        parse_time = partial(parse_option, needs_unit=True)
        try:
            result = detection.detect(
                voltage,
                out,
                event={
                    "detect": detector,
                    "low_hz": parse_option("low", low, "Hz"),
                    "high_hz": parse_option("high", high, "Hz"),
                    "threshold_uv": _parse_level("threshold", threshold, voltage),
                    "windows": tuple(_parse_window(text, voltage) for text in windows or ()),
                    "phase_deg": parse_option("phase", phase, "deg"),
                },
                stimulus={
                    "delay_ms": parse_time("delay", delay, "ms"),
                    "dead_time_ms": parse_time("dead-time", dead_time, "ms"),
                    "blanks": blanking,
                },
                chip={"profile": profile},
                unit=unit,
                calibration_start_s=parse_time("calibrate-from", calibrate_from, "s"),
                calibration_s=parse_time("calibrate-for", calibrate_for, "s"),
                on_progress=on_progress,
            )
        except SettingError as error:  # name the option instead of the field
            field = error.field.rsplit(".", 1)[-1]
            name, field_unit = split_field(field)
            value = error.value
            if field_unit not in (None, "uV") and isinstance(value, float):
                value = format_quantity(value, str(field_unit))
            option = _OPTIONS_BY_FIELD.get(field, name.replace("_", "-"))
            raw_value = windows if option == "window" else "auto" if value is None else value
            raise SettingError(option, raw_value, error.hint) from None
    typer.echo(result)


def _parse_level(option: str, text: str | None, voltage: Voltage) -> Any:
    if text is not None and voltage.unit != "uV" and not is_unitless(text):
        hint = f"the file has no gain, so give a unitless number in {voltage.unit}, or add --gain"
        raise SettingError(option, text, hint)
    return parse_option(option, text, "uV", needs_unit=voltage.unit == "uV")


def _parse_window(text: str, voltage: Voltage) -> Any:
    from firmware_sim import Window

    if text.count(":") != 2:
        raise SettingError("window", text, "write DELAY:MIN:MAX, as in 0.5ms:20uV:90uV")
    delay, *levels = text.split(":")
    return Window(
        parse_option("window", delay, "ms", needs_unit=True),
        *(_parse_level("window", x, voltage) for x in levels),
    )
