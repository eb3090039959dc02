"""Stores estimators as arrays and one JSON text. Loading creates only the classes listed here.

Files contain the names of those classes and of all their attributes, so neither can be renamed.
"""

import io
import json
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.cluster import KMeans, MiniBatchKMeans
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LinearRegression, Perceptron, Ridge
from sklearn.neural_network import MLPRegressor
from sklearn.neural_network._stochastic_optimizers import AdamOptimizer, SGDOptimizer

from neurochip.common.atomic import write_atomically
from neurochip.common.errors import InputError
from neurochip.common.paths import expand_user_path
from neurochip.decoders.bin_decoder import HistoryDecoder
from neurochip.decoders.kalman import KalmanDecoder
from neurochip.decoders.local_decoder import LocalDecoder
from neurochip.decoders.local_units import LocalUnits
from neurochip.decoders.localisers import ART, SOM, OnlineKMeans, WinnerTakeAll
from neurochip.decoders.lvq import LVQ
from neurochip.decoders.mixture import MixtureOfExperts
from neurochip.decoders.rbf import RBFNetwork, Rule
from neurochip.decoders.trial_decoder import LVQDecoder, TrialDecoder
from neurochip.decoders.wiener import WienerDecoder

FORMAT_VERSION = 2  # format 1 is the same without the state of an MLPRegressor's optimizer
_CLASSES = {
    kind.__name__: kind
    for kind in (
        *(HistoryDecoder, KalmanDecoder, LocalDecoder, LVQDecoder, TrialDecoder, WienerDecoder),
        *(ART, SOM, OnlineKMeans, WinnerTakeAll, LVQ, MixtureOfExperts, RBFNetwork),
        *(LocalUnits, Rule, KMeans, MiniBatchKMeans, MLPRegressor, AdamOptimizer, SGDOptimizer),
        *(LinearDiscriminantAnalysis, LinearRegression, Perceptron, Ridge),
    )
}
# scikit-learn creates these again at the start of each `partial_fit`.
_TRANSIENT_ATTRIBUTES = {MLPRegressor: {"_random_state"}, Perceptron: {"_loss_function_"}}


def to_arrays(estimator: Any) -> dict[str, NDArray]:
    """Copy an estimator's parameters and state, including the history of `step`.

    Parameters
    ----------
    estimator
        An estimator of this package, or one of the supported scikit-learn classes.

    Returns
    -------
    arrays
        Arrays by name, none of which holds objects.

    Raises
    ------
    InputError
        If `estimator` contains an object of an unsupported class.
    """
    arrays: dict[str, NDArray] = {}
    description = json.dumps([FORMAT_VERSION, _encode_value(estimator, arrays)])
    return arrays | {"description": np.frombuffer(description.encode(), dtype=np.uint8)}


def is_storable(estimator: Any) -> bool:
    """Return whether `estimator` consists only of supported classes, and so has no user code."""
    try:
        _encode_value(estimator, {})
    except InputError:
        return False
    return True


def from_arrays(arrays: Mapping[str, NDArray]) -> Any:
    """Rebuild an estimator.

    Parameters
    ----------
    arrays
        A result of `to_arrays`.

    Returns
    -------
    estimator
        An estimator with the stored parameters and state.

    Raises
    ------
    InputError
        If the arrays have an unsupported format version.
    """
    version, description = json.loads(arrays["description"].tobytes())
    if version not in range(1, FORMAT_VERSION + 1):
        raise InputError(
            f"The decoder was saved in format {version}; this version reads 1 to {FORMAT_VERSION}."
        )
    return _decode_value(description, arrays)


def save_decoder(estimator: Any, path: Path | str) -> None:
    """Write an estimator to an .npz file, without pickle.

    Parameters
    ----------
    estimator
        An estimator of this package, or one of the supported scikit-learn classes.
    path
        The file to write. An existing file is replaced atomically.

    Raises
    ------
    InputError
        If `estimator` contains an object of an unsupported class; use joblib for that.
    """
    content = io.BytesIO()
    arrays: dict[str, Any] = to_arrays(estimator)
    np.savez(content, **arrays)
    write_atomically(expand_user_path(path), content.getvalue())


def load_decoder(path: Path | str) -> Any:
    """Read an estimator from a file. No code from the file is run.

    Parameters
    ----------
    path
        A file written by `save_decoder`.

    Returns
    -------
    estimator
        An estimator with the stored parameters and state.

    Raises
    ------
    InputError
        If the file is corrupt, was not written by `save_decoder`, or has a newer format.
    """
    try:
        with expand_user_path(path).open("rb") as file, np.lib.npyio.NpzFile(file) as arrays:
            return from_arrays(arrays)
    except InputError:
        raise
    except KeyError, TypeError, ValueError, EOFError, zipfile.BadZipFile:
        raise InputError(f"'{path}' is damaged, or was not written by save_decoder.") from None


def _encode_value(value: Any, arrays: dict[str, NDArray]) -> Any:
    type_name = type(value).__name__
    if isinstance(value, np.generic):
        return value.item()
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, np.ndarray) and value.dtype == object:
        return ["objects", _encode_value(value.tolist(), arrays)]
    if isinstance(value, np.ndarray):
        name = f"array_{len(arrays)}"
        arrays[name] = value.copy(order="K")
        return ["array", name]
    if type(value) in (list, tuple):
        return [type_name, [_encode_value(item, arrays) for item in value]]
    if type(value) is dict:
        return [type_name, _encode_value(list(value.items()), arrays)]
    if _CLASSES.get(type_name) is type(value):
        transient = _TRANSIENT_ATTRIBUTES.get(type(value), ())
        state = {name: item for name, item in vars(value).items() if name not in transient}
        return [type_name, _encode_value(state, arrays)]
    if type(value) is np.random.RandomState:
        return [type_name, _encode_value(value.get_state(), arrays)]
    raise InputError(
        f"A {type_name} cannot be saved without pickle. Use joblib.dump for this decoder."
    )


def _decode_value(encoded: Any, arrays: Mapping[str, NDArray]) -> Any:
    if not isinstance(encoded, list):
        return encoded
    type_name, content = encoded
    if type_name == "array":
        return np.array(arrays[content])
    if type_name in ("list", "tuple"):
        items = [_decode_value(item, arrays) for item in content]
        return items if type_name == "list" else tuple(items)
    state = _decode_value(content, arrays)
    if type_name == "objects":
        return np.array(state, dtype=object)
    if type_name == "dict":
        return dict(state)
    if type_name == "RandomState":
        generator = np.random.RandomState()
        generator.set_state(state)
        return generator
    instance: Any = object.__new__(_CLASSES[type_name])
    vars(instance).update(state)
    return instance
