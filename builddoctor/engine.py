"""Select the rules, run them over each artifact, and order what they find."""

from __future__ import annotations

import dataclasses
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator

from builddoctor.artifacts import inputs
from builddoctor.artifacts.model import Artifact, Kind
from builddoctor.cxx.filenames import is_source
from builddoctor.errors import CannotCheckError, DamagedError, UsageError
from builddoctor.findings import Finding, Report, RuleSummary, SmokeResult, Unchecked
from builddoctor.options import Options
from builddoctor.phrases import listing
from builddoctor.platforms.gpus import gpu_named
from builddoctor.platforms.targets import target_named
from builddoctor.rules.catalogue import Check, Outcome, all_checks, all_rules, selected_rules
from builddoctor.rules.subject import Subject
from builddoctor.session import Progress, Session
from builddoctor.summary import summarise
from builddoctor.suppression import Suppressor


def run(
    paths: Iterable[str | os.PathLike[str]], options: Options, progress: Progress | None = None
) -> Report:
    labels = inputs.expand(paths)
    if not labels:
        raise UsageError("no path was given")
    selected = selected_rules(options)
    _require_known_targets(options)
    suppressor = Suppressor(options, selected)
    sources = any("headers" in all_rules()[name].families for name in selected)
    summaries, outcomes = [], []
    with Session(options, progress) as session:
        for subject in session.subjects(labels, selected, sources=sources):
            gaps = list(_gaps(subject))
            if not gaps and not _has_anything_to_check(subject.artifact):
                if subject.artifact.holds_distributions:
                    continue
                reason = "it holds no wheel, no binary and no C or C++ source"
                gaps.append(subject.unchecked("everything", reason, required=True))
            found = [*gaps, *_run_checks(subject)]
            outcomes += sorted(found, key=_order)
            summaries.append(summarise(subject))
    findings, suppressed = suppressor.apply(item for item in outcomes if isinstance(item, Finding))
    return Report(
        artifacts=tuple(summaries),
        findings=tuple(findings),
        unchecked=tuple(dict.fromkeys(item for item in outcomes if isinstance(item, Unchecked))),
        smoke=tuple(item for item in outcomes if isinstance(item, SmokeResult)),
        suppressed=tuple(suppressed),
        rules=rule_summaries(selected),
        fail_on=options.fail_on,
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


def _gaps(subject: Subject) -> Iterator[Unchecked]:
    by_reason = defaultdict(list)
    for what, reason in subject.artifact.gaps:
        by_reason[reason].append(what)
    for member in subject.artifact.members.values():
        if member.contents and member.contents.skipped:
            by_reason[member.contents.skipped].append(member.name)
    for reason, names in by_reason.items():
        yield subject.unchecked(listing(names, 10), reason, required=True)


def _run_checks(subject: Subject) -> Iterator[Outcome]:
    wanted = [
        check
        for check in all_checks()
        if any(rule.name in subject.selected for rule in check.rules)
    ]
    subject.progress(f"Checking {subject.artifact.path.name}")
    for check in wanted:
        if not check.executes_code:
            yield from _run_check(check, subject)
    executing = [check for check in wanted if check.executes_code]
    if executing and subject.artifact.kind is not Kind.SDIST:
        if not subject.options.smoke:
            yield subject.unchecked("smoke tests", "--no-smoke was given")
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
