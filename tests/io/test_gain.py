"""Stored voltage keeps the range and the resolution of the gain at which it was recorded."""

import numpy as np
import pytest
from short_runs import TINY, list_differing_streams

import neurochip
from neurochip.experiment.recording_loop import record_run
from neurochip.gui.session.playback import PlaybackSession

pytestmark = pytest.mark.filterwarnings("ignore::neurochip.schema.protocol_warning.ProtocolWarning")
FINE_UV, COARSE_UV = 0.002, 0.5  # the fine step clips at 66 uV
EDIT_S = 1.5003  # inside a stored sample, which is the mean of 20


def create_experiment(step_uv, edited_step_uv=None):
    changes = TINY | {f"{phase}.duration": "1 s" for phase in ("settle", "before", "after")}
    changes |= {"condition.duration": "0.1 s", "step": f"{step_uv} uV", "spike.threshold": "-50 uV"}
    # No detector triggers a stimulus, so the gain cannot change the tissue's activity.
    changes |= {
        "condition.stimuli": [],
        "before.record_rate": "1 kHz",
        "after.record_rate": "1 kHz",
    }
    changes["chip.profile"] = "generic"
    if edited_step_uv:
        changes["edits"] = [{"at": f"{EDIT_S} s", "set": {"step": f"{edited_step_uv} uV"}}]
    return neurochip.Experiment(neurochip.load_protocol("spike-triggered", changes))


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    runs = {}
    for steps_uv in [(FINE_UV,), (COARSE_UV,), (FINE_UV, COARSE_UV), (COARSE_UV, FINE_UV)]:
        runs[steps_uv] = tmp_path_factory.mktemp("gain")
        record_run(create_experiment(*steps_uv), runs[steps_uv])
    return runs


@pytest.mark.parametrize("steps_uv", [(FINE_UV, COARSE_UV), (COARSE_UV, FINE_UV)])
def test_gain_edit_matches_constant_gain_runs(runs, steps_uv):
    edited = neurochip.Recording(runs[steps_uv])
    old, new = (neurochip.Recording(runs[step_uv,]) for step_uv in steps_uv)
    for channel in ("B", "emg-A"):
        actual, old_uv, new_uv = (r.signal(channel, "before").uv for r in (edited, old, new))
        np.testing.assert_allclose(actual[:500], old_uv[:500], rtol=1e-6)
        np.testing.assert_allclose(actual[501:], new_uv[501:], rtol=1e-6)
        low_uv, high_uv = sorted([old_uv[500], new_uv[500]])
        assert low_uv - COARSE_UV <= actual[500] <= high_uv + COARSE_UV
    expected_uv = new.signal("emg-A", "after").uv
    assert np.abs(expected_uv).max() > 0.99 * 2**15 * FINE_UV
    exported_uv = neurochip.to_pandas(runs[steps_uv], "signals.after")["emg-A_uv"]
    playback = PlaybackSession(runs[steps_uv])
    playback.seek_to_time(3.1)
    playback_uv = playback.read_raw_trace("emg-A", 2.1, 3.1).uv
    for actual_uv in (edited.signal("emg-A", "after").uv, exported_uv, playback_uv):
        np.testing.assert_allclose(actual_uv, expected_uv, rtol=1e-6)
    excerpts = [neurochip.to_pandas(runs[k], "excerpt.after") for k in (steps_uv, steps_uv[1:])]
    np.testing.assert_allclose(*excerpts, rtol=1e-6)
    part = edited.signal("B", "before", (1.4, 1.6))
    assert part.start_s == pytest.approx(1.400475)
    assert np.array_equal(part.uv, edited.signal("B", "before").uv[400:600])
    assert edited.get_min_step_uv("signals-1") == pytest.approx(FINE_UV)
    assert edited.get_min_step_uv("signals-3") == pytest.approx(steps_uv[1])


def test_rewind_across_gain_edit_preserves_streams(runs, tmp_path):
    with create_experiment(FINE_UV, COARSE_UV) as experiment:
        experiment.start_recording(tmp_path)
        for ticks in (14_000, 2000):
            experiment.advance(ticks)
            snapshot = experiment.snapshot()
            experiment.advance(3000)
            experiment.restore(snapshot)
        experiment.advance(10**6)
    assert list_differing_streams(tmp_path, runs[FINE_UV, COARSE_UV]) == []
    neurochip.Recording(tmp_path).verify()
