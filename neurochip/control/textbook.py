"""Two problems with known solutions: a cue that predicts a reward, and a three-junction maze."""

import numpy as np

from neurochip.control.actor_critic import SoftmaxActorCritic
from neurochip.control.critic import Critic
from neurochip.control.delay_line import DelayLinePredictor
from neurochip.control.features import Table
from neurochip.control.learner import Array

STEP_COUNT, CUE_STEP, REWARD_STEP = 250, 100, 200
A, B, C = JUNCTIONS = range(3)
LEFT, RIGHT = range(2)
MAZE_PAYOFF = {B: (0.0, 5.0), C: (2.0, 0.0)}


def conditioning(trials: int = 300, rate: float = 0.5) -> tuple[Array, Array]:
    """Train a `DelayLinePredictor` on trials with a cue at step 100 and a reward at step 200.

    Parameters
    ----------
    trials
        Number of training trials.
    rate
        Learning rate.

    Returns
    -------
    td_errors : ndarray
        TD errors, with shape (trials, 250).
    omission_td_errors : ndarray
        TD errors of one further trial with no reward, with shape (250,).
    """
    cue, reward = np.eye(STEP_COUNT)[[CUE_STEP, REWARD_STEP]]
    predictor = DelayLinePredictor(STEP_COUNT - CUE_STEP, rate=rate)
    td_errors = np.array([predictor.run_trial(cue, reward)[1] for _ in range(trials)])
    return td_errors, predictor.run_trial(cue, np.zeros(STEP_COUNT), learn=False)[1]


def maze_values(trials: int = 2000, rate: float = 0.02, seed: int = 0) -> Array:
    """Train a `Critic` on the maze under a uniformly random policy.

    Parameters
    ----------
    trials
        Number of trials.
    rate
        Learning rate.
    seed
        Seed of the turns.

    Returns
    -------
    ndarray
        The values of junctions A, B and C after each trial, with shape (trials, 3).
    """
    critic = Critic(Table(len(JUNCTIONS)), rate=rate)
    values = np.empty((trials, len(JUNCTIONS)))
    turns = np.random.default_rng(seed).integers(2, size=(trials, 2))
    for trial, (first, second) in enumerate(turns):
        junction = (B, C)[first]
        critic.start(A)
        critic.step(0.0, junction)
        critic.finish(MAZE_PAYOFF[junction][second])
        values[trial] = critic.weights
    return values


def maze_policy(trials: int = 100, rate: float = 0.2, seed: int = 0) -> Array:
    """Train a `SoftmaxActorCritic` on the maze.

    Parameters
    ----------
    trials
        Number of trials.
    rate
        Learning rate of the actor and the critic.
    seed
        Seed of the exploration.

    Returns
    -------
    ndarray
        The probability of a left turn at A, B and C before each trial, with shape (trials, 3).
    """
    features = Table(len(JUNCTIONS))
    agent = SoftmaxActorCritic(features, actions=2, actor_rate=rate, critic_rate=rate, seed=seed)
    left_probabilities = np.empty((trials, len(JUNCTIONS)))
    for trial in range(trials):
        for junction in JUNCTIONS:
            left_probabilities[trial, junction] = agent.compute_probabilities(junction)[LEFT]
        junction = (B, C)[agent.start(A)]
        agent.finish(MAZE_PAYOFF[junction][agent.step(0.0, junction)])
    return left_probabilities
