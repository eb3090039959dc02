"""Expands a sweep into its runs, and validates all of them before the first starts."""

import hashlib
import itertools
import json
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from numbers import Integral
from pathlib import Path
from typing import Any, NamedTuple, get_args

from neurochip.common.errors import InputError, SettingError
from neurochip.common.names import parse_name_list
from neurochip.experiment.checks.network_identity import check_reproducible
from neurochip.experiment.checks.protocol import check_protocol, get_anatomy, list_warnings
from neurochip.experiment.controls import CONTROLS, ControlCondition
from neurochip.protocol.sweep.values import format_value, map_levels, normalize_value
from neurochip.schema.code_files import CodeFiles
from neurochip.schema.comparability import check_tests_comparable
from neurochip.schema.document import format_suggestion, to_document
from neurochip.schema.function_reference import to_reference
from neurochip.schema.loader import ProtocolSource, read_document
from neurochip.schema.overrides import check_overrides
from neurochip.schema.parser import apply_changes, find_key, parse_protocol
from neurochip.schema.protocol import Protocol
from neurochip.schema.tuned_parameters import list_tuned_parameters
from neurochip.schema.user_code import find_code_files, get_code_references
from neurochip.simulation import EngineName
from neurochip.tissue.model import Anatomy

MAX_COMBINATIONS = 2500
MAX_RUNS = 100_000
_MAX_LISTED_POINTS = 3
_DESCRIPTIVE_KEYS = ("name", "description", "spare_stimuli")  # these affect no result
NO_CONTROL = ControlCondition.name


@dataclass(frozen=True)
class SweepPoint:
    """One combination of the varied values."""

    values: dict[str, Any]  # by the key's full path
    protocol: Protocol
    files: dict[str, CodeFiles]  # by the key that names the code

    def compute_identity(self) -> dict[str, Any]:
        """Return the settings and file digests that determine a run, besides seed and control."""
        # Paths are relative, so that user code can be moved.
        references = {key: files.get_reference_in(Path()) for key, files in self.files.items()}
        document = apply_changes(to_document(self.protocol), references)
        for key in _DESCRIPTIVE_KEYS:
            del document[key]
        document["files"] = {key: files.digests for key, files in self.files.items()}
        return json.loads(json.dumps(document, default=str))

    def compute_digest(self) -> str:
        """Return a digest of the identity. Keys are not sorted, since phases have an order."""
        text = json.dumps(self.compute_identity())
        return hashlib.sha256(text.encode()).hexdigest()[:16]


class RunKey(NamedTuple):
    """The identifier of one run of a sweep."""

    point: str  # a key of `SweepPlan.points`
    seed: int
    control: str


class SweepPlan:
    """The validated points, seeds and controls for the arguments of `sweep`."""

    def __init__(
        self,
        protocol: ProtocolSource,
        vary: Mapping[str, Iterable[Any]],
        changes: Mapping[str, Any],
        seeds: int | Iterable[int],
        controls: str | Iterable[str],
        engine: EngineName,
    ) -> None:
        if engine not in get_args(EngineName):
            raise SettingError("engine", engine, format_suggestion(engine, get_args(EngineName)))
        self.engine, self.changes = engine, to_reference("", changes)
        self.seeds, self.controls = _validate_seeds(seeds), _validate_controls(controls)
        levels = {key: _validate_values(key, values) for key, values in vary.items()}
        _check_size(math.prod(map(len, levels.values())), len(self.seeds) * len(self.controls))
        self._document = apply_changes(read_document(protocol), self.changes)
        self._files: dict[str, dict[str, CodeFiles]] = {}  # by code references and tissue
        self._anatomies: dict[str, Anatomy] = {}  # by the tissue's repr
        self._reproducible_builders: set[str] = set()
        self.warnings: dict[str, list[SweepPoint]] = {}  # with the points that each applies to
        self.keys = self._resolve_paths(levels)
        self.points: dict[str, SweepPoint] = {}  # by a digest of its identity
        for values in itertools.product(*levels.values()):
            self._add_point(self.create_point(dict(zip(self.keys, values, strict=True))))
        # A control must have an effect at one point or more; at zero current it may have none.
        for control in self.controls:
            CONTROLS[control].check_has_effect(point.protocol for point in self.points.values())

    @property
    def protocol(self) -> Protocol:
        """The protocol of the first point."""
        return next(iter(self.points.values())).protocol

    def list_runs(self) -> list[RunKey]:
        """Return the runs in order of seed, so that a stopped sweep still covers every point."""
        grid = itertools.product(self.seeds, self.points, self.controls)
        return [RunKey(point, seed, control) for seed, point, control in grid]

    def create_point(self, values: dict[str, Any]) -> SweepPoint:
        """Return the validated point for `values`, which are keyed by full path."""
        try:
            protocol = parse_protocol(self._document, values)
            for control in self.controls:
                CONTROLS[control].check_protocol(protocol)
            for name, reference in get_code_references(protocol).items():
                if reference.startswith("__main__:"):
                    hint = "a sweep's workers cannot import it; move it to a file or a module"
                    raise SettingError(name, reference, hint)
            key = repr((get_code_references(protocol), protocol.tissue))
            if key not in self._files:
                self._files[key] = find_code_files(protocol)
            return SweepPoint(values, protocol, self._files[key])
        except SettingError as error:
            raise self._add_point_context(values, error) from None

    def check_tissues(self) -> None:
        """Run the slow checks, which build each user-defined network once, and collect warnings."""
        self._check_tuned_keys()
        for point in self.points.values():
            try:
                check_overrides(point.protocol, [*self.keys, *self.changes])
                check_tests_comparable(point.protocol)
                anatomy = self.get_anatomy(point.protocol.tissue)
                check_protocol(point.protocol, anatomy)
                for control in self.controls:
                    CONTROLS[control].check_tissue(anatomy)
                for warning in list_warnings(point.protocol, anatomy):
                    self.warnings.setdefault(warning, []).append(point)
            except SettingError as error:
                raise self._add_point_context(point.values, error) from None

    def describe_values(self, values: Mapping[str, Any]) -> str:
        return ", ".join(f"{self.keys[path]}={format_value(values[path])}" for path in values)

    def describe_run(self, run: RunKey) -> str:
        control = "" if run.control == NO_CONTROL else run.control
        parts = [self.describe_values(self.points[run.point].values), f"seed {run.seed}", control]
        return ", ".join(filter(None, parts))

    def describe_warnings(self) -> list[str]:
        """Return each warning, with its combinations unless it applies to all."""
        messages = []
        for warning, points in self.warnings.items():
            labels = [self.describe_values(point.values) for point in points[:_MAX_LISTED_POINTS]]
            labels += ["..."] * (len(points) > _MAX_LISTED_POINTS)
            is_general = len(points) == len(self.points)
            messages.append(warning if is_general else f"At {'; '.join(labels)}: {warning}")
        return messages

    def get_anatomy(self, tissue: Any) -> Anatomy:
        """Return the anatomy for the first seed. A user's network is built on the first call."""
        if repr(tissue) not in self._anatomies:
            anatomy = get_anatomy(tissue, self.seeds[0], self.engine)
            # For other arguments, the workers' networks are compared with this one.
            if anatomy.network_identity and tissue.builder not in self._reproducible_builders:
                check_reproducible(tissue, self.seeds[0], anatomy.network_identity)
                self._reproducible_builders.add(tissue.builder)
            self._anatomies[repr(tissue)] = anatomy
        return self._anatomies[repr(tissue)]

    def _check_tuned_keys(self) -> None:
        """Raise if a controller overwrites a varied key in every combination."""
        tuned_paths = [_list_tuned_paths(point.protocol) for point in self.points.values()]
        for path, key in self.keys.items():
            if all(path in paths for paths in tuned_paths):
                raise InputError(
                    f"'{key}' cannot be varied: the controller overwrites it from its first "
                    "reading on, so the rows would not measure these values. Add "
                    "--set controller.kind=fixed, or give one starting value with --set."
                )

    def _resolve_paths(self, levels: dict[str, list[Any]]) -> dict[str, str]:
        """Return each varied key as given, by its full path."""
        fixed_paths = {find_key(self._document, *change)[0] for change in self.changes.items()}
        document, paths = self._document, dict[tuple[str, ...], str]()
        for key, values in levels.items():
            path = find_key(document, key, values[0])[0]
            if path in paths or path in fixed_paths:
                raise InputError(f"'{'.'.join(path)}' is given twice; set it or vary it, once")
            paths[path] = key
            document = apply_changes(document, {key: values[0]})  # a tissue model adds its keys
        return {".".join(path): key for path, key in paths.items()}

    def _add_point(self, point: SweepPoint) -> None:
        digest = point.compute_digest()
        if digest in self.points:
            first, second = (self.describe_values(p.values) for p in (self.points[digest], point))
            raise InputError(f"{first} and {second} are the same experiment; give each once")
        self.points[digest] = point

    def _add_point_context(self, values: dict[str, Any], error: SettingError) -> SettingError:
        """Return `error` with the point's `values` in its hint, unless it already names them."""
        if not values or list(values) == [error.field]:
            return error
        hint = f"{error.hint} (at {self.describe_values(values)})"
        return SettingError(error.field, error.value, hint)


def _list_tuned_paths(protocol: Protocol) -> list[str]:
    if protocol.controller and protocol.controller.kind == "fixed":
        return []
    return [".".join(("chip", *parameter.path)) for parameter in list_tuned_parameters(protocol)]


def _validate_values(key: str, values: Iterable[Any]) -> list[Any]:
    if isinstance(values, str | Mapping) or not isinstance(values, Iterable):
        raise SettingError(key, values, 'give a list of values, as in ["0 ms", "10 ms"]')
    limited = itertools.islice(values, MAX_COMBINATIONS + 1)
    normalized = [normalize_value(key, to_reference(key, value)) for value in limited]
    if not normalized:
        raise SettingError(key, normalized, "give one value or more")
    _check_size(len(normalized))
    levels = map_levels(map(format_value, normalized))
    if len(set(levels.values())) < len(normalized):
        raise SettingError(key, normalized, "two of these are the same; give each value once")
    return normalized


def _validate_seeds(seeds: int | Iterable[int]) -> list[int]:
    requested: Any = range(1, int(seeds) + 1) if isinstance(seeds, Integral) else seeds
    limited = itertools.islice(requested, MAX_RUNS + 1) if isinstance(requested, Iterable) else ()
    seed_list = list(limited)
    if not seed_list or not all(isinstance(s, Integral) and 0 <= int(s) < 2**63 for s in seed_list):
        raise SettingError("seeds", seeds, "give one or more, each from 0 to 2^63 - 1")
    return list(dict.fromkeys(map(int, seed_list)))


def _validate_controls(controls: str | Iterable[str]) -> list[str]:
    names = parse_name_list(controls)
    for name in names:
        if name not in CONTROLS:
            raise SettingError("controls", name, format_suggestion(name, CONTROLS))
    return [name for name in CONTROLS if name == NO_CONTROL or name in names]


def _check_size(point_count: int, runs_per_point: int = 1) -> None:
    if point_count > MAX_COMBINATIONS or point_count * runs_per_point > MAX_RUNS:
        raise InputError(
            f"A sweep is limited to {MAX_COMBINATIONS:,} combinations of values, and to "
            f"{MAX_RUNS:,} runs counting seeds and controls. Split this one."
        )
