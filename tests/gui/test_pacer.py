import math

import numpy as np
import pytest

from neurochip.gui.ipc.commands import Play
from neurochip.gui.session.history_buffer import RingBuffer
from neurochip.gui.session.pacer import MAX_LAG_S, Pacer


def simulate_pacing(pacer, cost_s_per_tick, wall_s, stall_s=0.0):
    """Return the simulated seconds after `wall_s` on a fake clock that stalls once, at 1 s."""
    tick, now_s = 0, 0.0
    while now_s < wall_s:
        if ticks := pacer.count_due_ticks(tick, now_s):
            elapsed_s = ticks * cost_s_per_tick
            if now_s > 1:
                elapsed_s, stall_s = elapsed_s + stall_s, 0.0
            pacer.record_chunk(tick, tick + ticks, now_s, now_s + elapsed_s)
            tick, now_s = tick + ticks, now_s + elapsed_s
        if pacer.count_due_ticks(tick, now_s) < 10:
            now_s += 0.004
    return tick / 10_000


@pytest.mark.parametrize("speed", [0.1, 1, 3])
def test_pacer_holds_speed_without_late_frames(speed):
    pacer = Pacer(frame_ticks=200)
    pacer.speed = speed
    assert simulate_pacing(pacer, 1e-5, wall_s=10) == pytest.approx(10 * speed, rel=0.002)
    assert pacer.achieved_speed == pytest.approx(speed, rel=0.01)
    assert (pacer.late_frame_count, pacer.is_behind) == (0, False)


def test_pacer_recovers_from_short_stall_and_counts_late_frames():
    pacer = Pacer(frame_ticks=200)
    assert simulate_pacing(pacer, 1e-5, wall_s=10, stall_s=0.9) == pytest.approx(10, abs=0.02)
    assert pacer.late_frame_count == pytest.approx(0.9 / 0.9 / 0.02, abs=3)  # recovers 0.9 s/s
    assert not pacer.is_behind


def test_pacer_limits_recovery_after_long_stall():
    simulated_s = simulate_pacing(Pacer(frame_ticks=200), 1e-5, wall_s=100, stall_s=60)
    assert simulated_s == pytest.approx(40 + MAX_LAG_S, abs=0.05)


@pytest.mark.parametrize(("speed", "expected_is_behind"), [(1, True), (math.inf, False)])
def test_pacer_runs_slow_network_at_maximum_speed(speed, expected_is_behind):
    pacer = Pacer(frame_ticks=200)
    pacer.speed = speed
    assert simulate_pacing(pacer, 2e-4, wall_s=10) == pytest.approx(5, abs=0.02)
    assert (pacer.achieved_speed, pacer.is_behind) == (pytest.approx(0.5), expected_is_behind)


def test_ring_buffer_retains_latest_rows_for_any_block_size():
    buffer, count = RingBuffer(100, np.zeros(0, int)), 0
    for size in np.random.default_rng(1).integers(0, 20, 200) ** 2:
        buffer.append_rows(np.arange(count, count := count + size))
        assert min(count, 100) <= len(buffer.rows) <= 150
        assert buffer.rows.tolist() == list(range(count - len(buffer.rows), count))


def test_session_never_idles_at_full_speed(session_factory):
    session = session_factory()
    session.execute_command(Play(math.inf))
    assert all(session.run_due_ticks() for _ in range(40))
