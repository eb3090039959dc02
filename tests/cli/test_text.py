"""Non-ASCII and reserved names and paths, from the protocol file to the terminal."""

import os
import subprocess
import sys

import pytest

from neurochip.common.errors import InputError, SettingError
from neurochip.schema.library import read_built_in_text
from neurochip.schema.loader import load_protocol, read_document
from neurochip.schema.parser import parse_protocol


def test_cli_prints_utf8_under_legacy_code_page(tmp_path):
    name = "[red]40 \N{GREEK SMALL LETTER MU}A <b>é</b>"
    text = read_built_in_text("quick-conditioning").replace("phases.explore", f'phases."{name}"')
    (tmp_path / "réglage 1.toml").write_text(text, "utf-8")
    home = dict.fromkeys(("HOME", "USERPROFILE"), str(tmp_path))
    output = subprocess.check_output(
        [sys.executable, "-m", "neurochip", "check", "~/réglage 1.toml"],
        env=os.environ | home | {"PYTHONIOENCODING": "cp1252"},
    )
    assert name in output.decode("utf-8")


@pytest.mark.parametrize("name", ["auto", "none", "_late", "two\nlines", " "])
def test_parser_rejects_reserved_or_malformed_name(name):
    document = read_document("quick-conditioning")
    document["chip"]["events"][name] = {"input": "unit"}
    document["chip"]["stimuli"]["conditioning"]["trigger"] = name
    with pytest.raises(SettingError, match=r"chip\.events = .*name"):
        parse_protocol(document)


def test_loader_rejects_directory(tmp_path):
    with pytest.raises(InputError, match="is a directory"):
        load_protocol(tmp_path)
