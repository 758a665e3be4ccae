"""A file's `operator<<` functions for output streams, and the types that they print."""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from builddoctor.cxx.syntax import declarators, lexer, outline
from builddoctor.cxx.syntax.source import Source

STREAM_TYPES = frozenset({"ostream", "wostream", "basic_ostream"})
DECORATIONS = frozenset({"const", "volatile", "&", "&&", "struct", "class", "typename", "enum"})


class StreamOperator(NamedTuple):
    statement: outline.Statement
    declarator: declarators.Declarator
    # The name of its stream parameter, if it has one.
    stream: str
    # The printed type as written, and its own name without qualifiers or arguments.
    printed: tuple[str, ...]
    type_name: str

    @property
    def is_template(self) -> bool:
        return self.declarator.is_template or self.statement.scope.in_template


class PrintedType(NamedTuple):
    """A class, with the offsets of its conversion operators that are not explicit."""

    offset: int
    conversions: tuple[int, ...]
    scope: outline.Scope
    has_bases: bool
    # The words in the heads of its constructors that are not explicit.
    made_from: frozenset[str]


class Streams:
    """The `operator<<` declarations of one file, and the types that it defines."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self._statements = outline.statements(source)
        self.operators = list(self._operators())

    def _operators(self) -> Iterator[StreamOperator]:
        for statement in self._statements:
            if "operator" not in statement.head or "<<" not in statement.head:
                continue
            found = declarators.parse(statement.head)
            if not found or found.name[-1] != "operator<<" or len(found.parameters) != 2:
                continue
            stream, value = found.parameters
            is_generic = found.is_template and stream[0] in (found.template or ())
            if not stream or (STREAM_TYPES.isdisjoint(stream) and not is_generic):
                continue
            printed = declarators.parameter_type(value)
            printed = tuple(token for token in printed if token not in DECORATIONS)
            outer = printed[: printed.index("<")] if "<" in printed else printed
            if outer and lexer.is_name(outer[-1]):
                name = stream[-1] if lexer.is_name(stream[-1]) else ""
                yield StreamOperator(statement, found, name, printed, outer[-1])

    @cached_property
    def types(self) -> dict[str, PrintedType]:
        """The classes and enumerations that the file defines, by their own names."""
        conversions: dict[int, list[int]] = {}
        made_from: defaultdict[int, set[str]] = defaultdict(set)
        heads: dict[str, outline.Statement] = {}
        for statement in self._statements:
            owner = statement.scope.owner
            if owner and _is_implicit_conversion(statement):
                conversions.setdefault(owner.offset, []).append(statement.offset)
            elif owner and _is_implicit_constructor(statement):
                made_from[owner.offset].update(lexer.words(statement.head))
            elif statement.body and (name := _type_defined(statement)):
                heads.setdefault(name, statement)
        return {
            name: PrintedType(
                x.offset,
                tuple(conversions.get(x.offset, ())),
                x.scope,
                _has_bases(x),
                frozenset(made_from[x.offset]),
            )
            for name, x in heads.items()
        }


def _has_bases(statement: outline.Statement) -> bool:
    return not statement.head.startswith("enum") and ":" in lexer.tokenize(statement.head)


def _is_implicit_constructor(statement: outline.Statement) -> bool:
    words = lexer.words(statement.head.partition("(")[0])
    is_named = words[-1:] == [statement.scope.names[-1]] and "(" in statement.head
    return is_named and "explicit" not in words


def _is_implicit_conversion(statement: outline.Statement) -> bool:
    if "operator" not in statement.head or "explicit" in statement.head.lower():
        return False
    found = declarators.parse(statement.head)
    if not found or "delete" in found.after or not found.name[-1].startswith("operator "):
        return False
    return found.name[-1].split()[1] not in ("new", "delete", "co_await")


def _type_defined(statement: outline.Statement) -> str | None:
    if enumeration := re.match(r"enum\s++(?:(?:class|struct)\s++)?(\w++)", statement.head):
        return enumeration[1]
    if not outline.CLASS_KEY.search(statement.head):
        return None
    found = declarators.parse(statement.head)
    return found.name[-1] if found and found.kind == "class" else None
