"""Plan, edit, bundle and check again; then let the result appear whole."""

from __future__ import annotations

import dataclasses
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from builddoctor.analysis.loading.simulation import Simulation
from builddoctor.engine.session import Progress, Session
from builddoctor.engine.verdict import Verdict
from builddoctor.model.english import listing
from builddoctor.model.errors import CannotCheckError, UsageError
from builddoctor.model.findings import Report, Severity
from builddoctor.model.options import Options
from builddoctor.model.unchecked import NO_SMOKE, Omitted, Unchecked
from builddoctor.repair import plan, repack
from builddoctor.repair.vendor import plan_vendoring
from builddoctor.system import files

# An edit can uncover these, which the missing library hid, but cannot cause them.
UNCOVERED = {"symbol-missing", "export-missing", "int64-symbol-mismatch", "cxx11-abi-mismatch"}


@dataclass
class Repair:
    """What `fix` did to one wheel, and the report of its output, or else of its input."""

    report: Report
    steps: list[str] = field(default_factory=list)
    refused: dict[str, str] = field(default_factory=dict)
    output: Path | None = None


@dataclass(frozen=True)
class Fixer:
    """Cures wheels, one at a time."""

    options: Options
    vendor: bool = False
    clear_execstack: bool = False
    dry_run: bool = False
    progress: Progress | None = None

    def fix_all(self, wheels: Sequence[Path], directory: Path) -> Iterator[tuple[Path, Repair]]:
        """Refuses, before it writes anything, if a copy would replace an input or another copy."""
        for wheel in wheels:
            if not wheel.name.endswith(".whl") or not wheel.is_file():
                raise UsageError(f"{wheel} is not a wheel")
            _require_new(directory / wheel.name, wheels)
            if len(alike := [str(x) for x in wheels if x.name.lower() == wheel.name.lower()]) > 1:
                raise UsageError(
                    f"{listing(alike)} would have one copy; fix each into its own directory"
                )
        kept = list(wheels)
        for wheel in wheels:
            yield wheel, (repair := self._fix(wheel, directory, kept))
            kept += filter(None, [repair.output])

    def _fix(self, wheel: Path, directory: Path, kept: Sequence[Path]) -> Repair:
        examined = self._examine(wheel)
        repair = Repair(examined.report)
        if examined.refusal:
            repair.refused[wheel.name] = examined.refusal
            line = Unchecked(
                str(wheel), "a copy", examined.refusal, True, Omitted.REQUEST, wheel.name
            )
            repair.report = dataclasses.replace(
                repair.report, unchecked=(*repair.report.unchecked, line)
            )
        elif self.dry_run:
            repair.steps = examined.steps + (
                [examined.vendoring.describe()] if examined.vendoring else []
            )
        else:
            with tempfile.TemporaryDirectory(prefix="builddoctor-") as scratch:
                made = self._cure(wheel, examined, Path(scratch), repair)
                repair.output = directory / made.name
                _require_new(repair.output, kept)  # bundling may have changed its tag
                with files.replacing(repair.output) as partial:
                    shutil.copyfile(made, partial)
            repair.report = repair.report.relabelled({str(made): str(repair.output)})
        return repair

    def _cure(self, wheel: Path, examined: _Examined, scratch: Path, repair: Repair) -> Path:
        wheel, examined = self._edit(wheel, examined, scratch / "edited", repair)
        if examined.vendoring:
            repair.steps.append(examined.vendoring.describe())
            wheel = examined.vendoring.run(wheel, scratch / "vendored")
            wheel, examined = self._edit(wheel, self._examine(wheel), scratch / "tidied", repair)
        repair.report = examined.report
        if examined.spared:
            why = "a library that no wheel supplies may be found there (--vendor bundles it)"
            repair.steps.append(f"keep {listing(examined.spared)}: {why}")
        return wheel

    def _edit(
        self, wheel: Path, before: _Examined, directory: Path, repair: Repair
    ) -> tuple[Path, _Examined]:
        if not before.steps:
            return wheel, before
        directory.mkdir()
        edited = directory / wheel.name
        if self.progress:
            self.progress(f"Rewriting {wheel.name}")
        repair.refused |= repack.rewrite(wheel, edited, before.edits)
        repair.steps += plan.describe(e for e in before.edits if e.path not in repair.refused)
        repair.steps.append("rewrite RECORD")
        after = self._examine(edited)
        if new := _errors(after.report) - _errors(before.report):
            faults = listing(sorted(f"{rule} in {path}" for rule, path in new))
            raise CannotCheckError(
                f"nothing was written: editing {wheel.name} would cause {faults}"
            )
        return edited, after

    def _examine(self, wheel: Path) -> _Examined:
        options = dataclasses.replace(self.options, smoke=False, strict=False)
        verdict = Verdict(options)
        with Session(options, self.progress) as session:
            (subject,) = session.subjects([str(wheel)])
            verdict.judge(subject)
            report = verdict.report()
            unchecked = tuple(item for item in report.unchecked if item.kind not in NO_SMOKE)
            return _Examined(
                self, dataclasses.replace(report, unchecked=unchecked), subject.loading
            )


class _Examined:
    def __init__(self, fixer: Fixer, report: Report, loaded: Simulation) -> None:
        self.report = report
        members = loaded.artifact.members.values()
        every = (*report.findings, *(item.finding for item in report.suppressed))
        errors = {finding.rule for finding in every if finding.severity is Severity.ERROR}
        is_whole = members and not any(m.contents and m.contents.skipped for m in members)
        planned = plan.plan_edits(loaded, report.findings, clear_execstack=fixer.clear_execstack)
        self.edits = [edit for edit in planned if any(edit.steps())]
        self.spared = sorted({entry for edit in planned for entry in edit.spared})
        self.steps = plan.describe(self.edits)
        if self.edits or any(finding.rule == "record-mismatch" for finding in report.findings):
            self.steps.append("rewrite RECORD")
        self.vendoring = plan_vendoring(loaded) if fixer.vendor else None
        self.refusal = ""
        lost = loaded.artifact.lost
        if not (is_whole and errors.isdisjoint(("wheel-unreadable", "unsafe-member"))):
            self.refusal = "it is damaged or could not be read whole"
        elif lost and (self.steps or self.vendoring):
            self.refusal = (
                f"a new RECORD would hide that it has lost {listing(lost)}; build it again"
            )


def _require_new(output: Path, kept: Iterable[Path]) -> None:
    if output.exists() and any(map(output.samefile, kept)):
        raise UsageError(f"{output} is an input or another's copy; choose another directory")


def _errors(report: Report) -> set[tuple[str, str]]:
    errors = (
        f for f in report.findings if f.severity is Severity.ERROR and f.rule not in UNCOVERED
    )
    return {(finding.rule, place.path) for finding in errors for place in finding.locations}
