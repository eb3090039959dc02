"""The motor system as a Brian2 network. Every number is our assumption.

A positive drive sets the rate of afferents that a group's cells share, so it raises the high-gamma
power of their field as well as their rates. A negative drive is a constant hyperpolarization.
"""

import brian2 as b2
import numpy as np
from brian2 import Hz, ms, mV, second
from numpy.typing import NDArray

from neurochip.tissue import spinal_network as spinal
from neurochip.tissue.model import CellGroup, Drive, Pathway, Tissue
from neurochip.tissue.motor import (
    ANTAGONISTS,
    MOVEMENTS,
    MUSCLES,
    PREMOTOR_CELLS,
    PREMOTOR_THRESHOLD_MV,
    THRESHOLD_MV,
    MotorSystem,
)
from neurochip.tissue.spinal_network import FIXED_SYNAPSE
from neurochip.tissue.synapses import create_synapses

TAU_MEMBRANE, TAU_SYNAPSE = 20 * ms, 2 * ms
PSP_PEAK = 0.0780  # the peak potential for a unit step of `current`
MEAN_POTENTIAL_MV, SPREAD_MV = 12.5, 0.6  # at rest, and its half-range over cells
NOISE_RATE, NOISE_PSP = 1000 * Hz, 0.7 * mV
FULL_DRIVE_MV = 14.0  # the mean depolarization at a drive of 1
GAIN_SPREAD = 0.15  # half-range of the cells' relative drive gains
AFFERENTS, AFFERENT_RATE = 4, 1000 * Hz  # count per group, and rate at a drive of 1
FAN_IN, RECURRENT_PSP, RECURRENT_DELAY = 6, 0.2 * mV, 1.5 * ms
TRACT_INPUT, TRACT_DELAY = 16 * 1.2 * mV, 3 * ms  # the sum of a group's EPSPs in a motoneuron
PREMOTOR_DRIVE_MV, PREMOTOR_EPSP_UV, PREMOTOR_DELAY_MS = 2.0, 900.0, 1.0
GATING_PERIOD = 50 * ms

CELL_EQUATIONS = """
dv/dt = (bias + inhibition + current - v) / tau_membrane : volt
dcurrent/dt = -current / tau_synapse : volt
bias : volt (constant)
inhibition : volt
dopamine : 1 (shared)
plastic : 1 (shared)
"""
# Pairs of spikes feed an eligibility trace, which dopamine converts to a weight change.
GATED_SYNAPSE = {
    "model": """
        w : volt
        eligibility : 1
        darrived/dt = -arrived / (20*ms) : 1 (event-driven)
        dfired/dt = -fired / (20*ms) : 1 (event-driven)
        """,
    "on_pre": "current_post += w; eligibility -= fired; arrived += 1",
    "on_post": "eligibility += arrived; fired += 1",
}
GATING_CODE = """
w = clip(w + plastic_post * dopamine_post * eligibility * step, 0*mV, w_max)
eligibility *= retention
"""
TAU_ELIGIBILITY, GATED_STEP = 0.5 * second, 0.1 * mV / second
MAX_RECURRENT_PSP = 1.0 * mV


def build_tissue(model: MotorSystem, seed: int) -> Tissue:
    rng, clock = np.random.default_rng(seed), b2.Clock(0.1 * ms, name="tick")
    cell_groups = np.repeat(np.arange(len(model.directions)), model.cells_per_group)
    cortex, noise = _build_cortex(len(cell_groups), clock, rng)
    drive, afferents = _build_drive(model, cortex, cell_groups, rng)
    recurrent = _connect_groups(model, cortex, rng)
    # No spinal synapse is plastic here, so timing within a millisecond is not modeled.
    cord = spinal.build_cord(model.cord, MUSCLES, ANTAGONISTS, clock, pulse_time_constant_ms=0)
    projects = np.zeros((len(model.directions), len(MUSCLES)), bool)
    projects[: len(MOVEMENTS)] = [np.isin(MUSCLES, pair) for _, pair in MOVEMENTS.values()]
    tract = _connect_tract(model, cortex, cord, projects[cell_groups], rng)
    clusters = np.repeat(projects[: len(MOVEMENTS)], PREMOTOR_CELLS, axis=0)
    thresholds_mv = np.full(len(clusters), PREMOTOR_THRESHOLD_MV)
    premotor, premotor_noise = spinal.build_spinal_cells(
        "premotor", thresholds_mv, PREMOTOR_DRIVE_MV, spinal.INTERNEURON_AHP, clock
    )
    epsps_uv = PREMOTOR_EPSP_UV * clusters
    relay = spinal.connect_tract(
        cord, premotor, epsps_uv, PREMOTOR_DELAY_MS, rng, name="relay", terminal_spread_ms=0
    )
    network = b2.Network(
        [cortex, noise, *afferents, recurrent, tract],
        [premotor, premotor_noise, *relay.objects, *cord.objects],
    )
    network.schedule = spinal.SCHEDULE
    return Tissue(
        network,
        model.create_anatomy(seed).cells,
        [CellGroup(cortex, "v", "current"), CellGroup(premotor, "v"), cord.group],
        {
            "corticospinal": Pathway(tract, scale=spinal.PSP_PEAK * 1e6, unit="uV"),
            "intracortical": Pathway(recurrent, scale=PSP_PEAK * 1e6, unit="uV"),
        },
        [(cortex, "plastic")],
        drive=drive,
    )


def _build_cortex(
    size: int, clock: b2.Clock, rng: np.random.Generator
) -> tuple[b2.NeuronGroup, b2.PoissonInput]:
    cortex = b2.NeuronGroup(
        size,
        CELL_EQUATIONS,
        threshold="v >= v_threshold",
        reset="v = 0*mV",
        namespace={
            "tau_membrane": TAU_MEMBRANE,
            "tau_synapse": TAU_SYNAPSE,
            "v_threshold": THRESHOLD_MV * mV,
        },
        method="euler",
        clock=clock,
        name="cortex",
    )
    noise_step = NOISE_PSP / PSP_PEAK
    means = (MEAN_POTENTIAL_MV + rng.uniform(-SPREAD_MV, SPREAD_MV, size)) * mV
    cortex.bias = means - noise_step * NOISE_RATE * TAU_SYNAPSE
    cortex.v, cortex.plastic = rng.uniform(0, THRESHOLD_MV, size) * mV, 1
    return cortex, b2.PoissonInput(cortex, "current", 1, NOISE_RATE, noise_step)


def _build_drive(
    model: MotorSystem,
    cortex: b2.NeuronGroup,
    cell_groups: NDArray[np.int64],
    rng: np.random.Generator,
) -> tuple[Drive, list[b2.BrianObject]]:
    group_count = len(model.directions)
    sources = b2.NeuronGroup(
        group_count * AFFERENTS,
        "rate : Hz",
        threshold="rand() < rate * dt",
        clock=cortex.clock,
        name="afferents",
    )
    presynaptic, targets = np.nonzero(np.arange(len(sources))[:, None] // AFFERENTS == cell_groups)
    synapses = create_synapses("drive", sources, cortex, (presynaptic, targets), **FIXED_SYNAPSE)
    gains_v = FULL_DRIVE_MV / 1000 * rng.uniform(1 - GAIN_SPREAD, 1 + GAIN_SPREAD, len(cortex))
    synapses.w = gains_v[targets] * b2.volt / (AFFERENTS * AFFERENT_RATE * TAU_SYNAPSE)
    rates, inhibition = sources.variables["rate"], cortex.variables["inhibition"]
    dopamine, rate_hz = cortex.variables["dopamine"], float(AFFERENT_RATE)

    def set_levels(levels: NDArray[np.float64]) -> None:
        rates.get_value().reshape(group_count, -1)[:] = rate_hz * np.maximum(levels, 0)[:, None]
        inhibition.get_value()[:] = gains_v * np.minimum(levels, 0)[cell_groups]

    def set_dopamine(td_error: float) -> None:
        dopamine.get_value()[...] = td_error

    return Drive(model.directions, set_levels, set_dopamine), [sources, synapses]


def _connect_groups(
    model: MotorSystem, cortex: b2.NeuronGroup, rng: np.random.Generator
) -> b2.Synapses:
    """Return the synapses that excite each cell from `FAN_IN` others of its group."""
    size = model.cells_per_group
    targets = np.repeat(np.arange(len(cortex)), FAN_IN)
    shifts = rng.random((len(cortex), size - 1)).argsort(axis=1)[:, :FAN_IN].ravel() + 1
    pairs = targets - targets % size + (targets + shifts) % size, targets
    namespace = {
        "step": model.gated_stdp * GATED_STEP * GATING_PERIOD / PSP_PEAK,
        "retention": np.exp(-GATING_PERIOD / TAU_ELIGIBILITY),
        "w_max": MAX_RECURRENT_PSP / PSP_PEAK,
    }
    rule = GATED_SYNAPSE if model.gated_stdp else FIXED_SYNAPSE
    synapses = create_synapses(
        "recurrent", cortex, cortex, pairs, delay=RECURRENT_DELAY, namespace=namespace, **rule
    )
    synapses.w = RECURRENT_PSP / PSP_PEAK
    if model.gated_stdp:
        synapses.run_regularly(GATING_CODE, dt=GATING_PERIOD, when="end", name="gate")
    return synapses


def _connect_tract(
    model: MotorSystem,
    cortex: b2.NeuronGroup,
    cord: spinal.Cord,
    projects: NDArray[np.bool_],
    rng: np.random.Generator,
) -> b2.Synapses:
    """Return one Synapses object onto motoneurons and interneurons, so that a lesion cuts both."""
    pools = np.hstack(model.cord.get_pools(len(MUSCLES)))
    sources, muscles = np.nonzero(projects)
    pairs = np.repeat(sources, pools.shape[1]), pools[muscles].ravel()
    synapses = create_synapses(
        "tract", cortex, cord.cells, pairs, delay=TRACT_DELAY, **FIXED_SYNAPSE
    )
    spread = spinal.draw_epsp_factors(len(synapses), rng)
    synapses.w = TRACT_INPUT / model.cells_per_group * spread / spinal.PSP_PEAK
    return synapses
