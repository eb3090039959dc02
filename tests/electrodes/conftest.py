import numpy as np
import pytest

from neurochip.common.population import CORTEX, SPINAL_CORD, Cells, Muscle, place_column


@pytest.fixture(scope="session")
def cortex_factory():
    """A function that creates cortical cells at given positions, in the population "all"."""

    def create_cells(positions_um):
        count = len(positions_um)
        return Cells(
            np.array(positions_um, dtype=float),
            {"all": np.arange(count)},
            np.full(count, CORTEX),
            np.full(count, 5e-3),
            np.ones(count),
        )

    return create_cells


@pytest.fixture(scope="session")
def tissue_factory():
    """A function that creates 80-cell columns A and B, 1 mm apart, and a cord at A's position."""

    def create_cells(seed):
        random = np.random.default_rng(seed)
        columns = [place_column(80, random, (x_um, 0, 1500)) for x_um in (0, 1000, 0)]
        cells = np.arange(240)
        sizes = np.geomspace(1, 100, 40)
        return Cells(
            np.vstack(columns),
            {"A": cells[:80], "B": cells[80:160], "cord": cells[160:], "all": cells},
            np.where(cells < 160, CORTEX, SPINAL_CORD),
            np.full(240, 5e-3),
            np.where(cells < 160, 1.0, 0.0),
            {
                "flexor": Muscle(cells[160:200], sizes, 30.0),
                "extensor": Muscle(cells[200:], sizes),
            },
        )

    return create_cells


@pytest.fixture(scope="session")
def tissue(tissue_factory):
    return tissue_factory(0)
