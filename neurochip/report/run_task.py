"""A task in a run's report: the learning curve, the cursor, the subject and the muscles."""

import itertools
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Circle
from numpy.typing import NDArray

from neurochip.body import CenterOut, RateReward, TorqueTargets, TrialStage
from neurochip.io.recording import Span
from neurochip.measures.metric_values import MIN_PROPORTION_COUNT
from neurochip.measures.task import EMPTY_SPAN, TaskResult
from neurochip.report.content import ReportTable, Section, add_curve
from neurochip.report.measure_sections import create_measure_sections, draw_headline_figure
from neurochip.report.page import BLUE, COLOURS, GRAY, GREEN, RED, new_figure
from neurochip.report.panels import MAX_LINES, mark_phases
from neurochip.schema.measure_settings import MIN_AVERAGE_COUNT

EXCERPT_S = 30.0
BIN_COUNT = 40
MAX_PATHS = 24
DOPAMINE_LAGS_S = np.arange(-3.0, 3.01, 0.1)
_HEADINGS = {
    "targets_per_min": "Targets per min",
    "success_percent": "Success (%)",
    "time_to_target_s": "Time to target (s)",
    "error": "Error",
    "charge_per_target_uc": "Charge per target (uC)",
}


@draw_headline_figure.register
def _draw_headline(result: TaskResult) -> Figure:
    figure, [[panel]] = new_figure(height_in=3.0)
    edges_s = _compute_bin_edges_s(result)
    if isinstance(result.task, RateReward):
        edges_s = np.unique(np.maximum(edges_s, result.analysis.calibration_end_s))
        spans = itertools.starmap(Span, itertools.pairwise(edges_s))
        durations_s = np.array([result.compute_detection_time_s(span) or np.nan for span in spans])
        event_counts = np.histogram(result.recording.events_s(result.task.event), edges_s)[0]
        rates = {"events_hz": event_counts / durations_s}
        rates["rewards_per_min"] = _compute_rates_per_min(result.get_reward_times_s(), edges_s)
        styles = [{"label": "spikes/s"}, {"label": "rewards/min", "color": GREEN}]
        panel.set_ylabel(f"Rate of '{result.task.event}', and of rewards")
    else:
        successes_s = result.trials["stop_s"][result.trials["success"]] - 1e-9
        rates, styles = {"targets_per_min": _compute_rates_per_min(successes_s, edges_s)}, [{}]
        panel.set_ylabel("Targets per min")
    if len(edges_s) > 1:
        for values, style in zip(rates.values(), styles, strict=True):
            panel.stairs(values, edges_s, baseline=None, linewidth=1.5, **style)
        if len(rates) > 1:
            panel.legend()
    add_curve(figure, "learning_curve", start_s=edges_s[:-1], stop_s=edges_s[1:], **rates)
    mark_phases(panel, result.analysis)
    panel.set_ylim(bottom=0)
    return figure


@create_measure_sections.register
def _create_sections(result: TaskResult) -> list[Section]:
    recording, sections = result.recording, [_create_scores_section(result)]
    if recording.has_stream("subject") and len(recording.read_stream("subject")):
        sections.append(_create_subject_section(result))
    if recording.has_stream("muscles") and len(recording.read_stream("muscles")):
        sections.append(_create_muscles_section(result))
    return sections


def _create_scores_section(result: TaskResult) -> Section:
    scores = {name: result.score_span(span, name) for name, span in result.recording.phases.items()}
    if result.windows["first"] != EMPTY_SPAN:
        for window, (start_s, stop_s) in result.windows.items():
            label = f"{window} {stop_s - start_s:g} s of {', '.join(result.scored_phases)}"
            scores[label] = result.score_window(window)
    header = ["Span", *(_HEADINGS[name] for name in result.score_window("last"))]
    text = (
        "Time to target is the median time to the first touch, in successful trials. Error is the "
        "mean distance from cursor to target during trials, where the screen's edge is at 1."
    )
    if isinstance(result.task, RateReward):
        text = "The cursor, which the subject cannot see, is the estimated rate over the threshold."
    text += (
        f" Success requires {MIN_PROPORTION_COUNT} trials, error {MIN_AVERAGE_COUNT} trials, and "
        f"time and charge {MIN_AVERAGE_COUNT} successes. An unfinished phase has no scores."
    )
    rows = [[name, *values.values()] for name, values in scores.items()]
    return Section("Task", text, _draw_excerpts(result), [ReportTable(header, rows)])


def _draw_excerpts(result: TaskResult) -> Figure | None:
    """Draw the cursor at the end of the first task phase, and at each end of the scored phases."""
    first, last = result.windows.values()
    if last.stop_s == 0:
        return None
    phases, scored_phases = result.recording.phases, result.scored_phases
    duration_s = EXCERPT_S * (3 if isinstance(result.task, CenterOut) else 1)
    task_phases = [name for name in phases if result.analysis.protocol.phases[name].task]
    spans = {
        f"End of {name}": _get_span_end(phases[name], duration_s)
        for name in task_phases[:1]
        if name not in scored_phases
    }
    stop_s = min(first.stop_s, first.start_s + duration_s)
    spans[f"Start of {scored_phases[0]}"] = Span(first.start_s, stop_s)
    last_phase = [name for name in scored_phases if name in phases][-1]
    spans[f"End of {last_phase}"] = _get_span_end(last, duration_s)
    if isinstance(result.task, CenterOut):
        figure, axes = new_figure(1, len(spans), 3.4, sharey=True)
    else:
        figure, axes = new_figure(len(spans), 1, 1.9, sharey=True)
    for panel, (title, span) in zip(axes.flat, spans.items(), strict=True):
        frames = _select_rows(result.recording.read_stream("frames"), span)
        if isinstance(result.task, CenterOut):
            _draw_paths(panel, result, result.task, frames)
        else:
            _draw_trace(panel, result, frames)
        panel.set_title(title, loc="left")
        columns = {name: frames[name] for name in ("time_s", "stage", "reward")}
        for name in ("cursor", "target"):
            columns[f"{name}_x"], columns[f"{name}_y"] = frames[name].T
        add_curve(figure, "cursor", excerpt=title, **columns)
    if isinstance(result.task, CenterOut):
        axes[0, 0].set_ylabel("Cursor y")
    else:
        axes[0, 0].legend(ncols=3, loc="lower right", bbox_to_anchor=(1, 1), borderaxespad=0)
        axes[-1, 0].set_xlabel("Time (s)")
    return figure


def _draw_trace(panel: Any, result: TaskResult, frames: NDArray[Any]) -> None:
    times_s, target, cursor = frames["time_s"], frames["target"][:, 0], frames["cursor"][:, 0]
    in_trial, is_rewarded = frames["stage"] >= TrialStage.REACHING, frames["reward"] > 0
    radius = result.task.radius if isinstance(result.task, TorqueTargets) else 0.02
    low, high = target - radius, target + radius
    panel.fill_between(times_s, low, high, in_trial, color="0.85", linewidth=0, label="target")
    panel.plot(times_s, cursor, color=BLUE, linewidth=1, label="cursor")
    panel.plot(times_s[is_rewarded], cursor[is_rewarded], "o", color=GREEN, ms=4, label="reward")
    panel.set_ylabel("Cursor")
    panel.margins(x=0)


def _draw_paths(panel: Any, result: TaskResult, task: CenterOut, frames: NDArray[Any]) -> None:
    for target, color in zip(task.targets, itertools.cycle(COLOURS)):
        panel.add_patch(Circle(target, task.radius, color=color, alpha=0.15, linewidth=0))
    trials = result.trials[np.isin(result.trials["stop_s"], frames["time_s"])]
    for trial in trials[:MAX_PATHS]:
        path = _select_rows(frames, Span(trial["start_s"], trial["stop_s"] + 1e-6))["cursor"]
        color = COLOURS[trial["target_index"] % len(COLOURS)]
        panel.plot(*path.T, color=color, linewidth=0.6)
        panel.plot(*path[-1:].T, "o" if trial["success"] else "x", color=color, ms=4)
    panel.set(xlim=(-1.2, 1.2), ylim=(-1.2, 1.2), aspect="equal", xlabel="Cursor x")


def _create_subject_section(result: TaskResult) -> Section:
    choices = result.recording.read_stream("subject")
    figure, [[drive_panel, dopamine_panel]] = new_figure(1, 2, 3.2, width_ratios=[2, 1])
    edges_s = _compute_bin_edges_s(result)
    times_s, counts = (edges_s[1:] + edges_s[:-1]) / 2, np.histogram(choices["time_s"], edges_s)[0]
    for index, name in enumerate(result.recording.about["drive_groups"][:MAX_LINES]):
        sums = np.histogram(choices["time_s"], edges_s, weights=choices["drive"][:, index])[0]
        means = sums / np.where(counts, counts, np.nan)
        drive_panel.plot(times_s, means, linewidth=1, label=name)
        add_curve(figure, "drives", group=name, time_s=times_s, mean_drive=means)
    mark_phases(drive_panel, result.analysis)
    drive_panel.set_ylabel("Mean drive")
    figure.legend(ncols=MAX_LINES, loc="outside lower left")
    all_rewards_s = result.get_reward_times_s()
    for (name, span), color in zip(result.windows.items(), (GRAY, RED), strict=True):
        if len(rewards_s := all_rewards_s[span.contains(all_rewards_s)]):
            # A TD error applies from its choice until the next choice.
            stops = choices["time_s"].searchsorted(rewards_s[:, None] + DOPAMINE_LAGS_S, "right")
            means = choices["dopamine"][np.maximum(stops - 1, 0)].mean(axis=0)
            label = f"{name} ({len(rewards_s)} rewards)"
            dopamine_panel.plot(DOPAMINE_LAGS_S, means, color=color, label=label)
            dopamine_panel.legend()
            add_curve(figure, "dopamine", window=name, lag_s=DOPAMINE_LAGS_S, mean_td_error=means)
    dopamine_panel.set(xlabel="Time from reward (s)", ylabel="Mean TD error (dopamine)")
    text = "The subject's drives and TD errors, which an experiment cannot record."
    return Section("Subject (ground truth)", text, figure, name="subject")


def _create_muscles_section(result: TaskResult) -> Section:
    recording = result.recording
    rows = recording.read_stream("muscles")
    figure, [[fatigue_panel, force_panel]] = new_figure(1, 2, 3.0)
    span = result.windows["last"] if result.scored_phases else recording.get_span(None)
    for panel, field, selected_rows in [
        (fatigue_panel, "capacity", rows[:: -(-len(rows) // 2000)]),
        (force_panel, "force", _select_rows(rows, _get_span_end(span, 15))),
    ]:
        for index, name in enumerate(recording.about["muscles"][:MAX_LINES]):
            times_s, percent = selected_rows["time_s"], 100 * selected_rows[field][:, index]
            panel.plot(times_s, percent, linewidth=1, label=name)
            add_curve(figure, f"muscle_{field}", muscle=name, time_s=times_s, percent=percent)
    mark_phases(fatigue_panel, result.analysis)
    fatigue_panel.set(ylabel="Force capacity (% of rested)", ylim=(0, 102))
    fatigue_panel.legend(ncols=4, loc="lower left")
    force_panel.set(xlabel="Time (s)", ylabel="Force (% of rested maximum)")
    text = "Fatigue, and the final forces."
    return Section("Muscles (ground truth)", text, figure, name="muscles")


def _compute_rates_per_min(times_s: Any, edges_s: NDArray[np.float64]) -> NDArray[np.float64]:
    return 60 * np.histogram(times_s, edges_s)[0] / np.diff(edges_s)


def _compute_bin_edges_s(result: TaskResult) -> NDArray[np.float64]:
    """Return the edges of bins of about equal width, which include every phase boundary."""
    recording = result.recording
    width_s = max(recording.duration_s / BIN_COUNT, min(60, recording.duration_s / 10))
    phase_edges_s = [
        np.linspace(*span, max(1, round((span.stop_s - span.start_s) / width_s)) + 1)[1:]
        for span in recording.phases.values()
    ]
    return np.concatenate([[0.0], *phase_edges_s])


def _get_span_end(span: Span, duration_s: float) -> Span:
    return Span(max(span.start_s, span.stop_s - duration_s), span.stop_s)


def _select_rows(rows: NDArray[Any], span: Span) -> NDArray[Any]:
    return rows[slice(*np.searchsorted(rows["time_s"], span))]
