"""Markdown, for a job summary or a pull request."""

import re
from collections.abc import Iterable, Iterator

from builddoctor.model.english import count
from builddoctor.model.findings import Report, Severity
from builddoctor.model.lazy_regex import lazy
from builddoctor.reports import sections
from builddoctor.reports.digest import Digest, Remark, SharedFinding, omissions, proofs
from builddoctor.reports.escaping import escape_controls

MOST_SHOWN = 10
# GitHub drops a job summary of more than 1 MiB.
MOST_BYTES = 1_000_000
CUT = "\0"
# What starts markup, and what GitHub turns into links, mentions or mathematics.
MARKUP = lazy(r"[\\`*\[\]<>&|~#$!]|(?<![A-Za-z0-9])_|_(?![A-Za-z0-9])|:(?=//)|(?<=www)\.")


def render(report: Report, *, verbose: bool = False) -> str:
    word, counts = sections.verdict(report)
    head = [f"## builddoctor: {word}", "", _text(counts)]
    blocks = list(_blocks(Digest(report, verbose=verbose)))
    texts, room = ["".join(f"{line}\n" for line in lines) for _, lines in blocks], MOST_BYTES
    # What has no room is left out whole, the least important first.
    for index in sorted(range(len(blocks)), key=lambda index: -blocks[index][0]):
        size = len(texts[index].encode(errors="backslashreplace"))
        room, texts[index] = (room - size, texts[index]) if size <= room else (room, CUT)
    cut = f"\n{count(texts.count(CUT), 'part')} left out for size; the other formats have all.\n"
    return "\n".join(head) + "\n" + "".join(x for x in texts if x != CUT) + cut * (CUT in texts)


def _blocks(digest: Digest) -> Iterator[tuple[int, list[str]]]:
    """Its lines in groups, each with its importance."""
    yield 4, _table(digest.table)
    for severity in reversed(Severity):
        yield from ((severity.rank + 1, list(_cause(x))) for x in digest.causes(severity))
        if severity is Severity.ERROR:
            yield from _remarks(digest.gaps(), 3)
    yield from _remarks(digest.remarks(), 1)
    for section in digest.sections:
        yield 0, ["", f"### {_text(section.label)}", *_table(sections.op_table(section.smoke))]
        yield from _remarks([*proofs(section), *omissions(section)], 0)


def _remarks(remarks: Iterable[Remark], importance: int) -> Iterator[tuple[int, list[str]]]:
    lines = [f"- {_line_start(_text(label + text))}" for label, text in remarks]
    yield 4, [""] * bool(lines)
    yield from ((importance, [line]) for line in lines)


def _text(text: str) -> str:
    plain = escape_controls(text).replace("<", "\0").replace(">", "\1")
    escaped = MARKUP.sub(r"\\\g<0>", plain).replace("\0", "&lt;").replace("\1", "&gt;")
    return escaped.replace("@", "@&#8203;")


def _cause(cause: SharedFinding) -> Iterator[str]:
    (finding, where), *others = cause.wordings
    yield from ("", f"**{finding.severity} {_text(finding.rule)}**: {_text(finding.message)}", "")
    evidence = sections.folded([sections.place(at) for at in finding.locations], MOST_SHOWN)
    evidence += sections.folded(sections.evidence(finding), MOST_SHOWN)
    yield from (f"- {_line_start(_text(line))}" for line in evidence)
    yield from _fenced(sections.output(finding, sections.MOST_QUOTED))
    yield from ("", f"Fix: {_text(finding.fix)}", *_fenced(sections.reproducer(finding)))
    places = [where, *(f"{other.where}, {other.finding.message}" for other in others)]
    for place in filter(None, places):
        yield from ("", f"In {_text(place)}")


def _fenced(lines: list[str]) -> list[str]:
    fence = "`" * (3 + max(map(len, re.findall("`+", " ".join(lines))), default=0))
    return ["", fence, *lines, fence] if lines else []


def _line_start(text: str) -> str:
    """Text that cannot begin a list, a rule or a code block of its own."""
    return re.sub(r"^(\d*)([-+.)=])", r"\1\\\2", text.lstrip())


def _table(rows: list[list[sections.Cell]]) -> list[str]:
    lines = [f"| {' | '.join(_text(cell.text) for cell in row)} |" for row in rows]
    return ["", lines[0], "|" + "---|" * len(rows[0]), *lines[1:]] if rows else []
