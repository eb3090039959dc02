"""A motor cortex that a subject can drive, over a spinal cord for four wrist muscles."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from neurochip.common.population import CORTEX, DEPTH_UM, SPINAL_CORD, Cells, place_column
from neurochip.common.validation import check_ranges
from neurochip.tissue import spinal
from neurochip.tissue.model import Anatomy, Tissue
from neurochip.tissue.spinal import SpinalCord

MUSCLES = ("FCR", "ECR", "ECU", "FCU")
ANTAGONISTS = (("FCR", "ECU"), ("ECR", "FCU"))
# Each movement's direction, and its two agonist muscles.
MOVEMENTS = {
    "flexion": ((1.0, 0.0), ("FCR", "FCU")),
    "radial": ((0.0, 1.0), ("FCR", "ECR")),
    "extension": ((-1.0, 0.0), ("ECR", "ECU")),
    "ulnar": ((0.0, -1.0), ("ECU", "FCU")),
}
PATHWAYS = ("corticospinal", "intracortical")

# Our assumptions.
THRESHOLD_MV = 15.0
GROUP_SPACING_UM = 600.0
FIELD_GAIN = 0.1  # each of these cells' inputs represents many small ones
PREMOTOR_CELLS = 16  # for each movement
PREMOTOR_THRESHOLD_MV = 8.0
PREMOTOR_DEPTH_UM = 1500.0


@dataclass(frozen=True)
class RestingCord(SpinalCord):
    """Motor pools that are silent without the cortex. All defaults are our assumptions."""

    motoneurons: int = 24
    interneurons: int = 4
    drive_mv: float = 3.0


@dataclass(frozen=True)
class MotorSystem:
    """Groups of cortical cells, four of which move the wrist. All defaults are our assumptions."""

    model: Literal["motor"] = "motor"
    """Selects this model."""
    cells_per_group: int = 16
    """Cortical cells that share one drive. Their EPSPs in the cord are scaled to a fixed sum."""
    untuned_groups: int = 4
    """Groups with no spinal projection, besides `flexion`, `radial`, `extension` and `ulnar`."""
    gated_stdp: float = 0.0
    """Rate of dopamine-gated STDP within a group: 0 for none; 30 doubles weights in minutes."""
    cord: RestingCord = field(default_factory=RestingCord)
    """The motor pools and their inhibitory interneurons."""

    def __post_init__(self) -> None:
        check_ranges(self, cells_per_group=(8, 256), untuned_groups=(0, 28), gated_stdp=(0, 100))

    @property
    def is_plastic(self) -> bool:
        return self.gated_stdp > 0

    @property
    def caveats(self) -> tuple[str, ...]:
        if self.gated_stdp == 0:
            return ("The synapses are fixed.",)
        return ("Dopamine gates STDP in the cortex, at a rate that is fitted to no data.",)

    @property
    def directions(self) -> dict[str, tuple[float, float]]:
        """The wrist direction of each group of cortical cells."""
        untuned = {f"untuned-{k + 1}": (0.0, 0.0) for k in range(self.untuned_groups)}
        return {name: direction for name, (direction, _) in MOVEMENTS.items()} | untuned

    def create_anatomy(self, seed: int) -> Anatomy:
        """Return the anatomy: cortical groups, then premotor interneurons, then the cord."""
        rng, groups = np.random.default_rng([seed, 1]), list(self.directions)
        cortex = np.arange(len(groups) * self.cells_per_group).reshape(len(groups), -1)
        premotor = cortex.size + np.arange(len(MOVEMENTS) * PREMOTOR_CELLS)
        rows, columns = np.divmod(np.arange(len(groups)), np.ceil(np.sqrt(len(groups))))
        spacing_um = GROUP_SPACING_UM * max(1.0, self.cells_per_group / 16) ** (1 / 3)
        positions_um = [
            place_column(self.cells_per_group, rng, (x * spacing_um, y * spacing_um, DEPTH_UM))
            for x, y in zip(columns, rows, strict=True)
        ]
        for index in range(len(MOVEMENTS)):
            center_um = 0.0, index * spinal.POOL_SPACING_UM, PREMOTOR_DEPTH_UM
            positions_um += [place_column(PREMOTOR_CELLS, rng, center_um, spinal.DENSITY_PER_MM3)]
        tuned, untuned = np.split(cortex, [len(MOVEMENTS)])
        clusters = zip(MOVEMENTS, premotor.reshape(len(MOVEMENTS), -1), strict=True)
        populations = {
            "cortex": cortex.ravel(),
            "tuned": tuned.T.ravel(),  # interleaved, so that a small subset samples every group
            **({"untuned": untuned.T.ravel()} if untuned.size else {}),
            **dict(zip(groups, cortex, strict=True)),
            **{f"{name}-premotor": indices for name, indices in clusters},
        }
        in_cortex = np.arange(cortex.size + premotor.size) < cortex.size
        cells = Cells(
            np.concatenate(positions_um),
            populations,
            region=np.where(in_cortex, CORTEX, SPINAL_CORD),
            excitation_v=np.where(in_cortex, THRESHOLD_MV, PREMOTOR_THRESHOLD_MV) / 1000,
            field_gain=FIELD_GAIN * in_cortex,
        )
        return Anatomy(self.cord.append_cells(cells, MUSCLES, rng), PATHWAYS, True, tuple(groups))

    def build_tissue(self, seed: int) -> Tissue:
        from neurochip.tissue.motor_network import build_tissue

        return build_tissue(self, seed)
