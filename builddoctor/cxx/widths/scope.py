"""What a name means at a place in a file, by its own declarations and those that it includes."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from builddoctor.cxx.syntax import declarators, lexer
from builddoctor.cxx.syntax.names import Typed, TypedNames
from builddoctor.cxx.syntax.source import Source
from builddoctor.cxx.syntax.variables import Variables


class Question(NamedTuple):
    """A name that a file does not declare: an `alias`, a `class` with its members, or a `value`."""

    kind: str
    name: str


# Gives the included files that may declare it.
Included = Callable[[Question], list[TypedNames]]


class Scopes:
    """Name lookup, as far as integer types need it. Namespaces are not told apart."""

    def __init__(self, source: Source, included: Included) -> None:
        self.names, self.variables = TypedNames(source), Variables(source)
        self._included = included

    def aliases(self, name: str) -> list[Typed]:
        """The definitions of an alias in the included files."""
        files = self._included(Question("alias", name))
        return [x for each in files for x in each.declared(name) if x.kind == "alias"]

    def members(self, owner: str, name: str) -> list[Typed]:
        """Those of a class, or else of its nearest base that has any."""
        for file, each in self._lineage(owner):
            if found := [x for x in file.declared(name) if x.owner == each and x.kind != "class"]:
                return found
        return []

    def unqualified(self, name: str, at: int) -> list[Typed]:
        owner = self.class_at(at)
        return (self.members(owner, name) if owner else []) or self.free(name)

    def free(self, name: str) -> list[Typed]:
        files = [self.names, *self._included(Question("value", name))]
        return [x for each in files for x in each.declared(name) if x.owner is None]

    def class_at(self, at: int) -> str | None:
        """The class whose member function holds an offset."""
        function = self.names.function_at(at)
        found = declarators.parse(function.head) if function else None
        if found and len(found.name) > 1:
            return found.name[-2]
        return function.scope.names[-1] if function and function.scope.owner else None

    def _lineage(self, owner: str) -> Iterator[tuple[TypedNames, str]]:
        classes = [owner] if lexer.is_name(owner) else []
        for name in classes:
            defined = list(_classes([self.names], name))
            defined = defined or list(_classes(self._included(Question("class", name)), name))
            # With two classes of one name, nothing here says which is meant.
            if len(defined) == 1:
                file, found = defined[0]
                yield file, name
                bases = (
                    x[: x.index("<")] if "<" in x else x for x in lexer.split_commas(found.type)
                )
                classes += [
                    x[-1] for x in bases if x and lexer.is_name(x[-1]) and x[-1] not in classes
                ]


def _classes(files: list[TypedNames], name: str) -> Iterator[tuple[TypedNames, Typed]]:
    return ((each, x) for each in files for x in each.declared(name) if x.kind == "class")
