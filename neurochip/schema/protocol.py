"""The settings of an experiment: tissue, electrodes, chip and phases."""

from dataclasses import dataclass, field
from typing import Literal

from firmware_sim import ChipSettings
from neurochip.body import Body, TaskSettings
from neurochip.common.errors import SettingError
from neurochip.electrodes import Electrode
from neurochip.schema.controller_settings import ControllerSettings
from neurochip.schema.cursor_settings import CursorSettings, WristCursor
from neurochip.schema.edit_settings import Edit
from neurochip.schema.measure_settings import Measures, resolve_measures
from neurochip.schema.subject_settings import SubjectSettings
from neurochip.schema.timetable import Timetable
from neurochip.simulation import TICK_HZ
from neurochip.tissue.registry import TissueSettings

MAX_DURATION_S = 30 * 86_400
MAX_CALIBRATION_S = 120
CHIP_RATES_HZ = (5000, 10_000, 20_000)


def count_ticks(duration_s: float) -> int:
    return round(duration_s * TICK_HZ)


def _check_duration(name: str, duration_s: float, max_duration_s: float, raw_value: float) -> None:
    if not 0 < duration_s <= max_duration_s:
        raise SettingError(name, raw_value, f"give more than 0 and at most {max_duration_s:,} s")
    if abs(duration_s * TICK_HZ - count_ticks(duration_s)) > 1e-3:
        raise SettingError(name, raw_value, "give a whole number of ticks of 0.1 ms")


@dataclass(frozen=True)
class Phase:
    """One period of the experiment. Phases run in the order in which they are written."""

    duration_s: float
    """Simulated time."""
    stimuli: tuple[str, ...]
    """The stimuli that are enabled; [] for none."""
    role: Literal["rest", "test", "conditioning"] = "rest"
    """Measures compare the tests before and after conditioning. Controls alter conditioning."""
    plasticity: bool = True
    """Whether synaptic weights can change."""
    record: tuple[str, ...] = ()
    """The inputs whose amplified signal is stored."""
    record_rate_hz: float | None = None
    """Rate of the stored signals, as block means of the samples. Unset: the chip's rate."""
    spikes: Literal["all", "nearby"] | None = None
    """Cells whose true spikes are stored after the first 10 s. Unset: all in tests, else nearby."""
    lesion: dict[str, float] = field(default_factory=dict)
    """Factors, by pathway, that multiply the weights at the start of the phase."""
    nerve_block: bool = False
    """Whether motoneuron spikes are blocked. Pulses in a muscle still activate it."""
    task: bool = True
    """Whether the task, if there is one, runs trials."""
    learning: bool = True
    """Whether learning is enabled in the subject, the decoder and the controller."""

    def __post_init__(self) -> None:
        _check_duration("duration_s", self.duration_s, MAX_DURATION_S, self.duration_s)
        for pathway, factor in self.lesion.items():
            if not 0 <= factor <= 1:
                raise SettingError("lesion", {pathway: factor}, "give a factor from 0 to 1")

    @property
    def stores_all_spikes(self) -> bool:
        return self.spikes == "all" or (self.spikes is None and self.role == "test")


@dataclass(frozen=True)
class Protocol:
    """The immutable settings of an experiment, as `load_protocol` returns them."""

    tissue: TissueSettings
    """The network model."""
    electrodes: dict[str, Electrode]
    """The electrodes, by name."""
    chip: ChipSettings
    """The implant's settings. Its `inputs` default to all recording contacts."""
    phases: dict[str, Phase]
    """The phases, by name, in the order in which they run."""
    timetables: dict[str, Timetable] = field(default_factory=dict)
    """Open-loop trigger times, by the name of their stimulus."""
    body: Body | None = None
    """The wrist. Unset: muscles give EMG but no force."""
    task: TaskSettings | None = None
    """The behavioral task, which defines the reward."""
    cursor: CursorSettings = field(default_factory=WristCursor)
    """The source of the cursor's position, in a task with targets."""
    subject: SubjectSettings | None = None
    """The simulated subject that performs the task. Unset: the cortex stays at rest."""
    controller: ControllerSettings | None = None
    """The controller that tunes the chip during the run. Unset: its settings are constant."""
    measures: Measures = field(default_factory=Measures)
    """Measures in addition to firing rates, weights and detection scores."""
    name: str = "protocol"
    """The report's title and the output directory's prefix. Unset: the file's name."""
    description: str = ""
    """A one-line summary for the report."""
    calibration_s: float = 10.0
    """Duration of the initial voltage from which detectors with no threshold are calibrated."""
    control_period_ms: float = 20.0
    """Time between updates of the task, subject, decoder, controller and callbacks."""
    edits: tuple[Edit, ...] = ()
    """Changes of settings during the run, in chronological order."""
    spare_stimuli: tuple[str, ...] = ()
    """Stimuli that can be disabled in every phase with no warning, such as options for `--set`."""

    def __post_init__(self) -> None:
        _check_duration("calibration_s", self.calibration_s, MAX_CALIBRATION_S, self.calibration_s)
        period_ms = self.control_period_ms
        _check_duration("control_period_ms", period_ms / 1000, MAX_DURATION_S, period_ms)
        if not 0 < self.duration_s <= MAX_DURATION_S:
            hint = "give one or more phases, of at most 30 days in total"
            raise SettingError("phases", list(self.phases), hint)
        if self.chip.rate_hz not in CHIP_RATES_HZ:
            raise SettingError("chip.rate_hz", self.chip.rate_hz, "choose 5, 10 or 20 kHz")
        object.__setattr__(self, "measures", resolve_measures(self))

    @property
    def duration_s(self) -> float:
        """The total duration of the phases, in s."""
        return sum(count_ticks(phase.duration_s) for phase in self.phases.values()) / TICK_HZ

    @property
    def spans(self) -> dict[str, range]:
        """The range of 0.1 ms ticks of each phase, by name."""
        spans, start = {}, 0
        for name, phase in self.phases.items():
            spans[name] = range(start, start := start + count_ticks(phase.duration_s))
        return spans

    @property
    def calibration_ticks(self) -> int:
        """The length of calibration, which ends early at the first phase with a stimulus."""
        if not self.chip.needs_calibration:
            return 0
        spans = self.spans
        starts = [spans[name].start for name, phase in self.phases.items() if phase.stimuli]
        return min(count_ticks(self.calibration_s), count_ticks(self.duration_s), *starts)

    def list_phases(self, role: str) -> list[str]:
        """Return the names of the phases that have a role, in order.

        Parameters
        ----------
        role
            "rest", "test" or "conditioning".

        Returns
        -------
        list of str
            The keys of `phases` with that role.
        """
        return [name for name, phase in self.phases.items() if phase.role == role]

    def list_stimuli(self, role: str) -> list[str]:
        """Return the names of the stimuli that the phases of a role enable, without repeats.

        Parameters
        ----------
        role
            "rest", "test" or "conditioning".

        Returns
        -------
        list of str
            Keys of `chip.stimuli`, in order of first use.
        """
        phases = (phase for phase in self.phases.values() if phase.role == role)
        return list(dict.fromkeys(name for phase in phases for name in phase.stimuli))

    def get_decimation_factor(self, phase: Phase) -> int:
        """Return the number of chip samples that are averaged into one stored sample.

        Parameters
        ----------
        phase
            A value of `phases`.

        Returns
        -------
        int
            The chip's sampling rate divided by the phase's `record_rate_hz`.
        """
        return round(self.chip.rate_hz / (phase.record_rate_hz or self.chip.rate_hz))
