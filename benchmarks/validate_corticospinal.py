"""Check the corticospinal experiment against its controls, and print a Markdown table for each.

    python benchmarks/validate_corticospinal.py OUT [PART ...] [--jobs N]

All parts but `report_day` keep their results under OUT, so a second call only finishes what is
missing. `report_figure` draws OUT/corticospinal_delay.png.
"""

import argparse
import dataclasses
import tempfile
import time
from collections.abc import Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import psutil

import neurochip
from neurochip.analysis import mean_interval
from neurochip.report.page import BLUE, GRAY, GREEN, RED, house_style, new_figure
from neurochip.simulation import TICK_HZ

DELAY = "conditioning.delay"
DELAYS_MS = (0, 1, 1.5, 2, 2.5, 3, 3.5, 4, 5, 6, 8, 10, 15, 20, 25, 50, 100)
SHIFTED_DELAYS_MS = (10, 12, 15, 20, 25, 35, 60)
CONTROL_DELAYS_MS = (0, 10)
TRANSITION_DELAYS_MS = np.linspace(0, 7, 36).round(1)
NO_SPREAD = dict.fromkeys(["conduction_spread", "terminal_spread", "pulse_time_constant"], "0 ms")
TRANSITION_MODELS = {"default": {}, "no spread": NO_SPREAD}
SEEDS = 8
NAIVE = ("screen", "before")
CONDITIONED = (*NAIVE, "condition", "after")


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    for row in [header, ["---"] * len(header), *rows]:
        print("| " + " | ".join(map(str, row)) + " |")
    print(flush=True)


def format_interval(values: Any) -> str:
    return "{:.1f} ({:.1f} to {:.1f})".format(*mean_interval(values))


def load_phases(phases: Sequence[str], changes: dict[str, Any] | None = None) -> Any:
    """Return the corticospinal protocol with only `phases`."""
    protocol = neurochip.load_protocol("corticospinal", changes or {})
    return dataclasses.replace(protocol, phases={name: protocol.phases[name] for name in phases})


def pivot_by_seed(runs: pd.DataFrame, control: str, metric: str = "mpi_change") -> pd.DataFrame:
    """Return `metric` under `control` as a table of seeds x delays in ms."""
    wide = runs[runs.control == control].pivot(index="seed", columns=DELAY, values=metric)
    return wide.rename(columns=lambda delay: float(delay.removesuffix("ms"))).sort_index(axis=1)


def measure_weight_changes(changes: dict[str, str], seed: int) -> list[float]:
    """Return the true change in the recorded cell's mean weight, in %, at TRANSITION_DELAYS_MS."""
    one_day = {"screen.duration": "10 s", "speed_up": 2000, "condition.duration": "43.2 s"}
    protocol = load_phases(("screen", "condition", "after"), changes | one_day)
    experiment = neurochip.Experiment(protocol, seed=seed)
    experiment.advance(10 * TICK_HZ)
    snapshot, initial_uv = (
        experiment.snapshot(),
        experiment.simulation.read_weights()["cell-0"].mean(),
    )
    changes_percent = []
    for delay_ms in TRANSITION_DELAYS_MS:
        experiment.restore(snapshot)
        experiment.change({DELAY: f"{delay_ms} ms"})
        experiment.advance(len(protocol.spans["condition"]))
        final_uv = experiment.simulation.read_weights()["cell-0"].mean()
        changes_percent.append(100 * (final_uv / initial_uv - 1))
    return changes_percent


def find_crossing_ms(curve: pd.Series, level: float) -> float:
    """Return the first delay at which `curve` rises through `level`, by linear interpolation."""
    index = int(np.argmax(curve.to_numpy() >= level))
    segment = curve.iloc[max(index - 1, 0) : index + 1]
    return float(np.interp(level, segment, segment.index))


class Validation:
    def __init__(self, out: Path, jobs: int | None) -> None:
        self.out, self.jobs = out, jobs

    def run_sweep(
        self, name: str, protocol: Any, delays_ms: Sequence[float] = (), **options: Any
    ) -> Any:
        vary = {DELAY: [f"{delay}ms" for delay in delays_ms]} if delays_ms else {}
        options = {"seeds": SEEDS, "vary": vary} | options
        result = neurochip.sweep(protocol, jobs=self.jobs, out=self.out / name, **options)
        if result.failures:
            raise SystemExit(f"{name}: {result.failures}")
        return result.table

    def run_full_protocol(self) -> pd.DataFrame:
        return self.run_sweep("full", "corticospinal", [10], controls="sham")

    def compute_curves(self) -> dict[str, pd.DataFrame]:
        """Return each condition's change in MPI minus that of the same seed's sham."""
        protocol, slow = (
            load_phases(CONDITIONED),
            load_phases(CONDITIONED, {"conduction_delay": "13 ms"}),
        )
        # With no current, the delay changes nothing, so one sham serves for all.
        sham = pivot_by_seed(self.run_full_protocol(), "sham")[10]
        real = pivot_by_seed(self.run_sweep("delays", protocol, DELAYS_MS), "none")[list(DELAYS_MS)]
        controlled = self.run_sweep("delays", protocol, CONTROL_DELAYS_MS, controls="replay,frozen")
        shifted = pivot_by_seed(self.run_sweep("shifted", slow, SHIFTED_DELAYS_MS), "none")
        shifted_sham = self.run_sweep(
            "shifted-sham", slow, [10], changes={"conditioning.sham": True}
        )
        return {
            "real": real.sub(sham, axis=0),
            "replay": pivot_by_seed(controlled, "replay").sub(sham, axis=0),
            "frozen": pivot_by_seed(controlled, "frozen").sub(sham, axis=0),
            "10 ms more conduction": shifted.sub(pivot_by_seed(shifted_sham, "none")[10], axis=0),
        }

    def get_weight_curves(self, model: str) -> pd.DataFrame:
        """Return delays in ms x seeds, measuring them unless OUT already holds them."""
        path = self.out / f"weights-{model.replace(' ', '-')}.csv"
        if not path.exists():
            seeds, changes = range(1, SEEDS + 1), [TRANSITION_MODELS[model]] * SEEDS
            with ProcessPoolExecutor(self.jobs) as pool:
                curves = dict(
                    zip(seeds, pool.map(measure_weight_changes, changes, seeds), strict=True)
                )
            self.out.mkdir(parents=True, exist_ok=True)
            pd.DataFrame(curves, TRANSITION_DELAYS_MS).to_csv(path)
        return pd.read_csv(path, index_col=0)

    def report_transition(self) -> None:
        """Print the reversal delay and rise time of each network's true weight change."""
        rows = []
        for model in TRANSITION_MODELS:
            statistics = []
            for _, curve in self.get_weight_curves(model).items():
                levels = curve.min() + np.array([0.1, 0.9]) * (curve.max() - curve.min())
                start_ms, stop_ms = (find_crossing_ms(curve, level) for level in levels)
                statistics.append(
                    [find_crossing_ms(curve, 0), stop_ms - start_ms, curve.diff().max()]
                )
            cells = [
                f"{v.mean():.1f} ({v.min():.1f} to {v.max():.1f})" for v in np.transpose(statistics)
            ]
            rows.append([model, *cells])
        header = ["Mean (range)", "Reversal (ms)", "10 to 90 % rise (ms)"]
        print_table([*header, "Largest step in 0.2 ms (points)"], rows)

    def report_effects(self) -> None:
        """Print a CM cell's post-spike effects before conditioning."""
        runs = self.run_full_protocol().groupby("seed").first()
        metrics = ["mpi_before", "effect_onset_ms", "effect_width_ms"]
        metrics += ["mpi_before_spike_to_extensor", "screened_pairs"]
        figures = runs[metrics].agg(["mean", "min", "max"]).round(1).T
        print_table(["Metric", "Mean", "Lowest", "Highest"], figures.itertuples())

    def report_delays(self) -> None:
        """Print the change in MPI relative to sham, for each delay and control."""
        curves = self.compute_curves()
        columns = [{d: format_interval(curve[d]) for d in curve} for curve in curves.values()]
        delays_ms = sorted({delay for column in columns for delay in column})
        rows = [[f"{d:g}", *[column.get(d, "") for column in columns]] for d in delays_ms]
        print_table(["Delay (ms)", *curves], rows)

    def report_decay(self) -> None:
        """Print MPI relative to sham in each test after conditioning at 10 ms."""
        runs = self.run_full_protocol()
        metrics = ["mpi_after", "mpi_in_later", "mpi_in_next-day"]
        gains = [
            (pivot_by_seed(runs, "none", m) - pivot_by_seed(runs, "sham", m))[10] for m in metrics
        ]
        print_table(metrics, [list(map(format_interval, gains))])

    def report_unconnected(self) -> None:
        """Print the false-positive rate of a cell with no spinal synapses, over 500 networks."""
        changes = {"unit.population": "unconnected"}
        changes |= {"screen.duration": "20 s", "before.duration": "60 s"}
        runs = self.run_sweep("unconnected", load_phases(NAIVE, changes), seeds=500)
        fractions = [(runs.effect_p_value < 0.05).mean(), (runs.screened_pairs > 0).mean()]
        row = [runs.effect_p_value.count(), *[f"{100 * fraction:.1f}" for fraction in fractions]]
        header = ["Runs", "Significant (%)", "Screened in (%)", "MPI (%)"]
        print_table(header, [[*row, format_interval(runs.mpi_before)]])

    def report_synchrony(self) -> None:
        """Print a cell's peak with and without its synapses, under weak and strong common input."""
        vary = {"common_input": ["500 uV", "2500 uV"], "cut_cells": ["[]", "[0]"]}
        runs = self.run_sweep("synchrony", load_phases(NAIVE), vary=vary)
        rows = [
            [
                *key,
                format_interval(group.mpi_before),
                (group.effect_p_value < 0.05).sum(),
                f"{group.effect_width_ms.mean():.1f}",
            ]
            for key, group in runs.groupby(list(vary), sort=False)
        ]
        print_table([*vary, "MPI (%)", f"Significant, of {SEEDS}", "Width of those (ms)"], rows)

    def report_stroke(self) -> None:
        """Print MPI before the lesion, after it, after conditioning, and two days later."""
        runs = self.run_sweep("stroke", "stroke", controls="sham")
        metrics = ["mpi_in_healthy", "mpi_before", "mpi_after", "mpi_in_later"]
        real, sham = (runs[runs.control == c].set_index("seed")[metrics] for c in ("none", "sham"))
        groups = {"real": real, "sham": sham, "real - sham": real - sham}
        print_table(
            ["", *metrics],
            [[k, *[format_interval(v[m]) for m in metrics]] for k, v in groups.items()],
        )

    def report_day(self) -> None:
        """Print the result and cost of 24 h of conditioning with no speed-up or frozen test."""
        changes: dict[str, Any] = {"speed_up": 1, "condition.duration": "24 h"}
        changes |= {f"{test}.plasticity": True for test in ("before", "after", "later", "next-day")}
        protocol = neurochip.load_protocol("corticospinal", changes)
        header = ["Control", "MPI before", "MPI after", "Wall (s)", "CPU (s)", "Disk (MB)"]
        header += ["Memory at 1 h (MB)", "at 24 h"]
        with ProcessPoolExecutor(self.jobs, max_tasks_per_child=1) as pool:
            print_table(header, list(pool.map(_time_run, [protocol] * 2, ["none", "sham"])))

    @house_style()
    def report_figure(self) -> None:
        figure, axes = new_figure(2, 2, height_in=3.1)
        (overview, detail), (conduction, weights) = axes
        curves = self.compute_curves()
        real, replay, frozen, shifted = curves
        colors = {real: RED, replay: BLUE, frozen: GRAY, shifted: GREEN}
        for panel, title, names, max_delay_ms in [
            (overview, "All delays", (real, replay, frozen), 100),
            (detail, "The first 10 ms", (real, replay, frozen), 10),
            (conduction, "Slower conduction", (real, shifted), 35),
        ]:
            for name in names:
                curve = curves[name].loc[:, :max_delay_ms]
                mean, low, _ = np.transpose([mean_interval(v) for _, v in curve.items()])
                # The other conditions have too few delays to be joined by a line.
                line_style = "-" if name == real else "none"
                style = {"color": colors[name], "marker": "o", "ms": 3, "capsize": 2}
                panel.errorbar(curve.columns, mean, mean - low, label=name, ls=line_style, **style)
            panel.set_title(title)
            panel.set_ylabel(f"Change in MPI, less sham's\n(mean of {SEEDS} seeds, 95 % interval)")
        translated = curves[real].loc[:, :25].mean()
        conduction.plot(
            translated.index + 10, translated, ":", color=GRAY, label="real, 10 ms later"
        )
        for model, color, line_style in [("default", RED, "-"), ("no spread", GRAY, "--")]:
            lines = weights.plot(self.get_weight_curves(model), color=color, ls=line_style, lw=0.8)
            lines[0].set_label(model)
        weights.set_title("Ground truth, one line for each seed")
        weights.set_ylabel("Change in the cell's mean weight (%)")
        for panel in axes.flat:
            panel.axhline(0, color="0.8", linewidth=0.8, zorder=0)
            panel.set_xlabel("Delay from spike to pulse (ms)")
            panel.legend(loc="lower right")
        figure.savefig(self.out / "corticospinal_delay.png", dpi=120)


def _time_run(protocol: Any, control: str) -> list[object]:
    process, memory_mb = psutil.Process(), {}

    def record_memory(stage: str, done_s: float, total_s: float) -> None:
        memory_mb[int(done_s // 3600)] = round(process.memory_info().rss / 1e6)

    with tempfile.TemporaryDirectory() as out:
        started_s, started_cpu_s = time.perf_counter(), time.process_time()
        metrics = neurochip.run(
            protocol, control=control, out=out, on_progress=record_memory
        ).metrics
        times_s = [time.perf_counter() - started_s, time.process_time() - started_cpu_s]
        disk_mb = sum(path.stat().st_size for path in Path(out).rglob("*")) / 1e6
    mpis = [f"{metrics[name]:.1f}" for name in ("mpi_before", "mpi_after")]
    return [control, *mpis, *map(round, [*times_s, disk_mb]), memory_mb[0], memory_mb[23]]


PARTS = (
    "effects",
    "delays",
    "decay",
    "transition",
    "figure",
    "synchrony",
    "unconnected",
    "stroke",
    "day",
)

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("parts", nargs="*", default=PARTS, help=", ".join(PARTS))
    parser.add_argument("--jobs", type=int)
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(PARTS):
        parser.error(f"no such part: {', '.join(unknown)}")
    for part in arguments.parts:
        getattr(Validation(arguments.out, arguments.jobs), f"report_{part}")()
