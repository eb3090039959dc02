"""The scores of an offline comparison of decoders."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from neurochip.analysis.statistics import ConfidenceInterval, mean_interval
from neurochip.decoders.checks import Array
from neurochip.protocol.compare_decoders.fitting import FoldResult
from neurochip.protocol.compare_decoders.folds import Fold


@dataclass
class DecoderResult:
    """One decoder's scores, as R2 or accuracy. Each list has one value per fold.

    Attributes
    ----------
    predicted
        The prediction for every row, from the fold in which it was a test row.
    scores
        The score on the test rows.
    shuffled
        The score with the test rows' counts in random order, which is the chance level.
    fit_s
        The time to fit, in s.
    by_training_fraction
        The scores by the fraction of the training rows that was used.
    by_lost_fraction
        The scores by the fraction of units that was silenced in the test rows.
    by_drift_sd
        The scores by the SD of the logarithm of a random gain on each unit.
    latency_us
        The median time to decode one row, in microseconds.
    decoder
        The decoder that was fitted for the last fold.
    """

    predicted: NDArray[Any]
    scores: list[float] = field(default_factory=list)
    shuffled: list[float] = field(default_factory=list)
    fit_s: list[float] = field(default_factory=list)
    by_training_fraction: dict[float, list[float]] = field(default_factory=dict)
    by_lost_fraction: dict[float, list[float]] = field(default_factory=dict)
    by_drift_sd: dict[float, list[float]] = field(default_factory=dict)
    latency_us: float = np.nan
    decoder: Any = None

    @property
    def score(self) -> ConfidenceInterval:
        """The mean of `scores`, with its 95 % t interval."""
        return mean_interval(self.scores)

    def add_fold(self, test_rows: NDArray[np.intp], result: FoldResult) -> None:
        """Append the `result` of the fold whose test row indices are `test_rows`."""
        self.predicted[test_rows], self.decoder = result.predicted, result.decoder
        self.scores.append(result.score)
        self.shuffled.append(result.shuffled)
        self.fit_s.append(result.fit_s)
        for fraction, score in result.by_lost_fraction.items():
            self.by_lost_fraction.setdefault(fraction, []).append(score)
        for sd, score in result.by_drift_sd.items():
            self.by_drift_sd.setdefault(sd, []).append(score)


@dataclass(frozen=True, repr=False)
class OfflineScores:
    """The data of a `DecoderComparison`, from which its report is created."""

    counts: Array
    targets: NDArray[Any]
    target_names: Sequence[str]
    splits: list[Fold]
    results: dict[str, DecoderResult]
    notes: list[str]

    @property
    def is_classification(self) -> bool:
        """Whether the targets are labels."""
        return self.targets.ndim == 1

    @property
    def metric(self) -> str:
        """The name of the score: `accuracy` or `r2`."""
        return "accuracy" if self.is_classification else "r2"

    @property
    def baseline(self) -> str:
        """The label of the reference decoder: `wiener` or `lda`, or else the first."""
        return next((n for n in ("wiener", "lda") if n in self.results), next(iter(self.results)))

    def estimate_gain(self, name: str) -> ConfidenceInterval:
        """Return the score of decoder `name` minus that of `baseline`, paired by fold."""
        result, baseline = self.results[name], self.results[self.baseline]
        return mean_interval(np.subtract(result.scores, baseline.scores))
