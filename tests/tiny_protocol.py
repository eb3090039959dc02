"""A closed loop of 4 s in a small corticospinal network, for tests that vary one setting."""

import tomllib

from neurochip.schema.parser import parse_protocol

TINY_TOML = """
calibration = "2 s"
tissue = { model = "corticospinal", cm_cells = 4 }
[electrodes]
unit = { record = "single-unit", population = "cortex", cell = 0 }
spinal = { stimulate = "intraspinal", population = "flexor-motoneurons" }
[chip]
events.spike = { input = "unit" }
stimuli.probe = { trigger = "spike", electrode = "spinal", delay = "15 ms", current = "25 uA" }
[phases]
first = { duration = "2 s", stimuli = [] }
second = { duration = "2 s", stimuli = ["probe"], role = "conditioning" }
"""
OPEN_LOOP = {"probe.trigger": "none", "probe.delay": "0 ms"}


def create_tiny_protocol(changes=None):
    return parse_protocol(tomllib.loads(TINY_TOML), changes)


def create_edits(at, changes):
    return {"edits": [{"at": at, "set": changes}]}


def record_protocol(protocol, output_directory, control=None):
    """Run `protocol` without writing a report, and return its recording."""
    from neurochip import Experiment, Recording
    from neurochip.experiment.recording_loop import record_run

    output_directory.mkdir(exist_ok=True)
    record_run(Experiment(protocol, control=control), output_directory)
    return Recording(output_directory)
