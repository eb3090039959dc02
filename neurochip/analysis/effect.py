"""Post-spike effects in rectified EMG: their size, shape and significance."""

from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from neurochip.analysis.average import DEFAULT_WINDOW_MS, TriggeredAverage
from neurochip.analysis.checks import (
    Floats,
    Indices,
    Signal,
    TooLittleDataError,
    Window,
    check_fraction,
    compute_lags,
    validate_numbers,
    validate_signal,
)
from neurochip.analysis.emg import Offset, get_running_margin, resolve_resting_level
from neurochip.analysis.events import away_from
from neurochip.analysis.fragments import (
    compute_fragment_edges,
    compute_jackknife_error,
    compute_zero_mean_p_value,
    estimate_relative_error,
    sum_fragments,
)
from neurochip.analysis.shape import measure_shape
from neurochip.analysis.statistics import compute_t_quantile, holm
from neurochip.analysis.sweeps import find_sweep_starts, select_finite_sweeps
from neurochip.common.errors import InputError, SettingError
from neurochip.common.validation import check_range

DEFAULT_EFFECT_MS = (6.0, 16.0)
DEFAULT_BASELINE_MS = (-30.0, -10.0)
DEFAULT_RECOVERY_MS = 50.0
TREND_SHIFTS_MS = np.arange(-40, 41)  # Davidson et al. (2007)
MIN_FRAGMENTS = 3
LOW_TRIGGER_COUNT = 1000
MAX_BASELINE_ERROR = 0.08  # relative; the bias of a ratio is about its square
_NEGLIGIBLE_BASELINE_ERROR = 0.03  # a bias under 0.1 points is not corrected
_LARGE_CORRECTION_PERCENT = 10.0
_OUTSIDE_RESPONSE_SEMS = 5.0

type EffectKind = Literal["facilitation", "suppression", "none"]


@dataclass(frozen=True)
class PostSpikeEffect(TriggeredAverage):
    """The trend-corrected average of rectified EMG, and its statistics.

    `sem` is the standard error of the deviation from baseline, across fragments. The shape
    attributes (`peak_*`, `onset_ms`, `end_ms`, `width_ms`) are meaningful only if `kind` is not
    "none", and are NaN if the average does not cross the level that defines them.

    Attributes
    ----------
    times_s
        The triggers that were used, in s, each rounded to its nearest sample.
    mpi, mpi_error
        The mean percent increase of the effect window over the baseline, and its standard error.
        NaN if withheld; see `mpi_null_reason`.
    baseline_error
        The relative standard error of the baseline. Above `MAX_BASELINE_ERROR`, MPI is withheld.
    mpi_interval
        The confidence interval of `mpi`, at a level of 1 - `alpha`.
    p_value
        The two-sided test, across fragments, of the effect window against its two flanks.
    p_adjusted
        `p_value`, corrected for all the muscles or pairs that were tested together.
    alpha
        The significance level.
    direction
        The sign of the window's deviation from its flanks; "none" if the deviation is in a flank.
    peak_percent, peak_ms
        The height of the peak or trough, in % of the baseline, and its lag in ms.
    onset_ms, end_ms
        The lags around the peak at which the average crosses 2 SD of the baseline, or 5 % of the
        peak if that is larger, in ms.
    width_ms
        The width at half maximum, in ms.
    baseline
        The mean over the baseline window, in the EMG's unit.
    trend
        The subtracted trend: `mean + trend` is the uncorrected average.
    effect_ms, baseline_ms
        The effect and baseline windows, in ms.
    fragment_count
        The number of fragments of consecutive triggers.
    offset
        The level about which the EMG was rectified, or "running" for its running mean.
    notes
        Assumptions and warnings that qualify the result.
    """

    times_s: Floats
    mpi: float
    mpi_error: float
    baseline_error: float
    mpi_interval: tuple[float, float]
    p_value: float
    p_adjusted: float
    alpha: float
    direction: EffectKind
    peak_percent: float
    peak_ms: float
    onset_ms: float
    end_ms: float
    width_ms: float
    baseline: float
    trend: Floats
    effect_ms: Window
    baseline_ms: Window
    fragment_count: int
    offset: Offset
    notes: tuple[str, ...]

    @property
    def mpi_null_reason(self) -> str | None:
        """The reason why the MPI attributes and `peak_percent` are NaN; None if they are not."""
        if self.baseline_error <= MAX_BASELINE_ERROR:
            return None
        return (
            f"with {self.count:,} triggers the EMG baseline has a standard error of "
            f"{100 * self.baseline_error:.1f} %; an unbiased MPI requires at most "
            f"{100 * MAX_BASELINE_ERROR:.0f} %"
        )

    @property
    def percent(self) -> Floats:
        """`mean`, as the percent increase over `baseline`."""
        return 100 * (self.mean / self.baseline - 1)

    @property
    def is_significant(self) -> bool:
        """Whether `p_adjusted` is below `alpha`."""
        return self.p_adjusted < self.alpha

    @property
    def kind(self) -> EffectKind:
        """`direction` if the effect is significant, and otherwise "none"."""
        return self.direction if self.is_significant else "none"


class _SweepLayout:
    """The position of each window in a sweep, and the margins for trend correction."""

    def __init__(
        self,
        rate_hz: float,
        window_ms: Window,
        effect_ms: Window,
        baseline_ms: Window,
        detrend: bool,
    ) -> None:
        window = compute_lags(window_ms, rate_hz)
        effect = compute_lags(effect_ms, rate_hz, "effect_ms")
        baseline = compute_lags(baseline_ms, rate_hz, "baseline_ms")
        if baseline.start < effect.stop and effect.start < baseline.stop:
            raise SettingError("baseline_ms", baseline_ms, "it must not overlap the effect window")
        tested = range(effect.start - len(effect), effect.stop + len(effect))
        parts = (window, tested, baseline)
        first, stop = min(part.start for part in parts), max(part.stop for part in parts)
        self.lags_ms = np.arange(first, stop) * 1000 / rate_hz
        self.effect, self.baseline, self.tested = (
            slice(part.start - first, part.stop - first) for part in (effect, baseline, tested)
        )
        self.shifts = np.rint(TREND_SHIFTS_MS * rate_hz / 1000).astype(int) if detrend else None
        self.margin = 0 if self.shifts is None else int(self.shifts[-1])
        self.sweep = range(first - self.margin, stop + self.margin)

    def shift_sweeps(self, sweeps: Floats, shift: int = 0) -> Floats:
        return sweeps[:, self.margin + shift :][:, : len(self.lags_ms)]

    def compute_trend(self, sweeps: Floats) -> Floats:
        """Return the increment-shifted average, minus its mean over the baseline."""
        if self.shifts is None:
            return np.zeros_like(sweeps)
        shifted_sum = np.zeros_like(self.shift_sweeps(sweeps))
        for shift in self.shifts:
            shifted_sum += self.shift_sweeps(sweeps, shift)
        baselines = shifted_sum[:, self.baseline].mean(axis=1, keepdims=True)
        return (shifted_sum - baselines) / len(self.shifts)


def post_spike_effect(
    spike_times_s: ArrayLike,
    emg: ArrayLike,
    rate_hz: float,
    start_s: float = 0.0,
    *,
    effect_ms: Window = DEFAULT_EFFECT_MS,
    baseline_ms: Window = DEFAULT_BASELINE_MS,
    window_ms: Window = DEFAULT_WINDOW_MS,
    detrend: bool = True,
    offset: Offset | None = None,
    stimulus_times_s: ArrayLike = (),
    recovery_ms: float = DEFAULT_RECOVERY_MS,
    alpha: float = 0.05,
) -> PostSpikeEffect:
    """Measure and test the effect of a cell, or of a stimulus, on one muscle.

    The test is valid only if `effect_ms` was chosen without the average of these triggers; see
    `screen_pairs`.

    Parameters
    ----------
    spike_times_s
        The trigger times, in s.
    emg
        The samples of one muscle, in any unit.
    rate_hz
        The sampling rate, in Hz.
    start_s
        The time of the first sample, in s.
    effect_ms, baseline_ms
        The first and last lag of the effect and baseline windows, in ms. They must not overlap.
    window_ms
        The lags of the average, in ms. It is extended to cover the other windows and the flanks.
    detrend
        Whether to subtract the increment-shifted average.
    offset
        The level about which to rectify, in the EMG's unit, or "running" for the running mean.
        The default is estimated from `emg`.
    stimulus_times_s
        Stimulus times, in s. A trigger is excluded if a stimulus falls in its sweep.
    recovery_ms
        A trigger is also excluded if a stimulus precedes its sweep by up to this time, in ms.
    alpha
        The significance level of the test and the interval.

    Returns
    -------
    PostSpikeEffect

    Raises
    ------
    TooLittleDataError
        If there are too few usable triggers, or the baseline is flat.
    InputError
        If an argument is invalid.
    """
    emg = validate_signal(emg, "emg")
    if emg.ndim == 2 and emg.shape[1] > 1:
        raise InputError(f"emg has shape {emg.shape}; pass one muscle, or use post_spike_effects")
    emg = emg.reshape(-1)
    check_fraction("alpha", alpha)
    check_range("recovery_ms", recovery_ms, 0)
    layout = _SweepLayout(rate_hz, window_ms, effect_ms, baseline_ms, detrend)
    level = resolve_resting_level(offset, emg, rate_hz)
    offset_margin = get_running_margin(level.offset, rate_hz)
    read_lags = range(layout.sweep.start - offset_margin, layout.sweep.stop + offset_margin)
    all_times_s = validate_numbers(spike_times_s, "spike_times_s")
    exclusion_ms = (read_lags[0] * 1000 / rate_hz - recovery_ms, read_lags[-1] * 1000 / rate_hz)
    times_s = away_from(all_times_s, stimulus_times_s, exclusion_ms)
    if len(all_times_s) and not len(times_s):
        raise TooLittleDataError("every trigger is near a stimulus; use a span without stimulation")
    starts = find_sweep_starts(times_s, emg, rate_hz, start_s, read_lags)
    starts, sums, counts = _sum_rectified_fragments(emg, starts, layout, rate_hz, level.offset)

    trends = layout.compute_trend(sums)
    uncorrected_sums = layout.shift_sweeps(sums)
    corrected = uncorrected_sums - trends
    count = int(counts.sum())
    mean = corrected.sum(axis=0) / count
    jackknife_means = (corrected.sum(axis=0) - corrected) / (count - counts)[:, None]
    baseline = float(mean[layout.baseline].mean())
    jackknife_baselines = jackknife_means[:, layout.baseline].mean(axis=1, keepdims=True)
    if jackknife_baselines.min() <= 1e-9 * max(mean.max(), abs(float(emg[starts[0]]))):
        raise TooLittleDataError("the EMG is flat before the triggers, so MPI has no baseline")
    percent = 100 * (mean / baseline - 1)
    mpi = float(percent[layout.effect].mean())
    jackknife_increases = jackknife_means / jackknife_baselines - 1
    jackknife_mpis = 100 * jackknife_increases[:, layout.effect].mean(axis=1)
    mpi_error = compute_jackknife_error(jackknife_mpis)
    baseline_error = estimate_relative_error(sums, layout.baseline.stop - layout.baseline.start)
    if _NEGLIGIBLE_BASELINE_ERROR < baseline_error <= MAX_BASELINE_ERROR:
        mpi -= (len(counts) - 1) * (float(jackknife_mpis.mean()) - mpi)  # the ratio's bias
    margin = compute_t_quantile(1 - alpha, len(counts) - 1) * float(mpi_error)

    # The flanks cancel a linear trend, so the test needs no correction.
    tested_parts = np.split(uncorrected_sums[:, layout.tested], 3, axis=1)
    before, during, after = (part.mean(axis=1) for part in tested_parts)
    contrasts = during - (before + after) / 2
    contrast_percent = 100 * contrasts.sum() / count / baseline
    direction = _classify_direction(mpi, contrast_percent)
    notes = level.notes + _create_trigger_notes(len(all_times_s), len(times_s), count)
    uncorrected_mpi = 100 * (during.sum() / count / baseline - 1)
    sem = compute_jackknife_error(jackknife_means - jackknife_baselines)
    if abs(mpi - uncorrected_mpi) > max(_LARGE_CORRECTION_PERCENT, abs(uncorrected_mpi) / 2):
        sem_percent = 100 * sem / baseline
        if detrend and _has_outside_response(percent, sem_percent, layout, mpi - uncorrected_mpi):
            uncorrected = post_spike_effect(
                spike_times_s,
                emg,
                rate_hz,
                start_s,
                effect_ms=effect_ms,
                baseline_ms=baseline_ms,
                window_ms=window_ms,
                detrend=False,
                offset=offset,
                stimulus_times_s=stimulus_times_s,
                recovery_ms=recovery_ms,
                alpha=alpha,
            )
            note = "The trend is not corrected: a response outside the effect window distorts it."
            return replace(uncorrected, notes=(*uncorrected.notes, note))
        if direction != _classify_direction(uncorrected_mpi, contrast_percent):
            direction = "none"
        notes += (f"Trend correction moved MPI from {uncorrected_mpi:.0f} to {mpi:.0f} %.",)
    p_value = compute_zero_mean_p_value(contrasts, counts)
    effect = PostSpikeEffect(
        lags_ms=layout.lags_ms,
        mean=mean,
        sem=sem,
        count=count,
        times_s=start_s + (starts - read_lags.start) / rate_hz,
        mpi=mpi,
        mpi_error=float(mpi_error),
        baseline_error=baseline_error,
        mpi_interval=(mpi - margin, mpi + margin),
        p_value=p_value,
        p_adjusted=p_value,
        alpha=alpha,
        direction=direction,
        **measure_shape(layout.lags_ms, percent, layout.effect, layout.baseline, mpi)._asdict(),
        baseline=baseline,
        trend=trends.sum(axis=0) / count,
        effect_ms=effect_ms,
        baseline_ms=baseline_ms,
        fragment_count=len(counts),
        offset=level.offset,
        notes=notes,
    )
    return _withhold_mpi(effect) if effect.mpi_null_reason else effect


def post_spike_effects(
    spike_times_s: ArrayLike, emg: ArrayLike, rate_hz: float, start_s: float = 0.0, **options: Any
) -> list[PostSpikeEffect]:
    """Measure the effect on each muscle, with p-values corrected for the number of muscles.

    Parameters
    ----------
    spike_times_s
        The trigger times, in s.
    emg
        Samples x muscles, in any unit.
    rate_hz
        The sampling rate, in Hz.
    start_s
        The time of the first sample, in s.
    **options
        Keyword arguments of `post_spike_effect`.

    Returns
    -------
    list of PostSpikeEffect
        One per column of `emg`.

    Raises
    ------
    TooLittleDataError, InputError
        As `post_spike_effect` does, for any muscle.
    """
    signal = validate_signal(emg, "emg")
    muscles = signal.T if signal.ndim == 2 else [signal]
    return adjust_p_values(
        [post_spike_effect(spike_times_s, item, rate_hz, start_s, **options) for item in muscles]
    )


def adjust_p_values(effects: list[PostSpikeEffect]) -> list[PostSpikeEffect]:
    """Correct the p-values of effects that were tested together, by Holm's method.

    Parameters
    ----------
    effects
        Results of `post_spike_effect`.

    Returns
    -------
    list of PostSpikeEffect
        Copies of `effects`, with `p_adjusted` set.
    """
    adjusted = holm([effect.p_value for effect in effects])
    return [replace(item, p_adjusted=float(p)) for item, p in zip(effects, adjusted, strict=True)]


def _has_outside_response(
    percent: Floats, sem_percent: Floats, layout: _SweepLayout, correction_percent: float
) -> bool:
    """Return whether a brief response outside the effect window explains a large correction.

    A slow trend is flat after correction. A brief response remains, and is several times higher
    than the correction, which is that response spread over all of `TREND_SHIFTS_MS`.
    """
    threshold = np.maximum(2 * abs(correction_percent), _OUTSIDE_RESPONSE_SEMS * sem_percent)
    return bool(np.delete(percent > threshold, layout.effect).any())


def _withhold_mpi(effect: PostSpikeEffect) -> PostSpikeEffect:
    """Return `effect` with NaN for the ratios to the baseline. The test does not use them."""
    return replace(
        effect,
        mpi=np.nan,
        mpi_error=np.nan,
        mpi_interval=(np.nan, np.nan),
        peak_percent=np.nan,
        notes=(f"MPI is withheld: {effect.mpi_null_reason}.", *effect.notes),
    )


def _sum_rectified_fragments(
    emg: Signal, starts: Indices, layout: _SweepLayout, rate_hz: float, offset: Offset
) -> tuple[Indices, Floats, Indices]:
    """Return the starts of the finite sweeps, and each fragment's sum and count of sweeps."""
    offset_margin = get_running_margin(offset, rate_hz)
    length = len(layout.sweep) + 2 * offset_margin
    edges = compute_fragment_edges(starts, layout.tested.stop - layout.tested.start, rate_hz)
    if len(edges) <= MIN_FRAGMENTS:
        raise TooLittleDataError(
            f"{len(starts)} usable triggers are too few to test: the minimum is {MIN_FRAGMENTS} "
            "separate spikes or bursts, and a typical effect requires thousands"
        )
    sums = sum_fragments(emg, starts, edges, length, offset, offset_margin)
    if np.isfinite(sums).all():
        return starts, sums, np.diff(edges)
    complete_starts = select_finite_sweeps(emg, starts, length)
    if len(complete_starts) == len(starts):
        raise InputError("the EMG's values are too large to sum; check its type and scale")
    return _sum_rectified_fragments(emg, complete_starts, layout, rate_hz, offset)


def _classify_direction(mpi: float, contrast_percent: float) -> EffectKind:
    """Return the direction of the effect; "none" if `mpi` is near 0, as for a peak in a flank."""
    if mpi * contrast_percent <= contrast_percent**2 / 2:
        return "none"
    return "facilitation" if mpi > 0 else "suppression"


def _create_trigger_notes(total_count: int, valid_count: int, used_count: int) -> tuple[str, ...]:
    """Return notes on excluded triggers. `valid_count` excludes those near a stimulus."""
    notes, triggers = [], f"of {total_count:,} triggers"
    if valid_count < total_count:
        notes.append(f"{total_count - valid_count:,} {triggers} were near a stimulus.")
    if used_count < 0.9 * valid_count:
        notes.append(f"{valid_count - used_count:,} {triggers} lie outside the EMG or in a gap.")
    if used_count < LOW_TRIGGER_COUNT:
        notes.append(f"With under {LOW_TRIGGER_COUNT:,} triggers, only a large effect can be seen.")
    return tuple(notes)
