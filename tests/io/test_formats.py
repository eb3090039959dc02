"""Every format against one contract: a session with a start offset, a gap and two event lines."""

import numpy as np
import pandas as pd
import pytest
import vendor_files as vendors
from matlab_files import write_matlab
from scipy.io import wavfile
from vendor_files import RATE_HZ, create_session

from neurochip.analysis import post_spike_effect
from neurochip.common.errors import InputError
from neurochip.io.spikes import read_trains
from neurochip.io.voltage import open_streams, open_voltage
from neurochip.protocol.sta import analyse_files

SESSION = create_session()


def get_variables(session):
    times = {"Time": session.sample_numbers / RATE_HZ, "emg": session.emg_uv, "units": "uV"}
    return times | {"fs": float(RATE_HZ), "stim": session.lines[0], "camera": session.lines[1]}


def write_npz(path, session):
    np.savez(path, **get_variables(session))
    return path


def write_blackrock(path, session):
    vendors.write_blackrock_nsx(path.with_suffix(".ns3"), session)
    return vendors.write_blackrock_nev(path, session)


def write_event_table(path, session):
    rows = [(t, name) for name, times in zip("ab", session.lines, strict=True) for t in times]
    pd.DataFrame(sorted(rows), columns=["time_s", "event"]).to_csv(path, index=False)
    return path


# Path: (writer, the names of line 1 and line 2)
FORMATS = {
    "a.rhd": (vendors.write_intan, "DIGITAL-IN-01", "DIGITAL-IN-09"),
    "info.rhd": (vendors.write_intan, "DIGITAL-IN-01", "DIGITAL-IN-09"),
    "a.rhs": (vendors.write_intan, "DIGITAL-IN-01", "DIGITAL-IN-09"),
    "open-ephys-legacy": (vendors.write_open_ephys_legacy, "TTL1", "TTL2"),
    "open-ephys-binary": (vendors.write_open_ephys_binary, "TTL1", "TTL2"),
    "open-ephys-binary-0.5": (
        lambda *arguments: vendors.write_open_ephys_binary(*arguments, version="0.5"),
        *("TTL1", "TTL2"),
    ),
    "a.nev": (write_blackrock, "digital_input_port bit 0", "digital_input_port bit 1"),
    "level.smr": (vendors.write_spike2, "Stim", "Camera"),
    "marker.smr": (vendors.write_spike2, "DigMark code 1", "DigMark code 2"),
    "a.plx": (vendors.write_plexon, "Strobed code 1", "Strobed code 2"),
    "spikeglx": (vendors.write_spikeglx, "XD2", "XD11"),
    "neuralynx": (vendors.write_neuralynx, "TTL bit 0", "TTL bit 1"),
    "tank/block": (vendors.write_tdt, "Trig code 1", "Trig code 2"),
    "a.abf": (vendors.write_abf, "Tag stim", "Tag frame"),
    "samples.abf": (lambda *arguments: vendors.write_abf(*arguments, 0), "Tag stim", "Tag frame"),
    "a.nwb": (vendors.write_nwb, "stimuli", "frames"),
    "5.mat": (lambda path, s: write_matlab(path, get_variables(s), "5"), "stim", "camera"),
    "73.mat": (lambda path, s: write_matlab(path, get_variables(s), "7.3"), "stim", "camera"),
    "a.npz": (write_npz, "stim", "camera"),
}


def compute_expected_effect(session, times_s):
    """Return the effect in an array on the session's clock, with NaN in the gap."""
    numbers = session.sample_numbers
    emg_uv = np.full(numbers[-1] - numbers[0] + 1, np.nan)
    emg_uv[numbers - numbers[0]] = session.emg_uv
    return post_spike_effect(times_s, emg_uv, RATE_HZ, numbers[0] / RATE_HZ, detrend=False)


def assert_same_effects(session, result, lines):
    pairs = [pair for pair in result.pairs if pair.muscle == result.pairs[0].muscle]
    effects = {pair.train.name: pair.effect for pair in pairs}
    assert effects.keys() == lines.keys()
    for name, times_s in lines.items():
        expected = compute_expected_effect(session, times_s)
        assert effects[name].count == expected.count
        assert effects[name].mpi == pytest.approx(expected.mpi, abs=0.05)
        assert effects[name].baseline == pytest.approx(expected.baseline, rel=1e-3)


def test_reference_arrays_recover_injected_effect():
    stimulus, camera = (compute_expected_effect(SESSION, times_s) for times_s in SESSION.lines)
    assert (stimulus.mpi, camera.mpi) == pytest.approx((40, 0), abs=4)
    assert stimulus.count < len(SESSION.lines[0]) - 20  # those in the gap


@pytest.mark.parametrize("name", FORMATS)
def test_format_mpi_matches_reference_arrays(tmp_path, capfd, name):
    write, *line_names = FORMATS[name]
    path = write(tmp_path / name, SESSION)
    stream = open_streams(path)[0]
    assert (stream.rate_hz, stream.unit) == (RATE_HZ, "uV")
    expected_s = [(start_s, start_s + len(uv) / RATE_HZ) for start_s, uv in SESSION.segments]
    np.testing.assert_allclose(stream.valid_intervals_s, expected_s, rtol=0, atol=1e-6)
    for segment, (_, emg_uv) in zip(stream.segments, SESSION.segments, strict=True):
        np.testing.assert_allclose(segment.read()[:, 0], emg_uv, atol=0.4)
        np.testing.assert_allclose(segment.read(1023, 5001)[:, 0], emg_uv[1023:5001], atol=0.4)
    with pytest.raises(InputError, match=r"--segment.* 1 \(5 to 15\.24 s\), 2 \(17\.8 to 28\.04 s"):
        open_voltage(path, stream.names[0])
    assert open_voltage(path, stream.names[0], segment=2).start_s == pytest.approx(17.8)

    result = analyse_files(path, triggers=line_names, detrend=False)
    assert_same_effects(SESSION, result, dict(zip(line_names, SESSION.lines, strict=True)))
    assert any("triggers were left out" in note for note in result.notes)
    assert capfd.readouterr() == ("", "")


def write_emg_table(path, session):
    columns = {"time_s": session.sample_numbers / RATE_HZ, "EMG_uV": session.emg_uv}
    pd.DataFrame(columns).to_csv(path, index=False)
    return path


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("emg.csv", write_emg_table),
        ("ptp.ns3", lambda *arguments: vendors.write_blackrock_nsx(*arguments, is_ptp=True)),
    ],
)
def test_signal_file_mpi_matches_reference_arrays(tmp_path, name, write):
    path = write(tmp_path / name, SESSION)
    result = analyse_files(write_event_table(tmp_path / "a.csv", SESSION), path, detrend=False)
    assert_same_effects(SESSION, result, dict(zip("ab", SESSION.lines, strict=True)))


@pytest.mark.parametrize("name", ["a.npy", "a.dat", "a.wav"])
def test_format_without_clock_requires_time_origin(tmp_path, name):
    """Use formats that store no start time, and represent a gap only as NaN."""
    session = create_session(start_s=57.9)
    gap = np.full(round(2.56 * RATE_HZ), np.nan)
    emg_uv = np.insert(session.emg_uv, vendors.SEGMENT_LENGTH, gap).astype(np.float32)
    np.save(tmp_path / "a.npy", emg_uv)
    emg_uv.tofile(tmp_path / "a.dat")
    wavfile.write(tmp_path / "a.wav", RATE_HZ, emg_uv)
    options = {"channels": 1, "dtype": "float32"} if name == "a.dat" else {}
    paths = write_event_table(tmp_path / "a.csv", session), tmp_path / name
    with pytest.raises(InputError, match=r"from 58\.025 to 80\.\d+ s and the EMG from 0 to 23\.04"):
        analyse_files(*paths, rate_hz=RATE_HZ, **options)
    session = create_session(start_s=0)
    write_event_table(tmp_path / "a.csv", session)
    result = analyse_files(*paths, rate_hz=RATE_HZ, detrend=False, **options)
    assert_same_effects(session, result, dict(zip("ab", session.lines, strict=True)))
    assert any("5,120 samples are missing" in note for note in result.notes)


def test_phy_sample_indices_cross_gap_only_on_sorted_stream(tmp_path):
    emg_path = vendors.write_open_ephys_binary(tmp_path / "session", SESSION)
    sorted_path = vendors.write_phy(emg_path / "kilosort", SESSION, RATE_HZ)
    result = analyse_files(sorted_path, emg_path, detrend=False)
    assert_same_effects(SESSION, result, {"1": SESSION.units[1]})
    with pytest.raises(InputError, match=r"in samples.*gap before 17\.8 s"):
        analyse_files(vendors.write_phy(tmp_path / "other", SESSION), emg_path)


def test_edf_is_read_if_continuous(tmp_path):
    pytest.importorskip("pyedflib")
    session = create_session(start_s=0, gap_s=0)
    result = analyse_files(vendors.write_edf(tmp_path / "a.edf", session))
    lines = dict(zip(("Event stim", "Event frame"), session.lines, strict=True))
    assert_same_effects(session, result, lines)
    with pytest.raises(InputError, match=r"discontinuous EDF\+D"):
        analyse_files(vendors.write_edf(tmp_path / "gap.edf", SESSION))


@pytest.mark.parametrize(
    ("name", "qualities"),
    [
        ("a.nev", {"ch1#0": "unsorted", "ch1#1": None}),
        ("level.smr", {"Cell unit 0": "unsorted", "Cell unit 1": None}),
        ("a.plx", {"sig001 unit 0": "unsorted", "sig001 unit 1": None}),
        ("neuralynx", {"TT1 unit 0": "unsorted", "TT1 unit 1": None}),
        ("tank/block", {"ch1#0": "unsorted", "ch1#1": None}),
        ("a.nwb", {"0": "noise", "1": "good"}),
    ],
)
def test_units_preserve_times_and_quality(tmp_path, name, qualities):
    trains = [t for t in read_trains(FORMATS[name][0](tmp_path / name, SESSION)) if not t.is_event]
    assert {train.name: train.quality for train in trains} == qualities
    for train, times_s in zip(trains, SESSION.units.values(), strict=True):
        np.testing.assert_allclose(train.times, times_s, rtol=0, atol=1e-6)


@pytest.mark.parametrize(
    "name",
    [
        *("info.rhd", "open-ephys-legacy", "open-ephys-binary", "a.nev", "spikeglx", "neuralynx"),
        *("tank/block", "a.plx"),
    ],
)
def test_every_file_and_directory_opens_session(tmp_path, name):
    session = create_session(gap_s=0)
    FORMATS[name][0](tmp_path / name, session)
    for path in (tmp_path, *tmp_path.rglob("*")):
        voltage = open_voltage(path)
        assert voltage.start_s == pytest.approx(5), path
        np.testing.assert_allclose(voltage.read(0, 99)[:, 0], session.emg_uv[:99], atol=0.4)
        assert read_trains(path), path


@pytest.mark.parametrize("name", [name for name in FORMATS if name.startswith("a.")])
def test_truncated_header_raises_input_error(tmp_path, name):
    path = FORMATS[name][0](tmp_path / name, SESSION)
    for file in tmp_path.iterdir():
        file.write_bytes(file.read_bytes()[:60])
    for read in (open_voltage, read_trains):
        with pytest.raises(InputError, match=f"{name}' is damaged"):
            read(path)


@pytest.mark.parametrize("name", ["a.rhd", "a.rhs", "a.ns3", "a.nev", "tank/block"])
def test_upper_case_suffix_opens_or_requests_rename(tmp_path, name):
    write = vendors.write_blackrock_nsx if name == "a.ns3" else FORMATS[name][0]
    path = write(tmp_path / name, SESSION)
    path = next(path.glob("*.tsq")) if path.is_dir() else path
    upper_case_path = path.rename(path.with_suffix(path.suffix.upper()))
    for argument in (upper_case_path, tmp_path):
        if path.exists():  # the file system ignores case
            assert open_streams(argument)[0].rate_hz == RATE_HZ
        else:
            with pytest.raises(InputError, match=f"upper-case suffix.*rename it to '{path.name}'"):
                open_streams(argument)
