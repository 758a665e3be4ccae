"""JUnit XML: a suite for each artifact, and a case for each finding, omission and device."""

from collections import Counter
from xml.etree import ElementTree

from builddoctor.model.findings import Report
from builddoctor.reports import sections
from builddoctor.reports.escaping import escape_controls

MOST_PLACES = 200
COUNTS = {"failures": "failure", "errors": "error", "skipped": "skipped"}


def render(report: Report) -> str:
    root = ElementTree.Element("testsuites", name="builddoctor")
    root.extend([_Suite(report, section).element for section in sections.by_artifact(report)])
    for suite in root:
        properties = ElementTree.Element("properties")
        verdict = "{}: {}".format(*sections.verdict(report))
        ElementTree.SubElement(properties, "property", name="verdict", value=verdict)
        suite.insert(0, properties)
    for element in (root, *root):
        element.set("tests", str(len(list(element.iter("testcase")))))
        for attribute, tag in COUNTS.items():
            element.set(attribute, str(len(list(element.iter(tag)))))
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{ElementTree.tostring(root, "unicode")}\n'


class _Suite:
    def __init__(self, report: Report, section: sections.Section) -> None:
        self._label = escape_controls(section.label)
        self._names: Counter[str] = Counter()
        self.element = ElementTree.Element("testsuite", name=self._label, time="0")
        for finding in section.findings:
            body = "\n".join(
                [escape_controls(finding.message), *sections.plain_body(finding, MOST_PLACES)]
            )
            name = f"{finding.rule}: {finding.message}"
            case = self._case(name, "failure" if report.fails(finding) else "system-out", body)
            if finding.locations:
                case.set("file", escape_controls(finding.locations[0].path))
            if report.fails(finding):
                case[0].attrib |= {
                    "message": escape_controls(finding.message),
                    "type": escape_controls(finding.rule),
                }
        for item in section.unchecked:
            case = self._case(
                item.what, "error" if item.required else "skipped", escape_controls(item.reason)
            )
            case[0].set("message", escape_controls(item.reason))
        for result in section.smoke:
            if not result.failed:  # otherwise its findings stand for it
                name = f"smoke on {result.device}" + f" with {result.machine}" * bool(
                    result.machine
                )
                self._case(name, "system-out", sections.smoke_line(result))
        if not any(map(report.fails, section.findings)):
            self._case("rules", "system-out", sections.tally(section.findings))

    def _case(self, name: str, outcome: str, body: str) -> ElementTree.Element:
        # GitLab drops a case whose name it has seen.
        self._names[name] += 1
        unique = name if self._names[name] == 1 else f"{name} ({self._names[name]})"
        case = ElementTree.SubElement(
            self.element, "testcase", classname=self._label, name=escape_controls(unique), time="0"
        )
        ElementTree.SubElement(case, outcome).text = body
        return case
