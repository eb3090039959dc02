"""Structural rules of the source tree, and the package's public interface."""

import ast
import subprocess
import sys
import tomllib
from collections import Counter
from pathlib import Path

import neurochip

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))
PACKAGE_DIRECTORIES = PROJECT["tool"]["setuptools"]["package-dir"]
MAX_MODULES_PER_DIRECTORY = 25


def list_modules(*directories):
    return [path for directory in directories for path in (ROOT / directory).rglob("*.py")]


def test_directories_hold_at_most_25_modules():
    modules = list_modules(*PACKAGE_DIRECTORIES.values(), "tests", "benchmarks")
    directory, module_count = Counter(path.parent for path in modules).most_common(1)[0]
    assert module_count <= MAX_MODULES_PER_DIRECTORY, directory


def test_class_names_are_unique():
    counts = Counter(
        node.name
        for path in list_modules(*PACKAGE_DIRECTORIES.values())
        for node in ast.parse(path.read_text("utf-8")).body
        if isinstance(node, ast.ClassDef)
    )
    # `firmware_sim.Rule` and `neurochip.decoders.Rule` are both released names.
    assert {name: count for name, count in counts.items() if count > 1} == {"Rule": 2}


def test_wheel_lists_every_package():
    packages = {
        ".".join([name, *path.parent.relative_to(ROOT / directory).parts])
        for name, directory in PACKAGE_DIRECTORIES.items()
        for path in list_modules(directory)
    }
    assert packages == set(PROJECT["tool"]["setuptools"]["packages"])


def test_layer_contract_lists_every_package():
    layers = PROJECT["tool"]["importlinter"]["contracts"][0]["layers"]
    packages = {name for name in PROJECT["tool"]["setuptools"]["packages"] if name.count(".") == 1}
    assert packages - set(" ".join(layers).split()) == {"neurochip.protocols"}  # only TOML files


def test_dir_lists_public_names():
    assert {"Protocol", "Recording", "load_protocol", "run", "sweep"} <= set(dir(neurochip))
    for name in dir(neurochip):
        assert getattr(neurochip, name).__name__ == name


def test_import_loads_no_numerical_library():
    code = "import sys, neurochip; dir(neurochip); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert {"brian2", "numba", "numpy", "pandas"}.isdisjoint(modules)
