"""Muscles, the wrist, tasks and their scores, all usable without a simulation."""

from neurochip.body.settings import Body, MuscleAction
from neurochip.body.task import TRIAL, Task, TrialStage
from neurochip.body.task_settings import CenterOut, RateReward, TaskSettings, TorqueTargets
from neurochip.body.wrist import Wrist

__all__ = [
    "TRIAL",
    "Body",
    "CenterOut",
    "MuscleAction",
    "RateReward",
    "Task",
    "TaskSettings",
    "TorqueTargets",
    "TrialStage",
    "Wrist",
]
