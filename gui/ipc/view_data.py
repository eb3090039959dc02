"""The plain data types that views return and widgets draw."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

type Range = tuple[float, float]
type Ticks = list[tuple[float, str]]
type Symbol = Literal["dot", "ring", "square", "up", "down", "cross"]
type SessionState = Literal["running", "paused", "finished", "failed"]
type ViewOptions = Mapping[str, Any]  # the selection for each `ViewChoice.key`, and "truth"
type DragTarget = LevelTarget | WindowTarget | ContactTarget


def format_unit(unit: str) -> str:
    """Return `unit` with the prefix "u" replaced by "µ"."""
    return re.sub(r"\bu(?=[VAms]\b)", "µ", unit)


@dataclass
class Series:
    """One graphical element of a plot. `color` is the name of a theme color.

    Of the kinds, `line` has a gap at each NaN, `pairs` connects consecutive pairs of points, and
    `fill` is a polygon. `spans` (two x values each) and `rules` extend over the plot's height,
    and `marks` are symbols at its top edge.
    """

    kind: Literal["line", "pairs", "fill", "points", "text", "spans", "rules", "marks"]
    x: Any
    y: Any = ()
    color: str = "trace"
    label: str = ""  # legend entry
    size: float = 1.0  # line or symbol width, in pixels
    symbol: Symbol = "dot"
    opacity: float = 1.0
    is_dashed: bool = False
    text: str = ""

    def __post_init__(self) -> None:
        self.x, self.y = np.asarray(self.x, float), np.asarray(self.y, float)


class LevelTarget(NamedTuple):
    """A setting that is set to a handle's y value (or its magnitude), at least `min_value`."""

    key: str
    unit: str
    min_value: float = -math.inf
    is_magnitude: bool = False


class WindowTarget(NamedTuple):
    """One voltage bound, and the delay, of an event channel's discriminator window."""

    channel: str
    window_index: int
    bound: str  # "min" or "max"


class ContactTarget(NamedTuple):
    """The position of an electrode contact on two spatial axes (0 is x, 1 is y, 2 is z)."""

    contact: str
    axes: tuple[int, int]


class DragHandle(NamedTuple):
    """A draggable point, or a horizontal line if `x` is None, that edits `target`."""

    target: DragTarget
    x: float | None
    y: float
    color: str
    hint: str


@dataclass
class Plot:
    """One pair of axes, with its series and drag handles."""

    series: list[Series]
    x_range: Range
    y_range: Range
    x_label: str = ""  # if empty, only the plot below shows the x values
    y_label: str = ""
    y_ticks: Ticks | None = None
    handles: Sequence[DragHandle] = ()
    title: str = ""
    has_equal_aspect: bool = False


class ViewChoice(NamedTuple):
    """A display option. Changing it does not affect the experiment."""

    key: str
    options: list[str]
    selected: str
    hint: str


class Chart(NamedTuple):
    """The contents of a chart panel. If `plots` is empty, `note` is shown as a placeholder."""

    plots: Sequence[Plot] = ()
    note: str = ""
    choices: Sequence[ViewChoice] = ()
    is_side_by_side: bool = False


class PathStage(NamedTuple):
    """One block of the signal path diagram."""

    title: str
    setting: str
    reading: str
    is_active: bool
    has_input: bool = True  # from the preceding block


class SettingControl(NamedTuple):
    """The editor of the setting `key`, or a checkbox for `member` in the list at `key`."""

    key: str
    label: str
    value: Any  # None until calibration has set it
    unit: str = ""
    step: float = 1.0
    options: tuple[str, ...] = ()
    member: str | None = None
    hint: str = ""


class ControlGroup(NamedTuple):
    title: str
    controls: list[SettingControl]
    choice: ViewChoice | None = None


class PhaseSpan(NamedTuple):
    name: str
    start_s: float
    stop_s: float
    role: str


class PanelInfo(NamedTuple):
    """The fields of a `PanelSpec` that the window needs. Unpickling it imports no view."""

    title: str
    period_s: float
    tab_with: str
    analysis_view: str  # "module:function" for an analysis panel, otherwise empty


class SessionStatus(NamedTuple):
    """The state of a session that the toolbar, the timeline and the status bar display."""

    state: SessionState
    time_s: float
    phase: str
    phases: list[PhaseSpan]
    speed: float  # requested multiple of real time; infinite for full speed
    achieved_speed: float | None  # simulated seconds per wall-clock second
    is_behind: bool
    late_frame_count: int
    charge: tuple[str, float] | None  # description, and fraction of the limit
    edit_times_s: list[float]
    snapshot_times_s: list[float]
    is_capturing: bool
    error_message: str
