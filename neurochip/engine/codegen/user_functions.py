"""Compiles a user's Python function with Numba, in SI units and with bounds checking.

It is compiled for each run and called by address, since no cache key could cover all its inputs.
"""

import dis
import functools
import inspect
import re
from collections.abc import Callable, Sequence
from types import CellType, FunctionType, ModuleType
from typing import Any

import brian2 as b2
import numba
import numpy as np
from numba.np.ufunc.dufunc import DUFunc

from neurochip.common.errors import UnsupportedError
from neurochip.common.user_modules import list_referenced_names
from neurochip.engine.codegen.elementwise_analysis import (
    NotElementwiseError,
    Role,
    TypedIRCompiler,
    check_elementwise,
    get_overload,
)
from neurochip.engine.codegen.kernels import get_native_address
from neurochip.engine.frontend import brian
from neurochip.engine.frontend.capture import CodeBlock, create_unsupported_error

_NUMBA_TYPES = {bool: numba.boolean, int: numba.int64, float: numba.float64}
_NUMBA_PACKAGES = ("numpy", "numba", "math", "cmath", "operator", "random")
_MAX_FROZEN_BYTES = 10**6  # Numba refers to a larger array by address, instead of copying it
_ANSI_ESCAPE = re.compile(r"\x1b\[[\d;]*m")


class UserFunction:
    """Machine code at `address`, for scalar arguments of the given `kinds` and `roles`."""

    def __init__(
        self,
        block: CodeBlock,
        name: str,
        function: b2.Function,
        kinds: Sequence[type],
        roles: Sequence[Role],
    ) -> None:
        self._runner, self._name = block.runner, name
        self.result_kind = brian.get_result_kind(function, kinds)
        self._converted: dict[Any, Any] = {}
        self._frozen_values: list[tuple[str, Callable[[], Any], int | bytes]] = []
        signature = _NUMBA_TYPES[self.result_kind](*(_NUMBA_TYPES[kind] for kind in kinds))
        try:
            dispatcher = self._convert_value(brian.get_python_function(function, block.owner))
            self._compiled = _compile_per_cell(dispatcher, signature, roles)
        except NotElementwiseError as error:
            raise self._create_error(
                f"{error}. The engine calls a function once per cell, so it must be elementwise "
                "and stateless, and take random numbers as arguments, from rand() or randn()"
            ) from None
        except Exception as error:  # Numba raises many exception types for unsupported code
            reason = next((line for line in str(error).splitlines() if "pipeline" not in line), "")
            reason = _ANSI_ESCAPE.sub("", reason)
            raise self._create_error(f"cannot be compiled by Numba ({reason})") from error
        self.address = get_native_address(self._compiled)

    def check_frozen_values(self) -> None:
        """Raise `UnsupportedError` if a global or closure value has changed since compilation."""
        for name, get_value, frozen in self._frozen_values:
            if _compute_fingerprint(get_value()) != frozen:
                raise self._create_error(
                    f"reads '{name}', which changed after the function was compiled. "
                    "Pass the value as an argument, from a model variable"
                )

    def _create_error(self, reason: str) -> UnsupportedError:
        return create_unsupported_error(self._runner, f"its function '{self._name}' {reason}")

    def _convert_reference(self, name: str, get_value: Callable[[], Any], names: Any) -> Any:
        """Convert a global or closure value, which Numba compiles in as a constant."""
        value = get_value()
        if isinstance(value, np.ndarray | np.generic | int | float):
            self._frozen_values.append((name, get_value, _compute_fingerprint(value)))
        return self._convert_value(value, names)

    def _convert_namespace(self, namespace: dict[str, Any], names: Sequence[str]) -> dict[str, Any]:
        return {
            name: self._convert_reference(name, functools.partial(namespace.get, name), names)
            for name in names
            if name in namespace
        }

    def _convert_value(self, value: Any, names: Sequence[str] = ()) -> Any:
        """Return the compilable form of `value`, for a function that refers to `names`."""
        if isinstance(value, ModuleType) and value.__name__.split(".")[0] not in _NUMBA_PACKAGES:
            if (value, names) not in self._converted:
                module = self._converted[value, names] = ModuleType(value.__name__)
                vars(module).update(self._convert_namespace(vars(value), names))
            return self._converted[value, names]
        if isinstance(value, b2.Quantity) and not value.ndim:
            return float(value)
        if isinstance(value, np.ndarray):
            view = np.asarray(value).view()
            view.flags.writeable = False
            return view
        if isinstance(value, b2.Function) and not isinstance(value, b2.TimedArray):
            value = value.pyfunc
        value = getattr(value._dispatcher if isinstance(value, DUFunc) else value, "py_func", value)
        if not isinstance(value, FunctionType):
            return value
        package = (value.__module__ or "").split(".")[0]
        if package in ("brian2", "numpy") and hasattr(np, value.__name__):
            return getattr(np, value.__name__)
        original = inspect.unwrap(getattr(value, "_orig_func", value))
        if original not in self._converted:
            self._convert_function(original)
        return self._converted[original]

    def _convert_function(self, original: FunctionType) -> None:
        code = original.__code__
        for instruction in dis.get_instructions(code):
            is_nonlocal = (
                instruction.opname == "STORE_DEREF" and instruction.argval in code.co_freevars
            )
            if is_nonlocal or instruction.opname == "STORE_GLOBAL":
                raise NotElementwiseError(f"stores state in '{instruction.argval}'")
        scope = dict(original.__globals__)
        cells = tuple(CellType() for _ in code.co_freevars)
        defaults = tuple(self._convert_value(item) for item in original.__defaults__ or ())
        clone = FunctionType(code, scope, original.__name__, defaults or None, cells)
        self._converted[original] = numba.njit(
            clone, error_model="numpy", boundscheck=True, pipeline_class=TypedIRCompiler
        )
        names = tuple(list_referenced_names(code))
        scope.update(self._convert_namespace(original.__globals__, names))
        for name, cell, source in zip(
            code.co_freevars, cells, original.__closure__ or (), strict=True
        ):
            get_value = functools.partial(getattr, source, "cell_contents")
            cell.cell_contents = self._convert_reference(name, get_value, names)


def _compute_fingerprint(value: Any) -> int | bytes:
    array = np.asarray(value)
    return array.ctypes.data if array.nbytes > _MAX_FROZEN_BYTES else array.tobytes()


def _compile_per_cell(dispatcher: Any, signature: Any, roles: Sequence[Role]) -> Any:
    """Compile for scalars or, if the function needs NumPy arrays, for arrays of one item."""
    try:
        return _compile_for_arrays(dispatcher, signature, roles, [False] * len(roles))
    except numba.NumbaError:
        is_array = [role is not Role.SHARED or not any(roles) for role in roles]
        roles = [max(role, Role.CELL) for role in roles] if all(is_array) else roles
        return _compile_for_arrays(dispatcher, signature, roles, is_array)


def _compile_for_arrays(
    dispatcher: Any, signature: Any, roles: Sequence[Role], is_array: Sequence[bool]
) -> Any:
    """Wrap `dispatcher` in a scalar function that passes the `is_array` arguments as arrays."""
    names = [f"x{index}" for index in range(len(roles))]
    arguments = [f"np.array([{n}])" if flag else n for n, flag in zip(names, is_array, strict=True)]
    result = f"function({', '.join(arguments)})"
    if any(is_array):
        result = f"np.asarray({result}).ravel()[0]"
    wrapper = eval(f"lambda {', '.join(names)}: {result}", {"np": np, "function": dispatcher})
    wrapper = numba.njit(signature, error_model="numpy", boundscheck=True)(wrapper)
    argument_types = [
        scalar[::1] if flag else scalar
        for scalar, flag in zip(signature.args, is_array, strict=True)
    ]
    check_elementwise(get_overload(dispatcher, argument_types, {}), roles)
    return wrapper.overloads[signature.args]
