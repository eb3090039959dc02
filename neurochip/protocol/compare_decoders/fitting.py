"""One task of a comparison: fits decoders on a set of rows, and tests them on one fold."""

import functools
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.metrics import r2_score

from neurochip.common.worker_pool import TaskProgressCallback
from neurochip.decoders import KalmanDecoder, LocalDecoder, LVQDecoder, WienerDecoder, make_decoder
from neurochip.decoders.bin_decoder import fit_decoders
from neurochip.decoders.checks import Array
from neurochip.decoders.storage import is_storable
from neurochip.decoders.training import limit_to_one_thread
from neurochip.protocol.compare_decoders.folds import Fold

LOST_FRACTIONS = (0.1, 0.25, 0.5)
DRIFT_SDS = (0.1, 0.25, 0.5)  # of the log of each unit's gain


@dataclass
class FoldResult:
    """One decoder's scores on one fold, as R2 or accuracy."""

    predicted: NDArray[Any]
    score: float
    fit_s: float
    shuffled: float = np.nan
    by_lost_fraction: dict[float, float] = field(default_factory=dict)
    by_drift_sd: dict[float, float] = field(default_factory=dict)
    decoder: Any = None


@dataclass(frozen=True)
class FoldFit:
    """A picklable call that fits `decoders` and returns their results by label."""

    counts: Array
    targets: NDArray[Any]
    decoders: dict[str, Any]  # one, or several that share fitting steps
    split: Fold
    perturbation_seed: tuple[int, int] | None = None  # None skips the perturbation tests
    returns_decoders: bool = False

    def __call__(self, on_progress: TaskProgressCallback) -> dict[str, FoldResult]:
        decoders = {name: make_decoder(template) for name, template in self.decoders.items()}
        results: dict[str, FoldResult] = {}
        with limit_to_one_thread():  # so that rounding is the same in every process
            fit_times_s = self._fit_decoders(list(decoders.values()))
            for name, fit_s in zip(decoders, fit_times_s, strict=True):
                results[name] = self._evaluate_decoder(decoders[name], fit_s)
                on_progress(len(results) / len(decoders))
        return results

    def _fit_decoders(self, decoders: list[Any]) -> Iterator[float]:
        """Fit `decoders`, and yield the fit time of each in s."""
        counts, targets = self.counts[self.split.train], self.targets[self.split.train]
        for decoder in decoders:
            _load_kernels(decoder.__class__)
        if len(decoders) > 1:
            yield from fit_decoders(decoders, counts, targets)
        else:
            start_s = time.perf_counter()
            decoders[0].fit(counts, targets)
            yield time.perf_counter() - start_s

    def _evaluate_decoder(self, decoder: Any, fit_s: float) -> FoldResult:
        counts, expected = self.split.get_test_counts(self.counts), self.targets[self.split.test]
        compute_score = r2_score if expected.ndim > 1 else lambda a, b: np.mean(a == b)

        def score_rows(rows: Array) -> float:
            return float(compute_score(expected, decoder.predict(rows)[self.split.lead_in_bins :]))

        predicted = decoder.predict(counts)[self.split.lead_in_bins :]
        result = FoldResult(predicted, float(compute_score(expected, predicted)), fit_s)
        if self.returns_decoders:
            result.decoder = decoder
        if self.perturbation_seed is None:
            return result
        generator, unit_count = np.random.default_rng(self.perturbation_seed), counts.shape[1]
        result.shuffled = score_rows(generator.permutation(counts))
        rank, log_gains = generator.permutation(unit_count), generator.normal(size=unit_count)
        for fraction in LOST_FRACTIONS:
            is_retained = rank >= round(fraction * unit_count)
            result.by_lost_fraction[fraction] = score_rows(counts * is_retained)
        for sd in DRIFT_SDS:
            result.by_drift_sd[sd] = score_rows(counts * np.exp(sd * log_gains - sd**2 / 2))
        return result


def supports_shared_fit(decoder: Any) -> bool:
    """Return whether `fit_decoders` can share fitting steps between `decoder` and others."""
    return type(decoder) in (KalmanDecoder, LocalDecoder, WienerDecoder) and is_storable(decoder)


@functools.cache
def _load_kernels(decoder_type: type) -> None:
    """Load the compiled code of `decoder_type`, to keep that time out of the first fit time."""
    if decoder_type in (KalmanDecoder, LocalDecoder, LVQDecoder):
        labels = np.arange(8) // 4
        decoder_type().fit(np.column_stack([labels, np.arange(8) % 3]), labels)
