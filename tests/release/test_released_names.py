"""Every command, option, protocol key, import path and Python name in the manual of 0.1.0.

Remove an entry only together with an upgrade step in CHANGELOG.md.
"""

import inspect
import pkgutil
import re
import shlex
import subprocess
import sys
import zipfile
from annotationlib import Format
from pathlib import Path

import brian2 as b2
import gymnasium
import numpy as np
import pytest
import typer
from chip_signals import simulate_recording
from scipy.io import wavfile

import neurochip
from neurochip.cli import build_app

MANUAL = zipfile.Path(Path(__file__).parent / "fixtures" / "manual.zip")
RUN_OPTIONS = "--out d --seed 2 --set a=1 --engine brian2"
SWEEP_OPTIONS = "--seeds 2 --set a=1 --jobs 1 --scheduler tcp://HOST:8786 --out d --keep"
FILE_OPTIONS = "--out d --rate 30kHz --gain 0.195uV --channels 32 --segment 1 --decimal comma"
COMMANDS = {
    "protocols": "spike-triggered",
    "check": "p.toml --set a=1 --engine brian2",
    "run": f"p.toml {RUN_OPTIONS} --control sham",
    "live": f"p.toml {RUN_OPTIONS} --paused",
    "resume": "d --builder network.py:build",
    "report": "d",
    "export": "d lfp.csv --table signals.before",
    "sweep": f"p.toml {SWEEP_OPTIONS} --vary a=1,2 --controls sham --metric m --engine brian2",
    "detect": f"f.dat {FILE_OPTIONS} --signal 7 --detector level --low 300Hz --high 5kHz "
    "--threshold -60uV --window 0.5ms:20uV:90uV --phase 90deg --delay 20ms --dead-time 3ms "
    "--blanking --profile neurochip3 --calibrate-from 1s --calibrate-for 5s",
    "sta": f"s.csv e.npy {FILE_OPTIONS} --trigger t --cell c --signal s --muscle m "
    "--window -30ms 80ms --effect 30ms 45ms --baseline -30ms -10ms --potential 0ms 9ms "
    "--detrend --no-detrend --offset 0 --stimuli s --time-unit samples --clock 30kHz",
    "compare decoders": "f.mat --out d --counts c --target kin:3-4 --decoder rbf --labels "
    "--signal --bin 50ms --axes units,trials,labels --folds 3 --seed 1 --decimal comma "
    "--seeds 2 --set a=1 --jobs 1",
    "compare controllers": f"p.toml {SWEEP_OPTIONS} --controller pi",
}

# In a call, `_` is a positional argument and any other word is a keyword.
NAMES = {
    "neurochip": """NeurochipError Simulation Recording(_) Experiment(_) load_protocol(_,_)
        run(_,out,seed,engine,control,on_frame) resume(_,on_frame) analyse(_)
        sweep(_,_,seeds,controls,changes,jobs,scheduler,out,keep,metric,engine)
        compare_controllers(_,_,seeds) export(_,_) to_pandas(_,_) to_neo(_,phase,ground_truth)""",
    "neurochip.analysis": """triggered_average(_,_,rate_hz,start_s) OnlineAverage
        evoked_potential(_,_,_,_) post_spike_effects(_,_,rate_hz) screen_pairs(_,_,rate_hz)
        post_spike_effect(_,_,rate_hz,start_s,effect_ms,stimulus_times_s,offset,detrend)
        correlogram away_from match_events mean_interval(_) holm(_) runs_for_power
        group_size_for_power""",
    "neurochip.body": "Body() Wrist(_,_) Wrist.respond(_,_,_,_)",
    "neurochip.common.errors": "InputError UnsupportedError DivergenceError",
    "neurochip.common.population": """CORTEX SPINAL_CORD Muscle(_,_,delay_ms) place_column(_,seed)
        place_slab Cells(positions_um,populations,region,excitation_v,field_gain,muscles)""",
    "neurochip.control": """Critic(_,rate,discount,trace_decay) DelayLinePredictor(taps)
        Sarsa(_,epsilon) SoftmaxActorCritic(_,actor_rate) Table(_) Linear(_)
        GaussianActorCritic(_,actions,sd,actor_rate,seed,initial,actor_features) RadialBasis(_,_)
        RadialBasis.grid(low,high,points) FixedTuner PITuner RandomSearchTuner ImitationTuner
        TDTuner ActorCriticTuner""",
    "neurochip.control.textbook": "conditioning() maze_policy(seed) maze_values(trials,seed)",
    "neurochip.decoders": """make_decoder(_,taps) save_decoder(_,_) load_decoder(_) OnlineKMeans
        WinnerTakeAll ART SOM LVQ MixtureOfExperts(localiser,gate,competitive) perceptron()
        RBFNetwork(localiser,training,normalised,competitive,default_rule,rules)
        RBFNetwork.from_rules(_,n_inputs) Rule(_,then) sigmoid_network()""",
    "neurochip.electrodes": """Electrode(record,stimulate,population,cell,x_um)
        Electrodes(_,_,rate_hz,seed) Pulse(_,_,current_ua) render(_,_,_,_,pulses)""",
    "neurochip.engine": """array_of(_,_) numpy_target() memory_guard()
        open_engine(_,_,seed,max_rate_hz)""",
    "neurochip.io.recording": "Recording(_) Span(_,_)",
    "neurochip.io.voltage": "open_voltage(_,_)",
    "neurochip.protocol.compare_decoders": "compare_decoders(_,_)",
    "neurochip.protocol.compare_decoders_loop": "compare_in_loop(_)",
    "neurochip.protocol.detect": "detect(_,event,stimulus)",
    "neurochip.protocol.sta": "analyse_files(_,_)",
    "neurochip.report.page": "COLOURS house_style() new_figure(_,_,height_in)",
    "neurochip.report.sta": "write_results(_,_)",
    "neurochip.tissue.spinal": "SpinalCord",
    "neurochip.tissue.spinal_network": "build_cord connect_tract",
    "firmware_sim": """Chip(_,loads) ChipLog ChipSettings(rate_hz,inputs,events,stimuli) Rule
        calibrate(_,_,or_multi_unit)
        EventChannel(input,detect,phase_deg,dead_time_ms,gain_hz_per_uv)
        Stimulus(_,current_ua,trigger,delay_ms,dead_time_ms,queue,pulse_rate_hz)
        Mapping(threshold_hz,gain_ua_per_hz,pulses_per_event) check_safety(_,_)""",
    "firmware_sim.loop": "step(_,_)",
}
ATTRIBUTES = {
    "result": "metrics recording out",
    "recording": """events_s(_,_) pulses_s(_,_) signal(_,_) true_spikes_s(_) streams about""",
    "signal": "uv rate_hz start_s",
    "experiment": "advance(_) change(_) fire(_) skip_phase() script() snapshot() restore(_)",
    "sweep": "table statistics failures",
    "comparison": "summary curves table",
    "environment": "reset(seed) step(_) action_names observation_names",
    "chip": """process(_) drain() update(_) schedule(_,_) enable snapshot() restore(_) state counts
        rates_hz signals_uv pending clipped""",
    "chip_log": """events rejected triggers pulses cut_trains blanked conditions waveforms changes
        outcomes()""",
    "electrodes": """target(_) amplitudes_uv(_) recruitment(_,current_ua,width_ms) position_um(_)
        update(_) block_nerve(_,_) snapshot() restore(_)""",
    "engine": "advance(_) read(_,_) write(_,_,_) sync() snapshot() restore(_)",
    "average": "lags_ms mean sem count",
    "online_average": "add(_,_) average()",
    "potential": "amplitude peak_to_peak",
    "effect": """kind mpi mpi_interval p_value p_adjusted peak_ms peak_percent onset_ms end_ms
        width_ms notes""",
    "screened_pair": "effect_ms",
    "event_match": "precision recall",
    "decoder": "fit(_,_) predict(_) score(_,_) step(_) reset() adapt(_) partial_fit(_,_)",
    "agent": "start(_) step(_,_,learn) finish(_) mean(_) td_error snapshot() restore(_)",
    "voltage": "read(_,_) blocks()",
    "detection": "settings folder",
    "file_analysis": "table()",
}


def assert_accepts_call(owner, entry):
    """Assert that `owner` has the attribute in `entry`, and that it takes those arguments."""
    name, _, arguments = entry.partition("(")
    target = owner
    for part in name.split("."):
        target = getattr(target, part)
    if arguments:
        words = re.findall(r"\w+", arguments)
        signature = inspect.signature(target, annotation_format=Format.STRING)
        signature.bind_partial(*[w for w in words if w == "_"], **{w: w for w in words if w != "_"})


@pytest.fixture(scope="module")
def objects(tmp_path_factory):
    """One real instance of each kind in `ATTRIBUTES`, made as the manual makes it."""
    from firmware_sim import Chip, ChipSettings, EventChannel, calibrate
    from neurochip import analysis
    from neurochip.control import GaussianActorCritic, Linear
    from neurochip.decoders import make_decoder
    from neurochip.engine import numpy_target, open_engine
    from neurochip.io.voltage import open_voltage
    from neurochip.protocol.detect import detect
    from neurochip.protocol.sta import analyse_files

    directory = tmp_path_factory.mktemp("released")
    changes = {f"{phase}.duration": "2 s" for phase in ("settle", "before", "condition", "after")}
    protocol = neurochip.load_protocol("spike-triggered", changes)
    result = neurochip.run(protocol, out=directory / "run")
    experiment = neurochip.Experiment(protocol)
    fes_options = {"changes": {"bridge.duration": "10 s"}, "seeds": 1, "jobs": 1}

    voltage_uv = simulate_recording(0, 12, 10)[0]
    settings = ChipSettings(
        rate_hz=20_000, inputs=("wire",), events={"unit": EventChannel(input="wire")}
    )
    chip = Chip(calibrate(settings, voltage_uv))
    wavfile.write(directory / "wire.wav", 20_000, voltage_uv.astype(np.int16))
    voltage = open_voltage(directory / "wire.wav")

    spike_samples = np.arange(1000, 199_000, 200)
    emg = np.random.default_rng(0).normal(size=200_000)
    emg[spike_samples[:, None] + np.arange(12, 33)] *= 1.5
    spikes_s = spike_samples / 2000
    np.savetxt(directory / "spikes.csv", spikes_s, header="time_s", comments="")
    wavfile.write(directory / "emg.wav", 2000, (100 * emg).astype(np.int16))

    with numpy_target():
        cells = b2.NeuronGroup(3, "dv/dt = -v / (10*ms) : 1", method="exact")
    return {
        "result": result,
        "recording": result.recording,
        "signal": result.recording.signal("B", "after"),
        "experiment": experiment,
        "sweep": neurochip.sweep(protocol, seeds=1, jobs=1, out=directory / "sweep"),
        "comparison": neurochip.compare_controllers(
            "adaptive-fes", ["pi"], out=directory / "comparison", **fes_options
        ),
        "environment": gymnasium.make(
            "neurochip.environment:Neurochip-v0", protocol="adaptive-fes"
        ).unwrapped,
        "chip": chip,
        "chip_log": chip.process(voltage_uv),
        "electrodes": experiment.simulation.electrodes,
        "engine": open_engine(b2.Network(cells), "brian2", seed=1),
        "average": analysis.triggered_average(spikes_s, emg, rate_hz=2000),
        "online_average": analysis.OnlineAverage(rate_hz=2000),
        "potential": analysis.evoked_potential(spikes_s, emg, 2000, 0),
        "effect": analysis.post_spike_effect(spikes_s, emg, rate_hz=2000),
        "screened_pair": analysis.screen_pairs({"cell": spikes_s}, emg, rate_hz=2000)[0],
        "event_match": analysis.match_events(spikes_s, spikes_s),
        "decoder": make_decoder("wiener"),
        "agent": GaussianActorCritic(Linear(1), actions=1),
        "voltage": voltage,
        "detection": detect(voltage, out=directory / "detection"),
        "file_analysis": analyse_files(directory / "spikes.csv", directory / "emg.wav"),
    }


@pytest.mark.parametrize("name", COMMANDS)
def test_command_parses_released_options(name):
    command = typer.main.get_command(build_app())
    for word in name.split():
        command = command.commands[word]
    assert command.make_context(name, shlex.split(COMMANDS[name])).args == []


def test_command_list_has_every_option_of_released_manual():
    pages = [MANUAL / "README.md", *(MANUAL / "docs").glob("*.md")]
    shown = {
        option
        for page in pages
        for option in re.findall(r"--[a-z][a-z-]+", page.read_text("utf-8"))
    }
    benchmark_options = {"--cold", "--elephant-python", "--peers"}
    assert shown - benchmark_options - {"--help"} <= set(" ".join(COMMANDS.values()).split())


@pytest.mark.parametrize("module", NAMES)
def test_module_has_released_names(module):
    for entry in NAMES[module].split():
        assert_accepts_call(pkgutil.resolve_name(f"{module}:"), entry)


@pytest.mark.parametrize("kind", ATTRIBUTES)
def test_object_has_released_attributes(kind, objects):
    for entry in ATTRIBUTES[kind].split():
        assert_accepts_call(objects[kind], entry)


def test_reference_has_released_protocol_keys():
    def list_keys(reference):
        sections = re.findall(r"^## (.*?)$(.*?)(?=^## |\Z)", reference, re.M | re.S)
        return {
            (heading, key)
            for heading, body in sections
            for key in re.findall(r"^\| `(\w+)`", body, re.M)
        }

    module_command = [sys.executable, "-X", "utf8", "-m", "neurochip.protocol.reference"]
    current = subprocess.check_output(module_command, encoding="utf-8")
    released_keys = list_keys((MANUAL / "docs" / "reference.md").read_text("utf-8"))
    assert len(released_keys) == 291
    assert released_keys <= list_keys(current)
