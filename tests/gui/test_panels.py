"""Panel specifications, default layouts and the imports of the analysis process."""

import subprocess
import sys

import pytest

from neurochip.gui.ipc.view_data import PanelInfo
from neurochip.gui.views.panels import ANALYSIS_PANELS, LIVE_PANELS
from neurochip.gui.widgets.layouts import FIXED_PANELS, arrange_panels

PANELS = {
    name: PanelInfo(spec.title, spec.period_s, spec.tab_with, "")
    for name, spec in (LIVE_PANELS | ANALYSIS_PANELS).items()
}


def list_tab_groups(panels, is_small):
    return [tabs for column in arrange_panels(panels, is_small) for tabs in column]


def test_panel_names_are_unique():
    assert not LIVE_PANELS.keys() & ANALYSIS_PANELS.keys()


@pytest.mark.parametrize("is_small", [False, True])
@pytest.mark.parametrize("missing", [set(), {"decoding"}, {"decoding", "tracking", "screen"}])
def test_layout_contains_each_panel_once(missing, is_small):
    panels = {name: panel for name, panel in PANELS.items() if name not in missing}
    names = [name for tabs in list_tab_groups(panels, is_small) for name in tabs]
    assert sorted(names) == sorted(panels.keys() - FIXED_PANELS)


@pytest.mark.parametrize("is_small", [False, True])
def test_layout_omits_empty_columns(is_small):
    panels = {name: PANELS[name] for name in (*FIXED_PANELS, "raster", "rates")}
    assert all(arrange_panels(panels, is_small))
    assert [name for tabs in list_tab_groups(panels, is_small) for name in tabs] == [
        "raster",
        "rates",
    ]


@pytest.mark.parametrize(("tab_with", "expected"), [("rates", "rates"), ("", "raster")])
def test_unlisted_panel_joins_tab_group(tab_with, expected):
    panels = PANELS | {"extra": PanelInfo("Extra", 1, tab_with, "")}
    (tabs,) = (tabs for tabs in list_tab_groups(panels, is_small=False) if "extra" in tabs)
    assert tabs[tabs.index("extra") - 1] == expected


def test_analysis_process_does_not_import_brian2():
    modules = {spec.view.__module__ for spec in ANALYSIS_PANELS.values()}
    code = f"import sys, neurochip.gui.workers.analysis_worker, {', '.join(modules)}"
    output = subprocess.check_output([sys.executable, "-c", f"{code}; print(*sys.modules)"])
    assert not {b"brian2", b"PySide6"} & set(output.split())
