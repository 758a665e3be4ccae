"""A stored list of accepted findings, which holds from one release and Python to the next."""

from __future__ import annotations

import json
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from builddoctor.model.errors import UsageError
from builddoctor.model.findings import Finding, Severity
from builddoctor.model.location import Location
from builddoctor.platforms.file_patterns import without_versions

FORMAT_VERSION = 1
# The first release stored a remark with some symbols.
REMARK = " (stable since *)"


@dataclass(frozen=True)
class Accepted:
    """One finding in a baseline."""

    rule: str
    severity: Severity
    message: str
    paths: frozenset[str]
    # The libraries, symbols and so on that it names: a finding that names others is new.
    items: frozenset[str]


@dataclass(frozen=True)
class Baseline:
    """The accepted findings, by fingerprint."""

    entries: dict[str, Accepted]

    @classmethod
    def of(cls, findings: Iterable[Finding]) -> Baseline:
        entries: dict[str, Accepted] = {}
        unfolded = [part for finding in findings for part in finding.parts or [finding]]
        for finding in sorted(unfolded, key=lambda finding: finding.severity.rank):
            paths = frozenset(without_versions(at.path) for at in finding.locations)
            items = frozenset(finding.items)
            if earlier := entries.get(finding.fingerprint):
                paths, items = paths | earlier.paths, items | earlier.items
            entry = Accepted(finding.rule, finding.severity, finding.message, paths, items)
            entries[finding.fingerprint] = entry
        return cls(entries)

    @classmethod
    def read(cls, path: Path) -> Baseline:
        try:
            document = json.loads(path.read_bytes())
            if document["baseline"] != FORMAT_VERSION:
                raise UsageError(f"{path} was written by a newer builddoctor; upgrade to read it")
            return cls({item["fingerprint"]: _accepted(item) for item in document["findings"]})
        except OSError as error:
            raise UsageError(f"cannot read the baseline {path}: {error.strerror}") from error
        except (ValueError, KeyError, TypeError, RecursionError) as error:
            raise UsageError(
                f"{path} is not a baseline ({error}); make one with --write-baseline"
            ) from error

    def to_json(self) -> str:
        entries = sorted(self.entries.items(), key=lambda pair: (pair[1].rule, pair[0]))
        findings = [{**vars(entry), "fingerprint": fingerprint} for fingerprint, entry in entries]
        document = {"baseline": FORMAT_VERSION, "findings": findings}
        return json.dumps(document, indent=2, default=sorted) + "\n"

    def known_places(self, finding: Finding) -> list[Location] | None:
        """Where a finding is accepted; None if it is new, or has grown worse."""
        items, same = set(finding.items), self.entries.get(finding.fingerprint)
        # A finding that has lost some of its items, or joined another, may have a new fingerprint.
        candidates = [same] if same else self.entries.values()
        entries = [
            entry
            for entry in candidates
            if entry.rule == finding.rule and finding.severity.rank <= entry.severity.rank
            if entry is same or not items.isdisjoint(entry.items)
        ]
        # The first release stored no items for some rules, and accepted any.
        if not (
            items <= set[str]().union(*(entry.items for entry in entries))
            or (same and not same.items)
        ):
            return None
        paths = frozenset[str]().union(*(entry.paths for entry in entries))
        return (
            [at for at in finding.locations if without_versions(at.path) in paths]
            if entries
            else None
        )


def _accepted(item: Any) -> Accepted:
    paths, items = (
        frozenset(item["paths"]),
        frozenset(str(x).removesuffix(REMARK) for x in item["items"]),
    )
    return Accepted(str(item["rule"]), Severity(item["severity"]), item["message"], paths, items)
