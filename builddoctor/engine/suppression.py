"""Take accepted findings out of the verdict: ignore entries, then the baseline."""

import dataclasses
from collections.abc import Iterable
from fnmatch import fnmatchcase

from builddoctor.engine.baseline import Baseline
from builddoctor.model.findings import Finding, Suppressed
from builddoctor.model.location import Location
from builddoctor.model.options import Ignore, Options
from builddoctor.rules.catalogue import all_rules
from builddoctor.rules.configuration.stale_ignores import stale_ignore


class Suppressor:
    """Applies the ignore entries and the baseline, and notes which entries were used."""

    def __init__(self, options: Options, selected: frozenset[str]) -> None:
        self._options = options
        self._selected = selected
        self._baseline = Baseline.read(options.baseline) if options.baseline else None
        self._used: set[Ignore] = set()
        self._suppressed: list[Suppressed] = []

    def apply(self, findings: Iterable[Finding]) -> tuple[list[Finding], list[Suppressed]]:
        kept = [left for finding in findings if (left := self._what_is_left(finding))]
        stale = [
            stale_ignore(entry, self._options)
            for entry in self._options.ignores
            if entry not in self._used and self._ran(entry.rule) and self._ran("stale-ignore")
        ]
        return kept + stale, self._suppressed

    def _ran(self, rule: str) -> bool:
        return rule in self._selected and (
            self._options.smoke or not all_rules()[rule].executes_code
        )

    def _what_is_left(self, finding: Finding) -> Finding | None:
        left: Finding | None = finding
        for entry in self._options.ignores:
            if entry.rule == finding.rule and _matches(entry, finding.locations):
                self._used.add(entry)
                if left and _matches(entry, left.locations):
                    places = [at for at in left.locations if _matches(entry, [at])]
                    left = self._take(left, places, entry.reason)
        if left and self._baseline and (known := self._baseline.known_places(left)) is not None:
            left = self._take(left, known, "in the baseline")
        return left

    def _take(self, finding: Finding, places: list[Location], reason: str) -> Finding | None:
        """Suppress a finding at some of its places, and return it at the others."""
        taken = set(places)
        rest = tuple(at for at in finding.locations if at not in taken)
        if places or not rest:
            part = dataclasses.replace(finding, locations=tuple(places))
            self._suppressed.append(Suppressed(part, reason))
        if not rest:
            return None
        if not places:
            return finding
        message = f"{finding.message} ({len(places):,} of these places accepted, {len(rest):,} not)"
        return dataclasses.replace(finding, locations=rest, message=message)


def _matches(entry: Ignore, places: Iterable[Location]) -> bool:
    if entry.path is None:
        return True
    return any(
        fnmatchcase(at.path, entry.path) or at.path.startswith(entry.path.rstrip("/") + "/")
        for at in places
    )
