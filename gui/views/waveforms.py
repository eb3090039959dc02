"""The view of a detector's recent waveforms, overlaid with its threshold and windows."""

import numpy as np

from neurochip.gui.ipc.view_data import Chart, DragHandle, Plot, Series, WindowTarget
from neurochip.gui.session.history_buffer import Floats
from neurochip.gui.session.scene import Scene
from neurochip.gui.views import voltage
from neurochip.gui.views.style import MARKER_STYLES
from neurochip.io.recording import Span
from neurochip.measures.scoring import MATCH_TOLERANCE_S, DetectionScore, compute_precision_recall

SPAN_S = 5.0
MAX_SWEEPS_PER_CLASS = 25
_COLORS = {label: color for label, (color, _) in MARKER_STYLES.items()}
_COLORS |= {"accepted": _COLORS["hit"], "rejected": "faint"}
_DEFAULT_LAG_S = 0.0003  # from a spike to its crossing, if there is no hit to measure it from


def create_waveforms_chart(scene: Scene) -> Chart:
    name, rate_hz, now_s = scene.channel.selected, scene.chip.rate_hz, scene.now_s
    channel, start_s = scene.chip.events[name], scene.find_last_edit_s(name, now_s - SPAN_S)
    if channel.threshold_uv is None:
        return Chart(note=voltage.describe_calibration(scene))
    last_ms = max([2.0, *(window.delay_ms + 0.5 for window in channel.windows)])
    first_ms, last_ms = (-0.8, last_ms) if channel.detector.detects_spikes else (-50, 100)
    stride = 1 if channel.detector.detects_spikes else round(rate_hz / 1000)
    lags = np.arange(round(first_ms * rate_hz / 1000), round(last_ms * rate_hz / 1000) + 1, stride)

    rejected_s = scene.read_channel_rows("rejected", name, start_s, now_s)["crossing"] / rate_hz
    if score := scene.score_events(name, start_s, now_s):
        classes = _classify_crossings(score, rejected_s)
    else:
        classes = {"rejected": rejected_s, "accepted": scene.read_events_s(name, start_s, now_s)}
    series, peak_uv = [], 1.2 * abs(channel.threshold_uv)
    for label, times_s in classes.items():
        sweeps_uv = scene.session.extract_sweeps_uv(name, times_s, lags)[-MAX_SWEEPS_PER_CLASS:]
        if label not in ("artifact", "rejected"):
            peak_uv = max(peak_uv, np.nanmax(np.abs(sweeps_uv), initial=0))
        x = np.tile(np.append(lags * 1000 / rate_hz, np.nan), len(sweeps_uv))
        y = np.pad(sweeps_uv, [(0, 0), (0, 1)]).ravel()
        legend = f"{label} {len(times_s)}" if len(times_s) or label in ("hit", "miss") else ""
        series.append(Series("line", x, y, _COLORS[label], legend, opacity=0.7))
    limit_uv, handles = scene.smooth_limit(("waveforms", name), peak_uv), []
    for index, window in enumerate(channel.windows):
        bounds_uv = np.clip([window.min_uv, window.max_uv], -0.95 * limit_uv, 0.95 * limit_uv)
        series.append(Series("line", [window.delay_ms] * 2, bounds_uv, "handle", size=3))
        for bound, uv in zip(("min", "max"), bounds_uv.tolist(), strict=True):
            target = WindowTarget(name, index, bound)
            handles.append(DragHandle(target, window.delay_ms, uv, "handle", "Drag the window"))
    x_label = "Time from the crossing (ms)"
    plot = Plot(series, (first_ms, last_ms), (-limit_uv, limit_uv), x_label, handles=handles)
    voltage.configure_detector_plot(scene, plot)
    return Chart([plot], f"Last {round(now_s - start_s, 1):g} s{_format_precision_recall(score)}")


def _classify_crossings(score: DetectionScore, rejected_s: Floats) -> dict[str, Floats]:
    """Return the crossing times (s) by class.

    A miss is aligned to its rejected crossing or, without one, to the median lag of the hits.
    """
    classes = voltage.classify_times(score)
    missed_s, lags_s = classes["miss"], score.events_s - score.spike_of_event_s
    lags_s = lags_s[np.isfinite(lags_s)]  # hits only
    following_s = np.append(rejected_s, np.inf)[np.searchsorted(rejected_s, missed_s)]
    expected_s = missed_s + (np.median(lags_s) if len(lags_s) else _DEFAULT_LAG_S)
    missed_s = np.where(following_s <= missed_s + MATCH_TOLERANCE_S, following_s, expected_s)
    return {"rejected": np.setdiff1d(rejected_s, missed_s)} | classes | {"miss": missed_s}


def _format_precision_recall(score: DetectionScore | None) -> str:
    if score is None:
        return ""
    fractions = compute_precision_recall(score.count_outcomes([Span(0, np.inf)]))
    texts = ["\N{EN DASH}" if np.isnan(value) else f"{100 * value:.0f} %" for value in fractions]
    return ": precision {}, recall {}".format(*texts)
