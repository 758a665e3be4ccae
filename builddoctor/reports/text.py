"""The report for a person at a terminal."""

import sys
import textwrap
from collections.abc import Iterator

from builddoctor.model.english import count
from builddoctor.model.findings import Finding, Report
from builddoctor.reports import sections
from builddoctor.reports.escaping import escape_controls, log_safe

# A line is pieces of text, each with a rich style. Text is never parsed as markup.
Line = list[tuple[str, str]]
STYLES = {
    "error": "bold red",
    "warning": "bold yellow",
    "note": "cyan",
    "FAILED": "bold red",
    "INCOMPLETE": "bold yellow",
    "PASSED": "bold green",
    "failed": "red",
    "passed": "green",
}
WIDTH, MOST_SHOWN, INDENT = 100, 4, "    "


def render(report: Report, *, verbose: bool = False) -> str:
    lines = _lines(report, WIDTH, verbose)
    return "".join("".join(text for text, _ in line) + "\n" for line in lines)


def show_in_colour(report: Report, *, verbose: bool = False) -> None:
    from rich.console import Console
    from rich.text import Text

    console = Console(file=sys.stdout, soft_wrap=True)
    for line in _lines(report, max(40, min(console.width, WIDTH)), verbose):
        console.print(Text.assemble(*line))


def _lines(report: Report, width: int, verbose: bool) -> Iterator[Line]:
    for section in sections.by_artifact(report):
        for line in _section(section, width, sys.maxsize if verbose else MOST_SHOWN):
            yield [(log_safe(text), style) for text, style in line]
        yield []
    for item in report.suppressed if verbose else ():
        text = escape_controls(f"{item.finding.rule}: {item.finding.message} ({item.reason})")
        yield [("accepted ", "dim"), (log_safe(text), "")]
    word, counts = sections.verdict(report)
    yield [(word, STYLES[word]), (f": {log_safe(counts)}", "")]


def _section(section: sections.Section, width: int, most: int) -> Iterator[Line]:
    summary = section.summary
    size = f"  ({count(summary.binaries, 'binary', 'binaries')})" if summary else ""
    yield [(escape_controls(section.label), "bold"), (size, "dim")]
    for finding in section.findings:
        yield []
        yield from _finding(finding, width, most)
    notes = list(_status(section, width, most))
    if notes and section.findings:
        yield []
    yield from notes


def _finding(finding: Finding, width: int, most: int) -> Iterator[Line]:
    yield [
        ("  ", ""),
        (finding.severity, STYLES[finding.severity]),
        (f" {escape_controls(finding.rule)}", "bold"),
    ]
    yield from _paragraph("", escape_controls(finding.message), width, INDENT)
    shown = finding.locations if len(finding.locations) <= most + 1 else finding.locations[:most]
    for location in shown:
        yield [(f"{INDENT}  {sections.place(location)}", "blue")]
        if location.excerpt:
            yield [(f"{INDENT}    | {escape_controls(location.excerpt.strip())}", "dim")]
    if hidden := len(finding.locations) - len(shown):
        yield [(f"{INDENT}  ... and {hidden:,} more (--verbose lists them)", "dim")]
    for symbol in sections.folded(sections.evidence(finding), most):
        short = symbol if len(symbol) <= 200 or most > MOST_SHOWN else symbol[:197] + "..."
        yield [(f"{INDENT}  - {short}", "")]
    quoted = sections.output(finding, max(most, sections.MOST_QUOTED))
    yield from ([(f"{INDENT}  | {line}".rstrip(), "")] for line in quoted)
    yield from _paragraph("Fix: ", escape_controls(finding.fix), width, INDENT, "green")
    if finding.parts and most > MOST_SHOWN:
        for part in finding.parts:
            yield from _paragraph("- ", escape_controls(part.message), width, INDENT)
            yield from ([(f"{INDENT}    {line}", "")] for line in sections.reproducer(part))
        return
    if code := sections.reproducer(finding):
        yield [(f"{INDENT}Reproduce:", "green")]
        yield from ([(f"{INDENT}  {line}", "")] for line in code)
    if finding.parts:
        yield [(f"{INDENT}--verbose shows each, with its reproducer", "dim")]


def _status(section: sections.Section, width: int, most: int) -> Iterator[Line]:
    for topic, text in sections.facts(section.summary) if section.summary else ():
        yield from _paragraph(f"{topic}: ", text, width, "  ", "dim")
    for result in section.smoke:
        device = sections.smoke_place(result)
        style = STYLES["failed" if result.failed else "passed"]
        yield [
            (escape_controls(f"  smoke on {device}: "), style),
            (sections.smoke_line(result), ""),
        ]
        if proven := sections.coverage_line(result):
            yield [(f"{INDENT}ops proven: ", "dim"), (proven, "")]
    table = sections.op_table(section.smoke, max(most, sections.MOST_OPS))
    widths = [max(len(cell.text) for cell in column) + 2 for column in zip(*table, strict=True)]
    for row in table:
        cells = zip(row, [*widths[:-1], 0], strict=True)
        yield [(INDENT, ""), *((x.text.ljust(size), STYLES.get(x.state, "")) for x, size in cells)]
    for item in section.unchecked:
        label, style = (
            ("could not check ", STYLES["warning"]) if item.required else ("not checked: ", "dim")
        )
        yield from _paragraph(
            label, escape_controls(f"{item.what}: {item.reason}"), width, "  ", style
        )


def _paragraph(label: str, text: str, width: int, indent: str, style: str = "") -> Iterator[Line]:
    hanging = indent + ("  " if label else "")
    first, *rest = textwrap.wrap(
        text,
        width,
        initial_indent=indent + label,
        subsequent_indent=hanging,
        break_long_words=False,
        break_on_hyphens=False,
    ) or [indent + label]
    yield [(indent + label, style), (first[len(indent + label) :], "")]
    yield from ([(line, "")] for line in rest)
