"""Declarations that carry an export macro, compared with what the libraries really export."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from builddoctor.analysis.headers.tree import SourceTree
from builddoctor.artifacts.storage import Storage, read_whole
from builddoctor.model.english import count, listing
from builddoctor.model.findings import Finding, Location, Severity, Unchecked
from builddoctor.rules.catalogue import Rule, checks
from builddoctor.rules.subject import Subject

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
HEADERS_A_BATCH = 400
Name = tuple[str, ...]


class Marked(NamedTuple):
    name: Name
    macro: str
    location: Location
    # Whether every build should have it: a free function or variable, by hand, under no `#if`.
    is_promised: bool


class Reading(NamedTuple):
    marked: list[Marked]
    defined_inline: set[Name]


@checks(EXPORT_MACRO_WRONG_LIBRARY, EXPORT_NOT_DEFINED)
def check_export_tables(subject: Subject) -> Iterator[Finding | Unchecked]:
    tree = subject.shared(SourceTree)
    macros = frozenset(name for name, each in tree.export_macros.items() if not each.is_helper)
    if not macros:
        return
    if not subject.artifact.native:
        reason = "it holds no binary; check the built wheel"
        yield subject.unchecked("declarations against export tables", reason)
        return
    headers = [(path, subject.artifact.members[path].storage) for path in tree.headers()]
    pending = [
        subject.workers.submit(read_headers, headers[start : start + HEADERS_A_BATCH], macros)
        for start in range(0, len(headers), HEADERS_A_BATCH)
    ]
    exporters = _exporters(subject)
    readings = [future.result() for future in pending]
    # Any library that uses an inline function may export its own copy, and none has to.
    inline = {name for reading in readings for name in reading.defined_inline}
    marked = [each for reading in readings for each in reading.marked if each.name not in inline]
    owners = _owners(marked, exporters)
    switched = [each for each in marked if tree.export_macros[each.macro].switches]
    yield from _misplaced(subject, switched, exporters, owners)
    yield from _undefined(subject, marked, exporters, owners)


def read_headers(headers: list[tuple[str, Storage]], macros: frozenset[str]) -> Reading:
    """Runs in a worker."""
    from builddoctor.cxx.syntax.declarations import declared_in
    from builddoctor.cxx.syntax.source import Source

    reading = Reading([], set())
    for path, storage in headers:
        source = Source(read_whole(storage))
        is_generated = "@generated" in source.text
        if is_generated and not any(macro in source.code for macro in macros):
            continue
        for each in declared_in(source, macros):
            name = each.name[-1:] if each.c_linkage else each.name
            if not each.needs_symbol:
                reading.defined_inline.add(name)
            elif each.macro:
                is_optional = is_generated or each.is_member or source.guards_at(each.offset)
                place = source.location(path, each.offset)
                reading.marked.append(Marked(name, each.macro, place, not is_optional))
    return reading


def _exporters(subject: Subject) -> dict[Name, set[str]]:
    from builddoctor.binaries.demangling import qualified_name
    from builddoctor.cxx.syntax.declarations import name_parts

    exporters = defaultdict(set)
    for member in subject.artifact.native:
        for symbol in {name for binary in member.binaries for name in binary.exports.all}:
            # A plain MSVC name is its parts, innermost first, which saves demangling it.
            if plain := re.match(r"\?((?:[A-Za-z_]\w*+@)++)@", symbol):
                exporters[tuple(plain[1].split("@")[-2::-1])].add(member.name)
            elif name := name_parts(qualified_name(symbol)):
                exporters[name].add(member.name)
    return dict(exporters)


def _owners(marked: list[Marked], exporters: dict[Name, set[str]]) -> dict[str, set[str]]:
    """For each macro, the libraries that export most of it: several, if there are variants."""
    votes: defaultdict[str, Counter[str]] = defaultdict(Counter)
    names = {(each.macro, each.name) for each in marked}
    for macro, name in names:
        votes[macro].update(exporters.get(name, ()))
    totals = Counter(macro for macro, _ in names)
    owners = {}
    for macro, counts in votes.items():
        most = max(counts.values(), default=0)
        # A few names in common are overloads in other libraries, while the macro's own is absent.
        if 4 * most >= totals[macro]:
            owners[macro] = {library for library, number in counts.items() if number == most}
    return owners


def _misplaced(
    subject: Subject,
    marked: list[Marked],
    exporters: dict[Name, set[str]],
    owners: dict[str, set[str]],
) -> Iterator[Finding]:
    macros_of = defaultdict(set)
    for each in marked:
        macros_of[each.name].add(each.macro)
    groups = defaultdict(list)
    for each in marked:
        libraries = exporters.get(each.name)
        # Overloads may be spread over libraries, each with its own macro.
        is_settled = each.macro in owners and len(macros_of[each.name]) == 1
        if libraries and is_settled and libraries.isdisjoint(owners[each.macro]):
            groups[each.macro, min(libraries)].append(each)
    for (macro, library), group in groups.items():
        names, owner = _spelt(group), min(owners[macro])
        right = sorted(other for other, libraries in owners.items() if library in libraries)
        yield EXPORT_MACRO_WRONG_LIBRARY.finding(
            subject,
            f"{macro} belongs to {_basename(owner)}, but marks {count(len(names), 'name')} that "
            f"{_basename(library)} exports: {listing(names)}",
            [each.location for each in group],
            key=f"{macro} {library}",
            fix=f"Use {listing(right)} instead" if len(right) == 1 else None,
            details={"macro": macro, "owner": owner, "library": library, "names": names},
        )


def _undefined(
    subject: Subject,
    marked: list[Marked],
    exporters: dict[Name, set[str]],
    owners: dict[str, set[str]],
) -> Iterator[Finding]:
    known = {name[-1] for name in exporters}
    live = {each.location.path for each in marked if each.name in exporters}
    groups = defaultdict(list)
    for each in marked:
        is_expected = each.is_promised and each.macro in owners and each.location.path in live
        if is_expected and each.name[-1] not in known:
            groups[each.macro].append(each)
    for macro, group in groups.items():
        names, owner = _spelt(group), min(owners[macro])
        yield EXPORT_NOT_DEFINED.finding(
            subject,
            f"{macro} marks {count(len(names), 'name')} that neither {_basename(owner)} nor any "
            f"other library exports: {listing(names)}",
            [each.location for each in group],
            key=macro,
            details={"macro": macro, "library": owner, "names": names},
        )


def _spelt(group: list[Marked]) -> list[str]:
    return sorted({"::".join(each.name) for each in group})


def _basename(path: str) -> str:
    return path.rpartition("/")[2]
