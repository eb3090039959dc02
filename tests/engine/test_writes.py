"""A write to a variable takes effect as in Brian2, or is rejected."""

import gc
import weakref

import brian2 as b2
import numpy as np
import pytest
from brian2 import ms

from neurochip.common.errors import InputError, UnsupportedError
from neurochip.engine import open_engine


def create_network(model, on_pre):
    """Return a network whose sources spike at 1 and 3 ms, and whose synapses are unsorted."""
    source = b2.SpikeGeneratorGroup(2, [0, 1, 0, 1], [1, 1, 3, 3] * ms)
    target = b2.NeuronGroup(2, "v : 1")
    synapses = b2.Synapses(source, target, model, on_pre=on_pre, name="links")
    synapses.connect(i=[1, 0], j=[0, 1])
    return b2.Network(source, target, synapses), synapses, target


def test_write_to_constant_variable_persists(kind):
    network, synapses, _ = create_network("arrivals : 1 (constant)", "arrivals += 1 + i")
    engine = open_engine(network, kind, seed=0)
    engine.advance(20)
    snapshot = engine.snapshot()
    engine.advance(30)
    assert list(synapses.arrivals) == [4, 2]
    engine.restore(snapshot)
    assert list(engine.read(synapses, "arrivals")) == [2, 1]


def test_write_to_constant_variable_of_other_synapses_persists(device):
    network, synapses, _ = create_network("w : 1 (constant)", "v_post += w")
    modulator = b2.Synapses(synapses.source, synapses, on_pre="w_post += 1")
    modulator.connect(i=0, j=1)
    network.add(modulator)
    network.run(5 * ms, namespace={})
    assert list(synapses.w) == [0, 2]


def test_write_to_delay_takes_effect_at_next_run(device):
    network, synapses, target = create_network("", "delay += (1 + i) * ms\nv_post = t / ms")
    network.run(2 * ms, namespace={})
    np.testing.assert_allclose(synapses.delay / ms, [2, 1])
    network.run(4 * ms, namespace={})
    np.testing.assert_allclose(target.v[:], [5, 4])


def test_open_engine_rejects_write_to_delay(kind):
    with pytest.raises(InputError, match="'links_pre' writes 'delay'"):
        open_engine(create_network("", "v_post += 1; delay += 1*ms")[0], kind, seed=0)


@pytest.mark.parametrize("name", ["j", "N_incoming"])
def test_write_to_read_only_variable_is_rejected(name):
    with pytest.raises(UnsupportedError, match=f"read-only variable '{name}'"):
        open_engine(create_network("", f"{name} += 1")[0], seed=0)


@pytest.mark.parametrize("value", [[10, 20], "20 - 10 * i"])
def test_python_reads_and_writes_synapses_of_open_engine(kind, value):
    network, synapses, target = create_network("w : 1", "v_post += w\nw += 1 + i")
    engine = open_engine(network, kind, seed=0)
    engine.advance(20)
    assert list(synapses.w) == [2, 1]
    engine.advance(1)
    synapses.w = value
    engine.advance(30)
    assert list(target.v) == [10, 20]
    assert list(synapses.w) == [12, 21]


def test_connect_on_open_engine_is_rejected():
    network, synapses, _ = create_network("w : 1", "v_post += w")
    engine = open_engine(network, seed=0)
    synapses.connect(i=0, j=0)
    with pytest.raises(InputError, match="'links' has new synapses"):
        engine.advance(1)


def test_access_traps_do_not_keep_network_alive():
    network, synapses, _ = create_network("w : 1", "w += 1")
    open_engine(network, seed=0).advance(20)
    reference = weakref.ref(synapses)
    del network, synapses
    gc.collect()
    assert reference() is None


def test_report_callback_reads_synchronized_monitors(device):
    cells = b2.NeuronGroup(1, "", threshold="True")
    monitor, progress = b2.SpikeMonitor(cells), []

    def record_progress(elapsed, fraction, start, duration):
        progress.append((round(fraction * 50), monitor.num_spikes))

    network = b2.Network(cells, monitor)
    network.run(5 * ms, report=record_progress, report_period=0 * ms, namespace={})
    assert len(progress) > 2
    assert all(step_count == spike_count for step_count, spike_count in progress)
