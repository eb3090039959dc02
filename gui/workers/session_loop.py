"""The main loop of the simulation process.

The window requests each view update, so a slow or blocked window only lowers the update rate.
"""

import gc
import time

from neurochip.common.errors import SettingError
from neurochip.gui.ipc.commands import Command
from neurochip.gui.ipc.connection import Connection
from neurochip.gui.ipc.errors import format_error
from neurochip.gui.ipc.messages import CommandResult, SessionInfo, ViewRequest, ViewUpdate
from neurochip.gui.session.base import Session
from neurochip.gui.session.scene import Scene
from neurochip.gui.views.panels import create_views, select_panels
from neurochip.io.recording import Recording
from neurochip.measures.dose import describe_time_scale
from neurochip.schema.document import iter_settable_paths, to_document
from neurochip.schema.protocol import Protocol

_IDLE_TIMEOUT_S = 0.01
_MAX_VIEW_FRACTION = 0.15  # of wall-clock time, while the simulation is CPU-bound
_MAX_COMPLETION_KEYS = 5000


def run_session(session: Session, connection: Connection, should_play: bool) -> None:
    """Advance `session`, execute commands and send views until `connection` is closed."""
    connection.send_message(_create_session_info(session))
    gc.freeze()  # a full collection over Brian2's and Numba's objects would stall the run
    if should_play:
        session.set_playing(True)
    request: ViewRequest | None = None
    next_view_s = 0.0
    while True:
        is_more_due = session.run_due_ticks()
        start_s = time.perf_counter()
        if request and not (is_more_due and session.pacer.is_saturated and start_s < next_view_s):
            views = create_views(Scene(session, request.options), request.panels)
            connection.send_message(ViewUpdate(session.get_status(), views))
            request = None
            next_view_s = start_s + (time.perf_counter() - start_s) / _MAX_VIEW_FRACTION
        timeout_s = _IDLE_TIMEOUT_S if session.state == "running" else None
        while message := connection.receive_message(0 if is_more_due or request else timeout_s):
            match message:
                case ViewRequest():
                    request = message
                case Command():
                    error_message = _try_command(session, message)
                    connection.send_message(CommandResult(message, error_message, time.time()))
                case _:
                    return
            timeout_s = 0


def _try_command(session: Session, command: Command) -> str:
    """Execute `command`, and return its error message or an empty string."""
    try:
        session.execute_command(command)
    except SettingError as error:
        return f"{error.field} = {error.value}: {error.hint}"
    except Exception as error:
        return format_error(error)
    return ""


def _create_session_info(session: Session) -> SessionInfo:
    scene, protocol = Scene(session, {}), session.protocol
    notes = [f"Warning: {text}" for text in Recording(session.directory).about["remarks"]]
    notes += [protocol.description, *protocol.tissue.caveats, describe_time_scale(protocol)]
    paths = iter_settable_paths(Protocol, to_document(protocol))
    return SessionInfo(
        title=f"{protocol.name} ({session.subtitle})",
        description=" ".join(f"{text.rstrip('.')}." for text in notes if text),
        directory=session.directory,
        is_live=session.is_live,
        panels=select_panels(scene),
        setting_keys=[".".join(path) for path, _ in paths if len(path) > 1][:_MAX_COMPLETION_KEYS],
        stimuli=sorted(protocol.chip.stimuli, key=lambda name: name != scene.stimulus.selected),
        drive_groups=session.drive_groups,
    )
