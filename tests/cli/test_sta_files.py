"""`sta` converts triggers and EMG from different files to one clock, or raises."""

import errno
import re

import numpy as np
import pandas as pd
import pytest
import vendor_files as vendors
from scipy.io import savemat
from vendor_files import RATE_HZ, create_session

from neurochip.common.errors import InputError
from neurochip.protocol.sta import analyse_files

SESSION = create_session(gap_s=0)
SPIKES_S = SESSION.lines[0]
PROTOCOL = """
calibration = "1 s"
tissue.model = "motor"
task.kind = "targets"
subject = {}
body.muscles = { FCU = { direction = "0 deg" }, ECR = { direction = "180 deg" } }
electrodes.wire = { record = "single-unit", population = "flexion", cell = 0 }
electrodes.FCU = { stimulate = "intramuscular", muscle = "FCU" }
chip.events.spike = { input = "wire" }
chip.stimuli.probe = { trigger = "spike", electrode = "FCU", delay = "15 ms", current = "625 uA" }
phases.first = { duration = "2 s", stimuli = [], record = ["wire"] }
phases.second = { duration = "4 s", stimuli = ["probe"], role = "conditioning", record = ["wire"] }
"""


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    savemat("emg.mat", {"emg": SESSION.emg_uv, "t": SESSION.sample_numbers / RATE_HZ})
    np.savez("zero.npz", emg=SESSION.emg_uv, fs=RATE_HZ)


def write_times(times, header="time_s", path="spikes.csv"):
    np.savetxt(path, times, "%.4f", header=header, comments="")
    return path


def assert_facilitation(result):
    assert result.pairs[0].effect.count == len(SPIKES_S)
    assert result.pairs[0].effect.mpi == pytest.approx(40, abs=5)


@pytest.mark.parametrize("start_s", [57.9, 2.0])
def test_times_from_file_start_need_time_zero(tmp_path, command, start_s):
    """With a start of 2 s, 90 % of the times still fall within the signal."""
    path = vendors.write_spikeglx(tmp_path / "run", create_session(start_s, gap_s=0))
    code, _, error = command("sta", write_times(SPIKES_S - 5), path, "--out", "out")
    assert code == 1
    spans = rf"from 0\.1\d+ to 20\.\d+ s and the EMG from {start_s:g} to {start_s + 20.48:g} s"
    assert re.search(f"{spans}.*--time-zero signal", error)
    assert command("sta", "spikes.csv", path, "--time-zero", "signal", "--out", "out")[0] == 0
    assert pd.read_csv("out/effects.csv")["mpi"][0] == pytest.approx(40, abs=5)


@pytest.mark.parametrize("start_s", [0.1, 0.5, -0.1])
@pytest.mark.parametrize("extra_times_s", [[], 21 + np.arange(50) / 10])
def test_ambiguous_time_origin_raises(start_s, extra_times_s):
    emg_uv = np.append(SESSION.emg_uv, SESSION.emg_uv[:1000])
    savemat("a.mat", {"emg": emg_uv, "t": start_s + np.arange(len(emg_uv)) / RATE_HZ})
    path = write_times(np.append(SPIKES_S - 5, extra_times_s))
    with pytest.raises(InputError, match=r"may not share a time origin.*--time-zero signal"):
        analyse_files(path, "a.mat")
    assert_facilitation(analyse_files(path, "a.mat", time_zero="signal"))


def test_stimulus_file_follows_origin_of_triggers():
    stimuli = write_times([5.01], path="pulses.csv")
    assert analyse_files(write_times(SPIKES_S), "emg.mat", stimuli=stimuli).pairs


def test_sample_numbers_on_file_clock_raise():
    path = write_times(SPIKES_S * RATE_HZ, "sample")
    with pytest.raises(InputError, match="may not share a time origin"):
        analyse_files(path, "emg.mat")
    assert_facilitation(analyse_files(path, "emg.mat", time_zero="clock"))


def test_nwb_units_relative_to_emg_start_raise(tmp_path):
    path = vendors.write_nwb(tmp_path / "a.nwb", create_session(0, gap_s=0))
    with pytest.raises(InputError, match="may not share a time origin"):
        analyse_files(path, "emg.mat")
    assert_facilitation(analyse_files(path, "emg.mat", time_zero="signal"))


def test_times_offset_from_clockless_emg_raise():
    with pytest.raises(InputError, match=r"from 5\.1.* from 0 to 20\.48 s.*lost its start time"):
        analyse_files(write_times(SPIKES_S), "zero.npz")
    assert analyse_files("spikes.csv", "zero.npz", time_zero="clock").pairs


def test_small_start_offset_missing_from_emg_raises(tmp_path):
    path = vendors.write_open_ephys_binary(tmp_path / "session", create_session(0.05, gap_s=0))
    with pytest.raises(InputError, match=r"starts at 0\.05 s.*--time-zero clock"):
        analyse_files(path, "zero.npz")


def test_phy_times_use_clock_of_sorted_stream(tmp_path):
    numbers = SESSION.sample_numbers + 240
    path = vendors.write_open_ephys_binary(
        tmp_path / "session", SESSION, second_stream=(numbers, numbers / RATE_HZ)
    )
    # The second stream starts 120 ms later, so it lacks the first 240 samples.
    first_path, second_path = sorted(path.rglob("continuous.dat"))
    second_path.write_bytes(first_path.read_bytes()[480:] + bytes(480))
    phy_path = vendors.write_phy(tmp_path / "phy", SESSION, RATE_HZ)
    with pytest.raises(InputError, match="several streams at 2000 Hz"):
        analyse_files(phy_path, path)
    result = analyse_files(phy_path.rename(first_path.with_name("phy")), path)
    assert result.table()["mpi"].tolist() == pytest.approx([40, 40], abs=5)
    with pytest.raises(InputError, match=r"'EMG' starts 0\.12 s after another"):
        analyse_files(write_times((SPIKES_S - 5) * RATE_HZ, "sample"), path)


def test_phy_times_of_other_segments_are_dropped_if_clock_resets(tmp_path):
    other_uv = create_session(gap_s=0, seed=1).emg_uv
    times_s = np.tile(SESSION.sample_numbers / RATE_HZ, 2)
    savemat("a.mat", {"emg": np.append(other_uv, SESSION.emg_uv), "t": times_s})
    path = vendors.write_phy(tmp_path / "phy", SESSION, RATE_HZ)
    indices = np.rint((SPIKES_S - 5) * RATE_HZ)
    np.save(path / "spike_times.npy", np.append(indices + 50, indices + len(other_uv)))
    np.save(path / "spike_clusters.npy", np.ones(2 * len(indices), int))
    assert_facilitation(analyse_files(path, "a.mat", segment=2))


@pytest.mark.parametrize("layout", ["first", "last", "rows", "milliseconds", "npy", "longer"])
def test_time_column_or_longer_vector_gives_clock(layout):
    times_s, emg_uv = SESSION.sample_numbers / RATE_HZ, SESSION.emg_uv
    np.save("a.npy", np.column_stack([times_s, emg_uv]))
    variables = {
        "first": {"data": np.column_stack([times_s, emg_uv])},
        "last": {"data": np.column_stack([emg_uv, times_s]), "fs": RATE_HZ},
        "rows": {"data": np.array([times_s, emg_uv])},
        "milliseconds": {"data": np.column_stack([1000 * times_s, emg_uv]), "fs": RATE_HZ},
        "longer": {"emg": emg_uv, "t": 5 + np.arange(len(emg_uv) + 1) / RATE_HZ, "fs": RATE_HZ},
    }
    savemat("a.mat", variables.get(layout, {}))
    result = analyse_files(write_times(SPIKES_S), "a.npy" if layout == "npy" else "a.mat")
    assert len(result.pairs) == 1
    assert_facilitation(result)


def test_sample_indices_use_rate_in_own_file():
    savemat("a.mat", {"spike_samples": np.rint((SPIKES_S - 5) * 1000), "fs": 1000})
    assert_facilitation(analyse_files("a.mat", "zero.npz"))


def test_emg_exported_without_start_time_raises(tmp_path):
    path = vendors.write_open_ephys_binary(tmp_path / "session", SESSION)
    with pytest.raises(InputError, match=r"starts at 5 s.*from 5\.1.* EMG from 0 to 20\.48 s"):
        analyse_files(path, "zero.npz")
    assert_facilitation(analyse_files(path, "emg.mat"))


def test_spike2_spreadsheet_holds_triggers_and_emg():
    columns = [
        SESSION.sample_numbers / RATE_HZ,
        SESSION.emg_uv,
        SESSION.get_sampled_words((0, 1)) & 1,
    ]
    header = '"Time"\t"1 FCR"\t"2 Stim"'
    np.savetxt(
        "a.txt", np.transpose(columns), ["%.4f", "%.3f", "%d"], "\t", header=header, comments=""
    )
    result = analyse_files("a.txt")
    assert_facilitation(result)
    assert [(pair.train.name, pair.muscle) for pair in result.pairs] == [("2 Stim", "1 FCR")]


def test_start_offset_is_named_in_notes():
    result = analyse_files(write_times(SPIKES_S), "emg.mat")
    assert_facilitation(result)
    assert any("starts at 5 s" in note for note in result.notes)


def test_small_overlap_raises_without_time_zero():
    times_s = np.append(SPIKES_S[-40:], 26 + np.arange(300) / 10)
    with pytest.raises(InputError, match=r"to 55\.9 s and the EMG from 5 to 25\.48 s.*barely"):
        analyse_files(write_times(times_s), "emg.mat")
    row = analyse_files("spikes.csv", "emg.mat", time_zero="clock").pairs[0].to_row()
    assert (row["triggers"], row["triggers_left_out"]) == (40, 300)


def test_emg_may_cover_part_of_spike_recording():
    times_s = np.append(SPIKES_S, 26 + np.arange(3000) / 10)
    assert_facilitation(analyse_files(write_times(times_s), "emg.mat"))


def test_stimulus_file_on_another_clock_raises():
    stimuli = write_times(SPIKES_S + 100, path="pulses.csv")
    with pytest.raises(InputError, match=r"'pulses' run from 105.*barely overlap"):
        analyse_files(write_times(SPIKES_S), "emg.mat", stimuli=stimuli)


@pytest.mark.parametrize(
    ("factor", "header", "time_unit", "hint"),
    [
        (1000, "time_s", None, "cover it as ms"),
        (1, "time_ms", None, "cover it as s:"),
        (1, "time", "ms", "cover it as s:"),
        (RATE_HZ, "time", "ms", "cover it as samples"),
        (30_000, "time", "samples", "give their rate with --clock"),
    ],
)
def test_wrong_time_unit_error_names_both_spans(factor, header, time_unit, hint):
    path = write_times((SPIKES_S - 5) * factor, header)
    with pytest.raises(InputError, match=rf"run from .* s, and the EMG from 0 to 20\.48 s.*{hint}"):
        analyse_files(path, "zero.npz", time_unit=time_unit)


@pytest.mark.parametrize(
    "arguments", ["phy", "phy/params.py", "phy/spike_times.npy --time-unit samples"]
)
def test_phy_uses_own_rate_and_labels(tmp_path, command, arguments):
    vendors.write_phy(tmp_path / "phy", SESSION)
    path, *options = arguments.split()
    code, output, _ = command("sta", path, "emg.mat", *options, "--out", "out")
    assert code == 0
    assert "labeled as noise were left out: '0'" in output
    (row,) = pd.read_csv("out/effects.csv").itertuples()
    assert (row.trigger, row.quality, row.triggers) == (1, "mua", len(SPIKES_S))
    assert row.mpi == pytest.approx(40, abs=5)
    with pytest.raises(InputError, match="specifies 30000 Hz"):
        analyse_files("phy", "emg.mat", clock_hz=25_000)


@pytest.mark.parametrize("emg", ["emg.mat", None])
@pytest.mark.parametrize(
    "intervals", [{"invalid_s": (10.0, 20.0)}, {"observed_s": [[0.0, 10.0], [20.0, 30.0]]}]
)
def test_nwb_triggers_outside_valid_intervals_are_counted(tmp_path, emg, intervals):
    result = analyse_files(vendors.write_nwb(tmp_path / "a.nwb", SESSION, **intervals), emg)
    valid_count = np.sum((SPIKES_S < 10 - 0.09) | (SPIKES_S > 20 + 0.07))
    (pair,) = result.pairs
    assert (pair.train.name, pair.effect.count) == ("1", valid_count)
    note = f"{len(SPIKES_S) - valid_count} of {len(SPIKES_S)} triggers were left out"
    assert any(text.startswith(note) for text in result.notes)


def test_signals_at_every_rate_are_analyzed_or_listed():
    fast = np.random.default_rng(1).normal(size=len(SESSION.emg_uv) * 5)
    variables = {"wire": fast, "fs": 5 * RATE_HZ, "emg": SESSION.emg_uv, "fs_emg": RATE_HZ}
    savemat("a.mat", variables | {"force": fast[::100], "forceRate": 100, "spikes": SPIKES_S - 5})
    result = analyse_files("a.mat")
    assert result.table().set_index("muscle")["mpi"].to_dict() == pytest.approx(
        {"wire": 0, "emg": 40}, abs=5
    )
    assert "Signals left out: 'force'. --signal chooses them." in result.notes


def test_stimulus_in_gap_excludes_trigger_after_it(tmp_path):
    session = create_session()
    path = vendors.write_open_ephys_binary(tmp_path / "session", session)
    spikes = write_times(np.append(session.lines[0][:50], 17.8 + 0.04))

    def count_triggers(stimulus_s):
        options = {"stimuli": write_times([stimulus_s], path="pulses.csv"), "detrend": False}
        options["time_zero"] = "clock"
        return analyse_files(spikes, path, **options).pairs[0].effect.count

    assert (count_triggers(17.79), count_triggers(16.0)) == (50, 51)


def test_withheld_mpi_is_reported_without_nan(command, tmp_path):
    np.savez("sparse.npz", emg=SESSION.emg_uv**5, fs=RATE_HZ)
    code, output, _ = command("sta", write_times(SPIKES_S[:12] - 5), "sparse.npz", "--out", "out")
    assert code == 0
    assert "MPI is withheld" in output
    assert pd.read_csv("out/effects.csv")["mpi"].isna().all()
    text = re.sub(
        r"(?s)<svg.*?</svg>|<[^>]*>", " ", (tmp_path / "out/report.html").read_text("utf-8")
    )
    assert "MPI withheld" in text
    assert not re.search(r"\bnan\b", text + output, re.IGNORECASE)


def test_failed_write_leaves_no_output(command, tmp_path, monkeypatch):
    def raise_disk_full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("neurochip.report.sta.write_page", raise_disk_full)
    code, _, error = command("sta", write_times(SPIKES_S), "emg.mat", "--out", "out")
    assert (code, "disk is full" in error) == (1, True)
    assert not list((tmp_path / "out").iterdir())


def test_run_directory_and_nwb_export_give_same_average(command, tmp_path):
    pytest.importorskip("pynwb")
    (tmp_path / "task.toml").write_text(PROTOCOL)
    assert command("run", "task.toml", "--out", "run")[0] == 0
    assert command("export", "run", "run.nwb")[0] == 0
    result = analyse_files("run")
    assert [(p.train.name, p.muscle) for p in result.pairs] == [
        ("spike", "wire.first"),
        ("spike", "wire.second"),
    ]
    assert all(abs(pair.to_row()["potential_ms"]) < 1 for pair in result.pairs)
    (from_run,) = analyse_files("run/recording", triggers=["pulses_probe"]).pairs
    (from_nwb,) = analyse_files("run.nwb", triggers=["pulses_probe"], signals="voltage_*").pairs
    assert from_run.effect.count == from_nwb.effect.count > 10
    assert from_run.to_row()["potential_ms"] == pytest.approx(
        -15, abs=1
    )  # the spike that caused it
    np.testing.assert_allclose(from_nwb.average.mean, from_run.average.mean, atol=1e-3)
