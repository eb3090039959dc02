"""Detect the format of a path, and dispatch to its reader."""

import contextlib
import importlib
import io
import logging
import re
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from neurochip.common.errors import InputError, NeurochipError
from neurochip.io.base.contract import ReadOptions
from neurochip.io.base.names import format_names
from neurochip.io.table import TABLE_SUFFIXES
from neurochip.io.table.spike2 import is_channel_export, is_spreadsheet_header

type Content = Literal["sources", "trains"]

RAW_SUFFIXES = (".dat", ".bin", ".raw", ".i16")
MAX_SEARCH_DEPTH = 5
_TABLE_READERS = "voltage.arrays:read_table", "spikes.arrays:read_table"


@dataclass(frozen=True)
class FileFormat:
    """A format, and its readers as `module:function` under `neurochip.io`, imported on use."""

    name: str
    sources: str | None
    trains: str | None
    file_pattern: str
    """A regular expression for the whole name of a file, in lower case."""
    accepts_file: Callable[[Path], bool] = lambda path: True
    marker_pattern: str | None = None
    """A regular expression for the files that identify a session below a directory."""
    get_session_path: Callable[[Path], Path] = lambda marker: marker
    has_clock: bool = True
    """False if the format does not define the unit and origin of its times."""
    has_signals_and_trains: bool = True
    """False if a file holds either signals or trains."""
    is_case_sensitive: bool = False
    """True if the reader cannot open a file whose suffix is in upper case."""


def _create_vendor_format(name: str, module: str, *patterns: Any, **fields: Any) -> FileFormat:
    readers = f"vendors.{module}:read_sources", f"vendors.{module}:read_trains"
    return FileFormat(name, *readers, *patterns, **fields)


def _create_suffix_pattern(suffixes: tuple[str, ...]) -> str:
    return f".*(?:{'|'.join(map(re.escape, suffixes))})"


def _has_sibling(path: Path, *names: str) -> bool:
    return any(path.with_name(name).is_file() for name in names)


def _is_neuralynx_file(path: Path) -> bool:
    with path.open("rb") as file:
        return path.suffix.lower() != ".nev" or file.read(8) not in (b"NEURALEV", b"BREVENTS")


def _get_blackrock_session(marker: Path) -> Path:
    """Return the `.nev` or the only `.nsX`; for several `.nsX`, the path of the absent `.nev`."""
    paths = [marker.with_suffix(f".ns{number}") for number in range(1, 7)]
    paths = [path for path in (marker.with_suffix(".nev"), *paths) if path.exists()]
    return paths[0] if len(paths) == 1 else marker.with_suffix(".nev")


def _is_spike2_text(path: Path) -> bool:
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        names = re.findall(r'"([^"]*)"', file.readline(4096))
    return is_channel_export(path) or (bool(names) and is_spreadsheet_header(names))


def find_open_ephys_recording(path: Path) -> Path | None:
    """Return the directory at or above `path` that holds `structure.oebin`."""
    for directory in [path.absolute(), *path.absolute().parents][:5]:
        if (directory / "structure.oebin").is_file():
            return directory
    return None


RAW = FileFormat(
    "raw binary",
    "voltage.arrays:read_raw",
    None,
    _create_suffix_pattern(RAW_SUFFIXES),
    has_clock=False,
)
PHY = FileFormat(
    "Phy",
    None,
    "spikes.phy:read_trains",
    r"spike_(times|clusters|templates)\.npy|params\.py|cluster_\w+\.(tsv|csv)",
    lambda path: (
        _has_sibling(path, "spike_times.npy")
        and _has_sibling(path, "spike_clusters.npy", "spike_templates.npy", "params.py")
    ),
    marker_pattern=r"spike_times\.npy",
    get_session_path=lambda marker: marker.parent,
    has_clock=False,
    has_signals_and_trains=False,
)
OPEN_EPHYS_BINARY = _create_vendor_format(
    "Open Ephys binary",
    "open_ephys_binary",
    r"structure\.oebin|continuous\.dat|sync_messages\.txt"
    r"|(timestamps|sample_numbers|(channel_)?states|channels|full_words|text)\.npy",
    lambda path: find_open_ephys_recording(path) is not None,
    marker_pattern=r"structure\.oebin",
    get_session_path=lambda marker: marker.parent.parent.parent,
)
OTHER_NEO_FORMAT = _create_vendor_format("recording", "other", ".*")

# The first format that accepts a file reads it.
FORMATS = (
    FileFormat(
        "neurochip run",
        "voltage.run:read_sources",
        "spikes.run:read_trains",
        r"header\.json",
        lambda path: _has_sibling(path, "progress.bin"),
        marker_pattern=r"header\.json",
        get_session_path=lambda marker: marker.parent.parent,
    ),
    PHY,
    OPEN_EPHYS_BINARY,
    _create_vendor_format(
        "legacy Open Ephys",
        "open_ephys_legacy",
        r".*\.(continuous|events|spikes|openephys|timestamps)",
        marker_pattern=r".*\.continuous",
        get_session_path=lambda marker: marker.parent,
        is_case_sensitive=True,
    ),
    _create_vendor_format(
        "Intan",
        "intan",
        r".*\.(rhd|rhs|dat)",
        lambda path: (
            path.suffix.lower() != ".dat"
            or (_has_sibling(path, "info.rhd", "info.rhs") and _has_sibling(path, "time.dat"))
        ),
        marker_pattern=r".*\.rh[ds]",
        get_session_path=lambda marker: (
            marker.parent if re.fullmatch(r".*_\d{6}_\d{6}", marker.stem) else marker
        ),
        is_case_sensitive=True,
    ),
    _create_vendor_format(
        "SpikeGLX",
        "spikeglx",
        r".*\.(meta|bin)",
        lambda path: _has_sibling(path, f"{path.stem}.meta"),
        marker_pattern=r".*\.meta",
        get_session_path=lambda marker: marker.parents[
            bool(re.search(r"_imec\d+$", marker.parent.name))
        ],
    ),
    _create_vendor_format(
        "Neuralynx",
        "neuralynx",
        r".*\.(ncs|nev|nse|ntt|nvt)",
        _is_neuralynx_file,
        marker_pattern=r".*\.(ncs|nev|nse|ntt)",
        get_session_path=lambda marker: marker.parent,
    ),
    _create_vendor_format(
        "Blackrock",
        "blackrock",
        r".*\.(ns[1-6]|nev|ccf|sif)",
        lambda path: path.suffix.lower() != ".nev" or not _is_neuralynx_file(path),
        marker_pattern=r".*\.(ns[1-6]|nev)",
        get_session_path=_get_blackrock_session,
        is_case_sensitive=True,
    ),
    _create_vendor_format(
        "TDT",
        "tdt",
        r".*\.(tsq|tev|tbk|tdx|tin|tnt|sev)|storeslisting\.txt",
        marker_pattern=r".*\.tsq",
        get_session_path=lambda marker: marker.parent.parent,
        is_case_sensitive=True,
    ),
    _create_vendor_format("Spike2", "spike2", r".*\.smr", marker_pattern=r".*\.smr"),
    _create_vendor_format("Plexon", "plexon", r".*\.pl[x2]", marker_pattern=r".*\.pl[x2]"),
    _create_vendor_format("ABF", "axon", r".*\.abf", marker_pattern=r".*\.abf"),
    _create_vendor_format("EDF", "edf", r".*\.edf", marker_pattern=r".*\.edf"),
    FileFormat("NWB", "voltage.nwb:read_sources", "spikes.nwb:read_trains", r".*\.nwb"),
    FileFormat(
        "MAT or NPZ",
        "voltage.variables:read_sources",
        "spikes.variables:read_trains",
        r".*\.(mat|npz)",
        has_clock=False,
    ),
    FileFormat(
        "NumPy",
        "voltage.arrays:read_npy",
        "spikes.arrays:read_npy",
        r".*\.npy",
        has_clock=False,
        has_signals_and_trains=False,
    ),
    FileFormat("WAV", "voltage.arrays:read_wav", None, r".*\.wav", has_clock=False),
    FileFormat("Spike2 text", *_TABLE_READERS, r".*\.(txt|csv|tsv)", _is_spike2_text),
    FileFormat(
        "table",
        *_TABLE_READERS,
        _create_suffix_pattern(TABLE_SUFFIXES) + r"|[^.]*",
        has_clock=False,
        has_signals_and_trains=False,
    ),
    RAW,
)

_MISSING_CONTENT_MESSAGES = {
    "sources": "holds no continuous signal (spike times alone are not voltage): give the file "
    "with the raw recording",
    "trains": "holds no spike or event times; give the spikes' file first",
}


def create_missing_content_error(path: Path, content: Content) -> InputError:
    return InputError(f"'{path}' {_MISSING_CONTENT_MESSAGES[content]}")


def find_format(path: Path, content: Content) -> tuple[FileFormat, Path]:
    """Return the format of `path`, and the file or directory to pass to its reader."""
    if not path.exists():
        raise InputError(f"'{path}' does not exist")
    if path.is_dir():
        return _find_session(path, content)
    if path.stat().st_size == 0:
        raise InputError(f"'{path}' is empty")
    if re.fullmatch(r"settings(_\d+)?\.xml", path.name):  # Open Ephys, in either format
        return _find_session(path.parent, content)
    for file_format in FORMATS:
        if _matches_file(file_format, file_format.file_pattern, path):
            return file_format, path
    return OTHER_NEO_FORMAT, path


def read_content(path: Path, content: Content, options: ReadOptions) -> list[Any]:
    """Return the `Source` or `Train` objects of `path`."""
    file_format, reader_path = find_format(path, content)
    if options.channel_count is not None or options.dtype is not None:
        if path.is_dir() or path.suffix.lower() not in RAW_SUFFIXES:
            raise InputError(
                f"--channels and --dtype describe a raw binary file ({', '.join(RAW_SUFFIXES)}); "
                f"to choose among the channels of '{path}', use --signal"
            )
        file_format = RAW
    reader = getattr(file_format, content)
    if reader is None:
        raise create_missing_content_error(path, content)
    if file_format.is_case_sensitive:
        _check_suffix_case(path, file_format)
    module_name, function_name = reader.split(":")
    read = getattr(importlib.import_module(f"neurochip.io.{module_name}"), function_name)
    with wrap_reader_errors(path, file_format.name), _silence_libraries():
        return list(read(reader_path, options))


def _check_suffix_case(path: Path, file_format: FileFormat) -> None:
    """Raise for an upper-case suffix in the session `path`, unless the file system ignores case."""
    for file in iter_files(path) if path.is_dir() else [path]:
        if file.suffix.isupper() and _matches_file(file_format, file_format.marker_pattern, file):
            lower_case = file.with_suffix(file.suffix.lower())
            if not (lower_case.exists() and lower_case.samefile(file)):
                raise InputError(
                    f"the {file_format.name} reader cannot open the upper-case suffix of '{file}'; "
                    f"rename it to '{lower_case.name}', and restore the case of the other "
                    "suffixes in its session"
                )


@contextlib.contextmanager
def wrap_reader_errors(path: Path, format_name: str) -> Iterator[None]:
    """Convert the exceptions that libraries raise on a damaged file into one `InputError`."""
    try:
        yield
    except NeurochipError, PermissionError, MemoryError:
        raise
    except Exception as error:
        cause = (str(error).strip() or type(error).__name__).splitlines()[0][:300]
        raise InputError(
            f"'{path}' is damaged, or is not a readable {format_name} file ({cause})"
        ) from None


@contextlib.contextmanager
def _silence_libraries() -> Iterator[None]:
    logger = logging.getLogger("neo")
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(io.StringIO()):
            yield
    finally:
        logger.setLevel(level)


def _matches_file(file_format: FileFormat, pattern: str | None, path: Path) -> bool:
    is_match = pattern is not None and re.fullmatch(pattern, path.name.lower(), re.DOTALL)
    return bool(is_match) and file_format.accepts_file(path)


def iter_files(directory: Path) -> Iterator[Path]:
    """Yield the files that are not hidden, down to `MAX_SEARCH_DEPTH` directories below."""
    for parent, directory_names, file_names in directory.walk(follow_symlinks=True):
        is_deepest = len(parent.parts) - len(directory.parts) >= MAX_SEARCH_DEPTH
        directory_names[:] = sorted(n for n in directory_names if n[0] != "." and not is_deepest)
        yield from (parent / name for name in sorted(file_names) if name[0] != ".")


def _find_session(directory: Path, content: Content) -> tuple[FileFormat, Path]:
    """Return the only session in `directory`, or else below it. Raise if there are several."""
    root = directory.resolve()
    markers = [
        (file_format, path)
        for path in iter_files(root)
        for file_format in FORMATS
        if _matches_file(file_format, file_format.marker_pattern, path)
    ]
    # Sorter output is often in or below the session that it was sorted from.
    if content == "trains" and (PHY, root / "spike_times.npy") in markers:
        return PHY, directory
    markers = [marker for marker in markers if marker[0] is not PHY] or markers
    markers = [marker for marker in markers if marker[1].parent == root] or markers
    sessions = {}
    for file_format, marker in markers:
        session = file_format.get_session_path(marker)
        relative = session.relative_to(root) if session.is_relative_to(root) else Path()
        sessions[file_format.name, relative] = file_format, directory / relative
    if len(sessions) > 1:
        names = format_names(str(path) if path.name else f"{name} files" for name, path in sessions)
        raise InputError(f"'{directory}' holds several recordings; give one of {names}")
    if not sessions and find_open_ephys_recording(directory):
        return OPEN_EPHYS_BINARY, directory
    return next(iter(sessions.values()), (OTHER_NEO_FORMAT, directory))
