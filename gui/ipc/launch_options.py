"""The options with which the dashboard is started."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from neurochip.common.errors import InputError
from neurochip.common.paths import expand_user_path
from neurochip.simulation import EngineName

if TYPE_CHECKING:
    from neurochip.schema.protocol import Protocol

DEFAULT_PROTOCOL = "quick-conditioning"


@dataclass(frozen=True)
class LaunchOptions:
    """The arguments of `neurochip live`.

    `source` is the name of a built-in protocol, a protocol file or a run directory.
    """

    source: str = DEFAULT_PROTOCOL
    assignments: tuple[str, ...] = ()  # as for --set
    seed: int = 1
    out: Path | None = None
    engine: EngineName = "numba"
    is_paused: bool = False

    @property
    def is_recording(self) -> bool:
        from neurochip.schema.library import list_built_in_names

        return self.source not in list_built_in_names() and expand_user_path(self.source).is_dir()

    def load_protocol(self) -> Protocol:
        from neurochip.schema.loader import load_protocol, parse_changes

        return load_protocol(self.source, parse_changes(self.assignments))

    def check_inputs(self) -> None:
        """Raise `InputError` for any problem that is detectable without building the network."""
        from neurochip.io.output_directory import check_output_directory

        if not self.is_recording:
            self.load_protocol()
            check_output_directory(self.out)
            return
        from neurochip.io.recording import Recording

        Recording(self.source)
        if self != LaunchOptions(self.source, is_paused=self.is_paused):
            raise InputError("A recording cannot be changed: pass only its directory.")
