"""The results of `neurochip sta`: triggered averages and post-spike effects from recorded files."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from neurochip.analysis import PostSpikeEffect, TriggeredAverage
from neurochip.analysis.checks import Window
from neurochip.analysis.statistics import compute_t_quantile
from neurochip.io.base.contract import Train

_ELSEWHERE_ALPHA = 0.001


@dataclass(frozen=True)
class PairResult:
    """The averages of one signal on one train of triggers.

    Attributes
    ----------
    train
        The triggers.
    muscle, unit
        The name of the signal, and the unit of its samples.
    average
        The unrectified average, which shows a motor unit's potential or a reflex.
    effect
        The rectified average and its statistics.
    potential_ms
        The window in which the potential is measured, in ms.
    """

    train: Train
    muscle: str
    unit: str
    average: TriggeredAverage
    effect: PostSpikeEffect
    potential_ms: Window

    @property
    def elsewhere_ms(self) -> float | None:
        """The lag of a significant response outside the effect window, if that has no effect."""
        effect = self.effect
        deviations = np.abs(effect.mean - effect.baseline)
        peak = int(deviations.argmax())
        lag_ms = float(effect.lags_ms[peak])
        confidence = 1 - _ELSEWHERE_ALPHA / len(deviations)  # Bonferroni's correction over lags
        critical_t = compute_t_quantile(confidence, effect.fragment_count - 1)
        is_significant = deviations[peak] > critical_t * effect.sem[peak]
        is_inside = effect.effect_ms[0] <= lag_ms <= effect.effect_ms[1]
        return lag_ms if effect.kind == "none" and is_significant and not is_inside else None

    def to_row(self) -> dict[str, Any]:
        """Return the pair's row of `effects.csv`. The shape columns are NaN without an effect."""
        effect, lags_ms = self.effect, self.average.lags_ms
        shape = ("onset_ms", "peak_ms", "peak_percent", "width_ms")
        in_window = (lags_ms >= self.potential_ms[0]) & (lags_ms <= self.potential_ms[1])
        potential = self.average.mean[in_window] - np.median(self.average.mean)
        return {
            "trigger": self.train.name,
            "muscle": self.muscle,
            "triggers": effect.count,
            "effect": "elsewhere" if self.elsewhere_ms is not None else effect.kind,
            "mpi": effect.mpi,
            "mpi_low": effect.mpi_interval[0],
            "mpi_high": effect.mpi_interval[1],
            "p_value": effect.p_value,
            "p_adjusted": effect.p_adjusted,
            **{name: np.nan if effect.kind == "none" else getattr(effect, name) for name in shape},
            "baseline": effect.baseline,
            "potential": float(np.ptp(potential)),
            "potential_ms": float(lags_ms[in_window][np.abs(potential).argmax()]),
            "unit": self.unit,
            "triggers_left_out": len(self.train.times) - effect.count,
            "quality": self.train.quality or "",
        }


@dataclass(frozen=True, repr=False)
class StaResult:
    """The result of `analyse_files`.

    Attributes
    ----------
    sources
        The input files.
    pairs
        One result for each train and signal that could be measured.
    notes
        Assumptions, warnings, and the pairs that could not be measured.
    """

    sources: tuple[Path, ...]
    pairs: list[PairResult]
    notes: list[str]

    def table(self) -> Any:
        """Tabulate the results.

        Returns
        -------
        pandas.DataFrame
            One row per pair, with the columns of `effects.csv`.
        """
        import pandas as pd

        return pd.DataFrame([pair.to_row() for pair in self.pairs])
