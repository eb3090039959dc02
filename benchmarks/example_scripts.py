"""Runs Brian2 scripts, as their authors wrote them, on the `neurochip` device.

    python benchmarks/example_scripts.py DIRECTORY_OR_SCRIPT ...

Brian2's source distribution has about a hundred in `examples/`. Each script runs up to its first
`run`, which is cut to 1,000 steps. If that draws no random number, Brian2's own runtime makes the
same steps from the same state, and every variable and monitor is compared.
"""

import os
import runpy
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any, NoReturn

STEPS = 1000
TOLERANCE = 1e-6  # of a variable's largest value
TIMEOUT_S = 600


def exit_with_outcome(outcome: str, detail: Any = "") -> NoReturn:
    print(f"\n{outcome}|{' '.join(str(detail).split())[:200]}", flush=True)
    os._exit(0)  # bypasses the script's exception handlers


def run_script(script: str) -> NoReturn:
    import brian2 as b2
    import numpy as np
    from brian2.core.namespace import get_local_namespace

    from neurochip.common.errors import UnsupportedError
    from neurochip.engine.frontend import brian

    b2.set_device("neurochip")
    device = b2.get_device()
    compiled_run = device.network_run

    def read_state(network: b2.Network) -> dict[str, np.ndarray]:
        return {
            f"{item.name}.{name}": variable.get_value().astype(float)
            for item in network.sorted_objects
            for name, variable in brian.get_owned_variables(item).items()
            if not name.startswith("_")
        }

    def compare_runs(
        network: b2.Network, duration: Any, *_: Any, level: int = 0, **options: Any
    ) -> None:
        namespace = options.get("namespace") or get_local_namespace(level=level + 2)
        duration = min(duration, STEPS * brian.list_clocks(network)[0].dt)
        b2.Network.store(network)  # MagicNetwork.store would collect the objects again
        objects = set(network.objects)
        compiled_run(network, duration, namespace=namespace)
        if duration == 0:
            return
        if device.compiled_ticks == 0:
            exit_with_outcome("failed", "the compiled step never ran")
        if "stream_" in device.source:
            exit_with_outcome("ran, with random numbers")
        network.objects.update(objects)  # MagicNetwork clears them after each run
        actual_state = read_state(network)
        b2.Network.restore(network)
        b2.Network.run.original_function(network, duration, namespace=namespace)
        network.objects.update(objects)
        for name, expected in read_state(network).items():
            tolerance = TOLERANCE * np.nanmax(np.abs(expected), initial=0)
            if actual_state[name].shape != expected.shape or not np.allclose(
                actual_state[name], expected, rtol=0, atol=tolerance, equal_nan=True
            ):
                exit_with_outcome("differs", name)
        exit_with_outcome("same as Brian2")

    device.network_run = compare_runs
    b2.set_device = lambda *arguments, **options: None  # a script may choose C++ for itself
    sys.argv, sys.path[0] = [script], str(Path(script).parent)
    try:
        runpy.run_path(script, run_name="__main__")
    except UnsupportedError as error:
        exit_with_outcome("refused", str(error).split(". ")[0])
    except Exception as error:
        exit_with_outcome("failed", f"{type(error).__name__}: {error.__cause__ or error}")
    exit_with_outcome("has no run")


def main(paths: list[Path]) -> None:
    scripts = [
        script_path for path in paths for script_path in sorted(path.rglob("*.py")) or [path]
    ]
    counts: Counter[str] = Counter()
    print("| Script | Outcome | Detail |\n|---|---|---|")
    for script in scripts:
        with tempfile.TemporaryDirectory() as directory:
            process = subprocess.run(
                [sys.executable, __file__, "--one", script.resolve()],
                cwd=directory,
                env=os.environ | {"MPLBACKEND": "Agg"},
                capture_output=True,
                text=True,
                timeout=TIMEOUT_S,
            )
        line = (
            f"failed|exit {process.returncode}"
            if process.returncode
            else process.stdout.splitlines()[-1]
        )
        outcome, _, detail = line.partition("|")
        counts[outcome] += 1
        print(f"| {script.name} | {outcome} | {detail} |", flush=True)
    print("", *(f"{outcome}: {count}" for outcome, count in counts.most_common()), sep="\n")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--one"]:
        run_script(sys.argv[2])
    main([Path(argument) for argument in sys.argv[1:]])
