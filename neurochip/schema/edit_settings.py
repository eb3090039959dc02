"""Settings of an edit, which applies at a given time of a run."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from neurochip.common.errors import SettingError
from neurochip.common.validation import check_range
from neurochip.schema.document import to_document


@dataclass(frozen=True)
class Edit:
    """An action at one time of the run. The dashboard records each user action as an edit."""

    at_s: float
    """Time from the start of the run."""
    set: dict[str, Any] = field(default_factory=dict)
    """Keys and values, as for `--set`: `{ "conditioning.delay" = "20 ms" }`."""
    fire: tuple[str, ...] = ()
    """Stimuli that each deliver one train. They must be enabled in the phase."""

    def __post_init__(self) -> None:
        check_range("at_s", self.at_s, 0)
        if not (self.set or self.fire):
            raise SettingError("set", self.set, "give a value for `set` or `fire`")

    @cached_property
    def document(self) -> dict[str, Any]:
        """The edit as a table; cached, since each new edit rewrites all edits to the recording."""
        return to_document(self)
