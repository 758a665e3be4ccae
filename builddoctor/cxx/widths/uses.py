"""Assertions and expressions that need `long` to be `int64_t`, or as wide as it."""

import functools
import re
from collections.abc import Iterator, Sequence

from builddoctor.cxx.facts import Assumption
from builddoctor.cxx.syntax import lexer
from builddoctor.cxx.syntax.expressions import MacroEnvironment, evaluate, type_spelling
from builddoctor.cxx.syntax.operands import EXACT_64, Operands, call_arguments, leading_operand
from builddoctor.cxx.syntax.source import Source
from builddoctor.cxx.widths.data_model import Aliases, Suspect, long_is_narrow
from builddoctor.model.lazy_regex import lazy

LONGS = frozenset({"long", "unsigned long"})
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
SHIFTED = lazy(
    r"(?:(?<![\w.])\d\w{0,20}?(?<![lL])[uU]?[lL][uU]?"
    r"|\(\s*+(?:unsigned\s++)?long\s*+(?:int\s*+)?\)\s*+\d++"
    r"|(?:static_cast\s*+<\s*+(?:unsigned\s++)?long\s*+(?:int\s*+)?>|\blong)\s*+\(\s*+\d++\s*+\))"
    r"\s*+\Z"
)
SHIFT = lazy(r"<<\s*+(\w++|\([^();{}]{1,60}+\))(?!\s*+[-+*/%(\[.:])")
# Code that asks how wide `long` is before it relies on it.
WIDTH_TEST = lazy(r"sizeof\s*+\(\s*+(?:unsigned\s++)?long|LONG_(?:MAX|BIT)|SIZEOF_LONG")
WIDTH_TEST_REACH = 400
LONG_CONVERSION = lazy(r"%[-+ #0-9.*]{0,12}+l[diuxXo]")
CONVERSION = lazy(r"%([-+ #0-9.*']{0,12}+)(hh|ll|[hljztLq]|I64|)([a-zA-Z%\[])")
FORMATTER = lazy(r"(?i:print|scanf|format|log|err|warn|debug|trace|fail)\w{0,30}+\s*+\(")
FORMAT_REACH = 600
# These take each argument's real type, whatever the format says.
TYPE_SAFE = lazy(r"(?:(?:absl|fmt|tfm|tinyformat|folly)::\w*|Str(?:Append|eam)?Format)\Z")


def assertions(source: Source, aliases: Aliases) -> Iterator[Suspect]:
    wide = EXACT_64 | aliases.of(EXACT_64) | {"8", "64"}
    longs = aliases.of(WIDE_BUILT_INS) | {"long"}
    for match in ASSERTION.finditer(source.masked):
        tokens, end = call_arguments(source, match.end() - 1) or ([], 0)
        tokens = _without_message(tokens)
        names_both = tokens.count("long") > 2 or not wide.isdisjoint(tokens)
        if names_both and not longs.isdisjoint(tokens):
            condition = " ".join(tokens)
            fails = functools.partial(_is_false, condition)
            yield Suspect(Assumption.ASSERTION, _as_written(tokens), (match.start(),), fails, end)


def _without_message(tokens: list[str]) -> list[str]:
    """An assertion's condition, without the literals and macros after its last comma."""
    end = len(tokens)
    while end and (tokens[end - 1].startswith('"') or lexer.is_name(tokens[end - 1])):
        end -= 1
    return tokens[: end - 1] if tokens[end - 1 : end] == [","] else tokens


def _is_false(condition: str, environment: MacroEnvironment) -> bool | None:
    holds = evaluate(condition, environment)
    return None if holds is None else not holds


def _as_written(tokens: Sequence[str]) -> str:
    return re.sub(r" (?=::|[<>(),*](?!=))|(?<=[:<(!]) ", "", " ".join(tokens))


def accessors(source: Source, aliases: Aliases) -> Iterator[Suspect]:
    """Tensor libraries instantiate these for the fixed-width types alone."""
    has_tensors = "Tensor" in source.code
    longs = WIDE_BUILT_INS | aliases.of(WIDE_BUILT_INS)
    for match in ACCESSOR.finditer(source.masked):
        spelling = _spelling(match[2])
        before = source.masked[max(match.start() - 20, 0) : match.start()].rstrip()
        is_used = before.endswith((".", "->", "template")) or match[1][0].isupper()
        if spelling in longs and is_used and (has_tensors or match[1] != "data"):
            fails = functools.partial(_is_not_fixed_width, spelling)
            yield Suspect(Assumption.ACCESSOR, f"{match[1]}<{spelling}>", (match.start(),), fails)


def _spelling(text: str) -> str:
    return type_spelling([word for word in text.split() if word != "const"])


def _is_not_fixed_width(spelling: str, environment: MacroEnvironment) -> bool | None:
    if spelling not in environment.types:
        return None
    built_in = environment.types[spelling][0].removeprefix("unsigned ")
    return built_in in WIDE_BUILT_INS and built_in != environment.types["int64_t"][0]


def pointers(source: Source, aliases: Aliases) -> Iterator[Suspect]:
    operands = Operands(source, _always(aliases, EXACT_64))
    for match in POINTER.finditer(source.masked):
        spelling = _spelling(match["cast"] or match["variable"])
        if spelling not in LONGS or _asks_width(source, match.start()):
            continue
        tokens = lexer.tokenize(source.masked[match.end() : match.end() + 200])
        if match[0].endswith(">") and (closed := lexer.closing(tokens, 0)):
            tokens = tokens[1:closed]
        operand = leading_operand(tokens)
        if operands.depth_of(operand, match.start()) == 1 or (
            match["cast"] and operands.is_tensor_memory(operand)
        ):
            yield Suspect(Assumption.POINTER, f"{spelling}*", (match.start(),), long_is_narrow)


def _always(aliases: Aliases, spellings: frozenset[str]) -> set[str]:
    return {name for name in aliases.of(spellings) if len(aliases.definitions[name]) == 1}


def _asks_width(source: Source, at: int) -> bool:
    return WIDTH_TEST.search(source.code, max(at - WIDTH_TEST_REACH, 0), at) is not None


def shifts(source: Source, _: Aliases) -> Iterator[Suspect]:
    masked = source.masked
    for match in SHIFT.finditer(masked):
        if masked[max(match.start() - 8, 0) : match.start()].rstrip()[-1:] not in "lLuU)0123456789":
            continue
        left = SHIFTED.search(masked, max(match.start() - 60, 0), match.start())
        if not left or _asks_width(source, left.start()):
            continue
        # A tighter operator on its left may widen it first, and `<<` there makes it output.
        before = masked[max(left.start() - 60, 0) : left.start()].rstrip()
        if before.endswith(("<<", ">>", "*", "+", "/", "%", "long")) or _ends_in_cast(before):
            continue
        past_32_bits = f"{match[1]} >= 32 && {match[1]} < 64"
        if (is_past := evaluate(past_32_bits, MacroEnvironment())) is False:
            continue
        fails = long_is_narrow if is_past else functools.partial(_overflows, past_32_bits)
        what = " ".join(f"{left[0]} << {match[1]}".split())
        yield Suspect(Assumption.SHIFT, what, (left.start(),), fails)


def _ends_in_cast(before: str) -> bool:
    """Whether it ends as `(int64_t)` does, and not in the parameters of a `#define`."""
    return before.endswith(")") and "define" not in before.rpartition("\n")[2]


def _overflows(past_32_bits: str, environment: MacroEnvironment) -> bool | None:
    return long_is_narrow(environment) and evaluate(past_32_bits, environment)


def formats(source: Source, aliases: Aliases) -> Iterator[Suspect]:
    operands = Operands(source, _always(aliases, EXACT_64))
    checked_to = 0
    for match in LONG_CONVERSION.finditer(source.text):
        if match.start() < checked_to or source.masked[match.start()] != " ":
            continue
        calls = FORMATTER.finditer(source.masked, max(match.start() - FORMAT_REACH, 0), match.end())
        for call in reversed(list(calls)):
            tokens, end = call_arguments(source, call.end() - 1) or ([], 0)
            if end > match.start():
                checked_to = end
                yield from _wide_arguments(source, operands, tokens, call, end)
                break


def _wide_arguments(
    source: Source, operands: Operands, tokens: list[str], call: re.Match[str], end: int
) -> Iterator[Suspect]:
    arguments = lexer.split_commas(tokens, templates=False)
    literals = [at for at, each in enumerate(arguments) if each and each[0].startswith('"')]
    callee = source.masked[max(call.start() - 30, 0) : call.end() - 1].rstrip()
    if not literals or TYPE_SAFE.search(callee) or _asks_width(source, call.start()):
        return
    conversions = _conversions(source, call.end(), end, arguments[literals[0]])
    values = arguments[literals[0] + 1 :]
    if len(conversions) != len(values):
        return
    expected_depth = int("scanf" in call[0])
    for conversion, value in zip(conversions, values, strict=True):
        is_long = LONG_CONVERSION.fullmatch(conversion)
        if is_long and operands.depth_of(value, call.start()) == expected_depth:
            what = f"{conversion} for {_as_written(value).replace(' ', '')}"
            yield Suspect(Assumption.FORMAT, what, (call.start(),), long_is_narrow, end)


def _conversions(source: Source, start: int, end: int, argument: list[str]) -> list[str]:
    """One entry for each argument that the format consumes."""
    text = ""
    for token in argument:
        if token.startswith('"') and (opening := source.masked.find('"', start, end)) >= 0:
            start = opening + len(token)
            text += source.text[opening + 1 : start - 1]
        elif token.startswith(("PRI", "SCN")):
            text += "lld"
        else:
            return []
    found = []
    for match in CONVERSION.finditer(text):
        found += [] if match[3] == "%" else ["*"] * match[1].count("*") + [match[0]]
    return found
