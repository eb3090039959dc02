"""The corticospinal model as a Brian2 network. Every number is our assumption."""

import brian2 as b2
import numpy as np
from brian2 import Hz, ms, mV, uvolt

from neurochip.tissue import spinal_network as spinal
from neurochip.tissue.corticospinal import MUSCLES, THRESHOLD_MV, Corticospinal
from neurochip.tissue.model import CellGroup, Tissue
from neurochip.tissue.spinal import INTERNEURON_EPSP_RATIO
from neurochip.tissue.synapses import create_synapses

MEAN_POTENTIAL = 7.8 * mV  # subthreshold, so that firing is noise-driven and irregular
NOISE_RATE, NOISE_PSP = 1000 * Hz, 800 * uvolt
COMMON_SOURCES, COMMON_RATE = 4, 25 * Hz  # sources per muscle, and rate per source
COMMON_LAGS_MS = (0.0, 12.0)

CELL_EQUATIONS = """
dv/dt = (bias + current - v) / tau_membrane : volt
dcurrent/dt = -current / tau_synapse : volt
bias : volt
"""


def build_tissue(model: Corticospinal, seed: int) -> Tissue:
    rng, cells = np.random.default_rng(seed), model.create_anatomy(seed).cells
    clock = b2.Clock(0.1 * ms, name="tick")
    cortex, drives = _build_cortex(model, len(cells.populations["cortex"]), clock, rng)
    cord = spinal.build_cord(model.cord, MUSCLES, [MUSCLES], clock, model.pulse_time_constant_ms)
    epsps_uv = np.zeros((len(cortex), len(MUSCLES)))
    for muscle, colony in enumerate(model.colonies):
        epsps_uv[colony, muscle] = model.epsp_uv
    axon_offsets_ms = spinal.draw_delay_offsets(model.conduction_spread_ms, len(cortex), rng)
    interneuron_ratio = INTERNEURON_EPSP_RATIO
    if model.interneuron_epsp_uv is not None:
        interneuron_ratio = model.interneuron_epsp_uv / model.epsp_uv
    tract = spinal.connect_tract(
        cord,
        cortex,
        epsps_uv,
        model.conduction_delay_ms + axon_offsets_ms,
        rng,
        model.stdp,
        terminal_spread_ms=model.terminal_spread_ms,
        interneuron_ratio=interneuron_ratio,
    )
    if model.cut_cells:
        tract.onto_motoneurons.w[tract.select_pathway(model.cut_cells).synapse_indices] = 0 * mV
    network = b2.Network(cortex, *drives, *cord.objects, *tract.objects)
    network.schedule = spinal.SCHEDULE
    return Tissue(
        network,
        cells,
        [CellGroup(cortex, "v", "current"), cord.group],
        {name: tract.select_pathway(sources) for name, sources in model.pathway_sources.items()},
        [cord.plasticity_switch],
    )


def _build_cortex(
    model: Corticospinal, size: int, clock: b2.Clock, rng: np.random.Generator
) -> tuple[b2.NeuronGroup, list[b2.BrianObject]]:
    cortex = b2.NeuronGroup(
        size,
        CELL_EQUATIONS,
        threshold="v >= v_threshold",
        reset="v = v_reset",
        namespace={
            "tau_membrane": spinal.TAU_MEMBRANE,
            "tau_synapse": spinal.TAU_SYNAPSE,
            "v_threshold": THRESHOLD_MV * mV,
            "v_reset": -10 * mV,
        },
        method="euler",
        clock=clock,
        name="cortex",
    )
    noise_step = NOISE_PSP / spinal.PSP_PEAK
    common_step = model.common_input_uv * uvolt / spinal.PSP_PEAK
    common_rates = COMMON_SOURCES * COMMON_RATE * (np.arange(size) < model.colonies.size)
    mean_input = (noise_step * NOISE_RATE + common_step * common_rates) * spinal.TAU_SYNAPSE
    cortex.bias = MEAN_POTENTIAL - mean_input
    sources = b2.PoissonGroup(
        len(MUSCLES) * COMMON_SOURCES, COMMON_RATE, clock=clock, name="common_sources"
    )
    targets = np.repeat(model.colonies, COMMON_SOURCES, axis=0)
    pairs = np.repeat(np.arange(len(sources)), model.cm_cells), targets.ravel()
    rule = {"on_pre": "current_post += common_step", "namespace": {"common_step": common_step}}
    common = create_synapses("common", sources, cortex, pairs, **rule)
    common.delay = rng.uniform(*COMMON_LAGS_MS, targets.size).round(1) * ms
    return cortex, [b2.PoissonInput(cortex, "current", 1, NOISE_RATE, noise_step), sources, common]
