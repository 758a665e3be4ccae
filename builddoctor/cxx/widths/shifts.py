"""Shifts of a `long` by 32 bits or more, and by an amount that nothing keeps below that."""

import functools
import re
from collections.abc import Iterator, Sequence

from builddoctor.cxx.facts import Assumption
from builddoctor.cxx.syntax import lexer
from builddoctor.cxx.syntax.expressions import MacroEnvironment, evaluate, number
from builddoctor.cxx.widths.data_model import Suspect, asks_width, long_is_narrow
from builddoctor.cxx.widths.destinations import meets_64_bits
from builddoctor.cxx.widths.operands import Operands, leading_operand, split_operator
from builddoctor.model import limits
from builddoctor.model.lazy_regex import lazy

SHIFTED = lazy(
    r"(?:(?<![\w.])\d\w{0,20}?(?<![lL])[uU]?[lL][uU]?"
    r"|\(\s*+(?:unsigned\s++)?long\s*+(?:int\s*+)?\)\s*+\d++"
    r"|(?:static_cast\s*+<\s*+(?:unsigned\s++)?long\s*+(?:int\s*+)?>|\blong)\s*+\(\s*+\d++\s*+\))"
    r"\s*+\Z"
)
SHIFT = lazy(r"<<(?!=)")
LONGEST_AMOUNT = 120
ANY = 1 << 64


def shifts(operands: Operands) -> Iterator[Suspect]:
    source, masked = operands.source, operands.source.masked
    for match in SHIFT.finditer(masked):
        at = match.start()
        if masked[max(at - 8, 0) : at].rstrip()[-1:] not in "lLuU)0123456789":
            continue
        left = SHIFTED.search(masked, max(at - 60, 0), at)
        if not left or asks_width(source, left.start()):
            continue
        # A tighter operator on its left may widen it first, and `<<` there makes it output.
        before = masked[max(left.start() - 60, 0) : left.start()].rstrip()
        if before.endswith(("<<", ">>", "*", "+", "/", "%", "long")) or _ends_in_cast(before):
            continue
        text = masked[match.end() : match.end() + LONGEST_AMOUNT]
        if not (amount := _amount(lexer.tokenize(text.partition("\n#")[0]))):
            continue
        end = match.end() + list(lexer.TOKEN.finditer(text))[len(amount) - 1].end()
        what = " ".join(f"{left[0]} << {masked[match.end() : end]}".split())
        past_32_bits = f"({' '.join(amount)}) >= 32 && ({' '.join(amount)}) < 64"
        is_past = evaluate(past_32_bits, MacroEnvironment())
        highest = _highest(operands, amount, at) if is_past is None else None
        if is_past or (
            highest is not None
            and 32 <= highest < 64
            and len(amount) == 1
            and _is_constant(operands, amount[0], at)
        ):
            yield Suspect(Assumption.SHIFT, what, (left.start(),), long_is_narrow)
        elif highest is not None and highest >= 32:
            if meets_64_bits(operands, left.start(), end, alone=False):
                yield Suspect(Assumption.OPEN_SHIFT, what, (left.start(),), long_is_narrow)
        elif is_past is None:
            fails = functools.partial(_overflows, past_32_bits)
            yield Suspect(Assumption.SHIFT, what, (left.start(),), fails)


def _ends_in_cast(before: str) -> bool:
    """Whether it ends as `(int64_t)` does, and not in the parameters of a `#define`."""
    return before.endswith(")") and "define" not in before.rpartition("\n")[2]


def _overflows(past_32_bits: str, environment: MacroEnvironment) -> bool | None:
    return long_is_narrow(environment) and evaluate(past_32_bits, environment)


def _amount(tokens: list[str]) -> list[str]:
    """The right operand of a shift: terms, joined by the operators that bind more tightly."""
    end = 0
    while term := _term(tokens[end:]):
        end += len(term)
        if tokens[end : end + 1] not in (["+"], ["-"], ["*"], ["/"], ["%"]):
            return tokens[:end]
        end += 1
    return []


def _term(tokens: list[str]) -> list[str]:
    """A macro's body ends with its line, which the tokens do not show."""
    term = leading_operand(tokens)
    words = [lexer.is_name(token) or token[0].isdigit() for token in term]
    ends = [
        at for at in range(1, len(term)) if words[at] and (words[at - 1] or term[at - 1] == ")")
    ]
    whole = ends[0] if ends and term[0] != "(" else len(term)
    return term[: (lexer.closing(term, 0) or 0) + 1] if term[:1] == ["("] else term[:whole]


def _is_constant(operands: Operands, name: str, at: int) -> bool:
    return _constant(operands, name, at) is not None


def _constant(operands: Operands, name: str, at: int) -> int | None:
    declared = operands.scopes.variables.declaration(name, at)
    head = operands.source.code[max(declared[0] - 80, 0) : declared[0]] if declared else ""
    is_fixed = declared is not None and "const" in re.split(r"[;{}(]", head)[-1]
    value = operands.initialiser(declared[0]) if declared and is_fixed else []
    return number(value[0]) if len(value) == 1 else None


def _highest(operands: Operands, tokens: Sequence[str], at: int, depth: int = 0) -> int | None:
    """The most that an amount can be. None if it rests on a constant that is not at hand."""
    if not tokens or depth > limits.OPERAND_NESTING:
        return None
    if (split := split_operator(tokens)) is not None:
        sides = (tokens[:split], tokens[split + 1 :])
        left, right = (_highest(operands, side, at, depth + 1) for side in sides)
        return _combined(tokens[split], left, right, number("".join(sides[1])))
    if tokens[0] == "(" and (closed := lexer.closing(tokens, 0)):
        return _highest(operands, tokens[closed + 1 :] or tokens[1:closed], at, depth + 1)
    if tokens[0][0].isdigit():
        return number(tokens[0])
    if not lexer.is_name(tokens[-1]) or not operands.of(tokens, at).names:
        return None
    return _of_variable(operands, tokens, at, depth)


def _combined(sign: str, left: int | None, right: int | None, exact: int | None) -> int | None:
    if sign == "&" and (left is not None or right is not None):
        known = min(x for x in (left, right) if x is not None)
        return known if known < 32 or None not in (left, right) else None
    if left is None or right is None:
        return None
    results = {"%": min(left, right - 1), "+": left + right, "*": left * right}
    results |= {
        "-": left - (exact or 0),
        "/": left // (exact or 1),
        ">>": left >> min(exact or 0, 64),
    }
    return results.get(sign)


def _of_variable(operands: Operands, tokens: Sequence[str], at: int, depth: int) -> int | None:
    """What its function compares it with, or else what it starts as if it is never changed."""
    code, name = operands.source.code, tokens[-1]
    function = operands.scopes.names.function_at(at)
    start = function.offset if function else at
    if (constant := _constant(operands, name, at)) is not None:
        return constant
    compared = rf"\b{name}\s*+(?:(<=|>(?![>=]))|<(?!<)|>=)\s*+([^;,?&|{{}}]{{1,60}})"
    asserted = rf"_(?:(LE)|LT)\s*+\(\s*+{name}\s*+,([^;,]{{1,60}})"
    tests = list(re.compile(f"{compared}|{asserted}").finditer(code, start, at))
    for test in reversed(tests):
        bound = _highest(
            operands, _amount(lexer.tokenize(test[2] or test[4])), test.start(), depth + 1
        )
        # A comparison with 0 or 1 is a lower bound.
        if bound is None or bound > 1 or "<" in test[0] or test[4]:
            return None if bound is None else bound - (not (test[1] or test[3]))
    declared = operands.scopes.variables.declaration(name, at) if len(tokens) == 1 else None
    if declared and (first := operands.initialiser(declared[0])):
        changes = re.compile(rf"\b{name}\s*+(?:\+\+|[+*]?=(?!=))|\+\+\s*+{name}\b")
        end = function.body[1] if function and function.body else at
        if not changes.search(code, declared[0], end) and declared[0] > (
            function.body[0] if function and function.body else 0
        ):
            return _highest(operands, first, declared[0] - len(name), depth + 1)
    is_fixed = any(
        "const" in operands.source.code[x.offset : x.offset + 20]
        for x in operands.scopes.names.declared(name)
    )
    return None if is_fixed or lexer.is_macro_name(name) or re.match(r"k[A-Z]", name) else ANY
