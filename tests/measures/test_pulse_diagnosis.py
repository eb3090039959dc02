"""A closed loop that delivers no pulse is reported with the cause, diagnosed from the recording."""

import html
import re

import pytest
from tiny_protocol import OPEN_LOOP, TINY_TOML, create_tiny_protocol, record_protocol

from neurochip.measures.pulse_diagnosis import explain_missing_pulses

pytestmark = pytest.mark.filterwarnings("ignore::neurochip.schema.protocol_warning.ProtocolWarning")

WINDOW = {"delay": "0.3 ms", "min": "3 mV", "max": "4 mV"}
VETO = {"event": "spike", "stimuli": ["probe"], "action": "veto_at_most", "count": 100}
MAPPING = {"event": "spike", "stimulus": "probe", "threshold": "500 Hz"}


@pytest.mark.parametrize(
    ("changes", "pattern"),
    [
        ({"spike.threshold": "-3 mV"}, "'unit' never crossed its `threshold` of -3000 uV"),
        ({"spike.threshold": "-60 uV", "spike.windows": [WINDOW]}, r"\d+ .* missed its `windows`"),
        ({"chip.rules": {"veto": VETO}}, r"\d+ triggers were vetoed"),
        ({"chip.conditions": {"on": {"duration": "1 s"}}}, "after the last of `chip.conditions`"),
        ({"probe.delay": "5 s", "probe.queue": True}, "`delay` of 5000 ms"),
        ({"probe.delay": "5 s"}, "`delay` of 5000 ms"),
        ({"chip.events": {"spike": {"interval": "1 min"}}}, "timer 'spike' gave no event"),
        (OPEN_LOOP | {"chip.mappings": {"rate": MAPPING}}, r"averaged \d\d.* events/s.* 500 Hz"),
    ],
)
def test_missing_pulses_are_explained(tmp_path, changes, pattern):
    protocol = create_tiny_protocol(changes)
    (message,) = explain_missing_pulses(protocol, record_protocol(protocol, tmp_path))
    assert re.search(f"'probe' gave no pulse in phase 'second': .*{pattern}", message)


def test_working_loop_gives_no_message(tmp_path):
    protocol = create_tiny_protocol()
    assert explain_missing_pulses(protocol, record_protocol(protocol, tmp_path)) == []


def test_cause_appears_in_terminal_and_report(tmp_path, command):
    (path := tmp_path / "tiny.toml").write_text(TINY_TOML)
    arguments = ["--set", "spike.threshold=-3mV", "--out", tmp_path / "out"]
    exit_code, output, error_output = command("run", path, *arguments)
    assert exit_code == 0
    assert "never crossed its `threshold`" in output + error_output
    report = html.unescape((tmp_path / "out" / "report.html").read_text("utf-8"))
    assert "never crossed its `threshold`" in report
