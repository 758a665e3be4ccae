"""Take what is accepted out of the verdict: by ignore entries, then by the baseline."""

import dataclasses
from collections.abc import Iterable
from fnmatch import fnmatchcase

from builddoctor.engine.baseline import Baseline
from builddoctor.engine.settling import CONFIRMED
from builddoctor.model.findings import FORMERLY, Finding, Suppressed
from builddoctor.model.location import Location
from builddoctor.model.options import Ignore, Options
from builddoctor.model.required import LEFT_BY_STRICT
from builddoctor.model.unchecked import Unchecked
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

    def apply(
        self, findings: Iterable[Finding], *, has_run: bool
    ) -> tuple[list[Finding], list[Suppressed]]:
        kept = [left for finding in findings if (left := self._what_is_left(finding))]
        stale = [
            stale_ignore(entry, self._options)
            for entry in self._options.ignores
            if entry not in self._used and {entry.rule, "stale-ignore"} <= self._selected
            if has_run or not all_rules()[entry.rule].executes_code
        ]
        return kept + stale, self._suppressed

    def _what_is_left(self, finding: Finding) -> Finding | None:
        left: Finding | None = finding
        for entry in self._options.ignores:
            if entry.rule == finding.details.get(CONFIRMED):
                self._used.add(entry)
            if entry.rule in _names(finding) and _matches(entry, finding.locations):
                ops = [op for op in _ops_of(finding) if _names_op(entry, op)]
                if ops or entry.op is None:
                    self._used.add(entry)
                    left = left and self._ignore(left, entry)
        if left and self._baseline:
            known = (self._baseline.known_places(item) for item in _guises(left))
            if (places := next((x for x in known if x is not None), None)) is not None:
                left = self._take(left, places, "in the baseline")
        return left

    def _ignore(self, finding: Finding, entry: Ignore) -> Finding | None:
        if not _matches(entry, finding.locations):
            return finding
        if rest := [op for op in _ops_of(finding) if not _names_op(entry, op)]:
            message = f"{finding.message} ({entry.op} is accepted)"
            return dataclasses.replace(
                finding, message=message, details={**finding.details, "ops": rest}
            )
        places = [at for at in finding.locations if _matches(entry, [at])]
        return self._take(finding, places, entry.reason)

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


def weighed(lines: Iterable[Unchecked], options: Options) -> tuple[Unchecked, ...]:
    """The lines, required as `--strict` and the ignore entries for checks have it."""
    return tuple(_weighed(line, options) for line in lines)


def _weighed(line: Unchecked, options: Options) -> Unchecked:
    entries = [entry for entry in options.ignores if entry.check == line.kind]
    reasons = [
        next(
            (x.reason for x in entries if _matches(x, [Location(name)]) and _names_op(x, name)), ""
        )
        for name in line.subject.split(", ")
    ]
    if all(reasons):
        accepted = f" (accepted: {'; '.join(dict.fromkeys(reasons))})"
        return dataclasses.replace(
            line, required=False, reason=line.reason.removesuffix(accepted) + accepted
        )
    is_required = line.required or (options.strict and line.kind not in LEFT_BY_STRICT)
    return dataclasses.replace(line, required=is_required)


def _guises(finding: Finding) -> list[Finding]:
    """The finding, and what an earlier release made of the same fault."""
    former = finding.details.get(FORMERLY)
    return [finding, *([dataclasses.replace(finding, **former)] if former else [])]


def _names(finding: Finding) -> list[str]:
    return [item.rule for item in _guises(finding)]


def _ops_of(finding: Finding) -> list[str]:
    details = finding.details
    return [details["op"]] if "op" in details else list(details.get("ops", ()))


def _names_op(entry: Ignore, op: str) -> bool:
    """A name without an overload stands for them all."""
    names = (op, op.partition(".")[0], op.partition("::")[2])
    return entry.op is None or any(fnmatchcase(name, entry.op) for name in names)


def _matches(entry: Ignore, places: Iterable[Location]) -> bool:
    if entry.path is None:
        return True
    return any(
        fnmatchcase(at.path, entry.path) or at.path.startswith(entry.path.rstrip("/") + "/")
        for at in places
    )
