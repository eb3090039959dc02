"""Atomic writes and publication, under errors and concurrent writers."""

import errno
import os
import stat
import subprocess
import sys
from pathlib import Path

import pytest

from neurochip import NeurochipError
from neurochip.common.atomic import is_unused, publish_atomically, write_atomically


def list_tree(directory):
    return sorted(path.relative_to(directory).as_posix() for path in directory.rglob("*"))


def publish_tables(target, error=None):
    with publish_atomically(target) as temporary_path:
        temporary_path.mkdir(exist_ok=True)
        for name in ("a.csv", "b.csv"):
            (temporary_path / name).write_text(name)
        if error:
            raise error


@pytest.mark.skipif(os.name != "posix", reason="Windows cannot fsync a directory")
@pytest.mark.parametrize("is_published", [False, True])
def test_file_is_synced_before_rename_and_directory_after(tmp_path, monkeypatch, is_published):
    path, calls = tmp_path / "result", []

    def record_fsync(descriptor):
        status = os.fstat(descriptor)
        calls.append(
            ("directory" if stat.S_ISDIR(status.st_mode) else status.st_size, path.exists())
        )

    monkeypatch.setattr(os, "fsync", record_fsync)
    if is_published:
        with publish_atomically(path) as temporary_path:
            temporary_path.write_bytes(b"12345")
    else:
        write_atomically(path, b"12345")
    assert calls == [(5, False), ("directory", True)]
    assert list_tree(tmp_path) == ["result"]


@pytest.mark.parametrize("exists", [False, True])
def test_directory_publication_is_atomic(tmp_path, exists):
    target = tmp_path / "out"
    if exists:
        target.mkdir()
    with pytest.raises(KeyboardInterrupt):
        publish_tables(target, KeyboardInterrupt())
    with pytest.raises(NeurochipError, match=r"disk is full.*out' was not written"):
        publish_tables(target, OSError(errno.ENOSPC, "No space left on device"))
    assert list_tree(tmp_path) == ["out"] * exists
    publish_tables(target)
    assert list_tree(tmp_path) == ["out", "out/a.csv", "out/b.csv"]
    with pytest.raises(NeurochipError, match="already holds something"):
        publish_tables(target)


def test_interrupt_between_renames_is_rolled_back(tmp_path, monkeypatch):
    rename = Path.rename

    def interrupt_second_rename(source, target):
        if target == tmp_path / "b.csv":
            raise KeyboardInterrupt
        return rename(source, target)

    monkeypatch.setattr(Path, "rename", interrupt_second_rename)
    with pytest.raises(KeyboardInterrupt):
        publish_tables(tmp_path)
    assert list_tree(tmp_path) == []


def test_concurrent_writer_is_rejected(tmp_path):
    target = tmp_path / "out"
    with publish_atomically(target) as temporary_path:
        temporary_path.write_text("first")
        with pytest.raises(NeurochipError, match="being written by another command"):
            publish_tables(target)
    assert (list_tree(tmp_path), target.read_text()) == (["out"], "first")


def test_concurrently_created_file_is_not_overwritten(tmp_path):
    target = tmp_path / "out"
    with pytest.raises(NeurochipError, match="never overwritten"), publish_atomically(target):
        target.write_text("first")
    assert (list_tree(tmp_path), target.read_text()) == (["out"], "first")


def test_next_writer_removes_output_of_killed_writer(tmp_path):
    script = (
        "import os, pathlib, sys; from neurochip.common.atomic import publish_atomically\n"
        "with publish_atomically(pathlib.Path(sys.argv[1])) as path:\n"
        "    (path / 'partial.csv').write_text('1'); os._exit(0)"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path], check=True)
    assert list_tree(tmp_path)
    assert is_unused(tmp_path)
    publish_tables(tmp_path)
    assert list_tree(tmp_path) == ["a.csv", "b.csv"]
