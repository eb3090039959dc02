"""The controllers' two claims, each against its controls, as Markdown tables.

python benchmarks/validate_controllers.py OUT [--jobs N] [--only fes|delay]

About 100 runs. Those that OUT already holds are skipped. The exit code is 1 if a claim fails.
"""

import argparse
import sys
from collections import Counter
from pathlib import Path
from typing import Any

import neurochip
from neurochip.analysis.statistics import mean_interval

SEARCH_SEEDS, SEEDS = (101, 102), 8
STARTS_UA, GAINS_UA_PER_HZ = (1000, 1600, 2200), (15, 35, 55)
DELAY_CASES: dict[str, dict[str, Any]] = {
    "Actor-critic": {},
    "Its learning off": {"condition.learning": False},
    "Conduction 20 ms slower": {"conduction_delay": "23 ms", "goal.window": ["23 ms", "45 ms"]}
    | {"evoked.window": ["23 ms", "45 ms"]},
}


def format_interval(values: Any, digits: int) -> str:
    return "{:.{d}f} ({:.{d}f} to {:.{d}f})".format(*mean_interval(values), d=digits)


def build_fixed_changes(start_ua: int, gain_ua_per_hz: int) -> dict[str, str]:
    starts = {f"{name}.min_current": f"{start_ua} uA" for name in ("flexor", "extensor")}
    return starts | {f"{name}.gain": f"{gain_ua_per_hz} uA/Hz" for name in ("flex", "extend")}


def measure_fixed_errors(out: Path, point: tuple[int, int], seeds: Any, jobs: int | None) -> Any:
    changes = build_fixed_changes(*point) | {"controller.kind": "fixed"}
    directory = out / "fixed-{}-{}".format(*point)
    table = neurochip.sweep(
        "adaptive-fes", changes=changes, seeds=seeds, jobs=jobs, out=directory
    ).table
    return table.set_index("seed")["tracking_error"].loc[list(seeds)]


def check_fes(out: Path, jobs: int | None) -> bool:
    print("| Start (uA) |", " | ".join(f"{gain} uA/Hz" for gain in GAINS_UA_PER_HZ), "|")
    print("|---:|" + "---:|" * len(GAINS_UA_PER_HZ))
    grid = {}
    for start in STARTS_UA:
        for gain in GAINS_UA_PER_HZ:
            grid[start, gain] = measure_fixed_errors(out, (start, gain), SEARCH_SEEDS, jobs).mean()
        print(f"| {start} |", " | ".join(f"{grid[start, g]:.3f}" for g in GAINS_UA_PER_HZ), "|")
    best = min(grid, key=grid.__getitem__)
    errors = {"Best fixed": measure_fixed_errors(out, best, range(1, SEEDS + 1), jobs)}
    runs = neurochip.compare_controllers("adaptive-fes", seeds=SEEDS, jobs=jobs, out=out / "fes")
    for kind, values in runs.table.groupby("controller.kind", sort=False):
        errors[f"`{kind}`"] = values.set_index("seed")["tracking_error"]
    print("\n| Controller | Tracking error | Over the best fixed | In the worst seed |")
    print("|---|---:|---:|---:|")
    for name, values in errors.items():
        ratios = values / errors["Best fixed"]
        print(
            f"| {name} | {format_interval(values, 3)} | {format_interval(ratios, 2)} "
            f"| {ratios.max():.2f} |"
        )
    print(
        "\nActor-critic minus PI:",
        format_interval(errors["`actor-critic`"] - errors["`pi`"], 3),
        "\n",
    )
    ratios = errors["`actor-critic`"] / errors["Best fixed"]
    return not runs.failures and mean_interval(ratios).high <= 0.5


def check_delay(out: Path, jobs: int | None) -> bool:
    print("| Case | Delay in the last quarter (seeds) | Change in the evoked potential (%) |")
    print("|---|---|---:|")
    tables = []
    for index, (title, changes) in enumerate(DELAY_CASES.items()):
        directory = out / f"delay-{index}"
        runs = neurochip.sweep(
            "adaptive-delay", changes=changes, seeds=SEEDS, jobs=jobs, out=directory
        )
        tables.append(table := runs.table.set_index("seed"))
        counts = sorted(Counter(table["chosen_delay_ms"]).items())
        chosen = ", ".join(f"{delay:g} ms ({seeds})" for delay, seeds in counts)
        print(
            f"| {title} | {chosen} | {format_interval(table['ep_change_percent'], 0)} |", flush=True
        )
    real, unlearned, slower = tables
    gains = real["ep_change_percent"] - unlearned["ep_change_percent"]
    shifts_ms = slower["chosen_delay_ms"] - real["chosen_delay_ms"]
    print(
        f"\nLearning on minus off: {format_interval(gains, 0)}. "
        f"Shift of the delay: {format_interval(shifts_ms, 0)}."
    )
    return mean_interval(gains).low > 0 and mean_interval(shifts_ms).low > 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--jobs", type=int)
    parser.add_argument("--only", choices=["fes", "delay"])
    options, checks = parser.parse_args(), {"fes": check_fes, "delay": check_delay}
    selected = [options.only] if options.only else list(checks)
    failures = [name for name in selected if not checks[name](options.out, options.jobs)]
    print(f"Failed: {', '.join(failures)}" if failures else "Every claim holds.")
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
