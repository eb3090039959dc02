"""Commands that the window sends to the simulation worker for `Session.execute_command`."""

from collections.abc import Callable
from pathlib import Path

from neurochip.gui.ipc.connection import Message
from neurochip.gui.ipc.view_data import DragTarget, ViewOptions

type SendCommand = Callable[[Command], None]


class Command(Message):
    """Base class of the commands. The reply to each is a `CommandResult`."""


class Play(Command):
    """Start or resume at `speed` times real time; infinity is full speed."""

    speed: float


class Pause(Command):
    """Pause the session if it is running."""


class TogglePlaying(Command):
    """Pause a running session, or resume a paused one."""


class StepFrame(Command):
    """Pause, and advance by one control period."""


class SetSpeed(Command):
    """Set the speed, as a multiple of real time, without starting a paused session."""

    speed: float


class SkipPhase(Command):
    """Advance to the next phase."""


class Seek(Command):
    """Move the playback position to `time_s`."""

    time_s: float


class TakeSnapshot(Command):
    """Store the state of the live session in memory."""


class RestoreSnapshot(Command):
    """Restore the snapshot that was taken at `time_s`."""

    time_s: float


class IsolateUnit(Command):
    """Recalibrate the event channel that `options` selects, from the recent voltage."""

    options: ViewOptions


class FireTestPulse(Command):
    """Trigger `stimulus` once."""

    stimulus: str


class SetCapture(Command):
    """Start or stop storing full-rate voltage and all spikes."""

    is_enabled: bool


class SetManualDrive(Command):
    """Replace the subject's drive with `direction` (x + iy) and the groups at `group_indices`.

    A `direction` of None returns control to the subject.
    """

    direction: complex | None
    group_indices: tuple[int, ...] = ()


class MoveHandle(Command):
    """Edit the settings that `target` represents to match the plot coordinates `x` and `y`."""

    target: DragTarget
    x: float
    y: float


class SaveProtocol(Command):
    """Write the run's script to `path` if `includes_edits`, or else the current settings."""

    path: Path
    includes_edits: bool


class SetValue(Command):
    """Set the protocol key `key` to `value`.

    If `member` is given, `key` is a list in the current phase, and `value` is whether the list
    contains `member`.
    """

    key: str
    value: object
    member: str | None = None


class ApplyAssignment(Command):
    """Apply `assignment`, which has the `key=value` syntax of `--set`."""

    assignment: str
