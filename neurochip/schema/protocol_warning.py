"""The warning category for settings that are valid but have no effect."""

import warnings
from collections.abc import Iterable


class ProtocolWarning(UserWarning):
    """A setting can have no effect, or a stimulus gave no pulse. The message names the cause."""


def emit_warnings(messages: Iterable[str]) -> None:
    """Issue a `ProtocolWarning` for each of `messages`."""
    for message in messages:
        warnings.warn(message, ProtocolWarning, stacklevel=2)
