"""Accuracy and speed of the decoders against their peers, on public recordings.

    python benchmarks/decoders.py [accuracy] [labels] [scaling] [mixtures] [loop]

NEUROCHIP_DATA names the directory of recordings (see docs/validation/decoders.md). The peers need
`pip install Neural-Decoding xgboost statsmodels`. Everything runs on one thread.
"""

import contextlib
import io
import os
import sys
import time
import warnings
from pathlib import Path

import numpy as np
from scipy.io import loadmat
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.metrics import r2_score
from sklearn.model_selection import RepeatedStratifiedKFold, cross_val_score
from threadpoolctl import threadpool_limits

from neurochip.decoders import MixtureOfExperts, make_decoder
from neurochip.decoders.history import HistoryMatrix
from neurochip.protocol.compare_decoders_loop import compare_in_loop
from neurochip.protocol.compare_decoders_loop.report import create_score_table


def load_recording(name, columns=slice(2, 4)):
    """Return counts and targets for training, then for testing. Columns 0-1 are position."""
    directory = Path(os.environ["NEUROCHIP_DATA"]) / name
    if name == "wu":
        parts = [loadmat(directory / f"midterm_{part}.mat") for part in ("train", "test")]
        return [a for part in parts for a in (part["rate"].astype(float), part["kin"][:, columns])]
    data = loadmat(directory / "contdata95.mat")
    counts, velocity = data["Y"].astype(float), data["X"][:, columns]
    split = int(0.8 * len(counts))
    return counts[:split], velocity[:split], counts[split:], velocity[split:]


def measure_cpu_s(function, *arguments):
    start = time.process_time()
    function(*arguments)
    return time.process_time() - start


def measure_median_us(function, rows):
    times = []
    for row in rows:
        start = time.perf_counter()
        function(row)
        times.append(time.perf_counter() - start)
    return 1e6 * np.median(times)


def print_table(title, header, rows):
    print(f"\n{title}\n\n| {' | '.join(header)} |\n|{'---|' * len(header)}")
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)


def build_history(train, counts):
    scaled = (counts - train.mean(axis=0)) / train.std(axis=0)
    return HistoryMatrix(scaled, 10, 1).get_rows(slice(0, len(counts)))


def evaluate_decoder(name, train, train_targets, test, test_targets):
    """Return R2, the fit time in s, and the latency per bin in us."""
    decoder = make_decoder("mlp", model__alpha=1e-4) if name == "plain mlp" else make_decoder(name)
    if "mlp" not in name:
        decoder.fit(train[:300], train_targets[:300])  # compiles
    fit_s = measure_cpu_s(decoder.fit, train, train_targets)
    if "mlp" in name:  # scikit-learn alone, on a row whose history is ready
        bin_us = measure_median_us(decoder.model_.predict, build_history(train, test)[:500, None])
    else:
        bin_us = measure_median_us(decoder.step, test[:500])
    return r2_score(test_targets[:, -2:], decoder.predict(test)[:, -2:]), fit_s, bin_us


def evaluate_peer(name, train, train_targets, test, test_targets):
    """Return the same for a Neural_Decoding class, with z-scored counts and centered targets."""
    with contextlib.redirect_stdout(io.StringIO()):  # it lists the optional packages it lacks
        import Neural_Decoding
    decoder, mean = getattr(Neural_Decoding, name)(), train_targets.mean(axis=0)
    train_history, test_history = build_history(train, train), build_history(train, test)
    if name == "KalmanFilterDecoder":  # it filters a whole recording, from the true first state
        train_history, test_history = (
            train_history[:, : train.shape[1]],
            test_history[:, : train.shape[1]],
        )
        fit_s = measure_cpu_s(decoder.fit, train_history, train_targets - mean)
        start = time.perf_counter()
        decoded = np.asarray(decoder.predict(test_history, test_targets - mean))
        return (
            r2_score(test_targets[:, -2:], (decoded + mean)[:, -2:]),
            fit_s,
            1e6 * (time.perf_counter() - start) / len(test),
        )
    fit_s = measure_cpu_s(decoder.fit, train_history, train_targets - mean)
    score = r2_score(test_targets, decoder.predict(test_history) + mean)
    return score, fit_s, measure_median_us(decoder.predict, test_history[:200, None])


def benchmark_accuracy():
    entries = {
        f"`{name}`": (evaluate_decoder, name) for name in ("rbf", "moe", "wiener", "kalman", "mlp")
    } | {
        "scikit-learn MLP, default weight decay": (evaluate_decoder, "plain mlp"),
        "Neural_Decoding Wiener cascade": (evaluate_peer, "WienerCascadeDecoder"),
        "Neural_Decoding Kalman": (evaluate_peer, "KalmanFilterDecoder"),
        "Neural_Decoding XGBoost": (evaluate_peer, "XGBoostDecoder"),
    }
    results = {}
    for label, (run, name) in entries.items():
        # A Kalman filter needs position in its state too. Only velocity is scored.
        columns = slice(0 if "kalman" in name.lower() else 2, 4)
        wu, reach = load_recording("wu", columns), load_recording("reach95", columns)
        results[label] = (run(name, *wu)[0], *run(name, *reach))
    _, mlp_r2, mlp_fit_s, mlp_us = results["`mlp`"]
    print_table(
        "Velocity on held-out rows. Times and ratios are for reach95; ratios are to `mlp`.",
        ["Decoder", "R2 wu", "R2 reach95", "Unexplained variance", "Fit", "One bin"],
        (
            [
                label,
                f"{wu_r2:.3f}",
                f"{r2:.4f}",
                f"{(1 - r2) / (1 - mlp_r2):.2f}x",
                f"{fit_s:.2f} s ({mlp_fit_s / fit_s:.1f}x)",
                f"{bin_us:.1f} us ({mlp_us / bin_us:.1f}x)",
            ]
            for label, (wu_r2, r2, fit_s, bin_us) in results.items()
        ),
    )


def load_reach_trials():
    """Return the counts and the direction of each reach, by recording."""
    directory = Path(os.environ["NEUROCHIP_DATA"])
    rates = loadmat(directory / "reach95/firingrate.mat")["firingrate"]
    other = loadmat(directory / "hatsopoulos/Dataset1.mat")
    return {
        "reach95": (rates.reshape(len(rates), -1).T, np.tile(np.arange(8), rates.shape[1])),
        "hatsopoulos": (other["R"].T, other["direction"].ravel()),
    }


def benchmark_classifiers():
    datasets = load_reach_trials().values()
    folds = RepeatedStratifiedKFold(n_splits=5, n_repeats=5, random_state=0)
    decoders = {f"`{name}`": make_decoder(name) for name in ("lvq", "perceptron", "lda")}
    decoders["scikit-learn shrinkage LDA"] = LinearDiscriminantAnalysis("lsqr", "auto")
    print_table(
        "Direction: accuracy over stratified 5 folds, repeated 5 times.",
        ["Decoder", "reach95", "hatsopoulos"],
        (
            [
                name,
                *(f"{cross_val_score(decoder, *data, cv=folds).mean():.3f}" for data in datasets),
            ]
            for name, decoder in decoders.items()
        ),
    )


def benchmark_scaling():
    counts, velocity, *_ = load_recording("reach95")
    counts = np.hstack([counts, np.roll(counts[:, :5], 1000, axis=0)])
    random = np.random.default_rng(0)
    make_decoder("moe").fit(counts[:300], velocity[:300])  # compiles

    def measure_row(name):
        decoder, times = make_decoder(name), []
        for length in (31_413, 3 * 31_413, 10 * 31_413):
            rows = np.arange(length) % len(counts)
            noisy = counts[rows] + random.poisson(0.1, (length, 100))
            times.append(measure_cpu_s(decoder.fit, noisy, velocity[rows]))
        bin_us = measure_median_us(decoder.step, counts[:2000])
        return [f"`{name}`", *(f"{value:.1f} s" for value in times), f"{bin_us:.1f} us"]

    print_table(
        "Fit time at multiples of reach95's length (repeated, with added spikes), 100 units.",
        ["Decoder", "1x", "3x", "10x", "One bin"],
        map(measure_row, ("rbf", "moe")),
    )


def benchmark_mixtures():
    """Compare gates on reach95's training rows, in the four largest axes of the projection."""
    counts, velocity, *_ = load_recording("reach95")
    states = make_decoder("rbf").fit(counts[:12_000], velocity[:12_000]).project_counts(counts)
    states, targets = states[12_000:, :4], velocity[12_000:] / velocity.std(axis=0)
    test = slice(8000, None)

    def measure_row(gate, competitive):
        scores = []
        for seed in range(3):
            model = MixtureOfExperts(12, gate=gate, competitive=competitive, random_state=seed)
            for batch in (slice(0, 1000), slice(1000, 8000)):
                model.partial_fit(states[batch], targets[batch])
                scores.append(model.score(states[test], targets[test]))
            scores.append(
                model.fit(states[:8000], targets[:8000]).score(states[test], targets[test])
            )
        scores = np.reshape(scores, (3, -1))
        cells = [f"{value.mean():.3f} +/- {value.std(ddof=1):.3f}" for value in scores.T]
        return [gate, "competitive" if competitive else "cooperative", *cells]

    print_table(
        "Held-out R2 of 12 experts: mean and SD over 3 seeds.",
        ["Gate", "Mode", "Online, 1,000 rows", "Online, 8,000 rows", "Batch, 8,000 rows"],
        (measure_row(gate, mode) for gate in ("radial", "softmax") for mode in (False, True)),
    )


def benchmark_closed_loop():
    for protocol in ("cursor", "target-select", "decoded-fes"):
        comparison = compare_in_loop(protocol, seeds=8)
        scores = create_score_table(comparison.offline, comparison.runs)
        print_table(
            f"`{protocol}`: mean and 95 % interval over seeds 1 to 8.", scores.header, scores.rows
        )


if __name__ == "__main__":
    parts = {
        "accuracy": benchmark_accuracy,
        "labels": benchmark_classifiers,
        "scaling": benchmark_scaling,
        "mixtures": benchmark_mixtures,
        "loop": benchmark_closed_loop,
    }
    if "NEUROCHIP_DATA" not in os.environ or not set(sys.argv[1:]) <= parts.keys():
        sys.exit(__doc__)
    warnings.simplefilter("ignore")  # the peers warn of their own deprecated settings
    os.environ["OMP_NUM_THREADS"] = "1"  # XGBoost loads later
    with threadpool_limits(1):
        for name in sys.argv[1:] or parts:
            parts[name]()
