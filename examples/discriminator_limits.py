"""How the chip fails: with no blanking, in rising noise, and as the electrode drifts.

python examples/discriminator_limits.py [FIGURE.png]
"""

import sys
import tempfile

import numpy as np

import neurochip
from neurochip.io.recording import Span
from neurochip.measures.run_analysis import RunAnalysis
from neurochip.report.page import house_style, new_figure

# A plain threshold. Two tight windows would reject most artifacts even with no blanking.
NO_WINDOWS = {"spike.threshold": "-70 uV"}
NO_BLANKING = {"fast_settle": "0 ms", "suppression": "0 ms"}
NOISES_UV = [8, 16, 24, 32, 40, 48, 56, 64, 80, 96]
DRIFT_UM_PER_S = 0.07


def run_conditioning(directory: str, changes: dict[str, str], seconds: int):
    """Return a run of 10 s of calibration and `seconds` of closed-loop stimulation."""
    short = {"before.duration": "1 ms", "after.duration": "1 ms", "settle.duration": "10 s"}
    changes = short | {"condition.duration": f"{seconds} s"} | changes
    protocol = neurochip.load_protocol("spike-triggered", changes)
    return neurochip.run(protocol, out=tempfile.mkdtemp(dir=directory), report=False)


def draw_self_triggering(panel, directory: str) -> None:
    # With no dead time in the stimulator, each artifact can trigger the next pulse.
    no_dead_time = NO_WINDOWS | {"conditioning.dead_time": "0 ms"}
    for label, changes in [
        ("no blanking", no_dead_time | NO_BLANKING),
        ("default blanking", no_dead_time),
    ]:
        pulses_s = run_conditioning(directory, changes, 10).recording.pulses_s("conditioning")
        panel.step(pulses_s - 10, np.arange(1, len(pulses_s) + 1), where="post", label=label)
    panel.set(xlabel="Time (s)", ylabel="Pulses so far", title="The artifact triggers the chip")


def draw_noise(panel, directory: str) -> None:
    """Plot precision and recall against noise, with the levels calibrated at the default noise."""
    levels = run_conditioning(directory, {}, 1).recording.about["calibrated"]["spike"]
    fixed = {f"spike.{key}": levels[key] for key in ("threshold", "windows")}
    scores = []
    for noise_uv in NOISES_UV:
        metrics = run_conditioning(directory, fixed | {"unit.noise": f"{noise_uv} uV"}, 40).metrics
        scores.append([metrics["trigger_precision"], metrics["trigger_recall"]])
    panel.plot(NOISES_UV, scores, "o-", label=["precision", "recall"])
    panel.set(xlabel="Noise (uV rms)", ylim=(0, 1.03), title="Noise rises")


def draw_drift(panel, directory: str) -> None:
    """Plot precision and recall as the tip drifts, with windows and with a low threshold alone."""
    drift, starts_s = {"unit.drift": f"{DRIFT_UM_PER_S} um/s"}, np.arange(10, 610, 30)
    for name, levels, style in [
        ("windows", {}, "o-"),
        ("plain", {"spike.threshold": "-45 uV"}, "--"),
    ]:
        recording = run_conditioning(directory, drift | levels, 600).recording
        score = RunAnalysis(recording).scores["spike"]
        scores = [score.precision_and_recall([Span(start, start + 30)]) for start in starts_s]
        panel.set_prop_cycle(None)
        labels = [f"precision, {name}", f"recall, {name}"]
        panel.plot((starts_s + 15) * DRIFT_UM_PER_S, scores, style, ms=4, label=labels)
    panel.set(xlabel="Drift away from the cell (um)", ylim=(0, 1.03), title="The tip drifts")


@house_style()
def main(path: str = "discriminator_limits.png") -> None:
    figure, axes = new_figure(1, 3, height_in=3.4)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory:
        for draw, panel in zip(
            (draw_self_triggering, draw_noise, draw_drift), axes[0], strict=True
        ):
            draw(panel, directory)
            panel.legend(loc="upper center", bbox_to_anchor=(0.5, -0.2), ncols=2)
    figure.savefig(path, dpi=120)


if __name__ == "__main__":
    main(*sys.argv[1:])
