"""Constant expressions, of `#if` and of `static_assert`. None stands for "not known"."""

import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from builddoctor.cxx.syntax import lexer
from builddoctor.model import limits
from builddoctor.model.lazy_regex import lazy

Value = int | None
NUMBER = lazy(r"(0[xX][0-9a-fA-F]{1,16}|0[bB][01]{1,64}|\d{1,22})([uUlL]{0,3})")
PLAIN_TEST = lazy(r"(!?)defined\((\w++)\)")
INTEGER_WORDS = frozenset({"signed", "unsigned", "char", "short", "int", "long"})
SAME_TYPE_TESTS = ("is_same", "is_same_v", "same_as", "__is_same", "__builtin_types_compatible_p")
WORD_OPERATORS = {"and": "&&", "or": "||", "not": "!", "not_eq": "!="}
LEVELS = ("||", "&&", "|", "^", "&", "== !=", "< > <= >=", "<< >>", "+ -", "* / %")
PRECEDENCE = {sign: level for level, signs in enumerate(LEVELS, 1) for sign in signs.split()}
ARITHMETIC: dict[str, Callable[[int, int], Value]] = {
    "|": operator.or_,
    "^": operator.xor,
    "&": operator.and_,
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    ">": operator.gt,
    "<=": operator.le,
    ">=": operator.ge,
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "<<": lambda left, right: left << right if 0 <= right < 64 else None,
    ">>": lambda left, right: left >> right if 0 <= right < 64 else None,
    "/": lambda left, right: left // right if left >= 0 < right else None,
    "%": lambda left, right: left % right if left >= 0 < right else None,
}
# Bounds the work of macros that are defined through each other.
MOST_EXPANSIONS = 64
LONGEST_EXPANSION = 512


@dataclass
class MacroEnvironment:
    """What is known. In `macros`, None is undefined; a missing or `uncertain` name is unknown.

    With `closed`, a missing name is undefined, as it is for a compiler given no `-D`.
    """

    macros: dict[str, str | None] = field(default_factory=dict)
    types: Mapping[str, tuple[str, int]] = field(default_factory=dict)
    closed: bool = False
    uncertain: set[str] = field(default_factory=set)

    def is_defined(self, name: str) -> bool | None:
        if name in self.uncertain or not (self.closed or name in self.macros):
            return None
        return self.macros.get(name) is not None


class _NotUnderstoodError(Exception):
    pass


def evaluate(masked: str, environment: MacroEnvironment) -> bool | None:
    if plain := PLAIN_TEST.fullmatch(masked):  # most conditions, at a tenth of the cost
        defined = environment.is_defined(plain[2])
        return None if defined is None else defined != bool(plain[1])
    value = _Evaluation(environment).of(masked)
    return None if value is None else bool(value)


def type_spelling(tokens: Sequence[str]) -> str:
    """One spelling for each type: `long unsigned int` is `unsigned long`. Any pointer is `*`."""
    if "*" in tokens:
        return "*"
    words = [token for token in tokens if token not in ("std", "::")]
    if not words or not INTEGER_WORDS.issuperset(words) or words == ["signed", "char"]:
        return " ".join(words)
    size = " ".join(word for word in words if word in ("char", "short", "long")) or "int"
    return f"unsigned {size}" if "unsigned" in words else size


def number(token: str) -> Value:
    if not (match := NUMBER.fullmatch(token.replace("'", ""))):
        return None
    try:
        return int(match[1], 8 if match[1].isdigit() and match[1][0] == "0" else 0)
    except ValueError:
        return None


def _combine(sign: str, left: Value, right: Value) -> Value:
    if sign == "&&":
        return 0 if left == 0 or right == 0 else left and right and 1
    if sign == "||":
        return 1 if left or right else None if left is None or right is None else 0
    if sign in "/%" and right == 0:
        raise _NotUnderstoodError
    if left is None or right is None:
        return None
    value = ARITHMETIC[sign](left, right)
    return int(value) if value is not None and -(1 << 63) <= value < 1 << 64 else None


class _Evaluation:
    """Precedence climbing. A macro's body counts as if it were in parentheses."""

    def __init__(self, environment: MacroEnvironment) -> None:
        self.environment = environment
        self.tokens: list[str] = []
        self.at = self.depth = self.expansions = 0
        self.saw_unsigned = self.saw_negative = False

    def of(self, masked: str) -> Value:
        outer = self.tokens, self.at, self.depth
        self.tokens = [WORD_OPERATORS.get(token, token) for token in lexer.tokenize(masked)]
        self.at = 0
        try:
            value = self.conditional()
            # A negative number beside an unsigned one wraps round, which is not modelled.
            wraps = self.saw_unsigned and self.saw_negative
            return value if self.at == len(self.tokens) and not wraps else None
        except _NotUnderstoodError:
            return None
        finally:
            self.tokens, self.at, self.depth = outer

    def peek(self) -> str:
        return self.tokens[self.at] if self.at < len(self.tokens) else ""

    def take(self, expected: str | None = None) -> str:
        token = self.peek()
        if not token or expected not in (None, token):
            raise _NotUnderstoodError
        self.at += 1
        return token

    def bracketed(self) -> list[str]:
        end = lexer.closing(self.tokens, self.at) if self.peek() in ("(", "<", "{") else None
        if end is None:
            raise _NotUnderstoodError
        inside, self.at = self.tokens[self.at + 1 : end], end + 1
        return inside

    def nested(self, parse: Callable[[], Value]) -> Value:
        self.depth += 1
        limits.require_within(self.depth, limits.EXPRESSION_NESTING, "nesting in an expression")
        value = parse()
        self.depth -= 1
        return value

    def conditional(self) -> Value:
        condition = self.binary(1)
        if self.peek() != "?":
            return condition
        self.take()
        chosen = self.nested(self.conditional)
        self.take(":")
        other = self.nested(self.conditional)
        return None if condition is None else chosen if condition else other

    def binary(self, lowest: int) -> Value:
        left = self.nested(self.unary)
        while (level := PRECEDENCE.get(self.peek(), 0)) >= lowest:
            sign = self.take()
            left = _combine(sign, left, self.nested(lambda: self.binary(level + 1)))
            self.saw_negative |= left is not None and left < 0
        return left

    def unary(self) -> Value:
        token = self.take()
        if token in ("!", "-", "+", "~"):
            value = self.nested(self.unary)
            self.saw_negative |= token in "-~"
            if value is None:
                return None
            return {"!": int(not value), "-": -value, "+": value, "~": ~int(value)}[token]
        if token == "(":
            value = self.conditional()
            self.take(")")
            return value
        if token[0].isdigit():
            self.saw_unsigned |= "u" in token.lower()
            return number(token)
        return self.named(self.take() if token == "::" else token)

    def named(self, name: str) -> Value:
        if not lexer.is_name(name):
            raise _NotUnderstoodError
        if name == "defined":
            operand = "".join(self.bracketed()) if self.peek() == "(" else self.take()
            return self.environment.is_defined(operand)
        qualified = self.peek() == "::"
        while self.peek() == "::":
            self.take()
            name = self.take()
        if name == "sizeof":
            known = self.environment.types.get(type_spelling(self.bracketed()))
            return known[1] if known else None
        if name in SAME_TYPE_TESTS:
            return self.same_type()
        if self.peek() == "(":
            self.bracketed()
            return None
        return None if qualified else self.macro(name)

    def same_type(self) -> Value:
        spellings = list(map(type_spelling, lexer.split_commas(self.bracketed())))
        if self.peek() == "::":
            self.take()
            self.take("value")
        elif self.peek() in ("(", "{"):
            self.bracketed()
        types = self.environment.types
        if len(spellings) != 2 or "*" in spellings or not all(map(types.__contains__, spellings)):
            return None
        return types[spellings[0]] == types[spellings[1]]

    def macro(self, name: str) -> Value:
        if name in ("true", "false"):
            return name == "true"
        defined = self.environment.is_defined(name)
        if not defined:
            return None if defined is None else 0
        body = self.environment.macros[name] or ""
        self.expansions += 1
        too_deep = self.depth > limits.EXPRESSION_NESTING // 2
        if self.expansions > MOST_EXPANSIONS or len(body) > LONGEST_EXPANSION or too_deep:
            return None
        return self.of(body)
