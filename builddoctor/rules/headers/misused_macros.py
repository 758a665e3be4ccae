"""Export macros on a definition, added by a redeclaration, or empty where symbols are hidden."""

from __future__ import annotations

from collections.abc import Iterator

from builddoctor.analysis.exports import conflicts
from builddoctor.model.english import listing
from builddoctor.rules import Finding, Rule, Severity, Sightings, Subject, checks
from builddoctor.rules.subject import SURVEY

EXPORT_MACRO_ON_DEFINITION = Rule(
    name="export-macro-on-definition",
    families=("headers", "exports"),
    severity=Severity.WARNING,
    summary="A header puts a macro that becomes `dllimport` on a definition",
    explanation=(
        "For the library's users on Windows the macro is dllimport, which compilers reject on "
        "defined data and on a function or function template that has a body and is not inline. "
        "The library's own build sees dllexport, and passes."
    ),
    example="`template <class T> PKG_API T clamp(T x) { ... }` in a header.",
    cure="Take the macro off: users compile what a header defines",
)
EXPORT_MACRO_REDECLARED = Rule(
    name="export-macro-redeclared",
    families=("headers", "exports"),
    severity=Severity.WARNING,
    summary="A declaration has an export macro that an earlier one of the same thing lacks",
    explanation=(
        "On Windows the first declaration settles the linkage. MSVC rejects a later one that "
        "adds dllimport or dllexport, and Clang warns or rejects. The first is often a `friend`, "
        "or a header's declaration of what its source file marks. Another library's macro on the "
        "first counts too."
    ),
    example="`friend Ticket make();` in a class, and then `PKG_API Ticket make();`.",
    cure="Put the same macro on the first declaration",
)
EXPORT_MACRO_EMPTY = Rule(
    name="export-macro-empty",
    families=("headers", "exports"),
    severity=Severity.WARNING,
    summary="An export macro is empty outside Windows, and the build hides what is not marked",
    explanation=(
        "With -fvisibility=hidden, or CMake's visibility preset, GCC and Clang export only what "
        "has default visibility. A macro that expands to nothing there exports nothing. The rule "
        "needs the build's files: CMake's, or compile_commands.json."
    ),
    example="`#define PKG_API` under `#ifndef _WIN32`, with CXX_VISIBILITY_PRESET hidden.",
    cure='Define it as __attribute__((visibility("default"))) for GCC and Clang',
)


@checks(EXPORT_MACRO_ON_DEFINITION, steps=SURVEY)
def check_definitions(subject: Subject) -> Iterator[Finding]:
    found = Sightings[str | None, str](subject, EXPORT_MACRO_ON_DEFINITION)
    for path, each in conflicts.imported_definitions(subject.survey, subject.libraries):
        found.add(each.macro, subject.tree.location(path, each.offset), "::".join(each.name))
    for group in found:
        names = sorted(set(group.evidence))
        yield group.finding(
            f"{group.cause} is on the definition of {listing(names)}, which does not compile for "
            "users on Windows, where it is dllimport",
            key=f"{group.cause}",
            details={"macro": group.cause, "names": names},
            items=names,
        )


@checks(EXPORT_MACRO_REDECLARED, steps=SURVEY)
def check_redeclarations(subject: Subject) -> Iterator[Finding]:
    found = Sightings[str | None, str](subject, EXPORT_MACRO_REDECLARED)
    for first, later in conflicts.redeclarations(subject.survey):
        name = "::".join(subject.survey.entities.qualified(first))
        for path, each in (first, later):
            found.add(later.declared.macro, subject.tree.location(path, each.offset), name)
    for group in found:
        names = sorted(set(group.evidence))
        yield group.finding(
            f"{listing(names)} {'is' if len(names) == 1 else 'are'} declared first without "
            f"{group.cause} and then with it, which is a change of linkage on Windows",
            key=f"{group.cause}",
            fix=f"Put {group.cause} on the first declaration too",
            details={"macro": group.cause, "names": names},
            items=names,
        )


@checks(EXPORT_MACRO_EMPTY, steps=SURVEY)
def check_empty_macros(subject: Subject) -> Iterator[Finding]:
    found = Sightings[str, str](subject, EXPORT_MACRO_EMPTY)
    for macro, arm, target in conflicts.empty_macros(subject.survey, subject.libraries):
        found.add(macro, arm.source.location(arm.path, arm.offset), target.name)
    for group in found:
        targets = sorted(set(group.evidence))
        yield group.finding(
            f"{group.cause} is empty outside Windows, where the build of {listing(targets)} hides "
            "what is not marked: users there cannot link to anything that it marks",
            key=group.cause,
            details={"macro": group.cause, "targets": targets},
        )
