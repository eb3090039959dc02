"""Tests that an `on_frame` callback observes only one run under the replay control."""

import functools
import itertools
import threading
from pathlib import Path

import pytest

import neurochip
from neurochip.experiment.callbacks import _EDITING_NAMES, _UPDATABLE_NAMES, copy_editing_callbacks
from neurochip.schema.parser import parse_protocol

NETWORKS = Path(__file__).parents[1] / "simulation" / "small_networks.py"
GLOBAL_CALLS = []
global_count = 0


class Editor:
    calls = []  # noqa: RUF012

    def __init__(self):
        self.count, self.lock = 0, threading.Lock()

    def __call__(self, experiment, calls=[]):  # noqa: B006
        global global_count
        with self.lock:
            self.count += 1
        global_count += 1
        for log in (calls, Editor.calls, GLOBAL_CALLS):
            log.append(self.count)
        experiment.change(
            (self.count, global_count, len(calls), len(self.calls), len(GLOBAL_CALLS))
        )


class FakeExperiment(list):
    change = list.append


def run_replay(out, callbacks):
    wire = {"record": "single-unit", "stimulate": "intracortical", "population": "cells", "cell": 0}
    document = {
        "tissue": {"builder": f"{NETWORKS}:build_pacemakers"},
        "electrodes": {"wire": wire},
        "chip": {
            "events": {"spike": {"input": "wire", "threshold": "-50 uV"}},
            "stimuli": {"pulse": {"electrode": "wire", "current": "2 uA", "trigger": "spike"}},
        },
        "phases": {"all": {"duration": "1 s", "stimuli": ["pulse"], "role": "conditioning"}},
    }
    return neurochip.run(parse_protocol(document), out=out, control="replay", on_frame=callbacks)


def test_observer_is_called_only_in_replay(tmp_path):
    counter, path = itertools.count(1), tmp_path / "log.txt"

    def log_frame(experiment):
        with path.open("a") as file:
            file.write(f"{next(counter)} {experiment.control.name}\n")

    run_replay(tmp_path / "out", [log_frame])
    assert path.read_text().splitlines() == [f"{frame} replay" for frame in range(1, 51)]


def test_editing_callback_observes_one_run_and_edit_is_replayed(tmp_path, capsys):
    ticks, frame_count = [], 0

    def lower_current(experiment):
        nonlocal frame_count
        frame_count += 1
        ticks.append(experiment.simulation.tick)
        if frame_count == 26:
            experiment.change({"pulse.current": "1 uA"})
            print("edited")
            file.write("edited")

    with (tmp_path / "log.txt").open("w") as file:
        pulses = run_replay(tmp_path / "out", [lower_current]).recording.read_pulses()
    assert (frame_count, ticks) == (50, list(range(200, 10_001, 200)))
    assert (capsys.readouterr().out, (tmp_path / "log.txt").read_text()) == ("edited\n", "edited")
    assert pulses["current_ua"][:19].tolist() == [2] * 10 + [1] * 9


@pytest.mark.parametrize("wrap", [lambda editor: editor, lambda e: e.__call__, functools.partial])
def test_callback_copy_matches_original_and_preserves_its_state(wrap):
    editor, copied, original = wrap(Editor()), FakeExperiment(), FakeExperiment()
    with copy_editing_callbacks([editor]) as (copy,):
        for _ in range(3):
            copy(copied)
    for _ in range(3):
        editor(original)
    assert copied == original
    assert [counts[0] for counts in original] == [1, 2, 3]


def test_editing_callback_with_generator_is_rejected(tmp_path):
    currents = (f"{current} uA" for current in itertools.count())
    with pytest.raises(neurochip.NeurochipError, match="generator object, which cannot be copied"):
        run_replay(tmp_path, [lambda run: run.change({"pulse.current": next(currents)})])


@pytest.mark.parametrize(
    ("callback", "may_edit"),
    [
        (lambda experiment: experiment.simulation.chip.enable("pulse", False), True),
        (lambda experiment: experiment.simulation.chip.update(None), True),
        (lambda experiment: {}.update(time_s=experiment.simulation.time_s), False),
    ],
)
def test_direct_chip_update_counts_as_edit(callback, may_edit):
    with copy_editing_callbacks([callback]) as copies:
        assert bool(copies) == may_edit


def test_editing_names_exist_on_experiment():
    experiment = neurochip.Experiment("spike-triggered")
    names = {*dir(experiment), *dir(experiment.simulation), *dir(experiment.simulation.chip)}
    assert names >= _EDITING_NAMES | _UPDATABLE_NAMES


def test_single_callback_needs_no_list(tmp_path):
    experiments = []
    run_replay(tmp_path, experiments.append)
    assert len(experiments) == 50  # 1 s in frames of 20 ms
