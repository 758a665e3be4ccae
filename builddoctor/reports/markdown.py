"""Markdown, for a job summary or a pull request."""

import re
from collections.abc import Iterator

from builddoctor.model.english import count
from builddoctor.model.findings import Finding, Report
from builddoctor.model.lazy_regex import lazy
from builddoctor.reports import sections
from builddoctor.reports.escaping import escape_controls

MOST_SHOWN = 10
# GitHub drops a job summary of more than 1 MiB.
MOST_BYTES = 1_000_000
CUT = "\0"
# What starts markup, and what GitHub turns into links, mentions or mathematics.
MARKUP = lazy(r"[\\`*\[\]<>&|~#$!]|(?<![A-Za-z0-9])_|_(?![A-Za-z0-9])|:(?=//)|(?<=www)\.")


def render(report: Report) -> str:
    word, counts = sections.verdict(report)
    head = [f"## builddoctor: {word}", "", _text(counts)]
    blocks = [(1, _table(sections.device_table(report)))]
    blocks += (block for section in sections.by_artifact(report) for block in _blocks(section))
    texts, room = ["".join(f"{line}\n" for line in lines) for _, lines in blocks], MOST_BYTES
    # What has no room is left out whole, the least important first.
    for index in sorted(range(len(blocks)), key=lambda index: -blocks[index][0]):
        size = len(texts[index].encode(errors="backslashreplace"))
        room, texts[index] = (room - size, texts[index]) if size <= room else (room, CUT)
    cut = f"\n{count(texts.count(CUT), 'part')} left out for size; the other formats have all.\n"
    return "\n".join(head) + "\n" + "".join(x for x in texts if x != CUT) + cut * (CUT in texts)


def _blocks(section: sections.Section) -> Iterator[tuple[int, list[str]]]:
    """Its lines in groups, each with its importance."""
    yield (
        4,
        ["", f"### {_text(section.label)}", *([] if section.findings else ["", "No findings."])],
    )
    yield from ((item.severity.rank + 1, list(_finding(item))) for item in section.findings)
    yield 0, _table(sections.op_table(section.smoke))
    facts = sections.facts(section.summary) if section.summary else ()
    notes = [(0, f"{topic}: {text}") for topic, text in facts]
    for item in section.unchecked:
        label = "could not check" if item.required else "not checked:"
        notes.append((3 * item.required, f"{label} {item.what}: {item.reason}"))
    yield 4, [""] * bool(notes)
    yield from ((importance, [f"- {_text(note)}"]) for importance, note in notes)


def _text(text: str) -> str:
    plain = escape_controls(text).replace("<", "\0").replace(">", "\1")
    escaped = MARKUP.sub(r"\\\g<0>", plain).replace("\0", "&lt;").replace("\1", "&gt;")
    return escaped.replace("@", "@&#8203;")


def _finding(finding: Finding) -> Iterator[str]:
    yield from ("", f"**{finding.severity} {_text(finding.rule)}**: {_text(finding.message)}", "")
    evidence = sections.folded([sections.place(at) for at in finding.locations], MOST_SHOWN)
    evidence += sections.folded(sections.evidence(finding), MOST_SHOWN)
    yield from (f"- {_line_start(_text(line))}" for line in evidence)
    yield from _fenced(sections.output(finding, sections.MOST_QUOTED))
    yield from ("", f"Fix: {_text(finding.fix)}", *_fenced(sections.reproducer(finding)))


def _fenced(lines: list[str]) -> list[str]:
    fence = "`" * (3 + max(map(len, re.findall("`+", " ".join(lines))), default=0))
    return ["", fence, *lines, fence] if lines else []


def _line_start(text: str) -> str:
    """Text that cannot begin a list, a rule or a code block of its own."""
    return re.sub(r"^(\d*)([-+.)=])", r"\1\\\2", text.lstrip())


def _table(rows: list[list[sections.Cell]]) -> list[str]:
    lines = [f"| {' | '.join(_text(cell.text) for cell in row)} |" for row in rows]
    return ["", lines[0], "|" + "---|" * len(rows[0]), *lines[1:]] if rows else []
