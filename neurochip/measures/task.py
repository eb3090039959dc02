"""A task's scores, from the recorded trials, pulses and events."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from neurochip.body import TRIAL, RateReward
from neurochip.body.scores import select_trials
from neurochip.io.blanking import compute_blanked_s
from neurochip.io.recording import Span
from neurochip.measures.dose import compute_pulse_charges_uc
from neurochip.measures.metric_values import (
    MIN_PROPORTION_COUNT,
    NullMetric,
    check_count,
    find_null,
)
from neurochip.measures.run_analysis import RunAnalysis, compute_measure
from neurochip.measures.trial_scores import score_trials
from neurochip.schema.measure_settings import MIN_AVERAGE_COUNT, TaskScores

_PART = "(first|last)"
_WINDOW = r"in the \1 window of the task"
METRIC_DESCRIPTIONS = {
    f"targets_per_min_{_PART}": f"Successes per minute, {_WINDOW}",
    "targets_per_min_in_(.+)": r"Successes per minute in phase \1",
    f"targets_per_min_{_PART}_in_(.+)": r"Successes per minute, in the \1 window of phase \2",
    f"success_percent_{_PART}": f"Successful trials, {_WINDOW}",
    f"time_to_target_s_{_PART}": f"Median time to target in successes, {_WINDOW}",
    f"error_{_PART}": f"Mean distance from cursor to target, {_WINDOW}",
    f"charge_per_target_uc_{_PART}": f"Charge per success, {_WINDOW}",
    "rate_change_percent": "Change in the rewarded channel's rate of events",
    "rate_before_hz": "The rewarded channel's rate before conditioning",
    f"rate_{_PART}_hz": f"The rewarded channel's rate, {_WINDOW}",
    "rewards": "Rewards delivered",
}

EMPTY_SPAN = Span(0.0, 0.0)


@compute_measure.register(TaskScores)
class TaskResult:
    """A task's scores.

    `scored_phases` are the conditioning phases, or else the phases with the task. `windows` has
    their "first" and "last" window.
    """

    def __init__(self, settings: TaskScores, analysis: RunAnalysis) -> None:
        self.settings, self.analysis = settings, analysis
        self.recording = recording = analysis.recording
        self.task, phases = analysis.protocol.task, analysis.protocol.phases
        has_trials = recording.has_stream("trials")
        self.trials = recording.read_stream("trials") if has_trials else np.zeros(0, TRIAL)
        self.scored_phases = analysis.protocol.list_phases("conditioning") or [
            name for name, phase in phases.items() if phase.task
        ]
        self.windows = {"first": EMPTY_SPAN, "last": EMPTY_SPAN}
        if recorded := [name for name in self.scored_phases if name in recording.phases]:
            self.windows["first"] = self._get_phase_windows(recorded[0])[0]
            self.windows["last"] = self._get_phase_windows(recorded[-1])[1]
        pulses = recording.read_pulses()
        self._pulses_s = pulses["sample"] / recording.rate_hz
        self._charges_uc = compute_pulse_charges_uc(pulses)

    @property
    def metrics(self) -> dict[str, float]:
        metrics = self._compute_rate_metrics() if isinstance(self.task, RateReward) else {}
        first, last = self.score_window("first"), self.score_window("last")
        for name in last:
            metrics |= {f"{name}_last": last[name], f"{name}_first": first[name]}
        for phase in self.analysis.protocol.phases:
            spans = {"in": self.recording.phases.get(phase, EMPTY_SPAN)}
            if phase in self.scored_phases and len(self.scored_phases) > 1:
                spans["first_in"], spans["last_in"] = self._get_phase_windows(phase)
            for part, span in spans.items():
                scores = self.score_span(span, phase)
                metrics[f"targets_per_min_{part}_{phase}"] = scores["targets_per_min"]
        return metrics

    def _get_phase_windows(self, phase: str) -> tuple[Span, Span]:
        start_s, stop_s = self.recording.phases.get(phase, EMPTY_SPAN)
        duration_s = min(self.settings.window_s, (stop_s - start_s) / 2)
        return Span(start_s, start_s + duration_s), Span(stop_s - duration_s, stop_s)

    def score_window(self, window: str) -> dict[str, float]:
        """Return the scores of the "first" or the "last" of `windows`."""
        phases = self.scored_phases[:1] if window == "first" else self.scored_phases[-1:]
        return self.score_span(self.windows[window], *phases)

    def score_span(self, span: Span, *phases: str) -> dict[str, float]:
        """Return the scores of `span`, all null unless `phases` are finished and have the task.

        The charge is that of one phase of each pulse, over all stimuli.
        """
        scores = score_trials(self.trials, *span)
        if self.analysis.protocol.chip.stimuli:
            charge_uc = float(self._charges_uc[span.contains(self._pulses_s)].sum())
            success_count = int(select_trials(self.trials, *span)["success"].sum())
            count_null = check_count(success_count, MIN_AVERAGE_COUNT, "successful trials")
            scores["charge_per_target_uc"] = count_null or charge_uc / success_count
        null = self.analysis.check_finished(*phases)
        for phase in phases if math.isnan(scores["targets_per_min"]) else ():
            if not self.analysis.protocol.phases[phase].task:
                null = null or NullMetric(f"the task is off in phase '{phase}'")
        return dict.fromkeys(scores, null) if null else scores

    def compute_detection_time_s(self, span: Span) -> float:
        """Return the time of `span` in which the rewarded channel was not blanked."""
        assert isinstance(self.task, RateReward)
        duration_s = span.stop_s - span.start_s
        if duration_s <= 0 or self.analysis.protocol.chip.events[self.task.event].input is None:
            return duration_s
        return duration_s - compute_blanked_s(self.recording, span)

    def get_reward_times_s(self) -> NDArray[Any]:
        """Return the times of the delivered rewards, which under `replay` are another run's."""
        frames = self.recording.read_stream("frames")
        return frames["time_s"][frames["reward"] > 0]

    def _compute_rate_metrics(self) -> dict[str, float]:
        """Return the rate metrics. The baseline is from calibration to the first scored phase."""
        assert isinstance(self.task, RateReward)
        analysis, events_s = self.analysis, self.recording.events_s(self.task.event)
        first, last = self.windows.values()

        def compute_rate_hz(span: Span, null_reason: str) -> float:
            duration_s = self.compute_detection_time_s(span)
            if duration_s < 1 / self.recording.rate_hz:
                return NullMetric(f"the detector was calibrating or blanked {null_reason}")
            return np.count_nonzero(span.contains(events_s)) / duration_s

        baseline = Span(analysis.calibration_end_s, first.start_s)
        before_hz = compute_rate_hz(baseline, "until the first scored phase")
        if first == EMPTY_SPAN:
            before_hz = analysis.check_finished(*self.scored_phases) or before_hz
        last = Span(max(analysis.calibration_end_s, last.start_s), last.stop_s)
        last_hz = compute_rate_hz(last, "throughout the last window")
        last_hz = analysis.check_finished(*self.scored_phases[-1:]) or last_hz
        baseline_count = int(np.count_nonzero(baseline.contains(events_s)))
        return {
            "rate_change_percent": find_null(before_hz, last_hz)
            or check_count(baseline_count, MIN_PROPORTION_COUNT, "baseline events")
            or 100 * (last_hz / before_hz - 1),
            "rate_before_hz": before_hz,
            "rate_last_hz": last_hz,
            "rewards": len(self.get_reward_times_s()),
        }
