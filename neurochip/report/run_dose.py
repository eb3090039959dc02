"""The time, pulses and charge of each phase of a run."""

from neurochip.measures import dose
from neurochip.measures.run_analysis import RunAnalysis
from neurochip.report.content import ReportTable, Section

_COLUMNS = [f"{kind}_{name}" for kind in dose.PhaseDose._fields for name in dose.Dose._fields]


def create_sections(analysis: RunAnalysis) -> list[Section]:
    """Return the dose section, unless the protocol has neither a stimulus nor a time scale."""
    protocol, control = analysis.protocol, analysis.recording.about["control"]
    if not (protocol.chip.stimuli or dose.is_time_scaled(protocol)):
        return []
    doses = dose.compute_recorded_doses(protocol, analysis.recording)
    header, *rows = dose.format_dose_rows(protocol, doses)
    columns = ["phase", *_COLUMNS][: len(header)]
    data = [
        dict(zip(columns, [phase, *simulated, *animal], strict=False))
        for phase, (simulated, animal) in doses.items()
    ]
    sentences = [
        "Recorded pulses of all stimuli, and the charge of one phase of each.",
        dose.describe_time_scale(protocol),
    ]
    if control != "none" and dose.is_time_scaled(protocol):
        sentences.append(f"The {control} control represents the same animal time as the real run.")
    if control == "sham":
        sentences.append("Sham pulses are counted, and carry no charge.")
    table = ReportTable(header, rows, data=data)
    return [Section("Dose", " ".join(filter(None, sentences)), tables=[table])]
