"""The reference networks of networks.py in NEST, on one thread and with no loop to close."""

import time

import nest

SIZES = {"plastic-240": (240, 40), "plastic-2k": (2000, 200), "plastic-10k": (10000, 200)}
CAPACITANCE_PF, MEMBRANE_MS = 200.0, 20.0
PA_PER_MV = CAPACITANCE_PF / MEMBRANE_MS  # NEST's synaptic input is a current


def _create_cells(
    cell_count: int, rest_mv: float, refractory_ms: float, min_initial_mv: float
) -> nest.NodeCollection:
    membrane = {"C_m": CAPACITANCE_PF, "tau_m": MEMBRANE_MS, "E_L": rest_mv}
    spiking = {"V_th": -50.0, "V_reset": -60.0, "t_ref": refractory_ms}
    synapses = {"tau_syn_ex": 5.0, "tau_syn_in": 10.0, "tau_minus": 34.0}
    start = {"V_m": nest.random.uniform(min_initial_mv, -50.0)}
    return nest.Create("iaf_psc_exp", cell_count, membrane | spiking | synapses | start)


def build_plastic(cell_count: int, fan_out: int) -> nest.NodeCollection:
    """Build the plastic network. NEST's STDP treats delays as dendritic, so its weights differ."""
    cells, w_max = _create_cells(cell_count, -65.0, 2.0, -65.0), 80 / fan_out * PA_PER_MV
    rule = {"rule": "pairwise_bernoulli", "p": fan_out / cell_count}
    stdp = {"tau_plus": 17.0, "lambda": 0.002, "alpha": 0.55, "mu_plus": 0.0, "mu_minus": 0.0}
    nest.CopyModel("stdp_synapse_hom", "excite", stdp | {"Wmax": w_max})
    random_parameters = {
        "weight": nest.random.uniform(0.0, w_max),
        "delay": nest.random.uniform(1.0, 4.0),
    }
    nest.Connect(
        cells[: cell_count * 4 // 5], cells, rule, {"synapse_model": "excite"} | random_parameters
    )
    nest.Connect(cells[cell_count * 4 // 5 :], cells, rule, {"weight": -2 * w_max, "delay": 1.0})
    drive = nest.Create("poisson_generator", params={"rate": 1800.0})
    nest.Connect(drive, cells, syn_spec={"weight": 1.8 * PA_PER_MV, "delay": 1.0})
    return cells


def build_cuba(cell_count: int = 4000) -> nest.NodeCollection:
    cells, rule = (
        _create_cells(cell_count, -49.0, 5.0, -60.0),
        {"rule": "pairwise_bernoulli", "p": 80 / cell_count},
    )
    nest.Connect(
        cells[: cell_count * 4 // 5], cells, rule, {"weight": 1.62 * PA_PER_MV, "delay": 0.1}
    )
    nest.Connect(
        cells[cell_count * 4 // 5 :], cells, rule, {"weight": -9 * PA_PER_MV, "delay": 0.1}
    )
    return cells


def run_network(name: str, seconds: float, seed: int) -> tuple[float, float]:
    """Return the wall time in s, and the mean spike count per cell."""
    nest.set(resolution=0.1, local_num_threads=1, rng_seed=seed)
    cells = build_cuba() if name == "cuba-4k" else build_plastic(*SIZES[name])
    spikes = nest.Create("spike_recorder")
    nest.Connect(cells, spikes)
    with nest.RunManager():
        started = time.perf_counter()
        nest.Run(1000 * seconds)
        return time.perf_counter() - started, spikes.n_events / len(cells)
