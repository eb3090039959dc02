"""The content of a report, and its figures and tables as Python objects.

Matplotlib, pandas and Jinja are imported on first use, so that a result class can import this.
"""

import base64
import io
import itertools
import math
import re
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from neurochip.common.text_table import format_text_table

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class ReportTable:
    """A table of a report.

    Attributes
    ----------
    header, rows
        The column headings, and the cells as the page shows them.
    name
        The key in `ReportMixin.tables`. The default is the name of the section.
    data
        The numeric values, in any form that `pandas.DataFrame` takes, if the cells of `rows` hold
        numbers as text. The default is `rows`, with the headings in snake case as column names.
    """

    header: Sequence[str]
    rows: Sequence[Sequence[object]]
    name: str = ""
    data: Any = None

    def format_text(self, max_rows: int | None = None) -> str:
        """Return the header and the first `max_rows` rows, or all rows, for a terminal."""
        rows = (list(map(format_cell, row)) for row in self.rows[:max_rows])
        return format_text_table([self.header, *rows])


@dataclass(frozen=True)
class Section:
    """A titled part of a report.

    Attributes
    ----------
    title, text, figure, tables
        The content, in the order in which the page shows it.
    name
        The key of `figure` in `ReportMixin.plot`. The default is `title` in snake case.
    """

    title: str
    text: str = ""
    figure: Figure | None = None
    tables: Sequence[ReportTable] = ()
    name: str = ""


class Report(NamedTuple):
    """The content of a page. `sections` may be a generator, which draws figures on demand."""

    title: str
    subtitle: str
    sections: Iterable[Section]


class FigureDict(dict[str, "Figure"]):
    """Matplotlib figures by name. A notebook displays all of them."""

    def _repr_html_(self) -> str:
        sections = [Section(name, figure=figure) for name, figure in self.items()]
        return render_template("sections", sections=sections)


class ReportMixin(ABC):
    """A base class that exposes the figures and tables of a report, with a notebook display."""

    @abstractmethod
    def create_report(self) -> Report:
        """Return the content of the report, with newly drawn figures."""

    def plot(self) -> FigureDict:
        """Draw the figures of the report.

        Returns
        -------
        dict
            New Matplotlib figures by name, in the order of the report. They are not registered
            with pyplot: save one with `savefig`, or display it in a notebook.
        """
        figures = FigureDict()
        for section in self.create_report().sections:
            if section.figure:
                _add_unique(figures, _get_section_name(section), section.figure)
        return figures

    @cached_property
    def tables(self) -> dict[str, pd.DataFrame]:
        """Every table of the report, then every curve of its figures, as DataFrames by name.

        A column's name ends in its unit, or the row has a `unit` column. A missing number is NaN.
        """
        import numpy as np
        import pandas as pd

        frames: dict[str, pd.DataFrame] = {}
        curves = defaultdict(list)
        for section in self.create_report().sections:
            for table in (table for table in section.tables if table.rows):
                if table.data is None:
                    rows = [[math.nan if v is None else v for v in row] for row in table.rows]
                    frame = pd.DataFrame(rows, columns=[*map(_to_snake_case, table.header)])
                else:
                    frame = pd.DataFrame(table.data)
                _add_unique(frames, table.name or _get_section_name(section), frame)
            for name, columns in getattr(section.figure, "curves", ()):
                arrays = map(np.ravel, np.broadcast_arrays(*columns.values()))
                curves[name].append(pd.DataFrame(dict(zip(columns, arrays, strict=True))))
        for name, parts in curves.items():
            _add_unique(frames, name, pd.concat(parts, ignore_index=True))
        return frames

    def _repr_html_(self) -> str:
        """Return the sections up to and including the first that has a figure."""
        title, subtitle, sections = self.create_report()
        summary = [Section(title, subtitle)]
        for section in sections:
            summary.append(section)
            if section.figure:
                break
        return render_template("sections", sections=summary)


def add_curve(axes: Any, name: str, /, **columns: Any) -> None:
    """Attach plotted data to a figure, for `ReportMixin.tables`. Nothing is copied or drawn.

    Parameters
    ----------
    axes
        The figure, or one of its axes.
    name
        The key in `ReportMixin.tables`. Calls with the same name append rows.
    **columns
        Arrays or scalars, which are broadcast against each other and flattened.
    """
    vars(axes.figure).setdefault("curves", []).append((name, columns))


def format_cell(value: object) -> str:
    """Return the text of a table cell: 3 significant digits for a float, a dash for None or NaN."""
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return "\N{EN DASH}"
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}"
    return str(value)


def render_template(name: str, images: dict[Figure, bytes] | None = None, **variables: Any) -> str:
    """Return the HTML of the template `name`: "page", or the fragment "sections".

    `images` holds the PNG images of the figures that are already rendered.
    """
    import jinja2

    loader = jinja2.PackageLoader("neurochip.report", ".")
    environment = jinja2.Environment(loader=loader, autoescape=True)
    environment.filters["cell"] = format_cell
    environment.filters["png"] = lambda figure: base64.b64encode(
        (images or {}).get(figure) or render_png(figure)
    ).decode()
    return environment.get_template(f"{name}.html.jinja").render(variables)


def render_png(figure: Figure, dpi: int = 120) -> bytes:
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=dpi)
    return image.getvalue()


def _get_section_name(section: Section) -> str:
    return section.name or _to_snake_case(section.title)


def _to_snake_case(heading: str) -> str:
    return "_".join(re.findall(r"\w+", heading.lower().replace("%", " percent ")))


def _add_unique[T](items: dict[str, T], name: str, item: T) -> None:
    """Add `item` under `name`, or under `name_2`, `name_3` and so on if that key exists."""
    keys = (f"{name}_{number}" if number > 1 else name for number in itertools.count(1))
    items[next(key for key in keys if key not in items)] = item
