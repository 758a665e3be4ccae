"""An `operator<<` that a guard removes, lacks <ostream>, is not inline or is not found."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterator

from builddoctor.analysis.headers.printed_types import PrintedTypes
from builddoctor.analysis.headers.tree import SourceTree
from builddoctor.cxx import filenames
from builddoctor.cxx.facts import StreamFault, StreamSuspect
from builddoctor.cxx.includes import Search
from builddoctor.cxx.system_headers import DEFINE_OSTREAM, is_system
from builddoctor.model.english import listing
from builddoctor.model.unchecked import Omitted, Unchecked
from builddoctor.rules import Finding, Group, Rule, Severity, Sightings, Subject, checks

STREAM_OPERATOR_GUARDED = Rule(
    name="stream-operator-guarded",
    families=("headers",),
    severity=Severity.WARNING,
    summary="A guard removes an `operator<<` but not its type, which converts implicitly",
    explanation=(
        "Without its own operator, `stream << value` goes through the type's conversions. With "
        "one candidate it silently prints something else; with two it is ambiguous and does not "
        "compile. Only those who set the guard's macro are hit, so the project's own build passes."
    ),
    example="Half converts to float, and its operator<< is under `#ifndef C10_EMBEDDED`.",
    cure="Keep the operator wherever the type exists, or make the conversion explicit",
)
STREAM_OPERATOR_INCLUDE = Rule(
    name="stream-operator-include",
    families=("headers",),
    severity=Severity.WARNING,
    summary="An `operator<<` writes to a stream that its header never defines",
    explanation=(
        "<iosfwd> only declares std::ostream. The header compiles when something else has "
        "included <ostream> first, and otherwise fails; or, if the type has an implicit "
        "constructor, the operator compiles and calls itself for ever. A header that includes a "
        "file which is not at hand is listed as unchecked."
    ),
    example="`return os << h.bits;` in a header that includes only <iosfwd>.",
    cure="Include <ostream>, or move the operator's body to a source file",
)
STREAM_OPERATOR_LINKAGE = Rule(
    name="stream-operator-linkage",
    families=("headers",),
    severity=Severity.WARNING,
    summary="A header defines an `operator<<` that is neither inline nor a template",
    explanation=(
        "Every object that includes the header defines the operator, so linking two of them "
        "fails with a duplicate symbol. A full specialisation of a template needs `inline` too."
    ),
    example="`std::ostream& operator<<(std::ostream& os, Point p) { ... }` at namespace scope.",
    cure="Mark the operator inline, or move its body to a source file",
)
STREAM_OPERATOR_NAMESPACE = Rule(
    name="stream-operator-namespace",
    families=("headers",),
    severity=Severity.WARNING,
    summary="An `operator<<` is outside the namespace of its type, so templates cannot find it",
    explanation=(
        "A template that was defined earlier, such as std::ostream_iterator or a logging macro's, "
        "looks for the operator in the namespaces of its operands only. So does code in any "
        "namespace that has an `operator<<` of its own. The type must be defined in a header at "
        "hand, without bases or template arguments, which bring other namespaces into the search."
    ),
    example="`operator<<(std::ostream&, const pkg::Device&)` in the global namespace.",
    cure="Move the operator into the namespace of its type",
)
PRIVATE_DIRECTORIES = frozenset({"detail", "details", "impl", "internal", "private", "src"})


def _suspects(subject: Subject, fault: StreamFault) -> list[StreamSuspect]:
    sources = subject.tree.sources.values()
    return [each for facts in sources for each in facts.stream_suspects if each.fault == fault]


def _grouped(
    subject: Subject, rule: Rule, suspects: list[StreamSuspect]
) -> Iterator[tuple[Group[tuple[str, ...], str], list[str]]]:
    """A group for each set of guard macros, with the types whose operators are in it."""
    found = Sightings[tuple[str, ...], str](subject, rule)
    for suspect in suspects:
        found.add(suspect.macros, suspect.location, suspect.type_name)
    return ((group, sorted(set(group.evidence))) for group in found)


@checks(STREAM_OPERATOR_GUARDED)
def check_guards(subject: Subject) -> Iterator[Finding]:
    elsewhere = _suspects(subject, StreamFault.GUARDED_ELSEWHERE)
    suspects = _suspects(subject, StreamFault.GUARDED)
    suspects += filter(PrintedTypes(subject.tree).converts, elsewhere)
    for group, types in _grouped(subject, STREAM_OPERATOR_GUARDED, suspects):
        macros = group.cause
        kept = "types, which convert" if len(types) > 1 else "type, which converts"
        yield group.finding(
            f"the guard on {listing(macros)} removes the operator<< of {listing(types)} but not "
            f"the {kept} implicitly: printing one is then ambiguous, or prints another type",
            key=" ".join(macros),
            details={"macros": list(macros), "types": types},
            items=[*macros, *types],
        )


@checks(STREAM_OPERATOR_INCLUDE)
def check_includes(subject: Subject) -> Iterator[Finding | Unchecked]:
    tree = subject.tree
    by_path = defaultdict(list)
    for suspect in _suspects(subject, StreamFault.NO_DIRECT_INCLUDE):
        by_path[suspect.location.path].append(suspect)
    if not by_path:
        return
    faulty, unknown = [], []
    for path, has_stream in _verdicts(tree, list(by_path)):
        if has_stream is None:
            unknown.append(path)
        elif not has_stream:
            faulty += by_path[path]
    if unknown:
        reason = "some of the files that they include are not at hand; pass --with or -I"
        what = f"whether <ostream> reaches {listing(unknown)}"
        yield subject.unchecked(Omitted.HEADER, unknown, what, reason)
    for group, types in _grouped(subject, STREAM_OPERATOR_INCLUDE, faulty):
        yield group.finding(
            f"{group.who('writes', 'write')} to the stream in the operator<< of {listing(types)}, "
            "with no include of <ostream> in reach",
            details={"types": types},
            items=types,
        )


def _verdicts(tree: SourceTree, paths: list[str]) -> Iterator[tuple[str, bool | None]]:
    """Whether each gets a stream from another file. Its own includes of one do not count."""
    stream = Search(tree.graph, DEFINE_OSTREAM.__contains__)
    unknown = Search(tree.graph, lambda name: not is_system(name))
    for path in paths:
        below = (tree.graph.resolve(path, include) for include in tree.graph.includes_of(path))
        wholes = _wholes_of(tree, path)
        if any(map(stream.succeeds_from, [*filter(None, below), *wholes])):
            yield path, True
        else:
            yield path, None if any(map(unknown.succeeds_from, [path, *wholes])) else False


def _wholes_of(tree: SourceTree, path: str) -> list[str]:
    """The headers that it is a part of, if it is not meant to be included alone."""
    is_private = not PRIVATE_DIRECTORIES.isdisjoint(path.split("/"))
    if tree.graph.includes_of(path) and not is_private and not filenames.is_fragment(path):
        return []
    above = itertools.islice(tree.includers.nearest_first([path]), 1, None)
    return list(filter(filenames.is_header, above))


@checks(STREAM_OPERATOR_LINKAGE)
def check_linkage(subject: Subject) -> Iterator[Finding]:
    suspects = _suspects(subject, StreamFault.NOT_INLINE)
    for group, types in _grouped(subject, STREAM_OPERATOR_LINKAGE, suspects):
        yield group.finding(
            f"{group.who('defines', 'define')} the operator<< of {listing(types)} without inline: "
            "two objects that include it cannot be linked together",
            details={"types": types},
            items=types,
        )


@checks(STREAM_OPERATOR_NAMESPACE)
def check_namespaces(subject: Subject) -> Iterator[Finding]:
    found = Sightings[None, str](subject, STREAM_OPERATOR_NAMESPACE)
    for place, name in PrintedTypes(subject.tree).apart() if subject.reads_headers_fully else ():
        found.add(None, place, "::".join(name))
    for group in found:
        names = sorted(set(group.evidence))
        yield group.finding(
            f"{group.who('declares', 'declare')} the operator<< of {listing(names)} outside the "
            "type's namespace, where templates and other namespaces do not find it",
            details={"types": names},
            items=names,
        )
