"""An ordinary Brian2 network, to which own_network.toml attaches the implant."""

import brian2 as b2
from brian2 import Hz, ms, mV


def build(cell_count: int = 200, drive: b2.Quantity = 10 * Hz) -> b2.Network:
    cells = b2.NeuronGroup(
        cell_count,
        """dv/dt = (-65*mV - v + current) / (20*ms) : volt (unless refractory)
        dcurrent/dt = -current / (5*ms) : volt
        learning : 1 (shared)""",
        threshold="v > -50*mV",
        reset="v = -60*mV",
        refractory=2 * ms,
        method="exact",
        name="cells",
    )
    cells.v = "-65*mV + rand() * 15*mV"
    cells.learning = 1
    half = cell_count // 2
    senders = b2.Subgroup(cells, 0, half, name="senders")
    receivers = b2.Subgroup(cells, half, cell_count, name="receivers")
    forward = b2.Synapses(
        senders,
        receivers,
        """w : volt
        darrived/dt = -arrived / (17*ms) : volt (event-driven)
        dfired/dt = -fired / (34*ms) : volt (event-driven)""",
        on_pre="""current_post += w
        arrived += 0.01*mV
        w = clip(w - learning_post * fired, 0*mV, 2*mV)""",
        on_post="""fired += 0.005*mV
        w = clip(w + learning_post * arrived, 0*mV, 2*mV)""",
        delay=2 * ms,
        name="forward",
    )
    forward.connect(p=0.1)
    forward.w = 0.5 * mV
    background = b2.PoissonInput(cells, "current", N=150, rate=drive, weight=1.8 * mV)
    return b2.Network(cells, senders, receivers, forward, background)
