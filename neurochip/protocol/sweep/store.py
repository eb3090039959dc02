"""Stores a sweep's finished runs in one SQLite file, each in one transaction."""

import json
import logging
import sqlite3
import zlib
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from types import MappingProxyType
from typing import Any, NamedTuple

from neurochip.common.errors import InputError, SettingError
from neurochip.experiment.provenance import CodeIdentity, get_code_identity
from neurochip.protocol.sweep.job import JobResult
from neurochip.protocol.sweep.networks import NetworkRegistry
from neurochip.protocol.sweep.plan import RunKey, SweepPlan, SweepPoint
from neurochip.protocol.sweep.values import format_value, map_levels
from neurochip.schema.document import to_document
from neurochip.schema.parser import parse_protocol
from neurochip.tissue.model import NetworkIdentity

DATABASE_NAME = "sweep.sqlite"
# `points.version` is a CodeIdentity as JSON. Release 0.1.0 stored its version number there.
_SCHEMA = """
PRAGMA locking_mode = EXCLUSIVE;
BEGIN EXCLUSIVE;
CREATE TABLE IF NOT EXISTS points (point PRIMARY KEY, varied, identity, engine, version);
CREATE TABLE IF NOT EXISTS runs (
    point, seed, control, metrics, build, pulses, PRIMARY KEY (point, seed, control)
);
COMMIT;
"""
# Created with its first row, so that opening never modifies a file of release 0.1.0.
_DETAILS_TABLE = """CREATE TABLE IF NOT EXISTS run_details (
    point, seed, control, null_reasons, network, crc32, PRIMARY KEY (point, seed, control)
)"""


class _Row(NamedTuple):
    """A run's columns in the three tables, except `pulses`, whose archive has its own checksum.

    Stored checksums cover its `repr`, so neither the class nor a field can be renamed.
    """

    point: str
    seed: int
    control: str
    varied: str
    identity: str
    engine: str
    version: str
    metrics: str
    build: str
    null_reasons: str | None = None
    network: str | None = None
    crc32: int | None = None


class FinishedRun(NamedTuple):
    """The varied values and the results of a stored run."""

    values: dict[str, Any]
    metrics: dict[str, float]
    build: str  # the label of the code that produced it
    null_reasons: Mapping[str, str] = MappingProxyType({})


class RunStore:
    """The runs of the plan's protocol and varied keys, possibly at other values.

    A point's digest changes when a settings class gains a key, so stored points are matched to the
    plan's by their settings. `finished` uses the plan's digests; stored rows keep their own.
    """

    def __init__(self, database: sqlite3.Connection, directory: Path, plan: SweepPlan) -> None:
        self._database, self._directory, self._plan = database, directory, plan
        self.code_difference: str | None = None  # between the stored runs and this process
        self._stored_digests: dict[str, str] = {}  # by the plan's digest
        self._settings: dict[str, tuple[str, str, str, str]] = {}  # the `points` rows
        self._networks: list[tuple[SweepPoint, int, NetworkIdentity]] = []
        self.finished: dict[RunKey, FinishedRun] = {}
        # Each point with the plan's digest, by the stored digest.
        points: dict[str, tuple[SweepPoint, str]] = {}
        for row in _read_intact_rows(database, directory):
            values = json.loads(row.varied)
            if row.point not in points:
                point = self._match_point(row.point, values, json.loads(row.identity), row.engine)
                points[row.point] = point, point.compute_digest()
                self._stored_digests[points[row.point][1]] = row.point
                self._settings[row.point] = row.varied, row.identity, row.engine, row.version
                difference = _parse_code_identity(row.version).find_difference(get_code_identity())
                self.code_difference = self.code_difference or difference
            point, digest = points[row.point]
            self.finished[RunKey(digest, row.seed, row.control)] = FinishedRun(
                values, json.loads(row.metrics), row.build, json.loads(row.null_reasons or "{}")
            )
            if network := json.loads(row.network or "null"):
                self._networks.append((point, row.seed, NetworkIdentity(*network)))
        self._check_spellings({digest: point for point, digest in points.values()})

    def check_can_add(self, run_count: int) -> None:
        """Raise if `run_count` runs would be added to those of other code."""
        if run_count and self.code_difference:
            raise InputError(
                f"'{self._directory}' holds runs made by other code ({self.code_difference}), and "
                f"lacks {run_count:,} of the runs requested. Results are never mixed, so give "
                "--out a new directory, or request only runs that it holds to get its table."
            )

    def check_networks(self, registry: NetworkRegistry) -> None:
        """Add the stored networks to `registry`, and raise if a builder gives other ones."""
        if self.code_difference:  # other code has other digests, and adds no run
            return
        for point, seed, network in self._networks:
            registry.add_identity(point, seed, network)
        if difference := registry.find_change(only_modified=False):
            raise self._create_mismatch_error(difference)

    def add_run(self, run: RunKey, result: JobResult) -> None:
        point, code = self._plan.points[run.point], get_code_identity()
        digest = self._stored_digests.get(run.point, run.point)
        key = digest, run.seed, run.control
        if digest not in self._settings:
            values, identity = json.dumps(point.values), json.dumps(point.compute_identity())
            self._settings[digest] = values, identity, self._plan.engine, json.dumps(code._asdict())
        settings, build = self._settings[digest], code.format_label()
        results = json.dumps(result.metrics), build
        details = json.dumps(result.null_reasons), json.dumps(result.network_identity)
        checksum = _compute_checksum(_Row(*key, *settings, *results, *details))
        with self._database:
            self._replace_row("points", digest, *settings)
            self._replace_row("runs", *key, *results, result.pulses)
            self._database.execute(_DETAILS_TABLE)
            self._replace_row("run_details", *key, *details, checksum)
        self.finished[run] = FinishedRun(point.values, result.metrics, build, result.null_reasons)

    def _replace_row(self, table: str, *values: Any) -> None:
        placeholders = ", ".join("?" * len(values))
        self._database.execute(f"REPLACE INTO {table} VALUES ({placeholders})", values)

    def read_pulses(self, run: RunKey) -> bytes:
        query = "SELECT pulses FROM runs WHERE point = ? AND seed = ? AND control = ?"
        digest = self._stored_digests.get(run.point, run.point)
        return self._database.execute(query, (digest, run.seed, run.control)).fetchone()[0]

    def _check_spellings(self, stored: dict[str, SweepPoint]) -> None:
        """Raise if a new point would duplicate the table rows of a `stored` one.

        A builder's arguments keep their spelling, so 2 and 2.0 are different points.
        """
        plan = self._plan
        points = stored | plan.points  # the stored ones come first
        levels = {
            path: map_levels(format_value(point.values[path]) for point in points.values())
            for path in plan.keys
        }
        first_points: dict[tuple[str, ...], SweepPoint] = {}
        for digest, point in points.items():
            key = tuple(levels[path][format_value(point.values[path])] for path in plan.keys)
            first = first_points.setdefault(key, point)
            if first is not point and digest not in stored:
                old, new = plan.describe_values(first.values), plan.describe_values(point.values)
                raise InputError(
                    f"'{self._directory}' holds runs at {old}. Spell {new} in the same way, to "
                    "avoid duplicate rows."
                )

    def _match_point(
        self, digest: str, values: dict[str, Any], identity: dict[str, Any], engine: str
    ) -> SweepPoint:
        """Return the plan's point for a stored one, or raise InputError with the difference."""
        plan = self._plan
        if set(values) != set(plan.keys):
            raise self._create_mismatch_error(f"it varies {', '.join(values) or 'nothing'}")
        if engine != plan.engine:
            raise self._create_mismatch_error(f"it was run on the {engine} engine")
        if digest in plan.points:
            return plan.points[digest]
        try:
            point = plan.create_point({path: values[path] for path in plan.keys})
            difference = _find_point_difference(identity, point)
        except SettingError as error:
            difference = f"its values do not fit this one ({error})"
        if difference:
            raise self._create_mismatch_error(difference)
        return point

    def _create_mismatch_error(self, difference: str) -> InputError:
        return InputError(
            f"'{self._directory}' holds a different sweep: {difference}. Results are never mixed "
            "or overwritten, so give --out a new directory."
        )


@contextmanager
def open_store(directory: Path, plan: SweepPlan) -> Iterator[RunStore]:
    """Yield the locked store of `directory`. The lock ends with the process, even in a crash."""
    try:
        with closing(sqlite3.connect(directory / DATABASE_NAME, timeout=0)) as database:
            try:
                database.executescript(_SCHEMA)
                store = RunStore(database, directory, plan)
            except (ValueError, TypeError, KeyError, AttributeError) as error:
                if isinstance(error, InputError):
                    raise
                raise sqlite3.DatabaseError(f"it is damaged ({error})") from None
            yield store
    except sqlite3.DatabaseError as error:
        if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY:
            raise InputError(f"Another sweep is running in '{directory}'") from None
        raise InputError(f"'{directory / DATABASE_NAME}' cannot be used: {error}") from None


def _read_intact_rows(database: sqlite3.Connection, directory: Path) -> Iterator[_Row]:
    """Yield the runs in order of insertion, and warn of those that fail their checksum."""
    if database.execute("PRAGMA integrity_check(1)").fetchone() != ("ok",):
        raise sqlite3.DatabaseError("it is damaged (SQLite's integrity check fails)")
    has_details = database.execute("PRAGMA table_info(run_details)").fetchall()
    columns = ", ".join(_Row._fields if has_details else _Row._fields[:-3])
    tables = "runs LEFT JOIN points USING (point)"
    tables += " LEFT JOIN run_details USING (point, seed, control)" if has_details else ""
    damaged_count = 0
    for values in database.execute(f"SELECT {columns} FROM {tables} ORDER BY runs.rowid"):
        row = _Row(*values)
        if has_details and row.crc32 != _compute_checksum(row):
            damaged_count += 1
        else:
            yield row
    if damaged_count:
        logging.getLogger(__name__).warning(
            f"'{directory / DATABASE_NAME}' is damaged: {damaged_count:,} of its runs fail "
            "their checksum. They are excluded, and those that are requested are run again."
        )


def _compute_checksum(row: _Row) -> int:
    return zlib.crc32(repr(row._replace(crc32=None)).encode())


def _parse_code_identity(text: str) -> CodeIdentity:
    if text.startswith("{"):
        return CodeIdentity(**json.loads(text))
    return CodeIdentity({"neurochip": text}, {})


def _find_point_difference(stored: dict[str, Any], point: SweepPoint) -> str | None:
    stored_files, current = stored.pop("files"), point.compute_identity()
    del current["files"]
    # Parsing fills in the default of each key that was added after the point was stored.
    loaded = json.loads(json.dumps(to_document(parse_protocol(stored))))
    if difference := _find_first_difference({key: loaded[key] for key in current}, current):
        return difference
    for key, digests in stored_files.items():
        for name in point.files[key].list_changed_files(digests):
            return f"your file '{name}' has changed"
    return None


def _find_first_difference(stored: Any, current: Any, path: tuple[str, ...] = ()) -> str | None:
    if json.dumps(stored) == json.dumps(current):
        return None
    if not (isinstance(stored, dict) and isinstance(current, dict)):
        return f"{'.'.join(path)} was {stored!r}, and is now {current!r}"
    for key in stored | current:
        if difference := _find_first_difference(stored.get(key), current.get(key), (*path, key)):
            return difference
    return f"the order of {'.'.join(path)} has changed"
