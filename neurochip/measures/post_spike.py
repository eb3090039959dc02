"""Post-spike effects in a run, from the chip's events and the recorded EMG only.

Pairs and windows are chosen in the screening phase, and then held fixed in every test.
"""

import contextlib
import itertools
import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from neurochip.analysis import PostSpikeEffect, ScreenedPair, post_spike_effect, screen_pairs
from neurochip.analysis.checks import TooLittleDataError, Window
from neurochip.analysis.effect import DEFAULT_RECOVERY_MS
from neurochip.measures.clipping import check_clipping
from neurochip.measures.metric_values import NO_TEST, MetricEstimate, NullMetric, find_null
from neurochip.measures.run_analysis import RunAnalysis, compute_measure
from neurochip.schema.measure_settings import PostSpike

METRIC_DESCRIPTIONS = {
    "mpi_change": "Change in MPI, the percent rise in EMG after a spike, in points",
    "mpi_(before|after)": r"MPI in the test \1 conditioning",
    "mpi_in_(.+)": r"MPI in phase \1",
    "mpi_before_(.+)_to_(.+)": r"MPI of \1 in \2, before conditioning",
    "mpi_change_(.+)_to_(.+)": r"Change in the MPI of \1 in \2, in points",
    "effect_p_value": "p-value of the post-spike effect before conditioning",
    "effect_onset_ms": "Onset of that effect after the spike, if it is significant",
    "effect_width_ms": "Width of that effect at half maximum, if it is significant",
    "screened_pairs": "Cell-muscle pairs in which screening found an effect",
}

SCREENING_ALPHA = 0.05  # the family-wise error rate of screening
_MIN_RELATIVE_SIZE = 0.6  # of the largest effect's size
# The maximum extension of a pair's window beyond the screened window.
_EARLY_MARGIN_MS, _LATE_MARGIN_MS = 3.0, 9.0


@dataclass(frozen=True)
class CellMusclePair:
    cell: str
    muscle: str
    window_ms: Window
    screened: PostSpikeEffect | None  # None if screening found no effect
    tests: dict[str, PostSpikeEffect]  # by phase, excluding the phases in `nulls`
    nulls: dict[str, NullMetric]  # for each other test phase, why it has no average

    @property
    def name(self) -> str:
        return f"{self.cell}_to_{self.muscle}"

    def get_mpi(self, phase: str | None) -> float:
        if phase not in self.tests:
            return self.nulls.get(phase or "", NO_TEST)
        effect = self.tests[phase]
        if effect.mpi_null_reason:
            return NullMetric(f"in phase '{phase}', {effect.mpi_null_reason}")
        return MetricEstimate(effect.mpi, effect.mpi_error)


@compute_measure.register(PostSpike)
class PostSpikeResult:
    """The effects of all `pairs`. `main_pair` is the first cell's largest facilitation, if any."""

    def __init__(self, settings: PostSpike, analysis: RunAnalysis) -> None:
        self.settings, self.analysis = settings, analysis
        self.test_phases = analysis.protocol.list_phases("test")
        combinations = itertools.product(settings.cells, settings.muscles)
        self.pairs = [self._measure_pair(cell, muscle) for cell, muscle in combinations]
        facilitated = {
            _compute_rank_size(pair.screened): pair
            for pair in self.pairs[: len(settings.muscles)]
            if pair.screened and pair.screened.kind == "facilitation"
        }
        self.has_facilitated_pair = bool(facilitated)
        self.main_pair = facilitated[max(facilitated)] if facilitated else self.pairs[0]

    @property
    def metrics(self) -> dict[str, float]:
        main_pair = self.main_pair
        before, after = self.analysis.before_phase, self.analysis.after_phase
        other_phases = [phase for phase in self.test_phases if phase not in (before, after)]
        metrics = {
            "mpi_change": self.compute_mpi_change(main_pair),
            "mpi_before": self.get_mpi(main_pair, before),
            "mpi_after": self.get_mpi(main_pair, after),
            **{f"mpi_in_{phase}": self.get_mpi(main_pair, phase) for phase in other_phases},
            **self._compute_effect_metrics(),
            "screened_pairs": self.analysis.check_finished(self.settings.screening)
            or sum(pair.screened is not None for pair in self.pairs),
        }
        for pair in self.pairs if len(self.pairs) > 1 else ():
            metrics[f"mpi_before_{pair.name}"] = self.get_mpi(pair, before)
            metrics[f"mpi_change_{pair.name}"] = self.compute_mpi_change(pair)
        return metrics

    def get_mpi(self, pair: CellMusclePair, phase: str | None) -> float:
        """Return the MPI of `pair`, which is null unless the test `phase` is finished."""
        return self.analysis.check_test(phase) or pair.get_mpi(phase)

    def compute_mpi_change(self, pair: CellMusclePair) -> float:
        before, after = self.analysis.before_phase or "", self.analysis.after_phase or ""
        if null := find_null(self._comparison_null, pair.get_mpi(before), pair.get_mpi(after)):
            return null
        first, last = pair.tests[before], pair.tests[after]
        return MetricEstimate(last.mpi - first.mpi, math.hypot(first.mpi_error, last.mpi_error))

    def measure_effect(
        self, cell: str, muscle: str, phase: str, window_ms: Window
    ) -> PostSpikeEffect:
        """Return the effect in `phase`, excluding triggers near a pulse or its blanking."""
        times_s, emg_arguments = self._read_triggers_and_emg(cell, muscle, phase)
        return post_spike_effect(times_s, effect_ms=window_ms, **emg_arguments)

    @cached_property
    def _comparison_null(self) -> NullMetric | None:
        return self.analysis.check_comparison("post_spike")

    def _compute_effect_metrics(self) -> dict[str, float]:
        names = ("effect_p_value", "effect_onset_ms", "effect_width_ms")
        phase = self.analysis.before_phase
        if null := self.analysis.check_test(phase) or self.main_pair.nulls.get(phase or ""):
            return dict.fromkeys(names, null)
        effect = self.main_pair.tests[phase or ""]
        undefined = NullMetric("the average does not return to the level that defines it")
        shape = [undefined if math.isnan(ms) else ms for ms in (effect.onset_ms, effect.width_ms)]
        if effect.kind == "none":
            shape = [NullMetric(f"phase '{phase}' has no significant effect")] * 2
        return dict(zip(names, [effect.p_value, *shape], strict=True))

    def _measure_pair(self, cell: str, muscle: str) -> CellMusclePair:
        screened_pair = self._screen_pair(cell, muscle)
        window_ms = screened_pair.effect_ms if screened_pair else self.settings.window_ms
        tests, nulls = {}, {}
        for phase in self.test_phases:
            try:
                effect = self.measure_effect(cell, muscle, phase, window_ms)
            except TooLittleDataError as error:
                nulls[phase] = NullMetric(f"in phase '{phase}', {error}")
                continue
            recording = self.analysis.recording
            if null := check_clipping(recording, muscle, phase, effect.times_s, window_ms):
                nulls[phase] = null
            else:
                tests[phase] = effect
        screened_effect = screened_pair.effect if screened_pair else None
        return CellMusclePair(cell, muscle, window_ms, screened_effect, tests, nulls)

    def _screen_pair(self, cell: str, muscle: str) -> ScreenedPair[str] | None:
        """Return the primary effect in the screening windows, if any, Bonferroni-corrected."""
        settings, candidates = self.settings, []
        windows_ms = settings.screened_windows_ms
        alpha = SCREENING_ALPHA / (len(settings.cells) * len(settings.muscles) * len(windows_ms))
        with contextlib.suppress(TooLittleDataError):
            times_s, emg_arguments = self._read_triggers_and_emg(cell, muscle, settings.screening)
            for start_ms, stop_ms in windows_ms:
                candidates += screen_pairs(
                    {cell: times_s},
                    effect_ms=(start_ms, stop_ms),
                    limits_ms=(max(0, start_ms - _EARLY_MARGIN_MS), stop_ms + _LATE_MARGIN_MS),
                    alpha=alpha,
                    **emg_arguments,
                )
        return _select_primary_effect(candidates) if candidates else None

    def _read_triggers_and_emg(
        self, cell: str, muscle: str, phase: str
    ) -> tuple[Any, dict[str, Any]]:
        """Return the trigger times in s, and the EMG arguments of `post_spike_effect`."""
        recording = self.analysis.recording
        if phase not in recording.phases or not len(times_s := recording.events_s(cell, phase)):
            raise TooLittleDataError(f"'{cell}' has no events")
        steps, _, rate_hz, start_s = recording.signal(muscle, phase)
        # A long fast-settle time outlasts the default recovery, and can begin in an earlier phase.
        held_s = self.analysis.get_held_intervals_s(phase)
        recovery_ms = max(DEFAULT_RECOVERY_MS, 1000 * np.diff(held_s).max(initial=0) + 1)
        earlier_s = held_s[held_s[:, 0] < recording.get_span(phase).start_s, 0]
        return times_s, {
            "emg": steps,
            "rate_hz": rate_hz,
            "start_s": start_s,
            "stimulus_times_s": np.append(earlier_s, recording.pulses_s(phase=phase)),
            "recovery_ms": recovery_ms,
        }


def _compute_rank_size(effect: PostSpikeEffect) -> float:
    """Return the magnitude of MPI, even if it is withheld. It only ranks screened effects."""
    first_ms, last_ms = effect.effect_ms
    in_window = (effect.lags_ms >= first_ms - 1e-9) & (effect.lags_ms <= last_ms + 1e-9)
    return abs(100 * float(effect.mean[in_window].mean() / effect.baseline - 1))


def _select_primary_effect(candidates: list[ScreenedPair[str]]) -> ScreenedPair[str]:
    """Return the largest effect of the same kind as the earliest large one.

    Suppressed motoneurons fire later, and that rebound can be the more significant effect.
    """
    sizes = [_compute_rank_size(pair.effect) for pair in candidates]
    first_large = np.argmax(np.array(sizes) >= _MIN_RELATIVE_SIZE * max(sizes))
    kind = candidates[first_large].effect.kind
    same_kind = (pair for pair in candidates if pair.effect.kind == kind)
    return max(same_kind, key=lambda pair: _compute_rank_size(pair.effect))
