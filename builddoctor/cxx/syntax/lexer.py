"""The first phases of translation: encodings, continuations, comments, literals and tokens."""

import itertools
import json
import re
from collections.abc import Sequence

from builddoctor.model.lazy_regex import lazy

CONTINUATION = lazy(r"\\[ \t]*\n")
# Each alternative starts with a literal, which lets the engine skip everything else quickly.
COMMENT_OR_LITERAL = lazy(
    r"""//[^\n]*+
      | /\*.*?(?:\*/|\Z)
      | "(?:(?<=\bR")|(?<=\b[uUL]R")|(?<=\bu8R"))([^\s()\\"]{0,16})\(.*?(?:\)\1"|\Z)
      | "(?:[^"\\\n]++|\\.)*+"?
      | '(?:(?<![0-9a-fA-F]')|(?<=u8')|(?<=case'))(?:[^'\\\n]|\\.){1,16}+'
    """,
    re.VERBOSE | re.DOTALL,
)
TOKEN = lazy(r"""\d[\w.']*|\w+|"[ ]*"|'[ ]*'|::|->|<<|>>|[<>=!]=|&&|\|\||\S""")
# The inside of a pair of braces, for searches that step over it without a loop in Python.
IN_BRACES = r"(?:[^{}]++|\{" * 12 + r"[^{}]*+" + r"\})*+" * 12
TO_SPACES = {code: " " for code in range(128) if not (chr(code).isalnum() or chr(code) == "_")}
BRACKETS = {"(": ")", "[": "]", "{": "}"}


def decode(data: bytes) -> str:
    """A file's text, with LF line ends. Stray bytes can only be in comments and literals."""
    text = data.decode(json.detect_encoding(data), "replace")
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def splice(text: str) -> tuple[str, list[int]]:
    """Join continued lines. Also gives the offsets at which a line end was taken out."""
    pieces = CONTINUATION.split(text)
    return "".join(pieces), list(itertools.accumulate(map(len, pieces[:-1])))


def mask(text: str) -> str:
    """Blank out comments and the insides of literals. Every offset stays valid."""
    return COMMENT_OR_LITERAL.sub(_blanked, text)


def _blanked(match: re.Match[str]) -> str:
    found = match[0]
    if found[0] == "/" or len(found) < 2:
        return " " * len(found)
    return f"{found[0]}{' ' * (len(found) - 2)}{found[0]}"


def tokenize(masked: str) -> list[str]:
    return TOKEN.findall(masked)


def words(text: str) -> list[str]:
    return text.translate(TO_SPACES).split()


def is_name(token: str) -> bool:
    return token.isidentifier()


def is_macro_name(token: str) -> bool:
    """Whether it is named like a macro, which may be defined in another file."""
    return len(token) > 2 and token.isupper() and token.isidentifier()


def closing(tokens: Sequence[str], start: int) -> int | None:
    """The index that closes the bracket, or the template's `<`, at `start`."""
    in_template = tokens[start] == "<"
    brackets = angles = 0
    for index in range(start, len(tokens)):
        token = tokens[index]
        if token in BRACKETS:
            brackets += 1
        elif token in (")", "]", "}"):
            brackets -= 1
        elif in_template and not brackets and token in ("<", ">", ">>"):
            angles += 1 if token == "<" else -len(token)
        if brackets <= 0 and angles <= 0:
            return index if brackets == 0 else None
    return None


def split_commas(tokens: Sequence[str], *, templates: bool = True) -> list[list[str]]:
    """Split at the commas outside brackets. With `templates`, `<` and `>` are brackets too."""
    parts: list[list[str]] = [[]]
    depth = 0
    for token in tokens:
        if token == "," and depth <= 0:
            parts.append([])
            continue
        parts[-1].append(token)
        if token in BRACKETS or (templates and token == "<"):
            depth += 1
        elif token in (")", "]", "}") or (templates and token in (">", ">>")):
            depth -= len(token)
    return parts if tokens else []
