"""Settings whose defaults are derived from other settings."""

import pytest

import neurochip
from neurochip.common.errors import SettingError
from neurochip.simulation.ports import build_tissue
from neurochip.tissue.spinal_network import PSP_PEAK


def load_tissue(changes):
    return neurochip.load_protocol("corticospinal", changes).tissue


def build_network(changes):
    return build_tissue(load_tissue(changes), seed=1).network


@pytest.mark.parametrize(
    ("changes", "potentiation", "depression"),
    [
        ({}, 8e-6, 5.5467e-6),
        ({"potentiation_window": "15ms"}, 8e-6, 4.16e-6),
        ({"potentiation_amplitude": "3e-6"}, 3e-6, 2.08e-6),
        ({"potentiation_window": "15ms", "depression_amplitude": "5e-6"}, 8e-6, 5e-6),
        ({"depression_amplitude": "0"}, 8e-6, 0),
    ],
)
def test_amplitudes_are_applied_and_reported(changes, potentiation, depression):
    constants = build_network(changes)["tract_motoneurons"].namespace
    assert constants["potentiation"] == pytest.approx(240 * potentiation)
    assert constants["depression"] == pytest.approx(240 * depression, rel=1e-4)
    caveat = load_tissue(changes).caveats[1]
    assert f"is {depression:.3g}" in caveat
    assert ("is unset" in caveat) == ("depression_amplitude" not in changes)


def test_zero_amplitudes_disable_plasticity():
    tissue = load_tissue({"potentiation_amplitude": 0})
    assert not tissue.is_plastic
    assert tissue.caveats == ("The corticospinal synapses are fixed.",)
    assert load_tissue({"potentiation_amplitude": 0, "depression_amplitude": 1e-6}).is_plastic


@pytest.mark.parametrize("key", ["potentiation_amplitude", "depression_amplitude"])
@pytest.mark.parametrize("value", [-1e-6, 1])
def test_amplitude_out_of_range_is_rejected(key, value):
    with pytest.raises(SettingError, match=key):
        load_tissue({key: value})


@pytest.mark.parametrize(
    ("changes", "expected_uv"),
    [({"epsp": "300 uV"}, 1500), ({"epsp": "300 uV", "interneuron_epsp": "750 uV"}, 750)],
)
def test_interneuron_epsp_scales_with_epsp_only_when_unset(changes, expected_uv):
    weights_v = build_network(changes)["tract_interneurons"].w_[:]
    assert weights_v.mean() * PSP_PEAK * 1e6 == pytest.approx(expected_uv, rel=0.05)
