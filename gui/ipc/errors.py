"""Formatting of exceptions for display in the window."""

import traceback

from neurochip.common.errors import NeurochipError


def format_error(error: BaseException) -> str:
    """Return the message for `error`. Print the traceback of an internal error to stderr."""
    if isinstance(error, NeurochipError | OSError):
        return str(error)
    traceback.print_exception(error)
    return f"{type(error).__name__}: {error}. See the traceback in the terminal."
