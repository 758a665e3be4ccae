"""Run the smoke stages, and report what they saw: findings, omissions and each device's tally."""

from collections.abc import Iterator

from builddoctor.model.english import listing
from builddoctor.model.errors import CannotCheckError
from builddoctor.model.findings import SmokeResult
from builddoctor.model.unchecked import Omitted
from builddoctor.platforms.devices import kind_of, require_valid
from builddoctor.rules import Finding, Group, Rule, Severity, Sightings, Subject
from builddoctor.rules.catalogue import Outcome
from builddoctor.rules.smoke import declarations as rules
from builddoctor.rules.smoke.judging.judged import Judged
from builddoctor.rules.smoke.judging.kernels import judge_fault, judge_registrations
from builddoctor.rules.smoke.judging.loading import judge_loading
from builddoctor.smoke.observations import CannotRunError, Observations, SmokePlan
from builddoctor.smoke.run import run

WHOLE_RUN = "smoke tests"
OP_RULES = {rules.SMOKE_MISSING_KERNEL, *rules.BY_ASPECT.values()} - {rules.SMOKE_DEVICE}


def run_and_judge(subject: Subject) -> Iterator[Outcome]:
    seen = _observe(subject)
    judged = [*judge_loading(subject, seen), *map(judge_fault, seen.faults)]
    if seen.registrations:
        judged += judge_registrations(seen.registrations, subject.options, seen)
    if seen.blocked and any(item.severity is Severity.ERROR for item in judged):
        seen.omit(Omitted.LOAD, "", seen.blocked, "the later stages")
    elif seen.blocked:
        seen.devices.clear()
        seen.omit(Omitted.SMOKE_UNFIT, "", seen.blocked, WHOLE_RUN)
    found = Sightings[str, Judged](subject, rules.SMOKE_IMPORT)
    for item in judged:
        for path in item.paths:
            found.add(item.key, path, item, rule=item.rule)
    yield from map(_finding, found)
    results = list(_results(subject, seen, judged))
    for result in results if subject.options.devices else ():
        if not (result.passed or result.failed):
            reason = "no case ran far enough there for its result to be compared"
            seen.omit(Omitted.DEVICE, result.device, reason, f"device {result.device}")
    yield from subject.unchecked_lines(seen.omissions)
    yield from results


def _observe(subject: Subject) -> Observations:
    def wants(*any_of: Rule) -> bool:
        return any(rule.name in subject.selected for rule in any_of)

    options, seen = subject.options, Observations()
    for name in (*options.devices, *options.target_devices):
        require_valid(name)
    plan = SmokePlan(
        *(options.python, options.devices, options.examples, options.fresh, options.deep),
        *(options.case_timeout, options.jobs),
        programs=wants(rules.SMOKE_TEST_BINARY),
        torch_kernels=wants(rules.SMOKE_DEVICE),
        ops=wants(*OP_RULES),
        sharding=wants(rules.SMOKE_SHARDING_RULE),
    )
    try:
        run(subject.loading, plan, seen, subject.progress)
    except CannotRunError as reason:
        seen.omit(Omitted.SMOKE_UNFIT, "", str(reason), WHOLE_RUN)
    except (CannotCheckError, OSError) as error:
        seen.omit(Omitted.SMOKE_FAILED, "", str(error), WHOLE_RUN)
    return seen


def _finding(group: Group[str, Judged]) -> Finding:
    worst = max(group.evidence, key=lambda item: item.severity.rank)
    devices = list(dict.fromkeys(item.device for item in group.evidence if item.device))
    others = [device for device in devices if device != worst.device]
    message = worst.message + (f"; likewise on {listing(others)}" if others else "")
    if worst.rule is rules.SMOKE_OUT_ARGUMENT:
        further = {item.message for item in group.evidence if item.device == worst.device}
        message += "".join(f". Also, {text}" for text in sorted(further - {worst.message}))
    details = {**worst.details, "reproducer": worst.reproducer}
    details |= {"devices": devices} if devices else {}
    return group.finding(
        message,
        key=worst.key,
        severity=worst.severity,
        fix=worst.fix,
        details=details,
        items=worst.items,
    )


def _results(subject: Subject, seen: Observations, judged: list[Judged]) -> Iterator[SmokeResult]:
    overrides = subject.options.severities
    counted = [item for item in judged if item.rule.name in subject.selected]
    errors = [x for x in counted if overrides.get(x.rule.name, x.severity) is Severity.ERROR]
    for name, tally in seen.devices.items():
        # What fails to load counts against the CPU, or against every device if that is not run.
        takes_loading = name == "cpu" or "cpu" not in seen.devices
        names = (name, kind_of(name), *([None] if takes_loading else []))
        failed, ops = sum(item.device in names for item in errors), dict(sorted(tally.ops.items()))
        for item in sorted(judged, key=lambda item: item.severity.rank):
            op = item.details.get("op")
            if op in ops and item.device == name and item.rule is not rules.SMOKE_MISSING_KERNEL:
                ops[op] = "failed" if item.severity is Severity.ERROR else "warning"
        counts = tally.passed, failed, tally.not_exercised
        yield SmokeResult(subject.artifact.label, name, *counts, tally.hardware, ops, tally.refused)
