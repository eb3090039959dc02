import contextlib
import os
from pathlib import Path

import pytest

from neurochip.cli import main

# Where Qt's system libraries are missing, pytest-qt would fail every test, not only the GUI tests.
with contextlib.suppress(ImportError):
    import PySide6.QtWidgets  # noqa: F401

    pytest_plugins = ["pytestqt.plugin"]


@pytest.fixture(scope="session")
def real_data():
    """The directory of third-party recordings, which are not part of the project."""
    if not os.environ.get("NEUROCHIP_DATA"):
        pytest.skip("NEUROCHIP_DATA is not set")
    return Path(os.environ["NEUROCHIP_DATA"])


@pytest.fixture
def command(capsys):
    """A function that runs the CLI in this process and returns (exit code, stdout, stderr)."""

    def run_command(*arguments):
        with pytest.raises(SystemExit) as exit_info:
            main([str(argument) for argument in arguments])
        return (exit_info.value.code or 0, *capsys.readouterr())

    return run_command
