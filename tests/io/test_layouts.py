"""Less common layouts of events and raw samples are read correctly, or rejected with the cause."""

from datetime import UTC, datetime

import numpy as np
import pytest
import vendor_files as vendors
from scipy.io import savemat

from neurochip.common.errors import InputError
from neurochip.io.spikes import read_trains
from neurochip.io.voltage import open_voltage

NOISE = np.random.default_rng(0).normal(size=4000)


def read_times(path):
    return {train.name: train.times.tolist() for train in read_trains(path)}


@pytest.mark.parametrize("is_initially_low", [True, False])
def test_spike2_level_starts_low_if_flag_is_set(tmp_path, is_initially_low):
    session = vendors.create_session()
    path = vendors.write_spike2(tmp_path / "a.smr", session, is_initially_low=is_initially_low)
    first_edges_s = read_times(path)["Stim" if is_initially_low else "Stim falling"]
    assert first_edges_s == pytest.approx(session.lines[0])


@pytest.mark.filterwarnings("ignore:AnnotationSeries is deprecated")
def test_nwb_event_types_yield_trains(tmp_path):
    pynwb = pytest.importorskip("pynwb")
    file = pynwb.NWBFile("a", "a", datetime(2024, 1, 9, tzinfo=UTC))
    times_s = [1.0, 2.0, 3.0, 4.0]
    file.add_acquisition(
        pynwb.misc.IntervalSeries(name="ttl", data=[1, -1, 1, -1], timestamps=times_s)
    )
    file.add_acquisition(
        pynwb.misc.AnnotationSeries(name="cue", data=list("abab"), timestamps=times_s)
    )
    intervals = pynwb.epoch.TimeIntervals(name="stim", description="a")
    intervals.add_row(start_time=5.0, stop_time=6.0)
    events = pynwb.event.EventsTable(name="licks", description="a")
    events.add_event(timestamp=7.0)
    file.create_processing_module("behavior", "a").add([intervals, events])
    with pynwb.NWBHDF5IO(tmp_path / "a.nwb", "w") as writer:
        writer.write(file)
    assert read_times(tmp_path / "a.nwb") == {
        "ttl": [1, 3],
        "cue": times_s,
        "cue a": [1, 3],
        "cue b": [2, 4],
        "stim": [5],
        "licks": [7],
    }


def test_mat_accepts_periodic_stimuli_and_skips_channel_numbers(tmp_path):
    stimuli_s = 1 + np.arange(40) / 2
    variables = {"stim": stimuli_s, "current": NOISE[:40], "chans": np.arange(1, 17)}
    savemat(tmp_path / "a.mat", variables | {"emg": NOISE, "fs": 1000})
    assert read_times(tmp_path / "a.mat") == {"stim": stimuli_s.tolist()}
    assert open_voltage(tmp_path / "a.mat").names == ("emg",)


@pytest.mark.parametrize("step", [1, -1])
def test_time_label_matrix_splits_by_label(tmp_path, step):
    matrix = np.array([[0.1, 1], [0.25, 2], [0.3, 1], [0.7, 2]])[:, ::step]
    savemat(tmp_path / "a.mat", {"spikes": matrix})
    assert read_times(tmp_path / "a.mat") == {"spikes:1": [0.1, 0.3], "spikes:2": [0.25, 0.7]}


def test_recorded_ramp_is_not_time_column(tmp_path):
    np.save(tmp_path / "a.npy", np.column_stack([np.arange(4000) * 0.3, NOISE]))
    assert open_voltage(tmp_path / "a.npy", "all", rate_hz=2000).names == ("1", "2")


@pytest.mark.parametrize(
    ("dtype", "sd", "cause"),
    [("<i4", 100, "--dtype int32"), ("<i4", 1e5, "--dtype int32"), (">i2", 100, "big-endian")],
)
def test_raw_file_with_wrong_dtype_is_rejected(tmp_path, dtype, sd, cause):
    (NOISE * sd).astype(dtype).tofile(tmp_path / "a.dat")
    with pytest.raises(InputError, match=cause):
        open_voltage(tmp_path / "a.dat", channels=1, rate_hz=1000)


@pytest.mark.parametrize("second_sd", [0, 2, 100])
def test_raw_int16_with_quiet_second_channel_is_read(tmp_path, second_sd):
    counts = np.column_stack([NOISE * 100, NOISE[::-1] * second_sd]).astype("<i2")
    counts.tofile(tmp_path / "a.dat")
    voltage = open_voltage(tmp_path / "a.dat", "all", channels=2, rate_hz=1000)
    np.testing.assert_array_equal(voltage.read(), counts)


@pytest.mark.parametrize("read", [open_voltage, read_trains])
def test_object_array_error_names_variable(tmp_path, read):
    np.savez(tmp_path / "a.npz", emg=NOISE, fs=1000, settings={"gain": 2})
    with pytest.raises(InputError, match=r"^'settings' in '.*a\.npz' is an object array"):
        read(tmp_path / "a.npz")
    np.save(tmp_path / "a.npy", np.array([[0.5], [0.25, 2]], object))
    with pytest.raises(InputError, match=r"a\.npy' is an object array"):
        read(tmp_path / "a.npy")
