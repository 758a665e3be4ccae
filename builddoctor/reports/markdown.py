"""Markdown, for a job summary or a pull request."""

from __future__ import annotations

import re
from collections.abc import Iterator

from builddoctor.model.findings import Finding, Report
from builddoctor.model.lazy_regex import lazy
from builddoctor.reports import wording
from builddoctor.reports.wording import escape_controls

MOST_SHOWN = 10
# What starts markup, and what GitHub turns into links, mentions or mathematics.
MARKUP = lazy(r"[\\`*\[\]<>&|~#$!]|(?<![A-Za-z0-9])_|_(?![A-Za-z0-9])|:(?=//)|(?<=www)\.")


def render(report: Report) -> str:
    word, counts = wording.verdict(report)
    lines = [f"## builddoctor: {word}", "", counts, *_table(wording.device_table(report))]
    for section in wording.sections(report):
        lines += ["", f"### {_text(section.label)}"]
        for finding in section.findings:
            lines += _finding(finding)
        lines += _table(wording.op_table(section.smoke))
        notes = [
            f"{topic}: {text}"
            for topic, text in (wording.facts(section.summary) if section.summary else ())
        ]
        for gap in section.unchecked:
            notes.append(
                f"{'could not check' if gap.required else 'not checked:'} {gap.what}: {gap.reason}"
            )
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
    evidence = wording.folded([wording.place(at) for at in finding.locations], MOST_SHOWN)
    evidence += wording.folded(wording.evidence(finding), MOST_SHOWN)
    yield from (f"- {_line_start(_text(line))}" for line in evidence)
    yield from ("", f"Fix: {_text(finding.fix)}")
    if code := wording.reproducer(finding):
        fence = "`" * (3 + max(map(len, re.findall("`+", " ".join(code))), default=0))
        yield from ("", fence, *code, fence)


def _line_start(text: str) -> str:
    """A name must not begin a list, a rule or a code block of its own."""
    return re.sub(r"^(\d*)([-+.)=])", r"\1\\\2", text.lstrip())


def _table(rows: list[list[str]]) -> list[str]:
    lines = [f"| {' | '.join(map(_text, row))} |" for row in rows]
    return ["", lines[0], "|" + "---|" * len(rows[0]), *lines[1:]] if rows else []
