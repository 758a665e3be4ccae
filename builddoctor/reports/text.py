"""The report for a person at a terminal."""

import sys
import textwrap
from collections.abc import Iterable, Iterator

from builddoctor.model.english import count
from builddoctor.model.findings import Finding, Report, Severity
from builddoctor.reports import sections
from builddoctor.reports.digest import Digest, Remark, SharedFinding, omissions, proofs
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
    for block in filter(None, map(list, _blocks(report, width, verbose))):
        yield from ([(log_safe(text), style) for text, style in line] for line in block)
        yield []
    word, counts = sections.verdict(report)
    yield [(word, STYLES[word]), (f": {log_safe(counts)}", "")]


def _blocks(report: Report, width: int, verbose: bool) -> Iterator[Iterable[Line]]:
    """The gravest comes last, where the eye is when the command ends."""
    digest, most = Digest(report, verbose=verbose), sys.maxsize if verbose else MOST_SHOWN
    yield _table(digest.table, "")
    yield from (_section(section, width, most) for section in digest.sections)
    yield _remarks(digest.remarks(), width, "dim")
    accepted = (
        Remark("accepted ", f"{item.finding.rule}: {item.finding.message} ({item.reason})")
        for item in (report.suppressed if verbose else ())
    )
    yield _remarks(dict.fromkeys(accepted), width, "dim")
    for severity in Severity:
        if severity is Severity.ERROR:
            yield _remarks(digest.gaps(), width, STYLES["warning"])
        yield from (_cause(cause, width, most) for cause in digest.causes(severity))


def _remarks(remarks: Iterable[Remark], width: int, style: str) -> Iterator[Line]:
    for label, text in remarks:
        yield from _paragraph(escape_controls(label), escape_controls(text), width, "  ", style)


def _table(rows: list[list[sections.Cell]], indent: str) -> Iterator[Line]:
    widths = [max(len(cell.text) for cell in column) + 2 for column in zip(*rows, strict=True)]
    for row in rows:
        last = max(index for index, cell in enumerate(row) if cell.text)
        cells = zip(row, [*widths[:last], 0], strict=False)
        yield [(indent, ""), *((x.text.ljust(size), STYLES.get(x.state, "")) for x, size in cells)]


def _cause(cause: SharedFinding, width: int, most: int) -> Iterator[Line]:
    (finding, where), *others = cause.wordings
    yield [
        ("  ", ""),
        (finding.severity, STYLES[finding.severity]),
        (f" {escape_controls(finding.rule)}", "bold"),
    ]
    yield from _finding(finding, width, most)
    if where:
        yield from _paragraph("In ", escape_controls(where), width, INDENT, "green")
    for other, where in others[:most]:
        if most > MOST_SHOWN:
            yield from _finding(other, width, most)
            yield from _paragraph("In ", escape_controls(where), width, INDENT, "green")
        else:
            text = escape_controls(f"{where}, {other.message}")
            yield from _paragraph("In ", text, width, INDENT, "green")
    if others[most:]:
        text = escape_controls(f"{cause.where}; see --verbose")
        yield from _paragraph("Altogether in ", text, width, INDENT, "green")


def _finding(finding: Finding, width: int, most: int) -> Iterator[Line]:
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


def _section(section: sections.Section, width: int, most: int) -> Iterator[Line]:
    summary = section.summary
    size = f"  ({count(summary.binaries, 'binary', 'binaries')})" if summary else ""
    if summary or not all(item.required for item in section.unchecked):
        yield [(escape_controls(section.label), "bold"), (size, "dim")]
    yield from _remarks(proofs(section), width, "dim")
    yield from _table(sections.op_table(section.smoke, max(most, sections.MOST_OPS)), INDENT)
    yield from _remarks(omissions(section), width, "dim")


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
