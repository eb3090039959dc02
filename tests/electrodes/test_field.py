from dataclasses import replace

import numpy as np
import pytest
from scipy import signal

from neurochip.common.jit import kernel
from neurochip.common.population import place_column
from neurochip.electrodes import Electrode, Electrodes, render
from neurochip.electrodes.field import add_field

NOISELESS = {"noise_uv": 0.0, "low_hz": 0.0}


@pytest.mark.parametrize("rate_hz", [5000, 20_000])
def test_local_field_matches_low_passed_column_current(tissue, rate_hz):
    random = np.random.default_rng(0)
    shared = signal.lfilter([1], [1, -0.97], random.normal(0, 0.01, (10_000, 3)), axis=0)
    events = random.poisson(np.maximum(0.18 + shared.repeat(80, axis=1), 0))
    currents_v = signal.lfilter([719e-6], [1, -0.875], events, axis=0)
    settings = {"e": Electrode("local-field", population="A", **NOISELESS)}
    field_uv = render(Electrodes(settings, tissue, rate_hz=rate_hz), 1, currents_v=currents_v)
    field_uv = field_uv[:: rate_hz // 5000, 0][500:]
    column_a, column_b = signal.lfilter(
        [1 / 32], [1, -31 / 32], currents_v.reshape(-1, 3, 80).mean(2).T
    )[:2]
    delayed = slice(1000 - 4, -4, 2)  # mixing and the band take 0.4 ms
    assert np.corrcoef(field_uv, column_a[delayed])[0, 1] > 0.995
    weights = np.linalg.lstsq(np.c_[column_a[delayed], column_b[delayed]], field_uv)[0]
    assert weights[0] == pytest.approx(0.5e6, rel=0.03)
    assert abs(weights[1]) < 0.03 * weights[0]


def test_field_kinds_trade_amplitude_for_reach(tissue):
    kinds = ("local-field", "ecog", "eeg")
    settings = {kind: Electrode(kind, population="A", **NOISELESS) for kind in kinds}
    electrodes = Electrodes(settings, tissue)
    column_a, column_b, cord = (
        render(electrodes, 0.1, currents_v=[1e-3 * (np.arange(240) // 80 == column)])[-1]
        for column in range(3)
    )
    assert (np.diff(column_a) < 0).all()
    assert column_b / column_a == pytest.approx([0.017, 0.74, 1.0], rel=0.15)
    assert cord == pytest.approx(0, abs=1e-6)


def test_constant_current_gives_constant_field(cortex_factory):
    settings = {"e": Electrode("single-unit", population="all", **NOISELESS)}
    electrodes = Electrodes(settings, cortex_factory(place_column(10_000, 0)))
    currents_v = np.random.default_rng(0).uniform(0, 2e-3, (1, 10_000))
    field_uv = render(electrodes, 0.1, currents_v=currents_v)[1500:]
    assert field_uv.mean() == pytest.approx(500, rel=0.05)
    assert np.ptp(field_uv) < 0.01


def test_volley_area_is_independent_of_tick(cortex_factory):
    settings = {"e": Electrode("local-field", population="all", **NOISELESS)}
    electrodes = Electrodes(settings, cortex_factory(place_column(10_000, 0)))
    for tick in range(8):
        volley_v = np.zeros((400, 1))
        volley_v[tick:, 0] = 1e-3 * 0.875 ** np.arange(400 - tick)
        area_uv_ms = render(electrodes, 0.04, currents_v=volley_v.repeat(10_000, 1)).sum() / 20
        assert area_uv_ms == pytest.approx(500 * 0.8, rel=0.04)


def test_pooled_field_approximates_exact_field(cortex_factory):
    cells = cortex_factory(place_column(5000, 0))
    cells = replace(cells, field_gain=np.r_[np.zeros(100), np.linspace(0, 2, 4900)])
    settings = {
        "e": Electrode("local-field", population="all", contacts=36, pitch_um=150, **NOISELESS)
    }
    currents_v = [1e-3 * (1 + np.sin(cells.positions_um[:, 0] / 200))]
    pooled = Electrodes(settings, cells)
    exact = Electrodes(settings, cells, [f"e.{k}" for k in range(12, 24)])
    assert len(pooled.state.pool_members) > 0 == len(exact.state.pool_members)
    pooled_uv, exact_uv = (render(e, 0.05, currents_v=currents_v)[-1] for e in (pooled, exact))
    assert pooled_uv[12:24] == pytest.approx(exact_uv, rel=0.05)


@kernel
def _accumulate_currents(state, tick, first_cell, currents_v):
    add_field(state, tick, first_cell, len(currents_v), currents_v)


@pytest.mark.parametrize("count", [300, 6000])
def test_currents_accumulate_across_groups(cortex_factory, count):
    cells = cortex_factory(place_column(count, 0))
    cells = replace(cells, field_gain=np.r_[np.zeros(70), np.ones(count - 100), np.zeros(30)])
    state = Electrodes({"e": Electrode("ecog", population="all")}, cells).state
    currents_v = np.arange(count, dtype=float)
    edges = [0, 20, 133, count - 10, count]
    for tick in range(5, 5 + state.shared[0]["field_period_ticks"]):
        for first, group in zip(edges, np.split(currents_v, edges[1:-1]), strict=False):
            _accumulate_currents(state, tick, first, group)
    assert np.array_equal(state.currents_v, currents_v[70:-30])
