"""Digests of Python values, including functions and the data that they refer to."""

import contextlib
import dis
import hashlib
import sys
from collections.abc import Callable, Iterator, Mapping
from pathlib import PurePath
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from neurochip.common.user_modules import is_user_file, is_user_module, list_referenced_names

_MAX_DEPTH = 60
_CHUNK_SIZE = 2**16
# Processors differ in the last bits of exp and log, so float64 is rounded to 24 bits of mantissa.
_DROPPED_BITS = 28
_LAYOUT_OPCODES = ("NOP", "NOT_TAKEN", "EXTENDED_ARG")  # these depend on line breaks


class ValueHasher:
    """Computes digests that are equal in every process and directory for equal values.

    `describe` may return the parts that stand for a value, or None for the default treatment.
    """

    def __init__(self, describe: Callable[[Any], list[Any] | None]) -> None:
        self._describe = describe
        self._digests: dict[int, tuple[Any, bytes]] = {}  # holds each value, so its id stays unique

    def compute_digest(self, value: Any, depth: int = 0) -> bytes:
        if isinstance(value, str | PurePath) and PurePath(value).is_absolute():
            value = PurePath(value).name
        if isinstance(value, float):
            return _compute_array_digest(np.asarray(value))
        if value is None or isinstance(value, int | complex | str | bytes):
            return hashlib.sha256(repr(value).encode()).digest()
        if id(value) not in self._digests and depth < _MAX_DEPTH:
            self._digests[id(value)] = value, b"cycle"
            parts = self._describe(value) or _list_parts(value)
            digests = [self.compute_digest(part, depth + 1) for part in parts]
            if isinstance(value, set | frozenset):
                digests.sort()
            self._digests[id(value)] = value, hashlib.sha256(b"".join(digests)).digest()
        return self._digests.get(id(value), (value, b"too deep"))[1]


def _list_parts(value: Any) -> list[Any]:
    if isinstance(value, np.ndarray | np.generic):
        array = np.asarray(value)
        content = array.tolist() if array.dtype.hasobject else _compute_array_digest(array)
        return [content, array.shape, repr(getattr(value, "dim", None))]
    if type(value) is list and set(map(type, value)) == {float}:  # such as data from JSON
        return [np.array(value)]
    if type(value) in (list, tuple, set, frozenset):
        return list(value)
    if type(value) is dict:
        return list(value.items())
    if isinstance(value, CodeType):
        return list(_iter_instructions(value))
    if isinstance(value, FunctionType):
        return _list_function_parts(value)
    if isinstance(value, type):
        return _list_class_parts(value)
    if isinstance(value, ModuleType | BuiltinFunctionType | np.ufunc):
        return [value.__name__]
    for attribute in ("py_func", "__wrapped__", "fget"):  # Numba, decorators, properties
        if isinstance(function := _get_attribute(value, attribute), FunctionType):
            return [function]
    with contextlib.suppress(Exception):  # an unpicklable value is represented by its type
        reduced = value.__reduce_ex__(4)
        parts = [reduced] if isinstance(reduced, str) else reduced
        return [list(part) if isinstance(part, Iterator) else part for part in parts]
    return [type(value).__qualname__]


def _get_attribute(value: Any, name: str) -> Any:
    with contextlib.suppress(Exception):  # `__getattr__` may raise anything
        return getattr(value, name)


def _list_function_parts(function: FunctionType) -> list[Any]:
    closure = [_get_attribute(cell, "cell_contents") for cell in function.__closure__ or ()]
    if not is_user_file(function.__code__.co_filename):
        return [function.__qualname__, closure]
    names = list_referenced_names(function.__code__)
    defaults = function.__defaults__, function.__kwdefaults__
    referenced = list(_iter_referenced_values(function.__globals__, names, set()))
    return [function.__code__, closure, defaults, referenced]


def _iter_referenced_values(
    namespace: Mapping[str, Any], names: list[str], visited: set[int]
) -> Iterator[Any]:
    for value in (namespace[name] for name in names if name in namespace and name != "__file__"):
        yield value
        if isinstance(value, ModuleType) and is_user_module(value) and id(value) not in visited:
            visited.add(id(value))
            yield from _iter_referenced_values(vars(value), names, visited)


def _list_class_parts(class_: type) -> list[Any]:
    module = sys.modules.get(class_.__module__)
    if module is not None and not is_user_module(module):
        return [class_.__qualname__]
    members = {
        name: member
        for name, member in vars(class_).items()
        if not name.startswith("__") or name in ("__call__", "__getitem__")
    }
    return [class_.__qualname__, class_.__bases__, members]


def _iter_instructions(code: CodeType) -> Iterator[tuple[str, Any]]:
    for instruction in dis.get_instructions(code):
        if instruction.opname not in _LAYOUT_OPCODES:
            is_jump = instruction.jump_target is not None
            yield instruction.opname, None if is_jump else instruction.argval


def _compute_array_digest(array: np.ndarray) -> bytes:
    digest, flat = hashlib.sha256(array.dtype.str.encode()), array.reshape(-1)
    for start in range(0, flat.size, _CHUNK_SIZE):
        chunk = flat[start : start + _CHUNK_SIZE]
        if chunk.dtype == np.float64:
            bits = np.where(np.isnan(chunk), np.nan, chunk).view(np.uint64)
            chunk = (bits + (1 << _DROPPED_BITS - 1)) >> _DROPPED_BITS
        digest.update(chunk.tobytes())
    return digest.digest()
