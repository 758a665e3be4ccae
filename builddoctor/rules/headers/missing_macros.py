"""Declarations that users need, and that lack their library's export macro."""

from __future__ import annotations

from collections.abc import Iterator

from builddoctor.analysis.exports.libraries import Hider
from builddoctor.analysis.exports.needs import Evidence, NeededEntity, Needs
from builddoctor.model.english import count, listing
from builddoctor.model.unchecked import Omitted, Unchecked
from builddoctor.rules import Finding, Group, Rule, Severity, Sightings, Subject, checks
from builddoctor.rules.subject import SURVEY

EXPORT_MACRO_MISSING = Rule(
    name="export-macro-missing",
    families=("headers", "exports"),
    severity=Severity.WARNING,
    summary="A declaration that users need has no export macro, so they cannot link to it",
    explanation=(
        "Most unmarked declarations are private on purpose, so one counts only with a second "
        "fact: inline code or a macro in a public header uses it, or another target does; it is "
        "an overload beside marked ones, an operator or a base of a marked class, an exception, "
        "or an explicit instantiation; or it is data under WINDOWS_EXPORT_ALL_SYMBOLS, which "
        "imports only functions. What a library at hand does export is never reported."
    ),
    example="`class PKG_API Point` has an `operator<<` beside it that is declared without PKG_API.",
    cure="Mark the declaration with the library's export macro",
)
REASONS = {
    Evidence.EXCEPTION: "an exception that users catch",
    Evidence.BASE: "a base of the exported {}",
    Evidence.INSTANTIATION: "an instantiation that users cannot make themselves",
    Evidence.OPERATOR: "for the exported {}",
    Evidence.INLINE_USE: "used by the inline {}",
    Evidence.MACRO_USE: "used by the macro {}",
    Evidence.OTHER_TARGET: "used by the target {}",
    Evidence.OVERLOAD: "an overload beside exported ones",
    Evidence.DATA: "data, which WINDOWS_EXPORT_ALL_SYMBOLS does not import",
}
MOST_EXPLAINED = 3


@checks(EXPORT_MACRO_MISSING, steps=SURVEY)
def check_missing_macros(subject: Subject) -> Iterator[Finding | Unchecked]:
    survey = subject.survey
    if survey.only_streams:
        what = "what needs names followed across headers, but for the export of operator<<"
        size = f"{subject.tree.own_bytes / 1e6:.0f} MB"
        reason = f"`check` only skims {size} of them; run `builddoctor headers`, or pass --strict"
        yield subject.unchecked(Omitted.HEADER, [], what, reason)
    found = Sightings[Hider, NeededEntity](subject, EXPORT_MACRO_MISSING)
    for need in Needs(survey, subject.libraries):
        path, declared = need.place
        # A shipped binary that trips on it makes it an error, of that rule.
        is_error = "export-missing" in subject.selected and need.hider.is_proven
        if not (is_error and survey.tables.is_unresolved(declared._replace(name=need.name))):
            found.add(need.hider, subject.tree.location(path, declared.offset), need)
    yield from map(_finding, found)


def _finding(group: Group[Hider, NeededEntity]) -> Finding:
    library, macro, is_proven = group.cause
    needs, tree = group.evidence, group.subject.tree
    told = list(dict.fromkeys(f"{_name(x)} ({REASONS[x.evidence].format(x.other)})" for x in needs))
    mark, is_one = macro or "an export macro", len(needs) == 1
    if is_one:
        message = f"{told[0]} lacks {mark}"
    else:
        message = f"{count(len(needs), 'declaration')} that users need lack {mark}"
    them = "it" if is_one else "them"
    if is_proven:
        message += f", and {library} does not export {them}"
    else:
        message += f", so users of {library or 'the shared library'} cannot link to {them}"
    listed = []
    for need in needs:
        place = tree.location(need.place.path, need.place.declared.offset)
        use = tree.location(*need.use) if need.use else None
        listed.append(
            {
                "name": _name(need),
                "evidence": str(need.evidence),
                "needed_by": need.other or None,
                "declared_at": f"{place.path}:{place.line}",
                "used_at": use and f"{use.path}:{use.line}",
            }
        )
    return group.finding(
        message if is_one else f"{message}: {listing(told, MOST_EXPLAINED)}",
        key=f"{macro}",
        fix=f"Mark {'the' if is_one else 'each'} declaration with {mark}",
        details={"macro": macro, "library": library, "declarations": listed},
        items=(f"{_name(x)}({','.join(x.place.declared.parameters)})" for x in needs),
    )


def _name(need: NeededEntity) -> str:
    arguments = need.place.declared.arguments
    return "::".join(need.name) + (f"<{arguments}>" if arguments else "")
