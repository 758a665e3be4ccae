"""Includes of the project's own headers that were left out."""

from __future__ import annotations

from collections.abc import Iterator

from builddoctor.analysis.headers.tree import SourceTree
from builddoctor.artifacts.model import Kind
from builddoctor.cxx import filenames
from builddoctor.model.english import count, listing
from builddoctor.model.location import Location
from builddoctor.rules import Finding, Rule, Severity, Sightings, Subject, checks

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


@checks(HEADER_NOT_SHIPPED)
def check_shipped(subject: Subject) -> Iterator[Finding]:
    tree = subject.tree
    if not tree.sources or subject.artifact.kind is Kind.FILE:
        return
    found = Sightings[None, str](subject, HEADER_NOT_SHIPPED)
    for path, includes in tree.missing_includes.items():
        if subject.artifact.kind is not Kind.WHEEL:
            includes = [each for each in includes if not _is_generated(tree, each[1:])]
        if not includes or not filenames.is_header(path):
            continue
        for name, place in _unconditional(tree, path, includes):
            found.add(None, place, name)
    for group in found:
        names = sorted(set(group.evidence))
        yield group.finding(
            f"{group.who('includes', 'include')} {count(len(names), 'header')} of the project that "
            f"{'is' if len(names) == 1 else 'are'} absent: {listing(names)}",
            details={"missing": names},
            items=names,
        )


def _is_generated(tree: SourceTree, name: str) -> bool:
    basename = name.rpartition("/")[2]
    templates = [basename + ending for ending in TEMPLATE_ENDINGS]
    return ".pb." in basename or any(map(tree.graph.ending_in, templates))


def _unconditional(
    tree: SourceTree, path: str, includes: list[str]
) -> Iterator[tuple[str, Location]]:
    source = tree.source(path)
    wanted = set(includes)
    for name, argument, offset, _ in source.directives:
        if name == "include" and argument[:-1] in wanted and not source.guards_at(offset):
            yield argument[1:-1], source.location(path, offset)
