"""Print the tables of docs/validation/wrist.md: the wrist protocols against their controls.

python benchmarks/validate_wrist.py [--seeds 1-8] [--keep DIR] [PART]...
"""

import argparse
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import joblib
import numpy as np
import pandas as pd
from scipy import stats

import neurochip
from neurochip.body.scores import compute_trial_scores
from neurochip.experiment.controls import CONTROLS, ReplayControl
from neurochip.experiment.recording_loop import record_run
from neurochip.measures.run_analysis import RunAnalysis

SWAP_AT_S = 1380
SWAP = {
    "bridge.duration": "40 min",
    "edits": [{"at": f"{SWAP_AT_S} s", "set": {"flex.event": "second", "extend.event": "first"}}],
}
UNTUNED = {"first.population": "untuned-1", "second.population": "untuned-2"}
CORD = {"bridge.stimuli": [f"cord-{way}" for way in ("flexion", "radial", "extension", "ulnar")]}
NO_EXTINCTION = {"extinction.duration": "1 s"}
STDP_ALONE = NO_EXTINCTION | {"gated_stdp": 30, "subject.learning_rate": 0}


class Condition(NamedTuple):
    protocol: str
    changes: dict
    control: str = "none"
    span_s: tuple[float, float] | None = None  # of the bridge, if only a part of it is meant


FES = {
    "Two cells": Condition("fes-two-cells", SWAP, span_s=(180, SWAP_AT_S)),
    "The same two, swapped after 20 min": Condition(
        "fes-two-cells", SWAP, span_s=(SWAP_AT_S, SWAP_AT_S + 1200)
    ),
    "Two untuned cells": Condition("fes-two-cells", UNTUNED),
    "Two cells, learning off (`frozen`)": Condition("fes-two-cells", {}, "frozen"),
    "One cell": Condition("fes-one-cell", {}),
    "One untuned cell": Condition("fes-one-cell", {"unit.population": "untuned-1"}),
    "One cell, learning off (`frozen`)": Condition("fes-one-cell", {}, "frozen"),
}
CONTROLS_OF_FES = {
    "One cell, no current (`sham`)": Condition("fes-one-cell", {}, "sham"),
    "One cell, the same pulses again (`replay`)": Condition("fes-one-cell", {}, "replay"),
}
BRIDGE = {
    "High gamma to the cord": Condition("spinal-bridge", {}),
    "Learning off (`frozen`)": Condition("spinal-bridge", {}, "frozen"),
}
OPERANT = {
    "Rewarded": Condition("operant", NO_EXTINCTION),
    "The same rewards at unrelated times (`replay`)": Condition("operant", NO_EXTINCTION, "replay"),
}
STDP = {
    "Gated STDP alone": Condition("operant", STDP_ALONE),
    "Gated STDP alone, `replay`": Condition("operant", STDP_ALONE, "replay"),
}
MANY = {
    "Muscles": Condition("fes-many-muscles", {}),
    "Spinal cord": Condition("fes-many-muscles", CORD),
}


def measure_run(name, changes, control, seed):
    """Return one run's metrics, its trials, and the arguments of its replay control."""
    protocol = neurochip.load_protocol(name, changes)
    if control == "replay":
        control_instance = ReplayControl(**measure_run_cached(name, changes, "none", seed)[2])
    else:
        control_instance = CONTROLS[control]()
    with tempfile.TemporaryDirectory() as out:
        record_run(neurochip.Experiment(protocol, seed=seed, control=control_instance), Path(out))
        recording = neurochip.Recording(out)
        metrics = RunAnalysis(recording).measure_results["task"].metrics
        if protocol.body:
            capacities = recording.read_stream("muscles")["capacity"][-1200:]
            metrics["strength_percent"] = 100 * float(capacities.mean())
        return (
            metrics,
            np.array(recording.read_stream("trials")),
            ReplayControl.extract_arguments(recording),
        )


def measure_conditions(conditions, seeds):
    """Return a table for each condition, with a row for each seed."""
    tables = {}
    for label, (*run, span_s) in conditions.items():
        rows = []
        for seed in seeds:
            metrics, trials, _ = measure_run_cached(*run, seed)
            if span_s:
                for part, start_s in [("first", span_s[0]), ("last", span_s[1] - 120)]:
                    scores = compute_trial_scores(trials, start_s, start_s + 120)
                    metrics = metrics | {f"{name}_{part}": v for name, v in scores.items()}
            rows.append(metrics)
        tables[label] = pd.DataFrame(rows)
    return tables


def format_interval(values, digits=1):
    """Return the mean and the half-width of its 95 % interval as text."""
    half = stats.t.ppf(0.975, len(values) - 1) * stats.sem(values) if len(values) > 1 else np.nan
    return f"{np.mean(values):.{digits}f} ± {half:.{digits}f}"


def format_count(passed):
    return f"{passed.sum()} of {len(passed)}"


def print_table(header, rows):
    print()
    for row in [header, ["---"] * len(header), *rows]:
        print("|", " | ".join(row), "|", flush=True)


def report_learning(conditions, seeds):
    rows = []
    for label, runs in measure_conditions(conditions, seeds).items():
        natural, paralyzed = (runs[name] for name in runs.filter(like="_in_").columns[:2])
        first, last = runs["targets_per_min_first"], runs["targets_per_min_last"]
        passed = format_count((last >= 2 * first) & (last >= 10))
        cells = map(format_interval, (natural, paralyzed, first, last))
        rows.append([label, *cells, f"{last.min():g}", passed])
    header = ["Condition", "Natural", "Paralyzed", "First 2 min", "Last 2 min", "Lowest last"]
    print_table([*header, "Doubled, and 10 or more"], rows)


def report_operant(conditions, seeds):
    rows = [
        [
            label,
            *(format_interval(runs[name]) for name in ("rate_before_hz", "rate_last_hz")),
            *(format_interval(runs[name], 0) for name in ("rate_change_percent", "rewards")),
            format_count(runs["rate_change_percent"] >= 50),
        ]
        for label, runs in measure_conditions(conditions, seeds).items()
    ]
    header = ["Condition", "Baseline (Hz)", "Last 2 min (Hz)", "Change (%)", "Rewards"]
    print_table([*header, "Up 50 % or more"], rows)


def report_many_muscles(seeds):
    muscles, cord = measure_conditions(MANY, seeds).values()
    measures = {
        "Targets per minute, first 2 min": ("targets_per_min_first", 1),
        "Targets per minute, last 2 min": ("targets_per_min_last", 1),
        "Success (%)": ("success_percent_last", 1),
        "Time to target (s)": ("time_to_target_s_last", 2),
        "Error": ("error_last", 3),
        "Charge per target (µC)": ("charge_per_target_uc_last", 2),
        "Strength left (%, ground truth)": ("strength_percent", 1),
    }
    rows = [
        [title, *(format_interval(v, digits) for v in (muscles[n], cord[n], cord[n] - muscles[n]))]
        for title, (n, digits) in measures.items()
    ]
    print_table(["Measure", *MANY, "Difference"], rows)


def report_speed():
    """Print the time of whole runs, with recording and report, from a warm compile cache."""
    rows = []
    for name in ("fes-two-cells", "fes-many-muscles"):
        protocol = neurochip.load_protocol(name)
        neurochip.Experiment(protocol).advance(10_000)
        with tempfile.TemporaryDirectory() as out:
            whole_s = neurochip.run(protocol, out=out).wall_s
        loop_s, python_s = measure_loop_time(protocol)
        cells = (f"{protocol.duration_s / 60:g}", f"{whole_s:.1f}", f"{loop_s:.1f}")
        rows.append([f"`{name}`", *cells, f"{python_s:.1f}", f"{100 * python_s / loop_s:.0f} %"])
    header = ["Protocol", "Simulated (min)", "Whole run (s)", "Loop (s)", "Python in it (s)"]
    print_table([*header, "Share"], rows)


def measure_loop_time(protocol):
    """Return the loop's time in s, and the part of it that is outside the engine."""
    experiment = neurochip.Experiment(protocol)
    engine, engine_s = experiment.simulation.engine, 0.0
    advance = engine.advance

    def advance_timed(ticks):
        nonlocal engine_s
        started_s = time.perf_counter()
        tick_count = advance(ticks)
        engine_s += time.perf_counter() - started_s
        return tick_count

    engine.advance = advance_timed
    with tempfile.TemporaryDirectory() as out:
        started_s = time.perf_counter()
        record_run(experiment, Path(out))
        loop_s = time.perf_counter() - started_s
    return loop_s, loop_s - engine_s


if __name__ == "__main__":
    parts = {
        "fes": lambda: report_learning(FES, seeds),
        "operant": lambda: report_operant(OPERANT, seeds),
        "many": lambda: report_many_muscles(seeds),
        "bridge": lambda: report_learning(BRIDGE, seeds),
        "controls": lambda: report_learning(CONTROLS_OF_FES, seeds),
        "stdp": lambda: report_operant(STDP, seeds),
        "speed": report_speed,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(parts)}; all by default")
    parser.add_argument("--seeds", default="1-8", help="FIRST-LAST")
    parser.add_argument(
        "--keep", help="the directory that caches runs; empty it after a model change"
    )
    options = parser.parse_args()
    low, high = map(int, options.seeds.split("-"))
    seeds = range(low, high + 1)
    with tempfile.TemporaryDirectory() as scratch:
        measure_run_cached = joblib.Memory(options.keep or scratch, verbose=0).cache(measure_run)
        for part in options.parts or parts:
            parts[part]()
