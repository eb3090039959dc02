import importlib
import time
from concurrent.futures import Future

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge
from sklearn.neighbors import KNeighborsRegressor
from typer.testing import CliRunner

from neurochip.cli.compare import compare_app
from neurochip.common.errors import InputError
from neurochip.common.worker_pool import WorkerPool
from neurochip.decoders import make_decoder, training
from neurochip.decoders.bin_decoder import fit_decoders
from neurochip.decoders.history_regression import HistoryRegression
from neurochip.protocol.compare_decoders import compare_decoders


def run_command(*arguments):
    arguments = ["decoders", *map(str, arguments)]
    return CliRunner().invoke(compare_app, arguments, catch_exceptions=False).stdout


def test_fold_predictions_ignore_test_targets(population):
    counts, signal = population(600)
    changed = signal.copy()
    changed[195:405] = signal[195:405][::-1] * 5  # the middle fold, and the bins beside it
    first, second = (
        compare_decoders(counts, targets, ["wiener"], folds=3).results["wiener"].predicted
        for targets in (signal, changed)
    )
    assert np.array_equal(first[200:400], second[200:400])
    assert not np.allclose(first[:200], second[:200])


def test_shared_fit_matches_separate_fits(population):
    counts, signal = population(400)
    names = {name: name for name in ("rbf", "moe", "wiener", "kalman")}
    names["short"] = make_decoder("rbf", taps=2)
    comparison = compare_decoders(counts, signal, names, folds=2, jobs=1)
    train, test, _ = comparison.splits[0]
    for label, name in names.items():
        result, separate = comparison.results[label], make_decoder(name)
        separate.fit(counts[train], signal[train])
        assert np.array_equal(result.predicted[test], separate.predict(counts[test]))
        separate.fit(counts[train[-90:]], signal[train[-90:]])
        assert result.by_training_fraction[0.5][0] == separate.score(counts[test], signal[test])


def test_fit_time_includes_shared_steps(population, monkeypatch):
    searches = []
    monkeypatch.setattr(time, "perf_counter", lambda: float(len(searches)))  # 1 s a search
    monkeypatch.setattr(
        training, "HistoryRegression", lambda *a: searches.append(a) or HistoryRegression(*a)
    )
    decoders = map(make_decoder, ["rbf", "kalman", "wiener", "moe"])
    counts, signal = population(100)
    assert list(fit_decoders(decoders, counts.astype(float), signal)) == [1, 0, 1, 1]
    assert len(searches) == 1


def test_worker_scores_match_local_and_user_decoder_stays_local(population, monkeypatch):
    local_fit_sizes = []

    class UserRidge(Ridge):
        def fit(self, X, y):
            local_fit_sizes.append(len(X))
            return super().fit(X, y)

    counts, signal = population(200)
    decoders = {"rbf": "rbf", "wiener": "wiener", "user": UserRidge()}
    with WorkerPool("neurochip.protocol.compare_decoders.fitting", jobs=2) as pool:
        # This process would otherwise finish everything before the other had started.
        monkeypatch.setattr(Future, "cancel", lambda _: False)
        parallel = compare_decoders(counts, signal, decoders, folds=2, jobs=pool)
    assert len(local_fit_sizes) == 6
    serial = compare_decoders(counts, signal, decoders, folds=2, jobs=1)
    for name, result in serial.results.items():
        assert np.array_equal(result.predicted, parallel.results[name].predicted)
        for curve in ("by_training_fraction", "by_lost_fraction", "by_drift_sd", "shuffled"):
            assert getattr(result, curve) == getattr(parallel.results[name], curve)


def test_folds_prevent_leakage_to_nearest_neighbor_model(population):
    counts, signal = population(600, smoothing_bins=8)
    unrelated = population(600, smoothing_bins=8, seed=1)[1]
    decoders = {"memory": make_decoder(KNeighborsRegressor(1), stride=4)}
    assert compare_decoders(counts, unrelated, decoders).results["memory"].score[0] < 0
    assert compare_decoders(counts, signal, ["wiener"]).results["wiener"].score[0] > 0.3


def test_command_scores_decrease_with_perturbation(population, tmp_path):
    counts, signal = population(600, tuning="linear")
    table = pd.DataFrame(counts).add_prefix("unit").assign(vx=signal[:, 0])
    table["<b>$vy_{$</b>"] = signal[:, 1]
    table.to_csv(tmp_path / "a.csv")
    arguments = [tmp_path / "a.csv", "--out", tmp_path / "out"]
    output = run_command(*arguments, "--folds", 2, "--decoder", "moe,wiener")
    assert "16 units in 600 bins" in output
    results = pd.read_csv(tmp_path / "out/results.csv", index_col="decoder")
    assert (results.r2 > 0.7).all()
    assert (results.r2_low < results.r2).all()
    assert (results.shuffled < 0.05).all()
    curves = pd.read_csv(tmp_path / "out/curves.csv").set_index(["decoder", "varied", "level"]).r2
    assert curves["wiener", "lost_share", 0.5] < curves["wiener", "lost_share", 0.0] - 0.1
    assert curves["wiener", "drift_sd", 0.5] < curves["wiener", "drift_sd", 0.0] - 0.05
    assert curves["wiener", "training_share", 0.125] < curves["wiener", "training_share", 1.0]
    page = (tmp_path / "out/report.html").read_text()
    assert page.count("<img") == 4
    assert "<b>$vy" not in page
    with pytest.raises(InputError, match="never overwritten"):
        run_command(*arguments)


def test_command_scores_class_sorted_trials_by_accuracy(tmp_path):
    labels = np.repeat([0, 90, 180], 12)
    rates = 5 + 4 * np.cos(np.radians(labels)[:, None] - np.arange(10))
    np.savez(tmp_path / "a.npz", counts=np.random.default_rng(0).poisson(rates), angle=labels)
    assert "36 trials" in run_command(tmp_path / "a.npz", "--out", tmp_path / "out")
    results = pd.read_csv(tmp_path / "out/results.csv", index_col="decoder")
    assert results.accuracy["lvq"] > 0.9
    assert results.shuffled["lvq"] < 0.6


def test_invalid_arguments_raise_with_cause(population):
    counts, signal = population(200)
    for cause, arguments in [
        ("transposed", (counts.T, signal)),
        ("too few", (counts[:50], signal[:50])),
        ("is constant", (counts, np.full(200, 0.5))),
        ("use rbf", (counts, signal, ["lvq", "rbf"])),
        ("'LEFT' and 'left' differ only in spelling", (counts, ["left", "LEFT", "up", "up"] * 50)),
        ("'b' has 1", (counts, ["a"] * 199 + ["b"])),
    ]:
        with pytest.raises(InputError, match=cause):
            compare_decoders(*arguments)
    with_leak = compare_decoders(np.column_stack([counts, signal[:, 0]]), signal, ["kalman"])
    assert "Unit 17 is nearly a copy" in with_leak.notes[0]


def test_decoder_function_matches_its_estimator(population, tmp_path, monkeypatch):
    source = "from sklearn.linear_model import Ridge\ndef create_ridge(): return Ridge(50)\n"
    (tmp_path / "ridge_factory.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    function = importlib.import_module("ridge_factory").create_ridge
    by_function, by_estimator = (
        compare_decoders(*population(200), decoders, folds=2, jobs=1).results
        for decoders in ([function], {"ridge": Ridge(50)})
    )
    assert by_function["ridge_factory.py:create_ridge"].scores == by_estimator["ridge"].scores
