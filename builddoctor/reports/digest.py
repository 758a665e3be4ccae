"""What a person is shown of a report: each cause once, and the rest as counts."""

import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import NamedTuple, TypeVar

from builddoctor.model.english import count, listing
from builddoctor.model.findings import Finding, Report, Severity
from builddoctor.model.lazy_regex import lazy
from builddoctor.model.unchecked import NO_SMOKE, Omitted
from builddoctor.reports import sections
from builddoctor.reports.overview import Overview

T = TypeVar("T")
# What differs between the wheels of a release: a module's tag, and a bundled library's hash.
WHEELS_OWN = lazy(r"\.(?:cpython-|cp|pypy|graalpy)\d[\w-]*(?=\.so|\.pyd)|-[0-9a-f]{8}(?=[.-])")
MOST_NAMED, MOST_FACTS = 6, 4
TOPICS = dict.fromkeys(NO_SMOKE, "smoke tests") | {
    Omitted.DEPENDENCY: "dependencies",
    Omitted.DEPENDENCY_FAULT: "faults of dependencies",
    Omitted.DRIVER: "drivers and toolkits",
    Omitted.EXTERNAL: "external libraries",
    Omitted.HEADER: "some headers",
    Omitted.LOAD: "some loads",
    Omitted.MODULE: "some modules",
    Omitted.CASE: "some kernels",
    Omitted.OP: "some ops",
    Omitted.FUNCTIONS: "native functions",
}


class Wording(NamedTuple):
    """One finding for those that say the same, and the artifacts that have them."""

    finding: Finding
    where: str


class SharedFinding(NamedTuple):
    """The findings with one fingerprint. The first wording is the commonest."""

    where: str
    wordings: list[Wording]

    @property
    def finding(self) -> Finding:
        return self.wordings[0].finding


class Remark(NamedTuple):
    label: str
    text: str


def proofs(section: sections.Section) -> Iterator[Remark]:
    """What was found to be in order in one artifact, and what its runs came to."""
    for topic, text in sections.facts(section.summary) if section.summary else ():
        yield Remark(f"{topic}: ", text)
    for result in (x for x in section.smoke if x.device != "meta" or x.passed or x.ops):
        yield Remark(f"smoke on {sections.smoke_place(result)}: ", sections.smoke_line(result))
        if proven := sections.coverage_line(result):
            yield Remark(f"ops proven on {result.device}: ", proven)


def omissions(section: sections.Section) -> list[Remark]:
    """What was left out for one artifact, without anyone having asked for it."""
    optional = (item for item in section.unchecked if not item.required)
    return [Remark("not checked: ", f"{item.what}: {item.reason}") for item in optional]


def _grouped(items: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return list(groups.values())


class Digest:
    def __init__(self, report: Report, *, verbose: bool) -> None:
        self._report, self._overview, self._verbose = report, Overview(report), verbose
        self._paths = {artifact.path for artifact in report.artifacts}
        self._is_folded = len(report.artifacts) > 1 and not verbose
        self.table = self._overview.table() if len(report.artifacts) > 1 else []
        # The artifacts whose facts, runs and omissions are given in full.
        self.sections = [] if self._is_folded else sections.by_artifact(report)

    def _where(self, labels: Iterable[str]) -> str:
        return self._overview.name(list(labels), sys.maxsize if self._verbose else MOST_NAMED)

    def _with_place(self, text: str, labels: Iterable[str]) -> str:
        return f"{text} (in {where})" if (where := self._where(labels)) else text

    def _is_shown(self, finding: Finding) -> bool:
        return self._verbose or finding.severity is not Severity.NOTE or self._report.fails(finding)

    def causes(self, severity: Severity) -> Iterator[SharedFinding]:
        shown = (x for x in self._report.findings if x.severity is severity and self._is_shown(x))
        for findings in sections.by_cause(shown):
            alike = _grouped(findings, lambda x: WHEELS_OWN.sub("", x.message))
            wordings = [
                Wording(group[0], self._where(x.artifact for x in group))
                for group in sorted(alike, key=len, reverse=True)
            ]
            yield SharedFinding(self._where(x.artifact for x in findings), wordings)

    def gaps(self) -> Iterator[Remark]:
        """What was asked for and not done, which is never folded."""
        required = (item for item in self._report.unchecked if item.required)
        for group in _grouped(required, lambda item: (item.what, item.reason)):
            text = f"{group[0].what}: {group[0].reason}"
            # An option that no input met belongs to no artifact.
            labels = (x.artifact for x in group if x.artifact in self._paths)
            yield Remark("could not check ", self._with_place(text, labels))

    def summaries(self) -> list[Remark]:
        """What stands for the sections, if they are left out."""
        return [*self._facts(), *self._omissions()] if self._is_folded else []

    def remarks(self) -> Iterator[Remark]:
        """What stands for all that is folded."""
        yield from self.summaries()
        if notes := Counter(x.rule for x in self._report.findings if not self._is_shown(x)):
            rules = listing((rule for rule, _ in notes.most_common()), MOST_NAMED)
            yield Remark(f"{count(notes.total(), 'note')}: ", rules)
        if notes or self.summaries():
            yield Remark("", "--verbose shows these in full")

    def _facts(self) -> Iterator[Remark]:
        rows = (
            (topic, WHEELS_OWN.sub("", text), artifact.path)
            for artifact in self._report.artifacts
            for topic, text in sections.targets(artifact)
        )
        groups = sorted(_grouped(rows, lambda row: row[:2]), key=len, reverse=True)
        for group in groups[:MOST_FACTS]:
            topic, text, _ = group[0]
            yield Remark(f"{topic}: ", self._with_place(text, (row[2] for row in group)))
        if rest := len(groups[MOST_FACTS:]):
            yield Remark("", f"... and {rest:,} more")

    def _omissions(self) -> Iterator[Remark]:
        optional = (item for item in self._report.unchecked if not item.required)
        pairs = dict.fromkeys((TOPICS.get(x.kind, x.kind.value), x.artifact) for x in optional)
        if topics := Counter(topic for topic, _ in pairs).most_common():
            noun = sections.noun(self._report)
            parts = (f"{topic} in {count(number, noun)}" for topic, number in topics)
            yield Remark("not checked: ", ", ".join(parts))
