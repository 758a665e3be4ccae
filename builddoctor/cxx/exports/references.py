"""Where a file's function bodies and macros call, construct or read certain names."""

import bisect
import re
from collections.abc import Collection, Iterator, Sequence
from typing import Literal, NamedTuple

from builddoctor.cxx.syntax import declarators, lexer, outline
from builddoctor.cxx.syntax.conditions import names_tested
from builddoctor.cxx.syntax.declarations import Name
from builddoctor.cxx.syntax.source import Definition, Source
from builddoctor.cxx.syntax.variables import Variables, call_arguments
from builddoctor.model.lazy_regex import lazy

LOOK_BACK = 160
CALL = lazy(r"\s*+(?:<[^;{}()]{0,200}>\s*+)?\(")
OBJECT = lazy(r"\s++(?!const\b)\w[\w#]*+\s*+[({;]|\s*+\{")
MEMBER_INITIALISERS = lazy(r"\)(?:\s*+noexcept)?\s*+:(?!:)")
STATEMENT_WORDS = frozenset({"return", "else", "throw", "new", "case", "do", "co_return", "and"})
NOT_QUALIFIERS = STATEMENT_WORDS | {"const", "static", "constexpr", "inline", "typename"}
UNEVALUATED = frozenset({"decltype", "sizeof", "noexcept"})
# After a type, a sign that is spaced on both sides is an operator and not part of a declaration.
TYPE_BEFORE = lazy(r"(?:(\w++)|(?<![- >])>++)(?:\s++|[*&]++\s*+|\s++[*&]++)\Z")


class Reference(NamedTuple):
    """A use of a name, as written in `scope`."""

    name: Name
    scope: Name
    offset: int
    # An `object` is a variable of that type.
    form: Literal["call", "object", "thrown", "mention"]
    arguments: int | None
    # For `x.name`: the words of the type of x, if that is known.
    receiver: Name | None
    # The function or macro that it is in.
    user: str
    in_macro: bool
    is_private: bool
    # The macros that the branches around it test.
    guards: tuple[str, ...] = ()


class References:
    """Finds the references in one file."""

    def __init__(self, source: Source, statements: Sequence[outline.Statement]) -> None:
        self._source, self._variables = source, Variables(source)
        self._statements = sorted(statements, key=lambda statement: statement.offset)
        self._undefined = {each.argument for each in source.directives if each.name == "undef"}

    def to(self, names: Collection[str]) -> Iterator[Reference]:
        if not names:
            return
        source = self._source
        seen = set()
        for match in re.finditer(rf"(?:{'|'.join(map(re.escape, names))})\b", source.masked):
            at = match.start()
            if lexer.is_name(f"_{source.masked[at - 1]}"):
                continue
            # Generated code repeats one call thousands of times.
            statement, line = self._statement_before(at), source.masked[at - 1 : at + LOOK_BACK]
            key = (
                statement and id(statement.scope),
                line[0],
                match[0],
                line.partition(";")[0].count(","),
            )
            if key in seen:
                continue
            in_code = source.code[at] == source.masked[at]
            if found := self._in_code(match) if in_code else self._in_macro(match):
                guards = tuple(names_tested(source.guards_at(at)))
                if not guards and found.receiver is None and len(found.name) == 1:
                    seen.add(key)
                yield found._replace(guards=guards)

    def _statement_before(self, at: int) -> outline.Statement | None:
        index = bisect.bisect_right(self._statements, at, key=lambda statement: statement.offset)
        return self._statements[index - 1] if index else None

    def _in_code(self, match: re.Match[str]) -> Reference | None:
        at, code = match.start(), self._source.code
        statement = self._statement_before(at)
        if statement is None:
            return None
        start, end = statement.body or (0, 0)
        if not (start < at < end or _is_in_initialiser(statement, at)):
            return None
        declared = declarators.parse(statement.head)
        name = declared.name if declared else ("",)
        found = self._read(match, code, statement.scope.names + name[:-1], name[-1])
        if found is None or (
            found.name == (match[0],) and _is_local(code, statement.offset, match)
        ):
            return None
        return found._replace(is_private=statement.scope.is_private)

    def _in_macro(self, match: re.Match[str]) -> Reference | None:
        at, source = match.start(), self._source
        index = bisect.bisect_right(source.definitions, at, key=lambda macro: macro.offset)
        macro: Definition | None = source.definitions[index - 1] if index else None
        if macro is None or "\n" in source.masked[macro.offset : at]:
            return None
        if match[0] in (macro.name, *(macro.parameters or ())) or macro.name in self._undefined:
            return None
        statement = self._statement_before(at)
        found = self._read(
            match, source.masked, statement.scope.names if statement else (), macro.name
        )
        # A macro's bare words may be pasted into others, or be a list of names.
        if found is None or (found.form == "mention" and len(found.name) == 1):
            return None
        is_declaration = found.name == (match[0],) and _is_local(source.masked, macro.offset, match)
        return None if is_declaration else found._replace(in_macro=True)

    def _read(self, match: re.Match[str], text: str, scope: Name, user: str) -> Reference | None:
        at = match.start()
        before = lexer.tokenize(text[max(at - LOOK_BACK, 0) : at])
        name = [match[0]]
        while before[-1:] == ["::"]:
            before.pop()
            if before[-1:] in ([">"], [">>"]):
                return None
            if before and lexer.is_name(before[-1]) and before[-1] not in NOT_QUALIFIERS:
                name.insert(0, before.pop())
        last = before[-1] if before else ""
        if last in ("#", "~") or not UNEVALUATED.isdisjoint(before[-2:]):
            return None
        receiver = None
        if last in (".", "->") and before[-2:-1] != ["this"]:
            is_plain = before[-3:-2] not in (["."], ["->"]) and lexer.is_name(before[-2])
            receiver = tuple(self._variables.type_of(before[-2], at)) if is_plain else ()
        form, arguments = self._form(text, match.end(), last)
        return Reference(tuple(name), scope, at, form, arguments, receiver, user, False, False)

    def _form(
        self, text: str, end: int, previous: str
    ) -> tuple[Literal["call", "object", "thrown", "mention"], int | None]:
        call, variable = CALL.match(text, end), OBJECT.match(text, end)
        if not (found := call or variable):
            return "mention", None
        arguments = 0 if found[0][-1] == ";" else None
        if found[0][-1] == "(" and (inside := call_arguments(self._source, found.end() - 1)):
            # A `<` may compare, and a pack or `__VA_ARGS__` stands for any number.
            counts = {len(lexer.split_commas(inside[0], templates=x)) for x in (True, False)}
            is_open = "__VA_ARGS__" in inside[0] or "..." in "".join(inside[0])
            arguments = counts.pop() if len(counts) == 1 and not is_open else None
        return "thrown" if previous == "throw" else "call" if call else "object", arguments


def _is_in_initialiser(statement: outline.Statement, at: int) -> bool:
    """Whether it is in a part of a head that is evaluated, such as a default argument."""
    head = statement.head[: at - statement.offset]
    if head == statement.head or head.startswith(("using", "template")):
        return False
    return " =" in head.rpartition(",")[2] or MEMBER_INITIALISERS.search(head) is not None


def _is_local(text: str, start: int, use: re.Match[str]) -> bool:
    """Whether a parameter or a variable of that name is declared from `start` up to a use."""
    at = text.find(use[0], start, use.end())
    while at >= 0:
        is_whole = not lexer.is_name(f"_{text[at + len(use[0]) : at + len(use[0]) + 1] or ' '}")
        before = TYPE_BEFORE.search(text, max(at - 40, start), at) if is_whole else None
        # The first name that a parenthesis follows is the function's or macro's own.
        is_own_name = "(" not in text[start:at] and text.startswith("(", at + len(use[0]))
        if before and before[1] not in STATEMENT_WORDS and not is_own_name:
            is_type = OBJECT.match(text, at + len(use[0])) or before[1] in ("const", "static")
            if not is_type:
                return True
        at = text.find(use[0], at + 1, use.end())
    return False
