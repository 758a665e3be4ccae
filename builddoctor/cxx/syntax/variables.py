"""The declared types of a file's variables, and the arguments of its calls."""

import bisect
from collections import defaultdict
from functools import cached_property

from builddoctor.cxx.syntax import lexer
from builddoctor.cxx.syntax.source import Source
from builddoctor.model.lazy_regex import lazy

# How far back a variable's declaration is sought, and how long a call may be.
LOOK_BACK = 6000
LONGEST_CALL = 2000
NOT_TYPES = frozenset({"return", "else", "case", "delete", "throw", "sizeof", "do", "goto"})
STORAGE = frozenset({"static", "constexpr", "extern", "inline", "virtual", "mutable"})
DECLARATOR = lazy(r"(?<=[\s*&>,])([A-Za-z_]\w*+)(?=\s*+[=;,:)(\[{])")
BOUNDARY = lazy(r"[{}();]")


def call_arguments(source: Source, opening: int) -> tuple[list[str], int] | None:
    """The tokens inside the parenthesis at `opening`, and the offset that closes it."""
    depth = 0
    for match in BOUNDARY.finditer(source.masked, opening, opening + LONGEST_CALL):
        depth += {"(": 1, ")": -1}.get(match[0], 0)
        if depth == 0:
            return lexer.tokenize(source.masked[opening + 1 : match.start()]), match.start()
    return None


class Variables:
    """The variables and parameters that one file declares."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self._declared: dict[str, list[tuple[int, list[str]]]] = {}

    def type_of(self, name: str, at: int) -> list[str]:
        return (self.declaration(name, at) or (0, []))[1]

    def declaration(self, name: str, at: int) -> tuple[int, list[str]] | None:
        """Where the nearest one in scope before `at` ends, and its type. An array is a `*`."""
        source = self.source
        declarations = self._declarations(name) if lexer.is_name(name) else []
        index = bisect.bisect_left(declarations, at, key=lambda found: found[0])
        for start, declared in reversed(declarations[:index]):
            after = start + len(name)
            if at - start > LOOK_BACK:
                break
            if not _is_in_scope(source.code, after, at):
                continue
            if source.branch_at(start) is not source.branch_at(at) and source.guards_at(start):
                branch = source.branch_at(start)
                if branch and branch.end < at:
                    break  # another arm may declare it otherwise
            return after, [*declared, "*"] if source.code[after : after + 1] == "[" else declared
        return None

    def _declarations(self, name: str) -> list[tuple[int, list[str]]]:
        if name not in self._declared:
            found = ((at, type_before(self.source.code, at)) for at in self._mentions[name])
            self._declared[name] = [(at, declared) for at, declared in found if declared]
        return self._declared[name]

    @cached_property
    def _mentions(self) -> defaultdict[str, list[int]]:
        mentions = defaultdict(list)
        for match in DECLARATOR.finditer(self.source.code):
            mentions[match[1]].append(match.start())
        return mentions


def type_before(code: str, start: int) -> list[str]:
    """The type written before a name, or nothing where the name is only being used."""
    tokens = lexer.tokenize(code[max(start - 120, 0) : start])
    declared: list[str] = []
    angles = 0
    for index in range(len(tokens) - 1, -1, -1):
        token = tokens[index]
        angles += {">": 1, ">>": 2, "<": -1}.get(token, 0)
        if token == "," and not angles and not declared:
            return _type_of_list(tokens[:index])
        is_part = lexer.is_name(token) or token in ("::", "*", "&", "&&", "<")
        if angles < 0 or token in (";", "{", "}", "(", ")") or not (angles or is_part):
            break
        declared.insert(0, token)
    words = [word for word in declared if word not in STORAGE]
    is_type = any(map(lexer.is_name, words)) and NOT_TYPES.isdisjoint(words)
    return words if is_type and not angles > 0 and words[-1] != "::" else []


def _type_of_list(tokens: list[str]) -> list[str]:
    """The type of a later declarator: `int` for `b` in `int a = 0, b`, none in `f(a, b`."""
    starts = [index for index, token in enumerate(tokens) if token in (";", "{", "}", "(", ")")]
    statement = tokens[starts[-1] + 1 :] if starts else []
    first = (lexer.split_commas(statement) or [[]])[0]
    words = first[: first.index("=")] if "=" in first else first
    words = [word for word in words if word != "*"]
    return words[:-1] if all(map(lexer.is_name, words)) and NOT_TYPES.isdisjoint(words) else []


def _is_in_scope(code: str, declared: int, used: int) -> bool:
    braces = parentheses = 0
    for sign in BOUNDARY.findall(code, declared, used):
        braces += {"{": 1, "}": -1}.get(sign, 0)
        parentheses += {"(": 1, ")": -1}.get(sign, 0)
        # A parameter ends with the body, or the `;`, after its list.
        if braces < 0 or (parentheses < 0 and braces == 0 and sign in "};"):
            return False
    return True
