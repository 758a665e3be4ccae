"""Where the type that an `operator<<` prints is defined, and what follows for the operator."""

import functools
import itertools
from collections.abc import Iterator

from builddoctor.analysis.headers.tree import SourceTree, project_of
from builddoctor.cxx import prescan
from builddoctor.cxx.facts import StreamSuspect
from builddoctor.cxx.streams.operators import PrintedType, StreamOperator, Streams
from builddoctor.cxx.syntax import lexer
from builddoctor.cxx.syntax.conditions import names_tested
from builddoctor.cxx.syntax.declarations import Name, enclosing_namespace
from builddoctor.model.lazy_regex import lazy
from builddoctor.model.location import Location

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
        for streams, printed in self._definitions(suspect.type_name, suspect.location.path, whole):
            if any(each.type_name == suspect.type_name for each in streams.operators):
                return False
            guards = map(streams.source.guards_at, printed.conversions)
            return any(set(suspect.macros).isdisjoint(names_tested(each)) for each in guards)
        return False

    def apart(self) -> Iterator[tuple[Location, Name]]:
        """Each operator that argument-dependent lookup cannot find, with its type's full name."""
        tree = self._tree
        for path, facts in tree.sources.items():
            is_own = not tree.artifact.native or project_of(path) in tree.own_projects
            for each in (
                self._streams(path).operators if facts.has_stream_operator and is_own else ()
            ):
                if _is_for_lookup(each) and (home := self._other_namespace(path, each)) is not None:
                    yield tree.location(path, each.statement.offset), (*home, each.type_name)

    def _other_namespace(self, path: str, operator: StreamOperator) -> Name | None:
        namespace, name = operator.statement.scope.names, operator.type_name
        written = tuple(filter(lexer.is_name, operator.printed[:-1]))
        if namespace == ("std",) or (written and namespace[-1:] == written[-1:]):
            return None
        for streams, printed in self._definitions(name, path, [path]):
            if printed.scope.names[len(printed.scope.names) - len(written) :] != written:
                continue
            home = enclosing_namespace(printed.scope)
            # A base may be in the operator's namespace, or a type that converts to this one.
            kin = [printed, *(streams.types[x] for x in printed.made_from & streams.types.keys())]
            if printed.has_bases or any(enclosing_namespace(x.scope) == namespace for x in kin):
                return None
            codes = (streams.source.code, self._tree.source(path).code)
            if any(NAMESPACE_MACRO.search(code) or FORWARDED.search(code) for code in codes):
                return None
            rivals = (
                x
                for x in (*streams.operators, *self._streams(path).operators)
                if x.type_name == name
            )
            return (
                None
                if any(enclosing_namespace(x.statement.scope) == home for x in rivals)
                else home
            )
        return None

    def _definitions(
        self, name: str, path: str, first: list[str]
    ) -> Iterator[tuple[Streams, PrintedType]]:
        head, tree = prescan.class_head(name), self._tree
        below = (found for _, _, found in tree.graph.closure(path) if found)
        seen = set()
        for other in itertools.chain(first, below):
            if (
                other not in seen
                and head.search(tree.text(other))
                and name in self._streams(other).types
            ):
                yield self._streams(other), self._streams(other).types[name]
            seen.add(other)


def _is_for_lookup(operator: StreamOperator) -> bool:
    """Not if it is local, or if a template's arguments bring their own namespaces in."""
    scope, declarator = operator.statement.scope, operator.declarator
    is_local = scope.unnamed or scope.owner or "static" in declarator.before
    is_generic = "<" in operator.printed or operator.is_template
    return not (is_local or is_generic or len(declarator.name) > 1)
