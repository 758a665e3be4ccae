"""What a smoke run is asked to do, and what it saw. `rules/smoke/` judges it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from builddoctor.analysis.loading.failure import LoadFailure
from builddoctor.model.unchecked import Omission, Omitted
from builddoctor.smoke.worker.messages import Op, Sample, Variation
from builddoctor.smoke.worker.outcomes import Compared, Fault, NotExercised, Outcome, Refused
from builddoctor.system.processes import Death

# An op's state on a device, as the JSON report spells it. A fault puts another in its place.
PASSED, NOT_EXERCISED, NO_KERNEL = "passed", "not exercised", "no kernel"
# What is known of its forward, backward or fake kernel may also be one of these.
RAN, ABSENT = "ran", "none"


class SmokePlan(NamedTuple):
    """The options that concern a run, and which of the optional stages it includes."""

    python: str | None
    devices: Sequence[str]
    examples: Sequence[Path]
    tests: Sequence[str]
    tests_directory: Path
    fresh: bool
    emulate: bool
    cpus: Sequence[str]
    # Which ends of the requirements' ranges to install.
    newest: bool
    lowest: bool
    deep: bool
    case_timeout: float
    jobs: int | None
    modules: bool
    programs: bool
    # Whether test programs outside a wheel are run, and not just asked for their tests.
    runs_suites: bool
    torch_kernels: bool
    ops: bool
    sharding: bool


class CannotRunError(Exception):
    """The wheel, or one of its programs, cannot be tried here. The message says how it could be."""


@dataclass
class Tally:
    """How the cases on one device ended, apart from the faults."""

    hardware: str = ""
    passed: int = 0
    refused: int = 0
    not_exercised: int = 0
    ops: dict[str, str] = field(default_factory=dict)
    coverage: dict[str, dict[str, str]] = field(default_factory=dict)
    # How many of those that passed tried kernels that are torch's, and not the wheel's.
    passed_in_torch: int = 0

    def count(self, outcome: Outcome) -> None:
        self.passed += isinstance(outcome, Compared)
        self.refused += isinstance(outcome, Refused)
        self.not_exercised += isinstance(outcome, NotExercised)


class CoreFault(NamedTuple):
    """A fault in a core kernel that the wheel provides. Cases with one `cause` share a finding."""

    fault: Fault
    device: str
    member: str
    case: str
    cause: str


class OpFault(NamedTuple):
    """A fault in one of the wheel's ops."""

    fault: Fault
    device: str
    member: str
    op: Op
    variation: Variation
    # None if no call was needed to show it, or the call is one that the search has given up.
    sample: Sample | None

    @property
    def is_guessed(self) -> bool:
        return self.sample is None or self.sample.is_guessed

    @property
    def part(self) -> str:
        return part_tried_by(self.variation)


def part_tried_by(variation: Variation) -> str:
    return {"gradient": "backward", "fake": "fake", "compile": "fake"}.get(
        variation.kind, "forward"
    )


class FailedRun(NamedTuple):
    """A test command or an example script that did not succeed, and the end of its output."""

    name: str
    is_example: bool
    death: Death
    output: str


class FailedProgram(NamedTuple):
    """A test program that has run and failed, the cases that it names, and its last output."""

    member: str
    cases: list[str]
    death: Death
    output: str


class BadExit(NamedTuple):
    """Python dies as it exits after these imports. `is_usual` if the packages suffice."""

    death: Death
    member: str
    modules: list[str]
    is_usual: bool


class Registrations(NamedTuple):
    """The wheel's ops, and what bears on the kernels that they lack."""

    ops: list[Op]
    # The kinds of device that are here.
    present: set[str]
    all_loaded: bool
    has_fallback: bool
    # What a reproducer must run first.
    preamble: list[str]
    # Kernels without an op, whose op the wheel's Python defines on some other machine.
    conditional: set[str]


@dataclass
class Observations:
    """All that one run saw. A fault's `code` is a whole reproducer."""

    # Where it ran, unless that is the user's own environment; and the emulator there.
    machine: str = ""
    emulator: str = ""
    # An earlier run has tried more than loading.
    is_repeat: bool = False
    failures: list[LoadFailure] = field(default_factory=list)
    # The members that did load or start.
    loaded: set[str] = field(default_factory=set)
    faults: list[CoreFault | OpFault] = field(default_factory=list)
    # Modules that the package does without, in a wheel that has lost all its native code.
    lost_modules: list[str] = field(default_factory=list)
    failed_tests: list[FailedRun] = field(default_factory=list)
    failed_programs: list[FailedProgram] = field(default_factory=list)
    bad_exit: BadExit | None = None
    # The `__version__` of each package that is named after the project, by its file.
    versions: dict[str, str] = field(default_factory=dict)
    # The member that turned on the GIL of a free-threaded Python.
    needs_gil: str | None = None
    registrations: Registrations | None = None
    # The load stage's cases count for the CPU, or for an emulator, if that is among `devices`.
    loading: Tally = field(default_factory=Tally)
    devices: dict[str, Tally] = field(default_factory=dict)
    # Why no kernel could be tried.
    blocked: str | None = None
    omissions: list[Omission] = field(default_factory=list)

    @property
    def whole_run(self) -> str:
        return f"smoke tests with {self.machine}" if self.machine else "smoke tests"

    def omit(
        self, kind: Omitted, subject: str, reason: str, what: str = "", detail: str = ""
    ) -> None:
        self.omissions.append(Omission(kind, subject, reason, what, detail))
