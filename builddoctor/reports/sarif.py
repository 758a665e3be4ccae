"""SARIF 2.1.0, within what GitHub's code scanning requires."""

import json
import re
from typing import Any
from urllib.parse import quote

from builddoctor.model.english import leaf
from builddoctor.model.findings import Finding, Report, RuleSummary
from builddoctor.model.lazy_regex import lazy
from builddoctor.model.location import Location
from builddoctor.model.version import __version__
from builddoctor.platforms.file_patterns import RELEASE_PARTS
from builddoctor.reports import sections
from builddoctor.reports.escaping import escape_controls

SCHEMA = "https://json.schemastore.org/sarif-2.1.0.json"
LONGEST_DESCRIPTION, MOST_RELATED = 1024, 100
SDIST_TOP = lazy(r"^[^/]+-\d[^/]*/")


def render(report: Report) -> str:
    rules = {rule.name: rule for rule in report.rules}
    for finding in report.findings:  # a stored report may name a rule that it does not describe
        stand_in = RuleSummary(
            finding.rule, finding.severity, finding.rule, finding.rule, finding.fix
        )
        rules.setdefault(finding.rule, stand_in)
    indexes = {name: index for index, name in enumerate(rules)}
    kinds = {artifact.path: artifact.kind for artifact in report.artifacts}
    notifications = [
        {
            "level": "error" if item.required else "note",
            "message": _message(f"{item.artifact}: not checked: {item.what}: {item.reason}"),
        }
        for item in report.unchecked
    ]
    driver = {
        "name": "builddoctor",
        "version": __version__,
        "rules": list(map(_rule, rules.values())),
    }
    run = {
        "tool": {"driver": driver},
        "invocations": [
            {
                # GitHub refuses the whole file otherwise. The exit code tells the outcome.
                "executionSuccessful": True,
                "exitCode": report.exit_status,
                "exitCodeDescription": "{}: {}".format(*sections.verdict(report)),
                "toolExecutionNotifications": notifications,
            }
        ],
        "results": [_result(f, indexes[f.rule], kinds.get(f.artifact)) for f in report.findings],
    }
    return json.dumps({"$schema": SCHEMA, "version": "2.1.0", "runs": [run]}, indent=2) + "\n"


def _message(text: str) -> dict[str, str]:
    """A SARIF message, escaped: brackets would make links, and braces placeholders."""
    escaped = re.sub(r"[\\\[\]]", r"\\\g<0>", escape_controls(text))
    return {"text": escaped.replace("{", "{{").replace("}", "}}")}


def _rule(rule: RuleSummary) -> dict[str, Any]:
    return {
        "id": rule.name,
        "shortDescription": {"text": rule.summary[:LONGEST_DESCRIPTION]},
        "fullDescription": {"text": rule.explanation[:LONGEST_DESCRIPTION]},
        "help": {"text": f"{rule.explanation}\n\nCure: {rule.cure}."},
        "defaultConfiguration": {"level": rule.severity},
    }


def _result(finding: Finding, rule_index: int, kind: str | None) -> dict[str, Any]:
    places = finding.locations[: MOST_RELATED + 1] or (Location(""),)
    first, *others = (_location(finding, place, kind) for place in places)
    return {
        "ruleId": finding.rule,
        "ruleIndex": rule_index,
        "level": finding.severity,
        "message": _message(f"{leaf(finding.artifact)}: {finding.message}. Fix: {finding.fix}."),
        "locations": [first],
        "relatedLocations": [{"id": number, **place} for number, place in enumerate(others, 1)],
        "partialFingerprints": {"primaryLocationLineHash": finding.fingerprint},
    }


def _location(finding: Finding, place: Location, kind: str | None) -> dict[str, Any]:
    path = sections.source_path(finding, place, kind) or leaf(finding.artifact).partition("-")[0]
    if kind in ("wheel", "sdist"):  # a changed URI would reopen the alert
        path = RELEASE_PARTS.sub("", SDIST_TOP.sub("", path) if kind == "sdist" else path)
    line = place.line or 1
    region = {"startLine": line, "startColumn": 1, "endLine": line, "endColumn": 1}
    uri = quote(path.lstrip("/") or ".", errors="backslashreplace")
    return {"physicalLocation": {"artifactLocation": {"uri": uri}, "region": region}}
