"""The authors' own triggers on our three-column tissue, with no electrode and no chip.

They read signals that no implant has: the exact sum of a column's synaptic potentials, and an EMG
in which every motor unit's potential is brief and positive. Where a protocol's result differs from
the authors', this tells whether the tissue or the recording is the cause.

python benchmarks/ideal_triggers.py
"""

import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import signal

import neurochip
from neurochip.common.jit import kernel
from neurochip.engine import array_of, open_engine
from neurochip.engine.hook import Hook
from neurochip.experiment.recording_loop import record_run
from neurochip.schema.protocol import Protocol
from neurochip.simulation.ports import build_tissue

SEEDS = (1, 2, 3)
SLOW, FAST = 1 - 0.1 / 3.2, 1 - 0.1 / 0.8
PULSE_V, DEAD_TICKS, PERIOD_TICKS = 2e-3, 101, 100_000
FIELD = np.dtype(
    [(name, "f8") for name in ["slow", "fast", "z1", "z2", "armed", "free", "is_on", "pulses"]]
)


class TriggerState(NamedTuple):
    field: np.ndarray
    v: np.ndarray
    current: np.ndarray
    motor_spikes: np.ndarray
    biquad: np.ndarray
    is_probe: np.ndarray
    cycle_sign: float  # 1 for the rising flank, -1 for the falling one, 0 for the EMG


@kernel
def process_tick(pointer, now):
    state = pointer[0]
    field, (b, _, _, _, a1, a2) = state.field[0], state.biquad
    if state.cycle_sign:
        field.slow = SLOW * field.slow + (SLOW - FAST) * state.current[80:160].sum() * 1e6
        x, low, high, first = state.cycle_sign * field.slow, -30_000, 0, 0
    else:
        field.slow, field.fast = SLOW * field.slow, FAST * field.fast
        for cell in state.motor_spikes[: state.motor_spikes[-1]]:
            size = (500 + 1000 * cell / 39) * (cell < 40)
            field.slow, field.fast = field.slow + size, field.fast + size
        x, low, high, first = field.slow - field.fast, 0, 1000, 80
    y = b * x + field.z1
    field.z1, field.z2 = field.z2 - a1 * y, -b * x - a2 * y
    triggers = field.armed and y >= high
    field.armed = y < low or (field.armed and not triggers)
    if field.is_on and ((triggers and now >= field.free) or state.is_probe[now % PERIOD_TICKS]):
        field.free, field.pulses = now + DEAD_TICKS, field.pulses + triggers
        for cell in range(first, first + 80):
            state.v[cell] += PULSE_V
    return 0


def measure_ideal_weights_uv(protocol: Protocol, seed: int) -> dict[str, float]:
    """Return the pulse count, and each pathway's mean weight over the last half of conditioning."""
    tissue, cycle = build_tissue(protocol.tissue, seed), protocol.chip.events.get("cycle")
    cortex, is_probe = tissue.network["cortex"], np.zeros(PERIOD_TICKS, bool)
    if cycle:
        is_probe[[round(time_s * 1e4) for time_s in protocol.timetables["probe"].at_s]] = True
    state = TriggerState(
        np.zeros(1, FIELD),
        *(array_of(cortex, name) for name in ("v", "current")),
        array_of(tissue.network["motor"], "_spikespace"),
        signal.butter(1, (15, 25) if cycle else (100, 2500), "band", fs=1e4, output="sos")[0],
        is_probe,
        float(np.cos(np.radians(cycle.phase_deg))) if cycle else 0.0,
    )
    engine = open_engine(tissue.network, seed=seed, hook=Hook(process_tick, state))
    engine.advance(len(protocol.spans["settle"]))
    state.field["is_on"], weights = 1, []
    for _ in range(50):
        engine.advance(len(protocol.spans["condition"]) // 50)
        weights.append(engine.read(tissue.network["excite"], "w"))
    mean = np.mean(weights[25:], axis=0)
    means = {name: mean[p.synapse_indices].mean() * p.scale for name, p in tissue.pathways.items()}
    return means | {"pulses": state.field["pulses"].item()}


def measure_implant_weights_uv(protocol: Protocol, seed: int) -> dict[str, float]:
    """Return the same values, with triggers from the electrode and the chip."""
    with tempfile.TemporaryDirectory() as directory:
        record_run(neurochip.Experiment(protocol, seed=seed), Path(directory))
        recording = neurochip.Recording(directory)
        span, rows = protocol.spans["condition"], recording.read_stream("summaries")
        late = rows[(rows["tick"] > span.start + len(span) / 2) & (rows["tick"] <= span.stop)]
        means = dict(zip(recording.about["pathways"], late["weights"].mean(axis=0), strict=True))
        return means | {"pulses": len(recording.read_pulses("conditioning"))}


def main() -> None:
    short_tests = {"before.duration": "1 s", "after.duration": "1 s"}  # the tests change no weight
    print("| Trigger | Pulses | A to B (uV) | B to A (uV) |\n|---|---:|---:|---:|")
    for title, measure, changes in [
        ("The authors' EMG signal, on our tissue", measure_ideal_weights_uv, {}),
        ("Our EMG electrode and chip", measure_implant_weights_uv, {}),
        ("The same, 4 ms less motor delay", measure_implant_weights_uv, {"motor_delay": "6 ms"}),
    ]:
        protocol = neurochip.load_protocol("emg-triggered", short_tests | changes)
        runs = [measure(protocol, seed) for seed in SEEDS]
        means = [np.mean([run[key] for run in runs]) for key in ("pulses", "A_to_B", "B_to_A")]
        print(f"| {title} | " + " | ".join(f"{mean:,.0f}" for mean in means) + " |", flush=True)


if __name__ == "__main__":
    main()
