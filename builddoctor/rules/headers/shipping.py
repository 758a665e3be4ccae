"""Includes of the project's own headers that were left out."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from builddoctor.analysis.headers.tree import OUTSIDE, SourceTree
from builddoctor.artifacts.model import Kind
from builddoctor.cxx import filenames
from builddoctor.model.english import count, files, listing
from builddoctor.model.findings import Finding, Location, Severity
from builddoctor.rules.catalogue import Rule, checks
from builddoctor.rules.subject import Subject

HEADER_NOT_SHIPPED = Rule(
    name="header-not-shipped",
    families=("headers",),
    severity=Severity.NOTE,
    summary="A header always includes one of the project's own that is absent",
    explanation=(
        "Nobody can compile the including header. An include counts as the project's own if it "
        "starts with a directory through which others are found in the artifact, or is quoted "
        "and is no known system or toolkit header. It is a note, since packages often carry "
        "headers of back ends that they were built without. In sources, a header with a template "
        "beside it, such as config.h.in, counts as present."
    ),
    example="pkg/api.h includes pkg/detail/config.h, which the packaging pattern does not match.",
    cure="Add the missing headers to the package, or leave out those that include them",
)
TEMPLATE_ENDINGS = (".in", ".cmake", ".cmake.in", ".cmakein", ".src", ".tmpl")


def missing_includes(subject: Subject) -> dict[str, list[str]]:
    """For each file, the includes that seem to be the project's own and are not found."""
    from builddoctor.cxx import system_headers

    tree = subject.shared(SourceTree)
    own_directories, absent = set(), []
    for include in tree.includers.by_include:
        name = include[1:]
        if not name or system_headers.is_system(name):
            continue
        if not (candidates := tree.graph.ending_in(name)):
            absent.append(include)
        elif not candidates[-1].startswith(OUTSIDE) and "/" in name:
            own_directories.add(name.partition("/")[0])
    missing = defaultdict(list)
    for include in absent:
        top, slash, _ = include[1:].partition("/")
        is_local = include[0] == '"' and (top in (".", "..") or not slash)
        if is_local and top.startswith(system_headers.THIRD_PARTY_PREFIXES):
            continue
        for path in tree.includers.by_include[include]:
            is_above = f"/{path}".startswith(f"/{top}/") or f"include/{top}/" in path
            if is_local or (slash and (top in own_directories or is_above)):
                missing[path].append(include)
    return missing


@checks(HEADER_NOT_SHIPPED, sources_only=True)
def check_shipped(subject: Subject) -> Iterator[Finding]:
    tree = subject.shared(SourceTree)
    if not tree.sources or subject.artifact.kind is Kind.FILE:
        return
    places: list[Location] = []
    names = set()
    for path, includes in subject.shared(missing_includes).items():
        if subject.artifact.kind is not Kind.WHEEL:
            includes = [each for each in includes if not _is_generated(tree, each[1:])]
        if not includes or not filenames.is_header(path):
            continue
        for name, place in _unconditional(tree, path, includes):
            names.add(name)
            places.append(place)
    if places:
        who = files((place.path for place in places), "includes", "include")
        yield HEADER_NOT_SHIPPED.finding(
            subject,
            f"{who} {count(len(names), 'header')} of the project that "
            f"{'is' if len(names) == 1 else 'are'} absent: {listing(sorted(names))}",
            places,
            details={"missing": sorted(names)},
        )


def _is_generated(tree: SourceTree, name: str) -> bool:
    basename = name.rpartition("/")[2]
    templates = [basename + ending for ending in TEMPLATE_ENDINGS]
    return ".pb." in basename or any(map(tree.graph.ending_in, templates))


def _unconditional(
    tree: SourceTree, path: str, includes: list[str]
) -> Iterator[tuple[str, Location]]:
    source = tree.source(path)
    for name, argument, offset, _ in source.directives:
        if name == "include" and argument[:-1] in includes and not source.guards_at(offset):
            yield argument[1:-1], source.location(path, offset)
