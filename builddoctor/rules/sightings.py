"""The one way from a fault's many sightings to one finding for each cause."""

from collections.abc import Hashable, Iterator
from typing import Any, Generic, NamedTuple, TypeVar

from builddoctor.model.english import files
from builddoctor.model.findings import Finding, Severity
from builddoctor.model.location import Location
from builddoctor.rules.catalogue import Rule
from builddoctor.rules.subject import Subject

C = TypeVar("C", bound=Hashable)
E = TypeVar("E")


class Group(NamedTuple, Generic[C, E]):
    """The sightings of one cause at one severity: their places, and their evidence."""

    subject: Subject
    rule: Rule
    cause: C
    severity: Severity
    places: list[str | Location]
    evidence: list[E]

    def who(self, singular: str = "", plural: str = "") -> str:
        """A sentence's subject and verb: `x.so needs` for one file, else `3 files need`."""
        return files((x if isinstance(x, str) else x.path for x in self.places), singular, plural)

    def finding(self, message: str, **more: Any) -> Finding:
        """The keywords are those of `Rule.finding`."""
        more.setdefault("severity", self.severity)
        return self.rule.finding(self.subject, message, self.places, **more)


class Sightings(Generic[C, E]):
    """Gathers where faults show, and gives a group for each cause in the order first seen."""

    def __init__(self, subject: Subject, rule: Rule) -> None:
        self._subject, self._rule = subject, rule
        self._groups: dict[object, Group[C, E]] = {}

    def add(
        self,
        cause: C,
        place: str | Location,
        *evidence: E,
        severity: Severity | None = None,
        rule: Rule | None = None,
    ) -> None:
        rule = rule or self._rule
        fresh: Group[C, E] = Group(self._subject, rule, cause, severity or rule.severity, [], [])
        group = self._groups.setdefault((rule.name, cause, fresh.severity), fresh)
        group.places.append(place)
        group.evidence.extend(evidence)

    def __iter__(self) -> Iterator[Group[C, E]]:
        return iter(self._groups.values())
