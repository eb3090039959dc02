"""The wall time and the peak memory of a Python program."""

import contextlib
import sys
import time
from subprocess import DEVNULL

import psutil


def measure_process(arguments: list[str], python: str = sys.executable) -> tuple[float, float]:
    """Return the wall time in s, and the peak resident memory in MB including child processes."""
    started_s, peak_bytes = time.perf_counter(), 0
    process = psutil.Popen([python, *arguments], stdout=DEVNULL)
    processes, poll_count = [process], 0
    while process.poll() is None:
        with contextlib.suppress(psutil.NoSuchProcess):
            if (poll_count := poll_count + 1) % 20 == 0:  # finding children costs milliseconds
                processes = [process, *process.children(recursive=True)]
            peak_bytes = max(peak_bytes, sum(member.memory_info().rss for member in processes))
        time.sleep(0.01)
    if process.returncode:
        sys.exit(f"python {' '.join(arguments)} failed")
    return time.perf_counter() - started_s, peak_bytes / 1e6
