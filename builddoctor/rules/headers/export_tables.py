"""Declarations that carry an export macro, compared with what the libraries really export."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from posixpath import basename

from builddoctor.analysis.headers.declared_exports import DeclaredExports
from builddoctor.model.english import count, listing
from builddoctor.model.unchecked import Omitted, Unchecked
from builddoctor.rules import Finding, Rule, Severity, Sightings, Subject, checks

EXPORT_MACRO_WRONG_LIBRARY = Rule(
    name="export-macro-wrong-library",
    families=("headers", "exports"),
    severity=Severity.WARNING,
    summary="A declaration carries one library's export macro, and another library defines it",
    explanation=(
        "A macro belongs to the library that exports most of what it marks. Any other library is "
        "built without that macro's flag, so on Windows it defines what it declares as imported: "
        "compilers reject that for variables, and for functions warn or reject. Declarations are "
        "matched by qualified name. It is opt-in because it parses every header."
    ),
    example="A function of libtorch_python.so is declared TORCH_API, not TORCH_PYTHON_API.",
    cure="Mark the declaration with the macro of the library that defines it",
    opt_in=True,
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
        "names exported from another namespace. It is opt-in because it parses every header."
    ),
    example="A function was deleted from the library and its declaration was left behind.",
    cure="Define it in the library, with the header included, or delete the declaration",
    opt_in=True,
)


@checks(EXPORT_MACRO_WRONG_LIBRARY, EXPORT_NOT_DEFINED)
def check_export_tables(subject: Subject) -> Iterator[Finding | Unchecked]:
    tree = subject.tree
    macros = frozenset(name for name, each in tree.export_macros.items() if not each.is_helper)
    if not macros:
        return
    if not subject.artifact.native:
        reason = "it holds no binary; check the built wheel"
        yield subject.unchecked(Omitted.HEADER, [], "declarations against export tables", reason)
        return
    declared = DeclaredExports(tree, macros, subject.scanner)
    yield from _misplaced(subject, declared)
    yield from _undefined(subject, declared)


def _misplaced(subject: Subject, declared: DeclaredExports) -> Iterator[Finding]:
    marked = [each for each in declared.marked if subject.tree.export_macros[each.macro].switches]
    owners, macros_of = declared.owners, defaultdict(set)
    for each in marked:
        macros_of[each.name].add(each.macro)
    found = Sightings[tuple[str, str], str](subject, EXPORT_MACRO_WRONG_LIBRARY)
    for each in marked:
        libraries = declared.exporters.get(each.name)
        # Overloads may be spread over libraries, each with its own macro.
        is_settled = each.macro in owners and len(macros_of[each.name]) == 1
        if libraries and is_settled and libraries.isdisjoint(owners[each.macro]):
            found.add((each.macro, min(libraries)), each.location, "::".join(each.name))
    for group in found:
        macro, library = group.cause
        names, owner = sorted(set(group.evidence)), min(owners[macro])
        right = sorted(other for other, libraries in owners.items() if library in libraries)
        yield group.finding(
            f"{macro} belongs to {basename(owner)}, but marks {count(len(names), 'name')} that "
            f"{basename(library)} exports: {listing(names)}",
            key=f"{macro} {library}",
            fix=f"Use {listing(right)} instead" if len(right) == 1 else None,
            details={"macro": macro, "owner": owner, "library": library, "names": names},
            items=names,
        )


def _undefined(subject: Subject, declared: DeclaredExports) -> Iterator[Finding]:
    known, owners = {name[-1] for name in declared.exporters}, declared.owners
    live = {each.location.path for each in declared.marked if each.name in declared.exporters}
    found = Sightings[str, str](subject, EXPORT_NOT_DEFINED)
    for each in declared.marked:
        is_expected = each.is_promised and each.macro in owners and each.location.path in live
        if is_expected and each.name[-1] not in known:
            found.add(each.macro, each.location, "::".join(each.name))
    for group in found:
        macro, names, owner = group.cause, sorted(set(group.evidence)), min(owners[group.cause])
        yield group.finding(
            f"{macro} marks {count(len(names), 'name')} that neither {basename(owner)} nor any "
            f"other library exports: {listing(names)}",
            key=macro,
            details={"macro": macro, "library": owner, "names": names},
            items=names,
        )
