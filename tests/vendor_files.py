"""Write one synthetic session in each vendor's format.

The writers follow each format's layout. No output was checked against the vendor's software.
"""

import json
import struct
from dataclasses import dataclass, field
from datetime import UTC, datetime

import numpy as np
import pytest

RATE_HZ = 2000
PULSE_WIDTH_S = 0.005
SEGMENT_LENGTH = 20_480  # a whole number of every format's records


@dataclass
class Session:
    segments: list
    """(start time in s, EMG in uV) of each interval that was recorded."""
    lines: list
    """The pulse onsets in s on each of two digital lines."""
    units: dict = field(default_factory=dict)
    """Spike times in s, by sort code."""

    @property
    def emg_uv(self):
        return np.concatenate([emg_uv for _, emg_uv in self.segments])

    @property
    def sample_numbers(self):
        return np.concatenate([round(s * RATE_HZ) + np.arange(len(v)) for s, v in self.segments])

    def get_counts(self, uv_per_count, dtype="<i2", offset=0):
        return np.rint(self.emg_uv / uv_per_count + offset).astype(dtype)

    def get_edges(self):
        """Return (time in s, line index, level) of every edge, in order of time."""
        return sorted(
            (round(onset_s + PULSE_WIDTH_S * (1 - level), 6), line, level)
            for line, onsets_s in enumerate(self.lines)
            for onset_s in onsets_s
            for level in (1, 0)
        )

    def get_port_changes(self, bits=(0, 1), idle_word=0):
        """Return the times in s at which a digital port changes, and its new words."""
        words, word = {}, idle_word
        for time_s, line, _ in self.get_edges():
            word = words[time_s] = word ^ 1 << bits[line]
        return np.array(list(words)), np.array(list(words.values()))

    def get_sampled_words(self, bits):
        times_s, words = self.get_port_changes(bits)
        indices = np.rint(times_s * RATE_HZ).searchsorted(self.sample_numbers, "right")
        return np.append(0, words)[indices].astype("<u2")

    def iter_blocks(self, lengths):
        """Yield (start time in s, EMG in uV) of blocks whose lengths cycle over `lengths`."""
        for start_s, emg_uv in self.segments:
            starts = np.cumsum([0, *lengths * (len(emg_uv) // sum(lengths) + 1)])
            starts = starts[starts < len(emg_uv)]
            yield from zip(start_s + starts / RATE_HZ, np.split(emg_uv, starts[1:]), strict=True)


def create_session(start_s=5.0, gap_s=2.56, mpi=40, potential_uv=0, seed=0):
    """Return a session in which line 1 and unit 1 raise the EMG by `mpi` % from 6 to 16 ms.

    Line 2 and unit 0 have no effect.
    """
    random = np.random.default_rng(seed)
    gap_length = round(gap_s * RATE_HZ)
    emg_uv = random.normal(0, 20, 2 * SEGMENT_LENGTH + gap_length)
    triggers = np.arange(300, len(emg_uv) - 400, 220)
    triggers += random.integers(0, 100, len(triggers))
    emg_uv[triggers[:, None] + np.arange(12, 33)] *= 1 + mpi / 100
    emg_uv[triggers[:, None] + np.arange(16, 24)] += np.repeat([0.5, -0.5], 4) * potential_uv
    segments = [(start_s, emg_uv)]
    if gap_length:
        resume_s = start_s + (SEGMENT_LENGTH + gap_length) / RATE_HZ
        segments = [(start_s, emg_uv[:SEGMENT_LENGTH]), (resume_s, emg_uv[-SEGMENT_LENGTH:])]
    frames = np.arange(250, len(emg_uv) - 400, 67)
    lines = [start_s + samples / RATE_HZ for samples in (triggers, frames)]
    return Session(segments, lines, {0: lines[1][::3], 1: lines[0]})


def _pack_fields(size, *fields):
    """Return `size` bytes with each (offset, struct format, values...) packed into them."""
    content = bytearray(size)
    for offset, layout, *values in fields:
        struct.pack_into(f"<{layout}", content, offset, *values)
    return bytes(content)


def write_intan(path, session, channel_count=1, stimulation=None):
    """Write `.rhd` or `.rhs`; for `info.rhd`, with one `.dat` file per signal type."""

    def pack_texts(*texts):
        return b"".join(struct.pack("<I", 2 * len(t)) + t.encode("utf-16-le") for t in texts)

    is_rhs = path.suffix == ".rhs"
    if is_rhs:
        header = struct.pack("<I2hf48x3f", 0xD69127AC, 1, 0, RATE_HZ, 1e-6, 1e-6, 0)
    else:
        header = struct.pack("<I2hf36x", 0xC6912702, 3, 0, RATE_HZ)
    header += pack_texts("", "", "") + struct.pack("<2h", 0, 13) + pack_texts("Hardware")
    header += struct.pack("<h", 1) + pack_texts("Port A", "A")
    channels = [(f"A-{index:03}", index, 0) for index in range(channel_count)]
    channels += [(f"DIGITAL-IN-{bit:02}", bit, 5 if is_rhs else 4) for bit in (1, 9)]
    header += struct.pack("<3h", 1, len(channels), channel_count)
    for name, order, signal_type in channels:
        header += pack_texts(name, name) + struct.pack("<4h", order, order, signal_type, 1)
        header += bytes(22 if is_rhs else 20)
    timestamps, words = session.sample_numbers.astype("<i4"), session.get_sampled_words((1, 9))
    if path.stem == "info":
        path.write_bytes(header)
        timestamps.tofile(path.with_name("time.dat"))
        session.get_counts(0.195).repeat(channel_count).tofile(path.with_name("amplifier.dat"))
        words.tofile(path.with_name("digitalin.dat"))
        return path
    columns = [timestamps, *[session.get_counts(0.195, "<u2", 32768)] * channel_count]
    if is_rhs:
        columns += [np.zeros_like(words) if stimulation is None else stimulation] * channel_count
    blocks = [column.reshape(-1, 128).view("u1") for column in (*columns, words)]
    path.write_bytes(header + np.hstack(blocks).tobytes())
    return path


def write_open_ephys_legacy(directory, session, suffix="", channel="CH1"):
    def write_file(name, records, **fields):
        fields |= {"format": "'Open Ephys Data Format'", "version": 0.4, "header_bytes": 1024}
        fields["date_created"] = "'9-Jan-2024 120000'"
        header = "".join(f"header.{key} = {value};\n" for key, value in fields.items())
        (directory / name).write_bytes(header.encode().ljust(1024) + records.tobytes())

    directory.mkdir(exist_ok=True)
    records = np.zeros(len(session.emg_uv) // 1024, "<i8, <u2, <u2, (1024,)>i2, (10,)u1")
    records["f0"], records["f1"] = session.sample_numbers[::1024], 1024
    records["f3"], records["f4"] = session.get_counts(0.195).reshape(-1, 1024), [*range(9), 255]
    fields = {"channel": f"'{channel}'", "sampleRate": RATE_HZ, "bitVolts": 0.195}
    write_file(f"100_{channel}{suffix}.continuous", records, **fields)
    rows = [(round(t * RATE_HZ), 0, 3, 100, level, n, 0) for t, n, level in session.get_edges()]
    write_file(f"all_channels{suffix}.events", np.array(rows, "<i8, <i2, u1, u1, u1, u1, <u2"))
    return directory


def write_open_ephys_spikes(path, units):
    rows = sorted((round(t * RATE_HZ), code) for code, times_s in units.items() for t in times_s)
    records = (struct.pack("<B2q4H17x80xf4x", 4, n, 0, 100, 1, 40, code, 1) for n, code in rows)
    header = f"header.sampleRate = {RATE_HZ};\nheader.num_channels = 1;\n"
    path.write_bytes(header.encode().ljust(1024) + b"".join(records))


def write_open_ephys_binary(
    directory, session, recording="experiment1/recording1", second_stream=None, version="0.6"
):
    """Write a recording. `second_stream` is (sample numbers, times in s) of a copy of the EMG."""
    root = directory / "Record Node 101" / recording
    structure = {"GUI version": version, "continuous": [], "events": [], "spikes": []}

    def add_entry(kind, name, metadata, numbers, times_s, **arrays):
        (root / kind / name).mkdir(parents=True)
        clocks = {"sample_numbers": numbers, "timestamps": times_s}
        for stem, values in (
            arrays | (clocks if version == "0.6" else {"timestamps": numbers})
        ).items():
            np.save(root / kind / name / stem, values)
        structure[kind].append({"folder_name": f"{name}/", "sample_rate": RATE_HZ, **metadata})

    streams = {"CH1": (session.sample_numbers, session.sample_numbers / RATE_HZ)}
    for index, (name, clock) in enumerate((streams | {"EMG": second_stream}).items()):
        if clock:
            channel = {"channel_name": name, "bit_volts": 0.195, "units": "uV"}
            add_entry("continuous", f"Source-10{index}.A", {"channels": [channel]}, *clock)
            session.get_counts(0.195).tofile(root / f"continuous/Source-10{index}.A/continuous.dat")
    times_s, lines, levels = np.transpose(session.get_edges())
    states = ((lines + 1) * (2 * levels - 1)).astype(np.int16)
    arrays = {"states": states}
    if version != "0.6":
        arrays = {"channel_states": states, "channels": np.abs(states)}
    numbers = np.rint(times_s * RATE_HZ).astype(np.int64)
    add_entry("events", "Source-100.A/TTL", {"channel_name": "TTL"}, numbers, times_s, **arrays)
    (root / "structure.oebin").write_text(json.dumps(structure))
    return directory


def write_blackrock_nsx(path, session, label=b"EMG", period=15, is_ptp=False):
    """Write NSx 2.3, or 3.0 with a nanosecond timestamp on each sample."""
    version = (b"BRSMPGRP", 3, 0) if is_ptp else (b"NEURALCD", 2, 3)
    content = struct.pack("<8s2BI272x2I", *version, 380, period, 10**9 if is_ptp else 30_000)
    content += struct.pack("<8HI", 2024, 1, 2, 9, 12, 0, 0, 0, 1)
    ranges = -32764, 32764, -8191, 8191
    content += struct.pack("<2sH16s2B4h16s20x", b"CC", 1, label, 1, 1, *ranges, b"uV")
    if is_ptp:
        packets = np.ones(len(session.emg_uv), "u1, <u8, <u4, <i2")
        packets["f1"], packets["f3"] = session.sample_numbers * 500_000, session.get_counts(0.25)
        content += packets.tobytes()
    for start_s, emg_uv in [] if is_ptp else session.segments:
        content += struct.pack("<B2I", 1, round(start_s * 30_000), len(emg_uv))
        content += np.rint(emg_uv * 4).astype("<i2").tobytes()
    path.write_bytes(content)
    return path


def write_blackrock_nev(path, *sessions):
    """Write NEV 2.3. The port's upper byte idles high. Each session restarts the clock."""
    content = struct.pack("<8s2BH4I", b"NEURALEV", 2, 3, 1, 368, 104, 30_000, 30_000)
    content += struct.pack("<8H288xI", 2024, 1, 2, 9, 12, 0, 0, 0, 1)
    content += struct.pack("<8sH2B4H2BH8x", b"NEUEVWAV", 1, 1, 1, 250, 0, 0, 0, 1, 2, 48)
    for session in sessions:
        changes = zip(*session.get_port_changes(idle_word=0xFF00), strict=True)
        rows = [(time_s, 0, 1, word) for time_s, word in changes]
        rows += [(t, 1, code, 0) for code, times_s in session.units.items() for t in times_s]
        for time_s, *fields in sorted(rows):
            content += struct.pack("<IHBxH94x", round(time_s * 30_000), *fields)
    path.write_bytes(content)
    return path


def write_spike2(path, session, second_channel=None, is_initially_low=True):
    """Write a waveform, a level channel, a rising-edge channel, a marker and a WaveMark."""

    def convert_to_ticks(times_s):
        return np.rint(np.asarray(times_s) * 1e5).astype("<i4")

    def pack_marks(times_by_code, extra_bytes):
        rows = sorted(
            (t, code) for code, times in times_by_code.items() for t in convert_to_ticks(times)
        )
        records = b"".join(struct.pack("<2i", *row) + bytes(extra_bytes) for row in rows)
        return [(rows[0][0], rows[-1][0], len(rows), records)]

    def pack_events(times_s):
        ticks = convert_to_ticks(times_s)
        return [(ticks[0], ticks[-1], len(ticks), ticks.tobytes())]

    def pack_waveform(source):
        return [
            (tick, tick + 50 * (len(uv) - 1), len(uv), np.rint(uv * 4).astype("<i2").tobytes())
            for start_s, uv in source.iter_blocks([3000])
            for tick in [int(convert_to_ticks(start_s))]
        ]

    level_times_s = [time_s for time_s, line, _ in session.get_edges() if line == 0]
    channels = [
        (b"EMG", 1, 0, pack_waveform(session)),
        (b"Stim", 4, 0, pack_events(level_times_s)),
        (b"Camera", 3, 0, pack_events(session.lines[1])),
        (b"DigMark", 5, 0, pack_marks(dict(enumerate(session.lines, 1)), 0)),
        (b"Cell", 6, 8, pack_marks(session.units, 8)),
    ]
    if second_channel:
        channels.append((b"EMG2", 1, 0, pack_waveform(second_channel)))
    headers = _pack_fields(
        512, (0, "h", 6), (20, "h", 10), (30, "h", len(channels)), (44, "d", 1e-6)
    )
    data, data_offset = b"", 2048
    for title, kind, extra_bytes, blocks in channels:
        fields = [(6, "i", data_offset + len(data)), (14, "2h", len(blocks), extra_bytes)]
        fields += [(102, "i", 50), (108, "10p", title), (122, "B", kind)]
        if kind == 4:
            fields.append((124, "B", is_initially_low))
        if kind in (1, 6):
            fields.append((124, "2f6p", 6553.6 / 4, 0, b"uV"))
        for first_tick, last_tick, count, content in blocks:
            fields.append((10, "i", data_offset + len(data)))
            next_offset = data_offset + len(data) + 20 + len(content)
            data += struct.pack("<4i2h", -1, next_offset, first_tick, last_tick, 0, count) + content
        headers += _pack_fields(140, *fields)
    path.write_bytes(headers.ljust(data_offset, b"\0") + data)
    return path


def write_plexon(path, session, block_lengths=(200, 193, 207, 64)):
    """Write version 106, with 12-bit spikes, a 16-bit continuous channel and a strobed word."""

    def pack_block(block_type, time_s, channel, unit, counts):
        ticks = round(time_s * 40_000)
        shape = bool(len(counts)), len(counts)
        header = struct.pack("<2HI4H", block_type, 0, ticks, channel, unit, *shape)
        return ticks, header + np.rint(counts).astype("<i2").tobytes()

    blocks = [
        pack_block(5, start_s, 0, 0, emg_uv / (5000 / 32768))
        for start_s, emg_uv in session.iter_blocks(list(block_lengths))
    ]
    for code, times_s in session.units.items():
        blocks += [pack_block(1, time_s, 1, code, np.zeros(32)) for time_s in times_s]
    for code, times_s in enumerate(session.lines, 1):
        blocks += [pack_block(4, time_s, 257, code, []) for time_s in times_s]
    content = _pack_fields(
        7504,
        (0, "4si", b"PLEX", 106),
        (136, "14i", 40_000, 1, 1, 1, 32, 8, 2024, 1, 9, 12, 0, 0, 0, 40_000),
        (200, "4B3H", 1, 1, 12, 16, 3000, 5000, 1000),
    )
    content += _pack_fields(1020, (0, "32s32s5i", b"sig001", b"sig001", 1, 0, 1, 0, 1))
    content += _pack_fields(296, (0, "32si", b"Strobed", 257))
    content += _pack_fields(296, (0, "32s5i", b"AI01", 0, RATE_HZ, 1, 1, 1000))
    path.write_bytes(content + b"".join(block for _, block in sorted(blocks)))
    return path


def write_spikeglx(directory, session):
    """Write the NI stream, with one file for each segment. The lines are XD2 and XD11."""
    directory.mkdir(exist_ok=True)
    rows = np.column_stack(
        [session.get_counts(5e6 / 32768 / 200), session.get_sampled_words((2, 11)).view("<i2")]
    )
    for trigger, (start_s, emg_uv) in enumerate(session.segments):
        path = directory / f"run_g0_t{trigger}.nidq.bin"
        rows[: len(emg_uv)].tofile(path)
        rows = rows[len(emg_uv) :]
        meta = {"fileName": f"D:/data/{path.name}", "typeThis": "nidq", "nSavedChans": 2}
        meta |= {"firstSample": round(start_s * RATE_HZ), "niSampRate": RATE_HZ, "niMNGain": 200}
        meta |= {"niMAGain": 1, "niAiRangeMax": 5, "snsMnMaXaDw": "1,0,0,1", "niXDChans1": "0:15"}
        meta["~snsChanMap"] = "(1,0,1,0,1)(MN0C0;0:0)(XD0;1:1)"
        path.with_suffix(".meta").write_text("".join(f"{k}={v}\n" for k, v in meta.items()))
    return directory


def write_neuralynx(directory, session, name="CSC1", filter_delay_us=0):
    """Write an inverted `.ncs` whose records are not all full, `Events.nev` and a tetrode."""

    def write_file(file_name, records, **fields):
        lines = ["######## Neuralynx Data File Header", "-TimeCreated 2024/01/09 12:00:00"]
        fields |= {"ApplicationName": 'Cheetah "6.4.1"', "AcqEntName": file_name.split(".")[0]}
        header = "\r\n".join(lines + [f"-{key} {value}" for key, value in fields.items()])
        content = header.encode("latin-1").ljust(16_384, b"\0") + b"".join(records)
        (directory / file_name).write_bytes(content)

    directory.mkdir(exist_ok=True)
    records = [
        struct.pack("<Q3I", round(start_s * 1e6) + filter_delay_us, 0, RATE_HZ, len(emg_uv))
        + np.rint(emg_uv / -0.25).astype("<i2").tobytes().ljust(1024, b"\x7f")
        for start_s, emg_uv in session.iter_blocks([512] * 9 + [300])
    ]
    fields = {"SamplingFrequency": RATE_HZ, "ADBitVolts": 2.5e-7, "InputInverted": True}
    delay = {"DspDelayCompensation": "Disabled", "DspFilterDelay_µs": filter_delay_us}
    write_file(f"{name}.ncs", records, ADChannel=0, **fields, **delay)
    events = [(session.segments[0][0], 19, 0, "Starting Recording")] + [
        (time_s, 11, word, f"TTL Input on AcqSystem1_0 board 0 port 1 value (0x{word:04X}).")
        for time_s, word in zip(*session.get_port_changes(), strict=True)
    ]
    write_file(
        "Events.nev",
        [struct.pack("<6xQ2h38x128s", round(t * 1e6), *row, s.encode()) for t, *row, s in events],
    )
    spikes = sorted((round(t * 1e6), code) for code, times in session.units.items() for t in times)
    records = [struct.pack("<Q2I288x", time_us, 0, code) for time_us, code in spikes]
    write_file("TT1.ntt", records, ADChannel="0 1 2 3", **fields)
    return directory


def write_tdt(directory, session, volts_per_unit=1.0, start_epoch_s=1.7e9):
    """Write a block with a float32 stream, a snippet store and an epoch store of two values."""
    directory.mkdir(parents=True)
    stem = directory / f"{directory.parent.name}_{directory.name}"
    rows, samples = [], b""
    for start_s, emg_uv in session.iter_blocks([256]):
        rows.append((start_s, 0x8101, b"EMG1", 1, 0, struct.pack("<q", len(samples))))
        samples += (emg_uv * 1e-6 / volts_per_unit).astype("<f4").tobytes()
    for code, times_s in session.units.items():
        rows += [(time_s, 0x8201, b"eNe1", 1, code, bytes(8)) for time_s in times_s]
    for value, times_s in enumerate(session.lines, 1):
        rows += [(time_s, 0x101, b"Trig", 0, 0, struct.pack("<d", value)) for time_s in times_s]
    marks = [(0, 0x8801, name, 0, 0, bytes(8)) for name in (b"", b"\1", b"\2")]
    stem.with_suffix(".tsq").write_bytes(
        b"".join(
            struct.pack("<2i4s2Hd8sif", 10, *fields, start_epoch_s + time_s, value, 0, RATE_HZ)
            for time_s, *fields, value in [*marks[:2], *sorted(rows), marks[2]]
        )
    )
    stores = ""
    for name, event_type, point_count in (("EMG1", 0x8101, 256), ("eNe1", 0x8201, 30)):
        fields = {"StoreName": name, "HeadName": name, "Enabled": 1, "CircType": 0, "NumChan": 1}
        fields |= {"StrobeMode": 0, "TankEvType": event_type, "NumPoints": point_count}
        fields |= {"DataFormat": 0, "SampleFreq": RATE_HZ}
        stores += "".join(f"NAME={k};TYPE=T;VALUE={v};\n" for k, v in fields.items())
        stores += "[STOREHDRITEM]"
    stem.with_suffix(".Tbk").write_text(stores + "[USERNOTEDELIMITER]")
    stem.with_suffix(".tev").write_bytes(samples)
    stem.with_suffix(".Tdx").write_bytes(b"\0")
    return directory


def write_abf(path, session, tick_us=12.5):
    """Write ABF 2 with two channels, one sweep for each segment, and a tag for each pulse."""
    tick_s = tick_us * 1e-6 or 1 / (2 * RATE_HZ)
    tags = sorted(
        (round(time_s / tick_s), comment)
        for comment, times_s in zip((b"stim", b"frame"), session.lines, strict=True)
        for time_s in times_s
    )
    protocol = [(0, "hf", 5, 1e6 / RATE_HZ), (14, "f", tick_us), (110, "f4xi", 10, 32768)]
    adc = [(28, "f", 1), (40, "f", 1), (48, "f", 1)]
    sections = {
        0: [_pack_fields(512, *protocol)],
        1: [_pack_fields(128, *adc, (74, "2i", name_index, 3)) for name_index in (1, 2)],
        9: [b"\0\0EMG\0Copy\0mV\0"],
        10: [count.tobytes() for count in session.get_counts(1e4 / 32768).repeat(2)],
        11: [struct.pack("<i56s4x", tick, comment.ljust(56)) for tick, comment in tags],
        15: [struct.pack("<2i", round(s / tick_s), 2 * len(uv)) for s, uv in session.segments],
    }
    fields, data = [(0, "4s4b4xI", b"ABF2", 0, 0, 0, 2, len(session.segments))], b""
    for index, entries in sections.items():
        fields.append((76 + 16 * index, "2Iq", 1 + len(data) // 512, len(entries[0]), len(entries)))
        data += b"".join(entries)
        data += bytes(-len(data) % 512)
    path.write_bytes(_pack_fields(512, *fields) + data)
    return path


def write_edf(path, session):
    """Write EDF+ with records of 0.64 s. It is discontinuous (EDF+D) if the session has a gap."""
    blocks = list(session.iter_blocks([1280]))
    kind = "EDF+D" if len(session.segments) > 1 else "EDF+C"
    fields = [("0", 8), ("X X X X", 80), ("Startdate 09-JAN-2024 X X X", 80), ("09.01.24", 8)]
    fields += [("12.00.00", 8), (768, 8), (kind, 44), (len(blocks), 8), (0.64, 8), (2, 4)]
    for width, *values in [
        (16, "EMG", "EDF Annotations"),
        *[(80, "", ""), (8, "uV", ""), (8, -8192, -1), (8, 8191.75, 1)],
        *[(8, -32768, -32768), (8, 32767, 32767), (80, "", ""), (8, 1280, 400), (32, "", "")],
    ]:
        fields += [(value, width) for value in values]
    content = "".join(str(value).ljust(width) for value, width in fields).encode()
    for start_s, emg_uv in blocks:
        annotations = f"+{start_s:g}\x14\x14\0" + "".join(
            f"+{time_s:.4f}\x14{text}\x14\0"
            for text, times_s in zip(("stim", "frame"), session.lines, strict=True)
            for time_s in times_s[(times_s >= start_s - 1e-6) & (times_s < start_s + 0.64 - 1e-6)]
        )
        content += np.rint(emg_uv * 4).astype("<i2").tobytes()
        content += annotations.encode().ljust(800, b"\0")
    path.write_bytes(content)
    return path


def write_nwb(path, session, invalid_s=None, observed_s=None):
    """Write NWB, with each line as a table of intervals. Unit 0 has the quality `noise`."""
    pynwb = pytest.importorskip("pynwb")
    file = pynwb.NWBFile("synthetic", "1", datetime(2024, 1, 9, tzinfo=UTC))
    times_s = session.sample_numbers / RATE_HZ
    file.add_acquisition(
        pynwb.TimeSeries(name="EMG", data=session.emg_uv / 1000, unit="mV", timestamps=times_s)
    )
    file.add_unit_column("quality", "The curator's label.")
    for code, spike_times_s in session.units.items():
        quality = "good" if code else "noise"
        file.add_unit(spike_times=spike_times_s, obs_intervals=observed_s, quality=quality, id=code)
    for name, onsets_s in zip(("stimuli", "frames"), session.lines, strict=True):
        columns = [
            pynwb.core.VectorData(name=f"{edge}_time", description=edge, data=onsets_s + delay_s)
            for edge, delay_s in (("start", 0), ("stop", PULSE_WIDTH_S))
        ]
        table = pynwb.epoch.TimeIntervals(name=name, description=name, columns=columns)
        file.add_time_intervals(table)
    if invalid_s:
        file.add_invalid_time_interval(*invalid_s)
    with pynwb.NWBHDF5IO(path, "w") as writer:
        writer.write(file)
    return path


def write_phy(directory, session, sample_rate_hz=30_000):
    """Write Phy output, in stored-sample indices. The curator relabels cluster 0 as noise."""
    directory.mkdir()
    numbers, rows = session.sample_numbers, []
    for code, times_s in session.units.items():
        indices = np.flatnonzero(np.isin(numbers, np.rint(times_s * RATE_HZ)))
        rows += [(index * sample_rate_hz // RATE_HZ, code) for index in indices]
    samples, clusters = np.transpose(sorted(rows))
    np.save(directory / "spike_times.npy", samples.astype(np.uint64)[:, None])
    np.save(directory / "spike_clusters.npy", clusters.astype(np.int32))
    (directory / "cluster_KSLabel.tsv").write_text("cluster_id\tKSLabel\n0\tgood\n1\tmua\n")
    (directory / "cluster_group.tsv").write_text("cluster_id\tgroup\n0\tnoise\n")
    parameters = f"raise SystemExit\r\ndtype = 'int16'\r\nsample_rate = {sample_rate_hz}.\r\n"
    (directory / "params.py").write_bytes(parameters.encode())
    return directory
