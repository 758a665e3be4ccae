"""One verdict from the reports of many machines."""

import dataclasses
import functools
import operator
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from builddoctor.engine.requests import applies
from builddoctor.engine.settling import CONFIRMED, LEFT_OPEN
from builddoctor.engine.suppression import weighed
from builddoctor.model import required
from builddoctor.model.english import leaf, listing
from builddoctor.model.errors import UsageError
from builddoctor.model.findings import ArtifactSummary, Report, Severity, severity_named
from builddoctor.model.options import Options
from builddoctor.model.unchecked import NO_DEVICE, NO_SMOKE, Omitted, Unchecked
from builddoctor.platforms.devices import kind_of, require_valid
from builddoctor.rules.catalogue import all_rules

# What one machine could not load or exercise, and another may have.
OF_ONE_MACHINE = (Omitted.LOAD, Omitted.MODULE, Omitted.CASE, Omitted.OP, Omitted.FUNCTIONS)
_identity = operator.attrgetter("artifact", "fingerprint", "severity", "message", "locations")


def merge(
    reports: Sequence[Report],
    devices: str | Iterable[str] = (),
    fail_on: Severity | str | None = None,
    options: Options | None = None,
) -> Report:
    """One report of many, incomplete unless each wheel has passed on each device that applies.

    Of `options`, it reads `strict` and the ignore entries for checks.
    """
    if not reports:
        raise UsageError("there is no report to merge")
    artifacts: dict[str, ArtifactSummary] = {}
    parts = [_relabelled(report, artifacts) for report in reports]
    findings = [finding for part in parts for finding in part.findings]
    # One machine's ignore entry may be in use on another, which may also have an expected wheel.
    stale = Counter(f.fingerprint for f in findings if f.rule in ("stale-ignore", "tag-missing"))
    findings = [f for f in findings if stale.get(f.fingerprint, len(parts)) >= len(parts)]
    strictest = min((part.fail_on for part in parts), key=lambda level: level.rank)
    suppressed = {_identity(s.finding): s for part in parts for s in part.suppressed}
    distinct = {_identity(finding): finding for finding in findings}.values()
    merged = Report(
        artifacts=tuple(artifacts.values()),
        findings=tuple(sorted(distinct, key=lambda f: (f.artifact, -f.severity.rank, f.rule))),
        smoke=tuple({repr(item): item for part in parts for item in part.smoke}.values()),
        suppressed=tuple(suppressed.values()),
        rules=tuple({rule.name: rule for part in parts for rule in part.rules}.values()),
        fail_on=severity_named(fail_on) if fail_on else strictest,
    )
    targets = [devices] if isinstance(devices, str) else list(devices)
    for name in targets:
        require_valid(name)
    unchecked = [
        item
        for part in parts
        for item in part.unchecked
        if not (_is_settled(item, merged, targets) or _was_done_elsewhere(item, part, parts))
        if item.kind is not Omitted.FAMILY
    ]
    unchecked += (*_unproven(merged, targets), *_families_not_run(merged, parts))
    lines = weighed(dict.fromkeys(unchecked), options or Options())
    return dataclasses.replace(merged, unchecked=lines)


def _relabelled(report: Report, known: dict[str, ArtifactSummary]) -> Report:
    """The same bytes get one label wherever each machine kept them; other bytes get another."""
    labels = {}
    for artifact in report.artifacts:
        key = artifact.sha256 or artifact.path
        if key not in known:
            clashes = any(leaf(other.path) == leaf(artifact.path) for other in known.values())
            label = (
                f"{artifact.path} (build {key[:8]})"
                if clashes and artifact.sha256
                else artifact.path
            )
            known[key] = dataclasses.replace(artifact, path=label)
        elif _knowledge(artifact) > _knowledge(known[key]):
            known[key] = dataclasses.replace(artifact, path=known[key].path)
        labels[artifact.path] = known[key].path
    return report.relabelled(labels)


def _knowledge(artifact: ArtifactSummary) -> tuple[int, int]:
    """How much a report knows of a wheel. A run without --with knows less."""
    return sum(artifact.symbols_checked.values()), len(artifact.links)


def _was_done_elsewhere(item: Unchecked, part: Report, parts: list[Report]) -> bool:
    """Whether another machine ran the same rules on the wheel, and did not leave this out."""
    rules = {rule.name for rule in part.rules}

    def devices_of(report: Report) -> set[str]:
        return {x.device for x in report.smoke if x.artifact == item.artifact}

    def left_by(report: Report) -> set[str]:
        lines = (x for x in report.unchecked if (x.artifact, x.kind) == (item.artifact, item.kind))
        return {name for line in lines for name in line.subject.split(", ")}

    is_of_a_run = item.kind in OF_ONE_MACHINE
    return (item.kind in LEFT_OPEN or is_of_a_run) and any(
        any(artifact.path == item.artifact for artifact in other.artifacts)
        and rules <= {rule.name for rule in other.rules}
        and left_by(other).isdisjoint(["", *item.subject.split(", ")])
        and not (is_of_a_run and not set() < devices_of(other) >= devices_of(part))
        for other in parts
    )


def _families_not_run(merged: Report, parts: list[Report]) -> Iterator[Unchecked]:
    """For each wheel, the families of rules that no report has run on it."""
    for wheel in (item for item in merged.artifacts if item.kind == "wheel"):
        ran = set()
        for part in (x for x in parts if any(a.path == wheel.path for a in x.artifacts)):
            names = {rule.name for rule in part.rules}
            lines = (
                x for x in part.unchecked if (x.artifact, x.kind) == (wheel.path, Omitted.FAMILY)
            )
            # A merged report lists the rules of all its wheels.
            left = {name for line in lines for name in line.subject.split(", ")}
            ran |= {name for name, own in _own_rules().items() if own & names} - left
        if "diff" not in ran and (absent := sorted(_own_rules().keys() - ran - {"diff"})):
            what, reason = f"the rules of {listing(absent, 5)}", "no report has run them on it"
            yield Unchecked(wheel.path, what, reason, False, Omitted.FAMILY, ", ".join(absent))


@functools.cache
def _own_rules() -> dict[str, set[str]]:
    """For each command's family, the rules that no other command runs."""
    own: dict[str, set[str]] = {}
    for rule in (x for x in all_rules().values() if len(x.families) == 1 and not x.always_runs):
        own.setdefault(rule.families[0], set()).add(rule.name)
    return own


def _is_settled(item: Unchecked, merged: Report, targets: list[str]) -> bool:
    """Whether another machine has run the smoke tests that this one could not."""
    if item.kind in NO_DEVICE:
        return _is_proven(merged, item.artifact, item.subject)
    # Without targets, nothing shows that a run elsewhere covers the device that was asked for.
    if item.required and not targets:
        return False
    return item.kind in NO_SMOKE and any(s.artifact == item.artifact for s in merged.smoke)


def _is_proven(merged: Report, label: str, device: str) -> bool:
    findings = [*merged.findings, *(item.finding for item in merged.suppressed)]
    # A failed case counts through its finding, which may have been accepted.
    of_runs = {name for name, rule in all_rules().items() if rule.executes_code}
    judged = any(
        f.artifact == label and (f.rule in of_runs or CONFIRMED in f.details) for f in findings
    )
    return any(
        result.artifact == label
        and device.lower() in (result.device.lower(), kind_of(result.device))
        and result.is_proven
        and not result.emulator
        and (judged or not result.failed)
        for result in merged.smoke
    )


def _unproven(merged: Report, devices: list[str]) -> Iterator[Unchecked]:
    options = Options(target_devices=tuple(devices))

    def line(label: str, kind: Omitted, device: str, reason: str) -> Unchecked:
        return required.unchecked(options, label, kind, device, f"smoke tests on {device}", reason)

    wheels = [artifact for artifact in merged.artifacts if artifact.kind == "wheel"]
    builds = Counter(map(_file_stem, wheels))
    for wheel in wheels:
        digest = (wheel.sha256 or "?")[:12]
        reason = f"no report shows the wheel with SHA-256 {digest} passing there"
        if builds[_file_stem(wheel)] > 1:
            reason += "; the reports were made from different builds of it"
        for device in devices:
            if applies(device, wheel) and not _is_proven(merged, wheel.path, device):
                yield line(wheel.path, Omitted.UNPROVEN_DEVICE, device, reason)
    for device in devices:
        if not any(applies(device, wheel) for wheel in wheels):
            kind = Omitted.UNTARGETED_DEVICE if wheels else Omitted.UNPROVEN_DEVICE
            yield line("reports", kind, device, "no wheel is built for it")


def _file_stem(wheel: ArtifactSummary) -> str:
    return leaf(wheel.path).partition(".whl")[0]
