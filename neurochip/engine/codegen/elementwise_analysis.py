"""Checks that a user function is elementwise and stateless, so that it can be called per cell.

Brian2 calls a function once, with arrays over all cells. The engine calls it once for each cell.
The two agree only if no cell's result depends on another cell, on the cell count or on an earlier
call. A dataflow analysis of Numba's typed IR proves that for every branch; any operation on
per-cell data that is not known to be elementwise fails the check.
"""

import copy
import math
import operator
import random
from collections.abc import Sequence
from enum import IntEnum
from typing import Any

import numba
import numpy as np
from numba.core import compiler, ir, types
from numba.core.analysis import compute_cfg_from_blocks
from numba.core.compiler_machinery import AnalysisPass, register_pass
from numba.core.typed_passes import NopythonTypeInference


class Role(IntEnum):
    """How a variable of the function depends on the cells."""

    SHARED = 0  # the same for all cells
    CELL = 1  # one value per cell
    MODEL_VARIABLE = 2  # as CELL, and Brian2 would pass the model's own array
    COUNT = 3  # the number of cells, or the shape of a per-cell array
    INDEX = 4  # cell indices, from `range(count)` or `nonzero`


class NotElementwiseError(Exception):
    """The message completes the sentence "the function ..."."""


_PER_CELL = (Role.CELL, Role.MODEL_VARIABLE)
_ALIASING = {np.asarray, np.ascontiguousarray, np.atleast_1d, np.ravel}
_ELEMENTWISE = {
    *(abs, bool, divmod, float, int, pow, round, range),
    *(np.where, np.clip, np.round, np.around, np.sinc, np.nan_to_num, np.isclose, np.real),
    *(np.select, np.angle, np.imag),
    *(np.copy, np.array, np.zeros_like, np.ones_like, np.empty_like, np.full_like),
    *(function for function in vars(math).values() if callable(function)),
}
_ALLOCATORS = {np.zeros, np.ones, np.empty, np.full}
# Functions that return cell indices, by the role of their only argument.
_INDEX_SOURCES = {
    Role.COUNT: (range, numba.prange),
    **dict.fromkeys(_PER_CELL, (np.where, np.nonzero, np.flatnonzero)),
}
# Table lookups, with the position of the argument that may be per-cell.
_LOOKUP_POSITIONS = {np.interp: 0, np.digitize: 0, np.searchsorted: 1, np.take: 1}
_ATTRIBUTE_ROLES = {
    **dict.fromkeys(["dtype", "ndim"], Role.SHARED),
    **dict.fromkeys(["size", "shape"], Role.COUNT),
    **dict.fromkeys(["copy", "astype", "clip", "flatten"], Role.CELL),
}
_ALIASING_ATTRIBUTES = ("ravel", "reshape", "real", "imag")
_FORWARDING_OPS = ("cast", "getiter", "iternext", "pair_first", "pair_second", "exhaust_iter")


@register_pass(mutates_CFG=False, analysis_only=True)
class _SaveTypedIR(AnalysisPass):
    _name = "neurochip_save_typed_ir"

    def __init__(self) -> None:
        AnalysisPass.__init__(self)

    def run_pass(self, state: Any) -> bool:
        state.metadata["typed_ir"] = copy.deepcopy(state.func_ir.blocks), dict(state.typemap)
        return False


class TypedIRCompiler(compiler.CompilerBase):
    """Numba's nopython pipeline, which also saves the IR that `check_elementwise` reads."""

    def define_pipelines(self) -> list[Any]:
        pipeline = compiler.DefaultPassBuilder.define_nopython_pipeline(self.state)
        pipeline.add_pass_after(_SaveTypedIR, NopythonTypeInference)
        pipeline.finalize()
        return [pipeline]


def check_elementwise(compiled: Any, argument_roles: Sequence[Role]) -> None:
    """Raise `NotElementwiseError` unless the result of `TypedIRCompiler` can be called per cell."""
    role = _Analysis(compiled, argument_roles).infer_result_role()
    is_array = _get_rank(compiled.signature.return_type) > 0
    if role is Role.SHARED and is_array:
        raise NotElementwiseError("returns an array that is not computed from its arguments")
    takes_arrays = any(map(_get_rank, compiled.signature.args))
    if role is not Role.SHARED and (role not in _PER_CELL or is_array != takes_arrays):
        raise NotElementwiseError("returns a value that depends on the number or order of cells")


def get_overload(
    dispatcher: Any, positional_types: Sequence[Any], keyword_types: dict[str, Any]
) -> Any:
    """Return the compile result to which a call with these argument types resolves."""
    signature = types.Dispatcher(dispatcher).get_call_type(
        dispatcher.typingctx, tuple(positional_types), keyword_types
    )
    return dispatcher.overloads[signature.args]


def _get_rank(numba_type: Any) -> int:
    if isinstance(numba_type, types.BaseTuple):
        return max(map(_get_rank, numba_type), default=0)
    if isinstance(numba_type, types.List):
        return _get_rank(numba_type.dtype)
    return getattr(numba_type, "ndim", 0)


def _is_random(function: Any) -> bool:
    return isinstance(
        getattr(function, "__self__", None), np.random.RandomState | random.Random
    ) or str(getattr(function, "__module__", "")).startswith("numpy.random")


class _Analysis:
    """Infers the `Role` of each variable of one compiled function."""

    def __init__(self, compiled: Any, argument_roles: Sequence[Role]) -> None:
        self._blocks, self._types = compiled.metadata["typed_ir"]
        self._argument_roles = dict(enumerate(argument_roles))
        self._roles: dict[str, Role] = {}
        self._result_role = Role.SHARED
        self._graph = compute_cfg_from_blocks(self._blocks)
        self._line = 0

    def infer_result_role(self) -> Role:
        previous_roles = None
        while previous_roles != self._roles:
            previous_roles = dict(self._roles)
            for label in self._graph.topo_order():
                for statement in self._blocks[label].body:
                    self._line = statement.loc.line
                    self._visit_statement(statement)
        self._check_cell_loops()
        return self._result_role

    def _create_error(self, action: str) -> NotElementwiseError:
        return NotElementwiseError(f"{action} in line {self._line}")

    def _get_role(self, variable: ir.Var) -> Role:
        return self._roles.get(variable.name, Role.SHARED)

    def _get_variable_rank(self, variable: ir.Var) -> int:
        return _get_rank(self._types.get(variable.name))

    def _visit_statement(self, statement: ir.Stmt) -> None:
        if isinstance(statement, ir.Assign):
            role = self._infer_role(statement.value, statement.target)
            self._roles[statement.target.name] = max(role, self._get_role(statement.target))
        elif isinstance(statement, ir.SetItem | ir.StaticSetItem):
            self._check_writable(statement.target)
            if self._get_role(statement.target) is not Role.SHARED:
                self._check_selection(statement.index)
                self._combine_roles([statement.value])
            elif any(map(self._get_role, statement.list_vars())):
                raise self._create_error("stores per-cell values in a shared array")
        elif isinstance(statement, ir.Return):
            role = self._get_role(statement.value)
            if role is Role.SHARED and self._result_role is not Role.SHARED:
                self._combine_roles([statement.value])
            self._result_role = max(role, self._result_role)
        elif isinstance(statement, ir.Branch) and self._get_role(statement.cond) is Role.COUNT:
            raise self._create_error("branches on the number of cells")

    def _infer_role(self, value: Any, target: ir.Var) -> Role:
        if isinstance(value, ir.Arg):
            return self._argument_roles.get(value.index, Role.SHARED)
        if isinstance(value, ir.Var):
            return self._get_role(value)
        if not isinstance(value, ir.Expr):
            return Role.SHARED
        if value.op == "call":
            return self._infer_call_role(value, target)
        if value.op == "inplace_binop":
            self._check_writable(value.lhs)
        operands = value.list_vars()
        roles = {self._get_role(operand) for operand in operands}
        if roles <= {Role.SHARED}:
            return Role.SHARED
        if value.op in _FORWARDING_OPS:
            if value.op != "cast" and isinstance(self._types[value.value.name], types.Array):
                raise self._create_error("iterates over the cells' values")
            return max(roles)
        if value.op in ("phi", "build_tuple", "build_list"):
            if len(roles) > 1:
                self._combine_roles(operands)
            return max(roles)
        if value.op == "getattr":
            if value.attr in _ALIASING_ATTRIBUTES:
                return max(roles)
            if value.attr not in _ATTRIBUTE_ROLES or max(roles) not in _PER_CELL:
                raise self._create_error(f"uses '.{value.attr}' of the cells' values")
            return _ATTRIBUTE_ROLES[value.attr]
        if value.op in ("getitem", "static_getitem"):
            return self._infer_item_role(value, target)
        is_operator = value.op in ("binop", "inplace_binop", "unary")
        if not is_operator or value.fn in (operator.matmul, operator.contains):
            name = value.fn.__name__ if is_operator else value.op
            raise self._create_error(f"applies '{name}' to the cells' values")
        return self._combine_roles(operands)

    def _combine_roles(self, operands: Sequence[ir.Var]) -> Role:
        """Return the role of an elementwise operation on `operands`."""
        cell_ranks = set()
        for operand in operands:
            role, rank = self._get_role(operand), self._get_variable_rank(operand)
            if role in _PER_CELL:
                cell_ranks.add(rank)
            elif role is not Role.SHARED:
                raise self._create_error("computes with the number or the positions of cells")
            elif rank > 0:
                raise self._create_error("combines the cells' values with another array")
        if len(cell_ranks) > 1:
            raise self._create_error("combines one cell's value with those of all cells")
        return Role.CELL

    def _check_writable(self, variable: ir.Var) -> None:
        if self._get_role(variable) is Role.MODEL_VARIABLE:
            raise self._create_error("modifies its argument in place")
        if not getattr(self._types[variable.name], "mutable", True) and isinstance(
            self._types[variable.name], types.Array
        ):
            raise self._create_error("stores state in an array")

    def _check_selection(self, index: Any) -> None:
        """Raise unless `index` is a per-cell mask, cell indices or a full slice."""
        if isinstance(index, ir.Var):
            is_mask = getattr(self._types[index.name], "dtype", None) == types.boolean
            role = self._get_role(index)
            if role is Role.INDEX or (is_mask and role in _PER_CELL):
                return
        elif index in (slice(None), Ellipsis):
            return
        raise self._create_error("indexes or slices the array of the cells' values")

    def _infer_item_role(self, item: ir.Expr, target: ir.Var) -> Role:
        role = self._get_role(item.value)
        if role is Role.SHARED:
            return self._infer_lookup_role(
                item.index_var if item.op != "getitem" else item.index, target
            )
        if isinstance(self._types[item.value.name], types.BaseTuple):
            return role
        if role not in _PER_CELL:
            raise self._create_error("computes with the number or the positions of cells")
        self._check_selection(item.index)
        return Role.CELL if item.op == "getitem" else role

    def _infer_lookup_role(self, key: ir.Var, target: ir.Var) -> Role:
        is_mask = getattr(self._types[key.name], "dtype", None) == types.boolean
        if is_mask or self._get_variable_rank(target) != self._get_variable_rank(key):
            raise self._create_error("combines the cells' values with another array")
        return self._combine_roles([key])

    def _infer_call_role(self, call: ir.Expr, target: ir.Var) -> Role:
        callee = self._types[call.func.name]
        if isinstance(callee, types.Dispatcher):
            return self._infer_helper_role(callee, call)
        function: Any = getattr(callee, "typing_key", None)
        name = getattr(function, "__name__", "a method")
        if _is_random(function):
            raise self._create_error(f"draws unseeded random numbers with '{name}'")
        if isinstance(callee, types.ExternalFunctionPointer):
            raise self._create_error("calls foreign code")
        keywords = dict(call.kws)
        if "out" in keywords or len(call.args) > getattr(function, "nin", math.inf):
            self._check_writable(keywords.get("out", call.args[-1]))
        operands = [*call.args, *keywords.values(), *filter(None, [call.vararg])]
        roles = [self._get_role(operand) for operand in operands]
        role: Role
        if (receiver_role := self._get_role(call.func)) is not Role.SHARED:
            self._combine_roles([o for o in operands if self._get_role(o) is not Role.COUNT])
            role = receiver_role
        elif not any(roles):
            return Role.SHARED
        elif function in (len, np.size, np.shape):
            role = Role.COUNT
        elif len(roles) == 1 and function in _INDEX_SOURCES.get(roles[0], ()):
            role = Role.INDEX
        elif function in _ALLOCATORS and roles[0] is Role.COUNT:
            role = self._combine_roles(operands[1:])
        elif function in _ALIASING:
            role = roles[0]
        elif (position := _LOOKUP_POSITIONS.get(function)) is not None and not any(
            roles[:position] + roles[position + 1 :]
        ):
            role = self._infer_lookup_role(operands[position], target)
        elif (
            function in _ELEMENTWISE
            or (function in (min, max) and len(roles) > 1)
            or (isinstance(function, np.ufunc) and function.signature is None)
            or isinstance(callee, types.NumberClass | types.RecursiveCall)
        ):
            role = self._combine_roles(operands)
        else:
            raise self._create_error(f"applies '{name}' to the cells' values")
        if role in _PER_CELL and self._get_variable_rank(target) > 1:
            raise self._create_error("creates a multidimensional array of the cells' values")
        return role

    def _infer_helper_role(self, callee: Any, call: ir.Expr) -> Role:
        dispatcher = callee.dispatcher
        if call.vararg or dispatcher._compiler.pipeline_class is not TypedIRCompiler:
            raise self._create_error(
                f"makes a call to '{dispatcher.__name__}' that cannot be analyzed"
            )
        compiled = get_overload(
            dispatcher,
            [self._types[argument.name] for argument in call.args],
            {name: self._types[argument.name] for name, argument in call.kws},
        )
        bound = dispatcher._compiler.pysig.bind(*call.args, **dict(call.kws)).arguments
        roles = [
            self._combine_star_roles(bound.get(name, ()))
            for name in dispatcher._compiler.pysig.parameters
        ]
        return _Analysis(compiled, roles).infer_result_role()

    def _combine_star_roles(self, argument: ir.Var | tuple[ir.Var, ...]) -> Role:
        variables = argument if isinstance(argument, tuple) else [argument]
        return max(map(self._get_role, variables), default=Role.SHARED)

    def _check_cell_loops(self) -> None:
        """Raise if a loop over cells has dependent iterations, or a value escapes from it."""
        for loop in self._graph.loops().values():
            header = self._blocks[loop.header]
            if not any(
                self._get_role(e.value) is Role.INDEX for e in header.find_exprs("iternext")
            ):
                continue
            self._line = header.loc.line
            statements = [s for label in loop.body for s in self._blocks[label].body]
            assigned = {s.target.name for s in statements if isinstance(s, ir.Assign)}
            used_outside = {
                variable.name
                for label in self._blocks.keys() - loop.body
                for statement in self._blocks[label].body
                for variable in statement.list_vars()
            }
            if (
                len(loop.exits) > 1
                or any(header.find_exprs("phi"))
                or any(map(self._is_array_wide, statements))
                or assigned & used_outside
            ):
                raise self._create_error("carries values between the iterations of its loop")

    def _is_array_wide(self, statement: ir.Stmt) -> bool:
        """Return whether `statement`, in a loop over cells, can access any other cell."""
        value = getattr(statement, "value", None)
        if isinstance(statement, ir.SetItem):
            return self._get_role(statement.index) is not Role.INDEX
        if isinstance(statement, ir.StaticSetItem):
            return True
        if not isinstance(value, ir.Expr):
            return False
        if value.op == "getitem" and self._get_role(value.index) is Role.INDEX:
            return False
        if value.op == "inplace_binop" and self._get_variable_rank(value.lhs) > 0:
            return True
        return any(
            role is Role.COUNT or (role in _PER_CELL and self._get_variable_rank(variable) > 0)
            for variable in value.list_vars()
            for role in [self._get_role(variable)]
        )
