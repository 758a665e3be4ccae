"""The declarations that carry an export macro, and the libraries that really export each."""

import functools
import re
from collections import Counter, defaultdict
from typing import NamedTuple

from builddoctor.analysis.headers.tree import SourceTree
from builddoctor.artifacts.model import Artifact
from builddoctor.artifacts.scanner import Scanner
from builddoctor.artifacts.storage import Storage, read_whole
from builddoctor.binaries.demangling import qualified_name
from builddoctor.cxx.syntax import lexer
from builddoctor.cxx.syntax.declarations import declared_in, name_parts
from builddoctor.cxx.syntax.source import Source
from builddoctor.model.location import Location

HEADERS_A_BATCH = 400
Name = tuple[str, ...]


class Marked(NamedTuple):
    """A declaration that carries an export macro."""

    name: Name
    macro: str
    location: Location
    # Whether every build should have it: a free function or variable, by hand, under no `#if`.
    is_promised: bool


class DeclaredExports:
    """Every marked declaration in an artifact's headers, beside its export tables."""

    def __init__(self, tree: SourceTree, macros: frozenset[str], scanner: Scanner) -> None:
        headers = [(path, tree.artifact.members[path].storage) for path in tree.headers()]
        starts = range(0, len(headers), HEADERS_A_BATCH)
        batches = (headers[start : start + HEADERS_A_BATCH] for start in starts)
        pending = scanner.each(functools.partial(read_headers, macros), batches)
        self.exporters = _exporters(tree.artifact)
        readings = list(pending)
        # Any library that uses an inline function may export its own copy, and none has to.
        inline = {name for _, names in readings for name in names}
        self.marked = [each for marked, _ in readings for each in marked if each.name not in inline]
        self.owners = _owners(self.marked, self.exporters)


def read_headers(
    macros: frozenset[str], headers: list[tuple[str, Storage]]
) -> tuple[list[Marked], set[Name]]:
    """What is marked, and what is defined inline. Runs in a worker."""
    marked, inline = [], set()
    for path, storage in headers:
        source = Source(lexer.decode(read_whole(storage)))
        is_generated = "@generated" in source.text
        if is_generated and not any(macro in source.code for macro in macros):
            continue
        for each in declared_in(source, macros):
            name = each.name[-1:] if each.c_linkage else each.name
            if not each.needs_symbol:
                inline.add(name)
            elif each.macro:
                is_optional = is_generated or each.is_member or source.guards_at(each.offset)
                place = source.location(path, each.offset)
                marked.append(Marked(name, each.macro, place, not is_optional))
    return marked, inline


def _exporters(artifact: Artifact) -> dict[Name, set[str]]:
    exporters = defaultdict(set)
    for member in artifact.native:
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
