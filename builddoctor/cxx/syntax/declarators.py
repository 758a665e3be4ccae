"""What the head of one statement declares."""

import functools
import itertools
from typing import Literal, NamedTuple

from builddoctor.cxx.syntax import lexer
from builddoctor.cxx.syntax.expressions import INTEGER_WORDS

CLASS_KEYS = ("class", "struct", "union")
ATTRIBUTES = frozenset(
    {"__attribute__", "__declspec", "alignas", "decltype", "_Pragma", "explicit"}
)
LINKAGE_WORDS = ("dllexport", "dllimport", "visibility", "weak")
NOT_DECLARATIONS = frozenset({"using", "typedef", "static_assert", "namespace", "return"})
TYPE_WORDS = INTEGER_WORDS | {"void", "bool", "float", "double", "auto", "const", "volatile"}
Tokens = tuple[str, ...]


class Declarator(NamedTuple):
    """A declaration's name, qualified as written, and the tokens `before` and `after` it."""

    kind: Literal["class", "function", "variable"]
    name: Tokens
    before: Tokens
    after: Tokens
    # The tokens of `template <...>`: empty for a full specialisation, None without it.
    template: Tokens | None = None
    # The tokens of `<...>` after the name or its qualifiers.
    arguments: Tokens = ()
    parameters: tuple[Tokens, ...] = ()

    @property
    def is_template(self) -> bool:
        return bool(self.template)

    @property
    def qualifiers(self) -> Tokens:
        """Those of a member function's object, which tell overloads apart."""
        return tuple(itertools.takewhile(("const", "volatile", "&", "&&").__contains__, self.after))


class _UnbalancedError(Exception):
    pass


@functools.lru_cache(maxsize=2048)
def parse(head: str) -> Declarator | None:
    """The class, function or variable that a statement declares, if it is understood."""
    tokens = [token for token in lexer.tokenize(head) if token != "#"]
    try:
        return _Parser(tokens).declarator()
    except _UnbalancedError:
        return None


def parameter_type(parameter: Tokens) -> Tokens:
    """A parameter without its name, its default, and the `const` that overloading ignores."""
    tokens = parameter[: parameter.index("=")] if "=" in parameter else parameter
    if tokens and lexer.is_name(tokens[-1]) and tokens[-1] not in TYPE_WORDS:
        rest = [token for token in tokens[:-1] if token not in ("const", "volatile", "struct")]
        tokens = tokens[:-1] if rest and rest[-1] != "::" else tokens
    if {"*", "&", "&&", "<", "["}.isdisjoint(tokens):
        return tuple(token for token in tokens if token != "const")
    return tokens


class _Parser:
    def __init__(self, tokens: list[str]) -> None:
        self.tokens = tokens
        self.at = 0
        self.template: Tokens | None = None
        self.before: list[str] = []
        # The qualified name that was read last, which may turn out to be a type.
        self.name: list[str] = []
        self.arguments: list[str] = []

    def peek(self, ahead: int = 0) -> str:
        index = self.at + ahead
        return self.tokens[index] if 0 <= index < len(self.tokens) else ""

    def group(self) -> list[str]:
        end = lexer.closing(self.tokens, self.at)
        if end is None:
            raise _UnbalancedError
        inside, self.at = self.tokens[self.at + 1 : end], end + 1
        return [*inside, ">"] if self.tokens[end] == ">>" else inside

    def shift(self) -> None:
        self.before += [*self.name, *self.arguments]
        self.name, self.arguments = [], []

    def declarator(self) -> Declarator | None:
        while (token := self.peek()) not in ("", "=", ":", ","):
            if token in NOT_DECLARATIONS:
                return None
            if token == "operator":
                return self.operator()
            if token == "(" and not self.is_decoration():
                return self.function() if self.name and self.name[-1] not in TYPE_WORDS else None
            self.step(token)
        if not self.name or "enum" in self.before:
            return None
        is_class = token != "=" and self.names_a_class()
        return self.result("class" if is_class else "variable")

    def step(self, token: str) -> None:
        if token == "template" and self.peek(1) == "<":
            self.at += 1
            self.template = (*(self.template or ()), *self.group())
        elif token == "<":
            self.arguments += self.group()
        elif token in ("(", "["):
            inside = self.group()
            if token == "(" or inside[:1] == ["["]:
                self.shift()
                self.before += [word for word in inside if word.strip("_") in LINKAGE_WORDS]
        else:
            self.word(token)
            self.at += 1

    def word(self, token: str) -> None:
        if token in ("::", "~") or (token == "final" and self.name):
            return
        destructor = self.peek(-1) == "~"
        if self.peek(-1 - destructor) != "::" or self.name[-1:] in (["const"], ["inline"]):
            self.shift()
        if lexer.is_name(token):
            self.name.append(f"~{token}" if destructor else token)
        else:
            self.before.append(token)

    def is_decoration(self) -> bool:
        """Whether this `(` belongs to an attribute, or to a macro like `API(int) f(void)`."""
        word = self.peek(-1)
        if word in ATTRIBUTES:
            return True
        end = lexer.closing(self.tokens, self.at) if lexer.is_macro_name(word) else None
        following = self.tokens[end + 1] if end and end + 1 < len(self.tokens) else ""
        return lexer.is_name(following) and following not in ("const", "noexcept", "override")

    def names_a_class(self) -> bool:
        if self.name[-1] in CLASS_KEYS:
            return True
        keys = [index for index, token in enumerate(self.before) if token in CLASS_KEYS]
        between = self.before[keys[-1] + 1 :] if keys else ["no class key"]
        return all(
            lexer.is_macro_name(word) or word in ATTRIBUTES or word.strip("_") in LINKAGE_WORDS
            for word in between
        )

    def operator(self) -> Declarator | None:
        if self.peek(-1) != "::":
            self.shift()
        start = self.at = self.at + 1
        self.at += 2 if self.peek() == "(" else 0
        while self.peek() not in ("(", ""):
            self.at += 1
        words = self.tokens[start : self.at]
        if not words or not self.peek():
            return None
        if lexer.is_name(words[0]) or words[0] == "::":
            self.name.append(" ".join(["operator", *words]))
        else:
            specialised = words.index("<", 1) if "<" in words[1:] else len(words)
            self.name.append("".join(["operator", *words[:specialised]]))
            self.arguments += words[specialised + 1 : -1]
        return self.function()

    def function(self) -> Declarator | None:
        inside = self.group()
        if inside[:1] in (["*"], ["&"]):
            return None
        # No parameter starts with a literal: these are a variable's arguments.
        if inside and inside[0][0] in "\"'0123456789" and self.before:
            return self.result("variable")._replace(after=("=", *inside))
        parts = [] if inside == ["void"] else lexer.split_commas(inside)
        return self.result("function")._replace(parameters=tuple(map(tuple, parts)))

    def result(self, kind: Literal["class", "function", "variable"]) -> Declarator:
        name, after = tuple(self.name), tuple(self.tokens[self.at :])
        return Declarator(
            kind, name, tuple(self.before), after, self.template, tuple(self.arguments)
        )
