import os

import pytest

os.environ["QT_QPA_PLATFORM"] = "offscreen"


@pytest.fixture
def session_factory(tmp_path):
    """A function that opens an in-process session, by default on `DEFAULT_PROTOCOL`."""
    from neurochip.gui.ipc.launch_options import DEFAULT_PROTOCOL
    from neurochip.gui.session.live import LiveSession, ObservedExperiment
    from neurochip.schema.loader import load_protocol

    sessions = []

    def open_session(source=DEFAULT_PROTOCOL, changes=None):
        (directory := tmp_path / f"live-{len(sessions)}").mkdir()
        sessions.append(
            LiveSession(ObservedExperiment(load_protocol(source, changes), seed=3), directory)
        )
        return sessions[-1]

    yield open_session
    for session in sessions:
        session.experiment.__exit__()
