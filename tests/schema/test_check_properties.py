"""Every protocol that `check` accepts runs to completion and writes a report."""

import shutil

import pytest
from random_protocols import ProtocolDraw

import neurochip
from neurochip.measures.run_analysis import NON_FINITE_REASON
from neurochip.protocol.check import describe_protocol
from neurochip.schema.parser import parse_protocol

DRAW_COUNT = 200


@pytest.mark.filterwarnings("ignore::neurochip.schema.protocol_warning.ProtocolWarning")
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_accepted_protocol_runs_and_writes_report(tmp_path):
    reported_seeds, failures = [], {}
    for seed in range(DRAW_COUNT):
        try:
            protocol = parse_protocol(ProtocolDraw(seed).document)
            describe_protocol(protocol, seed=seed)
        except neurochip.NeurochipError:
            continue
        output_directory = tmp_path / str(seed)
        try:
            result = neurochip.run(protocol, out=output_directory, seed=seed)
        except Exception as error:
            failures[seed] = repr(error)
            continue
        assert result.simulated_s > 0
        assert NON_FINITE_REASON not in (output_directory / "report.html").read_text("utf-8"), seed
        reported_seeds.append(seed)
        shutil.rmtree(output_directory)
    assert failures == {}
    assert len(reported_seeds) >= 0.45 * DRAW_COUNT
