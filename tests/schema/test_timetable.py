import numpy as np
import pytest

from neurochip.schema.timetable import Timetable


def test_fixed_times_repeat_until_phase_end():
    assert Timetable(2, (1.5, 0.5)).generate_times_s(5, None).tolist() == [0.5, 1.5, 2.5, 3.5, 4.5]
    assert Timetable(at_s=(1, 7)).generate_times_s(5, None).tolist() == [1]


def test_poisson_rate_matches_paralyzable_dead_time_model():
    timetable = Timetable(poisson_hz=10, shortest_gap_ms=10)
    times_s = timetable.generate_times_s(10_000, np.random.default_rng(1))
    assert np.diff(times_s).min() >= 0.01
    assert len(times_s) / 10_000 == pytest.approx(10 * np.exp(-0.1), rel=0.01)
