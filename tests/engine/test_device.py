"""Ordinary Brian2 scripts on the device. benchmarks/conformance.py runs Brian2's test suite."""

import brian2 as b2
import numpy as np
import pytest
from brian2 import Hz, ms

from neurochip.common.errors import InputError


def run_script():
    """Run with local names, the magic network, a changed weight and dt, and `restore`.

    Spikes are pending at the time of `store`.
    """
    b2.start_scope()
    tau = 10 * ms
    cells = b2.NeuronGroup(20, "dv/dt = (1.5 - v) / tau : 1", threshold="v > 1", reset="v = 0")
    cells.v = "i / 20.3"
    synapses = b2.Synapses(cells, cells, "w : 1", on_pre="v += w; w *= 0.9")
    synapses.connect("i != j")
    synapses.w, synapses.delay = 0.01, "(1 + (i + 2 * j) % 7) * ms"
    spikes = b2.SpikeMonitor(cells)
    b2.run(15 * ms)
    b2.store()
    b2.run(10 * ms)
    b2.restore()
    tau, synapses.w, b2.defaultclock.dt = tau / 2, 0.02, 0.05 * ms
    b2.run(20 * ms)
    b2.defaultclock.dt = 0.1 * ms
    return [np.array(values) for values in (spikes.i, spikes.t_, cells.v, synapses.w)]


def test_device_matches_brian2_runtime(request):
    expected = run_script()
    device = request.getfixturevalue("device")
    ticks_before = device.compiled_ticks
    actual = run_script()
    assert device.compiled_ticks - ticks_before == 650
    assert len(expected[0]) > 50
    for actual_values, expected_values in zip(actual, expected, strict=True):
        np.testing.assert_allclose(actual_values, expected_values, rtol=1e-12)
    assert "def step(" in device.source


def test_device_runs_empty_synapses(device):
    cells = b2.NeuronGroup(3, "v : 1\ntotal : 1", threshold="True", reset="v += 1")
    model = "w : 1\ntotal_post = w : 1 (summed)"
    synapses = b2.Synapses(cells, cells, model, on_pre="v += w", on_post="w += 1")
    synapses.connect(p=0)
    cells.total = 3
    b2.Network(cells, synapses).run(1 * ms)
    assert (list(cells.v), list(cells.total)) == ([10] * 3, [0] * 3)


def test_restored_synapses_run_without_connect(device, tmp_path):
    def create_network():
        cells = b2.NeuronGroup(3, "v : 1", threshold="i == 0", name="cells")
        return b2.Network(cells, b2.Synapses(cells, cells, on_pre="v += 1", name="links"))

    first = create_network()
    first["links"].connect(i=0, j=[1, 2, 2])
    first.store(filename=tmp_path / "state")
    second = create_network()
    second.restore(filename=tmp_path / "state")
    second.run(1 * ms)
    assert list(second["cells"].v) == [0, 10, 20]


def test_self_linked_variable_reads_previous_step(device):
    ring = b2.NeuronGroup(20, "dv/dt = (left - v) / dt : 1\nleft : 1 (linked)", method="euler")
    ring.v = "i"
    ring.left = b2.linked_var(ring, "v", index=np.roll(np.arange(20), 1))
    b2.Network(ring).run(0.3 * ms)
    np.testing.assert_allclose(ring.v[:], np.roll(np.arange(20), 3), atol=1e-12)


def test_brian2_seed_determines_random_numbers(device):
    def count_spikes(seed):
        b2.seed(seed)
        spikes = b2.SpikeMonitor(source := b2.PoissonGroup(30, 500 * Hz))
        b2.Network(source, spikes).run(20 * ms)
        return list(spikes.count)

    assert count_spikes(1) == count_spikes(1) != count_spikes(2)


def test_device_reports_progress_and_profile(device):
    cells = b2.NeuronGroup(3, "dv/dt = 1 / ms : 1", threshold="v > 4.95", reset="v = 0", name="g")
    network, progress = b2.Network(cells), []
    network.run(
        7 * ms, report=lambda elapsed, fraction, *span: progress.append(fraction), profile=True
    )
    assert (progress[0], progress[-1]) == (0, 1)
    assert dict(network.profiling_info)["g_stateupdater"] > 0
    assert cells.v[0] == pytest.approx(2)


def test_device_rejects_oversized_connect(device):
    cells = b2.NeuronGroup(2 * 10**6, "")
    with pytest.raises(InputError, match="GB of memory"):
        b2.Synapses(cells, cells).connect()


def test_summed_variable_reads_its_previous_value(device):
    cells = b2.NeuronGroup(3, "total : 1")
    cells.total = [1, 2, 3]
    synapses = b2.Synapses(cells, cells, "total_post = total_pre : 1 (summed)")
    synapses.connect("i != j")
    b2.Network(cells, synapses).run(0.1 * ms)
    assert list(cells.total) == [5, 4, 3]
