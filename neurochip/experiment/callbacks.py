"""Isolates `on_frame` callbacks from the preliminary real run that gives a replay its pulses.

A callback that only observes is omitted from that run. One that edits the experiment is needed in
it, so a copy runs instead, and copies temporarily replace the closures and globals that it uses.
"""

import contextlib
import io
import logging
import os
import pickle
import sys
from collections.abc import Callable, Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

from neurochip.common.errors import InputError
from neurochip.common.user_modules import is_user_file, is_user_module, list_referenced_names

type Callback = Callable[[Any], None]

# A callback alters an experiment only through an attribute of one of these names.
_EDITING_NAMES = {
    *("change", "fire", "skip_phase", "restore", "advance", "schedule", "update_chip"),
    *("set_plasticity", "scale_pathway", "block_nerves", "engine", "tissue", "components"),
    *("enable", "clear_timetable"),
}
_UPDATABLE_NAMES = {"chip", "electrodes"}  # `update` alone is also a method of dicts and widgets


class _StateCopier(pickle.Pickler):
    """Deep-copies a callback, and finds the variables through which its code reaches other state.

    Functions, classes and modules are shared with the copy. `bindings` lists their variables, each
    as its owner and its attribute name; an owner that is a dict holds a function's globals.
    """

    def __init__(self, callback: Callback) -> None:
        self._buffer = io.BytesIO()
        super().__init__(self._buffer)
        self._callback = callback
        self._shared: dict[int, Any] = {}
        self._pending: list[Any] = []
        self._namespaces: list[dict[str, Any]] = []
        self.bindings: dict[tuple[int, str], Any] = {}
        self.names: set[str] = set()  # the names that the callback's code references
        self.uncopyable: str | None = None
        self.dump(callback)
        while self._pending:
            self._inspect_shared_object(self._pending.pop())
            for namespace in self._namespaces:
                self._bind_variables(namespace, sorted(self.names & namespace.keys()))

    def persistent_id(self, value: Any) -> int | None:
        if type(value) in (str, bytes, int, float, bool, tuple, list, dict, set, type(None)):
            return None
        if id(value) in self._shared:
            return id(value)
        if isinstance(value, FunctionType | ModuleType | type | CodeType):
            self._pending.append(value)
        elif not isinstance(value, io.IOBase | logging.Logger) or isinstance(value, io.StringIO):
            try:
                value.__reduce_ex__(4)
            except Exception:  # a lock can be shared, but a generator has state
                if isinstance(value, Iterator):
                    self.uncopyable = type(value).__name__
            else:
                return None
        self._shared[id(value)] = value
        return id(value)

    def load_copies(self, null_files: dict[bool, Any]) -> Iterator[Any]:
        """Yield the copy of the callback, and then that of each binding's value."""
        shared = self._shared

        class Unpickler(pickle.Unpickler):
            def persistent_load(self, key: int) -> Any:
                value = shared[key]
                is_output = isinstance(value, io.IOBase) and not value.closed and value.writable()
                return null_files[isinstance(value, io.TextIOBase)] if is_output else value

        unpickler = Unpickler(io.BytesIO(self._buffer.getvalue()))
        for _ in range(1 + len(self.bindings)):
            yield unpickler.load()

    def _inspect_shared_object(self, value: Any) -> None:
        if isinstance(value, FunctionType):
            self.names.update(list_referenced_names(value.__code__))
            self._bind_closure(value)
            if is_user_file(value.__code__.co_filename) or value is self._callback:
                self._bind_variables(value, ["__defaults__", "__kwdefaults__", "__dict__"])
                self._namespaces.append(value.__globals__)
        elif isinstance(value, ModuleType) and is_user_module(value):
            self._namespaces.append(vars(value))
        elif isinstance(value, type):
            module = sys.modules.get(value.__module__)
            if module is None or is_user_module(module) or value is type(self._callback):
                self._bind_class(value)

    def _bind_closure(self, function: FunctionType) -> None:
        for cell in function.__closure__ or ():
            with contextlib.suppress(ValueError):  # the variable is not assigned yet
                self._bind_variables(cell, ["cell_contents"])

    def _bind_class(self, class_: type) -> None:
        for name, member in list(vars(class_).items()):
            function = getattr(member, "__func__", getattr(member, "fget", member))
            if isinstance(function, FunctionType):
                self.persistent_id(function)
            elif not (
                name.startswith("__") or isinstance(member, class_) or _is_descriptor(member)
            ):
                self._bind_variables(class_, [name])
        for base in class_.__bases__:
            self.persistent_id(base)

    def _bind_variables(self, owner: Any, names: list[str]) -> None:
        for name in names:
            if (id(owner), name) not in self.bindings:
                self.dump(_get_variable(owner, name))
                self.bindings[id(owner), name] = owner


@contextlib.contextmanager
def copy_editing_callbacks(callbacks: list[Callback]) -> Iterator[list[Callback]]:
    """Yield copies of the `callbacks` that may edit a run. The originals' state is unchanged."""
    if not any(_may_edit(_StateCopier(callback).names) for callback in callbacks):
        yield []
        return

    def call_all(experiment: Any) -> None:  # copied together, as they may share state
        for callback in callbacks:
            callback(experiment)

    copier = _StateCopier(call_all)
    if copier.uncopyable:
        raise InputError(
            "A replay first repeats the real run with a copy of each `on_frame` function that "
            f"edits it, but their state includes a {copier.uncopyable} object, which cannot be "
            "copied. Keep the state in numbers, lists or arrays."
        )
    with contextlib.ExitStack() as stack:
        text_file = stack.enter_context(open(os.devnull, "w", encoding="utf-8"))
        _, *values = copier.load_copies({True: text_file, False: text_file.buffer})
        for ((_, name), owner), value in zip(copier.bindings.items(), values, strict=True):
            stack.callback(_set_variable, owner, name, _get_variable(owner, name))
            _set_variable(owner, name, value)

        def call_silently(experiment: Any) -> None:
            with contextlib.redirect_stdout(text_file):
                call_all(experiment)

        yield [call_silently]


def _may_edit(names: set[str]) -> bool:
    return bool(names & _EDITING_NAMES or ("update" in names and names & _UPDATABLE_NAMES))


def _is_descriptor(member: Any) -> bool:
    return hasattr(type(member), "__get__")


def _get_variable(owner: Any, name: str) -> Any:
    return owner[name] if isinstance(owner, dict) else getattr(owner, name)


def _set_variable(owner: Any, name: str, value: Any) -> None:
    if isinstance(owner, dict):
        owner[name] = value
    else:
        setattr(owner, name, value)
