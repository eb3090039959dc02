"""Errors that a user can act on. The command line prints them without a traceback."""


class NeurochipError(Exception):
    """Base class of every error whose message is meant for the user."""


class InputError(NeurochipError, ValueError):
    """A file, array or argument is invalid. It is also a `ValueError`."""


class SettingError(InputError):
    """One setting or argument is invalid. The message is "field = value: hint".

    Parameters
    ----------
    field
        The name or dotted key of the setting.
    value
        The invalid value.
    hint
        The cause, or the values that are allowed.
    """

    def __init__(self, field: str, value: object, hint: str) -> None:
        super().__init__(field, value, hint)
        self.field = field
        self.value = value
        self.hint = hint

    def __str__(self) -> str:
        return f"{self.field} = {self.value!r}: {self.hint}"


class CalibrationError(SettingError):
    """A detector's automatic threshold cannot be set.

    Parameters
    ----------
    channel
        The name of the event channel.
    cause
        The reason, which is stored separately so that a caller can give its own hint.
    hint
        The default remedy.
    """

    def __init__(self, channel: str, cause: str, hint: str) -> None:
        super().__init__(f"events.{channel}.threshold_uv", None, f"{cause}. {hint}")
        self.args = channel, cause, hint  # for pickle
        self.channel, self.cause = channel, cause


class UnsupportedError(NeurochipError, NotImplementedError):
    """The compiled engine cannot run one of a network's objects."""


class DivergenceError(NeurochipError):
    """The network's state became non-finite, or its firing rate exceeded the limit."""


class RunInterrupted(KeyboardInterrupt):
    """Ctrl-C, raised after the run has been saved. The message says how to resume it."""
