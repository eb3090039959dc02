"""Times the chip beside SciPy's `sosfilt` and a NumPy threshold, at 20 kHz on one core.

    python benchmarks/chip.py

Both get the same int16-valued voltage, with a spike ten times a second on each channel, in blocks
of 0.1 s. SciPy runs the same two biquads in one call, in the precision that suits it best. It is
timed on the same samples x channels array, and again on a copy transposed beforehand. It does not
convert, clip, test windows or log waveforms, as the chip does.
"""

import time
from collections.abc import Callable

import numpy as np
from scipy import signal

from firmware_sim import Chip, ChipSettings, EventChannel, Window

RATE_HZ = 20_000
BLOCK_SAMPLES = 2000
THRESHOLD_UV = -50
TOTAL_SAMPLES = 2**24
REPEATS = 12


def generate_voltage_uv(channel_count: int) -> np.ndarray:
    """Return noise with one spike per block and channel, as blocks x samples x channels."""
    random = np.random.default_rng(channel_count)
    blocks = max(TOTAL_SAMPLES // (BLOCK_SAMPLES * channel_count), 1)
    voltage = np.rint(
        6 * random.standard_normal((blocks, BLOCK_SAMPLES, channel_count), np.float32)
    )
    starts = random.integers(10, BLOCK_SAMPLES - 50, (blocks, 1, channel_count))
    spike_uv = [-40, -110, -150, -110, -40, 0, 20, 35, 45, 45, 35, 20, 10]
    for lag, value in enumerate(spike_uv):
        np.put_along_axis(voltage, starts + lag, value, axis=1)
    return voltage


def prepare_chip(voltage: np.ndarray) -> Callable[[], int]:
    names = tuple(map(str, range(voltage.shape[2])))
    windows = (Window(0.05, -250, -50), Window(0.4, 10, 150))
    events = {n: EventChannel(input=n, threshold_uv=THRESHOLD_UV, windows=windows) for n in names}
    chip = Chip(ChipSettings(inputs=names, events=events))
    return lambda: sum(len(chip.process(block).events) for block in voltage)


def prepare_scipy(voltage: np.ndarray, transposed: bool) -> Callable[[], int]:
    by_channel = voltage.transpose(0, 2, 1)
    by_channel = np.ascontiguousarray(by_channel) if transposed else by_channel
    bands = [(10, 7500), (300, 5000)]
    sections = [signal.butter(1, band, "bandpass", fs=RATE_HZ, output="sos") for band in bands]
    cascade = np.vstack(sections).astype(voltage.dtype)

    def count_events() -> int:
        state, detected_count = np.zeros((2, voltage.shape[2], 2), voltage.dtype), 0
        for block in by_channel:
            filtered, state = signal.sosfilt(cascade, block, zi=state)
            below = filtered < THRESHOLD_UV
            detected_count += len(np.flatnonzero(below[:, 1:] & ~below[:, :-1]))
        return detected_count

    return count_events


def measure_min_time_s(count_events: Callable[[], int], spike_count: int) -> float:
    times_s = []
    for _ in range(REPEATS):
        start = time.process_time()
        detected_count = count_events()
        times_s.append(time.process_time() - start)
        if detected_count != spike_count:
            raise RuntimeError(f"found {detected_count} of {spike_count} spikes")
    return min(times_s)


def main() -> None:
    print("| Channels | Chip, x real time | SciPy | Ratio | SciPy, transposed beforehand | Ratio |")
    print("|---:|---:|---:|---:|---:|---:|")
    for channel_count in (32, 1024):
        voltage = generate_voltage_uv(channel_count)
        duration_s, spike_count = (
            len(voltage) * BLOCK_SAMPLES / RATE_HZ,
            len(voltage) * channel_count,
        )
        chip_s = measure_min_time_s(prepare_chip(voltage), spike_count)
        row = f"| {channel_count:,} | {duration_s / chip_s:,.0f} |"
        for transposed in (False, True):
            scipy_s = min(
                measure_min_time_s(prepare_scipy(voltage.astype(dtype), transposed), spike_count)
                for dtype in ("f4", "f8")
            )
            row += f" {duration_s / scipy_s:,.1f} | {scipy_s / chip_s:.1f} |"
        print(row)


if __name__ == "__main__":
    main()
