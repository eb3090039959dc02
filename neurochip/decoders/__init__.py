"""Decoders of spike counts, and the local models that they use, as scikit-learn estimators."""

from neurochip.decoders.bin_decoder import HistoryDecoder
from neurochip.decoders.catalog import (
    CLASSIFIERS,
    REGRESSORS,
    make_decoder,
    perceptron,
    sigmoid_network,
)
from neurochip.decoders.kalman import KalmanDecoder
from neurochip.decoders.local_decoder import LocalDecoder
from neurochip.decoders.localisers import ART, SOM, OnlineKMeans, WinnerTakeAll, select_winner
from neurochip.decoders.lvq import LVQ
from neurochip.decoders.mixture import MixtureOfExperts
from neurochip.decoders.rbf import RBFNetwork, Rule
from neurochip.decoders.storage import from_arrays, load_decoder, save_decoder, to_arrays
from neurochip.decoders.trial_decoder import LVQDecoder, TrialDecoder
from neurochip.decoders.wiener import WienerDecoder

__all__ = [
    "ART",
    "CLASSIFIERS",
    "LVQ",
    "REGRESSORS",
    "SOM",
    "HistoryDecoder",
    "KalmanDecoder",
    "LVQDecoder",
    "LocalDecoder",
    "MixtureOfExperts",
    "OnlineKMeans",
    "RBFNetwork",
    "Rule",
    "TrialDecoder",
    "WienerDecoder",
    "WinnerTakeAll",
    "from_arrays",
    "load_decoder",
    "make_decoder",
    "perceptron",
    "save_decoder",
    "select_winner",
    "sigmoid_network",
    "to_arrays",
]
