from pathlib import Path

import numpy as np
import pytest

from firmware_sim import ChipLog, ChipSettings, EventChannel, Stimulus, compute_detector_signals
from neurochip import NeurochipError, Simulation
from neurochip.electrodes import Electrode
from neurochip.simulation.ports import build_tissue
from neurochip.tissue.custom import CustomNetwork

NETWORKS = Path(__file__).with_name("small_networks.py")


class PacemakerLoop:
    """A loop in which each pacemaker spike triggers a pulse of 250 uV/uA in the other cells."""

    def __init__(self, engine="numba", dt="0.1 ms", current_ua=50, target="others", **stimulus):
        tissue = CustomNetwork(builder=f"{NETWORKS}:build_pacemakers", arguments={"dt": dt})
        electrodes = {
            "wire": Electrode(record="single-unit", population="cells", cell=0),
            "site": Electrode(
                stimulate="intracortical",
                population=target,
                spread="uniform",
                uniform_uv_per_ua=250,
            ),
        }
        chip = ChipSettings(
            inputs=("wire",),
            events={"spike": EventChannel("wire", threshold_uv=-90)},
            stimuli={"s": Stimulus("site", current_ua, "spike", **{"delay_ms": 5} | stimulus)},
        )
        self.blocks = []
        self.simulation = Simulation(
            tissue, electrodes, chip, seed=1, engine=engine, on_block=self.blocks.append
        )
        self.simulation.tap_signals(["wire"])

    def run_chunks(self, *tick_counts):
        """Advance by each of `tick_counts`, and return the new spikes, chip log and signal."""
        self.blocks.clear()
        for ticks in tick_counts:
            self.simulation.advance(ticks)
        self.simulation.drain()
        spikes, logs, signals, *_ = zip(*self.blocks, strict=True)
        return np.concatenate(spikes), ChipLog.join_logs(logs), np.concatenate(signals)


def get_spike_ticks(spikes, cell):
    return spikes["tick"][spikes["cell"] == cell]


@pytest.mark.parametrize("dt", ["0.1 ms", "0.025 ms", "0.5 ms"])
def test_detected_spike_evokes_target_spike_after_delay(dt):
    spikes, log, _ = PacemakerLoop(dt=dt).run_chunks(5200)
    source_ticks, evoked = get_spike_ticks(spikes, 0), get_spike_ticks(spikes, 1)
    assert np.diff(source_ticks) == pytest.approx([500] * 9, abs=5)
    assert log.events["crossing"] / 2 - source_ticks == pytest.approx([3] * 10, abs=1.5)
    assert (log.pulses["sample"] - log.pulses["crossing"]).tolist() == [100] * 10
    latencies = evoked - log.pulses["sample"] // 2
    assert set(latencies) <= ({1, 2, 3, 4, 5} if dt == "0.5 ms" else {1})


def test_subthreshold_pulses_sum_and_zero_current_has_no_effect():
    spikes, log, _ = PacemakerLoop(current_ua=25).run_chunks(5200)  # 6.25 mV a pulse
    assert (get_spike_ticks(spikes, 1) - 1).tolist() == (log.pulses["sample"][1::2] // 2).tolist()
    spikes, log, _ = PacemakerLoop(current_ua=0).run_chunks(5200)
    assert (len(log.pulses), set(spikes["cell"])) == (10, {0})


def test_refractory_cell_ignores_pulse():
    spikes, log, _ = PacemakerLoop(target="cells", delay_ms=0.5).run_chunks(5200)
    assert (
        len(log.pulses) == len(get_spike_ticks(spikes, 0)) == len(get_spike_ticks(spikes, 1)) == 10
    )


def test_engines_give_identical_spikes_pulses_and_voltage():
    compiled, reference = PacemakerLoop().run_chunks(2000), PacemakerLoop("brian2").run_chunks(2000)
    assert compiled[0].tolist() == reference[0].tolist()
    assert compiled[1].pulses.tolist() == reference[1].pulses.tolist() != []
    assert np.array_equal(compiled[2], reference[2])


def test_full_logs_drain_without_loss():
    loop = PacemakerLoop()
    spikes, log, signal = loop.run_chunks(10_000_000)
    assert len(loop.blocks) > 10
    assert len(signal) == 20_000_000
    assert np.bincount(spikes["cell"]).tolist() == loop.simulation.spike_counts.tolist()
    assert len(spikes) > 2**16
    assert len(log.pulses) == len(get_spike_ticks(spikes, 1))


def test_snapshot_restores_pending_pulse():
    loop, other = PacemakerLoop(), PacemakerLoop()
    loop.run_chunks(510)
    assert loop.simulation.chip.pending.tolist() == [1]
    other.simulation.restore(loop.simulation.snapshot())
    first, second = loop.run_chunks(3000), other.run_chunks(1, 999, 2000)
    assert first[0].tolist() == second[0].tolist()
    assert first[1].pulses.tolist() == second[1].pulses.tolist()
    assert np.array_equal(first[2], second[2])


def test_decimated_tap_stores_sample_means():
    full, slow = PacemakerLoop(), PacemakerLoop()
    slow.simulation.tap_signals(["wire"], decimation=5)
    means = full.run_chunks(1000)[2].reshape(-1, 5).mean(axis=1)
    assert slow.run_chunks(333, 667)[2][:, 0].tolist() == np.rint(means).tolist()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"builder": "nowhere.py:build"}, "no such file"),
        ({"builder": f"{NETWORKS}:pacemaker"}, "no function pacemaker; it has: build_pacemakers"),
        ({"builder": f"{NETWORKS}:raise_zero_division"}, r"ZeroDivisionError at line \d+"),
        ({"builder": f"{NETWORKS}:return_none"}, "returned NoneType"),
        ({"builder": f"{NETWORKS}:build_unitless"}, "potential_unit"),
        ({"potential": "Vm"}, "those in volts are: v"),
        ({"current": "ge"}, "no cell stores it"),
        ({"plasticity_switch": "plastic"}, r"plastic : 1 \(shared\)"),
        ({"arguments": {"size": 3}}, "unexpected keyword argument 'size'"),
        ({"arguments": {"dt": "0.03 ms"}}, "Use a dt that divides 0.1 ms"),
    ],
)
def test_incompatible_network_error_names_cause(settings, message):
    with pytest.raises(NeurochipError, match=message):
        build_tissue(
            CustomNetwork(**{"builder": f"{NETWORKS}:build_pacemakers"} | settings), seed=1
        )


def test_watch_signals_adds_streams_without_side_effects():
    unwatched, watched = PacemakerLoop(), PacemakerLoop()
    watched.simulation.watch_signals(["wire"], ["spike"])
    for loop in (unwatched, watched):
        loop.simulation.set_logged_cells(np.arange(4) == 0)
    (spikes, _, signal), (same_spikes, _, same_signal) = (
        unwatched.run_chunks(1200),
        watched.run_chunks(1200),
    )
    assert np.array_equal(spikes, same_spikes)
    assert np.array_equal(signal, same_signal)
    assert set(watched.blocks[-1].watched_spikes["cell"]) == {0, 1, 2, 3} != set(spikes["cell"])
    amplified, filtered = watched.blocks[-1].watched.T * 0.195
    expected = compute_detector_signals(watched.simulation.chip.settings, amplified[:, None], True)
    assert amplified == pytest.approx(signal[:, 0] * 0.195)
    assert filtered == pytest.approx(expected[:, 0], abs=0.1)
