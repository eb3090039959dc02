"""Generate the Python API reference from the docstrings.

python docs/generate_api.py > docs/reference/api.md
"""

import dataclasses
import enum
import functools
import importlib
import inspect
import re
import sys
import textwrap
import typing
from annotationlib import Format
from collections.abc import Iterator
from typing import Any

from neurochip.protocol.reference import read_field_docstrings

INTRODUCTION = """# Python API

The public names of each module. [Using Python](../guides/python.md) shows how they fit together.
Names that this manual does not show can change in any release. `docs/generate_api.py` generates
this page from the docstrings.
"""
# None stands for the module's `__all__`.
PUBLIC_NAMES = {
    "neurochip": None,
    "firmware_sim": None,
    "neurochip.analysis": None,
    "neurochip.body": None,
    "neurochip.common.errors": [
        *("CalibrationError", "DivergenceError", "InputError", "SettingError", "UnsupportedError")
    ],
    "neurochip.common.population": ["Cells", "Muscle", "place_column", "place_slab"],
    "neurochip.control": None,
    "neurochip.control.textbook": ["conditioning", "maze_policy", "maze_values"],
    "neurochip.decoders": None,
    "neurochip.electrodes": None,
    "neurochip.engine": None,
    "neurochip.environment": ["NeurochipEnv"],
    "neurochip.io.recording": ["Signal", "Span"],
    "neurochip.io.spikes": ["Train", "read_trains"],
    "neurochip.io.voltage": ["Stream", "Voltage", "open_streams", "open_voltage"],
    "neurochip.protocol.compare_controllers": ["ControllerComparison"],
    "neurochip.protocol.compare_decoders": ["DecoderComparison", "compare_decoders"],
    "neurochip.protocol.compare_decoders_loop": ["LoopComparison", "compare_in_loop"],
    "neurochip.protocol.detect": ["Detection", "detect"],
    "neurochip.protocol.run_results": ["RunResult"],
    "neurochip.protocol.sta": ["FileAnalysis", "analyse_files"],
    "neurochip.protocol.sweep": ["SweepResult"],
    "neurochip.report.page": ["house_style", "new_figure"],
    "neurochip.report.sta": ["write_results"],
    "neurochip.tissue.spinal": ["SpinalCord"],
    "neurochip.tissue.spinal_network": ["build_cord", "connect_tract"],
}


def iter_public_objects(module_name: str) -> Iterator[tuple[str, Any]]:
    """Yield the name and value of each public function and class of a module."""
    module = importlib.import_module(module_name)
    for name in sorted(PUBLIC_NAMES[module_name] or module.__all__, key=str.lower):
        value = getattr(module, name)
        if inspect.isclass(value) or inspect.isfunction(value):
            yield name, value


def iter_public_members(owner: type) -> Iterator[tuple[str, Any]]:
    """Yield the documented public methods and properties that this project defines for a class."""
    for name in dir(owner):
        member = inspect.getattr_static(owner, name)
        member = getattr(member, "__func__", member)
        function = getattr(member, "fget", None) or getattr(member, "func", member)
        is_ours = str(getattr(function, "__module__", "")).startswith(("neurochip", "firmware_sim"))
        if name[0] != "_" and is_ours and inspect.isfunction(function):
            if isinstance(member, property | functools.cached_property):
                yield name, property(function)
            else:
                yield name, getattr(owner, name)


def list_parameters(function: Any) -> list[inspect.Parameter]:
    """Return the parameters of a callable without `self`, or none if it has no constructor."""
    if isinstance(function, enum.EnumType) or typing.is_protocol(function):
        return []
    try:
        signature = inspect.signature(function, annotation_format=Format.STRING)
    except ValueError:
        return []
    return [parameter for name, parameter in signature.parameters.items() if name != "self"]


def format_signature(name: str, function: Any) -> str:
    """Return a call signature without annotations, with `...` for non-literal defaults."""
    parameters = [
        parameter.replace(annotation=parameter.empty) for parameter in list_parameters(function)
    ]
    text = re.sub(r"=(<.*?>|[A-Z]\w+\(.*?\))(?=, |\)$)", "=...", str(inspect.Signature(parameters)))
    return textwrap.fill(name + text, 100, subsequent_indent="    ", break_long_words=False)


def format_docstring(value: Any) -> str:
    """Return a NumPy-style docstring as Markdown."""
    summary, *sections = re.split(r"^(\w[\w ]*)\n-{3,}\n", inspect.getdoc(value) or "", flags=re.M)
    blocks = [summary.strip()]
    for title, body in zip(sections[::2], sections[1::2], strict=True):
        entries = re.findall(r"^(\S.*)\n((?: +.*\n)+)", body.strip() + "\n", re.M)
        if entries and title != "Notes":
            rows = (f"- `{term}`: {' '.join(text.split())}" for term, text in entries)
            blocks += [f"**{title}**", "\n".join(rows)]
        else:
            blocks.append(f"**{title}** {body.strip()}")
    return "\n\n".join(filter(None, blocks))


def iter_blocks(heading: str, name: str, value: Any) -> Iterator[str]:
    """Yield the Markdown blocks that describe one object and its members."""
    yield f"{heading} `{name}`"
    if not isinstance(value, property):
        yield f"```text\n{format_signature(name, value)}\n```"
    yield format_docstring(value)
    for base in value.__bases__ if dataclasses.is_dataclass(value) else ():
        if dataclasses.is_dataclass(base) and (
            inherited := format_docstring(base).partition("**")[2]
        ):
            yield f"**Inherited {inherited[0].lower()}{inherited[1:]}"
    if dataclasses.is_dataclass(value):
        yield "\n".join(f"- `{key}`: {text}" for key, text in read_field_docstrings(value).items())
    if inspect.isclass(value):
        for member_name, member in iter_public_members(value):
            if inspect.getdoc(member):
                yield from iter_blocks("####", f"{name}.{member_name}", member)


def generate_api_reference() -> str:
    """Return the page as Markdown."""
    links = ", ".join(f"[{name}](#{name.replace('.', '')})" for name in PUBLIC_NAMES)
    blocks = [INTRODUCTION.strip(), links]
    for module_name in PUBLIC_NAMES:
        blocks.append(f"## {module_name}")
        for name, value in iter_public_objects(module_name):
            blocks += iter_blocks("###", name, value)
    return "\n\n".join(filter(None, blocks)) + "\n"


if __name__ == "__main__":
    sys.stdout.buffer.write(generate_api_reference().encode())
