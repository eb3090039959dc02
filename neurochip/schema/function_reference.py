"""Converts a Python function to the `source:function` string that a protocol stores."""

import sys
from collections.abc import Mapping
from pathlib import Path, PurePath
from types import ModuleType
from typing import Any, Self

from neurochip.common.errors import SettingError
from neurochip.common.user_function import load_user_function
from neurochip.common.user_modules import is_user_module
from neurochip.common.value_digest import ValueHasher

BUILDER_KEY = "tissue.builder"
CODE_KEYS = (BUILDER_KEY, "cursor.decoder")  # the keys that can name a user's function


class MainReference(str):
    """`__main__:name`, with the function that had this name when the protocol was loaded."""

    function: Any

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return str, (str(self),)  # another process has another `__main__`


def to_reference(key: str, value: Any) -> Any:
    """Return a copy of the `value` of `key`, with a string for each function in `CODE_KEYS`.

    `key` is a dotted path or a suffix of one; it is "" for a whole document or dict of changes.
    No two tables of the copy are the same object, so a change to one cannot affect another.
    """
    if isinstance(value, Mapping):
        return {name: to_reference(f"{key}.{name}".lstrip("."), v) for name, v in value.items()}
    if type(value) in (list, tuple):
        return type(value)(to_reference(f"{key}[]", item) for item in value)
    if isinstance(value, str | int | float | None):
        return value
    is_code = any(f".{code_key}".endswith(f".{key}") for code_key in CODE_KEYS)
    return _create_reference(key, value) if is_code else value


def _create_reference(key: str, function: Any) -> str:
    """Return the string that loads `function`, or raise SettingError if there is none."""
    if isinstance(function, PurePath):  # as in Path("network.py:build")
        return str(function)
    name = getattr(function, "__name__", "")
    module = sys.modules.get(getattr(function, "__module__", ""))
    if module is None or getattr(module, name, None) is not function:
        hint = (
            "give a function that is defined by name at the top level of a module, script or "
            "notebook, not a lambda, closure, method, partial or instance, or one that has been "
            "redefined; pass its parameters in tissue.arguments or cursor.options"
        )
        raise SettingError(key, getattr(function, "__qualname__", function), hint)
    reference = f"{module.__name__}:{name}"
    if module.__name__ == "__main__":
        main_reference = MainReference(reference)
        main_reference.function = function
        return main_reference
    if is_user_module(module):
        if not module.__package__:  # a path, since another process may have another `sys.path`
            path = Path(str(module.__file__))
            reference = f"{path.parent.resolve() / path.name}:{name}"
        _check_matches_source(key, reference, module)
    return reference


def check_not_redefined(key: str, reference: str) -> None:
    """Raise SettingError if `reference` no longer loads the function that it was created from."""
    if isinstance(reference, MainReference):
        name = reference.rpartition(":")[2]
        if getattr(sys.modules["__main__"], name, None) is not reference.function:
            hint = f"`{name}` was redefined after this protocol was loaded; load the protocol again"
            raise SettingError(key, reference, hint)


def compute_value_digest(value: Any) -> bytes:
    """Return a digest of `value`; for a function, of its code and the values that it refers to."""
    return ValueHasher(_describe_stateful_object).compute_digest(value)


def _check_matches_source(key: str, reference: str, module: ModuleType) -> None:
    """Raise SettingError if `module` differs from its source file, which a run executes again."""
    if module.__spec__ is None or getattr(module.__spec__, "_initializing", False):
        hint = (
            "its module loads this protocol on import, and a run imports the module again; "
            'move that call into a function or under `if __name__ == "__main__":`'
        )
        raise SettingError(key, reference, hint)
    with load_user_function(key, reference) as (function, source_globals):
        # Equations refer to globals in strings, so every variable is compared.
        changed_names = [
            name
            for name, value in source_globals.items()
            if (value is function or not (name.startswith("__") or callable(value)))
            and value is not (current := getattr(module, name, None))
            and compute_value_digest(value) != compute_value_digest(current)
        ]
    if changed_names:
        hint = (
            f"a run executes this source again, which gives another `{changed_names[0]}` than the "
            "imported module has. Reload the module if it was edited, and pass parameters in "
            "tissue.arguments or cursor.options; or give this string, to run the source as it is"
        )
        raise SettingError(key, reference, hint)


def _describe_stateful_object(value: Any) -> list[str] | None:
    """Return only the type of a random generator or a Brian2 object, whose state always differs."""
    package = f"{type(value).__module__}."
    is_stateful = package.startswith(("random.", "numpy.random.", "brian2."))
    return [package] if is_stateful and not hasattr(value, "dtype") else None
