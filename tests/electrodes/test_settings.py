import math
import subprocess
import sys

import numpy as np
import pytest

from neurochip.common.errors import SettingError
from neurochip.electrodes import Electrode, Electrodes, map_contacts_to_electrodes
from neurochip.electrodes.kinds import STIMULATION

UNIT = {"record": "single-unit", "population": "A"}


def test_settings_import_without_numba():
    code = "import sys, neurochip.electrodes; sys.exit('numba' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize(
    ("settings", "field"),
    [
        ({"population": "A"}, "record"),
        ({"record": "lfp", "population": "A"}, "record"),
        ({"record": "single-unit"}, "population"),
        ({"record": "emg"}, "muscle"),
        ({"record": "emg", "muscle": "m", "cell": 0}, "cell"),
        ({"record": "eeg", "cell": 0}, "cell"),
        ({"record": "eeg", "population": "A", "low_hz": 100}, "low_hz"),
        ({"record": "ecog", "stimulate": "intracortical", "population": "A"}, "stimulate"),
        ({"stimulate": "deep", "x_um": 0, "spread": "uniform"}, "spread"),
        ({"stimulate": "deep", "x_um": 0, "noise_uv": 3}, "noise_uv"),
        (UNIT | {"threshold_ua": 3}, "threshold_ua"),
        (UNIT | {"muscle": "m"}, "muscle"),
        (UNIT | {"noise_uv": -1}, "noise_uv"),
        (UNIT | {"x_um": math.nan}, "x_um"),
        (UNIT | {"cell": -1}, "cell"),
        (UNIT | {"pitch_um": 0}, "pitch_um"),
        (UNIT | {"contacts": 1025}, "contacts"),
    ],
)
def test_setting_error_names_field(settings, field):
    with pytest.raises(SettingError) as error:
        Electrode(**settings)
    assert error.value.field == field


@pytest.mark.parametrize(
    ("electrode", "message"),
    [
        (Electrode("ecog", population="C"), "electrodes.e.population = 'C'.*A, B, cord, all"),
        (Electrode("emg", muscle="biceps"), "electrodes.e.muscle.*flexor, extensor"),
        (Electrode(**UNIT, cell=80), "electrodes.e.cell = 80: A has cells 0 to 79"),
        (Electrode(**UNIT, cell=70, contacts=11), "each of the 11 contacts"),
        (Electrode("single-unit", population="all"), "both cortex and spinal cord"),
        (Electrode(stimulate="intraspinal", population="A"), "requires the spinal-cord"),
    ],
)
def test_placement_error_lists_choices(tissue, electrode, message):
    with pytest.raises(SettingError, match=message):
        Electrodes({"e": electrode}, tissue)


def test_channels_follow_requested_order(tissue):
    settings = {
        "stim": Electrode(stimulate="intracortical", population="B"),
        "grid": Electrode(**UNIT, contacts=2),
    }
    assert map_contacts_to_electrodes(settings) == {
        "stim": "stim",
        "grid.0": "grid",
        "grid.1": "grid",
    }
    electrodes = Electrodes(settings, tissue, ["grid.1", "grid.0"])
    assert [electrodes.get_contact_index(name) for name in ("grid.1", "grid.0", "stim")] == [
        0,
        1,
        2,
    ]
    with pytest.raises(SettingError, match=r"are grid\.0, grid\.1"):
        Electrodes(settings, tissue, ["stim"])
    with pytest.raises(SettingError, match="two contacts"):
        map_contacts_to_electrodes(settings | {"grid.1": Electrode(**UNIT)})


def test_contact_positions_match_settings(tissue):
    settings = {
        "grid": Electrode("multi-unit", x_um=50, z_um=900, contacts=4, pitch_um=100),
        "shank": Electrode("multi-unit", z_um=900, contacts=3, pitch_um=20, layout="shank"),
        "ecog": Electrode("ecog", population="B", y_um=300),
        "wires": Electrode("single-unit", population="B", cell=5, contacts=2),
    }
    electrodes = Electrodes(settings, tissue)
    get_position_um = electrodes.position_um
    grid = [[0, -50, 900], [100, -50, 900], [0, 50, 900], [100, 50, 900]]
    assert [get_position_um(f"grid.{k}").tolist() for k in range(4)] == grid
    assert [get_position_um(f"shank.{k}")[2] for k in range(3)] == [880, 900, 920]
    assert get_position_um("ecog") == pytest.approx([1000, 300, 0], abs=15)
    assert [electrodes.target(name) for name in ("wires.0", "wires.1", "ecog")] == [85, 86, None]
    assert np.linalg.norm(get_position_um("wires.1") - tissue.positions_um[86]) == pytest.approx(10)


def test_default_limits_allow_published_pulses_within_shannon_limit():
    assert Electrode(stimulate="intracortical", cell=0).stimulation.max_charge_nc >= 60 * 0.2
    assert Electrode(stimulate="deep", cell=0, area_um2=5.0).stimulation.area_um2 == 5
    for kind in STIMULATION.values():
        charge_uc, area_cm2 = kind.max_charge_nc / 1000, kind.area_um2 / 1e8
        assert math.log10(charge_uc**2 / area_cm2) <= (kind.max_shannon_k or math.inf)
