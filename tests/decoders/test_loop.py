import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge
from typer.testing import CliRunner

import neurochip
from neurochip.cli.compare import compare_app
from neurochip.common.errors import InputError, SettingError
from neurochip.decoders import CLASSIFIERS, REGRESSORS, make_decoder
from neurochip.experiment.components.base import find_component
from neurochip.experiment.components.task import TaskComponent
from neurochip.experiment.controls import ReplayControl
from neurochip.io.dataset import read_dataset
from neurochip.io.recording import Recording
from neurochip.measures.decoding import compute_path_efficiency
from neurochip.measures.run_analysis import RunAnalysis
from neurochip.schema import library
from neurochip.schema.cursor_settings import DecodedCursor, TargetSelection
from neurochip.schema.user_code import get_code_references

SHORT_CURSOR = {"calibrate.duration": "40 s", "control.duration": "25 s"}
SHORT_FES = {"calibrate.duration": "50 s", "block.duration": "1 s", "bridge.duration": "75 s"}
USER_SOURCE = """
from sklearn.linear_model import SGDClassifier, SGDRegressor
def create_regressor(): return SGDRegressor(eta0=0.001)
def create_classifier(): return SGDClassifier()
def return_integer(): return 3
def raise_error(): return 1 / 0
"""


def run_and_analyze(name, changes, out, control=None):
    out.mkdir(exist_ok=True)
    protocol = neurochip.load_protocol(name, changes)
    with neurochip.Experiment(protocol, control=control) as experiment:
        experiment.start_recording(out)
        experiment.advance(experiment.total_ticks)
    return RunAnalysis(Recording(out))


@pytest.fixture(scope="module")
def cursor_run(tmp_path_factory):
    out = tmp_path_factory.mktemp("cursor")
    return out, neurochip.run(neurochip.load_protocol("cursor", SHORT_CURSOR), out=out)


@pytest.fixture
def user_file(tmp_path):
    (tmp_path / "mine.py").write_text(USER_SOURCE)
    return tmp_path / "mine.py"


def test_cursor_matches_offline_decoding_of_events(cursor_run):
    """Bin the recorded events, fit and decode offline, and integrate the velocity."""
    _, result = cursor_run
    recording = result.recording
    rows, frames, events = map(recording.read_stream, ("decoder", "frames", "events"))
    edges = np.append(0, rows["time_s"] * recording.rate_hz).round() - 0.5
    counts = np.histogram2d(events["sample"], events["channel"], [edges, np.arange(25)])[0]
    assert np.array_equal(rows["counts"], counts)
    is_calibration = rows["calibrating"]
    decoder = make_decoder("rbf").fit(counts[is_calibration], rows["wanted"][is_calibration])
    velocity = decoder.predict(counts[~is_calibration])
    assert rows["decoded"][~is_calibration] == pytest.approx(velocity, abs=0.02)
    trial, times_s = recording.read_stream("trials")[-1], rows["time_s"][~is_calibration]
    is_in_trial = (times_s > trial["start_s"] + 1e-6) & (times_s < trial["stop_s"] + 1e-6)
    end = frames["cursor"][frames["time_s"] == trial["stop_s"]][0]
    assert end == pytest.approx(0.05 * velocity[is_in_trial].sum(axis=0), abs=0.02)
    assert result.metrics["success_percent"] >= 85
    assert 0.8 < result.metrics["path_efficiency"] < 1


def test_path_efficiency_matches_formula():
    assert compute_path_efficiency(np.array([[0, 0], [3, 0], [3, 4]])) == pytest.approx(5 / 7)


def test_target_selection_is_at_chance_on_shuffled_counts(tmp_path):
    changes = {"calibrate.duration": "80 s", "control.duration": "50 s"}
    live, shuffled = (
        run_and_analyze("target-select", changes | {"counts": counts}, tmp_path / counts)
        for counts in ("live", "shuffled")
    )
    assert live.metrics["success_percent"] > 75
    assert shuffled.metrics["success_percent"] < 30
    rows, trials = live.recording.read_stream("decoder"), live.recording.read_stream("trials")
    assert np.array_equal((rows["wanted"] == rows["decoded"])[: len(trials)], trials["success"])
    first_s, events_s = trials["start_s"][0], live.recording.events_s("motor.0")
    event_count = np.sum((events_s >= first_s + 0.2) & (events_s < first_s + 0.6))
    assert rows["counts"][0, 0] == event_count


def test_decoded_torque_sets_currents_and_replay_repeats_them(tmp_path):
    real = run_and_analyze("decoded-fes", SHORT_FES, tmp_path / "real")
    assert real.metrics["success_percent"] > 60
    rows, pulses = real.recording.read_stream("decoder"), real.recording.read_pulses("FCR")
    before = rows["time_s"].searchsorted(pulses["sample"] / real.recording.rate_hz + 1e-6) - 1
    level = np.minimum(rows["decoded"][before] @ [0.2, 0.2], 1)
    assert pulses["current_ua"] == pytest.approx(500 + 7500 * level, abs=1.1)
    assert np.diff(pulses["sample"]).min() == real.recording.rate_hz / 50
    control = ReplayControl(**ReplayControl.extract_arguments(real.recording))
    replay = run_and_analyze("decoded-fes", SHORT_FES, tmp_path / "replay", control)
    fields = ["sample", "current_ua"]
    assert np.array_equal(replay.recording.read_pulses("FCR")[fields], pulses[fields])
    assert replay.metrics["success_percent"] < 40


@pytest.mark.parametrize(
    ("name", "decoder"),
    [
        ("cursor", "moe"),
        ("cursor", "{}:create_regressor"),
        ("target-select", "{}:create_classifier"),
    ],
)
def test_adaptive_decoder_resumes_exactly_from_snapshot(name, decoder, user_file):
    calibration_s = 10 if name == "cursor" else 40
    changes = {"decoder": decoder.format(user_file), "adapt": True}
    protocol = neurochip.load_protocol(name, changes | {"calibrate.duration": f"{calibration_s} s"})

    def advance_and_snapshot(experiment):
        experiment.advance(80_000)
        return find_component(experiment, TaskComponent).cursor.snapshot()

    first, second = neurochip.Experiment(protocol), neurochip.Experiment(protocol)
    first.advance(10_000 * calibration_s + 74_321)
    snapshot, adapted = first.snapshot(), find_component(first, TaskComponent).cursor.decoder.fitted
    assert not any(array.dtype.hasobject for array in snapshot.values())
    second.restore(snapshot)
    np.testing.assert_equal(advance_and_snapshot(second), advance_and_snapshot(first))
    if name == "cursor":  # check that the weights changed
        running = find_component(first, TaskComponent).cursor.decoder
        fixed = running.create_estimator().fit(running.counts, running.targets)
        assert not np.allclose(adapted.predict(running.counts), fixed.predict(running.counts))


def test_adaptation_does_not_leak_target_to_cursor(tmp_path):
    """Use a decoder that, if updated in every bin, reaches 75 % of targets on unrelated counts."""
    changes = {"calibrate.duration": "50 s", "control.duration": "60 s", "adapt": True}
    unrelated = run_and_analyze("cursor", changes | {"counts": "shifted"}, tmp_path)
    assert unrelated.metrics["success_percent"] < 20


def test_adaptive_decoder_maintains_fes_success_rate(tmp_path):
    changes = {"bridge.duration": "100 s", "adapt": True}
    assert (
        run_and_analyze("decoded-fes", SHORT_FES | changes, tmp_path).metrics["success_percent"]
        > 60
    )


def test_edit_replaces_decoder_but_rejects_user_code(user_file):
    experiment = neurochip.Experiment(
        neurochip.load_protocol("cursor", {"calibrate.duration": "8 s"})
    )
    experiment.advance(90_000)
    experiment.change({"decoder": "kalman"})
    experiment.advance(500)
    assert (
        type(find_component(experiment, TaskComponent).cursor.decoder.fitted).__name__
        == "KalmanDecoder"
    )
    for key, value in [("decoder", f"{user_file}:create_regressor"), ("channels", ["idle"])]:
        with pytest.raises(SettingError, match=key):
            experiment.change({key: value})


def test_user_decoder_resolves_relative_path_and_reports_errors(user_file):
    text = library.read_built_in_text("cursor").replace('= "rbf"', '= "mine.py:create_regressor"')
    user_file.with_name("p.toml").write_text(text)
    protocol = neurochip.load_protocol(user_file.with_name("p.toml"))
    assert get_code_references(protocol) == {"cursor.decoder": f"{user_file}:create_regressor"}
    for function, cause in [
        ("return_integer", "returned int"),
        ("raise_error", "ZeroDivisionError at line 6"),
        ("create_classifier", "needs a regressor"),
    ]:
        with pytest.raises(SettingError, match=cause):
            neurochip.Experiment(
                neurochip.load_protocol("cursor", {"decoder": f"{user_file}:{function}"})
            )


@pytest.mark.parametrize(
    ("name", "changes", "cause"),
    [
        ("cursor", {"decoder": "lvq"}, "use one of rbf"),
        ("cursor", {"decoder": "kalman", "adapt": True}, "no online rule"),
        ("cursor", {"calibrate_in": ["control"]}, "before it has been calibrated"),
        ("cursor", {"calibrate.duration": "1 s"}, "needs 5 s"),
        ("cursor", {"channels": ["moter"]}, "did you mean motor"),
        ("target-select", {"window": "1 s"}, "give 1.2 s"),
        ("decoded-fes", {"calibrate.nerve_block": True}, "without a block"),
    ],
)
def test_invalid_decoder_settings_are_rejected(name, changes, cause):
    with pytest.raises(SettingError, match=cause):
        neurochip.load_protocol(name, changes)


def test_schema_decoder_names_match_catalog():
    assert {*DecodedCursor.BUILT_IN, *TargetSelection.BUILT_IN} == {*REGRESSORS, *CLASSIFIERS}
    adaptive = {n for n in REGRESSORS + CLASSIFIERS if hasattr(make_decoder(n), "partial_fit")}
    assert adaptive == set(DecodedCursor.ADAPTIVE)


def run_command(*arguments):
    arguments = ["decoders", *map(str, arguments)]
    return CliRunner().invoke(compare_app, arguments, catch_exceptions=False).stdout


def test_compare_decoders_reports_offline_closed_loop_and_chance_scores(tmp_path):
    settings = [part for key, value in SHORT_CURSOR.items() for part in ("--set", f"{key}={value}")]
    run_command("cursor", *settings, "--decoder", "kalman", "--seeds", 1, "--out", tmp_path)
    runs = pd.read_csv(tmp_path / "runs.csv", index_col="decoder").success_percent
    assert runs["kalman"] >= 85
    assert max(runs["kalman, shuffled"], runs["kalman, shifted"]) <= 25
    results = pd.read_csv(tmp_path / "results.csv").iloc[0]
    assert results.r2 > results.shuffled + 0.1
    assert results.success_percent == runs["kalman"]
    with pytest.raises(InputError, match="--target does not apply"):
        run_command("cursor", "--target", "x")
    with pytest.raises(InputError, match="No decoder moves"):
        run_command("spike-triggered")


def test_read_dataset_uses_calibration_rows_or_frames(cursor_run, tmp_path):
    data = read_dataset(cursor_run[0], ["motor.*"])
    assert data.counts.shape == (799, 16)
    assert list(data.target_names) == ["velocity_x", "velocity_y"]
    document = library.read_built_in_text("decoded-fes")
    (tmp_path / "p.toml").write_text(
        document[: document.index("[cursor]")]
        + '[subject]\n[phases.a]\nduration="30 s"\nstimuli=[]'
    )
    recording = run_and_analyze(tmp_path / "p.toml", {}, tmp_path / "run").recording
    data = read_dataset(tmp_path / "run")
    assert data.counts.sum() == len(recording.read_stream("events"))
    assert (
        make_decoder("wiener")
        .fit(data.counts[:400], data.targets[:400])
        .score(data.counts[400:], data.targets[400:])
        > 0.5
    )


def test_target_selection_rejects_overlapping_targets():
    changes = {"task.directions": 24}  # 0.183 apart
    with pytest.raises(SettingError, match="would count as a success"):
        neurochip.load_protocol("target-select", changes)
    assert (
        len(neurochip.load_protocol("target-select", changes | {"radius": 0.1}).task.targets) == 24
    )


@pytest.mark.parametrize("name", ["cursor", "target-select", "decoded-fes"])
def test_excess_folds_are_rejected_before_simulation(name, monkeypatch):
    monkeypatch.delattr(neurochip.Experiment, "advance")
    with pytest.raises(SettingError, match="folds = 1000000000"):
        run_command(name, "--folds", 10**9, "--jobs", 1)


def test_edited_run_resumes_with_moved_user_decoder(user_file):
    edits = [{"at": "11 s", "set": {"task.radius": 0.3}}]
    short = {"calibrate.duration": "8 s", "control.duration": "4 s", "edits": edits}
    moved = user_file.with_name("moved.py")
    moved.write_text(user_file.read_text())
    first, second = (
        neurochip.Experiment(
            neurochip.load_protocol("cursor", short | {"decoder": f"{f}:create_regressor"})
        )
        for f in (user_file, moved)
    )
    first.advance(100_000)
    second.restore(first.snapshot())
    for experiment in (first, second):
        experiment.advance(20_000)
    assert (
        find_component(second, TaskComponent).last_row.tobytes()
        == find_component(first, TaskComponent).last_row.tobytes()
    )


def create_ridge():
    return Ridge()


def test_edit_accepts_protocol_decoder_as_function():
    experiment = neurochip.Experiment(neurochip.load_protocol("cursor", {"decoder": create_ridge}))
    experiment.change({"decoder": "wiener"})
    experiment.change({"decoder": create_ridge})
    assert experiment.script().edits[-1].set["decoder"].endswith(":create_ridge")
