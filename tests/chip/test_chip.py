import io
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from chip_signals import simulate_recording

from firmware_sim import (
    Chip,
    ChipLog,
    ChipSettings,
    EventChannel,
    Limits,
    Load,
    Mapping,
    Stimulus,
    check_safety,
    compute_detector_signals,
)
from firmware_sim.front_end import get_converter_output
from firmware_sim.loop import has_pulse_onset, needs_draining, run_block, step
from neurochip.common.errors import InputError, SettingError
from neurochip.common.jit import kernel

LOADS = {"B": Load(impedance_kohm=100, area_um2=2000, max_charge_nc=20)}
SETTINGS = ChipSettings(
    inputs=("a",),
    events={"unit": EventChannel(input="a", threshold_uv=-15), "t": EventChannel(poisson_hz=30)},
    stimuli={"s": Stimulus("B", 40, "unit", delay_ms=10), "r": Stimulus("B", 30, "t", pulses=2)},
)


@pytest.fixture(scope="module")
def voltage():
    return simulate_recording(0, 12, 2)[0]


def replace_entry(settings, table, name, **changes):
    rows = getattr(settings, table)
    return replace(settings, **{table: rows | {name: replace(rows[name], **changes)}})


def run_timers(duration_s, stimuli, mappings=None, **timers_ms):
    events = {name: EventChannel(interval_ms=ms) for name, ms in timers_ms.items()}
    settings = ChipSettings(events=events, stimuli=stimuli, mappings=mappings or {})
    return Chip(settings).process(np.zeros((round(20_000 * duration_s), 0)))


def assert_logs_equal(actual, expected):
    assert len(actual.pulses) > 20
    for name in ("events", "rejected", "triggers", "pulses", "blanked", "waveforms", "changes"):
        np.testing.assert_array_equal(getattr(actual, name), getattr(expected, name))


def test_log_is_independent_of_block_size_and_dtype(voltage):
    rounded = np.rint(voltage)
    chip, split_indices = (
        Chip(SETTINGS),
        np.sort(np.random.default_rng(0).integers(0, len(rounded), 900)),
    )
    chunked_log = ChipLog.join_logs(
        map(chip.process, np.split(rounded.astype(np.int16), split_indices))
    )
    assert_logs_equal(chunked_log, Chip(SETTINGS).process(rounded))


def test_saved_snapshot_resumes_exactly(voltage):
    chip = Chip(SETTINGS, seed=1)
    chip.schedule("r", np.arange(7, 40_000, 30))
    chip.process(voltage[:9000])
    chip.update(replace_entry(SETTINGS, "stimuli", "s", delay_ms=np.float64(300), queue=True))
    _run_compiled_loop(
        chip.state, voltage[:15_000, None], 9000, np.zeros(15_000, np.int16), np.zeros(15_000)
    )
    file = io.BytesIO()
    np.savez(file, **chip.snapshot())
    file.seek(0)
    restored = Chip(SETTINGS, seed=2)
    addresses = [array.ctypes.data for array in restored.state]
    restored.restore(dict(np.load(file)))
    assert restored.settings == chip.settings
    assert [array.ctypes.data for array in restored.state] == addresses
    assert_logs_equal(restored.process(voltage[15_000:]), chip.process(voltage[15_000:]))


def test_restore_checks_layout_instead_of_field_names(voltage):
    chip, restored = Chip(SETTINGS, seed=1), Chip(SETTINGS, seed=2)
    chip.process(voltage[:9000])
    snapshot = chip.snapshot()
    core, names = snapshot["core"], snapshot["core"].dtype.names
    with pytest.raises(InputError, match="incompatible version"):
        restored.restore(snapshot | {"core": core[list(names[1:])]})
    fields = {name.upper(): core.dtype.fields[name] for name in names}
    renamed = core.astype(np.dtype(fields, align=True))
    restored.restore(snapshot | {"core": renamed})
    assert_logs_equal(restored.process(voltage[9000:]), chip.process(voltage[9000:]))


@kernel
def _run_compiled_loop(state, voltage, start, steps, delivered):
    for n in range(start, len(voltage)):
        if step(state, voltage[n]) and has_pulse_onset(state, 0):
            delivered[n] = state.stimuli[0].delivered_ua
        steps[n] = get_converter_output(state, 0)
        if n % 8 == 0 and needs_draining(state):
            return n + 1
    return len(voltage)


def test_compiled_loop_reports_all_pulses_and_log_entries(voltage):
    high_rate_settings = replace_entry(SETTINGS, "events", "t", poisson_hz=9000)
    chip, n, logs = Chip(high_rate_settings), 0, []
    steps, delivered = np.zeros(len(voltage), np.int16), np.zeros(len(voltage))
    while n < len(voltage):
        n = _run_compiled_loop(chip.state, voltage[:, None], n, steps, delivered)
        logs.append(chip.drain())
    log = ChipLog.join_logs(logs)
    assert len(logs) > 2
    assert_logs_equal(log, Chip(high_rate_settings).process(voltage))
    assert len(log.triggers) + chip.pending.sum() == chip.counts.sum() == len(log.events)
    actual_samples = log.pulses["sample"][log.pulses["stimulus"] == 0]
    assert np.flatnonzero(delivered == 40).tolist() == actual_samples.tolist()
    assert np.corrcoef(steps, voltage)[0, 1] > 0.6


def test_channels_of_large_array_are_independent(voltage):
    names = tuple(map(str, range(200)))
    block = np.column_stack([voltage[37 * k : 37 * k + 9000] for k in range(200)])
    settings = ChipSettings(
        inputs=names, events={n: replace(SETTINGS.events["unit"], input=n) for n in names}
    )
    log = Chip(settings).process(block)
    for k in (0, 63, 64, 199):
        single_channel_events = Chip(replace(SETTINGS, stimuli={})).process(block[:, k]).events
        actual_samples = log.events["crossing"][log.events["channel"] == k]
        assert (
            actual_samples.tolist()
            == single_channel_events["crossing"][single_channel_events["channel"] == 0].tolist()
            != []
        )
    signals = compute_detector_signals(settings, block)
    for crossing, channel, _, uv in log.waveforms[log.waveforms["crossing"] >= 20][::20]:
        assert uv == pytest.approx(signals[crossing - 20 : crossing + 51, channel], abs=1e-4)


def test_update_logs_changes_without_recompiling(voltage):
    chip = Chip(SETTINGS, loads=LOADS)
    chip.process(voltage[:5000])
    compiled = len(run_block.signatures)
    chip.update(replace_entry(SETTINGS, "stimuli", "s", current_ua=55, delay_ms=20))
    chip.enable("r", False)
    log = chip.process(voltage[5000:])
    assert log.changes == (
        (5000, "stimuli.s.current_ua", 40, 55),
        (5000, "stimuli.s.delay_ms", 10, 20),
        (5000, "stimuli.r.enabled", True, False),
    )
    later = log.pulses[log.pulses["crossing"] >= 5000]
    assert set(later["sample"] - later["crossing"]) == {400}
    assert set(later["current_ua"]) == {55}
    assert set(log.outcomes(1)) == {"disabled"}
    assert len(run_block.signatures) == compiled


def test_rejected_update_preserves_state():
    chip = Chip(SETTINGS, loads=LOADS)
    with pytest.raises(SettingError, match="nC"):
        chip.update(replace_entry(SETTINGS, "stimuli", "s", current_ua=101))
    with pytest.raises(SettingError, match="is fixed at"):
        chip.update(replace(SETTINGS, stimuli={}))
    assert (chip.settings, chip.drain().changes) == (SETTINGS, ())
    assert chip.state.stimuli["current_ua"][0] == 40


def test_delay_discards_or_queues_triggers():
    stimuli = {
        "discards": Stimulus("A", 1, "t", delay_ms=50),
        "queues": Stimulus("B", 1, "t", delay_ms=50, queue=True),
    }
    pulses = run_timers(0.2, stimuli, t=20).pulses
    assert (pulses["sample"][pulses["stimulus"] == 0] / 20).tolist() == [70, 150]
    assert (pulses["sample"][pulses["stimulus"] == 1] / 20).tolist() == list(range(70, 200, 20))


def test_queue_overflow_is_logged():
    stimulus = Stimulus("A", 1, "t", delay_ms=60_000, queue=True)
    assert run_timers(22, {"s": stimulus}, t=20).outcomes() == {"queue_full": 1099 - 1024}


def test_shared_electrode_rejects_overlapping_pulses():
    log = run_timers(0.05, {name: Stimulus("A", 1, "t") for name in "ab"}, t=20)
    assert (log.outcomes(0), log.outcomes(1)) == ({"delivered": 2}, {"busy": 2})


def test_sham_changes_only_current(voltage):
    real = Chip(SETTINGS).process(voltage).pulses
    sham = Chip(replace_entry(SETTINGS, "stimuli", "s", sham=True)).process(voltage).pulses
    assert sham["sample"].tolist() == real["sample"].tolist()
    assert set(sham["current_ua"][sham["stimulus"] == 0]) == {0}


def test_long_timetable_delivers_all_pulses_with_capped_current():
    chip = Chip(ChipSettings(stimuli={"s": Stimulus("B", 40, pulses=3)}))
    samples, currents = np.arange(5000) * 120, np.arange(5000.0) % 50
    for half in (slice(1, None, 2), slice(0, None, 2)):
        chip.schedule("s", samples[half], currents[half], single=True)
    pulses = chip.process(np.zeros((600_000, 0))).pulses
    assert pulses["sample"].tolist() == samples.tolist()
    assert pulses["current_ua"].tolist() == np.minimum(currents, 40).tolist()
    with pytest.raises(InputError, match="has passed"):
        chip.schedule("s", [5])


def select_steady_pulses(pulses, stimulus):
    return pulses[(pulses["stimulus"] == stimulus) & (pulses["sample"] >= 40_000)]


@pytest.mark.parametrize(("rate_hz", "expected_ua"), [(100, (60, 0)), (55, (0, 0)), (25, (0, 30))])
def test_mappings_apply_upper_and_lower_thresholds(rate_hz, expected_ua):
    mappings = {
        "up": Mapping("cell", "flexor", "above", 70, gain_ua_per_hz=2),
        "down": Mapping("cell", "extensor", "below", 40, gain_ua_per_hz=2),
    }
    stimuli = {name: Stimulus(name, 100, pulse_rate_hz=47) for name in ("flexor", "extensor")}
    pulses = run_timers(3, stimuli, mappings, cell=1000 / rate_hz).pulses
    actual_ua = [select_steady_pulses(pulses, k)["current_ua"].sum() / 47 for k in range(2)]
    assert actual_ua == pytest.approx(expected_ua, rel=0.03)


def test_mappings_drive_current_rate_and_switch():
    mappings = {
        "1": Mapping("x", "sum", threshold_hz=20, gain_ua_per_hz=1),
        "2": Mapping("y", "sum", gain_ua_per_hz=-0.1),
        "3": Mapping("y", "capped", gain_ua_per_hz=5),
        "4": Mapping("x", "paced", threshold_hz=40, pulses_per_event=0.5),
        "5": Mapping("x", "on", threshold_hz=90),
        "6": Mapping("x", "off", threshold_hz=110),
    }
    stimuli = {
        n: Stimulus(n, 90, pulse_rate_hz=47) for n in ("sum", "capped", "paced", "on", "off")
    }
    pulses = run_timers(3, stimuli, mappings, x=10, y=5).pulses
    assert [len(select_steady_pulses(pulses, k)) for k in range(5)] == pytest.approx(
        [47, 47, 30, 47, 0], abs=1
    )
    currents_ua = [select_steady_pulses(pulses, k)["current_ua"].mean() for k in range(4)]
    assert currents_ua == pytest.approx([60, 90, 90, 90], rel=0.02)


def test_safety_values_match_manual_calculation():
    pulse = check_safety(SETTINGS, LOADS)["s"]
    figures = (pulse.charge_nc, pulse.density_uc_per_cm2, pulse.shannon_k, pulse.voltage_v)
    assert figures == pytest.approx((8, 400, np.log10(400 * 0.008), 4))
    assert pulse.margins == pytest.approx({"charge": 2.5, "compliance": 15})


@pytest.mark.parametrize(
    ("load", "message"),
    [
        (Load(100, 2000, 4), r"8 nC a phase \(limit 4 nC\).* 20 uA or less"),
        (Load(2000, 2000, 20), r"80 V \(compliance 60 V\).* 30 uA or less"),
        (Load(100, 50, 20, 1.85), r"1.6e\+04 uC/cm2, Shannon k = 2.11 \(limit 1.85\)"),
    ],
)
def test_safety_error_reports_value_and_limit(load, message):
    with pytest.raises(SettingError, match=message):
        Chip(SETTINGS, loads={"B": load})


@pytest.mark.parametrize(
    ("table", "name", "changes", "message"),
    [
        ("stimuli", "s", {"delay_ms": -1}, "delay_ms = -1: give .* from 0 to 1,000,000 ms"),
        ("stimuli", "s", {"current_ua": float("nan")}, "a finite number"),
        ("stimuli", "s", {"trigger": "x"}, "stimuli.s.trigger = 'x'.*unit, t"),
        ("stimuli", "s", {"pulses": 2, "phase_ms": 2}, "interval_ms = 3.3: give .* from 4 to"),
        ("events", "unit", {"high_hz": 10_000}, "events.unit.high_hz = 10000.*Nyquist"),
        ("events", "unit", {"low_hz": 6000}, "below the high edge, 5000 Hz"),
        ("events", "unit", {"input": "b"}, "the inputs: a"),
        ("events", "unit", {"phase_deg": 90}, 'needs detect = "phase"'),
    ],
)
def test_setting_error_names_field_and_hint(table, name, changes, message):
    with pytest.raises(SettingError, match=message):
        replace_entry(SETTINGS, table, name, **changes)


def test_mapping_above_rate_limit_is_rejected():
    with pytest.raises(SettingError, match="at most 40 Hz"):
        replace(SETTINGS, limits=Limits(max_pulses=40), mappings={"m": Mapping("t", "s")})


def test_process_rejects_invalid_voltage():
    chip = Chip(SETTINGS)
    with pytest.raises(InputError, match="'a' is nan at row 50000"):
        chip.process(np.append(np.zeros(50_000), np.nan))
    with pytest.raises(InputError, match=r"\(samples, 1\)"):
        chip.process(np.zeros((1, 50)))
    with pytest.raises(InputError, match="earlier block had a non-finite sample"):
        chip.process(np.zeros(50))
    with pytest.raises(SettingError, match="calibrate"):
        Chip(replace_entry(SETTINGS, "events", "unit", threshold_uv=None)).process([0])


def test_package_imports_without_numba():
    script = "import sys, firmware_sim; print('numba' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "False"
