"""Errors that a model's code raises while an engine runs it."""

from neurochip.common.errors import InputError


class ModelIndexError(InputError, IndexError):
    """A user function, TimedArray or linked variable used an index that is out of range."""


def create_model_error(site: str, cause: BaseException, time_s: float) -> InputError:
    """Return the user-facing error for `cause`, which the model code at `site` raised."""
    error_type = ModelIndexError if isinstance(cause, IndexError) else InputError
    return error_type(f"{site} failed at t = {time_s:.9g} s with {type(cause).__name__}: {cause}")
