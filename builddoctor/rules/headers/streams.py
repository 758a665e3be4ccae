"""An `operator<<` that a guard removes, that lacks <ostream>, or that every object defines."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterator
from typing import TYPE_CHECKING

from builddoctor.analysis.headers.tree import SourceTree
from builddoctor.cxx import filenames
from builddoctor.model.english import files, listing
from builddoctor.model.findings import Finding, Severity, Unchecked
from builddoctor.rules.catalogue import Rule, checks
from builddoctor.rules.subject import Subject

if TYPE_CHECKING:
    from builddoctor.cxx.facts import StreamSuspect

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
PRIVATE_DIRECTORIES = frozenset({"detail", "details", "impl", "internal", "private", "src"})
MOST_FILES_CONSULTED = 50


def _suspects(subject: Subject, fault: str) -> list[StreamSuspect]:
    sources = subject.shared(SourceTree).sources.values()
    return [each for facts in sources for each in facts.stream_suspects if each.fault == fault]


def _types(suspects: list[StreamSuspect]) -> list[str]:
    return sorted({suspect.type_name for suspect in suspects})


@checks(STREAM_OPERATOR_GUARDED)
def check_guards(subject: Subject) -> Iterator[Finding]:
    tree = subject.shared(SourceTree)
    elsewhere = _suspects(subject, "guarded elsewhere")
    by_macros = defaultdict(list)
    for suspect in _suspects(subject, "guarded") + [s for s in elsewhere if _converts(tree, s)]:
        by_macros[suspect.macros].append(suspect)
    for macros, suspects in by_macros.items():
        types = _types(suspects)
        kept = "types, which convert" if len(types) > 1 else "type, which converts"
        yield STREAM_OPERATOR_GUARDED.finding(
            subject,
            f"the guard on {listing(macros)} removes the operator<< of {listing(types)} but not "
            f"the {kept} implicitly: printing one is then ambiguous, or prints another type",
            [suspect.location for suspect in suspects],
            key=" ".join(macros),
            details={"macros": list(macros), "types": types},
        )


def _converts(tree: SourceTree, suspect: StreamSuspect) -> bool:
    """Whether a nearby header defines the type, with a conversion that outlives the operator."""
    from builddoctor.cxx.streams.operators import Streams
    from builddoctor.cxx.syntax.conditions import names_tested

    path = suspect.location.path
    below = (found for _, _, found in tree.graph.closure(path) if found)
    near = itertools.chain(tree.includers.direct(path)[:1], below)
    for other in dict.fromkeys(itertools.islice(near, MOST_FILES_CONSULTED)):
        data = tree.data(other)
        if b"operator" not in data or suspect.type_name.encode() not in data:
            continue
        streams = Streams(tree.source(other))
        if printed := streams.types.get(suspect.type_name):
            if any(each.type_name == suspect.type_name for each in streams.operators):
                return False
            guards = map(streams.source.guards_at, printed.conversions)
            return any(set(suspect.macros).isdisjoint(names_tested(each)) for each in guards)
    return False


@checks(STREAM_OPERATOR_INCLUDE)
def check_includes(subject: Subject) -> Iterator[Finding | Unchecked]:
    tree = subject.shared(SourceTree)
    by_path = defaultdict(list)
    for suspect in _suspects(subject, "no direct include"):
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
        yield subject.unchecked(f"whether <ostream> reaches {listing(unknown)}", reason)
    if faulty:
        who = files((each.location.path for each in faulty), "writes", "write")
        yield STREAM_OPERATOR_INCLUDE.finding(
            subject,
            f"{who} to the stream in the operator<< of {listing(_types(faulty))}, "
            "with no include of <ostream> in reach",
            [suspect.location for suspect in faulty],
            details={"types": _types(faulty)},
        )


def _verdicts(tree: SourceTree, paths: list[str]) -> Iterator[tuple[str, bool | None]]:
    """Whether each gets a stream from another file. Its own includes of one do not count."""
    from builddoctor.cxx.includes import Search
    from builddoctor.cxx.system_headers import DEFINE_OSTREAM, is_system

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
    above = itertools.islice(tree.includers.nearest_first([path]), 1, MOST_FILES_CONSULTED)
    return list(filter(filenames.is_header, above))


@checks(STREAM_OPERATOR_LINKAGE)
def check_linkage(subject: Subject) -> Iterator[Finding]:
    if suspects := _suspects(subject, "not inline"):
        who = files((each.location.path for each in suspects), "defines", "define")
        yield STREAM_OPERATOR_LINKAGE.finding(
            subject,
            f"{who} the operator<< of {listing(_types(suspects))} without inline: "
            "two objects that include it cannot be linked together",
            [suspect.location for suspect in suspects],
            details={"types": _types(suspects)},
        )
