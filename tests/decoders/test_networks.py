import copy

import numpy as np
import pytest
from scipy.special import expit, softmax
from sklearn.cluster import KMeans

from neurochip import decoders as d
from neurochip.decoders.local_units import LocalUnits

RANDOM = np.random.default_rng(0)
POINTS = RANDOM.uniform(-2, 2, (900, 2))
TARGETS = np.sin(2 * POINTS[:, 0]) + np.abs(POINTS[:, 1])
TRAIN, TEST = slice(0, 600), slice(600, None)
CORNERS = np.array([[0, 0], [0, 1], [1, 0], [1, 1]], dtype=float)


def create_random_units(gate, terms):
    random = np.random.default_rng(1)
    return LocalUnits(
        gate,
        centres=random.normal(size=(4, 3)),
        spreads=random.uniform(1, 2, 4),
        offsets=random.normal(size=4),
        attention=(random.random((4, 3)) < 0.8).astype(float),
        experts=random.normal(size=(4, terms, 2)),
        default=random.normal(size=(4, 2)),
    )


def compute_numerical_gradient(compute_loss, array):
    slopes = np.empty_like(array)
    for index in np.ndindex(array.shape):
        value, losses = array[index], []
        for array[index] in (value + 1e-6, value - 1e-6):
            losses.append(compute_loss())
        array[index], slopes[index] = value, (losses[0] - losses[1]) / 2e-6
    return slopes


@pytest.mark.parametrize("terms", [1, 3])
@pytest.mark.parametrize(
    ("gate", "noise"),
    [("plain", None), ("radial", None), ("radial", 0.7), ("softmax", None), ("softmax", 0.7)],
)
def test_local_units_match_finite_differences_and_batch_output(gate, noise, terms):
    units = create_random_units(gate, terms)
    rows, targets = np.hsplit(np.random.default_rng(2).normal(size=(6, 5)), [3])
    loss, gradient = units.compute_loss_and_gradient(rows, targets, noise)
    assert len(gradient) == 4
    for name, slopes in gradient.items():
        expected = compute_numerical_gradient(
            lambda: units.compute_loss_and_gradient(rows, targets, noise)[0], getattr(units, name)
        )
        assert slopes == pytest.approx(expected, abs=1e-6), name
    if noise is None:
        assert loss == pytest.approx(0.5 * np.sum((targets - units.predict(rows)) ** 2))
    assert units.predict_row(rows[0].copy()) == pytest.approx(units.predict(rows)[0])


def test_supervised_rbf_update_matches_formula():
    network = d.RBFNetwork.from_rules(
        [d.Rule({0: 1.0}, then=2.0, spread=0.5)], 1, training="supervised", learning_rate=0.1
    )
    units, p = network.partial_fit([[1.5]], [3.0]).units_, np.exp(-0.5)
    step = 0.1 * (3 - 2 * p) * p
    assert units.experts.item() == pytest.approx(2 + step)
    assert units.centres.item() == pytest.approx(1 + step * 2 * 0.5 / 0.5**2)
    assert units.spreads.item() == pytest.approx(0.5 + step * 2 * 0.5**2 / 0.5**3)


@pytest.mark.parametrize("competitive", [False, True])
def test_mixture_update_matches_formula(competitive):
    model = d.MixtureOfExperts(3, gate="softmax", competitive=competitive, learning_rate=0.05)
    old = copy.deepcopy(model.partial_fit(POINTS[:50], TARGETS[:50]).units_)
    x, r = np.array([0.3, -0.2]), 1.0 - old.default[0, 0]
    g, w = softmax(old.centres @ x + old.offsets), old.experts[:, :, 0] @ [1, *x]
    f, y = softmax(np.log(g) - 0.5 * (r - w) ** 2), g @ w
    experts, gate = ((r - w) * f, f - g) if competitive else ((r - y) * g, (r - y) * (w - y) * g)
    new = model.partial_fit([x], [1.0]).units_
    assert (new.experts - old.experts)[:, :, 0] == pytest.approx(0.05 * np.outer(experts, [1, *x]))
    assert new.centres - old.centres == pytest.approx(0.05 * np.outer(gate, x))


@pytest.mark.parametrize(
    "localiser",
    [KMeans(25, random_state=0), d.OnlineKMeans(25), d.ART(0.7), d.SOM((5, 5))],
    ids=lambda localiser: type(localiser).__name__,
)
@pytest.mark.parametrize("kind", [d.RBFNetwork, d.MixtureOfExperts])
def test_local_model_accepts_any_localizer(kind, localiser):
    model = kind(localiser=localiser, training="hybrid").fit(POINTS[TRAIN], TARGETS[TRAIN])
    assert model.score(POINTS[TEST], TARGETS[TEST]) > 0.95


@pytest.mark.parametrize(
    "model",
    [
        d.RBFNetwork(6),
        d.RBFNetwork(6, normalised=True),
        d.MixtureOfExperts(4),
        d.MixtureOfExperts(4, gate="softmax"),
    ],
)
def test_supervised_training_outperforms_hybrid(model):
    hybrid, supervised = (
        model.set_params(training=training)
        .fit(POINTS[TRAIN], TARGETS[TRAIN])
        .score(POINTS[TEST], TARGETS[TEST])
        for training in ("hybrid", "supervised")
    )
    assert 1 - supervised < 0.75 * (1 - hybrid)


def test_competitive_experts_fit_slopes_of_absolute_value():
    x = POINTS[:, :1]
    model = d.MixtureOfExperts(2, gate="softmax", competitive=True).fit(x, np.abs(x[:, 0]))
    assert np.sort(model.units_.experts[:, 1, 0]) == pytest.approx([-1, 1], abs=0.03)


def test_competitive_rbf_units_fit_levels_of_step_function():
    x = POINTS[:, :1]
    model = d.RBFNetwork(2, competitive=True, training="supervised", default_rule=False)
    units = model.fit(x, np.sign(x[:, 0] - 0.5)).units_
    assert np.sort(units.experts.ravel() + units.default[0]) == pytest.approx([-1, 1], abs=0.03)


def test_classic_spread_gives_half_activity_at_farthest_member():
    model = d.RBFNetwork(2, spread="classic").fit([[-1], [0], [1], [18], [20], [22]], range(6))
    assert model.compute_activity([[1], [22]]).max(axis=1) == pytest.approx([0.5, 0.5])


def test_default_rule_extrapolates_linearly():
    bump = 3 * POINTS[:, 0] + np.exp(-(POINTS**2).sum(axis=1) / 0.2)
    predictions = [
        d.RBFNetwork(30, spread=0.4, default_rule=rule).fit(POINTS, bump).predict([[20, 0]])[0]
        for rule in (True, False)
    ]
    assert predictions == pytest.approx([60, 0], abs=1)


def test_rules_predict_before_fit_and_are_refined_by_fit():
    rule = d.Rule([{0: 1.0, 1: -1.0}, {2: 5.0}], then=0.1, spread=0.3)
    network = d.RBFNetwork.from_rules([rule], 3)
    assert network.predict([[1, -1, -7], [9, 9, 5], [1, 1, 0]]) == pytest.approx(
        [0.1, 0.1, 0], abs=1e-6
    )
    model = d.RBFNetwork(0, rules=[d.Rule({0: 0.7}, then=1.0)], training="supervised")
    units = model.fit(POINTS, 2 * np.exp(-((POINTS[:, 0] - 0.3) ** 2) / (2 * 0.5**2))).units_
    parameters = [units.centres[0, 0], units.spreads[0], units.experts.item()]
    assert parameters == pytest.approx([0.3, 0.5, 2], abs=0.03)


def test_perceptron_matches_formula_and_learns_and_but_not_xor():
    model = d.perceptron(0.1).partial_fit([[1.0, 2.0]], [1], classes=[-1, 1])
    assert [*model.coef_[0], -model.intercept_[0]] == pytest.approx([0.2, 0.4, -0.2])
    and_labels, xor_labels = [-1, -1, -1, 1], [-1, 1, 1, -1]
    assert d.perceptron().fit(CORNERS, and_labels).score(CORNERS, and_labels) == 1
    assert d.perceptron().fit(CORNERS, xor_labels).score(CORNERS, xor_labels) <= 0.75


@pytest.mark.parametrize("seed", range(3))
def test_sigmoid_network_learns_xor(seed):
    assert d.sigmoid_network(seed=seed).fit(CORNERS, [0, 1, 1, 0]).predict(
        CORNERS
    ) == pytest.approx([0, 1, 1, 0], abs=0.1)


def test_backpropagation_matches_finite_differences():
    sgd_settings = {"solver": "sgd", "momentum": 0.0, "alpha": 0.0, "learning_rate_init": 0.1}
    network = d.sigmoid_network((3,), **sgd_settings).partial_fit(POINTS[:5], TARGETS[:5])
    (first, second), (bias, offset) = copy.deepcopy((network.coefs_, network.intercepts_))

    def compute_loss():
        output = expit(POINTS[:5] @ first + bias) @ second + offset
        return 0.5 * np.mean((output[:, 0] - TARGETS[:5]) ** 2)

    network.partial_fit(POINTS[:5], TARGETS[:5])
    for old, new in zip((first, second), network.coefs_, strict=True):
        assert (old - new) / 0.1 == pytest.approx(
            compute_numerical_gradient(compute_loss, old), abs=1e-6
        )
