"""The jobs that every_path.py times. `scale` multiplies each job's typical input size."""

import contextlib
import shutil
import signal
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import NamedTuple

import gymnasium
import numpy as np
import tomli_w

import neurochip
from neurochip.common.errors import RunInterrupted
from neurochip.io.voltage import open_voltage
from neurochip.protocol.check import describe_protocol
from neurochip.protocol.compare_decoders import compare_decoders
from neurochip.protocol.detect import detect
from neurochip.protocol.sta import analyse_files
from neurochip.report import sta as sta_report
from neurochip.schema.loader import read_document

CUSTOM_NETWORK = Path(__file__).resolve().parents[1] / "dashboard.toml"


class Job(NamedTuple):
    """One task in each interface. Its output is named `out` or `out.nwb`."""

    size: float
    call: Callable[[], object]
    command: list[str] | None = None
    window: list[str] | None = None
    prepare: Callable[[], object] = lambda: None


FEATURES: dict[str, tuple[str, Callable[[float], Job]]] = {}


def register_feature(unit: str):
    """Return a decorator that adds `create_NAME_job` to `FEATURES` as NAME."""
    return lambda create: FEATURES.setdefault(create.__name__.split("_")[1], (unit, create))[1]


def build_duration_changes(phase_s: float) -> dict[str, str]:
    return {f"{p}.duration": f"{phase_s:g}s" for p in ("settle", "before", "condition", "after")}


def format_set_options(changes: dict[str, str]) -> list[str]:
    return [f"--set={key}={value}" for key, value in changes.items()]


def create_protocol_job(size: float, source: str, changes: dict[str, str]) -> Job:
    return Job(
        size,
        lambda: neurochip.run(neurochip.load_protocol(source, changes), out="out"),
        ["run", source, *format_set_options(changes), "--out=out"],
        [source, *(f"{key}={value}" for key, value in changes.items())],
    )


def write_protocol(document: dict) -> str:
    Path("protocol.toml").write_text(tomli_w.dumps(document), "utf-8")
    return "protocol.toml"


def write_edited_protocol(count: int) -> str:
    changes = [
        {"at": f"{50 + 50 * k / count:.4f} s", "set": {"conditioning.delay": f"{5 + k % 20} ms"}}
        for k in range(count)
    ]
    return write_protocol(read_document("spike-triggered") | {"edits": changes})


@cache
def create_interrupted_run(scale: float) -> Path:
    """Return the directory of a run that received SIGINT at about 90 % of its duration."""

    def send_interrupt(stage: str, done_s: float, total_s: float) -> None:
        if done_s >= 0.9 * total_s - 60:
            signal.raise_signal(signal.SIGINT)

    protocol = neurochip.load_protocol("spike-triggered", build_duration_changes(500 * scale))
    with contextlib.suppress(RunInterrupted):
        neurochip.run(protocol, out=f"stopped-{scale}", on_progress=send_interrupt)
    return Path(f"stopped-{scale}")


@cache
def create_finished_run(scale: float) -> str:
    return str(neurochip.resume(shutil.copytree(create_interrupted_run(scale), f"run-{scale}")).out)


@register_feature("simulated s")
def create_run_job(scale: float) -> Job:
    return create_protocol_job(2000 * scale, "spike-triggered", build_duration_changes(500 * scale))


@register_feature("cells of your own network, for 10 s")
def create_cells_job(scale: float) -> Job:
    count = round(2000 * scale)
    changes = {"arguments.n": str(count), "arguments.fan_out": "100", "condition.duration": "6s"}
    return create_protocol_job(count, str(CUSTOM_NETWORK), changes)


@register_feature("channels, for 10 s")
def create_channels_job(scale: float) -> Job:
    count = round(32 * scale)
    changes = {"array.contacts": str(count), "condition.duration": "6s"}
    return create_protocol_job(count, str(CUSTOM_NETWORK), changes)


@register_feature("phases of 2 s")
def create_phases_job(scale: float) -> Job:
    document, count = read_document("spike-triggered"), round(30 * scale)
    test, condition = (document["phases"][name] for name in ("before", "condition"))
    document["phases"] = {"settle": {"duration": "10 s", "stimuli": []}} | {
        f"p{k}": (condition if k % 2 else test) | {"duration": "2 s"} for k in range(count | 1)
    }
    document["timetables"] = {
        name: {"period": "1 s", "at": [f"0.{k + 2} s"]}
        for k, name in enumerate(document["timetables"])
    }
    return create_protocol_job(count, write_protocol(document), {})


@register_feature("edits in 100 s")
def create_edits_job(scale: float) -> Job:
    return create_protocol_job(
        100 * scale, write_edited_protocol(round(100 * scale)), build_duration_changes(25)
    )


@register_feature("edits")
def create_check_job(scale: float) -> Job:
    source = write_edited_protocol(round(100 * scale))
    return Job(
        100 * scale, lambda: describe_protocol(neurochip.load_protocol(source)), ["check", source]
    )


@register_feature("simulated s of the wrist task")
def create_task_job(scale: float) -> Job:
    return create_protocol_job(
        600 * scale, "fes-two-cells", {"bridge.duration": f"{600 * scale:g}s"}
    )


@register_feature("simulated s, stopped near the end")
def create_resume_job(scale: float) -> Job:
    return Job(
        2000 * scale,
        lambda: neurochip.resume("out"),
        ["resume", "out"],
        prepare=lambda: shutil.copytree(create_interrupted_run(scale), "out"),
    )


@register_feature("simulated s")
def create_report_job(scale: float) -> Job:
    directory = create_finished_run(scale)
    return Job(
        2000 * scale, lambda: neurochip.analyse(directory), ["report", directory], [directory]
    )


def create_export_job(scale: float, target: str) -> Job:
    directory = create_finished_run(scale)
    return Job(
        2000 * scale, lambda: neurochip.export(directory, target), ["export", directory, target]
    )


@register_feature("simulated s")
def create_nwb_job(scale: float) -> Job:
    return create_export_job(scale, "out.nwb")


@register_feature("simulated s")
def create_csv_job(scale: float) -> Job:
    return create_export_job(scale, "out")


@register_feature("simulated s")
def create_neo_job(scale: float) -> Job:
    directory = create_finished_run(scale)
    return Job(2000 * scale, lambda: neurochip.to_neo(directory, ground_truth=True))


@register_feature("short runs")
def create_sweep_job(scale: float) -> Job:
    seeds, changes = round(10 * scale), build_duration_changes(10)
    return Job(
        seeds,
        lambda: neurochip.sweep("spike-triggered", changes=changes, seeds=seeds, out="out"),
        ["sweep", "spike-triggered", *format_set_options(changes), f"--seeds={seeds}", "--out=out"],
    )


@register_feature("simulated s, for two")
def create_controllers_job(scale: float) -> Job:
    changes = {"bridge.duration": f"{600 * scale:g}s"}
    return Job(
        600 * scale,
        lambda: neurochip.compare_controllers(
            "adaptive-fes", ["pi", "td"], seeds=1, changes=changes, out="out"
        ),
        [
            "compare",
            "controllers",
            *format_set_options(changes),
            "--controller=pi,td",
            "--seeds=1",
            "--out=out",
        ],
    )


@register_feature("simulated s")
def create_gym_job(scale: float) -> Job:
    def run_episode() -> None:
        changes = {"bridge.duration": f"{600 * scale:g}s"}
        environment = gymnasium.make("neurochip.environment:Neurochip-v0", changes=changes)
        environment.reset(seed=1)
        environment.action_space.seed(1)
        while not environment.step(environment.action_space.sample())[3]:
            pass

    return Job(600 * scale, run_episode)


@register_feature("s of 32 channels")
def create_detection_job(scale: float) -> Job:
    random, seconds = np.random.default_rng(0), round(60 * scale)
    with open("raw.dat", "wb") as file:
        for _ in range(seconds):
            steps = random.normal(0, 40, (30_000, 32))
            steps[random.integers(0, 29_000, 10)[:, None] + np.arange(8)] -= 500
            steps.astype(np.int16).tofile(file)
    layout = ["--channels=32", "--rate=30kHz", "--gain=0.195uV", "--signal=all"]
    return Job(
        seconds,
        lambda: detect(
            open_voltage("raw.dat", "all", channels=32, rate_hz=3e4, gain_uv=0.195), "out"
        ),
        ["detect", "raw.dat", *layout, "--out=out"],
    )


@register_feature("spikes")
def create_sta_job(scale: float) -> Job:
    random, seconds = np.random.default_rng(0), round(600 * scale)
    np.save("emg.npy", random.standard_normal(4000 * seconds, np.float32))
    times_s = np.sort(random.uniform(1, seconds - 1, 20 * seconds))
    np.savetxt("spikes.csv", times_s, "%.6f", header="time_s", comments="")
    return Job(
        len(times_s),
        lambda: sta_report.write_results(
            analyse_files("spikes.csv", "emg.npy", rate_hz=4e3), "out"
        ),
        ["sta", "spikes.csv", "emg.npy", "--rate=4kHz", "--out=out"],
    )


@register_feature("bins of 40 units")
def create_decoders_job(scale: float) -> Job:
    random, bins = np.random.default_rng(0), round(5000 * scale)
    velocity = np.sin(np.arange(bins)[:, None] / [7, 11])
    counts = random.poisson(np.exp(velocity @ random.normal(0, 0.5, (2, 40))))
    np.savez("reach.npz", counts=counts, velocity=velocity)
    return Job(
        bins,
        lambda: compare_decoders(counts, velocity).write_results("reach", "out"),
        ["compare", "decoders", "reach.npz", "--out=out"],
    )
