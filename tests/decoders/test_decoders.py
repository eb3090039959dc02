import functools

import numpy as np
import pytest
from scipy.io import loadmat
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import Ridge
from sklearn.model_selection import StratifiedKFold, cross_val_score
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.svm import SVR

from neurochip import decoders as d
from neurochip.common.errors import InputError, SettingError
from neurochip.decoders import ridge
from neurochip.decoders.history import HistoryMatrix
from neurochip.decoders.history_regression import HistoryRegression
from neurochip.decoders.ridge import DualRidge, PrimalRidge, split_folds

SMALL_SETTINGS = {"mlp": {"model__hidden_layer_sizes": (20,), "model__learning_rate_init": 0.02}}


@pytest.fixture(scope="module")
def fitted_decoder(population):
    """A function that returns a decoder fitted on 900 bins, and the next 300 bins' data."""
    counts, signal = population()

    @functools.cache
    def fit_to_arrays(name):
        decoder = d.make_decoder(name, **SMALL_SETTINGS.get(name, {}))
        return d.to_arrays(decoder.fit(counts[:900], signal[:900]))

    return lambda name: (d.from_arrays(fit_to_arrays(name)), counts[900:], signal[900:])


def simulate_trials(per_class=20, seed=0):
    random = np.random.default_rng(seed)
    labels = np.tile(np.arange(8), per_class)
    tuning = np.cos(labels[:, None] * np.pi / 4 - np.linspace(0, 6, 30))
    return random.poisson(5 * np.exp(0.8 * tuning)), np.array(list("abcdefgh"))[labels]


@pytest.mark.parametrize("stride", [1, 3])
def test_history_matrix_matches_explicit_matrix(stride):
    values = np.random.default_rng(0).normal(size=(40, 3))
    padded = np.vstack([np.zeros((20, 3)), values])
    expected = np.array(
        [
            padded[: 21 + t][::-1][: 4 * stride].reshape(4, stride, 3).sum(1).ravel()
            for t in range(40)
        ]
    )
    history = HistoryMatrix(values, 4, stride)
    for rows in (slice(0, 40), slice(0, 2), slice(17, 31)):
        assert history.get_rows(rows) == pytest.approx(expected[rows])
        assert history.compute_gram(rows) == pytest.approx(expected[rows].T @ expected[rows])


def test_cross_validation_matches_sklearn_ridge():
    rows, targets = np.hsplit(np.random.default_rng(0).normal(size=(50, 8)), [6])
    primal, cross = PrimalRidge.from_features(lambda part: rows[part], targets)
    error = -np.sum(targets**2)
    for fold in split_folds(50):
        model = Ridge(3.0, fit_intercept=False)
        model.fit(np.delete(rows[:, :4], fold, 0), np.delete(targets, fold, 0))
        error += np.sum((model.predict(rows[fold, :4]) - targets[fold]) ** 2)
    assert primal.cross_validate(cross, 3.0, [4]).error == pytest.approx(error)
    dual = DualRidge(rows[:, :1]).extend_features(rows[:, :4])
    assert dual.cross_validate(targets, 3.0).error == pytest.approx(error)
    assert dual.solve_weights(targets, 3.0, test_fold=4) == pytest.approx(model.coef_.T)


def test_primal_and_dual_ridge_give_equal_fits(population, monkeypatch):
    counts, signal = population(150)
    fits = []
    for primal_count in (8, 3, 0):  # of the 8 counts of taps
        monkeypatch.setattr(ridge, "count_primal_sizes", lambda *_, n=primal_count: n)
        fit = HistoryRegression(counts - counts.mean(axis=0), signal, None, None)
        weighted_fit = fit.cross_fit(signal, 2.0, 1 + signal[:, 0] ** 2)
        parts = [fit.taps, fit.stride, fit.penalty, *fit.cross_fit(signal), *weighted_fit]
        fits.append(np.concatenate([np.ravel(part) for part in parts]))
    assert fits[1] == pytest.approx(fits[0])
    assert fits[2] == pytest.approx(fits[0])


@pytest.mark.parametrize("network", [MLPRegressor, MLPClassifier])
def test_mlp_fit_propagates_keyboard_interrupt(network, monkeypatch):
    def raise_interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(network, "_backprop", raise_interrupt)
    with pytest.raises(KeyboardInterrupt):
        d.make_decoder(network()).fit(np.eye(20), np.arange(20) % 2)


@pytest.mark.parametrize("name", d.REGRESSORS)
def test_step_matches_predict_after_save_and_load(fitted_decoder, name, tmp_path):
    decoder, counts, _ = fitted_decoder(name)
    expected = decoder.predict(counts)
    stepped = [decoder.step(row) for row in counts[:100]]
    d.save_decoder(decoder, tmp_path / "decoder")
    loaded = d.load_decoder(tmp_path / "decoder")
    stepped += [loaded.step(row) for row in counts[100:]]
    assert np.array(stepped) == pytest.approx(expected, abs=1e-9)
    loaded.reset()
    assert loaded.step(counts[0]) == pytest.approx(expected[0])


@pytest.mark.parametrize("name", d.CLASSIFIERS)
@pytest.mark.parametrize("classes", ["ae", "abcdefgh"])
def test_loaded_classifier_matches_predict_and_exceeds_chance(name, classes, tmp_path):
    (train, labels), (test, truth) = (
        (counts[np.isin(labels, list(classes))], labels[np.isin(labels, list(classes))])
        for counts, labels in (simulate_trials(), simulate_trials(seed=1))
    )
    decoder = d.make_decoder(name).fit(train, labels)
    d.save_decoder(decoder, tmp_path / "decoder.npz")
    loaded = d.load_decoder(tmp_path / "decoder.npz")
    assert [loaded.step(row) for row in test] == decoder.predict(test).tolist()
    assert decoder.score(test, truth) > 1 / len(classes) + 0.4


@pytest.mark.parametrize("name", ["rbf", "moe"])
def test_local_model_outperforms_wiener_on_gaussian_tuning(fitted_decoder, name):
    local, counts, signal = fitted_decoder(name)
    assert local.score(counts, signal) > fitted_decoder("wiener")[0].score(counts, signal) + 0.05


@pytest.mark.parametrize("name", ["rbf", "moe"])
@pytest.mark.parametrize("shift", [0, 500])
def test_local_model_matches_wiener_on_linear_or_unrelated_counts(population, name, shift):
    counts, signal = population(tuning="linear")
    counts = np.roll(counts, shift, axis=0)
    local, wiener = (
        d.make_decoder(decoder_name)
        .fit(counts[:400], signal[:400])
        .score(counts[400:], signal[400:])
        for decoder_name in (name, "wiener")
    )
    assert local > wiener - 0.01
    assert local < 0.02 if shift else local > 0.7


def test_wiener_selects_longer_history_for_short_bins(population):
    counts, signal = population(8000, tuning="linear", smoothing_bins=80, gain=0.01)
    decoder = d.make_decoder("wiener").fit(counts, signal)
    assert decoder.taps_ * decoder.stride_ >= 40
    stepped = np.array([decoder.step(row) for row in counts[:300]])
    assert stepped == pytest.approx(decoder.predict(counts[:300]))


def test_wiener_decodes_more_than_max_units(population):
    counts, signal = population(600, unit_count=300, tuning="linear")
    decoder = d.make_decoder("wiener", taps=1, stride=1).fit(counts[:400], signal[:400])
    assert decoder.score(counts[400:], signal[400:]) > 0.9


def test_kalman_matches_filter_with_true_parameters():
    random = np.random.default_rng(0)
    state, tuning = np.zeros(4002), np.array([1.0, -0.5, 0.3])
    for time in range(1, len(state)):
        state[time] = 0.9 * state[time - 1] + random.normal()
    observed = state[2:, None] * tuning + random.normal(0, 2, (4000, 3))
    estimate, variance, expected = 0.0, 1.0, []
    for row in observed:
        prior = 0.81 * variance + 1
        variance = 1 / (1 / prior + tuning @ tuning / 4)
        estimate = 0.9 * estimate + variance * tuning @ (row - tuning * 0.9 * estimate) / 4
        expected.append(estimate)
    decoded = d.make_decoder("kalman", lag=2).fit(observed, state[:-2]).predict(observed)
    assert np.std(decoded[2:] - expected[:-2]) < 0.05 * np.std(expected)


@pytest.mark.parametrize("name", ["rbf", "moe", "wiener"])
def test_partial_fit_adapts_to_rotated_targets(fitted_decoder, name):
    decoder, counts, signal = fitted_decoder(name)
    rotated = signal @ [[0.7, -0.7], [0.7, 0.7]]
    before = decoder.score(counts, rotated)
    for _ in range(3):
        decoder.partial_fit(counts, rotated)
    assert decoder.score(counts, rotated) > before + 0.1


@pytest.mark.parametrize("name", ["rbf", "wiener", "kalman"])
def test_decoder_ignores_constant_columns(population, name):
    counts, signal = population(400)
    counts[:, 0], counts[:, 1], signal[:, 1] = 0, 7, 0.1
    decoder = d.make_decoder(name).fit(counts, signal)
    decoded = decoder.predict(counts)
    counts[:, :2] = 50
    assert decoder.predict(counts) == pytest.approx(decoded)
    assert decoded[:, 1] == pytest.approx(0.1)
    silent = d.make_decoder(name).fit(0 * counts, signal).predict(counts)
    assert silent == pytest.approx(np.tile(signal.mean(axis=0), (400, 1)))


def test_decoder_ignores_artifact_bin(population):
    counts, signal = population(2000, tuning="linear", gain=0.3)
    corrupted_counts = counts.copy()
    corrupted_counts[700] = 500
    clean, corrupted = (
        d.make_decoder("wiener").fit(c[:1500], signal[:1500]) for c in (counts, corrupted_counts)
    )
    assert (
        corrupted.score(counts[1500:], signal[1500:])
        > clean.score(counts[1500:], signal[1500:]) - 0.03
    )
    assert corrupted.step(corrupted_counts[700]) == pytest.approx(
        corrupted.predict(corrupted_counts[700:])[0]
    )


def test_user_estimator_supports_step_but_not_save(population, tmp_path):
    counts, signal = population(300)
    decoder = d.make_decoder(SVR(), taps=2).fit(counts, signal)
    assert [decoder.step(row) for row in counts[:5]] == pytest.approx(decoder.predict(counts[:5]))
    with pytest.raises(InputError, match="without pickle"):
        d.save_decoder(decoder, tmp_path / "decoder")


def test_input_errors_name_cause(fitted_decoder, tmp_path):
    decoder, counts, signal = fitted_decoder("wiener")
    nan_counts = counts.astype(float)
    nan_counts[7, 3] = np.nan
    (tmp_path / "notes.npz").write_text("not a decoder")
    for cause, call, *arguments in [
        ("X looks transposed", d.make_decoder("rbf").fit, counts.T, signal),
        ("y looks transposed", d.make_decoder("rbf").fit, counts, signal.T),
        ("both look transposed", d.make_decoder("rbf").fit, counts.T, signal.T),
        ("lengths differ", d.make_decoder("lvq").fit, counts, [0, 1] * 20),
        ("X has NaN.* row 7, column 3", d.make_decoder("rbf").fit, nan_counts, signal),
        ("y has NaN.* row 7", d.make_decoder("kalman").fit, counts, nan_counts[:, 3]),
        ("use rbf", d.make_decoder("lvq").fit, counts, signal[:, 0]),
        ("X looks transposed", decoder.predict, counts.T),
        ("each of 16 units", decoder.step, counts[0, :5]),
        ("NaN.* column 3", decoder.step, nan_counts[7]),
        ("not written by save_decoder", d.load_decoder, tmp_path / "notes.npz"),
    ]:
        with pytest.raises(InputError, match=cause):
            call(*arguments)
    assert decoder.step(counts[0]) == pytest.approx(decoder.predict(counts)[0])
    with pytest.raises(SettingError, match="rbf, moe"):
        d.make_decoder("rfb")


def test_local_models_decode_wu_velocity(real_data):
    train, test = (loadmat(real_data / f"wu/midterm_{part}.mat") for part in ("train", "test"))
    for name in ("rbf", "moe"):
        decoder = d.make_decoder(name).fit(train["rate"], train["kin"][:, 2:])
        assert decoder.score(test["rate"], test["kin"][:, 2:]) >= 0.75


def test_rbf_decodes_reach95_velocity(real_data):
    data = loadmat(real_data / "reach95/contdata95.mat")
    counts, velocity, split = data["Y"], data["X"][:, 2:], 25_130
    decoder = d.make_decoder("rbf").fit(counts[:split], velocity[:split])
    assert decoder.score(counts[split:], velocity[split:]) >= 0.95


def test_lvq_accuracy_matches_shrinkage_lda(real_data):
    data = loadmat(real_data / "hatsopoulos/Dataset1.mat")
    split = StratifiedKFold(5, shuffle=True, random_state=0)
    lvq, lda = (
        cross_val_score(model, data["R"].T, data["direction"].ravel(), cv=split).mean()
        for model in (d.make_decoder("lvq"), LinearDiscriminantAnalysis("lsqr", "auto"))
    )
    assert lvq >= lda - 0.01
