"""A closed-loop decoder in a run's report."""

from typing import Any, cast

import matplotlib as mpl
import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Circle

from neurochip.body import CenterOut
from neurochip.measures.decoding import DecodingResult
from neurochip.report.content import Section, add_curve
from neurochip.report.measure_sections import create_measure_sections, draw_headline_figure
from neurochip.report.page import BLUE, GRAY, new_figure
from neurochip.schema.decoder_plan import list_decoder_channels

MAX_DRAWN_TRIALS = 32
TRACE_DURATION_S = 20.0
METRIC_DEFINITIONS = (
    "Time to target is the median time to the first touch. Path efficiency is the mean ratio of "
    "the straight distance to the path length until then. Both count only successful trials."
)


@create_measure_sections.register
def _create_sections(result: DecodingResult) -> list[Section]:
    cursor = result.cursor
    text = (
        f"Initial settings: {cursor.decoder}, {'adapting' if cursor.adapt else 'held fixed'}, on "
        f"{cursor.counts} counts of {len(list_decoder_channels(result.protocol))} channels, "
        f"calibrated in the phase {' and '.join(cursor.calibrate_in)}. "
    )
    if result.is_target_selection or not len(result.rows):
        return [Section("Decoder", text)]
    return [Section("Decoder", text + METRIC_DEFINITIONS, _draw_outputs(result))]


@draw_headline_figure.register
def _draw_headline(result: DecodingResult) -> Figure | None:
    if not len(result.trials):
        return None
    figure, [[outcome_panel, panel]] = new_figure(1, 2, height_in=4.0)
    draw_outcomes(outcome_panel, result)
    path_count = min(len(result.trials), MAX_DRAWN_TRIALS)
    title = "Choices" if result.is_target_selection else f"The last {path_count} paths"
    outcome_panel.set_title(title)
    starts_s, success = result.trials["start_s"], result.trials["success"]
    durations_s = result.trials["stop_s"] - starts_s
    panel.plot(starts_s[success], durations_s[success], "o", ms=3, color=BLUE, label="success")
    panel.plot(starts_s[~success], durations_s[~success], "x", ms=4, color="C3", label="failure")
    add_curve(panel, "decoded_trials", start_s=starts_s, duration_s=durations_s, success=success)
    panel.set(title="Trials", xlabel="Time (s)", ylabel="Duration, including the hold (s)")
    panel.set_ylim(0, 1.2 * durations_s.max())
    panel.legend(ncols=2, loc="upper center")
    return figure


def draw_outcomes(panel: Any, result: DecodingResult, **keys: Any) -> None:
    """Draw the confusion matrix or the last cursor paths. `keys` are extra columns of the curve."""
    task = cast(CenterOut, result.protocol.task)
    target_count = len(task.targets)
    if result.is_target_selection:
        counts = np.zeros((target_count, target_count))
        np.add.at(counts, (result.rows["wanted"], result.rows["decoded"]), 1)
        fractions = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
        image = panel.imshow(fractions, vmin=0, vmax=1, cmap="Blues")
        panel.set(xlabel="Chosen", ylabel="Target")
        panel.figure.colorbar(image, ax=panel, shrink=0.7)
        target, choice = np.indices(counts.shape)
        add_curve(panel, "choices", **keys, target=target, choice=choice, fraction=fractions)
        return
    colors = mpl.colormaps["hsv"](np.arange(target_count) / target_count)[:, :3] * 0.85
    for center, color in zip(task.targets, colors, strict=True):
        panel.add_patch(Circle(center, task.radius, color=color, alpha=0.15, lw=0))
    for trial in result.trials[-MAX_DRAWN_TRIALS:]:
        x, y = result.get_cursor_path(trial).T
        color = colors[trial["target_index"] % target_count]
        panel.plot(x, y, color=color, ls="-" if trial["success"] else ":", lw=0.9)
        add_curve(panel, "decoded_paths", **keys, trial_start_s=trial["start_s"], x=x, y=y)
    panel.set(xlim=(-1.05, 1.05), ylim=(-1.05, 1.05), aspect="equal")
    panel.set(xticks=(-1, 0, 1), yticks=(-1, 0, 1))


def _draw_outputs(result: DecodingResult) -> Figure:
    rows = result.rows[result.rows["time_s"] > result.rows["time_s"][-1] - TRACE_DURATION_S]
    is_velocity = result.cursor.source == "decoder"
    figure, axes = new_figure(2, 1, height_in=1.8, sharex=True)
    times_s = rows["time_s"]
    for column, panel in enumerate(axes[:, 0]):
        target, decoded = rows["wanted"][:, column], rows["decoded"][:, column]
        panel.plot(times_s, target, color=GRAY, lw=3, alpha=0.5)
        panel.plot(times_s, decoded, lw=1)
        panel.set_ylabel(label := f"{'Velocity' if is_velocity else 'Torque'} {'xy'[column]}")
        add_curve(
            panel, "decoder_outputs", output=label, time_s=times_s, target=target, decoded=decoded
        )
    axes[1, 0].set_xlabel("Time (s)")
    names = ["toward the target" if is_velocity else "target", "decoded"]
    figure.legend(axes[0, 0].lines, names, loc="outside upper center", ncols=2)
    return figure
