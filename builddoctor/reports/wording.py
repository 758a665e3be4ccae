"""What every format says in the same words."""

from __future__ import annotations

import posixpath
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from builddoctor.model.english import count, listing
from builddoctor.model.findings import (
    ArtifactSummary,
    ExitStatus,
    Finding,
    Location,
    Report,
    Severity,
    SmokeResult,
    Unchecked,
)
from builddoctor.model.lazy_regex import lazy

# Controls, line and direction changes, lone surrogates, and what XML cannot hold.
UNPRINTABLE = lazy(
    "[\x00-\x1f\x7f-\x9f\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)
# How `merge` words a device on which a wheel has not passed.
UNPROVEN = "smoke tests on "
VERDICTS = {
    ExitStatus.PASSED: "PASSED",
    ExitStatus.FAILED: "FAILED",
    ExitStatus.INCOMPLETE: "INCOMPLETE",
}


class Section(NamedTuple):
    """Everything about one artifact. The configuration's section has no summary."""

    label: str
    summary: ArtifactSummary | None
    findings: list[Finding]
    unchecked: list[Unchecked]
    smoke: list[SmokeResult]


def escape_controls(text: str) -> str:
    """One line of visible characters, whatever an artifact put in it."""
    return UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def escaped_lines(text: str) -> list[str]:
    return [escape_controls(line) for line in text.rstrip("\n").split("\n")]


def place(location: Location) -> str:
    return escape_controls(f"{location.path}:{location.line}" if location.line else location.path)


def sections(report: Report) -> list[Section]:
    by_label = {item.path: Section(item.path, item, [], [], []) for item in report.artifacts}

    def section(label: str) -> Section:
        return by_label.setdefault(label, Section(label, None, [], [], []))

    for finding in report.findings:
        section(finding.artifact).findings.append(finding)
    for gap in report.unchecked:
        section(gap.artifact).unchecked.append(gap)
    for result in report.smoke:
        section(result.artifact).smoke.append(result)
    return list(by_label.values())


def tally(findings: Sequence[Finding]) -> str:
    counts = Counter(finding.severity for finding in findings)
    parts = [count(counts[level], level) for level in reversed(Severity) if counts[level]]
    return ", ".join(parts) or "no findings"


def verdict(report: Report) -> tuple[str, str]:
    """PASSED, FAILED or INCOMPLETE, and the counts behind it."""
    kinds = {artifact.kind for artifact in report.artifacts}
    noun = "wheel" if kinds == {"wheel"} else "artifact"
    text = f"{tally(report.findings)} in {count(len(report.artifacts), noun)}"
    if report.suppressed:
        text += f"; {len(report.suppressed):,} accepted"
    if required := sum(gap.required for gap in report.unchecked):
        text += f"; {required:,} could not be checked"
    if optional := len(report.unchecked) - required:
        text += f"; {optional:,} not checked"
    return VERDICTS[report.exit_status], text


def facts(summary: ArtifactSummary) -> Iterator[tuple[str, str]]:
    """What was found to be in order, by topic."""
    by_archs: dict[tuple[str, ...], list[str]] = {}
    for path, archs in summary.gpu_code.items():
        by_archs.setdefault(tuple(archs), []).append(path.rpartition("/")[2])
    for archs, names in by_archs.items():
        yield "GPU code", escape_controls(f"{listing(names, 3)}: {' '.join(archs)}")
    if summary.symbols_checked:
        parts = (f"{number:,} in {name}" for name, number in summary.symbols_checked.items())
        yield "symbols", escape_controls(f"resolved {listing(parts, 6)}")


def smoke_line(result: SmokeResult) -> str:
    text = f"{result.passed:,} passed, {result.failed:,} failed"
    return f"{text}, {result.not_exercised:,} not exercised" if result.not_exercised else text


def op_table(results: Sequence[SmokeResult]) -> list[list[str]]:
    """A heading, then a row for each of the wheel's own ops. Empty if it has none."""
    columns = [result for result in results if result.ops]
    ops = sorted({op for result in columns for op in result.ops})
    rows = [[op, *(result.ops.get(op, "-") for result in columns)] for op in ops]
    heading = ["op", *(result.device for result in columns)]
    return [list(map(escape_controls, row)) for row in (heading, *rows)] if rows else []


def reproducer(finding: Finding) -> list[str]:
    code = finding.details.get("reproducer")
    return escaped_lines(code) if isinstance(code, str) and code else []


def evidence(finding: Finding) -> list[str]:
    """The symbols at issue, which are too long for the message."""
    symbols = finding.details.get("symbols")
    return (
        [escape_controls(str(symbol)) for symbol in symbols]
        if isinstance(symbols, list | tuple)
        else []
    )


def plain_body(finding: Finding, most_places: int) -> list[str]:
    """A finding's places, evidence and cure, for formats that hold plain text."""
    lines = folded([place(location) for location in finding.locations], most_places)
    lines += folded(evidence(finding), most_places)
    return [*lines, f"Fix: {escape_controls(finding.fix)}", *reproducer(finding)]


def folded(lines: list[str], most: int) -> list[str]:
    if len(lines) <= most + 1:
        return lines
    return [*lines[:most], f"... and {len(lines) - most:,} more"]


def leaf(label: str) -> str:
    return label.replace("\\", "/").rstrip("/").rpartition("/")[2] or label


def source_path(finding: Finding, location: Location, kind: str | None) -> str:
    """Where a repository would have the file: below the directory given, if that was relative."""
    base = finding.artifact.replace("\\", "/")
    if kind != "directory" or base.startswith(("/", "..")) or ":" in base:
        return location.path
    return posixpath.normpath(f"{base}/{location.path}")


def device_table(report: Report) -> list[list[str]]:
    """A heading, then a row for each wheel, with a column for each device. Empty without any."""
    devices = list(dict.fromkeys(result.device for result in report.smoke))
    devices += sorted({gap.what for gap in report.unchecked if gap.what.startswith(UNPROVEN)})
    columns = list(dict.fromkeys(name.removeprefix(UNPROVEN) for name in devices))
    rows = []
    for section in sections(report):
        cells = {gap.what.removeprefix(UNPROVEN): "not proven" for gap in section.unchecked}
        cells |= {result.device: smoke_line(result) for result in section.smoke}
        if section.summary and section.summary.kind == "wheel":
            rows.append([leaf(section.label), *(cells.get(name, "not run") for name in columns)])
    return (
        [list(map(escape_controls, row)) for row in (["wheel", *columns], *rows)] if columns else []
    )
