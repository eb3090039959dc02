"""bootstrap.py's choice of interpreter, with shell scripts in the place of Pythons."""

import importlib.util
import os
import shutil
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
# It reports its version, copies itself for `-m venv`, and has no Brian2 wheel after 3.14.
FAKE_PYTHON = """#!/bin/sh
PATH=/usr/bin:/bin
case "$*" in
  -c*) echo 3 {minor};;
  "-m venv --clear"*) rm -rf "$4"; mkdir -p "$4/bin"; cp "$0" "$4/bin/python";;
  *--only-binary*) echo "pip's long message" >&2; exit 1;;
  "-m neurochip"*) exit {minor};;
esac
"""

pytestmark = pytest.mark.skipif(os.name == "nt", reason="the fake interpreters are shell scripts")


def write_python(path, minor):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(FAKE_PYTHON.format(minor=minor))
    path.chmod(0o755)
    return str(path)


@pytest.fixture
def run_bootstrap(tmp_path, monkeypatch):
    """Start bootstrap.py with Python 3.`minor`; return the minor version that ran neurochip."""
    for name in ("bootstrap.py", "pyproject.toml", ".python-version"):
        shutil.copy(ROOT / name, tmp_path)
    specification = importlib.util.spec_from_file_location("bootstrap", tmp_path / "bootstrap.py")
    bootstrap = importlib.util.module_from_spec(specification)
    specification.loader.exec_module(bootstrap)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))

    def run_with_python(minor, on_path=()):
        monkeypatch.setattr(sys, "executable", write_python(tmp_path / "launcher", minor))
        for other_minor in on_path:
            write_python(tmp_path / "bin" / f"python3.{other_minor}", other_minor)
        return bootstrap.main(["protocols"])

    return run_with_python


@pytest.mark.parametrize("minor", [11, 14, 15])
def test_any_python_selects_3_14(run_bootstrap, minor):
    assert run_bootstrap(minor, on_path=[14, 15]) == 14


@pytest.mark.parametrize("minor", [11, 15])
def test_3_15_is_used_with_compiler(run_bootstrap, tmp_path, minor):
    write_python(tmp_path / "bin" / "g++", 0)
    assert run_bootstrap(minor, on_path=[15]) == 15


def test_3_15_without_compiler_gives_one_message_whose_hint_works(run_bootstrap, capfd):
    with pytest.raises(SystemExit, match=r"no C compiler.*Install Python 3\.14"):
        run_bootstrap(15)
    assert capfd.readouterr().err == ""
    assert run_bootstrap(15, on_path=[14]) == 14


def test_older_environment_is_rebuilt_only_if_replacement_exists(run_bootstrap, tmp_path):
    write_python(tmp_path / ".venv" / "bin" / "python", 13)
    old_stamp = tmp_path / ".venv" / "installed.toml"
    old_stamp.write_text("an earlier pyproject.toml")
    with pytest.raises(SystemExit, match=r"needs Python 3\.14"):
        run_bootstrap(13)
    assert old_stamp.exists()
    assert run_bootstrap(13, on_path=[14]) == 14


def test_current_environment_is_kept(run_bootstrap, tmp_path):
    write_python(tmp_path / ".venv" / "bin" / "python", 14)
    (user_package := tmp_path / ".venv" / "package").touch()
    assert run_bootstrap(15) == 14
    assert user_package.exists()
