"""The prescan: a file's includes, aliases and short macros, found without tokenizing it.

Directives in block comments and dead branches are among them. Rules use these to choose the few
files to read properly, never as evidence.
"""

import re

from builddoctor.model.lazy_regex import lazy

LONGEST_INCLUDE = 512
INCLUDE = lazy(r'\n[ \t]*+#[ \t]*+(?:include|import)[ \t]*+([<"][^>"\n]{1,300}+(?=[>"])|[A-Z_])')
SHORT_DEFINITION = lazy(r"define[ \t]++(\w++(?:\([\w ,.]*+\))?+(?:[^\n\\]|\\\n){0,160}+)")
USING = lazy(r"using (\w++)\s*+=\s*+([\w: ]{1,80}+);")
TYPEDEF = lazy(r"typedef\s++([\w: \t]{1,120}+);")
WORD = lazy(r"[A-Za-z_]\w*+")


def includes(text: str) -> str:
    """Its includes, one a line, each with its opening `<` or `"`, or a macro's first letter."""
    # They gather at the top, so the search can stop after the last.
    return "\n".join(
        INCLUDE.findall(
            "\n" + text[: max(text.rfind("include"), text.rfind("#import")) + LONGEST_INCLUDE]
        )
    )


def aliases(text: str) -> tuple[tuple[str, str], ...]:
    """The aliases of plain types, each with the last word of the type."""
    pairs = [f"{written} {name}" for name, written in USING.findall(text)] + TYPEDEF.findall(text)
    split = (each.replace("::", " ").replace("long int", "long").split() for each in pairs)
    return tuple((words[-1], words[-2]) for words in split if len(words) > 1)


def class_head(name: str) -> re.Pattern[str]:
    """Finds a name where it may be that of a class or an enumeration that is being defined."""
    return re.compile(rf"{name}(?<=\s{name})\s*+(?:final\b|:(?!:)|\{{)")


def macro_words(text: str) -> str:
    """The names of its macros, and the words that their bodies start with."""
    definitions = SHORT_DEFINITION.findall(text) if "define" in text else []
    return " ".join(set(WORD.findall(" ".join(definitions)))) if definitions else ""
