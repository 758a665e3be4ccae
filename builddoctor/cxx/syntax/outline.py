"""Splits a file into the statements of its namespaces and classes, stepping over bodies."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from builddoctor.cxx.syntax import declarators, lexer
from builddoctor.cxx.syntax.source import ALTERNATIVES, OPENERS, Source
from builddoctor.model import limits
from builddoctor.model.lazy_regex import lazy

BOUNDARY = lazy(r"[{};#]")
BOUNDARY_IN_BODY = lazy(r"[{}#]")
BODY = lazy(rf"\{{{lexer.IN_BRACES}\}}")
NAMESPACE = lazy(r"\b(inline\s++)?namespace\b([^=]*+)$")
NAMESPACE_NAME = lazy(
    r"[\s#]*+(?:\[\[[^\]]*+\]\]\s*+)?((?:\w++(?:\s*+::\s*+)?)?(?:(?<=:)[\w:]++)?)"
)
C_LINKAGE = lazy(r'\bextern\s*+"[ ]*+"[\s#]*+$')
CLASS_KEY = lazy(r"\b(?:class|struct|union)\b")
# What stands before a statement: an access label, or a macro call on a line of its own.
LEAD = lazy(
    r"[\s#]*+(?:(?:[A-Z_]++\s++)?(?P<access>public|private|protected)(?: ++\w++)?\s*+:(?!:)"
    r"|(?P<call>[A-Z][A-Z0-9_]{2,}+[ ]*+\((?:[^()]++|\((?:[^()]++|\([^()]*+\))*+\))*+\))[ \t]*+"
    r"(?=\n|\Z))"
)
BLANK = lazy(r"[\s#]*+")
LONGEST_HEAD = 8192
LONGEST_PLAIN_BODY = 8192


class Scope(NamedTuple):
    """Where a statement stands. `names` omits inline and unnamed namespaces."""

    names: tuple[str, ...] = ()
    # The head of the class that it is directly in.
    owner: Statement | None = None
    in_template: bool = False
    unnamed: bool = False
    c_linkage: bool = False
    parent: Scope | None = None
    depth: int = 0
    is_private: bool = False


class Statement(NamedTuple):
    """The code before a `;` or `{`, and its `body`. A class has none: its members follow."""

    head: str
    offset: int
    scope: Scope
    body: tuple[int, int] | None = None
    # Whether a macro call comes just before it, which may be a part of it.
    after_macro: bool = False


def statements(source: Source) -> list[Statement]:
    return _Walk(source).run()


class _State(NamedTuple):
    scope: Scope
    start: int
    body_depth: int
    pending: Statement | None


class _Walk:
    def __init__(self, source: Source) -> None:
        self.code = source.code
        self.directives = {found.offset: found for found in source.directives}
        self.found: list[Statement] = []
        self.scope = Scope()
        self.start = self.body_depth = 0
        # The statement whose body is open. None for braces inside a parameter list.
        self.pending: Statement | None = None
        self.before_branches: list[tuple[_State, bool]] = []

    def run(self) -> list[Statement]:
        position = 0
        while match := (BOUNDARY_IN_BODY if self.body_depth else BOUNDARY).search(
            self.code, position
        ):
            sign, at, position = match[0], match.start(), match.end()
            if sign == "#":
                self.directive(at)
            elif self.body_depth:
                self.brace_in_body(sign, at)
            elif sign == "{":
                self.open(at)
                position = self.over_body(at) if self.body_depth else position
            else:
                self.found += self.split(at)
                self.start = position
                if sign == "}":
                    self.scope = self.scope.parent or self.scope
        if not self.body_depth:
            self.found += self.split(len(self.code))
        return self.found

    def over_body(self, at: int) -> int:
        """Where to go on after a body's opening brace: at its last, if no `#if` lies between."""
        body = BODY.match(self.code, at, at + LONGEST_PLAIN_BODY)
        return body.end() - 1 if body and "#" not in body[0] else at + 1

    def directive(self, at: int) -> None:
        """Each arm of an `#if` starts from the same nesting, since arms may open a brace each."""
        if not (found := self.directives.get(at)):
            return
        if found.name in OPENERS:
            state = _State(self.scope, self.start, self.body_depth, self.pending)
            self.before_branches.append((state, found.argument == "0"))
        elif self.before_branches and (found.name in ALTERNATIVES or found.name == "endif"):
            state, disabled = self.before_branches.pop()
            if disabled or found.name != "endif":
                if not state.body_depth and (disabled or self.start != state.start):
                    self.start = at
                self.scope, _, self.body_depth, self.pending = state
            if found.name != "endif":
                self.before_branches.append((state, False))

    def brace_in_body(self, sign: str, at: int) -> None:
        self.body_depth += 1 if sign == "{" else -1
        if not self.body_depth and self.pending and self.pending.body:
            self.found.append(self.pending._replace(body=(self.pending.body[0], at)))
            self.start = at + 1

    def split(self, end: int) -> Iterator[Statement]:
        """The macro calls that lead up to a statement, then the statement if there is one."""
        start, after_macro = self.start, False
        while lead := LEAD.match(self.code, start, end):
            start, after_macro = lead.end(), bool(lead["call"])
            if after_macro:
                yield Statement(lead["call"], lead.start("call"), self.scope)
            else:
                self.scope = self.scope._replace(is_private=lead["access"] == "private")
        blank = BLANK.match(self.code, start, end)
        start = blank.end() if blank else start
        if start < end <= start + LONGEST_HEAD:
            yield Statement(self.code[start:end], start, self.scope, None, after_macro)

    def open(self, at: int) -> None:
        recent = max(self.start, at - LONGEST_HEAD)
        if self.code.count("(", recent, at) > self.code.count(")", recent, at):
            self.body_depth, self.pending = 1, None
            return
        *calls, statement = list(self.split(at)) or [Statement("", at, self.scope)]
        self.found += calls
        self.start = at + 1
        statement = statement._replace(body=(at, at))
        if inner := self.scope_opened_by(statement):
            depth = self.scope.depth + 1
            limits.require_within(depth, limits.SCOPE_NESTING, "nested namespaces and classes")
            self.scope = inner._replace(parent=self.scope, depth=depth)
        else:
            self.body_depth, self.pending = 1, statement

    def scope_opened_by(self, statement: Statement) -> Scope | None:
        head, scope = statement.head, self.scope
        if "namespace" in head and (match := NAMESPACE.search(head)):
            name = NAMESPACE_NAME.match(match[2])
            names = tuple(re.findall(r"\w+", name[1])) if name else ()
            visible = () if match[1] else names
            return scope._replace(names=scope.names + visible, unnamed=scope.unnamed or not names)
        if "extern" in head and C_LINKAGE.search(head):
            return scope._replace(c_linkage=True)
        declared = declarators.parse(head) if CLASS_KEY.search(head) else None
        if declared is None or declared.kind != "class":
            return None
        self.found.append(statement)
        return scope._replace(
            names=scope.names + declared.name,
            owner=statement,
            in_template=scope.in_template or declared.is_template,
            is_private="class" in declared.before,
        )
