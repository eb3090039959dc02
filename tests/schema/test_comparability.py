"""Test phases are compared only if their stimulation and recording settings are equal."""

import pytest
from short_runs import TINY
from tiny_protocol import create_edits

import neurochip
from neurochip.common.errors import SettingError
from neurochip.protocol.check import describe_protocol
from neurochip.schema.comparability import list_test_differences
from neurochip.schema.loader import read_document
from neurochip.schema.parser import parse_protocol

TUNED_TEST = {"test": {"setting": "test-A.current", "choices": ["20 uA", "60 uA"]}}


def create_conditioning_edit(changes):
    """Return an edit within the conditioning phase of `spike-triggered`."""
    return create_edits("1200 s", changes)


@pytest.mark.parametrize(
    ("name", "changes", "pattern"),
    [
        ("spike-triggered", {"after.record_rate": "1 kHz"}, "record_rate is 5000 Hz.*1000 Hz"),
        (
            "spike-triggered",
            create_conditioning_edit({"test-A.current": "30 uA"}),
            "`current`.*60.*30",
        ),
        ("spike-triggered", create_conditioning_edit({"test-A.phase": "0.1 ms"}), "`phase`"),
        ("spike-triggered", create_conditioning_edit({"test-B.pulses": 3}), "`pulses`"),
        ("spike-triggered", create_conditioning_edit({"test-A.sham": True}), "`sham`"),
        (
            "spike-triggered",
            create_conditioning_edit({"amplifier.low": "100 Hz"}),
            r"amplifier\.low",
        ),
        ("spike-triggered", create_conditioning_edit({"fast_settle": "2 ms"}), "fast_settle"),
        ("spike-triggered", create_conditioning_edit({"B.x": "100 um"}), r"electrodes\.B\.x"),
        ("spike-triggered", create_conditioning_edit({"emg-A.high": "500 Hz"}), r"emg-A\.high"),
        ("spike-triggered", create_edits("700 s", {"test-A.current": "30 uA"}), "30 uA or 60 uA"),
        ("spike-triggered", {"after.stimuli": ["test-A", "test-B", "conditioning"]}, "at 'B'"),
        ("adaptive-delay", {"controller.tune": TUNED_TEST}, "controller's last choice"),
        ("corticospinal", {"after.record_rate": "1 kHz"}, "record_rate"),
        ("corticospinal", create_edits("700 s", {"unit.cell": 3}), r"unit\.cell"),
        ("corticospinal", create_edits("700 s", {"spike.low": "900 Hz"}), r"spike\.low"),
        (
            "corticospinal",
            {"body": {"muscles": {"flexor": {"direction": "0 deg"}}}, "after.nerve_block": True},
            "nerve_block is false in test 'before' and true in test 'after'",
        ),
    ],
)
def test_check_rejects_incomparable_test_phases(name, changes, pattern):
    protocol = neurochip.load_protocol(name, changes)  # as a stored protocol must still load
    with pytest.raises(SettingError, match=pattern):
        describe_protocol(protocol)


@pytest.mark.parametrize(
    "changes",
    [
        create_conditioning_edit(
            {"conditioning.current": "10 uA", "unit.cell": 3, "test-A.at": "1 s"}
        ),
        create_conditioning_edit({"B.noise": "3 uV", "B.x": "0 um"}),  # the defaults, written out
        create_edits("100 s", {"test-A.current": "30 uA"}),
        {
            "edits": [
                {"at": "1100 s", "set": {"amplifier.low": "100 Hz"}},
                {"at": "1500 s", "set": {"amplifier.low": "10 Hz"}},
            ]
        },
        {"before.record_rate": "20 kHz", "after.record_rate": "none"},
        {"after.duration": "100 s"},
    ],
)
def test_check_accepts_comparable_test_phases(changes):
    assert "is valid" in describe_protocol(neurochip.load_protocol("spike-triggered", changes))


def test_run_rejects_incomparable_test_phases_before_writing(tmp_path):
    protocol = neurochip.load_protocol(
        "spike-triggered", TINY | create_edits("9 s", {"B.x": "1 mm"})
    )
    with pytest.raises(SettingError, match=r"electrodes\.B\.x"):
        neurochip.run(protocol, out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_differences_ignore_edit_after_skipped_end():
    edits = [
        {"at": "1100 s", "set": {"test-A.current": "30 uA", "condition.duration": "100 s"}},
        {"at": "1900 s", "set": {"test-B.current": "30 uA"}},
    ]
    protocol = parse_protocol(read_document("spike-triggered"), {"edits": edits})
    (difference,) = list_test_differences(protocol, "evoked", "before", "after")
    assert (difference.before_value, difference.after_value) == ("60 uA", "30 uA")


@pytest.mark.parametrize(
    ("name", "phases", "accepted_rate", "refused_rate"),
    [
        ("spike-triggered", ["before", "after"], "1 kHz", "20 Hz"),
        ("tetanic", ["before", "after"], "1 kHz", "500 Hz"),
        ("adaptive-delay", ["condition"], "1 kHz", "20 Hz"),
    ],
)
def test_check_rejects_record_rate_too_low_for_response(name, phases, accepted_rate, refused_rate):
    def describe_at_rate(rate):
        return describe_protocol(
            neurochip.load_protocol(name, {f"{p}.record_rate": rate for p in phases})
        )

    assert "is valid" in describe_at_rate(accepted_rate)
    with pytest.raises(SettingError, match=r"record_rate.*1000 Hz or more|909 Hz or more"):
        describe_at_rate(refused_rate)
