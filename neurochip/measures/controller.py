"""Controller performance, from the recorded frames, trials and readings."""

import contextlib
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from neurochip.analysis import TooLittleDataError, evoked_potential
from neurochip.analysis.responses import RESPONSE_ALPHA
from neurochip.body import TrialStage
from neurochip.io.recording import Span
from neurochip.measures.metric_values import NullMetric
from neurochip.measures.run_analysis import RunAnalysis, compute_measure
from neurochip.schema.controller_settings import ControllerSettings, ResponseGoal, TrackingGoal
from neurochip.schema.measure_settings import ControllerScores
from neurochip.schema.tuned_parameters import create_controller_dtype, list_tuned_parameters

METRIC_DESCRIPTIONS = {
    "tracking_error": "Mean distance from cursor to target; the screen's edge is at 1",
    "response_uv": "Mean of the responses that the controller read",
    r"(?:tracking_error|response_uv)_part_(\d+)": r"The score in part \1 of the conditioning",
    "chosen_.+": "Mean setting, or most frequent choice, in the last quarter",
    "refused_settings": "Proposed settings that failed the chip's validation",
}

FINAL_FRACTION = 0.25  # of the readings, from which the chosen settings are taken
_NO_READINGS = NullMetric("the controller's goal had no reading in this interval")


def get_score_name(settings: ControllerSettings) -> str:
    return "tracking_error" if isinstance(settings.goal, TrackingGoal) else "response_uv"


@compute_measure.register(ControllerScores)
class ControllerResult:
    """A controller's scores. `curve` is the mean score in each bin of `edges_s`."""

    def __init__(self, settings: ControllerScores, analysis: RunAnalysis) -> None:
        self.analysis, recording = analysis, analysis.recording
        self.controller = controller = cast(ControllerSettings, analysis.protocol.controller)
        self.parameters = list_tuned_parameters(analysis.protocol)
        self.name = get_score_name(controller)
        self.readings = np.zeros(0, create_controller_dtype(len(self.parameters)))
        if recording.has_stream("controller"):
            self.readings = recording.read_stream("controller")
        times_s, scores = self.readings["time_s"], self.readings["measured"].astype(float)
        if isinstance(controller.goal, TrackingGoal) and analysis.conditioning_phases:
            times_s, scores = self._compute_tracking_errors(controller.goal)
        spans = [*map(recording.get_span, analysis.conditioning_phases)] or [Span(0.0, 1.0)]
        self.edges_s = np.linspace(spans[0].start_s, spans[-1].stop_s, settings.parts + 1)
        parts = np.searchsorted(self.edges_s, times_s - 1e-6) - 1
        null = None
        if isinstance(controller.goal, ResponseGoal) and len(scores):
            null = self._check_response(controller.goal)
        self.score = null or _compute_mean(scores)
        self.curve = [null or _compute_mean(scores[parts == i]) for i in range(settings.parts)]

    @property
    def metrics(self) -> dict[str, float]:
        unfinished_null = self.analysis.check_conditioning_finished()
        metrics = {self.name: unfinished_null or self.score}
        final_values = self.readings["value"][int((1 - FINAL_FRACTION) * len(self.readings)) :]
        for parameter, values in zip(self.parameters, final_values.T, strict=True):
            unit = (parameter.unit or "").lower().replace("/", "_per_")
            name = f"chosen_{parameter.name}_{unit}".removesuffix("_")
            summarize = _compute_mode if parameter.choice_count else _compute_mean
            metrics[name] = unfinished_null or summarize(values)
        metrics["refused_settings"] = int(self.readings["refused"].sum())
        for part, score in enumerate(self.curve, 1):
            metrics[f"{self.name}_part_{part}"] = unfinished_null or score
        return metrics

    def _check_response(self, goal: ResponseGoal) -> NullMetric | None:
        """Return a null if the potential is within noise, which also gives positive readings."""
        recording, phases = self.analysis.recording, self.analysis.conditioning_phases
        for phase in phases:
            pulses = recording.read_pulses(goal.stimulus, phase)
            pulses = pulses[(pulses["ordinal"] == 0) & (pulses["current_ua"] != 0)]
            if not len(pulses):
                continue
            steps, _, rate_hz, start_s = recording.signal(goal.input, phase)
            with contextlib.suppress(TooLittleDataError):
                average = evoked_potential(
                    pulses["sample"] / recording.rate_hz,
                    steps,
                    rate_hz,
                    start_s,
                    goal.window_ms,
                    span_ms=goal.span_ms,
                    blanked_s=self.analysis.get_held_intervals_s(phase),
                )
                if average.p_value <= RESPONSE_ALPHA / len(phases):
                    return None
        return NullMetric(
            f"the potential that '{goal.stimulus}' evokes at '{goal.input}' is within noise"
        )

    def _compute_tracking_errors(self, goal: TrackingGoal) -> tuple[NDArray[Any], NDArray[Any]]:
        """Return the time and error of each scored frame, independent of the reading period."""
        recording = self.analysis.recording
        frame_s = self.analysis.protocol.control_period_ms / 1000
        frames = recording.read_stream("frames")
        times_s, in_trial = frames["time_s"], frames["stage"] >= TrialStage.REACHING
        is_trial_end = np.isin(times_s, recording.read_stream("trials")["stop_s"])
        idle_times_s = np.where(~in_trial | is_trial_end, times_s, 0)
        trial_starts_s = np.maximum.accumulate(np.append(0, idle_times_s))[:-1]
        is_scored = in_trial & (times_s - trial_starts_s > goal.settle_s + frame_s / 2)
        spans = map(recording.get_span, self.analysis.conditioning_phases)
        is_scored &= np.any([span.contains(times_s - frame_s / 2) for span in spans], axis=0)
        errors = (frames["target"] - frames["cursor"])[is_scored].astype(float)
        return times_s[is_scored], np.linalg.norm(errors, axis=1)


def _compute_mean(values: NDArray[Any]) -> float:
    return float(values.mean()) if len(values) else _NO_READINGS


def _compute_mode(values: NDArray[Any]) -> float:
    unique_values, counts = np.unique(values, return_counts=True)
    return float(unique_values[counts.argmax()]) if len(values) else _NO_READINGS
