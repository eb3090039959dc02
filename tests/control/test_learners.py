import subprocess
import sys

import numpy as np
import pytest
from scipy import stats

from neurochip.common.errors import InputError, SettingError
from neurochip.control import (
    Critic,
    DelayLinePredictor,
    GaussianActorCritic,
    Linear,
    RadialBasis,
    SoftmaxActorCritic,
    Table,
)

RADIAL_FEATURES = RadialBasis.grid([-1], [1], 9)


def test_critic_trace_update_matches_closed_form():
    critic = Critic(Table(3), rate=0.5, discount=0.9, trace_decay=0.5)
    critic.start(0)
    critic.step(0.0, 1)
    critic.step(0.0, 2)
    assert critic.finish(2.0) == 2.0
    assert critic.weights == pytest.approx([0.45**2, 0.45, 1.0])


@pytest.mark.parametrize("trace_decay", [0.0, 0.8])
def test_critic_converges_to_bellman_solution(trace_decay):
    rng = np.random.default_rng(0)
    transitions, rewards = rng.dirichlet(np.ones(4), size=4), np.array([1.0, 0.0, -1.0, 2.0])
    critic = Critic(Table(4), rate=0.005, discount=0.7, trace_decay=trace_decay)
    state = 0
    critic.start(state)
    for draw in rng.random(30_000):
        reward, state = rewards[state], transitions[state].cumsum().searchsorted(draw)
        critic.step(reward, state)
    assert critic.weights == pytest.approx(
        np.linalg.solve(np.eye(4) - 0.7 * transitions, rewards), abs=0.2
    )


def test_softmax_update_matches_closed_form():
    agent = SoftmaxActorCritic(Table(1), actions=4, actor_rate=0.5)
    action = agent.start(0)
    agent.finish(2.0)
    assert agent.weights[:, 0] == pytest.approx(np.eye(4)[action] - 0.25)


def test_softmax_action_frequencies_match_probabilities():
    agent = SoftmaxActorCritic(Table(1), actions=3, beta=2.0)
    agent.weights[:, 0] = np.log([0.2, 0.3, 0.5]) / 2
    assert agent.compute_probabilities(0) == pytest.approx([0.2, 0.3, 0.5])
    counts = np.bincount([agent.start(0) for _ in range(5000)])
    assert stats.chisquare(counts, [1000, 1500, 2500]).pvalue > 0.01


def test_gaussian_update_matches_log_density_gradient():
    agent = GaussianActorCritic(Linear(1), actions=2, sd=[0.5, 2.0], initial=1.0, actor_rate=0.1)
    action = agent.start([3.0])
    agent.finish(2.0)
    slope = np.subtract(*(stats.norm.logpdf(action, 1 + h, [0.5, 2.0]) for h in (1e-6, -1e-6)))
    assert agent.weights == pytest.approx(0.1 * 2.0 * np.outer(slope / 2e-6, [3.0, 1.0]))


def test_gaussian_actions_pass_normality_test():
    agent = GaussianActorCritic(Table(1), actions=3000, sd=2.0, initial=5.0)
    assert stats.kstest((agent.start(0) - 5) / 2, "norm").pvalue > 0.01


@pytest.mark.parametrize("learn", [True, False])
def test_softmax_policy_improves_only_with_learning(learn):
    agent = SoftmaxActorCritic(
        RADIAL_FEATURES, actions=2, actor_rate=0.5, discount=0.9, trace_decay=0.5
    )
    for position in np.random.default_rng(0).uniform(-1, 1, 200):
        action = agent.start([position])
        for _ in range(20):
            position = np.clip(position + (-0.1, 0.1)[action], -1, 1)
            action = agent.step(-abs(position), [position], learn=learn)
    inward = min(agent.compute_probabilities([-0.5])[1], agent.compute_probabilities([0.5])[0])
    assert inward > 0.9 if learn else inward == 0.5


def test_gaussian_actor_learns_sine_function():
    agent = GaussianActorCritic(RADIAL_FEATURES, actions=1, sd=0.2, actor_rate=0.005)
    for position in np.random.default_rng(0).uniform(-1, 1, 5000):
        agent.finish(-((agent.start([position])[0] - np.sin(3 * position)) ** 2))
    for position in np.linspace(-0.8, 0.8, 9):
        assert agent.mean([position])[0] == pytest.approx(np.sin(3 * position), abs=0.15)


def test_gaussian_actor_respects_bounds_without_windup():
    agent = GaussianActorCritic(Table(1), actions=1, sd=0.1, low=0, high=1, actor_rate=0.01)
    for target, expected in [(5.0, 1.0), (0.3, 0.3)]:
        for _ in range(1000):
            action = agent.start(0)[0]
            assert 0 <= action <= 1
            agent.finish(-abs(action - target))
        assert agent.weights[0, 0] == pytest.approx(expected, abs=0.1)


def test_radial_features_are_normalized_far_from_centers():
    assert RADIAL_FEATURES([1e6]) == pytest.approx(np.eye(9)[-1])
    assert RADIAL_FEATURES([0.0])[3:6] / RADIAL_FEATURES([0.0])[4] == pytest.approx(
        [1 / 16, 1, 1 / 16]
    )


@pytest.mark.parametrize(
    "create_agent",
    [
        lambda seed: SoftmaxActorCritic(
            RADIAL_FEATURES, 3, discount=0.9, trace_decay=0.7, seed=seed
        ),
        lambda seed: GaussianActorCritic(
            RADIAL_FEATURES, 2, discount=0.9, trace_decay=0.7, seed=seed
        ),
    ],
)
def test_restored_learner_continues_identically(create_agent, tmp_path):
    def run_steps(agent):
        return [(agent.step(np.cos(t), [np.sin(t)]), agent.td_error) for t in range(50)]

    first, second = create_agent(1), create_agent(2)
    first.start([0.0])
    run_steps(first)
    np.savez(tmp_path / "state.npz", **first.snapshot())
    expected = run_steps(first)
    with np.load(tmp_path / "state.npz") as stored:
        second.restore(stored)
    np.testing.assert_equal(run_steps(second), expected)


def test_invalid_input_raises_and_preserves_state():
    agent = SoftmaxActorCritic(RADIAL_FEATURES, 2)
    with pytest.raises(InputError, match="call start"):
        agent.step(0.0, [0.0])
    agent.start([0.0])
    before = agent.snapshot()
    for reward, observation, cause in [
        (np.nan, [0.0], "reward is nan"),
        (0.0, [np.inf], "finite"),
        (0.0, [0.0, 1.0], "must be 1 numbers"),
    ]:
        with pytest.raises(InputError, match=cause):
            agent.step(reward, observation)
    with pytest.raises(InputError, match="another learner"):
        agent.restore(SoftmaxActorCritic(RADIAL_FEATURES, 3).snapshot())
    np.testing.assert_equal(agent.snapshot(), before)
    with pytest.raises(SettingError, match="discount"):
        Critic(RADIAL_FEATURES, discount=1.5)


def test_divergence_raises_input_error():
    with pytest.raises(InputError, match="Lower its learning rate"):
        DelayLinePredictor(50, rate=5.0).run_trial(np.cos(np.arange(900)) * 9, np.ones(900))


def test_control_import_skips_scikit_learn():
    script = "import sys, neurochip.control; sys.exit('sklearn' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
