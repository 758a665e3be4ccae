"""Where the type that an `operator<<` prints is defined, and what follows for the operator."""

import functools
import itertools
from collections.abc import Iterator

from builddoctor.analysis.headers.tree import SourceTree
from builddoctor.cxx import prescan
from builddoctor.cxx.facts import StreamSuspect
from builddoctor.cxx.streams.operators import PrintedType, Streams
from builddoctor.cxx.syntax.conditions import names_tested
from builddoctor.cxx.syntax.declarations import Name, enclosing_namespace
from builddoctor.model.lazy_regex import lazy

NAMESPACE_MACRO = lazy(r"\n\s*+\w*(?:NAMESPACE|_NS_)\w*+")
FORWARDED = lazy(r"using\s[\w\s:]*::\s*+operator\s*+<<")


class PrintedTypes:
    """Finds a type in the nearest header that defines it."""

    def __init__(self, tree: SourceTree) -> None:
        self._tree = tree
        self._streams = functools.cache(lambda path: Streams(tree.source(path)))

    def converts(self, suspect: StreamSuspect) -> bool:
        """Whether it has a conversion that outlives the guarded operator."""
        whole = self._tree.includers.direct(suspect.location.path)[:1]
        for streams, printed in self._definitions(suspect, whole):
            if any(each.type_name == suspect.type_name for each in streams.operators):
                return False
            guards = map(streams.source.guards_at, printed.conversions)
            return any(set(suspect.macros).isdisjoint(names_tested(each)) for each in guards)
        return False

    def other_namespace(self, suspect: StreamSuspect) -> Name | None:
        """The type's namespace, if argument-dependent lookup cannot find the operator."""
        path, written = suspect.location.path, suspect.qualifiers
        if suspect.namespace == ("std",) or (written and suspect.namespace[-1:] == written[-1:]):
            return None
        for streams, printed in self._definitions(suspect, [path]):
            if printed.scope.names[len(printed.scope.names) - len(written) :] != written:
                continue
            home = enclosing_namespace(printed.scope)
            # A base may be in the operator's namespace, and a macro may open one.
            if home == suspect.namespace or printed.has_bases:
                return None
            # It may be meant for the types that convert to this one.
            sources = (streams.types[x] for x in printed.made_from & streams.types.keys())
            if any(enclosing_namespace(each.scope) == suspect.namespace for each in sources):
                return None
            codes = (streams.source.code, self._tree.source(path).code)
            if any(NAMESPACE_MACRO.search(code) or FORWARDED.search(code) for code in codes):
                return None
            operators = (*streams.operators, *self._streams(path).operators)
            homes = (
                enclosing_namespace(x.statement.scope)
                for x in operators
                if x.type_name == suspect.type_name
            )
            return None if home in homes else home
        return None

    def _definitions(
        self, suspect: StreamSuspect, first: list[str]
    ) -> Iterator[tuple[Streams, PrintedType]]:
        name, tree = suspect.type_name, self._tree
        head = prescan.class_head(name)
        for path in itertools.chain(first, tree.written_below(suspect.location.path)):
            if head.search(tree.text(path)) and name in self._streams(path).types:
                yield self._streams(path), self._streams(path).types[name]
