"""Time a comparison of decoders, beside the same work in plain scikit-learn.

    python benchmarks/compare_decoders.py [data] [loop] [peers]

NEUROCHIP_DATA names the directory of recordings (see docs/validation/decoders.md). Threads and jobs
are at their defaults. A command's time includes start-up and the report, and its memory includes
its workers.
"""

import os
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from decoders import load_reach_trials, load_recording, print_table
from joblib import Parallel, delayed
from scipy.ndimage import gaussian_filter1d
from sklearn.base import clone
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import RidgeCV
from sklearn.model_selection import KFold
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from support.timing import measure_process

from neurochip.decoders import make_decoder
from neurochip.protocol.compare_decoders import compare_decoders
from neurochip.protocol.compare_decoders.fitting import DRIFT_SDS, LOST_FRACTIONS
from neurochip.protocol.compare_decoders.folds import iter_training_subsets


def simulate_counts(bins, units):
    random = np.random.default_rng(1)
    velocity = gaussian_filter1d(random.normal(size=(bins, 2)), 4, axis=0)
    velocity /= velocity.std(axis=0)
    return random.poisson(np.exp(velocity @ random.normal(0, 0.3, (2, units)))), velocity


def time_call(function, *arguments):
    start_s = time.perf_counter()
    return function(*arguments), time.perf_counter() - start_s


def time_command(*arguments):
    with tempfile.TemporaryDirectory() as out:
        wall_s, peak_mb = measure_process(
            ["-m", "neurochip", "compare", "decoders", *arguments, "--out", out]
        )
    return [f"{wall_s:.1f} s", f"{peak_mb:,.0f} MB"]


def benchmark_datasets():
    sizes = ((500, 40), (2000, 40), (2000, 200), (50_000, 40))
    datasets = [("Simulated", simulate_counts(*size)) for size in sizes]
    datasets += [(name, load_recording(name)[:2]) for name in ("wu", "reach95")]
    datasets += [(f"{name}, trials", item) for name, item in load_reach_trials().items()]
    compare_decoders(*simulate_counts(100, 4), folds=2)  # imports and compiles

    def measure_row(name, counts, targets):
        python_s = time_call(compare_decoders, counts, targets)[1]
        with tempfile.TemporaryDirectory() as directory:
            np.savez(file := Path(directory) / "rows.npz", counts=counts, target=targets)
            cells = time_command(str(file), "--counts=counts", "--target=target")
        return [name, "{:,} x {}".format(*counts.shape), *cells, f"{python_s:.1f} s"]

    header = ["Input", "Rows x units", "Command", "Peak memory", "Python"]
    print_table(
        "The default decoders, on 5 folds.",
        header,
        (measure_row(name, *item) for name, item in datasets),
    )


def benchmark_closed_loop():
    rows = (
        [f"`{name}`", *time_command(name)] for name in ("cursor", "target-select", "decoded-fes")
    )
    print_table("The default decoders, on 3 seeds.", ["Protocol", "Command", "Peak memory"], rows)


def build_history(counts, mean, taps):
    padded = np.vstack([np.tile(mean, (taps - 1, 1)), counts])
    return np.hstack([padded[lag : lag + len(counts)] for lag in range(taps)])


def fit_peer(model, taps, counts, targets, split, is_perturbed):
    """Return the score on one fold. If `is_perturbed`, also score the perturbed counts."""
    train, held_out = counts[split.train], split.get_test_counts(counts)
    mean, random = train.mean(axis=0), np.random.default_rng(0)
    pipeline = make_pipeline(StandardScaler(), clone(model))
    pipeline.fit(build_history(train, mean, taps), targets[split.train])
    tests = [held_out]
    if is_perturbed:
        tests += [random.permutation(held_out)]
        tests += [held_out * (random.random(len(mean)) > fraction) for fraction in LOST_FRACTIONS]
        tests += [held_out * random.lognormal(0, sd, len(mean)) for sd in DRIFT_SDS]
    rows = [build_history(item, mean, taps)[split.lead_in_bins :] for item in tests]
    scores = [pipeline.score(item, targets[split.test]) for item in rows]
    return scores[0]


def score_peer(model, comparison):
    """Return the mean score after the same fits and tests as `comparison`, using every core."""
    counts, targets, splits = comparison.counts, comparison.targets, comparison.splits
    curves = len(next(iter(comparison.results.values())).by_training_fraction[1.0])
    tasks = [(split, True) for split in splits] + [
        (split._replace(train=train), False)
        for split in splits[-curves:]
        for _, train in iter_training_subsets(split.train, targets)
    ]
    taps = 1 if comparison.is_classification else 10
    scores = Parallel(-1)(delayed(fit_peer)(model, taps, counts, targets, *item) for item in tasks)
    return np.mean(scores[: len(splits)])


def benchmark_peers():
    penalties = np.logspace(0, 5, 11)
    models = {
        "`RidgeCV`, 5 folds": RidgeCV(penalties, cv=KFold(5)),
        "`RidgeCV`, leave one out": RidgeCV(penalties),
        "`MLPRegressor`": MLPRegressor(
            hidden_layer_sizes=(400,), alpha=1.0, early_stopping=True, random_state=0
        ),
        "Shrinkage LDA": LinearDiscriminantAnalysis("lsqr", "auto"),
    }
    folded, one_out, network, lda = models
    fixed = "`wiener`, 10 bins"  # the peers' history, with no search for a better one
    datasets = {name: load_recording(name)[:2] for name in ("wu", "reach95")}
    datasets["reach95, trials"] = load_reach_trials()["reach95"]
    # Both sides import and compile first, and joblib keeps its workers.
    score_peer(RidgeCV(), compare_decoders(*simulate_counts(100, 4), folds=2))

    def iter_rows(name, decoder, *labels):
        decoders = {
            decoder: make_decoder("wiener", taps=10, stride=1)
            if decoder == fixed
            else decoder.strip("`")
        }
        comparison, ours_s = time_call(compare_decoders, *datasets[name], decoders)
        ours = [name, decoder, f"{comparison.results[decoder].score.mean:.3f}"]
        for label in labels:
            score, peer_s = time_call(score_peer, models[label], comparison)
            theirs = [label, f"{score:.3f}", f"{peer_s:.1f} s"]
            yield [*ours, f"{ours_s:.1f} s", *theirs, f"{peer_s / ours_s:.1f}x"]

    cases = [
        ("wu", "`wiener`", folded, one_out),
        ("wu", fixed, one_out),
        ("reach95", "`wiener`", one_out),
        ("wu", "`rbf`", network),
        ("reach95, trials", "`lda`", lda),
    ]
    print_table(
        "One decoder from Python, beside scikit-learn on the same folds, curves and perturbations.",
        ["Input", "Decoder", "Score", "Time", "Peer", "Its score", "Its time", "Ratio"],
        (measure_row for case in cases for measure_row in iter_rows(*case)),
    )


if __name__ == "__main__":
    parts = {"data": benchmark_datasets, "loop": benchmark_closed_loop, "peers": benchmark_peers}
    if "NEUROCHIP_DATA" not in os.environ or not set(sys.argv[1:]) <= parts.keys():
        sys.exit(__doc__)
    for name in sys.argv[1:] or parts:
        parts[name]()
