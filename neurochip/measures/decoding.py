"""Closed-loop decoder performance, from the recorded trials and frames."""

import math
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from neurochip.body.scores import compute_trial_scores
from neurochip.io.recording import Recording
from neurochip.measures.metric_values import check_finished
from neurochip.measures.run_analysis import RunAnalysis, compute_measure
from neurochip.measures.trial_scores import score_trials
from neurochip.schema.cursor_settings import DecodingSettings, TargetSelection
from neurochip.schema.decoder_plan import list_decoding_phases
from neurochip.schema.measure_settings import DecoderScores
from neurochip.schema.protocol import Protocol

METRIC_DESCRIPTIONS = {
    "success_percent": "Successful trials under decoder control",
    "time_to_target_s": "Median time to target in successful trials under decoder control",
    "path_efficiency": "Straight distance over path length, in successful trials",
    "decoded_trials": "Trials under decoder control",
}

_TIME_TOLERANCE_S = 1e-5  # below one tick, and above the rounding error of a stored time


class DecodingResult:
    """A decoder's scores. `trials` and the decoder's output `rows` cover the time in which it ran.

    Too few trials make a score null only with `is_single_run`. A comparison averages over seeds,
    and a poor decoder completes the fewest trials, so dropping those seeds would bias it upward.
    """

    def __init__(
        self,
        settings: DecoderScores,
        protocol: Protocol,
        recording: Recording,
        *,
        is_single_run: bool = False,
    ) -> None:
        self._is_single_run = is_single_run
        self.protocol, self.cursor = protocol, cast(DecodingSettings, protocol.cursor)
        self.is_target_selection = isinstance(self.cursor, TargetSelection)
        phases = list_decoding_phases(protocol)
        self._unfinished_null = check_finished(recording, phases)
        spans = [recording.get_span(name) for name in phases if name in recording.phases]
        start_s = spans[0].start_s + settings.skip_s if spans else np.inf
        trials, rows = recording.read_stream("trials"), recording.read_stream("decoder")
        is_decoded = np.any([span.contains(trials["start_s"]) for span in spans], axis=0)
        self.trials = trials[is_decoded & (trials["start_s"] >= start_s)]
        self.rows = rows[~rows["calibrating"] & (rows["time_s"] >= start_s)]
        frames = recording.read_stream("frames")
        self._times_s, self._positions = np.array(frames["time_s"]), np.array(frames["cursor"])

    @property
    def metrics(self) -> dict[str, float]:
        compute_scores = score_trials if self._is_single_run else compute_trial_scores
        scores = compute_scores(self.trials, 0.0, np.inf)
        metrics = {"success_percent": scores["success_percent"]}
        if not self.is_target_selection:  # a selection has a fixed duration and no path
            metrics["time_to_target_s"] = scores["time_to_target_s"]
            successes = self.trials[self.trials["success"]]
            paths = (self.get_cursor_path(trial, until_touch=True) for trial in successes)
            efficiencies = [*map(compute_path_efficiency, paths)]
            # Path efficiency is NaN or null exactly when the time to target is.
            is_null = math.isnan(time_s := scores["time_to_target_s"])
            metrics["path_efficiency"] = time_s if is_null else float(np.mean(efficiencies))
        if self._unfinished_null:
            metrics = dict.fromkeys(metrics, self._unfinished_null)
        return metrics | {"decoded_trials": len(self.trials)}

    def get_cursor_path(self, trial: Any, *, until_touch: bool = False) -> NDArray[np.float32]:
        """Return the cursor positions from the start of `trial` to its end or first touch."""
        stop_s = trial["start_s"] + trial["time_to_target_s"] if until_touch else trial["stop_s"]
        first, stop = self._times_s.searchsorted(
            [trial["start_s"] - _TIME_TOLERANCE_S, stop_s + _TIME_TOLERANCE_S]
        )
        return self._positions[first:stop]


@compute_measure.register
def _compute_decoding(settings: DecoderScores, analysis: RunAnalysis) -> DecodingResult:
    return DecodingResult(settings, analysis.protocol, analysis.recording, is_single_run=True)


def compute_path_efficiency(path: NDArray[Any]) -> float:
    """Return the straight distance between the ends of `path`, divided by its length."""
    length = np.linalg.norm(np.diff(path, axis=0), axis=1).sum()
    return float(np.linalg.norm(path[-1] - path[0]) / length) if length else 1.0
