"""Trials and scores, for cursor paths with analytically known outcomes."""

import numpy as np
import pytest

from neurochip.body import TRIAL, CenterOut, RateReward, Task, TorqueTargets
from neurochip.body.scores import compute_trial_scores
from neurochip.common.errors import SettingError

FRAME_S = 0.1
ONE_TARGET = TorqueTargets(levels=(0.5,), radius=0.1, hold_s=0.5, timeout_s=2, rest_s=1)


def run_task(settings, get_cursor, frame_count, seed=1):
    task, trials = Task(settings, FRAME_S, seed), [np.zeros(0, TRIAL)]
    task.set_enabled(True)
    for frame in range(1, frame_count + 1):
        trial = task.advance_frame(task.project_cursor(get_cursor(task, frame)), frame * FRAME_S)
        trials += [] if trial is None else [trial]
    return np.concatenate(trials)


def test_hold_restarts_after_target_exit():
    inside = {13, 14, 15, *range(17, 40)}
    (trial,) = run_task(ONE_TARGET, lambda task, frame: (0.55 * (frame in inside), 9.0), 25)
    assert trial["success"]
    assert (trial["start_s"], trial["stop_s"]) == pytest.approx((1.0, 2.2))
    assert trial["time_to_target_s"] == pytest.approx(0.3)
    assert trial["error"] == pytest.approx((3 * 0.5 + 9 * 0.05) / 12)


def test_stationary_cursor_scores_zero():
    trials = run_task(ONE_TARGET, lambda task, frame: (0.0, 0.0), 90)
    assert trials["stop_s"] == pytest.approx([3, 6, 9])
    assert compute_trial_scores(trials, 0, 9) == pytest.approx(
        {"targets_per_min": 0, "success_percent": 0, "time_to_target_s": np.nan, "error": 0.5},
        nan_ok=True,
    )


def test_ideal_cursor_hits_every_target_per_round():
    settings = CenterOut(directions=4, distance=0.5, hold_s=0.4, rest_s=1)
    trials = run_task(settings, lambda task, frame: task.target, 600)
    assert [
        compute_trial_scores(trials, start, start + 30)["targets_per_min"] for start in (0, 30)
    ] == [40, 40]
    rounds = trials["target_index"].reshape(-1, 4)
    assert (np.sort(rounds) == np.arange(4)).all()
    assert len(np.unique(rounds, axis=0)) > 3
    assert trials["target"][trials["target_index"] == 1][0] == pytest.approx([0, 0.5], abs=1e-6)


def test_rate_reward_requires_threshold_outside_rest():
    trials = run_task(RateReward(), lambda task, frame: (3.0 if frame >= 20 else 0.99, 0.0), 45)
    assert trials["stop_s"] == pytest.approx([2.0, 3.1, 4.2])


@pytest.mark.parametrize(
    ("kind", "settings", "field"),
    [
        (TorqueTargets, {"levels": (0.1,)}, "levels"),
        (TorqueTargets, {"levels": ()}, "levels"),
        (TorqueTargets, {"hold_s": 6}, "timeout"),
        (CenterOut, {"radius": 0.7}, "radius"),
        (RateReward, {"threshold_hz": 0}, "threshold"),
    ],
)
def test_task_rejects_trivial_or_impossible_settings(kind, settings, field):
    with pytest.raises(SettingError, match=field):
        kind(**settings)
