"""`%ld` for a 64-bit integer."""

import re
from collections.abc import Iterator

from builddoctor.cxx.facts import Assumption
from builddoctor.cxx.syntax import lexer
from builddoctor.cxx.syntax.source import Source
from builddoctor.cxx.syntax.variables import call_arguments
from builddoctor.cxx.widths.data_model import (
    EXACT_64,
    Suspect,
    as_written,
    asks_width,
    long_is_narrow,
)
from builddoctor.cxx.widths.operands import Operands
from builddoctor.model.lazy_regex import lazy

LONG_CONVERSION = lazy(r"%[-+ #0-9.*]{0,12}+l[diuxXo]")
CONVERSION = lazy(r"%([-+ #0-9.*']{0,12}+)(hh|ll|[hljztLq]|I64|)([a-zA-Z%\[])")
FORMATTER = lazy(r"(?i:print|scanf|format|log|err|warn|debug|trace|fail|throw)\w{0,30}+\s*+\(")
FORMAT_REACH = 600
# These take each argument's real type, whatever the format says.
TYPE_SAFE = lazy(r"(?:(?:absl|fmt|tfm|tinyformat|folly)::\w*|Str(?:Append|eam)?Format)\Z")
# Functions whose text is for a person to read, and not for a program.
DIAGNOSTIC = lazy(r"(?i:log|err|warn|debug|trace|fail|throw|assert)\w*+\Z|\b(?:printf|printk)\Z")


def formats(operands: Operands) -> Iterator[Suspect]:
    source = operands.source
    checked_to = 0
    for match in LONG_CONVERSION.finditer(source.text):
        if match.start() < checked_to or source.masked[match.start()] != " ":
            continue
        calls = FORMATTER.finditer(source.masked, max(match.start() - FORMAT_REACH, 0), match.end())
        for call in reversed(list(calls)):
            tokens, end = call_arguments(source, call.end() - 1) or ([], 0)
            if end > match.start():
                checked_to = end
                yield from _wide_arguments(operands, tokens, call, end)
                break


def _wide_arguments(
    operands: Operands, tokens: list[str], call: re.Match[str], end: int
) -> Iterator[Suspect]:
    source = operands.source
    arguments = lexer.split_commas(tokens, templates=False)
    literals = [at for at, each in enumerate(arguments) if each and each[0].startswith('"')]
    callee = source.masked[max(call.start() - 30, 0) : call.end() - 1].rstrip()
    if not literals or TYPE_SAFE.search(callee) or asks_width(source, call.start()):
        return
    conversions = _conversions(source, call.end(), end, arguments[literals[0]])
    values = arguments[literals[0] + 1 :]
    if len(conversions) != len(values):
        return
    expected_depth = int("scanf" in call[0])
    is_message = DIAGNOSTIC.search(callee) or not {"stderr", "stdout"}.isdisjoint(arguments[0])
    kind = Assumption.MESSAGE if is_message else Assumption.FORMAT
    for conversion, value in zip(conversions, values, strict=True):
        is_long = LONG_CONVERSION.fullmatch(conversion)
        if is_long and operands.of(value, call.start()).is_a(EXACT_64, expected_depth):
            what = f"{conversion} for {as_written(value).replace(' ', '')}"
            yield Suspect(kind, what, (call.start(),), long_is_narrow, end)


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
