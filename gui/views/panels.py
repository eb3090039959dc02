"""The specification of every panel. To add a panel, write a view function and list it here.

Panel names are keys of users' saved layouts, so they must not change.
"""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from neurochip.gui.ipc.errors import format_error
from neurochip.gui.ipc.view_data import Chart, PanelInfo, ViewOptions
from neurochip.gui.session.scene import Scene
from neurochip.gui.views import activity, controller, controls, history, task, voltage
from neurochip.gui.views.signal_path import list_path_stages
from neurochip.gui.views.tissue_map import create_map_chart
from neurochip.gui.views.waveforms import create_waveforms_chart
from neurochip.io.recording import Recording
from neurochip.measures.run_analysis import RunAnalysis


class PanelSpec[View](NamedTuple):
    """The definition of one dashboard panel.

    Attributes
    ----------
    title
        The text of the title bar and of the menu entries.
    period_s
        The refresh period in wall-clock seconds. With 0, every update includes the panel.
    view
        The module-level function that computes the panel's contents.
    is_applicable
        A predicate on the initial `Scene`. The panel is omitted if the result is false.
    tab_with
        The panel with which it shares a tab group, if the default layout does not list it.
        If the layout lists neither, it shares that of "raster".
    """

    title: str
    period_s: float
    view: View
    is_applicable: Callable[[Scene], object] = lambda scene: True
    tab_with: str = ""


def _has_detector(scene: Scene) -> bool:
    return bool(scene.channel.selected)


def _has_task(scene: Scene) -> bool:
    return scene.protocol.task is not None


def _has_triggered_stimulus(scene: Scene) -> bool:
    return _has_detector(scene) and any(item.trigger for item in scene.chip.stimuli.values())


def _has_other_inputs(scene: Scene) -> bool:
    """Return whether there is an input that neither the Voltage nor the EMG panel shows."""
    return len(scene.chip.inputs) - len(voltage.list_emg_inputs(scene)) > _has_detector(scene)


def _has_targets(scene: Scene) -> bool:
    return scene.protocol.task is not None and scene.protocol.task.kind != "rate"


def _has_pathways(scene: Scene) -> bool:
    return bool(Recording(scene.session.directory).about["pathways"])


# The simulation worker computes these views between ticks, from the last few seconds.
LIVE_PANELS: dict[str, PanelSpec[Callable[[Scene], Any]]] = {
    "path": PanelSpec("Signal path", 0.25, list_path_stages),
    "controls": PanelSpec("Settings", 0.2, controls.list_control_groups),
    "edits": PanelSpec("Edits", 0.5, controls.list_edits),
    "raster": PanelSpec("Raster", 0, activity.create_raster_chart),
    "rates": PanelSpec("Rates", 0.1, activity.create_rates_chart),
    "map": PanelSpec("Map", 0.2, create_map_chart, lambda scene: scene.protocol.electrodes),
    "scope": PanelSpec("Voltage", 0, voltage.create_scope_chart, _has_detector),
    "waveforms": PanelSpec("Waveforms", 0.1, create_waveforms_chart, _has_detector),
    "emg": PanelSpec("EMG", 0, voltage.create_emg_chart, voltage.list_emg_inputs),
    "inputs": PanelSpec("All inputs", 1 / 20, voltage.create_inputs_chart, _has_other_inputs),
    "timing": PanelSpec("Pulse timing", 0.5, activity.create_timing_chart, _has_triggered_stimulus),
    "screen": PanelSpec("Task", 0, task.create_screen_chart, _has_targets),
    "tracking": PanelSpec("Cursor and reward", 1 / 30, task.create_tracking_chart, _has_task),
    "muscles": PanelSpec(
        "Muscles", 0.1, task.create_muscles_chart, lambda scene: scene.protocol.body
    ),
    "decoding": PanelSpec(
        "Decoder", 0.1, task.create_decoding_chart, lambda scene: scene.has_decoder
    ),
}

# The analysis worker computes these views from the whole recording.
ANALYSIS_PANELS: dict[str, PanelSpec[Callable[[RunAnalysis, ViewOptions], Chart]]] = {
    "weights": PanelSpec("Weights", 0.5, history.create_weights_chart, _has_pathways),
    "sta": PanelSpec(
        "Spike-triggered average",
        0.5,
        history.create_sta_chart,
        lambda scene: scene.protocol.measures.post_spike,
    ),
    "evoked": PanelSpec(
        "Evoked potential",
        0.5,
        history.create_evoked_chart,
        lambda scene: scene.protocol.measures.evoked,
        tab_with="sta",
    ),
    "controller": PanelSpec(
        "Controller", 1, controller.create_controller_chart, lambda scene: scene.protocol.controller
    ),
    "learning": PanelSpec(
        "Learning curve", 1, history.create_learning_chart, _has_task, tab_with="controller"
    ),
}


def select_panels(scene: Scene) -> dict[str, PanelInfo]:
    """Return the panels that apply to the protocol of `scene`, by name."""
    # Views are sent by name, so that the analysis worker imports neither this module nor Brian2.
    names = {
        name: f"{spec.view.__module__}:{spec.view.__name__}"
        for name, spec in ANALYSIS_PANELS.items()
    }
    return {
        name: PanelInfo(spec.title, spec.period_s, spec.tab_with, names.get(name, ""))
        for name, spec in (LIVE_PANELS | ANALYSIS_PANELS).items()
        if spec.is_applicable(scene)
    }


def create_views(scene: Scene, panels: Iterable[str]) -> dict[str, Any]:
    """Return the view of each of `panels`. A view that raises becomes a chart with the error."""
    views = {}
    for name in panels:
        try:
            views[name] = LIVE_PANELS[name].view(scene)
        except Exception as error:
            views[name] = Chart(note=format_error(error))
    return views
