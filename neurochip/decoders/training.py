"""A decoder's training data, with a cache of the computations that decoders can share."""

import functools
import time
import warnings
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from neurochip.decoders.checks import Array
from neurochip.decoders.history import center_counts, compute_unit_limits, is_within_limits
from neurochip.decoders.history_regression import HistoryRegression


class TrainingSet:
    """Centered counts without artifacts, and standardized targets.

    Decoders fitted on one `TrainingSet` share each common computation, and get the same weights as
    from separate fits. `saved_s` is the additional time that separate fits would have taken.
    """

    def __init__(self, counts: Array, targets: Array) -> None:
        self.count_limits = compute_unit_limits(counts)
        self.count_mean = counts.mean(axis=0, where=is_within_limits(counts, self.count_limits))
        self.target_mean = targets.mean(axis=0)
        self.target_scale = np.where(np.ptp(targets, axis=0) > 0, targets.std(axis=0), 1.0)
        self.centered_counts = center_counts(counts, self.count_limits, self.count_mean)
        self.targets = (targets - self.target_mean) / self.target_scale
        self.saved_s = 0.0
        self._cache: dict[Hashable, tuple[Any, float]] = {}

    def compute_once[Value](self, key: Hashable, compute: Callable[[], Value]) -> Value:
        """Return the cached result for `key`, calling `compute` if there is none."""
        if key in self._cache:
            self.saved_s += self._cache[key][1]
        else:
            start_s = time.perf_counter()
            self._cache[key] = compute(), time.perf_counter() - start_s
        return self._cache[key][0]

    def get_regression(self, taps: int | None, stride: int | None) -> HistoryRegression:
        arguments = self.centered_counts, self.targets, taps, stride
        return self.compute_once(repr((taps, stride)), lambda: HistoryRegression(*arguments))


def fit_interruptibly(model: Any, rows: Array, targets: Any) -> Any:
    """Fit `model`, and re-raise the Ctrl-C that scikit-learn's networks catch to stop early."""
    message = "Training interrupted by user"
    with warnings.catch_warnings():
        warnings.filterwarnings("error", message)
        try:
            return model.fit(rows, targets)
        except UserWarning as warning:
            if str(warning).startswith(message):
                raise KeyboardInterrupt from None
            raise


def limit_to_one_thread() -> Any:
    """Return a context manager that limits BLAS and OpenMP to one thread.

    A fit alternates NumPy's and SciPy's BLAS on small matrices, so their thread pools contend.
    """
    return _get_threadpool_controller().limit(limits=1)


@functools.cache  # discovering the thread pools takes as long as a small fit
def _get_threadpool_controller() -> ThreadpoolController:
    return ThreadpoolController()
