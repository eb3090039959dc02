import pint
import pytest

from neurochip.common.errors import SettingError
from neurochip.schema.units import COMMON_FACTORS, parse_quantity, split_field


@pytest.mark.parametrize(
    ("raw_value", "unit", "expected"),
    [
        ("10 ms", "ms", 10),
        ("0.01 s", "ms", 10),
        ("40uA", "uA", 40),
        ("40 \N{MICRO SIGN}A", "uA", 40),
        ("40\N{NO-BREAK SPACE}\N{GREEK SMALL LETTER MU}A", "uA", 40),
        (" 0.04 mA ", "uA", 40),
        ("10,5 ms", "ms", 10.5),
        ("0,125 s", "ms", 125),
        ("\N{MINUS SIGN}70 uV", "uV", -70),
        ("1e3 Hz", "Hz", 1000),
        ("24 h", "s", 86400),
        ("2 min", "s", 120),
        ("10 msec", "ms", 10),
        ("180\N{DEGREE SIGN}", "deg", 180),
        ("50 k\N{GREEK CAPITAL LETTER OMEGA}", "kohm", 50),
        ("0.05 mV/uA", "uV/uA", 50),
        ("1 mm\N{SUPERSCRIPT TWO}", "um2", 1e6),
        ("1.292 mA/mm^2", "uA/mm2", 1292),
        ("6 um/min", "um/s", 0.1),
    ],
)
def test_parse_quantity_converts_notation_variants(raw_value, unit, expected):
    assert parse_quantity("x", raw_value, unit) == expected


@pytest.mark.parametrize(
    ("raw_value", "unit", "cause"),
    [
        (10, "ms", "give the unit"),
        ("10", "ms", "give the unit"),
        ("10 mS", "ms", "millisiemens"),
        ("10 Ms", "ms", "megasecond"),
        ("10 MA", "uA", "megaampere"),
        ("10 uA", "ms", "wrong kind"),
        ("2 m", "s", "meter"),
        ("10 blips", "ms", "not a known unit"),
        ("1,000 ms", "ms", "ambiguous"),
        ("1 000 ms", "ms", "one number"),
        ("1.2.3 ms", "ms", "decimal number"),
        ("9**9**9 ms", "ms", "one number"),
        ("1e999 ms", "ms", "finite"),
        ("nan ms", "ms", "one number"),
        (True, "ms", "one number"),
        ("20 rad/s", "Hz", "cycles"),
        ("90 percent", "deg", "wrong kind"),
    ],
)
def test_parse_quantity_rejects_invalid_text_with_cause(raw_value, unit, cause):
    with pytest.raises(SettingError, match=cause):
        parse_quantity("x", raw_value, unit)


def test_split_field_extracts_unit_suffix():
    assert split_field("dead_time_ms") == ("dead_time", "ms")
    assert split_field("gain_ua_per_hz") == ("gain", "uA/Hz")
    assert split_field("pulses_per_event") == ("pulses_per_event", None)


def test_common_factors_equal_pint_factors():
    registry = pint.UnitRegistry()
    for (source, target), factor in COMMON_FACTORS.items():
        assert factor == registry.Quantity(1.0, source).to(target).magnitude
