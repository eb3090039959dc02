"""Writes a small builder and its protocol, with statements that each test supplies."""

import signal
import textwrap

import pytest

import neurochip

BUILDER = """\
import brian2 as b2
import numpy as np
from brian2 import ms, mV
{header}

def build(seed, level=1):
    drive, extra_objects = 30 * mV, []
{before}
    cells = b2.NeuronGroup(
        4, "dv/dt = ({drive} - v) / (10*ms) : volt", threshold="v > 20*mV", reset="v = 0*mV",
        method="euler", name="cells",
    )
{after}
    return b2.Network(cells, extra_objects)
"""
PROTOCOL = """\
tissue = { builder = "network.py:build", arguments = { level = 1 } }
electrodes.wire = { record = "single-unit", population = "cells", cell = 0 }
chip.events.spike = { input = "wire", threshold = "-50 uV" }
phases.all = { duration = "1 s", stimuli = [] }
"""


def write_builder(directory, before="", after="", header="", drive="drive"):
    """Return the protocol's path. `before` and `after` surround the creation of `cells`."""
    before, after = (textwrap.indent(code, "    ") for code in (before, after))
    source = BUILDER.format(before=before, after=after, header=header, drive=drive)
    (directory / "network.py").write_text(source)
    (directory / "protocol.toml").write_text(PROTOCOL)
    return directory / "protocol.toml"


def run_interrupted(protocol, out):
    def interrupt_run(description, completed_s, total_s):
        if completed_s > 0:
            signal.raise_signal(signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        neurochip.run(protocol, out=out, on_progress=interrupt_run)


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}
