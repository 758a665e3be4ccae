"""The values that checks produce and reports render."""

from __future__ import annotations

import enum
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from builddoctor.model.errors import UsageError
from builddoctor.model.location import Location
from builddoctor.model.unchecked import Unchecked

# A key of a finding's details: the `rule` and `fingerprint` that a release has known it by.
FORMERLY = "formerly"


class Severity(enum.StrEnum):
    """An error is a fact, a warning a hazard or an inference, and a note is harmless."""

    NOTE = "note"
    WARNING = "warning"
    ERROR = "error"

    @property
    def rank(self) -> int:
        return list(Severity).index(self)


def severity_named(name: str) -> Severity:
    if name not in list(Severity):
        raise UsageError(f"there is no severity {name!r}; choose from {', '.join(Severity)}")
    return Severity(name)


def error_if(is_fact: object) -> Severity:
    return Severity.ERROR if is_fact else Severity.WARNING


class ExitStatus(enum.IntEnum):
    PASSED = 0
    FAILED = 1
    USAGE = 2
    INCOMPLETE = 3


@dataclass(frozen=True)
class Finding:
    """One cause, with every place that it shows."""

    rule: str
    severity: Severity
    artifact: str
    message: str
    fix: str
    locations: tuple[Location, ...]
    details: Mapping[str, Any]
    fingerprint: str
    # The libraries, symbols and so on that it is about. To a baseline, one with others is new.
    items: tuple[str, ...] = ()
    # The findings that were folded into this one, each with its own reproducer.
    parts: tuple[Finding, ...] = ()


@dataclass(frozen=True)
class Suppressed:
    """A finding that an ignore entry or the baseline took out of the verdict."""

    finding: Finding
    reason: str


@dataclass(frozen=True)
class SmokeResult:
    """The cases run for one wheel on one device. One passes only if something was compared."""

    artifact: str
    device: str
    passed: int
    failed: int
    not_exercised: int
    hardware: str = ""
    # For each of its own ops: "passed", "warning", "failed", "not exercised" or "no kernel".
    ops: Mapping[str, str] = field(default_factory=dict)
    # The cases in which a kernel raised a clean exception.
    refused: int = 0
    # For each op with a kernel: how its "forward", "backward" and "fake" fared. Beside the states
    # above, one may have "ran" with nothing to compare, or there may be "none".
    coverage: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    # How many of `passed` tried torch's own kernels, which prove nothing of the wheel's.
    passed_in_torch: int = 0
    # Where it ran, unless that is the user's own environment; and "qemu" or "Wine", if emulated.
    machine: str = ""
    emulator: str = ""

    @property
    def is_proven(self) -> bool:
        """Whether a result was compared: one of the wheel's own ops', if it has any here."""
        states = set(self.ops.values()) - {"no kernel"}
        if self.coverage:
            states = {parts["forward"] for parts in self.coverage.values()}
        if not states:
            return self.passed > 0
        return self.passed > self.passed_in_torch and not states <= {"not exercised", "ran"}


@dataclass(frozen=True)
class Link:
    """One edge of the library graph. `target` is where the library was found, if it was."""

    source: str
    library: str
    status: str
    target: str | None = None


@dataclass(frozen=True)
class ArtifactSummary:
    """What was examined. A directory has no `sha256`."""

    path: str
    sha256: str | None = None
    kind: str = "wheel"
    project: str | None = None
    version: str | None = None
    platforms: tuple[str, ...] = ()
    binaries: int = 0
    # For each binary with GPU code: the architectures that it was built for.
    gpu_code: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    # For each provider: how many imported symbols were found in it.
    symbols_checked: Mapping[str, int] = field(default_factory=dict)
    links: tuple[Link, ...] = ()
    # What inspection left open, and the environment of a run has supplied.
    supplied_by_run: tuple[str, ...] = ()
    # The indexed torch releases that export all that it imports, and the same as ranges.
    torch_releases: tuple[str, ...] = ()
    torch_range: str | None = None


@dataclass(frozen=True)
class RuleSummary:
    """A rule's documentation, for formats that carry it."""

    name: str
    severity: Severity
    summary: str
    explanation: str
    cure: str
    families: tuple[str, ...] = ()


Labelled = TypeVar("Labelled", Finding, Unchecked, SmokeResult)


@dataclass(frozen=True)
class Report:
    """Everything that a run found, and did not examine."""

    artifacts: tuple[ArtifactSummary, ...] = ()
    findings: tuple[Finding, ...] = ()
    unchecked: tuple[Unchecked, ...] = ()
    smoke: tuple[SmokeResult, ...] = ()
    suppressed: tuple[Suppressed, ...] = ()
    rules: tuple[RuleSummary, ...] = ()
    fail_on: Severity = Severity.ERROR

    def fails(self, finding: Finding) -> bool:
        return finding.severity.rank >= self.fail_on.rank

    def relabelled(self, labels: Mapping[str, str]) -> Report:
        """The same report, with its artifacts under other paths."""

        def moved(item: Labelled) -> Labelled:
            return replace(item, artifact=labels.get(item.artifact, item.artifact))

        return replace(
            self,
            artifacts=tuple(replace(a, path=labels.get(a.path, a.path)) for a in self.artifacts),
            findings=tuple(moved(item) for item in self.findings),
            unchecked=tuple(moved(item) for item in self.unchecked),
            smoke=tuple(moved(item) for item in self.smoke),
            suppressed=tuple(Suppressed(moved(s.finding), s.reason) for s in self.suppressed),
        )

    @property
    def exit_status(self) -> ExitStatus:
        if any(map(self.fails, self.findings)):
            return ExitStatus.FAILED
        if any(item.required for item in self.unchecked):
            return ExitStatus.INCOMPLETE
        return ExitStatus.PASSED
