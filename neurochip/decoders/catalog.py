"""Creates decoders by name, and scikit-learn's networks with the textbook learning rules."""

from collections.abc import Callable
from typing import Any

from sklearn.base import BaseEstimator, clone, is_classifier
from sklearn.linear_model import Perceptron
from sklearn.neural_network import MLPRegressor

from neurochip.common.errors import SettingError
from neurochip.common.user_function import is_function_reference, load_user_function
from neurochip.decoders.bin_decoder import BinDecoder, HistoryDecoder
from neurochip.decoders.kalman import KalmanDecoder
from neurochip.decoders.local_decoder import LocalDecoder
from neurochip.decoders.mixture import MixtureOfExperts
from neurochip.decoders.rbf import RBFNetwork
from neurochip.decoders.trial_decoder import LVQDecoder, TrialDecoder
from neurochip.decoders.wiener import WienerDecoder


def perceptron(learning_rate: float = 0.5, *, epochs: int = 50, seed: int = 0) -> Perceptron:
    """Create a perceptron, whose output is +1 if w.u > mu and otherwise -1.

    With the error e = target - output, the rule is dw = eps e u and dmu = -eps e. The threshold
    mu is minus `intercept_`. An error is 2 or -2, so scikit-learn's step size is 2 eps.

    Parameters
    ----------
    learning_rate
        The step size eps.
    epochs
        The number of passes over the training rows.
    seed
        Determines the order of the rows.

    Returns
    -------
    Perceptron
        An unfitted scikit-learn classifier.
    """
    return Perceptron(eta0=2 * learning_rate, max_iter=epochs, tol=None, random_state=seed)


def sigmoid_network(
    hidden: tuple[int, ...] = (16,), seed: int = 0, **settings: Any
) -> MLPRegressor:
    """Create a backpropagation network of units 1 / (1 + exp(-a)), with a linear output.

    There is no steepness parameter beta, since it would only rescale the weights.

    Parameters
    ----------
    hidden
        The number of units in each hidden layer.
    seed
        Determines the initial weights and the order of the rows.
    **settings
        Other parameters of `MLPRegressor`.

    Returns
    -------
    MLPRegressor
        An unfitted scikit-learn regressor.
    """
    # Training starts on a plateau, where scikit-learn's default stopping rule would end it.
    defaults = {"learning_rate_init": 0.02, "max_iter": 2000, "n_iter_no_change": 100, "tol": 1e-6}
    return MLPRegressor(
        hidden_layer_sizes=hidden, activation="logistic", random_state=seed, **defaults | settings
    )


_REGRESSORS: dict[str, Callable[[], BinDecoder]] = {
    "rbf": lambda: LocalDecoder(RBFNetwork(normalised=True)),
    "moe": lambda: LocalDecoder(
        MixtureOfExperts(expert_inputs=8, training="hybrid", default_rule=True)
    ),
    # Early stopping holds out random bins whose neighbors are trained on, so it stops too late.
    # Weight decay compensates.
    "mlp": lambda: HistoryDecoder(
        MLPRegressor(hidden_layer_sizes=(400,), alpha=1.0, early_stopping=True, random_state=0)
    ),
    "wiener": WienerDecoder,
    "kalman": KalmanDecoder,
}
_CLASSIFIERS: dict[str, Callable[[], TrialDecoder]] = {
    "lvq": LVQDecoder,
    "perceptron": lambda: TrialDecoder(perceptron()),
    "lda": TrialDecoder,
}
REGRESSORS, CLASSIFIERS = tuple(_REGRESSORS), tuple(_CLASSIFIERS)


def make_decoder(name: Any, **settings: Any) -> Any:
    """Create an unfitted decoder of raw counts.

    Parameters
    ----------
    name
        One of `REGRESSORS` or `CLASSIFIERS`, or any scikit-learn estimator. An estimator is cloned
        and wrapped, to receive z-scored counts and, if it is a regressor, their history.
    **settings
        Parameters of the decoder, such as `taps=5` or `model__n_units=50`.

    Returns
    -------
    decoder
        A scikit-learn estimator that also has `step`.

    Raises
    ------
    SettingError
        If `name` or a key of `settings` is unknown.
    """
    if isinstance(name, BinDecoder | TrialDecoder):
        decoder = clone(name)
    elif isinstance(name, BaseEstimator):
        decoder = TrialDecoder(clone(name)) if is_classifier(name) else HistoryDecoder(clone(name))
    elif name in REGRESSORS + CLASSIFIERS:
        decoder = (_REGRESSORS | _CLASSIFIERS)[name]()
    else:
        hint = f"use one of: {', '.join(REGRESSORS + CLASSIFIERS)}; or a scikit-learn estimator"
        raise SettingError("decoder", name, hint)
    for key in settings.keys() - (names := decoder.get_params()).keys():
        raise SettingError(key, settings[key], f"the settings are {', '.join(names)}")
    return decoder.set_params(**settings)


def create_named_decoder(name: str, key: str = "decoder") -> Any:
    """Return an unfitted decoder for a built-in name or `file.py:function`; errors name `key`."""
    if not is_function_reference(name):
        return make_decoder(name)
    with load_user_function(key, name) as (create_estimator, _):
        if not isinstance(estimator := create_estimator(), BaseEstimator):
            hint = f"it returned {type(estimator).__name__}; return a scikit-learn estimator"
            raise SettingError(key, name, hint)
        decoder = make_decoder(estimator)
    # With an unseeded estimator, a run could be neither repeated nor resumed.
    unseeded = [k for k, v in decoder.get_params().items() if "random_state" in k and v is None]
    return decoder.set_params(**dict.fromkeys(unseeded, 0))
