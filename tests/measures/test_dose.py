"""Planned and recorded time, pulses and charge, as simulated and scaled to animal time."""

import re

import pytest
from tiny_protocol import OPEN_LOOP, create_edits, create_tiny_protocol, record_protocol

import neurochip
from neurochip.measures import dose
from neurochip.protocol.check import describe_protocol
from neurochip.schema.estimates import storage
from neurochip.schema.estimates.activity import plan_stimulation
from neurochip.schema.timeline import list_intervals

pytestmark = pytest.mark.filterwarnings("ignore::neurochip.schema.protocol_warning.ProtocolWarning")

# 20 pulses of 5 nC in the second phase.
SPED_UP = OPEN_LOOP | {"timetables": {"probe": {"period": "0.1 s"}}, "speed_up": 100}


def plan_doses(protocol):
    intervals = list_intervals(protocol)
    return dose.compute_planned_doses(intervals, plan_stimulation(protocol, intervals))


def create_timer(**keys):
    return {"chip.events": {"spike": keys}, "second.duration": "30 s"}


def create_timetable(**keys):
    return OPEN_LOOP | {"timetables": {"probe": keys}, "second.duration": "30 s"}


def test_check_reports_animal_dose():
    row = re.search(
        r"condition +360 s .* 24 h +([\d,]+) +([\d,]+)",
        text := describe_protocol(neurochip.load_protocol("corticospinal")),
    )
    pulse_count, charge_uc = (int(number.replace(",", "")) for number in row.groups())
    assert charge_uc == pytest.approx(7900, rel=0.1)
    assert charge_uc == pytest.approx(pulse_count * 25 * 0.2 / 1000, abs=1)
    assert "'spike' detects 19 events/s" in text
    assert "60 days" in describe_protocol(
        neurochip.load_protocol("corticospinal", {"condition.duration": "6 h"})
    )


def test_check_reports_unknown_speed_up():
    assert "unknown factor" in describe_protocol(neurochip.load_protocol("tetanic"))
    assert "unknown factor" not in describe_protocol(neurochip.load_protocol("fes-one-cell"))


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, (200, 2000, 10)),
        ({"second.plasticity": False}, (2, 20, 0.1)),
        ({"speed_up": 0}, (2, 20, 0.1)),
        (create_edits("3 s", {"second.plasticity": False}), (101, 1010, 5.05)),
        (create_edits("3 s", {"probe.current": "50 uA"}), (200, 2000, 15)),
        (create_edits("2.5 s", {"second.duration": "1 s"}), (100, 1000, 5)),
        ({"probe.pulses": 3, "probe.phase": "0.1 ms"}, (200, 6000, 15)),
        ({"probe.sham": True}, (200, 2000, 0)),
    ],
)
def test_planned_and_recorded_animal_dose_match_hand_calculation(tmp_path, changes, expected):
    protocol = create_tiny_protocol(SPED_UP | changes)
    recorded = dose.compute_recorded_doses(protocol, record_protocol(protocol, tmp_path))
    assert recorded["second"].animal == pytest.approx(expected)
    assert plan_doses(protocol)["second"].animal == pytest.approx(expected)


def test_controls_represent_same_animal_time(tmp_path):
    protocol, charges_uc = create_tiny_protocol({"speed_up": 100}), {}
    for control in ("none", "sham", "frozen", "replay"):
        result = neurochip.run(protocol, out=tmp_path / control, control=control)
        charges_uc[control] = result.metrics["charge_total_uc"]
        if control != "sham":
            assert charges_uc[control] == pytest.approx(100 * 0.005 * result.metrics["pulses"])
        report = (result.out / "report.html").read_text("utf-8")
        assert re.search(r"(?s)Animal charge \(uC\).*second.*200 s", report)
    assert charges_uc["sham"] == 0
    assert charges_uc["replay"] == pytest.approx(charges_uc["none"], rel=0.1)
    assert charges_uc["none"] > 5


@pytest.mark.parametrize(
    "changes",
    [
        {"second.duration": "60 s"},
        {"second.duration": "30 s", "probe.pulses": 10, "probe.delay": "0 ms"},
        create_timetable(period="1 ms"),
        create_timetable(poisson="900 Hz"),
        create_timetable(poisson="100 Hz", shortest_gap="5 ms"),
        create_timetable(period="0.2 s") | {"probe.pulses": 30},
        create_timetable(period="1 ms") | {"max_pulses": 1000},
        create_timer(interval="1 ms"),
        create_timer(poisson="2 kHz") | {"probe.queue": True},
        create_timer(interval="10 ms")
        | OPEN_LOOP
        | {
            "chip.mappings": {
                "rate": {"event": "spike", "stimulus": "probe", "pulses_per_event": 0.2}
            }
        },
        {"second.record": "unit", "second.duration": "20 s"},
        {"cm_cells": 100, "motoneurons": 200, "first.duration": "1 s", "second.duration": "1 s"},
    ],
)
def test_planned_pulses_and_size_match_recording(tmp_path, changes):
    protocol = create_tiny_protocol(changes)
    recording = record_protocol(protocol, tmp_path)
    planned_count = plan_doses(protocol)["second"].simulated.pulse_count
    assert planned_count == pytest.approx(len(recording.read_pulses()), rel=0.2, abs=8)
    size_bytes = sum(path.stat().st_size for path in (tmp_path / "recording").iterdir())
    estimate_bytes = storage.estimate_recording_bytes(protocol, len(recording.read_stream("cells")))
    assert 1 / 1.5 < estimate_bytes / size_bytes < 1.5


def test_size_estimate_counts_50_million_timetable_triggers():
    protocol = create_tiny_protocol(
        create_timetable(period="1 ms") | {"second.duration": "50000 s"}
    )
    # 26 bytes a trigger; the rate limit passes 200 pulses of 60 bytes in each 5.2 s.
    log_bytes = 50e6 * 26 + 50_000 / 5.2 * 200 * 60
    assert log_bytes < storage.estimate_recording_bytes(protocol, 96) < 1.2 * log_bytes
