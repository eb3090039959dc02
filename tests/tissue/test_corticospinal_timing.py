"""The spread of conduction times and evoked latencies, and the delay curve that results."""

import dataclasses

import brian2 as b2
import numpy as np
import pytest

import neurochip
from neurochip.engine import array_of, numpy_target, open_engine
from neurochip.simulation import TICK_HZ
from neurochip.simulation.ports import build_tissue
from neurochip.tissue.corticospinal import Corticospinal
from neurochip.tissue.spinal import SpinalCord
from neurochip.tissue.spinal_network import SCHEDULE, build_cord

# These tests read the weights, so their protocol has no test phase before the conditioning.
pytestmark = pytest.mark.filterwarnings("ignore:measures.post_spike gives no change")

NO_SPREAD = dict.fromkeys(["conduction_spread", "terminal_spread", "pulse_time_constant"], "0 ms")
DELAYS_MS = np.linspace(0, 7, 36).round(1)


def build_synapses(**settings):
    return build_tissue(Corticospinal(**settings), seed=1).network["tract_motoneurons"]


def get_delays_ms(**settings):
    """Return the delays in ms, with shape (CM cells, motoneurons)."""
    return np.reshape(build_synapses(**settings).pre.delay[:] / b2.ms, (-1, 32))


def create_experiment(changes):
    """Return an experiment with 3 s of calibration, then conditioning for a sped-up day."""
    one_day = {"speed_up": 2000, "condition.duration": "43.2 s"}
    short_start = {"calibration": "3 s", "screen.duration": "3 s"}
    protocol = neurochip.load_protocol("corticospinal", one_day | short_start | changes)
    phases = {name: protocol.phases[name] for name in ("screen", "condition", "after")}
    protocol = dataclasses.replace(protocol, phases=phases)
    return neurochip.Experiment(protocol, seed=11)


def measure_weight_changes(changes, delays_ms):
    """Return the change in the recorded cell's mean weight at each delay, in percent."""
    experiment = create_experiment(changes)
    experiment.advance(3 * TICK_HZ)
    snapshot, initial_uv = (
        experiment.snapshot(),
        experiment.simulation.read_weights()["cell-0"].mean(),
    )
    final_uv = []
    for delay_ms in delays_ms:
        experiment.restore(snapshot)
        experiment.change({"conditioning.delay": f"{delay_ms} ms"})
        experiment.advance(len(experiment.protocol.spans["condition"]))
        final_uv.append(experiment.simulation.read_weights()["cell-0"].mean())
    return 100 * (np.array(final_uv) / initial_uv - 1)


def test_axon_delay_spread_matches_macaque_data():
    delays_ms = get_delays_ms(cm_cells=1000, terminal_spread_ms=0)
    assert np.ptp(delays_ms, axis=1).max() == 0
    low_ms, median_ms, high_ms = np.percentile(delays_ms[:, 0], [5, 50, 95])
    assert median_ms == pytest.approx(3, abs=0.06)
    # The Turner lab's antidromic latencies: 0.8, 1.7 and 3.25 ms.
    assert median_ms - low_ms == pytest.approx(0.9, abs=0.2)
    assert high_ms - median_ms == pytest.approx(1.55, abs=0.2)
    assert delays_ms[:, 0].std() == pytest.approx(0.8, rel=0.1)


def test_terminal_spread_sets_within_axon_sd():
    variances = get_delays_ms(cm_cells=100).var(axis=1, ddof=1)
    assert np.sqrt(variances.mean()) == pytest.approx(0.5, rel=0.05)


def test_conduction_delay_shifts_all_delays_and_clips_at_zero():
    assert get_delays_ms(conduction_delay_ms=13) - get_delays_ms() == pytest.approx(10)
    assert get_delays_ms(conduction_delay_ms=0).min() == 0


def test_weights_are_independent_of_delay_spread():
    without_spread = build_synapses(conduction_spread_ms=0, terminal_spread_ms=0)
    assert np.array_equal(build_synapses().w[:], without_spread.w[:])


def open_cord(time_constant_ms, engine="numba", is_driven=True):
    """Return the engine, the cells and the array to which the implant adds a pulse."""
    with numpy_target():
        cord = build_cord(SpinalCord(), ["flexor"], [], b2.Clock(0.1 * b2.ms), time_constant_ms)
    if not is_driven:
        cord.cells.drive = 0 * b2.volt
    network = b2.Network(cord.objects if is_driven else cord.cells)
    network.schedule = SCHEDULE
    opened = open_engine(network, engine, seed=1)
    return opened, cord.cells, array_of(cord.cells, cord.group.potential)


@pytest.mark.parametrize("engine", ["numba", "brian2"])
@pytest.mark.parametrize(("time_constant_ms", "peak_ms"), [(0.01, 0.1), (0.5, 1.28), (2, 3.05)])
def test_pulse_depolarization_peaks_at_requested_amplitude(engine, time_constant_ms, peak_ms):
    """Check against the peak time of a difference of exponentials, which is at least one tick."""
    opened, cells, pulse_v = open_cord(time_constant_ms, engine, is_driven=False)
    pulse_v[0] += 0.004
    trace_v = []
    for _ in range(50):
        opened.advance(1)
        trace_v.append(array_of(cells, "v")[0])
    assert max(trace_v) == pytest.approx(0.004)
    assert (np.argmax(trace_v) + 1) / 10 == pytest.approx(peak_ms, abs=0.1)


def measure_latencies_ms(time_constant_ms, depolarization_v):
    """Return the latency of each spike of motoneuron 10 within 3 ms of 300 pulses."""
    opened, cells, pulse_v = open_cord(time_constant_ms)
    spikes, latencies_ms = array_of(cells, "_spikespace"), []
    for interval_ticks in np.random.default_rng(1).integers(1000, 2000, 300):
        opened.advance(int(interval_ticks))
        pulse_v[10] += depolarization_v
        for tick in range(30):
            opened.advance(1)
            if 10 in spikes[: spikes[-1]]:
                latencies_ms.append(tick / 10)
    return np.array(latencies_ms)


def test_evoked_latency_and_jitter_increase_for_weaker_pulses():
    weak_ms, strong_ms = measure_latencies_ms(0.5, 0.005), measure_latencies_ms(0.5, 0.028)
    assert len(strong_ms) == 300  # one spike for each pulse, and never two
    assert 0.02 < strong_ms.std() < 0.15  # about 0.1 ms in the H reflex (Jabre and Stalberg 1989)
    assert 2 * strong_ms.std() < weak_ms.std() < 0.5
    assert weak_ms.mean() > strong_ms.mean() + 0.15
    assert np.ptp(measure_latencies_ms(0, 0.028)) == 0


def test_weight_change_reverses_gradually_with_delay():
    changes = measure_weight_changes({}, DELAYS_MS)
    assert changes[0] < -50
    assert changes.max() > 80
    fractions = (changes - changes.min()) / np.ptp(changes)
    rise_ms = DELAYS_MS[np.argmax(fractions > 0.9)] - DELAYS_MS[np.argmax(fractions > 0.1)]
    assert 0.7 < rise_ms < 3
    assert np.diff(fractions).max() < 0.35


def test_weight_change_reverses_within_one_step_without_spread():
    before, after = measure_weight_changes(NO_SPREAD, [2.5, 2.7])
    assert before < -50
    assert after > 80


def test_results_are_independent_of_chunking():
    unchunked, chunked = create_experiment({}), create_experiment({})
    unchunked.advance(5 * TICK_HZ)
    while (remaining_ticks := 5 * TICK_HZ - chunked.simulation.tick) > 0:
        chunked.advance(min(37, remaining_ticks))
    unchunked_uv, chunked_uv = (
        run.simulation.read_weights()["cell-0"] for run in (unchunked, chunked)
    )
    assert np.array_equal(unchunked_uv, chunked_uv)
    assert np.array_equal(unchunked.simulation.spike_counts, chunked.simulation.spike_counts)
