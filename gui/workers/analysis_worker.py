"""The analysis process, which computes views and the report from the growing recording."""

import gc
from pathlib import Path
from pkgutil import resolve_name

from neurochip.gui.ipc.connection import Connection, Message
from neurochip.gui.ipc.errors import format_error
from neurochip.gui.ipc.messages import AnalysisRequest, AnalysisUpdate, ReportRequest, ReportResult
from neurochip.gui.ipc.view_data import Chart
from neurochip.io.recording import Recording, Span
from neurochip.measures.run_analysis import RunAnalysis
from neurochip.protocol import run_results


def serve_requests(connection: Connection, directory: Path) -> None:
    """Reply to requests about the run in `directory` until `connection` is closed."""
    while True:
        match connection.receive_message(timeout_s=None):
            case AnalysisRequest() as request:
                reply: Message = AnalysisUpdate(_create_views(directory, request))
            case ReportRequest():
                try:
                    reply = ReportResult(run_results.analyse(directory).out / "report.html")
                except Exception as error:
                    reply = ReportResult(None, format_error(error))
            case _:
                return
        gc.collect()  # unmaps the recording's files, so that a restore can truncate them
        if not gc.get_freeze_count():
            gc.freeze()  # excludes the imported modules from later collections
        connection.send_message(reply)


def _create_views(directory: Path, request: AnalysisRequest) -> dict[str, Chart]:
    try:
        analysis = RunAnalysis(_open_recording_until(directory, request.stop_s), is_live=True)
        return {
            name: resolve_name(panel.analysis_view)(analysis, request.options)
            for name, panel in request.panels.items()
        }
    except Exception as error:
        return dict.fromkeys(request.panels, Chart(note=format_error(error)))


def _open_recording_until(directory: Path, stop_s: float) -> Recording:
    """Return the recording in `directory` with its duration and phases clipped to `stop_s`."""
    recording = Recording(directory)
    recording.duration_s = min(recording.duration_s, stop_s)
    recording.phases = {
        name: Span(span.start_s, min(span.stop_s, stop_s))
        for name, span in recording.phases.items()
        if span.start_s < stop_s
    }
    return recording
