import numpy as np
import pandas as pd
import pytest

from neurochip.analysis import post_spike_effect
from neurochip.protocol import sta
from neurochip.protocol.sta import signals as sta_signals

RATE_HZ = 1000


@pytest.fixture
def spikes_and_emg(tmp_path, monkeypatch):
    """The files of a cell that facilitates the first of two muscles by 40 % from 6 to 16 ms."""
    monkeypatch.chdir(tmp_path)
    random = np.random.default_rng(0)
    samples = np.cumsum(random.integers(40, 100, 400)) + 200
    emg = random.normal(size=(samples[-1] + 200, 2))
    emg[samples[:, None] + np.arange(6, 17), 0] *= 1.4
    np.save("emg.npy", emg)
    np.savetxt("spikes.txt", samples / RATE_HZ)
    np.savetxt("in_ms.txt", samples, "%d")
    return samples / RATE_HZ, emg


def test_sta_command_matches_library(spikes_and_emg, command, tmp_path):
    times_s, emg = spikes_and_emg
    name = "=<b>$cell$"
    pd.DataFrame({"time_s": times_s, "unit": name}).to_csv("spikes.csv", sep=";", decimal=",")
    code, output, _ = command("sta", "spikes.csv", "emg.npy", "--rate", "1kHz", "--out", "out")
    assert code == 0
    assert "facilitation" in output
    assert "outside the effect window" not in output
    table = pd.read_csv("out/effects.csv")
    expected = post_spike_effect(times_s, emg[:, 0], RATE_HZ)
    assert table["effect"].tolist() == ["facilitation", "none"]
    assert table["mpi"][0] == pytest.approx(expected.mpi)
    assert table["p_adjusted"][0] == pytest.approx(2 * expected.p_value, abs=0, rel=1e-6)
    assert table["onset_ms"].isna().tolist() == [False, True]
    averages = pd.read_csv("out/averages.csv")
    np.testing.assert_allclose(averages["rectified_detrended"][:81], expected.mean)
    assert table["trigger"][0] == f"'{name}"
    assert "<b>" not in (tmp_path / "out/report.html").read_text("utf-8")


def test_sta_result_is_independent_of_file_format(spikes_and_emg, monkeypatch):
    times_s, emg = spikes_and_emg
    expected_mpi = sta.analyse_files("spikes.txt", "emg.npy", rate_hz=RATE_HZ).table()["mpi"]
    columns = {"time_s": 5 + np.arange(len(emg)) / RATE_HZ, "a": emg[:, 0], "b": emg[:, 1]}
    pd.DataFrame(columns).to_csv("emg.csv", sep=";", decimal=",", index=False)
    np.save("later.npy", times_s + 5)
    np.testing.assert_allclose(
        sta.analyse_files("later.npy", "emg.csv").table()["mpi"], expected_mpi
    )
    monkeypatch.setattr(sta_signals, "MAX_VALUES_IN_MEMORY", 1000)
    memory_mapped = sta.analyse_files("in_ms.txt", "emg.npy", rate_hz=RATE_HZ, time_unit="ms")
    np.testing.assert_allclose(memory_mapped.table()["mpi"], expected_mpi)


def test_sta_converts_samples_with_clock_option(spikes_and_emg, command):
    np.savetxt("ticks.txt", spikes_and_emg[0] * 30_000 + 0.5, "%d")
    options = ("emg.npy", "--rate", "1000", "--muscle", "1")
    command("sta", "spikes.txt", *options, "--out", "a")
    command(
        "sta", "ticks.txt", *options, "--time-unit", "samples", "--clock", "30kHz", "--out", "b"
    )
    assert pd.read_csv("a/effects.csv")["mpi"][0] == pd.read_csv("b/effects.csv")["mpi"][0]


def test_sta_excludes_triggers_near_stimuli(spikes_and_emg):
    times_s, _ = spikes_and_emg
    np.savetxt("pulses.txt", times_s[:200] + 0.01)
    result = sta.analyse_files("spikes.txt", "emg.npy", rate_hz=RATE_HZ, stimuli="pulses.txt")
    assert 195 < result.pairs[0].effect.count == result.pairs[0].average.count < 200
    assert any("near a stimulus" in note for note in result.notes)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("in_ms.txt emg.npy --rate 1000", "--time-unit"),
        ("spikes.txt emg.npy", "--rate"),
        ("spikes.txt", "give the EMG's file"),
        ("absent.csv emg.npy", "does not exist"),
        ("emg.npy spikes.txt --rate 1000", "does not rise"),
        ("spikes.txt emg.npy --rate 1000 --cell x", "it has 'spikes'"),
        ("spikes.txt emg.npy --rate 1000 --effect 16ms 6ms", "effect = "),
        ("spikes.txt emg.npy --rate 1000 --potential 60ms 90ms", "potential = "),
        ("spikes.txt emg.npy --rate 1000 --stimuli pulses", "give a file of times"),
    ],
)
def test_invalid_arguments_give_cause_and_no_output(
    spikes_and_emg, command, tmp_path, arguments, cause
):
    code, _, error = command("sta", *arguments.split(), "--out", "out")
    assert code == 1
    assert cause in error
    assert not (tmp_path / "out").exists()


def test_sta_detects_motor_unit_potentials(real_data):
    result = sta.analyse_files(real_data / "spike2" / "motor_units.smr")
    assert {pair.train.name: pair.effect.count for pair in result.pairs} == {"MU1": 62, "MU2": 50}
    for pair in result.pairs:
        before = pair.average.mean[pair.average.lags_ms < -10]
        assert pair.to_row()["potential"] > 5 * np.ptp(before)
        assert 4 < pair.to_row()["potential_ms"] < 7
    assert any("outside the effect window" in note for note in result.notes)


def test_sta_detects_h_reflex(real_data):
    result = sta.analyse_files(
        real_data / "spike2" / "physiology.smr",
        triggers=["Hreflex"],
        signals=["soleus", "FDI"],
        effect_ms=(30, 45),
    )
    soleus, hand = (pair.to_row() for pair in result.pairs)
    assert (soleus["triggers"], soleus["effect"]) == (20, "facilitation")
    assert 29 < soleus["onset_ms"] < 33 < soleus["potential_ms"] < 40
    assert soleus["potential"] > 100 * hand["potential"]
