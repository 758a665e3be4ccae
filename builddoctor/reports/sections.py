"""What every format says in the same words."""

import posixpath
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from builddoctor.model.english import count, listing
from builddoctor.model.findings import ArtifactSummary, Finding, Report, Severity, SmokeResult
from builddoctor.model.location import Location
from builddoctor.model.unchecked import Unchecked
from builddoctor.reports.escaping import escape_controls

PARTS = ("forward", "backward", "fake")
MOST_OPS, MOST_QUOTED = 40, 30


class Section(NamedTuple):
    """Everything about one artifact. The configuration's section has no summary."""

    label: str
    summary: ArtifactSummary | None
    findings: list[Finding]
    unchecked: list[Unchecked]
    smoke: list[SmokeResult]


class Cell(NamedTuple):
    """A table's cell: escaped text, and the state that decides its colour."""

    text: str
    state: str = ""


def place(location: Location) -> str:
    return escape_controls(f"{location.path}:{location.line}" if location.line else location.path)


def by_artifact(report: Report) -> list[Section]:
    by_label = {item.path: Section(item.path, item, [], [], []) for item in report.artifacts}

    def section(label: str) -> Section:
        return by_label.setdefault(label, Section(label, None, [], [], []))

    for finding in report.findings:
        section(finding.artifact).findings.append(finding)
    for item in report.unchecked:
        section(item.artifact).unchecked.append(item)
    for result in report.smoke:
        section(result.artifact).smoke.append(result)
    return list(by_label.values())


def by_cause(findings: Iterable[Finding]) -> list[list[Finding]]:
    """Groups with one fingerprint, and at most one finding of each artifact."""
    groups, seen = defaultdict(list), Counter[tuple[str, ...]]()
    for finding in findings:
        cause = finding.rule, finding.severity, finding.fingerprint
        seen[finding.artifact, *cause] += 1
        groups[cause, seen[finding.artifact, *cause]].append(finding)
    return list(groups.values())


def tally(findings: Sequence[Finding]) -> str:
    counts = Counter(finding.severity for finding in findings)
    parts = [count(counts[level], level) for level in reversed(Severity) if counts[level]]
    return ", ".join(parts) or "no findings"


def verdict(report: Report) -> tuple[str, str]:
    """PASSED, FAILED or INCOMPLETE, and what was proven and found."""
    text = escape_controls(
        "; ".join([_extent(report), *_ops_proven(report), tally(report.findings)])
    )
    if (causes := len(by_cause(report.findings))) < len(report.findings):
        text += f" ({count(causes, 'cause')})"
    if report.suppressed:
        text += f"; {len(report.suppressed):,} accepted"
    if required := sum(item.required for item in report.unchecked):
        text += f"; {required:,} could not be checked"
    if optional := len(report.unchecked) - required:
        text += f"; {optional:,} not checked"
    return report.exit_status.name, text


def noun(report: Report) -> str:
    return "wheel" if {x.kind for x in report.artifacts} == {"wheel"} else "artifact"


def counted(report: Report) -> str:
    return count(len(report.artifacts), noun(report))


def was_inspected(report: Report) -> bool:
    families = {family for rule in report.rules for family in rule.families}
    return not ("smoke" in families and families <= {"smoke", "wheel", "configuration"})


def _extent(report: Report) -> str:
    whole = counted(report)
    ran = len({result.artifact for result in report.smoke})
    emulated = ran - len({result.artifact for result in report.smoke if not result.emulator})
    how = f" ({emulated:,} only under emulation)" if emulated else ""
    if not was_inspected(report):
        return f"{ran:,} of {whole} run{how}" if ran else f"{whole} not run"
    return f"{whole} inspected, {f'{ran:,}' if ran else 'not'} run{how}"


def _ops_proven(report: Report) -> Iterator[str]:
    states: dict[str, dict[tuple[str, str], bool]] = {}
    for result in (item for item in report.smoke if item.device != "meta"):
        for op in (op for op, state in result.ops.items() if state != "no kernel"):
            on_device, key = states.setdefault(device_type(result), {}), (result.artifact, op)
            on_device[key] = on_device.get(key) or result.ops[op] == "passed"
    for device, ops in states.items():
        yield f"{sum(ops.values()):,} of {count(len(ops), 'op')} proven on {device}"


def targets(summary: ArtifactSummary) -> Iterator[tuple[str, str]]:
    """The GPUs and the torch releases that an artifact is built for, by topic."""
    by_archs: dict[tuple[str, ...], list[str]] = {}
    for path, archs in summary.gpu_code.items():
        by_archs.setdefault(tuple(archs), []).append(path.rpartition("/")[2])
    for archs, names in by_archs.items():
        yield "GPU code", escape_controls(f"{listing(names, 3)}: {' '.join(archs)}")
    if summary.torch_range:
        yield "resolves", escape_controls(f"with the symbols of torch {summary.torch_range}")


def facts(summary: ArtifactSummary) -> Iterator[tuple[str, str]]:
    """What was found to be in order, by topic."""
    yield from targets(summary)
    if summary.symbols_checked:
        parts = (f"{number:,} in {name}" for name, number in summary.symbols_checked.items())
        yield "symbols", escape_controls(f"resolved {listing(parts, 6)}")
    if summary.supplied_by_run:
        yield "the run's environment supplied", escape_controls(listing(summary.supplied_by_run, 8))


def _column(result: SmokeResult, device: str) -> str:
    is_named = not result.emulator or device.startswith(result.emulator)
    return device if is_named else f"{device} under {result.emulator}"


def device_type(result: SmokeResult) -> str:
    return _column(result, result.device.partition(":")[0])


def smoke_place(result: SmokeResult) -> str:
    """The device, with its hardware and the machine around it."""
    known = "; ".join(filter(None, (result.hardware, result.machine)))
    return f"{result.device} ({known})" if known else result.device


def smoke_line(result: SmokeResult) -> str:
    """The wheel's own cases, and torch's apart from them."""
    text = f"{result.passed - result.passed_in_torch:,} passed, {result.failed:,} failed"
    text += f", {result.refused:,} refused" if result.refused else ""
    text += f", {result.not_exercised:,} not exercised" if result.not_exercised else ""
    if result.passed_in_torch:
        text += f"; {count(result.passed_in_torch, 'case')} of torch's own passed"
    return text


def coverage_line(result: SmokeResult) -> str:
    """For each part, how many of the ops that have it were proven. Empty without ops."""
    shares = []
    for part in PARTS:
        states = [parts[part] for parts in result.coverage.values() if parts[part] != "none"]
        shares += [f"{part} {states.count('passed'):,} of {len(states):,}"] if states else []
    return ", ".join(shares)


def op_table(results: Sequence[SmokeResult], most: int = MOST_OPS) -> list[list[Cell]]:
    """A heading, then a row for each of the wheel's own ops. Empty if it has none."""
    columns = [result for result in results if result.ops]
    ops = sorted({op for result in columns for op in result.ops})
    rows = [[Cell(op), *(_op_cell(result, op) for result in columns)] for op in ops]
    if len(rows) > most:
        rows = [row for row in rows if any(cell.state == "failed" for cell in row)][:most]
        rest = f"{count(len(ops) - len(rows), 'other op')}, which --verbose lists"
        rows += [[Cell(rest), *(Cell("") for _ in columns)]] if rows else []
    return table(["op", *(_column(each, each.device) for each in columns)], rows)


def _op_cell(result: SmokeResult, op: str) -> Cell:
    """Such as `passed: forward, fake; failed: backward`."""
    state, by_state = result.ops.get(op, "-"), dict[str, list[str]]()
    for part, fared in result.coverage.get(op, {}).items():
        if fared != "none":
            by_state.setdefault(fared, []).append(part)
    if by_state.keys() <= {"not exercised"}:
        return Cell(state, state)
    return Cell("; ".join(f"{x}: {', '.join(parts)}" for x, parts in by_state.items()), state)


def table(heading: list[str], rows: list[list[Cell]]) -> list[list[Cell]]:
    every = [list(map(Cell, heading)), *rows] if rows and heading[1:] else []
    return [[Cell(escape_controls(text), state) for text, state in row] for row in every]


def reproducer(finding: Finding) -> list[str]:
    return _block(finding, "reproducer")


def output(finding: Finding, most: int) -> list[str]:
    """The end of what a failed test command wrote."""
    lines = _block(finding, "log")
    return lines if len(lines) <= most else ["...", *lines[-most:]]


def _block(finding: Finding, key: str) -> list[str]:
    text = finding.details.get(key)
    lines = text.rstrip("\n").split("\n") if isinstance(text, str) and text else []
    return list(map(escape_controls, lines))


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
    lines += output(finding, MOST_QUOTED)
    return [*lines, f"Fix: {escape_controls(finding.fix)}", *reproducer(finding)]


def folded(lines: list[str], most: int) -> list[str]:
    if len(lines) <= most + 1:
        return lines
    return [*lines[:most], f"... and {len(lines) - most:,} more"]


def source_path(finding: Finding, location: Location, kind: str | None) -> str:
    """Where a repository would have the file: below the directory given, if that was relative."""
    base = finding.artifact.replace("\\", "/")
    if kind != "directory" or base.startswith(("/", "..")) or ":" in base:
        return location.path
    return posixpath.normpath(f"{base}/{location.path}")
