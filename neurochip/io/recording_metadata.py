"""The types of a recording's metadata, `Recording.about`, and of its gain streams.

Recordings store every key, so renaming one is a change of format.
"""

from collections.abc import Sequence
from typing import Any, NotRequired, TypedDict

import numpy as np

# A voltage stream NAME that was stored at another gain than the first has a stream NAME-scale.
SCALE_SUFFIX = "-scale"
SCALE_DTYPE = np.dtype([("row", "i8"), ("scale", "f8")])


class PhaseMetadata(TypedDict):
    """The planned times of a phase, and what it stores."""

    number: int
    """The phase's index, which is N in the streams `signals-N` and `excerpt-N`."""
    start_s: float
    stop_s: float
    record: Sequence[str]
    """The input in each column of `signals-N`."""
    samples_per_stored: int
    """The number of chip samples that are averaged into a row of `signals-N`."""
    all_spikes: bool
    """Whether every cell's spikes are stored throughout the phase."""
    all_spikes_until_s: float
    """Otherwise, the time after which only the `watched` cells' spikes are stored."""


class UnitMetadata(TypedDict):
    """Ground truth for an event channel that detects a cell's spikes."""

    cell: int
    """The index of the first target cell."""
    targets: list[dict[str, int]]
    """Each change of the target cell, as its `tick` and the new `cell`."""
    nearby: list[int]
    """The cells whose spikes were above the noise on the channel's input at any time."""


class RecordingMetadata(TypedDict):
    """The settings and provenance of a run, and the names that its streams index."""

    protocol: dict[str, Any]
    """The resolved protocol as a TOML document, with the edits made during the run."""
    seed: int
    engine: str
    """The name of the engine: `numba` or `brian2`."""
    control: str
    """The control condition, or "none"."""
    remarks: list[str]
    """The warnings of `neurochip check` for the protocol."""

    versions: dict[str, str]
    """The versions of neurochip and its libraries, by distribution name."""
    source: NotRequired[dict[str, str]]
    """A digest of each subpackage's source. Release 0.1.0 stored none."""
    code: dict[str, str]
    """A digest of each user function, by the protocol key that names it."""
    data: NotRequired[dict[str, dict[str, str]]]
    """The digests of the data files of each user function. Release 0.1.0 stored none."""
    network: NotRequired[dict[str, Any] | None]
    """The fields of a custom network's `NetworkIdentity`. Release 0.1.0 stored none."""

    tick_hz: float
    """The rate of the tissue's clock, which times `spikes` and `summaries`."""
    rate_hz: float
    """The chip's sampling rate, which times its log."""
    step_uv: float
    """The converter step at the start of the run: the unit of the voltage streams."""
    phases: dict[str, PhaseMetadata]
    """Every planned phase, including those that the run did not reach."""
    events: list[str]
    """The event channels, which the log's `channel` and `cause` fields index."""
    stimuli: list[str]
    """The stimuli, which the log's `stimulus` field indexes."""
    excerpt_inputs: list[str]
    """The input in each column of `excerpt-N`."""
    waveform_lags_ms: list[float]
    """The time of each sample in `waveforms`, relative to the threshold crossing."""

    populations: dict[str, list[tuple[int, int]]]
    """Each population's cell indices, as (start, stop) ranges."""
    pathways: dict[str, str]
    """The unit of each pathway's weights. Pathway N has the stream `weights-N`."""
    units: dict[str, UnitMetadata]
    """By event channel, for those that detect spikes on a unit electrode."""
    watched: list[int]
    """The cells whose spikes are stored throughout the run."""

    calibrated: NotRequired[dict[str, dict[str, Any]]]
    """The event channels' settings after calibration, as a TOML document."""
    muscles: NotRequired[Sequence[str]]
    """The muscle in each column of the `muscles` stream."""
    drive_groups: NotRequired[Sequence[str]]
    """The cortical group in each column of the `subject` stream."""
    decoded_channels: NotRequired[Sequence[str]]
    """The event channel in each column of the `decoder` stream's counts."""
    tuned_settings: NotRequired[Sequence[str]]
    """The setting in each column of the `controller` stream."""
    has_callbacks: NotRequired[bool]
    """True if the run had an `on_frame` callback, which `resume` then needs too."""
    written_edits: NotRequired[list[dict[str, Any]]]
    """With `has_callbacks`: the protocol's own edits, without those that the callback made."""
    failure: NotRequired[str]
    """The message of the error that ended the run."""
