import numpy as np
import pytest

from neurochip.control.textbook import A, B, C, conditioning, maze_policy, maze_values


def test_td_error_shifts_to_cue_and_is_negative_on_omission():
    td_errors, omitted = conditioning()
    peaks = td_errors.argmax(axis=1)
    assert peaks[0] == 200
    assert 110 < peaks[100] < 190
    assert (np.diff(peaks) <= 0).all()
    # delta(t) contains v(t + 1), so the cue at step 100 appears in delta(99).
    assert td_errors[-1] == pytest.approx(np.eye(250)[99], abs=1e-3)
    assert omitted[200] == pytest.approx(-1, abs=1e-3)


def test_maze_values_converge_under_random_policy():
    values = maze_values(trials=8000)[1000:].mean(axis=0)
    assert values == pytest.approx([1.75, 2.5, 1.0], abs=0.1)


def test_maze_policy_converges_slower_at_rare_junction():
    left = np.mean([maze_policy(seed=seed)[-1] for seed in range(20)], axis=0)
    assert left[A] > 0.95
    assert left[B] < 0.05
    assert 0.55 < left[C] < 0.85
