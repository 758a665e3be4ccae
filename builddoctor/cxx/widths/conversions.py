"""Values and pointers that pass between `long` and a 64-bit type."""

import functools
import itertools
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from builddoctor.cxx.facts import Assumption
from builddoctor.cxx.syntax import lexer
from builddoctor.cxx.syntax.expressions import MacroEnvironment
from builddoctor.cxx.syntax.variables import LOOK_BACK, call_arguments
from builddoctor.cxx.widths.data_model import (
    EXACT_64,
    LONGS,
    Suspect,
    as_written,
    asks_width,
    long_is_narrow,
)
from builddoctor.cxx.widths.destinations import meets_64_bits, returned_type, statement_around
from builddoctor.cxx.widths.operands import INTEGERS, Operand, Operands, leading_operand
from builddoctor.model.lazy_regex import lazy

CHOOSER = lazy(r"std::(?:min|max|clamp|minmax)\s*+\(")
LONG_SPELLING = lazy(r"\d\w*+(?<=[lLuU])|long")
RANKS = ("int", "long", "long long")
# For each function, which argument is a long.
TAKE_LONG = {
    **dict.fromkeys(["labs", "PyLong_FromLong", "PyLong_FromUnsignedLong"], 0),
    **{f"__builtin_{x}l": 0 for x in ("popcount", "clz", "ctz", "ffs", "parity", "clrsb")},
    "fseek": 1,
}
RETURN_LONG = frozenset(
    """strtol strtoul wcstol wcstoul atol stol stoul ftell lround lroundf
    PyLong_AsLong PyLong_AsUnsignedLong PyLong_AsLongAndOverflow PyLong_AS_LONG""".split()  # noqa: SIM905
)
LONG_FUNCTION = lazy(
    rf"(?<![\w.>])(?:std::)?({'|'.join([*TAKE_LONG, *sorted(RETURN_LONG)])})\s*+\("
)
LONG = r"long(?<!\wlong)(?<!long long)(?:\s++(?:int|unsigned|const))*+"
LONG_VARIABLE = lazy(rf"{LONG}\s++(?!long\b|double\b)(\w++)(?=\s*+[=;,({{)])")
# A container of long, a pointer to it or an array of it.
LONG_DATA = lazy(
    rf"{LONG}(?:\s*+(?:\[\]|,\s*+\w++)?\s*+>[\s&]*+|\s*+\*[\s\w]*?\b|\s++(?=\w++\[))"
    r"(\w++)(?=\s*+[=;,(\[{)])"
)
STORE = lazy(r"\s*+(?:[+|]?(?==[^=])|(?=\{))")
RETURN = lazy(r"\breturn\b")


def choices(operands: Operands) -> Iterator[Suspect]:
    """`std::min` and its kin deduce one type from all their arguments."""
    source = operands.source
    for match in CHOOSER.finditer(source.masked):
        tokens, end = call_arguments(source, match.end() - 1) or ([], 0)
        inside = tokens[1:-1] if tokens[:1] == ["{"] and tokens[-1:] == ["}"] else tokens
        arguments = _arguments(inside)
        if not any(LONG_SPELLING.fullmatch(x) for x in tokens) and "long" not in source.code:
            continue
        found = [operands.of(each, match.start()) for each in arguments]
        known = [x.names for x in found if x.names and x.names <= INTEGERS and x.is_a(INTEGERS)]
        if len(set(known)) > 1 and any(not LONGS.isdisjoint(x) for x in known):
            fails = functools.partial(_differ, known)
            what = f"{match[0]}{as_written(tokens)})"
            yield Suspect(Assumption.CHOICE, what, (match.start(),), fails, end)


def _arguments(tokens: Sequence[str]) -> list[list[str]]:
    """A `<` opens a template only if the brackets then balance."""
    is_balanced = tokens.count("<") == tokens.count(">")
    return lexer.split_commas(tokens, templates=is_balanced and ">>" not in tokens)


def _differ(operands: list[frozenset[str]], environment: MacroEnvironment) -> bool:
    return len({_converted(names, environment.types) for names in operands}) > 1


def _converted(names: frozenset[str], types: Mapping[str, tuple[str, int]]) -> str:
    """The type that the usual arithmetic conversions give."""
    built_in = [types[name] for name in names]
    name, size = max(built_in, key=lambda x: RANKS.index(x[0].removeprefix("unsigned ")))
    is_unsigned = any(x.startswith("unsigned") and bytes_ == size for x, bytes_ in built_in)
    return f"{'unsigned ' * is_unsigned}{name.removeprefix('unsigned ')}"


def narrowings(operands: Operands) -> Iterator[Suspect]:
    """A cast says that the value is known to fit, so only silent conversions count."""
    for at, what in sorted({*_stores(operands), *_returns(operands)}):
        if not asks_width(operands.source, at):
            yield Suspect(Assumption.NARROWING, what, (at,), long_is_narrow)


def _stores(operands: Operands) -> Iterator[tuple[int, str]]:
    for start, name in _uses(operands, LONG_VARIABLE):
        store = STORE.match(operands.source.code, start + len(name))
        value = operands.initialiser(store.end()) if store else []
        is_wide = value and _is_whole(operands.of(value, start))
        if is_wide and operands.of([name], start + len(name)).is_long:
            yield start, f"{name} = {as_written(value)}"


def _returns(operands: Operands) -> Iterator[tuple[int, str]]:
    code = operands.source.code
    heads = (x.end() for x in LONG_VARIABLE.finditer(code) if code.startswith("(", x.end()))
    functions = (operands.scopes.names.function_at(code.find("{", at) + 1) for at in heads)
    for body in {each.body for each in functions if each and each.body}:
        for match in RETURN.finditer(code, *body):
            at, (_, value) = match.start(), statement_around(operands, *match.span())
            if returned_type(operands, at).is_long and _is_whole(operands.of(value, at)):
                yield at, f"return {as_written(value)}"


def _uses(operands: Operands, declaration: re.Pattern[str]) -> list[tuple[int, str]]:
    """Where the variables that a pattern declares are named, for as far as they are tracked."""
    code = operands.source.code
    spans: defaultdict[str, list[int]] = defaultdict(list)
    for match in declaration.finditer(code):
        spans[match[1]].append(match.start(1))
    found = []
    for name, starts in spans.items():
        use = re.compile(rf"{name}\b(?<![\w.]{name})(?<!->{name})")
        for start, following in itertools.pairwise([*starts, len(code)]):
            found += [
                (x.start(), name)
                for x in use.finditer(code, start, min(start + LOOK_BACK, following))
            ]
    return sorted(found)


def _is_whole(value: Operand) -> bool:
    return value.is_wide and not value.is_cut


def long_functions(operands: Operands) -> Iterator[Suspect]:
    source = operands.source
    for match in LONG_FUNCTION.finditer(source.masked):
        tokens, end = call_arguments(source, match.end() - 1) or ([], 0)
        if not tokens or asks_width(source, match.start()):
            continue
        if match[1] in TAKE_LONG:
            given = _arguments(tokens)[TAKE_LONG[match[1]] :][:1]
            is_wrong = any(_is_whole(operands.of(each, match.start())) for each in given)
        else:
            is_wrong = meets_64_bits(operands, match.start(), end + 1, alone=True)
        if is_wrong:
            what = f"{match[1]}({as_written(tokens)})"
            yield Suspect(Assumption.FUNCTION, what, (match.start(),), long_is_narrow, end)


def containers(operands: Operands) -> Iterator[Suspect]:
    """A `long*`, or a container of long, where the same of `int64_t` is expected."""
    for start, name in _uses(operands, LONG_DATA):
        before, after = statement_around(operands, start, start)
        if before[-1:] == ["&"] and before[-2:-1] in (["("], [","], ["="], [")"]):
            before, after = before[:-1], ["&", *after]
        given = leading_operand(after)
        held, rest = operands.of(given, start + len(name)), after[len(given) :]
        if LONGS.isdisjoint(held.names) or not (held.depth == 1 or held.is_container):
            continue
        # `pointers` has the assignments of pointers.
        if rest[:1] == ["="] and held.is_container:
            other, is_cast = operands.of(rest[1:], start), False
        else:
            other, is_cast = _expected(operands, before, rest, start)
        is_alike = (other.depth, other.is_container) == (held.depth, held.is_container)
        is_wide = bool(other.names) and other.names <= EXACT_64
        if is_alike and is_wide and not asks_width(operands.source, start):
            differ = functools.partial(_differ, [held.names, other.names])
            fails = long_is_narrow if is_cast else differ
            yield Suspect(Assumption.CONTAINER, as_written(given), (start,), fails)


def _expected(
    operands: Operands, before: list[str], after: list[str], at: int
) -> tuple[Operand, bool]:
    """The type that an operand is given as, and whether a cast makes it so."""
    nothing = Operand(frozenset())
    if after[:1] not in ([], [","], [")"], ["+"]):
        return nothing, False
    if before[-2:] == ["*", ")"] and "(" in before:
        return operands.of_type(before[len(before) - before[::-1].index("(") : -1]), True
    if before[-1:] == ["="]:
        is_declared = before[-3:-2] not in (["."], ["->"])
        return operands.of(before[-2:-1] if is_declared else before[:-1], at), False
    depth, opening = 0, len(before)
    while opening and depth >= 0:
        opening -= 1
        depth += (before[opening] in (")", "]")) - (before[opening] in ("(", "["))
    if depth >= 0 or before[opening] != "(" or before[-1] not in ("(", ","):
        return nothing, False
    callee = _trailing_operand(before[:opening])
    if callee[:1] == ["reinterpret_cast"]:
        return operands.of_type(callee[2:-1]), True
    index = len(_arguments([*before[opening + 1 :], "it"])) - 1
    if callee[-1:] == ["from_blob"] and not index and {"kLong", "kInt64", "Long"} & set(after):
        return Operand(frozenset(["int64_t"]), 1), True
    overloads = operands.meant_by(callee, at) if callee else []
    found = {operands.parameter(x, index) for x in overloads if index < len(x.parameters)}
    return found.pop() if len(found) == 1 else nothing, False


def _trailing_operand(tokens: list[str]) -> list[str]:
    """The name, with its qualifiers or its object, or the cast, that the tokens end in."""
    if tokens[-1:] == [">"] and "reinterpret_cast" in tokens:
        return tokens[len(tokens) - 1 - tokens[::-1].index("reinterpret_cast") :]
    start = len(tokens) - 1
    while start > 1 and tokens[start - 1] in (".", "->", "::"):
        start -= 2
    return tokens[start:] if tokens and lexer.is_name(tokens[start]) else []
