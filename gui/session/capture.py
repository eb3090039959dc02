"""The streams that the Record button adds to a recording: full-rate voltage and all spikes."""

import numpy as np

from neurochip.common.records import create_dtype

MAX_SIGNALS = 64  # limit on inputs, and separately on event channels

SEGMENTS, STEPS, SPIKES = "captures", "captured_steps", "captured_spikes"
# STEPS holds a segment's samples in row-major order, from `offset` to the next segment's offset.
# The columns are `inputs` and then `channels`: arrays of indices that are padded with -1.
SEGMENT = create_dtype(
    ("sample offset", "i8"), ("step_uv", "f8"), ("inputs channels", "i2", MAX_SIGNALS)
)


def create_segment(
    sample: int, offset: int, step_uv: float, inputs: list[int], channels: list[int]
) -> np.ndarray:
    """Return one `SEGMENT` row for a capture that starts at the chip's sample index `sample`."""
    segment = np.array([(sample, offset, step_uv, -1, -1)], SEGMENT)
    segment["inputs"][0, : len(inputs)], segment["channels"][0, : len(channels)] = inputs, channels
    return segment
