"""Corrupt generated source in the cache causes a recompile, not an error."""

import linecache

import pytest

from neurochip.engine.codegen import kernels

SOURCE = "def twice(x):\n    return (2 *\n        x)\n"


def raise_permission_error(path, content):
    raise PermissionError("read-only")


@pytest.mark.parametrize("is_read_only", [False, True])
def test_compile_recovers_from_corrupt_cache(tmp_path, monkeypatch, is_read_only):
    monkeypatch.setenv("NEUROCHIP_CACHE", str(tmp_path))
    compile_uncached = kernels._compile_source.__wrapped__
    compile_uncached(SOURCE, 1)
    (path,) = tmp_path.glob("generated/*.py")
    original = path.read_bytes()
    path.write_bytes(original[:30])
    for stored in tmp_path.glob("kernels/*"):
        stored.write_bytes(b"")
    if is_read_only:
        monkeypatch.setattr(kernels, "write_atomically", raise_permission_error)
    linecache.clearcache()  # as in a new process
    compiled = compile_uncached(SOURCE, 1)
    assert kernels.get_native_address(compiled)
    assert path.read_bytes() == (original[:30] if is_read_only else original)
