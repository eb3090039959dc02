"""Uses an installed neurochip as a new user would: run, compare and live, in the present folder."""

import json
import os
import shutil
import subprocess
import time
from pathlib import Path

import numpy as np

import neurochip


def command(*arguments: str) -> None:
    done = subprocess.run(["neurochip", *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "warning" not in done.stderr.lower(), done.stderr


assert "site-packages" in neurochip.__file__
assert not any(map(shutil.which, ["cc", "gcc", "g++", "clang", "cl"]))

command("run", "quick-conditioning", "--out=run")
assert json.loads(Path("run/summary.json").read_text())["metrics"]["trigger_recall"] > 0.9

random = np.random.default_rng(1)
velocity = np.sin(np.arange(400)[:, None] / [7, 11])
counts = random.poisson(np.exp(velocity @ random.normal(0, 0.5, (2, 20))))
np.savez("reach.npz", counts=counts, velocity=velocity)
command("compare", "decoders", "reach.npz", "--decoder=wiener,rbf", "--out=decoders")
short = ["--controller=pi,td", "--seeds=1", "--set=bridge.duration=1min"]
command("compare", "controllers", *short, "--out=controllers")
for folder in ("run", "decoders", "controllers"):
    assert "<img" in Path(folder, "report.html").read_text("utf-8")

window = subprocess.Popen(
    ["neurochip", "live", "--out=live"],
    env=os.environ | {"QT_QPA_PLATFORM": "offscreen", "XDG_CONFIG_HOME": os.getcwd()},
)
try:
    deadline_s = time.monotonic() + 300
    while not (
        Path("live/recording/header.json").exists() and neurochip.Recording("live").duration_s > 2
    ):
        assert window.poll() is None
        assert time.monotonic() < deadline_s
        time.sleep(0.5)
finally:
    window.terminate()
assert window.wait(60) == 0
assert Path("live/script.toml").exists()
print("run, compare and live work")
