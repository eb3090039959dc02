"""Our three-column protocols beside the program of Shupe and Fetz (2021), as a Markdown table.

python benchmarks/validate_three_column.py OUT [--jobs N]

About 70 runs. Those that OUT already holds are skipped. The exit code is 1 if a change of over
50 % has the wrong sign or is off by more than a factor of 1.5, unless its cause is known.
"""

import argparse
import sys
from pathlib import Path
from typing import NamedTuple

import neurochip

FACTOR, LARGE_PERCENT = 1.5, 50


class Case(NamedTuple):
    """The authors' changes, in percent, are the means of two runs of their program."""

    title: str
    protocol: str
    changes: dict[str, str]
    a_to_b: float
    b_to_a: float
    seeds: int = 4


def create_spike_triggered_case(delay_ms: int, *figures: float) -> Case:
    changes = {"conditioning.delay": f"{delay_ms} ms"}
    return Case(f"Spike-triggered, {delay_ms} ms", "spike-triggered", changes, *figures)


CASES = [
    Case("No current", "spike-triggered", {"conditioning.current": "0 uA"}, 1.5, -1.9, 8),
    create_spike_triggered_case(0, -33.0, 46.2, 8),
    create_spike_triggered_case(5, 64.0, -28.1, 16),
    create_spike_triggered_case(10, 211.1, -40.0),
    create_spike_triggered_case(20, 89.9, -27.2),
    create_spike_triggered_case(30, 51.9, -16.5),
    Case("Tetanic", "tetanic", {}, -22.7, 76.5),
    Case("EMG-triggered", "emg-triggered", {}, 536.3, -50.8, 8),
    Case("Paired pulse, A first", "paired-pulse", {}, 620.1, -47.7),
    Case("Paired pulse, B first", "paired-pulse", {"first.delay": "20 ms"}, -40.7, 451.1),
    Case("Cycle-triggered, 0 deg", "cycle-triggered", {}, 477.2, -74.2),
    Case("Cycle-triggered, 180 deg", "cycle-triggered", {"cycle.phase": "180 deg"}, -27.3, 355.0),
]
KNOWN_DEVIATIONS = {"EMG-triggered"}  # benchmarks/ideal_triggers.py measures it


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--jobs", type=int)
    options, deviations = parser.parse_args(), []
    print("| Protocol | Seeds | A to B | Authors | Ratio | B to A | Authors | Ratio | Turn (deg) |")
    print("|---|" + "---:|" * 8)
    for index, case in enumerate(CASES):
        runs = neurochip.sweep(
            case.protocol,
            changes=case.changes,
            seeds=case.seeds,
            jobs=options.jobs,
            out=options.out / str(index),
        ).table
        cells = [case.title, str(len(runs))]
        for pair, expected in [("A_to_B", case.a_to_b), ("B_to_A", case.b_to_a)]:
            actual = runs[f"ep_change_percent_{pair}"]
            ratio, is_large = actual.mean() / expected, abs(expected) > LARGE_PERCENT
            cells += [f"{actual.mean():+.0f} ± {actual.sem():.0f}", f"{expected:+.0f}"]
            cells.append(f"{ratio:.2f}" if is_large else "")
            if is_large and not 1 / FACTOR <= ratio <= FACTOR:
                deviations.append(case.title)
        turn = runs.get("output_turn_deg")
        cells.append("" if turn is None else f"{turn.mean():+.1f} ± {turn.sem():.1f}")
        print("| " + " | ".join(cells) + " |", flush=True)
    print("\nOff by more than a factor of 1.5:", ", ".join(deviations) or "none")
    return bool(set(deviations) - KNOWN_DEVIATIONS)


if __name__ == "__main__":
    sys.exit(main())
