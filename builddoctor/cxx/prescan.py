"""The prescan: a file's includes and short macros, found without tokenizing it.

Directives in block comments and dead branches are among them. Rules use these to choose the few
files to read properly, never as evidence.
"""

from builddoctor.model.lazy_regex import lazy

LONGEST_INCLUDE = 512
INCLUDE = lazy(r'\n[ \t]*+#[ \t]*+include[ \t]*+([<"][^>"\n]{1,300}+(?=[>"])|[A-Z_])')
SHORT_DEFINITION = lazy(r"define[ \t]++(\w++(?:\([\w ,.]*+\))?+(?:[^\n\\]|\\\n){0,160}+)")
WORD = lazy(r"[A-Za-z_]\w*+")


def includes(text: str) -> str:
    """Its includes, one a line, each with its opening `<` or `"`, or a macro's first letter."""
    # They gather at the top, so the search can stop after the last.
    return "\n".join(INCLUDE.findall("\n" + text[: text.rfind("include") + LONGEST_INCLUDE]))


def macro_words(text: str) -> str:
    """The names of its macros, and the words that their bodies start with."""
    definitions = SHORT_DEFINITION.findall(text) if "define" in text else []
    return " ".join(set(WORD.findall(" ".join(definitions)))) if definitions else ""
