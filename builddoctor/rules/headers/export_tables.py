"""Declarations that carry an export macro, compared with the library that really holds them."""

from __future__ import annotations

from collections.abc import Iterator
from posixpath import basename

from builddoctor.analysis.exports import conflicts
from builddoctor.model.english import count, listing
from builddoctor.model.unchecked import Omitted, Unchecked
from builddoctor.rules import Finding, Rule, Severity, Sightings, Subject, checks
from builddoctor.rules.subject import SURVEY

EXPORT_MACRO_WRONG_LIBRARY = Rule(
    name="export-macro-wrong-library",
    families=("headers", "exports"),
    severity=Severity.WARNING,
    summary="A declaration carries one library's export macro, and another library defines it",
    explanation=(
        "A macro belongs to the target that is built with its flag or, in a wheel, to the library "
        "that exports most of what it marks. On Windows any other library defines what it "
        "declares as imported: compilers reject that for variables, and for functions warn or "
        "reject. Nothing shows on Linux, where both meanings are the same."
    ),
    example="A function of libtorch_python.so is declared TORCH_API, not TORCH_PYTHON_API.",
    cure="Mark the declaration with the macro of the library that defines it",
)
EXPORT_NOT_DEFINED = Rule(
    name="export-not-defined",
    families=("headers", "exports"),
    severity=Severity.WARNING,
    summary="A header declares something as exported that no library exports",
    explanation=(
        "Code that uses it compiles and then fails to link or load. Left out, because they are "
        "usually meant for other builds: macros whose library is absent, declarations under an "
        "`#if`, generated headers, headers of which nothing is exported, class members, and "
        "names exported from another namespace. It is opt-in, since a dead declaration harms "
        "only those who call it."
    ),
    example="A function was deleted from the library and its declaration was left behind.",
    cure="Define it in the library, with the header included, or delete the declaration",
    opt_in=True,
)


@checks(EXPORT_MACRO_WRONG_LIBRARY, steps=SURVEY)
def check_owners(subject: Subject) -> Iterator[Finding]:
    found = Sightings[tuple[str, str], conflicts.Misplaced](subject, EXPORT_MACRO_WRONG_LIBRARY)
    for each in conflicts.misplaced(subject.survey, subject.libraries):
        place = subject.tree.location(each.entity.path, each.entity.first.offset)
        found.add((each.macro, each.library), place, each)
    for group in found:
        _, macro, owner, library, right = group.evidence[0]
        names = sorted({"::".join(each.entity.name) for each in group.evidence})
        yield group.finding(
            f"{macro} belongs to {basename(owner)}, but marks {count(len(names), 'name')} that "
            f"{basename(library)} defines: {listing(names)}",
            key=f"{macro} {library}",
            fix=f"Use {listing(right)} instead" if len(right) == 1 else None,
            details={"macro": macro, "owner": owner, "library": library, "names": names},
            items=names,
        )


@checks(EXPORT_NOT_DEFINED, steps=SURVEY)
def check_defined(subject: Subject) -> Iterator[Finding | Unchecked]:
    survey = subject.survey
    if survey.macros and not subject.artifact.native:
        reason = "it holds no binary; check the built wheel"
        yield subject.unchecked(Omitted.HEADER, [], "declarations against export tables", reason)
    found = Sightings[str, str](subject, EXPORT_NOT_DEFINED)
    for entity in conflicts.undefined(survey):
        place = subject.tree.location(entity.path, entity.first.offset)
        found.add(entity.macro or "", place, "::".join(entity.name))
    for group in found:
        macro, names = group.cause, sorted(set(group.evidence))
        owner = min(survey.owners[macro])
        yield group.finding(
            f"{macro} marks {count(len(names), 'name')} that neither {basename(owner)} nor any "
            f"other library exports: {listing(names)}",
            key=macro,
            details={"macro": macro, "library": owner, "names": names},
            items=names,
        )
