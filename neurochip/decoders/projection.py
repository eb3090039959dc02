"""The learned projection of spike history in which local models measure distance.

Distance in raw history is mostly noise. Ridge regression therefore maps the history onto features
of the target at nearby lags, and the local model receives only those outputs. Future targets are
used only in training: the projection itself is causal.
"""

import numpy as np

from neurochip.decoders.checks import Array
from neurochip.decoders.history_regression import HistoryRegression
from neurochip.decoders.localisers import OnlineKMeans

# Chosen on validation splits of training rows, and on simulated populations.
STATE_AXES = 4
REGION_COUNT = 12
LAGS = (-2, -1, 0, 1, 2)
RETAINED_AXES = 32
WEIGHTED_LAGS = (-1, 0, 1)


def fit_state_projection(regression: HistoryRegression, targets: Array) -> tuple[Array, Array]:
    """Return the projection's weights, and each training row's cross-validated projection.

    Cross-validated rows have the same noise as new rows. The columns are uncorrelated, in order
    of decreasing variance, and their variances sum to 1.
    """
    state = targets @ _compute_principal_axes(targets, STATE_AXES)[1]
    state /= np.sqrt(state.var(axis=0).mean()) or 1.0
    magnitude = np.linalg.norm(state, axis=1, keepdims=True)
    unweighted = _fit_unweighted_map(regression, state, magnitude)
    weighted = _fit_weighted_map(regression, state, magnitude)
    weights, held_out = map(np.hstack, zip(unweighted, weighted, strict=True))
    variances, axes = _compute_principal_axes(held_out, held_out.shape[1])
    axes = axes / (np.sqrt(variances.sum()) or 1.0)
    return weights @ axes, held_out @ axes


def _fit_unweighted_map(
    regression: HistoryRegression, state: Array, magnitude: Array
) -> tuple[Array, Array]:
    """Fit a map onto the state and its magnitude, direction and region; see `cross_fit`."""
    smooth = np.hstack([state, magnitude, state / (magnitude + 0.3), np.log(magnitude + 0.1)])
    membership = _compute_region_membership(state, magnitude[:, 0] ** 2)
    features = np.hstack([_standardize_columns(smooth), 0.7 * _standardize_columns(membership)])
    weights, held_out = regression.cross_fit(_stack_lags(features, LAGS, regression.stride), 2.0)
    variances, axes = _compute_principal_axes(held_out, RETAINED_AXES)
    # Amplify low-variance axes slightly, so that they contribute to distances.
    gain = np.maximum(variances / (variances[0] or 1.0), 1e-6) ** -0.1
    axes = axes * gain / (np.sqrt(variances @ gain**2 / RETAINED_AXES) or 1.0)
    return weights @ axes, held_out @ axes


def _fit_weighted_map(
    regression: HistoryRegression, state: Array, magnitude: Array
) -> tuple[Array, Array]:
    """Fit a map weighted toward the rows of large `magnitude`, which are few but dominate error."""
    row_weights = magnitude[:, 0] ** 2 + 0.02 * (np.mean(magnitude**2) or 1.0)
    features = _standardize_columns(np.hstack([state, magnitude]))
    features = _stack_lags(features, WEIGHTED_LAGS, regression.stride)
    centered = features - row_weights @ features / row_weights.sum()
    return regression.cross_fit(1.5 * centered, 50.0, row_weights)


def _compute_region_membership(state: Array, energy: Array) -> Array:
    """Return each row's soft membership in state regions, which are smaller at high `energy`."""
    random = np.random.default_rng(0)
    probability = energy + 0.1 * (energy.mean() or 1.0)
    sample = state[random.choice(len(state), 4000, p=probability / probability.sum())]
    centers = OnlineKMeans(REGION_COUNT, epochs=3).fit(sample).cluster_centers_
    distances = ((state[:, None] - centers) ** 2).sum(axis=2)
    min_distances = distances.min(axis=1, keepdims=True)
    scale = max(min_distances.mean(), 1e-6)
    membership = np.exp(np.maximum((min_distances - distances) / scale, -60))
    return membership / membership.sum(axis=1, keepdims=True)


def _stack_lags(values: Array, lags: tuple[int, ...], step: int) -> Array:
    rows = np.arange(len(values))
    return np.hstack([values.take(rows - lag * step, axis=0, mode="clip") for lag in lags])


def _standardize_columns(values: Array) -> Array:
    return (values - values.mean(axis=0)) / (values.std(axis=0) + 1e-3)


def _compute_principal_axes(values: Array, max_axes: int) -> tuple[Array, Array]:
    """Return the `max_axes` largest principal variances, and their axes as columns."""
    mean = values.mean(axis=0)
    variances, axes = np.linalg.eigh(values.T @ values / len(values) - np.outer(mean, mean))
    return np.maximum(variances[::-1][:max_axes], 0.0), axes[:, ::-1][:, :max_axes]
