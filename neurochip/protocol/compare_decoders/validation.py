"""Validates the counts and targets of a decoder comparison, and decides if they are labels."""

import itertools
import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from neurochip.common.errors import InputError
from neurochip.decoders.checks import Array, describe_non_finite, describe_shape_mismatch

MAX_CLASSES = 32


def validate_data(
    counts: ArrayLike, targets: ArrayLike, labels: bool | None, names: Sequence[str]
) -> tuple[Array, NDArray[Any], list[str], list[str]]:
    """Return counts, targets, target names and notes. Labels are 1-D; signals, rows x outputs."""
    rows, values = np.asarray(counts, dtype=float), np.asarray(targets)
    if rows.ndim != 2 or values.ndim not in (1, 2) or not rows.size:
        raise InputError(
            f"counts of shape {rows.shape} and targets of shape {values.shape} are not tables"
        )
    cause = describe_shape_mismatch(rows.shape, values.shape)
    if cause := cause or describe_non_finite("X", rows) or describe_non_finite("y", values):
        raise InputError(cause)
    values = values.reshape(len(rows), -1)
    names = list(names) or [f"output {i + 1}" for i in range(values.shape[1])]
    is_text = values.dtype.kind not in "biuf"
    has_few_values = values.shape[1] == 1 and len(np.unique(values)) <= MAX_CLASSES
    is_integral = not is_text and bool((np.mod(values, 1.0) == 0).all())
    notes = []
    if constant_count := int(np.sum(np.ptp(rows, axis=0) == 0)):
        notes.append(
            f"Units that are silent or constant get no weight: {constant_count} of {rows.shape[1]}."
        )
    if is_text or labels or (labels is None and has_few_values and is_integral):
        if not has_few_values or labels is False:
            raise InputError(
                f"{', '.join(names)} must be all numbers, to be a signal; or, to be labels, "
                f"one column with at most {MAX_CLASSES} different values"
            )
        notes.append(f"{names[0]} is taken as labels, one per trial.")
        values = values.ravel().astype(np.int64 if is_integral else str)
        if is_text:
            _check_label_spelling(np.unique(values).tolist())
        return rows, values, names, notes
    values = values.astype(float)
    is_varying = np.ptp(values, axis=0) > 0
    if not is_varying.any():
        raise InputError(f"{', '.join(names)} is constant, so there is nothing to decode")
    notes += [f"{name} is constant, and was excluded." for name in np.compress(~is_varying, names)]
    names, values = list(itertools.compress(names, is_varying)), values[:, is_varying]
    norms = np.outer(rows.std(axis=0), values.std(axis=0)) * len(rows)
    products = np.abs(rows.T @ (values - values.mean(axis=0)))
    for unit, output in np.argwhere(products > 0.98 * np.where(norms, norms, np.inf))[:5]:
        notes.append(
            f"Unit {unit + 1} is nearly a copy of {names[output]}; check that it is neural."
        )
    return rows, values, names, notes


def _check_label_spelling(labels: Sequence[str]) -> None:
    """Raise if two labels differ only in case, Unicode form, or outer spaces and periods."""
    spellings: dict[str, str] = {}
    for label in labels:
        normalized = unicodedata.normalize("NFKC", label).casefold().strip(" .")
        if (first := spellings.setdefault(normalized, label)) != label:
            raise InputError(
                f"the labels {first!r} and {label!r} differ only in spelling; use one spelling, "
                "or rename one if they are different classes"
            )
