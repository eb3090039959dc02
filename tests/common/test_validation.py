"""The shared range and choice checks."""

from dataclasses import make_dataclass
from math import inf, nan
from types import SimpleNamespace

import numpy as np
import pytest

from neurochip.common.errors import SettingError
from neurochip.common.validation import (
    POSITIVE,
    check_choice,
    check_integer,
    check_overridden_ranges,
    check_positive,
    check_range,
    check_ranges,
)

VALUES = [-inf, -1, 0, 0.5, 1, 1.0, 2, inf, nan, None, "1", np.ones(2)]


@pytest.mark.parametrize(
    ("options", "expected", "hint"),
    [
        ({}, [-1, 0, 0.5, 1, 1.0, 2], "a finite number"),
        ({"low": 0}, [0, 0.5, 1, 1.0, 2], "a finite number of 0 or more"),
        ({"low": 0, "high": 1}, [0, 0.5, 1, 1.0], "a finite number from 0 to 1"),
        ({"low": 0, "exclude_low": True}, [0.5, 1, 1.0, 2], "a finite number above 0"),
        (
            {"low": 0, "high": 1, "exclude_low": True, "exclude_high": True},
            [0.5],
            "a finite number above 0 and below 1",
        ),
        ({"low": 1, "integer": True}, [1, 2], "an integer of 1 or more"),
    ],
)
def test_range_accepts_only_values_within_bounds(options, expected, hint):
    accepted, messages = [], []
    for value in VALUES:
        try:
            accepted.append(check_range("gain", value, **options))
        except SettingError as error:
            messages.append(str(error).removeprefix(f"gain = {value!r}: "))
    assert accepted == expected
    assert set(messages) == {f"give {hint}"}


@pytest.mark.parametrize(
    ("name", "span"), [("delay_ms", "1,000,000 ms"), ("gain_ua_per_hz", "1,000,000")]
)
def test_range_message_takes_unit_from_name(name, span):
    with pytest.raises(SettingError, match=f"{name} = -1: .* from 0 to {span}$"):
        check_range(name, -1, 0, 1e6)


def test_checks_convert_numpy_scalars():
    results = [
        check_positive("rate", np.float32(0.5), 1),
        check_integer("seed", np.int64(2**62 + 1)),
    ]
    assert results == [0.5, 2**62 + 1]
    assert list(map(type, results)) == [float, int]
    with pytest.raises(SettingError, match="above 0 and at most 1"):
        check_positive("rate", 1.5, 1)


def test_attribute_ranges_skip_none():
    settings = SimpleNamespace(unset=None, gain=0)
    check_ranges(settings, unset=POSITIVE, gain=(0, 1))
    with pytest.raises(SettingError, match="gain = 0: give a finite number above 0"):
        check_ranges(settings, unset=(0, 1), gain=POSITIVE)


def test_overridden_ranges_skip_defaults_and_none():
    settings_class = make_dataclass("Settings", [("gain", float, 0.0)])
    for settings in (settings_class(), settings_class(None), settings_class(0.5)):
        check_overridden_ranges(settings, {"gain": POSITIVE})
    with pytest.raises(SettingError, match="gain = -1: give a finite number above 0"):
        check_overridden_ranges(settings_class(-1), {"gain": POSITIVE})


def test_choice_accepts_none_only_if_optional():
    check_choice("input", "b", ("a", "b"))
    check_choice("input", None, ("a", "b"), optional=True)
    with pytest.raises(SettingError, match="input = None: use one of the inputs: a, b"):
        check_choice("input", None, ("a", "b"), "inputs")
