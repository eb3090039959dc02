"""Corticomotoneuronal (CM) cells over a flexor and an extensor pool, in a steady co-contraction."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from neurochip.common.errors import SettingError
from neurochip.common.population import CORTEX, Cells, place_column
from neurochip.common.validation import check_ranges
from neurochip.tissue import spinal
from neurochip.tissue.model import Anatomy, Tissue
from neurochip.tissue.spinal import SpinalCord, SpinalPlasticity

MUSCLES = ("flexor", "extensor")
UNCONNECTED_CELLS = 8
THRESHOLD_MV = 10.0
FIELD_GAIN = 0.1  # each of these cells' inputs represents many small ones


@dataclass(frozen=True)
class Corticospinal:
    """Cortical cells with plastic synapses on two motor pools. Unsourced defaults are assumed."""

    model: Literal["corticospinal"] = "corticospinal"
    """Selects this model."""
    cm_cells: int = 12
    """CM cells per muscle. `cortex` holds the flexor's, the extensor's, then 8 unconnected."""
    epsp_uv: float = 150.0
    """Mean peak of a CM cell's potential in each motoneuron of its muscle."""
    conduction_delay_ms: float = 3.0
    """Median time from a CM cell's spike to its arrival at the spinal synapses."""
    common_input_uv: float = 500.0
    """Amplitude of the inputs that a muscle's CM cells share, which synchronize their spikes.

    The cells' bias offsets the mean of these inputs, so only the fluctuation grows.
    """
    cut_cells: tuple[int, ...] = ()
    """CM cells whose synapses onto motoneurons are cut. Those onto interneurons remain."""
    followed_cells: tuple[int, ...] = (0,)
    """CM cells whose synapses onto motoneurons are also recorded as a pathway, `cell-N`."""
    cord: SpinalCord = field(default_factory=SpinalCord)
    """The motor pools and interneurons."""
    stdp: SpinalPlasticity = field(default_factory=SpinalPlasticity)
    """The plasticity rule of the synapses onto motoneurons."""
    conduction_spread_ms: float = 0.8
    """SD of conduction time between CM cells, as in the Turner lab's macaque pyramidal tract."""
    terminal_spread_ms: float = spinal.TERMINAL_SPREAD_MS
    """SD of arrival time between one CM cell's synapses. No delay falls below 0 ms."""
    pulse_time_constant_ms: float = spinal.PULSE_TIME_CONSTANT_MS
    """Time constant of the pulse-evoked current in spinal cells. 0 removes their spike jitter."""
    interneuron_epsp_uv: float | None = None
    """Mean peak of a CM cell's potential in each interneuron of its muscle. Unset: 5 x `epsp`."""

    def __post_init__(self) -> None:
        check_ranges(
            self,
            cm_cells=(1, 1000),
            epsp_uv=(1, 2000),
            conduction_delay_ms=(0, 100),
            common_input_uv=(0, 5000),
            conduction_spread_ms=(0, 10),
            terminal_spread_ms=(0, 10),
            pulse_time_constant_ms=(0, 2),
            interneuron_epsp_uv=(0, 10_000),
        )
        for name in ("cut_cells", "followed_cells"):
            if not all(0 <= cell < self.colonies.size for cell in getattr(self, name)):
                hint = f"give CM cell indices from 0 to {self.colonies.size - 1}"
                raise SettingError(name, list(getattr(self, name)), hint)

    @property
    def is_plastic(self) -> bool:
        return self.stdp.is_plastic

    @property
    def caveats(self) -> tuple[str, ...]:
        cut = ", ".join(map(str, self.cut_cells))
        return (*self.stdp.caveats, *([f"Cut from the motoneurons: cell {cut}."] if cut else []))

    @property
    def colonies(self) -> NDArray[np.int64]:
        """The indices of the CM cells, with shape (muscles, `cm_cells`)."""
        return np.arange(len(MUSCLES) * self.cm_cells).reshape(len(MUSCLES), -1)

    @property
    def pathway_sources(self) -> dict[str, NDArray[np.int64]]:
        followed = {f"cell-{cell}": np.array([cell]) for cell in self.followed_cells}
        return followed | {f"cortex_to_{m}": c for m, c in zip(MUSCLES, self.colonies, strict=True)}

    def compute_stdp_window(self, lags_ms: ArrayLike) -> NDArray[np.float64]:
        """Return the fractional weight change at the median delay, for CM-to-motoneuron lags."""
        return self.stdp.compute_window(np.subtract(lags_ms, self.conduction_delay_ms))

    def create_anatomy(self, seed: int) -> Anatomy:
        rng = np.random.default_rng([seed, 1])
        cortex = np.arange(self.colonies.size + UNCONNECTED_CELLS)
        colonies = {f"{m}-cm": cells for m, cells in zip(MUSCLES, self.colonies, strict=True)}
        cortical_cells = Cells(
            place_column(len(cortex), rng),
            {"cortex": cortex, **colonies, "unconnected": cortex[self.colonies.size :]},
            region=np.full(len(cortex), CORTEX),
            excitation_v=np.full(len(cortex), THRESHOLD_MV / 1000),
            field_gain=np.full(len(cortex), FIELD_GAIN),
        )
        cells = self.cord.append_cells(cortical_cells, MUSCLES, rng)
        return Anatomy(cells, tuple(self.pathway_sources), can_freeze=True)

    def build_tissue(self, seed: int) -> Tissue:
        from neurochip.tissue.corticospinal_network import build_tissue

        return build_tissue(self, seed)
