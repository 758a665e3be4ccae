"""One page that needs no other file, and runs no script."""

import html
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from builddoctor.model.english import count
from builddoctor.model.findings import Finding, Link, Report, Severity
from builddoctor.model.version import __version__
from builddoctor.reports import graph, sections
from builddoctor.reports.digest import Digest, Remark, SharedFinding, omissions, proofs
from builddoctor.reports.escaping import escape_controls

HEAD = """<!doctype html>
<html lang="en"><head><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
 content="default-src 'none'; style-src 'unsafe-inline'">"""
MOST_SHOWN = 5
STATES = ("passed", "failed", "incomplete")


def render(report: Report) -> str:
    return "\n".join(_page(report)) + "\n"


def _text(text: str) -> str:
    return html.escape(escape_controls(text))


def _page(report: Report) -> Iterator[str]:
    word, counts = sections.verdict(report)
    style = Path(__file__).with_name("page.css").read_text(encoding="utf-8")
    yield f"{HEAD}\n<title>builddoctor: {word}</title><style>{style}</style></head><body>"
    yield f'<h1 class="{word.lower()}">{word}</h1><p>{_text(counts)}</p>'
    brief, whole = Digest(report, verbose=False), Digest(report, verbose=True)
    yield from _table(brief.table)
    yield from (line for cause in whole.causes(Severity.ERROR) for line in _cause(cause))
    yield from _remarks(whole.gaps(), "incomplete")
    yield from (line for cause in whole.causes(Severity.WARNING) for line in _cause(cause))
    if notes := [item for item in report.findings if item.severity is Severity.NOTE]:
        yield _details(count(len(notes), "note"), is_open=report.fails(notes[0]))
        yield from (line for cause in whole.causes(Severity.NOTE) for line in _cause(cause))
        yield "</details>"
    yield "<h2>What was examined</h2>"
    yield from _remarks(brief.summaries())
    for section in whole.sections:
        yield from _section(section, is_open=bool(brief.sections))
    if report.suppressed:
        yield "<h2>Accepted</h2>"
        items = (f"{s.finding.rule}: {s.finding.message} ({s.reason})" for s in report.suppressed)
        yield from _list([_text(item) for item in items])
    yield f'<p class="faint">builddoctor {__version__}</p></body></html>'


def _details(summary: str, *, is_open: bool = False) -> str:
    return f"<details{' open' * is_open}><summary>{_text(summary)}</summary>"


def _remarks(remarks: Iterable[Remark], state: str = "") -> Iterator[str]:
    return (f'<p><b class="{state}">{_text(label)}</b>{_text(text)}</p>' for label, text in remarks)


def _section(section: sections.Section, *, is_open: bool) -> Iterator[str]:
    summary = section.summary
    yield _details(f"{section.label}: {sections.tally(section.findings)}", is_open=is_open)
    yield "<section>"
    if summary:
        digest = f"; SHA-256 <code>{_text(summary.sha256)}</code>" if summary.sha256 else ""
        yield f'<p class="faint">{count(summary.binaries, "binary", "binaries")}{digest}</p>'
    yield from _remarks([*proofs(section), *omissions(section)])
    yield from _table(sections.op_table(section.smoke, sys.maxsize))
    if summary and summary.links:
        yield from _graph(summary.links)
    yield "</section></details>"


def _cause(cause: SharedFinding) -> Iterator[str]:
    (finding, where), *others = cause.wordings
    yield f'<article class="{finding.severity}"><h3>{finding.severity}: {_text(finding.rule)}</h3>'
    yield from _finding(finding)
    yield from _remarks([Remark("In ", where)] if where else [])
    for other, where in others:
        yield from (_details(f"In {where}"), *_finding(other), "</details>")
    yield "</article>"


def _finding(finding: Finding) -> Iterator[str]:
    yield f"<p>{_text(finding.message)}</p>"
    places = [f"<code>{_text(sections.place(at))}</code>" for at in finding.locations]
    for index, at in enumerate(finding.locations):
        places[index] += f' <code class="faint">{_text(at.excerpt)}</code>' if at.excerpt else ""
    yield from _list(places)
    yield from _list([f"<code>{_text(symbol)}</code>" for symbol in sections.evidence(finding)])
    yield _preformatted(sections.output(finding, sys.maxsize))
    yield f"<p><b>Fix:</b> {_text(finding.fix)}</p>"
    yield _preformatted(sections.reproducer(finding))
    for part in finding.parts:
        code = _preformatted(sections.reproducer(part))
        yield f"<details><summary>{_text(part.message)}</summary>{code}</details>"


def _preformatted(lines: list[str]) -> str:
    return "<pre>" + "\n".join(map(html.escape, lines)) + "</pre>" if lines else ""


def _list(items: list[str]) -> Iterator[str]:
    shown, rest = (
        "".join(f"<li>{x}</li>" for x in part) for part in (items[:MOST_SHOWN], items[MOST_SHOWN:])
    )
    if shown:
        yield f"<ul>{shown}</ul>"
    if rest:
        more = len(items) - MOST_SHOWN
        yield f"<details><summary>{more:,} more</summary><ul>{rest}</ul></details>"


def _table(rows: list[list[sections.Cell]]) -> Iterator[str]:
    if rows:
        heading = "".join(f"<th>{_text(cell.text)}</th>" for cell in rows[0])
        yield f'<div class="wide"><table><tr>{heading}</tr>'
        for name, *cells in rows[1:]:
            styled = "".join(
                f'<td class="{state if state in STATES else "faint"}">{_text(text)}</td>'
                for text, state in cells
            )
            yield f"<tr><td>{_text(name.text)}</td>{styled}</tr>"
        yield "</table></div>"


def _graph(links: Sequence[Link]) -> Iterator[str]:
    broken = sum(link.status in graph.BROKEN for link in links)
    picture, left_out = graph.draw(links)
    summary = f"Library graph: {count(len(links), 'link')}, {broken:,} broken"
    yield _details(summary, is_open=bool(broken))
    yield f'<div class="wide">{picture}</div>'
    omitted = f" {left_out:,} further links are not drawn." if left_out else ""
    yield (
        '<p class="faint">Each file needs those to its right. <span class="error">Dashed: broken.'
        '</span> <span class="warning">Dotted: expected from elsewhere.</span> +N: so many more '
        f"files with the same needs. System libraries are left out.{omitted}</p></details>"
    )
