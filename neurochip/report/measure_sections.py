"""The functions that each `run_NAME` module registers for the result type of its measure."""

from functools import singledispatch

from matplotlib.figure import Figure

from neurochip.report.content import Section


@singledispatch
def create_measure_sections(result: object) -> list[Section]:
    """Return the report sections of a measure's `result`."""
    raise NotImplementedError(f"no report is registered for {type(result).__name__}")


@singledispatch
def draw_headline_figure(result: object) -> Figure | None:
    """Return a figure of `result` for the top of the report, if its measure has one."""
    return None
