"""Unsupported and invalid networks raise errors that name the cause."""

import os
import subprocess
import sys

import brian2 as b2
import numpy as np
import pytest
from brian2 import ms

from neurochip.common.errors import InputError, UnsupportedError
from neurochip.engine import memory_guard, open_engine


def test_network_operation_requires_brian2_engine():
    times = []
    network = b2.Network(
        b2.NeuronGroup(1, "v : 1"),
        b2.NetworkOperation(lambda t: times.append(float(t / ms)), dt=1 * ms, name="callback"),
    )
    with pytest.raises(UnsupportedError, match=r"'callback' \(NetworkOperation\).*--engine brian2"):
        open_engine(network, seed=0)
    open_engine(network, "brian2", seed=0).advance(25)
    assert times == pytest.approx([0, 1, 2])


def test_spatial_neuron_requires_brian2_engine():
    def create_cable():
        shape = b2.Cylinder(length=100 * b2.um, diameter=1 * b2.um, n=5)
        neuron = b2.SpatialNeuron(shape, "Im = -v * msiemens / cm**2 : amp/meter**2", name="cable")
        neuron.v[0] = 10 * b2.mV
        return neuron, b2.Network(neuron)

    (actual, network), (expected, reference) = create_cable(), create_cable()
    with pytest.raises(UnsupportedError, match=r"'cable' \(SpatialNeuron\).*compartmental"):
        open_engine(network, seed=0)
    open_engine(network, "brian2", seed=0).advance(10)
    reference.run(1 * ms)
    assert actual.v[4] > 0
    np.testing.assert_array_equal(actual.v_[:], expected.v_[:])


@pytest.mark.parametrize(
    "function",
    [lambda x: float(os.getpid()) + x, lambda x: x + np.random.rand()],  # noqa: NPY002
)
def test_error_names_uncompilable_or_unseeded_function(function):
    namespace = {"unsupported": b2.Function(function, arg_units=[1], return_unit=1)}
    cells = b2.NeuronGroup(1, "v : 1", name="cells", namespace=namespace)
    cells.run_regularly("v = unsupported(v)", name="updater")
    with pytest.raises(UnsupportedError, match=r"'updater'.*its function 'unsupported'"):
        open_engine(b2.Network(cells), seed=0)


def test_negative_delay_is_rejected(kind):
    cells = b2.SpikeGeneratorGroup(1, [0], [0] * ms)
    synapses = b2.Synapses(cells, cells, "w : 1", on_pre="w += 1", delay=-1 * ms, name="links")
    synapses.connect()
    with pytest.raises(InputError, match="'links_pre' has a delay that is negative"):
        open_engine(b2.Network(cells, synapses), kind, seed=0)


def test_linked_index_out_of_range_raises():
    source = b2.NeuronGroup(3, "x : 1")
    cells = b2.NeuronGroup(1, "seen : 1 (linked)\nwhich : integer")
    cells.seen = b2.linked_var(source, "x", index="which")
    cells.run_regularly("seen += 1")
    cells.run_regularly("which += 1", when="end")
    with pytest.raises(IndexError, match="linked variable"):
        open_engine(b2.Network(source, cells), seed=0).advance(4)
    assert list(source.x) == [1, 1, 1]
    assert np.float64(1e-308) / 100 > 0  # denormal flushing is off again


def test_memory_guard_rejects_oversized_objects_before_allocation():
    with memory_guard():
        with pytest.raises(InputError, match=r"'oversized', with 2,000,000,00\d cells.* GB"):
            b2.NeuronGroup(2 * 10**9, "\n".join(f"x{k} : 1" for k in range(999)), name="oversized")
        cells = b2.NeuronGroup(2 * 10**6, "")
        for options in [{}, {"p": 0.5}, {"condition": "i != j", "p": 0.5}]:
            with pytest.raises(InputError, match=r"'dense', with about [24],000,000,000,000 syn"):
                b2.Synapses(cells, cells, name="dense").connect(**options)
        small_synapses = b2.Synapses(cells[:3], cells)
        small_synapses.connect(j="i")
    assert len(small_synapses) == 3


def test_bounds_checking_applies_to_generated_code():
    script = """
import numpy as np
from neurochip.engine.codegen.kernels import Kernel, compile_to_address
from neurochip.engine.runtime.intrinsics import call_function
from neurochip.common.jit import stage
run = stage(lambda address, frame: call_function(address, np.int64, (frame,)))
for line in ["x_[9] = 1", "store_vector(x_, 8, 10, 1.0)", "gather_items(x_, get_indices(2))"]:
    kernel = Kernel("overrun", "")
    kernel.add_array("x", np.zeros(16)[:9])
    kernel.lines.append(line)
    try:
        run(compile_to_address(kernel.source), kernel.frame.ctypes.data)
    except IndexError:
        print("caught")
"""
    environment = os.environ | {"NUMBA_BOUNDSCHECK": "1"}
    process = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True)
    assert process.stdout.split() == [b"caught"] * 3, process.stderr


def test_timed_array_column_out_of_range_raises(kind):
    def create_network(cell_count):
        namespace = {"stimulus": b2.TimedArray(np.ones((2, 3)), dt=1 * ms)}
        cells = b2.NeuronGroup(
            cell_count, "", threshold="stimulus(t, 2 - i) > 0", namespace=namespace
        )
        return b2.Network(cells)

    assert open_engine(create_network(3), kind, seed=0).advance(2) == 2
    with pytest.raises(InputError, match="IndexError"):
        open_engine(create_network(7), kind, seed=0).advance(2)
