"""Run the smoke stages, and report what they saw: findings, omissions and each device's tally."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from builddoctor.artifacts.model import Kind
from builddoctor.model.english import listing
from builddoctor.model.findings import FORMERLY, SmokeResult
from builddoctor.model.unchecked import Omission, Omitted
from builddoctor.platforms.devices import kind_of
from builddoctor.rules import Finding, Rule, Severity, Subject
from builddoctor.rules.catalogue import Outcome
from builddoctor.rules.smoke import declarations as rules
from builddoctor.rules.smoke.judging.kernels import judge_fault, judge_registrations
from builddoctor.rules.smoke.judging.loading import judge_loading, judge_lost_modules
from builddoctor.rules.smoke.judging.process import judge_process
from builddoctor.rules.smoke.judging.tests import judge_program, judge_tests
from builddoctor.smoke.observations import (
    NO_KERNEL,
    PASSED,
    Observations,
    OpFault,
    SmokePlan,
    Tally,
)
from builddoctor.smoke.run import run_everywhere

OP_RULES = {rules.SMOKE_MISSING_KERNEL, *rules.BY_ASPECT.values()} - {rules.SMOKE_DEVICE}


def run_and_judge(subject: Subject) -> Iterator[Outcome]:
    """One cause is one finding, however many machines show it."""
    findings: dict[str, Finding] = {}
    omissions: list[Omission] = []
    for seen in run_everywhere(subject.loading, _plan(subject), subject.progress):
        subject.loaded_in_run |= seen.loaded
        for item in _judge_run(subject, seen):
            if not isinstance(item, Finding):
                yield item
            elif (
                known := findings.get(item.fingerprint)
            ) is None or known.severity.rank < item.severity.rank:
                findings[item.fingerprint] = _placed(item, seen.machine)
        omissions += seen.omissions
    yield from findings.values()
    yield from subject.unchecked_lines(omissions)


def _placed(finding: Finding, machine: str) -> Finding:
    if not machine:
        return finding
    details = {**finding.details, "machine": machine}
    return replace(finding, message=f"{finding.message}; with {machine}", details=details)


def _judge_run(subject: Subject, seen: Observations) -> Iterator[Finding | SmokeResult]:
    faults = [(item, judge_fault(subject, item)) for item in seen.faults]
    judged = [*judge_loading(subject, seen), *(finding for _, finding in faults)]
    judged += (*judge_lost_modules(subject, seen), *judge_registrations(subject, seen))
    judged += (*_of_tests(subject, seen), *judge_process(subject, seen))
    judged += (judge_program(subject, each) for each in seen.failed_programs)
    if seen.blocked and any(item.severity is Severity.ERROR for item in judged):
        seen.omit(Omitted.LOAD, "", seen.blocked, "the later stages")
    elif seen.blocked:
        seen.devices.clear()
        seen.omit(Omitted.SMOKE_UNFIT, "", seen.blocked, seen.whole_run)
    alike = defaultdict(list)
    for item in judged:
        alike[item.fingerprint].append(item)
    yield from map(_joined, alike.values())
    for fault, finding in sorted(faults, key=lambda pair: pair[1].severity.rank):
        if isinstance(fault, OpFault) and finding.rule in subject.selected:
            _mark(seen.devices.get(fault.device, Tally()), fault, finding.severity)
    results = list(_results(subject, seen, judged))
    for result in results if subject.options.devices and not seen.is_repeat else ():
        if not (result.is_proven or result.failed):
            ops = [op for op, state in result.ops.items() if state != NO_KERNEL]
            reason = "no case ran far enough there for its result to be compared"
            if ops:
                reason = f"none of the wheel's ops ({listing(ops)}) gave a result there to compare"
            seen.omit(Omitted.DEVICE, result.device, reason, f"device {result.device}")
    yield from results


def _of_tests(subject: Subject, seen: Observations) -> list[Finding]:
    # Whoever has turned the rule off by name knows that the tests fail.
    if rules.SMOKE_TESTS.name not in {*subject.selected, *subject.options.ignore}:
        for item in seen.failed_tests:
            kind = Omitted.EXAMPLES if item.is_example else Omitted.TESTS
            seen.omit(kind, item.name, f"it fails; --select {rules.SMOKE_TESTS.name} shows how")
    return [judge_tests(subject, item) for item in seen.failed_tests]


def _plan(subject: Subject) -> SmokePlan:
    def wants(*any_of: Rule) -> bool:
        return any(rule.name in subject.selected for rule in any_of)

    options = subject.options
    home = Path() if "tests" in options.asked else Path(options.config_label).parent
    return SmokePlan(
        *(options.python, options.devices, options.examples, options.tests, home),
        fresh=options.fresh,
        emulate=options.emulate,
        # A configured level is for the static rules and for `--emulate`.
        cpus=options.cpu if options.emulate or "cpu" in options.asked else (),
        newest=options.full or options.with_deps != "lowest",
        lowest=options.full or options.with_deps == "lowest",
        deep=options.deep,
        case_timeout=options.case_timeout,
        jobs=options.jobs,
        modules=wants(rules.SMOKE_IMPORT, rules.SMOKE_EXIT),
        programs=wants(rules.SMOKE_TEST_BINARY),
        runs_suites=options.deep
        or (options.family == "smoke" and subject.artifact.kind is not Kind.WHEEL),
        torch_kernels=wants(rules.SMOKE_DEVICE),
        ops=wants(*OP_RULES),
        sharding=wants(rules.SMOKE_SHARDING_RULE),
    )


def _device(finding: Finding) -> str | None:
    """Where one observation was made. None for a fault that no device escapes."""
    return next(iter(finding.details.get("devices", ())), None)


def _joined(alike: list[Finding]) -> Finding:
    """One finding for a cause that several cases show, in the words of the worst."""
    worst = max(alike, key=lambda item: item.severity.rank)
    devices = list(dict.fromkeys(filter(None, map(_device, alike))))
    others = [device for device in devices if device != _device(worst)]
    message = worst.message + (f"; likewise on {listing(others)}" if others else "")
    if worst.rule == rules.SMOKE_OUT_ARGUMENT.name:
        further = {item.message for item in alike if _device(item) == _device(worst)}
        message += "".join(f". Also, {text}" for text in sorted(further - {worst.message}))
    places = sorted({place for item in alike for place in item.locations}, key=lambda at: at.path)
    details = {**worst.details, "devices": devices} if devices else {**worst.details}
    if former := next((x.details[FORMERLY] for x in alike if FORMERLY in x.details), None):
        details[FORMERLY] = former
    return replace(worst, message=message, locations=tuple(places), details=details)


def _results(subject: Subject, seen: Observations, judged: list[Finding]) -> Iterator[SmokeResult]:
    overrides = subject.options.severities
    counted = [item for item in judged if item.rule in subject.selected]
    errors = [x for x in counted if overrides.get(x.rule, x.severity) is Severity.ERROR]
    for name, tally in seen.devices.items():
        # What fails to load counts against the CPU, or against every device if that is not run.
        takes_loading = name == "cpu" or "cpu" not in seen.devices
        names = (name, kind_of(name), *([None] if takes_loading else []))
        failed = sum(_device(item) in names for item in errors)
        yield SmokeResult(
            subject.artifact.label,
            name,
            tally.passed,
            failed,
            tally.not_exercised,
            tally.hardware,
            dict(sorted(tally.ops.items())),
            tally.refused,
            dict(sorted(tally.coverage.items())),
            tally.passed_in_torch,
            seen.machine,
            seen.emulator,
        )


def _mark(tally: Tally, fault: OpFault, severity: Severity) -> None:
    """Show a fault beside its op. A guess that the search has given up proves nothing of it."""
    name, state = fault.op.name, "failed" if severity is Severity.ERROR else "warning"
    is_stray = fault.sample is None and severity is not Severity.ERROR
    if name in tally.ops and not (is_stray and tally.ops[name] == PASSED):
        tally.ops[name] = state
        if name in tally.coverage and not is_stray:
            tally.coverage[name][fault.part] = state
