"""Every metric has a description, which marks it if it depends on the ground truth."""

import numpy as np
import pytest

import neurochip
from neurochip.experiment.recording_loop import record_run
from neurochip.measures.metric_descriptions import get_metric_description
from neurochip.measures.run_analysis import GROUND_TRUTH, RunAnalysis

# Together, these cover every measure and every kind of task.
PROTOCOLS = ["spike-triggered", "quick-conditioning", "operant", "cursor", "adaptive-fes"]


class CorruptedTruthRecording(neurochip.Recording):
    """A recording in which every ground-truth stream is altered."""

    def read_stream(self, name):
        rows = np.array(super().read_stream(name))
        if name == "spikes":
            rows["tick"] += np.where(rows["tick"] % 2, 2, 30).astype(rows["tick"].dtype)
            rows = np.sort(rows, order="tick")
        elif name == "spike_counts" or name.startswith("weights-"):
            rows *= 2
        elif name in ("summaries", "subject", "muscles"):
            rows = rows[:0]
        return rows

    def read_true_spikes(self, start_s, stop_s):
        spikes = self.read_stream("spikes")
        ticks = [round(time_s * self.tick_hz) for time_s in (start_s, stop_s)]
        return spikes[slice(*np.searchsorted(spikes["tick"], ticks))]


@pytest.mark.parametrize("name", PROTOCOLS)
def test_ground_truth_marker_matches_metric_dependency(name, tmp_path):
    phases = neurochip.load_protocol(name).phases
    changes = {f"phases.{phase}.duration": "6 s" for phase in phases}
    protocol = neurochip.load_protocol(name, changes | {"calibration": "4 s"})
    record_run(neurochip.Experiment(protocol), tmp_path)
    expected, corrupted = (
        RunAnalysis(recording_type(tmp_path)).metrics
        for recording_type in (neurochip.Recording, CorruptedTruthRecording)
    )
    assert [metric for metric in expected if not get_metric_description(metric)] == []
    finite_metrics = [metric for metric in expected if np.isfinite(expected[metric])]
    marked = {
        metric
        for metric in finite_metrics
        if get_metric_description(metric).startswith(GROUND_TRUTH)
    }
    assert (
        {metric for metric in finite_metrics if expected[metric] != corrupted[metric]}
        == marked
        != set()
    )


def test_description_substitutes_names_from_metric():
    assert (
        get_metric_description("ep_change_percent_M1_to_S1")
        == "Change in the potential that M1 evokes at S1"
    )
    assert get_metric_description("targets_per_min_last_in_day-2").endswith(
        "last window of phase day-2"
    )
    assert get_metric_description("mpi_in_\\1") == "MPI in phase \\1"
