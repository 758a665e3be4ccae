"""Assertions, tensor accessors and casts that need `long` to be `int64_t`, or as wide as it."""

import functools
from collections.abc import Iterator

from builddoctor.cxx.facts import Assumption
from builddoctor.cxx.syntax import lexer
from builddoctor.cxx.syntax.expressions import MacroEnvironment, evaluate, type_spelling
from builddoctor.cxx.syntax.variables import call_arguments
from builddoctor.cxx.widths.data_model import (
    EXACT_64,
    LONGS,
    Suspect,
    as_written,
    asks_width,
    long_is_narrow,
)
from builddoctor.cxx.widths.operands import Operands, leading_operand
from builddoctor.model.lazy_regex import lazy

WIDE_BUILT_INS = LONGS | {"long long", "unsigned long long"}
ASSERTION = lazy(r"(?:tatic_assert|TATIC_ASSERT|BUILD_ASSERT)(?:_MSG)?\s*+\(")
INTEGER = r"(?:(?:const|signed|unsigned|long|int)\b\s*+){1,5}+"
ACCESSOR = lazy(
    r"\b((?:const_|mutable_)?data_ptr|item|data|(?:generic_)?(?:packed_)?accessor(?:32|64)?"
    rf"|(?:Generic)?(?:Packed)?TensorAccessor(?:32|64)?)\s*+<\s*+({INTEGER}|\w++\s*+)[,>]"
)
POINTER = lazy(
    rf"(?:\(|_cast\s*+<)\s*+(?P<cast>{INTEGER})\*\s*+(?:\)|>(?=\s*+\())"
    rf"|\b(?P<variable>{INTEGER})\*\s*+(?:const\s++)?\w++\s*+="
)


def assertions(operands: Operands) -> Iterator[Suspect]:
    source, aliases = operands.source, operands.aliases
    wide = EXACT_64 | aliases.of(EXACT_64) | {"8", "64"}
    longs = aliases.of(WIDE_BUILT_INS) | {"long"}
    for match in ASSERTION.finditer(source.masked):
        tokens, end = call_arguments(source, match.end() - 1) or ([], 0)
        tokens = _without_message(tokens)
        names_both = tokens.count("long") > 2 or not wide.isdisjoint(tokens)
        if names_both and not longs.isdisjoint(tokens):
            condition = " ".join(tokens)
            fails = functools.partial(_is_false, condition)
            yield Suspect(Assumption.ASSERTION, as_written(tokens), (match.start(),), fails, end)


def _without_message(tokens: list[str]) -> list[str]:
    """An assertion's condition, without the literals and macros after its last comma."""
    end = len(tokens)
    while end and (tokens[end - 1].startswith('"') or lexer.is_name(tokens[end - 1])):
        end -= 1
    return tokens[: end - 1] if tokens[end - 1 : end] == [","] else tokens


def _is_false(condition: str, environment: MacroEnvironment) -> bool | None:
    holds = evaluate(condition, environment)
    return None if holds is None else not holds


def accessors(operands: Operands) -> Iterator[Suspect]:
    """Tensor libraries instantiate these for the fixed-width types alone."""
    source, aliases = operands.source, operands.aliases
    longs = WIDE_BUILT_INS | aliases.of(WIDE_BUILT_INS)
    for match in ACCESSOR.finditer(source.masked):
        spelling = _spelling(match[2])
        before = source.masked[max(match.start() - 20, 0) : match.start()].rstrip()
        is_used = before.endswith((".", "->", "template")) or match[1][0].isupper()
        if spelling in longs and is_used and (operands.has_tensors or match[1] != "data"):
            fails = functools.partial(_is_not_fixed_width, spelling)
            yield Suspect(Assumption.ACCESSOR, f"{match[1]}<{spelling}>", (match.start(),), fails)


def _spelling(text: str) -> str:
    return type_spelling([word for word in text.split() if word != "const"])


def _is_not_fixed_width(spelling: str, environment: MacroEnvironment) -> bool | None:
    if spelling not in environment.types:
        return None
    built_in = environment.types[spelling][0].removeprefix("unsigned ")
    return built_in in WIDE_BUILT_INS and built_in != environment.types["int64_t"][0]


def pointers(operands: Operands) -> Iterator[Suspect]:
    source = operands.source
    for match in POINTER.finditer(source.masked):
        spelling = _spelling(match["cast"] or match["variable"])
        if spelling not in LONGS or asks_width(source, match.start()):
            continue
        tokens = lexer.tokenize(source.masked[match.end() : match.end() + 200])
        if match[0].endswith(">") and (closed := lexer.closing(tokens, 0)):
            tokens = tokens[1:closed]
        operand = leading_operand(tokens)
        if operands.of(operand, match.start()).is_a(EXACT_64, 1) or (
            match["cast"] and operands.is_tensor_memory(operand)
        ):
            yield Suspect(Assumption.POINTER, f"{spelling}*", (match.start(),), long_is_narrow)
