"""Markdown, for a job summary or a pull request."""

import re
from collections.abc import Iterator

from builddoctor.model.findings import Finding, Report
from builddoctor.model.lazy_regex import lazy
from builddoctor.reports import sections
from builddoctor.reports.escaping import escape_controls

MOST_SHOWN = 10
# What starts markup, and what GitHub turns into links, mentions or mathematics.
MARKUP = lazy(r"[\\`*\[\]<>&|~#$!]|(?<![A-Za-z0-9])_|_(?![A-Za-z0-9])|:(?=//)|(?<=www)\.")


def render(report: Report) -> str:
    word, counts = sections.verdict(report)
    lines = [f"## builddoctor: {word}", "", counts, *_table(sections.device_table(report))]
    for section in sections.by_artifact(report):
        lines += ["", f"### {_text(section.label)}"]
        for finding in section.findings:
            lines += _finding(finding)
        lines += _table(sections.op_table(section.smoke))
        notes = [
            f"{topic}: {text}"
            for topic, text in (sections.facts(section.summary) if section.summary else ())
        ]
        for item in section.unchecked:
            label = "could not check" if item.required else "not checked:"
            notes.append(f"{label} {item.what}: {item.reason}")
        if not section.findings:
            lines += ["", "No findings."]
        lines += ["", *(f"- {_text(note)}" for note in notes)] if notes else []
    return "\n".join(lines) + "\n"


def _text(text: str) -> str:
    plain = escape_controls(text).replace("<", "\0").replace(">", "\1")
    escaped = MARKUP.sub(r"\\\g<0>", plain).replace("\0", "&lt;").replace("\1", "&gt;")
    return escaped.replace("@", "@&#8203;")


def _finding(finding: Finding) -> Iterator[str]:
    yield from ("", f"**{finding.severity} {_text(finding.rule)}**: {_text(finding.message)}", "")
    evidence = sections.folded([sections.place(at) for at in finding.locations], MOST_SHOWN)
    evidence += sections.folded(sections.evidence(finding), MOST_SHOWN)
    yield from (f"- {_line_start(_text(line))}" for line in evidence)
    yield from ("", f"Fix: {_text(finding.fix)}")
    if code := sections.reproducer(finding):
        fence = "`" * (3 + max(map(len, re.findall("`+", " ".join(code))), default=0))
        yield from ("", fence, *code, fence)


def _line_start(text: str) -> str:
    """Text that cannot begin a list, a rule or a code block of its own."""
    return re.sub(r"^(\d*)([-+.)=])", r"\1\\\2", text.lstrip())


def _table(rows: list[list[sections.Cell]]) -> list[str]:
    lines = [f"| {' | '.join(_text(cell.text) for cell in row)} |" for row in rows]
    return ["", lines[0], "|" + "---|" * len(rows[0]), *lines[1:]] if rows else []
