"""Tests that a replay preserves the dose and decorrelates the pulses from the tissue."""

import numpy as np
import pytest

import neurochip
from neurochip.common.errors import SettingError
from neurochip.experiment.controls import ReplayControl
from neurochip.experiment.replay_shifts import compute_shifts, shift_pulses


def test_shifts_remove_phase_locking_to_fixed_rhythm():
    protocol = neurochip.load_protocol("cycle-triggered")
    rhythm, rate_hz = protocol.tissue.rhythm, protocol.chip.rate_hz
    starts_s = np.add.outer(np.arange(1000, 1100, 10), rhythm.starts_s)
    peaks_s = np.add.outer(starts_s, (np.arange(6) + 0.25) / rhythm.frequency_hz).ravel()
    real = np.rint(peaks_s * rate_hz).astype(int)
    replayed = real + compute_shifts(protocol, real)
    real_locking, replayed_locking = (
        abs(np.exp(2j * np.pi * rhythm.frequency_hz * samples / rate_hz).mean())
        for samples in (real, replayed)
    )
    assert (real_locking > 0.99, replayed_locking < 0.1) == (True, True)
    assert np.diff(replayed) == pytest.approx(np.diff(real), rel=0.04)
    assert not compute_shifts(neurochip.load_protocol("spike-triggered"), real).any()


def test_shifted_train_stays_in_phase_with_equal_intervals():
    protocol = neurochip.load_protocol("cycle-triggered")
    span = protocol.spans[protocol.list_phases("conditioning")[0]]
    stop = int(span.stop * protocol.chip.rate_hz // 10_000)
    pulses = np.zeros(10, [("sample", "i8"), ("crossing", "i8")])
    pulses["crossing"] = np.repeat([stop - 1100, stop - 100], 5)
    pulses["sample"] = pulses["crossing"] + np.tile(20 * np.arange(5), 2)
    assert (pulses["sample"] + compute_shifts(protocol, pulses["crossing"])).max() >= stop
    samples = shift_pulses(protocol, pulses)
    assert samples.max() < stop
    assert (np.diff(samples.reshape(2, 5)) == 20).all()


@pytest.mark.parametrize(
    ("setting", "choices", "is_rejected"),
    [
        ("conditioning.electrode", ["A", "B"], True),
        ("conditioning.phase", ["0.1 ms", "0.2 ms"], True),
        ("conditioning.current", ["20 uA", "50 uA"], True),
        ("test-A.current", ["20 uA", "40 uA"], True),
        ("conditioning.current", ["20 uA", "40 uA"], False),
    ],
)
def test_replay_rejects_unreplayable_tuning(setting, choices, is_rejected):
    tuned = {"tune.delay.setting": setting, "tune.delay.choices": choices}
    protocol = neurochip.load_protocol("adaptive-delay", tuned)
    if is_rejected:
        with pytest.raises(SettingError, match=setting):
            ReplayControl.check_protocol(protocol)
    else:
        ReplayControl.check_protocol(protocol)


def test_replay_rejects_closed_loop_stimulus_in_later_test():
    ReplayControl.check_protocol(neurochip.load_protocol("fes-one-cell", {"block.role": "test"}))
    changes = {"after.stimuli": ["test-A", "conditioning"]}
    with pytest.raises(SettingError, match="'conditioning' in the test 'after'"):
        ReplayControl.check_protocol(neurochip.load_protocol("spike-triggered", changes))
