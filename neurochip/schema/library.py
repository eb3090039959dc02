"""Lists and reads the built-in protocols."""

import tomllib
from importlib import resources

from neurochip.common.errors import InputError


def list_built_in_names() -> list[str]:
    files = resources.files("neurochip.protocols").iterdir()
    return sorted(file.name.removesuffix(".toml") for file in files if file.name.endswith(".toml"))


def read_built_in_text(name: str) -> str:
    if name not in (names := list_built_in_names()):
        raise InputError(f"'{name}' is not a built-in protocol; those are {', '.join(names)}")
    return (resources.files("neurochip.protocols") / f"{name}.toml").read_text("utf-8")


def read_built_in_descriptions() -> dict[str, str]:
    """Return the description of each built-in protocol, by name."""
    names = list_built_in_names()
    return {name: tomllib.loads(read_built_in_text(name))["description"] for name in names}
