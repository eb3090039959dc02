"""scikit-learn's array validation, with error messages that name the cause."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from neurochip.common.errors import InputError

type Array = NDArray[np.float64]


def validate_inputs(estimator: Any, X: ArrayLike, *, reset: bool = False) -> Array:
    """Return `X` as a finite 2-D array. Unless `reset`, it must match the fitted estimator."""
    if not reset:
        check_is_fitted(estimator)
    return _validate_data(estimator, X, reset)


def validate_inputs_and_targets(
    estimator: Any, X: ArrayLike, y: ArrayLike, *, reset: bool = True
) -> tuple[Array, Array]:
    """Return finite 2-D arrays of `X` and `y`. If `reset`, set `estimator.output_shape_`."""
    rows, targets = _validate_data(estimator, X, reset, y=y, multi_output=True, y_numeric=True)
    if targets.dtype.kind not in "biuf":
        raise InputError("y holds text. For labels, use a classifier: lvq, lda or perceptron.")
    if reset:
        estimator.output_shape_ = targets.shape[1:]
    elif targets[0].size != (expected := math.prod(estimator.output_shape_)):
        raise InputError(f"y has {targets[0].size} columns, but had {expected} in fit.")
    return rows, targets.astype(float).reshape(len(rows), -1)


def validate_inputs_and_labels(
    estimator: Any, X: ArrayLike, y: ArrayLike, *, reset: bool = True
) -> tuple[Array, NDArray]:
    """Return `X` as a finite 2-D array, and `y` as a 1-D array of class labels."""
    rows, labels = _validate_data(estimator, X, reset, y=y)
    try:
        check_classification_targets(labels)
    except ValueError as error:
        raise InputError(f"{error} For a continuous signal use rbf, moe or wiener.") from None
    return rows, labels


def describe_shape_mismatch(x_shape: tuple[int, ...], y_shape: tuple[int, ...]) -> str | None:
    """Return an error message if X and y differ in their number of rows, otherwise None."""
    if len(x_shape) != 2 or not y_shape or x_shape[0] == y_shape[0]:
        return None
    shapes = f"X has shape {x_shape} and y has {y_shape}"
    if x_shape[1] == y_shape[0]:
        return f"{shapes}, so X looks transposed. It needs one row per bin or trial: pass X.T."
    if y_shape[1:] == x_shape[:1]:
        return f"{shapes}, so y looks transposed. It needs one row per bin or trial: pass y.T."
    if y_shape[1:] == x_shape[1:] and x_shape[1] > max(x_shape[0], y_shape[0]):
        return f"{shapes}, so both look transposed. Pass X.T and y.T."
    return f"{shapes}: their lengths differ. Each needs one row for every bin or trial."


def describe_non_finite(name: str, values: NDArray) -> str | None:
    """Return an error message that locates the first NaN or infinity in `values`, or None."""
    if values.dtype.kind != "f" or not values.ndim or np.isfinite(values).all():
        return None
    indices = np.argwhere(~np.isfinite(values))
    location = ", column ".join(map(str, indices[0]))
    return (
        f"{name} has NaN or inf in {len(indices):,} of its values, first at row {location} "
        "(counting from 0). Impute them, or remove those rows or columns."
    )


def _validate_data(estimator: Any, X: Any, reset: bool, **options: Any) -> Any:
    try:
        return validate_data(estimator, X, reset=reset, dtype=np.float64, order="C", **options)
    except ValueError as error:
        feature_count = None if reset else estimator.n_features_in_
        raise InputError(_diagnose_error(X, options.get("y"), feature_count, str(error))) from None


def _diagnose_error(X: Any, y: Any, feature_count: int | None, message: str) -> str:
    """Return a more specific error message than scikit-learn's `message`, if there is one."""
    try:
        rows, targets = np.asarray(X), np.asarray(y)
    except ValueError:  # rows of unequal length, which `message` reports
        return message
    if rows.ndim == 2 and rows.shape[0] == feature_count != rows.shape[1]:
        return f"{message} X looks transposed. It needs one row per bin or trial: pass X.T."
    return (
        describe_shape_mismatch(rows.shape, targets.shape)
        or describe_non_finite("X", rows)
        or describe_non_finite("y", targets)
        or message
    )


def validate_row(estimator: Any, counts: ArrayLike) -> Array:
    """Return `counts` as a float array. Only its shape is checked, to keep `step` fast."""
    row = np.ascontiguousarray(counts, dtype=np.float64)
    if row.shape != (getattr(estimator, "n_features_in_", None),):
        check_is_fitted(estimator)
        raise InputError(
            f"step takes one number for each of {estimator.n_features_in_} units, "
            f"but was given shape {row.shape}."
        )
    return row
