"""On the device, the random numbers do not depend on how a script splits its runs."""

import brian2 as b2
import numpy as np
import pytest
from brian2 import Hz, ms

from neurochip.engine.frontend.brian import override_preferences

pytestmark = pytest.mark.usefixtures("device")


@pytest.fixture(autouse=True)
def _disabled_unused_object_warning():
    with override_preferences({"logging.warn_for_unused_objects": False}):
        yield


def create_noisy_network():
    """Return a network with every kind of random source, and fixed object names."""
    source = b2.PoissonGroup(12, 400 * Hz, name="source")
    cells = b2.NeuronGroup(
        11,
        "dv/dt = (0.8 - v) / (5*ms) + 0.3 * xi / sqrt(5*ms) : 1\ngain : 1 (shared)",
        threshold="v > 1 + 0.1 * randn()",
        reset="v = 0.2 * rand()",
        method="euler",
        name="cells",
    )
    clock = b2.Clock(0.7 * ms, name="slow_clock")
    cells.run_regularly("gain = rand()\nv += 0.05 * gain * poisson(2)", clock=clock, name="kicks")
    namespace = {"released": b2.BinomialFunction(4, 0.3)}
    synapses = b2.Synapses(
        source, cells, on_pre="v += 0.05 * released() * rand()", namespace=namespace, name="links"
    )
    synapses.connect(j="k for k in range(11) if (i + k) % 2 == 0")
    synapses.delay = "(i + j) * 0.2*ms"
    drive = b2.PoissonInput(cells, "v", 20, 50 * Hz, 0.03)
    drive._name = "drive"  # PoissonInput takes no name
    return b2.Network(source, cells, synapses, drive, b2.SpikeMonitor(cells, name="spikes"))


def create_poisson_network():
    source = b2.PoissonGroup(12, 400 * Hz, name="source")
    return b2.Network(source, b2.SpikeMonitor(source, name="spikes"))


def run_network(network, *durations_ms):
    for duration_ms in durations_ms:
        network.run(duration_ms * ms, namespace={})
    monitor = network["spikes"]
    assert monitor.num_spikes > 10
    return list(zip(monitor.i[:].tolist(), monitor.t_[:].tolist(), strict=True))


def test_split_run_gives_same_spikes_for_every_random_source():
    b2.seed(1)
    expected = run_network(create_noisy_network(), 20)
    b2.seed(1)
    assert run_network(create_noisy_network(), 7.3, 0, 12.7) == expected


def test_added_monitor_does_not_change_spikes():
    b2.seed(1)
    expected = run_network(create_poisson_network(), 20)
    b2.seed(1)
    network = create_poisson_network()
    run_network(network, 10)
    network.add(b2.PopulationRateMonitor(network["source"]))
    assert run_network(network, 10) == expected


def test_interleaved_networks_have_independent_continuing_streams():
    b2.seed(1)
    expected = [run_network(create_poisson_network(), 20) for _ in range(2)]
    assert expected[0] != expected[1]
    b2.seed(1)
    networks = [create_poisson_network() for _ in range(2)]
    assert [run_network(network, 10) for network in networks * 2][2:] == expected


def test_restore_repeats_random_numbers_only_on_request():
    b2.seed(1)
    network = create_poisson_network()
    run_network(network, 10)
    network.store()
    expected = run_network(network, 10)
    network.restore()
    assert run_network(network, 10) != expected
    network.restore(restore_random_state=True)
    assert run_network(network, 4, 6) == expected


def test_restore_from_file_continues_streams_in_new_network(tmp_path):
    b2.seed(1)
    network = create_noisy_network()
    run_network(network, 10)
    network.store(filename=tmp_path / "state")
    expected = run_network(network, 10)
    b2.seed(2)
    rebuilt = create_noisy_network()
    rebuilt.restore(filename=tmp_path / "state", restore_random_state=True)
    assert run_network(rebuilt, 10) == expected


@pytest.mark.parametrize("set_seed", [b2.seed, np.random.seed])
def test_seeding_between_runs_restarts_streams(set_seed):
    network = create_poisson_network()
    network.store()
    trials = []
    for seed in (1, 1, 2):
        network.restore()
        set_seed(seed)
        trials.append(run_network(network, 10))
    assert trials[0] == trials[1] != trials[2]
