"""For random input, the loader returns the specified values or raises a NeurochipError."""

import contextlib
import copy
import json
from decimal import Decimal

import pytest
import tomli_w
from hypothesis import given, settings
from hypothesis import strategies as st

from neurochip import NeurochipError, load_protocol
from neurochip.schema import library
from neurochip.schema.document import iter_settable_paths, to_document
from neurochip.schema.loader import read_document
from neurochip.schema.parser import parse_protocol
from neurochip.schema.protocol import Protocol
from neurochip.schema.units import parse_quantity

deterministic_settings = settings(max_examples=250, derandomize=True, deadline=None, database=None)

NAMES = library.list_built_in_names()
DOCUMENTS = {name: read_document(name) for name in NAMES}
EXPANDED_DOCUMENTS = {name: to_document(load_protocol(name)) for name in NAMES}
KEYS = {
    name: [path for path, _ in iter_settable_paths(Protocol, DOCUMENTS[name])] for name in NAMES
}

NUMBERS = st.sampled_from([0, 1, -1, 2, 0.5, 1e-300, 1e300, 10**400, 2**63]) | st.floats()
UNITS = ["s", "ms", "h", "Hz", "uA", "uV", "mV", "um", "deg", "uV/uA", "kohm"]
SCALARS = st.one_of(
    NUMBERS,
    st.builds("{} {}".format, NUMBERS, st.sampled_from(UNITS)),
    st.sampled_from([True, False, "", "none", "auto", "A", "unit", "conditioning", "spike"]),
    st.text(max_size=4),
    st.dates(),
)
VALUES = st.recursive(
    SCALARS,
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(
            st.sampled_from(["", "A", "a.b", "model", "at", "set"]), inner, max_size=2
        )
    ),
    max_leaves=3,
)


def iter_container_keys(node):
    """Yield (container, key) for every item of every table and list in `node`."""
    for key in node if isinstance(node, dict) else range(len(node)):
        yield node, key
        if isinstance(node[key], dict | list):
            yield from iter_container_keys(node[key])


def flatten_document(node, path=()):
    if not isinstance(node, dict):
        return {path: node}
    return {
        k: v for key, item in node.items() for k, v in flatten_document(item, (*path, key)).items()
    }


@pytest.fixture(scope="module")
def protocol_path(tmp_path_factory):
    return tmp_path_factory.mktemp("protocols") / "mine.toml"


@deterministic_settings
@given(
    st.sampled_from([*DOCUMENTS.values(), *EXPANDED_DOCUMENTS.values()]),
    st.randoms(use_true_random=True),
    VALUES,
    st.booleans(),
)
def test_mutated_document_raises_or_round_trips(protocol_path, document, random, value, has_change):
    document = copy.deepcopy(document)
    table, key = random.choice(list(iter_container_keys(document)))
    match random.choice(["replace", "replace", "remove", "rename"]):
        case "replace":
            table[key] = value
        case "rename" if isinstance(table, dict):
            table[str(value)] = table.pop(key)
        case _:
            del table[key]
    try:
        protocol = parse_protocol(document, {"description": "changed"} if has_change else {})
    except NeurochipError:
        return
    assert (
        parse_protocol(json.loads(json.dumps(to_document(protocol), allow_nan=False))) == protocol
    )
    protocol_path.write_text(tomli_w.dumps(to_document(protocol)), "utf-8")
    assert load_protocol(protocol_path) == protocol


@deterministic_settings
@given(
    st.sampled_from(NAMES),
    st.randoms(use_true_random=True),
    st.text('"[]{}=.,#\n\r\\ 09e-µ\xa0', max_size=3),
)
def test_mutated_text_raises_only_neurochip_error(protocol_path, name, random, inserted_text):
    text = library.read_built_in_text(name)
    index = random.randrange(len(text))
    protocol_path.write_bytes(
        (text[:index] + inserted_text + text[index + random.randrange(3) :]).encode()
    )
    with contextlib.suppress(NeurochipError):
        assert load_protocol(protocol_path).duration_s > 0


@deterministic_settings
@given(st.sampled_from(NAMES), st.randoms(use_true_random=True), SCALARS.map(str) | VALUES)
def test_key_suffix_changes_one_setting_or_raises(name, random, value):
    path = random.choice(KEYS[name])
    before = copy.deepcopy(DOCUMENTS[name])
    suffix = path[random.randrange(len(path)) :]
    try:
        protocol = parse_protocol(DOCUMENTS[name], {".".join(suffix): value})
    except NeurochipError:
        return
    assert DOCUMENTS[name] == before
    assert parse_protocol(to_document(protocol)) == protocol
    path = suffix if suffix in KEYS[name] else path  # a full path takes precedence over a suffix
    old, new = flatten_document(EXPANDED_DOCUMENTS[name]), flatten_document(to_document(protocol))
    changed = {key for key in old.keys() & new.keys() if old[key] != new[key]}
    # An array's event channel is expanded to NAME.0, NAME.1 and so on.
    changed = {tuple(part.partition(".")[0] for part in key) for key in changed}
    assert {key for key in changed if key[: len(path)] != path} <= {("chip", "inputs")}


@pytest.mark.parametrize("name", NAMES)
def test_explicit_default_leaves_protocol_unchanged(name):
    """Verify that each table's default equals the defaults of its class's fields."""
    protocol, values = load_protocol(name), flatten_document(EXPANDED_DOCUMENTS[name])
    path_by_table = {path[:-1]: path for path in KEYS[name] if path in values}
    for path in path_by_table.values():
        assert parse_protocol(DOCUMENTS[name], {".".join(path): values[path]}) == protocol, path


CONVERSION_FACTORS = {
    "ms": {"us": "0.001", "µs": "0.001", "ms": "1", "s": "1000", "min": "60000", "h": "3600000"},
    "uA": {"nA": "0.001", "μA": "1", "mA": "1000", "A": "1000000"},
    "Hz": {"Hz": "1", "kHz": "1000"},
    "uV/uA": {"mV/uA": "1000", "uV / mA": "0.001"},
}


@deterministic_settings
@given(
    st.decimals(-5000, 5000, places=2),
    st.sampled_from(
        [
            (unit, source_unit)
            for unit in CONVERSION_FACTORS
            for source_unit in CONVERSION_FACTORS[unit]
        ]
    ),
    st.sampled_from(["", " ", "  ", "\N{NO-BREAK SPACE}", "\N{THIN SPACE}"]),
    st.sampled_from(".,"),
    st.sampled_from(["{:f}", "{:+f}", "{:e}", " {:f}"]),
)
def test_quantity_notations_convert_exactly(number, units, space, point, form):
    unit, source_unit = units
    text = form.format(number).replace(".", point) + space + source_unit
    assert parse_quantity("x", text, unit) == float(
        number * Decimal(CONVERSION_FACTORS[unit][source_unit])
    )


@deterministic_settings
@given(
    st.lists(
        st.sampled_from([*"msAVukdC°/^23µ_eE", "nan", "inf", "dB", "degC", "per"]), max_size=4
    ),
    st.sampled_from(UNITS),
)
def test_random_unit_raises_or_scales_linearly(tokens, unit):
    with contextlib.suppress(NeurochipError):
        one, three = (parse_quantity("x", f"{n} {''.join(tokens)}", unit) for n in (1, 3))
        assert three == pytest.approx(3 * one)
        assert one > 0
