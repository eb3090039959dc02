"""The callback through which a long operation reports its progress."""

from collections.abc import Callable

# Called with the name of the step, the amount completed and the total amount.
type ProgressCallback = Callable[[str, float, float], None]
