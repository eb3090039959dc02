"""Finds the files of a user's code, to identify a run and to send them to a sweep's workers."""

import ast
import contextlib
import hashlib
import importlib.util
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from neurochip.common.errors import InputError
from neurochip.common.source_digest import compute_source_digest

MAX_SENT_BYTES = 100_000_000


@dataclass(frozen=True)
class CodeFiles:
    """The source and data files of one user function."""

    reference: str  # `file.py:function` or `module:function`
    directory: Path = Path()
    digests: dict[str, str] = field(default_factory=dict)  # by path relative to `directory`
    named_paths: tuple[Path, ...] = ()  # the data files that the source or its arguments name

    @property
    def is_script(self) -> bool:
        """Whether `reference` names a file, not a module that each worker must have installed."""
        return self.reference.rpartition(":")[0].endswith(".py")

    @property
    def data_digests(self) -> dict[str, str]:
        return {name: digest for name, digest in self.digests.items() if not name.endswith(".py")}

    def get_reference_in(self, directory: Path) -> str:
        """Return `reference` for a copy of its file in `directory`."""
        return str(directory / Path(self.reference).name) if self.is_script else self.reference

    def list_changed_files(self, stored_digests: dict[str, str]) -> list[str]:
        """Return the names in `stored_digests` whose files are missing or have changed."""

        def is_unchanged(path: Path, digest: str) -> bool:
            # Release 0.1.0 stored the digest of a module's bytes.
            functions = _compute_file_digest, _compute_bytes_digest
            return path.is_file() and any(digest == function(path) for function in functions)

        items = stored_digests.items()
        return [name for name, digest in items if not is_unchanged(self.directory / name, digest)]

    def read_contents(self, input_files: Iterable[str] = ()) -> dict[str, bytes]:
        """Return the bytes of the code, its named data and `input_files` within `directory`."""
        data_paths = [*self.named_paths, *map(Path, input_files)]
        names = [*self.digests, *(_get_relative_name(path, self.directory) for path in data_paths)]
        paths = {name: self.directory / name for name in filter(_is_inside_directory, names)}
        paths = {name: path for name, path in paths.items() if path.is_file()}
        if sum(path.stat().st_size for path in paths.values()) > MAX_SENT_BYTES:
            raise InputError(
                f"Your files ({', '.join(paths)}) are over 100 MB, the limit for "
                "transfer to workers. Keep large data on each worker, under one absolute path."
            )
        return {name: path.read_bytes() for name, path in paths.items()}


def collect_code_files(
    reference: str, arguments: Iterable[Any] = (), digest_data: bool = False
) -> CodeFiles:
    """Return a function's file, the sibling modules that it imports, and the files they name.

    For a module in a package, these include all modules of that package that it imports.
    `digest_data` adds the named data files to `digests`. A builder does not need that, since its
    network has a digest.
    """
    source = reference.rpartition(":")[0]
    package_depth = 0
    if not source.endswith(".py"):
        package_depth = source.count(".")
        with contextlib.suppress(ImportError, ValueError):  # loading it reports the error
            source = getattr(importlib.util.find_spec(source), "origin", None) or ""
        package_depth += Path(source).name == "__init__.py"
    if not Path(source).is_file():
        return CodeFiles(reference)
    directory = Path(source).parent.resolve()
    package = [None, directory, *directory.parents][package_depth]  # top-level directory
    digests: dict[str, str] = {}
    named_paths: dict[Path, None] = {}
    candidates, bases = [directory / Path(source).name], (directory, Path.cwd())
    candidates += [base / text for text in _iter_strings(arguments) for base in bases]
    for path in candidates:
        with contextlib.suppress(OSError, ValueError, SyntaxError):  # most strings are not paths
            name = _get_relative_name(path, directory, package)
            if name in digests or not path.is_file():
                continue
            if path.suffix == ".py" or digest_data:
                digests[name] = _compute_file_digest(path)
            if path.suffix != ".py":
                named_paths[path] = None
            elif path.is_relative_to(package or directory) and ".." not in path.parts:
                candidates += _iter_referenced_paths(path, directory, package)
    return CodeFiles(reference, directory, digests, tuple(named_paths))


def _get_relative_name(path: Path, directory: Path, package: Path | None = None) -> str:
    is_local = path.is_relative_to(package or directory)
    return (path.relative_to(directory, walk_up=True) if is_local else path).as_posix()


def _iter_strings(values: Iterable[Any]) -> Iterator[str]:
    for value in values:
        if isinstance(value, str):
            yield value
        elif isinstance(value, list | dict):
            yield from _iter_strings(value.values() if isinstance(value, dict) else value)


def _is_inside_directory(name: str) -> bool:
    return not Path(name).is_absolute() and ".." not in Path(name).parts


def _iter_referenced_paths(module: Path, directory: Path, package: Path | None) -> Iterator[Path]:
    for node in ast.walk(ast.parse(module.read_bytes())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            level = getattr(node, "level", 0)
            prefix = (getattr(node, "module", None) or "").split(".")
            for alias in node.names:
                parts = list(filter(None, [*prefix, *alias.name.split(".")]))
                path = module.parents[level - 1] if level else directory
                if not level and package and parts[0] == package.name:
                    path = package.parent
                for part in parts:
                    path /= part
                    yield from (path.with_suffix(".py"), path / "__init__.py")
        elif parts := _list_path_parts(node):
            yield from (base.joinpath(*parts) for base in (directory, module.parent, Path.cwd()))


def _list_path_parts(node: ast.AST) -> list[str]:
    """Return the strings in `"w.npy"`, `root / "data" / "w.npy"` or `join(root, "w.npy")`."""
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Div):
        return _list_path_parts(node.left) + _list_path_parts(node.right)
    if isinstance(node, ast.Call):
        return [part for argument in node.args for part in _list_path_parts(argument)]
    return [node.value] if isinstance(node, ast.Constant) and isinstance(node.value, str) else []


def _compute_file_digest(path: Path) -> str:
    if path.suffix == ".py":
        return compute_source_digest(path.read_bytes())
    return _compute_bytes_digest(path)


def _compute_bytes_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
