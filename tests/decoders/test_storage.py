"""A loaded estimator continues training exactly as the one that was saved."""

import json

import numpy as np
import pytest
from sklearn.cluster import MiniBatchKMeans
from sklearn.neural_network import MLPRegressor

from neurochip import decoders
from neurochip.common.errors import InputError

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

SMALL_MLP = {
    "model__early_stopping": False,
    "model__hidden_layer_sizes": (8,),
    "model__max_iter": 20,
}
REGRESSOR_FACTORIES = {
    "mlp": lambda: decoders.make_decoder("mlp", **SMALL_MLP),
    "mlp-sgd": lambda: decoders.make_decoder(
        "mlp", **SMALL_MLP, model__solver="sgd", model__learning_rate="invscaling"
    ),
    "sigmoid-network": lambda: decoders.sigmoid_network(max_iter=20),
    "mlp-generator": lambda: MLPRegressor(
        hidden_layer_sizes=4, max_iter=5, batch_size=8, random_state=np.random.RandomState(0)
    ),
    "rbf": lambda: decoders.make_decoder("rbf", taps=2, stride=1),
    "moe": lambda: decoders.make_decoder("moe", taps=2, stride=1),
    "wiener": lambda: decoders.make_decoder("wiener", taps=2, stride=1),
    "rbf-network": decoders.RBFNetwork,
    "mixture": decoders.MixtureOfExperts,
    "art": decoders.ART,
    "som": decoders.SOM,
    "online-k-means": decoders.OnlineKMeans,
    "winner-take-all": decoders.WinnerTakeAll,
    "mini-batch-k-means": lambda: MiniBatchKMeans(20, random_state=0, reassignment_ratio=0.5),
}
CLASSIFIER_FACTORIES = {
    "lvq": lambda: decoders.make_decoder("lvq"),
    "perceptron": lambda: decoders.make_decoder("perceptron"),
}
FACTORIES = REGRESSOR_FACTORIES | CLASSIFIER_FACTORIES


def create_training_data(has_labels=False):
    generator = np.random.default_rng(0)
    signal = np.sin(np.arange(300)[:, None] / [7, 11])
    counts = generator.poisson(np.exp(1 + signal @ generator.normal(0, 0.5, (2, 6))))
    return counts.astype(float), (signal > 0).sum(axis=1) if has_labels else signal


@pytest.mark.parametrize("name", FACTORIES)
def test_loaded_estimator_continues_partial_fit_exactly(name, tmp_path):
    counts, targets = create_training_data(has_labels=name in CLASSIFIER_FACTORIES)
    original = FACTORIES[name]().fit(counts[:200], targets[:200])
    for rows in (slice(200, 250), slice(250, 300)):
        decoders.save_decoder(original, tmp_path / "decoder.npz")
        loaded = decoders.load_decoder(tmp_path / "decoder.npz")
        for estimator in (original, loaded):
            estimator.partial_fit(counts[rows], targets[rows])
        np.testing.assert_array_equal(loaded.predict(counts), original.predict(counts))
        np.testing.assert_equal(decoders.to_arrays(loaded), decoders.to_arrays(original))


def replace_description(arrays, version, description=None):
    description = description or json.loads(arrays["description"].tobytes())[1]
    text = json.dumps([version, description])
    return arrays | {"description": np.frombuffer(text.encode(), np.uint8)}


def test_format_1_loads_without_optimizer_state():
    counts, targets = create_training_data()
    original = FACTORIES["mlp"]().fit(counts, targets)
    del original.model_._optimizer
    loaded = decoders.from_arrays(replace_description(decoders.to_arrays(original), 1))
    np.testing.assert_array_equal(loaded.predict(counts), original.predict(counts))
    loaded.partial_fit(counts[:5], targets[:5])
    assert not np.array_equal(loaded.predict(counts), original.predict(counts))


def test_unknown_format_and_unlisted_class_are_rejected(tmp_path):
    with pytest.raises(InputError, match="format 3"):
        decoders.from_arrays(replace_description({}, 3, ["list", []]))
    np.savez(tmp_path / "decoder.npz", **replace_description({}, 2, ["Path", ["dict", []]]))
    with pytest.raises(InputError, match="not written by save_decoder"):
        decoders.load_decoder(tmp_path / "decoder.npz")
