"""One verdict from the reports of many machines."""

import dataclasses
import operator
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from builddoctor.model import required
from builddoctor.model.english import leaf
from builddoctor.model.findings import ArtifactSummary, Report, Severity
from builddoctor.model.options import Options
from builddoctor.model.unchecked import NO_DEVICE, NO_SMOKE, Omitted, Unchecked
from builddoctor.platforms.devices import DEVICES, EVERYWHERE, kind_of, row_of
from builddoctor.platforms.tags import parse_platform
from builddoctor.rules.catalogue import all_rules

_identity = operator.attrgetter("artifact", "fingerprint", "severity", "message", "locations")


def merge(
    reports: Sequence[Report], devices: Iterable[str] = (), fail_on: Severity | None = None
) -> Report:
    """One report of many, incomplete unless each wheel has passed on each device that applies."""
    artifacts: dict[str, ArtifactSummary] = {}
    parts = [_relabelled(report, artifacts) for report in reports]
    findings = [finding for part in parts for finding in part.findings]
    # One machine's ignore entry may be in use on another.
    stale = Counter(f.fingerprint for f in findings if f.rule == "stale-ignore")
    findings = [f for f in findings if stale.get(f.fingerprint, len(parts)) >= len(parts)]
    strictest = min((part.fail_on for part in parts), key=lambda s: s.rank, default=Severity.ERROR)
    suppressed = {_identity(s.finding): s for part in parts for s in part.suppressed}
    distinct = {_identity(finding): finding for finding in findings}.values()
    merged = Report(
        artifacts=tuple(artifacts.values()),
        findings=tuple(sorted(distinct, key=lambda f: (f.artifact, -f.severity.rank, f.rule))),
        smoke=tuple({repr(item): item for part in parts for item in part.smoke}.values()),
        suppressed=tuple(suppressed.values()),
        rules=tuple({rule.name: rule for part in parts for rule in part.rules}.values()),
        fail_on=fail_on or strictest,
    )
    targets = list(devices)
    unchecked = [
        item
        for part in parts
        for item in part.unchecked
        if not (_is_settled(item, merged, targets) or _was_supplied(item, part, parts))
    ]
    unchecked += _unproven(merged, targets)
    return dataclasses.replace(merged, unchecked=tuple(dict.fromkeys(unchecked)))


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


def _was_supplied(item: Unchecked, part: Report, parts: list[Report]) -> bool:
    """Whether another machine ran the same rules, and had the dependencies that this one lacked."""
    rules = {rule.name for rule in part.rules}
    return item.kind is Omitted.DEPENDENCY and any(
        any(artifact.path == item.artifact for artifact in other.artifacts)
        and rules <= {rule.name for rule in other.rules}
        and not any(u.artifact == item.artifact and u.kind is item.kind for u in other.unchecked)
        for other in parts
    )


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
    judged = any(f.artifact == label and f.rule in of_runs for f in findings)
    return any(
        result.artifact == label
        and device.lower() in (result.device.lower(), kind_of(result.device))
        and result.passed > 0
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


def applies(device: str, wheel: ArtifactSummary) -> bool:
    """Whether a wheel is meant for a device, by its platform, its version and its GPU code."""
    row = row_of(device)
    if row.systems == EVERYWHERE:
        return True
    tags = wheel.platforms or _file_stem(wheel).rpartition("-")[2].split(".")
    platforms = list(filter(None, map(parse_platform, tags)))
    if platforms and not any(platform.os in row.systems for platform in platforms):
        return False
    build = (wheel.version or "").partition("+")[2]
    if any(other.build_mark and re.search(other.build_mark, build) for other in DEVICES.values()):
        return bool(re.search(row.build_mark, build))
    archs = [arch for archs in wheel.gpu_code.values() for arch in archs]
    return not (archs and row.code_prefixes) or any(x.startswith(row.code_prefixes) for x in archs)
