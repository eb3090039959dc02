"""Views of spikes, firing rates and spike-to-pulse timing."""

import re

import numpy as np
from numpy.typing import NDArray

from neurochip.analysis import correlogram
from neurochip.body import RateReward
from neurochip.gui.ipc.view_data import Chart, DragHandle, LevelTarget, Plot, Series, Ticks
from neurochip.gui.session.history_buffer import Floats
from neurochip.gui.session.scene import Scene
from neurochip.gui.views.style import PALETTE, PULSE_COLOR, TRUTH_HIDDEN_NOTE, create_pulse_marks
from neurochip.gui.views.voltage import select_span
from neurochip.simulation import TICK_HZ

MAX_RASTER_CELLS = 400
MAX_GROUPS = 10
MAX_LINES = 4
RATE_SPAN_S = 10.0
RATE_BIN_S = 0.25
TIMING_SPAN_S = 10.0

type Groups = dict[str, NDArray[np.integer]]


def create_raster_chart(scene: Scene) -> Chart:
    (span, span_s), now_s = select_span(scene, "raster span"), scene.now_s
    if not scene.shows_truth:
        return Chart([_create_event_raster(scene, span_s)], "Detected events", [span])
    if "raster" not in scene.session.view_cache:
        scene.session.view_cache["raster"] = _compute_raster_rows(scene)
    depths, color_indices, ticks = scene.session.view_cache["raster"]
    spikes, row_count = scene.session.read_spikes(now_s - span_s, now_s), (depths >= 0).sum()
    spikes = spikes.compress((depths >= 0)[spikes["cell"]])
    times_s, cells = spikes["tick"] / TICK_HZ - now_s, spikes["cell"]
    series = []
    for color_index, color in enumerate(("trace", "blue")):
        mask = color_indices[cells] == color_index
        series.append(Series("points", times_s[mask], -depths[cells[mask]], color, size=2))
    series.append(create_pulse_marks(scene.read_pulses_s(now_s - span_s, now_s) - now_s))
    plot = Plot(series, (-span_s, 0), (-1, 0.06), "Time (s)", y_ticks=ticks)
    subset = "all" if row_count == len(scene.cells) else f"{row_count} of"
    note = f"True spikes of {subset} {len(scene.cells):,} cells"
    if not scene.session.has_all_spikes(np.array([now_s - 1e-4])).all():
        note = "Only spikes of cells near the detectors are stored for this time"
    return Chart([plot], note, [span])


def create_rates_chart(scene: Scene) -> Chart:
    plots = [_create_event_rate_plot(scene)] if scene.chip.events else []
    if scene.shows_truth and not (plots and scene.protocol.task):
        plots.append(_create_cell_rate_plot(scene))
    if not plots:
        return Chart(note=TRUTH_HIDDEN_NOTE)
    plots[-1].x_label = "Time (s)"
    return Chart(plots)


def create_timing_chart(scene: Scene) -> Chart:
    """Return the correlogram of all spike-pulse pairs, since chance pairs also drive plasticity."""
    name = scene.channel.selected
    start_s = scene.find_last_edit_s(name, scene.now_s - TIMING_SPAN_S)
    pulses = scene.read_stimulus_rows("pulses", start_s)
    if unit := scene.find_unit(name):
        spikes = scene.session.read_spikes(start_s, scene.now_s)
        origin, spikes_s = "spike", spikes["tick"][spikes["cell"] == unit[0]] / TICK_HZ
    else:
        origin, spikes_s = "event", scene.read_events_s(name, start_s, scene.now_s)
    max_lag_ms = max(60.0, 1.3 * scene.chip.stimuli[scene.stimulus.selected].delay_ms)
    edges_ms, counts = np.array([-max_lag_ms, max_lag_ms]), np.zeros(1, np.int64)
    if len(spikes_s) and len(pulses):
        pulses_s, bin_ms = pulses["sample"] / scene.chip.rate_hz, max_lag_ms / 30
        pairs = correlogram(spikes_s, pulses_s, (-max_lag_ms, max_lag_ms), bin_ms)
        edges_ms, counts = np.append(pairs.lags_ms - bin_ms / 2, max_lag_ms), pairs.counts
    y_max = scene.smooth_limit("timing", max(int(counts.max()), 5))
    heights = [0, *np.repeat(counts, 2), 0]
    label = f"{scene.stimulus.selected} pulses"
    series = [
        Series("rules", [0], color="faint"),
        Series("fill", np.repeat(edges_ms, 2), heights, PULSE_COLOR, label),
    ]
    window, y_min = getattr(scene.protocol.tissue, "compute_stdp_window", None), 0.0
    if window and unit:  # the STDP window applies only to spikes, not to other events
        lags_ms = np.linspace(-max_lag_ms, max_lag_ms, 241)
        change = window(lags_ms)
        change = 0.9 * y_max * change / (np.abs(change).max() or 1)
        y_min = 1.1 * min(change.min(), 0)
        x = [-max_lag_ms, *lags_ms, max_lag_ms]
        series[1:1] = [
            Series("fill", x, np.pad(change.clip(0), 1), "blue", "STDP potentiation", opacity=0.4),
            Series("fill", x, np.pad(change.clip(max=0), 1), "gray", "depression", opacity=0.4),
        ]
    ticks = [(count, f"{count:g}") for count in (0, y_max / 2, y_max)]
    x_label, y_label = f"From {origin} to pulse (ms)", f"Pairs in {TIMING_SPAN_S:g} s"
    return Chart([Plot(series, (-max_lag_ms, max_lag_ms), (y_min, y_max), x_label, y_label, ticks)])


def estimate_chip_rate_hz(scene: Scene, name: str, times_s: Floats) -> Floats:
    """Return the chip's rate estimate for the channel `name` at `times_s`, from its events.

    As on the chip, the estimate does not decay during blanking.
    """
    channel, rate_hz = scene.chip.events[name], scene.chip.rate_hz
    smoothing_s = channel.rate_smoothing_ms / 1000
    start_s = times_s[0] - 16 * smoothing_s
    events_s = scene.read_channel_rows("events", name, start_s, scene.now_s)["sample"] / rate_hz
    if channel.input and len(edges_s := scene.read_blanking_edges_s(start_s, scene.now_s)):
        blanked_s = np.cumsum(np.diff(edges_s, prepend=0) * (np.arange(len(edges_s)) % 2))
        times_s, events_s = (t - np.interp(t, edges_s, blanked_s) for t in (times_s, events_s))
    # Accumulate in the log domain to avoid overflow.
    sums = np.append(-np.inf, np.logaddexp.accumulate(events_s / smoothing_s))
    log_sums = sums[np.searchsorted(events_s, times_s, side="right")]
    return np.exp(log_sums - times_s / smoothing_s) / smoothing_s


def _get_implanted_groups(scene: Scene) -> Groups:
    names = (electrode.population for electrode in scene.protocol.electrodes.values())
    return {name: scene.cells.populations[name] for name in names if name}


def _partition_cells(scene: Scene) -> Groups:
    """Return the finest disjoint populations within `MAX_GROUPS`, and the remaining cells."""
    by_size = sorted(scene.cells.populations.items(), key=lambda group: len(group[1]))
    for order in (by_size, [*_get_implanted_groups(scene).items(), *by_size[::-1]], by_size[::-1]):
        is_assigned = np.zeros(len(scene.cells), bool)
        groups: Groups = {}
        for name, members in order:
            if not is_assigned[members].any():
                is_assigned[members], groups[name] = True, members
        groups = _merge_groups(groups) if len(groups) > MAX_GROUPS else groups
        if len(groups) <= MAX_GROUPS and is_assigned.mean() > 0.8:
            break
    groups = dict(sorted(groups.items(), key=lambda group: group[1].min()))
    return groups | ({} if is_assigned.all() else {"other cells": np.flatnonzero(~is_assigned)})


def _merge_groups(groups: Groups) -> Groups:
    """Merge `groups` by name suffix, ignoring trailing numbers.

    For example, `FCU-motoneurons` joins `ECR-motoneurons`, and `untuned-1` joins `untuned-2`.
    """
    names_by_suffix: dict[str, list[str]] = {}
    for name in groups:
        suffix = re.sub(r"[-_]\d+$", "", name).rpartition("-")[2]
        names_by_suffix.setdefault(suffix, []).append(name)
    return {
        suffix if len(names) > 1 else names[0]: np.concatenate([groups[name] for name in names])
        for suffix, names in names_by_suffix.items()
    }


def _compute_raster_rows(scene: Scene) -> tuple[Floats, NDArray[np.int8], Ticks]:
    """Return each cell's depth (0 to 1, or -1 if omitted), its color index, and the y ticks.

    Small groups get extra height for their labels.
    """
    cell_count, groups = len(scene.cells), _partition_cells(scene)
    depths, color_indices = np.full(cell_count, -1.0), np.zeros(cell_count, np.int8)
    heights = np.array([len(members) / cell_count + 3 / len(groups) for members in groups.values()])
    edges, ticks = np.append(0, np.cumsum(heights) / heights.sum()), []
    for index, (name, members) in enumerate(groups.items()):
        sampled = members[: max(8, len(members) * MAX_RASTER_CELLS // cell_count)]
        depths[sampled] = np.linspace(edges[index], edges[index + 1], len(sampled) + 2)[1:-1]
        color_indices[sampled] = index % 2
        ticks.append((-float(edges[index : index + 2].mean()), name))
    return depths, color_indices, ticks


def _create_event_raster(scene: Scene, span_s: float) -> Plot:
    names, now_s = list(scene.chip.events), scene.now_s
    events = scene.session.read_rows("events", now_s - span_s, now_s)
    times_s = np.repeat(events["crossing"] / scene.chip.rate_hz - now_s, 2)
    heights = np.add.outer(-events["channel"], [-0.35, 0.35]).ravel()
    pulses = create_pulse_marks(scene.read_pulses_s(now_s - span_s, now_s) - now_s)
    series = [Series("pairs", times_s, heights), pulses]
    ticks: Ticks = [(-index, name) for index, name in enumerate(names)]
    return Plot(series, (-span_s, 0), (-max(len(names), 1), 1), "Time (s)", y_ticks=ticks)


def _create_event_rate_plot(scene: Scene) -> Plot:
    mappings = scene.mappings if len(scene.chip.mappings) > MAX_LINES else scene.chip.mappings
    now_s = scene.now_s
    names = [scene.channel.selected or next(iter(scene.chip.events))]
    names = list(dict.fromkeys([*names, *(m.event for m in mappings.values())]))[:MAX_LINES]
    names.sort(key=list(scene.chip.events).index)
    times_s = np.arange(max(0, (now_s - RATE_SPAN_S) // 0.025), now_s // 0.025 + 1) * 0.025
    series, handles, peak_hz = [], [], 5.0
    for name, color in zip(names, PALETTE, strict=False):
        color = color if mappings else "trace"
        rate_hz = estimate_chip_rate_hz(scene, name, times_s)
        series.append(Series("line", times_s - now_s, rate_hz, color, name))
        for key, mapping in mappings.items():
            if mapping.event == name:
                target = LevelTarget(f"chip.mappings.{key}.threshold", "Hz", min_value=0)
                hint = f"Drag the threshold of {key}"
                handles.append(DragHandle(target, None, mapping.threshold_hz, color, hint))
        peak_hz = max(peak_hz, rate_hz.max(), *(1.1 * handle.y for handle in handles))
    if (threshold_hz := _find_reward_threshold_hz(scene)) is not None:
        target = LevelTarget("task.threshold", "Hz")
        handles.append(DragHandle(target, None, threshold_hz, "green", "Drag the reward threshold"))
        peak_hz = max(peak_hz, 1.1 * threshold_hz)
    series += [
        Series("line", [-RATE_SPAN_S, 0], [handle.y] * 2, handle.color, is_dashed=True)
        for handle in handles
    ]
    y_range = (0, scene.smooth_limit("event rates", peak_hz))
    return Plot(series, (-RATE_SPAN_S, 0), y_range, y_label="Events (Hz)", handles=handles)


def _find_reward_threshold_hz(scene: Scene) -> float | None:
    """Return the rate task's threshold for the selected channel, or None.

    A threshold that was set from a baseline is recovered from cursor = rate / threshold.
    """
    task, frames = scene.protocol.task, scene.stream("frames", 2)
    if not isinstance(task, RateReward) or task.event != scene.channel.selected:
        return None
    if task.threshold_hz is not None or frames is None or not frames["cursor"].any():
        return task.threshold_hz
    frame = frames[[frames["cursor"][:, 0].argmax()]]
    rate_hz = estimate_chip_rate_hz(scene, task.event, frame["time_s"] - 1 / scene.chip.rate_hz)
    return round(float(rate_hz[0] / frame["cursor"][0, 0]), 1)


def _create_cell_rate_plot(scene: Scene) -> Plot:
    """Return the true rates of the implanted populations or, if none, of the first groups."""
    groups, now_s = _get_implanted_groups(scene) or _partition_cells(scene), scene.now_s
    plotted = list(groups.items())[:MAX_LINES]
    bins = range(max(0, int((now_s - RATE_SPAN_S) / RATE_BIN_S)), int(now_s / RATE_BIN_S))
    cache = scene.session.view_cache.get(("true rates", *groups), {})
    for index in set(bins) - cache.keys():
        edges_s = np.array([index, index + 1]) * RATE_BIN_S
        cells = scene.session.read_spikes(*edges_s)["cell"]
        counts = np.bincount(cells, minlength=len(scene.cells))
        is_complete = scene.session.has_all_spikes(edges_s - [0, 1e-4]).all()
        scale = 1 / RATE_BIN_S if is_complete else np.nan
        cache[index] = [scale * counts[members].mean() for _, members in plotted]
    scene.session.view_cache["true rates", *groups] = {index: cache[index] for index in bins}
    rates_hz = np.reshape([cache[index] for index in bins], (-1, len(plotted)))
    times_s = (np.array(bins) + 0.5) * RATE_BIN_S - now_s
    series = [
        Series("line", times_s, rate_hz, color, name, size=1.5)
        for (name, _), rate_hz, color in zip(plotted, rates_hz.T, PALETTE, strict=False)
    ]
    y_range = (0, scene.smooth_limit("true rates", np.nanmax(rates_hz, initial=2)))
    return Plot(series, (-RATE_SPAN_S, 0), y_range, y_label="Cells (Hz)")
