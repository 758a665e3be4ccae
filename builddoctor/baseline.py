"""A stored list of accepted findings, which holds from one release and Python to the next."""

from __future__ import annotations

import json
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from builddoctor.errors import UsageError
from builddoctor.findings import Finding, Location, Severity
from builddoctor.rules.catalogue import timeless

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Accepted:
    rule: str
    severity: Severity
    message: str
    paths: frozenset[str]


@dataclass(frozen=True)
class Baseline:
    entries: dict[str, Accepted]

    @classmethod
    def of(cls, findings: Iterable[Finding]) -> Baseline:
        entries: dict[str, Accepted] = {}
        for finding in sorted(findings, key=lambda finding: finding.severity.rank):
            earlier = entries.get(finding.fingerprint)
            paths = frozenset(timeless(at.path) for at in finding.locations)
            entries[finding.fingerprint] = Accepted(
                finding.rule,
                finding.severity,
                finding.message,
                paths | earlier.paths if earlier else paths,
            )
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
        findings = [
            {
                "rule": entry.rule,
                "severity": entry.severity,
                "message": entry.message,
                "paths": sorted(entry.paths),
                "fingerprint": fingerprint,
            }
            for fingerprint, entry in sorted(self.entries.items(), key=lambda e: (e[1].rule, e[0]))
        ]
        return json.dumps({"baseline": FORMAT_VERSION, "findings": findings}, indent=2) + "\n"

    def known_places(self, finding: Finding) -> list[Location] | None:
        """None for a new finding. One that has grown worse is new, and so is a new file."""
        entry = self.entries.get(finding.fingerprint)
        if entry is None or finding.severity.rank > entry.severity.rank:
            return None
        return [at for at in finding.locations if timeless(at.path) in entry.paths]


def _accepted(item: Any) -> Accepted:
    return Accepted(
        str(item["rule"]), Severity(item["severity"]), item["message"], frozenset(item["paths"])
    )
