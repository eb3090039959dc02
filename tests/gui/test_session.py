"""Sessions and views, without Qt."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from short_runs import list_differing_streams

import neurochip
from neurochip.common.errors import SettingError
from neurochip.experiment.recording_loop import record_run
from neurochip.gui.ipc import commands
from neurochip.gui.ipc.view_data import Chart, LevelTarget
from neurochip.gui.session.drag_edits import compute_drag_changes
from neurochip.gui.session.playback import PlaybackSession
from neurochip.gui.session.protocol_writer import to_minimal_document, write_protocol
from neurochip.gui.session.scene import Scene
from neurochip.gui.views.activity import estimate_chip_rate_hz
from neurochip.gui.views.panels import ANALYSIS_PANELS, LIVE_PANELS, create_views, select_panels
from neurochip.io.recording import Span
from neurochip.measures.run_analysis import RunAnalysis
from neurochip.schema import library

TICKS_PER_S = 10_000
SHORT_PHASES = {
    "screen.duration": "4 s",
    "before.duration": "3 s",
    "condition.duration": "14 s",
    "after.duration": "3 s",
    "explore.duration": "1 s",
    "final.duration": "1 s",
}


def create_view(session, name, **options):
    """Call the view directly, since `create_views` converts an exception to a note."""
    if name in LIVE_PANELS:
        return LIVE_PANELS[name].view(Scene(session, options))
    return ANALYSIS_PANELS[name].view(RunAnalysis(neurochip.Recording(session.directory)), options)


def list_panels(session):
    return list(select_panels(Scene(session, {})))


def get_series_by_label(chart):
    return {series.label: series for plot in chart.plots for series in plot.series}


def test_default_protocol_shows_weight_growth_above_zero_current_control(session_factory):
    growth = {}
    for current in ("50 uA", "0 uA"):
        session = session_factory(changes={"conditioning.current": current})
        session.advance_ticks(56 * TICKS_PER_S)
        weights_uv = get_series_by_label(create_view(session, "weights"))["cell-0"].y
        growth[current] = weights_uv[-1] / weights_uv[0] - 1
        metrics = RunAnalysis(neurochip.Recording(session.directory)).metrics
        chart = create_view(session, "sta")
        assert chart.note == f"MPI change: {metrics['mpi_change']:+.0f} points"
        before = next(
            s for label, s in get_series_by_label(chart).items() if label.startswith("before")
        )
        assert 7 < before.x[before.y.argmax()] < 16
    assert growth["50 uA"] > max(0.2, 1.5 * growth["0 uA"])


def test_views_and_snapshot_restore_leave_recording_unchanged(session_factory, tmp_path):
    session = session_factory(changes=SHORT_PHASES)
    panels = [name for name in list_panels(session) if name in LIVE_PANELS]
    session.advance_ticks(8 * TICKS_PER_S)
    session.execute_command(commands.TakeSnapshot())
    voltage_uv = session.read_raw_trace("unit", 7, 8).uv.copy()
    session.execute_command(commands.SetCapture(True))
    session.execute_command(commands.ApplyAssignment("conditioning.delay=1ms"))
    session.advance_ticks(TICKS_PER_S)
    session.execute_command(commands.SetCapture(False))
    (session.directory / "report.html").write_text("report of the discarded branch")
    session.execute_command(commands.RestoreSnapshot(8.0))
    assert [path.name for path in session.directory.glob("*.html")] == ["given-up-1.html"]
    assert np.array_equal(session.read_raw_trace("unit", 7, 8).uv, voltage_uv)
    assert neurochip.load_protocol(session.directory / "given-up-1.toml").edits[0].at_s == 8
    while session.state != "finished":
        session.advance_ticks(7777)
        create_views(Scene(session, {}), panels)
    (batch_directory := tmp_path / "batch").mkdir()
    record_run(neurochip.Experiment(session.experiment.initial_protocol, seed=3), batch_directory)
    assert list_differing_streams(session.directory, batch_directory) == []


def test_views_match_chip_rate_and_offline_scoring(session_factory):
    session = session_factory(changes=SHORT_PHASES)
    session.advance_ticks(7 * TICKS_PER_S)
    session.apply_changes(
        {"spike.threshold": "-25 uV", "spike.windows": [], "suppression": "20 ms"}
    )
    session.advance_ticks(8 * TICKS_PER_S)
    scene, chip = Scene(session, {}), session.experiment.simulation.chip
    latest_s = np.array([session.time_s - 0.5 / chip.settings.rate_hz])
    assert estimate_chip_rate_hz(scene, "spike", latest_s) == pytest.approx(
        chip.rates_hz, rel=0.002
    )
    counts = RunAnalysis(neurochip.Recording(session.directory)).scores["spike"]
    counts = counts.count_outcomes([Span(10.004, 14.996)])
    displayed = dict(
        label.rsplit(" ", 1)
        for label in get_series_by_label(create_view(session, "waveforms"))
        if label
    )
    assert min(counts["hit"], counts["blanked"], counts["noise"] + counts["other cell"]) > 5
    for cause in ("hit", "other cell", "noise"):
        assert int(displayed.get(cause, 0)) == pytest.approx(counts[cause], abs=1)
    miss_count = sum(counts[k] for k in ("blanked", "in the dead time", "no crossing"))
    assert int(displayed["miss"]) == pytest.approx(miss_count, abs=1)


def test_views_omit_ground_truth_when_hidden(session_factory):
    session = session_factory(changes=SHORT_PHASES)
    session.advance_ticks(9 * TICKS_PER_S)
    labels = {
        label.rstrip(" 0123456789")
        for name in list_panels(session)
        if isinstance(chart := create_view(session, name, truth=False), Chart) and name != "sta"
        for label in get_series_by_label(chart)
    }
    allowed_labels = {
        "blanked",
        "pulse",
        "event",
        "accepted",
        "rejected",
        "spike",
        "conditioning pulses",
    }
    assert {"event", "accepted"} <= labels - {""} <= allowed_labels
    assert create_view(session, "raster", truth=False).note == "Detected events"


def test_contact_drag_updates_position_and_recruitment(session_factory):
    session = session_factory(changes=SHORT_PHASES)

    def count_recruited():
        series = get_series_by_label(create_view(session, "map"))
        return next(len(series[label].x) for label in series if label.startswith("recruited"))

    before, (handle,) = count_recruited(), create_view(session, "map").plots[1].handles
    session.execute_command(commands.MoveHandle(handle.target, handle.x + 900, handle.y - 50))
    position_um = session.electrodes.position_um("spinal")[:2]
    assert position_um == pytest.approx([handle.x + 900, handle.y - 50], abs=0.1)
    assert before > 5 > count_recruited()


def test_playback_reproduces_live_views_and_settings(session_factory):
    session = session_factory(changes=SHORT_PHASES)
    session.advance_ticks(7 * TICKS_PER_S + 5000)
    early_uv = session.read_filtered_trace("spike", 7.3, 7.5).uv.copy()
    session.execute_command(commands.ApplyAssignment("conditioning.delay=22ms"))
    session.advance_ticks(10 * TICKS_PER_S)
    session.execute_command(commands.SetCapture(True))
    session.advance_ticks(TICKS_PER_S)
    session.execute_command(commands.ApplyAssignment("amplifier.step=0.4uV"))
    session.advance_ticks(2 * TICKS_PER_S)
    playback = PlaybackSession(session.directory)
    playback.seek_to_time(1e9)
    assert playback.time_s == session.time_s
    for name in ("scope", "raster", "emg"):
        expected, actual = (
            get_series_by_label(create_view(s, name))[""] for s in (session, playback)
        )
        assert len(expected.x) > 5
        assert np.array_equal(expected.x, actual.x)
        assert np.array_equal(expected.y, actual.y)
    assert np.array_equal(playback.read_spikes(18, 20), session.read_spikes(18, 20))
    assert np.array_equal(
        playback.read_raw_trace("unit", 19, 20).uv, session.read_raw_trace("unit", 19, 20).uv
    )
    assert playback.protocol.chip == session.protocol.chip
    assert playback.has_all_spikes(np.array([16.9, 17.1, 17.6])).tolist() == [True, False, True]
    playback.seek_to_time(7.4999)  # raw voltage is always stored for a phase's first second
    assert playback.protocol.chip.stimuli["conditioning"].delay_ms == 15
    assert playback.read_filtered_trace("spike", 7.3, 7.5).uv == pytest.approx(
        early_uv[:-2], abs=0.2
    )
    playback.seek_to_time(12)
    assert "No voltage was stored" in create_view(playback, "scope").note
    playback.seek_to_time(1)
    assert playback.protocol.chip.needs_calibration


def test_playback_opens_custom_network_without_builder_file(session_factory, tmp_path):
    for file in (Path(__file__).parents[2] / "examples").glob("own_network.*"):
        shutil.copy(file, tmp_path)
    session = session_factory(tmp_path / "own_network.toml")
    session.advance_ticks(12 * TICKS_PER_S)
    session.execute_command(commands.Pause())
    (tmp_path / "own_network.py").unlink()
    playback = PlaybackSession(session.directory)
    playback.seek_to_time(12)
    for name in ("map", "raster", "timing"):
        expected, actual = (
            get_series_by_label(create_view(source, name)) for source in (session, playback)
        )
        assert expected.keys() == actual.keys()
        for label in expected:
            assert actual[label].y == pytest.approx(expected[label].y, abs=0.01)
    with pytest.raises(neurochip.NeurochipError, match="cannot be changed"):
        playback.execute_command(commands.MoveHandle(LevelTarget("spike.threshold", "uV"), 0, -10))


def test_session_saves_current_settings_and_resumes_after_close(session_factory, command):
    session = session_factory(changes=SHORT_PHASES)
    session.advance_ticks(5 * TICKS_PER_S)
    session.skip_phase()
    session.execute_command(commands.ApplyAssignment("conditioning.current=33uA"))
    session.execute_command(commands.SaveProtocol(session.directory / "settings.toml", False))
    saved = neurochip.load_protocol(session.directory / "settings.toml")
    assert (saved.chip, saved.edits) == (session.protocol.chip, ())
    assert saved.phases["before"].duration_s == 3
    session.close()
    assert command("resume", session.directory)[0] == 0
    assert neurochip.Recording(session.directory).duration_s == 24


def test_save_rejects_settings_that_are_invalid_with_initial_durations(session_factory):
    session = session_factory("cursor", {"calibrate.duration": "40 s"})
    session.apply_changes({"phases.calibrate.duration": "200 s", "task.rest": "100 s"})
    path = session.directory / "settings.toml"
    with pytest.raises(SettingError, match="the decoder needs"):
        session.execute_command(commands.SaveProtocol(path, False))
    assert not path.exists()


@pytest.mark.parametrize("source", ["fes-two-cells", "cursor"])
def test_manual_drive_moves_cursor_and_all_panels_have_data(session_factory, source):
    session = session_factory(source, {"calibrate.duration": "40 s"} if source == "cursor" else {})
    session.advance_ticks(41 * TICKS_PER_S)
    for direction in (0.8, -0.8):
        session.execute_command(commands.SetManualDrive(complex(direction)))
        session.advance_ticks(6 * TICKS_PER_S)
        cursor = Scene(session, {}).stream("frames", 2)["cursor"]
        assert cursor[:, 0].mean() * direction > 0.2
    panels = list_panels(session)
    for source_session in (session, PlaybackSession(session.directory)):
        source_session.advance_ticks(0)
        for name in panels:
            view = create_view(source_session, name)
            assert view.plots or view.note if isinstance(view, Chart) else view is not None
            assert not (source_session.is_live and isinstance(view, Chart)) or view.plots


def test_inputs_view_paginates_large_array(session_factory):
    session = session_factory("cursor", {"motor.contacts": 64, "idle.contacts": 30})
    options = {"inputs page": "65 to 94", "channel": "idle.29"}
    for _ in range(3):  # a signal has no history until it is buffered
        charts = [create_view(session, name, **options) for name in ("scope", "inputs")]
        session.advance_ticks(1000)
    assert charts[1].plots[0].y_ticks[-1][1] == "idle.29"
    assert all(len(line.x) > 20 for line in charts[1].plots[0].series[:-1])
    assert np.ptp(get_series_by_label(charts[0])[""].y) > 10


def test_controller_output_appears_in_controls_and_playback(session_factory):
    session = session_factory("adaptive-fes")
    session.advance_ticks(12 * TICKS_PER_S)
    session.apply_changes({"controller.kind": "pi"})
    session.advance_ticks(15 * TICKS_PER_S)
    session.execute_command(commands.Pause())
    min_current_ua = session.experiment.simulation.chip.settings.stimuli["flexor"].min_current_ua
    displayed = {
        c.key: c.value for group in create_view(session, "controls") for c in group.controls
    }
    assert (displayed["controller.kind"], displayed["chip.stimuli.flexor.min_current"]) == (
        "pi",
        min_current_ua,
    )
    assert (
        get_series_by_label(create_view(session, "controller"))["flexion"].y[-1]
        == min_current_ua
        != 1000
    )
    playback = PlaybackSession(session.directory)
    assert playback.protocol.chip.stimuli["flexor"].min_current_ua == 1000
    playback.seek_to_time(27)
    assert playback.protocol.chip == session.protocol.chip


@pytest.mark.parametrize(
    ("target", "y", "expected"),
    [
        (LevelTarget("spike.threshold", "uV"), -41.26, "-41.3 uV"),
        (LevelTarget("spike.threshold", "uV", is_magnitude=True), -41.26, "41.3 uV"),
        (LevelTarget("spike.threshold", "uV", min_value=5), -41.26, "5.0 uV"),
    ],
)
def test_level_drag_applies_magnitude_and_minimum(session_factory, target, y, expected):
    session = session_factory(changes=SHORT_PHASES)
    assert compute_drag_changes(session, target, 0, y) == {"spike.threshold": expected}


def test_membership_command_edits_phase_stimuli_and_seek_is_rejected(session_factory):
    session = session_factory(changes=SHORT_PHASES)
    session.advance_ticks(8 * TICKS_PER_S)
    for is_member, expected in [(False, ()), (True, ("conditioning",))]:
        command = commands.SetValue("phases.condition.stimuli", is_member, "conditioning")
        session.execute_command(command)
        assert tuple(session.protocol.phases["condition"].stimuli) == expected
    with pytest.raises(neurochip.NeurochipError, match="Seek does not apply to a live run"):
        session.execute_command(commands.Seek(1))


def test_isolation_detects_new_cell_and_replays_from_script(session_factory, tmp_path):
    session = session_factory(changes=SHORT_PHASES | {"condition.duration": "20 s"})
    with pytest.raises(neurochip.NeurochipError, match="is calibrating until 3 s"):
        session.execute_command(commands.IsolateUnit({}))
    session.advance_ticks(9 * TICKS_PER_S)
    session.apply_changes({"unit.cell": 3, "unit.cell_distance": "22 um"})
    session.advance_ticks(TICKS_PER_S)
    waveforms = create_view(session, "waveforms")  # excludes the previous cell's events
    assert waveforms.note.startswith("Last 1 s")
    assert not any(
        label.startswith(("noise", "other cell")) for label in get_series_by_label(waveforms)
    )
    with pytest.raises(neurochip.NeurochipError, match="needs 2 s of voltage"):
        session.execute_command(commands.IsolateUnit({}))
    session.advance_ticks(5 * TICKS_PER_S)
    session.execute_command(commands.IsolateUnit({}))
    session.advance_ticks(20 * TICKS_PER_S)
    score = RunAnalysis(neurochip.Recording(session.directory)).scores["spike"]
    (_, recall_before), scores_after = (
        score.precision_and_recall([Span(*s)]) for s in [(9, 15), (15, 27)]
    )
    assert recall_before < 0.5 < 0.8 < min(scores_after)
    (replay_directory := tmp_path / "replay").mkdir()
    script = neurochip.load_protocol(session.directory / "script.toml")
    record_run(neurochip.Experiment(script, seed=3), replay_directory)
    assert list_differing_streams(session.directory, replay_directory) == []


def test_isolation_ignores_stimulus_artifacts(session_factory):
    changes = {"settle.duration": "4 s", "before.duration": "1 s", "fast_settle": "0 ms"}
    session = session_factory("spike-triggered", changes)
    session.advance_ticks(11 * TICKS_PER_S)
    calibrated_uv = session.protocol.chip.events["spike"].threshold_uv  # before the first pulse
    session.execute_command(commands.IsolateUnit({}))
    assert len(session.read_rows("pulses", 0, 11)) > 20
    assert session.protocol.chip.events["spike"].threshold_uv == pytest.approx(
        calibrated_uv, rel=0.25
    )


def test_isolation_without_unit_leaves_settings_unchanged(session_factory):
    session = session_factory(changes=SHORT_PHASES)
    session.advance_ticks(4 * TICKS_PER_S)
    session.execute_command(commands.ApplyAssignment("unit.cell_distance=2mm"))
    session.advance_ticks(3 * TICKS_PER_S)
    with pytest.raises(neurochip.NeurochipError, match=r"was not recalibrated.* no unit"):
        session.execute_command(commands.IsolateUnit({}))
    assert len(session.edits) == 1


@pytest.mark.parametrize("name", library.list_built_in_names())
def test_minimal_document_round_trips(name, tmp_path):
    protocol, path = neurochip.load_protocol(name), tmp_path / "saved.toml"
    write_protocol(to_minimal_document(protocol), path, "")
    assert neurochip.load_protocol(path) == protocol
    assert 'drift = "0 um/s"' not in path.read_text("utf-8")
