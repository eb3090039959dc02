"""Time the electrodes alone at 20 kHz: spikes, field potential, noise and band.

python benchmarks/electrodes.py
"""

import time

import numpy as np

from neurochip.common.population import CORTEX, Cells, place_column
from neurochip.electrodes import Electrode, Electrodes
from neurochip.electrodes.offline import PULSE, run_ticks

TICKS = 10_000
SPIKES_PER_CELL_AND_TICK = 0.001  # 10 a second


def measure_tick_ns(cell_count: int, settings: dict[str, Electrode]) -> float:
    ones = np.ones(cell_count)
    populations = {"all": np.arange(cell_count)}
    cells = Cells(
        place_column(cell_count, 0), populations, np.full(cell_count, CORTEX), ones / 200, ones
    )
    electrodes = Electrodes(settings, cells)
    random = np.random.default_rng(0)
    spike_count = round(cell_count * TICKS * SPIKES_PER_CELL_AND_TICK)
    inputs = (
        np.sort(random.integers(TICKS, size=spike_count)),
        random.integers(cell_count, size=spike_count),
        np.zeros(0, PULSE),
        random.random((1, cell_count)) / 1000,
        np.ones((2 * TICKS, len(electrodes.channels))),
    )
    times_ns = []
    for _ in range(7):
        start = time.perf_counter_ns()
        run_ticks(electrodes.state, 20_000, *inputs)
        times_ns.append(time.perf_counter_ns() - start)
    return min(times_ns) / TICKS


def main() -> None:
    unit = Electrode("single-unit", cell=0)
    fields = Electrode("local-field", population="all", contacts=3)
    wires = Electrode("single-unit", cell=0, contacts=32)
    grid = Electrode("multi-unit", population="all", contacts=1024, pitch_um=100)
    print("| Cells | Channels | ns per tick | Times real time |\n|---|---|---|---|")
    for cell_count, label, settings in [
        (240, "1 single-unit, 3 local-field", {"unit": unit, "field": fields}),
        (2000, "32 single-unit", {"wires": wires}),
        (10_000, "1 single-unit", {"unit": unit}),
        (10_000, "1,024 multi-unit", {"grid": grid}),
    ]:
        cost_ns = measure_tick_ns(cell_count, settings)
        print(f"| {cell_count:,} | {label} | {cost_ns:,.0f} | {100_000 / cost_ns:,.1f} |")


if __name__ == "__main__":
    main()
