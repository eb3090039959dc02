"""`check` simulates calibration only if there is a warning about a detector."""

import pytest

import neurochip
from neurochip.experiment import experiment
from neurochip.protocol.check import describe_protocol
from neurochip.schema.library import list_built_in_names


@pytest.mark.filterwarnings("ignore::neurochip.schema.protocol_warning.ProtocolWarning")
def test_check_and_run_raise_same_calibration_error(tmp_path):
    changes = {"calibration": "1 s", "unit.cell_distance": "400 um"}
    protocol = neurochip.load_protocol("corticospinal", changes)
    with pytest.raises(neurochip.NeurochipError, match="has no threshold") as check_error:
        describe_protocol(protocol, seed=4)
    with pytest.raises(neurochip.NeurochipError) as run_error:
        neurochip.run(protocol, seed=4, out=tmp_path)
    assert str(check_error.value) == str(run_error.value)


def test_check_accepts_short_calibration_that_succeeds():
    output = describe_protocol(neurochip.load_protocol("corticospinal", {"calibration": "1.5 s"}))
    assert "is valid" in output
    assert "Warning: The detectors calibrate for only 1.5 s" in output


@pytest.mark.parametrize("name", list_built_in_names())
def test_check_skips_simulation_without_warning(name, monkeypatch):
    monkeypatch.delattr(experiment, "Experiment")
    assert "is valid" in describe_protocol(neurochip.load_protocol(name))
