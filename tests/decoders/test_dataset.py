import datetime

import numpy as np
import pandas as pd
import pytest
from matlab_files import write_matlab
from scipy.io import savemat
from scipy.sparse import csc_matrix

from neurochip.common.errors import InputError
from neurochip.io.dataset import read_dataset
from neurochip.protocol.compare_decoders import compare_decoders

RANDOM = np.random.default_rng(0)
COUNTS, KINEMATICS = RANDOM.poisson(2, (40, 5)), RANDOM.normal(size=(40, 4)).round(4)
LABELS = ["left", "right"] * 20


@pytest.mark.parametrize("stored", [COUNTS, COUNTS.T, csc_matrix(COUNTS * 1.0)])
def test_mat_arrays_are_detected_and_transposed(tmp_path, stored):
    savemat(
        tmp_path / "a.mat",
        {"data": {"rate": stored, "kin": KINEMATICS}, "time": np.arange(40), "dt": 1},
    )
    data = read_dataset(tmp_path / "a.mat", targets=["kin:3-4"])
    assert np.array_equal(data.counts, COUNTS)
    assert np.array_equal(data.targets, KINEMATICS[:, 2:])
    assert ("transposed" in " ".join(data.notes)) == (stored.shape == (5, 40))
    assert np.array_equal(read_dataset(tmp_path / "a.mat").targets, KINEMATICS)


def test_3d_counts_are_flattened_without_padding(tmp_path):
    cube = COUNTS.reshape(2, 20, 5).transpose(2, 1, 0).astype(float)
    cube[:, -1, 1] = np.nan
    savemat(tmp_path / "a.mat", {"rates": cube})
    with pytest.raises(InputError, match="--axes"):
        read_dataset(tmp_path / "a.mat")
    data = read_dataset(tmp_path / "a.mat", axes=["units", "trials", "labels"])
    assert np.array_equal(data.counts, COUNTS[:39])
    assert data.targets.ravel().tolist() == [1] * 20 + [2] * 19


def test_mat_cell_array_provides_labels(tmp_path):
    savemat(tmp_path / "a.mat", {"rates": COUNTS / 0.3, "side": np.array(LABELS, dtype=object)})
    assert read_dataset(tmp_path / "a.mat").targets.ravel().tolist() == LABELS


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"counts": COUNTS, "kin": KINEMATICS[:30]}, "lengths differ"),
        (
            {"counts": COUNTS, "position": KINEMATICS[:, :2], "velocity": KINEMATICS[:, 2:]},
            "--target",
        ),
        (
            {"counts": COUNTS, "kin": np.where(KINEMATICS[6, 1] == KINEMATICS, np.nan, KINEMATICS)},
            "'kin:2' has NaN.*row 7",
        ),
        ({"counts": np.array([{}] * 20)}, "'counts' in .* is an object array"),
    ],
)
def test_invalid_array_file_reports_cause(tmp_path, arrays, cause):
    np.savez(tmp_path / "a.npz", **arrays)
    with pytest.raises(InputError, match=cause):
        read_dataset(tmp_path / "a.npz")


@pytest.mark.parametrize("style", [{}, {"sep": ";", "decimal": ","}, {"index": False, "sep": "\t"}])
def test_default_counts_exclude_time_and_behavior_columns(tmp_path, style):
    table = pd.DataFrame(COUNTS).add_prefix("unit ")
    extras = {"time_s": np.arange(40) / 20, "reach": np.arange(40) // 8, "direction": [1, 2] * 20}
    table.assign(x=KINEMATICS[:, 0], vx=KINEMATICS[:, 2], side=LABELS, **extras).to_csv(
        tmp_path / "a.csv", **style
    )
    data = read_dataset(tmp_path / "a.csv", targets=["VX"])
    assert np.array_equal(data.counts, COUNTS)
    assert np.array_equal(data.targets, KINEMATICS[:, 2:3])
    selected = read_dataset(tmp_path / "a.csv", ["unit [01]"], ["side"])
    assert np.array_equal(selected.counts, COUNTS[:, :2])
    assert selected.targets.ravel().tolist() == LABELS
    with pytest.raises(InputError, match="both counts and target"):
        read_dataset(tmp_path / "a.csv", ["*"], ["vx"])
    with pytest.raises(InputError, match="the file has 'unit 0'"):
        read_dataset(tmp_path / "a.csv", targets=["vy"])


def test_rate_table_with_silent_unit_requires_counts_option(tmp_path):
    rates = pd.DataFrame(COUNTS / 0.3 * [0, 1, 1, 1, 1]).add_prefix("unit ")
    rates.assign(vx=KINEMATICS[:, 2]).to_csv(tmp_path / "a.csv", index=False)
    with pytest.raises(InputError, match="--counts"):
        read_dataset(tmp_path / "a.csv", targets=["vx"])
    assert read_dataset(tmp_path / "a.csv", ["unit*"], ["vx"]).counts.shape == (40, 5)


def test_nwb_spikes_are_counted_by_bin_or_trial(tmp_path):
    pynwb = pytest.importorskip("pynwb")
    file = pynwb.NWBFile("a", "a", datetime.datetime(2020, 1, 1, tzinfo=datetime.UTC))
    file.add_unit(spike_times=[0.5, 1.02, 1.07, 1.25, 3.05])
    file.add_unit(spike_times=[1.15])
    times_s = np.append(np.arange(1, 2, 0.01), np.arange(3, 4, 0.01)) + 1e-6
    hand = pynwb.TimeSeries(name="hand", data=times_s, unit="m", conversion=2.0, timestamps=times_s)
    file.add_acquisition(hand)
    file.add_trial_column("side", "which target")
    file.add_trial(1.0, 1.5, side="left")
    file.add_trial(3.0, 4.0, side="right")
    with pynwb.NWBHDF5IO(tmp_path / "a.nwb", "w") as writer:
        writer.write(file)

    data = read_dataset(tmp_path / "a.nwb", bin_ms=100)
    assert data.counts[:3].tolist() == [[2, 0], [0, 1], [1, 0]]
    assert data.targets[[0, 1, 10], 0] == pytest.approx([2.09, 2.29, 6.09], abs=0.011)
    assert "10 bins in gaps" in data.notes[1]
    trials = read_dataset(tmp_path / "a.nwb", targets=["side"])
    assert trials.counts.tolist() == [[6, 2], [1, 0]]
    assert trials.targets.ravel().tolist() == ["left", "right"]


@pytest.mark.parametrize("version", ["5", "7.3"])
def test_mat_versions_yield_same_dataset(tmp_path, version):
    variables = {"day": {"counts": csc_matrix(COUNTS * 1.0), "side": LABELS}}
    data = read_dataset(write_matlab(tmp_path / "a.mat", variables, version))
    assert np.array_equal(data.counts, COUNTS)
    assert data.targets.ravel().tolist() == LABELS


@pytest.mark.parametrize("suffix", [".mat", ".npz", ".nwb", ".xlsx"])
def test_truncated_file_raises_input_error(tmp_path, suffix):
    savemat(tmp_path / "whole.mat", {"counts": COUNTS, "kin": KINEMATICS})
    path = tmp_path / f"a{suffix}"
    path.write_bytes((tmp_path / "whole.mat").read_bytes()[:60])
    with pytest.raises(InputError, match=rf"a\{suffix}"):
        read_dataset(path)


def write_tuned_units(
    path,
    stop_s=60,
    shift_s=0,
    observed_s=None,
    invalid_s=None,
    noise=False,
    pause_s=(0, 0),
    scale=1,
):
    """Write 120 s of velocity and 2 s trials, and 20 tuned units that are recorded to `stop_s`."""
    pynwb = pytest.importorskip("pynwb")
    random, times_s = np.random.default_rng(3), np.arange(120_000) / 1000
    velocity = (np.sin(2.1 * times_s) + np.sin(3.7 * times_s)) / 2
    file = pynwb.NWBFile("a", "a", datetime.datetime(2020, 1, 1, tzinfo=datetime.UTC))
    file.add_unit_column("quality", "the curator's label")
    for index, gain in enumerate(np.linspace(-1, 1, 20)):
        is_spike = random.random(len(times_s)) < (30 + 25 * gain * velocity) / 1000
        is_spike &= (times_s < pause_s[0]) | (times_s >= pause_s[1])
        file.add_unit(
            spike_times=scale * times_s[is_spike & (times_s < stop_s)] + shift_s,
            obs_intervals=observed_s,
            quality="noise" if noise and index == 3 else "good",
        )
    file.add_acquisition(pynwb.TimeSeries(name="v", data=velocity[::10], unit="m/s", rate=100.0))
    file.add_trial_column("side", "which target")
    for index in range(60):
        file.add_trial(2.0 * index, 2.0 * index + 2, side=LABELS[index % 2])
    if invalid_s:
        file.add_invalid_time_interval(*invalid_s)
    with pynwb.NWBHDF5IO(path, "w") as writer:
        writer.write(file)
    return path


@pytest.mark.parametrize(
    ("options", "note"),
    [
        ({"observed_s": [[0.0, 60.0]]}, "obs_intervals"),
        ({"stop_s": 120, "invalid_s": (60.0, 120.0)}, "invalid_times"),
        ({}, "not recorded"),
    ],
)
def test_unobserved_bins_are_excluded(tmp_path, options, note):
    complete = read_dataset(write_tuned_units(tmp_path / "complete.nwb", stop_s=120))
    path = write_tuned_units(tmp_path / "partial.nwb", **options)
    data = read_dataset(path)
    assert np.array_equal(data.counts, complete.counts[:1200])
    assert np.array_equal(data.targets, complete.targets[:1200])
    assert note in data.notes[-1]
    assert len(read_dataset(path, targets=["side"]).counts) == 30


def test_recording_pause_is_excluded(tmp_path):
    complete = read_dataset(write_tuned_units(tmp_path / "complete.nwb", stop_s=120))
    data = read_dataset(write_tuned_units(tmp_path / "paused.nwb", stop_s=120, pause_s=(20, 40)))
    assert np.array_equal(data.counts, np.delete(complete.counts, np.s_[400:800], axis=0))
    assert "400 bins were left out as not recorded" in data.notes[-1]


def test_wrong_time_unit_error_includes_both_spans(tmp_path):
    with pytest.raises(InputError, match=r"to 0\.0599\d* s, and .* from 0 to 1.*unit of the times"):
        read_dataset(write_tuned_units(tmp_path / "a.nwb", scale=0.001))


def test_decoder_is_scored_on_observed_bins(tmp_path):
    data = read_dataset(write_tuned_units(tmp_path / "a.nwb", observed_s=[[0.0, 60.0]]))
    comparison = compare_decoders(data.counts, data.targets, ["wiener"], jobs=1)
    assert np.mean(comparison.results["wiener"].scores) > 0.85


@pytest.mark.parametrize("target", ["v", "side"])
@pytest.mark.parametrize("shift_s", [115, 1000])
def test_insufficient_overlap_is_rejected(tmp_path, target, shift_s):
    path = write_tuned_units(tmp_path / "a.nwb", shift_s=shift_s)
    with pytest.raises(InputError, match=rf"from {shift_s}\S* to \S+ s, and .* from 0 to 1"):
        read_dataset(path, targets=[target])


def test_dataset_without_observed_bins_is_rejected(tmp_path):
    with pytest.raises(InputError, match="obs_intervals of every unit"):
        read_dataset(write_tuned_units(tmp_path / "a.nwb", observed_s=[[500.0, 600.0]]))


def test_noise_unit_is_used_only_if_named(tmp_path):
    path = write_tuned_units(tmp_path / "a.nwb", noise=True)
    data = read_dataset(path)
    assert data.counts.shape[1] == 19
    assert "noise were left out: '3'" in data.notes[-1]
    assert read_dataset(path, ["*", "3"]).counts.shape[1] == 20
