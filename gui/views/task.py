"""Views of the task: the screen, cursor traces, muscle forces and decoder output."""

from typing import Any

import numpy as np

from neurochip.body import RateReward, TorqueTargets, TrialStage
from neurochip.gui.ipc.view_data import Chart, Plot, Series
from neurochip.gui.session.scene import Scene
from neurochip.gui.views.style import PALETTE, TRUTH_HIDDEN_NOTE, create_band

SPAN_S = 10.0
TRAIL_S = 0.6
SELECTION_SPAN_S = 60.0
_CIRCLE = np.exp(2j * np.pi * np.linspace(0, 1, 40))
_STAGE_LABELS = {
    TrialStage.OFF: "The task is off",
    TrialStage.RESTING: "Rest",
    TrialStage.REACHING: "Reach",
    TrialStage.HOLDING: "Hold",
}


def create_screen_chart(scene: Scene) -> Chart:
    task: Any = scene.protocol.task
    frames, is_line = scene.stream("frames", TRAIL_S), isinstance(task, TorqueTargets)

    def compute_outline(center: Any) -> tuple[Any, Any]:
        if is_line:
            x_signs, y_signs = np.array([[-1, 1, 1, -1, -1], [-1, -1, 1, 1, -1]])
            return center[0] + task.radius * x_signs, 0.5 * y_signs
        return center[0] + task.radius * _CIRCLE.real, center[1] + task.radius * _CIRCLE.imag

    gap = np.full((2, 1), np.nan)
    x, y = np.hstack([np.hstack([compute_outline(center), gap]) for center in task.targets])
    series, stage = [Series("line", x, y, "faint")], TrialStage.OFF
    if frames is not None:
        stage, (x, y) = TrialStage(frames["stage"][-1]), frames["cursor"].clip(-1.15, 1.15).T
        color = "green" if stage is TrialStage.HOLDING or frames["reward"][-8:].any() else "blue"
        opacity = {TrialStage.OFF: 0, TrialStage.RESTING: 0.15}.get(stage, 0.55)
        outline = compute_outline(frames["target"][-1])
        series += [
            Series("fill", *outline, color, "target", opacity=opacity),
            Series("line", x, y, "orange", opacity=0.6),
            Series("points", x[-1:], y[-1:], "orange", "cursor", size=14),
        ]
    is_torque = scene.protocol.body is not None and scene.protocol.cursor.source != "decoder"
    plot = Plot(
        series,
        (-1.2, 1.2),
        (-1, 1) if is_line else (-1.2, 1.2),
        "Extension to flexion (screen units)" if is_torque else "x (screen units)",
        "" if is_line else "y (screen units)",
        y_ticks=[(0, "")] if is_line else None,
        has_equal_aspect=not is_line,
    )
    note = _STAGE_LABELS[stage]
    if scene.protocol.subject and scene.protocol.subject.is_overridden:
        note += "\nKeyboard: arrow keys; Shift halves the drive"
    return Chart([plot], note)


def create_tracking_chart(scene: Scene) -> Chart:
    task: Any = scene.protocol.task
    if (frames := scene.stream("frames", SPAN_S)) is None:
        return Chart()
    times_s, series = frames["time_s"] - scene.now_s, []
    is_rate, is_trial = isinstance(task, RateReward), frames["stage"] >= TrialStage.REACHING
    is_plane = not is_rate and not isinstance(task, TorqueTargets)
    for axis, color in enumerate(("orange", "sky")[: 1 + is_plane]):
        name = "xy"[axis] if is_plane else "rate" if is_rate else "cursor"
        series.append(Series("line", times_s, frames["cursor"][:, axis], color, name))
        if not is_rate:
            level, radius = frames["target"][:, axis], task.radius * is_trial
            style = (color, "") if is_plane else ("blue", "target")
            series.insert(0, create_band(times_s, level, radius, *style))
    y_range = (-1.25, 1.25)
    if is_rate:
        y_range = (0, scene.smooth_limit("tracking", max(frames["cursor"].max(), 1.2)))
        series.append(Series("line", [-SPAN_S, 0], [1, 1], "blue", "threshold", is_dashed=True))
    series.append(Series("marks", times_s[frames["reward"] > 0], (), "green", "reward", 8))
    y_label = "Rate / threshold" if is_rate else "Screen units"
    plots = [Plot(series, (-SPAN_S, 0), y_range, y_label=y_label)]
    if scene.shows_truth and scene.protocol.subject:
        limit = scene.smooth_limit("dopamine", max(np.abs(frames["dopamine"]).max(), 0.2))
        line = Series("line", times_s, frames["dopamine"], "purple", "subject's TD error")
        plots.append(Plot([line], (-SPAN_S, 0), (-limit, limit), y_label="TD error"))
    plots[-1].x_label = "Time (s)"
    return Chart(plots)


def create_muscles_chart(scene: Scene) -> Chart:
    if not scene.shows_truth:
        return Chart(note=TRUTH_HIDDEN_NOTE)
    if (rows := scene.stream("muscles", SPAN_S)) is None or scene.protocol.body is None:
        return Chart()
    times_s, series = rows["time_s"] - scene.now_s, []
    for index, (name, color) in enumerate(zip(scene.protocol.body.muscles, PALETTE, strict=False)):
        capacity = rows["capacity"][-1, index]
        label = name if capacity > 0.95 else f"{name}, {100 - 100 * capacity:.0f} % fatigue"
        series.append(Series("line", times_s, 100 * rows["force"][:, index], color, label, 1.5))
    y_range = (0, scene.smooth_limit("force", max(100 * rows["force"].max(), 10)))
    plot = Plot(series, (-SPAN_S, 0), y_range, "Time (s)", "Force (% of maximum)")
    return Chart([plot], "Nerves blocked" if scene.phase.nerve_block else "")


def create_decoding_chart(scene: Scene) -> Chart:
    """Return the decoder's output with its training target: wrist torque or target direction."""
    cursor: Any = scene.protocol.cursor
    task: Any = scene.protocol.task
    is_classifier = cursor.source == "classifier"
    span_s = SELECTION_SPAN_S if is_classifier else SPAN_S
    if (rows := scene.stream("decoder", span_s)) is None:
        return Chart(note="The decoder has no input yet.")
    times_s, is_decoded = rows["time_s"] - scene.now_s, ~rows["calibrating"]
    note = f"{cursor.decoder}: collecting training data"
    if is_classifier:
        if is_decoded.any():
            is_correct = (rows["decoded"] == rows["wanted"])[is_decoded]
            note = f"{cursor.decoder}: {is_correct.sum()} of the last {len(is_correct)} correct"
        selections = rows["decoded"][is_decoded] + 1
        series = [
            Series("points", times_s, rows["wanted"] + 1, "trace", "target", 10, "ring"),
            Series("points", times_s[is_decoded], selections, "orange", "decoded", 6),
        ]
        ticks = [(float(number), str(number)) for number in range(1, len(task.targets) + 1)]
        plot = Plot(series, (-span_s, 0), (0, len(ticks) + 1), "Time (s)", "Target", ticks)
        return Chart([plot], note)
    target, decoded = rows["wanted"], np.where(is_decoded[:, None], rows["decoded"], np.nan)
    if is_decoded.sum() > 20 and (variance := target[is_decoded].var(axis=0).sum()) > 0:
        r_squared = 1 - np.square(target - decoded)[is_decoded].mean(axis=0).sum() / variance
        note = f"{cursor.decoder}: R² = {r_squared:.2f}"
    limit = scene.smooth_limit("decoded", max(np.nanmax(np.abs([target, decoded])), 0.5))
    unit = "screen/s" if cursor.source == "decoder" else "screen"
    frames, plots = None if cursor.source == "decoder" else scene.stream("frames", span_s), []
    for axis, (name, x_label) in enumerate([("x", ""), ("y", "Time (s)")]):
        series = [
            Series("line", times_s, target[:, axis], "trace", "target"),
            Series("line", times_s, decoded[:, axis], "orange", "decoded"),
        ]
        if frames is not None:
            frames_s = frames["time_s"] - scene.now_s
            series.append(Series("line", frames_s, frames["cursor"][:, axis], "blue", "wrist"))
        plots.append(Plot(series, (-span_s, 0), (-limit, limit), x_label, f"{name} ({unit})"))
    return Chart(plots, note)
