import numpy as np
import pytest

from neurochip.common.errors import InputError
from neurochip.control import (
    ActorCriticTuner,
    FixedTuner,
    ImitationTuner,
    PITuner,
    RandomSearchTuner,
    Sarsa,
    Table,
    TDTuner,
)

LEARNERS = [ActorCriticTuner, TDTuner, ImitationTuner, RandomSearchTuner]


def compute_tracking_error(tuner, sign=1, learn=True, reading_count=500):
    """Return the mean error in the second half, while the optimal level drifts from 0.3 to 0.7."""
    level, errors, noise = 0.3, [], np.random.default_rng(5).normal(0, 0.05, reading_count)
    for optimal_level, jitter in zip(np.linspace(0.3, 0.7, reading_count), noise, strict=True):
        error = 4 * sign * (optimal_level - level) + jitter
        level = tuner.propose_setting(level, error, -abs(error), learn=learn)
        assert 0 <= level <= 1
        errors.append(abs(error))
    return np.mean(errors[reading_count // 2 :])


def compute_best_choice_fraction(tuner, best, learn=True):
    """Return the fraction of choices after the first 100 that equal `best`."""
    chosen, reward = [0], 0.0
    for jitter in np.random.default_rng(6).normal(0, 0.1, 160):
        state, reward = reward, 0.5 * (chosen[-1] == best) + jitter
        chosen.append(tuner.propose_setting(chosen[-1], state, reward, learn=learn))
    return np.mean(np.equal(chosen[100:], best))


@pytest.mark.parametrize("tuner_class", [*LEARNERS, PITuner])
def test_tuner_tracks_drift_better_than_fixed_level(tuner_class):
    assert compute_tracking_error(FixedTuner()) == pytest.approx(1.2, abs=0.02)  # 4 x (0.6 - 0.3)
    assert compute_tracking_error(tuner_class(seed=1)) < 0.4


def test_actor_critic_learns_inverted_gain_and_pi_fails():
    learning, not_learning = (
        np.mean(
            [
                compute_tracking_error(ActorCriticTuner(seed=seed), sign=-1, learn=learn)
                for seed in range(8)
            ]
        )
        for learn in (True, False)
    )
    assert learning < 0.15
    assert not_learning > 0.4
    assert compute_tracking_error(PITuner(), sign=-1) > 1


@pytest.mark.parametrize("tuner_class", LEARNERS)
def test_tuner_finds_best_choice_only_with_learning(tuner_class):
    assert compute_best_choice_fraction(tuner_class(4, seed=1), best=2) > 0.5
    assert compute_best_choice_fraction(tuner_class(4, seed=1), best=2, learn=False) < 0.4


def test_pi_update_matches_closed_form():
    tuner = PITuner(proportional=0.2, integral=0.1)
    level = tuner.propose_setting(0.5, 1.0, 0.0)
    assert level == pytest.approx(0.5 + 0.2 * 1 + 0.1 * 1)
    assert tuner.propose_setting(level, -0.5, 0.0) == pytest.approx(
        0.5 + 0.2 * -0.5 + 0.1 * (1 - 0.5)
    )


@pytest.mark.parametrize("tuner_class", [*LEARNERS, PITuner])
def test_restored_tuner_continues_identically_after_rejected_nan(tuner_class):
    first, second = tuner_class(seed=1), tuner_class(seed=2)
    compute_tracking_error(first, reading_count=70)
    with pytest.raises(InputError, match="finite"):
        first.propose_setting(0.5, np.nan, 0.0)
    second.restore(first.snapshot())
    assert (
        compute_tracking_error(first, reading_count=20)
        == compute_tracking_error(second, reading_count=20)
        < np.inf
    )


def test_sarsa_converges_to_on_policy_maze_values():
    agent, payoff = Sarsa(Table(3), 2, rate=0.02, epsilon=1, seed=1), {1: (0, 5), 2: (2, 0)}
    for _ in range(1500):
        junction = 1 + agent.start(0)
        agent.finish(payoff[junction][agent.step(0, junction)])
    values = np.array([agent.compute_values(junction) for junction in range(3)])
    assert values == pytest.approx(np.array([[2.5, 1], [0, 5], [2, 0]]), abs=0.5)
