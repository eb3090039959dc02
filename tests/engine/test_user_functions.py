"""A user function gives the result of Brian2's NumPy target, or an error that names it."""

import math
import random
import types

import brian2 as b2
import numba
import numpy as np
import pytest
from numpy.random import normal

import neurochip
from neurochip.common.errors import InputError, UnsupportedError
from neurochip.engine import open_engine

INPUTS = [3.0, 1.0, 0.0, 2.0]
TABLE = np.array([10.0, 20.0, 30.0, 40.0])
MATRIX = np.arange(16.0).reshape(4, 4)
STATE = np.zeros(1)
call_count = 0


def create_network(function, inputs=INPUTS, code="y = user_function(x)"):
    argument_units = [1] * (code.count(",") + 1)
    wrapped = b2.Function(function, arg_units=argument_units, return_unit=1)
    wrapped.implementations.add_numpy_implementation(function, discard_units=True)
    cells = b2.NeuronGroup(len(inputs), "x : 1\ny : 1", namespace={"user_function": wrapped})
    cells.x = inputs
    cells.run_regularly(code, name="updater")
    return b2.Network(cells), cells


def subtract_mean(x):
    return x - np.mean(x)


def scale_and_shift(x, scale=2.0, shift=0.0):
    return x * scale, x + shift


@numba.vectorize
def double_values(x):
    return 2 * x


@numba.njit
def read_table(x):
    return TABLE[np.int64(x)]


HELPERS = types.ModuleType("helpers")
HELPERS.read_table = read_table


def rectify_with_mask(x):
    y = np.zeros(x.shape)
    y[:] = -1
    y[x > 1] = np.sqrt(x[x > 1])
    y[np.where(x == 0)[0]] = 7
    return y


def clip_in_loop(x):
    y = np.empty(len(x))
    for index in range(x.shape[0]):
        y[index] = x[index] if x[index] > 1 else math.exp(x[index])
    return y


def evaluate_polynomial(x):
    total = 0 * x
    for coefficient in TABLE / TABLE.sum():
        total = total * x + coefficient
    return total


def combine_helpers(x):
    scaled, shifted = scale_and_shift(x, shift=1.0)
    return scaled * double_values(shifted)


def accumulate_in_loop(x):
    y, total = np.empty_like(x), 0.0
    for index in range(len(x)):
        total += x[index]
        y[index] = total
    return y


def sum_in_nested_loop(x):
    y, count = np.zeros_like(x), len(x)
    for target in range(count):
        for source in range(count):
            y[target] += x[source]
    return y


def subtract_mean_in_rare_branch(x, threshold=1e6):
    if threshold > 1e5:
        return x
    return x - x.mean()


def modify_argument(x):
    x *= 2
    return x


def count_in_global(x):
    global call_count
    call_count += 1
    return x + call_count


def count_in_array(x):
    STATE[0] += 1
    return x + STATE[0]


def count_in_default(x, state=STATE):
    state += 1
    return x + state[0]


def create_closure_counter():
    count = 0

    def count_in_closure(x):
        nonlocal count
        count += 1
        return x + count

    return count_in_closure


ELEMENTWISE_FUNCTIONS = {
    "where": lambda x: np.where(x > 1, np.tanh(x), np.clip(x, 0.5, 2)),
    "table": lambda x: TABLE[np.minimum(x.astype(np.int64) + 1, len(TABLE) - 1)] / TABLE.max(),
    "interp": lambda x: np.interp(x * 11, TABLE, TABLE**2) + np.searchsorted(TABLE, x * 11),
    "select": lambda x: np.select([x > 2, x <= 2], [x, -x]),
    "angle": lambda x: np.angle(np.exp(1j * x)),
    "mask": rectify_with_mask,
    "loop": clip_in_loop,
    "polynomial": evaluate_polynomial,
    "helpers": combine_helpers,
}
REJECTED_FUNCTIONS = {
    "mean": (subtract_mean, "applies 'mean'"),
    "helper": (lambda x: 2 * subtract_mean(x + 1), "applies 'mean'"),
    "method": (lambda x: x / x.sum(), r"uses '\.sum'"),
    "builtin-max": (lambda x: x / max(x), "applies 'max'"),
    "len": (lambda x: x / len(x), "number or the positions of cells"),
    "arange": (lambda x: x + np.arange(x.size), "applies 'arange'"),
    "sort": (lambda x: np.sort(x), "applies 'sort'"),
    "cumsum": (lambda x: np.cumsum(x), "applies 'cumsum'"),
    "reversed": (lambda x: x[::-1], "indexes or slices"),
    "first": (lambda x: x - x[0], "indexes or slices"),
    "permuted": (lambda x: x[x.astype(np.int64)], "indexes or slices"),
    "broadcast": (lambda x: x * TABLE, "another array"),
    "constant-array": (lambda x: TABLE, "returns an array"),
    "running-total": (accumulate_in_loop, "between the iterations"),
    "nested-loop": (sum_in_nested_loop, "between the iterations"),
    "rare-branch": (subtract_mean_in_rare_branch, r"uses '\.mean'"),
    "in-place": (modify_argument, "modifies its argument"),
    "global": (count_in_global, "state in 'call_count'"),
    "closure": (create_closure_counter(), "state in 'count'"),
    "global-array": (count_in_array, "cannot be compiled"),
    "default-array": (count_in_default, "state in an array|cannot be compiled"),
    "imported-random": (lambda x: x + normal(), "random numbers with 'normal'"),  # noqa: NPY002
    "stdlib-random": (lambda x: x + random.gauss(0, 1), "random numbers with 'gauss'"),
}


@pytest.mark.parametrize("name", ELEMENTWISE_FUNCTIONS)
def test_elementwise_function_matches_numpy(name):
    function = ELEMENTWISE_FUNCTIONS[name]
    network, cells = create_network(function)
    open_engine(network, seed=0).advance(1)
    np.testing.assert_allclose(cells.y[:], function(np.array(INPUTS)), rtol=1e-14)


@pytest.mark.parametrize("name", REJECTED_FUNCTIONS)
def test_array_wide_stateful_or_random_function_is_rejected(name):
    function, cause = REJECTED_FUNCTIONS[name]
    with pytest.raises(UnsupportedError, match=f"'updater'.*'user_function'.*({cause})"):
        open_engine(create_network(function)[0], seed=0)


def test_rejected_function_runs_on_brian2_engine():
    network, cells = create_network(subtract_mean, [1, 2, 3, 4])
    open_engine(network, "brian2", seed=0).advance(1)
    assert list(cells.y) == [-1.5, -0.5, 0.5, 1.5]


def test_reduction_over_shared_argument_is_accepted():
    def add_harmonics(x, phase):
        return x + np.sum(TABLE * np.sin(TABLE * phase))

    network, cells = create_network(add_harmonics, code="y = user_function(x, t / ms)")
    open_engine(network, seed=0).advance(2)
    np.testing.assert_allclose(cells.y[:], add_harmonics(np.array(INPUTS), 0.1))


def test_array_result_for_shared_argument_is_rejected():
    network, _ = create_network(
        lambda time: MATRIX[np.int64(time)], code="y = user_function(t / ms)"
    )
    with pytest.raises(UnsupportedError, match="its function 'user_function'"):
        open_engine(network, seed=0)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: TABLE[np.int64(x)],
        lambda x: TABLE[x.astype(np.int64)],
        lambda x: MATRIX[0, np.int64(x)],
        lambda x: TABLE[-1 - np.int64(x)],
        lambda x: HELPERS.read_table(x),
    ],
    ids=["scalar", "array", "column", "negative", "module-helper"],
)
def test_out_of_range_index_raises(function):
    network, cells = create_network(function)
    engine = open_engine(network, seed=0)
    engine.advance(2)
    assert list(cells.y) == [function(np.float64(x)) for x in INPUTS]
    cells.x[2] = 4
    with pytest.raises(InputError, match=r"'user_function' in 'updater'.*0.0002 s.*IndexError"):
        engine.advance(1)


def test_out_of_range_index_raises_on_brian2_engine():
    network, _ = create_network(lambda x: TABLE[np.int64(x)], [4])
    with pytest.raises(InputError, match="IndexError: index 4 is out of bounds"):
        open_engine(network, "brian2", seed=0).advance(1)


def test_modified_closure_array_is_rejected():
    table = TABLE.copy()
    engine = open_engine(create_network(lambda x: table[np.int64(x)])[0], seed=0)
    engine.advance(1)
    table[0] = 0
    with pytest.raises(UnsupportedError, match="'table', which changed"):
        engine.advance(1)


BUILDER = """
import brian2 as b2
import numpy as np

TABLE = np.ones(4)

@b2.check_units(x=1, result=1)
def read_table(x):
    return TABLE[np.int64(x)]

def build():
    cells = b2.NeuronGroup(
        4, "dv/dt = (read_table(t / (10*ms)) * 30*mV - v) / (10*ms) : volt", name="cells",
        threshold="v > 20*mV", reset="v = 0*mV", method="euler",
        namespace={"read_table": read_table},
    )
    return b2.Network(cells)
"""
PROTOCOL = """
tissue = { builder = "network.py:build" }
electrodes.unit = { record = "single-unit", population = "cells", cell = 0 }
chip.events.spike = { input = "unit", threshold = "-100 uV" }
phases.only = { duration = "1 s", stimuli = [] }
"""


def test_out_of_range_index_stops_protocol_run(tmp_path):
    (tmp_path / "network.py").write_text(BUILDER)
    (tmp_path / "protocol.toml").write_text(PROTOCOL)
    with pytest.raises(InputError, match=r"'read_table'.*t = 0\.04.*IndexError"):
        neurochip.run(tmp_path / "protocol.toml", out=tmp_path / "run")
