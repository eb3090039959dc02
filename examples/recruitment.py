"""Plot recruitment against electrode kind, current, distance and pulse width."""

import matplotlib.pyplot as plt
import numpy as np

from neurochip.common.population import CORTEX, SPINAL_CORD, Cells, Muscle, place_column
from neurochip.electrodes import Electrode, Electrodes, Pulse, render

cortex, cord = np.arange(10_000), np.arange(10_000, 10_120)
sizes = np.geomspace(1, 100, len(cord))
cells = Cells(
    positions_um=np.vstack([place_column(len(cortex), seed=0), place_column(len(cord), seed=1)]),
    populations={"cortex": cortex, "cord": cord},
    region=np.repeat([CORTEX, SPINAL_CORD], [len(cortex), len(cord)]),
    excitation_v=np.full(len(cortex) + len(cord), 0.015),
    field_gain=np.zeros(len(cortex) + len(cord)),
    muscles={"flexor": Muscle(cord, sizes, delay_ms=4)},
)
stimulators = {
    "intracortical": Electrode(stimulate="intracortical", population="cortex"),
    "cortical-surface": Electrode(stimulate="cortical-surface", population="cortex"),
    "deep": Electrode(stimulate="deep", population="cortex", z_um=1000),
    "intraspinal": Electrode(stimulate="intraspinal", population="cord"),
    "intramuscular": Electrode(stimulate="intramuscular", muscle="flexor"),
}
emg = Electrode(record="emg", muscle="flexor", x_um=3000)
electrodes = Electrodes(stimulators | {"emg": emg}, cells)

figure, ((curves, spread), (duration, m_waves)) = plt.subplots(
    2, 2, figsize=(10, 7), layout="constrained"
)
widths_ms = np.geomspace(0.02, 2, 50)
for name, electrode in stimulators.items():
    reachable = cortex if electrode.population == "cortex" else cord
    thresholds_ua = np.sort(1 / electrodes.recruitment(name, current_ua=1)[reachable])
    allowed = thresholds_ua * 0.2 <= electrode.stimulation.max_charge_nc
    percent = 100 * np.arange(1, len(reachable) + 1) / len(reachable)
    (line,) = curves.semilogx(thresholds_ua[allowed], percent[allowed], label=name)
    curves.semilogx(thresholds_ua[~allowed], percent[~allowed], ":", color=line.get_color())
    duration.loglog(widths_ms, [1 / electrodes.recruitment(name, 1, ms).max() for ms in widths_ms])
curves.set(xlabel="Current at 0.2 ms (µA)", ylabel="Cells or motor units fired from rest (%)")
curves.set_title("Recruitment; dotted beyond the charge limit")
figure.legend(loc="outside upper center", ncols=len(stimulators), frameon=False)
duration.set(xlabel="Pulse width (ms)", ylabel="Lowest threshold (µA)", title="Strength-duration")

offsets_um = cells.positions_um[cortex] - electrodes.position_um("intracortical")
section = abs(offsets_um[:, 1]) < 50
strength = electrodes.recruitment("intracortical", current_ua=40)[cortex][section]
dots = spread.scatter(*offsets_um[section][:, ::2].T, c=strength, s=14, vmin=0, vmax=1)
figure.colorbar(dots, extend="max", label="Depolarisation / threshold")
spread.set(xlabel="x (µm)", ylabel="z (µm)", title="Intracortical, 40 µA", aspect="equal")

for current_ua, shade in [(1000, "0.75"), (2500, "0.5"), (6000, "0")]:
    emg_uv = render(electrodes, 0.05, pulses=[Pulse(0.002, "intramuscular", current_ua)])
    time_ms = np.arange(len(emg_uv)) / 20 - 2
    m_waves.plot(time_ms, emg_uv / 1000, color=shade, label=f"{current_ua / 1000:g} mA")
m_waves.set(xlabel="After the pulse (ms)", ylabel="EMG (mV)", xlim=(-2, 18), ylim=(-6.4, 6.4))
m_waves.set_title("Intramuscular: artifact and M-wave")
m_waves.legend()
figure.savefig("recruitment.png", dpi=120)
print("Wrote recruitment.png")
