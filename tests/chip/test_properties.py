"""Invariants that hold for all settings and inputs, including extreme ones."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from firmware_sim import (
    Blanking,
    Chip,
    ChipLog,
    ChipSettings,
    EventChannel,
    Outcome,
    Stimulus,
)

SAMPLE_COUNT = 30_000
PROGRAMS = st.builds(
    ChipSettings,
    inputs=st.just(("wire",)),
    blanking=st.builds(Blanking, st.floats(0, 3), st.floats(0, 5)),
    events=st.fixed_dictionaries(
        {
            "unit": st.builds(
                EventChannel,
                input=st.just("wire"),
                threshold_uv=st.floats(-200, -1) | st.floats(1, 200),
                dead_time_ms=st.floats(0, 10),
            )
        }
    ),
    stimuli=st.fixed_dictionaries(
        {
            "pulse": st.builds(
                Stimulus,
                electrode=st.just("B"),
                current_ua=st.floats(1, 100),
                trigger=st.just("unit"),
                delay_ms=st.floats(0, 50),
                dead_time_ms=st.floats(0, 20),
                queue=st.booleans(),
            )
        }
    ),
)


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(
    PROGRAMS, st.sampled_from([0, 30, 1e3, 1e7]), st.lists(st.integers(0, SAMPLE_COUNT), max_size=9)
)
def test_chip_logs_every_trigger_and_enforces_limits(program, noise_uv, split_indices):
    voltage = noise_uv * np.random.default_rng(len(split_indices)).standard_normal(
        (SAMPLE_COUNT, 1)
    )
    chip, stimulus = Chip(program), program.stimuli["pulse"]
    log = ChipLog.join_logs(
        [chip.process(chunk) for chunk in np.split(voltage, sorted(split_indices))]
    )
    assert np.array_equal(log.triggers, Chip(program).process(voltage).triggers)
    assert len(log.events) == len(log.triggers) + chip.pending.sum()
    assert len(log.pulses) == np.count_nonzero(log.triggers["outcome"] == Outcome.DELIVERED)
    onsets = log.pulses["sample"]
    assert np.all(onsets - log.pulses["crossing"] >= stimulus.delay_ms * 20 - 1)
    assert np.all(np.diff(onsets) >= 20)
    assert np.all(onsets[201:] - onsets[:-201] >= 20_000)  # the limit of 200 per second, plus one
    assert np.all(log.pulses["current_ua"] <= np.float32(stimulus.current_ua) * 1.000001)
