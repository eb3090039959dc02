"""The edits of a run: those applied, whether scheduled or live, and those pending."""

import json
import sys
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np

from neurochip.common.errors import InputError
from neurochip.schema.edit_settings import Edit
from neurochip.schema.function_reference import to_reference
from neurochip.schema.protocol import count_ticks


class EditQueue:
    """A run's `applied` and `pending` edits, each in order of time."""

    def __init__(self, pending: Iterable[Edit], applied: Iterable[Edit] = ()) -> None:
        self.applied, self.pending = list(applied), deque(pending)

    @classmethod
    def from_history(cls, scheduled: Iterable[Edit], applied: Sequence[Edit], tick: int) -> Self:
        """Return the queue at `tick` of a run with these `scheduled` and `applied` edits."""
        pending = [edit for edit in scheduled if count_ticks(edit.at_s) >= tick]
        # Edits scheduled for `tick` itself may already have been applied.
        for edit in (edit for edit in applied if edit in pending):
            pending.remove(edit)
        return cls(pending, applied)

    @property
    def edits(self) -> tuple[Edit, ...]:
        return (*self.applied, *self.pending)

    @property
    def next_tick(self) -> int:
        return count_ticks(self.pending[0].at_s) if self.pending else sys.maxsize

    def has_prefix(self, edits: Sequence[Edit]) -> bool:
        return self.edits[: len(edits)] == tuple(edits)


def normalize_changes(changes: Mapping[str, Any]) -> dict[str, Any]:
    """Return `changes` with only the types that a protocol file can hold."""
    values = {k: "none" if v is None else v for k, v in to_reference("", changes).items()}
    return json.loads(json.dumps(values, default=_convert_numpy_value))


def _convert_numpy_value(value: Any) -> Any:
    if not isinstance(value, np.generic | np.ndarray):
        raise InputError(f'{value!r} is invalid; give a number, a list, or a string like "10 ms"')
    return value.tolist()
