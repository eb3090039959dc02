"""The interface contract of both engines."""

import brian2 as b2
import numpy as np
import pytest
from brian2 import Hz, ms, mV
from brian2.codegen.translation import make_statements

from neurochip.common.errors import DivergenceError, InputError
from neurochip.common.jit import kernel
from neurochip.engine import array_of, open_engine
from neurochip.engine.hook import Hook


def create_cortex(
    size=60, delay_ms=3.0, refractory_ms=2.0, rate_hz=10.0, weight_mv=1.8, tau_ms=20.0
):
    rng = np.random.default_rng(0)
    cells = b2.NeuronGroup(
        size,
        "dv/dt = (ge - v) / tau : volt (unless refractory)\ndge/dt = -ge / (5*ms) : volt\n"
        "plastic : 1 (shared)",
        threshold="v > 15*mV",
        reset="v = rand() * mV",
        refractory=refractory_ms * ms,
        method="euler",
        namespace={"tau": tau_ms * ms},
    )
    cells.v, cells.plastic = rng.uniform(0, 15, size) * mV, 1
    synapses = b2.Synapses(
        cells,
        cells,
        "w : volt\ndmemory/dt = -memory / (17*ms) : volt (event-driven)",
        on_pre="ge_post += w; memory += 0.01*mV",
        on_post="w = clip(w + plastic_post * memory, 0*mV, 2*mV)",
    )
    synapses.connect(i=rng.integers(size, size=600), j=rng.integers(size, size=600))
    synapses.w, synapses.delay = rng.random(600) * mV, rng.random(600) * delay_ms * ms
    drive = b2.PoissonInput(cells, "ge", N=220, rate=rate_hz * Hz, weight=weight_mv * mV)
    spikes = b2.SpikeMonitor(cells)
    return b2.Network(cells, synapses, drive, spikes), cells, synapses, spikes


def assert_snapshots_equal(first, second):
    assert first.keys() == second.keys()
    for key in first:
        np.testing.assert_array_equal(first[key], second[key], err_msg=key)


def test_advance_is_independent_of_chunking(kind):
    unchunked, chunked, other = (
        open_engine(create_cortex()[0], kind, seed=seed) for seed in (1, 1, 2)
    )
    assert unchunked.advance(500) == other.advance(500) == 500
    for ticks in (1, 0, 7, 192, 300):
        chunked.advance(ticks)
        chunked.sync()
        np.random.seed(ticks)  # noqa: NPY002
    assert_snapshots_equal(unchunked.snapshot(), chunked.snapshot())
    with pytest.raises(AssertionError):
        assert_snapshots_equal(unchunked.snapshot(), other.snapshot())


def test_engine_preserves_global_random_state(kind):
    network = create_cortex()[0]
    before = np.random.get_state()[1:3]  # noqa: NPY002
    open_engine(network, kind, seed=1).advance(50)
    np.testing.assert_equal(np.random.get_state()[1:3], before)  # noqa: NPY002


def test_restore_is_bit_exact_in_same_and_new_engine(kind, tmp_path):
    network, cells, _, spikes = create_cortex()
    engine = open_engine(network, kind, seed=1)
    engine.advance(300)
    np.savez(tmp_path / "state.npz", **engine.snapshot())
    saved = dict(np.load(tmp_path / "state.npz"))
    assert sum(events.size for key, events in saved.items() if "in_flight" in key) > 0
    engine.advance(200)
    expected, voltage = engine.snapshot(), array_of(cells, "v")

    for restored in (engine, open_engine(create_cortex()[0], kind, seed=9)):
        restored.restore(saved)
        assert restored.tick == 300
        restored.advance(200)
        assert_snapshots_equal(restored.snapshot(), expected)
    assert np.shares_memory(voltage, array_of(cells, "v"))
    assert spikes.num_spikes > 20


def test_set_seed_matches_new_engine(kind):
    reseeded, fresh = (open_engine(create_cortex()[0], kind, seed=seed) for seed in (1, 2))
    reseeded.set_seed(2)
    assert reseeded.advance(100) == fresh.advance(100)
    assert_snapshots_equal(reseeded.snapshot(), fresh.snapshot())


@pytest.mark.parametrize("change", [{"size": 61}, {"delay_ms": 4.0}])
def test_restore_rejects_snapshot_of_different_network(kind, change):
    snapshot = open_engine(create_cortex()[0], kind, seed=1).snapshot()
    with pytest.raises(InputError, match="another network"):
        open_engine(create_cortex(**change)[0], kind, seed=1).restore(snapshot)


@kernel
def excite_next_cell(pointer, tick):
    """Raise the next cell above threshold on a spike of cell 0 or 1, and stop at tick 40."""
    spikes, voltage, log = pointer[0]
    log[tick] = spikes[0] if spikes[-1] else -1
    if spikes[-1] and spikes[0] < 2:
        voltage[spikes[0] + 1] += 2
    return tick == 40


def test_hook_reads_spikes_writes_state_and_stops_engine(kind):
    cells = b2.NeuronGroup(3, "v : 1", threshold="v > 1", reset="v = 0")
    cells.run_regularly("v += 2 * int(i == 0)", dt=3 * ms)
    log = np.full(100, -2)
    hook = Hook(excite_next_cell, (array_of(cells, "_spikespace"), array_of(cells, "v"), log))
    engine = open_engine(b2.Network(cells), kind, seed=0, hook=hook)
    assert (engine.advance(100), engine.advance(9), engine.tick) == (41, 9, 50)
    expected = np.full(100, -2)
    expected[:50] = -1
    expected[0:3] = expected[30:33] = 0, 1, 2
    np.testing.assert_array_equal(log, expected)


def test_write_between_calls_applies_immediately(kind):
    network, cells, synapses, _ = create_cortex()
    source = b2.PoissonGroup(50, 0 * Hz)
    network.add(source, monitor := b2.SpikeMonitor(source))
    engine = open_engine(network, kind, seed=1)
    weights = np.linspace(0, 1e-3, 600)
    engine.write(synapses, "w", weights)
    array_of(cells, "plastic")[0] = 0
    engine.advance(300)
    np.testing.assert_array_equal(engine.read(synapses, "w"), weights)

    array_of(cells, "plastic")[0] = 1
    array_of(source, "rates")[7] = 1e4
    engine.advance(300)
    final_weights = engine.read(synapses, "w")
    assert (final_weights > weights).mean() > 0.2
    engine.sync()
    np.testing.assert_array_equal(synapses.w_[:], final_weights)
    assert monitor.count[7] == monitor.num_spikes == 300
    assert network.t_ == pytest.approx(0.06)
    with pytest.raises(InputError, match="cannot change"):
        engine.write(synapses, "j", 0)
    with pytest.raises(InputError, match="stores no variable 'weight'"):
        engine.read(synapses, "weight")


def test_name_resolution_ignores_caller_scope(kind):
    tau = 2 * ms
    cells = b2.NeuronGroup(1, "dv/dt = 1 / tau : 1", method="euler")
    with pytest.raises(InputError, match='"tau" could not be resolved'):
        open_engine(b2.Network(cells), kind, seed=0)
    open_engine(b2.Network(cells), kind, seed=0, namespace={"tau": tau}).advance(10)
    assert cells.v[0] == pytest.approx(0.5)


def test_generated_code_is_independent_of_parameters():
    def get_source_lines(**changes):
        source = open_engine(create_cortex(**changes)[0], seed=len(changes)).source
        return [line.partition("#")[0] for line in source.splitlines()]

    assert get_source_lines() == get_source_lines(
        size=75, delay_ms=0, refractory_ms=0.7, rate_hz=900, weight_mv=1000, tau_ms=5
    )


def test_generated_code_is_independent_of_earlier_brian2_run():
    def get_source_lines():
        source = open_engine(create_cortex(size=61)[0], seed=0).source
        return [line.partition("#")[0] for line in source.splitlines()]

    make_statements._cache.clear()
    expected = get_source_lines()
    make_statements._cache.clear()
    open_engine(create_cortex(size=61)[0], "brian2", seed=0).advance(1)
    assert get_source_lines() == expected


def test_watchdog_reports_infinite_variable_and_time(kind):
    cells = b2.NeuronGroup(9, "dv/dt = v**2 / (10*ms) : 1", method="euler", name="cells")
    cells.v[8] = 1  # v = 1 / (1 - t / 10 ms), which the Euler solution lags slightly
    states = b2.StateMonitor(cells, "v", 8)
    with pytest.raises(DivergenceError, match=r"'cells.v' is inf at index 8 by t = 0.012 s"):
        open_engine(b2.Network(cells, states), kind, seed=0).advance(10_000)
    assert states.v[0, 50] == pytest.approx(2, rel=0.02)


def test_watchdog_reports_nan_weight(kind):
    cells = b2.SpikeGeneratorGroup(2, [1], [1] * ms)
    synapses = b2.Synapses(cells, cells, "w : 1\nunused : 1", on_pre="w = log(w - 1)", name="links")
    synapses.connect(i=[1, 0], j=[0, 1])
    synapses.unused = np.nan
    with pytest.raises(DivergenceError, match=r"'links.w' is nan at index 0 by t = 1 s"):
        open_engine(b2.Network(cells, synapses), kind, seed=0).advance(20_000)


def test_watchdog_enforces_max_rate(kind):
    def create_network():
        cells = b2.NeuronGroup(5, "v : 1", threshold="v > 1", reset="v = 0", name="cells")
        cells.v = 2
        synapses = b2.Synapses(cells, cells, on_pre="v += 1")
        synapses.connect()
        synapses.pre.when = "end"
        return b2.Network(cells, synapses)

    with pytest.raises(DivergenceError, match=r"'cells' fires .*'v > 1' at 10000 .*t = 0.1 s"):
        open_engine(create_network(), kind, seed=0).advance(5000)
    assert open_engine(create_network(), kind, seed=0, max_rate_hz=np.inf).advance(1100) == 1100


def test_watchdog_ignores_threshold_without_reset(kind):
    cells = b2.NeuronGroup(2, "dv/dt = 1 / ms : 1", threshold="v > 0", method="euler")
    assert open_engine(b2.Network(cells), kind, seed=0).advance(1001) == 1001


def test_queues_and_buffers_grow_without_data_loss():
    size, ticks = 400, 400
    sources = b2.NeuronGroup(size, "", threshold="i <= t_in_timesteps")
    target = b2.NeuronGroup(1, "arrived : integer")
    synapses = b2.Synapses(sources, target, on_pre="arrived += 1")
    synapses.connect(n=25)
    delays = np.random.default_rng(0).integers(0, 50, len(synapses))
    synapses.delay = delays * 0.1 * ms
    spikes, states = b2.SpikeMonitor(sources), b2.StateMonitor(sources, "t_in_timesteps", True)
    engine = open_engine(b2.Network(sources, target, synapses, spikes, states), seed=0)
    engine.advance(ticks)
    engine.sync()
    assert target.arrived[0] == np.maximum(ticks - synapses.i[:] - delays, 0).sum()
    np.testing.assert_array_equal(spikes.i[:], np.tril_indices(size)[1])
    np.testing.assert_array_equal(states.t_in_timesteps, np.tile(np.arange(ticks), (size, 1)))
