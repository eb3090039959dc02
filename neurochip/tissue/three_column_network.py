"""The three-column cortex as a Brian2 network.

The authors define a cell's potential as a slow minus a fast exponential. Here the fast one is the
synaptic current and `v` is the difference, which is equivalent and needs one write per event.
"""

import brian2 as b2
import numpy as np
from brian2 import Hz, ms, uvolt

from neurochip.tissue.model import CellGroup, Pathway, Tissue
from neurochip.tissue.spinal_network import SCHEDULE
from neurochip.tissue.synapses import create_synapses
from neurochip.tissue.three_column import (
    ARRIVED_JUMP_UV,
    ARRIVED_TAU_MS,
    CELLS_PER_KIND,
    COLUMN_SIZE,
    COLUMNS,
    FAST_TAU_MS,
    FIRED_JUMP_UV,
    FIRED_TAU_MS,
    PATHWAYS,
    RHYTHM_PERIOD_S,
    Rhythm,
    ThreeColumn,
)

TICK = 0.1 * ms
PSP_PEAK = 0.486946  # the peak potential of an event of weight 1, with Euler steps of one tick
SHARED_SOURCES = 64  # enough fixed sets of lags to approximate independent lags per event
MEAN_LAG_TICKS = 120
PRIVATE_RATE, SHARED_RATE, MOTOR_RATE = 1260 * Hz, 540 * Hz, 2000 * Hz
TIME_IN_PERIOD = f"t % ({RHYTHM_PERIOD_S} * second)"

MEMBRANE = """
dv/dt = -v / tau_slow + (current - spent) * (1 / tau_fast - 1 / tau_slow) : volt
dcurrent/dt = -current / tau_fast : volt  # all synaptic input; the field potential's source
dspent/dt = -spent / tau_fast : volt      # the part of `current` that the last reset canceled
"""
ARRIVED_TAU, FIRED_TAU, FAST_TAU = (
    f"({tau_ms}*ms)" for tau_ms in (ARRIVED_TAU_MS, FIRED_TAU_MS, FAST_TAU_MS)
)
# Timing traces, each a slow minus a fast exponential. They are constant while plasticity is off.
TRACES = f"""
darrived_slow/dt = -plastic * arrived_slow / {ARRIVED_TAU} : volt
darrived_fast/dt = -plastic * arrived_fast / {FAST_TAU} : volt
dfired_slow/dt = -plastic * fired_slow / {FIRED_TAU} : volt
dfired_fast/dt = -plastic * fired_fast / {FAST_TAU} : volt
plastic : 1 (shared)
"""
RESET = "v = 0*uvolt; spent = current"
# Synapses act after the traces have decayed; the rule uses their values before the decay.
POTENTIATION = (
    f"(arrived_slow_pre / (1 - dt/{ARRIVED_TAU}) - arrived_fast_pre / (1 - dt/{FAST_TAU}))"
)
DEPRESSION = f"(fired_slow_post / (1 - dt/{FIRED_TAU}) - fired_fast_post / (1 - dt/{FAST_TAU}))"
CONSTANTS = {
    "tau_slow": 3.2 * ms,
    "tau_fast": 0.8 * ms,
    "w_min": 1 * uvolt,
    "w_max": 500 * uvolt / PSP_PEAK,
    "w_drive": 719 * uvolt,
    "w_motor": 350 * uvolt / PSP_PEAK,
}


def build_tissue(model: ThreeColumn, seed: int) -> Tissue:
    network = build_network(model, seed)
    excite = network["excite"]
    sources, targets = excite.i[:] // COLUMN_SIZE, excite.j[:] // COLUMN_SIZE
    pathways = {}
    for name, (source, target) in PATHWAYS.items():
        indices = np.flatnonzero((sources == source) & (targets == target))
        pathways[name] = Pathway(excite, indices, scale=PSP_PEAK * 1e6, unit="uV")
    groups = [CellGroup(network["cortex"], "v", "current"), CellGroup(network["motor"], "v")]
    cells = model.create_anatomy(seed).cells
    return Tissue(network, cells, groups, pathways, [(network["cortex"], "plastic")])


def build_network(model: ThreeColumn, seed: int) -> b2.Network:
    rng = np.random.default_rng(seed)
    clock = b2.Clock(TICK, name="tick")
    cortex = b2.NeuronGroup(
        len(COLUMNS) * COLUMN_SIZE,
        MEMBRANE + TRACES,
        threshold="v >= 5000*uvolt",
        reset=RESET + "; fired_slow += plastic * jump; fired_fast += plastic * jump",
        namespace=CONSTANTS | {"jump": FIRED_JUMP_UV * uvolt * model.learning_rate},
        method="euler",
        clock=clock,
        name="cortex",
    )
    cortex.plastic = 1
    motor = b2.NeuronGroup(
        len(COLUMNS) * CELLS_PER_KIND,
        MEMBRANE + "v_threshold : volt (constant)",
        threshold="v >= v_threshold",
        reset=RESET,
        namespace=CONSTANTS,
        method="euler",
        clock=clock,
        name="motor",
    )
    motor.v_threshold = np.tile(np.linspace(5000, 6000, CELLS_PER_KIND), len(COLUMNS)) * uvolt
    network = b2.Network(
        cortex,
        motor,
        *_connect_cortex(model, cortex, rng),
        _connect_motor_cells(model, cortex, motor, rng),
        *_build_shared_drive(model.rhythm, cortex, rng),
        *_build_private_drive(model.rhythm, cortex),
        b2.PoissonInput(motor, "current", 1, MOTOR_RATE, CONSTANTS["w_drive"]),
    )
    network.schedule = SCHEDULE
    return network


def _connect_cortex(
    model: ThreeColumn, cortex: b2.NeuronGroup, rng: np.random.Generator
) -> list[b2.Synapses]:
    cells = np.arange(len(cortex))
    excitatory = (cells % COLUMN_SIZE < CELLS_PER_KIND)[:, None]
    same_column = cells[:, None] // COLUMN_SIZE == cells // COLUMN_SIZE
    delay = model.conduction_delay_ms * ms
    objects = []
    for name, sign, probability in [
        ("excite", "+", excitatory / 6),
        ("inhibit", "-", (~excitatory & same_column) / 3),
    ]:
        is_connected = (rng.random(same_column.shape) < probability) & (cells[:, None] != cells)
        synapses = create_synapses(
            name,
            cortex,
            cortex,
            is_connected.nonzero(),
            model="w : volt",
            on_pre=f"current_post {sign}= w\n"
            f"w = clip(w - plastic_post * {DEPRESSION}, w_min, w_max)",
            on_post=f"w = clip(w + plastic_post * {POTENTIATION}, w_min, w_max)",
            delay=delay,
            namespace=CONSTANTS,
        )
        synapses.w = rng.uniform(100, 300, is_connected.sum()) * uvolt / PSP_PEAK
        objects.append(synapses)
    # All of a cell's cortical synapses share one delay, so they share one arrival trace.
    on_pre = "arrived_slow_post += plastic_post * jump\narrived_fast_post += plastic_post * jump"
    namespace = {"jump": ARRIVED_JUMP_UV * uvolt * model.learning_rate}
    arrival = create_synapses(
        "arrival", cortex, cortex, (cells, cells), on_pre=on_pre, delay=delay, namespace=namespace
    )
    arrival.pre.order = 2  # after the synapses have read the trace
    return [*objects, arrival]


def _connect_motor_cells(
    model: ThreeColumn, cortex: b2.NeuronGroup, motor: b2.NeuronGroup, rng: np.random.Generator
) -> b2.Synapses:
    source, target = np.arange(len(cortex))[:, None], np.arange(len(motor))
    same_column = source // COLUMN_SIZE == target // CELLS_PER_KIND
    is_candidate = (source % COLUMN_SIZE < CELLS_PER_KIND) & same_column
    pairs = (is_candidate & (rng.random(is_candidate.shape) < 1 / 3)).nonzero()
    on_pre, delay = "current_post += w_motor", model.motor_delay_ms * ms
    return create_synapses(
        "corticomotor", cortex, motor, pairs, on_pre=on_pre, delay=delay, namespace=CONSTANTS
    )


def _build_private_drive(rhythm: Rhythm | None, cortex: b2.NeuronGroup) -> list[b2.BrianObject]:
    """Return the objects that give each cortical cell an independent Poisson input."""
    weight = CONSTANTS["w_drive"]
    if rhythm is None:
        return [b2.PoissonInput(cortex, "current", 1, PRIVATE_RATE, weight)]
    columns = [cortex[k * COLUMN_SIZE : (k + 1) * COLUMN_SIZE] for k in range(len(COLUMNS))]
    cortex.namespace |= {"private_rate": PRIVATE_RATE, "modulation": _create_modulation(rhythm)}
    modulated = columns.pop(COLUMNS.index(rhythm.column))
    modulated.run_regularly(
        f"current += w_drive * int(rand() < private_rate * dt * modulation({TIME_IN_PERIOD}))",
        when="synapses",
        name="swinging_drive",
    )
    inputs = [b2.PoissonInput(c, "current", 1, PRIVATE_RATE, weight) for c in columns]
    return [modulated, *inputs]


def _build_shared_drive(
    rhythm: Rhythm | None, cortex: b2.NeuronGroup, rng: np.random.Generator
) -> list[b2.BrianObject]:
    """Return one Poisson input per column, whose events reach each cell after a random lag."""
    rates, namespace = SHARED_RATE / SHARED_SOURCES, {}
    if rhythm is not None:
        is_modulated = f"int(i // {SHARED_SOURCES} == {COLUMNS.index(rhythm.column)})"
        modulation = _create_modulation(rhythm, lead_s=MEAN_LAG_TICKS * float(TICK))
        namespace = {"rate": rates, "modulation": modulation}
        rates = f"rate * (1 + {is_modulated} * (modulation({TIME_IN_PERIOD}) - 1))"
    size = len(COLUMNS) * SHARED_SOURCES
    parents = b2.PoissonGroup(size, rates, namespace=namespace, clock=cortex.clock, name="parents")
    cell_columns = np.arange(len(cortex)) // COLUMN_SIZE
    pairs = np.nonzero(np.arange(size)[:, None] // SHARED_SOURCES == cell_columns)
    shared = create_synapses(
        "shared", parents, cortex, pairs, on_pre="current_post += w_drive", namespace=CONSTANTS
    )
    lags = np.round(rng.normal(MEAN_LAG_TICKS, 30, len(shared)))
    shared.delay = np.clip(lags, 0, 2 * MEAN_LAG_TICKS) * TICK
    return [parents, shared]


def _create_modulation(rhythm: Rhythm, lead_s: float = 0) -> b2.TimedArray:
    times_s = np.arange(0, RHYTHM_PERIOD_S, float(TICK))
    return b2.TimedArray(rhythm.compute_drive_factor(times_s + lead_s), dt=TICK)
