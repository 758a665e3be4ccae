"""Workflow commands, which GitHub Actions shows as annotations."""

from builddoctor.model.english import leaf
from builddoctor.model.findings import Report, Severity
from builddoctor.reports import sections
from builddoctor.reports.escaping import escape_controls, log_safe

LEVELS = {Severity.ERROR: "error", Severity.WARNING: "warning", Severity.NOTE: "notice"}
IN_MESSAGE = str.maketrans({"%": "%25", "\r": "%0D", "\n": "%0A"})
IN_PROPERTY = IN_MESSAGE | str.maketrans({":": "%3A", ",": "%2C"})
MOST_PLACES = 10


def render(report: Report) -> str:
    kinds = {artifact.path: artifact.kind for artifact in report.artifacts}
    lines = []
    for finding in report.findings:
        properties = {}
        for place in finding.locations[:1]:
            properties["file"] = sections.source_path(finding, place, kinds.get(finding.artifact))
            if place.line:
                properties["line"] = str(place.line)
        properties["title"] = finding.rule
        heading = escape_controls(f"{leaf(finding.artifact)}: {finding.message}")
        body = "\n".join([heading, *sections.plain_body(finding, MOST_PLACES)])
        lines.append(_command(LEVELS[finding.severity], properties, body))
    # GitHub shows only the first ten of each level.
    for item in sorted(report.unchecked, key=lambda item: not item.required):
        text = escape_controls(f"{leaf(item.artifact)}: {item.what}: {item.reason}")
        title = "could not check" if item.required else "not checked"
        lines.append(_command("error" if item.required else "notice", {"title": title}, text))
    return "\n".join([*lines, log_safe("builddoctor {}: {}".format(*sections.verdict(report))), ""])


def _command(level: str, properties: dict[str, str], message: str) -> str:
    pairs = ",".join(
        f"{key}={escape_controls(text).translate(IN_PROPERTY)}" for key, text in properties.items()
    )
    return f"::{level} {log_safe(pairs)}::{log_safe(message).translate(IN_MESSAGE)}"
