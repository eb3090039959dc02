"""Time each feature through the command line, Python and the dashboard, with peak memory.

python benchmarks/every_path.py [FEATURE ...] [--large 10]

The small input is a tenth of the typical size, and the large one ten times it. The times of the
command and the dashboard include start-up; the Python time is that of a later call in one process.
Growth is the ratio of the Python times for the large and the typical input, divided by the ratio of
their sizes, so 1 is linear. The dashboard is drawn off screen.
"""

import argparse
import os
import shutil
import tempfile
import time
from pathlib import Path

from support.every_path_jobs import FEATURES, Job
from support.timing import measure_process

SMALL = 0.1
COMMAND = ["-m", "neurochip"]
WINDOW = [str(Path(__file__).resolve().parent / "support" / "every_path_window.py")]


def reset_output(job: Job) -> None:
    shutil.rmtree("out", ignore_errors=True)
    Path("out.nwb").unlink(missing_ok=True)
    job.prepare()


def time_python_call(job: Job) -> float:
    reset_output(job)
    started_s = time.perf_counter()
    job.call()
    return time.perf_counter() - started_s


def time_process(job: Job, program: list[str], arguments: list[str] | None) -> str:
    if arguments is None:
        return ""
    reset_output(job)
    wall_s, peak_mb = measure_process([*program, *arguments])
    return f"{wall_s:.1f} s, {peak_mb:,.0f} MB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("features", nargs="*", metavar="FEATURE", help=", ".join(FEATURES))
    parser.add_argument("--large", type=float, default=10)
    options = parser.parse_args()
    os.environ["QT_QPA_PLATFORM"] = "offscreen"
    print("| Feature | Input | Command | Dashboard | Python | Growth |")
    print("|---|---|---:|---:|---:|---:|")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory:
        os.chdir(directory)
        for name in options.features or FEATURES:
            unit, create_job = FEATURES[name]
            time_python_call(create_job(SMALL))  # imports and compiles
            typical_s = time_python_call(create_job(1))
            for scale in (SMALL, options.large):
                job, is_small = create_job(scale), scale == SMALL
                cells = [
                    name if is_small else "",
                    f"{job.size:,g} {unit if is_small else ''}".strip(),
                    time_process(job, COMMAND, job.command),
                    time_process(job, WINDOW, job.window),
                    f"{(python_s := time_python_call(job)):.1f} s",
                    "" if is_small else f"{python_s / typical_s / scale:.2f}",
                ]
                print("| " + " | ".join(cells) + " |", flush=True)


if __name__ == "__main__":
    main()
