"""The three-column motor cortex of Shupe and Fetz (2021), eNeuro 8(2), ENEURO.0333-20.2021."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from neurochip.common.errors import SettingError
from neurochip.common.population import CORTEX, DEPTH_UM, SPINAL_CORD, Cells, Muscle, place_column
from neurochip.common.validation import check_ranges
from neurochip.tissue.model import Anatomy, Tissue

COLUMNS = ("A", "B", "C")
CELLS_PER_KIND = 40  # excitatory, inhibitory and motor cells of one column
COLUMN_SIZE = 2 * CELLS_PER_KIND
THRESHOLD_V = 5e-3
RHYTHM_PERIOD_S = 10.0
SPACING_UM = 2000.0  # between any two columns; our assumption
# Each side of the STDP window is a slow minus a fast exponential, times its jump.
ARRIVED_TAU_MS, FIRED_TAU_MS, FAST_TAU_MS = 15.4, 33.3, 2
ARRIVED_JUMP_UV, FIRED_JUMP_UV = 100, 55
# From the excitatory cells of one column to all the cells of another.
PATHWAYS = {
    f"{source}_to_{target}": (i, j)
    for i, source in enumerate(COLUMNS)
    for j, target in enumerate(COLUMNS)
    if i != j
}


@dataclass(frozen=True)
class Rhythm:
    """Episodes in which one column's background drive oscillates about its mean."""

    column: Literal["A", "B", "C"] = "B"
    """The column that oscillates."""
    frequency_hz: float = 20.0
    """Frequency of the oscillation."""
    depth: float = 0.2
    """Amplitude of the oscillation, as a fraction of the mean drive."""
    cycles: int = 7
    """Number of cycles in one episode."""
    starts_s: tuple[float, ...] = (0.5, 2.5, 4.5, 6.5)
    """Start times of the episodes, which repeat every 10 s."""

    def __post_init__(self) -> None:
        check_ranges(self, frequency_hz=(1, 200), depth=(0, 1), cycles=(1, 2000))
        edges_s = np.add.outer(self.starts_s, [0, self.cycles / self.frequency_hz]).ravel()
        if np.any(np.diff([0, *edges_s, RHYTHM_PERIOD_S]) < 0):
            hint = "episodes must be in ascending order, not overlap, and end within 10 s"
            raise SettingError("starts_s", list(self.starts_s), hint)

    def compute_drive_factor(self, times_s: NDArray[np.float64]) -> NDArray[np.float64]:
        cycles = np.subtract.outer(times_s % RHYTHM_PERIOD_S, self.starts_s) * self.frequency_hz
        modulation = np.sin(2 * np.pi * cycles) * ((cycles >= 0) & (cycles < self.cycles))
        return 1 + self.depth * modulation.sum(axis=1)


@dataclass(frozen=True)
class ThreeColumn:
    """Three columns of 40 excitatory, 40 inhibitory and 40 motor cells, with pair STDP."""

    model: Literal["three-column"] = "three-column"
    """Selects this model."""
    conduction_delay_ms: float = 3.0
    """Delay from a cortical spike to its arrival at the cortical synapses."""
    motor_delay_ms: float = 10.0
    """Delay from a cortical spike to its arrival at the motor cells."""
    learning_rate: float = 1.0
    """Size of each STDP step, as a multiple of the authors'."""
    rhythm: Rhythm | None = None
    """An oscillation in one column's drive. Unset: none."""

    def __post_init__(self) -> None:
        check_ranges(
            self, conduction_delay_ms=(0, 1000), motor_delay_ms=(0, 1000), learning_rate=(0, 100)
        )

    @property
    def is_plastic(self) -> bool:
        return self.learning_rate > 0

    @property
    def caveats(self) -> tuple[str, ...]:
        scale = "" if self.learning_rate == 1 else f"{self.learning_rate:g} times "
        return (
            f"STDP runs at {scale}the rate of Shupe and Fetz's model, in which minutes "
            "correspond to the hours or days that conditioning takes in an animal.",
        )

    def compute_stdp_window(self, lags_ms: NDArray[np.float64]) -> NDArray[np.float64]:
        """Return the change of a cortical weight in uV, for source-to-target spike `lags_ms`."""
        offsets_ms = lags_ms - self.conduction_delay_ms
        slow_ms = np.where(offsets_ms > 0, ARRIVED_TAU_MS, FIRED_TAU_MS)
        shape = np.exp(-np.abs(offsets_ms) / slow_ms) - np.exp(-np.abs(offsets_ms) / FAST_TAU_MS)
        jumps_uv = np.where(offsets_ms > 0, ARRIVED_JUMP_UV, -FIRED_JUMP_UV)
        return self.learning_rate * jumps_uv * shape

    def create_anatomy(self, seed: int) -> Anatomy:
        rng = np.random.default_rng([seed, 1])
        cortical = np.arange(len(COLUMNS) * COLUMN_SIZE).reshape(len(COLUMNS), -1)
        motor = cortical.size + np.arange(len(COLUMNS) * CELLS_PER_KIND).reshape(len(COLUMNS), -1)
        corners = SPACING_UM / np.sqrt(3) * np.exp(2j * np.pi * np.arange(len(COLUMNS)) / 3)
        positions_um = [
            place_column(size, rng, (corner.real, corner.imag, DEPTH_UM))
            for size in (COLUMN_SIZE, CELLS_PER_KIND)
            for corner in corners
        ]
        populations = {"cortex": cortical.ravel(), "motor": motor.ravel()}
        muscles = {}
        for name, column, pool in zip(COLUMNS, cortical, motor, strict=True):
            populations[name] = column
            populations[f"{name}-excitatory"] = column[:CELLS_PER_KIND]
            populations[f"{name}-inhibitory"] = column[CELLS_PER_KIND:]
            populations[f"{name}-motor"] = pool
            muscles[name] = Muscle(pool, sizes=np.linspace(500, 1500, CELLS_PER_KIND))
        in_cortex = np.arange(cortical.size + motor.size) < cortical.size
        cells = Cells(
            np.concatenate(positions_um),
            populations,
            region=np.where(in_cortex, CORTEX, SPINAL_CORD),
            excitation_v=np.full(len(in_cortex), THRESHOLD_V),
            field_gain=in_cortex.astype(float),
            muscles=muscles,
        )
        return Anatomy(cells, tuple(PATHWAYS), can_freeze=True)

    def build_tissue(self, seed: int) -> Tissue:
        from neurochip.tissue.three_column_network import build_tissue

        return build_tissue(self, seed)
