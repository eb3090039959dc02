"""Requests other than commands, and the replies of both workers."""

from pathlib import Path
from typing import Any

from neurochip.gui.ipc.commands import Command
from neurochip.gui.ipc.connection import Message
from neurochip.gui.ipc.view_data import Chart, PanelInfo, SessionStatus, ViewOptions


class ViewRequest(Message):
    """A request to the simulation worker for a `ViewUpdate` of `panels`."""

    panels: list[str]
    options: ViewOptions


class AnalysisRequest(Message):
    """A request to the analysis worker for an `AnalysisUpdate` of the recording up to `stop_s`."""

    panels: dict[str, PanelInfo]
    options: ViewOptions
    stop_s: float


class ReportRequest(Message):
    """A request to the analysis worker to write the report. The reply is a `ReportResult`."""


class StartupProgress(Message):
    """The start-up step that the simulation worker is executing."""

    description: str


class StartupFailure(Message):
    """The error that prevented the simulation worker from opening its session."""

    error_message: str


class SessionInfo(Message):
    """The constant properties of a session, sent once when it has been opened."""

    title: str
    description: str
    directory: Path
    is_live: bool
    panels: dict[str, PanelInfo]
    setting_keys: list[str]  # for completion
    stimuli: list[str]  # the default one first
    drive_groups: tuple[str, ...]


class ViewUpdate(Message):
    """The session's status, and the contents of the requested panels by name."""

    status: SessionStatus
    views: dict[str, Any]


class AnalysisUpdate(Message):
    """The contents of the requested analysis panels by name."""

    views: dict[str, Chart]


class CommandResult(Message):
    """The outcome of `command`. `error_message` is empty on success."""

    command: Command
    error_message: str
    unix_time_s: float  # when the command finished


class ReportResult(Message):
    """The path of the report, or None and an error message."""

    path: Path | None
    error_message: str = ""
