"""Detects user-built networks that differ for the same settings and seed within a sweep."""

import sys
from collections.abc import Iterator
from pathlib import Path

from neurochip.experiment.checks.network_identity import (
    build_network_identity,
    find_network_difference,
)
from neurochip.protocol.sweep.plan import SweepPoint
from neurochip.schema.function_reference import BUILDER_KEY
from neurochip.tissue.model import NetworkIdentity

_UNTRACKED_READERS = {"h5py", "netCDF4", "tables"}  # they open files in compiled code


class NetworkRegistry:
    """The identity of the network for each tissue and seed.

    Of the seeds that read the same files, the first is a reference: it is built again, and must be
    unchanged, when the sweep restarts and whenever one of those files is modified. If the files
    may be unknown, a restart builds every seed again.
    """

    def __init__(self) -> None:
        self._identities: dict[tuple[str, int], NetworkIdentity] = {}
        self._points: dict[tuple[str, int], SweepPoint] = {}
        self._references: dict[tuple[str, ...], tuple[SweepPoint, int]] = {}
        self._file_versions: dict[Path, tuple[int, int] | None] = {}
        self._input_files: set[Path] = set()

    def add_identity(
        self, point: SweepPoint, seed: int, identity: NetworkIdentity | None
    ) -> str | None:
        """Register `identity`, or return its difference from the one that is registered."""
        if identity is None:
            return None
        tissue = repr(point.protocol.tissue)
        registered = self._identities.setdefault((tissue, seed), identity)
        self._points.setdefault((tissue, seed), point)
        names = sorted(Path(path).name for path in registered.input_files)
        self._references.setdefault((tissue, *names), (point, seed))
        self._input_files.update(map(Path, identity.input_files))
        for path in (*map(Path, identity.input_files), *point.files[BUILDER_KEY].named_paths):
            self._file_versions.setdefault(path, _get_file_version(path))
        return find_network_difference(registered, identity)

    def find_change(self, only_modified: bool) -> str | None:
        """Build the references again, and return the first difference, or None."""
        versions = {path: _get_file_version(path) for path in self._file_versions}
        modified = {path for path in versions if versions[path] != self._file_versions[path]}
        if only_modified and not modified:
            return None
        self._file_versions = versions
        for point, seed in self._iter_references(is_restart=not only_modified):
            identity = build_network_identity(point.protocol.tissue, seed)
            if difference := self.add_identity(point, seed, identity):
                return difference
        for path in modified - self._input_files:  # not an input: a log changes on every build
            self._file_versions.pop(path)
        return None

    def _iter_references(self, is_restart: bool) -> Iterator[tuple[SweepPoint, int]]:
        references = list(self._references.values())
        yield from references
        # The builds above have imported whichever libraries the builder uses.
        if is_restart and not _UNTRACKED_READERS.isdisjoint(sys.modules):
            built = {(repr(point.protocol.tissue), seed) for point, seed in references}
            yield from [(point, key[1]) for key, point in self._points.items() if key not in built]


def _get_file_version(path: Path) -> tuple[int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_mtime_ns, status.st_size
