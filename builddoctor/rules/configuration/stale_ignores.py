"""Faults of the configuration, which show only once every artifact has been judged."""

from __future__ import annotations

from builddoctor.model.location import Location
from builddoctor.model.options import Ignore, Options
from builddoctor.rules import Finding, Rule, Severity
from builddoctor.rules.catalogue import declare
from builddoctor.rules.fingerprints import fingerprint

STALE_IGNORE = Rule(
    name="stale-ignore",
    families=("configuration",),
    severity=Severity.WARNING,
    summary="An ignore entry matches no finding",
    explanation=(
        "The fault that it excused is gone, or its path no longer matches, and it would hide "
        "that fault's return. Only entries for rules that ran are judged. Where jobs for "
        "different platforms share a configuration, `merge` keeps this finding only if every "
        "report has it."
    ),
    example="An entry for rpath-absolute in pkg/_C.so, after the build was corrected.",
    cure="Remove the entry, or correct its path",
)
declare(STALE_IGNORE)


def stale_ignore(entry: Ignore, options: Options) -> Finding:
    where = f" at {entry.path}" if entry.path else ""
    op = f" in {entry.op}" if entry.op else ""
    source = options.config_label
    return Finding(
        rule=STALE_IGNORE.name,
        severity=options.severities.get(STALE_IGNORE.name, STALE_IGNORE.severity),
        artifact=source,
        message=f"the ignore entry for {entry.rule}{op}{where} matches no finding",
        fix=STALE_IGNORE.cure,
        locations=(Location(source),),
        details={"ignored_rule": entry.rule, "path": entry.path, "reason": entry.reason},
        fingerprint=fingerprint(STALE_IGNORE.name, "", f"{entry.rule} {entry.path}{op}"),
    )
