"""Competitive learning rules that place cluster centers. For batch k-means, use scikit-learn."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn import config_context
from sklearn.base import BaseEstimator, ClusterMixin
from sklearn.cluster import kmeans_plusplus
from sklearn.utils import check_random_state

from neurochip.common.errors import InputError, SettingError
from neurochip.common.jit import kernel, stage
from neurochip.common.validation import check_integer, check_positive
from neurochip.decoders.checks import Array, validate_inputs

type Indices = NDArray[np.intp]


class _Localizer(ClusterMixin, BaseEstimator):
    epochs: int
    random_state: Any
    cluster_centers_: Array

    def fit(self, X: ArrayLike, y: None = None) -> Self:
        """Initialize the centers, and train on the rows `epochs` times, in random order.

        Parameters
        ----------
        X
            Rows x inputs.
        y
            Ignored.

        Returns
        -------
        self
        """
        rows = validate_inputs(self, X, reset=True)
        self._train_epochs(rows)
        self.labels_ = self._find_winners(rows)
        return self

    def partial_fit(self, X: ArrayLike, y: None = None) -> Self:
        """Train on each row once, in order. The first call also initializes the centers.

        Parameters
        ----------
        X
            Rows x inputs.
        y
            Ignored.

        Returns
        -------
        self
        """
        is_first_call = not hasattr(self, "cluster_centers_")
        rows = validate_inputs(self, X, reset=is_first_call)
        if is_first_call:
            self._initialize_centers(rows, check_random_state(self.random_state))
        self._learn_rows(rows, None)
        self.labels_ = self._find_winners(rows)
        return self

    def predict(self, X: ArrayLike) -> Indices:
        """Assign rows to clusters.

        Parameters
        ----------
        X
            Rows x inputs.

        Returns
        -------
        labels
            Each row's index into `cluster_centers_`.
        """
        return self._find_winners(validate_inputs(self, X))

    def _train_epochs(self, rows: Array) -> None:
        """Train on validated `rows`. For a few rows, validation would take longer than training."""
        random = check_random_state(self.random_state)
        self._initialize_centers(rows, random)
        for epoch in range(check_integer("epochs", self.epochs)):
            self._learn_rows(rows[random.permutation(len(rows))], epoch / max(self.epochs - 1, 1))

    def _find_winners(self, rows: Array) -> Indices:
        return find_nearest_centers(rows, self.cluster_centers_)

    def _initialize_centers(self, rows: Array, random: np.random.RandomState) -> None:
        raise NotImplementedError

    def _learn_rows(self, rows: Array, progress: float | None) -> None:
        """Update the centers. `progress` is 0 to 1 during `fit`, and None in `partial_fit`."""
        raise NotImplementedError


@dataclass(repr=False, eq=False)
class OnlineKMeans(_Localizer):
    """Online k-means: the nearest center m moves toward each row x by eta (x - m).

    Parameters
    ----------
    n_clusters
        The number of centers.
    learning_rate
        eta, above 0 and at most 1. If None, eta is 1 / (rows assigned to the center), which makes
        each center the mean of its rows.
    epochs
        The number of passes over the rows in `fit`.
    random_state
        Determines the initial centers and the order of the rows.
    """

    n_clusters: int = 8
    _: KW_ONLY
    learning_rate: float | None = None
    epochs: int = 10
    random_state: Any = 0

    def _initialize_centers(self, rows: Array, random: np.random.RandomState) -> None:
        center_count = min(check_integer("n_clusters", self.n_clusters), len(rows))
        with config_context(assume_finite=True, skip_parameter_validation=True):
            self.cluster_centers_ = kmeans_plusplus(rows, center_count, random_state=random)[0]
        self.wins_ = np.zeros(center_count)

    def _learn_rows(self, rows: Array, progress: float | None) -> None:
        if progress is not None:  # discard the counts of earlier epochs
            np.minimum(self.wins_, 1.0, out=self.wins_)
        self._move_centers(rows)

    def _move_centers(self, rows: Array) -> None:
        # If `partial_fit` began with too few rows, the next rows become the missing centers.
        vigilance = 0.0 if len(self.wins_) < self.n_clusters else np.inf
        _update_clusters(self, rows, vigilance, self.n_clusters)


class WinnerTakeAll(OnlineKMeans):
    """Online k-means in which units have the input m.x / |m| and compete by lateral inhibition.

    It clusters rows by direction, regardless of their length.

    Parameters
    ----------
    n_clusters, learning_rate, epochs, random_state
        As for `OnlineKMeans`.
    """

    def _move_centers(self, rows: Array) -> None:
        missing_count = max(self.n_clusters - len(self.wins_), 0)
        super()._move_centers(rows[:missing_count])
        rate = _validate_learning_rate(self.learning_rate)
        for row in rows[missing_count:]:
            winner = select_winner(self._compute_drive(row))
            _update_winner(self.cluster_centers_, self.wins_, winner, row, rate)

    def _find_winners(self, rows: Array) -> Indices:
        return self._compute_drive(rows).argmax(axis=-1)

    def _compute_drive(self, rows: Array) -> Array:
        lengths = np.sqrt(np.einsum("ij,ij->i", self.cluster_centers_, self.cluster_centers_))
        return rows @ self.cluster_centers_.T / np.maximum(lengths, 1e-300)


@dataclass(repr=False, eq=False)
class ART(_Localizer):
    """Adaptive resonance: a row that is far from every center becomes a new center.

    Any other row moves its nearest center, as in `OnlineKMeans`.

    Parameters
    ----------
    vigilance
        The Euclidean distance, in the unit of the inputs, beyond which a row is far.
    max_clusters
        The number of centers after which no more are added.
    learning_rate, epochs, random_state
        As for `OnlineKMeans`.
    """

    vigilance: float = 1.0
    _: KW_ONLY
    max_clusters: int = 500
    learning_rate: float | None = None
    epochs: int = 3
    random_state: Any = 0

    def _initialize_centers(self, rows: Array, random: np.random.RandomState) -> None:
        self.cluster_centers_ = np.empty((0, rows.shape[1]))
        self.wins_ = np.empty(0)

    def _learn_rows(self, rows: Array, progress: float | None) -> None:
        vigilance = check_positive("vigilance", self.vigilance)
        _update_clusters(self, rows, vigilance, check_integer("max_clusters", self.max_clusters))


@dataclass(repr=False, eq=False)
class SOM(_Localizer):
    """Self-organizing map: each unit's step is a Gaussian of its grid distance from the winner.

    The Gaussian's SD and the learning rate decrease during `fit`, or during the first 100 rows
    per unit of `partial_fit`.

    Parameters
    ----------
    shape
        The grid, as (units,) or (rows, columns).
    radius
        The final SD of the Gaussian, in grid steps. The initial SD is half the grid's length.
    learning_rate
        The final learning rate, above 0 and at most 1. The initial one is at least 0.5.
    epochs
        The number of passes over the rows in `fit`.
    random_state
        Determines the initial centers and the order of the rows.
    """

    shape: tuple[int, ...] = (6, 6)
    _: KW_ONLY
    radius: float = 0.5
    learning_rate: float = 0.05
    epochs: int = 20
    random_state: Any = 0

    def _initialize_centers(self, rows: Array, random: np.random.RandomState) -> None:
        if np.ndim(self.shape) != 1 or len(self.shape) not in (1, 2):
            raise SettingError("shape", self.shape, "give (units,) or (rows, columns)")
        sides = [check_integer("shape", side) for side in self.shape]
        self.grid_ = np.argwhere(np.ones(sides)).astype(float, order="C")
        self.cluster_centers_ = rows[random.randint(len(rows), size=len(self.grid_))]
        self.rows_seen_ = 0

    def _learn_rows(self, rows: Array, progress: float | None) -> None:
        annealing_rows = 100 * len(self.grid_)
        if progress is None:
            fractions = np.minimum((self.rows_seen_ + np.arange(len(rows))) / annealing_rows, 1.0)
            self.rows_seen_ += len(rows)
        else:
            fractions, self.rows_seen_ = np.full(len(rows), progress), annealing_rows
        radius = check_positive("radius", self.radius)
        rate = check_positive("learning_rate", self.learning_rate, 1)
        radii = max(max(self.shape) / 2, radius) ** (1 - fractions) * radius**fractions
        rates = max(0.5, rate) ** (1 - fractions) * rate**fractions
        _run_som_updates(rows, self.cluster_centers_, self.grid_, radii, rates)


def select_winner(drive: ArrayLike) -> int:
    """Run self-excitation and lateral inhibition until one unit remains active.

    Parameters
    ----------
    drive
        The input of each unit.

    Returns
    -------
    index
        The index of the remaining unit, or of the first of several that are tied.

    Raises
    ------
    InputError
        If `drive` is empty, not 1-D or not finite.
    """
    activity = np.array(drive, dtype=float)
    if activity.ndim != 1 or not activity.size or not np.isfinite(activity).all():
        raise InputError("drive must be a 1-D array with one finite number per unit.")
    return _run_lateral_inhibition(activity)


def find_nearest_centers(rows: Array, centers: Array) -> Indices:
    winners = np.empty(len(rows), dtype=np.intp)
    _assign_rows(rows, centers, winners)
    return winners


def _validate_learning_rate(learning_rate: float | None) -> float:
    """Return `learning_rate` for the kernels, in which 0 selects 1 / (rows assigned)."""
    return 0.0 if learning_rate is None else check_positive("learning_rate", learning_rate, 1)


def _update_clusters(model: Any, rows: Array, vigilance: float, max_clusters: int) -> None:
    """Move the centers of `model`, adding one for each row beyond `vigilance` from all."""
    cluster_count = len(model.wins_)
    capacity = max(min(max_clusters - cluster_count, len(rows)), 0)
    centers = np.vstack([model.cluster_centers_, np.empty((capacity, rows.shape[1]))])
    wins = np.append(model.wins_, np.zeros(capacity))
    rate = _validate_learning_rate(model.learning_rate)
    cluster_count = _run_art_updates(rows, centers, wins, cluster_count, vigilance, rate)
    model.cluster_centers_, model.wins_ = centers[:cluster_count], wins[:cluster_count]


@stage
def find_nearest_center(row: Array, centers: Array) -> tuple[int, float]:
    """Return the index of the center nearest to `row`, and its squared distance."""
    winner, min_distance = 0, np.inf
    for unit in range(len(centers)):
        distance = 0.0
        for axis in range(len(row)):
            distance += (row[axis] - centers[unit, axis]) ** 2
        if distance < min_distance:
            winner, min_distance = unit, distance
    return winner, min_distance


@stage
def move_center(center: Array, row: Array, rate: float) -> None:
    for axis in range(len(row)):
        center[axis] += rate * (row[axis] - center[axis])


@kernel
def _assign_rows(rows: Array, centers: Array, winners: Indices) -> None:
    for index in range(len(rows)):
        winners[index] = find_nearest_center(rows[index], centers)[0]


@kernel
def _update_winner(centers: Array, wins: Array, winner: int, row: Array, rate: float) -> None:
    wins[winner] += 1.0
    move_center(centers[winner], row, rate if rate > 0.0 else 1.0 / wins[winner])


@kernel
def _run_art_updates(
    rows: Array, centers: Array, wins: Array, cluster_count: int, vigilance: float, rate: float
) -> int:
    for row in rows:
        winner, distance = find_nearest_center(row, centers[:cluster_count])
        if distance > vigilance**2 and cluster_count < len(centers):
            for axis in range(len(row)):
                centers[cluster_count, axis] = row[axis]
            wins[cluster_count] = 1.0
            cluster_count += 1
        else:
            _update_winner(centers, wins, winner, row, rate)
    return cluster_count


@kernel
def _run_som_updates(rows: Array, centers: Array, grid: Array, radii: Array, rates: Array) -> None:
    for index in range(len(rows)):
        winner = find_nearest_center(rows[index], centers)[0]
        for unit in range(len(centers)):
            grid_distance = find_nearest_center(grid[unit], grid[winner : winner + 1])[1]
            neighborhood = np.exp(-grid_distance / (2.0 * radii[index] ** 2))
            move_center(centers[unit], rows[index], rates[index] * neighborhood)


@kernel
def _run_lateral_inhibition(activity: Array) -> int:
    floor = np.inf
    for value in activity:
        floor = min(floor, value)
    for unit in range(len(activity)):
        activity[unit] -= floor
    while True:
        total, peak, active, peak_count, first = 0.0, 0.0, 0, 0, 0
        for value in activity:
            total, peak, active = total + value, max(peak, value), active + (value > 0.0)
        for unit in range(len(activity) - 1, -1, -1):
            if activity[unit] == peak:
                peak_count, first = peak_count + 1, unit
        if active <= peak_count:  # one unit remains, or only exact ties
            return first
        for unit in range(len(activity)):
            # Self-excitation by 1 / peak compensates for the inhibition of every unit.
            inhibition = (total - activity[unit]) / active
            activity[unit] = max(activity[unit] - inhibition, 0.0) / peak
