"""Time the spike-triggered average against pynapple and Elephant, and check that they agree.

    python -m venv peers && peers/bin/pip install elephant
    python benchmarks/sta.py --elephant-python peers/bin/python

pynapple comes with the project's `test` extra. Without the option, Elephant is looked for in this
environment. Each library gets its own data types ready made, and compiles before it is timed.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

RATE_HZ = 4000
FIRING_HZ = 20
FIRST_MS, LAST_MS = -30, 50

Average = Callable[[], np.ndarray]


def generate_recording(triggers: int) -> tuple[np.ndarray, np.ndarray]:
    """Return spike times in s, and rectified noise."""
    random = np.random.default_rng(0)
    samples = (triggers // FIRING_HZ + 2) * RATE_HZ
    trigger_samples = random.integers(RATE_HZ, samples - RATE_HZ, triggers)
    # Just after a sample, so that rounding down and rounding to the nearest agree.
    return (np.sort(trigger_samples) + 0.25) / RATE_HZ, np.abs(random.normal(size=samples))


def prepare_neurochip_average(times_s: np.ndarray, emg: np.ndarray) -> Average:
    from neurochip.analysis import triggered_average

    return lambda: triggered_average(times_s, emg, RATE_HZ, (FIRST_MS, LAST_MS)).mean


def prepare_neurochip_effect(times_s: np.ndarray, emg: np.ndarray) -> Average:
    from neurochip.analysis import post_spike_effect

    def compute_average() -> np.ndarray:
        effect = post_spike_effect(times_s, emg, RATE_HZ)
        return effect.mean + effect.trend

    return compute_average


def convert_to_pynapple(times_s: np.ndarray, emg: np.ndarray) -> tuple:
    import pynapple

    signal = pynapple.Tsd(np.arange(len(emg)) / RATE_HZ, emg)
    return pynapple, signal, pynapple.Ts(times_s), (FIRST_MS / 1000, LAST_MS / 1000)


def select_window(lags_s: np.ndarray, values: np.ndarray) -> np.ndarray:
    lags_ms = np.round(lags_s * 1000, 6)
    return values.ravel()[(lags_ms >= FIRST_MS) & (lags_ms <= LAST_MS)]


def prepare_pynapple_average(times_s: np.ndarray, emg: np.ndarray) -> Average:
    pynapple, signal, spikes, window_s = convert_to_pynapple(times_s, emg)

    def compute_average() -> np.ndarray:
        result = pynapple.compute_event_triggered_average(signal, spikes, 1 / RATE_HZ, window_s)
        return select_window(result.t, result.values)

    return compute_average


def prepare_pynapple_sweeps(times_s: np.ndarray, emg: np.ndarray) -> Average:
    pynapple, signal, spikes, window_s = convert_to_pynapple(times_s, emg)

    def compute_average() -> np.ndarray:
        sweeps = pynapple.compute_perievent(signal, spikes, window_s)
        return select_window(sweeps.t, sweeps.values.mean(axis=1))

    return compute_average


def prepare_elephant_average(times_s: np.ndarray, emg: np.ndarray) -> Average:
    import neo
    from elephant.sta import spike_triggered_average
    from quantities import Hz, ms

    signal = neo.AnalogSignal(emg, units="uV", sampling_rate=RATE_HZ * Hz)
    spikes = neo.SpikeTrain(times_s, units="s", t_stop=signal.t_stop)
    window = (FIRST_MS * ms, LAST_MS * ms)
    return lambda: spike_triggered_average(signal, spikes, window).magnitude.ravel()


METHODS = {
    "neurochip `triggered_average`": prepare_neurochip_average,
    "neurochip `post_spike_effect` (the whole MPI analysis)": prepare_neurochip_effect,
    "pynapple `compute_event_triggered_average`": prepare_pynapple_average,
    "pynapple `compute_perievent`, then the mean": prepare_pynapple_sweeps,
    "Elephant `spike_triggered_average`": prepare_elephant_average,
}


def measure_method(name: str, triggers: int, out: Path) -> None:
    """Save the best of up to five runs, or of as many as fit in five seconds."""
    METHODS[name](*generate_recording(100))()
    compute_average = METHODS[name](*generate_recording(triggers))
    timings_s: list[float] = []
    while len(timings_s) < 5 and sum(timings_s) < 5:
        start_s = time.perf_counter()
        mean = compute_average()
        timings_s.append(time.perf_counter() - start_s)
    np.savez(out, seconds=min(timings_s), mean=mean)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--triggers", type=int, default=100_000)
    parser.add_argument("--elephant-python", default=sys.executable)
    parser.add_argument("--measure", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.measure:
        measure_method(options.measure[0], options.triggers, Path(options.measure[1]))
        return
    print(f"{options.triggers:,} triggers, {RATE_HZ} Hz, {FIRST_MS} to +{LAST_MS} ms\n")
    print("| Method | Time (s) | Times ours | Largest difference from ours |\n|---|---|---|---|")
    reference = None
    for name in METHODS:
        python = options.elephant_python if "Elephant" in name else sys.executable
        with tempfile.TemporaryDirectory() as directory:
            out = Path(directory) / "result.npz"
            command = [python, __file__, f"--triggers={options.triggers}", "--measure", name, out]
            process = subprocess.run(command, capture_output=True, text=True)
            if process.returncode:
                sys.exit(f"{name} failed; see --help for how to install it.\n{process.stderr}")
            with np.load(out) as saved:
                seconds, mean = float(saved["seconds"]), saved["mean"]
        reference = reference or (seconds, mean)
        difference = np.abs(mean - reference[1][: len(mean)]).max()  # Elephant omits the last lag
        print(
            f"| {name} | {seconds:.3g} | {seconds / reference[0]:,.1f} | {difference:.0e} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
