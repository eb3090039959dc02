"""Valid and invalid protocols for a user's network."""

from pathlib import Path

import numpy as np
import pytest

import neurochip
from neurochip.common.errors import DivergenceError, NeurochipError, SettingError
from neurochip.experiment.controls import ReplayControl
from neurochip.protocol.check import describe_protocol
from neurochip.schema.document import to_document
from neurochip.schema.parser import parse_protocol
from neurochip.simulation.ports import build_tissue
from neurochip.tissue.custom import CustomNetwork

NETWORKS = Path(__file__).parents[1] / "simulation" / "small_networks.py"


def create_custom_protocol(function="build_pacemakers", **changes):
    wire = {"record": "single-unit", "stimulate": "intracortical", "population": "cells", "cell": 0}
    document = {
        "tissue": {"builder": f"{NETWORKS}:{function}"},
        "electrodes": {"wire": wire},
        "chip": {
            "events": {"spike": {"input": "wire", "threshold": "-50 uV"}},
            "stimuli": {"pulse": {"electrode": "wire", "current": "1 uA", "trigger": "spike"}},
        },
        "phases": {"all": {"duration": "1 s", "stimuli": ["pulse"], "role": "conditioning"}},
    }
    return parse_protocol(document, changes)


def test_default_group_names_are_stable_across_builds():
    tissues = [
        build_tissue(CustomNetwork(builder=f"{NETWORKS}:build_unnamed"), 1) for _ in range(2)
    ]
    for tissue in tissues:
        sizes = {name: len(cells) for name, cells in tissue.cells.populations.items()}
        assert sizes == {"neurongroup": 2, "neurongroup_1": 3}


def test_run_rejects_frozen_control_without_plasticity_switch(tmp_path):
    with pytest.raises(SettingError, match="no switch"):
        neurochip.run(create_custom_protocol(), out=tmp_path / "out", control="frozen")
    assert not (tmp_path / "out").exists()


def test_replay_preserves_dose_without_phase_locking_to_pacemaker(tmp_path):
    def record_run(name, control):
        (tmp_path / name).mkdir()
        with neurochip.Experiment(
            create_custom_protocol(**{"all.duration": "20 s"}), control=control
        ) as experiment:
            experiment.start_recording(tmp_path / name)
            experiment.advance(experiment.total_ticks)
        return neurochip.Recording(tmp_path / name)

    def compute_vector_strength(recording):
        period_s = np.median(np.diff(recording.events_s("spike")))
        return abs(np.exp(2j * np.pi * recording.pulses_s("pulse") / period_s).mean())

    real = record_run("real", None)
    replay = record_run("replay", ReplayControl(**ReplayControl.extract_arguments(real)))
    assert len(replay.read_pulses()) == len(real.read_pulses()) > 350
    assert np.diff(replay.pulses_s()) == pytest.approx(np.diff(real.pulses_s()), rel=0.04)
    assert (compute_vector_strength(real) > 0.99, compute_vector_strength(replay) < 0.1) == (
        True,
        True,
    )


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        ("build_misspelled", "tua"),
        ("build_single_precision", "float64"),
        ("build_with_operation", "engine brian2"),
    ],
)
def test_check_and_sweep_reject_invalid_network(tmp_path, function, cause):
    with pytest.raises(NeurochipError, match=cause):
        describe_protocol(create_custom_protocol(function))
    with pytest.raises(NeurochipError, match=cause):
        neurochip.sweep(create_custom_protocol(function), out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_check_uses_selected_engine():
    assert "is valid" in describe_protocol(create_custom_protocol("build_with_operation"), "brian2")


@pytest.mark.parametrize(
    ("changes", "cause"),
    [({"wire.record": "local-field"}, "tissue.current"), ({"weight": "W"}, "no synapse")],
)
def test_check_rejects_missing_field_or_weight_variable(changes, cause):
    with pytest.raises(SettingError, match=cause):
        describe_protocol(create_custom_protocol(**changes))


def test_max_rate_sets_divergence_limit():
    neurochip.Experiment(create_custom_protocol("build_high_rate")).advance(
        1000
    )  # about 330 spikes/s
    with pytest.raises(DivergenceError, match=r"tissue\.max_rate"):
        neurochip.Experiment(create_custom_protocol("build_high_rate", max_rate="200 Hz")).advance(
            1000
        )


def test_check_warns_of_distant_contact():
    assert "no spike" not in describe_protocol(create_custom_protocol())
    assert "Electrode 'wire' shows no spike" in describe_protocol(create_custom_protocol(x="1 mm"))


def test_replay_preserves_dose_at_rate_limit():
    mapping = {"mappings": {"on": {"event": "spike", "stimulus": "pulse"}}}
    document = to_document(
        create_custom_protocol(**{"all.duration": "20 s", "pulse.pulse_rate": "200 Hz"})
    )
    document["chip"] |= mapping
    document["chip"]["stimuli"]["pulse"] |= {"trigger": "none", "blanks": False, "current": "0 uA"}

    def collect_pulses(control):
        blocks, experiment = [], neurochip.Experiment(parse_protocol(document), control=control)
        experiment.on_block.append(blocks.append)
        experiment.advance(experiment.total_ticks)
        experiment.flush()
        return np.concatenate([block.chip.pulses for block in blocks])

    real = collect_pulses(None)
    assert len(real) > 3900
    assert len(collect_pulses(ReplayControl(real, np.zeros(0)))) == len(real)
