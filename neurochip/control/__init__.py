"""Temporal-difference and actor-critic learners. Each works on arrays, with no simulation."""

from neurochip.control.action_values import Sarsa
from neurochip.control.actor_critic import GaussianActorCritic, SoftmaxActorCritic
from neurochip.control.critic import Critic
from neurochip.control.delay_line import DelayLinePredictor
from neurochip.control.features import Features, Linear, RadialBasis, Table
from neurochip.control.tuner_baselines import FixedTuner, ImitationTuner, PITuner, RandomSearchTuner
from neurochip.control.tuners import ActorCriticTuner, TDTuner, Tuner

__all__ = [
    "ActorCriticTuner",
    "Critic",
    "DelayLinePredictor",
    "Features",
    "FixedTuner",
    "GaussianActorCritic",
    "ImitationTuner",
    "Linear",
    "PITuner",
    "RadialBasis",
    "RandomSearchTuner",
    "Sarsa",
    "SoftmaxActorCritic",
    "TDTuner",
    "Table",
    "Tuner",
]
