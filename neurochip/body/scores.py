"""Task scores over a time interval."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def select_trials(trials: NDArray[Any], start_s: float, stop_s: float) -> NDArray[Any]:
    """Return the `TRIAL` rows that ended after `start_s` and no later than `stop_s`."""
    stops_s = trials["stop_s"] - 1e-9
    return trials[(stops_s >= start_s) & (stops_s < stop_s)]


def compute_trial_scores(trials: NDArray[Any], start_s: float, stop_s: float) -> dict[str, float]:
    """Return the scores of the `TRIAL` rows that ended from `start_s` to `stop_s`.

    Time to target is the median over successes, and error is the mean over time within trials. A
    score with no data is NaN.
    """
    trials = select_trials(trials, start_s, stop_s)
    successes = trials[trials["success"]]
    latencies_s = successes["time_to_target_s"]
    durations_s = trials["stop_s"] - trials["start_s"]
    return {
        "targets_per_min": 60 * len(successes) / (stop_s - start_s) if stop_s > start_s else np.nan,
        "success_percent": 100 * len(successes) / len(trials) if len(trials) else np.nan,
        "time_to_target_s": float(np.median(latencies_s)) if len(successes) else np.nan,
        "error": float(np.average(trials["error"], weights=durations_s)) if len(trials) else np.nan,
    }
