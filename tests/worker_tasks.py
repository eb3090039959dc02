"""Tasks that a worker process must be able to import."""

import os
import time

from neurochip.common.errors import InputError


def wait_for_peer(directory, worker_action, on_progress):
    """Block until two processes run this, call `worker_action` in the worker, and return the PID.

    `directory` is named after the parent's PID.
    """
    (directory / str(os.getpid())).touch()
    while len(list(directory.iterdir())) < 2:
        on_progress(0.0)
        time.sleep(0.01)
    if directory.name != str(os.getpid()):
        worker_action()
    return os.getpid()


def raise_input_error():
    raise InputError("invalid input")
