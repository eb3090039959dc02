"""Loads a user's function from `file.py:function` or `module:function`."""

import atexit
import contextlib
import gc
import importlib.util
import inspect
import re
import runpy
import sys
import traceback
from collections.abc import Callable, Iterator
from importlib.machinery import SourceFileLoader
from pathlib import Path
from typing import Any

from neurochip.common.errors import NeurochipError, SettingError
from neurochip.common.user_modules import isolate_imports


def is_function_reference(text: str) -> bool:
    return re.fullmatch(r".+:[^\W\d]\w*", text) is not None


@contextlib.contextmanager
def load_user_function(
    key: str, reference: str
) -> Iterator[tuple[Callable[..., Any], dict[str, Any]]]:
    """Yield the function that `reference` names, and its module's globals.

    Within the block, it can import modules from its directory, and its exceptions become a
    `SettingError` for the setting `key`.
    """
    source, _, function_name = reference.rpartition(":")
    if source.endswith(".py") and not Path(source).is_file():
        raise SettingError(key, reference, "there is no such file")
    packages = [] if source.endswith(".py") else [source.partition(".")[0]]
    with isolate_imports(Path(source).parent, packages), wrap_user_errors(key, reference):
        names = _execute_module(source)
        if not callable(names.get(function_name)):
            functions = [name for name, value in names.items() if inspect.isfunction(value)]
            listed = ", ".join(functions[-20:]) or "none"
            hint = f"it has no function {function_name}; it has: {listed}"
            raise SettingError(key, reference, hint)
        yield names[function_name], names


def _execute_module(source: str) -> dict[str, Any]:
    """Return the globals of a new execution of a file or a module, or those of `__main__`."""
    # The command line skips the final garbage collection, which alone closes this code's files.
    atexit.unregister(gc.freeze)
    if source.endswith(".py"):
        return runpy.run_path(source, run_name=Path(source).stem)
    is_imported = source in sys.modules
    module = importlib.import_module(source)
    spec = module.__spec__
    if is_imported and source != "__main__" and spec and isinstance(spec.loader, SourceFileLoader):
        module = importlib.util.module_from_spec(spec)  # it may set `defaultclock.dt` on import
        spec.loader.exec_module(module)
    return vars(module)


@contextlib.contextmanager
def wrap_user_errors(key: str, reference: str) -> Iterator[None]:
    """Convert an exception in the user's code to a `SettingError` for `key` with its line."""
    try:
        yield
    except NeurochipError:
        raise
    except Exception as error:
        source = reference.rpartition(":")[0]
        frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename == source]
        line = f" at line {frames[-1].lineno}" if frames else ""
        cause = f" ({error.__cause__})" if error.__cause__ else ""
        hint = f"it raised {type(error).__name__}{line}: {error}{cause}"
        raise SettingError(key, reference, hint) from error
