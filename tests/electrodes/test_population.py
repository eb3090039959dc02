from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial import KDTree

from neurochip.common.errors import InputError
from neurochip.common.population import Muscle, place_column, place_slab


@pytest.mark.parametrize("place_cells", [place_column, place_slab])
@pytest.mark.parametrize("count", [2, 80, 30_000])
def test_placement_is_seeded_with_minimum_spacing(place_cells, count):
    positions = place_cells(count, seed=1)
    assert positions.shape == (count, 3)
    assert KDTree(positions).query(positions, k=2)[0][:, 1].min() > 30
    assert np.array_equal(positions, place_cells(count, seed=1))
    assert not np.array_equal(positions, place_cells(count, seed=2))


def test_column_matches_density_and_thickness():
    positions = place_column(100_000, seed=0, centre_um=(500, 0, 1500))
    within_half_mm = np.linalg.norm(positions - (500, 0, 1500), axis=1) < 500
    assert within_half_mm.sum() == pytest.approx(10_000 * 4 / 3 * np.pi / 8, rel=0.03)
    assert np.ptp(positions[:, 2]) == pytest.approx(2000, rel=0.03)
    assert np.abs(positions[:1000].mean(axis=0) - (500, 0, 1500)).max() < 80  # shuffled


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"excitation_v": np.ones(3)}, "excitation_v"),
        ({"positions_um": np.full((240, 3), np.nan)}, "positions_um"),
        ({"region": np.full(240, 7)}, "region"),
        ({"populations": {"A": np.array([240])}}, "'A'.*0 to 239"),
        ({"populations": {"A": np.array([], int)}}, "'A'"),
        ({"muscles": {"m": Muscle(np.arange(2), np.zeros(2))}}, "size"),
        ({"muscles": {"m": Muscle(np.arange(2), np.ones(2), -1.0)}}, "delay"),
        ({"muscles": dict.fromkeys("ab", Muscle(np.arange(2), np.ones(2)))}, "shares"),
    ],
)
def test_cells_reject_inconsistent_arrays(tissue, change, message):
    with pytest.raises(InputError, match=message):
        replace(tissue, **change)
