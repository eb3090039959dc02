"""One test for each row of the Neurochip3's specification, with manually derived results."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import signal

from firmware_sim import (
    Amplifier,
    Blanking,
    Chip,
    ChipSettings,
    Condition,
    EventChannel,
    Limits,
    Outcome,
    Rule,
    Stimulus,
    Window,
    compute_detector_signals,
)
from firmware_sim.filters import design_butterworth
from firmware_sim.program import design_event_filter
from neurochip.common.errors import SettingError

WIDEBAND = Amplifier(low_hz=0.1, high_hz=20_000)


def create_settings(channel=None, stimulus=None, **changes):
    """Return Neurochip3 settings with near-transparent filters, one detector and one stimulus."""
    channel = {"input": "a", "low_hz": 0, "high_hz": 9999.9, "threshold_uv": 50, **(channel or {})}
    stimulus = {
        "current_ua": 40,
        "trigger": "e",
        "dead_time_ms": 0,
        "blanks": False,
        **(stimulus or {}),
    }
    settings = {
        "profile": "neurochip3",
        "inputs": ("a",),
        "amplifier": WIDEBAND,
        "events": {"e": EventChannel(**channel), **changes.pop("events", {})},
        "stimuli": {"s": Stimulus("B", **stimulus)},
    }
    return ChipSettings(**settings | changes)


def create_pulse_signal(samples, length=4000, shape=(100, 100)):
    voltage = np.zeros(length)
    for sample in samples:
        voltage[sample : sample + len(shape)] = shape
    return voltage


def run_chip(settings, voltage):
    return Chip(settings).process(voltage)


def digitize_voltage(voltage, amplifier=WIDEBAND):
    chip, steps = Chip(ChipSettings(inputs=("a",), amplifier=amplifier)), []
    for value in voltage:
        chip.process([value])
        steps.append(chip.state.core["amplified"][0, 0])
    return steps, chip


def test_converter_quantizes_and_clips_at_16_bits():
    steps, chip = digitize_voltage([0, 0.09, 0.1, 19.5, 7000, -7000])
    assert steps == [0, 0, 1, 100, 32767, -32768]
    assert chip.clipped == 2


def test_amplifier_removes_offset_before_clipping():
    steps, chip = digitize_voltage([77_000, 77_000, 77_019.5])
    assert (steps, chip.clipped) == ([0, 0, 100], 0)


def test_amplifier_noise_matches_setting():
    settings = create_settings(amplifier=replace(WIDEBAND, noise_uv=2.4))
    assert compute_detector_signals(settings, np.zeros(40_000)).std() == pytest.approx(
        2.4, rel=0.02
    )


def test_analog_and_event_filters_match_scipy():
    voltage = np.append(0, np.random.default_rng(0).normal(0, 300, 5000))
    settings = create_settings(
        {"low_hz": 300, "high_hz": 5000}, amplifier=Amplifier(), profile="generic"
    )
    analog = signal.lfilter(*signal.butter(1, [10, 7500], "bandpass", fs=20_000), voltage)
    converted = 0.195 * np.rint(analog / 0.195)
    expected = signal.lfilter(*signal.butter(1, [300, 5000], "bandpass", fs=20_000), converted)
    assert compute_detector_signals(settings, voltage)[:, 0] == pytest.approx(expected, abs=1e-8)
    from_converted = compute_detector_signals(settings, converted, amplified=True)
    assert from_converted[:, 0] == pytest.approx(expected, abs=1e-8)


@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize("band", [(300, 5000), (15, 25), (70, 150), (0, 40), (0, 9000)])
def test_filter_design_matches_scipy(band, order):
    design = (order, band, "bandpass") if band[0] else (2 * order, band[1], "lowpass")
    frequencies = np.geomspace(1, 9900, 50)
    expected = signal.sosfreqz(
        signal.butter(*design, fs=20_000, output="sos"), frequencies, fs=20_000
    )[1]
    biquads = design_butterworth(*band, 20_000, order)
    actual = [np.prod([q.compute_response(f, 20_000) for q in biquads]) for f in frequencies]
    assert actual == pytest.approx(expected, abs=1e-8)


def test_coefficients_match_hardware_test_vector():
    settings = create_settings({"low_hz": 10, "high_hz": 7500})
    [biquad] = design_event_filter(settings, settings.events["e"])
    assert [value * 2**24 for value in biquad] == [11847856, 0, -11847856, -9784230, -6918495]


def test_channel_subtracts_reference_and_rectifies():
    voltage = np.column_stack([create_pulse_signal([100, 500]), create_pulse_signal([100, 900])])
    for rectify, expected in [(False, [500]), (True, [500, 900])]:
        settings = create_settings({"reference": "b", "rectify": rectify}, inputs=("a", "b"))
        assert run_chip(settings, voltage).events["crossing"].tolist() == expected


def test_event_requires_both_windows():
    settings = create_settings({"windows": (Window(0.05, 80, 120), Window(0.15, -60, -20))})
    shapes = [(60, 100, 0, -40), (60, 130, 0, -40), (60, 100, 0, -10), (40, 45, 0, -40)]
    log = run_chip(
        settings, np.concatenate([create_pulse_signal([100], 1000, shape) for shape in shapes])
    )
    assert log.events.tolist() == [(100, 103, 0)]
    assert log.rejected.tolist() == [
        (1100, 1101, 0, Outcome.WINDOW),
        (2100, 2103, 0, Outcome.WINDOW),
    ]


def test_window_is_half_open():
    voltage = create_pulse_signal([100])
    value = float(compute_detector_signals(create_settings(), voltage)[101, 0])
    for window, count in [(Window(0.05, value, 200), 1), (Window(0.05, 0, value), 0)]:
        assert len(run_chip(create_settings({"windows": (window,)}), voltage).events) == count


def test_dead_time_starts_after_event_or_burst():
    voltage = create_pulse_signal([100, 130, 160, 199, 202, 270])
    assert run_chip(create_settings(), voltage).events["crossing"].tolist() == [100, 202]
    assert run_chip(create_settings({"burst_count": 3}), voltage).events["crossing"].tolist() == [
        100,
        130,
        160,
        270,
    ]


def run_timer(duration_s, **fields):
    settings = ChipSettings(profile="neurochip3", events={"t": EventChannel(**fields)})
    return Chip(settings, seed=3).process(np.zeros((20_000 * duration_s, 0))).events["sample"]


def test_timer_intervals_match_distribution():
    assert run_timer(1, interval_ms=100, keep_one_in=3).tolist() == [6000, 12_000, 18_000]
    uniform_ms = np.diff(run_timer(30, interval_ms=5, max_interval_ms=15)) / 20
    assert np.percentile(uniform_ms, [0, 25, 75, 100]) == pytest.approx([5, 7.5, 12.5, 15], abs=0.3)
    poisson_ms = np.diff(run_timer(30, poisson_hz=500)) / 20
    assert (poisson_ms.mean(), poisson_ms.std()) == pytest.approx((2, 2), rel=0.04)


@pytest.mark.parametrize(
    ("action", "count", "delivered"),
    [
        ("veto_above", 1, [1000, 3000]),
        ("veto_at_most", 1, [2000]),
        ("veto_inside", 0, [3000]),
        ("veto_outside", 0, []),
    ],
)
def test_veto_rules_block_triggers(action, count, delivered):
    other = replace(create_settings().events["e"], input="b", windows=(Window(0, 80, 120),))
    rules = {"r": Rule("other", ("s",), action, count, period_ms=20)}
    voltage = np.column_stack(
        [create_pulse_signal([1000, 2000, 3000]), create_pulse_signal([900, 1700, 1900, 2500])]
    )
    log = run_chip(
        create_settings(inputs=("a", "b"), events={"other": other}, rules=rules), voltage
    )
    assert log.pulses["sample"].tolist() == delivered
    assert log.outcomes()["vetoed"] == 3 - len(delivered)


def test_conditions_repeat_then_stop():
    settings = create_settings(
        stimulus={"trigger": None},
        conditions={"on": Condition(0.02), "off": Condition(0.03, next="on", repeats=2)},
        rules={"r": Rule("e", ("s",), conditions=("on",))},
    )
    chip = Chip(settings)
    chip.schedule("s", [3500])
    log = chip.process(create_pulse_signal(range(100, 3900, 500)))
    assert log.conditions.tolist() == [
        (400, 1),
        (1000, 0),
        (1400, 1),
        (2000, 0),
        (2400, 1),
        (3000, 2),
    ]
    assert log.pulses["sample"].tolist() == [100, 1100, 2100]
    assert log.outcomes() == {"delivered": 3, "stopped": 1}


def test_profile_quantizes_delay_interval_and_current():
    stimulus = {"delay_ms": 10.04, "pulses": 3, "interval_ms": 3.26, "current_ua": 40.9}
    pulses = run_chip(create_settings(stimulus=stimulus), create_pulse_signal([100])).pulses
    assert pulses["sample"].tolist() == [300, 366, 432]
    assert pulses[["crossing", "current_ua", "phase_ms"]].tolist() == [(100, 40, 0.2)] * 3


def test_pulse_follows_last_window():
    settings = create_settings({"windows": (Window(0.5, -20, 20),)})
    assert run_chip(settings, create_pulse_signal([100])).pulses[
        ["crossing", "sample"]
    ].tolist() == [(100, 110)]


def test_rate_limit_pauses_stimulus():
    settings = create_settings(stimulus={"trigger": "t"}, events={"t": EventChannel(interval_ms=2)})
    log = run_chip(settings, np.zeros(120_000))
    assert log.pulses["sample"].tolist() == [*range(40, 8001, 40), *range(108_040, 116_001, 40)]
    assert log.outcomes() == {"delivered": 400, "rate_limit": 2999 - 400}


def test_blanking_holds_input_and_suppresses_crossings():
    settings = create_settings({"dead_time_ms": 0}, {"blanks": True}, blanking=Blanking(1, 3))
    log = run_chip(settings, create_pulse_signal([100, 120, 150, 170], shape=[100]))
    assert log.blanked.tolist()[0] == (101, 169)  # 0.4 ms of pulse, then 3 ms
    assert log.events["crossing"].tolist() == [100, 170]
    assert log.rejected[["crossing", "outcome"]].tolist() == [(150, Outcome.SUPPRESSED)]


@pytest.mark.parametrize(
    ("field", "changes"),
    [
        ("rate_hz", {"rate_hz": 30_000}),
        ("inputs", {"inputs": ("a", *map(str, range(32)))}),
        ("events", {"events": {str(k): EventChannel(interval_ms=9) for k in range(8)}}),
        ("stimuli", {"stimuli": {str(k): Stimulus("B", 1) for k in range(7)}}),
        ("rules", {"rules": {str(k): Rule("e", ("s",)) for k in range(16)}}),
        ("conditions", {"conditions": {str(k): Condition(1) for k in range(9)}}),
        ("amplifier.low_hz", {"amplifier": Amplifier(low_hz=600)}),
        ("amplifier.high_hz", {"amplifier": Amplifier(high_hz=90)}),
        ("blanking.fast_settle_ms", {"blanking": Blanking(fast_settle_ms=2.5)}),
        ("blanking.suppression_ms", {"blanking": Blanking(suppression_ms=401)}),
        ("limits.compliance_v", {"limits": Limits(compliance_v=30)}),
        ("rules.r.period_ms", {"rules": {"r": Rule("e", ("s",), period_ms=66_000)}}),
        ("events.e.order", {"channel": {"order": 2}}),
        ("events.e.threshold_uv", {"channel": {"threshold_uv": -6400}}),
        ("events.e.windows.0.max_uv", {"channel": {"windows": (Window(1, 0, 7000),)}}),
        ("events.e.poisson_hz", {"channel": {"poisson_hz": 501}}),
        ("stimuli.s.current_ua", {"stimulus": {"current_ua": 10_001}}),
        ("stimuli.s.phase_ms", {"stimulus": {"phase_ms": 11}}),
        ("stimuli.s.delay_ms", {"stimulus": {"delay_ms": 6501}}),
        ("stimuli.s.interval_ms", {"stimulus": {"interval_ms": 6551}}),
        ("stimuli.s.pulses", {"stimulus": {"pulses": 251}}),
    ],
)
def test_profile_rejects_settings_beyond_hardware_limits(field, changes):
    with pytest.raises(SettingError, match="generic") as error:
        create_settings(**changes)
    assert error.value.field == field
    assert create_settings(**changes, profile="generic").profile == "generic"
