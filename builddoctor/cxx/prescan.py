"""The prescan: a file's includes, aliases and short macros, found without tokenizing it.

Directives in block comments and dead branches are among them. Rules use these to choose the few
files to read properly, never as evidence.
"""

from builddoctor.model.lazy_regex import lazy

LONGEST_INCLUDE = 512
INCLUDE = lazy(r'\n[ \t]*+#[ \t]*+(?:include|import)[ \t]*+([<"][^>"\n]{1,300}+(?=[>"])|[A-Z_])')
SHORT_DEFINITION = lazy(r"define[ \t]++(\w++(?:\([\w ,.]*+\))?+(?:[^\n\\]|\\\n){0,160}+)")
USING = lazy(r"using (\w++)\s*+=\s*+(?:[\w:]++ )*?(?:\w*+::)*+(\w++);")
TYPEDEF = lazy(r"typedef\s[\w\s:]*?(\w++)(?: int)?\s++(\w++);")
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
    return (*USING.findall(text), *((name, last) for last, name in TYPEDEF.findall(text)))


def macro_words(text: str) -> str:
    """The names of its macros, and the words that their bodies start with."""
    definitions = SHORT_DEFINITION.findall(text) if "define" in text else []
    return " ".join(set(WORD.findall(" ".join(definitions)))) if definitions else ""
