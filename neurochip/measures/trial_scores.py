"""Scores of a task's trials, null where there are too few trials to support them."""

from typing import Any

from numpy.typing import NDArray

from neurochip.body.scores import compute_trial_scores, select_trials
from neurochip.measures.metric_values import MIN_PROPORTION_COUNT, NullMetric, check_count
from neurochip.schema.measure_settings import MIN_AVERAGE_COUNT


def score_trials(trials: NDArray[Any], start_s: float, stop_s: float) -> dict[str, float]:
    """Return the scores of the `TRIAL` rows that ended from `start_s` to `stop_s`."""
    scores = compute_trial_scores(trials, start_s, stop_s)
    successes = select_trials(trials, start_s, stop_s)["success"]
    if not len(successes):
        return dict.fromkeys(scores, NullMetric("no trial ended in the scored interval"))
    for name, count, min_count, noun in [
        ("success_percent", len(successes), MIN_PROPORTION_COUNT, "trials"),
        ("time_to_target_s", int(successes.sum()), MIN_AVERAGE_COUNT, "successful trials"),
        ("error", len(successes), MIN_AVERAGE_COUNT, "trials"),
    ]:
        scores[name] = check_count(count, min_count, noun) or scores[name]
    return scores
