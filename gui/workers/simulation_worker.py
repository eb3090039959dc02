"""The simulation process, which opens a session and then serves the window's requests.

The slow imports are inside functions, so that progress messages precede them.
"""

import signal
from typing import TYPE_CHECKING

import numpy as np

from neurochip.common.paths import expand_user_path
from neurochip.gui.ipc.connection import Connection
from neurochip.gui.ipc.errors import format_error
from neurochip.gui.ipc.launch_options import LaunchOptions
from neurochip.gui.ipc.messages import StartupFailure, StartupProgress

if TYPE_CHECKING:
    from neurochip.gui.session.base import Session


def serve_requests(connection: Connection, launch: LaunchOptions) -> None:
    """Open the session that `launch` describes, and run it until `connection` is closed."""
    try:
        session = _open_session(connection, launch)
    except Exception as error:
        connection.send_message(StartupFailure(format_error(error)))
        return
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # replaces the handler that Brian2 installed
    try:
        from neurochip.gui.workers.session_loop import run_session

        run_session(session, connection, should_play=session.is_live and not launch.is_paused)
    finally:
        session.close()


def _open_session(connection: Connection, launch: LaunchOptions) -> Session:
    if launch.is_recording:
        connection.send_message(StartupProgress("Reading the recording"))
        from neurochip.gui.session.playback import PlaybackSession

        return PlaybackSession(expand_user_path(launch.source))
    connection.send_message(StartupProgress("Loading Brian2"))
    from neurochip.gui.session.live import LiveSession, ObservedExperiment
    from neurochip.io.output_directory import create_output_directory

    protocol = launch.load_protocol()
    connection.send_message(StartupProgress("Building the network and compiling uncached code"))
    experiment = ObservedExperiment(protocol, seed=launch.seed, engine=launch.engine)
    connection.send_message(StartupProgress("Preparing the detectors"))
    _load_kernels()
    return LiveSession(experiment, create_output_directory(launch.out, protocol.name))


def _load_kernels() -> None:
    """Load the compiled functions whose first call would otherwise stall the run."""
    from firmware_sim import ChipSettings, EventChannel, calibrate
    from neurochip.analysis import correlogram, match_events

    noise_uv = np.random.default_rng(0).normal(0, 10, (2000, 1)).astype(np.float32)
    calibrate(ChipSettings(inputs=("a",), events={"a": EventChannel("a")}), noise_uv, True, True)
    match_events([0.0], [0.0])
    correlogram([0.0], [0.0])
