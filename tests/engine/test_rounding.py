"""Cases in which the last bit determines the step of an event, compared with Brian2."""

import brian2 as b2
import numpy as np
import pytest
from brian2 import ms

from neurochip.engine import open_engine
from neurochip.engine.frontend.brian import override_preferences

TIED_EXPRESSIONS = [
    "int(t >= i * 0.1*ms + 1*ms)",
    "int(t / period * 3)",
    "int(t / (0.3*ms)) % 2",
    "int(sin(2 * pi * 100*Hz * t) > 0)",
    "int((t + onset) % period < 1*ms)",
    "floor(phase)",
    "int(x > 0.3) + int(x == 0.7)",
    "int(x / 0.1) + x // 0.1",
    "timestep(onset, dt)",
    "ramp(t - onset) + ramp(onset)",
]


@pytest.fixture(params=[np.float64, np.float32])
def float_dtype(request):
    with override_preferences({"core.default_float_dtype": request.param}):
        yield request.param


def assert_matches_brian2(create_network, step_count):
    """Compare the engine with Brian2. `create_network` returns a network and a result getter."""
    network, get_expected = create_network()
    network.run(step_count * b2.defaultclock.dt, namespace={})
    network, get_actual = create_network()
    engine = open_engine(network, seed=0)
    engine.advance(step_count)
    engine.sync()
    actual = get_actual()
    for name, expected in get_expected().items():
        assert np.ptp(expected) > 0
        np.testing.assert_array_equal(actual[name], expected, err_msg=name)


@pytest.mark.usefixtures("float_dtype")
def test_step_functions_of_time_change_in_same_step():
    def create_network():
        outputs = {f"y{index}": code for index, code in enumerate(TIED_EXPRESSIONS)}
        model = "x : 1\nonset : second\nphase = (t - onset) / period * 3 : 1"
        namespace = {"period": 3 * ms, "ramp": b2.TimedArray(np.arange(300.0), dt=0.1 * ms)}
        model += "".join(f"\n{name} : 1" for name in outputs)
        cells = b2.NeuronGroup(100, model, namespace=namespace)
        cells.x, cells.onset = np.arange(100) / 10, np.arange(100) / 10 * ms
        cells.run_regularly("\n".join(f"{name} = {code}" for name, code in outputs.items()))
        monitor = b2.StateMonitor(cells, list(outputs), True, when="end")
        return b2.Network(cells, monitor), lambda: {
            code: getattr(monitor, name) for name, code in outputs.items()
        }

    assert_matches_brian2(create_network, 300)


@pytest.mark.usefixtures("float_dtype")
def test_half_step_times_round_as_in_brian2():
    def create_network():
        times = (np.arange(100) * 0.05 * ms).astype(np.float32)
        source = b2.SpikeGeneratorGroup(100, np.arange(100), times)
        cells = b2.NeuronGroup(
            100, "arrival : second\npause : second", threshold="True", refractory="pause"
        )
        cells.pause = times
        synapses = b2.Synapses(source, cells, on_pre="arrival = t")
        synapses.connect(j="i")
        synapses.delay = "i * 0.05*ms"
        monitor = b2.SpikeMonitor(cells)
        return b2.Network(source, cells, synapses, monitor), lambda: {
            "arrival": cells.arrival_[:],
            "spike times": monitor.t_[:],
        }

    assert_matches_brian2(create_network, 150)


@pytest.mark.usefixtures("float_dtype")
@pytest.mark.parametrize("slope", ["1 / (10*ms) : 1", "drive / (3*ms) : 1 (unless refractory)"])
def test_perfect_integrator_reaches_threshold_in_same_step(slope):
    def create_network():
        cells = b2.NeuronGroup(
            60,
            f"dv/dt = {slope}\ndrive : 1\nlevel : 1",
            threshold="v > level",
            reset="v = 0",
            refractory=1 * ms,
            method="euler",
        )
        cells.drive, cells.level = "1 + i % 3", "(1 + i // 3) / 10"
        monitor = b2.SpikeMonitor(cells)
        return b2.Network(cells, monitor), lambda: {"i": monitor.i[:], "t": monitor.t_[:]}

    assert_matches_brian2(create_network, 300)


@pytest.mark.usefixtures("float_dtype")
def test_accumulator_reaches_threshold_in_same_step():
    def create_network():
        cells = b2.NeuronGroup(40, "v : 1\nweight : 1", threshold="v >= 1", reset="v = 0")
        cells.weight = "1 / (1 + i)"
        cells.run_regularly("v += weight * 0.1 * 3")
        monitor = b2.SpikeMonitor(cells)
        return b2.Network(cells, monitor), lambda: {"i": monitor.i[:], "t": monitor.t_[:]}

    assert_matches_brian2(create_network, 600)


def test_timed_array_rounds_half_rows_to_even():
    def create_network():
        namespace = {"ramp": b2.TimedArray(np.arange(300.0), dt=0.008 * ms)}
        cells = b2.NeuronGroup(1, "y = ramp(t) : 1", namespace=namespace)
        monitor = b2.StateMonitor(cells, "y", 0)
        return b2.Network(cells, monitor), lambda: {"y": monitor.y}

    assert_matches_brian2(create_network, 20)


@pytest.mark.parametrize(
    ("threshold", "refractory_ms"),
    [("True", 0), ("True", 0.3), ("timestep(t - lastspike, dt) >= 1.3*ms / dt", 0)],
)
def test_refractory_test_matches_brian2(threshold, refractory_ms):
    def count_spikes(kind):
        cells = b2.NeuronGroup(4, "v : 1", threshold=threshold, refractory=refractory_ms * b2.ms)
        cells.lastspike = [-1, 0, 0.25, 0.6] * b2.ms
        spikes = b2.SpikeMonitor(cells)
        open_engine(b2.Network(cells, spikes), kind, seed=0).advance(200)
        return list(spikes.count)

    assert count_spikes("numba") == count_spikes("brian2")
