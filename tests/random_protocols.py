"""Draws short protocols that vary every table. Many are deliberately invalid."""

import random

TISSUES = {
    "three-column": {
        "cortical": ["A", "B", "C", "A-excitatory"],
        "spinal": ["A-motor", "motor"],
        "muscles": ["A", "B", "C"],
        "pathways": ["A_to_B", "C_to_A"],
    },
    "corticospinal": {
        "cortical": ["cortex", "flexor-cm"],
        "spinal": ["flexor-motoneurons", "extensor-interneurons"],
        "muscles": ["flexor", "extensor"],
        "pathways": ["cortex_to_flexor", "cell-0"],
    },
    "motor": {
        "cortical": ["flexion", "tuned", "cortex"],
        "spinal": ["flexion-premotor", "FCR-motoneurons"],
        "muscles": ["FCR", "ECR", "ECU", "FCU"],
        "pathways": ["corticospinal", "intracortical"],
    },
}
DURATIONS_S = [0.0001, 0.0003, 0.002, 0.05, 0.3, 0.5, 0.7001, 1, 1, 1.5, 2]


class ProtocolDraw:
    """A random protocol for one seed; `document` holds its TOML tables."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.model = self.choose_option(*TISSUES)
        self.names = TISSUES[self.model]
        self.document = {"name": f"draw-{seed}", "tissue": self.draw_tissue()}
        self.document["electrodes"] = self.draw_electrodes()
        self.add_chip()
        self.add_phases()
        self.add_measures()
        if self.model == "motor" or self.is_drawn(0.05):
            self.add_behavior()
        self.add_controller()
        self.add_edits()

    def choose_option(self, *options):
        return self.random.choice(options)

    def is_drawn(self, probability):
        return self.random.random() < probability

    def draw_subset(self, items, probability=0.5):
        return [item for item in items if self.is_drawn(probability)]

    def draw_keys(self, probability, **options):
        return {
            key: self.choose_option(*options[key]) for key in self.draw_subset(options, probability)
        }

    def draw_tissue(self):
        options = {
            "three-column": {"learning_rate": [0, 20], "rhythm": [{"starts": ["0 s"]}]},
            "corticospinal": {
                "cm_cells": [2, 4],
                "stdp": [{"speed_up": 0}, {"speed_up": 240}],
                "cut_cells": [[0]],
            },
            "motor": {"cells_per_group": [8], "untuned_groups": [0, 1], "gated_stdp": [30]},
        }
        return {"model": self.model, **self.draw_keys(0.4, **options[self.model])}

    def draw_electrodes(self):
        cortical, muscles = self.names["cortical"], self.random.sample(self.names["muscles"], 2)
        site = {"record": "local-field", "stimulate": "intracortical"}
        electrodes = {
            "unit": {
                "record": self.choose_option("single-unit", "multi-unit"),
                "population": self.choose_option(*cortical),
                **self.draw_keys(0.8, cell=[0, 1]),
                **self.draw_keys(0.1, drift=["20 um/s"], hum=["30 uV"], x=["5 mm"], noise=["0 uV"]),
            },
            "first": site | {"population": self.choose_option(*cortical), "spread": "uniform"},
            "second": site | {"population": self.choose_option(*cortical)},
            "emg-1": {"record": "emg", "muscle": muscles[0]},
            "emg-2": {"record": "emg", "muscle": muscles[1]},
        }
        optional = {
            "array": {
                "record": "multi-unit",
                "population": cortical[0],
                "contacts": self.choose_option(2, 3, 6),
                "pitch": self.choose_option("30 um", "400 um"),
                "layout": self.choose_option("grid", "shank"),
            },
            "scalp": {"record": self.choose_option("ecog", "eeg"), "population": cortical[0]},
            "cord": {
                "stimulate": "intraspinal",
                "population": self.choose_option(*self.names["spinal"]),
            },
            "wire": {"stimulate": "intramuscular", "muscle": muscles[0]},
            "disc": {"stimulate": self.choose_option("deep", "cortical-surface"), "z": "1 mm"},
        }
        return electrodes | {name: optional[name] for name in self.draw_subset(optional, 0.35)}

    def draw_event_channel(self, input_name):
        detect = self.choose_option("spike", "spike", "level", "band_power", "phase")
        if input_name in ("unit", "array") and self.is_drawn(0.8):
            detect = "spike"
        channel = {"input": input_name, "detect": detect}
        thresholds = ["-60 uV", "-15 uV", "-3000 uV"] if detect == "spike" else ["3 uV", "80 uV"]
        if self.is_drawn(0.88):
            channel["threshold"] = self.choose_option(*thresholds)
            window = {"delay": "0.3 ms", "min": "-100 uV", "max": "200 uV"}
            channel |= self.draw_keys(0.15, windows=[[window]])
        if detect == "level":
            channel |= self.draw_keys(0.3, gain=["5 Hz/uV"])
        return channel | self.draw_keys(
            0.06, rectify=[True], reference=["emg-2"], dead_time=["0 ms"], poisson=["40 Hz"]
        )

    def draw_stimulus(self, electrode):
        currents = ["0 uA", "20 uA", "60 uA", "60 uA"]
        stimulus = {"electrode": electrode, "current": self.choose_option(*currents)}
        if electrode in ("wire", "disc"):
            stimulus["current"] = self.choose_option("200 uA", "2 mA")
        return stimulus | self.draw_keys(
            0.15,
            delay=["0.1 ms", "10 ms", "3 s"],
            pulses=[3, 40],
            phase=["0.05 ms", "0.3 ms"],
            queue=[True],
            dead_time=["0 ms"],
            blanks=[False],
            sham=[True],
        )

    def draw_timetable(self):
        return self.choose_option(
            {},
            {"period": "0.1 s", "at": ["0.02 s"]},
            {"period": "0.25 s", "at": ["0.05 s", "0.2 s"]},
            {"period": "0.25 s", "at": ["0.1 s", "0.10001 s"]},
            {"period": "1 ms"},
            {"at": []},
            {"poisson": self.choose_option("5 Hz", "900 Hz")},
            {"poisson": "50 Hz", "shortest_gap": "10 ms"},
        )

    def add_chip(self):
        electrodes = self.document["electrodes"]
        self.inputs = [name for name, table in electrodes.items() if "record" in table]
        outputs = [name for name, table in electrodes.items() if "stimulate" in table]
        watched = self.draw_subset(["unit"], 0.85) + self.draw_subset(self.inputs[1:], 0.15)
        events = {f"on-{name}": self.draw_event_channel(name) for name in watched}
        timer = self.choose_option(
            {"interval": "30 ms"}, {"poisson": "200 Hz"}, {"interval": "9 s"}
        )
        events |= self.draw_keys(0.3, timer=[timer])
        self.events = ["on-array.1" if name == "on-array" else name for name in events]
        stimuli = {"probe": self.draw_stimulus("first")} if self.is_drawn(0.9) else {}
        for name in self.draw_subset(["conditioning", "other"], 0.65):
            stimuli[name] = self.draw_stimulus(self.choose_option(*outputs))
        self.stimuli = list(stimuli)
        timetables, mappings, rules = {}, {}, {}
        for name, stimulus in stimuli.items():
            source = self.choose_option(
                "trigger", "trigger", "timetable", "mapping", "rule", "none"
            )
            if name == "probe" or source == "timetable" or not events:
                timetables[name] = self.draw_timetable()
            elif source == "trigger":
                stimulus["trigger"] = self.choose_option(*self.events)
            elif source == "mapping":
                gain = self.choose_option({}, {"gain": "2 uA/Hz"}, {"pulses_per_event": 2})
                mappings[name] = {
                    "event": self.choose_option(*self.events),
                    "stimulus": name,
                    **gain,
                }
                mappings[name] |= self.draw_keys(0.4, threshold=["10 Hz"], when=["below"])
                stimulus["pulse_rate"] = self.choose_option("4 Hz", "50 Hz")
            elif source == "rule":
                rules[name] = {"event": self.choose_option(*self.events), "stimuli": [name]}
        if events and stimuli and self.is_drawn(0.2):
            action = self.choose_option("veto_above", "veto_at_most", "veto_inside")
            rules["veto"] = {"event": self.events[0], "stimuli": self.stimuli, "action": action}
        chip = {"events": events, "stimuli": stimuli, "mappings": mappings, "rules": rules}
        self.document["timetables"] = timetables
        self.document["chip"] = chip | self.draw_keys(
            0.18,
            rate=["5 kHz", "10 kHz"],
            profile=["neurochip3"],
            amplifier=[{"low": "0.1 Hz"}, {"noise": "2.4 uV"}, {"step": "0.02 uV"}],
            blanking=[{"fast_settle": "0 ms", "suppression": "0 ms"}, {"suppression": "300 ms"}],
            limits=[{"max_pulses": 3}],
            conditions=[{"on": {"duration": "1 s"}}, {"on": {"duration": "1 ms", "next": "on"}}],
        )
        self.document |= self.draw_keys(0.4, calibration=["0.5 s", "1 s"])

    def add_phases(self):
        roles = self.choose_option(
            ["rest", "test", "conditioning", "test"],
            ["rest", "test", "conditioning", "test", "rest", "test"],
            ["rest", "conditioning"],
            self.random.choices(["rest", "test", "conditioning"], k=self.choose_option(1, 2, 3, 5)),
        )
        record_rates = ["20 Hz", "500 Hz", "1 kHz", "1 kHz", "2500 Hz", "5 kHz", "5 kHz"]
        shared = {"record": self.inputs} | self.draw_keys(0.5, record_rate=record_rates)
        phases = {}
        for index, role in enumerate(roles):
            enabled = {"rest": [], "test": self.stimuli[:1], "conditioning": self.stimuli}[role]
            phase = {
                "role": role,
                "duration": f"{self.choose_option(*DURATIONS_S)} s",
                "stimuli": enabled,
            }
            phase |= shared | self.draw_keys(0.1, plasticity=[False], spikes=["all", "nearby"])
            phases[f"{role}-{index}"] = phase | self.draw_keys(
                0.04,
                stimuli=[self.draw_subset(self.stimuli)],
                record=[self.draw_subset(self.inputs)],
                record_rate=["1 Hz", "1 kHz"],
                lesion=[{self.choose_option(*self.names["pathways"]): self.choose_option(0, 0.5)}],
            )
        self.document["phases"] = self.phases = phases

    def add_measures(self):
        measures = self.document["measures"] = {}
        has_test = any(phase["role"] == "test" for phase in self.phases.values())
        if has_test and self.is_drawn(0.55):
            measures["evoked"] = {"sites": ["first", "second"]} | self.draw_keys(
                0.3,
                muscles=[["emg-1", "emg-2"]],
                window=[["0 ms", "1 ms"], ["5 ms", "500 ms"]],
                muscle_window=[["0 ms", "4 ms"], ["100 ms", "500 ms"]],
            )
        if has_test and self.events and self.is_drawn(0.45):
            measures["post_spike"] = {
                "cells": self.events[: self.choose_option(1, 2)],
                "muscles": ["emg-1", "emg-2"][: self.choose_option(1, 2)],
                "screening": next(iter(self.phases)),
                **self.draw_keys(0.3, window=[["0 ms", "2 ms"], ["50 ms", "200 ms"]]),
            }

    def add_behavior(self):
        document, phases = self.document, list(self.phases.values())
        document["control_period"] = self.choose_option("10 ms", "20 ms", "50 ms", "200 ms")
        document["body"] = self.draw_keys(0.2, fatigue=["none", "1 s"])
        kind = self.choose_option("targets", "targets", "centre-out", "rate", "decoder", None)
        for phase in phases[1:]:
            phase |= self.draw_keys(0.1, nerve_block=[True], task=[False], learning=[False])
        if kind is None:
            return
        times = {"hold": "0.05 s", "timeout": self.choose_option("0.3 s", "6 s")}
        document["task"] = {
            "kind": kind,
            "rest": self.choose_option("0 s", "0.1 s", "1 s"),
            **times,
        }
        subject = self.draw_keys(0.2, intent=[[1, 0]], learning_rate=[0], decision=["10 ms"])
        document |= self.draw_keys(0.8, subject=[subject])
        document["measures"] |= self.draw_keys(0.3, task=[{"window": "0.1 ms"}, {"window": "1 s"}])
        if kind == "rate":
            document["task"]["event"] = self.choose_option(*self.events or ["missing"])
            document["task"] |= self.draw_keys(0.6, threshold=["15 Hz"])
            phases[0]["task"] = False
        elif kind == "decoder":
            document["task"] |= {"kind": "targets", "levels": [-0.5, 0.5], "rest": "0.1 s"}
            document["control_period"], phases[0]["duration"] = "10 ms", "2.5 s"
            drives = {self.stimuli[-1]: [1, 0]} if self.stimuli else {}
            document["cursor"] = self.choose_option(
                {"source": "decoder", "decoder": self.choose_option("wiener", "kalman", "rbf")},
                {"source": "decoded-stimulation", "decoder": "wiener", "drives": drives},
                {"source": "classifier", "decoder": "lda", "wait": "0 ms", "window": "50 ms"},
            ) | {"calibrate_in": [next(iter(self.phases))]}

    def add_controller(self):
        has_targets = self.document.get("task", {}).get("kind") in ("targets", "centre-out")
        if len(self.stimuli) < 2 or not self.is_drawn(0.6 if has_targets else 0.15):
            return
        tuned = {"setting": f"{self.stimuli[-1]}.current", "choices": ["10 uA", "50 uA"]}
        goal = {"measure": "response", "stimulus": "probe", "input": "second"}
        if has_targets:
            goal, tuned["range"] = {"measure": "tracking"}, tuned.pop("choices")
        self.document["controller"] = {
            "kind": self.choose_option(
                "fixed", "pi", "random-search", "imitation", "td", "actor-critic"
            ),
            "goal": goal | {"period": self.choose_option("0.1 s", "0.25 s"), "settle": "0 s"},
            "tune": {"current": tuned},
        }

    def add_edits(self):
        duration_s = sum(float(phase["duration"].split()[0]) for phase in self.phases.values())
        last = next(reversed(self.phases))
        changes = [
            {"unit.cell": 1},
            {"unit.noise": "20 uV"},
            {"second.x": "50 mm"},
            {"amplifier.step": "0.39 uV"},
            {f"phases.{last}.duration": self.choose_option("0.2 s", "2.2 s")},
            {f"phases.{last}.plasticity": False},
            {f"phases.{last}.stimuli": self.stimuli},
            *({f"stimuli.{name}.current": "35 uA"} for name in self.stimuli),
            *({f"stimuli.{name}.delay": "5 ms"} for name in self.stimuli),
            *({f"timetables.{name}": "none"} for name in self.document["timetables"]),
            *({f"events.{name}.threshold": "25 uV"} for name in self.events),
        ]
        fractions = [self.choose_option(0, 1, *[self.random.random()] * 6) for _ in range(3)]
        self.document["edits"] = [
            {"at": f"{fraction * duration_s:.4f} s"}
            | self.choose_option(
                *[{"set": self.choose_option(*changes)}] * 5, {"fire": self.stimuli[:1]}
            )
            for fraction in sorted(self.draw_subset(fractions, 0.2))
        ]
