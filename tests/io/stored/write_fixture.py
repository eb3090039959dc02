"""Write format-N.zip for the installed format: short runs of the protocols in format-1.zip.

Never replace an archive of a released format.
"""

import shutil
import tempfile
import time
from pathlib import Path

import neurochip
from neurochip.experiment.recording_loop import record_run
from neurochip.io.recording_header import FORMAT_VERSION
from neurochip.protocol.run_results import write_run_results
from neurochip.schema.parser import parse_protocol

DIRECTORY = Path(__file__).parent
GAIN_EDIT = {"at": "3 s", "set": {"step": "0.78 uV"}}

with tempfile.TemporaryDirectory() as source, tempfile.TemporaryDirectory() as target:
    shutil.unpack_archive(DIRECTORY / "format-1.zip", source)
    for path in Path(source).iterdir():
        document = neurochip.Recording(path).about["protocol"]
        if path.name == "spike-triggered":
            document["edits"].append(GAIN_EDIT)
            document["chip"]["profile"] = "generic"
        (out := Path(target, path.name)).mkdir()
        record_run(neurochip.Experiment(parse_protocol(document)), out)
        write_run_results(out, time.perf_counter(), 0, None)
        for name in ("report.html", "recording/lock"):
            (out / name).unlink(missing_ok=True)
    shutil.make_archive(str(DIRECTORY / f"format-{FORMAT_VERSION}"), "zip", target)
