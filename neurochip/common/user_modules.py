"""Separates users' code from installed code, and tracks what it imports, reads and refers to."""

import contextlib
import functools
import importlib
import os
import site
import sys
import sysconfig
from collections.abc import Collection, Iterator
from contextvars import ContextVar
from importlib.machinery import ExtensionFileLoader
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

_PROJECT_PACKAGES = ("neurochip", "firmware_sim")
_NEVER_RELOADED = (*_PROJECT_PACKAGES, "brian2", "__main__")
_read_paths: ContextVar[list[str] | None] = ContextVar("read_paths", default=None)


@functools.cache
def _list_installed_directories() -> tuple[str, ...]:
    directories = [sysconfig.get_path(name) for name in ("stdlib", "platstdlib")]
    directories += [*site.getsitepackages(), site.getusersitepackages()]
    directories += [str(Path(__file__).parents[2] / name) for name in _PROJECT_PACKAGES]
    return tuple(os.path.realpath(directory) + os.sep for directory in directories)


@functools.lru_cache(4096)
def is_user_file(filename: str) -> bool:
    """Return whether `filename` is outside the standard library, site-packages and neurochip."""
    path = Path(filename).resolve()
    is_installed = str(path).startswith(_list_installed_directories())
    return not (is_installed or filename.startswith("<frozen") or "site-packages" in path.parts)


def is_user_module(module: ModuleType | None) -> bool:
    attributes = getattr(module, "__dict__", {})
    if filename := attributes.get("__file__"):
        return filename.endswith(".py") and is_user_file(filename)
    is_interactive = attributes.get("__name__") == "__main__"
    return is_interactive or any(map(is_user_file, attributes.get("__path__", ())))


def list_referenced_names(code: CodeType) -> list[str]:
    """Return the global and attribute names in `code` and in the functions nested in it."""
    nested = [constant for constant in code.co_consts if isinstance(constant, CodeType)]
    return sorted(set(code.co_names).union(*map(list_referenced_names, nested)))


@contextlib.contextmanager
def isolate_imports(directory: Path, packages: Collection[str]) -> Iterator[None]:
    """Put `directory` on the import path, and import its modules and `packages` from scratch.

    So no module-level state passes from one run to the next. The caller's own copies of these
    modules are hidden meanwhile, and restored on exit. Users' modules from other directories are
    dropped on exit too, unless the caller had imported them.
    """

    def is_reloadable(name: str) -> bool:
        """Return False for a compiled extension or an installed module, which is imported once."""
        module = sys.modules[name]
        if name.partition(".")[0] in packages:  # wherever it is installed
            return not isinstance(getattr(module, "__loader__", None), ExtensionFileLoader)
        return is_user_module(module)

    def pop_modules(roots: set[str]) -> dict[str, ModuleType]:
        roots = roots.difference(_NEVER_RELOADED)
        names = [name for name in list(sys.modules) if name.partition(".")[0] in roots]
        pinned = {name.partition(".")[0] for name in names if not is_reloadable(name)}
        return {name: sys.modules.pop(name) for name in names if name.split(".")[0] not in pinned}

    directory = directory.resolve()
    local_roots = {name.removesuffix(".py") for name in os.listdir(directory)}.union(packages)
    caller_modules = pop_modules(local_roots)
    imported_names = set(sys.modules)
    sys.path.insert(0, str(directory))
    importlib.invalidate_caches()
    try:
        yield
    finally:
        pop_modules(local_roots | (set(sys.modules) - imported_names))
        sys.modules.update(caller_modules)
        sys.path.remove(str(directory))


@contextlib.contextmanager
def track_read_files() -> Iterator[list[str]]:
    """Yield a list that, on exit, holds the absolute path of each user's data file that was read.

    Files that a compiled library opens by itself, as HDF5 does, are not seen.
    """
    _install_audit_hook()
    paths: list[str] = []
    token = _read_paths.set(paths)
    try:
        yield paths
    finally:
        _read_paths.reset(token)
    data_paths = {path for path in paths if not path.endswith((".py", ".pyc"))}
    paths[:] = sorted(path for path in data_paths if is_user_file(path) and _has_content(path))


def _has_content(path: str) -> bool:
    """Return whether `path` is a non-empty file, unlike a directory, device or /proc entry."""
    return Path(path).is_file() and Path(path).stat().st_size > 0


@functools.cache
def _install_audit_hook() -> None:
    def record_open_event(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and (paths := _read_paths.get()) is not None:
            path, _, flags = arguments
            if not (isinstance(path, int) or flags & os.O_WRONLY):
                paths.append(os.path.abspath(os.fsdecode(path)))

    sys.addaudithook(record_open_event)
