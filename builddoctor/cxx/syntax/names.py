"""The types that one file's namespaces and classes give to their names."""

import bisect
import re
from collections.abc import Iterator
from functools import cached_property
from typing import Literal, NamedTuple

from builddoctor.cxx.syntax import declarators, lexer, outline
from builddoctor.cxx.syntax.declarators import Tokens
from builddoctor.cxx.syntax.source import Source
from builddoctor.cxx.syntax.variables import call_arguments, type_before

Kind = Literal["alias", "class", "function", "variable"]


class Typed(NamedTuple):
    """A declaration. `type` is what it stands for, holds or returns; for a class, its bases."""

    kind: Kind
    type: Tokens
    # The class that it is a member of.
    owner: str | None
    scope: Tokens
    is_generic: bool
    offset: int
    parameters: tuple[Tokens, ...] = ()


class TypedNames:
    """Parses only the statements that hold a name which is asked for."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self._found: dict[str, list[Typed]] = {}

    @cached_property
    def _statements(self) -> list[outline.Statement]:
        return sorted(outline.statements(self.source), key=lambda statement: statement.offset)

    def declared(self, name: str) -> list[Typed]:
        if name not in self._found:
            holders = (each for each in self._statements if name in each.head)
            self._found[name] = [found for each in holders for found in self._in(each, name)]
        return self._found[name]

    def function_at(self, offset: int) -> outline.Statement | None:
        """The statement in whose body an offset lies."""
        index = bisect.bisect_right(self._statements, offset, key=lambda each: each.offset)
        body = self._statements[index - 1].body if index else None
        return self._statements[index - 1] if body and body[0] < offset < body[1] else None

    def _in(self, statement: outline.Statement, name: str) -> Iterator[Typed]:
        head, scope = statement.head, statement.scope
        match = re.search(rf"\b{name}\b(?!\s*+::)", head)
        if not match or head.count("(", 0, match.start()) > head.count(")", 0, match.start()):
            return
        owner = scope.names[-1] if scope.owner else None
        is_generic = scope.in_template or "template" in head
        found = Typed("alias", (), owner, scope.names, is_generic, statement.offset)
        before, after = lexer.tokenize(head[: match.start()]), lexer.tokenize(head[match.end() :])
        parsed = declarators.parse(head)
        if before[-1:] == ["using"] and after[:1] == ["="]:
            yield found._replace(type=tuple(after[1:]))
        elif before[:1] == ["typedef"] and not after:
            yield found._replace(type=tuple(before[1:]))
        elif parsed and parsed.kind == "class":
            if statement.body and parsed.name[-1] == name:
                yield found._replace(kind="class", type=parsed.after)
        elif parsed and (
            written := type_before(self.source.code, statement.offset + match.start())
        ):
            found = found._replace(kind="variable", type=(*written, *"*" * (after[:1] == ["["])))
            if after[:1] != ["("]:
                yield found
            elif call := call_arguments(
                self.source, statement.offset + head.index("(", match.end())
            ):
                listed = map(tuple, lexer.split_commas(call[0]))
                yield found._replace(kind="function", parameters=tuple(listed))
