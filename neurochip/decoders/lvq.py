"""Learning vector quantization, which assigns each row the label of the nearest prototype."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import check_random_state

from neurochip.common.errors import InputError
from neurochip.common.jit import kernel
from neurochip.common.validation import check_integer, check_positive
from neurochip.decoders.checks import Array, validate_inputs, validate_inputs_and_labels
from neurochip.decoders.localisers import (
    Indices,
    OnlineKMeans,
    find_nearest_center,
    find_nearest_centers,
    move_center,
)


@dataclass(repr=False, eq=False)
class LVQ(ClassifierMixin, BaseEstimator):
    """Learning vector quantization.

    The nearest prototype moves toward a row of its own class, and away from a row of any other.
    Prototypes start at each class's k-means centers.

    Parameters
    ----------
    prototypes_per_class
        The number of prototypes of each class.
    learning_rate
        The step size, above 0 and at most 1. During `fit` it decreases linearly toward 0.
    epochs
        The number of passes over the rows in `fit`.
    random_state
        Determines the initial prototypes and the order of the rows.
    """

    prototypes_per_class: int = 1
    _: KW_ONLY
    learning_rate: float = 0.01
    epochs: int = 10
    random_state: Any = 0

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Initialize the prototypes, and train on the rows `epochs` times, in random order.

        Parameters
        ----------
        X
            Rows x inputs.
        y
            The label of each row.

        Returns
        -------
        self
        """
        rows, labels = validate_inputs_and_labels(self, X, y)
        self._initialize_prototypes(np.unique(labels), rows.shape[1])
        classes = self._add_missing_prototypes(rows, labels)
        random = check_random_state(self.random_state)
        for epoch in range(check_integer("epochs", self.epochs, 0)):
            order = random.permutation(len(rows))
            self._learn_rows(rows[order], classes[order], 1 - epoch / self.epochs)
        return self

    def partial_fit(self, X: ArrayLike, y: ArrayLike, classes: ArrayLike | None = None) -> Self:
        """Train on each row once, in order.

        Parameters
        ----------
        X
            Rows x inputs.
        y
            The label of each row.
        classes
            Every possible label. Required in the first call, and ignored afterward.

        Returns
        -------
        self

        Raises
        ------
        InputError
            If the first call has no `classes`, or a label is not among them.
        """
        is_first_call = not hasattr(self, "classes_")
        rows, labels = validate_inputs_and_labels(self, X, y, reset=is_first_call)
        if is_first_call:
            if classes is None:
                raise InputError("classes must be passed on the first call to partial_fit.")
            self._initialize_prototypes(np.unique(classes), rows.shape[1])
        self._learn_rows(rows, self._add_missing_prototypes(rows, labels), 1.0)
        return self

    def predict(self, X: ArrayLike) -> NDArray:
        """Classify rows by their nearest prototype.

        Parameters
        ----------
        X
            Rows x inputs.

        Returns
        -------
        labels
            One element of `classes_` per row.
        """
        return self._classify_rows(validate_inputs(self, X))

    def _classify_rows(self, rows: Array) -> NDArray:
        return self.classes_[self.prototype_classes_[find_nearest_centers(rows, self.prototypes_)]]

    def _initialize_prototypes(self, classes: NDArray, feature_count: int) -> None:
        self.classes_ = classes
        self.prototypes_: Array = np.empty((0, feature_count))
        self.prototype_classes_: Indices = np.empty(0, dtype=np.intp)

    def _add_missing_prototypes(self, rows: Array, labels: NDArray) -> Indices:
        """Add prototypes to each class that has too few. Return each row's class index."""
        if len(unknown := np.setdiff1d(labels, self.classes_)):
            raise InputError(f"Label {unknown[0]} is not among the classes {self.classes_}.")
        prototype_count = check_integer("prototypes_per_class", self.prototypes_per_class)
        classes = np.searchsorted(self.classes_, labels)
        for index in np.unique(classes):
            missing_count = prototype_count - int(np.sum(self.prototype_classes_ == index))
            if missing_count > 0:
                kmeans = OnlineKMeans(missing_count, epochs=3, random_state=self.random_state)
                kmeans._train_epochs(rows[classes == index])
                centers = kmeans.cluster_centers_
                self.prototypes_ = np.vstack([self.prototypes_, centers])
                self.prototype_classes_ = np.append(self.prototype_classes_, [index] * len(centers))
        return classes

    def _learn_rows(self, rows: Array, classes: Indices, fraction: float) -> None:
        rate = fraction * check_positive("learning_rate", self.learning_rate, 1)
        _update_prototypes(rows, classes, self.prototypes_, self.prototype_classes_, rate)


@kernel
def _update_prototypes(
    rows: Array, classes: Indices, prototypes: Array, prototype_classes: Indices, rate: float
) -> None:
    for index in range(len(rows)):
        winner = find_nearest_center(rows[index], prototypes)[0]
        is_correct = prototype_classes[winner] == classes[index]
        move_center(prototypes[winner], rows[index], rate if is_correct else -rate)
