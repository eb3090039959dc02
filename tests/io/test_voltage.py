import shutil
import wave
from datetime import UTC, datetime

import numpy as np
import pytest
from matlab_files import write_matlab
from scipy.io import savemat, wavfile

from neurochip.common.errors import InputError
from neurochip.io.voltage import open_streams, open_voltage

COUNTS = np.random.default_rng(0).integers(-30_000, 30_000, (500, 3)).astype(np.int16)


def write_24_bit_wav(path):
    with wave.open(str(path), "wb") as file:
        file.setparams((3, 3, 8000, 0, "NONE", ""))
        file.writeframes(COUNTS.astype("<i4").view("u1").reshape(-1, 4)[:, :3].tobytes())


WRITERS = {
    "a.wav": (lambda path: wavfile.write(path, 8000, COUNTS), {}),
    "float.WAV": (lambda path: wavfile.write(path, 8000, COUNTS.astype("f4")), {}),
    "24.wav": (write_24_bit_wav, {}),
    "a.npy": (lambda path: np.save(path, COUNTS), {"rate_hz": 8000}),
    "rows.npy": (lambda path: np.save(path, COUNTS.T.astype(">f8")), {"rate_hz": 8000}),
    "a.npz": (lambda path: np.savez(path, v=COUNTS, fs=8000), {}),
    "a.dat": (COUNTS.tofile, {"rate_hz": 8000, "channels": 3}),
    "a.mat": (lambda path: savemat(path, {"v": COUNTS.T, "Fs": 8000, "t": np.arange(500)}), {}),
    "struct.mat": (lambda path: savemat(path, {"s": {"v": COUNTS, "sampleRate": 8000}}), {}),
    "73.mat": (lambda path: write_matlab(path, {"v": COUNTS, "Fs": 8000.0}, "7.3"), {}),
    "a.csv": (lambda path: np.savetxt(path, COUNTS, "%d", ";"), {"rate_hz": 8000}),
}


@pytest.mark.parametrize("name", WRITERS)
def test_array_format_round_trip(tmp_path, name):
    write, options = WRITERS[name]
    write(tmp_path / name)
    voltage = open_voltage(tmp_path / name, "all", **options)
    assert (voltage.rate_hz, voltage.unit) == (8000, "file units")
    assert np.array_equal(np.concatenate(list(voltage.blocks())), COUNTS)
    last = open_voltage(tmp_path / name, voltage.names[2], gain_uv=0.5, **options)
    assert last.unit == "uV"
    assert np.array_equal(last.read(100, 900), COUNTS[100:, 2:] / 2)


def test_spike2_mat_export_sets_unit_and_start(tmp_path):
    channel = {"values": COUNTS[:, 0] / 1000, "interval": 5e-4, "units": "mV", "start": 2.0}
    savemat(tmp_path / "a.mat", {"Ch1": channel | {"scale": 7.0}})
    voltage = open_voltage(tmp_path / "a.mat")
    assert (voltage.rate_hz, voltage.unit, voltage.start_s) == (2000, "uV", 2)
    assert voltage.read()[:, 0] == pytest.approx(COUNTS[:, 0])


TIMES_S = 5 + np.arange(500) / 2000


@pytest.mark.parametrize("version", ["5", "7.3"])
@pytest.mark.parametrize(
    "clock",
    [
        {"t": TIMES_S},
        {"Time": TIMES_S, "fs": 2000.0},
        {"time_ms": 1000 * TIMES_S},
        {"time": 1000 * TIMES_S, "fs": 2000.0},
        {"timestamps": np.arange(10_000, 10_500), "fs": 2000.0},
        {"x": TIMES_S, "fs": 2000.0},
        {"t_emg": TIMES_S, "t_video": TIMES_S + 1},
        {"t0": 5.0, "fs": 2000.0},
    ],
    ids=" ".join,
)
def test_matlab_time_variable_sets_clock(tmp_path, version, clock):
    path = write_matlab(tmp_path / "a.mat", {"emg": COUNTS[:, 0]} | clock, version)
    voltage = open_voltage(path)
    assert (voltage.names, voltage.rate_hz, voltage.start_s) == (("emg",), 2000, 5)


@pytest.mark.parametrize(
    ("variables", "cause"),
    [
        ({"t": TIMES_S, "fs": 3000}, "contradicts a rate of 3000 Hz"),
        ({"t": 1000 * TIMES_S}, "--rate"),
        ({"t": TIMES_S, "time": TIMES_S + 1}, "could be any of 't', 'time'"),
        ({"t": TIMES_S[::-1]}, "does not increase"),
        ({"fs": 2000, "force": COUNTS[::10, 1]}, "--signal"),
    ],
)
def test_ambiguous_clock_variables_are_rejected(tmp_path, variables, cause):
    np.savez(tmp_path / "a.npz", emg=COUNTS[:, 0], **variables)
    with pytest.raises(InputError, match=cause):
        open_streams(tmp_path / "a.npz")


@pytest.mark.parametrize("version", ["5", "7.3"])
def test_signals_in_cell_array_are_found(tmp_path, version):
    variables = {"emg": list(COUNTS.T), "fs": 2000.0}
    voltage = open_voltage(write_matlab(tmp_path / "a.mat", variables, version), "all")
    assert voltage.names == ("emg:1", "emg:2", "emg:3")
    assert np.array_equal(voltage.read(), COUNTS)
    assert np.array_equal(voltage.read(7, 9, slice(1, 3)), COUNTS[7:9, 1:])


@pytest.mark.parametrize(("dtype", "offset"), [("uint16", 32768), ("float32", 0), ("float64", 0)])
def test_raw_sample_type_requires_dtype(tmp_path, dtype, offset):
    values = np.random.default_rng(0).normal(0, 50, (3000, 2))
    stored = (values + offset).astype(dtype)
    stored.tofile(tmp_path / "a.dat")
    options = {"channels": 2, "rate_hz": 30_000}
    with pytest.raises(InputError, match=f"--dtype {dtype}"):
        open_voltage(tmp_path / "a.dat", "all", **options)
    voltage = open_voltage(tmp_path / "a.dat", "all", dtype=dtype, **options)
    assert np.array_equal(voltage.read(), stored.astype(float) - offset)


def test_nwb_reader_applies_scale_and_clock(tmp_path):
    pynwb = pytest.importorskip("pynwb")
    file = pynwb.NWBFile("test", "id", datetime(2020, 1, 1, tzinfo=UTC))
    group = file.create_electrode_group("g", "g", "M1", file.create_device("d"))
    for _ in range(3):
        file.add_electrode(group=group, location="M1")
    scales = {"conversion": 2e-7, "offset": 1e-5, "channel_conversion": [1.0, 2.0, 3.0]}
    electrodes = file.create_electrode_table_region([0, 1, 2], "all")
    file.add_acquisition(
        pynwb.ecephys.ElectricalSeries(
            name="raw", data=COUNTS, electrodes=electrodes, rate=3e4, starting_time=4.0, **scales
        )
    )
    times_s = 1 + np.arange(500) / 2000
    for name, timestamps in [("emg", times_s), ("paused", times_s + (times_s > 1.1))]:
        file.add_acquisition(
            pynwb.TimeSeries(name=name, data=COUNTS[:, 0], unit="mV", timestamps=timestamps)
        )
    path = tmp_path / "a.nwb"
    with pynwb.NWBHDF5IO(path, "w") as writer:
        writer.write(file)

    raw, emg = open_voltage(path, "raw:*"), open_voltage(path, "emg")
    assert (raw.rate_hz, raw.start_s, emg.rate_hz, emg.start_s) == (30_000, 4, 2000, 1)
    assert raw.read() == pytest.approx(COUNTS * np.array([0.2, 0.4, 0.6]) + 10, abs=1e-2)
    assert emg.read()[:, 0] == pytest.approx(COUNTS[:, 0] * 1000.0)
    with pytest.raises(InputError, match="gaps"):
        open_voltage(path, "paused").read()
    with pytest.raises(InputError, match="has its own"):
        open_voltage(path, "emg", gain_uv=1)
    with pytest.raises(InputError, match="not sampled together"):
        open_voltage(path, ["emg", "raw:1"])


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("a.wav", {}, r"--signal(.|\n)*'1', '2', '3' \(8000 Hz"),
        ("a.wav", {"signals": "emg"}, r"no signal 'emg'(.|\n)*'1', '2', '3'"),
        ("a.wav", {"signals": "1", "rate_hz": 20_000}, "says 8000 Hz"),
        ("a.wav", {"channels": 3}, "use --signal"),
        ("a.npy", {"signals": "1"}, "--rate"),
        ("a.dat", {}, "--channels"),
        ("a.dat", {"channels": 7}, "not a whole number"),
    ],
)
def test_missing_or_conflicting_option_is_reported(tmp_path, name, arguments, message):
    WRITERS[name][0](tmp_path / name)
    with pytest.raises(InputError, match=message):
        open_voltage(tmp_path / name, **arguments)


@pytest.mark.parametrize("suffix", ["wav", "npy", "npz", "mat", "nwb", "rhd", "smr", "plx", "pkl"])
def test_damaged_file_raises_input_error(tmp_path, suffix):
    path = tmp_path / f"a.{suffix}"
    path.write_bytes(COUNTS.tobytes())
    with pytest.raises(InputError, match=r"damaged|not a recording"):
        open_voltage(path, rate_hz=1000)


def test_nan_sample_error_includes_time(tmp_path):
    np.save(tmp_path / "a.npy", np.where(np.arange(500) == 250, np.nan, 1))
    with pytest.raises(InputError, match=r"nan at 0\.25 s"):
        open_voltage(tmp_path / "a.npy", rate_hz=1000).read()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "name",
    [
        "intan/sampledata.rhd",
        "open-ephys/Record Node 101",
        "blackrock/example_2.ns2",
        "spike2/motor_units.smr",
        "spike2/physiology.smr",
    ],
)
def test_real_file_samples_match_neo(real_data, name):
    import neo

    path = real_data / name
    signals = neo.io.get_io(path).read_segment().analogsignals
    assert signals
    for signal in signals:
        voltage = open_voltage(path, signal.array_annotations["channel_names"].tolist())
        expected = (signal.rescale("uV") if voltage.unit == "uV" else signal).magnitude
        np.testing.assert_allclose(voltage.read(), expected, rtol=1e-5, atol=1e-3)
        assert voltage.rate_hz == pytest.approx(float(signal.sampling_rate))
        assert voltage.start_s == pytest.approx(float(signal.t_start))


def test_open_ephys_opens_from_parent_directory_or_file(real_data, tmp_path):
    directory = real_data / "open-ephys"
    all_channels = open_voltage(directory, "all")
    single_channel = open_voltage(
        directory / "Record Node 101" / "100_example-data_CH12.continuous"
    )
    assert (len(all_channels.names), single_channel.names) == (16, ("CH12",))
    assert np.array_equal(
        single_channel.read()[:, 0], all_channels.read()[:, all_channels.names.index("CH12")]
    )
    for day in ("monday", "tuesday"):
        (tmp_path / day).mkdir()
        shutil.copy(single_channel.path, tmp_path / day)
    with pytest.raises(InputError, match="'monday', 'tuesday'"):
        open_voltage(tmp_path)


@pytest.mark.parametrize("name", ["blackrock/example_1.nev", "nwb/A8604-211122.nwb"])
def test_open_voltage_rejects_spike_only_file(real_data, name):
    with pytest.raises(InputError, match="no continuous signal"):
        open_voltage(real_data / name)
