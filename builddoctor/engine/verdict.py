"""Run the selected rules over each artifact, and gather what they find into a report."""

import contextlib
import dataclasses
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from builddoctor.artifacts.contents import WheelContents
from builddoctor.artifacts.defects import DefectError
from builddoctor.artifacts.model import Artifact, Kind
from builddoctor.cxx.filenames import is_source
from builddoctor.engine import requests, settling
from builddoctor.engine.summary import analysed, summarise
from builddoctor.engine.suppression import Suppressor, weighed
from builddoctor.engine.unchecked import damage_beside, unexamined
from builddoctor.model.english import listing
from builddoctor.model.errors import CannotCheckError, DamagedError, UsageError, internal_fault
from builddoctor.model.findings import ArtifactSummary, Finding, Report, RuleSummary, SmokeResult
from builddoctor.model.options import Options
from builddoctor.model.unchecked import Omitted, Unchecked
from builddoctor.platforms.tags import Tags
from builddoctor.rules.catalogue import (
    Check,
    Outcome,
    Release,
    all_checks,
    all_rules,
    release_checks,
    selected_rules,
)
from builddoctor.rules.smoke.folding import folded
from builddoctor.rules.subject import Subject
from builddoctor.rules.wheel.container import describe


class Examined(NamedTuple):
    summary: ArtifactSummary
    outcomes: list[Outcome]
    contents: WheelContents | None


class Verdict:
    """What has been found so far, in one run."""

    def __init__(self, options: Options) -> None:
        self.options, self.selected = options, selected_rules(options)
        requests.require_effect(options, self.selected)
        self._suppressor = Suppressor(options, self.selected)
        self._summaries: list[ArtifactSummary] = []
        self._outcomes: list[Outcome] = []
        self.wheels: list[WheelContents] = []
        # For `diff`: the tags of every wheel of the release before.
        self.previous: list[Tags] = []

    def add(self, *outcomes: Outcome) -> None:
        self._outcomes += outcomes

    def judge(self, subject: Subject) -> None:
        self.record(self.examine(subject))

    def record(self, examined: Examined | None) -> None:
        if examined:
            self._summaries.append(examined.summary)
            self._outcomes += examined.outcomes
            self.wheels += filter(None, [examined.contents])

    @staticmethod
    def examine(subject: Subject) -> Examined | None:
        """Run every check. Several subjects can be examined at once."""
        # The header rules go first: they need not wait until the binaries are scanned.
        early = [x for x in all_checks() if "headers" in x.rules[0].families and not x.steps]
        _take_step(subject, 0)
        outcomes = _run_checks(subject, early)
        _take_step(subject, 1)
        subject.artifact.wait()
        unchecked = list(unexamined(subject))
        is_explained = any(item.required for item in unchecked)
        if not is_explained and not _has_anything_to_check(subject.artifact):
            if subject.artifact.holds_distributions:
                return None
            reason = "it holds no wheel, no binary and no C or C++ source"
            unchecked.append(subject.unchecked(Omitted.UNREADABLE, [], "everything", reason))
        outcomes = [*unchecked, *outcomes]
        summary = summarise(subject.artifact)
        subject.options = requests.for_artifact(subject.options, summary)
        outcomes += _run_checks(subject, [check for check in all_checks() if check not in early])
        outcomes = settling.without_repeats(outcomes)
        with _guard(subject, ["the library graph"], outcomes):
            settled = list(settling.settled_by_run(subject, outcomes))
            outcomes[:] = [item for item in outcomes if item not in settled]
            summary = analysed(summary, subject, settled)
        outcomes.sort(key=_order)
        # Companions are read as the checks need them, so their damage shows only now.
        previous = [subject.previous.artifact] if subject.previous else []
        for other in (*subject.companions, *previous):
            outcomes += damage_beside(subject, other)
        is_sound = subject.artifact.kind is Kind.WHEEL and not subject.artifact.damaged
        is_compared = is_sound and subject.artifact.members and release_checks(subject.selected)
        return Examined(summary, outcomes, WheelContents(subject.artifact) if is_compared else None)

    def report(self) -> Report:
        smoke = tuple(x for x in self._outcomes if isinstance(x, SmokeResult))
        release = Release(self.wheels, list(smoke), self.options, self.previous)
        compared = (x for check in release_checks(self.selected) for x in check(release))
        outcomes = [*self._outcomes, *(_as_configured(x, self.options) for x in compared)]
        found = [x for x in outcomes if isinstance(x, Finding)]
        findings, suppressed = self._suppressor.apply(found, has_run=bool(smoke))
        report = Report(
            artifacts=tuple(self._summaries),
            findings=tuple(folded(findings)),
            unchecked=tuple(dict.fromkeys(x for x in outcomes if isinstance(x, Unchecked))),
            smoke=smoke,
            suppressed=tuple(suppressed),
            rules=rule_summaries(self.selected),
            fail_on=self.options.fail_on,
        )
        unchecked = (*report.unchecked, *requests.unmet(self.options, report))
        return dataclasses.replace(report, unchecked=weighed(unchecked, self.options))


def rule_summaries(names: Iterable[str]) -> tuple[RuleSummary, ...]:
    rules = (all_rules()[name] for name in sorted(names) if name in all_rules())
    return tuple(
        RuleSummary(
            rule.name, rule.severity, rule.summary, rule.explanation, rule.cure, rule.families
        )
        for rule in rules
    )


def _has_anything_to_check(artifact: Artifact) -> bool:
    return artifact.kind in (Kind.WHEEL, Kind.SDIST) or any(
        is_source(member.name) or (member.contents and member.contents.head is not None)
        for member in artifact.members.values()
    )


def _take_step(subject: Subject, number: int) -> None:
    # Whatever fails here fails again in the check itself, which reports it.
    with _guard(subject, [], []):
        for check in all_checks():
            if check.steps and any(rule.name in subject.selected for rule in check.rules):
                check.steps[number](subject)


def _run_checks(subject: Subject, checks: list[Check]) -> list[Outcome]:
    subject.progress(f"Checking {subject.artifact.path.name}")
    outcomes: list[Outcome] = []
    for check in checks:
        names = [rule.name for rule in check.rules]
        lacks_previous = "diff" in check.rules[0].families and not subject.previous
        if subject.selected.isdisjoint(names) or lacks_previous:
            continue
        with _guard(subject, names, outcomes):
            for outcome in check.run(subject):
                if not isinstance(outcome, Finding) or outcome.rule in subject.selected:
                    outcomes.append(_as_configured(outcome, subject.options))
    return outcomes


def _as_configured(outcome: Outcome, options: Options) -> Outcome:
    if isinstance(outcome, Finding) and outcome.rule in options.severities:
        return dataclasses.replace(outcome, severity=options.severities[outcome.rule])
    return outcome


@contextlib.contextmanager
def _guard(subject: Subject, names: list[str], outcomes: list[Outcome]) -> Iterator[None]:
    """Turn a failure in the block into a line that says what `names` could not check."""
    try:
        yield
        return
    except UsageError:
        raise
    except DefectError as error:
        reason = describe(error.defect)
    except (CannotCheckError, DamagedError, OSError) as error:
        reason = str(error)
    except Exception as error:
        reason = internal_fault(error)
    outcomes.append(subject.unchecked(Omitted.RULE, names, listing(names), reason))


def _order(outcome: Outcome) -> tuple[int, str, str]:
    if isinstance(outcome, Finding):
        return -outcome.severity.rank, outcome.rule, outcome.message
    return 0, "", ""
