"""`check` rejects what a run would reject, and a control with no effect is rejected."""

import subprocess
import sys

import numpy as np
import pytest
from tiny_protocol import create_edits, create_tiny_protocol

import neurochip
from firmware_sim import ChipSettings, EventChannel, calibrate
from neurochip.common.errors import SettingError
from neurochip.experiment.checks.protocol import list_safety_rows
from neurochip.experiment.controls import CONTROLS
from neurochip.protocol.check import describe_protocol
from neurochip.protocol.sweep.plan import SweepPlan
from neurochip.schema.library import list_built_in_names
from neurochip.schema.loader import read_document
from neurochip.schema.parser import parse_protocol


def create_edit(**changes):
    return {"edits": [{"at": "130 s", "set": changes}]}


@pytest.mark.parametrize(
    ("name", "changes", "cause"),
    [
        ("cursor", {"cursor.options": {"tap": 3}}, r"cursor\.options\.tap"),
        ("cursor", {"cursor.options": {"taps": -1}}, "taps = -1"),
        ("cursor", {"decoder": "mlp", "cursor.options": {"model__alpha": -1}}, "alpha"),
        ("target-select", {"decoder": "perceptron", "cursor.options": {"model__eta0": 0}}, "eta0"),
        ("cursor", {"decoder": "absent.py:make"}, "no such file"),
        ("cursor", create_edit(decoder="absent.py:make"), "new code"),
        ("cursor", create_edit(channels=["motor"]), r"cursor\.channels.*fixed"),
        ("cursor", create_edit(calibrate_in=["calibrate", "control"]), "calibrate_in.*fixed"),
        ("target-select", create_edit(directions=4), "targets are fixed"),
        ("cursor", {"calibrate.duration": "6 s", "task.rest": "6 s"}, "needs 6.1 s"),
        ("fes-two-cells", create_edit(habit=0.1), "initial policy"),
        ("spike-triggered", {"calibration": "4 ms"}, "calibration = '0.004 s'.*0.005 s"),
        ("fes-one-cell", {"natural.duration": "1 ms", "block.duration": "2 ms"}, r"block\.dur"),
    ],
)
def test_check_rejects_invalid_change(name, changes, cause):
    with pytest.raises(SettingError, match=cause):
        describe_protocol(neurochip.load_protocol(name, changes))


def test_check_accepts_valid_options_and_warns_of_short_calibration():
    def get_check_output(name, changes):
        return describe_protocol(neurochip.load_protocol(name, changes))

    assert "is valid" in get_check_output("cursor", {"cursor.options": {"taps": 3}})
    assert "calibrate for only" not in get_check_output("fes-one-cell", {})
    assert "calibrate for only 1.9 s" in get_check_output("fes-one-cell", {"calibration": "1.9 s"})


def test_minimum_calibration_length_matches_chip():
    chip = ChipSettings(inputs=("a",), events={"level": EventChannel("a", detect="level")})
    min_sample_count = chip.count_calibration_samples("level")[1]
    noise_uv = np.random.default_rng(1).normal(0, 50, min_sample_count)
    assert not calibrate(chip, noise_uv).needs_calibration
    with pytest.raises(SettingError, match="too short"):
        calibrate(chip, noise_uv[1:])


def test_check_of_built_in_protocol_skips_slow_imports():
    script = (
        "import sys, neurochip\n"
        "from neurochip.protocol.check import describe_protocol\n"
        "for name in sys.argv[1:]: describe_protocol(neurochip.load_protocol(name))\n"
        "print(*{'brian2', 'sklearn', 'scipy.signal'} & set(sys.modules))"
    )
    command = [sys.executable, "-c", script, *list_built_in_names()]
    assert subprocess.run(command, capture_output=True, check=True).stdout.strip() == b""


def test_parser_rejects_decoder_without_task():
    document = read_document("cursor")
    del document["task"], document["subject"]
    with pytest.raises(SettingError, match=r"only in a \[task\]"):
        parse_protocol(document)


@pytest.mark.parametrize(
    ("name", "control", "ineffective_changes", "effective_changes"),
    [
        ("cursor", "frozen", {}, {"adapt": True}),
        ("target-select", "frozen", {}, {"subject.learning_rate": 1}),
        ("adaptive-fes", "frozen", {"controller.kind": "pi"}, {}),
        ("adaptive-fes", "frozen", {"controller.learning_rate": 0}, {"controller.kind": "td"}),
        ("fes-one-cell", "frozen", {"bridge.learning": False}, {}),
        ("fes-one-cell", "frozen", {"intent": [1, 0]}, {"learning_rate": 0, "gated_stdp": 30}),
        ("tetanic", "frozen", {"learning_rate": 0}, {}),
        ("corticospinal", "frozen", {"speed_up": 0}, {}),
        (
            "stroke",
            "frozen",
            {"condition.plasticity": False},
            {
                "condition.plasticity": False,
                "edits": [{"at": "1100 s", "set": {"condition.plasticity": True}}],
            },
        ),
        ("spike-triggered", "sham", {"conditioning.current": "0 uA"}, {}),
        ("spike-triggered", "sham", {"conditioning.sham": True}, {}),
    ],
)
def test_run_and_sweep_reject_ineffective_control(
    tmp_path, name, control, ineffective_changes, effective_changes
):
    with pytest.raises(SettingError, match="repeat the real run exactly"):
        neurochip.run(
            neurochip.load_protocol(name, ineffective_changes),
            out=tmp_path / "out",
            control=control,
        )
    with pytest.raises(SettingError, match="repeat the real run exactly"):
        neurochip.sweep(name, changes=ineffective_changes, controls=control, out=tmp_path / "out")
    assert not (tmp_path / "out").exists()
    CONTROLS[control].check_has_effect([neurochip.load_protocol(name, effective_changes)])


def test_sweep_accepts_one_value_with_ineffective_control():
    doses = {"conditioning.current": ["0 uA", "40 uA"]}
    assert len(SweepPlan("spike-triggered", doses, {}, 1, "sham", "numba").list_runs()) == 4


DEEP = {"spinal.stimulate": "deep", "spinal.area": "1.5 mm2", "probe.current": "2000 uA"}


@pytest.mark.parametrize(
    "changes",
    [
        {"probe.current": "5000 uA"},
        {"probe.phase": "0.3 ms"},
        {"spinal.area": "6 mm2", "spinal.max_charge": "5000 nC", "probe.current": "9.5 mA"},
        create_edits("3 s", {"probe.current": "5000 uA"}),
    ],
)
def test_check_rejects_deep_contact_above_charge_density_limit(changes):
    assert "26.67 uC/cm2 (30)" in describe_protocol(create_tiny_protocol(DEEP))
    protocol = create_tiny_protocol(DEEP | changes)  # a stored protocol must still load
    assert list_safety_rows(protocol)  # and its report must be written
    with pytest.raises(SettingError, match=r"probe\.current = '.*limit 30 uC/cm2"):
        describe_protocol(protocol)


def test_live_edit_and_chip_reject_deep_contact_above_charge_density_limit():
    experiment = neurochip.Experiment(create_tiny_protocol(DEEP))
    with pytest.raises(SettingError, match="limit 30 uC/cm2"):
        experiment.change({"probe.current": "5000 uA"})
    with pytest.raises(SettingError, match="limit 30 uC/cm2"):
        experiment.simulation.update_chip(create_tiny_protocol(DEEP | {"current": "5 mA"}).chip)


@pytest.mark.parametrize("kind", ["cortical-surface", "deep", "intramuscular"])
def test_large_contact_keeps_shannon_limit_under_overrides(kind):
    site = {"muscle": "flexor"} if kind == "intramuscular" else {"population": "cortex"}
    electrode = {"stimulate": kind, "area": "20 mm2", "max_charge": "9000 nC", **site}
    changes = {"electrodes.spinal": electrode, "probe.phase": "1 ms"}
    assert "is valid" in describe_protocol(
        create_tiny_protocol(changes | {"probe.current": "3.7 mA"})
    )
    with pytest.raises(SettingError, match=r"Shannon k = 1\.86"):  # log10(19 x 3.8)
        describe_protocol(create_tiny_protocol(changes | {"probe.current": "3.8 mA"}))
