"""Time and memory per synaptic event as the plastic reference network grows, with no chip.

    python benchmarks/scaling.py [CELLS ...]

Each size runs in a process of its own, with 200 synapses from each cell.
"""

import sys
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import brian2 as b2
import numpy as np
import psutil
from networks import build_plastic

from neurochip.engine import numpy_target, open_engine

SIZES = (2000, 10_000, 30_000, 100_000)
FAN_OUT = 200
SETTLING_TICKS = 3000
CELL_TICKS = 10**8  # of each timed run, so that each takes about as long


def measure_network(cells: int) -> tuple[float, float, float, float]:
    """Return the synapse count, the real-time factor, ns per event, and bytes per synapse."""
    with numpy_target():
        open_engine(build_plastic(100, 10)[0], seed=0).advance(
            1
        )  # excludes the compiled code's memory
        initial_bytes = psutil.Process().memory_info().rss
        b2.seed(1)
        network, group = build_plastic(cells, FAN_OUT)
    spikes = b2.SpikeMonitor(group, record=False)
    network.add(spikes)
    engine = open_engine(network, seed=1)
    engine.advance(SETTLING_TICKS)
    used_bytes = psutil.Process().memory_info().rss - initial_bytes

    excite, inhibit = (network[name].variables for name in ("excite", "inhibit"))
    ends = [excite["_synaptic_pre"], excite["_synaptic_post"], inhibit["_synaptic_pre"]]
    events_per_spike = sum(np.bincount(end.get_value(), minlength=cells) for end in ends)
    ticks, runs = CELL_TICKS // cells, []
    for _ in range(3):
        counts, started = np.array(spikes.count), time.process_time()
        engine.advance(ticks)
        runs.append((time.process_time() - started, (spikes.count[:] - counts) @ events_per_spike))
    seconds, events = min(runs)
    synapses = len(network["excite"]) + len(network["inhibit"])
    return synapses, ticks * engine.tick_s / seconds, 1e9 * seconds / events, used_bytes / synapses


def main(sizes: list[int]) -> None:
    print("| Cells | Synapses | x real time | ns per event | x first | Bytes/synapse | x first |")
    print("|---:|---:|---:|---:|---:|---:|---:|")
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        rows = list(pool.map(measure_network, sizes))
    for cells, (synapses, realtime_factor, event_ns, size) in zip(sizes, rows, strict=True):
        print(
            f"| {cells:,} | {synapses:,} | {realtime_factor:.2f} | {event_ns:.1f} "
            f"| {event_ns / rows[0][2]:.1f} | {size:.0f} | {size / rows[0][3]:.1f} |"
        )


if __name__ == "__main__":
    main([int(argument) for argument in sys.argv[1:]] or list(SIZES))
