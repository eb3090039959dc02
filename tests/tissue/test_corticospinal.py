import dataclasses

import brian2 as b2
import numpy as np
import pytest

from neurochip.common.errors import SettingError
from neurochip.engine import array_of, numpy_target, open_engine
from neurochip.tissue.corticospinal import Corticospinal
from neurochip.tissue.spinal import SpinalCord, SpinalPlasticity
from neurochip.tissue.spinal_network import PSP_PEAK, SCHEDULE, build_cord

FAST = Corticospinal(stdp=SpinalPlasticity(speed_up=1000))
FIXED_DELAY = dataclasses.replace(FAST, conduction_spread_ms=0, terminal_spread_ms=0)
TICKS_PER_SECOND = 10_000  # ticks


def build_tissue(model, seed=1):
    with numpy_target():
        return model.build_tissue(seed)


def open_model(model, seed=1):
    """Return an engine for `model`, and the synapses onto motoneurons."""
    network = build_tissue(model, seed).network
    return open_engine(network, seed=1), network["tract_motoneurons"]


@pytest.fixture(scope="module")
def spike_pair_runner():
    """A function that fires the first synapse's two cells at given ticks, without drive."""
    network = build_tissue(FIXED_DELAY).network
    noise = [item for item in network.objects if type(item) is b2.PoissonInput]
    network.remove(*noise, network["common"])
    network["cortex"].bias = network["cord"].drive = 0 * b2.volt
    engine, synapses = open_engine(network, "brian2", seed=1), network["tract_motoneurons"]
    cortex_v, cord_v = (array_of(network[name], "v") for name in ("cortex", "cord"))
    start = engine.snapshot()

    def run_spike_pair(cell_tick, motoneuron_tick, ticks):
        engine.restore(start)
        trace_v = []
        for tick in range(ticks):
            cortex_v[synapses.i[0]] += 0.02 * (tick == cell_tick)
            cord_v[synapses.j[0]] += 0.02 * (tick == motoneuron_tick)
            engine.advance(1)
            trace_v.append(cord_v[synapses.j[0]])
        return np.array(trace_v), engine.read(synapses, "w")[0] * PSP_PEAK

    return run_spike_pair


def test_epsp_onset_and_peak_match_settings(spike_pair_runner):
    trace_v, size_v = spike_pair_runner(0, None, 80)
    assert np.flatnonzero(trace_v)[0] == 31
    assert trace_v.max() == pytest.approx(size_v, rel=1e-4)


@pytest.mark.parametrize(
    ("lag_ms", "expected_change"),
    [(10, 0.008 * np.exp(-7 / 20)), (0, -0.008 * 1.04 / 1.5 * np.exp(-0.1))],
)
def test_spike_pair_weight_change_matches_stdp_rule(spike_pair_runner, lag_ms, expected_change):
    before_v, after_v = (
        spike_pair_runner(None, None, 1)[1],
        spike_pair_runner(0, 10 * lag_ms, 110)[1],
    )
    assert after_v / before_v - 1 == pytest.approx(expected_change, rel=0.01)
    assert FAST.compute_stdp_window(lag_ms) == pytest.approx(expected_change)


def test_cord_recruits_by_size_and_inhibits_only_antagonists():
    cord = SpinalCord(motoneurons=10, interneurons=2)
    with numpy_target():
        parts = build_cord(cord, ["a", "b", "c"], [("a", "c")], b2.Clock(0.1 * b2.ms))
        spikes = b2.SpikeMonitor(parts.cells)
    parts.cells.drive[:30] += np.repeat([-4, -1.5, 4], 10) * b2.mV
    network = b2.Network(*parts.objects, spikes)
    network.schedule = SCHEDULE
    pairs = zip(network["reciprocal"].i[:], network["reciprocal"].j[:], strict=True)
    assert {((i - 30) // 2, j // 10) for i, j in pairs} == {(0, 2), (2, 0)}
    with numpy_target():
        network.run(0.6 * b2.second)
    counts = np.array(spikes.count[:30]).reshape(3, 10)
    recruited = (counts > 0).sum(axis=1)
    assert 0 < recruited[0] < recruited[1] < recruited[2] == 10
    assert all(pool[:count].all() for pool, count in zip(counts, recruited, strict=True))
    intervals_s = np.diff(spikes.spike_trains()[20] / b2.second)
    assert intervals_s.min() > 0.02  # the after-hyperpolarisation, as there is no refractory time


@pytest.mark.parametrize("consolidation_s", [None, 6 * 3600])
def test_weights_are_stable_without_stimulation(consolidation_s):
    stdp = SpinalPlasticity(speed_up=480, consolidation_s=consolidation_s)
    engine, synapses = open_model(Corticospinal(stdp=stdp))
    start = engine.read(synapses, "w")
    engine.advance(1800 * TICKS_PER_SECOND)
    ratios = engine.read(synapses, "w") / start
    assert ratios.mean() == pytest.approx(1, abs=0.03)
    assert 0.8 < ratios.min() < 0.98
    assert 1.02 < ratios.max() < 1.4


@pytest.mark.parametrize(("consolidation_s", "low", "high"), [(None, 0.95, 1.1), (3600, 1.3, 2)])
def test_unconsolidated_change_decays_and_lesion_persists(consolidation_s, low, high):
    stdp = SpinalPlasticity(speed_up=1000, consolidation_s=consolidation_s)
    engine, synapses = open_model(Corticospinal(stdp=stdp))
    start, cells = engine.read(synapses, "w"), synapses.i[:]
    gains = np.where(cells == 0, 2.0, 1.0)
    engine.write(synapses, "gain", gains)
    engine.write(synapses, "w", start * gains * np.where(cells == 1, 0.4, 1))
    engine.advance(200 * TICKS_PER_SECOND)
    ratios = engine.read(synapses, "w") / start
    assert low < ratios[cells == 0].mean() < high
    assert ratios[cells == 1].mean() == pytest.approx(0.4, abs=0.03)


def test_consolidation_limits_resting_weight():
    engine, synapses = open_model(Corticospinal(stdp=SpinalPlasticity(1000, consolidation_s=3600)))
    strong = synapses.i[:] == 0
    engine.write(synapses, "w", np.where(strong, 350e-6 / PSP_PEAK, engine.read(synapses, "w")))
    engine.advance(400 * TICKS_PER_SECOND)
    resting_v = engine.read(synapses, "w") / engine.read(synapses, "gain") * PSP_PEAK
    assert resting_v.max() == pytest.approx(2.5 * 150e-6, rel=0.02)


def test_cut_cells_are_isolated_and_weights_depend_on_seed():
    (engine, synapses), *others = (
        open_model(FAST),
        open_model(Corticospinal(cut_cells=(3,))),
        open_model(FAST, 2),
    )
    intact, cut, other = engine.read(synapses, "w"), *[e.read(s, "w") for e, s in others]
    assert np.array_equal(cut, np.where(synapses.i[:] == 3, 0, intact))
    assert abs(np.corrcoef(other, intact)[0, 1]) < 0.15
    assert intact.mean() * PSP_PEAK == pytest.approx(150e-6, rel=0.05)


@pytest.mark.parametrize(
    "settings",
    [
        {"cut_cells": (24,)},
        {"followed_cells": (-1,)},
        {"conduction_delay_ms": np.nan},
        {"conduction_spread_ms": -1},
        {"terminal_spread_ms": np.inf},
        {"pulse_time_constant_ms": 5},
        {"interneuron_epsp_uv": -1},
    ],
)
def test_range_error_names_setting(settings):
    with pytest.raises(SettingError, match=next(iter(settings))):
        Corticospinal(**settings)
