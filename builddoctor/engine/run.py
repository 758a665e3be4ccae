"""Select the rules, run them over each artifact, and order what they find."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Callable, Iterable, Iterator

from builddoctor.artifacts import inputs
from builddoctor.artifacts.model import Artifact, Kind
from builddoctor.cxx.filenames import is_source
from builddoctor.engine.session import Progress, Session
from builddoctor.engine.summary import summarise
from builddoctor.engine.suppression import Suppressor
from builddoctor.engine.unchecked import damage_beside, own_gaps
from builddoctor.model.english import listing
from builddoctor.model.errors import CannotCheckError, DamagedError, UsageError
from builddoctor.model.findings import (
    ArtifactSummary,
    Finding,
    Report,
    RuleSummary,
    SmokeResult,
    Unchecked,
)
from builddoctor.model.options import Options
from builddoctor.platforms.gpus import gpu_named
from builddoctor.platforms.targets import target_named
from builddoctor.rules.catalogue import Check, Outcome, all_checks, all_rules, selected_rules
from builddoctor.rules.subject import Subject

StrPath = str | os.PathLike[str]


def run(
    paths: Iterable[StrPath],
    options: Options,
    progress: Progress | None = None,
    *,
    inspect: Callable[[Subject], None] | None = None,
) -> Report:
    """`inspect` is shown each artifact once it is judged, while it can still be read."""
    labels = inputs.expand(paths)
    if not labels:
        raise UsageError("no path was given")
    verdict = _Verdict(options)
    sources = any("headers" in all_rules()[name].families for name in verdict.selected)
    with Session(options, progress) as session:
        for subject in session.subjects(
            labels, verdict.selected, sources=sources, meanwhile=_check_sources
        ):
            verdict.judge(subject)
            if inspect:
                inspect(subject)
    return verdict.report()


def compare(
    old: StrPath, new: StrPath, options: Options, progress: Progress | None = None
) -> Report:
    labels = [inputs.expand([path]) for path in (old, new)]
    verdict = _Verdict(dataclasses.replace(options, family="diff", select=()))
    with Session(verdict.options, progress) as session:
        subjects = list(session.subjects([*labels[0], *labels[1]], verdict.selected))
        subjects = [item for item in subjects if not item.artifact.holds_distributions]
        if len(subjects) != 2:
            raise UsageError(f"diff takes one old and one new artifact, not {len(subjects)} in all")
        before, after = subjects
        if before.artifact.damaged or not before.artifact.members or before.artifact.gaps:
            verdict.judge(before)
            verdict.add(after.unchecked("changes", "the old release cannot be read", required=True))
        elif after.artifact.members:
            after.previous = before
        verdict.judge(after)
    return verdict.report()


class _Verdict:
    """What has been found so far."""

    def __init__(self, options: Options) -> None:
        self.options, self.selected = options, selected_rules(options)
        _require_known_targets(options)
        self._suppressor = Suppressor(options, self.selected)
        self._summaries: list[ArtifactSummary] = []
        self._outcomes: list[Outcome] = []

    def add(self, outcome: Outcome) -> None:
        self._outcomes.append(outcome)

    def judge(self, subject: Subject) -> None:
        gaps = list(own_gaps(subject))
        if not gaps and not _has_anything_to_check(subject.artifact):
            if subject.artifact.holds_distributions:
                return
            reason = "it holds no wheel, no binary and no C or C++ source"
            gaps.append(subject.unchecked("everything", reason, required=True))
        self._outcomes += sorted([*gaps, *_run_checks(subject)], key=_order)
        # Companions are read as the checks need them, so their damage shows only now.
        previous = [subject.previous.artifact] if subject.previous else []
        for other in (*subject.companions, *previous):
            self._outcomes += damage_beside(subject, other)
        self._summaries.append(summarise(subject))

    def report(self) -> Report:
        outcomes = self._outcomes
        findings, suppressed = self._suppressor.apply(x for x in outcomes if isinstance(x, Finding))
        return Report(
            artifacts=tuple(self._summaries),
            findings=tuple(findings),
            unchecked=tuple(dict.fromkeys(x for x in outcomes if isinstance(x, Unchecked))),
            smoke=tuple(x for x in outcomes if isinstance(x, SmokeResult)),
            suppressed=tuple(suppressed),
            rules=rule_summaries(self.selected),
            fail_on=self.options.fail_on,
        )


def rule_summaries(names: Iterable[str]) -> tuple[RuleSummary, ...]:
    rules = (all_rules()[name] for name in sorted(names) if name in all_rules())
    return tuple(
        RuleSummary(rule.name, rule.severity, rule.summary, rule.explanation, rule.cure)
        for rule in rules
    )


def _require_known_targets(options: Options) -> None:
    for name in options.gpu_archs:
        gpu_named(name)
    for name in options.targets:
        target_named(name)


def _has_anything_to_check(artifact: Artifact) -> bool:
    return artifact.kind in (Kind.WHEEL, Kind.SDIST) or any(
        is_source(member.name) or (member.contents and member.contents.head is not None)
        for member in artifact.members.values()
    )


def _wanted_checks(subject: Subject) -> list[Check]:
    return [
        check
        for check in all_checks()
        if any(rule.name in subject.selected for rule in check.rules)
        if subject.previous or "diff" not in check.rules[0].families
    ]


def _check_sources(subject: Subject) -> None:
    subject.shared(_outcomes_from_sources)


def _outcomes_from_sources(subject: Subject) -> list[Outcome]:
    wanted = (check for check in _wanted_checks(subject) if check.sources_only)
    return [outcome for check in wanted for outcome in _run_check(check, subject)]


def _run_checks(subject: Subject) -> Iterator[Outcome]:
    wanted = _wanted_checks(subject)
    subject.progress(f"Checking {subject.artifact.path.name}")
    yield from subject.shared(_outcomes_from_sources)
    for check in wanted:
        if not (check.executes_code or check.sources_only):
            yield from _run_check(check, subject)
    executing = [check for check in wanted if check.executes_code]
    if executing and subject.artifact.kind is not Kind.SDIST:
        if not subject.options.smoke:
            yield subject.unchecked(
                "smoke tests", "--no-smoke was given", required=bool(subject.options.devices)
            )
        elif subject.artifact.damaged or not subject.artifact.members:
            yield subject.unchecked("smoke tests", "the wheel cannot be installed")
        else:
            for check in executing:
                yield from _run_check(check, subject)


def _run_check(check: Check, subject: Subject) -> Iterator[Outcome]:
    names = listing(rule.name for rule in check.rules)
    try:
        for outcome in check.run(subject):
            if not isinstance(outcome, Finding):
                yield outcome
            elif outcome.rule in subject.selected:
                severity = subject.options.severities.get(outcome.rule, outcome.severity)
                yield dataclasses.replace(outcome, severity=severity)
    except UsageError:
        raise
    except (CannotCheckError, DamagedError, OSError) as error:
        yield subject.unchecked(names, str(error), required=True)
    except Exception as error:
        if os.environ.get("BUILDDOCTOR_DEBUG"):
            raise
        reason = f"internal fault: {error!r}; BUILDDOCTOR_DEBUG=1 shows where"
        yield subject.unchecked(names, reason, required=True)


def _order(outcome: Outcome) -> tuple[int, str, str]:
    if isinstance(outcome, Finding):
        return -outcome.severity.rank, outcome.rule, outcome.message
    return 0, "", ""
