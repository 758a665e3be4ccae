"""The types of simple expressions, as far as nearby declarations tell them."""

import bisect
from collections import defaultdict
from collections.abc import Collection, Sequence
from functools import cached_property

from builddoctor.cxx.syntax import lexer
from builddoctor.cxx.syntax.source import Source
from builddoctor.model.lazy_regex import lazy

# How far back a variable's declaration is sought, and how long a call may be.
LOOK_BACK = 6000
LONGEST_CALL = 2000
LONGEST_OPERAND = 40
EXACT_64 = frozenset({"int64_t", "uint64_t"})
CASTS = ("static_cast", "reinterpret_cast", "const_cast")
CONTAINERS = ("vector", "array", "span", "ArrayRef", "SmallVector", "array_t", "unique_ptr")
TENSOR_POINTERS = ("data_ptr", "const_data_ptr", "mutable_data_ptr")
QUALIFIERS = ("const", "volatile", "std", "::", "&", "__restrict", "__restrict__", "restrict")
NOT_TYPES = frozenset({"return", "else", "case", "delete", "throw", "sizeof", "do", "goto"})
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


def leading_operand(tokens: Sequence[str]) -> list[str]:
    """The postfix expression that the tokens start with: what a C cast applies to."""
    end = 1 if tokens and tokens[0] == "&" else 0
    while end < len(tokens):
        token = tokens[end]
        if token in ("(", "[") or (token == "<" and tokens[end - 1] in (*TENSOR_POINTERS, *CASTS)):
            closed = lexer.closing(tokens, end)
            if closed is None:
                break
            end = closed
        elif not (lexer.is_name(token) or token in (".", "->", "::")):
            break
        end += 1
    return list(tokens[:end])


class Operands:
    """Tells whether an expression is a 64-bit integer, or a pointer to one."""

    def __init__(self, source: Source, wide_aliases: Collection[str]) -> None:
        self.source = source
        self.wide = EXACT_64 | set(wide_aliases)
        self.has_tensors = "Tensor" in source.code
        self._declared: dict[str, list[tuple[int, list[str]]]] = {}

    def depth_of(self, tokens: Sequence[str], at: int) -> int | None:
        """0 for a 64-bit integer, 1 for a pointer to one, None for anything else or unknown."""
        tokens = [token for token in tokens if token != "template"]
        if not tokens or len(tokens) > LONGEST_OPERAND:
            return None
        if tokens[0] in ("&", "*"):
            inner = self.depth_of(tokens[1:], at)
            return None if inner is None else inner + (1 if tokens[0] == "&" else -1)
        if tokens[0] == "(" and (closed := lexer.closing(tokens, 0)):
            inside, rest = tokens[1:closed], tokens[closed + 1 :]
            if not rest:
                return self.depth_of(inside, at)
            return self._of_type(inside) if leading_operand(rest) == rest else None
        return self._of_postfix(tokens, at) if leading_operand(tokens) == tokens else None

    def _of_postfix(self, tokens: list[str], at: int) -> int | None:
        if len(tokens) == 1:
            return self._of_type(self._declared_type(tokens[0], at))
        if tokens[0] in CASTS and tokens[1] == "<" and (closed := lexer.closing(tokens, 1)):
            whole = lexer.closing(tokens, min(closed + 1, len(tokens) - 1)) == len(tokens) - 1
            return self._of_type(tokens[2:closed]) if whole else None
        if tokens[1] == "[" and lexer.closing(tokens, 1) == len(tokens) - 1:
            declared = self._declared_type(tokens[0], at)
            return 0 if self._of_type(declared) == 1 or self._holds_wide(declared) else None
        if tokens[1:] in ([".", "data", "(", ")"], [".", "get", "(", ")"]):
            return 1 if self._holds_wide(self._declared_type(tokens[0], at)) else None
        return self._of_tensor_call(tokens, at)

    def _of_tensor_call(self, tokens: list[str], at: int) -> int | None:
        for index, token in enumerate(tokens):
            if token in TENSOR_POINTERS and tokens[-2:] == ["(", ")"]:
                between = tokens[index + 1 : -2]
                if between[:1] == ["<"] and lexer.closing(between, 0) == len(between) - 1:
                    return 1 if self._of_type(between[1:-1]) == 0 else None
        is_size = tokens[2:3] in (["size"], ["stride"]) and len(tokens) > 5
        if not (is_size or tokens[2:3] in (["numel"], ["dim"])) or tokens[3:4] != ["("]:
            return None
        is_tensor = "Tensor" in self._declared_type(tokens[0], at)
        return 0 if is_tensor and lexer.closing(tokens, 3) == len(tokens) - 1 else None

    def is_tensor_memory(self, tokens: Sequence[str]) -> bool:
        """Whether it is an untyped `t.data_ptr()`, whose `long` elements have 64 bits."""
        ends_in_call = len(tokens) > 4 and list(tokens[-2:]) == ["(", ")"]
        return self.has_tensors and ends_in_call and tokens[-3] in TENSOR_POINTERS

    def _of_type(self, tokens: Sequence[str]) -> int | None:
        words = [token for token in tokens if token not in QUALIFIERS]
        if not words or words[0] not in self.wide or not {"*"}.issuperset(words[1:]):
            return None
        return len(words) - 1

    def _holds_wide(self, tokens: Sequence[str]) -> bool:
        words = [token for token in tokens if token not in QUALIFIERS]
        if "<" not in words[1:]:
            return words[-1:] == ["IntArrayRef"]
        opening = words.index("<", 1)
        element = words[opening + 1 : opening + 3]
        is_plain = len(element) == 2 and element[0] in self.wide and element[1] in (">", ",", "[")
        return words[opening - 1] in CONTAINERS and is_plain and words[-1] == ">"

    def _declared_type(self, name: str, at: int) -> list[str]:
        """A name's type by its nearest declaration in scope before `at`. An array is a `*`."""
        source = self.source
        declarations = self._declarations(name) if lexer.is_name(name) else []
        index = bisect.bisect_left(declarations, at, key=lambda found: found[0])
        if not index:
            return []
        start, declared = declarations[index - 1]
        after = start + len(name)
        settled = source.branch_at(start) is source.branch_at(at) or not source.guards_at(start)
        if at - start > LOOK_BACK or not settled or not _is_in_scope(source.code, after, at):
            return []
        return [*declared, "*"] if source.code[after : after + 1] == "[" else declared

    def _declarations(self, name: str) -> list[tuple[int, list[str]]]:
        if name not in self._declared:
            found = ((at, _type_before(self.source.code, at)) for at in self._mentions[name])
            self._declared[name] = [(at, declared) for at, declared in found if declared]
        return self._declared[name]

    @cached_property
    def _mentions(self) -> defaultdict[str, list[int]]:
        mentions = defaultdict(list)
        for match in DECLARATOR.finditer(self.source.code):
            mentions[match[1]].append(match.start())
        return mentions


def _type_before(code: str, start: int) -> list[str]:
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
    words = [word for word in declared if word not in ("static", "constexpr", "extern")]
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
