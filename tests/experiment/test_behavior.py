"""Closed-loop tests of the wrist protocols, with shortened phases."""

import numpy as np
import pytest
from short_runs import list_differing_streams

import neurochip
from neurochip.common.errors import SettingError
from neurochip.experiment.controls import FrozenControl, ReplayControl
from neurochip.experiment.recording_loop import record_run
from neurochip.measures.run_analysis import RunAnalysis
from neurochip.protocol.check import describe_protocol
from neurochip.report.run import write_run_report
from neurochip.schema.loader import read_document
from neurochip.schema.parser import parse_protocol

TICKS_PER_S = 10_000
SHORT = {"natural.duration": "40 s", "block.duration": "20 s", "bridge.duration": "8 min"}
TINY = {"natural.duration": "12 s", "block.duration": "2 s", "bridge.duration": "20 s"}
OPERANT = {"baseline.duration": "40 s", "reward.duration": "6 min", "extinction.duration": "1 s"}


@pytest.fixture(scope="module")
def run_analyzer(tmp_path_factory):
    def run_and_analyze(name, changes, control=None):
        out = tmp_path_factory.mktemp("run")
        protocol = neurochip.load_protocol(name, changes)
        record_run(neurochip.Experiment(protocol, seed=3, control=control), out)
        return RunAnalysis(neurochip.Recording(out))

    return run_and_analyze


@pytest.fixture(scope="module")
def one_cell_analysis(run_analyzer):
    return run_analyzer("fes-one-cell", SHORT | {"task.window": "1 min"})


def test_subject_learns_bridge_unless_frozen(one_cell_analysis, run_analyzer):
    real = one_cell_analysis.metrics
    frozen = run_analyzer("fes-one-cell", SHORT, FrozenControl()).metrics
    assert real["targets_per_min_in_natural"] == frozen["targets_per_min_in_natural"] > 10
    assert real["targets_per_min_in_block"] == 0
    assert real["targets_per_min_last"] >= max(10, 2 * real["targets_per_min_first"])
    assert frozen["targets_per_min_last"] < 5


def test_replay_of_same_pulses_lowers_target_rate(one_cell_analysis, run_analyzer):
    replay = run_analyzer(
        "fes-one-cell",
        SHORT,
        ReplayControl(**ReplayControl.extract_arguments(one_cell_analysis.recording)),
    )
    assert np.array_equal(replay.recording.pulses_s(), one_cell_analysis.recording.pulses_s())
    assert (
        replay.metrics["targets_per_min_last"]
        < 0.6 * one_cell_analysis.metrics["targets_per_min_last"]
    )


def test_task_metrics_match_frames_and_pulses(one_cell_analysis):
    recording = one_cell_analysis.recording
    frames, pulses = recording.read_stream("frames"), recording.read_pulses()
    rewards = frames["reward"][frames["time_s"] > 480.001].sum()
    charge_uc = 0.2e-3 * pulses["current_ua"][recording.pulses_s() >= 480].sum()
    assert one_cell_analysis.metrics["targets_per_min_last"] == rewards
    assert one_cell_analysis.metrics["pulses"] == len(pulses)
    assert one_cell_analysis.metrics["charge_per_target_uc_last"] == pytest.approx(
        charge_uc / rewards, 1e-4
    )


def test_subject_is_independent_of_recorded_cell_before_pulses(one_cell_analysis, run_analyzer):
    other = run_analyzer("fes-one-cell", SHORT | {"bridge.duration": "20 s", "unit.cell": 5})
    rows, other_rows = (
        run.recording.read_stream("subject")[:400] for run in (one_cell_analysis, other)
    )
    before_pulses = rows["time_s"] <= 60
    assert np.array_equal(rows[before_pulses], other_rows[before_pulses])
    assert not np.array_equal(rows, other_rows)


def test_contingent_rewards_raise_rate_more_than_yoked(run_analyzer, tmp_path):
    real = run_analyzer("operant", OPERANT)
    yoked = run_analyzer(
        "operant", OPERANT, ReplayControl(**ReplayControl.extract_arguments(real.recording))
    )
    assert np.array_equal(
        *(run.measure_results["task"].get_reward_times_s() for run in (real, yoked))
    )
    assert real.metrics["rate_change_percent"] > max(50, yoked.metrics["rate_change_percent"] + 30)
    write_run_report(real, tmp_path / "report.html")
    assert "Subject (ground truth)" in (tmp_path / "report.html").read_text("utf-8")


def test_task_run_with_edits_and_restore_matches_script(tmp_path):
    for name in ("live", "script"):
        (tmp_path / name).mkdir()
    with neurochip.Experiment(neurochip.load_protocol("fes-two-cells", TINY), seed=2) as live:
        live.start_recording(tmp_path / "live")
        live.advance(5 * TICKS_PER_S + 13)
        live.change({"subject.intent": [0.8, 0]})
        live.advance(TICKS_PER_S)
        live.change({"subject.intent": None, "task.levels": [0.5, -0.5]})
        live.advance(13 * TICKS_PER_S)
        with pytest.raises(SettingError, match="initial policy"):
            live.change({"habit": 1})
        snapshot = live.snapshot()
        live.change({"bridge.nerve_block": False, "body.fatigue": "1 s", "task.hold": "0 s"})
        live.advance(5 * TICKS_PER_S)
        live.restore(snapshot)
        live.advance(100 * TICKS_PER_S)
    record_run(neurochip.Experiment(live.script(), seed=2), tmp_path / "script")
    assert list_differing_streams(tmp_path / "live", tmp_path / "script") == []


def create_open_loop_experiment(stimuli, changes):
    """Return fes-many-muscles with an idle subject, and `stimuli` always at full current."""
    document = read_document("fes-many-muscles")
    document["chip"]["events"] = {"clock": {"interval": "10 ms"}}
    document["chip"]["mappings"] = {name: {"event": "clock", "stimulus": name} for name in stimuli}
    document["electrodes"]["emg"] = {"record": "emg", "muscle": "FCU"}
    document["phases"] = {"only": {"duration": "100 s", "stimuli": stimuli, "record": ["emg"]}}
    return neurochip.Experiment(parse_protocol(document, {"subject.intent": [0, 0]} | changes))


def measure_mean_forces(experiment, duration_s=1):
    """Return the mean forces of FCR, ECR, ECU and FCU, after 0.5 s of settling."""
    experiment.advance(TICKS_PER_S // 2)
    forces = []
    for _ in range(20 * duration_s):
        experiment.advance(TICKS_PER_S // 20)
        forces.append(experiment.simulation.wrist.forces)
    return np.mean(forces, axis=0)


def test_nerve_block_reversibly_removes_force_and_emg():
    experiment, blocks = create_open_loop_experiment([], {"subject.intent": [1.5, 0]}), []
    experiment.on_block.append(blocks.append)
    flexors, emg_steps = [], []
    for is_blocked in (False, True, False):
        experiment.change({"nerve_block": is_blocked})
        flexors.append(measure_mean_forces(experiment)[[0, 3]])
        experiment.flush()
        emg_steps.append(np.concatenate([b.signals.ravel() for b in blocks])[-10_000:].std())
    assert np.min([flexors[0], flexors[2]]) > 0.2
    assert flexors[1].max() < 0.005
    assert 5 * emg_steps[1] < min(emg_steps[0], emg_steps[2])


def test_spinal_stimulation_activates_two_muscles_after_lesion():
    lesion = {"lesion": {"corticospinal": 0}, "subject.intent": [-2, 0]}
    experiment = create_open_loop_experiment(
        ["cord-flexion"], lesion | {"cord-flexion.current": "50 uA"}
    )
    fcr, ecr, ecu, fcu = measure_mean_forces(experiment)
    assert min(fcr, fcu) > 0.1
    assert ecr == ecu == 0
    experiment.change({"nerve_block": True})
    assert measure_mean_forces(experiment).max() < 0.005


def test_stimulated_muscle_fatigues_faster_than_voluntary():
    stimulated = create_open_loop_experiment(
        ["FCU"], {"nerve_block": True, "FCU.current": "2.5 mA"}
    )
    natural = create_open_loop_experiment([], {"subject.intent": [2.5, 0]})
    forces = [measure_mean_forces(run, 20) for run in (stimulated, natural)]
    fatigue = [1 - run.simulation.wrist.capacities[3] for run in (stimulated, natural)]
    assert not forces[0][:3].any()
    assert fatigue[0] / forces[0][3] > 1.1 * fatigue[1] / forces[1][3] > 0


def test_dopamine_gates_stdp():
    def measure_weight_change(dopamine, is_plastic=True):
        simulation.restore(start)
        simulation.set_plasticity(is_plastic)
        simulation.tissue.drive.set_dopamine(dopamine)
        simulation.advance(2 * TICKS_PER_S)
        return simulation.read_weights()["intracortical"] - before

    protocol = neurochip.load_protocol("operant", {"gated_stdp": 0.1})
    simulation = neurochip.Experiment(protocol).simulation
    start, before = simulation.snapshot(), simulation.read_weights()["intracortical"]
    assert not measure_weight_change(0).any()
    assert not measure_weight_change(1, is_plastic=False).any()
    assert np.corrcoef(measure_weight_change(1), measure_weight_change(-1))[0, 1] < -0.8
    assert (
        measure_weight_change(1).mean() > 0
    )  # presynaptic spikes precede postsynaptic ones more often


def test_cord_override_preserves_resting_drive():
    cord = neurochip.load_protocol("operant", {"motoneurons": 10}).tissue.cord
    assert (cord.motoneurons, cord.drive_mv) == (10, 3)


@pytest.mark.filterwarnings("error:constrained_layout")
@pytest.mark.parametrize("name", ["fes-many-muscles", "spinal-bridge"])
def test_bridge_restores_task_performance_after_lesion(name, run_analyzer, tmp_path):
    changes = {"natural.duration": "30 s", "lesion.duration": "10 s", "bridge.duration": "3 min"}
    analysis = run_analyzer(name, changes)
    assert analysis.metrics["targets_per_min_in_lesion"] == 0
    assert analysis.metrics["targets_per_min_last"] > 0
    write_run_report(analysis, tmp_path / "report.html")
    assert "Charge per target" in (tmp_path / "report.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("name", "changes", "cause"),
    [
        ("fes-one-cell", {"body": None}, r"add the line \[body\]"),
        ("fes-one-cell", {"task": None}, "requires a task"),
        ("fes-one-cell", {"subject.drive": [1]}, "one number for each of flexion"),
        ("fes-one-cell", {"muscles": {"biceps": {"direction": "0 deg"}}}, "no such muscle"),
        ("fes-one-cell", {"control_period": "1 s"}, "200 ms or less"),
        ("operant", {"task.event": "spikes"}, "did you mean spike"),
        ("operant", {"baseline.task": True}, "measure a baseline"),
        ("operant", {"edits": [{"at": "5 s", "set": {"body": "{}"}}]}, "fixed once"),
        ("spike-triggered", {"settle.nerve_block": True}, r"add the line \[body\]"),
    ],
)
def test_inconsistent_behavior_tables_are_rejected(name, changes, cause):
    tables = {key: value for key, value in changes.items() if value is None}
    others = {key: value for key, value in changes.items() if value is not None}
    with pytest.raises(SettingError, match=cause):
        describe_protocol(parse_protocol(read_document(name) | tables, others))


def test_wrist_torque_and_nerve_block_match_across_engines():
    changes = {"natural.duration": "1 s", "block.duration": "0.6 s", "bridge.stimuli": []}
    changes |= {"intent": [1, 0], "gated_stdp": 30}
    protocol = neurochip.load_protocol("fes-one-cell", changes)

    def sample_torques(experiment, sample_count):
        values = []
        for _ in range(sample_count):
            experiment.advance(1000)
            values.append(experiment.simulation.wrist.torque[0])
        return values

    means = []
    for engine in ("numba", "brian2"):
        experiment = neurochip.Experiment(protocol, engine=engine)
        experiment.advance(3000)
        snapshot = experiment.snapshot()
        active, blocked = sample_torques(experiment, 7), sample_torques(experiment, 6)
        assert abs(blocked[-1]) < 0.05 * np.mean(active)
        experiment.restore(snapshot)
        assert sample_torques(experiment, 1) == active[:1]
        means.append(np.mean(active))
    assert means[1] == pytest.approx(means[0], rel=0.2)
