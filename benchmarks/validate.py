"""Run the validation that is too slow for the tests; see docs/validation/README.md.

    python benchmarks/validate.py OUT [PART ...]

Each part's tables are printed and written to OUT/PART.md. Its sweeps are also stored under OUT, so
a second call simulates only the missing runs; empty OUT after changing a model. The exit code is 1
if a part fails.
"""

import argparse
import os
import subprocess
import sys
import time
from importlib.util import find_spec
from pathlib import Path

# A script in this directory and its arguments, in which OUT is the part's output directory.
PARTS = {
    "engine": ["conformance.py"],
    "three-column": ["validate_three_column.py", "OUT"],
    "triggers": ["ideal_triggers.py"],
    "corticospinal": ["validate_corticospinal.py", "OUT"],
    "wrist": ["validate_wrist.py", "--keep", "OUT"],
    "controllers": ["validate_controllers.py", "OUT"],
    "decoders": ["decoders.py", "accuracy", "labels", "mixtures", "loop"],
    "kills": ["kills.py"],
}
# These parts pass or fail. The others print tables to compare with docs/validation/.
PASS_FAIL_PARTS = ("engine", "three-column", "controllers", "kills")


def run_part(part: str, out: Path) -> str:
    if part == "decoders" and "NEUROCHIP_DATA" not in os.environ:
        return "skipped: NEUROCHIP_DATA is not set"
    if part == "decoders" and not all(
        map(find_spec, ["Neural_Decoding", "xgboost", "statsmodels"])
    ):
        return "skipped: pip install Neural-Decoding xgboost statsmodels"
    script, *arguments = PARTS[part]
    arguments = [str(out / part) if argument == "OUT" else argument for argument in arguments]
    command = [sys.executable, "-u", "-Xutf8", str(Path(__file__).with_name(script)), *arguments]
    with (
        (out / f"{part}.md").open("w", encoding="utf-8") as log,
        subprocess.Popen(command, stdout=subprocess.PIPE, encoding="utf-8") as process,
    ):
        for line in process.stdout:
            print(line, end="", flush=True)
            log.write(line)
    if process.returncode:
        return "FAILED"
    return "passed" if part in PASS_FAIL_PARTS else f"ran: compare {part}.md with the manual"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("out", type=Path)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(PARTS)}; all by default")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"there is no part {min(unknown)}; choose from {', '.join(PARTS)}")
    options.out.mkdir(parents=True, exist_ok=True)
    rows = []
    for part in options.parts or PARTS:
        print(f"\n# {part}\n", flush=True)
        start_s = time.perf_counter()
        rows.append((part, run_part(part, options.out), (time.perf_counter() - start_s) / 60))
    print("\n| Part | Outcome | Minutes |\n|---|---|---:|")
    for part, outcome, minutes in rows:
        print(f"| {part} | {outcome} | {minutes:.1f} |")
    return int(any(outcome == "FAILED" for _, outcome, _ in rows))


if __name__ == "__main__":
    sys.exit(main())
