"""The report, the CSV files and the terminal summary of `neurochip sta`."""

import re
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from neurochip.analysis import correlogram
from neurochip.common.atomic import publish_atomically
from neurochip.common.csv_writer import open_csv, write_csv
from neurochip.io.output_directory import create_output_directory
from neurochip.measures.sta import PairResult, StaResult
from neurochip.report.content import Report, ReportTable, Section, add_curve, format_cell
from neurochip.report.page import BLUE, GRAY, ORANGE, house_style, new_figure, write_page

MAX_LISTED = 24  # pairs, and notes in a terminal

_HEADINGS = {
    "trigger": "Trigger",
    "muscle": "Muscle",
    "triggers": "Count",
    "effect": "Effect",
    "mpi": "MPI (%)",
    "mpi_low": "95 % from",
    "mpi_high": "to",
    "p_adjusted": "p",
    "onset_ms": "Onset (ms)",
    "width_ms": "Width (ms)",
    "potential": "Potential",
    "unit": "Unit",
    "potential_ms": "at (ms)",
}


def write_results(result: StaResult, out: Path | str | None = None) -> Path:
    """Write effects.csv, averages.csv and report.html to a new directory.

    Parameters
    ----------
    result
        The result of `analyse_files`.
    out
        A new or empty directory. The default is `runs/sta-NAME-N`, after the first input file.

    Returns
    -------
    Path
        The directory.

    Raises
    ------
    InputError
        If `out` exists and is not an empty directory.
    """
    output_directory = create_output_directory(out, f"sta-{result.sources[0].stem}")
    with publish_atomically(output_directory) as directory:
        rows = [pair.to_row() for pair in result.pairs]
        write_csv(directory / "effects.csv", [rows[0], *(row.values() for row in rows)], ".9g")
        with open_csv(directory / "averages.csv", ".9g") as writer:
            writer.write_rows([_get_average_columns(result.pairs[0])])
            for pair in result.pairs:
                writer.write_columns(np.broadcast_arrays(*_get_average_columns(pair).values()))
        write_page(directory / "report.html", *create_sta_report(result))
    return output_directory


def create_sta_report(result: StaResult) -> Report:
    sections = [Section("Effects", _describe_method(result), tables=[_create_table(result.pairs)])]
    if result.notes:
        sections.append(Section("Notes", "\n".join(result.notes)))
    sections += [
        Section(f"{pair.train.name} in {pair.muscle}", _describe_effect(pair), _draw_pair(pair))
        for pair in _select_listed_pairs(result.pairs)
    ]
    return Report("Triggered averages", ", ".join(path.name for path in result.sources), sections)


def format_summary(result: StaResult) -> str:
    """Return the table and the notes as text, for a terminal."""
    lines = [_create_table(_select_listed_pairs(result.pairs)).format_text()]
    if len(result.pairs) > MAX_LISTED:
        lines.append(f"These are the {MAX_LISTED} of {len(result.pairs)} pairs with the lowest p.")
    lines += [f"Note: {note}" for note in result.notes[:MAX_LISTED]]
    if len(result.notes) > MAX_LISTED:
        lines.append(f"The report has {len(result.notes) - MAX_LISTED} more notes.")
    return "\n".join(lines)


@house_style()
def _draw_pair(pair: PairResult) -> Figure:
    autocorrelogram = correlogram(pair.train.times, window_ms=(-200, 200), bin_ms=4)
    figure, [panels] = new_figure(1, 3 if autocorrelogram.counts.any() else 2)
    average, effect = pair.average, pair.effect
    _draw_band(panels[0], average.lags_ms, average.mean, average.sem)
    panels[0].set(title="Average, ± 2 SEM", ylabel=f"EMG ({pair.unit})")
    add_curve(figure, "averages", **_get_average_columns(pair))

    panel, title = panels[1], "Rectified"
    panel.axvspan(*effect.baseline_ms, color=GRAY, alpha=0.12, lw=0)
    panel.axvspan(*effect.effect_ms, color=ORANGE, alpha=0.2, lw=0)
    panel.axhline(effect.baseline, color=GRAY, lw=0.8)
    if effect.trend.any():
        panel.plot(effect.lags_ms, effect.mean + effect.trend, color=GRAY, lw=0.6)
        title = "Rectified, with (gray) and without trend"
    _draw_band(panel, effect.lags_ms, effect.mean, effect.sem)
    panel.set(title=title, ylabel=f"Rectified EMG ({pair.unit})")

    for panel in panels[2:]:
        lags_ms, rate_hz = autocorrelogram.lags_ms, autocorrelogram.rate_hz
        panel.stairs(rate_hz, np.append(lags_ms - 2, 202), fill=True, color=GRAY)
        panel.set(title="Autocorrelogram of the triggers", ylabel="Rate (Hz)")
        keys = {"trigger": pair.train.name, "muscle": pair.muscle}
        add_curve(figure, "autocorrelograms", **keys, lag_ms=lags_ms, rate_hz=rate_hz)
    for panel in panels:
        panel.set_xlabel("Lag from the trigger (ms)")
    return figure


def _draw_band(axes: Any, lags_ms: Any, mean: Any, sem: Any) -> None:
    axes.fill_between(lags_ms, mean - 2 * sem, mean + 2 * sem, color=BLUE, alpha=0.25, lw=0)
    axes.plot(lags_ms, mean, color=BLUE, lw=1.1)
    axes.axvline(0, color=GRAY, lw=0.6, ls=":")


def _select_listed_pairs(pairs: list[PairResult]) -> list[PairResult]:
    if len(pairs) <= MAX_LISTED:
        return pairs
    return sorted(pairs, key=lambda pair: pair.effect.p_value)[:MAX_LISTED]


def _create_table(pairs: list[PairResult]) -> ReportTable:
    data = [pair.to_row() for pair in pairs]
    rows = [[row[key] for key in _HEADINGS] for row in data]
    # The row's `unit` is that of the signal, so the MPI columns need their own.
    data = [
        {re.sub("^mpi(_low|_high|_error)?$", r"\g<0>_percent", key): row[key] for key in row}
        for row in data
    ]
    return ReportTable(list(_HEADINGS.values()), rows, data=data)


def _describe_method(result: StaResult) -> str:
    effect, count = result.pairs[0].effect, len(result.pairs)
    text = (
        "MPI compares rectified EMG from {:g} to {:g} ms (orange) with the baseline from {:g} to "
        "{:g} ms (gray). ".format(*effect.effect_ms, *effect.baseline_ms)
        + "p tests that window against its two flanks, across fragments of the triggers"
        + (f", and is corrected for {count} pairs. " if count > 1 else ". ")
        + "It is valid only if the window was chosen before these averages were inspected. "
        "The potential is the range of the unrectified average, with the lag of its extremum."
    )
    if count > MAX_LISTED:
        text += f"\nThe {MAX_LISTED} pairs with the lowest p are drawn."
    return text


def _describe_effect(pair: PairResult) -> str:
    effect = pair.effect
    mpi = "MPI withheld" if np.isnan(effect.mpi) else f"MPI {format_cell(effect.mpi)} %"
    statistics = f"{mpi}, p = {effect.p_adjusted:.2g}, {effect.count:,} triggers"
    if effect.kind != "none":
        return f"{effect.kind.capitalize()}: {statistics}."
    if pair.elsewhere_ms is not None:
        return f"A response at {pair.elsewhere_ms:.3g} ms. In the effect window: {statistics}."
    if effect.is_significant:
        return f"A response lies beside the effect window, or across its edge: {statistics}."
    return f"No effect was found in the effect window: {statistics}."


def _get_average_columns(pair: PairResult) -> dict[str, Any]:
    """Return the pair's columns of averages.csv."""
    average, effect = pair.average, pair.effect
    return {
        "trigger": pair.train.name,
        "muscle": pair.muscle,
        "lag_ms": average.lags_ms,
        "mean": average.mean,
        "sem": average.sem,
        "rectified": effect.mean + effect.trend,
        "rectified_detrended": effect.mean,
        "rectified_sem": effect.sem,
        "unit": pair.unit,
    }
