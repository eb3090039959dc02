"""The manual's generated pages are current, and its links, commands and settings exist."""

import dataclasses
import inspect
import re
import runpy
import shlex
from pathlib import Path
from types import SimpleNamespace

import pytest
import typer

import neurochip
from neurochip.cli import build_app
from neurochip.protocol.reference import generate_reference
from neurochip.protocol.sweep.values import parse_vary
from neurochip.schema import library
from neurochip.schema.loader import parse_changes

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").rglob("*.md"))]
API = SimpleNamespace(**runpy.run_path(str(ROOT / "docs" / "generate_api.py")))
parametrize_pages = pytest.mark.parametrize(
    "page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix()
)


def list_anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def list_commands(page):
    blocks = re.findall(
        r"^```(?:sh|text)?\n(.*?)^```|^```\w+\n.*?^```", page.read_text("utf-8"), re.M | re.S
    )
    lines = "\n".join(blocks).replace("\\\n", " ").splitlines()
    command_lines = [line.partition(" > ")[0] for line in lines if line.startswith("neurochip ")]
    return [shlex.split(line, comments=True)[1:] for line in command_lines]


def test_protocol_reference_is_current():
    assert (ROOT / "docs/reference/protocol-keys.md").read_text("utf-8") == generate_reference()


def test_api_reference_is_current():
    assert (ROOT / "docs/reference/api.md").read_text("utf-8") == API.generate_api_reference()


@pytest.mark.parametrize("module_name", API.PUBLIC_NAMES)
def test_public_docstrings_name_every_parameter(module_name):
    def iter_missing_names(name, value):
        documented = set(re.findall(r"\w+", inspect.getdoc(value) or ""))
        if not documented:
            yield name
        if dataclasses.is_dataclass(value):
            documented |= API.read_field_docstrings(value).keys()
            for base in filter(dataclasses.is_dataclass, value.__mro__):
                documented.update(re.findall(r"\w+", inspect.getdoc(base)))
        for parameter in API.list_parameters(value):
            if parameter.name not in documented and not parameter.name.startswith("_"):
                yield f"{name}({parameter.name})"
        if inspect.isclass(value):
            for member_name, member in API.iter_public_members(value):
                if inspect.isroutine(member) and inspect.getdoc(member):
                    yield from iter_missing_names(f"{name}.{member_name}", member)

    objects = API.iter_public_objects(module_name)
    assert [missing for item in objects for missing in iter_missing_names(*item)] == []


def test_readme_lists_every_page():
    listed = re.findall(r"\(([\w/-]+\.md)", PAGES[0].read_text("utf-8"))
    assert set(listed) - {"CHANGELOG.md"} == {
        page.relative_to(ROOT).as_posix() for page in PAGES[1:]
    }


@parametrize_pages
def test_links_and_script_paths_exist(page):
    text = page.read_text("utf-8")
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", text):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in list_anchors(target), f"{path}#{anchor}"
    for path in re.findall(
        r"(?<![\w/])(?:examples|benchmarks|tests|neurochip|gui|firmware_sim)/[\w/]+\.(?:py|toml)",
        text,
    ):
        assert (ROOT / path).exists(), path


@parametrize_pages
def test_documented_pytest_selections_match_tests(page):
    for path, keyword in re.findall(
        r"pytest (?:-s )?(tests/\S+) -k (\w+)", page.read_text("utf-8")
    ):
        files = [*(ROOT / path).rglob("*.py")] or [ROOT / path]
        source = "".join(file.read_text("utf-8") for file in files)
        assert re.search(rf"def test_\w*{keyword}", source), keyword


@pytest.mark.parametrize(
    "arguments", [arguments for page in PAGES for arguments in list_commands(page)], ids=" ".join
)
def test_documented_options_and_keys_exist(arguments):
    command = typer.main.get_command(build_app())
    while hasattr(command, "commands"):
        command, arguments = command.commands[arguments[0]], arguments[1:]
    known_options = {
        name for option in command.params for name in option.opts + option.secondary_opts
    }
    assert {
        argument.partition("=")[0] for argument in arguments if argument.startswith("--")
    } <= known_options
    if arguments and arguments[0] in library.list_built_in_names():
        changes = [arguments[k + 1] for k, argument in enumerate(arguments) if argument == "--set"]
        varied = parse_vary(
            [arguments[k + 1] for k, argument in enumerate(arguments) if argument == "--vary"]
        )
        for change in [{}, *({key: value} for key in varied for value in varied[key])]:
            neurochip.load_protocol(arguments[0], parse_changes(changes) | change)


def test_validation_parts_match_scripts_and_page():
    parts = runpy.run_path(str(ROOT / "benchmarks" / "validate.py"))["PARTS"]
    scripts = {ROOT / "benchmarks" / script for script, *_ in parts.values()}
    assert {*ROOT.glob("benchmarks/validate_*.py")} <= scripts <= {*ROOT.glob("benchmarks/*.py")}
    page = (ROOT / "docs" / "validation" / "README.md").read_text("utf-8")
    assert set(re.findall(r"Part `([\w-]+)`", page)) == parts.keys()
