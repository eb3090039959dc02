import brian2 as b2
import numpy as np
import pytest

from neurochip.engine import array_of, numpy_target, open_engine
from neurochip.tissue.three_column import Rhythm, ThreeColumn
from neurochip.tissue.three_column_network import PSP_PEAK


def build_tissue(model, seed=1):
    with numpy_target():
        return model.build_tissue(seed)


@pytest.fixture(scope="module")
def spike_pair_runner():
    """A function that fires the first synapse's two cells at given ticks, without drive."""
    network = build_tissue(ThreeColumn()).network
    network.remove(network["shared"], *[o for o in network.objects if type(o) is b2.PoissonInput])
    engine, excite = open_engine(network, "brian2", seed=1), network["excite"]
    v, start = array_of(network["cortex"], "v"), engine.snapshot()

    def run_spike_pair(pre_tick, post_tick, ticks):
        engine.restore(start)
        trace_uv = []
        for tick in range(ticks):
            v[excite.i[0]] += 0.01 * (tick == pre_tick)
            v[excite.j[0]] += 0.01 * (tick == post_tick)
            engine.advance(1)
            trace_uv.append(v[excite.j[0]] * 1e6)
        return np.array(trace_uv), engine.read(excite, "w")[0] * PSP_PEAK * 1e6

    return run_spike_pair


def test_psp_peak_time_and_amplitude_match_weight(spike_pair_runner):
    trace_uv, strength_uv = spike_pair_runner(0, None, 60)
    assert trace_uv.argmax() == 30 + 14
    assert trace_uv.max() == pytest.approx(strength_uv, rel=1e-5)


@pytest.mark.parametrize(("lag", "change_uv"), [(47, 31.49), (-60, -21.13), (1, 0), (-1, 0)])
def test_spike_pair_weight_change_matches_published_rule(spike_pair_runner, lag, change_uv):
    before_uv = spike_pair_runner(None, None, 1)[1]
    after_uv = spike_pair_runner(40, 40 + 30 + lag, 125)[1]
    assert after_uv - before_uv == pytest.approx(change_uv, abs=0.01)


def test_connectivity_matches_published_statistics_and_depends_on_seed():
    tissue = build_tissue(ThreeColumn())
    counts = [len(tissue.network[name]) for name in ("excite", "inhibit", "corticomotor")]
    assert counts == pytest.approx([120 * 239 / 6, 120 * 79 / 3, 120 * 40 / 3], rel=0.06)
    pathway = tissue.pathways["A_to_B"]
    assert set(pathway.synapses.i[:][pathway.synapse_indices]) == set(range(40))
    assert set(pathway.synapses.j[:][pathway.synapse_indices]) <= set(range(80, 160))
    assert len(build_tissue(ThreeColumn(), seed=2).network["excite"]) != counts[0]


@pytest.mark.parametrize("rhythm", [None, Rhythm()])
def test_drive_has_published_mean_and_modulates_only_selected_column(rhythm):
    network = build_tissue(ThreeColumn(rhythm=rhythm)).network
    network["excite"].w = network["inhibit"].w = 0 * b2.volt
    network["cortex"].plastic = 0
    engine, current = open_engine(network, seed=1), array_of(network["cortex"], "current")
    means = []
    for _ in range(20_000):
        engine.advance(5)
        means.append(current.reshape(3, 80).mean(axis=1))
    steady_v = 1800 * 719e-6 * 0.8e-3
    assert np.mean(means, axis=0) == pytest.approx([steady_v] * 3, rel=0.03)
    modulation = Rhythm().compute_drive_factor(np.arange(20_000) * 5e-4) - 1
    slopes = modulation @ (np.array(means) / steady_v - 1) / (modulation @ modulation)
    assert slopes == pytest.approx([0, 0.95 if rhythm else 0, 0], abs=0.25)
