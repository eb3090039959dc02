"""The muscles alone, against their formulas."""

import numpy as np
import pytest

from neurochip.body import Body, MuscleAction, Wrist
from neurochip.common.errors import InputError, SettingError
from neurochip.common.population import SPINAL_CORD, Cells, Muscle

UNIT_COUNT = 5
BODY_WITHOUT_FATIGUE = Body(
    {"flexor": MuscleAction(0), "extensor": MuscleAction(120, strength=2)}, fatigue_s=None
)


def create_wrist(body=BODY_WITHOUT_FATIGUE, delay_ms=0.0):
    """Return a wrist whose flexor has cells and sizes 1 to 5. Cell 0 is not a motoneuron."""
    count = 1 + 2 * UNIT_COUNT
    muscles = {
        name: Muscle(first + np.arange(UNIT_COUNT), 1.0 + np.arange(UNIT_COUNT), delay_ms)
        for name, first in [("flexor", 1), ("extensor", 1 + UNIT_COUNT)]
    }
    ones = np.ones(count)
    return Wrist(Cells(np.zeros((count, 3)), {}, SPINAL_CORD * ones, ones, ones, muscles), body)


def simulate_train(wrist, cells, rate_hz, duration_s, **options):
    times_s = np.arange(0, duration_s - 1e-6, 1 / rate_hz)
    return wrist.respond(times_s[:, None], cells, duration_s, **options)[:, 0]


@pytest.mark.parametrize(("cell", "peak_ms"), [(1, 90), (3, np.sqrt(90 * 30)), (5, 30)])
def test_force_matches_saturated_twitch_sum(cell, peak_ms):
    spikes_ms = np.array([0, 400, 420, 445, 450])
    force = create_wrist(delay_ms=7).respond(spikes_ms / 1000, cell, 1.0)
    ages = np.maximum(np.arange(1, 1001)[:, None] - spikes_ms - 7, 0) / peak_ms
    twitches = (ages * np.exp(1 - ages)).sum(axis=1)
    assert force[:, 0] == pytest.approx(cell / 15 * twitches / np.sqrt(twitches**2 + 24), abs=1e-9)
    assert force[:400, 0].max() == pytest.approx(0.2 * cell / 15, rel=1e-3)
    assert not force[:, 1].any()


def test_twitches_fuse_at_high_rate():
    steady_forces = [
        simulate_train(create_wrist(), range(1, 6), rate, 2)[1000:] for rate in (5, 20, 50, 500)
    ]
    assert np.all(np.diff([force.mean() for force in steady_forces]) > 0)
    assert np.all(np.diff([np.ptp(force) / force.mean() for force in steady_forces]) < 0)
    assert 0.99 < steady_forces[-1].mean() < 1


def test_fatigue_and_recovery_match_time_constants():
    wrist = create_wrist(
        Body(BODY_WITHOUT_FATIGUE.muscles, fatigue_s=10, endurance_ratio=50, recovery_s=40)
    )
    simulate_train(wrist, [1, 5], 1000, 10)
    rates = 1 / np.array([500, 10]) + 1 / 40
    asymptotes = 1 / 40 / rates
    expected_capacities = asymptotes + (1 - asymptotes) * np.exp(-10 * rates)
    assert wrist.state.capacity[[0, 4]] == pytest.approx(expected_capacities, abs=0.003)
    wrist.respond([], [], 2)
    deficit = 1 - wrist.capacities[0]
    wrist.respond([], [], 40)
    assert 1 - wrist.capacities[0] == pytest.approx(deficit / np.e, rel=1e-3)


def test_nerve_block_stops_spikes_but_not_stimulation():
    wrist = create_wrist()
    wrist.block_nerves()
    assert not simulate_train(wrist, [5], 50, 0.5).any()
    assert simulate_train(wrist, [5], 50, 0.5, stimulated=True)[-1] > 0.1


def test_torque_sums_muscle_vectors():
    wrist = create_wrist()
    flexor, extensor = wrist.respond(0, [2, 9], 0.05)[-1]
    assert wrist.forces == pytest.approx([flexor, extensor])
    assert wrist.torque == pytest.approx([flexor - extensor, np.sqrt(3) * extensor])


def test_wrist_rejects_invalid_input():
    with pytest.raises(SettingError, match="flexor, extensor"):
        create_wrist(Body())
    with pytest.raises(InputError, match="motoneuron"):
        create_wrist().respond(0, 0, 1)
    with pytest.raises(InputError, match="time"):
        create_wrist().respond(np.nan, 1, 1)
    with pytest.raises(InputError, match="Body"):
        create_wrist(None).respond(0, 1, 1)
