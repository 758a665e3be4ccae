"""Whether the value of an expression goes where 64 bits are expected."""

from collections.abc import Sequence

from builddoctor.cxx.syntax import declarators, lexer
from builddoctor.cxx.syntax.variables import type_before
from builddoctor.cxx.widths.operands import CASTS, UNKNOWN, Operand, Operands
from builddoctor.model.lazy_regex import lazy

REACH = 400
STATEMENT_END = lazy(r"[;{}#]")
OPERAND_ENDS = frozenset({",", "?", ":", "&&", "||", "=", "return", "[", "]", "else"})
COMPARISONS = frozenset({"==", "!=", "<", ">", "<=", ">="})
LAMBDA = lazy(r"\[[^\[\]]*+\]\s*+[({]")


def statement_around(operands: Operands, start: int, end: int) -> tuple[list[str], list[str]]:
    """The tokens of a statement before and after a piece of it."""
    code = operands.source.code
    before = STATEMENT_END.split(code[max(start - REACH, 0) : start])[-1]
    return lexer.tokenize(before), lexer.tokenize(STATEMENT_END.split(code[end : end + REACH])[0])


def meets_64_bits(operands: Operands, start: int, end: int, *, alone: bool) -> bool:
    """Whether it is stored in, returned as or cast to a 64-bit type.

    Unless `alone`, it may be a part of arithmetic, and a 64-bit operand there counts too.
    """
    before, after = statement_around(operands, start, end)
    while True:
        left, right = _reach(before[::-1], "(")[::-1], _reach(after, ")")
        before, after = before[: len(before) - len(left)], after[len(right) :]
        if left[-1:] == [")"] and "(" in left:
            opening = len(left) - left[::-1].index("(")
            if operands.of_type(left[opening:-1]).is_wide:
                return True
        if left or right:
            if alone:
                return False
            sides = (left[:-1], right[1:])
            if any(_has_wide_term(operands, side, start) for side in sides):
                return True
            if not COMPARISONS.isdisjoint([*left, *right]):
                return False
        is_call = len(before) > 1 and (before[-2] in (">", ")", "]") or lexer.is_name(before[-2]))
        if before[-1:] != ["("] or after[:1] != [")"]:
            return _destination(operands, before, start).is_wide
        if is_call and before[-2] not in ("return", ")"):
            return _cast(operands, before[:-1]).is_wide
        before, after = before[:-1], after[1:]


def _reach(tokens: Sequence[str], closer: str) -> list[str]:
    """The arithmetic that leads up to the bracket around it, read outwards."""
    inward, outward = ((")", "]"), ("(", "[")) if closer == "(" else (("(", "["), (")", "]"))
    depth = 0
    for index, token in enumerate(tokens):
        depth += (token in inward) - (token in outward)
        if depth < 0 or (not depth and token in OPERAND_ENDS and token not in outward):
            return list(tokens[:index])
    return list(tokens)


def _has_wide_term(operands: Operands, tokens: list[str], at: int) -> bool:
    """A comparison's other side counts, though the comparison itself is a bool."""
    found = operands.of(tokens, at)
    return found.is_wide and not found.is_cut


def _cast(operands: Operands, before: list[str]) -> Operand:
    if before[-1] != ">":
        return operands.of_type(before[-1:])
    opening = len(before) - before[::-1].index("<") if "<" in before else 0
    is_cast = opening > 1 and before[opening - 2] in CASTS
    return operands.of_type(before[opening:-1]) if is_cast else UNKNOWN


def _destination(operands: Operands, before: list[str], at: int) -> Operand:
    if before[-1:] == ["return"]:
        return returned_type(operands, at)
    if before[-1:] != ["="]:
        return UNKNOWN
    target = before[:-1]
    if target and target[-1] in "|&^+-*":
        target = target[:-1]
    # The head of a `for` has semicolons, so its end may lead the statement.
    if target.count(")") > target.count("("):
        target = target[len(target) - target[::-1].index(")") :]
    while target and target[0] in ("if", "for", "while", "else"):
        closed = lexer.closing(target, 1) if target[1:2] == ["("] else 0
        target = target[2:] if closed is None else target[closed + 1 :]
    found = operands.of(target, at)
    # A declaration: the name is now in scope.
    return found if found.names or not target else operands.of(target[-1:] * _declares(target), at)


def _declares(tokens: list[str]) -> bool:
    return len(tokens) > 1 and (lexer.is_name(tokens[-2]) or tokens[-2] == ",")


def returned_type(operands: Operands, at: int) -> Operand:
    """What the function around an offset returns, unless a lambda may lie between."""
    function, code = operands.scopes.names.function_at(at), operands.source.code
    found = declarators.parse(function.head) if function else None
    if not (function and function.body and found) or LAMBDA.search(code, function.body[0], at):
        return UNKNOWN
    start = function.head.find(f"{found.name[0]}{'::' if len(found.name) > 1 else '('}")
    return operands.of_type(type_before(code, function.offset + start)) if start > 0 else UNKNOWN
