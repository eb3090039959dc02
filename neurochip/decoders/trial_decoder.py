"""Classifiers whose input is one row of counts per trial."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.linalg import solve
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.covariance import ledoit_wolf_shrinkage
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import Perceptron
from sklearn.utils.metaestimators import available_if

from neurochip.common.errors import InputError
from neurochip.decoders import checks
from neurochip.decoders.checks import Array
from neurochip.decoders.history import compute_unit_gains, multiply_vector
from neurochip.decoders.lvq import LVQ
from neurochip.decoders.ridge import FOLD_COUNT
from neurochip.decoders.training import fit_interruptibly, limit_to_one_thread

RANKS = (2, 4)
PROTOTYPE_COUNTS = (1, 3)


class TrialDecoder(ClassifierMixin, BaseEstimator):
    """Wraps any classifier, which receives z-scored counts.

    Parameters
    ----------
    model
        A scikit-learn classifier; None selects LDA with Ledoit-Wolf shrinkage.
    """

    model_: Any

    def __init__(self, model: Any = None) -> None:
        self.model = model

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Fit the scaling and the classifier.

        Parameters
        ----------
        X
            Event counts, as trials x units.
        y
            The label of each trial.

        Returns
        -------
        self

        Raises
        ------
        InputError
            If the arrays differ in length, `X` is not finite, or `y` is continuous or constant.
        """
        counts, labels = checks.validate_inputs_and_labels(self, X, y)
        self.classes_ = np.unique(labels)
        if len(self.classes_) < 2:
            raise InputError("y holds only one class. A classifier needs two or more.")
        self.count_mean_ = counts.mean(axis=0)
        with limit_to_one_thread():
            self._fit_model(counts - self.count_mean_, labels)
        return self

    @available_if(lambda self: self._supports_partial_fit())
    def partial_fit(self, X: ArrayLike, y: ArrayLike, classes: ArrayLike | None = None) -> Self:
        """Train the classifier by its online rule; or call `fit`, if the decoder is unfitted.

        Parameters
        ----------
        X
            Event counts, as trials x units.
        y
            The label of each trial.
        classes
            Every possible label. Only the first call uses it.

        Returns
        -------
        self

        Raises
        ------
        InputError
            If `y` of the first call lacks any of `classes`.
        """
        if not hasattr(self, "model_"):
            if classes is not None and len(absent := np.setdiff1d(classes, y)):
                raise InputError(f"The first call needs rows of every class; y lacks {absent}.")
            return self.fit(X, y)
        counts, labels = checks.validate_inputs_and_labels(self, X, y, reset=False)
        self.model_.partial_fit(self._compute_features(counts - self.count_mean_), labels)
        return self

    def predict(self, X: ArrayLike) -> NDArray:
        """Classify trials.

        Parameters
        ----------
        X
            Event counts, as trials x units.

        Returns
        -------
        labels
            One element of `classes_` per trial.
        """
        features = self.project_counts(X)
        return self.model_.predict(features)

    def project_counts(self, X: ArrayLike) -> Array:
        """Map counts to the input space of the classifier.

        Parameters
        ----------
        X
            Event counts, as trials x units.

        Returns
        -------
        features
            Trials x features.
        """
        return self._compute_features(checks.validate_inputs(self, X) - self.count_mean_)

    def step(self, counts: ArrayLike) -> Any:
        """Classify one trial, with low latency.

        Parameters
        ----------
        counts
            One event count per unit.

        Returns
        -------
        label
            An element of `classes_`.

        Raises
        ------
        InputError
            If `counts` has the wrong shape or is not finite.
        """
        row = checks.validate_row(self, counts)
        if not np.isfinite(row).all():
            raise InputError(checks.describe_non_finite("The trial", row[None]))
        return self._predict_label(self._compute_features(row - self.count_mean_))

    def _supports_partial_fit(self) -> bool:
        return hasattr(self.model, "partial_fit")

    def _fit_model(self, centered: Array, labels: NDArray) -> None:
        self.gains_ = compute_unit_gains(centered)
        lda = LinearDiscriminantAnalysis(solver="lsqr", shrinkage="auto")
        model = lda if self.model is None else clone(self.model)
        self.model_ = fit_interruptibly(model, self._compute_features(centered), labels)

    def _compute_features(self, centered: Array) -> Array:
        return centered * self.gains_

    def _predict_label(self, features: Array) -> Any:
        if type(self.model_) not in (LinearDiscriminantAnalysis, Perceptron):
            return self.model_.predict(features[None])[0]
        scores = multiply_vector(self.model_.coef_, features) + self.model_.intercept_
        return self.classes_[scores.argmax() if len(scores) > 1 else int(scores[0] > 0)]


class LVQDecoder(TrialDecoder):
    """LVQ on the linear discriminant axes, along which within-class noise is isotropic.

    It uses every axis and one prototype per class, unless fewer axes (as for targets on a ring) or
    more prototypes are better by two standard errors in cross-validation.

    Parameters
    ----------
    model
        An `LVQ` to use with its own parameters, so that only the number of axes is selected.
    """

    def _supports_partial_fit(self) -> bool:
        return True

    def _fit_model(self, centered: Array, labels: NDArray) -> None:
        axes = _compute_discriminant_axes(centered, labels)
        ranks = [axes.shape[1], *(rank for rank in RANKS if rank < axes.shape[1])]
        models = [LVQ(n) for n in PROTOTYPE_COUNTS] if self.model is None else [self.model]
        rank, model = _select_model([(r, m) for m in models for r in ranks], centered, labels)
        self.axes_ = axes[:, :rank].copy()
        self.model_ = clone(model).fit(self._compute_features(centered), labels)

    def _compute_features(self, centered: Array) -> Array:
        return centered @ self.axes_

    def _predict_label(self, features: Array) -> Any:
        return self.model_._classify_rows(features[None])[0]


def _select_model(options: list[tuple[int, LVQ]], rows: Array, labels: NDArray) -> tuple[int, LVQ]:
    """Return the first (rank, model), unless another is two standard errors more accurate."""
    folds = np.empty(len(rows), dtype=int)
    for label in np.unique(labels):
        members = np.flatnonzero(labels == label)
        if len(members) < FOLD_COUNT:
            return options[0]
        folds[members] = np.arange(len(members)) * FOLD_COUNT // len(members)
    is_correct = np.zeros((len(options), len(rows)))
    for is_test in folds == np.arange(FOLD_COUNT)[:, None]:
        projected = rows @ _compute_discriminant_axes(rows[~is_test], labels[~is_test])
        for index, (rank, model) in enumerate(options):
            fitted = clone(model).fit(projected[~is_test, :rank], labels[~is_test])
            predicted = fitted.predict(projected[is_test, :rank])
            is_correct[index, is_test] = predicted == labels[is_test]
    gain = is_correct - is_correct[0]
    return options[np.argmax(gain.sum(axis=1) - 2 * np.sqrt(np.abs(gain).sum(axis=1)))]


def _compute_discriminant_axes(rows: Array, labels: NDArray) -> Array:
    """Return units x axes, in order of decreasing separation of the class means."""
    classes, members = np.unique(labels, return_inverse=True)
    means = np.array([rows[members == index].mean(axis=0) for index in range(len(classes))])
    gains = compute_unit_gains(rows)
    noise = (rows - means[members]) * gains
    gains = gains / np.sqrt(noise.var(axis=0) + 0.01)  # a unit may not vary within a class
    noise, means = (rows - means[members]) * gains, (means - means.mean(axis=0)) * gains
    shrinkage = float(np.clip(ledoit_wolf_shrinkage(noise, assume_centered=True), 1e-3, 1))
    covariance = (1 - shrinkage) * noise.T @ noise / len(noise) + shrinkage * np.eye(len(gains))
    directions = solve(covariance, means.T, assume_a="pos")
    separation, mixing = np.linalg.eigh(means @ directions)
    axes = directions @ mixing / np.sqrt(np.maximum(separation, 1e-9))
    return (gains[:, None] * axes)[:, ::-1][:, : min(len(classes) - 1, len(gains))]
