"""Format-specific cases in which Neo's public interface gives a wrong result."""

import importlib.util
import shutil
import struct
from dataclasses import replace

import numpy as np
import pytest
import vendor_files as vendors
from vendor_files import RATE_HZ, create_session

from neurochip.common.errors import InputError
from neurochip.io.spikes import read_trains
from neurochip.io.voltage import open_streams, open_voltage
from neurochip.protocol.sta import analyse_files

SESSION = create_session(gap_s=0)
PAUSED = create_session()
RESTARTED = create_session(start_s=1, gap_s=0, mpi=-40, seed=1)


def get_rows(*arguments, **options):
    """Return the rows of `sta`, by trigger and muscle."""
    rows = (pair.to_row() for pair in analyse_files(*arguments, **options).pairs)
    return {(row["trigger"], row["muscle"]): row for row in rows}


def get_times(path, **options):
    return {train.name: train.times for train in read_trains(path, **options)}


def split_session(session):
    """Return one session for each segment of `session`."""
    return [
        replace(
            session,
            segments=[(start_s, uv)],
            lines=[t[(t >= start_s) & (t < start_s + len(uv) / RATE_HZ)] for t in session.lines],
        )
        for start_s, uv in session.segments
    ]


def test_default_triggers_are_rising_edges_of_each_line(tmp_path):
    session = create_session(gap_s=0, mpi=0, potential_uv=500)
    path = vendors.write_open_ephys_binary(tmp_path, session)
    rows = get_rows(path)
    assert list(rows) == [("TTL1", "CH1"), ("TTL2", "CH1")] == list(get_rows(path, triggers="TTL*"))
    assert rows["TTL1", "CH1"]["triggers"] == len(session.lines[0])
    assert rows["TTL1", "CH1"]["potential"] == pytest.approx(500, rel=0.03)
    assert get_times(path)["TTL1 falling"] == pytest.approx(session.lines[0] + 0.005)


def test_open_ephys_dropped_samples_create_segment(tmp_path):
    session = create_session(gap_s=0.03)
    path = vendors.write_open_ephys_binary(tmp_path, session)
    assert get_rows(path)["TTL1", "CH1"]["mpi"] == pytest.approx(40, abs=5)
    with pytest.raises(InputError, match=r"--segment.*15\.24 s\), 2 \(15\.27 to"):
        open_voltage(path)


def test_open_ephys_second_stream_uses_synchronized_times(tmp_path):
    numbers = SESSION.sample_numbers
    clock = numbers + 240, numbers / RATE_HZ  # its own counter is 120 ms ahead
    rows = get_rows(vendors.write_open_ephys_binary(tmp_path, SESSION, second_stream=clock))
    assert rows["TTL1", "EMG"]["mpi"] == rows["TTL1", "CH1"]["mpi"] == pytest.approx(40, abs=5)
    named_path = next(tmp_path.rglob("Source-101.A/continuous.dat"))
    assert open_voltage(named_path).names == ("EMG",)


def test_open_ephys_unsynchronized_stream_is_not_paired(tmp_path):
    clock = SESSION.sample_numbers + 240, np.full(len(SESSION.emg_uv), -1.0)
    path = vendors.write_open_ephys_binary(tmp_path, SESSION, second_stream=clock)
    assert {muscle for _, muscle in get_rows(path)} == {"CH1"}
    assert open_voltage(path, "EMG").start_s == 5.12
    with pytest.raises(InputError, match="not synchronized"):
        analyse_files(path, signals=["EMG"])


def test_open_ephys_recordings_of_one_experiment_are_segments(tmp_path):
    for number, session in zip((2, 10), split_session(PAUSED), strict=True):
        vendors.write_open_ephys_binary(tmp_path, session, f"experiment1/recording{number}")
    assert open_streams(tmp_path)[0].valid_intervals_s[:, 0].tolist() == [5, 17.8]
    assert get_rows(tmp_path)["TTL1", "CH1"]["mpi"] == pytest.approx(40, abs=5)
    assert open_voltage(next(tmp_path.rglob("recording10"))).start_s == 17.8


def write_restarted_binary(directory):
    vendors.write_open_ephys_binary(directory, PAUSED)
    return vendors.write_open_ephys_binary(directory, RESTARTED, "experiment2/recording1"), "TTL1"


def write_restarted_legacy(directory):
    vendors.write_open_ephys_legacy(directory, PAUSED)
    return vendors.write_open_ephys_legacy(directory, RESTARTED, "_2"), "TTL1"


def write_restarted_tdt(directory):
    vendors.write_tdt(directory / "Block-1", PAUSED)
    vendors.write_tdt(directory / "Block-2", RESTARTED, start_epoch_s=1.8e9)
    return directory, "Trig code 1"


def write_restarted_intan(directory):
    vendors.write_intan(directory / "rat_240109_120000.rhd", PAUSED)
    vendors.write_intan(directory / "rat_240109_130000.rhd", RESTARTED)
    return directory, "DIGITAL-IN-01"


@pytest.mark.parametrize(
    "write",
    [write_restarted_binary, write_restarted_legacy, write_restarted_tdt, write_restarted_intan],
)
def test_clock_reset_requires_segment_option(tmp_path, write):
    path, trigger = write(tmp_path)
    with pytest.raises(InputError, match=r"resets.*--segment"):
        analyse_files(path, triggers=[trigger])
    for segment, mpi in ((2, 40), (3, -40)):
        (row,) = get_rows(path, triggers=[trigger], segment=segment).values()
        assert row["mpi"] == pytest.approx(mpi, abs=7)
    np.savetxt(tmp_path / "times.txt", RESTARTED.lines[0])
    with pytest.raises(InputError, match=r"resets.*--segment.*3 \(1 to 21\.48 s"):
        analyse_files(tmp_path / "times.txt", path)


def test_blackrock_clock_reset_selects_events_of_segment(tmp_path):
    first, second = create_session(0, 0), create_session(0, 0, mpi=-40, seed=1)
    joined = replace(first, segments=first.segments + second.segments)
    vendors.write_blackrock_nsx(tmp_path / "a.ns3", joined)
    path = vendors.write_blackrock_nev(tmp_path / "a.nev", first, second)
    with pytest.raises(InputError, match=r"resets.*--segment"):
        read_trains(path)
    assert get_rows(path, segment=2)["ch1#1", "EMG"]["mpi"] == pytest.approx(-40, abs=5)


def test_legacy_open_ephys_reads_spikes_and_named_channel(tmp_path):
    vendors.write_open_ephys_legacy(tmp_path, SESSION)
    vendors.write_open_ephys_legacy(tmp_path, SESSION, channel="CH2")
    vendors.write_open_ephys_spikes(tmp_path / "SE0.spikes", SESSION.units)
    assert get_times(tmp_path)["SE0#1"] == pytest.approx(SESSION.units[1])
    named_path = tmp_path / "100_CH2.continuous"
    assert list(get_rows(named_path)) == [("SE0#0", "CH2"), ("SE0#1", "CH2")]
    assert open_voltage(named_path, "all").names == ("CH1", "CH2")


def test_real_open_ephys_pause_is_not_filled(real_data, tmp_path):
    path = next((real_data / "open-ephys").rglob("*_CH1.continuous"))
    content = bytearray(path.read_bytes())
    np.frombuffer(content, "<i8, V2062", offset=1024)["f0"][65:] += 102_400
    (tmp_path / path.name).write_bytes(content)
    first, second = open_streams(tmp_path)[0].segments
    assert second.start_s - first.stop_s == pytest.approx(2.56)
    assert np.array_equal(np.vstack([first.read(), second.read()]), open_voltage(path).read())


def test_real_open_ephys_events_have_two_edges_on_64_lines(real_data):
    trains = read_trains(real_data / "open-ephys")
    assert [train.edge for train in trains] == ["rising", "falling"] * 64
    assert trains[0].times.tolist() == [251_635 / 40_000]


def test_blackrock_reads_named_file_and_truncates_label_at_nul(tmp_path):
    vendors.write_blackrock_nsx(tmp_path / "a.ns3", SESSION, b"EMG\0\xfe\xffold")
    vendors.write_blackrock_nsx(tmp_path / "a.ns5", RESTARTED, b"cortex", period=1)
    assert [stream.names for stream in open_streams(tmp_path / "a.ns3")] == [("EMG",)]
    assert open_voltage(tmp_path, "EMG").rate_hz == RATE_HZ
    assert [stream.names for stream in open_streams(tmp_path)] == [("EMG",), ("cortex",)]
    voltage = open_voltage(tmp_path, "all")
    assert (voltage.names, "left out: 'EMG'" in voltage.notes[0]) == (("cortex",), True)


def test_blackrock_defaults_exclude_noise_unit_and_port_words(tmp_path):
    session = replace(SESSION, units={1: SESSION.lines[0], 255: SESSION.lines[1]})
    vendors.write_blackrock_nsx(tmp_path / "a.ns3", session)
    path = vendors.write_blackrock_nev(tmp_path / "a.nev", session)
    assert list(get_rows(path)) == [("ch1#1", "EMG")]
    assert list(get_rows(path, triggers=["ch1#255"])) == [("ch1#255", "EMG")]
    events = [train for train in read_trains(path) if train.is_event]
    assert [train.name[-5:] for train in events if not train.is_auxiliary] == ["bit 0", "bit 1"]
    assert f"digital_input_port code {0xFF01}" in [train.name for train in events]


@pytest.mark.parametrize("pattern", ["A-*", "all"])
def test_intan_pattern_selects_amplifier_channels(tmp_path, pattern):
    path = vendors.write_intan(tmp_path / "a.rhs", SESSION, channel_count=2)
    assert open_voltage(path, pattern).names == ("A-000", "A-001")
    assert open_voltage(path, "*_STIM").unit == "A"


def test_intan_biphasic_pulse_is_one_trigger(tmp_path):
    onsets = np.rint((SESSION.lines[0] - 5) * RATE_HZ).astype(int)
    stimulation = np.full(len(SESSION.emg_uv), 1 << 13, "<u2")  # a status bit, and no current
    stimulation[onsets], stimulation[onsets + 2] = 0x100 | 40, 40
    path = vendors.write_intan(tmp_path / "a.rhs", SESSION, stimulation=stimulation)
    assert get_times(path)["A-000_STIM"] == pytest.approx(SESSION.lines[0])


def test_intan_directory_joins_consecutive_files(tmp_path):
    emg_uv = SESSION.emg_uv
    halves = replace(SESSION, segments=[(5, emg_uv[:20_480]), (15.24, emg_uv[20_480:])])
    for minute, session in enumerate(split_session(halves)):
        path = vendors.write_intan(tmp_path / f"rat_240109_120{minute}00.rhd", session)
    assert open_voltage(tmp_path).read()[:, 0] == pytest.approx(emg_uv, abs=0.1)
    assert open_voltage(path).start_s == 15.24
    shutil.copy(path, tmp_path / "mouse_240109_120000.rhd")
    with pytest.raises(InputError, match="several recordings"):
        open_voltage(tmp_path)


def test_plexon_uses_file_gain(tmp_path):
    path = vendors.write_plexon(tmp_path / "a.plx", create_session(mpi=0, potential_uv=977))
    row = get_rows(path)["sig001 unit 1", "AI01"]
    assert (row["potential"], row["unit"]) == (pytest.approx(977, rel=0.02), "uV")
    with pytest.raises(InputError, match="leave --gain out"):
        analyse_files(path, gain_uv=2.44)


def test_pl2_is_rejected_without_calling_neo(tmp_path, monkeypatch):
    monkeypatch.setattr("neo.rawio.Plexon2RawIO.__init__", lambda *_, **__: pytest.fail("opened"))
    (tmp_path / "a.PL2").write_bytes(bytes(100))
    for read in (open_voltage, read_trains):
        for path in (tmp_path, tmp_path / "a.PL2"):
            with pytest.raises(InputError, match=r"would download.*convert it to \.plx"):
                read(path)


def test_edf_without_pyedflib_reports_install_command(tmp_path, monkeypatch):
    path = vendors.write_edf(tmp_path / "a.edf", create_session(0, 0))
    find_spec = importlib.util.find_spec
    monkeypatch.setattr(
        importlib.util, "find_spec", lambda n, *a: None if n == "pyedflib" else find_spec(n, *a)
    )
    with pytest.raises(InputError, match="pip install pyedflib"):
        open_voltage(path)


def test_scaled_tdt_stream_accepts_gain(tmp_path):
    path = vendors.write_tdt(tmp_path / "block", SESSION, volts_per_unit=1e-6)
    assert open_voltage(path).unit == "file units"
    assert open_voltage(path, gain_uv=1).read()[:, 0] == pytest.approx(SESSION.emg_uv, abs=1e-4)


def test_tdt_ignores_sev_file_of_another_store(tmp_path):
    path = vendors.write_tdt(tmp_path / "block", SESSION)
    (path / "tank_block_RSn1_Ch1.sev").write_bytes(bytes(200_000))
    assert open_voltage(path).read()[:, 0] == pytest.approx(SESSION.emg_uv, abs=1e-4)


def test_neuralynx_preserves_clock_and_subtracts_filter_delay(tmp_path):
    session = create_session(start_s=1.7e9, gap_s=0)
    vendors.write_neuralynx(tmp_path, session)
    vendors.write_neuralynx(tmp_path, session, "CSC2", filter_delay_us=4000)
    with (tmp_path / "CSC2.ncs").open("ab") as file:
        file.write(bytes(100))  # a partial record
    voltage = open_voltage(tmp_path / "CSC2.ncs")
    assert (voltage.names, voltage.start_s) == (("CSC2",), pytest.approx(1.7e9, abs=1e-6, rel=0))
    rows = get_rows(tmp_path)
    assert rows["TT1 unit 1", "CSC2"]["mpi"] == rows["TT1 unit 1", "CSC1"]["mpi"] > 35


def test_spike2_pauses_are_per_channel(tmp_path):
    path = vendors.write_spike2(tmp_path / "a.smr", SESSION, second_channel=PAUSED)
    assert [len(stream.segments) for stream in open_streams(path)] == [1, 2]
    vendors.write_spike2(path, PAUSED, second_channel=SESSION)
    with pytest.raises(InputError, match="different numbers of pauses"):
        open_streams(path)


def test_spike2_overflowed_block_count_is_rejected(tmp_path):
    content = bytearray(vendors.write_spike2(tmp_path / "a.smr", SESSION).read_bytes())
    struct.pack_into("<h", content, 512 + 14, 3)  # the low 16 bits of a larger count
    (tmp_path / "a.smr").write_bytes(content)
    with pytest.raises(InputError, match="only the first 3 blocks of channel 'EMG'"):
        open_voltage(tmp_path / "a.smr")


def test_spikeglx_probe_stream_has_gain_and_sync_line(tmp_path):
    path = tmp_path / "run_g0" / "run_g0_imec0" / "run_g0_t0.imec0.ap.bin"
    path.parent.mkdir(parents=True)
    counts, words = SESSION.get_counts(2.34375), SESSION.get_sampled_words((6, 0)).view("<i2")
    np.column_stack([counts, counts, words]).tofile(path)
    meta = (
        f"fileName={path.name}\ntypeThis=imec\nnSavedChans=3\nsnsApLfSy=2,0,1\nimSampRate=2000\n"
        "firstSample=10000\nimAiRangeMax=0.6\nimDatPrb_pn=NP1010\n"
        "~snsChanMap=(2,0,1)(AP0;0:0)(AP1;1:1)(SY0;2:2)\n"
        "~imroTbl=(0,2)(0 0 0 500 250 1)(1 0 0 250 250 1)"
    )
    path.with_suffix(".meta").write_text(meta)
    expected_uv = np.outer(SESSION.emg_uv, [1, 2])
    np.testing.assert_allclose(open_voltage(tmp_path, "all").read(), expected_uv, atol=2.4)
    assert get_times(path)["SY0 bit 6"] == pytest.approx(SESSION.lines[0])
    path.with_suffix(".meta").write_text(meta + "(2 0 0 500 250 1)")
    with pytest.raises(InputError, match="subset of channels with different gains"):
        open_voltage(path, "AP1")


def test_generic_neo_reader_returns_markers(tmp_path):
    """Use BrainVision, which has no dedicated reader module."""
    SESSION.get_counts(0.5).tofile(tmp_path / "a.eeg")
    (tmp_path / "a.vhdr").write_text(
        "[Common Infos]\nDataFile=a.eeg\nMarkerFile=a.vmrk\nDataFormat=BINARY\n"
        "DataOrientation=MULTIPLEXED\nNumberOfChannels=1\nSamplingInterval=500\n"
        "[Binary Infos]\nBinaryFormat=INT_16\n[Channel Infos]\nCh1=EMG,,0.5,uV\n"
    )
    marks = sorted((round((t - 5) * RATE_HZ), k) for k in (0, 1) for t in SESSION.lines[k])
    rows = [f"Mk{n}=Stimulus,S{k + 1},{index},1,0\n" for n, (index, k) in enumerate(marks, 1)]
    (tmp_path / "a.vmrk").write_text("[Marker Infos]\n" + "".join(rows))
    rows = get_rows(tmp_path / "a.vhdr")
    assert [row["mpi"] for row in rows.values()] == pytest.approx([40, 0], abs=5)


def test_directory_with_two_systems_lists_both(tmp_path):
    vendors.write_plexon(tmp_path / "a.plx", SESSION)
    vendors.write_spike2(tmp_path / "b.smr", SESSION)
    with pytest.raises(InputError, match=r"several recordings; give one of 'a\.plx', 'b\.smr'"):
        open_voltage(tmp_path)
