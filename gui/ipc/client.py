"""The window's interface to the two worker processes. Only `stop_workers` blocks."""

import time
from collections import deque
from collections.abc import Collection
from typing import Any

from neurochip.gui.ipc import messages
from neurochip.gui.ipc.commands import Command, MoveHandle, RestoreSnapshot, Seek
from neurochip.gui.ipc.connection import Disconnected, Message, WorkerProcess
from neurochip.gui.ipc.launch_options import LaunchOptions
from neurochip.gui.ipc.view_data import SessionStatus

_SHUTDOWN_TIMEOUT_S = 60.0
_RESTART_DELAY_S = 10.0
_MAX_ANALYSIS_FRACTION = 0.15  # of wall-clock time, for any recording length


class WorkerClient:
    """Sends commands, schedules view requests and collects the replies, without Qt."""

    def __init__(self, launch: LaunchOptions) -> None:
        self.launch = launch
        self.simulation_worker = WorkerProcess("simulation_worker", launch)
        self.analysis_worker: WorkerProcess | None = None
        self.session_info: messages.SessionInfo | None = None
        self.status: SessionStatus | None = None
        self.options: dict[str, Any] = {"truth": True}
        self._due_s: dict[str, float] = {}
        self._is_view_pending = False
        self._analysis_count = self._restore_count = 0  # requests that have no reply yet
        self._analysis_start_s = self._next_analysis_s = 0.0
        self._durations_s = deque([0.0], maxlen=3)  # the minimum excludes imports and reports
        self._commands = deque[Command]()

    @property
    def _is_stopped(self) -> bool:
        return self.status is not None and self.status.state != "running"

    def send_command(self, command: Command) -> None:
        self._commands.append(command)
        self._flush_commands()

    def set_option(self, key: str, value: Any) -> None:
        self.options[key] = value
        self.invalidate_views()

    def invalidate_views(self) -> None:
        self._due_s, self._next_analysis_s = {}, 0.0

    def poll_messages(self, visible_panels: Collection[str]) -> list[Message]:
        """Return the received messages, and request those of `visible_panels` that are due."""
        received = [
            self._handle_message(worker, message)
            for worker in filter(None, [self.simulation_worker, self.analysis_worker])
            for message in iter(worker.receive_message, None)
        ]
        if self.session_info:
            self._flush_commands()
            self._request_views(self.session_info, visible_panels)
        return received

    def request_analysis(self, request: messages.AnalysisRequest | messages.ReportRequest) -> None:
        """Send `request` to the analysis worker, starting that process if necessary."""
        assert self.session_info is not None
        if self.analysis_worker is None:
            self.analysis_worker = WorkerProcess("analysis_worker", self.session_info.directory)
        self._analysis_count, self._analysis_start_s = self._analysis_count + 1, time.perf_counter()
        self.analysis_worker.send_message(request)

    def stop_workers(self) -> None:
        """Stop both processes, with a timeout for an open session or a pending analysis."""
        if self.analysis_worker:
            self.analysis_worker.stop_process(_SHUTDOWN_TIMEOUT_S if self._analysis_count else 0)
        self.simulation_worker.stop_process(_SHUTDOWN_TIMEOUT_S if self.session_info else 0)

    def _handle_message(self, worker: WorkerProcess, message: Message) -> Message:
        """Update the client's state from `message`, and return the message for the window."""
        match message:
            case messages.SessionInfo():
                self.session_info = message
            case messages.ViewUpdate(status):
                self.status, self._is_view_pending = status, False
            case messages.CommandResult(command):
                self._restore_count -= isinstance(command, RestoreSnapshot)
                if self._is_stopped or not isinstance(command, MoveHandle | Seek):
                    self.invalidate_views()
            case messages.AnalysisUpdate() | messages.ReportResult():
                self._analysis_count -= 1
                self._durations_s.append(time.perf_counter() - self._analysis_start_s)
                interval_s = min(self._durations_s) / _MAX_ANALYSIS_FRACTION
                self._next_analysis_s = self._analysis_start_s + interval_s
            case Disconnected() if worker is self.analysis_worker:
                self.analysis_worker, self._analysis_count = None, 0
                self._next_analysis_s = time.perf_counter() + _RESTART_DELAY_S
                return messages.ReportResult(None, "The analysis process exited unexpectedly.")
        return message

    def _flush_commands(self) -> None:
        """Send the queued commands in order, up to a restore that must wait for an analysis."""
        while self._commands:
            is_restore = isinstance(self._commands[0], RestoreSnapshot)
            if is_restore and self._analysis_count:  # it would truncate files that are being read
                return
            self._restore_count += is_restore
            self.simulation_worker.send_message(self._commands.popleft())

    def _request_views(self, info: messages.SessionInfo, visible_panels: Collection[str]) -> None:
        now_s, panels, options = time.perf_counter(), info.panels, dict(self.options)
        due_s = {name: self._due_s.get(name, 0.0) for name in visible_panels}
        due = [name for name in sorted(due_s, key=due_s.__getitem__) if due_s[name] <= now_s]
        requested = []
        if not self._is_view_pending:
            live = [name for name in due if not panels[name].analysis_view]
            # Request only the two most overdue periodic panels, to bound the update's duration.
            deferred = [name for name in live if panels[name].period_s][2:]
            requested += [name for name in live if name not in deferred]
            self._is_view_pending = True
            self.simulation_worker.send_message(messages.ViewRequest([*requested], options))
        analyses = {name: panels[name] for name in due if panels[name].analysis_view}
        is_busy = self._analysis_count or self._commands or self._restore_count
        if analyses and self.status and not is_busy and now_s >= self._next_analysis_s:
            requested += analyses
            self.request_analysis(messages.AnalysisRequest(analyses, options, self.status.time_s))
        for name in requested:
            # The factor 0.8 keeps a period from being rounded up to the next update.
            self._due_s[name] = now_s + max(0.8 * panels[name].period_s, 0.5 * self._is_stopped)
