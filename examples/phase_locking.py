"""Lock pulses to four phases of a 20 Hz rhythm, and plot the phase error against noise."""

import numpy as np
from scipy import stats

from firmware_sim import Chip, ChipSettings, EventChannel, Stimulus, calibrate
from neurochip.report.page import COLOURS, new_figure

RATE_HZ, RHYTHM_HZ, PEAK_UV = 20_000, 20, 100
PHASES_DEG = (0, 90, 180, 270)
NOISES_UV = (10, 30, 100, 200, 400, 800)

time_s = np.arange(30 * RATE_HZ) / RATE_HZ
rhythm_uv = PEAK_UV * np.sin(2 * np.pi * RHYTHM_HZ * time_s)
noise = np.random.default_rng(1).normal(size=len(time_s))


def measure_pulse_phases_deg(target_deg, noise_uv):
    """Return the rhythm's true phase at each pulse. The chip's only input is the noisy voltage."""
    settings = ChipSettings(
        inputs=("field",),
        events={"cycle": EventChannel(input="field", detect="phase", phase_deg=target_deg)},
        stimuli={"locked": Stimulus("cortex", current_ua=40, trigger="cycle")},
    )
    voltage_uv = rhythm_uv + noise_uv * noise
    pulses = Chip(calibrate(settings, voltage_uv[: 5 * RATE_HZ])).process(voltage_uv).pulses
    return 360 * (RHYTHM_HZ * time_s[pulses["sample"]] % 1)


figure, [[histogram, spread]] = new_figure(1, 2, height_in=3.4)
for axes in (histogram, spread):
    axes.set_prop_cycle(color=COLOURS)
print("Target (deg) | mean error, circular SD (deg) at each noise level:", NOISES_UV, "uV")
for target_deg in PHASES_DEG:
    phases_deg = [measure_pulse_phases_deg(target_deg, noise_uv) for noise_uv in NOISES_UV]
    errors = [stats.circmean(phases - target_deg, 180, -180) for phases in phases_deg]
    sds = [stats.circstd(phases, 360) for phases in phases_deg]
    print(f"{target_deg:3}", *(f"| {e:+5.1f} {sd:5.1f}" for e, sd in zip(errors, sds, strict=True)))
    histogram.hist(
        (phases_deg[2] + 45) % 360 - 45, np.arange(-45, 316, 2), label=f"{target_deg} deg"
    )
    spread.plot(NOISES_UV, sds, "o-")
histogram.set(xlabel="True phase at the pulse (deg)", ylabel="Pulses", xticks=PHASES_DEG)
histogram.set_title(f"A rhythm of {PEAK_UV} uV in {NOISES_UV[2]} uV of white noise")
spread.set(xlabel="White noise (uV rms)", ylabel="Circular SD (deg)", xscale="log", ylim=(0, None))
figure.legend(title="Target", loc="outside right upper", frameon=False)
figure.savefig("phase_locking.png", dpi=120)
print("Wrote phase_locking.png")
