"""Size limits apply before any allocation."""

import pytest

from neurochip.common.errors import SettingError
from neurochip.io.voltage import open_voltage
from neurochip.schema.loader import load_protocol, read_document
from neurochip.schema.parser import parse_protocol

ARRAY = {"record": "multi-unit", "population": "cortex", "contacts": 1000}


def test_contact_limit_spans_all_arrays():
    document = read_document("quick-conditioning")
    document["electrodes"] |= {f"array-{k}": ARRAY for k in range(5000)}
    with pytest.raises(SettingError, match="4,096 contacts"):
        parse_protocol(document)


def test_event_channel_limit_applies_during_array_expansion():
    document = read_document("quick-conditioning")
    document["electrodes"]["array"] = ARRAY
    document["chip"]["events"] |= {f"e{k}": {"input": "array"} for k in range(20_000)}
    with pytest.raises(SettingError, match=r"'e1'.*1,024 channels"):
        parse_protocol(document)


def test_timed_trigger_limit_applies_per_phase():
    high_rate = {"timetables.conditioning.poisson": "1000 Hz"}
    load_protocol("tetanic", high_rate | {"condition.duration": "50000 s"})
    with pytest.raises(SettingError, match="50,001,000 triggers"):
        load_protocol("tetanic", high_rate | {"condition.duration": "50001 s"})


def test_raw_file_rejects_excess_channel_count(tmp_path):
    (tmp_path / "raw.dat").write_bytes(bytes(2 * 32_769))
    with pytest.raises(SettingError, match="1 to 32,768"):
        open_voltage(tmp_path / "raw.dat", "all", channels=32_769, rate_hz=1000)
