"""Seeded random models, compared with `Network.run` on Brian2's NumPy target."""

import os

import brian2 as b2
import numpy as np
import pytest
from brian2 import ms

from neurochip.engine import open_engine
from neurochip.engine.codegen import partitions
from neurochip.engine.frontend.brian import get_owned_variables

SEEDS = range(int(os.environ.get("NEUROCHIP_RANDOM_MODELS", 12)))
TICKS = 400
NONLINEAR = [
    "0.3 * exp(clip(v, -2, 1.5) - 1)",
    "0.2 * tanh(3 * v) + 0.1 * sin(7 * v + i)",
    "0.1 * v**2 - 0.05 * abs(v)**1.5 / cosh(v)",
    "0.1 / exprel(v) + 0.1 * log(1 + v**2)",
    "0.1 * arctan(v) + 0.02 * (i % 3) + 0.01 * (i // 4)",
    "0.2 * int(v > 0.5) - 0.1 * sign(v - 0.3) * int(odd and not v < 0.1)",
    "0.3 * wave(t) + 0.2 * sheet(t, i % 2)",
]


class RandomSampler:
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)

    def draw_option(self, *options):
        return options[self.rng.integers(len(options))]

    def draw_bool(self, probability=0.5):
        return self.rng.random() < probability

    def draw_subgroup(self, group):
        start = self.rng.integers(len(group) // 2)
        stop = self.rng.integers(start + 2, len(group))
        return group[start:stop] if self.draw_bool() else group


def create_random_cells(sampler, name):
    rng, size = sampler.rng, int(sampler.rng.integers(5, 40))
    method = sampler.draw_option("exact", "euler", "rk2", "rk4", "exponential_euler", "heun")
    refractory = sampler.draw_option(False, 1.5 * ms, "(1 + 0.3 * i) * ms", "g > 0.2")
    extra = "0" if method in ("exact", "exponential_euler") else sampler.draw_option(*NONLINEAR)
    flags = "(unless refractory)" if refractory is not False and sampler.draw_bool(0.7) else ""
    cells = b2.NeuronGroup(
        size,
        f"""dv/dt = (bias * gain + coupled + g - v + extra) / tau : 1 {flags}
        dg/dt = -g / (3*ms) : 1
        extra = {extra} : 1
        bias : 1 (constant)
        gain : 1 (shared)
        coupled : 1
        odd : boolean
        event_count : integer
        rough : 1""",
        threshold="v > 1",
        reset=sampler.draw_option(
            "v = 0", "v -= 0.9; event_count += 1", "v = 0.1 * g; odd = not odd; g *= 0.5"
        ),
        refractory=refractory,
        events={"dip": "v < 0.15 and g > 0.01"},
        method=method,
        dtype={"rough": np.float32},
        namespace={
            "tau": rng.uniform(4, 9) * ms,
            "wave": b2.TimedArray(rng.random(9), dt=3 * ms),
            "sheet": b2.TimedArray(rng.random((30, 2)), dt=1 * ms),
        },
        name=name,
    )
    cells.v, cells.bias = rng.random(size), rng.uniform(0.9, 2.5, size)
    cells.gain, cells.odd = 1, rng.random(size) < 0.5
    if sampler.draw_bool():
        cells.run_on_event("dip", "event_count += 10")
    if sampler.draw_bool():
        cells.run_regularly(
            "gain = 1 + 0.2 * sin(t / (5*ms))\nrough = event_count + 0.5",
            dt=sampler.draw_option(0.1, 0.5, 2, 0.25) * ms,
            when=sampler.draw_option("start", "groups", "after_thresholds", "end"),
        )
    if sampler.draw_bool(0.3):
        sampler.draw_subgroup(cells).run_regularly("g += 0.01 * i", dt=3 * ms)
    return cells


def create_random_synapses(sampler, source, target, name, allow_summed):
    rng = sampler.rng
    model, on_post = "w : 1", None
    on_pre = {
        "pre": sampler.draw_option("g_post += w", "v_post += 0.3 * w", "g_post += w * bias_post")
    }
    rule = sampler.draw_option("none", "event-driven", "clock-driven", "own time constants")
    if rule != "none":
        flag = "clock-driven" if rule == "clock-driven" else "event-driven"
        tau = "tau_own" if rule == "own time constants" else "(7*ms)"
        model += f"\nda/dt = -a / {tau} : 1 ({flag})\ndb/dt = (0.01 - b) / (9*ms) : 1 ({flag})"
        model += "\ntau_own : second (constant)"
        on_pre["pre"] += "\na += 0.01\nw = clip(w - b, 0, 0.4)"
        on_post = "b += 0.012\nw = clip(w + a, 0, 0.4)"
    if sampler.draw_bool(0.4):
        model += "\nuses : integer"
        on_pre["late"] = "uses += 1 + i + j\nevent_count_post += 100"
    if allow_summed and sampler.draw_bool(0.6):
        model += "\ncoupled_post = 0.05 * w * (0.5 - v_post) : 1 (summed)"
    scalar_delay = sampler.draw_option(None, None, 0 * ms, 1.2 * ms)
    synapses = b2.Synapses(
        source,
        target,
        model,
        on_pre=on_pre,
        on_post=on_post,
        on_event={
            "pre": "spike",
            "late": "spike",
            "post": sampler.draw_option("spike", "spike", "dip"),
        },
        delay=None if scalar_delay is None else {"pre": scalar_delay},
        method="euler",
        name=name,
    )
    count = int(rng.integers(1, 300))  # unsorted, and with duplicate pairs
    synapses.connect(
        i=rng.integers(len(source), size=count), j=rng.integers(len(target), size=count)
    )
    synapses.w = rng.uniform(0, 0.2, count)
    if rule != "none":
        synapses.tau_own = rng.uniform(3, 9, count) * ms
    for pathway in synapses._pathways:
        if scalar_delay is None or pathway.objname != "pre":
            pathway.delay = rng.uniform(0, sampler.draw_option(0, 0.5, 6), count) * ms
    if sampler.draw_bool(0.3):
        synapses.run_regularly("w *= 0.99", dt=4 * ms)
    return synapses


def create_random_network(seed):
    sampler = RandomSampler(seed)
    rng = sampler.rng
    first, second = create_random_cells(sampler, "first"), create_random_cells(sampler, "second")
    cells, steps = np.nonzero(rng.random((8, 100)) < 0.03)
    inputs = b2.SpikeGeneratorGroup(
        8, cells, steps * 0.1 * ms, period=sampler.draw_option(0, 10, 13) * ms, name="inputs"
    )
    synapses = [
        create_random_synapses(sampler, source, sampler.draw_subgroup(target), name, allow_summed)
        for source, target, name, allow_summed in [
            (inputs, first, "feed", False),
            (sampler.draw_subgroup(first), second, "forward", True),
            (sampler.draw_subgroup(sampler.draw_option(first, second)), first, "back", True),
        ]
    ]
    follower = b2.NeuronGroup(
        11, "dx/dt = (seen - x) / (2*ms) : 1\nseen : 1 (linked)", method="euler", name="follower"
    )
    follower.seen = b2.linked_var(first, "v", index=rng.integers(len(first), size=11))
    network = b2.Network(first, second, inputs, follower, synapses)
    if sampler.draw_bool(0.4):
        modulate = b2.Synapses(inputs, synapses[2], on_pre="w_post += 0.01", name="modulate")
        modulate.connect(i=rng.integers(8, size=20), j=rng.integers(len(synapses[2]), size=20))
        network.add(modulate)
    network.add(
        b2.SpikeMonitor(first, variables=["g"], name="first_spikes"),
        b2.SpikeMonitor(sampler.draw_subgroup(second), name="second_spikes"),
        b2.EventMonitor(first, "dip", name="dips"),
        b2.PopulationRateMonitor(sampler.draw_subgroup(first), name="rate"),
        b2.StateMonitor(
            sampler.draw_subgroup(second), ["v", "extra", "event_count"], [1, 0], name="states"
        ),
        b2.StateMonitor(
            synapses[1], ["w", "g_post"], [len(synapses[1]) - 1, 0], dt=1 * ms, name="weights"
        ),
    )
    if sampler.draw_bool(0.3):
        network.schedule = ["start", "thresholds", "groups", "synapses", "resets", "end"]
    return network


def collect_state(network):
    return {
        (item.name, name): np.array(variable.get_value())
        for item in network.sorted_objects
        if isinstance(item, b2.Group) and not isinstance(item, b2.Subgroup)
        for name, variable in get_owned_variables(item).items()
        if not name.startswith("_")
    }


@pytest.mark.parametrize("seed", SEEDS)
def test_random_model_matches_brian2(seed, monkeypatch):
    monkeypatch.setattr(partitions, "_BOUND_MULTIPLE", 8)  # so that these small groups are split
    reference = create_random_network(seed)
    reference.run(TICKS * 0.1 * ms, namespace={})
    network = create_random_network(seed)
    engine = open_engine(network, seed=0)
    engine.advance(150)
    engine.sync()
    open_engine(network, "brian2", seed=0).advance(50)  # loads the pending spikes
    engine = open_engine(network, seed=0, threads=3)
    engine.advance(TICKS - 200)
    engine.sync()

    expected, actual = collect_state(reference), collect_state(network)
    assert len(expected["first_spikes", "t"]) > 3
    assert actual.keys() == expected.keys()
    for key, values in expected.items():
        np.testing.assert_allclose(actual[key], values, rtol=1e-9, atol=1e-12, err_msg=str(key))
