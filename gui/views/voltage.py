"""Views of voltage against time: one detector's signals, the EMG and all other inputs."""

from itertools import batched

import numpy as np

from neurochip.gui.ipc.view_data import Chart, DragHandle, LevelTarget, Plot, Series, ViewChoice
from neurochip.gui.session.history_buffer import Floats
from neurochip.gui.session.scene import Scene
from neurochip.gui.views.style import MARKER_STYLES, PULSE_COLOR, create_pulse_marks
from neurochip.measures.scoring import EVENT_CAUSES, SPIKE_OUTCOMES, DetectionScore

SPANS_S = {"20 ms": 0.02, "50 ms": 0.05, "200 ms": 0.2, "500 ms": 0.5, "1 s": 1, "2 s": 2, "5 s": 5}

NOT_STORED_NOTE = "No voltage was stored at this time. Each phase stores its first second."
MAX_TRACES = 32
_PRE_TRIGGER_FRACTION = 0.35  # of the sweep


def create_scope_chart(scene: Scene) -> Chart:
    session, name = scene.session, scene.channel.selected
    channel = scene.chip.events[name]
    span, span_s = select_span(scene, "span", default="1 s")
    sweep = scene.create_choice("sweep", ["scroll", "on pulse", "on event"], "Sweep trigger")
    choices = [scene.channel, span, sweep]
    zero_s, start_s = _find_sweep_times(scene, sweep, span_s)
    stop_s, (scale, unit) = start_s + span_s, (1000, "ms") if span_s < 1 else (1, "s")
    raw = session.read_raw_trace(str(channel.input), start_s, stop_s)
    if not len(raw.uv) and not session.is_live:
        return Chart(note=NOT_STORED_NOTE, choices=choices)
    filtered = session.read_filtered_trace(name, start_s, stop_s)
    edges = (scene.read_blanking_edges_s(start_s - 1, stop_s) - zero_s) * scale
    blanking = Series("spans", edges, color=PULSE_COLOR, opacity=0.28)
    x_range = (start_s - zero_s) * scale, (stop_s - zero_s) * scale
    plots, threshold_uv = [], channel.threshold_uv or 0
    for trace, level_uv, y_label in [(raw, 0, "Raw (µV)"), (filtered, threshold_uv, "")]:
        times_s, uv = trace.decimate_samples(span_s, 700)
        peak_uv = np.abs(uv[_is_artifact_free(scene, times_s, start_s)]).max(initial=10)
        limit_uv = scene.smooth_limit(("scope", y_label, name), max(peak_uv, 1.1 * abs(level_uv)))
        series = [blanking, Series("line", (times_s - zero_s) * scale, uv)]
        plots.append(Plot(series, x_range, (-limit_uv, limit_uv), y_label=y_label))
    raw_plot, filtered_plot = plots
    pulses_x = (scene.read_pulses_s(start_s, stop_s) - zero_s) * scale
    pulse_label, blanking.label = ("pulse", "blanked") if scene.chip.stimuli else ("", "")
    raw_plot.series.append(create_pulse_marks(pulses_x, pulse_label))
    if score := scene.score_events(name, start_s - 0.01, min(stop_s + 0.01, scene.now_s)):
        classes = classify_times(score)
    else:
        classes = {"event": scene.read_events_s(name, start_s, stop_s)}
    for label, times_s in classes.items():
        color, symbol = MARKER_STYLES.get(label, MARKER_STYLES["hit"])
        marks = Series("marks", (times_s - zero_s) * scale, (), color, label, 7, symbol)
        filtered_plot.series.append(marks)
    origin = "" if zero_s == scene.now_s else f" from the {sweep.selected.removeprefix('on ')}"
    filtered_plot.x_label = f"Time{origin} ({unit})"
    configure_detector_plot(scene, filtered_plot)
    return Chart(plots, describe_calibration(scene), choices)


def create_emg_chart(scene: Scene) -> Chart:
    return _create_stacked_chart(scene, "emg", list_emg_inputs(scene))


def create_inputs_chart(scene: Scene) -> Chart:
    emg_inputs = list_emg_inputs(scene)
    names = [name for name in scene.chip.inputs if name not in emg_inputs]
    return _create_stacked_chart(scene, "inputs", names)


def list_emg_inputs(scene: Scene) -> list[str]:
    return [name for name in scene.chip.inputs if scene.get_electrode(name).record == "emg"]


def select_span(scene: Scene, key: str, default: str = "2 s") -> tuple[ViewChoice, float]:
    """Return the choice of time span for the option `key`, and the selected span in seconds."""
    choice = scene.create_choice(key, SPANS_S, "Time span", default)
    return choice, SPANS_S[choice.selected]


def configure_detector_plot(scene: Scene, plot: Plot) -> None:
    """Set the y axis of `plot` for the selected channel's signal, and add its threshold handle."""
    channel, plot.y_label = scene.chip.events[scene.channel.selected], "Filtered (µV)"
    if channel.is_smoothed:
        plot.y_label, plot.y_range = "Level (µV)", (0, plot.y_range[1])
    if channel.threshold_uv is not None:
        is_trough = channel.detector.detects_phase  # a trough of this depth arms the detector
        key = f"chip.events.{scene.channel.selected}.threshold"
        target = LevelTarget(key, "uV", is_magnitude=is_trough)
        level_uv = -channel.threshold_uv if is_trough else channel.threshold_uv
        hint = "Drag the minimum amplitude" if is_trough else "Drag the threshold"
        plot.handles = [DragHandle(target, None, level_uv, "handle", hint), *plot.handles]


def describe_calibration(scene: Scene) -> str:
    if not scene.chip.events[scene.channel.selected].needs_calibration:
        return ""
    return f"Calibrating until {scene.session.calibration_stop_s:g} s"


def _find_sweep_times(scene: Scene, sweep: ViewChoice, span_s: float) -> tuple[float, float]:
    """Return the time origin and start time (s) of the sweep. Without a trigger, it scrolls."""
    latest_s = scene.now_s - (1 - _PRE_TRIGGER_FRACTION) * span_s
    # Hold each trigger for 0.25 s, so that the sweep is legible.
    latest_s -= latest_s % 0.25 if scene.session.state == "running" else 0
    triggers_s = np.zeros(0)
    if sweep.selected == "on pulse":
        triggers_s = scene.read_pulses_s(latest_s - 4, latest_s)
    elif sweep.selected == "on event":
        triggers_s = scene.read_events_s(scene.channel.selected, latest_s - 4, latest_s)
    if len(triggers_s):
        return triggers_s[-1], triggers_s[-1] - _PRE_TRIGGER_FRACTION * span_s
    return scene.now_s, scene.now_s - span_s


def classify_times(score: DetectionScore) -> dict[str, Floats]:
    """Return the event times (s) by cause, and the times of missed spikes under "miss"."""
    times_s = {cause: score.events_s[score.causes == k] for k, cause in enumerate(EVENT_CAUSES)}
    times_s["miss"] = score.spikes_s[score.spike_outcomes != SPIKE_OUTCOMES.index("detected")]
    return {label: times_s[label] for label in MARKER_STYLES}


def _is_artifact_free(scene: Scene, times_s: Floats, start_s: float) -> np.ndarray:
    """Return the mask of `times_s` outside artifacts, or all True if that mask would be empty."""
    pulses_s = np.append(-1.0, scene.read_pulses_s(start_s - 0.01, scene.now_s) - 0.004)
    is_clean = times_s - pulses_s[np.searchsorted(pulses_s, times_s) - 1] > 0.012
    return is_clean | ~is_clean.any()


def _create_stacked_chart(scene: Scene, key: str, names: list[str]) -> Chart:
    span, span_s = select_span(scene, f"{key} span")
    pages = {
        f"{index * MAX_TRACES + 1} to {index * MAX_TRACES + len(batch)}": list(batch)
        for index, batch in enumerate(batched(names, MAX_TRACES, strict=False))
    }
    page = scene.create_choice(f"{key} page", pages, "Range of inputs")
    names, now_s = pages[page.selected], scene.now_s
    scene.session.prepare_inputs(names)
    voltages = [scene.session.read_raw_trace(name, now_s - span_s, now_s) for name in names]
    traces = [item.decimate_samples(span_s, 600 if len(names) <= 8 else 200) for item in voltages]
    if not (stored := [trace for trace in traces if len(trace[0])]):
        return Chart(note="" if scene.session.is_live else NOT_STORED_NOTE, choices=[page, span])
    times_s, values_uv = map(np.concatenate, zip(*stored, strict=True))
    clean_uv = np.abs(values_uv[_is_artifact_free(scene, times_s, now_s - span_s)][::7])
    spacing_uv = scene.smooth_limit(key, 2 * max(float(np.percentile(clean_uv, 99)), 10))
    lines = [
        Series("line", t - now_s, np.clip(uv / spacing_uv, -1, 1) - k, "blue" if k % 2 else "trace")
        for k, (t, uv) in enumerate(traces)
    ]
    lines.append(create_pulse_marks(scene.read_pulses_s(now_s - span_s, now_s) - now_s))
    plot = Plot(lines, (-span_s, 0), (0.3 - len(names), 0.6 + 0.1 * len(names)), "Time (s)")
    plot.y_ticks = [(-index, name) for index, name in enumerate(names)]
    return Chart([plot], f"Trace spacing: {spacing_uv:,g} µV", [page, span])
