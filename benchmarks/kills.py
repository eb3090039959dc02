"""Kills runs at random moments, and checks what each kill leaves and what resuming gives.

python benchmarks/kills.py [PROTOCOL] [--kills 50] [--set KEY=VALUE]...

Each run is killed and resumed until it finishes, and must then equal an uninterrupted run.
Checkpoints are written as often as possible, so that some kills interrupt one.
"""

import argparse
import multiprocessing
import random
import sys
import tempfile
import time
from pathlib import Path

import neurochip
from neurochip.experiment import recording_loop
from neurochip.schema.loader import parse_changes

MAX_KILL_DELAY_S = 1.0
MAX_LOST_WALL_S = 2.0


def run_or_resume(protocol, out, reached_s) -> None:
    def on_progress(stage: str, done_s: float, total_s: float) -> None:
        reached_s.value = done_s

    recording_loop.CHECKPOINT_WALL_S = 0.0
    if out.exists():
        neurochip.resume(out, on_progress=on_progress)
    else:
        neurochip.run(protocol, out=out, on_progress=on_progress)


def read_streams(out: Path) -> dict[str, bytes]:
    files = (out / "recording").glob("*.bin")
    return {file.stem: file.read_bytes() for file in files if file.stem != "progress"}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("protocol", nargs="?", default="spike-triggered")
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--set", action="append", default=[])
    options, generator = parser.parse_args(), random.Random(1)
    protocol = neurochip.load_protocol(options.protocol, parse_changes(options.set))
    kill_count = run_count = mismatch_count = 0
    lost_wall_s = 0.0
    with tempfile.TemporaryDirectory() as directory:
        uninterrupted = neurochip.run(protocol, out=Path(directory) / "unbroken")
        while kill_count < options.kills:
            out, run_count = Path(directory) / str(run_count), run_count + 1
            while not (out / "summary.json").exists():
                reached_s = multiprocessing.Value("d", 0.0, lock=False)
                child = multiprocessing.Process(
                    target=run_or_resume, args=(protocol, out, reached_s)
                )
                child.start()
                while child.is_alive() and not reached_s.value:
                    time.sleep(0.01)
                is_nearly_done = (
                    reached_s.value == protocol.duration_s or kill_count >= options.kills
                )
                child.join(None if is_nearly_done else generator.uniform(0, MAX_KILL_DELAY_S))
                if child.exitcode:
                    sys.exit(f"A run failed by itself after {kill_count} kills.")
                if child.is_alive():
                    killed_s = time.time()
                    child.kill()
                    child.join()
                    kill_count += 1
                    if neurochip.Recording(out).duration_s < protocol.duration_s:
                        stored_s = (out / "recording" / "progress.bin").stat().st_mtime
                        lost_wall_s = max(lost_wall_s, killed_s - stored_s)
            mismatch_count += read_streams(out) != read_streams(uninterrupted.out)
    print(f"{kill_count} kills in {run_count} runs; {mismatch_count} differ from the reference.")
    print(f"A kill lost {lost_wall_s:.2f} s of wall time at most.")
    return bool(mismatch_count or lost_wall_s > MAX_LOST_WALL_S)


if __name__ == "__main__":
    sys.exit(main())
