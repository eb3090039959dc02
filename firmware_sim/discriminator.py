"""Converts a filtered signal to events: threshold, windows, dead time, timers and rates."""

from typing import Any

import numpy as np

from firmware_sim.front_end import inner_stage
from firmware_sim.state import EVENT, HISTORY_LENGTH, NEVER, REJECTED, WAVEFORM, Outcome
from neurochip.common.random import draw_uniform


@inner_stage
def write_entry(core: Any, log: Any, kind: int, index: int, outcome: int, origin: int) -> Any:
    """Append an entry at the current sample to `log`, and return it."""
    entry = log[core.log_length]
    entry.kind, entry.index, entry.outcome = kind, index, outcome
    entry.sample, entry.origin = core.now, origin
    core.log_length += 1
    return entry


@inner_stage
def advance_detector(core: Any, channel: Any, value_uv: float) -> int:
    """Advance one detector by a sample. Return a crossing's `Outcome`, or -1 if there is none."""
    now, level = core.now, channel.sign * value_uv
    is_crossing = False
    if not channel.is_armed:
        channel.is_armed = level < channel.arm_uv
    elif level >= channel.fire_uv:
        channel.is_armed, is_crossing = False, True
        channel.repeat_phase = 0.0
    if channel.events_per_uv > 0 and level >= channel.fire_uv:
        if channel.next_repeat == NEVER:
            channel.next_repeat = now + core.frame_samples
        elif now >= channel.next_repeat:
            channel.next_repeat = now + core.frame_samples
            channel.repeat_phase += channel.events_per_uv * (level - channel.fire_uv)
            if channel.repeat_phase >= 1 and now > core.suppressed_until:
                channel.repeat_phase -= np.floor(channel.repeat_phase)
                is_crossing = True
    else:
        channel.next_repeat = NEVER

    if is_crossing and not channel.is_pending:
        channel.crossing, channel.window_index = now, 0
        if now <= core.suppressed_until:
            return Outcome.SUPPRESSED.value
        channel.is_pending = True
    if not channel.is_pending:
        return -1
    while channel.window_index < channel.window_count:
        k = channel.window_index
        if now < channel.crossing + channel.window_delay[k]:
            return -1
        if not channel.window_min_uv[k] <= value_uv < channel.window_max_uv[k]:
            channel.is_pending = False
            return Outcome.WINDOW.value
        channel.window_index += 1
    channel.is_pending = False
    if channel.crossing < channel.dead_until:
        return Outcome.DEAD_TIME.value
    return Outcome.ACCEPTED.value


@inner_stage
def get_recent_event(channel: Any, n: int) -> int:
    """Return the sample index of the channel's `n`th latest event, counting from 1."""
    return channel.history[(channel.count - n) % HISTORY_LENGTH]


@inner_stage
def _count_unblanked_samples(core: Any, channel: Any) -> int:
    """Return the channel's clock. A detector's stops while blanked, so its rate is unbiased."""
    if not channel.has_input:
        return core.now
    return core.now - core.suppressed_samples + max(0, core.suppressed_until - core.now)


@inner_stage
def estimate_rate_hz(core: Any, channel: Any) -> float:
    elapsed = _count_unblanked_samples(core, channel) - channel.rate_updated
    return channel.rate_hz * np.exp(-elapsed * channel.rate_decay)


@inner_stage
def _count_event(core: Any, channel: Any) -> None:
    channel.history[channel.count % HISTORY_LENGTH] = core.now
    channel.count += 1
    channel.rate_hz = estimate_rate_hz(core, channel) + channel.rate_step_hz
    channel.rate_updated = _count_unblanked_samples(core, channel)


@inner_stage
def _schedule_timer(channel: Any, now: int) -> None:
    """Draw the timer's next interval, in fractions of a sample so that the rate is unbiased."""
    draw = draw_uniform(channel.stream)
    spread = channel.max_interval - channel.min_interval
    interval = channel.min_interval + draw * spread - channel.poisson_interval * np.log(1 - draw)
    channel.timer_at += interval
    channel.timer_due = max(now + 1, np.int64(np.rint(channel.timer_at)))


@inner_stage
def process_channel(core: Any, channel: Any, i: int, log: Any) -> None:
    """Run the detector and timer of channel `i` for this sample, and log their events."""
    now = core.now
    outcome = advance_detector(core, channel, core.signal_uv[i])
    if outcome >= 0:
        kind = EVENT if outcome == Outcome.ACCEPTED.value else REJECTED
        write_entry(core, log, kind, i, outcome, channel.crossing)
        _schedule_capture(core, channel, outcome)
    if outcome == Outcome.ACCEPTED.value:
        _count_event(core, channel)
        if now - get_recent_event(channel, channel.burst_count) <= channel.burst_span:
            channel.dead_until = channel.crossing + channel.dead_time
    if now >= channel.timer_due:
        if channel.timer_count >= 0 and (channel.timer_count + 1) % channel.keep_one_in == 0:
            write_entry(core, log, EVENT, i, Outcome.ACCEPTED.value, now)
            _count_event(core, channel)
        channel.timer_count += 1  # -1 means that no interval has been drawn yet
        _schedule_timer(channel, now)


@inner_stage
def _schedule_capture(core: Any, channel: Any, outcome: int) -> None:
    """Schedule the logging of this crossing's waveform, if the waveform interval allows it."""
    slot = 0 if outcome == Outcome.ACCEPTED.value else 1
    due = channel.crossing + core.waveform_after
    # An accepted waveform replaces a rejected one that is still being recorded.
    is_free = channel.capture_due == NEVER or (
        slot == 0 and channel.captured_outcome != Outcome.ACCEPTED.value
    )
    if is_free and channel.next_capture[slot] <= core.now <= due:
        channel.capture_due, channel.captured_outcome = due, outcome
        channel.captured_crossing = channel.crossing
        channel.next_capture[slot] = core.now + core.waveform_interval


@inner_stage
def capture_waveform(core: Any, channel: Any, i: int, log: Any, history: Any, out: Any) -> None:
    """Copy the recent signal of channel `i` from `history` to the next row of `out`."""
    write_entry(core, log, WAVEFORM, i, channel.captured_outcome, channel.captured_crossing)
    row = core.history_row
    for k in range(len(history)):
        row = row + 1 if row + 1 < len(history) else 0
        out[core.waveform_count, k] = history[row, i]
    core.waveform_count += 1
    channel.capture_due = NEVER


@inner_stage
def set_idle_range(core: Any, channel: Any, i: int) -> None:
    """Store the signal range and the deadline within which channel `i` needs no processing."""
    if channel.is_armed:
        low, high = -np.inf, channel.fire_uv
    elif channel.next_repeat != NEVER:
        low, high = channel.fire_uv, np.inf
    else:
        low, high = channel.arm_uv, channel.fire_uv if channel.events_per_uv > 0 else np.inf
    core.idle_min_uv[i], core.idle_max_uv[i] = (low, high) if channel.sign > 0 else (-high, -low)
    due = min(channel.timer_due, channel.capture_due, channel.next_repeat)
    if channel.is_pending:
        due = min(due, channel.crossing + channel.window_delay[channel.window_index])
    core.channel_due[i] = due


@inner_stage
def update_window_state(core: Any, channel: Any, value_uv: float) -> None:
    """Record whether `value_uv` is within either window's range, for the window vetoes."""
    if core.now <= core.suppressed_until or channel.window_count == 0:
        return
    for k in range(channel.window_count):
        if channel.window_min_uv[k] <= value_uv < channel.window_max_uv[k]:
            channel.last_inside = core.now
            return
    channel.last_outside = core.now
